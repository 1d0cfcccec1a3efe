"""A fit's profile intervals and curves, for parameters and for expressions of them."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.definition_profile import DefinitionProfiles
from truetalent.fitting.likelihood_region import LikelihoodRegion
from truetalent.fitting.parameter_profile import ParameterProfiles
from truetalent.language.graph import PARAMETER, Node
from truetalent.language.program import evaluate
from truetalent.optimize.profile import critical_root

_CURVE_LEVEL = 0.997  # a curve spans this interval, so that the usual ones lie well inside it


class FitProfiles:
    def __init__(self, region: LikelihoodRegion) -> None:
        self.region, self.context, self.estimate = region, region.context, region.estimate
        self.objective, self.space, self.layout = region.objective, region.space, region.context.problem.layout
        self.parameters = ParameterProfiles(region)
        self.definitions = DefinitionProfiles(region, self.parameters)

    def intervals(self, roots: dict[Node, float]) -> dict[Node, tuple[float, float]]:
        """Where the likelihood root of each parameter, or expression of parameters, reaches its value."""
        own = {node: self.layout.places[node.label] for node in roots if node.op is PARAMETER}
        with np.errstate(all="ignore"):
            found = dict(zip(own, self.parameters.intervals({own[node]: roots[node] for node in own}), strict=True))
            return {node: found.get(node) or self.definitions.interval(node, root) for node, root in roots.items()}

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
            if self.region.uses_sweeps(self.definitions.places(node).values()):
                moved = self.region.far.knots_moved
                values, log_densities = _raised(
                    values, log_densities, self.definitions.value(node, moved.theta), moved.value
                )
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
        if place in self.parameters.knots:
            points, log_densities = self.parameters.across_knot(place)
        else:
            at_limit = estimate.diagnoses.get(name) == "limit"
            centre = self.context.search.starts.default()[0] if at_limit else estimate.theta
            reach = space.move(centre, np.array([[-4.0], [4.0]]) + 0 * centre)[:, place]
            ends = np.ravel(self.parameters.intervals({place: critical_root(_CURVE_LEVEL)}))
            ends = np.clip(np.where(np.isfinite(ends), ends, np.sort(reach)), *(b[place] for b in space.box))
            rivals, count = estimate.rivals[:, place], self._curve_points
            values = np.linspace(rivals.min(initial=ends[0]), rivals.max(initial=ends[1]), count)
            points, log_densities = self.parameters.maximise_given(place, values, optima)
        values = np.concatenate([points[:, place], optima[:, place]])
        log_densities = np.concatenate([log_densities, self.objective.value(optima)])
        order = np.argsort(values)
        order = order[np.isfinite(log_densities[order]) & (np.abs(values[order]) < 1e15 * space.scale[place])]
        return values[order], log_densities[order]

    def _definition_curve(self, node: Node) -> tuple[Floats, Floats]:
        """Outwards from the estimate, each point starting from the last."""
        (top, error), root = self.definitions.top(node), critical_root(_CURVE_LEVEL)
        points = [top]
        for side, end in zip((-1, 1), self.definitions.interval(node, root), strict=True):
            reach, point = abs(end - top.value) / error if np.isfinite(end) else 2 * root, top
            for position in np.linspace(0, reach, self._curve_points // 2 + 1)[1:]:
                point, _ = self.definitions.held_at(node, top.value, side * error, position, point.theta[None], root)
                points.append(point)
        thetas = np.array([*(point.theta for point in points), *self.estimate.rivals])
        return self.definitions.value(node, thetas), self.objective.value(thetas)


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
