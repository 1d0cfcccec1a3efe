"""Each kind of luck as a conjugate family: binomial with beta, Poisson with gamma, and normal with normal.

Talent's distribution is given by its mean and its size (a beta's a + b, a gamma's rate, a normal's precision), so that
one rule updates all three: a record adds its trials to the size, and pulls the mean toward its own rate. Amounts
are a fourth kind, which is conjugate only to a close approximation, on the log scale.

Code asks a family what it is like (`counts`, `bounded`) or has it do the work. Its name is only shown and saved.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.errors import DataError, Error, unknown
from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.counts import NegBinomial, Poisson
from truetalent.language.distributions.positive import Gamma, LogNormal
from truetalent.language.distributions.rates import BetaBinomial, Binomial
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ONE, Node

_NEAR_NORMAL = 1e6  # above this shape a skewed normal is good to 1e-7, and the exact functions slow down
_TINY = 1e-100  # the least rate: its product with a size, and its inverse's square, stay in range
_MAX_LOG = 300  # likewise the log of the greatest
_MAX_Z = 40  # past this normal score a density underflows
_NEARLY_ALL = 0.999  # of the way to a limit, which leaves a finite link


class ConjugateFamily:
    """Normal luck. The other two kinds change what differs. A record is `y` of `n`, which `columns` names."""

    name = "normal"
    columns = ("value", "weight")
    counts = False  # whether y counts events, whose rate sets their variance; if not, y is a mean with a free variance
    bounded = False  # whether each of n whole trials succeeds or fails, so that y is at most n
    amounts = False  # whether y is a mean of values that are never negative, with luck in proportion to talent
    low, high = -math.inf, math.inf  # where talent can lie
    size_offset = 0.0  # talent's variance is variance(mean) / (size + size_offset)
    min_size = 1e-100  # stands for a size of 0; a size has the units of the data, unless it is a number of trials

    # Words, for messages and summaries.
    range_rule = "be finite"  # as in "the mean must ..."
    link_scale = "value's own"
    size_units = "units of weight"
    outcome_words = "a mean of {}"

    @property
    def additive(self) -> bool:
        """Whether talent can take either sign, so that its link is the plain scale."""
        return self.low == -math.inf

    def check_mean(self, mean: Any) -> None:
        """Refuse a league's mean that no talent can have."""
        if not isinstance(mean, Real) or not self.low < float(mean) < self.high:
            shown = f"{mean:g}" if isinstance(mean, Real) else repr(mean)
            raise Error(f"`mean` is {shown}, but with {self.name} luck it must {self.range_rule}.")

    def check_luck_sd(self, luck_sd: float | None) -> None:
        """Normal luck must be told its sd, and a count's must not."""
        if self.counts and luck_sd is not None:
            raise Error(f'{self.name.capitalize()} luck sets its own sd. Leave out luck_sd, or give luck="normal".')
        if not self.counts and (luck_sd is None or luck_sd <= 0):
            raise Error(f"{self.name.capitalize()} luck needs a luck_sd above 0: the sd of luck in one unit of weight.")

    def check_records(self, y: Floats, n: Floats) -> None:
        """Refuse records that this luck cannot give, where the reader could not know that."""

    def likelihood(self, n: Node, rate: Node, dispersion: Node = ONE) -> Distribution:
        """Of y, given talent. Only values take their `dispersion` here: the variance in one unit of weight."""
        return Normal(rate, f.sqrt(dispersion / n))

    def compound(self, n: Node, mean: Node, size: Node, dispersion: Node = ONE) -> Distribution:
        """Of y, with a talent of this mean and size integrated out. `dispersion` is as in `likelihood`."""
        return Normal(mean, f.sqrt(1 / size + dispersion / n))

    def link_node(self, rate: Node) -> Node:
        return rate

    def inverse_link_node(self, score: Node) -> Node:
        return score

    def link(self, rate: Any) -> Any:
        """The canonical link, in NumPy."""
        return rate

    def inverse_link(self, score: Any) -> Any:
        return score

    def variance(self, mean: Any) -> Any:
        """The variance function: that of one trial's luck, of an array or a node."""
        return ONE if isinstance(mean, Node) else np.ones_like(mean)

    def information(self, mean: Any) -> Any:
        """What one trial tells of talent's link."""
        return self.variance(mean)

    def slope(self, mean: Any) -> Any:
        """Of `inverse_link`, at this rate."""
        return np.sqrt(self.variance(mean)) * np.sqrt(self.information(mean))

    def talent_variance(self, mean: Any, size: Any) -> Any:
        return self.variance(mean) / (size + self.size_offset)

    def updated(self, mean: Floats, size: Floats, rate: Floats, trials: Floats) -> tuple[Floats, Floats]:
        """Talent's mean and size after a record, whose trials are already divided by the dispersion."""
        return (size * mean + trials * rate) / (size + trials), size + trials

    def ballast(self, size: Any, dispersion: Any) -> Any:
        """The trials that a talent of this size is worth."""
        return size * dispersion

    def size_at(self, ballast: float, dispersion: float) -> float:
        """The inverse of `ballast`."""
        return ballast / dispersion

    def reach_of_centre(self, centre: Any, talent: Any) -> Any:
        """How far talent moves with the centre's link, for each unit of weight on the centre."""
        return self.variance(centre)

    def rate(self, y: Floats, n: Floats) -> Floats:
        """A record's own rate, or 0 where it has no trials."""
        return np.where(n > 0, y, 0.0)

    def outcome(self, rate: Any, n: Any) -> Any:
        """The y that has this rate: the inverse of `rate`."""
        return rate * n if self.counts else rate

    def discounted(self, y: Floats, n: Floats, times: Any) -> tuple[Floats, Floats]:
        """A record of the same rate, that is this many times shorter."""
        return y / times if self.counts else y, n / times

    def clip(self, rate: Any) -> Any:
        """The nearest rate that has a finite link."""
        return rate

    def toward_limits(self, rate: Any) -> tuple[Any, Any]:
        """The rates that are nearly all the way from this one to each end of talent's range."""
        return rate + _NEARLY_ALL * (self.low - rate), rate + _NEARLY_ALL * (self.high - rate)

    def size(self, mean: Any, variance: Any) -> Any:
        """The size that gives talent this variance."""
        with np.errstate(divide="ignore", over="ignore"):
            return np.maximum(self.variance(mean) / variance - self.size_offset, self.min_size)

    def draw_talent(self, mean: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.normal(mean, size**-0.5))

    def approximate_quantile(self, z: Any, mean: Floats, size: Floats) -> Any:
        """Roughly the link of talent's quantile at the normal score z."""
        return mean + z / np.sqrt(size)

    def cdf_and_density(self, score: Floats, mean: Floats, size: Floats) -> tuple[Floats, Floats]:
        """Talent's distribution function, and the density of its link, at a value of that link."""
        root = np.sqrt(size)
        z = (score - mean) * root
        return special.ndtr(z), root * _normal_pdf(z)


class _CountFamily(ConjugateFamily):
    counts = True
    low = 0.0

    def _shapes(self, mean: Floats, size: Floats) -> tuple[Floats, Any]:
        """a and b, where talent's link is log Gamma(a) - log Gamma(b) and a constant."""
        raise NotImplementedError

    def _exact_cdf_and_density(self, score: Floats, a: Floats, b: Floats, size: Floats) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def rate(self, y: Floats, n: Floats) -> Floats:
        return y / np.where(n > 0, n, np.inf)

    def approximate_quantile(self, z: Any, mean: Floats, size: Floats) -> Any:
        # Cornish and Fisher's series, on the asymptotic cumulants of a log-gamma.
        u, v = (1 / np.maximum(shape - 0.5, 0.5) for shape in self._shapes(mean, size))
        variance = u + v
        skew, kurtosis = (v - u) / np.sqrt(variance), 2 * (u * u - u * v + v * v) / variance
        w = z + skew * (z * z - 1) / 6 + kurtosis * z * (z * z - 3) / 24 - skew * skew * z * (2 * z * z - 5) / 36
        return self.link(mean) + np.log1p(v / 2) - np.log1p(u / 2) + (u * u - v * v) / 24 + np.sqrt(variance) * w

    def cdf_and_density(self, score: Floats, mean: Floats, size: Floats) -> tuple[Floats, Floats]:
        score, mean, size = np.broadcast_arrays(score, mean, size)
        a, b = np.broadcast_arrays(*self._shapes(mean, size))
        skewed = np.minimum(a, b) < _NEAR_NORMAL
        if skewed.all():
            return self._exact_cdf_and_density(score, a, b, size)
        u, v = 1 / np.maximum(a, 1), 1 / np.maximum(b, 1)
        sd = np.sqrt(u + v)
        z = np.clip((score - self.link(mean) - (v - u) / 2) / sd, -_MAX_Z, _MAX_Z)
        below, density = special.ndtr(z - (v - u) / sd * (z * z - 1) / 6), _normal_pdf(z) / sd
        below[skewed], density[skewed] = self._exact_cdf_and_density(score[skewed], a[skewed], b[skewed], size[skewed])
        return below, density


class _BetaBinomial(_CountFamily):
    name = "binomial"
    columns = ("successes", "trials")
    bounded = True
    high = size_offset = 1.0
    min_size = 1e-12

    range_rule = "lie between 0 and 1. For 36%, give 0.36"
    link_scale = "log-odds"
    size_units = "trials"
    outcome_words = "{} successes"

    def likelihood(self, n: Node, rate: Node, dispersion: Node = ONE) -> Distribution:
        return Binomial(n, rate)

    def compound(self, n: Node, mean: Node, size: Node, dispersion: Node = ONE) -> Distribution:
        return BetaBinomial(n, mean, size)

    def link_node(self, rate: Node) -> Node:
        return f.logit(rate)

    def inverse_link_node(self, score: Node) -> Node:
        return f.logistic(score)

    def link(self, rate: Any) -> Any:
        return special.logit(rate)

    def inverse_link(self, score: Any) -> Any:
        return special.expit(score)

    def variance(self, mean: Any) -> Any:
        return mean * (1 - mean)

    def clip(self, rate: Any) -> Any:
        return np.clip(rate, _TINY, 1 - 2e-16)

    def draw_talent(self, mean: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.beta(*self._shapes(mean, size)))

    def _shapes(self, mean: Floats, size: Floats) -> tuple[Floats, Any]:
        return mean * size, (1 - mean) * size

    def _exact_cdf_and_density(self, score: Floats, a: Floats, b: Floats, size: Floats) -> tuple[Floats, Floats]:
        log_rate = special.log_expit(score)
        below: Any = special.betainc(a, b, np.exp(log_rate))
        return below, np.exp(size * log_rate - b * score - special.betaln(a, b))


class _GammaPoisson(_CountFamily):
    name = "poisson"
    columns = ("count", "exposure")

    range_rule = "be above 0"
    link_scale = "log"
    size_units = "units of exposure"
    outcome_words = "a count of {}"

    def likelihood(self, n: Node, rate: Node, dispersion: Node = ONE) -> Distribution:
        return Poisson(n * rate)

    def compound(self, n: Node, mean: Node, size: Node, dispersion: Node = ONE) -> Distribution:
        return NegBinomial(n * mean, mean * size)

    def link_node(self, rate: Node) -> Node:
        return f.log(rate)

    def inverse_link_node(self, score: Node) -> Node:
        return f.exp(score)

    def link(self, rate: Any) -> Any:
        return np.log(rate)

    def inverse_link(self, score: Any) -> Any:
        return np.exp(np.minimum(score, _MAX_LOG))

    def variance(self, mean: Any) -> Any:
        return mean

    def clip(self, rate: Any) -> Any:
        return np.clip(rate, _TINY, 1 / _TINY)

    def draw_talent(self, mean: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.gamma(mean * size, 1 / size))

    def _shapes(self, mean: Floats, size: Floats) -> tuple[Floats, Any]:
        return mean * size, math.inf

    def _exact_cdf_and_density(self, score: Floats, a: Floats, b: Floats, size: Floats) -> tuple[Floats, Floats]:
        log_x = np.minimum(score + np.log(size), _MAX_LOG)
        x = np.exp(log_x)
        return special.gammainc(a, x), np.exp(a * log_x - x - special.gammaln(a))


class _Amounts(ConjugateFamily):
    """Gamma luck about a log-normal talent, whose size is the precision of its log. Dispersion is relative."""

    name = "gamma"
    amounts = True
    low = 0.0
    min_size = 0.02  # at which talent's variance is still far from overflow

    range_rule = "be above 0"
    link_scale = "log"

    def check_records(self, y: Floats, n: Floats) -> None:
        if len(negative := y[(y < 0) & (n > 0)]):
            raise DataError(
                f"A value is {negative[0]:g}, but this talent is of amounts that are never below 0. If they can be, "
                "fit again with such rows among the data."
            )

    def likelihood(self, n: Node, rate: Node, dispersion: Node = ONE) -> Distribution:
        return Gamma(rate, n / dispersion)

    def compound(self, n: Node, mean: Node, size: Node, dispersion: Node = ONE) -> Distribution:
        variance = 1 / size + f.log1p(dispersion / n)
        return LogNormal(f.log(mean) - variance / 2, f.sqrt(variance))

    def link(self, rate: Any) -> Any:
        return np.log(rate)

    def inverse_link(self, score: Any) -> Any:
        return np.exp(np.minimum(score, _MAX_LOG))

    def variance(self, mean: Any) -> Any:
        return mean * mean

    def information(self, mean: Any) -> Any:
        return np.ones_like(mean)

    def talent_variance(self, mean: Any, size: Any) -> Any:
        return mean * mean * np.expm1(1 / size)

    def size(self, mean: Any, variance: Any) -> Any:
        with np.errstate(divide="ignore", over="ignore"):
            return np.maximum(1 / np.log1p(variance / mean**2), self.min_size)

    def updated(self, mean: Floats, size: Floats, rate: Floats, trials: Floats) -> tuple[Floats, Floats]:
        """By Gaussian variational Bayes. A record adds the lesser of its observed and its expected information."""
        pull, after = trials / size, size + trials
        for _ in range(2):
            # The log's mean moves by pull * (ratio * exp(-move) - 1), which Wright's omega function solves.
            ratio = rate / mean * np.exp((1 / size + 1 / after) / 2)
            with np.errstate(divide="ignore"):
                omega = special.wrightomega(np.log(pull * ratio) + pull)
                move = np.where(omega > 1, np.log(pull * ratio / np.maximum(omega, 1)), omega - pull)
            after = size + np.minimum(trials, size * omega)
        # A gamma likelihood has no peak at a record of 0, which is taken for a count of no events instead.
        move = np.where(rate > 0, move, -np.log1p(pull))
        return mean * np.exp(np.maximum(move, -_MAX_LOG) + (1 / after - 1 / size) / 2), after

    def reach_of_centre(self, centre: Any, talent: Any) -> Any:
        return talent

    def clip(self, rate: Any) -> Any:
        return np.clip(rate, _TINY, 1 / _TINY)

    def draw_talent(self, mean: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return np.exp(super().draw_talent(np.log(mean) - 0.5 / size, size, rng))

    def approximate_quantile(self, z: Any, mean: Floats, size: Floats) -> Any:
        return super().approximate_quantile(z, np.log(mean) - 0.5 / size, size)

    def cdf_and_density(self, score: Floats, mean: Floats, size: Floats) -> tuple[Floats, Floats]:
        return super().cdf_and_density(score, np.log(mean) - 0.5 / size, size)


class _SparseAmounts(_Amounts):
    """Amounts that are often 0. Talent moves linearly, as the inverse gamma of its mean and variance would."""

    name = "tweedie"

    def ballast(self, size: Any, dispersion: Any) -> Any:
        return -dispersion / np.expm1(-1 / size)

    def size_at(self, ballast: float, dispersion: float) -> float:
        return -1 / math.log1p(-min(dispersion / ballast, 1 - 1e-15))

    def updated(self, mean: Floats, size: Floats, rate: Floats, trials: Floats) -> tuple[Floats, Floats]:
        """A record that falls short of talent adds only that share of its information, as a count of events would."""
        worth = self.ballast(size, 1.0)
        precision = 1 / np.expm1(1 / size) + trials * np.minimum(rate / mean, 1)
        return (worth * mean + trials * rate) / (worth + trials), 1 / np.log1p(1 / precision)

    def reach_of_centre(self, centre: Any, talent: Any) -> Any:
        return centre


def _normal_pdf(z: Floats) -> Any:
    return np.exp(-0.5 * np.square(np.clip(z, -_MAX_Z, _MAX_Z))) / math.sqrt(2 * math.pi)


AMOUNTS, SPARSE_AMOUNTS = _Amounts(), _SparseAmounts()
_NAMED = {family.name: family for family in (_BetaBinomial(), _GammaPoisson(), ConjugateFamily(), AMOUNTS)}
# Sparse amounts are only ever fitted, since their zeros need the rows' shape.
CONJUGATE_FAMILIES = _NAMED | {SPARSE_AMOUNTS.name: SPARSE_AMOUNTS}


def conjugate_family(name: str) -> ConjugateFamily:
    """The family that a user named."""
    if name not in _NAMED:
        raise Error(unknown("kind of luck", name, _NAMED))
    return _NAMED[name]
