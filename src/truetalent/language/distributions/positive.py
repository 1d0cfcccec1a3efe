"""Distributions of positive amounts: log-normal, gamma, exponential, Weibull, half-normal and half-Cauchy."""

import math

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import Constraints, Distribution, Evaluate, InitialValues, scale_of
from truetalent.language.distributions.real import Cauchy, Normal
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import ONE, POSITIVE, REAL, ZERO, Node, Range, constant
from truetalent.language.special import lgamma, remainder
from truetalent.language.tails import log_gamma_tail


class Positive(Distribution):
    reaches_zero = False  # whether an outcome of exactly 0 has a finite density

    def support(self) -> Range:
        return POSITIVE

    def constraints(self, *y: Node) -> Constraints:
        if self.reaches_zero:
            return [(f.at_most(0, y[0]), f"An outcome of {self.name} cannot be negative.")]
        remedy = f"For exact zeros, use Hurdle(p, {self.name}(...)) or Tweedie."
        return [(f.less(0, y[0]), f"An outcome of {self.name} must be above 0. {remedy}")]


def mean_or_one(y: Floats) -> float:
    return float(np.mean(y)) or 1.0


def shrunk_from_zero(y: Floats) -> Floats:
    """Each value drawn a little toward the rest, so that none is 0."""
    return 0.9 * y + 0.1 * min(mean_or_one(y), float(np.median(y)) or math.inf)


class LogNormal(Positive):
    takes = {"mu": (Role.LOCATION, REAL), "sigma": (Role.SCALE, POSITIVE)}

    def logpdf(self, *y: Node) -> Node:
        return Normal(*self.args).logpdf(f.log(y[0])) - f.log(y[0])

    def _tail(self, y: Node, upper: bool) -> Node:
        return Normal(*self.args).log_tail(f.log(y), upper)

    def quantile(self, value: Evaluate, chance: Floats | float) -> Floats:
        return np.exp(Normal(*self.args).quantile(value, chance))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [np.log(y[0]), scale_of(np.log(y[0]))]

    def mean(self) -> tuple[Node, ...]:
        mu, sigma = self.args
        return (f.exp(mu + 0.5 * sigma * sigma),)

    def variance(self) -> tuple[Node, ...]:
        return (f.expm1(self.args[1] * self.args[1]) * f.power(self.mean()[0], 2),)

    def location_scale(self) -> tuple[Node, Node]:
        return f.exp(self.args[0]), f.exp(self.args[0]) * self.args[1]

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (rng.lognormal(value(self.args[0]), value(self.args[1])),)


class Gamma(Positive):
    takes = {"mean": (Role.LOCATION, POSITIVE), "shape": (Role.PRECISION, POSITIVE)}
    keywords = tuple(takes)

    def logpdf(self, *y: Node) -> Node:
        mean, shape = self.args
        return shape * (f.log(y[0]) - f.log(mean) + 1 - y[0] * f.reciprocal(mean)) - remainder(shape) - f.log(y[0])

    def _tail(self, y: Node, upper: bool) -> Node:
        mean, shape = self.args
        return log_gamma_tail(shape, y * shape / mean, upper)

    def quantile(self, value: Evaluate, chance: Floats | float) -> Floats:
        mean, shape = map(value, self.args)
        return np.asarray(mean / shape * special.gammaincinv(shape, chance))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [shrunk_from_zero(y[0]), max((mean_or_one(y[0]) / scale_of(y[0])) ** 2, 0.1)]

    def mean(self) -> tuple[Node, ...]:
        return (self.args[0],)

    def variance(self) -> tuple[Node, ...]:
        return (self.args[0] * self.args[0] / self.args[1],)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        mean, shape = map(value, self.args)
        return (rng.gamma(shape, mean / shape),)


class Exponential(Positive):
    takes = {"mean": (Role.LOCATION, POSITIVE)}
    keywords = tuple(takes)
    reaches_zero = True

    def logpdf(self, *y: Node) -> Node:
        return -f.log(self.args[0]) - y[0] * f.reciprocal(self.args[0])

    def _tail(self, y: Node, upper: bool) -> Node:
        above = -y * f.reciprocal(self.args[0])
        return above if upper else f.log1mexp(above)

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [shrunk_from_zero(y[0])]

    def mean(self) -> tuple[Node, ...]:
        return self.args

    def variance(self) -> tuple[Node, ...]:
        return (self.args[0] * self.args[0],)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (rng.exponential(value(self.args[0])),)


class Weibull(Positive):
    takes = {"shape": (Role.INVERSE_SCALE, POSITIVE), "scale": (Role.MAGNITUDE, POSITIVE)}
    keywords = tuple(takes)

    def _log_hazard(self, y: Node) -> Node:
        """The log of the cumulative hazard."""
        return self.args[0] * (f.log(y) - f.log(self.args[1]))

    def logpdf(self, *y: Node) -> Node:
        z = self._log_hazard(y[0])
        return f.log(self.args[0]) + z - f.exp(z) - f.log(y[0])

    def _tail(self, y: Node, upper: bool) -> Node:
        z = self._log_hazard(y)
        return -f.exp(z) if upper else f.where(f.less(z, -40), z, f.log1mexp(-f.exp(z)))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [1.28 / scale_of(np.log(y[0])), shrunk_from_zero(y[0])]

    def mean(self) -> tuple[Node, ...]:
        shape, scale = self.args
        return (scale * f.exp(lgamma(1 + 1 / shape)),)

    def variance(self) -> tuple[Node, ...]:
        shape = self.args[0]
        return (f.power(self.mean()[0], 2) * f.expm1(lgamma(1 + 2 / shape) - 2 * lgamma(1 + 1 / shape)),)

    def location_scale(self) -> tuple[Node, Node]:
        return self.args[1], self.args[1] / self.args[0]

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (value(self.args[1]) * rng.weibull(value(self.args[0])),)


class Half(Positive):
    """The size of a draw from a distribution centred on 0."""

    unfolded: type[Distribution]
    reaches_zero = True

    def logpdf(self, *y: Node) -> Node:
        return self.unfolded(ZERO, *self.args).logpdf(*y) + math.log(2)

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [shrunk_from_zero(y[0])]

    def location_scale(self) -> tuple[Node, Node]:
        return self.args[0], self.args[0]

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (np.abs(self.unfolded(ZERO, *self.args).draw(value, rng)[0]),)


class HalfNormal(Half):
    takes = {"sd": (Role.MAGNITUDE, POSITIVE)}
    unfolded = Normal

    def _tail(self, y: Node, upper: bool) -> Node:
        z = y / self.args[0]
        return f.log_normal_cdf(-z) + math.log(2) if upper else log_gamma_tail(0.5 * ONE, 0.5 * z * z, False)

    def mean(self) -> tuple[Node, ...]:
        return (math.sqrt(2 / math.pi) * self.args[0],)

    def variance(self) -> tuple[Node, ...]:
        return ((1 - 2 / math.pi) * self.args[0] * self.args[0],)


class HalfCauchy(Half):
    takes = {"scale": (Role.MAGNITUDE, POSITIVE)}
    unfolded = Cauchy

    def _tail(self, y: Node, upper: bool) -> Node:
        return f.log(2 / math.pi * f.atan(self.args[0] / y if upper else y / self.args[0]))

    def mean(self) -> tuple[Node, ...]:
        return (constant(math.inf),)

    variance = mean
