"""The rows that a request gives, which every verb works from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.cells.dates import ISO_DATE, days, is_date, read_dates
from truetalent.io.cells.labels import sorted_codes
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.request import Request
from truetalent.language.graph import COLUMN, Node
from truetalent.model.dataset import Dataset, Labels


@dataclass(frozen=True, kw_only=True)
class Rows:
    """In the user's order. A blank number is NaN, and a date among the numbers is days since 1970."""

    request: Request  # with what was learnt in `counted`: a rate's scale, and each mean() and sd()
    entity: list[str]  # ["row"] where something was counted and each row is one
    labels: pl.DataFrame  # the entity columns, the other labels, and the terms that are text
    numbers: dict[Any, Floats]  # the numbers and the other terms, by their text or node
    y: Floats  # see Counted.formulas; NaN where nothing was counted
    n: Floats
    dates: frozenset[str | Node]  # the numbers and labels that hold dates
    rows: Ints  # the number by which the user would find each row
    left_out: Ints  # those of the rows that passed the filter, but could not be used
    left_out_labels: pl.DataFrame
    notes: list[str]

    @property
    def counted(self) -> Counted:
        assert self.request.counted
        return self.request.counted

    def place(self, i: int) -> str:
        return describe_row(self.rows, self.labels[self.entity[0]] if self.request.entity else None, i)

    def take(self, rows: Ints | Bools) -> "Rows":
        at = np.flatnonzero(rows) if rows.dtype == bool else rows
        numbers = {key: values[at] for key, values in self.numbers.items()}
        return replace(self, labels=self.labels[at], y=self.y[at], n=self.n[at], numbers=numbers, rows=self.rows[at])

    def complete(self, keys: Iterable[str]) -> Bools:
        """The rows with no blank in these numbers or labels."""
        blanks = [np.isnan(self.numbers[key]) if key in self.numbers else self.labels[key].is_null() for key in keys]
        return np.asarray(~np.any(blanks, axis=0))

    @cached_property
    def dataset(self) -> Dataset:
        """For a model: the numbers that were asked for as nodes, and each label as codes, with -1 for a blank."""
        numbers = {key: values for key, values in self.numbers.items() if isinstance(key, Node)}
        return Dataset(numbers, {column.name: _coded(column) for column in self._dated_labels}, self.rows)

    @property
    def dated_columns(self) -> set[str]:
        """The columns of `dataset` that hold dates."""
        numbers = {key.label for key in self.dates if isinstance(key, Node) and key.op is COLUMN}
        return numbers | {column.name for column in self._dated_labels if is_date(column)}

    @cached_property
    def _dated_labels(self) -> list[pl.Series]:
        return [_dates_if_written(column) for column in self.labels]


def describe_row(rows: Ints, names: pl.Series | None, i: int) -> str:
    """'Row 412 (Joe Ingles)'. Row 0 is one whose place its engine does not know."""
    row = f"Row {rows[i]}" if rows[i] else "A row"
    name = None if names is None else names[int(i)]
    return row if name in (None, "") else f"{row} ({str(name)[:60]})"


def _dates_if_written(column: pl.Series) -> pl.Series:
    """A frame's ISO text as dates, so that an effect in time can measure its gaps."""
    if column.dtype != pl.String or not all(x is None or re.match(ISO_DATE[:-1], x) for x in column[:1].to_list()):
        return column
    dates = read_dates(column)
    return dates.alias(column.name) if dates.null_count() == column.null_count() else column


def _coded(column: pl.Series) -> Labels:
    if is_date(column):
        column = days(column)
    elif is_text_column(column) or not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = column.cast(pl.String)
    elif not column.dtype.is_integer():
        column = column.cast(pl.Float64)
        if ((column == column.floor()) & (column.abs() < 2**53)).all():
            column = column.cast(pl.Int64)
    codes, levels = sorted_codes(column)
    return Labels(codes, levels.to_list())
