"""Batched trust-region Newton maximisation within bounds, with variable projection for the linear parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.model.objective import Derivatives, Objective, rescale
from truetalent.numerics.scatter import broadcast_rows
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize.preconditioning import Preconditioner, preconditioner_for
from truetalent.optimize.race import Live, ProposedStep, Race
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.trust_region import (
    RADIUS_SLACK,
    gauss_newton_step,
    newton_step,
    positive_definite,
    trust_region_step,
)

MAX_DEFICIT = 25.0  # log-likelihood units behind the leader, from which an optimum is of no interest
_RADIUS = 3.0  # the widest trust region, in local units: a factor of 20 in a positive parameter
_SMALL_STEP = 0.05  # in local units; a last step so short is taken without checking it
_ALONG_VALLEY = 1.0  # a parameter's errors with the rest held; a longer last step follows a valley, and may leave it
_MAX_HESSIAN_ENTRIES = 1_000_000  # held at once


class Optima(NamedTuple):
    """Each has a leading axis of starts."""

    theta: Floats
    value: Floats
    converged: Bools  # false where it stalled, as on a kink or at the edge of the legal region, or ran out of steps

    def take(self, which: Ints | Bools | slice) -> "Optima":
        return Optima(self.theta[which], self.value[which], self.converged[which])


def concatenate_optima(parts: Sequence[Optima]) -> Optima:
    return Optima(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))


def maximise(
    objective: Objective,
    space: ParameterSpace,
    starts: Floats,
    box: tuple[Floats, Floats] | None = None,
    tolerance: float = 1e-9,
    max_steps: int = 300,
    race: bool = False,
    max_gain_to_extend: float = np.inf,
) -> Optima:
    """Maximise until a step would gain less than `tolerance`. `box` gives each start bounds of its own.

    In a `race`, starts that cannot catch the leader are left where they are, and those that join it end where it does.
    Steps towards a limit are lengthened only while they promise less than `max_gain_to_extend`.
    """
    if len(starts) == 1 or starts.size * starts.shape[1] <= _MAX_HESSIAN_ENTRIES:
        run = NewtonRun(objective, space, starts, box or space.box, remember=False)
        return run.maximise(tolerance, max_steps, race, max_gain_to_extend)
    floor, ceiling = (np.broadcast_to(bound, starts.shape) for bound in box or space.box)
    parts = []
    for half in np.split(np.arange(len(starts)), [len(starts) // 2]):
        own, bounds = objective.for_starts(half), (floor[half], ceiling[half])
        parts.append(maximise(own, space, starts[half], bounds, tolerance, max_steps, race, max_gain_to_extend))
    return concatenate_optima(parts)


class NewtonRun:
    """The starts as they maximise, with how far each trusts its quadratic model.

    `theta` ends as the best point at which each was evaluated. If asked to `remember`, it keeps the derivatives there,
    by the parameters as written, in `last`; they are 0 for an illegal start.

    A small problem's cost is the number of calls to NumPy, so work that no start needs is skipped at each stage.
    """

    def __init__(
        self, objective: Objective, space: ParameterSpace, starts: Floats, box: tuple[Floats, Floats], remember: bool
    ) -> None:
        (count, size), (floor, ceiling) = starts.shape, (broadcast_rows(bound, starts.shape) for bound in box)
        self.objective, self.space, self.theta = objective, space, starts.clip(floor, ceiling)
        self.remember, every = remember, np.arange(count)
        self.preconditioner: Preconditioner | None = None
        if remember:
            self.last = Derivatives(np.full(count, -np.inf), np.zeros(starts.shape), *np.zeros((2, count, size, size)))
        with np.errstate(all="ignore"):
            here = self._evaluate(every, self.theta)
            if not remember:
                self.preconditioner = preconditioner_for(objective, space, self.theta, here, floor, ceiling)
            if self.preconditioner:
                here = self._evaluate(every, self.theta)
        self.optima = Optima(self.theta.copy(), here.value.copy(), np.zeros(count, bool))
        trust = np.full(count, _RADIUS), np.ones(count), np.zeros(count, bool)
        live = Live(
            every, self.theta.copy(), floor, ceiling, *here, *trust, np.zeros(starts.shape), np.ones(starts.shape)
        )
        self.live = live.take(here.value > -np.inf) if -np.inf in here.value else live
        self.tails = space.transformed & ~space.fixed_sign
        self.guarded = ~space.linear | self.tails  # a linear parameter may step as far as it likes
        self._curved = not space.linear.all()
        self.projecting = space.projected.any() and self._curved and not self.preconditioner

    def maximise(
        self, tolerance: float, max_steps: int = 300, race: bool = False, max_gain_to_extend: float = np.inf
    ) -> Optima:
        live, field = self.live, Race(self.space, len(self.theta), MAX_DEFICIT) if race else None
        with np.errstate(all="ignore"):
            for turn in range(max_steps if len(live.which) else 0):
                proposal = self._propose(live, turn)
                going = np.minimum(proposal.predicted_gain, np.abs(proposal.gain)) > tolerance
                wanted = field.wanted(live, proposal, turn, max_steps) if field else True
                if np.count_nonzero(going & wanted) < len(going):
                    going = self._check_convergence(live, proposal, tolerance) & wanted
                    if not np.count_nonzero(going):
                        break
                    live, proposal = live.take(going), ProposedStep(*[part[going] for part in proposal])
                self._try_steps(live, proposal, max_gain_to_extend)
            else:
                self._record(live, live.theta, live.value)
        return self.optima.take(field.follows) if field else self.optima

    def _evaluate(self, which: Ints, theta: Floats) -> Derivatives:
        objective = self.objective.for_starts(which)
        if not self.remember:
            return local_derivatives(objective, self.space, theta, preconditioner=self.preconditioner)
        written = objective.derivatives(theta)
        local = in_local_units(written, self.space, theta)
        _adopt(self.last, which, written, local.value > self.last.value[which])
        return local

    def _propose(self, live: Live, turn: int) -> ProposedStep:
        """The trust-region step, holding any parameter that presses on a bound."""
        if plain := self._plain_step(live):
            return plain
        # A step up lowers a parameter that hangs below its anchor, so either bound may be either way.
        gradient, reach = live.gradient, self.space.step(live.theta, np.array([live.floor, live.ceiling]))
        room = np.minimum(*reach), np.maximum(*reach)
        held = ((room[0] >= 0) & (gradient <= 0)) | ((room[1] <= 0) & (gradient >= 0))
        matrix = positive_definite(gradient, live.curvature, live.gauss_newton, held, live.cautious, turn)
        step, damping = trust_region_step(gradient, matrix, held, room, self.guarded, live.radius)
        promise = self._promise(live, step, matrix)
        if self.preconditioner:
            mixed, basis = self.preconditioner
            step = np.where(mixed, step @ basis.T / self.space.units(live.theta)[0], step)
        return ProposedStep(step, self._moved(live, step), *promise, damping)

    def _plain_step(self, live: Live) -> ProposedStep | None:
        """Newton's own, if that is what the trust region would give every start."""
        if self.preconditioner or np.count_nonzero(live.cautious):
            return None
        low, high, held = live.theta <= live.floor, live.theta >= live.ceiling, None
        if np.count_nonzero(low | high):
            slope = live.gradient * np.sign(self.space.units(live.theta)[0])
            held = (low & (slope <= 0)) | (high & (slope >= 0))
        if (step := newton_step(live.gradient, live.curvature, held)) is None:
            return None
        size, *gains = self._promise(live, step, live.curvature)
        if np.count_nonzero(size <= RADIUS_SLACK * live.radius) < len(size):
            return None
        end = self.space.move(live.theta, step)
        if np.count_nonzero((end < live.floor) | (end > live.ceiling)):
            return None
        return ProposedStep(step, end, size, gains[0], gains[1], np.zeros(len(size)))

    def _promise(self, live: Live, step: Floats, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        """A step's size, and the quadratic model's gains from all of it and from as much as is trusted."""
        rise, bend = np.vecdot(live.gradient, step), np.vecdot(step, np.vecdot(matrix, step[:, None])) / 2
        size = np.sqrt(np.vecdot(step, step * self.guarded))
        return size, np.abs(rise - bend), live.length * (rise - live.length * bend)

    def _check_convergence(self, live: Live, proposal: ProposedStep, tolerance: float) -> Bools:
        """Record where each start would finish, and say which have neither arrived nor stalled."""
        free, near = proposal.damping == 0, proposal.predicted_gain < 5 * tolerance
        arrived = (proposal.predicted_gain < tolerance) & (free | (live.radius > 0.3))
        small = arrived & (np.abs(proposal.step).max(axis=1, initial=0) < _SMALL_STEP)
        if self._curved:
            small &= (proposal.step**2 * diagonal(live.curvature)).max(axis=1, initial=0) < _ALONG_VALLEY**2
        value = np.where(small, live.value + proposal.predicted_gain, live.value)
        self._record(live, np.where(small[:, None], proposal.end, live.theta), value)
        going = ~arrived & (np.abs(proposal.gain) > np.where(near & free, tolerance, tolerance / 100))
        self.optima.converged[live.which] = arrived | (~going & free & near)
        return np.asarray(going)

    def _record(self, live: Live, theta: Floats, value: Floats) -> None:
        self.theta[live.which], self.optima.theta[live.which], self.optima.value[live.which] = live.theta, theta, value

    def _try_steps(self, live: Live, proposal: ProposedStep, max_gain_to_extend: float) -> None:
        """Keep each step that gains, and widen or narrow its trust region by how much of its promise it kept."""
        step, value, radius, length = proposal.step, live.value, live.radius, live.length
        # Towards an sd of 0 or an infinite ballast every Newton step is the same size, so lengthen them.
        steady = self.tails & (np.abs(step) > 0.3)
        if np.count_nonzero(steady):
            steady &= (step * live.previous > 0.7 * live.previous**2) & (proposal.gain < max_gain_to_extend)[:, None]
        live.stretch = np.where(steady, np.minimum(2 * live.stretch, 4), 1)
        share = live.stretch * length[:, None]
        trial = self._moved(live, step * share) if np.count_nonzero(share != 1) else proposal.end
        there = self._evaluate(live.which, trial)
        if np.count_nonzero(there.value > value + np.abs(proposal.gain) / 2) == len(value):
            live.theta, (live.value, live.gradient, live.curvature, live.gauss_newton) = trial, there
            live.radius, live.length = np.minimum(3 * radius, _RADIUS), np.minimum(3.5 * length, 1)
            live.cautious[:], live.previous = False, step
            return
        poor = np.flatnonzero((there.value < value + proposal.gain / 4) & (there.value > -np.inf))
        if self.projecting and len(poor):
            self._project(live, trial, there, poor)
        better, good = there.value > value, there.value > value + proposal.gain / 2
        kept = live.theta, live.value, live.gradient, live.curvature, live.gauss_newton
        _adopt(kept, np.arange(len(value)), (trial, *there), better)
        shrunk = np.where(proposal.size > 0, proposal.size / 2, radius)
        live.radius = np.where(better, np.minimum(radius * (1 + 2 * good), _RADIUS), shrunk)
        live.length = np.where(better, np.minimum(length * (1.5 + 2 * good), 1), length * 0.4)
        live.cautious, live.previous = ~better & ~live.cautious, step * better[:, None]

    def _moved(self, live: Live, step: Floats) -> Floats:
        return np.asarray(self.space.move(live.theta, step).clip(live.floor, live.ceiling))

    def _project(self, live: Live, trial: Floats, there: Derivatives, poor: Ints) -> None:
        """Refit the linear parameters of poor trials, in place. It lets a step follow a curved valley a long way."""
        floor, ceiling = live.floor[poor], live.ceiling[poor]
        held = ~self.space.projected | (floor == ceiling)
        step = gauss_newton_step(there.gradient[poor], there.gauss_newton[poor], held)
        second = (trial[poor] + self.space.units(trial[poor])[0] * step).clip(floor, ceiling)
        refitted = self._evaluate(live.which[poor], second)
        _adopt((trial, *there), poor, (second, *refitted), refitted.value > there.value[poor])


def _adopt(kept: Sequence[Floats], rows: Ints, trial: Sequence[Floats], better: Bools) -> None:
    rows = rows[better]
    for field, new in zip(kept, trial, strict=True) if len(rows) else ():
        field[rows] = new[better]


def local_derivatives(
    objective: Objective,
    space: ParameterSpace,
    theta: Floats,
    exact: bool = False,
    preconditioner: Preconditioner | None = None,
) -> Derivatives:
    """Derivatives by a step in the space's own units."""
    if not (np.count_nonzero(space.fixed_sign) or preconditioner):
        return in_local_units(objective.derivatives(theta, None, exact), space, theta)
    units, bends = space.units(theta)
    basis = units[:, None] * np.eye(theta.shape[1])
    basis = np.where(preconditioner.mixed, preconditioner.basis, basis) if preconditioner else basis
    return _with_bends(objective.derivatives(theta, basis, exact), bends)


def in_local_units(written: Derivatives, space: ParameterSpace, theta: Floats) -> Derivatives:
    """From those by the parameters as written."""
    units, bends = space.units(theta)
    return _with_bends(rescale(written, units), bends)


def _with_bends(derivatives: Derivatives, bends: Floats) -> Derivatives:
    """With the curvature of the transforms themselves. A start with any derivative not finite counts as illegal."""
    value, gradient, curvature, gauss_newton = derivatives
    diagonal(curvature)[:] -= gradient * bends
    finite = np.isfinite(np.add.reduce(curvature + gauss_newton, axis=(1, 2)))  # the gradient has just gone into it
    return Derivatives(np.where(finite, value, -np.inf), gradient, curvature, gauss_newton)
