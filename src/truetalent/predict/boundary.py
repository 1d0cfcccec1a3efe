"""Uncertainty for parameters at a limit, from their profile interval or the likelihood's slope."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.solve import Solution
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.roles import PRECISIONS, SCALES, Role
from truetalent.language.graph import names_in

_Z = 1.959964  # a 95% interval's reach, in sds
_MIN_DROP = 0.5  # of the log-likelihood across a rate's range, for its slope at the limit to say anything
_LOG_SD = 1.3  # gives a rate about the mean and upper end of Jeffreys's posterior after no events


@dataclass(frozen=True, eq=False)
class BoundaryAdjustment:
    centre: Floats  # what intervals and odds take the parameters to be
    covariance_factor: Floats  # (parameters, directions), besides those of the estimate


def boundary_adjustment(solution: Solution) -> BoundaryAdjustment | None:
    """For a rate or chance of exactly 0 or 1, and for a population with no spread."""
    estimate, model, places = solution.estimate, solution.problem.model, solution.problem.layout.places
    if "limit" not in estimate.diagnoses.values():
        return None
    rates = _within((line.distribution for line in model.likelihoods), {Role.LOCATION, Role.PROBABILITY})
    scales = _within((line.distribution for line in model.effects), SCALES | PRECISIONS)
    centre, sds, slopes = estimate.theta.copy(), np.zeros(len(places)), None
    for name in (name for name, diagnosis in estimate.diagnoses.items() if diagnosis == "limit"):
        place = places[name]
        limit = float(estimate.reported[place])
        if name in scales:
            # The likelihood is about half a normal curve in the sd, which goes as 1/sqrt(ballast): take its rms.
            low, high = solution.interval(name)
            value = high / _Z if limit == 0 else low * _Z**2
            if 0 < value < math.inf:
                centre[place], sds[place] = value, value / 2 if limit == 0 else 0.0
        elif solution.problem.layout.owner(name) in rates and math.isfinite(limit):
            with np.errstate(all="ignore"):
                slopes = slopes or solution.objective.derivatives(estimate.theta[None])
            slope = float(slopes.gradient[0, place])
            if abs(slope) * min(solution.space.high[place], 1e12) > _MIN_DROP:
                step = -0.5 * _Z**2 / slope * math.exp(-_Z * _LOG_SD)
                centre[place], sds[place] = limit + step, abs(step) * _LOG_SD
    return BoundaryAdjustment(centre, np.diag(sds)[:, sds > 0])


def _within(distributions: Iterable[Distribution], roles: Collection[Role]) -> set[str]:
    """The parameters and free effects in the arguments that have these roles."""
    return names_in(a.node for distribution in distributions for a in distribution.arguments() if a.role in roles)
