"""What the profiles of parameters and of definitions share: the region that fits well enough, and tests of its edge."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.context import FitContext
from truetalent.fitting.far_points import FarPoints
from truetalent.fitting.relabelling import KnotOrder
from truetalent.model.objective import Objective
from truetalent.optimize.endpoints import MAX_POINTS, SLACK, ProfilePoint
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.newton import Optima
from truetalent.optimize.space import ParameterSpace

FAR = 1e7  # steps past which an end is infinite
MAX_STEPS, _ROUGH_STEPS = 100, 25  # at one point of a profile: usually, and with a tolerance such as that
_MAX_STARTS = 12  # far points, from which an end is checked
MAX_SEARCHES = 6  # for one end, each from where the last was shown to have stopped short
_MAX_RESUMPTIONS = 3  # of a maximisation that has not converged, while each still gains
_NO_GAIN = 2e-3  # in log density
ROOT_MARGIN = 0.02  # a likelihood root this near its goal has met it
PAST_JUMP = 3e-3  # how far beyond a jump the profile is tried again, as a share of the way there
_CLOSED = 1e-6  # steps between the points on either side of one
_LEVEL = 0.02  # a change in the drop, over the last half of a search, under which the profile has levelled off
_OVERFLOWING = 1e100  # a multiplier this far from its scale, either way, has a factor whose square nearly overflows
_OVERFLOWED = 1e300  # and one this far can go no further, so the profile falls smoothly but falsely
_CANCELLING = 1e10  # times their usual sizes, at which the sum of two linear parameters is lost in rounding


class ProfilePath:
    """The points that one search has visited, from which to judge where it stopped."""

    def __init__(self, start: ProfilePoint, goal: float, levelled_before: bool = False) -> None:
        self.levelled_before = levelled_before  # in a search that this one takes up
        self.goal, self.inside, self.last, self.points = goal, [start], start, 0
        self.nearest_outside, self.outside_at = 0.0, 0.0  # its drop, and its position
        self.settled = True  # whether the maximisation finished, at the last point that was not clearly inside

    def add(self, point: ProfilePoint, settled: bool) -> ProfilePoint:
        self.last, self.points = point, self.points + 1
        if point.root < self.goal:
            self.inside.append(point)
        else:
            self.nearest_outside, self.outside_at = point.drop, point.position
        if point.root > self.goal - ROOT_MARGIN:
            self.settled = settled
        return point

    @property
    def met_goal(self) -> bool:
        """Otherwise it stopped at a jump, or ran out of points. A search with slack takes a long last step."""
        return self.settled and abs(self.last.root - self.goal) < 4 * ROOT_MARGIN and not self._at_jump

    @property
    def _at_jump(self) -> bool:
        """Whether points on either side of the goal have closed in with a gap still between their roots."""
        inside = self.inside[-1]
        closed = self.outside_at and self.outside_at - inside.position < _CLOSED
        return bool(closed and np.sqrt(2 * self.nearest_outside) - inside.root > ROOT_MARGIN)


class LikelihoodRegion:
    """Of the fit's own objective in its own space, unless others are given. `estimate` is their maximum."""

    def __init__(
        self,
        context: FitContext,
        estimate: Estimate,
        objective: Objective | None = None,
        space: ParameterSpace | None = None,
        tolerance: float = 0.0,
    ) -> None:
        self.context, self.estimate = context, estimate
        self.objective, self.space = objective or context.objective, space or context.space
        self.tolerance = max(tolerance, context.tolerance)
        self.order = KnotOrder(context, self.objective, self.space, np.clip(estimate.theta, *self.space.box))
        self.max_steps = _ROUGH_STEPS if tolerance else MAX_STEPS
        self.far = FarPoints(self.order, estimate, self.tolerance, self.max_steps)
        self.may_jump = context.search.structure.kinked
        self.slack = SLACK if tolerance or context.marginal else 0.0

    def finished(self, best: Optima, resume: Callable[[Floats], Optima], goal: float) -> Optima:
        """An unfinished maximisation can show that a value is inside the interval, but not that it is outside.

        One that a fresh run cannot better counts as converged, as it is on a kink.
        """
        for _ in range(_MAX_RESUMPTIONS):
            if best.converged[0] or best.value[0] > self.cutoff(goal - ROOT_MARGIN):
                break
            again = resume(best.theta)
            if not again.value[0] > best.value[0] + _NO_GAIN:
                return best._replace(converged=np.ones(1, bool))
            best = again
        return best

    def cutoff(self, root: float) -> float:
        return self.estimate.log_density - root**2 / 2

    def unless_cut_short(self, path: ProfilePath, value: float, limit: float) -> float:
        """For an end past which nothing was found. Its value stands if it met the goal, or a jump that is real.

        A profile jumps only at a step or a knot, or at the edge of what is legal. An integral over effects is also
        impossible where their mode is lost, so that shows no edge.
        """
        at_edge = path.nearest_outside == np.inf and not self.context.marginal
        placed = path.points < MAX_POINTS or bool(self.context.search.structure.jumps and path.outside_at)
        real_jump = path.settled and placed and (at_edge or self.may_jump)
        finished = path.met_goal or real_jump
        if finished and self.is_computable(path.inside[-1].theta, _OVERFLOWED if path.met_goal else _OVERFLOWING):
            return value
        return limit if self.has_levelled(path) else np.nan

    def is_computable(self, theta: Floats, most: float = _OVERFLOWED) -> bool:
        """Not if a linear parameter is this many times its scale, or as far below; nor if two vast ones cancel."""
        ratios = np.abs(theta / self.space.scale)[self.space.linear & (theta != 0)]
        grown = np.count_nonzero(self.space.linear & (np.abs(theta) > _CANCELLING * self.usual_sizes))
        return bool(grown < 2 and (np.abs(np.log(ratios)) < np.log(most)).all())

    @cached_property
    def usual_sizes(self) -> Floats:
        return self.space.scale + np.abs(self.estimate.theta)

    def has_levelled(self, path: ProfilePath) -> bool:
        """Whether it ends level, or was level for as long as the arithmetic could follow it."""
        computable = [point for point in path.inside if self.is_computable(point.theta)]
        return path.levelled_before or _ends_level(path.inside) or _ends_level(computable)

    def uses_sweeps(self, places: Iterable[int]) -> bool:
        """With several knots, any parameter may do better with one moved. On a dear fit only the knots get that."""
        structure = self.context.search.structure
        placing = bool(structure.sliding[list(places)].any())
        return len(structure.slides) > 1 and (placing or not (self.context.is_dear or self.context.marginal))

    def promising(self, points: Floats, values: Floats, error: float, goal: float) -> Floats:
        """Of some inside the region, the one with the greatest value, and those with most room to raise theirs."""
        if not len(points):
            return points
        room = np.sqrt(2 * np.maximum(self.objective.value(points) - self.cutoff(goal), 0))
        reaches = np.nan_to_num(values + np.array([[0], [0.5], [1], [2]]) * error * room, nan=-np.inf)
        return points.take(np.unique(reaches.argmax(axis=1)), axis=0)

    def with_neighbours_moved(self, places: list[int]) -> list[Floats]:
        """More starts for checking a knot's end, since a jagged likelihood may leave the next knot in a wrong place."""
        moved = [(self.far.best_by_stretch(other), other.weights) for other in self.order.neighbours(places)]
        return [spread_over(points, points @ weights) for points, weights in moved]


def _ends_level(points: Sequence[ProfilePoint]) -> bool:
    """Over the last half of the way. A stretch shorter than one step must be so much the more level."""
    earlier = [point for point in points[:-1] if point.position <= points[-1].position / 2]
    if not earlier:
        return False
    return points[-1].drop - earlier[-1].drop < _LEVEL * min(points[-1].position - earlier[-1].position, 1)


def spread_over(points: Floats, values: Floats, most: int = _MAX_STARTS) -> Floats:
    """A few of the points, evenly by rank from the one of the least value to that of the greatest."""
    ranks = np.linspace(0, len(points) - 1, min(len(points), most)).round().astype(np.intp)
    return points[np.argsort(values)[ranks]]
