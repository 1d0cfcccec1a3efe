"""Uncertainty for a rate or a chance of exactly 0 or 1, from the likelihood's slope there."""

from dataclasses import dataclass

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.separation import LOG_SD, MEDIAN_EVENTS
from truetalent.fitting.solve import Solution
from truetalent.fitting.spreads import arguments_in
from truetalent.language.distributions.roles import Role

_MIN_DROP = 0.5  # of the log-likelihood across a rate's range, for its slope at the limit to say anything


@dataclass(frozen=True, eq=False)
class BoundaryAdjustment:
    centre: Floats  # what intervals and odds take the parameters to be
    covariance_factor: Floats  # (parameters, directions), besides those of the estimate


def boundary_adjustment(solution: Solution) -> BoundaryAdjustment | None:
    estimate, layout = solution.estimate, solution.problem.layout
    lines = [line.distribution for line in solution.problem.model.likelihoods]
    at_limit = np.array([estimate.diagnoses.get(name) == "limit" for name in layout.names], bool)
    if not at_limit.any():
        return None
    rates = at_limit & layout.mask(arguments_in(lines, {Role.LOCATION, Role.PROBABILITY}))
    rates &= np.isfinite(estimate.reported) & ~solution.spread_posterior.spreads
    if not rates.any():
        return None
    centre, sds = estimate.theta.copy(), np.zeros(len(rates))
    with np.errstate(all="ignore"):
        (slopes,) = solution.objective.derivatives(estimate.theta[None]).gradient
    for place in np.flatnonzero(rates):
        if abs(slopes[place]) * min(solution.space.high[place], 1e12) > _MIN_DROP:
            step = -MEDIAN_EVENTS / slopes[place]
            centre[place], sds[place] = estimate.reported[place] + step, abs(step) * LOG_SD
    return BoundaryAdjustment(centre, np.diag(sds)[:, sds > 0])
