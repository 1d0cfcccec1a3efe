"""Fit a problem by maximum likelihood: search, refine each candidate on all the rows, and assess the best."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import FitError
from truetalent.fitting.context import FitContext, Optimum
from truetalent.model.objective import TermSum
from truetalent.model.problem import Problem
from truetalent.numerics.threads import one_blas_thread
from truetalent.optimize import knots as kn
from truetalent.optimize.convergence import Assessment, assess_optimum
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.optimize.multistart import MAX_RIVALS
from truetalent.optimize.newton import Optima, concatenate_optima, maximise
from truetalent.optimize.structure import parameters_on_kinks

_BLURRED = 30  # data values within a knot's standard error, past which its kinks blur into a peak and the error holds


@dataclass(frozen=True, eq=False)
class Solution(Optimum):
    """An optimum that can be profiled. Each interval is computed once."""

    _intervals: dict[tuple[str, float], tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def at(cls, problem: Problem, estimate: Estimate, integrate: str = "auto", nonsmooth: bool = False) -> "Solution":
        """An estimate joined to its problem again, with no fitting."""
        context = FitContext(problem, integrate, {}, nonsmooth)
        while context.marginal and context.marginal.refine(estimate.theta):
            pass
        return cls(context, estimate)

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The profile-likelihood interval of a parameter, or of a definition that is one number."""
        from truetalent.fitting.profile import profile_interval

        if (name, level) not in self._intervals:
            self._intervals[name, level] = profile_interval(self, name, level)
        return self._intervals[name, level]

    def profile(self, name: str) -> tuple[Floats, Floats]:
        """Values of a parameter, and the greatest log density that each allows."""
        from truetalent.fitting.profile import profile_curve

        return profile_curve(self, name)


def solve(
    problem: Problem, start: Mapping[str, float] | None = None, integrate: str = "auto", search: bool = True
) -> Solution:
    """With `search` off, maximise only from `start`, filled out where it is silent."""
    thin = problem.data.n > 2_000 and len(problem.layout.names) < 200 and not problem.model.effects
    with np.errstate(all="ignore"), one_blas_thread() if thin else nullcontext():
        context, plain = FitContext(problem, integrate, start or {}), None
        if not context.marginal or context.marginal.smoothed or context.marginal.method == "exact":
            return _solved(context, search)
        with suppress(_QuadratureUnstable, FitError):
            plain = _solved(context, search, steady=True)
            if (
                plain.estimate.converged
                or "unbounded" in plain.estimate.diagnoses.values()
                or not context.marginal.has_range_limits
            ):
                return plain
        found = _solved(FitContext(problem, integrate, start or {}, nonsmooth=True), search)
        return plain if plain and not found.estimate.converged else found


class _QuadratureUnstable(Exception):
    """Quadrature about the modes has not settled."""


def _solved(context: FitContext, search: bool, steady: bool = False) -> Solution:
    candidates = _best_optima(context, search)
    best, on_kink = candidates[0]
    unfinished, slack = context.marginal, 1e-5 if context.marginal else 1e-7
    for _ in range(10):
        if context.marginal and context.marginal.refine(best.theta[0]):
            if steady and context.marginal.unstable:
                raise _QuadratureUnstable
            best, on_kink = context.finish(context.maximise(best.theta))
            continue
        theta, exact = _exact_fit(context, best.theta[0])
        held = _diagnose_kinks(context, best, on_kink and not exact) | exact
        assessment = assess_optimum(context.objective, context.space, theta, held, on_kink, slack)
        if assessment.better is None and unfinished:
            assessment.better = unfinished.restart_near_singular(
                context.objective, context.space, assessment.theta, assessment.diagnoses
            )
            unfinished = None
        if assessment.better is None:
            break
        best, on_kink = context.finish(context.maximise(assessment.better[None]))
    rivals = [
        found
        for found, _ in candidates[1:]
        if found.converged[0] and found.value[0] < assessment.log_density - context.tie
    ]
    return Solution(context, _estimate(context, assessment, on_kink, rivals))


def _best_optima(context: FitContext, everywhere: bool) -> list[tuple[Optima, bool]]:
    search = context.search
    found = search.run(everywhere)
    if context.marginal:
        search.knots = {
            place: values for place, values in search.knots.items() if place not in context.marginal.smoothed_parameters
        }
        starts = search.selector.distinct(found, 3).theta
        if len(search.hint) == len(context.space.low):
            starts = np.concatenate([search.hinted().theta, starts[: 2 * everywhere * (len(starts) > 1)]])
        else:
            starts = maximise(search.starts.objective, context.space, starts, tolerance=0.5, max_steps=12).theta
            starts = context.marginal.improve_starts(starts, context.space)
        found = context.maximise(
            np.vstack([starts, context.marginal.other_starts(starts[0])]) if everywhere else starts
        )
        if everywhere and len(more := context.marginal.other_starts(starts[0], found.theta[found.value.argmax()])):
            found = concatenate_optima([found, context.maximise(more)])
    elif not search.exhausted:
        found = context.maximise(search.feasible_on(context.objective, found))
    if found.value.max() == -np.inf:
        raise FitError(
            "Some rows are impossible under every fit that suits the rest. Check that each argument can stay in its "
            "range (exp() keeps it positive, logistic() between 0 and 1), or suggest values with `start`."
        )
    found = search.selector.distinct(found, 1 + max(1, MAX_RIVALS // max(1, len(search.knots))), tie=context.tie)
    finished = [context.finish(found.take(slice(i, i + 1))) for i in range(len(found.value))]
    kept = search.selector.distinct(concatenate_optima([one for one, _ in finished]), 1 + MAX_RIVALS, tie=context.tie)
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


def _estimate(context: FitContext, assessment: Assessment, on_kink: bool, rivals: list[Optima]) -> Estimate:
    space, theta, reported, diagnoses = context.space, assessment.theta, assessment.theta.copy(), assessment.diagnoses
    _, ceiling = space.box
    for place, diagnosis in diagnoses.items():
        if diagnosis == "limit":
            reported[place] = space.high[place] if theta[place] >= ceiling[place] else space.low[place]
        elif place in context.search.knots and diagnosis in ("kink", "bound"):
            value = kn.coinciding_value(context.search.knots[place], theta[place])
            reported[place] = theta[place] if value is None else value
    for place in context.search.knots.keys() & diagnoses.keys():
        values, elsewhere = context.search.knots[place], np.tile(theta, (3, 1))
        near = np.count_nonzero(np.abs(values - theta[place]) < np.linalg.norm(assessment.covariance_factor[place]))
        elsewhere[:, place] = np.quantile(values, [0.25, 0.5, 0.75])
        if (
            diagnoses[place] != "bound"
            and np.abs(context.objective.value(elsewhere) - assessment.log_density).max() < 1e-4
        ):
            diagnoses[place] = "unidentified"
        elif (
            context.search.structure.jumps
            and diagnoses[place] == "unidentified"
            and values[0] < reported[place] < values[-1]
        ):
            diagnoses[place] = "kink"
            assessment.null_space = assessment.null_space[:, assessment.null_space[place] == 0]
        elif diagnoses[place] == "kink" and not context.search.structure.jumps and near > _BLURRED:
            del diagnoses[place]
    enough = max(0.03 if context.search.structure.kinked else 5e-3, context.tie)
    converged = on_kink or (assessment.concave and assessment.gain < enough)
    converged = converged and not (context.marginal and context.marginal.unreliable(theta))
    if not converged and context.problem.collapsed_scale(theta):
        diagnoses |= {place: "edge" for place in range(len(theta)) if diagnoses.get(place) != "reference"}
    points = np.concatenate([theta[None], *(rival.theta for rival in rivals)])
    log_densities = np.array([assessment.log_density, *(rival.value[0] for rival in rivals)])
    logliks = log_densities - TermSum(context.problem.priors).value(points)
    logliks += [context.marginal.smoothing_correction(point) for point in points] if context.marginal else 0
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
