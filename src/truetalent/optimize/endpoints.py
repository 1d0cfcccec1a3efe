"""Solve for where a likelihood root reaches a goal, as at the end of a profile interval. Many ends go in lock step."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats

_ROOT_TOLERANCE = 1e-3  # in normal scores; the last secant step then leaves about its square
SLACK = 2e-3  # for a root whose every value is dear; it leaves an error of about a fifth of itself
_LONGEST_LAST_STEP = 30  # times the slack, so that a parabola which is straight by chance is not trusted far
_PLATEAU_CHANGE = 0.01  # of the drop so far
_NEAR = 0.5  # a root this little past the goal is taken to be on the same hill
_AT_START = 1e-3  # of the first step. A jump that is nearer is placed no more finely than one there
MAX_POINTS = 60


class ProfilePoint(NamedTuple):
    position: float  # how far out it is
    drop: float  # in log density, from the top
    value: float
    theta: Floats

    @property
    def root(self) -> float:
        """The likelihood root, which is close to linear in the position."""
        return float(np.sqrt(2 * max(self.drop, 0)))


class EndSearch(NamedTuple):
    """Outwards from `inner`, by a guarded secant method, to the value at which the root reaches the goal."""

    inner: ProfilePoint
    first: float  # the position to try first
    farthest: float
    goal: float
    stride: float = np.inf  # limits the steps, for a search that starts at a limit and goes by logs
    plateau: float = np.inf  # a profile that has fallen, and then stays level over such a step, falls no further
    slack: float = 0.0  # in the root. With some, it stops once a parabola bends the secant's step by less
    resolution: float = 1e-7  # the share of its position to which a jump in the profile is placed


class Trial(NamedTuple):
    search: int
    position: float
    near: Floats  # parameters to maximise from


def solve_endpoints(
    searches: Sequence[EndSearch], at: Callable[[list[Trial]], Iterable[ProfilePoint]]
) -> list[float | None]:
    """Each search's value, or None if its root never reaches the goal. `at` answers a round of trials."""
    runs, values = [_run(i, search) for i, search in enumerate(searches)], dict[int, float | None]()
    answers: dict[int, ProfilePoint | None] = dict.fromkeys(range(len(runs)))
    while answers:
        trials = []
        for i, point in answers.items():
            try:
                trials.append(next(runs[i]) if point is None else runs[i].send(point))
            except StopIteration as finished:
                values[i] = finished.value
        answers = {trial.search: point for trial, point in zip(trials, at(trials) if trials else [], strict=True)}
    return [values[i] for i in range(len(runs))]


def _run(index: int, search: EndSearch) -> Generator[Trial, ProfilePoint, float | None]:
    inner, position, farthest, goal, stride, plateau, slack, resolution = search
    outer: ProfilePoint | None = None
    seen, one_hill = [inner], bool(slack)
    for _ in range(MAX_POINTS):
        if inner.position >= farthest * (1 - 1e-9):
            return None
        near = outer if one_hill and outer and outer.root - goal < min(goal - inner.root, _NEAR) else inner
        point = yield Trial(index, min(position, farthest), near.theta)
        if near is outer and abs(point.root - near.root) < _PLATEAU_CHANGE * (near.root - goal):
            one_hill = False  # it came no nearer to the goal, so the outer point is on a shelf that it cannot leave
            point = yield Trial(index, min(position, farthest), inner.theta)
        is_level = point.root < goal and abs(float(point.drop) - float(inner.drop)) < _PLATEAU_CHANGE * inner.drop
        if outer is None and is_level and point.position - inner.position >= plateau:
            return None
        inner, outer = (point, outer) if point.root < goal else (inner, point)
        seen = [*(old for old in seen[-2:] if not abs(point.position - old.position) > 2 * stride), point]
        position, value, doubt = _interpolate(seen if slack else seen[-2:], goal)
        miss = abs(point.root - goal)
        if miss < max(_ROOT_TOLERANCE, slack) or (doubt < slack and miss < _LONGEST_LAST_STEP * slack):
            return value if len(seen) > 1 and miss < abs(seen[-2].root - point.root) else point.value
        if outer is None:
            ahead = position > inner.position
            position = min(position if ahead else np.inf, 4 * inner.position, inner.position + 2 * stride)
        elif outer.position - inner.position < resolution * max(outer.position, _AT_START * search.first):
            break  # the profile jumps here
        else:
            if not inner.position < position < outer.position:
                position = (inner.position + outer.position) / 2
            position = max(position, outer.position - stride)
    return inner.value


def _interpolate(seen: list[ProfilePoint], goal: float) -> tuple[float, float, float]:
    """The position and the value at the goal, and by how much of a root a third point has bent the secant."""
    *earlier, point = seen
    if not earlier:  # beside a limit, the root grows as the distance from it, of which the position is the log
        return point.position + float(np.log(goal / np.clip(point.root, 1e-9, 1e9))), point.value, np.inf
    roots, places = np.array([one.root for one in seen]), np.array([(one.position, one.value) for one in seen])
    with np.errstate(all="ignore"):
        slopes = np.diff(places, axis=0) / np.diff(roots)[:, None]
        step, doubt = slopes[-1] * (goal - roots[-1]), np.inf
        if len(seen) == 3:
            bend = (slopes[1] - slopes[0]) / (roots[2] - roots[0]) * (goal - roots[2]) * (goal - roots[1])
            if abs(bend[0]) < abs(step[0]) / 2:
                step, doubt = step + bend, abs(bend[0] / slopes[1, 0])
    position, value = np.where(np.isfinite(step), places[-1] + step, np.nan).tolist()
    return position, value, doubt
