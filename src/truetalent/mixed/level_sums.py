"""The passes over a linear mixed model's rows: sums of products of columns, by level. Each is made once."""

from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import Node
from truetalent.memo import memoised
from truetalent.mixed.latents import Latents
from truetalent.mixed.linear_model import LinearModel
from truetalent.numerics.codes import factorize


class Index(NamedTuple):
    """Each row's level of some effects."""

    codes: Ints
    levels: int

    def sums(self, one: Any = 1.0, other: Any = 1.0) -> Floats:
        """Of the product of two columns, either of which may be one number. An intercept then costs no pass."""
        one, other = (other, one) if _is_column(other) and not _is_column(one) else (one, other)
        if not _is_column(one):
            return np.asarray(one * other * np.bincount(self.codes, minlength=self.levels), np.float64)
        if self.levels == 1:
            return np.array([one @ other if _is_column(other) else one.sum() * other])
        product = one * other if _is_column(other) or other != 1 else one
        return np.asarray(np.bincount(self.codes, product, self.levels), np.float64)


class PlacedSummand(NamedTuple):
    loading: int
    column: Node
    indexed_by: int  # a place among the distinct indexes
    start: int  # its first latent


class LevelSums:
    """`design` is A, and `columns` has the values of Z's."""

    def __init__(self, latents: Latents, model: LinearModel, design: Floats, columns: dict[Node, Any]) -> None:
        self._latents, self._design, self._columns = latents, design, columns
        self.indexes: list[Index] = []
        self._sums: dict[object, Floats] = {}
        self._cells: dict[tuple[int, int], tuple[Index, Ints, Ints]] = {}
        order, place = list(model.places), memoised(self._place)
        self.summands = [PlacedSummand(order.index(s.loading), s.column, *place(s.level)) for s in model.summands]

    def _place(self, level: Node) -> tuple[int, int]:
        latents = self._latents
        span = latents.span(level.label[0])
        levels, first = span.stop - span.start, span.start + latents.parameters
        own = Index(latents.values[level] - first if levels > 1 else np.broadcast_to(0, self._design.shape[1]), levels)
        for place, old in enumerate(self.indexes):
            if old.levels == own.levels and (own.levels == 1 or (old.codes == own.codes).all()):
                return place, span.start
        self.indexes.append(own)
        return len(self.indexes) - 1, span.start

    def against_design(self, index: int, column: Node) -> Floats:
        """(A's columns, levels)."""
        if (key := (index, column)) not in self._sums:
            own, values = self.indexes[index], self._columns[column]
            if own.levels == 1 and _is_column(values):
                self._sums[key] = self._design @ values[:, None]
            else:
                self._sums[key] = np.array([own.sums(row, values) for row in self._design])
        return self._sums[key]

    def cells(self, one: int, other: int) -> tuple[Index, Ints, Ints]:
        """The pairs of levels that share a row, and the two levels of each."""
        if (one, other) not in self._cells:
            left, right = self.indexes[one], self.indexes[other]
            if one == other:
                self._cells[one, other] = left, np.arange(left.levels), np.arange(left.levels)
            else:
                codes, rows = factorize([left.codes, right.codes], [left.levels, right.levels])
                self._cells[one, other] = Index(codes, len(rows)), left.codes[rows], right.codes[rows]
        return self._cells[one, other]

    def between(self, one: int, other: int, column: Node, another: Node) -> Floats:
        """In each of those cells."""
        if (key := (one, other, frozenset([column, another]))) not in self._sums:
            self._sums[key] = self.cells(one, other)[0].sums(self._columns[column], self._columns[another])
        return self._sums[key]


def _is_column(values: Any) -> bool:
    return bool(getattr(values, "ndim", 0))
