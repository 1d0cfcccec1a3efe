"""Read one of the tables in a grid of text, leaving out its blank, note and repeated rows."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import polars as pl

from truetalent.errors import FileError, listed, unknown
from truetalent.io.readers.layout import HEAD_ROWS, TALLEST, GridLayout, Row, find_layout, opening_headings, tidied
from truetalent.io.readers.outline import outer_labels
from truetalent.io.table import Table

MAX_CELLS = 200_000_000  # in a file that needs tidying row by row
MAX_UNPACKED_BYTES = 1 << 31

_BATCH = 1_000_000  # cells held as Python objects at a time
_TITLE_ROWS = 20  # of the rows between two tables, those that may belong to the second
_DISTINCT = 0.9  # of its labels, the share that makes a table a list of entities, as against a log
_SKIPPED = {"blank": "blank", "header": "the header again", "note": "notes, not data"}


def read_grid(
    records: Iterable[Row], name: str, which: str | int | None = None, ragged: bool = False, prefix: str = ""
) -> Table:
    """The first table, or the one whose number or title is `which`.

    `ragged` says that separators make the cells, so that a row longer than the header has slipped. `prefix` is what
    stands before a table's number in `sheet`.
    """
    rows = _Rows(records)
    parts = [_Part(rows, name, at_top=True)]
    while which is not None and rows.peek(1):
        parts.append(_Part(rows, name, at_top=False))
    part = parts[0 if which is None else sheet_index(which, [part.title for part in parts], "table")]
    if ragged and part.slipped:
        raise FileError(part.slipped)
    table = part.table()
    if which is None and rows.peek(1):
        second = repr(f"{prefix}2") if prefix else "2"
        table.header.others = (
            f"Only the first table was read. Another starts at row {part.next_header}: for that, give sheet={second}."
        )
        table.notes.insert(0, table.header.others)
    return table


def sheet_index(wanted: str | int, titles: Sequence[str], what: str) -> int:
    """The place of a sheet or table given by name, whatever its case, or by number, counting from 1."""
    text = str(wanted)
    if not isinstance(wanted, int) or not 1 <= wanted <= len(titles):
        for spelt in (str, lambda title: title.strip().casefold()):
            if spelt(text) in (spellings := [spelt(title) for title in titles]):
                return spellings.index(spelt(text))
    if text in map(str, range(1, len(titles) + 1)):
        return int(text) - 1
    raise FileError(f"{unknown(what, wanted, titles)} A number counts from 1.")


def split_sheet(sheet: str | int | None) -> tuple[str | int | None, str | None]:
    """Data:2 is the second table on the sheet Data. No sheet's name has a colon."""
    if isinstance(sheet, str) and ":" in sheet:
        outer, inner = sheet.split(":", 1)
        return outer, inner
    return sheet, None


def header_notes(layout: GridLayout, first: int = 1) -> list[str]:
    """`first` is the number of the row that the layout starts at."""
    notes = [f"Skipped as above the header: {row_list([first + at for at in layout.titles])}."] if layout.titles else []
    if len(layout.headings) > 1:
        end = first + layout.row + 1
        notes.append(f"The header was read from {row_list(range(end - len(layout.headings), end))}.")
    if leading := [f"{heading} means {name}" for heading, name in layout.header.leading.items()]:
        notes.append(f"A heading over several columns stands for the first: {listed(leading, most=2)}.")
    return notes


def row_list(rows: Sequence[int]) -> str:
    return f"{'rows' if len(rows) > 1 else 'row'} {listed(rows, most=6)}"


class _Rows:
    """Numbered rows, which can be looked at ahead of time and put back."""

    def __init__(self, records: Iterable[Row]) -> None:
        self._rest, self.ahead = enumerate(records, 1), deque[tuple[int, Row]]()

    def peek(self, count: int) -> list[Row]:
        self.ahead.extend(islice(self._rest, max(0, count - len(self.ahead))))
        return [cells for _, cells in islice(self.ahead, count)]

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        while row := self.ahead.popleft() if self.ahead else next(self._rest, None):
            yield row


class _Part:
    """One table, taken from the rows up to the start of the next."""

    def __init__(self, rows: _Rows, name: str, at_top: bool) -> None:
        self.name, self.layout = name, find_layout(rows.peek(HEAD_ROWS), name, at_top)
        self.first, self.width = rows.ahead[0][0], len(self.layout.header.names)
        self.skipped: dict[str, list[int]] = {kind: [] for kind in _SKIPPED}
        self.slipped, self.next_header = "", 0
        self._batch: list[Row] = []
        self._numbers: list[int] = []
        self._labels, self._labelled = set[str](), 0  # the distinct labels of the first so many rows
        self._batches: list[pl.DataFrame] = []
        self._gap: list[tuple[int, Row, str]] = []  # the rows since the last of data, which may be another's titles
        for number, cells in islice(rows, self.layout.row + 1, None):
            verdict = self.layout.verdict(cells)
            if not verdict and not self._gap:
                self._add(number, cells)
            elif verdict != "blank" and self._numbers and self._is_over(cells, verdict, rows):
                rows.ahead.extendleft([(number, cells), *(row[:2] for row in reversed(self._gap))])
                self._gap, self.next_header = [], number
                break
            else:
                if not verdict and self._is_titled() and self.layout.is_wordy(cells):
                    verdict = "note"  # a glossary, or the header of a table with no rows
                self._gap.append((number, cells, verdict))
                self._close_gap(keep=0 if not verdict and any(cells[1:]) else _TITLE_ROWS)
        self._close_gap()

    @property
    def title(self) -> str:
        """The nearest title that is no setting, or else the first column's name."""
        titles = [title.lstrip("# ") for title in self.layout.titles.values() if ": " not in title]
        return next((title for title in reversed(titles) if title.strip("-=")), self.layout.header.names[0])

    def _is_over(self, cells: Row, verdict: str, rows: _Rows) -> bool:
        """Whether this row is the header of another table, and not data or this one's again."""
        if not (self._gap or verdict == "header"):
            return False
        grid = [cells, *rows.peek(TALLEST)]
        if not (headings := opening_headings(grid)):
            return False
        spaced = any(kind == "blank" for _, _, kind in self._gap)
        if not self.layout.has_headings(headings, numeric_only=not spaced):
            return True
        # The same header under a title goes on with the table, unless it starts again on a list of entities.
        if self._batches or not any(kind in ("", "note") for _, _, kind in self._gap):
            return False
        at = self.layout.label
        self._labels.update(earlier[at] for earlier in self._batch[self._labelled :])
        self._labelled = len(self._batch)
        again = [row[at] in self._labels for row in grid[len(headings) :] if len(row) > at and any(row[1:])]
        return len(self._labels) >= _DISTINCT * self._labelled and 2 * sum(again) >= len(again)

    def _is_titled(self) -> bool:
        """Whether the gap so far has a blank row, and ends in one that is not."""
        return self._gap[-1][2] != "blank" and any(kind == "blank" for _, _, kind in self._gap)

    def _close_gap(self, keep: int = 0) -> None:
        """Take its rows as this table's, all but the last few."""
        while len(self._gap) > keep:
            number, cells, verdict = self._gap.pop(0)
            if verdict:
                self.skipped[verdict].append(number)
            else:
                self._add(number, cells)

    def _add(self, number: int, cells: Row) -> None:
        width = self.width
        if len(cells) != width:
            if not self.slipped and any(tidied(cells[width:])):
                self.slipped = (
                    f"Row {number} of {self.name} has {len(cells)} cells, but the header has {width}. "
                    "Put quotes round any cell that holds the separator, or name every column."
                )
            cells = [*cells[:width], *[""] * (width - len(cells))]
        self._batch.append(cells)
        self._numbers.append(number)
        if len(self._batch) * width >= _BATCH:
            self._batches.append(
                pl.DataFrame(self._batch, dict.fromkeys(map(str, range(width)), pl.String), orient="row")
            )
            self._batch = []
            if len(self._batches) * _BATCH > MAX_CELLS:
                raise FileError(f"{self.name} has more than {MAX_CELLS:,} cells and needs tidying. Save it as Parquet.")

    def _column(self, at: int) -> pl.Series:
        last = pl.Series([cells[at] or None for cells in self._batch], dtype=pl.String)
        return pl.concat([*(frame.to_series(at).replace("", None) for frame in self._batches), last])

    def table(self) -> Table:
        names, outer = self.layout.header.names, outer_labels(self._column, self.width)
        places = {column: i for i, column in enumerate(names)}
        rows, self._numbers = np.array(self._numbers, np.intp), []

        def get(column: str) -> pl.Series:
            return outer[at] if (at := places[column]) in outer else self._column(at)

        skipped = self.skipped | {"blank": [at for at in self.skipped["blank"] if len(rows) and at < rows[-1]]}
        notes = header_notes(self.layout, self.first)
        notes += [f"Skipped as {_SKIPPED[kind]}: {row_list(numbers)}." for kind, numbers in skipped.items() if numbers]
        notes += [f"A blank in {names[at]} was read as the label above it." for at in outer]
        return Table(self.layout.header, get, rows, untyped=True, notes=notes)
