"""Profile likelihood: how high the fit can get with one quantity held at each value."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri

from truetalent.arrays import Floats
from truetalent.engine.fitting import knots as kn
from truetalent.engine.fitting.corners import slide
from truetalent.engine.fitting.newton import climb
from truetalent.engine.objective import Objective, Total
from truetalent.engine.term import Term
from truetalent.errors import Error, check_level, unknown
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, Node, derivative, leaf
from truetalent.language.program import evaluate

if TYPE_CHECKING:
    from truetalent.engine.fitting.solve import Solution

_TARGET, _WIDTH = leaf(COLUMN, "profile target"), leaf(COLUMN, "profile width")


class Point(NamedTuple):
    position: float  # how far out it is
    root: float  # the square root of twice the drop in height, which is close to linear in the position
    value: float
    theta: Floats


def interval(solution: "Solution", name: str, level: float) -> tuple[float, float]:
    check_level(level)
    problem, goal = solution.problem, float(ndtri((1 + level) / 2))
    scalars = {key: node for key, node in problem.model.definitions.items() if not node.rowwise}
    if name not in problem.layout.places and name not in scalars:
        raise Error(unknown("parameter", name, [*problem.layout.names, *scalars]))
    with np.errstate(all="ignore"):
        if name not in scalars:
            return _of_parameter(solution, problem.layout.places[name], goal)
        return _of_definition(solution, scalars[name], goal)


def held_at(solution: "Solution", place: int, values: Floats, near: Floats) -> tuple[Floats, Floats]:
    """The best parameters and their heights, with one parameter held at each value, climbing from each of `near`."""
    land, estimate, space = solution.landscape, solution.estimate, solution.space
    plain, held = np.repeat(near, len(values), axis=0), np.arange(near.shape[1]) == place
    floor, ceiling = (np.where(held, np.tile(values, len(near))[:, None], bound) for bound in space.box)
    # The others are expected to follow along the regression line of the estimates.
    local = estimate.spread / space.units(estimate.theta)[0][:, None]
    line = np.nan_to_num(local @ local[place] / (local[place] @ local[place]))
    starts = np.clip(space.move(plain, np.nan_to_num(space.step(plain, floor)[:, [place]] * line)), floor, ceiling)
    if not land.marginal:  # whose every value is dear
        guesses = [starts, np.clip(plain, floor, ceiling)]
        if not space.linear.all():
            guesses.append(land.search.starts.completed(guesses[1], held)[0])
        heights = land.surface.value(np.concatenate(guesses))
        if len(values) == 1 and heights.max() == -np.inf:  # beside the edge of the legal region: feel for a way in
            shakes = np.random.default_rng(0).normal(size=(96, *plain.shape)) * np.geomspace(1e-3, 1, 96)[:, None, None]
            guesses = list(np.clip(space.move(plain, shakes), floor, ceiling))
            heights = land.surface.value(np.concatenate(guesses))
        starts = np.array(guesses)[heights.reshape(len(guesses), -1).argmax(axis=0), np.arange(len(plain))]
    found = climb(land.surface, space, starts, (floor, ceiling), max(land.tolerance, 1e-6), most=100)
    found = found.take(found.value.reshape(len(near), -1).argmax(axis=0) * len(values) + np.arange(len(values)))
    stalled = len(values) == 1 and found.value[0] > -np.inf and not found.settled[0]
    if stalled and isinstance(land.surface, Objective) and not land.search.knots:
        pinned = replace(
            space, floor=np.where(held, values, space.floor), ceiling=np.where(held, values, space.ceiling)
        )
        found = slide(land.surface.terms, pinned, found)
    return found.theta, found.value


def _of_parameter(solution: "Solution", place: int, goal: float) -> tuple[float, float]:
    land, estimate = solution.landscape, solution.estimate
    space, theta = land.space, estimate.theta
    doubt, (floor, ceiling) = estimate.doubts.get(land.problem.layout.names[place]), space.box
    if doubt == "reference":
        return float(theta[place]), float(theta[place])
    # Other optima that are nearly as high belong inside, so the search for each end starts from the outermost.
    inside = [(theta, estimate.height), *zip(estimate.rivals, land.surface.value(estimate.rivals), strict=True)]
    optima = np.array([point for point, height in inside if height >= estimate.height - goal**2 / 2])
    if place in land.search.knots:
        inside += zip(*_across_knot(solution, place), strict=True)
    inside = [(point, height) for point, height in inside if height >= estimate.height - goal**2 / 2]
    local = float(np.linalg.norm(estimate.spread[place] / space.units(theta)[0][place]))
    ends = []
    for side, bound, natural in ((-1, floor[place], space.low[place]), (1, ceiling[place], space.high[place])):
        origin, height = max(inside, key=lambda pair: side * pair[0][place])
        limit = bound if bound in (space.floor[place], space.ceiling[place]) else natural
        first = goal * local if local and doubt is None else 1.0
        if place in land.search.knots:
            first = min(first, (ceiling[place] - floor[place]) / 40 / abs(space.units(origin)[0][place]))
            limit = natural if limit in land.search.roles.knots[place][[0, -1]] else limit
        if doubt == "limit":
            first = abs(space.step(origin, land.search.starts.plain()[0])[place])
        elif space.curved[place] and not space.signed[place]:
            first = min(first, 3)
        direction = side * np.sign(space.units(origin)[0][place])

        def at(position: float, near: Floats, origin: Floats = origin, direction: float = direction) -> Point:
            value = space.move(origin, np.full(len(origin), direction * position))[place]
            near = np.vstack([near, optima]) if len(optima) > 1 and place not in land.search.knots else near[None]
            points, heights = held_at(solution, place, np.clip([value], floor[place], ceiling[place]), near)
            return Point(position, _root(estimate.height - heights[0]), float(points[0, place]), points[0])

        farthest = min(abs(space.step(origin, np.full(len(origin), bound))[place]), 700 if space.curved[place] else 1e7)
        start = Point(0, _root(estimate.height - height), float(origin[place]), origin)
        end = _cross(at, start, first, farthest, goal, stride=2.5 if doubt == "limit" else np.inf)
        ends.append(float(limit) if end is None else end)
    return ends[0], ends[1]


def _root(drop: float) -> float:
    return float(np.sqrt(2 * max(drop, 0)))


def _cross(
    at: Callable[[float, Floats], Point], inner: Point, position: float, farthest: float, goal: float, stride: float
) -> float | None:
    """The value at which the root reaches the goal, by a guarded secant method; None if it never does."""
    outer: Point | None = None
    last = inner
    for _ in range(60):
        if inner.position >= farthest * (1 - 1e-9):
            return None
        point = at(min(position, farthest), inner.theta)
        inner, outer = (point, outer) if point.root < goal else (inner, point)
        share = (goal - point.root) / (last.root - point.root) if last.root != point.root else np.nan
        if abs(point.root - goal) < 1e-3 and np.isfinite(share):
            return point.value + share * (last.value - point.value) if abs(share) < 1 else point.value
        position, last = point.position + share * (last.position - point.position), point
        if outer is None:
            ahead = position > inner.position
            position = min(position if ahead else np.inf, 4 * inner.position, inner.position + 2 * stride)
        elif outer.position - inner.position < 1e-7 * outer.position:
            break
        else:
            if not inner.position < position < outer.position:
                position = (inner.position + outer.position) / 2
            position = max(position, outer.position - stride)
    return inner.value


def _of_definition(solution: "Solution", node: Node, goal: float) -> tuple[float, float]:
    land, estimate, places = solution.landscape, solution.estimate, solution.problem.layout.places

    def value(node: Node, theta: Floats) -> Floats:
        return np.asarray(evaluate(node, {unknown: theta[..., places[unknown.label]] for unknown in node.unknowns}))

    used = [places[unknown.label] for unknown in node.unknowns]
    if len(used) < 2:
        theta = np.tile(estimate.theta, (203, 1))
        for place in used:
            low, high = _of_parameter(solution, place, goal)
            theta[:-1, place] = [low, high, *np.linspace(max(low, -1e300), min(high, 1e300), 200)]
        return float(np.nanmin(value(node, theta))), float(np.nanmax(value(node, theta)))
    slopes = np.zeros(len(places))
    for parameter in node.unknowns:
        slopes[places[parameter.label]] = value(derivative(node, parameter), estimate.theta)
    centre = float(value(node, estimate.theta))
    error = float(np.linalg.norm(slopes @ estimate.spread))
    if not error > 1e-9 * abs(centre):
        error = abs(centre) / 10 or 1.0
    source = {parameter: places[parameter.label] for parameter in node.unknowns}
    ends = []
    for side in (-1, 1):

        def at(position: float, near: Floats, side: int = side) -> Point:
            # The top of the surface plus a tight spring on the definition is a point on its profile.
            aim = {_TARGET: np.array([centre + side * position * error]), _WIDTH: np.array([error / 30])}
            spring = Objective([Term.of(Normal(_TARGET, _WIDTH), (node,), source | aim, 1)])
            theta = climb(
                Total(land.surface, spring), land.space, near[None], tolerance=max(land.tolerance, 1e-7)
            ).theta
            drop = estimate.height - land.surface.value(theta)[0]
            return Point(position, _root(drop), float(value(node, theta[0])), theta[0])

        end = _cross(at, Point(0, 0, centre, estimate.theta), goal, 1e7, goal, np.inf)
        ends.append(side * np.inf if end is None else end)
    return ends[0], ends[1]


def _across_knot(solution: "Solution", place: int) -> tuple[Floats, Floats]:
    land = solution.landscape
    edges = kn.cells(land.search.knots[place], 12 if land.marginal or land.surface.rows > 20_000 else 40)
    values = np.sort(np.concatenate([edges, (edges[:-1] + edges[1:]) / 2]))
    return held_at(solution, place, values, solution.estimate.theta[None])


def curve(solution: "Solution", name: str) -> tuple[Floats, Floats]:
    """Over a knot's whole range; otherwise a little beyond the 99% interval, and out to any rival."""
    land, estimate, layout = solution.landscape, solution.estimate, solution.problem.layout
    if name not in layout.places:
        raise Error(unknown("parameter", name, layout.names))
    place = layout.places[name]
    optima = np.concatenate([estimate.theta[None], estimate.rivals])
    with np.errstate(all="ignore"):
        if place in land.search.knots:
            points, heights = _across_knot(solution, place)
        else:
            centre = estimate.theta if estimate.doubts.get(name) != "limit" else land.search.starts.plain()[0]
            reach = land.space.move(centre, np.array([[-4.0], [4.0]]) + 0 * centre)[:, place]
            ends = np.array(interval(solution, name, 0.997))
            ends = np.clip(np.where(np.isfinite(ends), ends, np.sort(reach)), *(b[place] for b in land.space.box))
            others = estimate.rivals[:, place]
            values = np.linspace(others.min(initial=ends[0]), others.max(initial=ends[1]), 15 if land.marginal else 41)
            points, heights = held_at(solution, place, values, optima)
    values = np.concatenate([points[:, place], optima[:, place]])
    heights = np.concatenate([heights, land.surface.value(optima)])
    order = np.argsort(values)
    order = order[np.isfinite(heights[order]) & (np.abs(values[order]) < 1e15 * land.space.scale[place])]
    return values[order], heights[order]
