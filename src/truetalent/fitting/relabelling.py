"""Label switching: points that fit as well as another only because they give its parts each other's names.

A parameter's interval leaves them out, and knots that could change places keep the estimate's order.
"""

from functools import cached_property
from itertools import combinations, pairwise

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.context import FitContext
from truetalent.model.objective import Objective, TermSum
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.profile import holding
from truetalent.optimize.space import ParameterSpace

_PROBES = [
    [0.3, 0.7],
    [0.7, 0.3],
    [0.45, 0.85],
    [0.85, 0.45],
]  # quantiles for two knots, both ways round
_CLEARANCE = 0.05  # of a gap between data values. Knots that met would make a step, by infinite slopes
_TIE = 1e-3  # in log density
_APART = 1.0  # standard errors of some parameter, past which an optimum of the same height is another one
_CLIMB_STEPS = 40


class KnotOrder:
    """The order that the knots have at `theta`, among those that the model cannot tell apart."""

    def __init__(self, context: FitContext, objective: Objective, space: ParameterSpace, theta: Floats) -> None:
        self.context, self.objective, self.space, self.theta = context, objective, space, theta
        self.rising = np.array(sorted(context.search.knots, key=theta.__getitem__), np.intp)

    @cached_property
    def chains(self) -> list[Ints]:
        """The places of each set of interchangeable knots, lowest knot first."""
        chains: list[list[int]] = []
        for place in self.rising.tolist():
            chain = next((chain for chain in chains if self._interchangeable(chain[-1], place)), None)
            if chain:
                chain.append(place)
            else:
                chains.append([place])
        return [np.array(chain) for chain in chains if len(chain) > 1]

    def neighbours(self, place: int) -> list[int]:
        """The next interchangeable knots, below this one and above it."""
        pairs = [pair for chain in self.chains for pair in pairwise(chain.tolist())] if place in self.rising else []
        return [other for pair in pairs if place in pair for other in pair if other != place]

    def _interchangeable(self, one: int, other: int) -> bool:
        """Whether they lie along the same values, and fit as well either way round."""
        search = self.context.search
        shared = np.intersect1d(search.knots[one], search.knots[other])
        if len(shared) < 2 or not np.array_equal(search.structure.knots[one], search.structure.knots[other]):
            return False
        points = np.tile(self.theta, (len(_PROBES), 1))
        points[:, [one, other]] = np.quantile(shared, _PROBES)
        likelihood = self.context.marginal or TermSum(search.terms)  # priors may lean one way, but name nothing
        heights = self.given_knots(points, likelihood).value
        return bool((np.abs(heights[::2] - heights[1::2]) < max(_TIE, self.context.tie)).all())

    def given_knots(self, points: Floats, objective: Objective | None = None) -> Optima:
        """The best of the other parameters, with each point's knots held."""
        held = self.context.search.structure.sliding
        floor, ceiling = (np.where(held, points, bound) for bound in self.space.box)
        if not self.context.marginal:
            points = np.clip(self.context.search.starts.solve_linear(points)[0], floor, ceiling)
        return maximise(objective or self.objective, self.space, points, (floor, ceiling), self.context.tie / 10)

    def sorted(self, points: Floats) -> Floats:
        """With only their knots moved."""
        points = points.copy()
        if (np.diff(points[:, self.rising]) < 0).any():
            for chain in self.chains:
                points[:, chain] = np.sort(points[:, chain])
        return np.clip(points, *self.space.box)

    def restored(self, optima: Optima) -> Optima:
        """The same fits, with their knots in order and all that belongs to each knot gone with it."""
        points = self.sorted(optima.theta)
        moved = (points != optima.theta)[:, self.rising].any(axis=1)
        if not moved.any():
            return optima
        theta, value, again = optima.theta.copy(), optima.value.copy(), self.given_knots(points[moved])
        theta[moved], value[moved] = again.theta, again.value
        return optima._replace(theta=theta, value=value)

    @cached_property
    def _clearances(self) -> dict[int, float]:
        return {place: _CLEARANCE * np.median(np.diff(data)) for place, data in self.context.search.knots.items()}

    def keeps(self, theta: Floats) -> bool:
        """Whether a point has them in order."""
        return all((np.diff(theta[chain]) > self._clearances[chain[0]] / 2).all() for chain in self.chains)

    def crossed(self, points: Floats) -> Bools:
        """Where a knot that is a sum, such as k + gap, has passed another along the same values."""
        crossed = np.zeros(len(points), bool)
        for one, other in combinations(self.context.search.structure.slides, 2):
            apart = one.weights - other.weights
            if np.count_nonzero([one.weights, other.weights]) > 2 and np.array_equal(one.values, other.values):
                crossed |= (points @ apart) * (self.theta @ apart) < 0
        return crossed

    def holding(self, places: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Each start's bounds, which hold the parameter at its place, and keep other knots to their own side of it."""
        floor, ceiling = holding(self.space, places, values)
        for chain in self.chains if np.isin(places, self.rising).any() else []:
            spaced = np.arange(len(chain)) * self._clearances[chain[0]]
            for rank, place in enumerate(chain):
                own = np.flatnonzero(places == place)
                nearest = values[own, None] + spaced - spaced[rank]
                below, above = np.ix_(own, chain[:rank]), np.ix_(own, chain[rank + 1 :])
                ceiling[below] = np.clip(nearest[:, :rank], floor[below], ceiling[below])
                floor[above] = np.clip(nearest[:, rank + 1 :], floor[above], ceiling[above])
        return floor, ceiling


def on_copies(
    context: FitContext, objective: Objective, space: ParameterSpace, estimate: Estimate, points: Floats
) -> Bools:
    """Which points climb to a copy of the estimate or of a rival: an optimum of its height, but in another place."""
    if not len(points) or {"unbounded", "unidentified", "moving"} & set(estimate.diagnoses.values()):
        return np.zeros(len(points), bool)  # a ridge too is level, and all of it counts
    tops = maximise(objective, space, points, tolerance=context.tie / 10, max_steps=_CLIMB_STEPS)
    known, errors = np.vstack([estimate.theta, estimate.rivals]), np.linalg.norm(estimate.covariance_factor, axis=1)
    tie = max(_TIE, context.tie)
    level = np.abs(tops.value[:, None] - objective.value(np.clip(known, *space.box))) < tie
    level &= (tops.converged & (tops.value > objective.value(points) + tie))[:, None]  # a plateau is no copy
    apart = (np.abs(tops.theta[:, None] - known) > _APART * errors)[..., errors > 0].any(axis=2)
    return np.asarray(level.any(axis=1) & ~(level & ~apart).any(axis=1))
