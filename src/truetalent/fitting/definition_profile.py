"""The profile interval of an expression of parameters, which a penalty holds at each value."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.likelihood_region import (
    FAR,
    MAX_SEARCHES,
    MAX_STEPS,
    PAST_JUMP,
    ROOT_MARGIN,
    LikelihoodRegion,
    ProfilePath,
    spread_over,
)
from truetalent.fitting.parameter_profile import ParameterProfiles
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, Node, derivative, leaf
from truetalent.language.program import evaluate
from truetalent.model.objective import ObjectiveSum, TermSum
from truetalent.model.term import Term
from truetalent.optimize.endpoints import EndSearch, ProfilePoint, Trial, solve_endpoints
from truetalent.optimize.newton import Optima, maximise

_TARGET, _WIDTH = leaf(COLUMN, "profile target"), leaf(COLUMN, "profile width")
_SPRING = 30  # a definition's standard error, over the sd of the penalty that holds it
_NEAR = 50  # standard errors, within which the maximiser is sure to keep up with a spring
_ROUNDING = 1e-6  # an end that is this share of the other, and of the estimate's own reach, is 0
_STALLED = 1e-3  # standard errors that a definition may still move, at the end of its range


class DefinitionProfiles:
    def __init__(self, region: LikelihoodRegion, parameters: ParameterProfiles) -> None:
        self.region, self.context, self.estimate = region, region.context, region.estimate
        self.objective, self.space, self.layout = region.objective, region.space, region.context.problem.layout
        self.parameters = parameters

    def interval(self, node: Node, goal: float) -> tuple[float, float]:
        """With one parameter, its range over that one's interval. With more, a penalty holds it at each value."""
        if len(node.unknowns) < 2:
            theta = np.tile(self.estimate.theta, (203, 1))
            for place in self.places(node).values():
                ((low, high),) = self.parameters.intervals({place: goal})
                theta[:-1, place] = [low, high, *np.linspace(max(low, -1e300), min(high, 1e300), 200)]
            return float(np.nanmin(self.value(node, theta))), float(np.nanmax(self.value(node, theta)))
        top, error = self.top(node)

        elsewhere = self.region.far.inside(self.places(node).values(), self.region.cutoff(goal))
        elsewhere = spread_over(elsewhere, self.value(node, elsewhere))
        low, high = (self._definition_end(node, top, step, goal, elsewhere) for step in (-error, error))
        return 0.0 if abs(low) < _ROUNDING * min(high, abs(top.value) + _NEAR * error) else low, high

    def _definition_end(self, node: Node, start: ProfilePoint, step: float, goal: float, elsewhere: Floats) -> float:
        """Searched for again from any point that shows it to have stopped short, as a parameter's is."""
        placing = [place for place in self.places(node).values() if self.context.search.structure.sliding[place]]
        if placing:
            moved = self.region.far.outermost(lambda theta: step * self.value(node, theta), self.region.cutoff(goal))
            beyond = self.value(node, self.region.far.beyond_data(moved, self.region.cutoff(goal)))
            if ((beyond - start.value) / step > FAR).any():
                return step * np.inf
            promising = self.region.promising(moved, np.sign(step) * self.value(node, moved), abs(step), goal)
            elsewhere = np.vstack([elsewhere, promising])
        if len(elsewhere):
            elsewhere = np.vstack([elsewhere, start.theta])
        inside, centre = np.array([start.theta, *elsewhere]), start.value
        theta = inside[np.argmax(np.nan_to_num(step * self.value(node, inside), nan=-np.inf))]
        if not np.array_equal(theta, start.theta):
            drop = self.estimate.log_density - self.objective.value(theta[None])[0]
            start = ProfilePoint(0, drop, float(self.value(node, theta)), theta)
        elsewhere = np.vstack([elsewhere, *self.region.with_neighbours_moved(placing)])
        for _ in range(MAX_SEARCHES):
            value, path = self._definition_path(node, start, step, goal)
            if value is None:
                # One that the spring cannot draw further is at the end of its range, as a share of variance is at 0.
                reached = [point.value for point in path.inside[-3:]]
                stalled = np.ptp(reached) < _STALLED * abs(step) and abs(reached[-1] - centre) < FAR * abs(step)
                return reached[-1] if stalled else step * np.inf
            if abs(value - centre) > FAR * abs(step):
                return step * np.inf
            if path.met_goal and not len(elsewhere):
                return value
            position = (value - start.value) / step * (1 + PAST_JUMP)
            nears = elsewhere if path.met_goal else np.array([path.inside[-1].theta, *elsewhere])
            point, _ = self.held_at(node, start.value, step, position, nears, goal)
            further = (point.value - value) / step > _STALLED
            # At the end of its range the goal is met with no drop, and no point is higher.
            (reached_height,) = self.objective.value(path.last.theta[None])
            higher = path.met_goal and reached_height < self.region.cutoff(goal - ROOT_MARGIN)
            if not (point.root < goal - ROOT_MARGIN and (further or higher)):
                return self.region.unless_cut_short(path, value, step * np.inf)
            start = point._replace(position=0)
        return step * np.inf if self.region.has_levelled(path) else np.nan

    def _definition_path(
        self, node: Node, start: ProfilePoint, step: float, goal: float
    ) -> tuple[float | None, ProfilePath]:
        path = ProfilePath(start, goal)

        def at(trials: list[Trial]) -> list[ProfilePoint]:
            ((_, position, near),) = trials
            point, settled = self.held_at(node, start.value, step, position, near[None], goal)
            lag = position - (point.value - start.value) / step
            if lag > 1 and position < _NEAR and point.root < goal:  # only the end of its range resists so
                point = point._replace(drop=goal**2 / 2)
            return [path.add(point, settled)]

        (value,) = solve_endpoints([EndSearch(start, goal, FAR, goal, slack=self.region.slack)], at)
        return value, path

    def places(self, node: Node) -> dict[Node, int]:
        return {parameter: self.layout.places[parameter.label] for parameter in node.unknowns}

    def value(self, node: Node, theta: Floats) -> Floats:
        return np.asarray(evaluate(node, {parameter: theta[..., i] for parameter, i in self.places(node).items()}))

    def _off_limits(self, node: Node, theta: Floats) -> Floats:
        """With a usual value for each of a definition's parameters whose estimate is at a limit."""
        resting = [i for by, i in self.places(node).items() if self.estimate.diagnoses.get(by.label) == "limit"]
        moved = theta.copy()
        moved[resting] = self.context.search.starts.default()[0, resting] if resting else []
        return moved

    def top(self, node: Node) -> tuple[ProfilePoint, float]:
        """A definition at the estimate, and its standard error, or where it has none, some step of its own size."""
        theta = self.estimate.theta
        slopes, centre = np.zeros(len(theta)), float(self.value(node, theta))
        for parameter, place in self.places(node).items():
            slopes[place] = self.value(derivative(node, parameter), theta)
        error = float(np.linalg.norm(slopes @ self.estimate.covariance_factor))
        change = abs(float(self.value(node, self._off_limits(node, theta))) - centre)
        error = max(error, change / 10) if np.isfinite(change) else error
        return ProfilePoint(0, 0, centre, theta), error if error > 1e-9 * abs(centre) else abs(centre) / 10 or 1.0

    def held_at(
        self, node: Node, centre: float, step: float, position: float, nears: Floats, goal: float
    ) -> tuple[ProfilePoint, bool]:
        """The top of the objective plus a tight spring on the definition, which is a point on its profile; and whether
        its maximisation finished."""
        aim = {_TARGET: np.array([centre + position * step]), _WIDTH: np.array([abs(step) / _SPRING])}
        spring = TermSum([Term.of(Normal(_TARGET, _WIDTH), (node,), self.places(node) | aim, 1)])
        held = ObjectiveSum(self.objective, spring)
        # A spring cannot draw a parameter off a limit, where its log has no slope.
        starts = np.unique([*nears, *(self._off_limits(node, near) for near in nears)], axis=0)
        steps = 3 * (self.region.max_steps if position < _NEAR else MAX_STEPS)  # a spring makes a narrow valley

        def best_from(starts: Floats) -> Optima:
            optima = maximise(held, self.space, starts, tolerance=self.region.tolerance, max_steps=steps)
            in_order = [self.region.order.keeps(theta) for theta in optima.theta]
            best = optima.take(np.where(in_order, optima.value, -np.inf).argmax(axis=0, keepdims=True))
            return best._replace(value=best.value + np.log(aim[_WIDTH] * np.sqrt(2 * np.pi)))  # a slack spring adds 0

        best = best_from(starts)
        drop = self.estimate.log_density - self.objective.value(best.theta)[0]
        if not best.converged[0] and drop > (goal - ROOT_MARGIN) ** 2 / 2:
            best = self.region.finished(best, best_from, goal)
            drop = self.estimate.log_density - self.objective.value(best.theta)[0]
        point = ProfilePoint(position, drop, float(self.value(node, best.theta[0])), best.theta[0])
        if not self.region.order.keeps(point.theta):
            return point._replace(drop=max(drop, 2 * goal**2)), True
        return point, bool(best.converged[0])
