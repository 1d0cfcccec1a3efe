"""Label switching: points that fit as well as another only because they give its parts each other's names.

A parameter's interval leaves them out, and knots that could change places keep the estimate's order.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.context import FitContext
from truetalent.model.objective import Objective, TermSum
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.profile import holding
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.structure import Slide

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
        self.knots = context.search.knots
        movable = [slide for slide in context.search.structure.slides if slide.place in (None, *self.knots)]
        self._rising = sorted(movable, key=lambda slide: float(slide.weights @ theta))

    @cached_property
    def _sets(self) -> list[list[Slide]]:
        """Each set of interchangeable knots, lowest knot first."""
        sets: list[list[Slide]] = []
        for slide in self._rising:
            own = next((own for own in sets if self._interchangeable(own[-1], slide)), None)
            if own:
                own.append(slide)
            else:
                sets.append([slide])
        return [own for own in sets if len(own) > 1]

    @cached_property
    def chains(self) -> list[Ints]:
        """The places of the knots in each set that are parameters, and so can be kept in order by bounds."""
        chains = ([slide.place for slide in own if slide.place is not None] for own in self._sets)
        return [np.array(chain) for chain in chains if len(chain) > 1]

    def neighbours(self, places: list[int]) -> list[Slide]:
        """The next interchangeable knots, below and above each one that these parameters alone make up."""
        pairs = [way for own in self._sets for pair in pairwise(own) for way in (pair, pair[::-1])] if places else []
        return [other for one, other in pairs if not np.delete(one.weights, places).any()]

    def _interchangeable(self, one: Slide, other: Slide) -> bool:
        """Whether they lie along the same values, and fit as well either way round."""
        search = self.context.search
        reaches = [slide.values if slide.place is None else self.knots[slide.place] for slide in (one, other)]
        shared = np.intersect1d(reaches[0], reaches[1])
        if len(shared) < 2 or not np.array_equal(one.values, other.values):
            return False
        moves = np.quantile(shared, _PROBES) - _positions([one, other], self.theta)
        points = self.theta + moves @ [one.direction, other.direction]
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
        if self._rising and (np.diff(_positions(self._rising, points)) < 0).any():
            for own in self._sets:
                positions = _positions(own, points)
                points = points + (np.sort(positions) - positions) @ [slide.direction for slide in own]
        return np.clip(points, *self.space.box)

    def restored(self, optima: Optima) -> Optima:
        """The same fits, with their knots in order and all that belongs to each knot gone with it."""
        points = self.sorted(optima.theta)
        moved = (points != optima.theta)[:, self.context.search.structure.sliding].any(axis=1)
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
        clear = all((np.diff(theta[chain]) > self._clearances[chain[0]] / 2).all() for chain in self.chains)
        return clear and all((np.diff(_positions(own, theta)) >= 0).all() for own in self._sets)

    def holding(self, places: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Each start's bounds, which hold the parameter at its place, and keep other knots to their own side of it."""
        floor, ceiling = holding(self.space, places, values)
        for chain in self.chains if np.isin(places, list(self.knots)).any() else []:
            spaced = np.arange(len(chain)) * self._clearances[chain[0]]
            for rank, place in enumerate(chain):
                own = np.flatnonzero(places == place)
                nearest = values[own, None] + spaced - spaced[rank]
                below, above = np.ix_(own, chain[:rank]), np.ix_(own, chain[rank + 1 :])
                ceiling[below] = np.clip(nearest[:, :rank], floor[below], ceiling[below])
                floor[above] = np.clip(nearest[:, rank + 1 :], floor[above], ceiling[above])
        return floor, ceiling


def _positions(slides: list[Slide], points: Floats) -> Floats:
    return np.asarray(points @ np.transpose([slide.weights for slide in slides]))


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
