"""An outcome's predictive distribution: a mixture over weighted points, a discrete table, or Student's t."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.base import Distribution
from truetalent.language.graph import SLOT, leaf
from truetalent.language.program import Program
from truetalent.numerics.inversion import invert_cdf
from truetalent.predict.linear_predictors import Values, student_quantile

OddsArrays = tuple[Floats, Floats, Floats]  # over, under, push

_Y = leaf(SLOT, ("value", 0))
_MAX_STEPS = 48  # up to here, adding up a count's chances one by one is quicker than searching


def marginal_weights(weights: Floats, shape: tuple[int, ...]) -> Floats:
    """Weights, added up along each axis of points on which an array of this shape does not vary."""
    shape = (1,) * (weights.ndim - len(shape)) + shape
    axes = tuple(i for i in range(weights.ndim - 1) if shape[i - weights.ndim] == 1)
    return np.asarray(weights.sum(axis=axes, keepdims=True)) if axes else weights


@lru_cache(maxsize=256)
def _program(distribution: Distribution, name: str) -> Program:
    if name == "arguments":
        return Program(argument.node for argument in distribution.arguments())
    return Program(distribution.location_scale() if name == "location_scale" else [getattr(distribution, name)(_Y)])


@dataclass
class MixtureOutcome:
    """shift + slope * y, where y has a distribution at each point. Rows are the last axis, and points all others."""

    distribution: Distribution
    values: Values
    weights: Floats
    rows: int
    shift: Any = 0.0
    slope: Any = 1.0

    def __post_init__(self) -> None:
        arguments = self._run("arguments")
        self._shape = np.broadcast_shapes(*map(np.shape, [*arguments, self.shift, self.slope]), (1, self.rows))
        self._plain = np.ndim(self.shift) == np.ndim(self.slope) == self.shift == self.slope - 1 == 0
        weights = marginal_weights(self.weights, self._shape)
        self._shape = np.broadcast_shapes(self._shape, weights.shape)
        self._weights = np.broadcast_to(weights, self._shape).reshape(-1, self.rows)

    def _run(self, name: str, y: Any = None) -> list[Any]:
        return _program(self.distribution, name)(self.values | {_Y: y})

    def average(self, x: Any) -> Floats:
        """Over the points, passing over any at which the arguments do not go together. Leading axes are kept."""
        lead = np.shape(x)[: max(0, np.ndim(x) - len(self._shape))]
        x = np.broadcast_to(x, lead + self._shape).reshape(*lead, -1, self.rows)
        found = np.einsum("...kr,kr->...r", x, self._weights)
        if np.isnan(found).any():
            weights = np.where(np.isnan(x), 0, self._weights)
            found = (np.where(weights > 0, x, 0) * weights).sum(axis=-2) / weights.sum(axis=-2)
        return np.asarray(found)

    def _place(self, at: Floats) -> Floats:
        y: Floats = (at - self.shift) / np.where(self.slope == 0, 1e-300, self.slope)
        return np.where(np.abs(y - np.rint(y)) < 1e-9, np.rint(y), y) if self.distribution.discrete else y

    def odds(self, line: Floats) -> OddsArrays:
        y = line if self._plain else self._place(line)
        below, push = np.exp(self._run("logcdf", y)[0]), 0.0
        if self.distribution.atom or (self.distribution.discrete and (y == np.floor(y)).any()):
            push = np.exp(self._run("logmass", y)[0])
        over, under = 1 - below, np.maximum(below - push, 0)
        if not self._plain:
            over, under = np.where(self.slope < 0, under, over), np.where(self.slope < 0, over, under)
        return self.average(over), self.average(under), self.average(push + 0 * below)

    def _cdf(self, at: Floats) -> Floats:
        if self._plain:
            return self.average(np.exp(self._run("logcdf", at)[0]))
        return 1 - self.odds(at)[0]

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        centres, scales = self._run("location_scale")
        centres, scales = self.shift + self.slope * centres, self.slope * scales
        centre = self.average(centres)
        scale = np.sqrt(self.average(np.square(scales) + np.square(centres - centre)))
        whole = self.distribution.discrete and not (np.any(self.shift % 1) or np.any(self.slope % 1))
        if whole and self._plain and (found := self._counted(chances, centre + 4 * scale)):
            return found
        guesses = [centre + special.ndtri(chance) * scale for chance in chances]
        return [invert_cdf(self._cdf, p, at, scale / 8, whole, 1e-7) for p, at in zip(chances, guesses, strict=True)]

    def _counted(self, chances: Sequence[float], reach: Floats) -> list[Floats] | None:
        first, last = self.distribution.support()
        if not (math.isfinite(first) and np.median(reach) - first < _MAX_STEPS):
            return None
        first, cumulative, found = math.ceil(first), np.zeros((1, self.rows)), np.zeros((len(chances), self.rows))
        step = int(min(last - first + 1, max(np.median(reach) - first, 0) + 2, max(4, 1e6 // self._weights.size)))
        for start in range(first, first + 4 * _MAX_STEPS, step):
            y = np.arange(start, start + step, dtype=np.float64).reshape(-1, *[1] * len(self._shape))
            masses = self.average(np.exp(self._run("logmass", y)[0]))
            cumulative = cumulative[-1] + masses.cumsum(axis=0)
            found += [(cumulative < chance * (1 - 1e-13)).sum(axis=0) for chance in chances]
            if not (cumulative[-1] < max(chances)).any():
                return list(np.where(np.isnan(cumulative[-1]), np.nan, first + found))
        return None


@dataclass
class DiscreteOutcome:
    """Every value that the outcome can take, with its chance: each (values, rows)."""

    outcomes: Floats
    weights: Floats

    def odds(self, line: Floats) -> OddsArrays:
        gaps, near = self.outcomes - line, 1e-12 * (1 + np.abs(line))
        over, under, push = (
            (self.weights * side).sum(axis=0) for side in (gaps > near, gaps < -near, abs(gaps) <= near)
        )
        return over, under, push

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        order, rows = np.argsort(self.outcomes, axis=0), np.arange(self.outcomes.shape[1])
        cumulative = np.take_along_axis(self.weights, order, axis=0).cumsum(axis=0)
        ranks = [np.minimum((cumulative < chance * (1 - 1e-13)).sum(axis=0), len(order) - 1) for chance in chances]
        return [self.outcomes[order[rank, rows], rows] for rank in ranks]


@dataclass
class StudentOutcome:
    """A normal outcome whose mean and sd are both estimates."""

    centre: Floats
    scale: Floats
    df: Floats

    def odds(self, line: Floats) -> OddsArrays:
        over = special.stdtr(self.df, (self.centre - line) / self.scale)
        return over, 1 - over, np.zeros(len(over))

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        return [self.centre + self.scale * student_quantile(self.df, chance) for chance in chances]

    def logpdf(self, y: Floats) -> Floats:
        z, half = (y - self.centre) / self.scale, self.df / 2
        constant = -special.betaln(half, 0.5) - np.log(self.scale * np.sqrt(self.df))
        return np.asarray(constant - (half + 0.5) * np.log1p(z * z / self.df))


OutcomeDistribution = MixtureOutcome | DiscreteOutcome | StudentOutcome
OutcomesByRows = Iterator[tuple[Ints, OutcomeDistribution]]
