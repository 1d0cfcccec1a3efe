"""Distributions on the real line: location-scale families (normal, logistic, Cauchy, Student's t) and the uniform."""

import math

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import Constraints, Distribution, Evaluate, InitialValues, scale_of
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import CONSTANT, POSITIVE, REAL, Node, Range, constant
from truetalent.language.special import LOG_ROOT_TAU, excess, student_kernel
from truetalent.language.tails import log_beta_tail

_NEAR_CENTRE = 3e-3  # within this of 0, three terms of the series for t's cdf are good to the last digit


class LocationScale(Distribution):
    """A standard shape, symmetric about 0, moved and stretched by its last two arguments."""

    def _standard_logpdf(self, z: Node) -> Node:
        raise NotImplementedError

    def _standard_logcdf(self, z: Node) -> Node:
        raise NotImplementedError

    def _standard_draws(self, value: Evaluate, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        raise NotImplementedError

    def logpdf(self, *y: Node) -> Node:
        centre, scale = self.args[-2:]
        return self._standard_logpdf((y[0] - centre) / scale) - f.log(scale)

    def _tail(self, y: Node, upper: bool) -> Node:
        centre, scale = self.args[-2:]
        return self._standard_logcdf((centre - y if upper else y - centre) / scale)

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [y[0], scale_of(y[0])]

    def mean(self) -> tuple[Node, ...]:
        return (self.args[-2],)

    def location_scale(self) -> tuple[Node, Node]:
        return self.args[-2], self.args[-1]

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        centre, scale = map(value, self.args[-2:])
        return (centre + scale * self._standard_draws(value, rng, np.shape(centre)),)


class Normal(LocationScale):
    takes = {"mean": (Role.LOCATION, REAL), "sd": (Role.SCALE, POSITIVE)}

    def _standard_logpdf(self, z: Node) -> Node:
        return -0.5 * (z * z) - LOG_ROOT_TAU

    def _standard_logcdf(self, z: Node) -> Node:
        return f.log_normal_cdf(z)

    def _standard_draws(self, value: Evaluate, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_normal(shape)

    def quantile(self, value: Evaluate, chance: Floats | float) -> Floats:
        return np.asarray(value(self.args[0]) + value(self.args[1]) * special.ndtri(chance))

    def variance(self) -> tuple[Node, ...]:
        return (self.args[1] * self.args[1],)


class Logistic(LocationScale):
    takes = {"mean": (Role.LOCATION, REAL), "scale": (Role.SCALE, POSITIVE)}

    def _standard_logpdf(self, z: Node) -> Node:
        return -f.softplus(z) - f.softplus(-z)

    def _standard_logcdf(self, z: Node) -> Node:
        return -f.softplus(-z)

    def _standard_draws(self, value: Evaluate, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.logistic(size=shape)

    def variance(self) -> tuple[Node, ...]:
        return (self.args[1] * self.args[1] * (math.pi**2 / 3),)


def _median_absolute_deviation(y: Floats) -> float:
    return float(np.median(np.abs(y - np.median(y)))) or scale_of(y)


class Cauchy(LocationScale):
    takes = {"location": (Role.LOCATION, REAL), "scale": (Role.SCALE, POSITIVE)}
    extra_starts = 4

    def _standard_logpdf(self, z: Node) -> Node:
        return -f.log1p(z * z) - math.log(math.pi)

    def _standard_logcdf(self, z: Node) -> Node:
        return f.log(f.where(f.less(z, -1), f.atan(-1 / z), f.atan(z) + math.pi / 2) / math.pi)

    def _standard_draws(self, value: Evaluate, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_cauchy(shape)

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        spread, middle = _median_absolute_deviation(y[0]), np.median(y[0])
        return [np.clip(y[0], middle - 10 * spread, middle + 10 * spread), spread]

    def mean(self) -> tuple[Node, ...]:
        return (constant(math.nan),)

    variance = mean


class StudentT(LocationScale):
    takes = {"df": (Role.MIXING_PRECISION, POSITIVE), "mean": (Role.LOCATION, REAL), "scale": (Role.SCALE, POSITIVE)}
    keywords = tuple(takes)
    extra_starts = 4

    def _standard_logpdf(self, z: Node) -> Node:
        # Every part has a finite limit as df grows, and together they tend to the normal's.
        df = self.args[0]
        return excess(0, 0.5 * df, 0.5) - LOG_ROOT_TAU - 0.5 * student_kernel(df, z)

    def _standard_logcdf(self, z: Node) -> Node:
        df = self.args[0]
        beyond = log_beta_tail(0.5 * df, constant(0.5), f.log(df / (z * z)), False) - math.log(2)
        # The beta form has no derivative at 0, so a short series stands in there.
        series = z * (1 - (1 + 1 / df) * z * z * (1 / 6 - (1 + 3 / df) * z * z / 40))
        central = f.log(0.5 + f.exp(self._standard_logpdf(constant(0))) * series)
        return f.where(f.less(f.absolute(z), _NEAR_CENTRE), central, f.where(f.less(z, 0), beyond, f.log1mexp(beyond)))

    def _standard_draws(self, value: Evaluate, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_t(value(self.args[0]), shape)

    def quantile(self, value: Evaluate, chance: Floats | float) -> Floats:
        df, mean, scale = map(value, self.args)
        return np.asarray(mean + scale * special.stdtrit(df, chance))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [5.0, y[0], 1.3 * _median_absolute_deviation(y[0])]

    def mean(self) -> tuple[Node, ...]:
        return (f.where(f.less(1, self.args[0]), self.args[1], math.nan),)

    def variance(self) -> tuple[Node, ...]:
        df, _, scale = self.args
        return (f.where(f.less(2, df), scale * scale / (1 - 2 / df), math.inf),)


class Uniform(Distribution):
    takes = {"low": (Role.OTHER, REAL), "high": (Role.OTHER, REAL)}

    def argument_error(self) -> str | None:
        low, high = self.args
        wrong = low.op is high.op is CONSTANT and low.label >= high.label
        return "The low of Uniform must be below its high." if wrong else None

    def logpdf(self, *y: Node) -> Node:
        low, high = self.args
        return f.where(self.constraints(*y)[0][0], -f.log(high - low), f.LOG_ZERO)

    def support(self) -> Range:
        return constant_range(*self.args)

    def endpoints(self) -> tuple[Node, Node]:
        return self.args[0], self.args[1]

    def constraints(self, *y: Node) -> Constraints:
        inside = f.both(f.at_most(self.args[0], y[0]), f.at_most(y[0], self.args[1]))
        return [(inside, "A Uniform outcome must lie between low and high.")]

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        margin = 0.2 * scale_of(y[0])
        return [float(y[0].min()) - margin, float(y[0].max()) + margin]

    def _tail(self, y: Node, upper: bool) -> Node:
        low, high = self.args
        return f.log((high - y if upper else y - low) / (high - low))

    def mean(self) -> tuple[Node, ...]:
        return (0.5 * (self.args[0] + self.args[1]),)

    def variance(self) -> tuple[Node, ...]:
        return (f.power(self.args[1] - self.args[0], 2) / 12,)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return (rng.uniform(value(self.args[0]), value(self.args[1])),)


def constant_range(low: Node, high: Node) -> Range:
    return Range(low.label if low.op is CONSTANT else -math.inf, high.label if high.op is CONSTANT else math.inf)
