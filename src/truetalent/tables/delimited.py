"""CSV and its kin."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from truetalent.errors import FileError
from truetalent.tables.layout import HEAD_ROWS, find_layout, read_grid
from truetalent.tables.table import Lazy, Table

_SEPARATORS = "\t;,|"
# On a table of names the Central European pages tie with the Western one, and would win by coming first.
_ENCODINGS = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1251", "cp932"]
_SPARE = "\0spare"


def decode(raw: bytes, name: str) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be guessed."""
    text = raw.decode("utf-8-sig", "ignore")
    if "\0" not in text[:100] and len(text.encode()) + 3 * raw.startswith(codecs.BOM_UTF8) == len(raw):
        return text, []
    from charset_normalizer import from_bytes

    best = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=0.5, enable_fallback=False).best()
    if best is None:
        raise FileError(f"{name} is not text in a known encoding, a workbook or Parquet. Save it as UTF-8 CSV.")
    return str(best), [] if best.bom else [f"The file is not UTF-8, and was read as {best.encoding}."]


def read(raw: bytes, name: str) -> Table:
    text, notes = decode(raw, name)
    text = text.rstrip("\x1a\0")
    separator, wrapped = _dialect(text)
    if wrapped:
        notes.append("Each line was wrapped whole in quotes, which were taken off.")
        text = "\n".join(",".join(cells) for cells in _records(text, ",", name))
    table = read_grid(_records(text, separator, name), name, ragged=True)
    table.separator, table.notes = separator, notes + table.notes
    return table


def scan(file: Path, start: bytes) -> Lazy | None:
    """The file as a query, if its start shows that Polars can read it as it stands."""
    text = start[: start.rfind(b"\n") + 1].decode("utf-8-sig", "replace")
    if not text or re.search("[\0\ufffd]|\r(?!\n)", text):
        return None
    separator, wrapped = _dialect(text)
    head = _head(text, separator)
    if (
        wrapped
        or not head
        or re.search(f'{re.escape(separator)} +"|[^"\n{re.escape(separator)}]"[^"\r\n{re.escape(separator)}]', text)
    ):
        return None
    layout = find_layout(head, str(file))
    names = layout.header.names
    if layout.row or any(len(cells) != len(names) or layout.verdict(cells) for cells in head[1:]):
        return None

    def query(numbers: Iterable[str]) -> pl.LazyFrame:
        schema = dict.fromkeys([*names, _SPARE], pl.String()) | dict.fromkeys(numbers, pl.Float64())
        options = {"has_header": False, "skip_rows": 1, "missing_columns": "insert", "glob": False}
        return pl.scan_csv(file, separator=separator, schema=schema, **options)  # type: ignore[arg-type]

    return Lazy(layout.header, pl, query, lambda: read(file.read_bytes(), str(file)), 2, True, separator, [], _SPARE)


def _records(text: str, separator: str, name: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text + "\n\n", newline=""), delimiter=separator, skipinitialspace=True)
    row, cells = 0, list[str]()
    try:
        for row, cells in enumerate(reader, 1):  # noqa: B007
            yield cells
    except csv.Error:
        row, cells = row + 1, [""]
    if cells:  # the blank line added above was swallowed
        raise FileError(f"Row {row} of {name} opens a quote that is never closed. Close it, or take it out.")


def _head(text: str, separator: str) -> list[list[str]]:
    # No cell in this much text can pass the csv module's limit.
    lines = io.StringIO(text[:100_000], newline="")
    return list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEAD_ROWS))


def _dialect(text: str) -> tuple[str, bool]:
    """The separator that gives most rows one width, and whether whole lines are quoted.

    csv.Sniffer is no use here: titles, note rows and decimal commas each mislead it.
    """

    def evenness(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in _head(text, separator) if len(cells) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    if stated := re.match(r"sep=([^\w\s\"]|\t)\r?\n", text):
        return stated[1], False
    scores = {separator: evenness(separator) for separator in _SEPARATORS if separator in text[:100_000]}
    best = max(scores, key=scores.__getitem__, default=",")
    lines = [cells for cells in _head(text, ",") if cells]
    if 2 * sum(len(cells) > 1 for cells in lines) < len(lines) and 2 * scores.get(best, (0,))[0] < len(lines):
        inner = "\n".join(cells[0] for cells in lines)
        if any(separator in inner and all(separator in cells[0] for cells in lines[:2]) for separator in _SEPARATORS):
            return (_dialect(inner)[0], True) if text.lstrip().startswith('"') else (best, False)
    return best, False
