"""Graph nodes as expressions on a table, in Polars or, through Narwhals, in any lazy engine.

A blank cell is null, and so is whatever depends on it. A comparison that cannot be made is null too.
"""

import datetime as dt
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from truetalent.errors import DataError, ModelError
from truetalent.language import functions as f
from truetalent.language.graph import (
    COLUMN,
    CONSTANT,
    TEXT,
    Node,
    Primitive,
    add,
    divide,
    leaf,
    multiply,
    negate,
    subtract,
    walk,
)
from truetalent.tables.dates import day_number

NUMBER, CONDITION, DATE, WORDS = "number", "condition", "date", "text"
_LARGEST = 400  # operations in one expression, shared parts counted each time; past it, a part is worked out first

pair_part = Primitive("pair_part")  # (column, 1 or 2): a side of cells such as 6-11
statistic = Primitive("statistic")  # mean(x) or sd(x), labelled with its text
_CHOOSING = (f.where, f.maximum, f.minimum, f.missing, f.filled)


class NotPushableError(Exception):
    """This needs the rows in memory."""


class Value(NamedTuple):
    expr: Any
    kind: str  # a DATE is days since 1970


class Cells(Protocol):
    """A table's columns, as expressions."""

    @property
    def lib(self) -> Any: ...

    def number(self, name: str) -> Value: ...

    def text(self, name: str) -> Any: ...

    def kind(self, name: str) -> str:
        """What a column holds, where its use does not say."""

    def pair(self, name: str, side: int) -> Any: ...

    def statistic(self, text: str, expr: Any) -> float: ...

    def settle(self, expr: Any) -> Any:
        """The same values, worked out now."""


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


@dataclass
class Translator:
    cells: Cells

    def __post_init__(self) -> None:
        self._values: dict[Node, Value] = {}
        self._sizes: dict[Node, int] = {}

    def number(self, node: Node) -> Any:
        expr, kind = self.value(node)
        return expr.cast(self.cells.lib.Float64) if kind == CONDITION else expr

    def condition(self, node: Node) -> Any:
        expr, kind = self.value(node)
        return expr if kind == CONDITION else self._known(node) != 0

    def blank(self, name: str) -> Any:
        return self.condition(f.missing(leaf(COLUMN, name)))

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
        return self.cells.lib.lit(node.label if node.op is TEXT else f"{node.label:.15g}")

    def value(self, root: Node) -> Value:
        """Arguments are settled first and in order, so that a long sum needs no recursion."""
        if root not in self._values:
            for node in walk([root], stop=lambda node: _reads_cells(node) or node in self._values):
                if node not in self._values:
                    expr, kind = self._value(node)
                    repeats = 8 if node.op in _CHOOSING else 2 if kind == CONDITION else 1
                    size = 1 + repeats * sum(self._sizes.get(arg, 1) for arg in node.args)
                    if size > _LARGEST:
                        expr, size = self.cells.settle(expr), 1
                    self._values[node], self._sizes[node] = Value(expr, kind), size
        return self._values[root]

    def _kind(self, node: Node) -> str:
        return self.cells.kind(node.label) if node.op is COLUMN else self.value(node).kind

    def _known(self, node: Node) -> Any:
        """A number with null for NaN, which engines would otherwise take as the largest of all."""
        number = self.number(node)
        return self.cells.lib.when(~number.is_nan()).then(number) if node.args else number

    def _value(self, node: Node) -> Value:
        lib, op, args = self.cells.lib, node.op, node.args
        if op is COLUMN:
            return self.cells.number(node.label)
        if op is CONSTANT:
            return Value(lib.lit(node.label, lib.Float64), NUMBER)
        if op is TEXT:
            return Value(lib.lit(day_number(node.label), lib.Float64), DATE)
        if op is statistic:
            kind = self.value(args[0]).kind == DATE and node.label.startswith("mean")
            return Value(lib.lit(self.cells.statistic(node.label, self._known(args[0]))), DATE if kind else NUMBER)
        if op is pair_part:
            return Value(self.cells.pair(args[0].label, int(args[1].label)), NUMBER)
        if op in f.COMPARISONS:
            return Value(self._compare(op.frame, *args), CONDITION)
        if op in (f.both, f.either) and op.frame:
            return Value(op.frame(*map(self.condition, args)), CONDITION)
        if op is f.missing:
            return Value((self.text(args[0]) if self.is_text(args[0]) else self._known(args[0])).is_null(), CONDITION)
        if op is f.filled:
            if args[1].op is TEXT and self.is_text(node):
                raise ModelError(f"Filling with {args[1].label!r} gives text. Compare it, or fill with a number.")
            return Value(lib.coalesce(self._known(args[0]), self.number(args[1])), self._kind(args[0]))
        if not args or op.value is None or op is f.past:
            raise ModelError(f"{op.name} belongs in a model, not in a filter or a column.")
        dates = [self.value(arg).kind == DATE for arg in args]
        shifted = op in (add, f.where, f.maximum, f.minimum) or (op is subtract and not dates[1])
        return Value(self._arithmetic(node), DATE if shifted and any(dates) else NUMBER)

    def _arithmetic(self, node: Node) -> Any:
        lib, op = self.cells.lib, node.op
        numbers = [self.number(arg) for arg in node.args]
        if op is f.where:
            test = self.condition(node.args[0])
            return lib.when(test).then(numbers[1]).otherwise(lib.when(~test).then(numbers[2]))
        if op in (f.maximum, f.minimum):  # the engines' own would pass over a blank
            a, b = map(self._known, node.args)
            high, low = (a, b) if op is f.maximum else (b, a)
            return lib.when(a >= b).then(high).otherwise(lib.when(a < b).then(low))
        if op.frame and (lib is not pl or op in (add, subtract, multiply, divide, negate)):
            return op.frame(*numbers)
        if lib is not pl:
            raise NotPushableError
        return pl.map_batches(numbers, _by_numpy(op.value), pl.Float64, is_elementwise=True)

    def _compare(self, test: Any, a: Node, b: Node) -> Any:
        quoted, other = (a, b) if a.op is TEXT else (b, a)
        if quoted.op is not TEXT:
            if b.rowwise and a.rowwise and (self.is_text(a) or self.is_text(b)):
                return test(self.text(a), self.text(b))
            if CONSTANT in (a.op, b.op):
                self._check_not_a_date(*((a, b) if b.op is CONSTANT else (b, a)))
            return test(self._known(a), self._known(b))
        if self.is_text(other):
            return test(self.text(a), self.text(b))
        if self._kind(other) == DATE:
            day = day_number(quoted.label)
            # A bare date stands for its whole day, so that date <= '2018-01-11' keeps that evening's games.
            sides = self._known(other) if ":" in quoted.label else self._known(other).floor(), day
        elif (number := _as_number(quoted.label)) is not None:
            sides = self._known(other), number
        elif other.op is COLUMN and (test in (f.equal.frame, f.unequal.frame) or not _is_date(quoted.label)):
            return test(self.text(a), self.text(b))
        else:
            raise DataError(f"{quoted.label!r} is compared with numbers. Compare it with a column of text or dates.")
        return test(sides[0], sides[1]) if other is a else test(self.cells.lib.lit(sides[1]), sides[0])

    def _check_not_a_date(self, side: Node, number: Node) -> None:
        if side.op is COLUMN and self.value(side).kind == DATE:
            raise DataError(
                f"{side.label} holds dates, but is compared with the number {number.label:.15g}. "
                "Put a date in quotes, such as '2019-01-15'."
            )


def _by_numpy(function: Any) -> Callable[[Any], pl.Series]:
    def apply(columns: list[pl.Series]) -> pl.Series:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*(column.to_numpy() for column in columns)), np.float64)
        blank = np.logical_or.reduce(np.broadcast_arrays(*(column.is_null().to_numpy() for column in columns)))
        return pl.Series(result).set(pl.Series(blank), None)

    return apply


def _as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _is_date(text: str) -> bool:
    try:
        dt.datetime.fromisoformat(text)
    except ValueError:
        return False
    return True
