"""Trace the profile likelihoods of many populations in one batched Newton run, which is far cheaper than one by one."""

from collections.abc import Callable

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.model.objective import Derivatives, change_basis
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace
from truetalent.shrinkage.profile import ProfileLikelihood

BatchedObjective = Callable[
    [Floats, Ints], Derivatives
]  # at each row of parameters, in the league that has the number given
LogPrior = Callable[[Floats, Ints], tuple[Floats, Floats, Floats]]  # of t: its value, slope and minus its bend
_SHARP = 0.12  # an sd of t below which its likelihood is as good as normal


class _Batch:
    """Starts in many leagues as one objective. Each carries its own number as a last, fixed parameter."""

    rows, relative_error = 0, 1e-12

    def __init__(
        self, objectives: BatchedObjective, starts: Floats, which: Ints, prior: LogPrior | None = None
    ) -> None:
        count, size = starts.shape
        self._objectives, self._which, self._prior = objectives, which, prior
        # The highest point that each start has visited, and the slopes there.
        self.thetas = starts.copy()
        self.best = Derivatives(np.full(count, -np.inf), np.zeros((count, size)), *np.zeros((2, count, size, size)))

    def run(self, scale: Floats, tolerance: float, hold_t: bool = False) -> Floats:
        starts = np.column_stack([self.thetas, np.arange(len(self.thetas))])
        free, no = np.full(starts.shape[1], np.inf), np.zeros(starts.shape[1], bool)
        space, held = ParameterSpace(-free, free, -free, free, np.append(scale, 1), no, no), no.copy()
        held[[0, -1]] = hold_t, True
        box = np.where(held, starts, -np.inf), np.where(held, starts, np.inf)
        return maximise(self, space, starts, box, tolerance).theta[:, :-1]

    def value(self, theta: Floats) -> Floats:
        return self.derivatives(theta).value

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        number, (count, size) = theta[:, -1].astype(np.intp), theta.shape
        own = self._objectives(theta[:, :-1], self._which[number])
        log_density, slope, bend = self._prior(theta[:, 0], self._which[number]) if self._prior else (0.0, 0.0, 0.0)
        value, gradient, matrices = own.value + log_density, np.zeros((count, size)), np.zeros((2, count, size, size))
        gradient[:, :-1], matrices[..., :-1, :-1] = own.gradient, (own.curvature, own.gauss_newton)
        gradient[:, 0] += slope
        matrices[..., 0, 0] += bend
        higher = (value > self.best.value[number]) & np.isfinite(own.curvature).all(axis=(1, 2))
        seen = theta[:, :-1], value, gradient[:, :-1], *matrices[..., :-1, :-1]
        for kept, new in zip((self.thetas, *self.best), seen, strict=True):
            kept[number[higher]] = new[higher]
        found = Derivatives(value, gradient, *matrices)
        return found if basis is None else change_basis(found, basis)


def maximise_each(objectives: BatchedObjective, starts: Floats, which: Ints, scale: Floats) -> Floats:
    """Each league's maximum of the likelihood, to full precision."""
    return _Batch(objectives, starts, which).run(scale, 1e-7)


def trace_profiles(
    objectives: BatchedObjective,
    prior: LogPrior,
    starts: Floats,
    scale: Floats,
    level: float,
    improve: Callable[[Floats], Floats] = np.asarray,
) -> list[ProfileLikelihood]:
    """Nodes spread from each posterior's mode, ever wider apart. `improve` betters the first guess at each."""
    batch = _Batch(objectives, improve(starts), np.arange(len(starts)), prior)
    modes, curvatures = batch.run(scale, 0.1), batch.best.curvature
    leans = -np.vecdot(_inverted(curvatures, scale)[0], curvatures[:, :1, 1:])
    sds = np.maximum(curvatures[:, 0, 0] + np.vecdot(curvatures[:, 0, 1:], leans), 0.25) ** -0.5
    reach = max(3, 1.3 * special.ndtri((1 + level) / 2))
    wide = np.linspace(-2.1, 2.1, 15)
    # Each is the nodes, in sds, and their widths. Those of the first give a normal posterior its variance.
    grids = [
        [reach * np.arange(-1, 2), [1, 2 * (reach**2 - 1) * np.exp(-(reach**2) / 2), 1]],
        [np.linspace(-reach, reach, 5), np.ones(5)],
        [2.5 * np.sinh(wide), np.cosh(wide)],
    ]
    chosen = [np.array(grids[i]) for i in np.searchsorted([_SHARP / 3, _SHARP], sds)]
    which = np.repeat(np.arange(len(starts)), [grid.shape[1] for grid in chosen])
    z, widths = np.hstack(chosen)
    away = z * sds[which]
    thetas = modes[which] + np.column_stack([away, np.tanh(away)[:, None] * leans[which]])
    return profile_at(objectives, improve(thetas), which, scale, np.log(widths))


def profile_at(
    objectives: BatchedObjective,
    thetas: Floats,
    which: Ints,
    scale: Floats,
    log_widths: Floats,
    tolerance: float = 0.02,
) -> list[ProfileLikelihood]:
    """Maximise in the other parameters at each t. So near the optimum, the objective is as good as its parabola."""
    batch = _Batch(objectives, thetas, which)
    batch.run(scale, tolerance, hold_t=True)
    value, gradient, curvature, _ = batch.best
    covariances, logdets = _inverted(curvature, scale)
    rest = np.vecdot(covariances, gradient[:, None, 1:])
    batch.thetas[:, 1:] += np.clip(rest, -2 * scale[1:], 2 * scale[1:])
    log_densities = value + np.minimum(np.vecdot(rest, gradient[:, 1:]) / 2, 1)
    slopes = gradient[:, 0] - np.vecdot(curvature[:, 0, 1:], rest)
    thetas, widths = batch.thetas, log_widths - logdets / 2
    legal = np.flatnonzero(np.isfinite(log_densities))
    leagues = np.split(legal, np.flatnonzero(np.diff(which[legal])) + 1)
    return [ProfileLikelihood(thetas[i], log_densities[i], slopes[i], covariances[i], widths[i]) for i in leagues]


def _inverted(curvatures: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The covariance of the parameters after t, and the log determinant of its inverse, up to a constant."""
    sizes, axes = np.linalg.eigh(curvatures[:, 1:, 1:] * scale[1:] * scale[1:, None])
    sizes, axes = np.maximum(np.abs(sizes), 1e-12), axes * scale[1:, None]
    return (axes / sizes[:, None]) @ axes.transpose(0, 2, 1), np.log(sizes).sum(axis=1)
