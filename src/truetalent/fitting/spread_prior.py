"""The reference prior under which a fit's spreads are integrated out.

It is flat in the log of a spread that the data show clearly, which gives Student's t exactly. But the likelihood levels
off as an effect's sd falls to 0, and there a flat prior would put all its weight. So below a knee it is flat in the sd
itself. The knee lies where the likelihood starts to rule larger sds out, times the root of the limit's likelihood
ratio: it sinks out of sight as the evidence for a spread grows. Any other limit, such as a correlation of 1 or an
infinite ballast, is treated alike in its log or logit.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from truetalent.arrays import Floats, Ints
from truetalent.fitting.context import LARGE, FitContext
from truetalent.fitting.spreads import arguments_in, distributions_of
from truetalent.language.distributions.roles import PRECISIONS, SCALES, Role
from truetalent.language.graph import PARAMETER
from truetalent.model.objective import Derivatives, Objective, change_basis, separable_derivatives
from truetalent.optimize.endpoints import SLACK, EndSearch, ProfilePoint, Trial, solve_endpoints
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.newton import maximise
from truetalent.optimize.profile import holding

_CLEAR = 0.14  # a standard error of the log sd under which the limit is ruled out: that of 25 well-measured levels
_FAR = np.array([5.0, 6.0])  # logs of the sd, between which a likelihood with a limit has stopped changing
_LEVEL = 0.5  # less than it changes over that step with even one degree of freedom
_KNEE_ROOT = np.sqrt(2)  # the likelihood root that counts as starting to rule out: a drop of 1
_MAX_LOGS = 20  # as good as infinitely far
_STRIDE = 2.5  # the longest step in from a limit, where the likelihood is flat and a secant says nothing
_ROUGH, _FEW_STEPS = 0.02, 6  # of the maximisation at a limit
_ROUGH_IF_LARGE = 0.5  # where the other parameters are so well known that one Newton step takes nearly all of it
_SLACK_IF_LARGE = 0.02  # in the root at a knee or a node, which an interval feels only faintly
_SUNK = 30.0  # a limit this far below the top sinks its knee so deep that it need be placed only roughly


class Knee(NamedTuple):
    place: int
    value: float
    inward: int  # the sign of a step away from the limit
    power: int  # 1 for an sd, and 2 for what goes as a variance or its reciprocal


class Ray(NamedTuple):
    """A direction in local units, with how many steps along it to try first, and at most."""

    direction: Floats
    first: float
    farthest: float


class SpreadPrior(Objective):
    """The log density of the spreads' logs or logits. `inward` is the sign of a step that adds variance."""

    def __init__(self, context: FitContext, estimate: Estimate, places: Ints) -> None:
        self.context, self.estimate, self.space = context, estimate, context.space
        model, layout = context.problem.model, context.problem.layout
        lines = distributions_of(model)
        self._powers = np.where(layout.mask(arguments_in(lines, SCALES | {Role.INVERSE_SCALE})), 1, 2)
        self._sds = layout.mask(node for node in arguments_in(lines, SCALES) if node.op is PARAMETER)
        self.inward = np.where(layout.mask(arguments_in(lines, PRECISIONS | {Role.MIXING_PRECISION})), -1, 1)
        self._usual, self._axes = context.search.starts.default()[0], np.eye(len(layout.names))
        errors = np.hypot.reduce(estimate.covariance_factor, axis=1, initial=0)
        self._errors = errors / np.abs(self.space.units(estimate.theta)[0])
        diagnoses = np.array([estimate.diagnoses.get(name, "") for name in layout.names], str)
        self._at_limit, clear = diagnoses == "limit", (diagnoses == "") & (self._errors < _CLEAR * self._powers)
        self.knees = self._knees(places[(self.space.transformed & ~clear)[places]].tolist())
        counts = Counter(knee.place for knee in self.knees)
        for knee in (knee for knee in self.knees if counts[knee.place] == 1):
            self.inward[knee.place] = knee.inward

    def _knees(self, places: list[int]) -> list[Knee]:
        """Each end of each range is a candidate, first put at a usual value."""
        space, objective, theta = self.space, self.context.objective, self.estimate.theta
        ends = [Knee(at, self._usual[at], inward, int(self._powers[at])) for at in places for inward in (1, -1)]
        # One with no error is idle, as is the half-life of an effect with no spread.
        idle = [end for end in ends if not (self._at_limit[end.place] or self._errors[end.place])]
        ways = space.step(theta, self._usual)
        resting = [end for end in ends if self._at_limit[end.place] and end.inward * ways[end.place] > 0]
        deficits = dict.fromkeys(resting, 0.0) | self._deficits([end for end in ends if end not in idle + resting])
        firsts = {end: abs(ways[end.place]) for end in resting}
        firsts |= {end: min(self._errors[end.place], 1) for end in deficits if not self._at_limit[end.place]}
        outs: dict[Knee, float | None] = {end: _KNEE_ROOT * firsts[end] for end in firsts if deficits[end] > _SUNK}
        rays = {
            end: Ray(end.inward * self._axes[end.place], first, first + _MAX_LOGS)
            for end, first in firsts.items()
            if end not in outs
        }
        found = distances_to_root(
            self.context, objective, theta, self.estimate.log_density, list(rays.values()), _KNEE_ROOT
        )
        outs |= zip(rays, found, strict=True)
        knees = []
        for end, deficit in deficits.items():
            inward, out = end.inward * self._axes[end.place], outs.get(end)
            ruled_out = self._usual if out is None else space.move(theta, out * inward)
            knee = space.move(ruled_out, -end.power * min(deficit / 2, _MAX_LOGS) * inward)
            knees.append(end._replace(value=knee[end.place]))
        return idle + knees

    def _deficits(self, ends: list[Knee]) -> dict[Knee, float]:
        """How far the likelihood is below its top at each of these ends, but for those where it falls for ever."""
        space, objective, theta = self.space, self.context.objective, self.estimate.theta
        marginal = self.context.marginal  # normal rows, or rows as good as normal, rule out an infinite sd
        if ends and marginal and (marginal.exact.quadratic or marginal.trusts_working_model(theta)):
            ends = [end for end in ends if end.inward > 0 or not self._sds[end.place]]
        if not ends:
            return {}
        places, outward = np.array([(end.place, -end.inward * end.power) for end in ends]).T
        axes = self._axes[places]
        steps = _FAR[:, None, None] * outward[:, None] * axes
        far = np.clip(space.move(np.where(axes * self._at_limit, self._usual, theta) + 0 * steps, steps), *space.box)
        near, beyond = objective.value(far.reshape(-1, len(theta))).reshape(2, -1)
        level = np.flatnonzero(np.abs(beyond - near) < _LEVEL)
        if not len(level):
            return {}
        box = holding(space, places[level], far[0, level, places[level]])
        tolerance = _ROUGH_IF_LARGE if objective.rows > LARGE else _ROUGH
        tops = maximise(objective, space, far[0, level], box, tolerance, _FEW_STEPS).value
        return {ends[i]: max(self.estimate.log_density - float(value), 0) for i, value in zip(level, tops, strict=True)}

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


def distances_to_root(
    context: FitContext, objective: Objective, theta: Floats, top: float, rays: list[Ray], root: float
) -> list[float | None]:
    """How many steps along each ray it takes to fall by root² / 2 from `top`. None if its farthest does not."""
    space, origin = context.space, ProfilePoint(0, 0, 0, theta)

    def at(trials: list[Trial]) -> list[ProfilePoint]:
        steps = np.array([position * rays[ray].direction for ray, position, _ in trials])
        points = np.clip(space.move(theta + 0 * steps, steps), *space.box)
        each = zip(trials, top - objective.value(points), points, strict=True)
        return [ProfilePoint(position, drop, position, point) for (_, position, _), drop, point in each]

    slack = _SLACK_IF_LARGE if context.objective.rows > LARGE else SLACK
    searches = [EndSearch(origin, ray.first, ray.farthest, root, _STRIDE, slack=slack) for ray in rays]
    return solve_endpoints(searches, at)
