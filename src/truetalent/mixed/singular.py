"""Finish a maximisation that ends near a singular covariance, by reparameterising in its Cholesky factor.

In sds and correlations such an optimum lies infinitely far along a narrow ridge, and an sd of 0 hides the correlation
that would make it worth having. In the factor it is an ordinary point.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.language.graph import PARAMETER
from truetalent.language.processes import Correlated
from truetalent.mixed.hessian import absolute_eigenvalues
from truetalent.model.objective import Derivatives, Objective, change_basis
from truetalent.model.problem import Problem
from truetalent.optimize.estimate import Diagnosis
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace

_STEP = 1e-6


class CholeskyParameterisation:
    """The objective with each block of sds and partial correlations replaced by its factor's diagonal and the rest."""

    relative_error = 1e-12

    def __init__(self, objective: Objective, space: ParameterSpace, blocks: list[tuple[Ints, Ints]]) -> None:
        self.objective, self.rows, self.blocks, self._box = objective, objective.rows, blocks, space.box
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
        return self.objective.value(np.clip(self.written(theta), *self._box))

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        (centre,) = theta
        steps = _STEP * self.space.units(centre)[0]
        points = np.vstack([centre, centre + np.diag(steps)])
        value, gradient, _, _ = self.objective.derivatives(np.clip(self.written(points), *self._box))
        jacobian = self.written(points[:, None] + 1e-20j * np.diag(steps)).imag / (1e-20 * steps[:, None])
        gradient = (jacobian @ gradient[..., None])[..., 0]
        curvature = (gradient[0] - gradient[1:]) / steps[:, None]
        curvature = (curvature + curvature.T) / 2
        found = Derivatives(value[:1], gradient[:1], curvature[None], absolute_eigenvalues(curvature)[None])
        return found if basis is None else change_basis(found, basis)


def restart_near_singular(
    problem: Problem,
    objective: Objective,
    space: ParameterSpace,
    sds: Bools,
    theta: Floats,
    diagnoses: Mapping[int, Diagnosis],
) -> Floats | None:
    """A better place to maximise from, where the diagnoses call for one. `sds` marks the parameters that are sds."""
    unbounded, places = np.isinf(space.floor) & np.isinf(space.ceiling), problem.layout.places
    blocks, alone = [], sds & unbounded
    for line in (line.distribution for line in problem.model.effects):
        if isinstance(line, Correlated) and line.free and all(node.op is PARAMETER for node in line.args):
            own = np.array([places[node.label] for node in line.args])
            if len(set(own)) == len(own) and alone[own[: line.outcomes]].all() and unbounded[own].all():
                blocks.append((own[: line.outcomes], own[line.outcomes :]))
                alone[own] = False
    stalled = bool(
        {"moving", "unbounded"} & {diagnosis for place, diagnosis in diagnoses.items() if space.transformed[place]}
    )
    if not (stalled or any(place in diagnoses for block in blocks for part in block for place in part)):
        return None
    blocks += [(own, own[:0]) for own in np.flatnonzero(alone)[:, None]]
    factored = CholeskyParameterisation(objective, space, blocks)
    start = factored.entries(theta)
    for own, _ in blocks:  # 0 is a saddle
        start[own] = np.maximum(start[own], 0.1 * space.scale[own])
    found = maximise(factored, factored.space, start[None], tolerance=1e-8, max_steps=40)
    best, log_density = np.clip(factored.written(found.theta[0]), *space.box), found.value[0]
    if not found.converged[0]:  # a ridge that bends, as between skill and form that hardly fades, may end at an sd of 0
        for place in np.flatnonzero(alone):
            start = np.where(np.arange(len(best)) == place, space.box[0], theta)
            found = maximise(objective, space, start[None], tolerance=1e-7, max_steps=30)
            best, log_density = (
                (found.theta[0], found.value[0]) if found.value[0] > log_density else (best, log_density)
            )
    return best if log_density - objective.value(theta[None])[0] > (-1e-5 if stalled else 1e-4) else None
