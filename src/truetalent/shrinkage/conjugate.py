"""The conjugate family of each kind of luck: beta-binomial, gamma-Poisson and normal-normal.

That distribution is given by its mean and its size (a beta's a + b, a gamma's rate, a normal's precision), so that
one rule updates all three: a record adds its trials to the size, and pulls the mean toward its own rate.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.errors import Error, unknown

_NEAR_NORMAL = 1e6  # above this shape a skewed normal is good to 1e-7, and the exact functions slow down
_TINY = 1e-100  # so that its product with a size, and its inverse's square, stay in range


class ConjugateFamily:
    """Normal luck. The other two kinds change what differs."""

    name = "normal"
    columns = ("value", "weight")
    low, high = -math.inf, math.inf  # where talent can lie
    size_offset = 0.0  # talent's variance is variance(mean) / (size + size_offset)
    min_size = 1e-100  # stands for a size of 0; a size has the units of the data, unless it is a number of trials

    def link(self, rate: Any) -> Any:
        return rate

    def inverse_link(self, score: Any) -> Any:
        return score

    def variance(self, mean: Any) -> Any:
        """Of one trial's luck. It is also the slope of `inverse_link`."""
        return np.ones_like(mean)

    def rate(self, y: Floats, n: Floats) -> Floats:
        """A record's own rate, or 0 where it has no trials."""
        return np.where(n > 0, y, 0.0)

    def clip(self, rate: Any) -> Any:
        """The nearest rate that has a finite link."""
        return rate

    def toward_limits(self, rate: Any) -> tuple[Any, Any]:
        """The rates that are nearly all the way from this one to each end of talent's range."""
        return rate + 0.999 * (self.low - rate), rate + 0.999 * (self.high - rate)

    def size(self, mean: Any, variance: Any) -> Any:
        """The size that gives talent this variance."""
        with np.errstate(divide="ignore", over="ignore"):
            return np.maximum(self.variance(mean) / variance - self.size_offset, self.min_size)

    def approximate_quantile(self, z: Any, mean: Floats, size: Floats) -> Any:
        """Roughly the link of the quantile at the normal score z."""
        return mean + z / np.sqrt(size)

    def cdf_and_density(self, score: Floats, mean: Floats, size: Floats) -> tuple[Floats, Floats]:
        """The distribution function, and the density of talent's link, at a value of that link."""
        root = np.sqrt(size)
        z = (score - mean) * root
        return special.ndtr(z), root * _normal_pdf(z)


class _CountFamily(ConjugateFamily):
    low = 0.0

    def shapes(self, mean: Floats, size: Floats) -> tuple[Floats, Any]:
        """a and b, where talent's link is log Gamma(a) - log Gamma(b) and a constant."""
        raise NotImplementedError

    def exact(self, score: Floats, a: Floats, b: Floats, size: Floats) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def rate(self, y: Floats, n: Floats) -> Floats:
        return y / np.where(n > 0, n, np.inf)

    def approximate_quantile(self, z: Any, mean: Floats, size: Floats) -> Any:
        # Cornish and Fisher's series, on the asymptotic cumulants of a log-gamma.
        u, v = (1 / np.maximum(shape - 0.5, 0.5) for shape in self.shapes(mean, size))
        both = u + v
        skew, tails = (v - u) / np.sqrt(both), 2 * (u * u - u * v + v * v) / both
        w = z + skew * (z * z - 1) / 6 + tails * z * (z * z - 3) / 24 - skew * skew * z * (2 * z * z - 5) / 36
        return self.link(mean) + np.log1p(v / 2) - np.log1p(u / 2) + (u * u - v * v) / 24 + np.sqrt(both) * w

    def cdf_and_density(self, score: Floats, mean: Floats, size: Floats) -> tuple[Floats, Floats]:
        score, mean, size = np.broadcast_arrays(score, mean, size)
        a, b = np.broadcast_arrays(*self.shapes(mean, size))
        far_from_normal = np.minimum(a, b) < _NEAR_NORMAL
        if far_from_normal.all():
            return self.exact(score, a, b, size)
        u, v = 1 / np.maximum(a, 1), 1 / np.maximum(b, 1)
        sd = np.sqrt(u + v)
        z = np.clip((score - self.link(mean) - (v - u) / 2) / sd, -40, 40)
        below, density = special.ndtr(z - (v - u) / sd * (z * z - 1) / 6), _normal_pdf(z) / sd
        below[far_from_normal], density[far_from_normal] = self.exact(
            score[far_from_normal], a[far_from_normal], b[far_from_normal], size[far_from_normal]
        )
        return below, density


class _BetaBinomial(_CountFamily):
    name = "binomial"
    columns = ("successes", "trials")
    high = size_offset = 1.0
    min_size = 1e-12

    def link(self, rate: Any) -> Any:
        return special.logit(rate)

    def inverse_link(self, score: Any) -> Any:
        return special.expit(score)

    def variance(self, mean: Any) -> Any:
        return mean * (1 - mean)

    def clip(self, rate: Any) -> Any:
        return np.clip(rate, _TINY, 1 - 2e-16)

    def shapes(self, mean: Floats, size: Floats) -> tuple[Floats, Any]:
        return mean * size, (1 - mean) * size

    def exact(self, score: Floats, a: Floats, b: Floats, size: Floats) -> tuple[Floats, Floats]:
        log_rate = special.log_expit(score)
        below: Any = special.betainc(a, b, np.exp(log_rate))
        return below, np.exp(size * log_rate - b * score - special.betaln(a, b))


class _GammaPoisson(_CountFamily):
    name = "poisson"
    columns = ("count", "exposure")

    def link(self, rate: Any) -> Any:
        return np.log(rate)

    def inverse_link(self, score: Any) -> Any:
        return np.exp(np.minimum(score, 300))

    def variance(self, mean: Any) -> Any:
        return mean

    def clip(self, rate: Any) -> Any:
        return np.clip(rate, _TINY, 1 / _TINY)

    def shapes(self, mean: Floats, size: Floats) -> tuple[Floats, Any]:
        return mean * size, math.inf

    def exact(self, score: Floats, a: Floats, b: Floats, size: Floats) -> tuple[Floats, Floats]:
        log_x = np.minimum(score + np.log(size), 300)
        x = np.exp(log_x)
        return special.gammainc(a, x), np.exp(a * log_x - x - special.gammaln(a))


def _normal_pdf(z: Floats) -> Any:
    return np.exp(-0.5 * np.square(np.clip(z, -40, 40))) / math.sqrt(2 * math.pi)


CONJUGATE_FAMILIES: dict[str, ConjugateFamily] = {
    luck.name: luck for luck in (_BetaBinomial(), _GammaPoisson(), ConjugateFamily())
}


def conjugate_family(name: str) -> ConjugateFamily:
    if name not in CONJUGATE_FAMILIES:
        raise Error(unknown("kind of luck", name, CONJUGATE_FAMILIES))
    return CONJUGATE_FAMILIES[name]
