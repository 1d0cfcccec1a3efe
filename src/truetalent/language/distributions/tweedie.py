"""The Tweedie compound Poisson-gamma distribution, with its density from Dunn and Smyth's series."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import Evaluate, InitialValues, scale_of
from truetalent.language.distributions.counts import Poisson, poisson_draws, summation_window
from truetalent.language.distributions.positive import Positive, mean_or_one, shrunk_from_zero
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import POSITIVE, Node, Range
from truetalent.language.series import Series
from truetalent.language.special import lgamma
from truetalent.language.tails import log_gamma_tail

_CLAIMS = Series(2, lambda j, z, shape: j * z - (lgamma(j + 1) + lgamma(j * shape)))
_TAILS = {
    False: Series(3, lambda j, count, shape, x: Poisson(count).logpdf(j) + log_gamma_tail(j * shape, x, False)),
    True: Series(3, lambda j, count, shape, x: Poisson(count).logpdf(j) + log_gamma_tail(j * shape, x, True)),
}


class Tweedie(Positive):
    """The variance is dispersion * mean^power."""

    takes = {
        "mean": (Role.LOCATION, POSITIVE),
        "dispersion": (Role.DISPERSION, POSITIVE),
        "power": (Role.OTHER, Range(1, 2)),
    }
    keywords = tuple(takes)
    atom = reaches_zero = True

    def _count(self, amount: Node) -> Node:
        """The expected number of claims at this mean, which is also the likeliest number behind this total."""
        _, dispersion, power = self.args
        return f.exp((2 - power) * f.log(amount)) / (dispersion * (2 - power))

    def _claim(self) -> tuple[Node, Node]:
        """The shape and the scale of one claim."""
        mean, dispersion, power = self.args
        return (2 - power) / (power - 1), dispersion * (power - 1) * f.exp((power - 1) * f.log(mean))

    def logpdf(self, *y: Node) -> Node:
        # Dunn and Smyth's series, in which the mean has no part.
        mean, dispersion, power = self.args
        (shape, scale), some = self._claim(), f.less(0, y[0])
        logged, peak = f.log(y[0] + f.equal(y[0], 0)), self._count(y[0])
        z = shape * (logged - f.log(power - 1)) - (1 + shape) * f.log(dispersion) - f.log(2 - power)
        first, last = summation_window(peak, peak * (power - 1), least=1)
        series = f.where(some, _CLAIMS.log_sum(first, some * last, z, shape), 0)
        return f.where(f.equal(mean, 0), f.xlogy(some, mean), series - self._count(mean) - y[0] / scale - logged)

    def _tail(self, y: Node, upper: bool) -> Node:
        (shape, scale), count = self._claim(), self._count(self.args[0])
        # In a far tail the claims number between what the mean and what y suggest.
        other = (f.maximum if upper else f.minimum)(count, self._count(y))
        first, last = summation_window(count, count, least=1)
        more = summation_window(other, other, least=1)
        tail = _TAILS[upper].log_sum(f.minimum(first, more[0]), f.maximum(last, more[1]), count, shape, y / scale)
        if upper:
            return f.where(f.equal(y, 0), f.log1mexp(-count), tail)
        return f.where(f.equal(y, 0), -count, f.logaddexp(tail, -count))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        power = 1.5 if self.args[2].unknowns else float(np.mean(value(self.args[2])))
        return [shrunk_from_zero(y[0]), scale_of(y[0]) ** 2 / mean_or_one(y[0]) ** power, power]

    def mean(self) -> tuple[Node, ...]:
        return (self.args[0],)

    def variance(self) -> tuple[Node, ...]:
        mean, dispersion, power = self.args
        return (dispersion * f.power(mean, power),)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        shape, scale = map(value, self._claim())
        return (rng.gamma(shape * poisson_draws(value(self._count(self.args[0])), rng), scale),)
