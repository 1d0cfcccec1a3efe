"""Graph nodes as expressions on a table, in Polars or, through Narwhals, in any lazy engine.

A blank cell is null, and so is whatever depends on it. Dask has no null among its truth values, so a condition is a
pair: where it holds and where it fails. A blank may leave it neither.
"""

import datetime as dt
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.errors import DataError, ModelError, listed
from truetalent.io.cells.dates import ISO_DATE, as_dates, day_number, days
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language import stateful
from truetalent.language.graph import COLUMN, CONSTANT, TEXT, Node, Primitive, leaf, walk

NUMBER, CONDITION, DATE, WORDS = "number", "condition", "date", "text"
_LARGEST = 1000  # operations in one expression, shared parts counted each time; past it, a part is worked out first
_NO_YEAR = r"[0-9]{5,}(\.0)?"

pair_part = Primitive("pair_part")  # (column, 1 or 2): a side of cells such as 6-11
_CHOOSING = (f.where, f.maximum, f.minimum, f.missing, f.filled)
ORDERINGS = (f.less, f.at_most)
_ZONE = re.compile(r":\d\d(?:\.\d+)? *(?:[ap]m)? *(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)$", re.IGNORECASE)


class NotPushableError(Exception):
    """This needs the rows in memory."""


class TypedExpression(NamedTuple):
    expr: Any
    kind: str  # a DATE is days since 1970
    fails: Any = None  # of a CONDITION, whose `expr` is where it holds


class ThreeValued(NamedTuple):
    holds: Any
    fails: Any


class ColumnSource(ABC):
    """A table's columns, as expressions. What only memory can do is refused here."""

    lib: Any  # the module that builds the expressions

    @abstractmethod
    def number(self, name: str) -> TypedExpression: ...

    @abstractmethod
    def text(self, name: str) -> Any: ...

    @abstractmethod
    def kind(self, name: str) -> str:
        """What a column holds, where its use does not say."""

    @abstractmethod
    def dtype(self, name: str) -> pl.DataType:
        """A column's type in the user's own table."""

    @abstractmethod
    def packed(self, name: str) -> Any:
        """The numbers as written, if they are seasons such as 20232024; otherwise None."""

    def instant(self, name: str) -> Any:
        """Times that have a zone, as days since 1970 in UTC."""
        raise NotPushableError

    def pair(self, name: str, side: int) -> Any:
        raise NotPushableError

    def statistic(self, node: Node, expr: Any) -> float:
        raise NotPushableError

    def settle(self, expr: Any) -> Any:
        """The same values, worked out now."""
        raise NotPushableError


def _reads_cells(node: Node) -> bool:
    """Whether a node decides for itself if its arguments are numbers or text."""
    return node.op in f.COMPARISONS or node.op in (f.missing, f.filled, pair_part)


def number_columns(roots: Iterable[Node]) -> list[str]:
    """The columns that are never compared with text or read as pairs."""
    nodes = walk(roots)
    wordy = [node for node in nodes if node.op is pair_part or any(arg.op is TEXT for arg in node.args)]
    others = set(columns_of(wordy))
    return [node.label for node in nodes if node.op is COLUMN and node.label not in others]


def columns_of(roots: Iterable[Node]) -> list[str]:
    return [node.label for node in walk(roots) if node.op is COLUMN]


class Translator:
    """Translates each node once, and keeps track of whether it gives a number, a date or a condition."""

    def __init__(self, cells: ColumnSource) -> None:
        self.cells = cells
        self._values: dict[Node, TypedExpression] = {}
        self._sizes: dict[Node, int] = {}

    def number(self, node: Node) -> Any:
        expr, kind, fails = self.value(node)
        return self._choose(ThreeValued(expr, fails), 1.0, 0.0) if kind == CONDITION else expr

    def _choose(self, test: ThreeValued, yes: Any, no: Any) -> Any:
        return self.cells.lib.when(test.holds).then(yes).otherwise(self.cells.lib.when(test.fails).then(no))

    def condition(self, node: Node) -> ThreeValued:
        expr, kind, fails = self.value(node)
        return ThreeValued(expr, fails) if kind == CONDITION else self._test(operator.ne, self._known(node), 0.0)

    @staticmethod
    def _test(test: Any, *sides: Any) -> ThreeValued:
        """A side is an expression, or a plain number or text."""
        known = reduce(operator.and_, [~side.is_null() for side in sides if not isinstance(side, float | str)])
        return ThreeValued(test(*sides) & known, ~test(*sides) & known)

    def blank(self, name: str) -> Any:
        return self.condition(f.missing(leaf(COLUMN, name))).holds

    def is_text(self, node: Node) -> bool:
        if node.op is f.filled:
            return self.is_text(node.args[0]) or (node.args[1].op is TEXT and self._kind(node.args[0]) != DATE)
        return node.op is TEXT or (node.op is COLUMN and self.cells.kind(node.label) == WORDS)

    def text(self, node: Node) -> Any:
        if node.op is COLUMN:
            return self.cells.text(node.label)
        if node.op is f.filled:
            return self.cells.lib.coalesce(*map(self.text, node.args))
        if node.op not in (TEXT, CONSTANT):
            raise ModelError("Text can only be compared with, or filled by, a column or quoted text.")
        return self.cells.lib.lit(_spelt(node))

    def value(self, root: Node) -> TypedExpression:
        """Arguments are settled first and in order, so that a long sum needs no recursion."""
        if root not in self._values:
            for node in walk([root], stop=lambda node: _reads_cells(node) or node in self._values):
                if node not in self._values:
                    self._values[node] = self._settled(node, self._value(node))
        return self._values[root]

    def _settled(self, node: Node, value: TypedExpression) -> TypedExpression:
        """Work a part out now if it has grown too large. A choice or a comparison repeats its arguments."""
        repeats = 8 if node.op in _CHOOSING else 4 if node.op in f.COMPARISONS else 1
        self._sizes[node] = 2 + repeats * sum(self._sizes.get(arg, 1) for arg in node.args)
        if self._sizes[node] <= _LARGEST:
            return value
        self._sizes[node] = 1
        fails = None if value.fails is None else self.cells.settle(value.fails)
        return TypedExpression(self.cells.settle(value.expr), value.kind, fails)

    def _kind(self, node: Node) -> str:
        return self.cells.kind(node.label) if node.op is COLUMN else self.value(node).kind

    def _known(self, node: Node) -> Any:
        """A number with null for NaN, which engines would otherwise take as the largest of all."""
        number = self.number(node)
        return self.cells.lib.when(~number.is_nan()).then(number) if node.args else number

    def _value(self, node: Node) -> TypedExpression:
        lib, op, args = self.cells.lib, node.op, node.args
        if op is COLUMN:
            return self.cells.number(node.label)
        if op is CONSTANT:
            return TypedExpression(lib.lit(node.label, lib.Float64), NUMBER)
        if op is TEXT:
            return TypedExpression(lib.lit(day_number(node.label), lib.Float64), DATE)
        if op in (stateful.mean, stateful.sd):
            kind = DATE if op is stateful.mean and self.value(args[0]).kind == DATE else NUMBER
            return TypedExpression(lib.lit(self.cells.statistic(node, self._known(args[0]))), kind)
        if op is pair_part:
            return TypedExpression(self.cells.pair(args[0].label, int(args[1].label)), NUMBER)
        if op in f.CONDITIONS or op is f.missing:
            truth = self._truth(node)
            return TypedExpression(truth.holds, CONDITION, truth.fails)
        if op is f.filled:
            if args[1].op is TEXT and self.is_text(node):
                raise ModelError(f"Filling with {args[1].label!r} gives text. Compare it, or fill with a number.")
            return TypedExpression(lib.coalesce(self._known(args[0]), self.number(args[1])), self._kind(args[0]))
        if not args or op.value is None or op is f.past:
            raise ModelError(f"{op.name} belongs in a model, not in a filter or a column.")
        dates = [self.value(arg).kind == DATE for arg in args]
        shifted = op in (g.add, f.where, f.maximum, f.minimum) or (op is g.subtract and not dates[1])
        return TypedExpression(self._arithmetic(node), DATE if shifted and any(dates) else NUMBER)

    def _arithmetic(self, node: Node) -> Any:
        lib, op = self.cells.lib, node.op
        numbers = self._as_written(node) or [self.number(arg) for arg in node.args]
        if op is f.where:
            return self._choose(self.condition(node.args[0]), *numbers[1:])
        if op in (f.maximum, f.minimum):  # the engines' own would pass over a blank
            a, b = map(self._known, node.args)
            return self._choose(ThreeValued(a >= b, a < b), *((a, b) if op is f.maximum else (b, a)))
        if op.frame and (lib is not pl or op in (g.add, g.subtract, g.multiply, g.divide, g.negate)):
            return op.frame(*numbers)
        if lib is not pl:
            raise NotPushableError
        return pl.map_batches(numbers, _by_numpy(op.value), pl.Float64, is_elementwise=True)

    def _truth(self, node: Node) -> ThreeValued:
        """Kleene's three-valued logic."""
        a, b = node.args[0], node.args[-1]
        if node.op is f.missing:
            blank = (self.text(a) if self.is_text(a) else self._known(a)).is_null()
            return ThreeValued(blank, ~blank)
        if node.op in f.COMPARISONS:
            return self._test(node.op.frame, *(self._ranks(node) or self._instants(node) or self._sides(node)))
        p, q = self.condition(a), self.condition(b)
        if node.op is f.both:
            return ThreeValued(p.holds & q.holds, p.fails | q.fails)
        return ThreeValued(p.holds | q.holds, p.fails & q.fails)

    def _ranks(self, comparison: Node) -> list[Any]:
        """Each side's place in the order of a column of ordered categories; nothing if there is no such column."""
        sides = comparison.args
        if comparison.op not in ORDERINGS or any(side.op not in (COLUMN, TEXT, CONSTANT) for side in sides):
            return []
        column = next((side for side in sides if side.op is COLUMN and levels_of(self.cells.dtype(side.label))), None)
        if column is None:
            return []
        lib, levels, ranks = self.cells.lib, levels_of(self.cells.dtype(column.label)), []
        for side in sides:
            if side.op is COLUMN and (self.is_text(side) or self.cells.dtype(side.label) == pl.Enum):
                text = self.text(side)
                ranks.append(lib.coalesce(*(lib.when(text == level).then(float(i)) for i, level in enumerate(levels))))
            elif side.op is not COLUMN and _spelt(side) in levels:
                ranks.append(float(levels.index(_spelt(side))))
            elif self.is_text(column):
                raise DataError(
                    f"{column.label} has an order of its own, in which {_spelt(side)!r} has no place. "
                    f"Compare it with {listed(map(repr, levels), 'or', most=30)}."
                )
            else:
                return []  # the categories are numbers or dates, which have their own order
        return ranks

    def _instants(self, comparison: Node) -> list[Any]:
        """Both sides in UTC, if each names a time zone. Otherwise nothing, and times are compared by the clock."""
        sides = comparison.args
        offsets = {side: zone for side in sides if side.op is TEXT and (zone := _ZONE.search(side.label.strip()))}
        columns = [side for side in sides if side.op is COLUMN]
        if len(offsets) + len(columns) < 2:
            return []
        zoned = [side for side in columns if getattr(self.cells.dtype(side.label), "time_zone", None)]
        if offsets and not zoned and self.cells.dtype(columns[0].label) == pl.Datetime:
            raise DataError(
                f"{next(iter(offsets)).label!r} names a time zone, but {columns[0].label} has no named zone. "
                "Write the time as that column's clock shows it, without a zone."
            )
        if zoned != columns:
            return []
        return [_in_utc(offsets[side]) if side in offsets else self.cells.instant(side.label) for side in sides]

    def _sides(self, comparison: Node) -> Sequence[Any]:
        """Both as text, or both as numbers."""
        a, b = comparison.args
        given, other = (a, b) if a.op in (TEXT, CONSTANT) else (b, a)
        if written := self._as_written(comparison):
            return written
        if given.op is CONSTANT:
            self._check_not_a_date(other, given)
            sides = self._at_own_precision(other, given.label)
        elif given.op is not TEXT:
            return [*map(self.text if self.is_text(a) or self.is_text(b) else self._known, (a, b))]
        elif self.is_text(other):
            sides = self.text(other), given.label
        elif self._kind(other) == DATE:
            # A bare date stands for its whole day, so that date <= '2018-01-11' keeps that evening's games.
            sides = self._known(other) if ":" in given.label else self._known(other).floor(), day_number(given.label)
        elif re.fullmatch(r"-?[0-9]*\.?[0-9]+", given.label):
            sides = self._at_own_precision(other, float(given.label))
        elif other.op is COLUMN and (comparison.op in (f.equal, f.unequal) or not re.match(ISO_DATE, given.label)):
            sides = self.text(other), given.label
        else:
            raise DataError(f"{given.label!r} is compared with numbers. Compare it with a column of text or dates.")
        return sides if other is a else sides[::-1]

    def _as_written(self, node: Node) -> list[Any]:
        """Both arguments, where a season such as 20232024 meets a number too large for a year; otherwise none."""
        large = [arg for arg in node.args if arg.op in (CONSTANT, TEXT) and re.fullmatch(_NO_YEAR, str(arg.label))]
        columns = [arg for arg in node.args if arg.op is COLUMN]
        if len(node.args) != 2 or not (large and columns) or (written := self.cells.packed(columns[0].label)) is None:
            return []
        lib = self.cells.lib
        return [written if arg.op is COLUMN else lib.lit(float(arg.label), lib.Float64) for arg in node.args]

    def _at_own_precision(self, side: Node, number: float) -> tuple[Any, float]:
        """Where a side comes from float32 columns, both are rounded to that, so that a stored 0.2 equals 0.2."""
        lib, known = self.cells.lib, self._known(side)
        floats = {dtype for dtype in map(self.cells.dtype, columns_of([side])) if dtype.is_float()}
        if not floats or pl.Float64 in floats:
            return known, number
        narrow = pl.Float32 if pl.Float32 in floats else pl.Float16
        if side.op is not COLUMN:
            known = known.cast(narrow if lib is pl else lib.Float32).cast(lib.Float64)
        return known, float(pl.Series([number], dtype=pl.Float64).cast(narrow).item())

    def _check_not_a_date(self, side: Node, number: Node) -> None:
        if side.op is COLUMN and self.value(side).kind == DATE:
            raise DataError(
                f"{side.label} holds dates, but is compared with the number {number.label:.15g}. "
                "Put a date in quotes, such as '2019-01-15'."
            )


def levels_of(dtype: pl.DataType) -> list[str]:
    """Of ordered categories, lowest first; none for any other type."""
    return dtype.categories.str.strip_chars().to_list() if isinstance(dtype, pl.Enum) else []


def _spelt(node: Node) -> str:
    return f"{node.label:.15g}" if node.op is CONSTANT else str(node.label)


def _in_utc(zone: re.Match[str]) -> float:
    """The time in which this zone was found, as days since 1970 in UTC."""
    sign, hours, minutes = zone.groups("0")
    ahead = dt.timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
    return float(days(as_dates([day_number(zone.string)]).cast(pl.Datetime("us")) - ahead)[0])


def _by_numpy(function: Any) -> Callable[[Any], pl.Series]:
    """A function's NumPy form on Polars columns, so that it gives the very numbers that a model would."""

    def apply(columns: list[pl.Series]) -> pl.Series:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*(column.to_numpy() for column in columns)), np.float64)
        blank = np.logical_or.reduce(np.broadcast_arrays(*(column.is_null().to_numpy() for column in columns)))
        return pl.Series(result).set(pl.Series(blank), None)

    return apply
