"""Profile likelihood intervals and curves, by a safeguarded secant search on the root of the likelihood ratio."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from truetalent.arrays import Floats
from truetalent.errors import Error, check_level, unknown
from truetalent.fitting.context import Optimum
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, Node, derivative, leaf
from truetalent.language.program import evaluate
from truetalent.model.objective import ObjectiveSum, TermSum
from truetalent.model.term import Term
from truetalent.optimize import knots as kn
from truetalent.optimize.newton import maximise
from truetalent.optimize.nonsmooth import maximise_nonsmooth

_TARGET, _WIDTH = leaf(COLUMN, "profile target"), leaf(COLUMN, "profile width")


class ProfilePoint(NamedTuple):
    position: float  # how far out it is
    root: float  # the square root of twice the drop in log density, which is close to linear in the position
    value: float
    theta: Floats


def profile_interval(optimum: Optimum, name: str, level: float) -> tuple[float, float]:
    check_level(level)
    problem, goal = optimum.problem, float(ndtri((1 + level) / 2))
    scalars = {key: node for key, node in problem.model.definitions.items() if not node.rowwise}
    if name not in problem.layout.places and name not in scalars:
        raise Error(unknown("parameter", name, [*problem.layout.names, *scalars]))
    with np.errstate(all="ignore"):
        if name not in scalars:
            return _of_parameter(optimum, problem.layout.places[name], goal)
        return _of_definition(optimum, scalars[name], goal)


def maximise_given(optimum: Optimum, place: int, values: Floats, near: Floats) -> tuple[Floats, Floats]:
    """The best parameters and their log densities, with one held at each value, starting from each of `near`."""
    context, estimate, space = optimum.context, optimum.estimate, optimum.space
    plain, held = np.repeat(near, len(values), axis=0), np.arange(near.shape[1]) == place
    floor, ceiling = (np.where(held, np.tile(values, len(near))[:, None], bound) for bound in space.box)
    # The others are expected to follow along the regression line of the estimates.
    local = estimate.covariance_factor / space.units(estimate.theta)[0][:, None]
    line = np.nan_to_num(local @ local[place] / (local[place] @ local[place]))
    starts = np.clip(space.move(plain, np.nan_to_num(space.step(plain, floor)[:, [place]] * line)), floor, ceiling)
    if not context.marginal:  # whose every value is dear
        guesses = [starts, np.clip(plain, floor, ceiling)]
        if not space.linear.all():
            guesses.append(context.search.starts.solve_linear(guesses[1], held)[0])
        log_densities = context.objective.value(np.concatenate(guesses))
        if (
            len(values) == 1 and log_densities.max() == -np.inf
        ):  # beside the edge of the legal region: feel for a way in
            shakes = np.random.default_rng(0).normal(size=(96, *plain.shape)) * np.geomspace(1e-3, 1, 96)[:, None, None]
            guesses = list(np.clip(space.move(plain, shakes), floor, ceiling))
            log_densities = context.objective.value(np.concatenate(guesses))
        starts = np.array(guesses)[log_densities.reshape(len(guesses), -1).argmax(axis=0), np.arange(len(plain))]
    found = maximise(context.objective, space, starts, (floor, ceiling), max(context.tolerance, 1e-6), max_steps=100)
    found = found.take(found.value.reshape(len(near), -1).argmax(axis=0) * len(values) + np.arange(len(values)))
    stalled = len(values) == 1 and found.value[0] > -np.inf and not found.converged[0]
    if stalled and isinstance(context.objective, TermSum) and not context.search.knots:
        pinned = replace(
            space, floor=np.where(held, values, space.floor), ceiling=np.where(held, values, space.ceiling)
        )
        found = maximise_nonsmooth(context.objective.terms, pinned, found)
    return found.theta, found.value


def _of_parameter(optimum: Optimum, place: int, goal: float) -> tuple[float, float]:
    context, estimate = optimum.context, optimum.estimate
    space, theta = context.space, estimate.theta
    diagnosis, (floor, ceiling) = estimate.diagnoses.get(context.problem.layout.names[place]), space.box
    if diagnosis == "reference":
        return float(theta[place]), float(theta[place])
    # Other optima that are nearly as high belong inside, so the search for each end starts from the outermost.
    inside = [
        (theta, estimate.log_density),
        *zip(estimate.rivals, context.objective.value(estimate.rivals), strict=True),
    ]
    optima = np.array([point for point, log_density in inside if log_density >= estimate.log_density - goal**2 / 2])
    if place in context.search.knots:
        inside += zip(*_across_knot(optimum, place), strict=True)
    inside = [
        (point, log_density) for point, log_density in inside if log_density >= estimate.log_density - goal**2 / 2
    ]
    local = float(np.linalg.norm(estimate.covariance_factor[place] / space.units(theta)[0][place]))
    ends = []
    for side, bound, natural in ((-1, floor[place], space.low[place]), (1, ceiling[place], space.high[place])):
        origin, log_density = max(inside, key=lambda pair: side * pair[0][place])
        limit = bound if bound in (space.floor[place], space.ceiling[place]) else natural
        first = goal * local if local and diagnosis is None else 1.0
        if place in context.search.knots:
            first = min(first, (ceiling[place] - floor[place]) / 40 / abs(space.units(origin)[0][place]))
            limit = natural if limit in context.search.structure.knots[place][[0, -1]] else limit
        if diagnosis == "limit":
            first = abs(space.step(origin, context.search.starts.default()[0])[place])
        elif space.transformed[place] and not space.fixed_sign[place]:
            first = min(first, 3)
        direction = side * np.sign(space.units(origin)[0][place])

        def at(position: float, near: Floats, origin: Floats = origin, direction: float = direction) -> ProfilePoint:
            value = space.move(origin, np.full(len(origin), direction * position))[place]
            near = np.vstack([near, optima]) if len(optima) > 1 and place not in context.search.knots else near[None]
            points, log_densities = maximise_given(optimum, place, np.clip([value], floor[place], ceiling[place]), near)
            return ProfilePoint(
                position, _likelihood_root(estimate.log_density - log_densities[0]), float(points[0, place]), points[0]
            )

        farthest = min(
            abs(space.step(origin, np.full(len(origin), bound))[place]), 700 if space.transformed[place] else 1e7
        )
        start = ProfilePoint(0, _likelihood_root(estimate.log_density - log_density), float(origin[place]), origin)
        end = _find_endpoint(at, start, first, farthest, goal, stride=2.5 if diagnosis == "limit" else np.inf)
        ends.append(float(limit) if end is None else end)
    return ends[0], ends[1]


def _likelihood_root(drop: float) -> float:
    return float(np.sqrt(2 * max(drop, 0)))


def _find_endpoint(
    at: Callable[[float, Floats], ProfilePoint],
    inner: ProfilePoint,
    position: float,
    farthest: float,
    goal: float,
    stride: float,
) -> float | None:
    """The value at which the root reaches the goal, by a guarded secant method; None if it never does."""
    outer: ProfilePoint | None = None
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


def _of_definition(optimum: Optimum, node: Node, goal: float) -> tuple[float, float]:
    context, estimate, places = optimum.context, optimum.estimate, optimum.problem.layout.places

    def value(node: Node, theta: Floats) -> Floats:
        return np.asarray(evaluate(node, {unknown: theta[..., places[unknown.label]] for unknown in node.unknowns}))

    used = [places[unknown.label] for unknown in node.unknowns]
    if len(used) < 2:
        theta = np.tile(estimate.theta, (203, 1))
        for place in used:
            low, high = _of_parameter(optimum, place, goal)
            theta[:-1, place] = [low, high, *np.linspace(max(low, -1e300), min(high, 1e300), 200)]
        return float(np.nanmin(value(node, theta))), float(np.nanmax(value(node, theta)))
    slopes = np.zeros(len(places))
    for parameter in node.unknowns:
        slopes[places[parameter.label]] = value(derivative(node, parameter), estimate.theta)
    centre = float(value(node, estimate.theta))
    error = float(np.linalg.norm(slopes @ estimate.covariance_factor))
    if not error > 1e-9 * abs(centre):
        error = abs(centre) / 10 or 1.0
    source = {parameter: places[parameter.label] for parameter in node.unknowns}
    ends = []
    for side in (-1, 1):

        def at(position: float, near: Floats, side: int = side) -> ProfilePoint:
            # The top of the objective plus a tight spring on the definition is a point on its profile.
            aim = {_TARGET: np.array([centre + side * position * error]), _WIDTH: np.array([error / 30])}
            penalty = TermSum([Term.of(Normal(_TARGET, _WIDTH), (node,), source | aim, 1)])
            theta = maximise(
                ObjectiveSum(context.objective, penalty),
                context.space,
                near[None],
                tolerance=max(context.tolerance, 1e-7),
            ).theta
            drop = estimate.log_density - context.objective.value(theta)[0]
            return ProfilePoint(position, _likelihood_root(drop), float(value(node, theta[0])), theta[0])

        end = _find_endpoint(at, ProfilePoint(0, 0, centre, estimate.theta), goal, 1e7, goal, np.inf)
        ends.append(side * np.inf if end is None else end)
    return ends[0], ends[1]


def _across_knot(optimum: Optimum, place: int) -> tuple[Floats, Floats]:
    context = optimum.context
    edges = kn.segment_edges(
        context.search.knots[place], 12 if context.marginal or context.objective.rows > 20_000 else 40
    )
    values = np.sort(np.concatenate([edges, (edges[:-1] + edges[1:]) / 2]))
    return maximise_given(optimum, place, values, optimum.estimate.theta[None])


def profile_curve(optimum: Optimum, name: str) -> tuple[Floats, Floats]:
    """Over a knot's whole range; otherwise a little beyond the 99% interval, and out to any rival."""
    context, estimate, layout = optimum.context, optimum.estimate, optimum.problem.layout
    if name not in layout.places:
        raise Error(unknown("parameter", name, layout.names))
    place = layout.places[name]
    optima = np.concatenate([estimate.theta[None], estimate.rivals])
    with np.errstate(all="ignore"):
        if place in context.search.knots:
            points, log_densities = _across_knot(optimum, place)
        else:
            centre = estimate.theta if estimate.diagnoses.get(name) != "limit" else context.search.starts.default()[0]
            reach = context.space.move(centre, np.array([[-4.0], [4.0]]) + 0 * centre)[:, place]
            ends = np.array(profile_interval(optimum, name, 0.997))
            ends = np.clip(np.where(np.isfinite(ends), ends, np.sort(reach)), *(b[place] for b in context.space.box))
            others = estimate.rivals[:, place]
            values = np.linspace(
                others.min(initial=ends[0]), others.max(initial=ends[1]), 15 if context.marginal else 41
            )
            points, log_densities = maximise_given(optimum, place, values, optima)
    values = np.concatenate([points[:, place], optima[:, place]])
    log_densities = np.concatenate([log_densities, context.objective.value(optima)])
    order = np.argsort(values)
    order = order[np.isfinite(log_densities[order]) & (np.abs(values[order]) < 1e15 * context.space.scale[place])]
    return values[order], log_densities[order]
