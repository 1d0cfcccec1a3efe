"""Batched trust-region Newton maximisation within bounds, with variable projection for the linear parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.model.objective import Derivatives, Objective, rescale
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize.preconditioning import Preconditioner, preconditioner_for
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.trust_region import gauss_newton_step, positive_definite, trust_region_step

MAX_DEFICIT = 25.0  # log-likelihood units behind the leader, from which an optimum is of no interest
_RADIUS = 3.0  # the widest trust region, in local units: a factor of 20 in a positive parameter
_SMALL_STEP = 0.05  # in local units; a last step so short is taken without checking it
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

    In a `race`, starts that cannot catch the leader are left where they are. Steps towards a limit are lengthened
    only while they promise less than `max_gain_to_extend`.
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


class _ProposedStep(NamedTuple):
    step: Floats
    size: Floats  # of its guarded part
    predicted_gain: Floats  # the gain from all of it
    gain: Floats  # from as much of it as is trusted
    damping: Floats  # above 0 where the radius holds it back


class NewtonRun:
    """The starts as they maximise, with how far each trusts its quadratic model. `live` picks those still going.

    `theta` is the best point at which each has been evaluated, and `current` its derivatives there, in local units.
    If asked to `remember`, it keeps them by the parameters as written too, in `last`; they are 0 for an illegal start.
    """

    def __init__(
        self, objective: Objective, space: ParameterSpace, starts: Floats, box: tuple[Floats, Floats], remember: bool
    ) -> None:
        floor, ceiling = self.floor, self.ceiling = [np.broadcast_to(bound, starts.shape) for bound in box]
        self.objective, self.space, self.theta = objective, space, np.clip(starts, floor, ceiling)
        self.remember, (count, size) = remember, starts.shape
        self.preconditioner: Preconditioner | None = None
        if remember:
            self.last = Derivatives(np.full(count, -np.inf), np.zeros(starts.shape), *np.zeros((2, count, size, size)))
        with np.errstate(all="ignore"):
            self.current = self._evaluate(np.arange(count), self.theta)
            if not remember:
                self.preconditioner = preconditioner_for(objective, space, self.theta, self.current, floor, ceiling)
            if self.preconditioner:
                self.current = self._evaluate(np.arange(count), self.theta)
        self.converged, self.cautious = np.zeros((2, len(starts)), bool)
        self.radius, self.length = np.full(len(starts), _RADIUS), np.ones(len(starts))
        self.previous, self.stretch = np.zeros(starts.shape), np.ones(starts.shape)
        self.final_step, self.final_gain = np.zeros(starts.shape), np.zeros(len(starts))
        self.tails = space.transformed & ~space.fixed_sign
        self.guarded = ~space.linear | self.tails  # a linear parameter may step as far as it likes
        self.projecting = space.projected.any() and not space.linear.all() and not self.preconditioner

    def maximise(
        self, tolerance: float, max_steps: int = 300, race: bool = False, max_gain_to_extend: float = np.inf
    ) -> Optima:
        value, live = self.current.value, np.flatnonzero(self.current.value > -np.inf)
        with np.errstate(all="ignore"):
            for turn in range(max_steps):
                if not len(live):
                    break
                proposal = self._propose(live, turn)
                going = self._check_convergence(live, proposal, tolerance)
                if race and turn > 5:  # early steps say little of where a start will end
                    going &= value[live] + proposal.predicted_gain * (max_steps - turn) > value.max() - MAX_DEFICIT
                live = live[going]
                if len(live):
                    self._try_steps(live, _ProposedStep(*(field[going] for field in proposal)), max_gain_to_extend)
        return Optima(self._moved(slice(None), self.final_step), value + self.final_gain, self.converged)

    def _evaluate(self, which: Ints, theta: Floats) -> Derivatives:
        objective = self.objective.for_starts(which)
        if not self.remember:
            return local_derivatives(objective, self.space, theta, preconditioner=self.preconditioner)
        written, (units, bends) = objective.derivatives(theta), self.space.units(theta)
        local = _with_bends(rescale(written, units), bends)
        _adopt(self.last, which, written, local.value > self.last.value[which])
        return local

    def _propose(self, live: Ints, turn: int) -> _ProposedStep:
        """The trust-region step, holding any parameter that presses on a bound."""
        at, (_, gradient, curvature, gauss_newton) = self.theta[live], (field[live] for field in self.current)
        # A step up lowers a parameter that hangs below its anchor, so either bound may be either way.
        reach = self.space.step(at, np.array([self.floor[live], self.ceiling[live]]))
        room = np.minimum(*reach), np.maximum(*reach)
        held = ((room[0] >= 0) & (gradient <= 0)) | ((room[1] <= 0) & (gradient >= 0))
        matrix = positive_definite(gradient, curvature, gauss_newton, held, self.cautious[live], turn)
        step, damping = trust_region_step(gradient, matrix, held, room, self.guarded, self.radius[live])
        rise, bend = np.vecdot(gradient, step), np.vecdot(step, (matrix @ step[..., None])[..., 0]) / 2
        size, length = np.sqrt(np.vecdot(step, step * self.guarded)), self.length[live]
        if self.preconditioner:
            mixed, basis = self.preconditioner
            step = np.where(mixed, step @ basis.T / self.space.units(at)[0], step)
        return _ProposedStep(step, size, np.abs(rise - bend), length * (rise - length * bend), damping)

    def _check_convergence(self, live: Ints, proposal: _ProposedStep, tolerance: float) -> Bools:
        """Finish the starts that have arrived or stalled, and say which go on."""
        free, near = proposal.damping == 0, proposal.predicted_gain < 5 * tolerance
        arrived = (proposal.predicted_gain < tolerance) & (free | (self.radius[live] > 0.3))
        small = arrived & (np.abs(proposal.step).max(axis=1, initial=0) < _SMALL_STEP)
        self.final_step[live[small]] = proposal.step[small]
        self.final_gain[live[small]] = proposal.predicted_gain[small]
        going = ~arrived & (np.abs(proposal.gain) > tolerance * np.where(near, 1, 1e-2))
        self.converged[live] = arrived | (~going & free & near)
        return np.asarray(going)

    def _try_steps(self, live: Ints, proposal: _ProposedStep, max_gain_to_extend: float) -> None:
        """Keep each step that gains, and widen or narrow its trust region by how much of its promise it kept."""
        # Towards an sd of 0 or an infinite ballast every Newton step is the same size, so lengthen them.
        previous, value = self.previous[live], self.current.value[live]
        steady = self.tails & (proposal.step * previous > 0.7 * previous**2) & (np.abs(proposal.step) > 0.3)
        steady &= (proposal.gain < max_gain_to_extend)[:, None]
        self.stretch[live] = np.where(steady, np.minimum(2 * self.stretch[live], 4), 1)
        trial = self._moved(live, proposal.step * self.stretch[live] * self.length[live, None])
        there = self._evaluate(live, trial)
        poor = np.flatnonzero((there.value < value + proposal.gain / 4) & (there.value > -np.inf))
        if self.projecting and len(poor):
            self._project(trial, there, poor, live[poor])
        better, good = there.value > value, there.value > value + proposal.gain / 2
        _adopt((self.theta, *self.current), live, (trial, *there), better)
        radius, length = self.radius[live], self.length[live]
        shrunk = np.where(proposal.size > 0, proposal.size / 2, radius)
        self.radius[live] = np.where(better, np.minimum(radius * (1 + 2 * good), _RADIUS), shrunk)
        self.length[live] = np.where(better, np.minimum(length * (1.5 + 2 * good), 1), length * 0.4)
        self.cautious[live], self.previous[live] = ~better & ~self.cautious[live], proposal.step * better[:, None]

    def _moved(self, which: Ints | slice, step: Floats) -> Floats:
        return np.asarray(self.space.move(self.theta[which], step).clip(self.floor[which], self.ceiling[which]))

    def _project(self, trial: Floats, there: Derivatives, poor: Ints, which: Ints) -> None:
        """Refit the linear parameters of poor trials, in place. It lets a step follow a curved valley a long way."""
        floor, ceiling = self.floor[which], self.ceiling[which]
        held = ~self.space.projected | (floor == ceiling)
        step = gauss_newton_step(there.gradient[poor], there.gauss_newton[poor], held)
        second = np.clip(trial[poor] + self.space.units(trial[poor])[0] * step, floor, ceiling)
        refitted = self._evaluate(which, second)
        _adopt((trial, *there), poor, (second, *refitted), refitted.value > there.value[poor])


def _adopt(kept: Sequence[Floats], rows: Ints, trial: Sequence[Floats], better: Bools) -> None:
    for field, new in zip(kept, trial, strict=True):
        field[rows[better]] = new[better]


def local_derivatives(
    objective: Objective,
    space: ParameterSpace,
    theta: Floats,
    exact: bool = False,
    preconditioner: Preconditioner | None = None,
) -> Derivatives:
    """Derivatives by a step in the space's own units."""
    units, bends = space.units(theta)
    if not (space.fixed_sign.any() or preconditioner):
        return _with_bends(rescale(objective.derivatives(theta, None, exact), units), bends)
    basis = units[:, None] * np.eye(theta.shape[1])
    basis = np.where(preconditioner.mixed, preconditioner.basis, basis) if preconditioner else basis
    return _with_bends(objective.derivatives(theta, basis, exact), bends)


def _with_bends(derivatives: Derivatives, bends: Floats) -> Derivatives:
    """With the curvature of the transforms themselves. A start with any derivative not finite counts as illegal."""
    value, gradient, curvature, gauss_newton = derivatives
    diagonal(curvature)[:] -= gradient * bends
    finite = np.isfinite(gradient.sum(axis=1) + curvature.sum(axis=(1, 2)) + gauss_newton.sum(axis=(1, 2)))
    return Derivatives(np.where(finite, value, -np.inf), gradient, curvature, gauss_newton)
