"""Bernoulli, binomial, beta-binomial and beta distributions, in forms that stay accurate at large ballasts."""

import math

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import (
    Constraints,
    Distribution,
    Evaluate,
    InitialValues,
    is_whole,
    scale_of,
)
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import CONSTANT, ONE, POSITIVE, UNIT, ZERO, Node, Range
from truetalent.language.series import Series
from truetalent.language.special import beta_binomial, factorial_remainder, log_choose
from truetalent.language.tails import beta_kernel, log_beta_tail

# A beta-binomial's terms fall below 1e-15 within so many sds, and so many lengths of its geometric tail.
_TAIL_SDS, _TAIL_DECAYS = 10, 35


def _initial_rates(y: Floats, n: Floats | float) -> Floats:
    """Each row's rate, with two trials of the pooled rate added."""
    pooled = (y.sum() + 0.5) / (np.broadcast_to(n, y.shape).sum() + 1)
    return np.asarray((y + 2 * pooled) / (n + 2))


class Bernoulli(Distribution):
    takes = {"p": (Role.PROBABILITY, UNIT)}
    discrete = True

    def logpdf(self, *y: Node) -> Node:
        return f.xlogy(y[0], self.args[0]) + f.xlogy(1 - y[0], f.complement(self.args[0]))

    def support(self) -> Range:
        return UNIT

    def constraints(self, *y: Node) -> Constraints:
        legal = f.either(f.equal(y[0], 0), f.equal(y[0], 1))
        return [(legal, "A Bernoulli outcome must be 0 or 1. For several trials, use Binomial(n, p).")]

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [_initial_rates(y[0], 1)]

    def _tail(self, y: Node, upper: bool) -> Node:
        return f.log(self.args[0] if upper else f.complement(self.args[0]))

    def mean(self) -> tuple[Node, ...]:
        return self.args

    def variance(self) -> tuple[Node, ...]:
        return (self.args[0] * f.complement(self.args[0]),)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        p = value(self.args[0])
        return ((rng.random(np.shape(p)) < p).astype(np.float64),)


class Trials(Distribution):
    """Successes in the number of trials that the first argument gives, at the mean rate that the second does."""

    discrete = True
    data_only = ("n",)

    def support(self) -> Range:
        return Range(0, self.args[0].label if self.args[0].op is CONSTANT else math.inf)

    def endpoints(self) -> tuple[Node, Node]:
        return ZERO, self.args[0]

    def constraints(self, *y: Node) -> Constraints:
        n = self.args[0]
        return [
            (f.both(f.at_most(0, y[0]), f.at_most(0, n)), "Successes and trials cannot be negative."),
            (f.at_most(y[0], n), "Successes cannot exceed trials; are the two columns swapped?"),
            (f.both(is_whole(y[0]), is_whole(n)), "Successes and trials must be whole numbers. For a rate, use Beta."),
        ]

    def mean(self) -> tuple[Node, ...]:
        return (self.args[0] * self.args[1],)


class Binomial(Trials):
    takes = {"n": (Role.TRIALS, POSITIVE), "p": (Role.PROBABILITY, UNIT)}

    def logpdf(self, *y: Node) -> Node:
        n, p = self.args
        return log_choose(n, y[0]) + f.xlogy(y[0], p) + f.xlogy(n - y[0], f.complement(p))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [None, _initial_rates(y[0], value(self.args[0]))]

    def _tail(self, y: Node, upper: bool) -> Node:
        return log_beta_tail(y + 1, self.args[0] - y, f.logit(self.args[1]), not upper)

    def variance(self) -> tuple[Node, ...]:
        return (self.mean()[0] * f.complement(self.args[1]),)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (np.asarray(rng.binomial(value(self.args[0]).astype(np.int64), value(self.args[1])), np.float64),)


class BetaBinomial(Trials):
    takes = {"n": (Role.TRIALS, POSITIVE), "mean": (Role.LOCATION, UNIT), "ballast": (Role.MIXING_PRECISION, POSITIVE)}
    keywords = ("mean", "ballast")

    def logpdf(self, *y: Node) -> Node:
        n, mean, ballast = self.args
        best = factorial_remainder(n) - factorial_remainder(y[0]) - factorial_remainder(n - y[0])
        return best + beta_binomial(y[0], n - y[0], mean, f.complement(mean), ballast)

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        n = value(self.args[0])
        p = (y[0].sum() + 0.5) / (n.sum() + 1)
        # Moments: each row's squared residual exceeds luck's share by n (n - 1) / (ballast + 1).
        pairs = float(np.sum(n * (n - 1))) or 1.0
        extra = float(np.sum((y[0] - n * p) ** 2 / (p * (1 - p)) - n))
        return [None, _initial_rates(y[0], n), max(pairs / max(extra, math.sqrt(2 * np.sum(n * n)), 1.0) - 1, 1.0)]

    def _tail(self, y: Node, upper: bool) -> Node:
        # Far enough from the cut or from the mean, whichever is farther out, nothing is left to add.
        centre, spread = self.location_scale()
        reach = _TAIL_SDS * spread + _TAIL_DECAYS * (1 + self.args[0] / self.args[2])
        if upper:
            first, last = f.maximum(y + 1, centre - reach), f.maximum(y, centre) + reach
        else:
            first, last = f.minimum(y, centre) - reach, f.minimum(y, centre + reach)
        return _SUCCESSES.log_sum(f.maximum(f.floor(first), 0), f.minimum(f.floor(last), self.args[0]), *self.args)

    def variance(self) -> tuple[Node, ...]:
        n, mean, ballast = self.args
        return (n * mean * f.complement(mean) * (1 + (n - 1) / (ballast + 1)),)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        p = BetaByMean(*self.args[1:]).draw(value, rng)[0]
        return (np.asarray(rng.binomial(value(self.args[0]).astype(np.int64), p), np.float64),)


_SUCCESSES = Series(3, lambda j, *args: BetaBinomial(*args).logpdf(j))


class Beta(Distribution):
    takes = {"a": (Role.PSEUDO_COUNT, POSITIVE), "b": (Role.PSEUDO_COUNT, POSITIVE)}

    def _shapes(self) -> tuple[Node, Node]:
        return self.args[0], self.args[1]

    def logpdf(self, *y: Node) -> Node:
        logs = f.log(y[0]), f.log(f.complement(y[0]))
        return beta_kernel(*self._shapes(), *logs) - logs[0] - logs[1]

    def support(self) -> Range:
        return UNIT

    def constraints(self, *y: Node) -> Constraints:
        inside = f.both(f.less(0, y[0]), f.less(y[0], ONE))
        return [(inside, "A Beta outcome must lie strictly between 0 and 1. For counts, use BetaBinomial.")]

    def quantile(self, value: Evaluate, chance: Floats | float) -> Floats:
        a, b = map(value, self._shapes())
        return np.asarray(special.betaincinv(a, b, chance))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        mean, ballast = float(y[0].mean()), _initial_ballast(y[0])
        return [mean * ballast, (1 - mean) * ballast]

    def _tail(self, y: Node, upper: bool) -> Node:
        return log_beta_tail(*self._shapes(), f.logit(y), upper)

    def mean(self) -> tuple[Node, ...]:
        a, b = self.args
        return (a / (a + b),)

    def variance(self) -> tuple[Node, ...]:
        a, b = self._shapes()
        return (a / (a + b) * (b / (a + b)) / (a + b + 1),)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        a, b = (np.maximum(value(shape), 1e-300) for shape in self._shapes())
        return (rng.beta(a, b),)


class BetaByMean(Beta):
    called = "Beta"
    takes = {"mean": (Role.LOCATION, UNIT), "ballast": (Role.PRECISION, POSITIVE)}
    keywords = tuple(takes)

    def _shapes(self) -> tuple[Node, Node]:
        mean, ballast = self.args
        return mean * ballast, f.complement(mean) * ballast

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [0.9 * y[0] + 0.1 * y[0].mean(), _initial_ballast(y[0])]

    def mean(self) -> tuple[Node, ...]:
        return (self.args[0],)


def _initial_ballast(y: Floats) -> float:
    """By the method of moments."""
    return max(float(y.mean() * (1 - y.mean())) / scale_of(y) ** 2 - 1, 0.5)
