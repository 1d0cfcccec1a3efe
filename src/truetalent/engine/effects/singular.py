"""Finish a climb that ends near a singular covariance, in the entries of its Cholesky factor.

In sds and correlations such an optimum lies infinitely far along a narrow ridge, and an sd of 0 hides the correlation
that would make it worth having. In the factor it is an ordinary point.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.engine.effects.curvature import unsigned
from truetalent.engine.fitting.estimate import Doubt
from truetalent.engine.fitting.newton import climb
from truetalent.engine.fitting.space import Space
from truetalent.engine.objective import Slopes, Surface, rebased
from truetalent.engine.problem import Problem
from truetalent.language.graph import PARAMETER
from truetalent.language.processes import Correlated

_STEP = 1e-6


class Factored:
    """The surface with each block of sds and partial correlations replaced by its factor's diagonal and the rest."""

    noise = 1e-12

    def __init__(self, surface: Surface, space: Space, blocks: list[tuple[Ints, Ints]]) -> None:
        self.surface, self.rows, self.blocks, self._box = surface, surface.rows, blocks, space.box
        own, scale = np.zeros(len(space.low), bool), space.scale.copy()
        for sds, pairs in blocks:
            own[sds] = own[pairs] = True
            scale[pairs] = scale[sds[np.triu_indices(len(sds), 1)[1]]]
        low, high = np.where(own, -np.inf, space.low), np.where(own, np.inf, space.high)
        self.space = replace(space, low=low, high=high, scale=scale, linear=space.linear & ~own)

    def entries(self, theta: Floats) -> Floats:
        found = theta.copy()
        for sds, pairs in self.blocks:
            for place, (_, i) in zip(pairs, combinations(range(len(sds)), 2), strict=True):
                found[place] = found[sds[i]] * theta[place]
                found[sds[i]] *= np.sqrt(1 - theta[place] ** 2)
        return found

    def written(self, entries: Any) -> Any:
        """Analytic in the entries, so that a complex step gives its derivatives."""
        theta = entries.copy()
        for sds, pairs in self.blocks:
            signs = np.where(entries[..., sds].real < 0, -1, 1)
            theta[..., sds] *= signs
            for place, (j, i) in reversed(list(zip(pairs, combinations(range(len(sds)), 2), strict=True))):
                theta[..., sds[i]] = np.sqrt(theta[..., sds[i]] ** 2 + entries[..., place] ** 2)
                theta[..., place] = signs[..., j] * entries[..., place] / theta[..., sds[i]]
        return theta

    def value(self, theta: Floats) -> Floats:
        return self.surface.value(np.clip(self.written(theta), *self._box))

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        (centre,) = theta
        steps = _STEP * self.space.units(centre)[0]
        points = np.vstack([centre, centre + np.diag(steps)])
        value, gradient, _, _ = self.surface.slopes(np.clip(self.written(points), *self._box))
        jacobian = self.written(points[:, None] + 1e-20j * np.diag(steps)).imag / (1e-20 * steps[:, None])
        gradient = (jacobian @ gradient[..., None])[..., 0]
        curvature = (gradient[0] - gradient[1:]) / steps[:, None]
        curvature = (curvature + curvature.T) / 2
        found = Slopes(value[:1], gradient[:1], curvature[None], unsigned(curvature)[None])
        return found if basis is None else rebased(found, basis)


def finished(
    problem: Problem, surface: Surface, space: Space, sds: Bools, theta: Floats, doubts: Mapping[int, Doubt]
) -> Floats | None:
    """A better place to climb from, where the doubts call for one. `sds` marks the parameters that are sds."""
    unbounded, places = np.isinf(space.floor) & np.isinf(space.ceiling), problem.layout.places
    blocks, alone = [], sds & unbounded
    for line in (line.distribution for line in problem.model.effects):
        if isinstance(line, Correlated) and line.free and all(node.op is PARAMETER for node in line.args):
            own = np.array([places[node.label] for node in line.args])
            if len(set(own)) == len(own) and alone[own[: line.outcomes]].all() and unbounded[own].all():
                blocks.append((own[: line.outcomes], own[line.outcomes :]))
                alone[own] = False
    stalled = bool({"moving", "unbounded"} & {doubt for place, doubt in doubts.items() if space.curved[place]})
    if not (stalled or any(place in doubts for block in blocks for part in block for place in part)):
        return None
    blocks += [(own, own[:0]) for own in np.flatnonzero(alone)[:, None]]
    factored = Factored(surface, space, blocks)
    start = factored.entries(theta)
    for own, _ in blocks:  # 0 is a saddle
        start[own] = np.maximum(start[own], 0.1 * space.scale[own])
    found = climb(factored, factored.space, start[None], tolerance=1e-8, most=40)
    best, height = np.clip(factored.written(found.theta[0]), *space.box), found.value[0]
    if not found.settled[0]:  # a ridge that bends, as between skill and form that hardly fades, may end at an sd of 0
        for place in np.flatnonzero(alone):
            start = np.where(np.arange(len(best)) == place, space.box[0], theta)
            found = climb(surface, space, start[None], tolerance=1e-7, most=30)
            best, height = (found.theta[0], found.value[0]) if found.value[0] > height else (best, height)
    return best if height - surface.value(theta[None])[0] > (-1e-5 if stalled else 1e-4) else None
