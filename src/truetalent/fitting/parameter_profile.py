"""A parameter's profile interval: where each maximisation starts, given its limits, knots and rival optima."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.fitting.far_points import MIRRORED
from truetalent.fitting.likelihood_region import (
    FAR,
    MAX_SEARCHES,
    PAST_JUMP,
    ROOT_MARGIN,
    LikelihoodRegion,
    ProfilePath,
    spread_over,
)
from truetalent.fitting.relabelling import on_copies
from truetalent.model.objective import TermSum
from truetalent.optimize.endpoints import EndSearch, ProfilePoint, Trial, solve_endpoints
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.nonsmooth import maximise_nonsmooth

_FAR_LOG = 700  # steps past which the end of a log or a logit is infinite, since exp() would overflow
_FAR_SCALES = 30  # the same for a parameter that separates the outcomes; past it the others cannot keep up
_RUN_OFF = 5  # scales from 0, past which an unbounded parameter's sign says which way it was going
_PLATEAU = 5.0  # logs without change, after which a spread is as good as at its limit, and further out is only rounding
_VAGUE = 2.0  # a standard error of a log or logit, past which the limit is well within reach
_STRIDE = 2.5  # the longest step in from a limit, where the profile is flat and a secant says nothing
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


class ParameterProfiles:
    def __init__(self, region: LikelihoodRegion) -> None:
        self.region, self.context, self.estimate = region, region.context, region.estimate
        self.objective, self.space, self.layout = region.objective, region.space, region.context.problem.layout
        self.knots = region.context.search.knots

    def maximise_given(self, place: int, values: Floats, near: Floats) -> tuple[Floats, Floats]:
        """The best parameters and their log densities, with one held at each value, starting from each of `near`."""
        starts = self._starts_given(place, values, near)
        best = self._maximise(np.full(len(starts), place), starts)
        best = best.take(best.value.reshape(len(near), -1).argmax(axis=0) * len(values) + np.arange(len(values)))
        return best.theta, best.value

    def _maximise(self, places: Ints, starts: Floats) -> Optima:
        box = self.region.order.holding(places, starts[np.arange(len(starts)), places])
        return maximise(self.objective, self.space, starts, box, self.region.tolerance, self.region.max_steps)

    def _starts_given(self, place: int, values: Floats, near: Floats) -> Floats:
        """From each of `near`, with one parameter moved to each value."""
        space, plain, held = self.space, np.repeat(near, len(values), axis=0), np.arange(near.shape[1]) == place
        box = self.region.order.holding(np.full(len(plain), place), np.tile(values, len(near)))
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
        return self.region.finished(best, lambda theta: self._maximise(np.array([place]), theta), goal)

    def across_knot(self, place: int) -> tuple[Floats, Floats]:
        return self.maximise_given(place, self.region.far.knot_values(place), self.estimate.theta[None])

    def intervals(self, goals: dict[int, float]) -> list[tuple[float, float]]:
        """The ends are sought together, since a batch of starts costs a small fit little more than one does."""
        ends = [end for place, goal in goals.items() for end in self._ends(place, goal)]
        step = 1 if self.context.is_dear else len(ends) or 1  # where each mode is best found from the one before
        values = [value for i in range(0, len(ends), step) for value in self._solve(ends[i : i + step])]
        return list(zip(values[::2], values[1::2], strict=True))

    def _solve(self, ends: Sequence[_End], searches: int = MAX_SEARCHES) -> list[float]:
        """Each is searched for again from any point that shows it to have stopped short. NaN if that never ends."""
        paths = [ProfilePath(end.search.inner, end.search.goal, end.levelled_before) for end in ends]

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
            far = end.side * value > FAR * self.region.usual_sizes[end.place]
            stuck_again = not path.met_goal and searches < MAX_SEARCHES
            computable = self.region.is_computable(path.inside[-1].theta)
            if (far and stuck_again) or (not computable and (far or self.region.has_levelled(path))):
                continue  # it was stopped by rounding, where an end counts as infinite
            if not path.met_goal and self._has_vanished(end.place, end.side, value):
                values[i] = 0.0
                continue
            values[i] = self.region.unless_cut_short(path, value, end.limit)
            if not path.met_goal:
                past = max(position * (1 + PAST_JUMP), path.outside_at)
                checks.append((i, past, np.array([path.inside[-1].theta, *end.elsewhere])))
            elif len(end.elsewhere):
                checks.append((i, position, end.elsewhere))
        again = {}
        checked = self._points([ends[i] for i, _, _ in checks], [c[1] for c in checks], [c[2] for c in checks])
        for (i, _, _), (point, _) in zip(checks, checked, strict=True):
            end = ends[i]
            if point.root < end.search.goal - ROOT_MARGIN:
                levelled = self.region.has_levelled(paths[i])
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

    def _ends(self, place: int, goal: float) -> Iterator[_End]:
        """Other points that are nearly as high belong inside, so the search for each end starts from the outermost."""
        top, knot = self.estimate.log_density, place in self.knots
        points = [(self.estimate.theta, top), *self._rivals]
        swept = self.region.uses_sweeps([place])
        if knot and not swept:
            points += zip(*self.across_knot(place), strict=True)
        inside = [(theta, log_density) for theta, log_density in points if log_density >= self.region.cutoff(goal)]
        optima = [theta for theta, _ in inside if len(inside) > 1 and not knot]
        elsewhere = self.region.far.inside([place], self.region.cutoff(goal))
        elsewhere = spread_over(elsewhere, elsewhere[:, place])
        if swept:
            moved = self.region.far.knots_moved.theta[self.region.far.knots_moved.value > self.region.cutoff(goal)]
            error = float(np.linalg.norm(self.estimate.covariance_factor[place]))
            promising = [self.region.promising(moved, side * moved[:, place], error, goal) for side in (-1, 1)]
            elsewhere = np.vstack([elsewhere, *promising])
        inside += zip(elsewhere, self.objective.value(elsewhere) if len(elsewhere) else [], strict=True)
        elsewhere = np.vstack([elsewhere, *self.region.with_neighbours_moved([place] if knot else [])])
        if len(elsewhere):  # a search that starts from one of those may not get as far as one from the top would
            elsewhere = np.vstack([elsewhere, self.region.order.theta])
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
        farthest = min(room, _FAR_LOG if space.transformed[place] else FAR)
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
        start, slack = ProfilePoint(0, drop, 0, origin), self.region.slack * (not knot)
        search = EndSearch(start, first, farthest, goal, stride, plateau, slack)
        if (
            self.context.marginal and not self.region.may_jump
        ):  # any jump is a failure, which is not worth placing exactly
            search = search._replace(resolution=PAST_JUMP)
        return _End(place, side, search, float(limit), [], np.zeros((0, len(origin))))
