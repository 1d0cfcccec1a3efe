"""Finding the ridges of many leagues at once, since small fits cost far less together than one by one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.engine.fitting.newton import climb
from truetalent.engine.fitting.space import Space
from truetalent.engine.objective import Slopes, Surface, rebased
from truetalent.methods.regress.ridge import Ridge

Surfaces = Callable[[Floats, Ints], Slopes]  # at each row of parameters, in the league that has the number given
LogPrior = Callable[[Floats, Ints], tuple[Floats, Floats, Floats]]  # of t: its value, slope and minus its bend
_SHARP = 0.12  # an sd of t below which its likelihood is as good as normal


def alone(surface: Surface) -> Surfaces:
    return lambda theta, _: surface.slopes(theta)


@dataclass
class _Numbered:
    """Many leagues as one surface, on which the last parameter is the league's number."""

    surfaces: Surfaces
    prior: LogPrior | None
    curvatures: Floats  # the latest of each league
    rows: int = 0
    noise: float = 1e-12

    def value(self, theta: Floats) -> Floats:
        return self.slopes(theta).value

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        which, (count, size) = theta[:, -1].astype(np.intp), theta.shape
        own = self.surfaces(theta[:, :-1], which)
        height, slope, bend = self.prior(theta[:, 0], which) if self.prior else (0.0, 0.0, 0.0)
        gradient, matrices = np.zeros((count, size)), np.zeros((2, count, size, size))
        gradient[:, :-1], matrices[..., :-1, :-1] = own.gradient, (own.curvature, own.rough)
        gradient[:, 0] += slope
        matrices[..., 0, 0] += bend
        legal = np.isfinite(own.value)
        self.curvatures[which[legal]] = matrices[0, legal, :-1, :-1]
        found = Slopes(own.value + height, gradient, *matrices)
        return found if basis is None else rebased(found, basis)


def summits(
    surfaces: Surfaces, starts: Floats, which: Ints, scale: Floats, prior: LogPrior | None, tolerance: float
) -> tuple[Floats, Floats]:
    """Each league's optimum, and the curvature about there."""
    starts, size = np.column_stack([starts, which]), len(scale)
    numbered = _Numbered(surfaces, prior, np.zeros((which.max() + 1, size, size)))
    free, plain = np.full(size + 1, np.inf), np.zeros(size + 1, bool)
    space = Space(-free, free, -free, free, np.append(scale, 1), plain, plain)
    held = np.arange(size + 1) == size
    box = np.where(held, starts, -np.inf), np.where(held, starts, np.inf)
    return climb(numbered, space, starts, box, tolerance).theta[:, :-1], numbered.curvatures[which]


def trace(
    surfaces: Surfaces,
    prior: LogPrior,
    starts: Floats,
    scale: Floats,
    level: float,
    improve: Callable[[Floats], Floats] = np.asarray,
) -> list[Ridge]:
    """Nodes spread from each posterior's mode, ever wider apart. `improve` betters the first guess at each."""
    modes, curvatures = summits(surfaces, improve(starts), np.arange(len(starts)), scale, prior, 0.1)
    leans = -np.einsum("nij,nj->ni", _inverted(curvatures, scale)[0], curvatures[:, 1:, 0])
    sds = np.maximum(curvatures[:, 0, 0] + (curvatures[:, 0, 1:] * leans).sum(axis=1), 0.25) ** -0.5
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
    return across(surfaces, improve(thetas), which, scale, np.log(widths))


def across(surfaces: Surfaces, thetas: Floats, which: Ints, scale: Floats, log_widths: Floats) -> list[Ridge]:
    """Settle the other parameters at each t. The last Newton step is not checked but allowed for."""
    (count, size), firsts = thetas.shape, np.flatnonzero(np.diff(which, prepend=-1))
    (heights, reached, slopes, logdets), radius = np.full((4, count), -np.inf), np.full(count, 2.0)
    covariances, thetas, left = np.zeros((count, size - 1, size - 1)), thetas.copy(), np.arange(count)
    for _ in range(30):
        found = surfaces(thetas[left], which[left])
        legal = np.isfinite(found.value) & np.isfinite(found.curvature).all(axis=(1, 2))
        left, (value, gradient, curvature, _) = left[legal], (x[legal] for x in found)
        covariances[left], logdets[left] = _inverted(curvature, scale)
        step = np.einsum("nij,nj->ni", covariances[left], gradient[:, 1:])
        gain = (step * gradient[:, 1:]).sum(axis=1) / 2
        heights[left] = value + np.minimum(gain, 1)
        slopes[left] = gradient[:, 0] - (curvature[:, 0, 1:] * step).sum(axis=1)
        radius[left] /= np.where(value < reached[left], 2, 1)
        reached[left] = value
        reach = np.abs(step / scale[1:]).max(axis=1, initial=0) / radius[left]
        thetas[left, 1:] += step / np.maximum(1, reach)[:, None]
        left = left[(gain > 0.02) & (value + 3 * gain > np.maximum.reduceat(reached, firsts)[which[left]] - 15)]
        if not len(left):
            break
    fields = thetas, heights, slopes, covariances, log_widths - logdets / 2
    nodes = [own[np.isfinite(heights[own])] for own in np.split(np.arange(count), firsts[1:])]
    return [Ridge(*(field[own] for field in fields)) for own in nodes]


def _inverted(curvatures: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The covariance of the parameters after t, and the log determinant of its inverse, up to a constant."""
    sizes, axes = np.linalg.eigh(curvatures[:, 1:, 1:] * scale[1:] * scale[1:, None])
    sizes, axes = np.maximum(np.abs(sizes), 1e-12), axes * scale[1:, None]
    return (axes / sizes[:, None]) @ axes.transpose(0, 2, 1), np.log(sizes).sum(axis=1)
