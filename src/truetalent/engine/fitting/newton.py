"""Newton's method in a trust region, within bounds, from many starts at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.engine.fitting.collinear import Frame, frame_for
from truetalent.engine.fitting.space import Space
from truetalent.engine.fitting.steps import definite, diagonal, linear_step, trusted_step
from truetalent.engine.objective import Slopes, Surface

_HOPELESS = 25.0  # log-likelihood units behind the leader
_RADIUS = 3.0  # in local units
_ROOM = 1_000_000  # Hessian entries held at once


class Climb(NamedTuple):
    """Each has a leading axis of starts."""

    theta: Floats
    value: Floats
    settled: Bools  # false where it stalled, as on a kink or at the edge of the legal region, or ran out of steps

    def take(self, which: Ints | Bools | slice) -> "Climb":
        return Climb(self.theta[which], self.value[which], self.settled[which])


def joined(parts: Sequence[Climb]) -> Climb:
    return Climb(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))


def climb(
    surface: Surface,
    space: Space,
    starts: Floats,
    box: tuple[Floats, Floats] | None = None,
    tolerance: float = 1e-9,
    most: int = 300,
    race: bool = False,
    eager: float = np.inf,
) -> Climb:
    """Climb until a step would gain less than `tolerance`. `box` gives each start bounds of its own.

    In a `race`, starts that cannot catch the leader are left where they are. Steps towards a limit are lengthened
    only while they promise less than `eager`.
    """
    floor, ceiling = (np.broadcast_to(bound, starts.shape) for bound in box or space.box)
    theta, count = np.clip(starts, floor, ceiling), len(starts)
    if count > 1 and theta.size * theta.shape[1] > _ROOM:
        halves = [slice(count // 2), slice(count // 2, None)]
        return joined(
            [climb(surface, space, theta[h], (floor[h], ceiling[h]), tolerance, most, race, eager) for h in halves]
        )
    with np.errstate(all="ignore"):
        party = _Party(surface, space, theta, floor, ceiling)
        live = np.flatnonzero(party.here.value > -np.inf)
        for turn in range(most):
            if not len(live):
                break
            plan = party.plan(live, turn)
            going, heights = party.stop_some(live, plan, tolerance), party.here.value
            if race and turn > 5:
                going &= heights[live] + plan.promise * (most - turn) > heights.max() - _HOPELESS
            if len(live := live[going]):
                party.try_steps(live, _Plan(*(field[going] for field in plan)), eager)
    return Climb(theta, party.here.value, party.settled)


class _Plan(NamedTuple):
    step: Floats
    size: Floats  # of its guarded part
    promise: Floats  # the gain from all of it
    gain: Floats  # from as much of it as is trusted
    damped: Floats  # above 0 where the radius holds it back


class _Party:
    """The starts as they climb, with how far each trusts its quadratic model. `live` picks those still going."""

    def __init__(self, surface: Surface, space: Space, theta: Floats, floor: Floats, ceiling: Floats) -> None:
        self.surface, self.space, self.theta, self.floor, self.ceiling = surface, space, theta, floor, ceiling
        self.here = local_slopes(surface, space, theta)
        self.frame = frame_for(surface, space, theta, self.here, floor, ceiling)
        if self.frame:
            self.here = local_slopes(surface, space, theta, frame=self.frame)
        self.settled, self.cautious = np.zeros((2, len(theta)), bool)
        self.radius, self.length = np.full(len(theta), _RADIUS), np.ones(len(theta))
        self.last, self.stretch = np.zeros_like(theta), np.ones_like(theta)
        self.tails = space.curved & ~space.signed
        self.guarded = ~space.linear | self.tails  # a linear parameter may step as far as it likes
        self.projecting = space.projected.any() and not space.linear.all() and not self.frame

    def plan(self, live: Ints, turn: int) -> _Plan:
        at, (_, gradient, curvature, rough) = self.theta[live], (field[live] for field in self.here)
        # A step up lowers a parameter that hangs below its anchor, so either bound may be either way.
        reach = self.space.step(at, np.array([self.floor[live], self.ceiling[live]]))
        room = np.minimum(*reach), np.maximum(*reach)
        held = ((room[0] >= 0) & (gradient <= 0)) | ((room[1] <= 0) & (gradient >= 0))
        matrix = definite(gradient, curvature, rough, held, self.cautious[live], turn)
        step, damping = trusted_step(gradient, matrix, held, room, self.guarded, self.radius[live])
        rise, bend = np.vecdot(gradient, step), np.vecdot(step, (matrix @ step[..., None])[..., 0]) / 2
        size, length = np.sqrt(np.vecdot(step, step * self.guarded)), self.length[live]
        if self.frame:
            step = np.where(self.frame.mixed, step @ self.frame.basis.T / self.space.units(at)[0], step)
        return _Plan(step, size, np.abs(rise - bend), length * (rise - length * bend), damping)

    def stop_some(self, live: Ints, plan: _Plan, tolerance: float) -> Bools:
        """Finish the starts that have arrived or stalled, and say which go on."""
        free, near = plan.damped == 0, plan.promise < 5 * tolerance
        arrived = (plan.promise < tolerance) & (free | (self.radius[live] > 0.3))
        if (small := arrived & (np.abs(plan.step).max(axis=1, initial=0) < 0.05)).any():  # too small to need checking
            self.theta[live[small]] = self._moved(live[small], plan.step[small])
            self.here.value[live[small]] += plan.promise[small]
        going = ~arrived & (np.abs(plan.gain) > tolerance * np.where(near, 1, 1e-2))
        self.settled[live] = arrived | (~going & free & near)
        return np.asarray(going)

    def try_steps(self, live: Ints, plan: _Plan, eager: float) -> None:
        # Towards an sd of 0 or an infinite ballast every Newton step is the same size, so lengthen them.
        last, value = self.last[live], self.here.value[live]
        steady = self.tails & (plan.step * last > 0.7 * last**2) & (np.abs(plan.step) > 0.3)
        self.stretch[live] = np.where(steady & (plan.gain < eager)[:, None], np.minimum(2 * self.stretch[live], 4), 1)
        trial = self._moved(live, plan.step * self.stretch[live] * self.length[live, None])
        there = local_slopes(self.surface, self.space, trial, frame=self.frame)
        poor = np.flatnonzero((there.value < value + plan.gain / 4) & (there.value > -np.inf))
        if self.projecting and len(poor):
            self._project(trial, there, poor, live[poor])
        better, good = there.value > value, there.value > value + plan.gain / 2
        _adopt(self.theta, self.here, live, trial, there, better)
        radius, length = self.radius[live], self.length[live]
        shrunk = np.where(plan.size > 0, plan.size / 2, radius)
        self.radius[live] = np.where(better, np.minimum(radius * (1 + 2 * good), _RADIUS), shrunk)
        self.length[live] = np.where(better, np.minimum(length * (1.5 + 2 * good), 1), length * 0.4)
        self.cautious[live], self.last[live] = ~better & ~self.cautious[live], plan.step * better[:, None]

    def _moved(self, which: Ints, step: Floats) -> Floats:
        return np.asarray(self.space.move(self.theta[which], step).clip(self.floor[which], self.ceiling[which]))

    def _project(self, trial: Floats, there: Slopes, poor: Ints, which: Ints) -> None:
        """Refit the linear parameters of poor trials, in place. It lets a step follow a curved valley a long way."""
        floor, ceiling = self.floor[which], self.ceiling[which]
        step = linear_step(there.gradient[poor], there.rough[poor], ~self.space.projected | (floor == ceiling))
        second = np.clip(trial[poor] + self.space.units(trial[poor])[0] * step, floor, ceiling)
        found = local_slopes(self.surface, self.space, second)
        _adopt(trial, there, poor, second, found, found.value > there.value[poor])


def _adopt(theta: Floats, here: Slopes, rows: Ints, trial: Floats, there: Slopes, better: Bools) -> None:
    for field, new in zip((theta, *here), (trial, *there), strict=True):
        field[rows[better]] = new[better]


def local_slopes(
    surface: Surface, space: Space, theta: Floats, exact: bool = False, frame: Frame | None = None
) -> Slopes:
    """Derivatives by a step in the space's own units. A start with any that are not finite counts as illegal."""
    units, bends = space.units(theta)
    if space.signed.any() or frame:
        basis = units[:, None] * np.eye(theta.shape[1])
        basis = np.where(frame.mixed, frame.basis, basis) if frame else basis
        value, gradient, curvature, rough = surface.slopes(theta, basis, exact)
    else:
        value, gradient, curvature, rough = surface.slopes(theta, None, exact)
        square = units[:, None] * units[..., None]
        gradient, curvature, rough = gradient * units, curvature * square, rough * square
    diagonal(curvature)[:] -= gradient * bends
    finite = np.isfinite(gradient.sum(axis=1) + curvature.sum(axis=(1, 2)) + rough.sum(axis=(1, 2)))
    return Slopes(np.where(finite, value, -np.inf), gradient, curvature, rough)
