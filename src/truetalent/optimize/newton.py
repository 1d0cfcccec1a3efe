"""Batched trust-region Newton maximisation within bounds, with variable projection for the linear parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.model.objective import Derivatives, Objective
from truetalent.optimize.preconditioning import Preconditioner, preconditioner_for
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.trust_region import diagonal, gauss_newton_step, positive_definite, trust_region_step

_MAX_DEFICIT = 25.0  # log-likelihood units behind the leader
_RADIUS = 3.0  # in local units
_MAX_HESSIAN_ENTRIES = 1_000_000  # Hessian entries held at once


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
    only while they promise less than `eager`.
    """
    floor, ceiling = (np.broadcast_to(bound, starts.shape) for bound in box or space.box)
    theta, count = np.clip(starts, floor, ceiling), len(starts)
    if count > 1 and theta.size * theta.shape[1] > _MAX_HESSIAN_ENTRIES:
        halves = [slice(count // 2), slice(count // 2, None)]
        return concatenate_optima(
            [
                maximise(
                    objective, space, theta[h], (floor[h], ceiling[h]), tolerance, max_steps, race, max_gain_to_extend
                )
                for h in halves
            ]
        )
    with np.errstate(all="ignore"):
        state = _OptimiserState(objective, space, theta, floor, ceiling)
        live = np.flatnonzero(state.current.value > -np.inf)
        for turn in range(max_steps):
            if not len(live):
                break
            proposal = state.propose(live, turn)
            going, log_densities = state.check_convergence(live, proposal, tolerance), state.current.value
            if race and turn > 5:
                going &= (
                    log_densities[live] + proposal.predicted_gain * (max_steps - turn)
                    > log_densities.max() - _MAX_DEFICIT
                )
            if len(live := live[going]):
                state.try_steps(live, _ProposedStep(*(field[going] for field in proposal)), max_gain_to_extend)
    return Optima(theta, state.current.value, state.converged)


class _ProposedStep(NamedTuple):
    step: Floats
    size: Floats  # of its guarded part
    predicted_gain: Floats  # the gain from all of it
    gain: Floats  # from as much of it as is trusted
    damping: Floats  # above 0 where the radius holds it back


class _OptimiserState:
    """The starts as they maximise, with how far each trusts its quadratic model. `live` picks those still going."""

    def __init__(
        self, objective: Objective, space: ParameterSpace, theta: Floats, floor: Floats, ceiling: Floats
    ) -> None:
        self.objective, self.space, self.theta, self.floor, self.ceiling = objective, space, theta, floor, ceiling
        self.current = local_derivatives(objective, space, theta)
        self.preconditioner = preconditioner_for(objective, space, theta, self.current, floor, ceiling)
        if self.preconditioner:
            self.current = local_derivatives(objective, space, theta, preconditioner=self.preconditioner)
        self.converged, self.cautious = np.zeros((2, len(theta)), bool)
        self.radius, self.length = np.full(len(theta), _RADIUS), np.ones(len(theta))
        self.last, self.stretch = np.zeros_like(theta), np.ones_like(theta)
        self.tails = space.transformed & ~space.fixed_sign
        self.guarded = ~space.linear | self.tails  # a linear parameter may step as far as it likes
        self.projecting = space.projected.any() and not space.linear.all() and not self.preconditioner

    def propose(self, live: Ints, turn: int) -> _ProposedStep:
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
            step = np.where(
                self.preconditioner.mixed, step @ self.preconditioner.basis.T / self.space.units(at)[0], step
            )
        return _ProposedStep(step, size, np.abs(rise - bend), length * (rise - length * bend), damping)

    def check_convergence(self, live: Ints, proposal: _ProposedStep, tolerance: float) -> Bools:
        """Finish the starts that have arrived or stalled, and say which go on."""
        free, near = proposal.damping == 0, proposal.predicted_gain < 5 * tolerance
        arrived = (proposal.predicted_gain < tolerance) & (free | (self.radius[live] > 0.3))
        if (
            small := arrived & (np.abs(proposal.step).max(axis=1, initial=0) < 0.05)
        ).any():  # too small to need checking
            self.theta[live[small]] = self._moved(live[small], proposal.step[small])
            self.current.value[live[small]] += proposal.predicted_gain[small]
        going = ~arrived & (np.abs(proposal.gain) > tolerance * np.where(near, 1, 1e-2))
        self.converged[live] = arrived | (~going & free & near)
        return np.asarray(going)

    def try_steps(self, live: Ints, proposal: _ProposedStep, max_gain_to_extend: float) -> None:
        # Towards an sd of 0 or an infinite ballast every Newton step is the same size, so lengthen them.
        last, value = self.last[live], self.current.value[live]
        steady = self.tails & (proposal.step * last > 0.7 * last**2) & (np.abs(proposal.step) > 0.3)
        self.stretch[live] = np.where(
            steady & (proposal.gain < max_gain_to_extend)[:, None], np.minimum(2 * self.stretch[live], 4), 1
        )
        trial = self._moved(live, proposal.step * self.stretch[live] * self.length[live, None])
        there = local_derivatives(self.objective, self.space, trial, preconditioner=self.preconditioner)
        poor = np.flatnonzero((there.value < value + proposal.gain / 4) & (there.value > -np.inf))
        if self.projecting and len(poor):
            self._project(trial, there, poor, live[poor])
        better, good = there.value > value, there.value > value + proposal.gain / 2
        _adopt(self.theta, self.current, live, trial, there, better)
        radius, length = self.radius[live], self.length[live]
        shrunk = np.where(proposal.size > 0, proposal.size / 2, radius)
        self.radius[live] = np.where(better, np.minimum(radius * (1 + 2 * good), _RADIUS), shrunk)
        self.length[live] = np.where(better, np.minimum(length * (1.5 + 2 * good), 1), length * 0.4)
        self.cautious[live], self.last[live] = ~better & ~self.cautious[live], proposal.step * better[:, None]

    def _moved(self, which: Ints, step: Floats) -> Floats:
        return np.asarray(self.space.move(self.theta[which], step).clip(self.floor[which], self.ceiling[which]))

    def _project(self, trial: Floats, there: Derivatives, poor: Ints, which: Ints) -> None:
        """Refit the linear parameters of poor trials, in place. It lets a step follow a curved valley a long way."""
        floor, ceiling = self.floor[which], self.ceiling[which]
        step = gauss_newton_step(
            there.gradient[poor], there.gauss_newton[poor], ~self.space.projected | (floor == ceiling)
        )
        second = np.clip(trial[poor] + self.space.units(trial[poor])[0] * step, floor, ceiling)
        found = local_derivatives(self.objective, self.space, second)
        _adopt(trial, there, poor, second, found, found.value > there.value[poor])


def _adopt(theta: Floats, here: Derivatives, rows: Ints, trial: Floats, there: Derivatives, better: Bools) -> None:
    for field, new in zip((theta, *here), (trial, *there), strict=True):
        field[rows[better]] = new[better]


def local_derivatives(
    objective: Objective,
    space: ParameterSpace,
    theta: Floats,
    exact: bool = False,
    preconditioner: Preconditioner | None = None,
) -> Derivatives:
    """Derivatives by a step in the space's own units. A start with any that are not finite counts as illegal."""
    units, bends = space.units(theta)
    if space.fixed_sign.any() or preconditioner:
        basis = units[:, None] * np.eye(theta.shape[1])
        basis = np.where(preconditioner.mixed, preconditioner.basis, basis) if preconditioner else basis
        value, gradient, curvature, gauss_newton = objective.derivatives(theta, basis, exact)
    else:
        value, gradient, curvature, gauss_newton = objective.derivatives(theta, None, exact)
        square = units[:, None] * units[..., None]
        gradient, curvature, gauss_newton = gradient * units, curvature * square, gauss_newton * square
    diagonal(curvature)[:] -= gradient * bends
    finite = np.isfinite(gradient.sum(axis=1) + curvature.sum(axis=(1, 2)) + gauss_newton.sum(axis=(1, 2)))
    return Derivatives(np.where(finite, value, -np.inf), gradient, curvature, gauss_newton)
