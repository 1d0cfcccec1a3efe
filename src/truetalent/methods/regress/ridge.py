"""The likelihood along the log of the ballast, with the other parameters at their best for each value of it.

One trace gives the profile interval and, with a prior and Laplace's approximation across the ridge, the posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.engine.newton import climb
from truetalent.engine.objective import Slopes, Surface, rebased
from truetalent.engine.space import Space

LogPrior = Callable[[Floats], tuple[Floats, Floats, Floats]]  # of t: its value, slope and minus its second derivative
_SHARP = 0.12  # an sd of t below which its likelihood is as good as normal


@dataclass
class _Tilted:
    """A surface times a prior on its first parameter."""

    surface: Surface
    prior: LogPrior
    rows: int
    noise: float
    latest: Slopes = field(init=False)

    def value(self, theta: Floats) -> Floats:
        return self.surface.value(theta) + self.prior(theta[:, 0])[0]

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        value, gradient, curvature, rough = (x.copy() for x in self.surface.slopes(theta, None, exact))
        height, slope, bend = self.prior(theta[:, 0])
        gradient[:, 0] += slope
        curvature[:, 0, 0] += bend
        rough[:, 0, 0] += bend
        self.latest = Slopes(value + height, gradient, curvature, rough)
        return self.latest if basis is None else rebased(self.latest, basis)


class Ridge(NamedTuple):
    thetas: Floats  # (nodes, parameters), by rising t
    heights: Floats  # of the log-likelihood
    slopes: Floats  # its derivative along the ridge
    covariances: Floats  # of the other parameters, at each node
    log_widths: Floats  # how much of the parameter space each node stands for

    def profile(self, level: float) -> tuple[float, float, float]:
        """The best t, and the ends of its interval. Each is infinite where the likelihood does not turn."""
        t, u = self.thetas[:, 0], np.linspace(0, 1, 64, endpoint=False)
        step, low, high = np.diff(t)[:, None], self.heights[:-1, None], self.heights[1:, None]
        # Hermite's cubic, with its slopes limited so that a flat tail grows no bump.
        rise = high - low
        first, last = self.slopes[:-1, None] * step, self.slopes[1:, None] * step
        shrink = np.where(first * last > 0, np.minimum(1, 3 * abs(rise) / np.maximum(np.hypot(first, last), 1e-300)), 1)
        curve = low + u * rise + u * (1 - u) * ((1 - u) * (first * shrink - rise) - u * (last * shrink - rise))
        t, curve = np.append(t[:-1, None] + u * step, t[-1]), np.append(curve, self.heights[-1])
        top = curve.max()
        best = np.inf if curve[-1] > top - 1e-9 else -np.inf if curve[0] > top - 1e-9 else t[curve.argmax()]
        if np.isfinite(best):  # where the slope of the curve passes 0
            near = slice(curve.argmax() - 1, curve.argmax() + 2)
            best = np.interp(0, -np.diff(curve[near]) / np.diff(t[near]), (t[near][1:] + t[near][:-1]) / 2)
        above = curve - top + special.ndtri((1 + level) / 2) ** 2 / 2
        i, j = np.flatnonzero(above >= 0)[[0, -1]]
        left = np.interp(0, above[[i - 1, i]], t[[i - 1, i]]) if i else -np.inf
        right = np.interp(0, above[[j + 1, j]], t[[j + 1, j]]) if j + 1 < len(t) else np.inf
        return float(best), float(left), float(right)

    def posterior(self, prior: LogPrior, even: float) -> tuple[Floats, Floats]:
        """A few values of t and their weights: Gauss's rule for its posterior, on the scale logistic(even - t)."""
        t = self.thetas[:, 0]
        mass = special.softmax(self.heights + self.log_widths + prior(t)[0])
        mean = mass @ t
        sd = np.sqrt(mass @ (t - mean) ** 2)
        even = min(even, float(mean) + 1)
        x = special.expit(even - t)
        middle, scale = mass @ x, np.sqrt(mass @ (x - mass @ x) ** 2)
        count = min(1 + int(np.searchsorted([0.02, 0.15, 0.35, 0.6], sd)), int(np.count_nonzero(mass > 1e-6)))
        if count == 1:
            return np.array([mean]), np.ones(1)
        # Golub and Welsch: the nodes are the eigenvalues of x among the polynomials that are orthogonal under `mass`.
        z = (x - middle) / scale
        basis = np.linalg.qr(np.sqrt(mass)[:, None] * z[:, None] ** np.arange(count))[0]
        nodes, vectors = np.linalg.eigh((basis.T * z) @ basis)
        return even - special.logit(np.clip(middle + scale * nodes, x.min(), x.max())), vectors[0] ** 2

    def with_prior_on(self, j: int, sd: float) -> "Ridge":
        """With a Normal(0, sd) prior on the parameter after t numbered j. The profile stays that of the likelihood."""
        pull, value = self.covariances[:, j], self.thetas[:, 1 + j]
        total = sd**2 + pull[:, j]
        thetas = np.column_stack([self.thetas[:, 0], self.thetas[:, 1:] - pull * (value / total)[:, None]])
        covariances = self.covariances - pull[:, None] * pull[..., None] / total[:, None, None]
        log_widths = self.log_widths - (value**2 / total + np.log(total)) / 2
        return self._replace(thetas=thetas, covariances=covariances, log_widths=log_widths)

    def at(self, t: Floats, values: Floats) -> Floats:
        """Something known at each node, interpolated."""
        place = np.interp(t, self.thetas[:, 0], np.arange(len(values)))
        share = np.maximum(1 - np.abs(place[:, None] - np.arange(len(values))), 0)
        return np.tensordot(share, values, 1)


def summit(surface: Surface, start: Floats, scale: Floats, tolerance: float = 1e-7) -> Floats:
    free, plain = np.full(len(start), np.inf), np.zeros(len(start), bool)
    space = Space(-free, free, -free, free, scale, plain, plain)
    found: Floats = climb(surface, space, start[None], tolerance=tolerance).theta[0]
    return found


def trace(
    surface: Surface, prior: LogPrior, start: Floats, scale: Floats, level: float, improve: Callable[[Floats], Floats]
) -> Ridge:
    """Nodes spread from the posterior's mode, ever wider apart. `improve` betters the first guess at each."""
    tilted = _Tilted(surface, prior, surface.rows, surface.noise)
    mode = summit(tilted, improve(start[None])[0], scale, tolerance=0.1)
    curvature = tilted.latest.curvature[0]
    lean = -np.linalg.lstsq(curvature[1:, 1:], curvature[1:, 0])[0]
    sd = min(max(curvature[0, 0] + curvature[0, 1:] @ lean, 1e-12) ** -0.5, 2.0)
    reach = max(3, 1.3 * special.ndtri((1 + level) / 2))
    if sd < _SHARP / 3:  # three nodes, with the widths that give a normal posterior its variance
        away, widths = sd * reach * np.arange(-1, 2), np.array([1, 2 * (reach**2 - 1) * np.exp(-(reach**2) / 2), 1])
    elif sd < _SHARP:
        z = np.linspace(-reach, reach, 5)
        away, widths = sd * z, np.ones(5)
    else:
        z = np.linspace(-2.1, 2.1, 15)
        away, widths = 2.5 * sd * np.sinh(z), np.cosh(z)
    thetas = mode + np.column_stack([away, np.tanh(away)[:, None] * lean])
    return across(surface, improve(thetas), scale, np.log(widths))


def across(surface: Surface, thetas: Floats, scale: Floats, log_widths: Floats) -> Ridge:
    """Settle the other parameters at each t. The last Newton step is not taken but allowed for."""
    count, size = thetas.shape
    (heights, reached, slopes, logdets), radius = np.full((4, count), -np.inf), np.full(count, 2.0)
    covariances, thetas, left = np.zeros((count, size - 1, size - 1)), thetas.copy(), np.arange(count)
    for _ in range(30):
        found = surface.slopes(thetas[left])
        legal = np.isfinite(found.value) & np.isfinite(found.curvature).all(axis=(1, 2))
        left, (value, gradient, curvature, _) = left[legal], (x[legal] for x in found)
        sizes, axes = np.linalg.eigh(curvature[:, 1:, 1:] * scale[1:] * scale[1:, None])
        sizes, axes = np.maximum(np.abs(sizes), 1e-12), axes * scale[1:, None]
        covariances[left] = (axes / sizes[:, None]) @ axes.transpose(0, 2, 1)
        step = np.einsum("nij,nj->ni", covariances[left], gradient[:, 1:])
        gain = (step * gradient[:, 1:]).sum(axis=1) / 2
        heights[left], logdets[left] = value + np.minimum(gain, 1), np.log(sizes).sum(axis=1)
        slopes[left] = gradient[:, 0] - (curvature[:, 0, 1:] * step).sum(axis=1)
        radius[left] /= np.where(value < reached[left], 2, 1)
        reached[left] = value
        reach = np.abs(step / scale[1:]).max(axis=1, initial=0) / radius[left]
        thetas[left, 1:] += step / np.maximum(1, reach)[:, None]
        left = left[(gain > 0.02) & (value + 3 * gain > reached.max() - 15)]
        if not len(left):
            break
    kept = np.isfinite(heights)
    return Ridge(thetas[kept], heights[kept], slopes[kept], covariances[kept], (log_widths - logdets / 2)[kept])
