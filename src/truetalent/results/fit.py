"""The result of `fit`: maximum-likelihood estimates, standard errors, rival optima and intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import Error, unknown
from truetalent.fitting.solve import Solution
from truetalent.fitting.spreads import spread_parameters
from truetalent.fitting.uncertainty import Uncertainty
from truetalent.language.graph import Node, names_in
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.optimize.profile import critical_root
from truetalent.predict.boundary import BoundaryAdjustment
from truetalent.predict.ceilings import with_ceilings
from truetalent.predict.estimates import definition_estimate, standard_errors
from truetalent.predict.inference import Inference
from truetalent.predict.intervals import StudentIntervals
from truetalent.predict.predictive import Question
from truetalent.predict.smooths import effective_df
from truetalent.predict.unknowns import NormalApproximation
from truetalent.results.fit_tables import VarianceComponent, anova_columns, tests_of_zero, variance_components
from truetalent.results.model_result import ModelResult
from truetalent.results.predicting import Answers, NewRowsRequest, warn
from truetalent.results.variables import Fitted

_WORTH_PROFILING = 2_000_000  # rows times parameters squared, up to which every profile interval is worked out unasked
_MAX_PROFILED_SPREADS = 5  # each step of a spread's profile takes two evaluations for every spread
_OVERHEAD_ROWS = 1000  # what one evaluation costs besides its rows
_EFFECTS_COST = 40  # how many times dearer a row is where effects are integrated out
_UNBATCHED_COST = 40  # and how many times again, with the integrators that take one start at a time


class Rival(NamedTuple):
    params: dict[str, float]
    loglik: float


class Profile(NamedTuple):
    values: Floats
    heights: Floats  # the best log-likelihood at each value, with any log priors, less that of the fit
    cutoff: float  # the height at the ends of the interval, or between the two if they differ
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
    group_effects: ConditionalEffects | None  # a linear fit's wait until they are needed, or until it is saved
    boundary: BoundaryAdjustment | None
    satterthwaite: Uncertainty | None = None  # the errors of a fit by REML, for what involves no spread or effect
    # These three are worked out when it is saved. Until then they come from the rows, if and when they are needed.
    uncertainty: Uncertainty | None = None
    intervals: list[Interval] = field(default_factory=list)  # those that take a profile
    saved_ml_loglik: float | None = None
    _solution: Solution | None = None

    @property
    def _effects(self) -> ConditionalEffects | None:
        return self.group_effects or (self._solution.effects if self._solution else None)

    @cached_property
    def _at_estimate(self) -> NormalApproximation:
        """With the spreads at their estimates, which takes no work."""
        plain = Uncertainty.at_estimate(self.estimate, spread_parameters(self.bound, self.layout))
        return NormalApproximation(self.bound, self.layout, self.estimate, self._effects, plain, self.boundary)

    @cached_property
    def _unknowns(self) -> NormalApproximation:
        """With the spreads integrated out. Format 1 saved no such errors, so its own are rougher until it has rows."""
        at = self._at_estimate
        if uncertainty := self._uncertainty:
            return replace(at, uncertainty=uncertainty)
        rough = at.uncertainty.without_rows(self.bound, self.layout, self.estimate, self.n)
        return replace(at, uncertainty=rough, averaged=False)

    @cached_property
    def _uncertainty(self) -> Uncertainty | None:
        return self.uncertainty or (with_ceilings(self.solution) if self.has_data else None)

    @cached_property
    def _tested(self) -> Self:
        """The same fit, with the errors that tests go by."""
        return replace(self, uncertainty=self.satterthwaite, satterthwaite=None) if self.satterthwaite else self

    def _for(self, name: str | None) -> Self:
        """With the errors that this parameter or definition goes by, wherever it is asked for."""
        if not self.satterthwaite or not isinstance(name, str):
            return self
        node = self._quantity(name)
        fixed = not (self.layout.mask([node]) & self.satterthwaite.spreads).any()
        effects = {effect for line in self.bound.effects for effect in line.names}
        return self._tested if fixed and effects.isdisjoint(names_in([node])) else self

    @property
    def reml(self) -> bool:
        return self.satterthwaite is not None

    @property
    def vector(self) -> Floats:
        return self._at_estimate.vector.copy()

    @cached_property
    def solution(self) -> Solution:
        integrate = self.call.get("integrate", "auto")
        return self._solution or Solution(self.problem, self.estimate, integrate, self.integration, self.satterthwaite)

    @cached_property
    def _numbers(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.estimate.reported.tolist(), standard_errors(self.estimate, self.layout).tolist(), strict=True)
        numbers = dict(zip(self.layout.names, pairs, strict=True))
        return numbers | {name: definition_estimate(self._at_estimate, node) for name, node in self._scalars.items()}

    @property
    def _scalars(self) -> dict[str, Node]:
        """The definitions that are one number."""
        return {name: node for name, node in self.bound.definitions.items() if not node.rowwise}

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
        """name, estimate, se, df, statistic, p, low, high, doubt.

        `p` tests a value of 0, by t, for what has no limits. A slow profile interval is left to `interval`.
        """
        names = pl.Series(list(self._numbers), dtype=pl.String)
        values, errors = np.reshape(list(self._numbers.values()), (-1, 2)).T
        diagnoses = pl.Series([self.estimate.diagnoses.get(name) for name in self._numbers], dtype=pl.String)
        low, high = self._quick_intervals(list(self._numbers), self.level)
        tests = np.full((3, len(names)), np.nan)
        if self.estimate.at_top:
            definitions = [self.bound.definitions[name] for name in names[len(self.layout.names) :]]
            tests = tests_of_zero(self._tested._unknowns, definitions)
        if not self.converged:  # one that separation leaves free to run off has no test, though it stopped near 0
            tests[:, np.isinf(low) | np.isinf(high)] = np.nan
        columns = [names, values, errors, *tests, low, high, diagnoses]
        return self._table(zip(("name", *Inference._fields, "doubt"), columns, strict=True))

    def _fitted(self) -> Fitted:
        """With the errors that tests go by, until a spread or an effect is involved."""
        return ModelResult._fitted(self._tested)._replace(integrated=lambda: self._unknowns, profiled=self._profiled)

    def _profiled(self, node: Node, level: float) -> tuple[float, float] | None:
        """The interval that an expression would have if it had a name, where that is not the delta method's."""
        for name in (name for name in self._numbers if self._quantity(name) is node):
            return self.interval(name, level) if self._is_quick(name, level) else None
        if self._tested._student.serves(node) or not (self.converged and self._cheap):
            return None
        from truetalent.fitting.intervals import profile_intervals

        (ends,) = profile_intervals(self.solution.spread_posterior, [node], level)
        _warn_of_missing_ends({"this quantity": ends})
        return ends

    @property
    def coefficients(self) -> dict[str, float]:
        """A formula's fixed effects; or for model text, the parameters that are not spreads."""
        if self.formula:
            names = [coefficient.name for coefficient in self.formula.coefficients if not coefficient.aliased]
        else:
            names = list(compress(self.layout.names, ~self._at_estimate.uncertainty.spreads))
        return {name: self._numbers[name][0] for name in names}

    @property
    def vcov(self) -> Floats:
        """The covariance of the `coefficients`, in their order. It is nan where `se` is."""
        places = [self.layout.places[name] for name in self.coefficients]
        factor, trusted = (
            self.estimate.covariance_factor[places],
            standard_errors(self.estimate, self.layout)[places] >= 0,
        )
        return np.where(trusted & trusted[:, None], factor @ factor.T, np.nan)

    @property
    def variance_components(self) -> list[VarianceComponent]:
        return variance_components(self._at_estimate, self.formula)

    @property
    def components(self) -> Any:
        """group, term, sd: a row for each sd of a group effect, and one for the residual's."""
        schema = {"group": pl.String, "term": pl.String, "sd": pl.Float64}
        return self._table(pl.DataFrame([own[:3] for own in self.variance_components], schema, orient="row").to_dict())

    def anova(self) -> Any:
        """Type III F tests of a formula's terms: term, df, den_df, statistic, p.

        Each term is averaged evenly over the other factors, with the other numbers at 0. One that would be averaged
        over an empty cell has no test.
        """
        return self._table(anova_columns(self._tested._unknowns, self.formula))

    @property
    def loglik(self) -> float:
        """With all constants, and without priors. By REML, and with group effects, it is the restricted one."""
        return self.estimate.loglik

    @property
    def ml_loglik(self) -> float:
        """The greatest log-likelihood, whether or not this fit is by REML. Only this can be compared across models."""
        if self.saved_ml_loglik is not None:
            return self.saved_ml_loglik
        return self.solution.usual.estimate.loglik if self.reml else self.loglik

    @property
    def converged(self) -> bool:
        return self.estimate.converged

    @property
    def df(self) -> int:
        """The parameters that count: not reference levels, and only as many as are identified."""
        held = sum(diagnosis == "reference" for diagnosis in self.estimate.diagnoses.values())
        return len(self.layout.names) - held - int(self._at_estimate.null_space.shape[1])

    @property
    def edf(self) -> dict[str, float]:
        """Each smooth's effective degrees of freedom, from 1 for a straight line to k - 1; by level, if it has them."""
        return effective_df(self._at_estimate)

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
            there = replace(self._at_estimate, estimate=replace(self.estimate, theta=theta, reported=theta))
            definitions = {name: definition_estimate(there, node)[0] for name, node in self._scalars.items()}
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

    @cached_property
    def _student(self) -> StudentIntervals:
        return StudentIntervals(self.predictor, self._unknowns)

    @property
    def _cheap(self) -> bool:
        """Whether it has its rows, and they are so few that profiles take no time to speak of."""
        if not self.has_data:
            return False
        rows = self.solution.objective.rows * (_EFFECTS_COST if self.bound.effects else 1)
        if self.solution.marginal and self.solution.marginal.integrator.max_starts == 1:
            rows *= _UNBATCHED_COST
        kinks = [self.layout.places[name] for name, doubt in self.estimate.diagnoses.items() if doubt == "kink"]
        corners = int((~self.solution.context.search.structure.sliding[kinks]).sum()) if kinks else 0
        return (rows + _OVERHEAD_ROWS) * (len(self._numbers) * (1 + corners)) ** 2 <= _WORTH_PROFILING

    def interval(self, name: str, level: float | None = None) -> tuple[float, float]:
        """The interval of a parameter, or of a definition that is one number: (low, high).

        It allows for estimated spreads. It is Student's t where the model is linear through its links, as a GLM is,
        and otherwise from the profile likelihood. An end to which that cannot be followed is NaN, with a warning.
        """
        level = self._level(level)
        if not isinstance(name, str) or name not in self._numbers:
            raise Error(unknown("parameter", name, self._numbers))
        ends = self._intervals_of([name], level)
        _warn_of_missing_ends(ends)
        return ends[name]

    def _intervals_of(self, names: Sequence[str], level: float) -> dict[str, tuple[float, float]]:
        """Those that take a profile are found together."""
        ends, profiled = {}, []
        for name in names:
            if known := self._intervals.get((name, level)) or self._for(name)._student.interval(name, level):
                ends[name] = known
            else:
                profiled.append(name)
        for name, found in zip(profiled, self.solution.intervals(profiled, level) if profiled else [], strict=True):
            ends[name] = self._intervals[name, level] = found
        return ends

    def _is_quick(self, name: str, level: float) -> bool:
        """Whether its interval says something, and can be had unasked."""
        doubts = self.estimate.diagnoses
        at_top = self.estimate.at_top if name in self.layout.places else self.converged
        if doubts.get(name) in ("reference", "unidentified", "moving") or not at_top:
            return False
        saved = any(interval[:2] == (name, level) for interval in self.intervals)
        at_limit = self.has_data and self.estimate.diagnoses.get(name) == "limit"  # it has no se to go by
        spreads = self._unknowns.uncertainty.spreads
        many = bool(self.bound.effects) and spreads.sum() > _MAX_PROFILED_SPREADS
        tangled = many and self.layout.mask([self._quantity(name)])[spreads].any()
        return (
            saved
            or ((at_limit or self._cheap) and not tangled)
            or self._for(name)._student.interval(name, level) is not None
        )

    def _quick_intervals(self, names: Sequence[str], level: float) -> Floats:
        """(low, high) by name, with NaN for those that are not quick."""
        ends = self._intervals_of([name for name in names if self._is_quick(name, level)], level)
        _warn_of_missing_ends(ends)
        return np.reshape([ends.get(name, (np.nan, np.nan)) for name in names], (-1, 2)).T

    def _effect_numbers(self, name: str, level: float) -> Floats:
        """A free effect's levels are parameters, and so have the intervals that those have."""
        numbers = super()._effect_numbers(name, level)
        if name not in self.groups:
            names = self.layout.names[self.layout.span(name)]
            ends = self._quick_intervals(names, level)
            quick = [self._is_quick(level_name, level) for level_name in names]
            numbers[2:] = np.where(quick, ends, numbers[2:])
        return numbers

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        """A quantity that is one number has the same interval in every row as by its name."""
        own = self._for(request.quantity)
        answers, name, level = ModelResult._marginal(own, request, questions), request.quantity, request.level
        if name and level and name in self._numbers and self._is_quick(name, level):
            mean = answers.columns["mean"]
            low, high = (np.where(np.isnan(mean), np.nan, end) for end in self.interval(name, level))
            return answers._replace(columns={"mean": mean, "low": low, "high": high})
        return answers

    def profile(self, name: str) -> Profile:
        """The best that each value of a parameter, or of a definition that is one number, can do."""
        interval = self.interval(name)
        if name in self.bound.definitions and not self.bound.definitions[name].unknowns:
            raise Error(f"{name} is fixed at {self.params[name]:g}, so it has no profile. Name what was estimated.")
        values, log_densities = self.solution.profile(name)
        rivals, top = self.estimate.rivals, self.solution.usual.estimate.log_density
        drops = self.solution.objective.value(rivals) - top if len(rivals) else np.zeros(0)
        marks = [(rival.params[name], drop) for rival, drop in zip(self.rivals, drops.tolist(), strict=True)]
        ends = [end for end in interval if values[0] < end < values[-1]]
        plain = -0.5 * critical_root(self.level) ** 2
        cutoff = float(np.interp(ends, values, log_densities - top).mean()) if ends else plain
        return Profile(values, log_densities - top, min(cutoff, plain), marks)

    def for_saving(self) -> Self:
        """With its errors, the profile intervals that were asked for, and all those at its own level if cheap."""
        names = [name for name in self._numbers if self._cheap or self._is_quick(name, self.level)]
        self._intervals_of(names, self.level)
        intervals = [Interval(*key, *ends) for key, ends in self._intervals.items()]
        return replace(
            self,
            intervals=intervals,
            group_effects=self._effects,
            uncertainty=self._uncertainty,
            saved_ml_loglik=self.ml_loglik,
        )


def _warn_of_missing_ends(intervals: Mapping[str, tuple[float, float]]) -> None:
    for name, ends in intervals.items():
        if missing := [side for side, end in zip(("lower", "upper"), ends, strict=True) if np.isnan(end)]:
            caution = (
                f"The interval of {name} is missing its {' and its '.join(missing)} end: the model could not be "
                "refitted that far out, and the data allow at least as far as it could. Centre and scale the columns "
                "in any exponent, give the loose parameters bounds or priors, or use `sample`."
            )
            warn([caution])
