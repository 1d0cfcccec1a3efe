"""Maximise over a knot (change point). The objective is smooth between data values, so each gap is searched."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.model.objective import Objective
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.structure import Slide

_NEAR_GAPS = 15  # between data values, on each side of a step
_STRETCHES, _COARSE_STRETCHES = 40, 12  # into which a knot's whole range is cut
_MAX_ROUNDS = 6

Knots = Mapping[int, Floats]  # by parameter, its bounds and the data values between them


def within_bounds(knots: Knots, space: ParameterSpace) -> Knots:
    floor, ceiling = space.box
    inside = {place: np.unique(np.clip(values, floor[place], ceiling[place])) for place, values in knots.items()}
    return {place: values for place, values in inside.items() if len(values) > 1}


def _margin(low: Floats, high: Floats) -> Floats:
    """Keeps a knot just off the data value, where the slope would belong to the next stretch."""
    return np.asarray(np.minimum(np.maximum(1e-9 * (high - low), 8 * np.spacing(np.abs(high))), (high - low) / 2))


def segment_of(values: Floats, knot: float) -> int:
    return int(np.clip(np.searchsorted(values, knot) - 1, 0, len(values) - 2))


def coinciding_value(values: Floats, knot: float) -> float | None:
    """The data value that a knot rests on, if there is one."""
    gap = segment_of(values, knot)
    ends = values[gap : gap + 2]
    nearest = float(ends[np.argmin(np.abs(ends - knot))])
    return nearest if abs(nearest - knot) <= 3 * _margin(ends[0], ends[1]) else None


def scan_segments(
    objective: Objective,
    space: ParameterSpace,
    knots: Knots,
    place: int,
    theta: Floats,
    edges: Floats,
    tolerance: float,
    complete: Callable[[Floats], tuple[Floats, Floats]] | None = None,
) -> tuple[Optima, Bools]:
    """The best fit with the knot between each pair of edges, and which of those are peaks.

    `complete` offers a second start in each stretch. Without it this is a refinement, and other knots keep their gaps.
    """
    starts = np.tile(theta, (len(edges) - 1, 1))
    floor, ceiling = (np.tile(bound, (len(starts), 1)) for bound in space.box)
    for other, values in knots.items():
        if other == place or not complete:
            gap = segment_of(values, theta[other])
            low, high = (edges[:-1], edges[1:]) if other == place else (values[gap], values[gap + 1])
            floor[:, other], ceiling[:, other] = low + _margin(low, high), high - _margin(low, high)
    starts[:, place] = (edges[:-1] + edges[1:]) / 2
    if complete:
        fresh, value = complete(starts)
        starts = np.where((value > objective.value(starts))[:, None], fresh, starts)
    optima = maximise(objective, space, starts, (floor, ceiling), tolerance, max_steps=25 if complete else 60)
    padded = np.concatenate([[-np.inf], optima.value, [-np.inf]])
    slack = min(10 * tolerance, 0.01)
    inside = (optima.theta[:, place] > floor[:, place]) & (optima.theta[:, place] < ceiling[:, place])
    inside &= optima.converged & (optima.theta[:, place] != starts[:, place])  # a step has no slope to follow
    inside &= np.minimum(np.abs(optima.value - padded[:-2]), np.abs(optima.value - padded[2:])) > slack
    inside[[0, -1]] = False  # with one value beyond it, a knot's place in its gap makes no difference
    peaks = inside | (optima.value >= np.maximum(padded[:-2], padded[2:]) - slack)
    return optima, peaks & (optima.value > -np.inf)


def segment_edges(values: Floats, count: int) -> Floats:
    """The edges of at most `count` stretches, each with about as many data values."""
    return np.asarray(values[np.unique(np.linspace(0, len(values) - 1, count + 1).round().astype(int))])


def refine_knot(
    objective: Objective, space: ParameterSpace, knots: Knots, place: int, best: Optima, reach: int, tolerance: float
) -> Optima:
    """Narrow one start's knot down to its best gap, from `reach` gaps on each side."""
    values = knots[place]
    for _ in range(40):
        gap = segment_of(values, best.theta[0, place])
        window = values[max(0, gap - reach) : gap + reach + 2]
        fine = len(window) <= 12
        edges = segment_edges(window, 11)
        optima, _ = scan_segments(objective, space, knots, place, best.theta[0], edges, tolerance if fine else 1e-4)
        top = int(np.argmax(optima.value))
        gained = optima.value[top] - best.value[0]
        if gained > -min(10 * tolerance, 1e-3):
            best = optima.take(slice(top, top + 1))
        if 0 < top < len(optima.value) - 1 or gained < 10 * tolerance:  # otherwise the window follows the slope
            if fine:
                break
            reach = max(1, reach // 4)
    return best


def slid(slide: Slide, space: ParameterSpace, theta: Floats, coarse: bool = False, corners: bool = False) -> Floats:
    """Points with one corner or step moved across its whole range, and all else as at `theta`.

    A step's likelihood is jagged, so it is also put in each nearby gap: in the middle, or else in both `corners`.
    """
    here, moving = float(slide.weights @ theta), slide.direction != 0
    reach = np.sort((np.array(space.box) - theta)[:, moving] / slide.direction[moving], axis=0)
    data = np.unique(np.clip(slide.values, here + reach[0].max(), here + reach[1].min()))
    edges = segment_edges(data, _COARSE_STRETCHES if coarse else _STRETCHES)
    positions = [edges, (edges[:-1] + edges[1:]) / 2]
    if slide.step and len(data) > 1:
        gap = segment_of(data, here)
        near = data[max(gap - _NEAR_GAPS, 0) : gap + _NEAR_GAPS + 2]
        inset = _margin(near[:-1], near[1:]) if corners else np.diff(near) / 2
        positions += [near[:-1] + inset, near[1:] - inset]
    return np.clip(theta + (np.unique(np.concatenate(positions)) - here)[:, None] * slide.direction, *space.box)


def refine_steps(
    objective: Objective, space: ParameterSpace, slides: Sequence[Slide], best: Optima, tried: int, tolerance: float
) -> Optima:
    """Move each step alone to its best gap, until none moves. Only the `tried` most promising places are maximised."""
    for _ in range(_MAX_ROUNDS):
        before = best.value[0]
        for slide in slides:
            points = slid(slide, space, best.theta[0])
            if len(inner := points[~np.isin(points @ slide.weights, slide.values)]):
                starts = inner[np.argsort(-objective.value(inner))[:tried]]
                optima = maximise(objective, space, starts, tolerance=tolerance, max_steps=25)
                if optima.value.max() > best.value[0] + 10 * tolerance:
                    best = optima.take(optima.value.argmax(axis=0, keepdims=True))
        if best.value[0] == before:
            break
    return best
