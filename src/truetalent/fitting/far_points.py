"""Points that fit nearly as well as the estimate, which a profile followed out from it might never reach."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.fitting.context import LARGE
from truetalent.fitting.relabelling import KnotOrder, on_copies
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.knots import segment_edges, segment_of
from truetalent.optimize.newton import MAX_DEFICIT, Optima, concatenate_optima, maximise
from truetalent.optimize.profile import holding

_SCATTERED = 96  # draws of the nonlinear parameters, to find parts of the likelihood region that a path would miss
_LINEAR_STEPS = 8  # for the linear parameters at each; they start from least squares
_LINEAR_TOLERANCE = 2e-3  # the gain in log density at which those steps stop
_NEAR_GAPS = 15  # between data values, on each side of a step
MIRRORED = -1e-3  # times a multiplier, for a point just on the other side of 0


class FarPoints:
    def __init__(self, order: KnotOrder, estimate: Estimate, tolerance: float, max_steps: int) -> None:
        self.context, self.objective, self.space = order.context, order.objective, order.space
        self.order, self.estimate, self.tolerance, self.max_steps = order, estimate, tolerance, max_steps
        self._scatters: dict[float, Floats] = {}  # by cutoff

    def _scattered(self, cutoff: float) -> Floats:
        """Other values of the nonlinear parameters, each with the best linear ones, inside the likelihood region.

        The likelihood region may have parts with no optimum in them, which a path from the estimate does not reach:
        in c + a * exp(b * x), a goes to infinity as b nears 0, and comes back from minus infinity.
        """
        space, starts = self.space, self.context.search.starts
        if space.linear.all() or self.context.is_dear or self.context.marginal:
            return np.zeros((0, len(space.linear)))
        drawn = starts.draw(_SCATTERED, np.random.default_rng(0), around=self.estimate.theta)
        drawn = np.clip(starts.solve_linear(self.order.sorted(drawn))[0], *space.box)
        found = self._with_best_linear(drawn, ~space.linear)
        inside = found.theta[found.value > cutoff]
        return inside[~on_copies(self.context, self.objective, space, self.estimate, inside)]

    def _mirrored(self, place: int) -> list[tuple[Floats, float]]:
        """A linear parameter just across 0. A path cannot get there if its factor grows as it shrinks."""
        space, theta = self.space, self.estimate.theta.copy()
        theta[place] *= MIRRORED
        floor, ceiling = space.box
        if space.linear.all() or not space.linear[place] or not floor[place] < theta[place] < ceiling[place]:
            return []
        found = self._with_best_linear(theta[None], ~space.linear | (np.arange(len(theta)) == place))
        return [(found.theta[0], found.value[0])]

    def _with_best_linear(self, starts: Floats, held: Bools) -> Optima:
        floor, ceiling = (np.where(held, starts, bound) for bound in self.space.box)
        return maximise(self.objective, self.space, starts, (floor, ceiling), _LINEAR_TOLERANCE, _LINEAR_STEPS)

    def inside(self, places: Iterable[int], cutoff: float) -> Floats:
        """Points whose log density is above the cutoff."""
        if cutoff not in self._scatters:
            self._scatters[cutoff] = self._scattered(cutoff)
        mirrored = [point for place in places for point in self._mirrored(place)]
        inside = [theta for theta, log_density in mirrored if log_density > cutoff]
        return np.vstack([self._scatters[cutoff], *inside])

    def knot_values(self, place: int) -> Floats:
        """Over its whole range. A step's likelihood is jagged, so it also gets each gap that is near the estimate."""
        data = self.context.search.knots[place]
        edges = segment_edges(data, 12 if self.context.marginal or self.objective.rows > LARGE else 40)
        if self.context.search.structure.jumps:
            gap = segment_of(data, self.estimate.theta[place])
            edges = np.union1d(edges, data[max(gap - _NEAR_GAPS, 0) : gap + _NEAR_GAPS + 2])
        return np.sort(np.concatenate([edges, (edges[:-1] + edges[1:]) / 2]))

    @cached_property
    def knots_moved(self) -> Optima:
        """Good fits with each interchangeable knot elsewhere in its range. One that passes others renames them."""
        found = []
        for place in np.concatenate(self.order.chains).tolist():
            values = self.knot_values(place)
            points = np.tile(self.order.theta, (len(values) + 1, 1))
            points[1:, place] = values
            moved = self.order.given_knots(points)
            starts = moved.theta[moved.value >= min(self.estimate.log_density - MAX_DEFICIT, moved.value.max())]
            box = holding(self.space, place, starts[:, place])
            found.append(maximise(self.objective, self.space, starts, box, self.tolerance, self.max_steps))
        return self.order.restored(concatenate_optima(found))
