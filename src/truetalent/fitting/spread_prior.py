"""The reference prior under which a fit's spreads are integrated out.

It is flat in the log of a spread that the data show clearly, which gives Student's t exactly. But the likelihood levels
off as an effect's sd falls to 0, and there a flat prior would put all its weight. So below a knee it is flat in the sd
itself. The knee lies where the likelihood starts to rule larger sds out, times the root of the limit's likelihood
ratio: it sinks out of sight as the evidence for a spread grows. Any other limit, such as a correlation of 1 or an
infinite ballast, is treated alike in its log or logit.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from truetalent.arrays import Floats, Ints
from truetalent.fitting.context import FitContext
from truetalent.fitting.spreads import arguments_in, distributions_of
from truetalent.language.distributions.roles import PRECISIONS, SCALES, Role
from truetalent.model.objective import Derivatives, Objective, change_basis, separable_derivatives
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.profile import Profile, ProfilePoint, solve_endpoint
from truetalent.optimize.space import ParameterSpace

_CLEAR = 0.14  # a standard error of the log sd under which the limit is ruled out: that of 25 well-measured levels
_FAR = np.array([5.0, 6.0])  # logs of the sd, between which a likelihood with a limit has stopped changing
_LEVEL = 0.5  # less than it changes over that step with even one degree of freedom
_KNEE_ROOT = np.sqrt(2)  # the likelihood root that counts as starting to rule out: a drop of 1
_MAX_LOGS = 20  # as good as infinitely far
_STRIDE = 2.5  # the longest step in from a limit, where the likelihood is flat and a secant says nothing
_ROUGH, _FEW_STEPS = 0.02, 6  # of the maximisation at a limit


class Knee(NamedTuple):
    place: int
    value: float
    inward: int  # the sign of a step away from the limit
    power: int  # 1 for an sd, and 2 for what goes as a variance or its reciprocal


class SpreadPrior(Objective):
    """The log density of the spreads' logs or logits. `inward` is the sign of a step that adds variance."""

    def __init__(self, context: FitContext, estimate: Estimate, places: Ints) -> None:
        self.context, self.estimate, self.space = context, estimate, context.space
        model, layout = context.problem.model, context.problem.layout
        lines = distributions_of(model)
        self._powers = np.where(layout.mask(arguments_in(lines, SCALES | {Role.INVERSE_SCALE})), 1, 2)
        self.inward = np.where(layout.mask(arguments_in(lines, PRECISIONS | {Role.MIXING_PRECISION})), -1, 1)
        self.knees: list[Knee] = []
        for place in places[self.space.transformed[places]].tolist():
            knees = self._knees(place)
            self.knees += knees
            if len(knees) == 1:
                self.inward[place] = knees[0].inward

    def _knees(self, place: int) -> list[Knee]:
        space, estimate, power = self.space, self.estimate, int(self._powers[place])
        theta, axis = estimate.theta, np.eye(len(estimate.theta))[place]
        usual = np.where(axis, self.context.search.starts.default()[0], theta)
        error = np.hypot.reduce(estimate.covariance_factor[place], initial=0) / abs(space.units(theta)[0][place])
        diagnosis = estimate.diagnoses.get(self.context.problem.layout.names[place])
        if diagnosis is None and error < _CLEAR * power:
            return []
        if diagnosis != "limit" and not error:  # it is idle, as is the half-life of an effect with no spread
            return [Knee(place, usual[place], inward, power) for inward in (1, -1)]
        way, knees = space.step(theta, usual)[place], []
        for inward in (1, -1):
            resting = diagnosis == "limit" and inward * way > 0
            deficit = 0 if resting else self._deficit(usual if diagnosis == "limit" else theta, place, -inward * power)
            if deficit is None:
                continue
            out = None
            if resting or diagnosis != "limit":
                first, objective = abs(way) if resting else min(error, 1), self.context.objective
                out = distance_to_root(objective, space, theta, inward * axis, _KNEE_ROOT, first, first + _MAX_LOGS)
            ruled_out = usual if out is None else space.move(theta, inward * out * axis)
            knee = space.move(ruled_out, -inward * power * min(deficit / 2, _MAX_LOGS) * axis)
            knees.append(Knee(place, knee[place], inward, power))
        return knees

    def _deficit(self, theta: Floats, place: int, outward: int) -> float | None:
        """How far the likelihood is below its top at one end of a spread's range; None if it falls for ever."""
        space, objective = self.space, self.context.objective
        steps = outward * _FAR[:, None] * (np.arange(len(theta)) == place)
        far = np.clip(space.move(theta + 0 * steps, steps), *space.box)
        if not abs(np.diff(objective.value(far))[0]) < _LEVEL:
            return None
        (top,) = Profile(objective, space, place).maximise(far[:1, place], far[:1], _ROUGH, _FEW_STEPS).value
        return max(self.estimate.log_density - float(top), 0)

    def heights(self, theta: Floats, knee: Knee) -> Floats:
        """How far each start is from a knee, away from its limit, in logs of the variance."""
        at_knee = np.where(np.arange(theta.shape[1]) == knee.place, knee.value, theta)
        return np.asarray(2 * knee.inward / knee.power * self.space.step(at_knee, theta)[:, knee.place])

    def start(self) -> Floats:
        """The estimates, with each spread that is below its knee raised to it."""
        theta = self.estimate.theta.copy()
        for knee in self.knees:
            if self.heights(theta[None], knee)[0] < 0:
                theta[knee.place] = knee.value
        return theta

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        value, (first, second) = np.zeros(len(theta)), np.zeros((2, *theta.shape))
        for knee in self.knees:
            height = self.heights(theta, knee)
            value -= np.logaddexp(0, -height) / 2
            first[:, knee.place] += expit(-height) * knee.inward / knee.power
            second[:, knee.place] -= 2 * expit(-height) * expit(height) / knee.power**2
        units, bends = self.space.units(theta)
        return change_basis(separable_derivatives(value, first / units, (second - first * bends) / units**2), basis)


def distance_to_root(
    objective: Objective,
    space: ParameterSpace,
    theta: Floats,
    direction: Floats,
    root: float,
    first: float,
    farthest: float,
) -> float | None:
    """How many steps in a direction, in local units, it takes to fall by root² / 2. None if `farthest` does not."""
    (top,) = objective.value(theta[None])

    def at(position: float, _: Floats) -> ProfilePoint:
        there = np.clip(space.move(theta, position * direction), *space.box)
        return ProfilePoint(position, top - objective.value(there[None])[0], position, there)

    return solve_endpoint(at, ProfilePoint(0, 0, 0, theta), first, farthest, root, _STRIDE)
