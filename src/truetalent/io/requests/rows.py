"""Evaluate a request on a table in memory: filter, drop summary and blank rows with a note, and check every cell."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Ints
from truetalent.errors import DataError, listed
from truetalent.io.cells.dates import ISO_DATE, as_dates, days, is_date, read_dates
from truetalent.io.cells.labels import sorted_codes, spelt_as
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.cells.pairs import MANGLED, PAIR
from truetalent.io.readers.source import Source
from truetalent.io.repair.entities import Entities
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.pushdown import fetch_needed
from truetalent.io.requests.request import KnownLabels, Request, quoted
from truetalent.io.requests.translate import CONDITION, DATE, columns_of, number_columns
from truetalent.io.table import Table
from truetalent.language.graph import COLUMN, Node
from truetalent.model.dataset import Dataset, Labels


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame  # numbers as Float64 and labels as they came, each under the caller's key
    rows: Ints  # the number by which the user would find each row
    notes: list[str]
    dates: frozenset[str]  # the keys that hold dates
    names: pl.Series | None = None  # who each row is about, for messages
    percents: frozenset[str] = frozenset()  # the columns whose cells had a % sign, and are now fractions
    left_out: int = 0  # how many rows passed the filter, but could not be used

    def place(self, i: int) -> str:
        return describe_row(self.rows, self.names, i)


def describe_row(rows: Ints, names: pl.Series | None, i: int) -> str:
    """'Row 412 (Joe Ingles)'. Row 0 is one whose place its engine does not know."""
    name = None if names is None else names[int(i)]
    return (f"Row {rows[i]}" if rows[i] else "A row") + ("" if name in (None, "") else f" ({str(name)[:60]})")


def fetch(
    source: Source,
    numbers: Mapping[str, Node | str],
    labels: Sequence[str] = (),
    where: str | None = None,
    optional: Collection[str] = (),
    every_row: bool = False,
    known: KnownLabels | None = None,
    remembered: Mapping[str, float] | None = None,
) -> Rows:
    """Rows with a blank are left out and noted, unless its key is `optional`.

    `every_row` is for predictions: only `where` leaves rows out. `known` holds the labels that were fitted, and
    `remembered` the values that mean() and sd() had.
    """
    request = Request.of(source, numbers, labels, where, remembered)
    selection = Selection(fetch_needed(source, request), request, every_row, known)
    return selection.rows(selection.values if every_row else optional)


class Selection:
    """A request worked out on every row of a table in memory, with `kept` marking the rows still in use."""

    def __init__(
        self, table: Table, request: Request, every_row: bool = False, known: KnownLabels | None = None
    ) -> None:
        if not len(table.rows):
            raise DataError("The table has no rows. Give one with data under its header.")
        self.request, self.known = request, known or {}
        self.entities = entities = Entities(table, request.label_columns, request.columns)
        self.table = entities.table
        self.notes = [*table.notes, *entities.notes, *request.notes * (not every_row)]
        self.kept: Bools = np.ones(len(table.rows), bool)
        self._passing = len(table.rows)
        if request.where:
            self._filter(request.where, every_row)
        elif not every_row:
            self.kept = entities.without_summaries(self.kept, self.notes)
        if not every_row:
            self.kept = entities.counted_once(self.kept, self.notes)
        self.cells = InMemory(self.table, self.kept, request.remembered)
        self.values = {key: self._label(key, node) for key, node in request.labels.items()}
        self.values |= {key: self.cells.numbers(node) for key, node in request.numbers.items()}
        self._check_cells(self.cells, self.kept)

    def place(self, i: int) -> str:
        return describe_row(self.table.rows, self.entities.names, i)

    def _filter(self, where: Node, every_row: bool) -> None:
        cells = InMemory(self.table)
        holds, fails = (cells.run(expr).to_numpy() for expr in cells.translator.condition(where))
        # A summary row goes first, so that Career among the years is not refused as unreadable.
        possible = ~fails if every_row else self.entities.without_summaries(~fails, self.notes)
        self.kept, undecided = possible & holds, possible & ~holds
        self._passing = int(holds.sum())
        self._check_cells(cells, possible)
        if count := int(undecided.sum()):
            self.notes.append(undecided_note(count))
        if not self.kept.any():
            message = f"No row passes where={self.request.where_text!r}. Check its spelling, or loosen it."
            hints = [*self.request.notes, *(reading.note for reading in cells.readings.values() if reading.note)]
            raise DataError(" ".join([message, *hints]))

    def _label(self, key: str, node: Node) -> pl.Series:
        translator = self.cells.translator
        if node.op is COLUMN:
            return self.entities.apart(node.label, self.kept, self.known.get(key), self.notes)
        if translator.is_text(node):
            return self.cells.run(translator.text(node))
        return as_labels(self.cells.numbers(node), translator.value(node).kind)

    def _check_cells(self, cells: InMemory, among: Bools) -> None:
        for name, reading in cells.readings.items():
            if reading.unread is not None and len(bad := np.flatnonzero(reading.unread.to_numpy() & among)):
                raise DataError(f"{self.place(bad[0])}: {_unread(self.table, name, int(bad[0]), len(bad))}")
            if reading.note:
                self.notes.append(reading.note)

    def rows(self, optional: Iterable[str] = ()) -> Rows:
        nodes = self.request.labels | self.request.numbers
        needed = [key for key in self.values.keys() - set(optional) if self.values[key].has_nulls()]
        if needed:
            self._drop_blanks([nodes[key] for key in nodes if key in needed], [self.values[key] for key in needed])
        if not self.kept.any():
            raise DataError(" ".join(["No row is left to use.", *self.notes]))
        for key, node in self.request.numbers.items():
            self._check_finite(key, node)
        frame = pl.DataFrame([column.alias(key) for key, column in self.values.items()])
        names, rows = self.entities.names, self.table.rows
        if not self.kept.all():
            mask = pl.Series(self.kept)
            frame = frame.filter(mask) if self.values else frame
            names, rows = None if names is None else names.filter(mask), rows[self.kept]
        if respelt := [spelt_as(frame[key], self.known[key]) for key in self.request.labels if key in self.known]:
            frame = frame.with_columns(respelt)
        dates = {key for key, node in self.request.numbers.items() if self.cells.translator.value(node).kind == DATE}
        dates |= {key for key in self.request.labels if is_date(frame[key])}
        percents = frozenset(name for name, reading in self.cells.readings.items() if reading.percent)
        return Rows(
            frame, rows, list(dict.fromkeys(self.notes)), frozenset(dates), names, percents, self._passing - len(rows)
        )

    def _drop_blanks(self, nodes: list[Node], values: list[pl.Series]) -> None:
        blank = np.logical_or.reduce([column.is_null().to_numpy() for column in values]) & self.kept
        if blank.any():
            readings, mask = self.cells.readings, pl.Series(blank)
            counts = {
                name: (readings[name].values if name in readings else self.table.labels(name)).filter(mask).null_count()
                for name in columns_of(nodes)
            }
            fillable = [
                name for name in number_columns(nodes) if name in readings and not is_date(readings[name].values)
            ]
            self.notes.append(blanks_note(int(blank.sum()), int(self.kept.sum()), counts, fillable))
            self.kept = self.kept & ~blank

    def _check_finite(self, key: str, node: Node) -> None:
        values = self.values[key]
        if np.isfinite(float(values.sum())):
            return
        wrong = ~np.isfinite(values.to_numpy()) & self.kept
        if len(bad := np.flatnonzero(wrong & values.is_not_null().to_numpy())):
            i, names = int(bad[0]), columns_of([node])
            inputs = listed(f"{name} is {self.table.column(name)[i]}" for name in names)
            cause = inputs if node.op is COLUMN else f"{inputs}, which makes {key.strip()} {self.values[key][i]}"
            raise DataError(f"{self.place(i)}: {cause}. Correct it, or leave such rows out with where.")


def as_labels(numbers: pl.Series, kind: str) -> pl.Series:
    """An expression's values, as one would write them."""
    numbers = numbers.fill_nan(None)
    return numbers.cast(pl.Boolean) if kind == CONDITION else as_dates(numbers) if kind == DATE else numbers


def undecided_note(count: int) -> str:
    return f"Left out {count:,} row{'s' * (count > 1)} for which a blank or 0/0 leaves `where` undecided."


def blanks_note(count: int, of: int, by_column: dict[str, int], numbers: list[str]) -> str:
    by_column = {name: blanks for name, blanks in by_column.items() if blanks}
    columns = listed((f"{name} ({blanks:,})" for name, blanks in by_column.items()), "or") or "a used column"
    note = f"Left out {count:,} of {of:,} rows with a blank in {columns}."
    worst = max((name for name in by_column if name in numbers), key=by_column.__getitem__, default=None)
    if worst and (10 * by_column[worst] >= of or by_column[worst] >= 100):
        note += f" If a blank means zero, write fill({quoted(worst)}, 0)."
    return note


def _unread(table: Table, name: str, i: int, count: int) -> str:
    cell = table.column(name).cast(pl.String).slice(i, 1)
    shown = repr(cell[0][:60])
    if cell.str.contains(PAIR)[0]:
        remedy = "Give made-attempted cells as successes alone, without trials."
    elif cell.str.contains(MANGLED)[0]:
        remedy = "If a spreadsheet made it from a cell such as 6-11, import that column again as text."
    elif 2 * count > len(table.rows):
        remedy = f"Choose a column of numbers, or compare this one: {quoted(name)} == {shown}."
    else:
        remedy = "Correct it, blank it, or leave the row out with where."
    others = f" ({count:,} cells are like it)" if count > 1 else ""
    kind = "a date" if is_date(table.numbers(name).values) else "a number"
    return f"{name} is {shown}, which cannot be read as {kind}{others}. {remedy}"


def model_data(
    source: Source,
    numbers: Sequence[Node],
    labels: Sequence[str] = (),
    where: str | None = None,
    optional: Collection[Node | str] = (),
    every_row: bool = False,
    known: KnownLabels | None = None,
) -> tuple[Dataset, Rows]:
    """The engine's view of the rows: a blank number is NaN, and a blank label has the code -1."""
    # The space keeps a column's key as a number apart from its key as a label.
    keys = {node: f"{node!r} " if node.op is COLUMN else f"expression {i} " for i, node in enumerate(numbers, 1)}
    spared = [keys.get(item, "") if isinstance(item, Node) else item for item in optional]
    request = Request.of(source, {key: node for node, key in keys.items()}, labels, where)
    selection = Selection(fetch_needed(source, request), request, every_row, known)
    dates = set()
    for name in request.labels:
        column = selection.values[name]
        if column.dtype == pl.String and column.head(1).str.contains(ISO_DATE[:-1]).all():
            column = read if (read := read_dates(column)).null_count() == column.null_count() else column
        if is_date(column):
            selection.values[name] = days(column)
            dates.add(name)
    rows = selection.rows(selection.values if every_row else spared)
    dates |= {node.label for node, key in keys.items() if node.op is COLUMN and key in rows.dates}
    arrays = {node: rows.frame[key].to_numpy() for node, key in keys.items()}
    coded = {name: _coded(rows.frame[name], name in dates) for name in request.labels}
    return Dataset(arrays, coded, rows.rows), replace(rows, dates=frozenset(dates))


def _coded(column: pl.Series, date: bool) -> Labels:
    if is_text_column(column) or not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = column.cast(pl.String)
    elif not date and not column.dtype.is_integer():
        column = column.cast(pl.Float64)
        column = column.cast(pl.Int64) if ((column == column.floor()) & (column.abs() < 2**53)).all() else column
    places, levels = sorted_codes(column)
    return Labels(places, levels.to_list())
