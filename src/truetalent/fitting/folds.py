"""Refit a plain model without each of many folds at once: a batch of warm starts, with no weight on held-out rows."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.solve import Solution
from truetalent.fitting.uncertainty import Uncertainty
from truetalent.language.graph import TIMELINE
from truetalent.model.chain_rule import RowBlock
from truetalent.model.objective import Derivatives, Objective, ObjectiveSum, TermSum
from truetalent.model.term import Term
from truetalent.optimize.convergence import NEGLIGIBLE_GAIN, assess_optimum
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.optimize.newton import NewtonRun, in_local_units

_MAX_PARAMETERS = 100  # with more, a refit's own cost is nothing beside its Hessians
_MAX_SPARED_ROWS = 20_000  # by merging; with more, a refit that merges its own rows is the quicker
_TOLERANCE, _MAX_STEPS = 1e-5, 15  # the assessment's own step takes what is left; a clear optimum needs few steps
_SLACK = 1e-7  # log densities this close are equal
_MAX_MOVE = 3.0  # of a log or logit from the whole fit's; one that went further may be at a limit


class FoldFit(NamedTuple):
    estimate: Estimate
    uncertainty: Uncertainty


class _Weighted(TermSum):
    """Each problem has the same rows, with weights of its own. Constants are left as they are."""

    def __init__(self, terms: list[Term], weights: Bools) -> None:
        super().__init__(terms, np.arange(len(weights)))
        self.weights = weights.astype(np.float64)

    def _of_problems(self, block: RowBlock, problems: Ints) -> RowBlock:
        rows = block.term.origins
        return block.weighted(self.weights[problems] if rows is None else self.weights[problems[:, None], rows])


def suits_batch(solution: Solution) -> bool:
    """Whether a fold differs from the whole only in its parameters, and its errors only in their curvature.

    That rules out effects, histories, anything learnt from the rows, kinks, doubts, and any spread but least squares'.
    """
    problem, estimate = solution.problem, solution.estimate
    if problem.model.effects or problem.layout.learnt or any(node.op is TIMELINE for node in problem.model.nodes):
        return False
    if not (estimate.converged and 0 < len(estimate.theta) <= _MAX_PARAMETERS):
        return False
    if set(estimate.diagnoses.values()) - {"reference"} or solution.context.search.structure.kinked:
        return False
    if any(problem.data.n - term.n > max(_MAX_SPARED_ROWS, 4 * term.n) for term in problem.terms):
        return False
    return not solution.spread_posterior.spreads.any() or solution.spread_posterior.closed_form is not None


def fit_folds(solution: Solution, fitted: Bools) -> list[FoldFit | None]:
    """For each fold of a (folds, rows) mask of the rows to fit. None where the optimum is not clear.

    A fold that lacks a level, is separated or meets a limit has no clear optimum, and needs a refit of its own.
    """
    problem, space, start = solution.problem, solution.space, solution.estimate.theta
    lines, rows = problem.model.likelihoods, problem.data.n
    terms = [Term.of(line.distribution, line.outcomes, problem.values, rows, problem.weights) for line in lines]
    objective: Objective = _Weighted(terms, fitted)
    if problem.priors:
        objective = ObjectiveSum(objective, TermSum(problem.priors))
    counts = fitted.sum(axis=1) if problem.weights is None else fitted @ problem.weights
    with np.errstate(all="ignore"):
        run = NewtonRun(objective, space, np.tile(start, (len(fitted), 1)), space.box, remember=True)
        arrived = run.maximise(_TOLERANCE, _MAX_STEPS).converged
        near = (np.abs(space.step(start, run.theta))[:, space.transformed] < _MAX_MOVE).all(axis=1)
        tops = in_local_units(run.last, space, run.theta)
        fits: list[FoldFit | None] = [None] * len(fitted)
        for k in np.flatnonzero(arrived & near):
            own, here = objective.for_starts(np.array([k])), Derivatives(*(field[k] for field in tops))
            fits[k] = _assessed(solution, own, run.theta[k], here, float(counts[k]))
    return fits


def _assessed(solution: Solution, objective: Objective, theta: Floats, here: Derivatives, n: float) -> FoldFit | None:
    problem, spreads = solution.problem, solution.spread_posterior.spreads
    held: dict[int, Diagnosis] = dict.fromkeys(solution.context.search.references, "reference")
    found = assess_optimum(objective, solution.space, theta, held, False, _SLACK, here)
    if found.better is not None or found.diagnoses != held or not (found.concave and found.gain < NEGLIGIBLE_GAIN):
        return None
    estimate = Estimate(
        theta=found.theta,
        reported=found.theta,
        log_density=np.nan,  # since the constants of the held-out rows were not taken away
        loglik=np.nan,
        converged=True,
        covariance_factor=found.covariance_factor,
        null_space=found.null_space,
        diagnoses=solution.estimate.diagnoses,
        rivals=np.zeros((0, len(theta))),
        rival_logliks=np.zeros(0),
    )
    plain = Uncertainty.at_estimate(estimate, spreads, solution.space)
    uncertainty = plain.scaled(problem.model, problem.layout, estimate, n) if spreads.any() else plain
    return FoldFit(estimate, uncertainty) if uncertainty else None
