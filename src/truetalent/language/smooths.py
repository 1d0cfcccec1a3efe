"""Penalised smooths, as effects: a straight line, plus basis functions whose coefficients are normal with one sd.

The basis is the thin plate regression spline of Wood (2003), which in one dimension is a natural cubic spline. It is
scaled so that the penalty, the integral of the squared second derivative, is the coefficients' sum of squares. Their
sd is then the smoothness, and is fitted like any other spread.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError
from truetalent.language.graph import LEVEL, PARAMETER, Node, Primitive, leaf, name_of, total

DEFAULT_K, MIN_K = 10, 3  # the basis's dimension, counting the constant and the line
MAX_SMOOTH_K = 100
MAX_ALL_SMOOTHS_K = 400  # the work on each row grows as its square
_KNOTS = 128  # at least, where there are so many distinct values; the first few eigenfunctions need no more
_TAIL, _CROWDED = 0.005, 0.5  # a share of the rows at each end, and the share of the range that the rest fill
_RESOLUTION = 9  # decimals of the range, within which two values are one knot
_MIN_EIGENVALUE = 1e-15  # of the penalty, beside its largest; less is rounding

# basis(x, k) is a matrix with a row for each function: x less its mean, and then the k - 2 that are penalised.
basis = Primitive("smooth basis")
basis_column = Primitive("smooth", lambda matrix, j: matrix[int(j)])


class Smooth(NamedTuple):
    name: str
    basis: Node
    k: int
    by: Node | None  # a number that multiplies it
    index: tuple[str, ...]  # type: ignore[assignment]  # the columns of a factor, whose levels each have their own

    def _unknown(self, part: str) -> Node:
        name = f"{self.name} {part}"
        return leaf(LEVEL, (name, self.index)) if self.index else leaf(PARAMETER, name)

    @property
    def sd(self) -> Node:
        """How far it is expected to stray from its line, as a root mean square over the rows."""
        return self._unknown("sd")

    @property
    def unpenalised(self) -> list[Node]:
        """Its slope; and, where it multiplies a number, its mean. Any other averages 0, like a contrast."""
        return [self._unknown(part) for part in ("slope", "mean")[: 2 if self.by else 1]]

    @property
    def parameters(self) -> list[str]:
        return [name_of(unknown) for unknown in (*self.unpenalised, self.sd)]

    @property
    def effects(self) -> list[str]:
        return [f"{self.name}.{j}" for j in range(1, self.k - 1)]

    def curve(self, matrix: Node) -> Node:
        """Its value for this basis, before any number multiplies it."""
        slope, *mean = self.unpenalised
        coefficients = [slope, *(leaf(LEVEL, (name, self.index)) for name in self.effects)]
        return total([*mean, *(own * basis_column(matrix, j) for j, own in enumerate(coefficients))])


def learn_basis(x: Floats, counts: Floats, k: int, name: str, trials: Floats | None = None) -> list[float]:
    """The knots, and then each function's heights at them. Functions that too few values cannot support are 0.

    Rows that are totals have their `trials`, which say where the data are sparse.
    """
    low, span = x.min(), np.ptp(x)
    distinct = np.unique(np.round((x - low) / (span or 1), _RESOLUTION))
    if len(distinct) < MIN_K:
        raise DataError(f"{name} needs {MIN_K} distinct values but has {len(distinct)}. Use a plain term instead.")
    distinct = _without_sparse_tails(distinct, (x - low) / span, counts if trials is None else counts * trials, k)
    chosen = np.linspace(0, len(distinct) - 1, min(len(distinct), max(_KNOTS, 2 * k)))
    shares = distinct[np.rint(chosen).astype(np.intp)]
    knots, heights = low + span * shares, np.zeros((k - 1, len(shares)))
    bends = _thin_plate(shares, k)
    heights[0], heights[1 : 1 + len(bends)] = knots - np.average(x, weights=counts), bends
    # Over the rows, each is made to have no mean and no slope, and all together a mean square of 1.
    at_rows, weights = _NaturalSplines(knots, heights)(x), counts / counts.sum()
    line, means = at_rows[0] * weights, at_rows[1:] @ weights
    slopes, variance = at_rows[1:] @ line, at_rows[0] @ line
    heights[1:] -= means[:, None] + np.outer(slopes / variance, heights[0])
    at_rows[1:] -= means[:, None] + np.outer(slopes / variance, at_rows[0])
    heights[1:] /= np.sqrt(np.einsum("jr,jr,r->", at_rows[1:], at_rows[1:], weights))
    return [*knots.tolist(), *heights.ravel().tolist()]


def _without_sparse_tails(distinct: Floats, shares: Floats, counts: Floats, k: int) -> Floats:
    """Where nearly all rows crowd into a part of the range, each tail keeps only its end.

    Evenly spread functions would be too few for the crowd, and to fit it they would swing wildly in the tails.
    """
    low, high = np.quantile(shares, [_TAIL, 1 - _TAIL], weights=counts, method="inverted_cdf")
    kept = (distinct >= np.round(low, _RESOLUTION)) & (distinct <= np.round(high, _RESOLUTION))
    kept[[0, -1]] = True
    return distinct[kept] if high - low < _CROWDED and kept.sum() >= k else distinct


def _thin_plate(knots: Floats, k: int) -> Floats:
    """The penalised functions' heights at the knots, wiggliest first: from the k leading eigenvectors of |x - x'|³."""
    sizes, vectors = np.linalg.eigh(np.abs(knots[:, None] - knots) ** 3)
    leading = np.argsort(-np.abs(sizes))[:k]
    sizes, vectors = sizes[leading], vectors[:, leading]
    natural = np.linalg.qr(vectors.T @ np.vander(knots, 2), mode="complete").Q[:, 2:]  # straight beyond the ends
    penalties, axes = np.linalg.eigh(natural.T * sizes @ natural)
    heights = vectors * sizes @ natural @ axes / np.sqrt(np.maximum(penalties, _MIN_EIGENVALUE * penalties[-1]))
    return np.asarray((heights * np.where(heights[0] < 0, -1, 1)).T)


class _NaturalSplines:
    """Cubic between the knots and straight beyond them, through (functions, knots) heights."""

    def __init__(self, knots: Floats, heights: Floats) -> None:
        gaps, inner = np.diff(knots), np.arange(len(knots) - 2)
        secants, bends = np.diff(heights) / gaps, np.zeros(heights.shape)
        system = np.diag((gaps[:-1] + gaps[1:]) / 3)
        system[inner[1:], inner[:-1]] = system[inner[:-1], inner[1:]] = gaps[1:-1] / 6
        bends[:, 1:-1] = np.linalg.solve(system, np.diff(secants).T).T
        slopes = secants - gaps * (2 * bends[:, :-1] + bends[:, 1:]) / 6
        last = secants[:, -1] + gaps[-1] * bends[:, -2] / 6
        # A polynomial for each piece, highest power first, with one more piece before the first knot.
        self.knots, self.origins = knots, np.append(knots[0], knots)
        self.powers = np.zeros((len(heights), 4, len(knots) + 1))
        self.powers[:, 0, 1:-1], self.powers[:, 1, 1:] = np.diff(bends) / (6 * gaps), bends / 2
        self.powers[:, 2] = np.column_stack([slopes[:, 0], slopes, last])
        self.powers[:, 3] = np.column_stack([heights[:, 0], heights])

    def __call__(self, x: Floats) -> Floats:
        piece = np.searchsorted(self.knots, x, "right")
        step, values = x - self.origins[piece], np.empty((len(self.powers), *np.shape(x)))
        for j, powers in enumerate(self.powers):
            value = powers[0].take(piece)
            for power in powers[1:]:
                value *= step
                value += power.take(piece)
            values[j] = value
        return values


class _LearntBasis(Primitive):
    def __init__(self, learnt: tuple[float, ...], k: int) -> None:
        table, self._made_from = np.reshape(learnt, (k, -1)), (learnt, k)
        super().__init__("learnt basis", _NaturalSplines(table[0], table[1:]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _learnt_basis, self._made_from


@lru_cache(maxsize=256)
def _learnt_basis(learnt: tuple[float, ...], k: int) -> Primitive:
    return _LearntBasis(learnt, k)


def basis_at(x: Node, learnt: Sequence[float], k: int) -> Node:
    """The matrix that `basis` stands for, once it has been learnt."""
    return _learnt_basis(tuple(learnt), k)(x)


def fitted_range(learnt: Sequence[float], k: int) -> tuple[float, float]:
    return learnt[0], learnt[len(learnt) // k - 1]
