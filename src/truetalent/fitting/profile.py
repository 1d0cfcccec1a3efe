"""A fit's profile intervals and curves: where each maximisation starts, given its limits, knots and rival optima."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.fitting.context import LARGE, FitContext
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, PARAMETER, Node, derivative, leaf
from truetalent.language.program import evaluate
from truetalent.model.objective import Objective, ObjectiveSum, TermSum
from truetalent.model.term import Term
from truetalent.optimize.endpoints import SLACK, EndSearch, ProfilePoint, Trial, solve_endpoints
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.knots import segment_edges
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.nonsmooth import maximise_nonsmooth
from truetalent.optimize.profile import critical_root, holding
from truetalent.optimize.space import ParameterSpace

_TARGET, _WIDTH = leaf(COLUMN, "profile target"), leaf(COLUMN, "profile width")
_SPRING = 30  # a definition's standard error, over the sd of the penalty that holds it
_NEAR = 50  # standard errors, within which the maximiser is sure to keep up with a spring
_ROUNDING = 1e-6  # an end that is this share of the other is 0
_FAR, _FAR_LOG = 1e7, 700  # steps past which an end is infinite; for a log or a logit, exp() would overflow
_FAR_SCALES = 30  # the same for a parameter that separates the outcomes; past it the others cannot keep up
_RUN_OFF = 5  # scales from 0, past which an unbounded parameter's sign says which way it was going
_STALLED = 1e-3  # standard errors that a definition may still move, at the end of its range
_PLATEAU = 5.0  # logs without change, after which a spread is as good as at its limit, and further out is only rounding
_VAGUE = 2.0  # a standard error of a log or logit, past which the limit is well within reach
_STRIDE = 2.5  # the longest step in from a limit, where the profile is flat and a secant says nothing
_MAX_STEPS, _ROUGH_STEPS = 100, 25  # at one point of a profile: usually, and with a tolerance such as that
_CURVE_LEVEL = 0.997  # a curve spans this interval, so that the usual ones lie well inside it


class _End(NamedTuple):
    """The search for one end of a parameter's interval. Its positions are steps from where it starts."""

    place: int
    direction: float
    search: EndSearch
    limit: float  # the end, if the search meets none
    optima: list[Floats]  # to maximise from as well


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
        self._max_steps = _ROUGH_STEPS if tolerance else _MAX_STEPS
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
        box = holding(self.space, places, starts[np.arange(len(starts)), places])
        return maximise(self.objective, self.space, starts, box, self.tolerance, self._max_steps)

    def _starts_given(self, place: int, values: Floats, near: Floats) -> Floats:
        """From each of `near`, with one parameter moved to each value."""
        space, plain, held = self.space, np.repeat(near, len(values), axis=0), np.arange(near.shape[1]) == place
        box = holding(space, place, np.tile(values, len(near)))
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

    def _best_of(self, optima: Optima, place: int) -> Optima:
        """The best of some with one parameter held, taken past any kink that has stalled it."""
        best, space = optima.take(optima.value.argmax(axis=0, keepdims=True)), self.space
        if best.converged[0] or best.value[0] == -np.inf or self.knots or not isinstance(self.objective, TermSum):
            return best
        floor, ceiling = np.where(np.arange(len(space.low)) == place, best.theta[0], [space.floor, space.ceiling])
        return maximise_nonsmooth(self.objective.terms, replace(space, floor=floor, ceiling=ceiling), best)

    def _across_knot(self, place: int) -> tuple[Floats, Floats]:
        edges = segment_edges(self.knots[place], 12 if self.context.marginal or self.objective.rows > LARGE else 40)
        values = np.sort(np.concatenate([edges, (edges[:-1] + edges[1:]) / 2]))
        return self._maximise_given(place, values, self.estimate.theta[None])

    def _of_parameters(self, goals: dict[int, float]) -> list[tuple[float, float]]:
        """The ends are sought together, since a batch of starts costs a small fit little more than one does."""
        ends = [end for place, goal in goals.items() for end in self._ends(place, goal)]
        step = 1 if self.context.is_dear else len(ends) or 1  # where each mode is best found from the one before
        values = [value for i in range(0, len(ends), step) for value in self._solve(ends[i : i + step])]
        return list(zip(values[::2], values[1::2], strict=True))

    def _solve(self, ends: Sequence[_End]) -> list[float]:
        def value_at(end: _End, position: float) -> float:
            origin = end.search.inner.theta
            moved = self.space.move(origin, np.full(len(origin), end.direction * position))
            return float(np.clip(moved, *self.space.box)[end.place])

        def at(trials: list[Trial]) -> Iterator[ProfilePoint]:
            own, starts = [ends[trial.search] for trial in trials], []
            for end, (_, position, near) in zip(own, trials, strict=True):
                values = np.array([value_at(end, position)])
                starts.append(self._starts_given(end.place, values, np.array([near, *end.optima])))
            owners = np.repeat(np.arange(len(own)), list(map(len, starts)))
            optima = self._maximise(np.array([end.place for end in own])[owners], np.concatenate(starts))
            for i, (end, (_, position, _)) in enumerate(zip(own, trials, strict=True)):
                (theta,), (log_density,), _ = self._best_of(optima.take(owners == i), end.place)
                yield ProfilePoint(position, self.estimate.log_density - log_density, position, theta)

        found = zip(ends, solve_endpoints([end.search for end in ends], at), strict=True)
        return [end.limit if position is None else value_at(end, position) for end, position in found]

    @cached_property
    def _rivals(self) -> list[tuple[Floats, float]]:
        return [(theta, self.objective.value(theta[None])[0]) for theta in self.estimate.rivals]

    def _ends(self, place: int, goal: float) -> tuple[_End, _End]:
        """Other optima that are nearly as high belong inside, so the search for each end starts from the outermost."""
        estimate, space, knot = self.estimate, self.space, place in self.knots
        diagnosis, (floor, ceiling) = estimate.diagnoses.get(self.layout.names[place]), space.box
        top, cutoff = estimate.log_density, estimate.log_density - goal**2 / 2
        points = [(estimate.theta, top), *self._rivals]
        if knot:
            points += zip(*self._across_knot(place), strict=True)
        inside = [(theta, log_density) for theta, log_density in points if log_density >= cutoff]
        optima = [theta for theta, _ in inside if len(inside) > 1 and not knot]
        error = float(np.linalg.norm(estimate.covariance_factor[place] / space.units(estimate.theta)[0][place]))
        vague = diagnosis == "unbounded" or error > _FAR_SCALES
        separated = vague and "unbounded" in estimate.diagnoses.values() and space.linear[place]
        separated = separated and not space.transformed[place]

        def end(side: int, bound: float, natural: float) -> _End:
            """Search outwards, by a first step that the standard error suggests. A limit is the end if none is met."""
            origin, log_density = max(inside, key=lambda pair: side * pair[0][place])
            unit, first = space.units(origin)[0][place], goal * error if error and diagnosis is None else 1.0
            limit = bound if bound in (space.floor[place], space.ceiling[place]) else natural
            if knot:
                first = min(first, (ceiling[place] - floor[place]) / 40 / abs(unit))
                limit = natural if limit in self.context.search.structure.knots[place][[0, -1]] else limit
            if diagnosis == "limit":
                first = abs(space.step(origin, self.context.search.starts.default()[0])[place])
            elif space.transformed[place] and not space.fixed_sign[place]:
                first = min(first, 3)
            room = abs(space.step(origin, np.full(len(origin), bound))[place])
            farthest = min(room, _FAR_LOG if space.transformed[place] else _FAR)
            if separated:
                first, farthest = 1.0, min(room, (abs(origin[place]) + _FAR_SCALES * space.scale[place]) / unit)
            if separated and diagnosis == "unbounded" and side * origin[place] > _RUN_OFF * space.scale[place]:
                farthest = 0
            if diagnosis == "reference":
                farthest, limit = 0, origin[place]
            stride = _STRIDE if diagnosis == "limit" else np.inf
            plateau = _PLATEAU if diagnosis is None and space.transformed[place] and not knot else np.inf
            start, slack = ProfilePoint(0, top - log_density, 0, origin), self._slack * (not knot)
            search = EndSearch(start, first, farthest, goal, stride, plateau, slack)
            return _End(place, side * np.sign(unit), search, float(limit), optima)

        return end(-1, floor[place], space.low[place]), end(1, ceiling[place], space.high[place])

    def _of_definition(self, node: Node, goal: float) -> tuple[float, float]:
        """With one parameter, its range over that one's interval. With more, a penalty holds it at each value."""
        if len(node.unknowns) < 2:
            theta = np.tile(self.estimate.theta, (203, 1))
            for place in self._places(node).values():
                ((low, high),) = self._of_parameters({place: goal})
                theta[:-1, place] = [low, high, *np.linspace(max(low, -1e300), min(high, 1e300), 200)]
            return float(np.nanmin(self._value(node, theta))), float(np.nanmax(self._value(node, theta)))
        top, error = self._top(node)

        def end(step: float) -> float:
            reached = [top.value]

            def at(trials: list[Trial]) -> list[ProfilePoint]:
                ((_, position, near),) = trials
                point = self._held_at(node, top.value, step, position, near)
                reached.append(point.value)
                lag = position - (point.value - top.value) / step
                if lag > 1 and position < _NEAR and point.root < goal:  # only the end of its range resists so
                    return [point._replace(drop=goal**2 / 2)]
                return [point]

            (value,) = solve_endpoints([EndSearch(top, goal, _FAR, goal, slack=self._slack)], at)
            if value is not None:
                return value
            # One that the spring cannot draw further is at the end of its range, as a share of variance is at 0.
            return reached[-1] if np.ptp(reached[-3:]) < _STALLED * error else step * np.inf

        low, high = end(-error), end(error)
        return 0.0 if abs(low) < _ROUNDING * high < np.inf else low, high

    def _definition_curve(self, node: Node) -> tuple[Floats, Floats]:
        """Outwards from the estimate, each point starting from the last."""
        (top, error), root = self._top(node), critical_root(_CURVE_LEVEL)
        points = [top]
        for side, end in zip((-1, 1), self._of_definition(node, root), strict=True):
            reach, point = abs(end - top.value) / error if np.isfinite(end) else 2 * root, top
            for position in np.linspace(0, reach, self._curve_points // 2 + 1)[1:]:
                points.append(point := self._held_at(node, top.value, side * error, position, point.theta))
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

    def _held_at(self, node: Node, centre: float, step: float, position: float, near: Floats) -> ProfilePoint:
        """The top of the objective plus a tight spring on the definition, which is a point on its profile."""
        aim = {_TARGET: np.array([centre + position * step]), _WIDTH: np.array([abs(step) / _SPRING])}
        spring = TermSum([Term.of(Normal(_TARGET, _WIDTH), (node,), self._places(node) | aim, 1)])
        held = ObjectiveSum(self.objective, spring)
        inside = self._off_limits(
            node, near
        )  # a spring cannot draw a parameter off a limit, where its log has no slope
        starts = np.unique([near, inside], axis=0)
        steps = 3 * (self._max_steps if position < _NEAR else _MAX_STEPS)  # a spring makes a narrow valley
        optima = maximise(held, self.space, starts, tolerance=self.tolerance, max_steps=steps)
        theta = optima.theta[[optima.value.argmax()]]
        drop = self.estimate.log_density - self.objective.value(theta)[0]
        return ProfilePoint(position, drop, float(self._value(node, theta[0])), theta[0])


def _upper_envelope(values: Floats, heights: Floats) -> Floats:
    """For a path that may double back, as that of b^2 does, the greatest height of any segment over each value."""
    ahead, lengths = values[:, None] - values[:-1], np.diff(values)
    shares = np.divide(ahead, lengths, out=np.full(ahead.shape, -1.0), where=lengths != 0)
    lines = np.where((shares >= 0) & (shares <= 1), heights[:-1] + shares * np.diff(heights), -np.inf)
    return np.asarray(np.maximum(heights, lines.max(axis=1, initial=-np.inf)))
