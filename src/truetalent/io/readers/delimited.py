"""Read CSV and other delimited text, finding its separator, eagerly or as a Polars scan."""

import csv
import io
import mmap
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from truetalent.errors import FileError
from truetalent.io.cells.numbers import decimal_mark
from truetalent.io.readers.grid import header_notes, read_grid
from truetalent.io.readers.layout import HEAD_ROWS, GridLayout, find_layout
from truetalent.io.readers.outline import outer_labels
from truetalent.io.table import ROW, EngineError, Lazy, Table, collect

_SEPARATORS = "\t|;,"  # where several fit, the one that cells are least likely to hold
_HEAD = 100_000  # characters; no cell in so few can pass the csv module's limit
_SPARE = "\0spare"
_QUOTED = r'"((?:[^"]|"")*)"'
_BARE_IN_R = re.compile(r"NA|NaN|Inf|TRUE|FALSE|[0-9]e")  # the only letters that R's write.csv leaves out of quotes


def read(text: str, name: str, which: str | int | None) -> Table:
    """Read cell by cell with the csv module, which allows for titles, notes and ragged rows."""
    text, notes = text.rstrip("\x1a\0"), []
    if _is_wrapped(text):
        notes.append("Each line was wrapped whole in quotes, which were taken off.")
        text = "\n".join(",".join(cells) for cells in _records(text, ",", name))
    separator = _separator(text)
    if _quotes_all_text(text):
        cell = rf"(?<![^\r\n{separator}])NA(?![^\r\n{separator}])"
        text = re.sub(rf'("[^"]*")|{cell}', r"\1", text) if "NA" in text else text
    table = read_grid(_records(text, separator, name), name, which, ragged=True)
    table.separator, table.notes = separator, notes + table.notes
    return table


def scan(file: Path | bytes, name: str, start: bytes, end: bytes, carefully: Callable[[], Table]) -> Lazy | None:
    """The file as a query, if its first and last lines show that Polars can read it as it stands."""
    first, last = (b"\n".join(lines).decode("utf-8-sig", "replace") for lines in _whole_lines(start, end))
    separator = _separator(first)
    # Polars cannot take a lone carriage return for a line's end, or a quote for anything but the start of a cell.
    odd = f'[\0\ufffd]|\r[^\n]|[^"\n{separator}]"[^"\r\n{separator}]|[{separator}] +"'
    if _is_wrapped(first) or not first.strip() or re.search(odd, f"{first}\n{last}"):
        return None
    bare_na_is_blank = _quotes_all_text(first)
    if bare_na_is_blank and _holds(file, b'"NA"'):  # which Polars does not tell from a bare one
        return None
    head = _head(first, separator)
    layout = find_layout(head, name)
    names = layout.header.names
    body = [*head[layout.row + 1 : -1], *_head(last.rstrip(), separator)]
    if any(len(cells) != len(names) or layout.verdict(cells) for cells in body):
        return None
    top = head[layout.row + 1 : -1]
    if outer_labels(lambda at: pl.Series([cells[at] or None for cells in top], dtype=pl.String), len(names)):
        return None
    lines = layout.row + 1 + sum(cell.count("\n") for cells in head[: layout.row + 1] for cell in cells)

    # Where a point may mark thousands, a late 1.234 among whole numbers must fail to parse, and so be read with care.
    mark = decimal_mark(cell for cells in top for cell in cells)
    pointed = {name for cells in top for name, cell in zip(names, cells, strict=True) if "." in cell}
    whole = set(names) - pointed if mark == "," or (separator == ";" and not mark) else set()

    def query(numbers: Iterable[str]) -> pl.LazyFrame:
        schema: dict[str, pl.DataType] = dict.fromkeys([*names, _SPARE], pl.String())
        schema |= {name: pl.Int64() if name in whole else pl.Float64() for name in numbers}
        return pl.scan_csv(
            file,
            separator=separator,
            schema=schema,
            has_header=False,
            skip_lines=lines,
            missing_columns="insert",
            null_values="NA" if bare_na_is_blank else None,
            glob=False,
        )

    def load() -> Table:
        with suppress(EngineError):
            frame = collect(query(()).with_row_index(ROW, layout.row + 2))
            if _all_data(frame, layout):
                return replace(Table.of(frame.drop(_SPARE), True, separator), notes=header_notes(layout))
        return carefully()

    return Lazy(layout.header, pl, query, load, layout.row + 2, True, separator, header_notes(layout), _SPARE)


def _quotes_all_text(text: str) -> bool:
    """Whether the headings and every word are in quotes, as R writes them. A bare NA is then no word, but a blank."""
    lines = text[:_HEAD]
    if len(text) > _HEAD:
        lines = lines.rpartition("\n")[0]
    bare = _BARE_IN_R.sub("", re.sub(r'"[^"]*(?:"|$)', "", lines))
    has_quoted_cells = '"' in lines.partition("\n")[2]
    return lines.startswith('"') and has_quoted_cells and not any(map(str.isalpha, bare))


def _holds(file: Path | bytes, part: bytes) -> bool:
    if isinstance(file, bytes):
        return part in file
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(part) >= 0


def _all_data(frame: pl.DataFrame, layout: GridLayout) -> bool:
    """Whether every row that Polars read is plainly data. If not, each needs looking at in turn."""
    cells = pl.nth(range(1, frame.width - 1))
    headings = [pl.nth(i) == cell for i, cell in enumerate(layout.headings[0], 1)]
    filled = pl.sum_horizontal(cells.is_not_null())
    banner = (pl.nth(1) == pl.nth(len(headings))) & pl.nth(1).str.contains("[A-Za-z]")
    odd = frame.filter((2 * filled <= len(headings)) | (pl.sum_horizontal(headings) > 1) | banner).select(cells)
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


def _marks(text: str) -> list[str]:
    """Of each of the first lines that has any, the characters outside quotes that could be separators."""
    bare = re.sub(rf"(?<![^\r\n {_SEPARATORS}]){_QUOTED}", "", text[:_HEAD])
    lines = (
        re.sub(f"[^{_SEPARATORS}]+", "", line) for line in re.split("[\r\n]+", bare, maxsplit=HEAD_ROWS)[:HEAD_ROWS]
    )
    return [line for line in lines if line]


def _separator(text: str) -> str:
    """csv.Sniffer gives up unless nearly all lines agree, which titles and notes spoil. So it is shown each kind of
    line once, and then the commonest kind often enough to outweigh them."""
    if not (counts := Counter(_marks(text))):
        return ","  # one column
    kinds = sorted(counts, key=lambda line: (counts[line], len(line)))[-10:]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff("\n".join(kinds + kinds[-1:] * 20 * len(kinds)), _SEPARATORS).delimiter


def _is_wrapped(text: str) -> bool:
    """Whether whole lines are quoted. One quoted column is told from that by its header, which has no separator."""
    quoted = re.findall(rf"^{_QUOTED}\r?$", text[:_HEAD], re.MULTILINE)[:HEAD_ROWS]
    return bool(quoted) and any(mark in quoted[0] for mark in _SEPARATORS) and len(quoted) > len(_marks(text))
