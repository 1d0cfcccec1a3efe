"""An outcome's distribution, row by row: a mixture over weighted points, a discrete table, or Student's t.

Rows are the last axis of every array, and points all the others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.mixtures import FractionalTrials
from truetalent.language.graph import SLOT, Node, leaf
from truetalent.language.program import Program
from truetalent.numerics.inversion import JUST_UNDER, invert_cdf

Values = dict[Node, Any]

_Y = leaf(SLOT, ("value", 0))
_SMALL_COUNT = 48  # up to here, adding up a count's chances from its least value is quicker than a cdf
_SKEW_ALLOWANCE = 2  # a small count's quantile nearly always lies within this many times a normal's distance
_NEAR = 2  # counts each side of an approximate quantile, within which the true one nearly always lies
_MASSES_AT_ONCE = 1_000_000  # counts times points times rows
_QUANTILE_TOLERANCE = 1e-7  # of a tail's chance; far below the error of the integration over points
_WHOLE = 1e-9  # a line this near a whole number is one, but for the rounding in shifting and scaling it
_TIE = 1e-12  # likewise a relative gap between a line and a value that the outcome can take


def values_in_rows(values: Values, rows: Any) -> Values:
    """Some rows of each value. One that is the same in every row stays as it is."""
    return {node: value[..., rows] if np.shape(value)[-1:] > (1,) else value for node, value in values.items()}


def marginal_weights(weights: Floats, shape: tuple[int, ...]) -> Floats:
    """Weights, added up along each axis of points on which an array of this shape does not vary."""
    shape = (1,) * (weights.ndim - len(shape)) + shape
    axes = tuple(i for i in range(weights.ndim - 1) if shape[i - weights.ndim] == 1)
    return np.asarray(weights.sum(axis=axes, keepdims=True)) if axes else weights


def student_quantile(df: Floats, chance: float) -> Floats:
    """Quantiles of t. Degrees of freedom come rounded, so few are distinct."""
    if not df.strides[0] or df.min() == df.max():
        return np.asarray(special.stdtrit(df[:1], chance))
    values, places = np.unique(df, return_inverse=True)
    return np.asarray(special.stdtrit(values, chance)[places])


class OutcomeDistribution:
    """All of a `Predictive` that concerns the outcome itself."""

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        raise NotImplementedError

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        """For each chance, the least y with P(Y <= y) >= chance."""
        raise NotImplementedError

    def interval(self, level: float) -> Sequence[Floats]:
        return self.quantiles([(1 - level) / 2, (1 + level) / 2])


@lru_cache(maxsize=256)
class _Programs:
    """A distribution's functions of `_Y`, each compiled when it is first needed."""

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution
        self.arguments = Program(argument.node for argument in distribution.arguments())

    @cached_property
    def location_scale(self) -> Program:
        return Program(self.distribution.location_scale())

    @cached_property
    def logcdf(self) -> Program:
        return Program([self.distribution.logcdf(_Y)])

    @cached_property
    def logmass(self) -> Program:
        return Program([self.distribution.logmass(_Y)])


class MixtureOutcome(OutcomeDistribution):
    """shift + slope * y, where y has a distribution at each weighted point."""

    def __init__(
        self, distribution: Distribution, values: Values, weights: Floats, rows: int, shift: Any = 0.0, slope: Any = 1.0
    ) -> None:
        self.distribution, self.values, self.weights, self.rows = distribution, values, weights, rows
        self.shift, self.slope = shift, slope
        self._untransformed = np.ndim(shift) == 0 and np.ndim(slope) == 0 and shift == 0 and slope == 1
        self._programs = _Programs(distribution)
        shape = np.broadcast_shapes(*map(np.shape, [*self._programs.arguments(values), shift, slope]), (1, rows))
        weights = marginal_weights(weights, shape)
        self._shape = np.broadcast_shapes(shape, weights.shape)
        self._flat_weights = np.broadcast_to(weights, self._shape).reshape(-1, rows)

    def take(self, rows: Ints) -> "MixtureOutcome":
        """Some rows of an outcome that is neither shifted nor scaled."""
        weights = self.weights[..., rows] if self.weights.shape[-1] > 1 else self.weights
        return MixtureOutcome(self.distribution, values_in_rows(self.values, rows), weights, len(rows))

    def average(self, x: Any) -> Floats:
        """Over the points, passing over any at which the arguments do not go together. Leading axes are kept."""
        lead = np.shape(x)[: max(0, np.ndim(x) - len(self._shape))]
        x = np.broadcast_to(x, lead + self._shape).reshape(*lead, -1, self.rows)
        average = np.einsum("...kr,kr->...r", x, self._flat_weights)
        if np.isnan(average).any():
            weights = np.where(np.isnan(x), 0, self._flat_weights)
            average = (np.where(weights > 0, x, 0) * weights).sum(axis=-2) / weights.sum(axis=-2)
        return np.asarray(average)

    def _chance(self, log_chance: Program, y: Any) -> Any:
        return np.exp(log_chance(self.values | {_Y: y})[0])

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        discrete = self.distribution.discrete
        if not self._untransformed:
            y = (y - self.shift) / np.where(self.slope == 0, 1e-300, self.slope)
            y = np.where(np.abs(y - np.rint(y)) < _WHOLE, np.rint(y), y) if discrete else y
        at_most = self._chance(self._programs.logcdf, y)
        mass = 0 * at_most  # NaN at the same points
        if self.distribution.atom or (discrete and (y == np.floor(y)).any()):
            mass = mass + self._chance(self._programs.logmass, y)
        if not self._untransformed:
            at_most = np.where(self.slope < 0, 1 - at_most + mass, at_most)
        return self.average(at_most), self.average(mass)

    def _cdf(self, y: Floats) -> Floats:
        return self.average(self._chance(self._programs.logcdf, y)) if self._untransformed else self.cdf_and_mass(y)[0]

    @cached_property
    def _location_scale(self) -> tuple[Floats, Floats]:
        """A rough centre and spread of the whole mixture."""
        centres, scales = self._programs.location_scale(self.values)
        centres, scales = self.shift + self.slope * centres, self.slope * scales
        centre = self.average(centres)
        return centre, np.sqrt(self.average(np.square(scales) + np.square(centres - centre)))

    def _approximate_quantile(self, chance: float) -> Floats:
        centre, scale = self._location_scale
        return np.asarray(centre + special.ndtri(chance) * scale)

    def interval(self, level: float) -> Sequence[Floats]:
        """With a fraction of a trial, from the low end of the fewer to the high end of the more."""
        if not (isinstance(self.distribution, FractionalTrials) and self._untransformed):
            return super().interval(level)
        fewer, more = (MixtureOutcome(part, self.values, self.weights, self.rows) for part in self.distribution.inner)
        return fewer.quantiles([(1 - level) / 2]) + more.quantiles([(1 + level) / 2])

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        """A count's are sought among its least values, then near an approximation, and only then by inversion."""
        if not (self.distribution.discrete and self._untransformed):
            return [self._inverted(chance) for chance in chances]
        (centre, scale), (least, most) = self._location_scale, self.distribution.support()
        quantiles = [np.full(self.rows, np.nan) for _ in chances]
        reaches = centre + _SKEW_ALLOWANCE * special.ndtri(max(chances)) * scale - least
        usual = np.median(reaches)
        if usual < _SMALL_COUNT:
            reach = max(min(reaches.max(), 2 * usual), 0)  # a few far rows are left to the later searches
            width = int(min(most - least + 1, reach + 2))
            quantiles = self._within_window(chances, math.ceil(least), width, 0.0)
        for chance, quantile in zip(chances, quantiles, strict=True):
            for search in (MixtureOutcome._near_approximation, MixtureOutcome._inverted):
                left = np.flatnonzero(np.isnan(quantile))
                if len(left):
                    quantile[left] = search(self if len(left) == self.rows else self.take(left), chance)
        return quantiles

    def _within_window(self, chances: Sequence[float], first: Any, width: int, before: Any) -> list[Floats]:
        """Quantiles among `width` counts from the `first`, which has a chance `before` it; NaN where they are not."""
        counts = first + np.arange(width, dtype=np.float64).reshape(-1, *[1] * len(self._shape))
        step = max(1, _MASSES_AT_ONCE // self._flat_weights.size)
        parts = (counts[i : i + step] for i in range(0, width, step))
        masses = np.concatenate([self.average(self._chance(self._programs.logmass, part)) for part in parts])
        cumulative = before + masses.cumsum(axis=0)
        return [
            np.where((before < goal) & (goal <= cumulative[-1]), first + (cumulative < goal).sum(axis=0), np.nan)
            for goal in np.multiply(chances, JUST_UNDER)
        ]

    def _near_approximation(self, chance: float) -> Floats:
        first = np.round(self._approximate_quantile(chance)) - _NEAR
        return self._within_window([chance], first, 2 * _NEAR + 1, self._cdf(first - 1))[0]

    def _inverted(self, chance: float) -> Floats:
        whole = self.distribution.discrete and not (np.any(self.shift % 1) or np.any(self.slope % 1))
        start, step = self._approximate_quantile(chance), self._location_scale[1] / 8
        return invert_cdf(self._cdf, chance, start, step, whole, _QUANTILE_TOLERANCE)


@dataclass
class DiscreteOutcome(OutcomeDistribution):
    """Every value that the outcome can take, with its chance: each (values, rows)."""

    outcomes: Floats
    weights: Floats

    def mean(self) -> Floats:
        return np.asarray((self.outcomes * self.weights).sum(axis=0))

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        gaps, tie = self.outcomes - y, _TIE * (1 + np.abs(y))
        return (self.weights * (gaps <= tie)).sum(axis=0), (self.weights * (np.abs(gaps) <= tie)).sum(axis=0)

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        order, rows = np.argsort(self.outcomes, axis=0), np.arange(self.outcomes.shape[1])
        cumulative = np.take_along_axis(self.weights, order, axis=0).cumsum(axis=0)
        ranks = [np.minimum((cumulative < chance * JUST_UNDER).sum(axis=0), len(order) - 1) for chance in chances]
        return [self.outcomes[order[rank, rows], rows] for rank in ranks]


@dataclass
class StudentOutcome(OutcomeDistribution):
    """A normal outcome whose mean and sd are both estimates."""

    centre: Floats
    scale: Floats
    df: Floats

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        at_most = special.stdtr(self.df, (y - self.centre) / self.scale)
        return at_most, 0 * at_most

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        return [self.centre + self.scale * student_quantile(self.df, chance) for chance in chances]

    def logpdf(self, y: Floats) -> Floats:
        z, half = (y - self.centre) / self.scale, self.df / 2
        constant = -special.betaln(half, 0.5) - np.log(self.scale * np.sqrt(self.df))
        return np.asarray(constant - (half + 0.5) * np.log1p(z * z / self.df))
