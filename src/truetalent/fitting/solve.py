"""Fit a problem by maximum likelihood: search, refine each candidate on all the rows, and assess the best."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import Error, FitError, unknown
from truetalent.fitting.alternatives import with_bounds, with_rivals, with_steps
from truetalent.fitting.context import FitContext, hints
from truetalent.fitting.relabelling import KnotOrder
from truetalent.fitting.separation import with_separation
from truetalent.fitting.uncertainty import SpreadPosterior, Uncertainty
from truetalent.language.functions import cos, sin
from truetalent.language.graph import PARAMETER, Node, leaf
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.model.objective import Objective, TermSum
from truetalent.model.problem import Problem
from truetalent.numerics.cholesky import threads_for
from truetalent.numerics.threads import one_blas_thread
from truetalent.optimize import knots as kn
from truetalent.optimize.convergence import NEGLIGIBLE_GAIN, Assessment, assess_optimum
from truetalent.optimize.cycles import in_phase
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.optimize.multistart import MAX_RIVALS
from truetalent.optimize.newton import Optima, concatenate_optima
from truetalent.optimize.ridges import with_ridges
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.structure import parameters_on_kinks

if TYPE_CHECKING:
    from truetalent.mixed.cross_products import CrossProducts
    from truetalent.mixed.marginal import MarginalLikelihood

_BLURRED = 30  # data values within a knot's standard error, past which its kinks blur into a peak and the error holds
_LEVEL = 1e-4  # a knot that moves the log density by less, across the quartiles of its data, is not identified
_KINKED_GAIN = 0.03  # that Newton's step may promise at an optimum among kinks, where it cannot be trusted
_SLACK, _MARGINAL_SLACK = 1e-7, 1e-5  # log densities this close are equal; an integral has more error than a sum
_MAX_RESTARTS = 10
_ITERATIVE = (
    "The crossed effects are too many to factor exactly, so their variances come from belief propagation or from "
    "seeded random probes. That moves the estimates by under a tenth of a standard error. The log-likelihood is off by "
    "about 1, or by several where thousands of levels fall into communities that seldom meet."
)
_THIN_ROWS, _THIN_PARAMETERS = 2_000, 200  # with more rows and fewer parameters, our threads do better than BLAS's


class Solution:
    """An estimate, with the objective that it maximises. What is not given is worked out if it is asked for.

    One by REML has `satterthwaite` errors. Its profiles, and its posterior for the spreads, are the `usual` fit's.
    """

    def __init__(
        self,
        problem: Problem,
        estimate: Estimate,
        integrate: str,
        integration: str | None,
        satterthwaite: Uncertainty | None = None,
        *,
        context: FitContext | None = None,
        usual: "Solution | None" = None,
        products: "CrossProducts | None" = None,
    ) -> None:
        self.problem, self.estimate, self.satterthwaite = problem, estimate, satterthwaite
        self.integrate, self.integration = integrate, integration  # what was asked for, and the integrator's name
        self._context, self._usual, self._products = context, usual, products
        self._intervals: dict[tuple[str, float], tuple[float, float]] = {}

    @property
    def context(self) -> FitContext:
        if self._context is None:
            self._context = FitContext(
                self.problem, {}, self.integrate, saved=self.integration or "", products=self._products
            )
            if self._context.marginal:
                self._context.marginal.settle(self.estimate.theta)
        return self._context

    @property
    def usual(self) -> "Solution":
        """The fit by maximum likelihood."""
        if self.satterthwaite and not self._usual:
            start = dict(zip(self.problem.layout.names, self.estimate.theta.tolist(), strict=True))
            linear = solve_linear(self.problem, {}, self.integrate, False, self._products, self._context)
            self._usual = linear or solve(self.problem, start, self.integrate, linear=False)
        return self._usual or self

    @cached_property
    def effects(self) -> ConditionalEffects | None:
        """Given the rows, at the estimates."""
        source = self._products or self.marginal
        return source.conditional_effects(self.estimate.theta) if source else None

    @property
    def is_linear(self) -> bool:
        """Its effects then follow from the estimates alone. An integrator's also depend on where it last stood."""
        return self._products is not None

    @property
    def integration_notes(self) -> list[str]:
        if self._products:
            return [_ITERATIVE] if self._products.symbolic.iterative else []
        notes = self.marginal.integrator.notes() if self.marginal else []
        return [*notes, _ITERATIVE] if self.effects and self.effects.iterative else notes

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
        return self.usual.spread_posterior if self.satterthwaite else SpreadPosterior(self.context, self.estimate)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """With the spreads integrated out. If they are as good as known, they are at this fit's own estimates."""
        posterior = self.spread_posterior
        uncertainty = posterior.uncertainty
        if uncertainty.centre is posterior.estimate.theta:
            uncertainty = Uncertainty.at_estimate(self.estimate, posterior.spreads, posterior.space)
        with np.errstate(all="ignore"):
            for widened in (with_separation, with_bounds, with_rivals, with_steps):
                uncertainty = widened(uncertainty, posterior.context, posterior.estimate)
        return uncertainty

    def intervals(self, names: Sequence[str], level: float = 0.95) -> list[tuple[float, float]]:
        """The profile intervals of parameters, or of definitions that are one number."""
        from truetalent.fitting.intervals import profile_intervals

        new = [name for name in names if (name, level) not in self._intervals]
        found = profile_intervals(self.spread_posterior, list(map(self._named, new)), level)
        self._intervals |= {(name, level): ends for name, ends in zip(new, found, strict=True)}
        return [self._intervals[name, level] for name in names]

    def profile(self, name: str) -> tuple[Floats, Floats]:
        """Values of a parameter or a definition, and the greatest log density that each allows."""
        from truetalent.fitting.likelihood_region import LikelihoodRegion
        from truetalent.fitting.profile import FitProfiles

        return FitProfiles(LikelihoodRegion(self.usual.context, self.usual.estimate)).curve(self._named(name))

    def _named(self, name: str) -> Node:
        return self.problem.model.definitions.get(name) or leaf(PARAMETER, name)


def solve_linear(
    problem: Problem,
    start: Mapping[str, float],
    integrate: str,
    reml: bool,
    products: "CrossProducts | None" = None,
    context: FitContext | None = None,
) -> Solution | None:
    """From its cross products, if it is a linear mixed model with a clear optimum."""
    if integrate not in ("auto", "laplace"):
        raise Error(unknown("way to integrate called", integrate, ["auto", "laplace"]))
    if not problem.model.effects:
        return None
    from truetalent.fitting.linear import fit_linear
    from truetalent.mixed.cross_products import CrossProducts, Unsuitable

    hints(problem, start)  # none is needed, but a wrong one is refused
    with np.errstate(all="ignore"), suppress(Unsuitable):
        with one_blas_thread():
            products = products or CrossProducts.of(problem)
        with threads_for(products.symbolic):
            estimate, satterthwaite = fit_linear(products, reml)
        if estimate.diagnoses:
            context = context or FitContext(problem, {}, integrate, products=products)
            estimate = replace(estimate, theta=np.clip(estimate.theta, *context.space.box))
            satterthwaite = satterthwaite and replace(satterthwaite, centre=estimate.theta)
        return Solution(problem, estimate, integrate, "exact", satterthwaite, context=context, products=products)
    return None


def solve(
    problem: Problem,
    start: Mapping[str, float] | None = None,
    integrate: str = "auto",
    search: bool = True,
    linear: bool = True,
) -> Solution:
    """With `search` off, maximise only from `start`, filled out where it is silent. `linear` allows `solve_linear`.

    Where effects prove to run into a limit or to have several peaks, it starts again with an integrator that smooths.
    """
    if linear and (solution := solve_linear(problem, start or {}, integrate, reml=False)):
        return solution
    thin = len(problem.layout.names) < _THIN_PARAMETERS
    with np.errstate(all="ignore"), ExitStack() as threads:
        if thin and problem.data.n > _THIN_ROWS and not problem.model.effects:
            threads.enter_context(one_blas_thread())
        context, plain = FitContext(problem, start or {}, integrate), None
        marginal = context.marginal
        if thin and marginal:  # once, since setting BLAS's threads at every call costs a small fit several percent
            threads.enter_context(marginal.numeric_context())
        if not marginal or marginal.integrator.smooths or marginal.exact.quadratic:
            return _solve(context, integrate, search)
        with suppress(FitError):
            plain = _solve(
                context, integrate, search, must_settle=bool(marginal.exact.group_kernel or marginal.smoothing.limits)
            )
            explained = plain.estimate.at_top
            if not explained and marginal.integrator.error <= marginal.integrator.max_error:
                explained = not marginal.accuracy(
                    plain.estimate.theta
                ).reliable  # too little data, and no limit's fault
            if explained or not marginal.smoothing.limits:
                return plain
        smoothed = _solve(FitContext(problem, start or {}, integrate, smooth=True), integrate, search)
        return plain if plain and not smoothed.estimate.converged else smoothed


def _solve(context: FitContext, integrate: str, search: bool, must_settle: bool = False) -> Solution:
    estimate = _settled(context, context.first_optima(search), must_settle)
    integration = context.marginal.integrator.name if context.marginal else None
    return Solution(context.problem, estimate, integrate, integration, context=context)


def solve_from(context: FitContext, starts: Floats) -> Estimate:
    """With no search."""
    return _settled(context, context.maximise(starts))


def _settled(context: FitContext, optima: Optima, must_settle: bool = False) -> Estimate:
    """Maximise again for as long as a finer integral, or the assessment, moves the best optimum."""
    (best, on_kink), *others = _best_optima(context, optima)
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
    order = KnotOrder(context, context.objective, context.space, assessment.theta)
    return _estimate(context, assessment, on_kink, list(map(order.restored, rivals)))


def _best_optima(context: FitContext, optima: Optima) -> list[tuple[Optima, bool]]:
    """The distinct optima, best first, each with whether it lies on a kink."""
    distinct = context.search.selector.distinct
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
    for slide in context.search.structure.slides:
        summed = [i for i in np.flatnonzero(slide.weights).tolist() if i not in context.search.knots]
        level = [place for place in summed if slide.step and diagnoses.get(place) == "unidentified"]
        if level and slide.values[0] < slide.weights @ theta < slide.values[-1] and context.jumps_at(slide, theta):
            diagnoses.update(dict.fromkeys(level, "kink"))
            assessment.null_space = assessment.null_space[:, ~assessment.null_space[level].any(axis=0)]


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
    angles = context.problem.layout.mask(node for node in context.problem.model.nodes if node.op in (sin, cos))
    points = np.array([theta, *(in_phase(context.objective, space, one.theta[0], theta, angles) for one in rivals)])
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
