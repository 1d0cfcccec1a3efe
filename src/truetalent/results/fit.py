"""The result of `fit`: maximum-likelihood estimates, standard errors, rival optima and profile intervals."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import ndtri

from truetalent.arrays import Floats
from truetalent.errors import Error, unknown
from truetalent.fitting.solve import Solution
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.predict.boundary import BoundaryAdjustment
from truetalent.predict.estimates import definition_estimate, standard_errors
from truetalent.predict.unknowns import NormalApproximation
from truetalent.results.model_result import ModelResult

_WORTH_PROFILING = 2_000_000  # rows times parameters squared, up to which `save` works out every profile interval
_OVERHEAD_ROWS = 1000  # what one evaluation costs besides its rows
_EFFECTS_COST = 40  # how many times dearer a row is where effects are integrated out


class Rival(NamedTuple):
    params: dict[str, float]
    loglik: float


class Profile(NamedTuple):
    values: Floats
    heights: Floats  # the best log-likelihood at each value, with any log priors, less that of the fit
    cutoff: float  # the log density at the ends of the interval
    rivals: list[tuple[float, float]]  # each one's value and log density


class Interval(NamedTuple):
    name: str
    level: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(ModelResult):
    """A model at its best parameters, with their errors."""

    estimate: Estimate
    integration: str | None  # how the group effects were integrated out
    group_effects: ConditionalEffects | None
    boundary: BoundaryAdjustment | None
    intervals: list[Interval] = field(default_factory=list)  # profile intervals, worked out when it was saved
    _solution: Solution | None = None

    @cached_property
    def _unknowns(self) -> NormalApproximation:
        return NormalApproximation(self.bound, self.layout, self.estimate, self.group_effects, self.n, self.boundary)

    @cached_property
    def solution(self) -> Solution:
        integrate = self.call.get("integrate", "auto")
        return self._solution or Solution.at(self.problem, self.estimate, integrate, self.integration)

    @cached_property
    def _numbers(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.estimate.reported.tolist(), standard_errors(self._unknowns).tolist(), strict=True)
        return dict(zip(self.layout.names, pairs, strict=True)) | self._definitions_at(self._unknowns)

    def _definitions_at(self, at: NormalApproximation) -> dict[str, tuple[float, float]]:
        return {
            name: definition_estimate(at, node) for name, node in self.bound.definitions.items() if not node.rowwise
        }

    @property
    def params(self) -> dict[str, float]:
        """The parameters, and then the definitions that are one number."""
        return {name: value for name, (value, _) in self._numbers.items()}

    @property
    def se(self) -> dict[str, float]:
        """Standard errors. One that cannot be trusted is nan, and `doubts` says why."""
        return {name: error for name, (_, error) in self._numbers.items()}

    @property
    def doubts(self) -> dict[str, Diagnosis]:
        return dict(self.estimate.diagnoses)

    @property
    def table(self) -> Any:
        """name, estimate, se, doubt."""
        names = pl.Series(list(self._numbers), dtype=pl.String)
        values, errors = np.reshape(list(self._numbers.values()), (-1, 2)).T
        diagnoses = pl.Series([self.estimate.diagnoses.get(name) for name in self._numbers], dtype=pl.String)
        return self._table({"name": names, "estimate": values, "se": errors, "doubt": diagnoses})

    @property
    def loglik(self) -> float:
        """With all constants, and without priors."""
        return self.estimate.loglik

    @property
    def converged(self) -> bool:
        return self.estimate.converged

    @property
    def df(self) -> int:
        """The parameters that count: not reference levels, and only as many as are identified."""
        held = sum(diagnosis == "reference" for diagnosis in self.estimate.diagnoses.values())
        return len(self.layout.names) - held - int(self._unknowns.null_space.shape[1])

    @property
    def aic(self) -> float:
        return 2 * self.df - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n) * self.df - 2 * self.loglik

    @property
    def rivals(self) -> list[Rival]:
        """The other local optima, best first."""
        rivals = []
        for theta, loglik in zip(self.estimate.rivals, self.estimate.rival_logliks.tolist(), strict=True):
            there = replace(self._unknowns, estimate=replace(self.estimate, theta=theta, reported=theta))
            definitions = {name: value for name, (value, _) in self._definitions_at(there).items()}
            rivals.append(Rival(dict(zip(self.layout.names, theta.tolist(), strict=True)) | definitions, loglik))
        return rivals

    @property
    def parameter_to_profile(self) -> str:
        """The parameter most worth profiling: a knot, or the one that differs most between rivals, or the first."""
        if not self.layout.names:
            raise Error("This model has no parameters to profile.")
        estimate, knots = self.estimate, list(self.solution.context.search.knots)
        sizes = np.hypot.reduce(estimate.covariance_factor, axis=1, initial=1e-300)
        moves = np.abs(estimate.rivals - estimate.theta).max(axis=0, initial=0) / np.maximum(sizes, 1e-9)
        return self.layout.names[knots[0] if knots else int(np.argmax(moves))]

    @cached_property
    def _intervals(self) -> dict[tuple[str, float], tuple[float, float]]:
        return {(name, level): (low, high) for name, level, low, high in self.intervals}

    def interval(self, name: str, level: float | None = None) -> tuple[float, float]:
        """The profile-likelihood interval of a parameter, or of a definition that is one number: (low, high)."""
        level = self._level(level)
        if not isinstance(name, str) or name not in self._numbers:
            raise Error(unknown("parameter", name, self._numbers))
        if (name, level) not in self._intervals:
            low, high = self.solution.interval(name, level)
            self._intervals[name, level] = float(low), float(high)
        return self._intervals[name, level]

    def profile(self, name: str) -> Profile:
        """How well each value of a parameter can do, with the others at their best for it."""
        values, log_densities = self.solution.profile(name)
        rivals, top = self.estimate.rivals, self.estimate.log_density
        drops = self.solution.objective.value(rivals) - top if len(rivals) else np.zeros(0)
        marks = list(zip(rivals[:, self.layout.places[name]].tolist(), drops.tolist(), strict=True))
        return Profile(values, log_densities - top, -0.5 * float(ndtri((1 + self.level) / 2)) ** 2, marks)

    def for_saving(self) -> Self:
        """With the profile intervals that were asked for, and all those at its own level if they are cheap."""
        if self.has_data:
            rows = self.solution.objective.rows * (_EFFECTS_COST if self.group_effects else 1)
            if (rows + _OVERHEAD_ROWS) * len(self._numbers) ** 2 <= _WORTH_PROFILING:
                for name in self._numbers:
                    self.interval(name)
        return replace(self, intervals=[Interval(*key, *ends) for key, ends in self._intervals.items()])
