"""CSV and its kin."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from truetalent.errors import FileError
from truetalent.tables.layout import HEAD_ROWS, Layout, find_layout, read_grid
from truetalent.tables.table import ROW, EngineError, Lazy, Table, collect

_SEPARATORS = "\t;,|"
# On a table of names the Central European pages tie with the Western one, and would win by coming first.
_ENCODINGS = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1251", "cp932"]
_HEAD = 100_000  # characters; no cell in so few can pass the csv module's limit
_SPARE = "\0spare"


def decode(raw: bytes, name: str) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be guessed."""
    text = raw.decode("utf-8-sig", "ignore")
    if 4 * text[:100].count("\0") < len(text[:100]) + 1 and len(text.encode()) + 3 * raw.startswith(
        codecs.BOM_UTF8
    ) == len(raw):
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


def scan(file: Path, start: bytes, end: bytes) -> Lazy | None:
    """The file as a query, if its first and last lines show that Polars can read it as it stands."""
    first, last = (b"\n".join(lines).decode("utf-8-sig", "replace") for lines in _whole_lines(start, end))
    separator, wrapped = _dialect(first)
    # Polars cannot take a lone carriage return for a line's end, or a quote for anything but the start of a cell.
    odd = f'[\0\ufffd]|\r[^\n]|[^"\n{separator}]"[^"\r\n{separator}]|[{separator}] +"'
    if wrapped or not first.strip() or re.search(odd, f"{first}\n{last}"):
        return None
    head = _head(first, separator)
    layout = find_layout(head, str(file))
    names = layout.header.names
    body = [*head[layout.row + 1 : -1], *_head(last.rstrip(), separator)]
    if any(len(cells) != len(names) or layout.verdict(cells) for cells in body):
        return None
    lines = layout.row + 1 + sum(cell.count("\n") for cells in head[: layout.row + 1] for cell in cells)

    def query(numbers: Iterable[str]) -> pl.LazyFrame:
        schema = dict.fromkeys([*names, _SPARE], pl.String()) | dict.fromkeys(numbers, pl.Float64())
        return pl.scan_csv(
            file,
            separator=separator,
            schema=schema,
            has_header=False,
            skip_lines=lines,
            missing_columns="insert",
            glob=False,
        )

    def load() -> Table:
        with suppress(EngineError):
            frame = collect(query(()).with_row_index(ROW, layout.row + 2))
            if _all_data(frame, layout):
                return replace(Table.of(frame.drop(_SPARE), True, separator), notes=layout.notes(head))
        return read(file.read_bytes(), str(file))

    return Lazy(layout.header, pl, query, load, layout.row + 2, True, separator, layout.notes(head), _SPARE)


def _all_data(frame: pl.DataFrame, layout: Layout) -> bool:
    """Whether every row that Polars read is plainly data. If not, each needs looking at in turn."""
    cells = pl.nth(range(1, frame.width - 1))
    headings = [pl.nth(i) == cell for i, cell in enumerate(layout.headings[0], 1)]
    filled = pl.sum_horizontal(cells.is_not_null())
    odd = frame.filter((2 * filled <= len(headings)) | (pl.sum_horizontal(headings) > 1)).select(cells)
    rows = (
        [cell or "" for cell in row[: max((i for i, c in enumerate(row, 1) if c), default=0)]]
        for row in odd.iter_rows()
    )
    return frame[_SPARE].null_count() == len(frame) and not any(map(layout.verdict, rows))


def _whole_lines(start: bytes, end: bytes) -> tuple[list[bytes], list[bytes]]:
    return start.split(b"\n", HEAD_ROWS)[:-1], end.split(b"\n")[1:][-20:]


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
    lines = io.StringIO(text[:_HEAD], newline="")
    return list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEAD_ROWS))


def _dialect(text: str) -> tuple[str, bool]:
    """The separator that gives most rows one width, and whether whole lines are quoted.

    csv.Sniffer gives up where rows differ in width, as they do under a title, and cannot see into wrapped lines.
    """

    def evenness(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in _head(text, separator) if len(cells) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    if stated := re.match(r"sep=([^\w\s\"]|\t)\r?\n", text):
        return stated[1], False
    scores = {separator: evenness(separator) for separator in _SEPARATORS if separator in text[:_HEAD]}
    best = max(scores, key=scores.__getitem__, default=",")
    quoted = re.findall(r'^"((?:[^"\r\n]|"")*)"\r?$', text[:_HEAD], re.MULTILINE)[:HEAD_ROWS]
    # One quoted column is told from wrapped lines by its header, which has no separator in it.
    if len(quoted) > scores.get(best, (0,))[0] + 1 and any(separator in quoted[0] for separator in _SEPARATORS):
        return _dialect("\n".join(f" {line}".replace('""', '"') for line in quoted))[0], True
    return best, False
