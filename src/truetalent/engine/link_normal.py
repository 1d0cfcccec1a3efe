"""The posterior of a talent that is normal on the link scale, by adaptive Gauss-Hermite quadrature."""

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.engine.belief import Belief
from truetalent.engine.luck import Luck


def link_normal_posterior(
    kind: Luck, centres: Floats, doubts: Floats, sizes: Floats, noise: Floats, weights: Floats, y: Floats, n: Floats
) -> Belief:
    """`centres` and their variances `doubts` are (entities, parts); talent's variance about them is 1 / sizes."""
    trials, rate = n[:, None] / noise, kind.rate(y, n)[:, None]
    mode = _mode(kind, centres, sizes, trials, rate)
    precision = sizes + trials * kind.variance(kind.unlink(mode))
    widest = float((1 / precision + doubts).max()) ** 0.5
    z, mass = special.roots_hermitenorm(7 if widest < 0.1 else 15 if widest < 0.5 else 41)
    away = z / np.sqrt(precision)[..., None]
    # The log density against its value at the mode, in a form that keeps its digits when trials are many.
    at_mode = kind.unlink(mode)[..., None]
    rise = at_mode * np.expm1(np.minimum(away, 300))
    rise = np.log1p(np.maximum(rise, 1e-16 - 1)) if kind.extra else rise
    log_density = trials[..., None] * (rate[..., None] * away - rise)
    log_density -= sizes[:, None] * away * (away / 2 + (mode - centres)[..., None])
    mass = special.softmax(log_density + z * z / 2 + np.log(mass), axis=2)
    # Doubt about the centre moves the whole posterior, in so far as talent is regressed to it.
    middle = (mass * away).sum(axis=2, keepdims=True)
    stretch = np.sqrt(1 + doubts * sizes**2 / precision)[..., None]
    rates = kind.unlink(mode[..., None] + middle + (away - middle) * stretch)
    # A wide posterior is far from conjugate, but overlapping slices of it are not: each becomes a part.
    places, shares = special.roots_hermitenorm(1 if widest < 0.1 else 3 if widest < 0.5 else 7)
    slices = special.softmax(np.log(shares) - (z[:, None] - 0.8 * places) ** 2 / 0.72, axis=1)
    change = rates - at_mode
    held, first, second = (np.maximum(mass, 1e-200) * change**power @ slices for power in range(3))
    means = kind.inside(at_mode + first / held)
    found = kind.size(means, np.maximum(second / held - (first / held) ** 2, 0))
    parts = np.broadcast_arrays(means, found, noise[:, None], held * weights[:, None])
    return Belief.of(kind.name, *(x.reshape(len(n), -1) for x in parts))


def _mode(kind: Luck, centres: Floats, sizes: Floats, trials: Floats, rate: Floats) -> Floats:
    """Newton's method, from the conjugate answer."""
    prior = kind.inside(kind.unlink(centres))
    size = sizes / kind.variance(prior)
    mode: Floats = kind.link(kind.inside((size * prior + trials * rate) / (size + trials)))
    for _ in range(60):
        mean = kind.unlink(mode)
        precision = sizes + trials * kind.variance(mean)
        step = (trials * (rate - mean) - sizes * (mode - centres)) / precision
        mode = mode + np.clip(step, -1, 1)
        if (step * step * precision).max() < 1e-6:
            break
    return mode
