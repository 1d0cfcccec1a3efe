"""A fit's profile intervals and curves: where each maximisation starts, given its limits, knots and rival optima."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.fitting.context import FitContext
from truetalent.fitting.far_points import MIRRORED, FarPoints
from truetalent.fitting.relabelling import KnotOrder, on_copies
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, PARAMETER, Node, derivative, leaf
from truetalent.language.program import evaluate
from truetalent.model.objective import Objective, ObjectiveSum, TermSum
from truetalent.model.term import Term
from truetalent.optimize.endpoints import MAX_POINTS, SLACK, EndSearch, ProfilePoint, Trial, solve_endpoints
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.nonsmooth import maximise_nonsmooth
from truetalent.optimize.profile import critical_root
from truetalent.optimize.space import ParameterSpace

_TARGET, _WIDTH = leaf(COLUMN, "profile target"), leaf(COLUMN, "profile width")
_SPRING = 30  # a definition's standard error, over the sd of the penalty that holds it
_NEAR = 50  # standard errors, within which the maximiser is sure to keep up with a spring
_ROUNDING = 1e-6  # an end that is this share of the other, and of the estimate's own reach, is 0
_FAR, _FAR_LOG = 1e7, 700  # steps past which an end is infinite; for a log or a logit, exp() would overflow
_FAR_SCALES = 30  # the same for a parameter that separates the outcomes; past it the others cannot keep up
_RUN_OFF = 5  # scales from 0, past which an unbounded parameter's sign says which way it was going
_STALLED = 1e-3  # standard errors that a definition may still move, at the end of its range
_PLATEAU = 5.0  # logs without change, after which a spread is as good as at its limit, and further out is only rounding
_VAGUE = 2.0  # a standard error of a log or logit, past which the limit is well within reach
_STRIDE = 2.5  # the longest step in from a limit, where the profile is flat and a secant says nothing
_MAX_STEPS, _ROUGH_STEPS = 100, 25  # at one point of a profile: usually, and with a tolerance such as that
_CURVE_LEVEL = 0.997  # a curve spans this interval, so that the usual ones lie well inside it
_MAX_STARTS = 12  # far points, from which an end is checked
_MAX_SEARCHES = 6  # for one end, each from where the last was shown to have stopped short
_MAX_RESUMPTIONS = 3  # of a maximisation that has not converged, while each still gains
_NO_GAIN = 2e-3  # in log density
_ROOT_MARGIN = 0.02  # a likelihood root this near its goal has met it
_PAST_JUMP = 3e-3  # how far beyond a jump the profile is tried again, as a share of the way there
_CLOSED = 1e-6  # steps between the points on either side of one
_LEVEL = 0.02  # a change in the drop, over the last half of a search, under which the profile has levelled off
_OVERFLOWING = 1e100  # a multiplier this far from its scale, either way, has a factor whose square nearly overflows
_OVERFLOWED = 1e300  # and one this far can go no further, so the profile falls smoothly but falsely
_CANCELLING = 1e10  # times their usual sizes, at which the sum of two linear parameters is lost in rounding
_AS_ZERO = 1e-6  # scales, within which a linear parameter that cannot cross 0 has reached it


class _End(NamedTuple):
    """The search for one end of a parameter's interval. Its positions are steps from where it starts."""

    place: int
    side: int  # -1 for the lower end, 1 for the upper
    search: EndSearch
    limit: float  # the end, if the search meets none
    optima: list[Floats]  # to maximise from as well
    elsewhere: Floats  # points inside the likelihood region, from which to check the end
    levelled_before: bool = False


class _Path:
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
        if point.root > self.goal - _ROOT_MARGIN:
            self.settled = settled
        return point

    @property
    def met_goal(self) -> bool:
        """Otherwise it stopped at a jump, or ran out of points. A search with slack takes a long last step."""
        return self.settled and abs(self.last.root - self.goal) < 4 * _ROOT_MARGIN and not self._at_jump

    @property
    def _at_jump(self) -> bool:
        """Whether points on either side of the goal have closed in with a gap still between their roots."""
        inside = self.inside[-1]
        closed = self.outside_at and self.outside_at - inside.position < _CLOSED
        return bool(closed and np.sqrt(2 * self.nearest_outside) - inside.root > _ROOT_MARGIN)


class FitProfiles:
    """Of the fit's own objective in its own space, unless others are given. `estimate` is their maximum."""

    def __init__(
        self,
        context: FitContext,
        estimate: Estimate,
        objective: Objective | None = None,
        space: ParameterSpace | None = None,
        tolerance: float = 0.0,
    ) -> None:
        self.context, self.estimate, self.layout = context, estimate, context.problem.layout
        self.objective, self.space = objective or context.objective, space or context.space
        self.knots, self.tolerance = context.search.knots, max(tolerance, context.tolerance)
        self._order = KnotOrder(context, self.objective, self.space, np.clip(estimate.theta, *self.space.box))
        self._max_steps = _ROUGH_STEPS if tolerance else _MAX_STEPS
        self._far = FarPoints(self._order, estimate, self.tolerance, self._max_steps)
        self._may_jump = context.search.structure.kinked
        self._slack = SLACK if tolerance or context.marginal else 0.0

    def intervals(self, roots: dict[Node, float]) -> dict[Node, tuple[float, float]]:
        """Where the likelihood root of each parameter, or expression of parameters, reaches its value."""
        own = {node: self.layout.places[node.label] for node in roots if node.op is PARAMETER}
        with np.errstate(all="ignore"):
            found = dict(zip(own, self._of_parameters({own[node]: roots[node] for node in own}), strict=True))
            return {node: found.get(node) or self._of_definition(node, root) for node, root in roots.items()}

    def curve(self, node: Node) -> tuple[Floats, Floats]:
        """Rising values of a parameter or an expression of parameters, and the greatest log density at each."""
        with np.errstate(all="ignore"):
            if len(node.unknowns) > 1:
                values, log_densities = self._definition_curve(node)
            else:
                (parameter,) = node.unknowns
                own, log_densities = self._parameter_curve(parameter.label)
                values = evaluate(node, {parameter: own})
                log_densities = _upper_envelope(values, log_densities)
            if self._uses_sweeps(self._places(node).values()):
                moved = self._far.knots_moved
                values, log_densities = _raised(values, log_densities, self._value(node, moved.theta), moved.value)
        order = np.argsort(values)
        order = order[np.isfinite(values + log_densities)[order]]
        return values[order], log_densities[order]

    @property
    def _curve_points(self) -> int:
        return 15 if self.context.marginal else 41

    def _parameter_curve(self, name: str) -> tuple[Floats, Floats]:
        """Over a knot's whole range; otherwise over a wide interval, and out to any rival."""
        estimate, space, place = self.estimate, self.space, self.layout.places[name]
        optima = np.concatenate([estimate.theta[None], estimate.rivals])
        with np.errstate(all="ignore"):
            if place in self.knots:
                points, log_densities = self._across_knot(place)
            else:
                at_limit = estimate.diagnoses.get(name) == "limit"
                centre = self.context.search.starts.default()[0] if at_limit else estimate.theta
                reach = space.move(centre, np.array([[-4.0], [4.0]]) + 0 * centre)[:, place]
                ends = np.ravel(self._of_parameters({place: critical_root(_CURVE_LEVEL)}))
                ends = np.clip(np.where(np.isfinite(ends), ends, np.sort(reach)), *(b[place] for b in space.box))
                rivals, count = estimate.rivals[:, place], self._curve_points
                values = np.linspace(rivals.min(initial=ends[0]), rivals.max(initial=ends[1]), count)
                points, log_densities = self._maximise_given(place, values, optima)
        values = np.concatenate([points[:, place], optima[:, place]])
        log_densities = np.concatenate([log_densities, self.objective.value(optima)])
        order = np.argsort(values)
        order = order[np.isfinite(log_densities[order]) & (np.abs(values[order]) < 1e15 * space.scale[place])]
        return values[order], log_densities[order]

    def _maximise_given(self, place: int, values: Floats, near: Floats) -> tuple[Floats, Floats]:
        """The best parameters and their log densities, with one held at each value, starting from each of `near`."""
        starts = self._starts_given(place, values, near)
        best = self._maximise(np.full(len(starts), place), starts)
        best = best.take(best.value.reshape(len(near), -1).argmax(axis=0) * len(values) + np.arange(len(values)))
        return best.theta, best.value

    def _maximise(self, places: Ints, starts: Floats) -> Optima:
        box = self._order.holding(places, starts[np.arange(len(starts)), places])
        return maximise(self.objective, self.space, starts, box, self.tolerance, self._max_steps)

    def _starts_given(self, place: int, values: Floats, near: Floats) -> Floats:
        """From each of `near`, with one parameter moved to each value."""
        space, plain, held = self.space, np.repeat(near, len(values), axis=0), np.arange(near.shape[1]) == place
        box = self._order.holding(np.full(len(plain), place), np.tile(values, len(near)))
        starts = np.clip(self._following(place, plain, box[0]), *box)
        if not self.context.marginal:  # whose every value is dear
            guesses = [starts, np.clip(plain, *box)]
            if not space.linear.all():
                guesses.append(self.context.search.starts.solve_linear(guesses[1], held)[0])
            log_densities = self.objective.value(np.concatenate(guesses))
            if len(values) == 1 and log_densities.max() == -np.inf:  # beside the edge of what is legal: feel a way in
                sizes = np.geomspace(1e-3, 1, 96)[:, None, None]
                shakes = np.random.default_rng(0).normal(size=(len(sizes), *plain.shape)) * sizes
                guesses = list(np.clip(space.move(plain, shakes), *box))
                log_densities = self.objective.value(np.concatenate(guesses))
            starts = np.array(guesses)[log_densities.reshape(len(guesses), -1).argmax(axis=0), np.arange(len(plain))]
        return np.asarray(np.clip(starts, *box))

    def _following(self, place: int, theta: Floats, to: Floats) -> Floats:
        """The others follow the parameter at `place` along the regression line of the estimates.

        That is in logs or logits, but for one so near its limit that any change would be a vast number of those.
        """
        space, factor = self.space, self.estimate.covariance_factor
        local = factor / space.units(self.estimate.theta)[0][:, None]
        line, slopes = (np.nan_to_num(rows @ rows[place] / (rows[place] @ rows[place])) for rows in (local, factor))
        curved = space.move(theta, np.nan_to_num(space.step(theta, to)[:, [place]] * line))
        straight = theta + (to - theta)[:, [place]] * slopes
        vague = space.transformed & ~space.fixed_sign & (np.vecdot(local, local) > _VAGUE**2)
        return np.where(vague, np.where((straight > space.low) & (straight < space.high), straight, theta), curved)

    def _best_of(self, optima: Optima, place: int, goal: float) -> Optima:
        """The best of some with one parameter held, taken past any kink that has stalled it, and finished."""
        best, space = optima.take(optima.value.argmax(axis=0, keepdims=True)), self.space
        if best.converged[0] or best.value[0] == -np.inf:
            return best._replace(converged=np.ones(1, bool))
        if not self.knots and isinstance(self.objective, TermSum):
            floor, ceiling = np.where(np.arange(len(space.low)) == place, best.theta[0], [space.floor, space.ceiling])
            best = maximise_nonsmooth(self.objective.terms, replace(space, floor=floor, ceiling=ceiling), best)
        return self._finished(best, lambda theta: self._maximise(np.array([place]), theta), goal)

    def _finished(self, best: Optima, resume: Callable[[Floats], Optima], goal: float) -> Optima:
        """An unfinished maximisation can show that a value is inside the interval, but not that it is outside.

        One that a fresh run cannot better counts as converged, as it is on a kink.
        """
        for _ in range(_MAX_RESUMPTIONS):
            if best.converged[0] or best.value[0] > self._cutoff(goal - _ROOT_MARGIN):
                break
            again = resume(best.theta)
            if not again.value[0] > best.value[0] + _NO_GAIN:
                return best._replace(converged=np.ones(1, bool))
            best = again
        return best

    def _cutoff(self, root: float) -> float:
        return self.estimate.log_density - root**2 / 2

    def _unless_cut_short(self, path: _Path, value: float, limit: float) -> float:
        """For an end past which nothing was found. Its value stands if it met the goal, or a jump that is real.

        A profile jumps only at a step or a knot, or at the edge of what is legal. An integral over effects is also
        impossible where their mode is lost, so that shows no edge.
        """
        at_edge = path.nearest_outside == np.inf and not self.context.marginal
        placed = path.points < MAX_POINTS or bool(self.context.search.structure.jumps and path.outside_at)
        real_jump = path.settled and placed and (at_edge or self._may_jump)
        finished = path.met_goal or real_jump
        if finished and self._is_computable(path.inside[-1].theta, _OVERFLOWED if path.met_goal else _OVERFLOWING):
            return value
        return limit if self._has_levelled(path) else np.nan

    def _is_computable(self, theta: Floats, most: float = _OVERFLOWED) -> bool:
        """Not if a linear parameter is this many times its scale, or as far below; nor if two vast ones cancel."""
        ratios = np.abs(theta / self.space.scale)[self.space.linear & (theta != 0)]
        grown = np.count_nonzero(self.space.linear & (np.abs(theta) > _CANCELLING * self._usual_sizes))
        return bool(grown < 2 and (np.abs(np.log(ratios)) < np.log(most)).all())

    @cached_property
    def _usual_sizes(self) -> Floats:
        return self.space.scale + np.abs(self.estimate.theta)

    def _has_levelled(self, path: _Path) -> bool:
        """Whether it ends level, or was level for as long as the arithmetic could follow it."""
        computable = [point for point in path.inside if self._is_computable(point.theta)]
        return path.levelled_before or _ends_level(path.inside) or _ends_level(computable)

    def _across_knot(self, place: int) -> tuple[Floats, Floats]:
        return self._maximise_given(place, self._far.knot_values(place), self.estimate.theta[None])

    def _of_parameters(self, goals: dict[int, float]) -> list[tuple[float, float]]:
        """The ends are sought together, since a batch of starts costs a small fit little more than one does."""
        ends = [end for place, goal in goals.items() for end in self._ends(place, goal)]
        step = 1 if self.context.is_dear else len(ends) or 1  # where each mode is best found from the one before
        values = [value for i in range(0, len(ends), step) for value in self._solve(ends[i : i + step])]
        return list(zip(values[::2], values[1::2], strict=True))

    def _solve(self, ends: Sequence[_End], searches: int = _MAX_SEARCHES) -> list[float]:
        """Each is searched for again from any point that shows it to have stopped short. NaN if that never ends."""
        paths = [_Path(end.search.inner, end.search.goal, end.levelled_before) for end in ends]

        def at(trials: list[Trial]) -> Iterator[ProfilePoint]:
            own = [ends[trial.search] for trial in trials]
            nears = [np.array([near, *end.optima]) for end, (_, _, near) in zip(own, trials, strict=True)]
            found = self._points(own, [trial.position for trial in trials], nears)
            for trial, end, (point, settled) in zip(trials, own, found, strict=True):
                yield paths[trial.search].add(self._unless_copy(end, point), settled)

        positions = solve_endpoints([end.search for end in ends], at)
        values = [end.limit for end in ends]
        checks = []
        for i, (end, path, position) in enumerate(zip(ends, paths, positions, strict=True)):
            if position is None:
                continue
            value = self._value_at(end, position)
            far = end.side * value > _FAR * self._usual_sizes[end.place]
            stuck_again = not path.met_goal and searches < _MAX_SEARCHES
            computable = self._is_computable(path.inside[-1].theta)
            if (far and stuck_again) or (not computable and (far or self._has_levelled(path))):
                continue  # it was stopped by rounding, where an end counts as infinite
            if not path.met_goal and self._has_vanished(end.place, end.side, value):
                values[i] = 0.0
                continue
            values[i] = self._unless_cut_short(path, value, end.limit)
            if not path.met_goal:
                past = max(position * (1 + _PAST_JUMP), path.outside_at)
                checks.append((i, past, np.array([path.inside[-1].theta, *end.elsewhere])))
            elif len(end.elsewhere):
                checks.append((i, position, end.elsewhere))
        again = {}
        checked = self._points([ends[i] for i, _, _ in checks], [c[1] for c in checks], [c[2] for c in checks])
        for (i, _, _), (point, _) in zip(checks, checked, strict=True):
            end = ends[i]
            if point.root < end.search.goal - _ROOT_MARGIN:
                levelled = self._has_levelled(paths[i])
                values[i] = end.limit if levelled else np.nan
                further = self._end(end.place, end.side, end.search.goal, point.theta, point.drop)
                again[i] = further._replace(optima=end.optima, elsewhere=end.elsewhere, levelled_before=levelled)
        if again and searches > 1:
            for i, value in zip(again, self._solve(list(again.values()), searches - 1), strict=True):
                values[i] = value
        return values

    def _unless_copy(self, end: _End, point: ProfilePoint) -> ProfilePoint:
        """A step that finds a far better fit than it should may have leapt to a relabelling, and so is outside."""
        goal, plain = end.search.goal, self.space.linear.all() or self.knots or self.context.marginal
        if plain or point.root > goal / 2 or point.position < end.search.first:
            return point
        (copied,) = on_copies(self.context, self.objective, self.space, self.estimate, point.theta[None])
        return point._replace(drop=2 * goal**2) if copied else point

    def _has_vanished(self, place: int, side: int, value: float) -> bool:
        """Whether a linear parameter, which does not move by ratios, is as near 0 as makes no difference."""
        space = self.space
        if space.linear.all() or not space.linear[place] or space.transformed[place] or side * value > 0:
            return False
        near = min(_AS_ZERO * space.scale[place], abs(MIRRORED * self.estimate.theta[place]))
        return bool(abs(value) < near and space.floor[place] <= 0 <= space.ceiling[place])

    def _value_at(self, end: _End, position: float) -> float:
        origin = end.search.inner.theta
        direction = end.side * np.sign(self.space.units(origin)[0][end.place])
        moved = self.space.move(origin, np.full(len(origin), direction * position))
        return float(np.clip(moved, *self.space.box)[end.place])

    def _points(
        self, ends: Sequence[_End], positions: Sequence[float], nears: Sequence[Floats]
    ) -> Iterator[tuple[ProfilePoint, bool]]:
        """A point on each end's profile, the best from each of its `nears`, and whether its maximisation finished."""
        starts = [
            self._starts_given(end.place, np.array([self._value_at(end, position)]), near)
            for end, position, near in zip(ends, positions, nears, strict=True)
        ]
        if not starts:
            return
        owners = np.repeat(np.arange(len(ends)), list(map(len, starts)))
        optima = self._maximise(np.array([end.place for end in ends])[owners], np.concatenate(starts))
        for i, (end, position) in enumerate(zip(ends, positions, strict=True)):
            own = optima.take(owners == i)
            if self.context.marginal and own.value.max() == -np.inf:
                # It had only one start, in which the others may have followed it too far.
                plain = np.where(np.arange(own.theta.shape[1]) == end.place, own.theta, nears[i])
                own = self._maximise(np.full(len(plain), end.place), plain)
            (theta,), (log_density,), (settled,) = self._best_of(own, end.place, end.search.goal)
            yield ProfilePoint(position, self.estimate.log_density - log_density, position, theta), settled

    @cached_property
    def _rivals(self) -> list[tuple[Floats, float]]:
        return [(theta, self.objective.value(theta[None])[0]) for theta in self.estimate.rivals]

    def _uses_sweeps(self, places: Iterable[int]) -> bool:
        """With several knots, any parameter may do better with one moved. On a dear fit only the knots get that."""
        structure = self.context.search.structure
        placing = bool(structure.sliding[list(places)].any())
        return len(structure.slides) > 1 and (placing or not (self.context.is_dear or self.context.marginal))

    def _promising(self, points: Floats, values: Floats, error: float, goal: float) -> Floats:
        """Of some inside the region, the one with the greatest value, and those with most room to raise theirs."""
        if not len(points):
            return points
        room = np.sqrt(2 * np.maximum(self.objective.value(points) - self._cutoff(goal), 0))
        reaches = np.nan_to_num(values + np.array([[0], [0.5], [1], [2]]) * error * room, nan=-np.inf)
        return points.take(np.unique(reaches.argmax(axis=1)), axis=0)

    def _with_neighbours_moved(self, places: list[int]) -> list[Floats]:
        """More starts for checking a knot's end, since a jagged likelihood may leave the next knot in a wrong place."""
        moved = [(self._far.best_by_stretch(other), other.weights) for other in self._order.neighbours(places)]
        return [_spread_over(points, points @ weights) for points, weights in moved]

    def _ends(self, place: int, goal: float) -> Iterator[_End]:
        """Other points that are nearly as high belong inside, so the search for each end starts from the outermost."""
        top, knot = self.estimate.log_density, place in self.knots
        points = [(self.estimate.theta, top), *self._rivals]
        swept = self._uses_sweeps([place])
        if knot and not swept:
            points += zip(*self._across_knot(place), strict=True)
        inside = [(theta, log_density) for theta, log_density in points if log_density >= self._cutoff(goal)]
        optima = [theta for theta, _ in inside if len(inside) > 1 and not knot]
        elsewhere = self._far.inside([place], self._cutoff(goal))
        elsewhere = _spread_over(elsewhere, elsewhere[:, place])
        if swept:
            moved = self._far.knots_moved.theta[self._far.knots_moved.value > self._cutoff(goal)]
            error = float(np.linalg.norm(self.estimate.covariance_factor[place]))
            promising = [self._promising(moved, side * moved[:, place], error, goal) for side in (-1, 1)]
            elsewhere = np.vstack([elsewhere, *promising])
        inside += zip(elsewhere, self.objective.value(elsewhere) if len(elsewhere) else [], strict=True)
        elsewhere = np.vstack([elsewhere, *self._with_neighbours_moved([place] if knot else [])])
        if len(elsewhere):  # a search that starts from one of those may not get as far as one from the top would
            elsewhere = np.vstack([elsewhere, self._order.theta])
        for side in (-1, 1):
            origin, log_density = inside[np.argmax([side * theta[place] for theta, _ in inside])]
            yield self._end(place, side, goal, origin, top - log_density)._replace(optima=optima, elsewhere=elsewhere)

    def _end(self, place: int, side: int, goal: float, origin: Floats, drop: float) -> _End:
        """Search outwards, by a first step that the standard error suggests. A limit is the end if none is met."""
        estimate, space, knot = self.estimate, self.space, place in self.knots
        diagnosis, (floor, ceiling) = estimate.diagnoses.get(self.layout.names[place]), space.box
        bound, natural = (floor[place], space.low[place]) if side < 0 else (ceiling[place], space.high[place])
        error = float(np.linalg.norm(estimate.covariance_factor[place] / space.units(estimate.theta)[0][place]))
        vague = diagnosis == "unbounded" or error > _FAR_SCALES
        separated = vague and "unbounded" in estimate.diagnoses.values() and space.linear[place]
        separated = separated and not space.transformed[place]
        unit, first = space.units(origin)[0][place], goal * error if error and diagnosis is None else 1.0
        limit = bound if bound in (space.floor[place], space.ceiling[place]) else natural
        vanished = self._has_vanished(place, side, origin[place])
        if vanished or (space.fixed_sign[place] and side * origin[place] < 0 < side * limit):
            limit = 0.0  # were the other side of 0 inside the interval, the search would have started there
        if knot:
            first = min(first, (ceiling[place] - floor[place]) / 40 / abs(unit))
            limit = natural if limit in self.context.search.structure.knots[place][[0, -1]] else limit
        if diagnosis == "limit" and origin[place] == estimate.theta[place]:
            first = abs(space.step(origin, self.context.search.starts.default()[0])[place])
        elif space.transformed[place] and not space.fixed_sign[place]:
            first = min(first, 3)
        room = abs(space.step(origin, np.full(len(origin), bound))[place])
        farthest = min(room, _FAR_LOG if space.transformed[place] else _FAR)
        if separated:
            first, farthest = 1.0, min(room, (abs(origin[place]) + _FAR_SCALES * space.scale[place]) / unit)
        if separated and diagnosis == "unbounded" and side * origin[place] > _RUN_OFF * space.scale[place]:
            farthest = 0
        if vanished:
            farthest = 0
        if diagnosis == "reference":
            farthest, limit = 0, origin[place]
        stride = _STRIDE if diagnosis == "limit" else np.inf
        plateau = _PLATEAU if diagnosis is None and space.transformed[place] and not knot else np.inf
        start, slack = ProfilePoint(0, drop, 0, origin), self._slack * (not knot)
        search = EndSearch(start, first, farthest, goal, stride, plateau, slack)
        if self.context.marginal and not self._may_jump:  # any jump is a failure, which is not worth placing exactly
            search = search._replace(resolution=_PAST_JUMP)
        return _End(place, side, search, float(limit), [], np.zeros((0, len(origin))))

    def _of_definition(self, node: Node, goal: float) -> tuple[float, float]:
        """With one parameter, its range over that one's interval. With more, a penalty holds it at each value."""
        if len(node.unknowns) < 2:
            theta = np.tile(self.estimate.theta, (203, 1))
            for place in self._places(node).values():
                ((low, high),) = self._of_parameters({place: goal})
                theta[:-1, place] = [low, high, *np.linspace(max(low, -1e300), min(high, 1e300), 200)]
            return float(np.nanmin(self._value(node, theta))), float(np.nanmax(self._value(node, theta)))
        top, error = self._top(node)

        elsewhere = self._far.inside(self._places(node).values(), self._cutoff(goal))
        elsewhere = _spread_over(elsewhere, self._value(node, elsewhere))
        low, high = (self._definition_end(node, top, step, goal, elsewhere) for step in (-error, error))
        return 0.0 if abs(low) < _ROUNDING * min(high, abs(top.value) + _NEAR * error) else low, high

    def _definition_end(self, node: Node, start: ProfilePoint, step: float, goal: float, elsewhere: Floats) -> float:
        """Searched for again from any point that shows it to have stopped short, as a parameter's is."""
        placing = [place for place in self._places(node).values() if self.context.search.structure.sliding[place]]
        if placing:
            moved = self._far.outermost(lambda theta: step * self._value(node, theta), self._cutoff(goal))
            beyond = self._value(node, self._far.beyond_data(moved, self._cutoff(goal)))
            if ((beyond - start.value) / step > _FAR).any():
                return step * np.inf
            promising = self._promising(moved, np.sign(step) * self._value(node, moved), abs(step), goal)
            elsewhere = np.vstack([elsewhere, promising])
        if len(elsewhere):
            elsewhere = np.vstack([elsewhere, start.theta])
        inside, centre = np.array([start.theta, *elsewhere]), start.value
        theta = inside[np.argmax(np.nan_to_num(step * self._value(node, inside), nan=-np.inf))]
        if not np.array_equal(theta, start.theta):
            drop = self.estimate.log_density - self.objective.value(theta[None])[0]
            start = ProfilePoint(0, drop, float(self._value(node, theta)), theta)
        elsewhere = np.vstack([elsewhere, *self._with_neighbours_moved(placing)])
        for _ in range(_MAX_SEARCHES):
            value, path = self._definition_path(node, start, step, goal)
            if value is None:
                # One that the spring cannot draw further is at the end of its range, as a share of variance is at 0.
                reached = [point.value for point in path.inside[-3:]]
                stalled = np.ptp(reached) < _STALLED * abs(step) and abs(reached[-1] - centre) < _FAR * abs(step)
                return reached[-1] if stalled else step * np.inf
            if abs(value - centre) > _FAR * abs(step):
                return step * np.inf
            if path.met_goal and not len(elsewhere):
                return value
            position = (value - start.value) / step * (1 + _PAST_JUMP)
            nears = elsewhere if path.met_goal else np.array([path.inside[-1].theta, *elsewhere])
            point, _ = self._held_at(node, start.value, step, position, nears, goal)
            further = (point.value - value) / step > _STALLED
            # At the end of its range the goal is met with no drop, and no point is higher.
            higher = path.met_goal and self.objective.value(path.last.theta[None])[0] < self._cutoff(
                goal - _ROOT_MARGIN
            )
            if not (point.root < goal - _ROOT_MARGIN and (further or higher)):
                return self._unless_cut_short(path, value, step * np.inf)
            start = point._replace(position=0)
        return step * np.inf if self._has_levelled(path) else np.nan

    def _definition_path(self, node: Node, start: ProfilePoint, step: float, goal: float) -> tuple[float | None, _Path]:
        path = _Path(start, goal)

        def at(trials: list[Trial]) -> list[ProfilePoint]:
            ((_, position, near),) = trials
            point, settled = self._held_at(node, start.value, step, position, near[None], goal)
            lag = position - (point.value - start.value) / step
            if lag > 1 and position < _NEAR and point.root < goal:  # only the end of its range resists so
                point = point._replace(drop=goal**2 / 2)
            return [path.add(point, settled)]

        (value,) = solve_endpoints([EndSearch(start, goal, _FAR, goal, slack=self._slack)], at)
        return value, path

    def _definition_curve(self, node: Node) -> tuple[Floats, Floats]:
        """Outwards from the estimate, each point starting from the last."""
        (top, error), root = self._top(node), critical_root(_CURVE_LEVEL)
        points = [top]
        for side, end in zip((-1, 1), self._of_definition(node, root), strict=True):
            reach, point = abs(end - top.value) / error if np.isfinite(end) else 2 * root, top
            for position in np.linspace(0, reach, self._curve_points // 2 + 1)[1:]:
                point, _ = self._held_at(node, top.value, side * error, position, point.theta[None], root)
                points.append(point)
        thetas = np.array([*(point.theta for point in points), *self.estimate.rivals])
        return self._value(node, thetas), self.objective.value(thetas)

    def _places(self, node: Node) -> dict[Node, int]:
        return {parameter: self.layout.places[parameter.label] for parameter in node.unknowns}

    def _value(self, node: Node, theta: Floats) -> Floats:
        return np.asarray(evaluate(node, {parameter: theta[..., i] for parameter, i in self._places(node).items()}))

    def _off_limits(self, node: Node, theta: Floats) -> Floats:
        """With a usual value for each of a definition's parameters whose estimate is at a limit."""
        resting = [i for by, i in self._places(node).items() if self.estimate.diagnoses.get(by.label) == "limit"]
        moved = theta.copy()
        moved[resting] = self.context.search.starts.default()[0, resting] if resting else []
        return moved

    def _top(self, node: Node) -> tuple[ProfilePoint, float]:
        """A definition at the estimate, and its standard error, or where it has none, some step of its own size."""
        theta = self.estimate.theta
        slopes, centre = np.zeros(len(theta)), float(self._value(node, theta))
        for parameter, place in self._places(node).items():
            slopes[place] = self._value(derivative(node, parameter), theta)
        error = float(np.linalg.norm(slopes @ self.estimate.covariance_factor))
        change = abs(float(self._value(node, self._off_limits(node, theta))) - centre)
        error = max(error, change / 10) if np.isfinite(change) else error
        return ProfilePoint(0, 0, centre, theta), error if error > 1e-9 * abs(centre) else abs(centre) / 10 or 1.0

    def _held_at(
        self, node: Node, centre: float, step: float, position: float, nears: Floats, goal: float
    ) -> tuple[ProfilePoint, bool]:
        """The top of the objective plus a tight spring on the definition, which is a point on its profile; and whether
        its maximisation finished."""
        aim = {_TARGET: np.array([centre + position * step]), _WIDTH: np.array([abs(step) / _SPRING])}
        spring = TermSum([Term.of(Normal(_TARGET, _WIDTH), (node,), self._places(node) | aim, 1)])
        held = ObjectiveSum(self.objective, spring)
        # A spring cannot draw a parameter off a limit, where its log has no slope.
        starts = np.unique([*nears, *(self._off_limits(node, near) for near in nears)], axis=0)
        steps = 3 * (self._max_steps if position < _NEAR else _MAX_STEPS)  # a spring makes a narrow valley

        def best_from(starts: Floats) -> Optima:
            optima = maximise(held, self.space, starts, tolerance=self.tolerance, max_steps=steps)
            in_order = [self._order.keeps(theta) for theta in optima.theta]
            best = optima.take(np.where(in_order, optima.value, -np.inf).argmax(axis=0, keepdims=True))
            return best._replace(value=best.value + np.log(aim[_WIDTH] * np.sqrt(2 * np.pi)))  # a slack spring adds 0

        best = best_from(starts)
        drop = self.estimate.log_density - self.objective.value(best.theta)[0]
        if not best.converged[0] and drop > (goal - _ROOT_MARGIN) ** 2 / 2:
            best = self._finished(best, best_from, goal)
            drop = self.estimate.log_density - self.objective.value(best.theta)[0]
        point = ProfilePoint(position, drop, float(self._value(node, best.theta[0])), best.theta[0])
        if not self._order.keeps(point.theta):
            return point._replace(drop=max(drop, 2 * goal**2)), True
        return point, bool(best.converged[0])


def _ends_level(points: Sequence[ProfilePoint]) -> bool:
    """Over the last half of the way. A stretch shorter than one step must be so much the more level."""
    earlier = [point for point in points[:-1] if point.position <= points[-1].position / 2]
    if not earlier:
        return False
    return points[-1].drop - earlier[-1].drop < _LEVEL * min(points[-1].position - earlier[-1].position, 1)


def _spread_over(points: Floats, values: Floats, most: int = _MAX_STARTS) -> Floats:
    """A few of the points, evenly by rank from the one of the least value to that of the greatest."""
    ranks = np.linspace(0, len(points) - 1, min(len(points), most)).round().astype(np.intp)
    return points[np.argsort(values)[ranks]]


def _raised(values: Floats, heights: Floats, others: Floats, theirs: Floats) -> tuple[Floats, Floats]:
    """A curve with each of its points replaced by any higher one that lies nearest to it."""
    order = np.argsort(values)
    order = order[np.isfinite(values[order])]
    values, heights = values[order], heights[order]
    middles = (values[:-1] + values[1:]) / 2
    for i in np.flatnonzero(np.isfinite(others)).tolist():
        nearest = np.searchsorted(middles, others[i])
        if theirs[i] > heights[nearest]:
            values[nearest], heights[nearest] = others[i], theirs[i]
    return values, heights


def _upper_envelope(values: Floats, heights: Floats) -> Floats:
    """For a path that may double back, as that of b^2 does, the greatest height of any segment over each value."""
    ahead, lengths = values[:, None] - values[:-1], np.diff(values)
    shares = np.divide(ahead, lengths, out=np.full(ahead.shape, -1.0), where=lengths != 0)
    lines = np.where((shares >= 0) & (shares <= 1), heights[:-1] + shares * np.diff(heights), -np.inf)
    return np.asarray(np.maximum(heights, lines.max(axis=1, initial=-np.inf)))
