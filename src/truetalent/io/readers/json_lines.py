"""Read JSON Lines, or a JSON list of objects, flattening nested objects into columns."""

import json
from typing import Any

import numpy as np
import polars as pl

from truetalent.errors import FileError
from truetalent.io.cells.labels import tidy_text
from truetalent.io.readers.frames import from_records
from truetalent.io.table import Table


def read_json(text: str, name: str) -> Table:
    """An object is a row. One inside it gives columns named by both keys, such as `shots made`."""
    text = text.rstrip("\x1a\0")
    decoder, records, rows = json.JSONDecoder(), list[dict[str, Any]](), []
    at, line = 0, 1
    try:
        while (start := _next_value(text, at)) < len(text):
            line += text.count("\n", at, start)
            value, at = decoder.raw_decode(text, start)
            for record in value if isinstance(value, list) else [value]:
                if not isinstance(record, dict):
                    raise FileError(f'Line {line} of {name} is not an object. Give each row as {{"column": value}}.')
                records.append(_flat(record))
                rows.append(len(records) if isinstance(value, list) else line)
            line += text.count("\n", start, at)
    except json.JSONDecodeError as error:
        raise FileError(
            f"Line {error.lineno} of {name} is not valid JSON: {error.msg}. Correct or remove it."
        ) from None
    except FileError:
        raise
    except (RecursionError, ValueError):
        raise FileError(f"Line {line} of {name} nests too deeply or has too long a number. Correct it.") from None
    table = from_records(records)
    if not table.names:
        raise FileError(f'{name} is empty. Give each row as {{"column": value}}.')

    def get(key: str) -> pl.Series:
        column = table.column(key)
        return tidy_text(column) if column.dtype == pl.String else column

    return Table(table.header, get, np.array(rows, np.intp))


def _next_value(text: str, at: int) -> int:
    while at < len(text) and text[at] in " \t\r\n,\ufeff\x1e":
        at += 1
    return at


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{key} {inner}": cell for inner, cell in _flat(value).items()}
        else:
            flat[key] = value
    return flat
