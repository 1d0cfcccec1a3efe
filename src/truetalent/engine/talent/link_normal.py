"""The posterior of a talent that is normal on the link scale, by adaptive Gauss-Hermite quadrature."""

from functools import cache

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.engine.hermite import hermite
from truetalent.engine.talent.belief import Belief
from truetalent.engine.talent.luck import Luck

# Up to each sd of talent's link: the nodes, the slices, and the share of the variance that lies between slices.
_WIDEST = (0.15, 0.4, 0.9)
_RULES = ((7, 1, 0.0), (11, 3, 0.3), (25, 7, 0.64), (61, 13, 0.8))


@cache
def _rule(which: int) -> tuple[Floats, Floats, Floats]:
    """Nodes, their weights, and each one's share in each slice. Slices of a normal are themselves normal."""
    nodes, count, between = _RULES[which]
    (z, mass), (places, shares) = hermite(nodes), hermite(count)
    away = z[:, None] - np.sqrt(between) * places
    return z, mass, special.softmax(np.log(shares) - away**2 / (2 * (1 - between)), axis=1)


def link_normal_posterior(
    kind: Luck, centres: Floats, doubts: Floats, sizes: Floats, noise: Floats, weights: Floats, y: Floats, n: Floats
) -> Belief:
    """`centres` and their variances `doubts` are (entities, parts); talent's variance about them is 1 / sizes."""
    trials, rate = n[:, None] / noise, kind.rate(y, n)[:, None]
    mode = _mode(kind, centres, sizes, trials, rate)
    precision = sizes + trials * kind.variance(kind.unlink(mode))
    z, mass, slices = _rule(int(np.searchsorted(_WIDEST, sizes.min() ** -0.5)))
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
    added = (doubts * (sizes / precision) ** 2)[..., None]
    stretch = np.sqrt(1 + added * precision[..., None])
    # The centre's posterior leans so that its mean rate is the rate at its mode.
    lean = (added * (precision / sizes)[..., None]) * (1 - 2 * kind.extra * kind.unlink(centres)[..., None]) / 2
    rates = kind.unlink(mode[..., None] + middle - lean + (away - middle) * stretch)
    # A wide posterior is far from conjugate, but overlapping slices of it are not: each becomes a part.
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
