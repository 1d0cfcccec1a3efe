"""Answer a request with rows: repair the table, filter it, drop blank rows with a note, and check every cell."""

import gc
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats
from truetalent.errors import DataError, listed, plural
from truetalent.io.cells.dates import is_date
from truetalent.io.cells.pairs import MANGLED, PAIR
from truetalent.io.readers.source import Source
from truetalent.io.repair.ledger import Uses
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.requests.averages import total_notes
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.counted import Counted, Side, calculate
from truetalent.io.requests.expressions import can_parse
from truetalent.io.requests.pushdown import fetch_needed
from truetalent.io.requests.rates import mismatch_notes, with_scale
from truetalent.io.requests.request import Query, Request
from truetalent.io.requests.rows import Rows, describe_row
from truetalent.io.requests.selection import Selection, check_years
from truetalent.io.requests.translate import columns_of, number_columns
from truetalent.io.requests.validation import outcome_or_zero, range_rules, validated
from truetalent.io.table import Table
from truetalent.language.graph import COLUMN, ONE, Node
from truetalent.language.syntax import quoted

_WORTH_COLLECTING = 500_000  # rows, past which a collection takes a small share of the time that reading did
_YEAR = 365  # days


class _Answered(NamedTuple):
    asked: Hashable
    nodes: Mapping[Any, Node]
    rows: Rows
    repaired: RepairedTable | None  # if it is of the whole table


# Each source's last plain request: a formula asks once to be written out, and again to be fitted.
_LAST: WeakKeyDictionary[Source, _Answered] = WeakKeyDictionary()


def read(source: Source, request: Request) -> Rows:
    """The one way from a table to rows. A lazy engine filters them first where it can."""
    query = Query(source, request)
    if request != Request(numbers=request.numbers, labels=request.labels, where=request.where):
        rows = RowReader(query, fetch_needed(query)).rows()
        if request.counted and not request.every_row:
            rows.notes.extend(total_notes(source, request.counted, rows.y, rows.n))
        return rows
    asked = frozenset(query.numbers.values()), frozenset(query.labels), request.where
    last = _LAST.get(source)
    if not last or last.asked != asked:
        repaired = last.repaired if last else None
        if not repaired or _repaired_for(repaired.uses) != _repaired_for(query.uses):
            repaired = fetch_needed(query)
        rows = RowReader(query, repaired).rows()
        last = _LAST[source] = _Answered(asked, query.numbers, rows, None if source.lazy else repaired)
    return _under_other_keys(query, last.nodes, last.rows)


def release_table(rows: Rows) -> None:
    """Free the parsed columns that these rows were read from, before long work on them.

    A table and its caches refer to each other, so only the collector can.
    """
    if len(rows.rows) > _WORTH_COLLECTING:
        gc.collect()


def _repaired_for(uses: Uses) -> Uses:
    """What a repair depends on. A label is never a measure, though a factor's conditions compute with it."""
    measured = [name for name in uses.measured if name not in uses.labels]
    return uses._replace(columns=sorted(uses.columns), measured=measured)


def _under_other_keys(query: Query, nodes: Mapping[Any, Node], rows: Rows) -> Rows:
    """Rows that were read for the same numbers and labels, by these keys for their nodes."""
    keys = {node: key for key, node in nodes.items()}
    numbers = {key: rows.numbers[keys[node]] for key, node in query.numbers.items()}
    dates: list[Any] = [key for key, node in query.numbers.items() if keys[node] in rows.dates]
    dates += [label for label in query.labels if label in rows.dates]
    return replace(rows, request=query.request, numbers=numbers, dates=frozenset(dates), notes=list(rows.notes))


def read_coming(source: Source, request: Request, counted: Counted) -> tuple[Rows, Floats | None]:
    """Every row still to be played, and its n: NaN where blank, and None where the table has no such column.

    These sizes are only expected, so they need not be whole.
    """
    request = replace(request, every_row=True, remembered=counted.remembered)
    if counted.paired and can_parse(source, counted.stated(Side.OUTCOME)[1]):
        rows = read(source, replace(request, counted=counted))
        return rows, np.where(np.isnan(rows.y), np.nan, rows.n)
    size = counted.formulas(source)[1] if counted.failures else counted.stated(Side.SIZE)[1]
    alone = len(counted.given) == 1
    if alone or not can_parse(source, size):
        rows = read(source, request)
        return rows, np.ones(len(rows.rows)) if alone and not counted.paired else None
    rows = read(source, replace(request, numbers=[*request.numbers, size]))
    sizes, nothing = rows.numbers[size], np.zeros(len(rows.rows))
    for rule in range_rules(counted):
        if len(bad := np.flatnonzero(calculate(rule.broken, nothing, sizes))):
            raise DataError(f"{rows.place(bad[0])}: {size} is {sizes[bad[0]]:g}, which cannot be. Correct the row.")
    return rows, counted.y_and_n(nothing, sizes)[1]


class RowReader(Selection):
    """A query worked out on every row of a table in memory."""

    def __init__(self, query: Query, repaired: RepairedTable) -> None:
        super().__init__(query, repaired)
        self.request, self.table = query.request, repaired.table
        self.passing = self.kept
        if query.where:
            self._filter(query.where)
        elif not self.request.every_row:
            self.kept = repaired.counted_once(self.kept, self.notes)
        self.cells = InMemory(self.table, self.kept, query.remembered)
        self.labels = self.read_labels(self.cells.translator, lambda text: self.cells.values(query.labels[text]))
        self.numbers = {key: self.cells.numbers(node) for key, node in query.numbers.items()}
        self._check_cells(self.cells, self.kept)

    def rows(self) -> Rows:
        request = self.request
        if not request.every_row:
            if request.counted:
                self._excuse_empty_rows(request.counted)
            self._drop_blanks()
        labels = self.kept_labels(self.labels)
        chosen = slice(None) if self.kept.all() else np.flatnonzero(self.kept)
        numbers = {key: self._finite(key)[chosen] for key in self.numbers}
        rows, entity = self.table.rows[chosen], list(request.entity)
        y = n = np.broadcast_to(np.nan, len(rows))
        if request.counted:
            counted, y, n = self._records(request.counted, {side: numbers[side] for side in Side})
            request, entity = replace(request, counted=counted), entity or ["row"]
            if entity[0] not in labels:
                labels = pl.DataFrame([pl.Series("row", rows, pl.Int64), *labels])
        asked = {key: node for key, node in self.query.numbers.items() if not isinstance(key, Side)}
        dates = [key for key, node in asked.items() if self.cells.holds_dates(node)]
        for key in dates:  # a model may cap a column itself, but a row's own time cannot be a database's stand-in
            name, margin = (key, _YEAR) if isinstance(key, str) else (listed(columns_of([key])), 0)
            check_years(name, numbers[key], lambda i: self._place(np.flatnonzero(self.kept)[i]), margin)
        left_out = np.flatnonzero(self.passing & ~self.kept)
        return Rows(
            request=request,
            entity=entity,
            labels=labels,
            numbers={key: numbers[key] for key in asked},
            y=y,
            n=n,
            dates=frozenset([*dates, *(column.name for column in labels if is_date(column))]),
            rows=rows,
            left_out=self.table.rows[left_out],
            left_out_labels=self.labels[left_out] if self.labels.width and len(left_out) else self.labels.head(0),
            notes=list(dict.fromkeys(self.notes)),
        )

    def _place(self, i: int) -> str:
        return describe_row(self.table.rows, self.repaired.names, i)

    def _filter(self, where: Node) -> None:
        cells = InMemory(self.table)
        self.passing, fails = (cells.run(expr).to_numpy() for expr in cells.translator.condition(where))
        self.kept, possible = self.passing, ~fails
        if not self.request.every_row:  # totals go first, so that Career among the years is not refused as unreadable
            self.kept = self.repaired.counted_once(self.passing, self.notes)
            possible = self.kept | (possible & ~self.repaired.totals)
        self._check_cells(cells, possible)
        self.note_undecided(int(np.count_nonzero(possible & ~self.passing)))
        if not self.kept.any():
            message = f"No row passes `where`, which is {self.request.where!r}. Check its spelling, or loosen it."
            hints = [reading.note for reading in cells.readings.values() if reading.note]
            raise DataError(" ".join([message, *self.query.notes, *hints]))

    def _check_cells(self, cells: InMemory, among: Bools) -> None:
        """Refuse the first cell that is used as a number but is none, and note how each column was read."""
        for name, reading in cells.readings.items():
            if reading.unread is not None and len(bad := np.flatnonzero(reading.unread.to_numpy() & among)):
                raise DataError(f"{self._place(bad[0])}: {_unread(self.table, name, int(bad[0]), len(bad))}")
            if reading.note:
                self.notes.append(reading.note)

    def _excuse_empty_rows(self, counted: Counted) -> None:
        """A row of no trials has no rate, and log(trials) is no fault in it."""
        outcome, size = self.numbers[Side.OUTCOME], self.numbers[Side.SIZE]
        empty = (size == 0) & (outcome == 0) if counted.failures else size == 0
        if counted.se or not empty.any():
            return
        self.numbers[Side.OUTCOME] = self.cells.run(outcome_or_zero(pl, counted, pl.lit(outcome), pl.lit(size)))
        for term in self.query.numeric_terms:
            void = (empty & ~self.numbers[term].is_finite()).fill_null(False).to_numpy() & self.kept
            if count := int(void.sum()):
                self.kept = self.kept & ~void
                rows = f"{plural(count, 'row')} with no {counted.columns[1]}"
                self.notes.append(f"Left out {rows}, for which {term} has no value.")

    def _drop_blanks(self) -> None:
        if (prior := self.request.prior) is not None:
            bare = self.numbers[Side.OUTCOME].is_null() & self.numbers[Side.SIZE].is_null()
            self.numbers[Side.SIZE] = self.numbers[Side.SIZE].set(bare & self.numbers[prior].is_not_null(), 1)
        needed = [(self.query.labels[column.name], column) for column in self.labels]
        for key, node in self.query.numbers.items():
            if not (key is Side.OUTCOME and self.request.unplayed) and key not in self.request.optional:
                needed.append((node, self.numbers[key]))
        gappy = [(node, column) for node, column in needed if column.has_nulls()]
        if not gappy:
            return
        blank = np.logical_or.reduce([column.is_null().to_numpy() for _, column in gappy]) & self.kept
        nodes, readings, mask = [node for node, _ in gappy], self.cells.readings, pl.Series(blank)
        by_column = {
            name: (readings[name].values if name in readings else self.table.labels(name)).filter(mask).null_count()
            for name in columns_of(nodes)
        }
        fillable = [name for name in number_columns(nodes) if name in readings and not is_date(readings[name].values)]
        self.note_blanks(int(blank.sum()), int(self.kept.sum()), by_column, fillable)
        self.kept = self.kept & ~blank

    def _finite(self, key: str | Node | Side) -> Floats:
        """One number's values on every row. An infinity or 0/0 in a row that is in use is refused."""
        column, node = self.numbers[key], self.query.numbers[key]
        values = column.to_numpy()
        if np.isfinite(float(column.sum())):
            return values
        if not len(bad := np.flatnonzero(~np.isfinite(values) & column.is_not_null().to_numpy() & self.kept)):
            return values
        i = int(bad[0])
        cause = listed(f"{name} is {self.table.column(name)[i]}" for name in columns_of([node]))
        if isinstance(key, Side) and self.request.counted:
            key = self.request.counted.stated(key)[1]
        if node.op is not COLUMN:
            cause += f", which makes {key if isinstance(key, str) else 'an expression'} {column[i]}"
        raise DataError(f"{self._place(i)}: {cause}. Correct it, or leave such rows out with where.")

    def _records(self, counted: Counted, given: dict[Side, Floats]) -> tuple[Counted, Floats, Floats]:
        """What was counted, with what these rows taught; and y and n."""
        paired = counted.paired or (len(counted.given) == 1 and self.query.numbers[Side.SIZE] is not ONE)
        counted = scaled = replace(counted, remembered=self.query.remembered, paired=paired)
        if counted.rate:
            readings = [self.cells.readings.get(name) for name in columns_of([self.query.numbers[Side.OUTCOME]])]
            if any(reading and reading.percent for reading in readings):
                scaled = replace(counted, percent=False)  # cells with a % sign were read as fractions
            else:
                rate, size = (self.numbers[side].to_numpy() for side in Side)
                unfiltered = (rate, size) if self.query.where else None
                counted = scaled = with_scale(counted, given[Side.OUTCOME], given[Side.SIZE], self.notes, unfiltered)
        valid = validated(self.query, scaled, given, lambda i: self._place(np.flatnonzero(self.kept)[i]), self.notes)
        if counted.rate:
            self.notes += mismatch_notes(scaled, *valid.values())
        return counted, *scaled.y_and_n(*valid.values())


def _unread(table: Table, name: str, i: int, count: int) -> str:
    """Why a cell is no number, and what to do about it."""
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
