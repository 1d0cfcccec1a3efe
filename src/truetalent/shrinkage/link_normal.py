"""The posterior of a talent that is normal on the link scale, by adaptive Gauss-Hermite quadrature."""

from functools import cache

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.numerics.quadrature import gauss_hermite
from truetalent.numerics.roots import safeguarded_newton
from truetalent.shrinkage.mixture import ConjugateMixture

# Up to each sd of talent's link: the nodes, the slices, and the share of the variance that lies between slices.
_WIDEST = (0.15, 0.4, 0.9)
_RULES = ((7, 1, 0.0), (11, 3, 0.3), (25, 7, 0.64), (61, 13, 0.8))
_MODE_TOLERANCE = 1e-3  # in posterior sds; the quadrature needs only to be centred


@cache
def _rule(which: int) -> tuple[Floats, Floats, Floats]:
    """Nodes, their weights, and each one's share in each slice. Slices of a normal are themselves normal."""
    nodes, count, between = _RULES[which]
    (z, mass), (places, shares) = gauss_hermite(nodes), gauss_hermite(count)
    away = z[:, None] - np.sqrt(between) * places
    return z, mass, special.softmax(np.log(shares) - away**2 / (2 * (1 - between)), axis=1)


def link_normal_posterior(
    family: ConjugateFamily,
    centres: Floats,
    centre_variances: Floats,
    sizes: Floats,
    dispersion: Floats,
    weights: Floats,
    y: Floats,
    n: Floats,
) -> ConjugateMixture:
    """`centres` and their variances are (entities, components); talent's variance about them is 1 / sizes."""
    trials, rate = n[:, None] / dispersion, family.rate(y, n)[:, None]
    mode = _mode(family, centres, sizes, trials, rate)
    precision = sizes + trials * family.variance(family.inverse_link(mode))
    z, mass, slices = _rule(int(np.searchsorted(_WIDEST, sizes.min() ** -0.5)))
    away = z / np.sqrt(precision)[..., None]
    # The log density against its value at the mode, in a form that keeps its digits when trials are many.
    at_mode = family.inverse_link(mode)[..., None]
    rise = at_mode * np.expm1(np.minimum(away, 300))
    rise = np.log1p(np.maximum(rise, 1e-16 - 1)) if family.bounded else rise
    log_density = trials[..., None] * (rate[..., None] * away - rise)
    log_density -= sizes[:, None] * away * (away / 2 + (mode - centres)[..., None])
    mass = special.softmax(log_density + z * z / 2 + np.log(mass), axis=2)
    # Uncertainty about the centre moves the whole posterior, in so far as talent is regressed to it.
    middle = (mass * away).sum(axis=2, keepdims=True)
    added = (centre_variances * (sizes / precision) ** 2)[..., None]
    stretch = np.sqrt(1 + added * precision[..., None])
    # The centre's posterior leans so that its mean rate is the rate at its mode.
    curvature = 1 - 2 * family.size_offset * family.inverse_link(centres)  # of the inverse link, over its slope
    lean = added * (precision / sizes * curvature)[..., None] / 2
    rates = family.inverse_link(mode[..., None] + middle - lean + (away - middle) * stretch)
    # A wide posterior is far from conjugate, but overlapping slices of it are not: each becomes a component.
    change = rates - at_mode
    held, first, second = (np.maximum(mass, 1e-200) * change**power @ slices for power in range(3))
    means = family.clip(at_mode + first / held)
    slice_sizes = family.size(means, np.maximum(second / held - (first / held) ** 2, 0))
    parts = np.broadcast_arrays(means, slice_sizes, dispersion[:, None], held * weights[:, None])
    return ConjugateMixture.of(family.name, *(x.reshape(len(n), -1) for x in parts))


def _mode(family: ConjugateFamily, centres: Floats, sizes: Floats, trials: Floats, rate: Floats) -> Floats:
    """The posterior mode of talent's link, by Newton's method from the conjugate answer."""
    prior = family.clip(family.inverse_link(centres))
    size = sizes / family.variance(prior)
    start = family.link(family.clip((size * prior + trials * rate) / (size + trials)))

    def scaled_gradient(mode: Floats, rows: Ints | slice) -> tuple[Floats, Floats]:
        mean = family.inverse_link(mode[rows])
        root = np.sqrt(sizes + trials[rows] * family.variance(mean))
        return (sizes * (mode[rows] - centres[rows]) - trials[rows] * (rate[rows] - mean)) / root, root

    return safeguarded_newton(scaled_gradient, start, value_tolerance=_MODE_TOLERANCE, max_step=1)
