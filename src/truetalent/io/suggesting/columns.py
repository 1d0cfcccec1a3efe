"""A sample of a table's rows, and what each column holds there."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import Error
from truetalent.io.cells.dates import days, is_date
from truetalent.io.cells.pairs import holds_pairs, read_pairs
from truetalent.io.readers.source import Source
from truetalent.io.repair.ledger import is_opaque
from truetalent.io.suggesting import vocabulary as v
from truetalent.io.table import EngineError, Table, collect, is_pattern

_RUNS, _RUN = 5, 4000  # a large table is sampled in runs of rows, since it may be sorted by anything
_REACH = 2_000_000  # rows of a lazy table over which the runs are spread; to skip more would take seconds
_COLUMNS = 120  # from the left; the search is cubic in them
_MANY = 6  # labels; fewer are more often the levels of a condition than entities or counts
YEARS = 1800, 2100
MOST = 0.95  # the share of rows that stands for all, since exports have totals and slips


def sample_of(source: Source) -> Table:
    """All of a small table, and evenly spaced runs of a large one."""
    if (lazy := source.lazy) and not any(map(is_pattern, source.names)):
        with suppress(EngineError):
            frame = lazy.scan(())
            if lazy.lib is not pl:
                return lazy.table(frame.head(_RUNS * _RUN))
            height = collect(frame.head(_REACH).select(pl.len())).item()
            return lazy.table(pl.concat([frame.slice(start, _RUN) for start in _starts(height)]))
    table = source.table
    if len(table.rows) <= _RUNS * _RUN:
        return table
    return rows_of(table, np.add.outer(_starts(len(table.rows)), np.arange(_RUN)).ravel())


def rows_of(table: Table, rows: Ints) -> Table:
    return replace(table, get=lambda name: table.as_given(name).gather(rows), rows=table.rows[rows])


def _starts(height: int) -> list[int]:
    return [run * max(_RUN, (height - _RUN) // (_RUNS - 1)) for run in range(_RUNS)]


@dataclass(eq=False)
class Column:
    name: str
    place: int
    cells: pl.Series  # as labels
    values: Floats  # NaN where there is no number; dates are days
    kind: str  # "text", "date", "pairs" (such as 6-11) or "number"

    def says(self, hint: re.Pattern[str]) -> bool:
        return v.says(hint, self.name)

    @cached_property
    def known(self) -> Floats:
        return self.values[np.isfinite(self.values)]

    @cached_property
    def codes(self) -> Ints:
        """A number from 0 for each label."""
        return self.cells.rank("dense").fill_null(0).to_numpy().astype(np.intp)

    @cached_property
    def distinct(self) -> int:
        return self.cells.drop_nulls().n_unique()

    @cached_property
    def filled(self) -> float:
        return self.cells.count() / len(self.cells)

    @cached_property
    def repeats(self) -> float:
        """Rows for each label."""
        return self.cells.count() / self.distinct

    @cached_property
    def whole(self) -> bool:
        """Whether these could be counts. A row of averages may break the rule."""
        if self.kind != "number" or self.known.min() < 0:
            return False
        return bool(np.count_nonzero(self.known % 1) <= min(2, len(self.known) // 10))

    @cached_property
    def binary(self) -> bool:
        return self.whole and self.known.min() == 0 and self.known.max() == 1

    @cached_property
    def years(self) -> bool:
        return self.whole and bool(YEARS[0] <= self.known.min() and self.known.max() <= YEARS[1])

    @cached_property
    def serial(self) -> bool:
        """Whether it numbers rows or groups, as a rank or an id does: in order, by steps of one."""
        if not self.whole or self.distinct < 4:
            return False
        steps = np.diff(self.known)
        dense = np.ptp(self.known) < self.distinct
        in_order = np.mean((steps == 0) | (steps == 1)) >= MOST and np.mean(steps == 1) > 0
        return bool((dense and self.repeats == 1) or (in_order and not self.binary))

    @cached_property
    def grouped(self) -> bool:
        """Whether each of many labels fills one run of several rows, as an id does in a table that is sorted by it."""
        runs = 1 + int(np.count_nonzero(np.diff(self.codes)))
        return self.distinct >= _MANY and self.repeats >= 3 and runs * MOST <= self.distinct

    @cached_property
    def designed(self) -> bool:
        """Whether it takes a few values with gaps between them, as a dose does and a count does not."""
        return self.distinct < _MANY and self.repeats >= 3 and bool(np.ptp(self.known) > 2 * self.distinct)

    @cached_property
    def measured(self) -> bool:
        """Whether it may be an outcome or a size, as against a date, a year or a serial number."""
        return self.kind == "number" and not self.years and not self.serial

    def varies_within(self, groups: "Column") -> float:
        """The share of its variance that lies within groups."""
        rows = np.isfinite(self.values)
        values, codes = self.values[rows], groups.codes[rows]
        sizes = np.bincount(codes)
        spare = len(values) - np.count_nonzero(sizes)
        if not spare or not values.var():
            return 0.0
        means = np.bincount(codes, values) / np.maximum(sizes, 1)
        return float(((values - means[codes]) ** 2).sum() / spare / values.var())


def columns_of(table: Table, names: list[str]) -> list[Column]:
    """Those that can be read, and are not empty."""
    columns = []
    for place, name in enumerate(names[:_COLUMNS]):
        with suppress(Error):
            if not is_opaque(table.column(name)) and table.labels(name).count():
                columns.append(Column(name, place, table.labels(name), *_numbers(table, name)))
    return columns


def _numbers(table: Table, name: str) -> tuple[Floats, str]:
    blank = np.full(len(table.rows), np.nan)
    if not table.is_text(name):
        parsed = table.numbers(name).values
        values = (days(parsed) if is_date(parsed) else parsed).cast(pl.Float64).to_numpy()
        if np.isfinite(values).any():
            return np.where(np.isfinite(values), values, np.nan), "date" if is_date(parsed) else "number"
    if holds_pairs(table.column(name)):
        made, tried = (part.values for part in read_pairs(table.column(name)))
        cells = table.labels(name).drop_nulls()
        ranges = cells.n_unique() < min(2 * _MANY, len(cells) / 3) or made.ge(YEARS[0]).all()  # of ages, or of years
        if made.count() > len(cells) / 2 and not ranges:
            return (tried - made).to_numpy(), "pairs"
    return blank, "text"
