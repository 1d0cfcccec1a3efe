"""Points that fit nearly as well as the estimate, which a profile followed out from it might never reach."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import cycle, islice, product

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.fitting.context import LARGE
from truetalent.fitting.relabelling import KnotOrder, on_copies
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.knots import slid
from truetalent.optimize.newton import MAX_DEFICIT, Optima, concatenate_optima, maximise
from truetalent.optimize.structure import Slide

_SCATTERED = 96  # draws of the nonlinear parameters, to find parts of the likelihood region that a path would miss
_LINEAR_STEPS = 8  # for the linear parameters at each; they start from least squares
_LINEAR_TOLERANCE = 2e-3  # the gain in log density at which those steps stop
_MAX_SWEEPS, _MAX_ASCENTS = 18, 3  # over all the knots: to explore, and towards one end
_SWEEP_WORK = 100_000  # for them all, in rows times knots times parameters
_SEED_DROPS = (2, 4, 6)  # in log density, within which the fit that each sweep starts from lies, by turns
_LATER_DEFICIT = 10  # within which those sweeps keep a fit
_BEYOND = 1e12  # times the range of its data, for a knot that is as good as at infinity
MIRRORED = -1e-3  # times a multiplier, for a point just on the other side of 0


class FarPoints:
    def __init__(self, order: KnotOrder, estimate: Estimate, tolerance: float, max_steps: int) -> None:
        self.context, self.objective, self.space = order.context, order.objective, order.space
        self.order, self.estimate, self.tolerance, self.max_steps = order, estimate, tolerance, max_steps
        self.slides = self.context.search.structure.slides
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

    def _slid(self, slide: Slide, theta: Floats) -> Floats:
        coarse = bool(self.context.marginal) or self.objective.rows > LARGE
        return slid(slide, self.space, theta, coarse, corners=True)

    def knot_values(self, place: int) -> Floats:
        slide = next(slide for slide in self.slides if slide.place == place)
        return self._slid(slide, self.order.theta)[:, place]

    def best_by_stretch(self, slide: Slide) -> Floats:
        """The best of the swept fits with this knot in each part of its range."""
        moved = self.knots_moved.theta[np.argsort(-self.knots_moved.value)]
        stretches = np.searchsorted(self._slid(slide, self.order.theta) @ slide.weights, moved @ slide.weights)
        return moved.take(np.unique(stretches, return_index=True)[1], axis=0)

    def _swept(self, theta: Floats, deficit: float) -> Optima:
        """Fits within this of the best, with each knot in turn moved from `theta`, and the knots put in order."""
        found = []
        for slide in self.slides:
            moved = self.order.given_knots(np.vstack([theta, self._slid(slide, theta)]))
            starts = moved.theta[moved.value >= min(self.estimate.log_density - deficit, moved.value.max())]
            floor, ceiling = (np.where(slide.weights != 0, starts, bound) for bound in self.space.box)
            found.append(maximise(self.objective, self.space, starts, (floor, ceiling), self.tolerance, self.max_steps))
        return self.order.restored(concatenate_optima(found))

    @property
    def _sweeps(self) -> int:
        """How many can be afforded, after the first."""
        work = self.objective.rows * len(self.slides) * len(self.order.theta)
        return 0 if self.context.marginal or len(self.slides) < 2 else min(_MAX_SWEEPS, _SWEEP_WORK // work)

    @cached_property
    def knots_moved(self) -> Optima:
        """Swept from the estimate, and then from good fits that are far from it and from each other."""
        seeds, found = self.order.theta[None], self._swept(self.order.theta, MAX_DEFICIT)
        for drop in islice(cycle(_SEED_DROPS), self._sweeps):
            good = np.vstack([seeds, found.theta[found.value > self.estimate.log_density - drop]])
            distances = np.abs(self._stretches(good)[:, None] - self._stretches(seeds)).max(axis=2).min(axis=1)
            if distances.max() >= 1:
                seeds = np.vstack([seeds, good[distances.argmax()]])
                found = concatenate_optima([found, self._swept(seeds[-1], _LATER_DEFICIT)])
        return found

    def _stretches(self, points: Floats) -> Floats:
        """Where each knot is: for a step in gaps between data values, and otherwise in tenths of them all."""
        ranks = [np.searchsorted(slide.values, points @ slide.weights) for slide in self.slides]
        return np.transpose(ranks) / [1 if slide.step else len(slide.values) / 10 for slide in self.slides]

    def outermost(self, score: Callable[[Floats], Floats], cutoff: float) -> Floats:
        """Points above the cutoff, with the knots moved in turn to raise a score."""
        found, swept = self.knots_moved, -np.inf
        inside = np.vstack([self.order.theta, found.theta[found.value > cutoff]])
        for _ in range(min(self._sweeps, _MAX_ASCENTS)):
            scores = np.nan_to_num(score(inside), nan=-np.inf)
            if not scores.max() > swept:
                break
            found, swept = self._swept(inside[scores.argmax()], _LATER_DEFICIT), scores.max()
            inside = np.vstack([inside, found.theta[found.value > cutoff]])
        return inside

    def beyond_data(self, points: Floats, cutoff: float) -> Floats:
        """Those that stay above the cutoff when a knot at either end of its data is sent far past it."""
        sent = [points[:0]]
        for slide, side in product(self.slides, (-1, 1)):
            outermost = points[side * (points @ slide.weights) >= (side * slide.values).max()]
            sent.append(np.clip(outermost + side * _BEYOND * np.ptp(slide.values) * slide.direction, *self.space.box))
        far = np.vstack(sent)
        return far[self.objective.value(far) > cutoff] if len(far) else far
