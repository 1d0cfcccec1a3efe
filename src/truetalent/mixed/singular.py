"""Finish a maximisation that ends near a singular covariance, by reparameterising in its Cholesky factor.

In sds and correlations such an optimum lies infinitely far along a narrow ridge, and an sd of 0 hides the correlation
that would make it worth having. In the factor it is an ordinary point.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import PARAMETER
from truetalent.language.processes import Correlated
from truetalent.mixed.latents import Latents
from truetalent.model.objective import Derivatives, Objective, change_basis
from truetalent.numerics.symmetric import absolute_eigenvalues
from truetalent.optimize.convergence import Assessment
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace

_STEP = 1e-6  # in local units, over which the gradient is differenced
_WORTH_RESTARTING = 1e-4  # a gain in log density; a search that stalled restarts even from a tie
_TIE = 1e-5


def from_cholesky(entries: Any, blocks: list[tuple[Ints, Ints]]) -> Any:
    """The parameters as written. It is analytic in the entries, so that a complex step gives its derivatives."""
    theta = entries.copy()
    for sds, pairs in blocks:
        signs = np.where(entries[..., sds].real < 0, -1, 1)
        theta[..., sds] *= signs
        for place, (j, i) in reversed(list(zip(pairs, combinations(range(len(sds)), 2), strict=True))):
            theta[..., sds[i]] = np.sqrt(theta[..., sds[i]] ** 2 + entries[..., place] ** 2)
            theta[..., place] = signs[..., j] * entries[..., place] / theta[..., sds[i]]
    return theta


class CholeskyParameterisation(Objective):
    """The objective with each block of sds and partial correlations replaced by its factor's diagonal and the rest."""

    def __init__(self, objective: Objective, space: ParameterSpace, blocks: list[tuple[Ints, Ints]]) -> None:
        self.objective, self.rows, self.blocks, self._box = objective, objective.rows, blocks, space.box
        own, scale = np.zeros(len(space.low), bool), space.scale.copy()
        for sds, pairs in blocks:
            own[sds] = own[pairs] = True
            scale[pairs] = scale[sds[np.triu_indices(len(sds), 1)[1]]]
        low, high = np.where(own, -np.inf, space.low), np.where(own, np.inf, space.high)
        self.space = replace(space, low=low, high=high, scale=scale, linear=space.linear & ~own)

    def entries(self, theta: Floats) -> Floats:
        """From the parameters as written."""
        entries = theta.copy()
        for sds, pairs in self.blocks:
            for place, (_, i) in zip(pairs, combinations(range(len(sds)), 2), strict=True):
                entries[place] = entries[sds[i]] * theta[place]
                entries[sds[i]] *= np.sqrt(1 - theta[place] ** 2)
        return entries

    def value(self, theta: Floats) -> Floats:
        return self.objective.value(np.clip(from_cholesky(theta, self.blocks), *self._box))

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        (centre,) = theta
        steps = _STEP * self.space.units(centre)[0]
        points = np.vstack([centre, centre + np.diag(steps)])
        value, gradient, _, _ = self.objective.derivatives(np.clip(from_cholesky(points, self.blocks), *self._box))
        jacobian = from_cholesky(points[:, None] + 1e-20j * np.diag(steps), self.blocks).imag / (1e-20 * steps[:, None])
        gradient = (jacobian @ gradient[..., None])[..., 0]
        curvature = (gradient[0] - gradient[1:]) / steps[:, None]
        curvature = (curvature + curvature.T) / 2
        derivatives = Derivatives(value[:1], gradient[:1], curvature[None], absolute_eigenvalues(curvature)[None])
        return change_basis(derivatives, basis)


def restart_near_singular(
    latents: Latents, objective: Objective, space: ParameterSpace, assessment: Assessment
) -> Floats | None:
    """A better place to maximise from, where the diagnoses call for one."""
    theta, diagnoses, places = assessment.theta, assessment.diagnoses, latents.layout.places
    unbounded = np.isinf(space.floor) & np.isinf(space.ceiling)
    blocks, alone = [], latents.sd_parameters & unbounded
    for line in (line.distribution for line in latents.problem.model.effects):
        if isinstance(line, Correlated) and line.free and all(node.op is PARAMETER for node in line.args):
            own = np.array([places[node.label] for node in line.args])
            if len(set(own)) == len(own) and alone[own[: line.outcomes]].all() and unbounded[own].all():
                blocks.append((own[: line.outcomes], own[line.outcomes :]))
                alone[own] = False
    stalled = any(space.transformed[place] and diagnoses[place] in ("moving", "unbounded") for place in diagnoses)
    if not (stalled or any(place in diagnoses for block in blocks for part in block for place in part)):
        return None
    blocks += [(own, own[:0]) for own in np.flatnonzero(alone)[:, None]]
    factored = CholeskyParameterisation(objective, space, blocks)
    start = factored.entries(theta)
    for own, _ in blocks:  # 0 is a saddle
        start[own] = np.maximum(start[own], 0.1 * space.scale[own])
    optimum = maximise(factored, factored.space, start[None], tolerance=1e-8, max_steps=40)
    best, log_density = np.clip(from_cholesky(optimum.theta[0], blocks), *space.box), optimum.value[0]
    # A ridge that bends, as between skill and form that hardly fades, may end at an sd of 0.
    if not optimum.converged[0]:
        for place in np.flatnonzero(alone):
            start = np.where(np.arange(len(best)) == place, space.box[0], theta)
            optimum = maximise(objective, space, start[None], tolerance=1e-7, max_steps=30)
            if optimum.value[0] > log_density:
                best, log_density = optimum.theta[0], optimum.value[0]
    gain = log_density - objective.value(theta[None])[0]
    return best if gain > (-_TIE if stalled else _WORTH_RESTARTING) else None
