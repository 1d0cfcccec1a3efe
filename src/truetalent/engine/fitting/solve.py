"""Fit a problem: search, finish each candidate on all the rows, and judge the best."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.fitting import knots as kn
from truetalent.engine.fitting.estimate import Doubt, Estimate
from truetalent.engine.fitting.newton import Climb, climb, joined
from truetalent.engine.fitting.roles import on_corners
from truetalent.engine.fitting.search import MOST_RIVALS, Search
from truetalent.engine.fitting.space import Space, space_of
from truetalent.engine.fitting.verdict import Verdict, judge
from truetalent.engine.objective import Objective, Surface, Total
from truetalent.engine.problem import Problem
from truetalent.engine.threads import one_blas_thread
from truetalent.errors import Error, FitError, unknown

if TYPE_CHECKING:
    from truetalent.engine.effects.marginal import Marginal

_LARGE = 20_000  # rows, above which no step is spent on confirming the obvious
_BLURRED = 30  # data values within a knot's standard error, past which its kinks blur into a peak and the error holds


class Landscape:
    """A problem's surface, and what is known of its shape before any climbing."""

    def __init__(self, problem: Problem, integrate: str, start: Mapping[str, float], rough: bool = False) -> None:
        if integrate not in ("auto", "laplace"):
            raise Error(unknown("way to integrate called", integrate, ["auto", "laplace"]))
        self.problem, layout = problem, problem.layout
        self.marginal: Marginal | None = None
        self.surface: Surface
        if problem.model.effects:
            from truetalent.engine.effects.rough import marginal_of

            self.marginal = marginal_of(problem, integrate, rough)
            terms = self.marginal.stand_ins()
            self.surface = Total(self.marginal, Objective(problem.priors)) if problem.priors else self.marginal
        else:
            terms = problem.terms
            self.surface = Objective([*terms, *problem.priors])
        groups = [layout.span(name) for name in problem.model.parameters if name in layout.starts]
        self.search = Search(terms, problem.priors, space_of(problem), groups, _hints(problem, start))
        self.space = self.search.space
        # Below this, a gain is lost in the rounding of the sum.
        rounding = 1e-15 * sum(abs(term.constant) for term in terms)
        small, large = (self.marginal.tolerance, max(self.marginal.tolerance, 5e-4)) if self.marginal else (1e-6, 0.02)
        self.tolerance = max(large if self.surface.rows > _LARGE else small, rounding)
        self.tie = max(float(np.clip(10 * self.tolerance, 1e-6, 0.01)), rounding)

    def climb(self, starts: Floats) -> Climb:
        if self.marginal:
            return self.marginal.climb(self.surface, self.space, starts, self.tolerance)
        return climb(self.surface, self.space, starts, tolerance=self.tolerance, race=len(starts) > 1)

    def finish(self, found: Climb) -> tuple[Climb, bool]:
        """Take one start past the kinks that stop Newton's method. Says also whether it ends on a corner."""
        knots, small = self.search.knots, self.surface.rows <= _LARGE and not self.marginal
        for _ in range(1 + 2 * (len(knots) > 1)):
            before = found.value[0]
            for place, values in knots.items():
                stepped = not found.settled[0] or self.search.roles.jumps
                if (small or stepped) and not (small and self.search.exhausted and found.settled[0]):
                    reach = (
                        max(1, len(values) // (12 if self.search.roles.jumps else 30))
                        if small or self.search.roles.jumps
                        else 1
                    )
                    found = kn.zoom(self.surface, self.space, knots, place, found, reach, self.tolerance)
            if found.value[0] < before + 1e-6:
                break
        if found.settled[0] or not isinstance(self.surface, Objective):
            return found, False
        from truetalent.engine.fitting.corners import slide

        found = slide(self.surface.terms, self.space, found)
        return found, bool(found.settled[0])


def _hints(problem: Problem, start: Mapping[str, float]) -> dict[int, float]:
    layout = problem.layout
    hints: dict[int, float] = {}
    for name, value in start.items():
        if name not in layout.places and name not in problem.model.parameters:
            if name in problem.model.definitions:
                continue
            raise Error(f"In `start`: {unknown('parameter', name, layout.names)}")
        if not isinstance(value, int | float | np.number) or value != value:
            raise Error(f"In `start`: {name} is {value!r}. Give a number, or leave it out.")
        span = layout.span(name)
        hints |= dict.fromkeys(range(span.start, span.stop), float(np.clip(value, -1e308, 1e308)))
    return hints


@dataclass(frozen=True, eq=False)
class Solution:
    landscape: Landscape
    estimate: Estimate
    _intervals: dict[tuple[str, float], tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def at(cls, problem: Problem, estimate: Estimate, integrate: str = "auto", rough: bool = False) -> "Solution":
        """An estimate joined to its problem again, with no fitting."""
        landscape = Landscape(problem, integrate, {}, rough)
        while landscape.marginal and landscape.marginal.refine(estimate.theta):
            pass
        return cls(landscape, estimate)

    @property
    def problem(self) -> Problem:
        return self.landscape.problem

    @property
    def space(self) -> Space:
        return self.landscape.space

    @property
    def surface(self) -> Surface:
        """The log-likelihood plus the log priors."""
        return self.landscape.surface

    @property
    def marginal(self) -> "Marginal | None":
        return self.landscape.marginal

    @cached_property
    def notes(self) -> list[str]:
        from truetalent.engine.fitting.doubts import sentences

        return sentences(self)

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The profile-likelihood interval of a parameter, or of a definition that is one number."""
        from truetalent.engine.fitting.profile import interval

        if (name, level) not in self._intervals:
            self._intervals[name, level] = interval(self, name, level)
        return self._intervals[name, level]

    def profile(self, name: str) -> tuple[Floats, Floats]:
        """Values of a parameter, and the greatest height that each allows."""
        from truetalent.engine.fitting.profile import curve

        return curve(self, name)


def solve(
    problem: Problem, start: Mapping[str, float] | None = None, integrate: str = "auto", search: bool = True
) -> Solution:
    """With `search` off, climb only from `start`, filled out where it is silent."""
    thin = problem.data.n > 2_000 and len(problem.layout.names) < 200 and not problem.model.effects
    with np.errstate(all="ignore"), one_blas_thread() if thin else nullcontext():
        land, plain = Landscape(problem, integrate, start or {}), None
        if not land.marginal or land.marginal.smoothed or land.marginal.method == "exact":
            return _solved(land, search)
        with suppress(_Unsteady, FitError):
            plain = _solved(land, search, steady=True)
            if plain.estimate.converged or "unbounded" in plain.estimate.doubts.values() or not land.marginal.walled:
                return plain
        found = _solved(Landscape(problem, integrate, start or {}, rough=True), search)
        return plain if plain and not found.estimate.converged else found


class _Unsteady(Exception):
    """Quadrature about the modes has not settled."""


def _solved(land: Landscape, search: bool, steady: bool = False) -> Solution:
    finalists = _finalists(land, search)
    best, cornered = finalists[0]
    unfinished, slack = land.marginal, 1e-5 if land.marginal else 1e-7
    for _ in range(10):
        if land.marginal and land.marginal.refine(best.theta[0]):
            if steady and land.marginal.unsteady:
                raise _Unsteady
            best, cornered = land.finish(land.climb(best.theta))
            continue
        theta, exact = _exact_fit(land, best.theta[0])
        held = _held(land, best, cornered and not exact) | exact
        verdict = judge(land.surface, land.space, theta, held, cornered, slack)
        if verdict.better is None and unfinished:
            verdict.better = unfinished.finished(land.surface, land.space, verdict.theta, verdict.doubts)
            unfinished = None
        if verdict.better is None:
            break
        best, cornered = land.finish(land.climb(verdict.better[None]))
    rivals = [found for found, _ in finalists[1:] if found.settled[0] and found.value[0] < verdict.height - land.tie]
    return Solution(land, _estimate(land, verdict, cornered, rivals))


def _finalists(land: Landscape, everywhere: bool) -> list[tuple[Climb, bool]]:
    search = land.search
    found = search.run(everywhere)
    if land.marginal:
        search.knots = {place: values for place, values in search.knots.items() if place not in land.marginal.blurred}
        starts = search.chooser.distinct(found, 3).theta
        if len(search.hint) == len(land.space.low):
            starts = np.concatenate([search.hinted().theta, starts[: 2 * everywhere * (len(starts) > 1)]])
        else:
            starts = climb(search.starts.surface, land.space, starts, tolerance=0.5, most=12).theta
            starts = land.marginal.improve(starts, land.space)
        found = land.climb(np.vstack([starts, land.marginal.other_starts(starts[0])]) if everywhere else starts)
        if everywhere and len(more := land.marginal.other_starts(starts[0], found.theta[found.value.argmax()])):
            found = joined([found, land.climb(more)])
    elif not search.exhausted:
        found = land.climb(search.carried(land.surface, found))
    if found.value.max() == -np.inf:
        raise FitError(
            "Some rows are impossible under every fit that suits the rest. Check that each argument can stay in its "
            "range (exp() keeps it positive, logistic() between 0 and 1), or suggest values with `start`."
        )
    found = search.chooser.distinct(found, 1 + max(1, MOST_RIVALS // max(1, len(search.knots))), tie=land.tie)
    finished = [land.finish(found.take(slice(i, i + 1))) for i in range(len(found.value))]
    kept = search.chooser.distinct(joined([one for one, _ in finished]), 1 + MOST_RIVALS, tie=land.tie)
    return [next(pair for pair in finished if np.array_equal(pair[0].theta[0], theta)) for theta in kept.theta]


def _exact_fit(land: Landscape, theta: Floats) -> tuple[Floats, dict[int, Doubt]]:
    """An sd that is only rounding error has no optimum. Hold it just above that, where slopes can still be read."""
    space = land.space
    tiny = (space.low == 0) & ~space.signed & (theta < 1e-14 * space.scale)
    held = np.where(tiny, 1e-11 * space.scale, theta)
    if tiny.any() and 1 < np.ptp(land.surface.value(np.array([theta, held]))) < np.inf:
        return held, dict.fromkeys(np.flatnonzero(tiny).tolist(), "limit")
    return theta, {}


def _held(land: Landscape, best: Climb, cornered: bool) -> dict[int, Doubt]:
    search, theta = land.search, best.theta[0]
    doubts: dict[int, Doubt] = dict.fromkeys(search.references, "reference")
    for place, values in search.knots.items():
        if (value := kn.on_a_value(values, theta[place])) is not None:
            data = search.roles.knots[place]
            doubts[place] = "unidentified" if value in data[[0, -1]] else "kink" if value in data else "bound"
    if cornered:
        at_kinks = on_corners(search.terms, search.roles, theta)
        for place in at_kinks or range(len(theta)):
            doubts.setdefault(place, "kink" if at_kinks else "edge")
    return doubts


def _estimate(land: Landscape, verdict: Verdict, cornered: bool, rivals: list[Climb]) -> Estimate:
    space, theta, reported, doubts = land.space, verdict.theta, verdict.theta.copy(), verdict.doubts
    _, ceiling = space.box
    for place, doubt in doubts.items():
        if doubt == "limit":
            reported[place] = space.high[place] if theta[place] >= ceiling[place] else space.low[place]
        elif place in land.search.knots and doubt in ("kink", "bound"):
            value = kn.on_a_value(land.search.knots[place], theta[place])
            reported[place] = theta[place] if value is None else value
    for place in land.search.knots.keys() & doubts.keys():
        values, elsewhere = land.search.knots[place], np.tile(theta, (3, 1))
        near = np.count_nonzero(np.abs(values - theta[place]) < np.linalg.norm(verdict.spread[place]))
        elsewhere[:, place] = np.quantile(values, [0.25, 0.5, 0.75])
        if doubts[place] != "bound" and np.abs(land.surface.value(elsewhere) - verdict.height).max() < 1e-4:
            doubts[place] = "unidentified"
        elif land.search.roles.jumps and doubts[place] == "unidentified" and values[0] < reported[place] < values[-1]:
            doubts[place] = "kink"
            verdict.flat = verdict.flat[:, verdict.flat[place] == 0]
        elif doubts[place] == "kink" and not land.search.roles.jumps and near > _BLURRED:
            del doubts[place]
    enough = max(0.03 if land.search.roles.kinked else 5e-3, land.tie)
    converged = cornered or (verdict.peak and verdict.gain < enough)
    converged = converged and not (land.marginal and land.marginal.unsound(theta))
    if not converged and land.problem.vanishing(theta):
        doubts |= {place: "edge" for place in range(len(theta)) if doubts.get(place) != "reference"}
    points = np.concatenate([theta[None], *(rival.theta for rival in rivals)])
    heights = np.array([verdict.height, *(rival.value[0] for rival in rivals)])
    logliks = heights - Objective(land.problem.priors).value(points)
    logliks += [land.marginal.shortfall(point) for point in points] if land.marginal else 0
    return Estimate(
        theta=theta,
        reported=reported,
        height=float(heights[0]),
        loglik=float(logliks[0]),
        converged=bool(converged and not {"unbounded", "moving"} & set(doubts.values())),
        spread=verdict.spread,
        flat=verdict.flat,
        doubts={land.problem.layout.names[place]: doubts[place] for place in sorted(doubts)},
        rivals=points[1:],
        rival_logliks=logliks[1:],
    )
