"""Penalised smooths, as effects: a straight line, plus basis functions whose coefficients are normal with one sd.

The basis is the thin plate regression spline of Wood (2003), which in one dimension is a natural cubic spline. It is
scaled so that the penalty, the integral of the squared second derivative, is the coefficients' sum of squares. Their
sd is then the smoothness, and is fitted like any other spread.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError
from truetalent.language.graph import LEVEL, PARAMETER, Node, Primitive, leaf, name_of, total
from truetalent.numerics.codes import run_starts

DEFAULT_K, MIN_K = 10, 3  # the basis's dimension, counting the constant and the line
MAX_SMOOTH_K = 100
MAX_ALL_SMOOTHS_K = 400  # the work on each row grows as its square
_KNOTS = 128  # at least, where there are so many distinct values; the first few eigenfunctions need no more
_TAIL, _CROWDED = 0.005, 0.5  # a share of the rows at each end, and the share of the range that the rest fill
_BEYOND_KNOTS = 0.002  # the share of the trials at each end that lie beyond the knots that their density places
_DENSITY_POWER = 2 / 3  # 0 spaces knots evenly and starves a crowd; 1 gives quantiles, and its flank is one piece
_DENSITY_BINS = 64  # of equal trials, by whose widths the density is judged
_SHORT_TAIL = 0.05  # of the range that the rest fill, below which a tail needs no piece of its own
_RESOLUTION = 9  # decimals of the range, within which two values are one knot
_MIN_EIGENVALUE = 1e-15  # of the penalty, beside its largest; less is rounding
_CELLS = 32  # for each knot, in the even grid by which rows find their pieces
_CACHED = 4_096  # rows that are evaluated together, so that they stay in the processor's cache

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
    sizes = counts if trials is None else counts * trials
    if np.ptp(counts) or np.ptp(sizes):
        order = np.argsort(x)
        x, counts, sizes = x[order], counts[order], sizes[order]
    else:
        x = np.sort(x)
    low, span = x[0], x[-1] - x[0]
    rounded = np.round((x - low) / (span or 1), _RESOLUTION)
    firsts = run_starts(rounded)
    distinct = rounded[firsts]
    if len(distinct) < MIN_K:
        raise DataError(f"{name} needs {MIN_K} distinct values but has {len(distinct)}. Use a plain term instead.")
    if _is_crowded(rounded, sizes) and len(distinct) > k:
        knots = _crowded_knots(distinct, np.add.reduceat(sizes, firsts), k)
        distinct = knots if len(knots) >= MIN_K else distinct
    chosen = np.linspace(0, len(distinct) - 1, min(len(distinct), max(_KNOTS, 2 * k)))
    shares = distinct[np.rint(chosen).astype(np.intp)]
    knots, heights = low + span * shares, np.zeros((k - 1, len(shares)))
    bends = _thin_plate(shares, k)
    heights[0], heights[1 : 1 + len(bends)] = knots - np.average(x, weights=counts), bends
    # Over the rows, each is made to have no mean and no slope, and all together a mean square of 1.
    moments = _moments(knots, x, counts / counts.sum())
    products = _NaturalSplines(knots, np.vstack([np.ones(len(knots)), heights])).products(moments)
    heights[1:] -= products[2:, :1] + np.outer(products[2:, 1] / products[1, 1], heights[0])
    heights[1:] /= np.sqrt(np.trace(_NaturalSplines(knots, heights[1:]).products(moments)))
    return [*knots.tolist(), *heights.ravel().tolist()]


def _moments(knots: Floats, x: Floats, weights: Floats) -> Floats:
    """(7, pieces): over the sorted rows of each piece, the weighted sum of each power of the way from its origin."""
    firsts = np.append(0, np.searchsorted(x, knots))
    lengths = np.diff(firsts, append=len(x))
    steps, moments = x - np.repeat(np.append(knots[0], knots), lengths), np.zeros((7, len(firsts)))
    for moment in moments:
        moment[lengths > 0], weights = np.add.reduceat(weights, firsts[lengths > 0]), weights * steps
    return moments


def _is_crowded(shares: Floats, trials: Floats) -> bool:
    """Whether nearly all trials lie in a part of the range. The rows' `shares` of that are sorted.

    Evenly spread functions would be too few for the crowd, and to fit it they would swing wildly in the tails.
    """
    below = np.cumsum(trials)
    low, high = shares[np.searchsorted(below, np.array([_TAIL, 1 - _TAIL]) * below[-1])]
    return bool(high - low < _CROWDED)


def _crowded_knots(values: Floats, trials: Floats, k: int) -> Floats:
    """Up to k + 1 of these distinct, sorted values, as dense as a power of their trials' density."""
    shares = trials / trials.sum()
    below, ends = np.cumsum(shares), values[[0, -1]]
    edges = np.unique(np.searchsorted(below, np.linspace(_BEYOND_KNOTS, 1 - _BEYOND_KNOTS, _DENSITY_BINS + 1)))
    if len(edges) < MIN_K:
        return values
    widths = np.diff(values[edges])
    densities = np.diff((below - shares / 2)[edges]) / widths
    along = np.append(0, np.cumsum(widths * densities**_DENSITY_POWER))
    short = np.abs(ends - values[edges[[0, -1]]]) < _SHORT_TAIL * widths.sum()
    places = np.interp(np.linspace(0, along[-1], k - 1 + short.sum()), along, values[edges])
    places[[0, -1]] = np.where(short, ends, places[[0, -1]])
    nearest = np.rint(np.interp(places, values, np.arange(len(values)))).astype(np.intp)
    return np.union1d(values[nearest], ends)


def knots_by_trials(values: Floats, trials: Floats, k: int) -> Floats:
    """Up to k of these distinct, sorted values, at quantiles of their trials.

    A value that holds more than one knot's share counts as holding only that.
    """
    if len(values) <= k:
        return values
    for _ in range(k):
        trials = np.minimum(trials, trials.sum() / k)
    shares = np.linspace(_BEYOND_KNOTS, 1 - _BEYOND_KNOTS, k)
    return np.unique(values[np.searchsorted(np.cumsum(trials), shares * trials.sum())])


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
        self.powers = np.zeros((4, len(heights), len(knots) + 1))
        self.powers[0, :, 1:-1], self.powers[1, :, 1:] = np.diff(bends) / (6 * gaps), bends / 2
        self.powers[2] = np.column_stack([slopes[:, 0], slopes, last])
        self.powers[3] = np.column_stack([heights[:, 0], heights])

    def products(self, moments: Floats) -> Floats:
        """The weighted sum over some rows of each function times each other, from those rows' `_moments`."""
        degrees = np.arange(3, -1, -1)
        halves = np.einsum("dep,ejp->djp", moments[degrees[:, None] + degrees], self.powers)
        return np.asarray((self.powers @ halves.mT).sum(axis=0))

    def _pieces(self, x: Floats) -> Ints:
        """A search among the knots, which only the rows in a cell with a knot need."""
        knots, count = self.knots, _CELLS * len(self.knots)
        if len(x) < count:
            return np.searchsorted(knots, x, "right")
        scale = count / (knots[-1] - knots[0])
        of_knots, of_rows = (np.fmin(np.fmax((y - knots[0]) * scale, 0), count).astype(np.intp) for y in (knots, x))
        table = np.searchsorted(of_knots, np.arange(count + 1))
        table[of_knots] = -1
        pieces = table[of_rows]
        unsure = np.flatnonzero(pieces < 0)
        pieces[unsure] = np.searchsorted(knots, x[unsure], "right")
        return np.asarray(pieces)

    def __call__(self, x: Floats) -> Floats:
        pieces = self._pieces(np.ravel(x))
        steps, values = np.ravel(x) - self.origins[pieces], np.empty((self.powers.shape[1], len(pieces)))
        for rows in (slice(first, first + _CACHED) for first in range(0, len(pieces), _CACHED)):
            value, *others = self.powers.take(pieces[rows], axis=-1, mode="wrap")
            for power in others:
                value *= steps[rows]
                value += power
            values[:, rows] = value
        return values.reshape(len(values), *np.shape(x))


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
