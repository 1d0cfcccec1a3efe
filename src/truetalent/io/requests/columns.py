"""A table's columns as expressions: fully parsed in memory, or cast strictly in a lazy engine where they are plain."""

import datetime as dt
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Bools
from truetalent.io.cells.dates import ISO_DATE, days, is_date
from truetalent.io.cells.labels import tidy_text
from truetalent.io.cells.numbers import ParsedColumn, is_text_column, trimmed
from truetalent.io.cells.pairs import read_pairs
from truetalent.io.requests.translate import (
    DATE,
    NUMBER,
    WORDS,
    ColumnSource,
    NotPushableError,
    Translator,
    TypedExpression,
)
from truetalent.io.table import Lazy, Table
from truetalent.language import stateful
from truetalent.language.graph import COLUMN, Node


class InMemory(ColumnSource):
    """A table's columns, fully parsed. It keeps how each was read as numbers, for the checks and the notes."""

    lib = pl

    def __init__(self, table: Table, among: Bools | None = None, remembered: dict[str, float] | None = None) -> None:
        """mean() and sd() are of the rows `among`, unless they are already `remembered`."""
        self.table, self.among, self.remembered = table, among, {} if remembered is None else remembered
        self.readings: dict[str, ParsedColumn] = {}
        self.translator = Translator(self)

    def numbers(self, node: Node) -> pl.Series:
        return self._reading(node.label)[0] if node.op is COLUMN else self.run(self.translator.number(node))

    def holds_dates(self, node: Node) -> bool:
        return (self._reading(node.label)[1] if node.op is COLUMN else self.translator.value(node).kind) == DATE

    def values(self, node: Node) -> pl.Series:
        """As text or as numbers, whichever the expression gives."""
        return self.run(self.translator.text(node)) if self.translator.is_text(node) else self.numbers(node)

    def run(self, expr: pl.Expr) -> pl.Series:
        """An expression's value in every row, even where it is a constant."""
        column, height = pl.select(expr).to_series(), len(self.table.rows)
        return column if len(column) == height else column.new_from_index(0, height)

    def _reading(self, name: str) -> tuple[pl.Series, str]:
        values = self.readings.setdefault(name, self.table.numbers(name)).values
        return (days(values), DATE) if is_date(values) else (values, NUMBER)

    def number(self, name: str) -> TypedExpression:
        values, kind = self._reading(name)
        return TypedExpression(pl.lit(values), kind)

    def text(self, name: str) -> pl.Expr:
        return pl.lit(self.table.text(name))

    def kind(self, name: str) -> str:
        if self.table.is_text(name):
            return WORDS
        return DATE if is_date(self.table.numbers(name).values) else NUMBER

    def dtype(self, name: str) -> pl.DataType:
        return self.table.as_given(name).dtype

    def packed(self, name: str) -> pl.Expr | None:
        if self.table.is_text(name) or not self.table.numbers(name).packed:
            return None
        return pl.lit(trimmed(self.table.column(name)).cast(pl.Float64, strict=False))

    def instant(self, name: str) -> pl.Expr:
        return pl.lit(days(self.table.as_given(name).dt.convert_time_zone("UTC")))

    def pair(self, name: str, side: int) -> pl.Expr:
        self.readings[name] = read_pairs(self.table.column(name))[side - 1]
        return pl.lit(self.readings[name].values)

    def statistic(self, node: Node, expr: pl.Expr) -> float:
        if node.label not in self.remembered:
            column = self.run(expr) if self.among is None else self.run(expr).filter(self.among)
            x = column.drop_nulls().to_numpy()
            self.remembered[node.label] = stateful.moment(node, x, np.ones(len(x)))
        return self.remembered[node.label]

    def settle(self, expr: pl.Expr) -> pl.Expr:
        return pl.lit(self.run(expr))


class InEngine(ColumnSource):
    """Text is cast strictly, on the strength of the first rows. If a later cell differs, the query fails, and the
    caller reads the table in memory instead."""

    def __init__(self, lazy: Lazy, names: list[str], parsed: list[str]) -> None:
        """`parsed` are columns used only as numbers, which a text file can parse as it goes."""
        self.lib, self.sample = lazy.lib, lazy.sample(names)
        self._parsed = [name for name in parsed if lazy.untyped and self._plain(name)]
        self.frame = lazy.scan(self._parsed)
        self.translator = Translator(self)

    def _plain(self, name: str) -> bool:
        """Whether a plain cast of the first rows gives what reading them with every care does."""
        column, reading = self.sample.column(name), self.sample.numbers(name)
        if reading.reinterpreted or is_date(reading.values) or column.dtype in (pl.Categorical, pl.Enum):
            return False
        cast = column.cast(pl.Float64, strict=False)
        return cast.null_count() == column.null_count() and cast.fill_nan(None).equals(reading.values)

    def number(self, name: str) -> TypedExpression:
        column, expr = self.sample.column(name), self.lib.col(name)
        if column.dtype == pl.String and column.null_count() < len(column) and column.str.contains(ISO_DATE).all():
            return TypedExpression(self._days(expr.str.to_date("%Y-%m-%d")), DATE)
        if column.dtype == pl.Date:
            return TypedExpression(self._days(expr), DATE)
        if is_date(column) and is_date(self.sample.numbers(name).values):
            seconds = (expr.dt.hour().cast(self.lib.Float64) * 60 + expr.dt.minute()) * 60 + expr.dt.second()
            return TypedExpression(self._days(expr) + (seconds + expr.dt.microsecond() / 1e6) / 86400, DATE)
        if not self._plain(name):
            raise NotPushableError
        number = expr.cast(self.lib.Float64)
        return TypedExpression(number if column.dtype.is_integer() else number.fill_nan(None), NUMBER)

    def packed(self, name: str) -> Any:
        return None if InMemory(self.sample).packed(name) is None else self.lib.col(name).cast(self.lib.Float64)

    def _days(self, date: Any) -> Any:
        """From the year and the day of the year, which every engine gives alike."""
        if self.lib is pl:
            return date.dt.date().cast(pl.Int32).cast(pl.Float64)
        years = date.dt.year().cast(self.lib.Float64) - 1
        leaps = (years / 4).floor() - (years / 100).floor() + (years / 400).floor()
        return years * 365 + leaps + date.dt.ordinal_day() - dt.date(1970, 1, 1).toordinal()

    def text(self, name: str) -> Any:
        column = self.sample.column(name)
        if not is_text_column(column) or name in self._parsed:
            raise NotPushableError
        if not tidy_text(column.cast(pl.String)).equals(column.cast(pl.String)):
            raise NotPushableError
        text = self.lib.col(name).cast(self.lib.String).str.strip_chars()
        return self.lib.when(text != "").then(text)

    def kind(self, name: str) -> str:
        return InMemory(self.sample).kind(name)

    def dtype(self, name: str) -> pl.DataType:
        return self.sample.as_given(name).dtype
