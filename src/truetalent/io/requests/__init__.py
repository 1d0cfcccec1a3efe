"""The rows and columns that a verb asks for: filtered, validated and aggregated, in a lazy engine where possible."""
