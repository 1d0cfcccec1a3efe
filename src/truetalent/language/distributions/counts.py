"""Poisson, negative binomial, Skellam (by a windowed series) and the Dixon-Coles pair of scores."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import (
    Constraints,
    Distribution,
    Evaluate,
    InitialValues,
    is_whole,
)
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import POSITIVE, Node, Range
from truetalent.language.series import Series
from truetalent.language.special import factorial_remainder, log_factorial, negative_binomial
from truetalent.language.tails import log_beta_tail, log_gamma_tail

_SERIES_REACH = 8.5  # sds from the peak, where a term is below 1e-15 of it; a few more terms cover small peaks
_MAX_POISSON_MEAN = 1e18  # NumPy refuses more, where the luck is anyway too small to show


def _initial_means(y: Floats) -> Floats:
    """Each count drawn a little toward a robust centre, so that none is 0."""
    return np.asarray(0.8 * y + 0.2 * min(float(y.sum() + 0.5) / y.size, float(np.median(y)) + 1))


def poisson_draws(mean: Floats, rng: np.random.Generator) -> Floats:
    return np.where(mean < _MAX_POISSON_MEAN, rng.poisson(np.minimum(mean, _MAX_POISSON_MEAN)), mean)


class Count(Distribution):
    discrete = True

    def support(self) -> Range:
        return POSITIVE

    def constraints(self, *y: Node) -> Constraints:
        rules = []
        for count in y:
            rules.append((f.at_most(0, count), f"A count of {self.name} cannot be negative."))
            remedy = "For amounts, use Gamma or Tweedie."
            rules.append((is_whole(count), f"A count of {self.name} must be a whole number. {remedy}"))
        return rules

    def mean(self) -> tuple[Node, ...]:
        return self.args[: self.outcomes]


class Poisson(Count):
    takes = {"mean": (Role.LOCATION, POSITIVE)}

    def logpdf(self, *y: Node) -> Node:
        return f.xlogy(y[0], self.args[0]) - self.args[0] - log_factorial(y[0])

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [_initial_means(y[0])]

    def _tail(self, y: Node, upper: bool) -> Node:
        return log_gamma_tail(y + 1, self.args[0], not upper)

    def variance(self) -> tuple[Node, ...]:
        return self.args

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (poisson_draws(value(self.args[0]), rng),)


class NegBinomial(Count):
    takes = {"mean": (Role.LOCATION, POSITIVE), "shape": (Role.MIXING_PRECISION, POSITIVE)}
    keywords = tuple(takes)

    def logpdf(self, *y: Node) -> Node:
        return negative_binomial(y[0], *self.args) - factorial_remainder(y[0])

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        mean = float(y[0].mean()) or 0.1
        return [_initial_means(y[0]), max(mean * mean / max(float(y[0].var()) - mean, 0.2 * mean), 0.2)]

    def _tail(self, y: Node, upper: bool) -> Node:
        mean, shape = self.args
        return log_beta_tail(shape, y + 1, f.log(shape) - f.log(mean), upper)

    def variance(self) -> tuple[Node, ...]:
        mean, shape = self.args
        return (mean + mean * mean / shape,)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        mean, shape = map(value, self.args)
        return (poisson_draws(rng.gamma(shape, mean / shape), rng),)


class Skellam(Distribution):
    """One Poisson count less another."""

    takes = {"mean1": (Role.LOCATION, POSITIVE), "mean2": (Role.LOCATION, POSITIVE)}
    discrete = True

    def _likeliest(self, y: Node) -> Node:
        """About the likeliest value of the second count, given the difference."""
        return f.sqrt(0.25 * y * y + self.args[0] * self.args[1]) - 0.5 * y

    def logpdf(self, *y: Node) -> Node:
        peak = self._likeliest(f.absolute(y[0]))
        return _PAIRS.log_sum(*summation_window(peak, peak), y[0], *self.args)

    def _tail(self, y: Node, upper: bool) -> Node:
        # A far tail is nearly all its first term; a near one spreads over the second count's own range.
        peak = (f.minimum if upper else f.maximum)(self._likeliest(y), self.args[1])
        return _PAIR_TAILS[upper].log_sum(*summation_window(peak, peak), y, *self.args)

    def constraints(self, *y: Node) -> Constraints:
        return [(is_whole(y[0]), "A Skellam outcome must be a whole number.")]

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        least = max(float(y[0].var() - np.abs(y[0].mean())) / 2, 0.2)
        drift = 0.5 * (y[0] + y[0].mean())
        return [least + np.maximum(drift, 0), least + np.maximum(-drift, 0)]

    def mean(self) -> tuple[Node, ...]:
        return (self.args[0] - self.args[1],)

    def variance(self) -> tuple[Node, ...]:
        return (self.args[0] + self.args[1],)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (poisson_draws(value(self.args[0]), rng) - poisson_draws(value(self.args[1]), rng),)


def summation_window(peak: Node, variance: Node, least: int = 0) -> tuple[Node, Node]:
    """The terms that matter in a series shaped like a Poisson distribution."""
    reach = _SERIES_REACH * f.sqrt(variance)
    return f.maximum(f.floor(peak - reach - 2), least), f.floor(peak + reach + 12)


_PAIRS = Series(
    3, lambda j, y, one, two: Poisson(one).logpdf(j + f.maximum(y, 0)) + Poisson(two).logpdf(j + f.maximum(-y, 0))
)
_PAIR_TAILS = {
    False: Series(3, lambda j, y, one, two: Poisson(two).logpdf(j) + Poisson(one).logcdf(y + j)),
    True: Series(3, lambda j, y, one, two: Poisson(two).logpdf(j) + Poisson(one).logsf(y + j)),
}


class DixonColes(Count):
    """Two Poisson scores, with the chances of 0-0, 1-0, 0-1 and 1-1 shifted so that each side's own stay the same."""

    takes = {
        "mean1": (Role.LOCATION, POSITIVE),
        "mean2": (Role.LOCATION, POSITIVE),
        "rho": (Role.CORRELATION, Range(-1, 1)),
    }
    outcomes = 2

    def logpdf(self, *y: Node) -> Node:
        (one, two, _), (home, away) = self.args, y
        # 1 - rho (one or -1) (two or -1), as each score is 0 or 1
        lean = [f.equal(score, 0) * mean - f.equal(score, 1) for score, mean in zip(y, (one, two), strict=True)]
        return Poisson(one).logpdf(home) + Poisson(two).logpdf(away) + f.log1p(self._shift(lean[0] * lean[1]))

    def _shift(self, lean: Node) -> Node:
        return -self.args[2] * lean

    def _bounded_rho(self) -> Node:
        """The nearest rho that leaves none of the four low scores a negative chance, by Dixon and Coles's bounds."""
        one, two, rho = self.args
        return f.minimum(f.maximum(rho, -1 / f.maximum(f.maximum(one, two), 1)), 1 / f.maximum(one * two, 1))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [_initial_means(y[0]), _initial_means(y[1]), 0.0]

    def variance(self) -> tuple[Node, ...]:
        return self.args[:2]

    def proper(self) -> Distribution:
        return _BoundedDixonColes(*self.args)

    def marginals(self) -> list[Distribution]:
        return [Poisson(mean) for mean in self.args[:2]]

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        one, two, rho = map(value, (*self.args[:2], self._bounded_rho()))
        home, away = poisson_draws(one, rng), poisson_draws(two, rng)
        # The four low scores keep their total chance, so a pair that falls among them is drawn again from them.
        shift = rho * one * two
        steps = np.cumsum(np.maximum([1 - shift, two + shift, one + shift, one * two - shift], 0), axis=0)
        cell = np.sum(rng.random(home.shape) * steps[-1] > steps[:-1], axis=0)
        low = (home <= 1) & (away <= 1)
        return np.where(low, cell // 2, home), np.where(low, cell % 2, away)


class _BoundedDixonColes(DixonColes):
    """For new rows. One rho is fitted for all matches, and a lopsided fixture may not have room for all of it."""

    called = "DixonColes"

    def _shift(self, lean: Node) -> Node:
        return f.maximum(-self._bounded_rho() * lean, -1)  # at a bound, rounding could pass -1
