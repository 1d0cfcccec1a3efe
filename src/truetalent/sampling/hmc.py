"""Hamiltonian Monte Carlo for many chains in lock step, so that each leapfrog step is one batched gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from truetalent.arrays import Bools, Floats

if TYPE_CHECKING:
    from truetalent.numerics.cholesky import Cholesky

_SHORTER = 3.0 ** -np.arange(6)  # each try's steps, as a share of the first's
_MAX_ERROR = 8.0  # in a trajectory's energy; past it, the steps were too long for where it went
_WALL = 100.0  # an impossible end, with less of a gain in kinetic energy than this, was reached in good order
_ABSURD = 1e50  # a draw or a gradient this large would overflow the metric
_MAX_RESCALING = 1e6  # of a variance by one window, which keeps a chain that never moved from making it 0

# Points (chains, size), and whether their log densities are wanted, to those and their gradients.
Density = Callable[[Floats, bool], tuple[Floats, Floats]]


class State(NamedTuple):
    points: Floats
    values: Floats
    gradients: Floats

    def take(self, chains: np.ndarray) -> "State":
        return State(*(part[chains] for part in self))

    def replaced(self, chosen: Bools, other: "State") -> "State":
        return State(*(np.where(chosen, new.T, old.T).T.copy() for old, new in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Correlation:
    """Among the effects, given the parameters: that of their normal approximation, through its sparse factor."""

    factor: "Cholesky"
    sds: Floats
    inflation: Floats  # each effect's variance, over what it would be if the others were known

    def root_times(self, rows: Floats) -> Floats:
        return np.asarray(self.factor.draw(rows[None])[0] / self.sds)

    def transposed_root_times(self, rows: Floats) -> Floats:
        return np.asarray(self.factor.whiten((rows / self.sds)[None])[0])


@dataclass(frozen=True, eq=False)
class Metric:
    """A root of the inverse mass matrix: dense among the parameters, and sparse among the effects given them."""

    root: Floats  # (parameters, parameters)
    coupling: Floats  # (parameters, effects): how far each effect follows each parameter
    scales: Floats  # (effects,)
    correlation: Correlation | None

    @classmethod
    def first(cls, parameters: int, effects: int, correlation: Correlation | None = None) -> Self:
        return cls(np.eye(parameters), np.zeros((parameters, effects)), np.ones(effects), correlation)

    def velocity(self, momenta: Floats) -> Floats:
        own = momenta[:, : len(self.root)] @ self.root.T
        return np.hstack([own, self._spread(momenta[:, len(self.root) :]) + own @ self.coupling])

    def force(self, gradients: Floats) -> Floats:
        own, by_effects = gradients[:, : len(self.root)], gradients[:, len(self.root) :]
        return np.hstack([(own + by_effects @ self.coupling.T) @ self.root, self._pull(by_effects)])

    def _spread(self, momenta: Floats) -> Floats:
        return self.scales * (self.correlation.root_times(momenta) if self.correlation else momenta)

    def _pull(self, gradients: Floats) -> Floats:
        scaled = gradients * self.scales
        return self.correlation.transposed_root_times(scaled) if self.correlation else scaled

    def refitted(self, points: Floats, gradients: Floats) -> "Metric":
        """The one under which the draws and their gradients have the same spread, which minimises Fisher's divergence
        from a standard normal. For a normal posterior that is exact from very few draws.
        """
        size, count = len(self.root), len(points)
        if not max(np.abs(points).max(), np.abs(gradients).max()) < _ABSURD:
            return self
        points, gradients = points - points.mean(axis=0), gradients - gradients.mean(axis=0)
        y, w, by_w = points[:, :size], points[:, size:], gradients[:, size:]
        own, prior = np.linalg.solve(self.root, y.T).T, (1 + size) * np.eye(size)
        # Given the parameters, a normal effect's mean is w + variance * gradient, with no noise.
        means = w + self._spread(self._pull(by_w)) - y @ self.coupling
        slopes = np.linalg.solve(own.T @ own + prior, own.T @ means)
        noise = np.sum((means - own @ slopes) ** 2) * np.diag(np.linalg.inv(own.T @ own + prior)) / count
        slopes *= np.fmax(1 - noise / np.sum(slopes**2, axis=1), 0)[:, None]  # James and Stein's shrinkage
        coupling = self.coupling + np.linalg.solve(self.root.T, slopes)
        wide = np.sum(((w - y @ coupling) / self.scales) ** 2, axis=0)
        steep = np.sum((by_w * self.scales) ** 2, axis=0) / (self.correlation.inflation if self.correlation else 1)
        scales = self.scales * np.clip((wide + 1) / (steep + 1), 1 / _MAX_RESCALING, _MAX_RESCALING) ** 0.25
        by_own = (gradients[:, :size] + by_w @ coupling.T) @ self.root
        spread, steepness = (part.T @ part + prior / 4 for part in (own, by_own))
        half = _power(spread, 0.5)
        return Metric(self.root @ half @ _power(half @ steepness @ half, -0.25), coupling, scales, self.correlation)


def _power(matrix: Floats, power: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.maximum(values, 1e-14 * values.max(initial=0)) ** power @ vectors.T)


class Transition(NamedTuple):
    state: State
    chances: Floats  # of acceptance, at the first try; nan for one that ended beyond a wall
    diverged: Bools


class _Trajectory(NamedTuple):
    end: State
    momenta: Floats
    errors: Floats  # in the energy
    sound: Bools


@dataclass(frozen=True, eq=False)
class Kernel:
    density: Density
    metric: Metric
    retries: bool

    def transition(self, state: State, sizes: Floats, steps: int, rng: np.random.Generator) -> Transition:
        """One trajectory for each chain, of so many steps of its own size, and Metropolis's test of its end.

        Where the energy is not kept, as in the neck of a funnel, the trajectory is tried again in shorter steps. Its
        end then counts only if the way back needs steps as short, which keeps detailed balance. One that fails at the
        shortest has diverged.
        """
        momenta = rng.standard_normal(state.points.shape)
        end, _, errors, sound = self._trajectory(state, momenta, sizes, steps)
        chances = np.where(sound & np.isinf(errors), np.nan, np.exp(-np.maximum(errors, 0)))
        if self.retries and len(again := np.flatnonzero(~sound)):
            finer = self._retried(state.take(again), momenta[again], sizes[again], steps)
            for whole, part in zip([*end, errors, sound], [*finer.end, finer.errors, finer.sound], strict=True):
                whole[again] = part
        # With no retries, nothing depends on soundness, and Metropolis's test stands alone.
        accepted = (rng.exponential(size=len(errors)) > errors) & (sound | (not self.retries))
        return Transition(state.replaced(accepted, end), chances, ~sound)

    def _retried(self, start: State, momenta: Floats, sizes: Floats, steps: int) -> _Trajectory:
        """The first sound one of ever shorter trajectories, with an infinite error if a longer one leads back soundly.

        All the tries go in one batch, and all the ways back in another, since the other chains are waiting.
        """
        count, retries = len(sizes), len(_SHORTER) - 1
        chains = np.repeat(np.arange(count), retries)
        tries = self._trajectory(start.take(chains), momenta[chains], np.outer(sizes, _SHORTER[1:]).ravel(), steps)
        firsts = tries.sound.reshape(count, retries).argmax(axis=1)
        chosen = np.arange(count) * retries + firsts
        end, momenta, errors, sound = tries.end.take(chosen), *(part[chosen] for part in tries[1:])
        chains, longer = np.nonzero((np.arange(retries) <= firsts[:, None]) & (sound & np.isfinite(errors))[:, None])
        if len(chains):
            back = self._trajectory(end.take(chains), -momenta[chains], sizes[chains] * _SHORTER[longer], steps)
            errors[chains[back.sound]] = np.inf
        return _Trajectory(end, momenta, errors, sound)

    def _trajectory(self, start: State, momenta: Floats, sizes: Floats, steps: int) -> _Trajectory:
        """Leapfrog with kicks of tan(h/2) and drifts of sin(h), which follows a standard normal with no error."""
        kick, drift, kinetic = np.tan(sizes / 2)[:, None], np.sin(sizes)[:, None], np.vecdot(momenta, momenta) / 2
        points, values, gradients = start
        for step in range(steps):
            momenta = momenta + (2 * kick if step else kick) * self.metric.force(gradients)
            points = points + drift * self.metric.velocity(momenta)
            values, gradients = self.density(points, step == steps - 1)
        momenta = momenta + kick * self.metric.force(gradients)
        gain = np.vecdot(momenta, momenta) / 2 - kinetic
        errors = np.nan_to_num(start.values - values + gain, nan=math.inf, posinf=math.inf)
        sound = np.where(np.isfinite(values), np.abs(errors) < _MAX_ERROR, gain < _WALL)
        return _Trajectory(State(points, values, gradients), momenta, errors, sound)
