"""Fit a problem by maximum likelihood: search, refine each candidate on all the rows, and assess the best."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import FitError
from truetalent.fitting.context import FitContext
from truetalent.fitting.uncertainty import SpreadPosterior
from truetalent.language.graph import PARAMETER, Node, leaf
from truetalent.model.objective import Objective, TermSum
from truetalent.model.problem import Problem
from truetalent.numerics.threads import one_blas_thread
from truetalent.optimize import knots as kn
from truetalent.optimize.convergence import NEGLIGIBLE_GAIN, Assessment, assess_optimum
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.optimize.multistart import MAX_RIVALS
from truetalent.optimize.newton import Optima, concatenate_optima
from truetalent.optimize.ridges import with_ridges
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.structure import parameters_on_kinks

if TYPE_CHECKING:
    from truetalent.mixed.marginal import MarginalLikelihood

_BLURRED = 30  # data values within a knot's standard error, past which its kinks blur into a peak and the error holds
_LEVEL = 1e-4  # a knot that moves the log density by less, across the quartiles of its data, is not identified
_KINKED_GAIN = 0.03  # that Newton's step may promise at an optimum among kinks, where it cannot be trusted
_SLACK, _MARGINAL_SLACK = 1e-7, 1e-5  # log densities this close are equal; an integral has more error than a sum
_MAX_RESTARTS = 10
_THIN_ROWS, _THIN_PARAMETERS = 2_000, 200  # with more rows and fewer parameters, our threads do better than BLAS's


@dataclass(frozen=True, eq=False)
class Solution:
    """An estimate, with the objective that it maximises. Each profile interval is computed once."""

    context: FitContext
    estimate: Estimate
    _intervals: dict[tuple[str, float], tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def at(cls, problem: Problem, estimate: Estimate, integrate: str, integration: str | None) -> "Solution":
        """An estimate joined to its problem again, with no fitting, and with the integrator that it names."""
        context = FitContext(problem, {}, integrate, saved=integration or "")
        if context.marginal:
            context.marginal.settle(estimate.theta)
        return cls(context, estimate)

    @property
    def problem(self) -> Problem:
        return self.context.problem

    @property
    def space(self) -> ParameterSpace:
        return self.context.space

    @property
    def objective(self) -> Objective:
        """The log-likelihood plus the log priors."""
        return self.context.objective

    @property
    def marginal(self) -> "MarginalLikelihood | None":
        return self.context.marginal

    @cached_property
    def spread_posterior(self) -> SpreadPosterior:
        return SpreadPosterior(self.context, self.estimate)

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The profile interval of a parameter, or of a definition that is one number."""
        from truetalent.fitting.profile import profile_interval

        if (name, level) not in self._intervals:
            low, high = profile_interval(self.spread_posterior, self._named(name), level)
            self._intervals[name, level] = float(low), float(high)
        return self._intervals[name, level]

    def profile(self, name: str) -> tuple[Floats, Floats]:
        """Values of a parameter or a definition, and the greatest log density that each allows."""
        from truetalent.fitting.profile import FitProfiles

        return FitProfiles(self.context, self.estimate).curve(self._named(name))

    def _named(self, name: str) -> Node:
        return self.problem.model.definitions.get(name) or leaf(PARAMETER, name)


def solve(
    problem: Problem, start: Mapping[str, float] | None = None, integrate: str = "auto", search: bool = True
) -> Solution:
    """With `search` off, maximise only from `start`, filled out where it is silent.

    Where effects prove to run into a limit or to have several peaks, it starts again with an integrator that smooths.
    """
    thin = len(problem.layout.names) < _THIN_PARAMETERS
    with np.errstate(all="ignore"), ExitStack() as threads:
        if thin and problem.data.n > _THIN_ROWS and not problem.model.effects:
            threads.enter_context(one_blas_thread())
        context, plain = FitContext(problem, start or {}, integrate), None
        marginal = context.marginal
        if thin and marginal:  # once, since setting BLAS's threads at every call costs a small fit several percent
            threads.enter_context(marginal.numeric_context())
        if not marginal or marginal.integrator.smooths or marginal.exact.quadratic:
            return _solve(context, search)
        with suppress(FitError):
            plain = _solve(context, search, must_settle=bool(marginal.exact.group_kernel or marginal.smoothing.limits))
            explained = plain.estimate.converged or "unbounded" in plain.estimate.diagnoses.values()
            if not explained and marginal.integrator.error <= marginal.integrator.max_error:
                explained = not marginal.accuracy(
                    plain.estimate.theta
                ).reliable  # too little data, and no limit's fault
            if explained or not marginal.smoothing.limits:
                return plain
        smoothed = _solve(FitContext(problem, start or {}, integrate, smooth=True), search)
        return plain if plain and not smoothed.estimate.converged else smoothed


def _solve(context: FitContext, search: bool, must_settle: bool = False) -> Solution:
    """Maximise again for as long as a finer integral, or the assessment, moves the best optimum."""
    (best, on_kink), *others = _best_optima(context, search)
    marginal, untried = context.marginal, context.marginal_search
    for _ in range(_MAX_RESTARTS):
        if marginal and marginal.refine(best.theta[0]):
            if must_settle and marginal.integrator.error > marginal.integrator.max_error:
                raise FitError("The integral over the effects did not settle.")
            best, on_kink = context.finish(context.maximise(best.theta))
            continue
        theta, exact = _exact_fit(context, best.theta[0])
        held = _diagnose_kinks(context, best, on_kink and not exact) | exact
        slack = _MARGINAL_SLACK if marginal else _SLACK
        assessment = assess_optimum(context.objective, context.space, theta, held, on_kink, slack)
        if assessment.better is None and untried:
            assessment.better, untried = untried.restart(assessment), None
        if assessment.better is None and marginal and not on_kink:
            assessment = with_ridges(context.objective, context.space, assessment, slack)
        if assessment.better is None:
            break
        best, on_kink = context.finish(context.maximise(assessment.better[None]))
    rivals = [one for one, _ in others if one.converged[0] and one.value[0] < assessment.log_density - context.tie]
    return Solution(context, _estimate(context, assessment, on_kink, rivals))


def _best_optima(context: FitContext, everywhere: bool) -> list[tuple[Optima, bool]]:
    """The distinct optima, best first, each with whether it lies on a kink."""
    optima, distinct = context.first_optima(everywhere), context.search.selector.distinct
    if optima.value.max() == -np.inf:
        raise FitError(
            "Some rows are impossible under every fit that suits the rest. Check that each argument can stay in its "
            "range (exp() keeps it positive, logistic() between 0 and 1), or suggest values with `start`."
        )
    optima = distinct(optima, 1 + max(1, MAX_RIVALS // max(1, len(context.search.knots))), tie=context.tie)
    finished = [context.finish(optima.take(slice(i, i + 1))) for i in range(len(optima.value))]
    kept = distinct(concatenate_optima([one for one, _ in finished]), 1 + MAX_RIVALS, tie=context.tie)
    return [next(pair for pair in finished if np.array_equal(pair[0].theta[0], theta)) for theta in kept.theta]


def _exact_fit(context: FitContext, theta: Floats) -> tuple[Floats, dict[int, Diagnosis]]:
    """An sd that is only rounding error has no optimum. Hold it just above that, where slopes can still be read."""
    space = context.space
    tiny = (space.low == 0) & ~space.fixed_sign & (theta < 1e-14 * space.scale)
    held = np.where(tiny, 1e-11 * space.scale, theta)
    if tiny.any() and 1 < np.ptp(context.objective.value(np.array([theta, held]))) < np.inf:
        return held, dict.fromkeys(np.flatnonzero(tiny).tolist(), "limit")
    return theta, {}


def _diagnose_kinks(context: FitContext, best: Optima, on_kink: bool) -> dict[int, Diagnosis]:
    """The parameters to hold during the assessment: references, knots on a data value, and those on a kink or edge."""
    search, theta = context.search, best.theta[0]
    diagnoses: dict[int, Diagnosis] = dict.fromkeys(search.references, "reference")
    for place, values in search.knots.items():
        if (value := kn.coinciding_value(values, theta[place])) is not None:
            data = search.structure.knots[place]
            diagnoses[place] = "unidentified" if value in data[[0, -1]] else "kink" if value in data else "bound"
    if on_kink:
        at_kinks = parameters_on_kinks(search.terms, search.structure, theta)
        for place in at_kinks or range(len(theta)):
            diagnoses.setdefault(place, "kink" if at_kinks else "edge")
    return diagnoses


def _review_knots(context: FitContext, assessment: Assessment, reported: Floats) -> None:
    """Correct each knot's diagnosis, since the curvature at one point cannot see across the data values."""
    theta, diagnoses, jumps = assessment.theta, assessment.diagnoses, context.search.structure.jumps
    for place in context.search.knots.keys() & diagnoses.keys():
        values, elsewhere, diagnosis = context.search.knots[place], np.tile(theta, (3, 1)), diagnoses[place]
        near = np.count_nonzero(np.abs(values - theta[place]) < np.linalg.norm(assessment.covariance_factor[place]))
        elsewhere[:, place] = np.quantile(values, [0.25, 0.5, 0.75])
        if diagnosis != "bound" and np.abs(context.objective.value(elsewhere) - assessment.log_density).max() < _LEVEL:
            diagnoses[place] = "unidentified"
        elif jumps and diagnosis == "unidentified" and values[0] < reported[place] < values[-1]:
            diagnoses[place] = "kink"
            assessment.null_space = assessment.null_space[:, assessment.null_space[place] == 0]
        elif diagnosis == "kink" and not jumps and near > _BLURRED:
            del diagnoses[place]


def _estimate(context: FitContext, assessment: Assessment, on_kink: bool, rivals: list[Optima]) -> Estimate:
    """The final numbers and verdicts, with limits and knots written exactly."""
    space, theta, reported, diagnoses = context.space, assessment.theta, assessment.theta.copy(), assessment.diagnoses
    for place, diagnosis in diagnoses.items():
        if diagnosis == "limit":
            reported[place] = space.high[place] if theta[place] >= space.box[1][place] else space.low[place]
        elif place in context.search.knots and diagnosis in ("kink", "bound"):
            value = kn.coinciding_value(context.search.knots[place], theta[place])
            reported[place] = theta[place] if value is None else value
    _review_knots(context, assessment, reported)
    enough = max(_KINKED_GAIN if context.search.structure.kinked else NEGLIGIBLE_GAIN, context.tie)
    converged = on_kink or (assessment.concave and assessment.gain < enough)
    points = np.concatenate([theta[None], *(rival.theta for rival in rivals)])
    log_densities = np.array([assessment.log_density, *(rival.value[0] for rival in rivals)])
    logliks = log_densities - TermSum(context.problem.priors).value(points)
    if search := context.marginal_search:
        accuracies = [search.marginal.accuracy(point) for point in points]
        logliks += [accuracy.correction for accuracy in accuracies]
        converged = converged and search.settled and accuracies[0].reliable
    if not converged and context.problem.collapsed_scale(theta):
        diagnoses |= {place: "edge" for place in range(len(theta)) if diagnoses.get(place) != "reference"}
    return Estimate(
        theta=theta,
        reported=reported,
        log_density=float(log_densities[0]),
        loglik=float(logliks[0]),
        converged=bool(converged and not {"unbounded", "moving"} & set(diagnoses.values())),
        covariance_factor=assessment.covariance_factor,
        null_space=assessment.null_space,
        diagnoses={context.problem.layout.names[place]: diagnoses[place] for place in sorted(diagnoses)},
        rivals=points[1:],
        rival_logliks=logliks[1:],
    )
