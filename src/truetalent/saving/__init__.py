"""Results to JSON and back: result, `converters`, `schema`, `files`; with `migrations` from older formats."""
