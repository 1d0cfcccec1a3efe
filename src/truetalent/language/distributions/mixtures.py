"""Two-component mixtures, on the log scale: `ZeroInflated`, `Hurdle` and `Mixture`."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import Constraints, Distribution, Evaluate, InitialValues
from truetalent.language.distributions.real import Uniform
from truetalent.language.distributions.roles import Role
from truetalent.language.distributions.wrapper import Wrapper, in_support, initial_values_from
from truetalent.language.graph import ONE, UNIT, ZERO, Node, Range


class Zeros(Wrapper):
    """Zero has a chance of its own, and every other outcome has the inner one's, times a common factor."""

    signature = ("p", "D")
    atom = True

    def _log_zero(self) -> Node:
        raise NotImplementedError

    def _log_factor(self) -> Node:
        raise NotImplementedError

    def logpdf(self, *y: Node) -> Node:
        return f.where(f.equal(y[0], 0), self._log_zero(), self._log_factor() + self.inner[0].logpdf(*y))

    def support(self) -> Range:
        low, high = self.inner[0].support()
        return Range(min(low, 0), max(high, 0))

    def endpoints(self) -> tuple[Node, Node]:
        low, high = self.inner[0].endpoints()
        return f.minimum(low, 0), f.maximum(high, 0)

    def constraints(self, *y: Node) -> Constraints:
        return [(f.either(f.equal(y[0], 0), rule), sentence) for rule, sentence in self.inner[0].constraints(*y)]

    def log_tail(self, y: Node, upper: bool) -> Node:
        below, above = (self._log_factor() + self.inner[0].log_tail(y, side) for side in (False, True))
        # Each is the tail that leaves out zero, on its own side of zero.
        below, above = (f.log1mexp(below), above) if upper else (below, f.log1mexp(f.minimum(above, 0)))
        return f.where(f.less(y, 0), below, above)

    def mean(self) -> tuple[Node, ...]:
        return (f.exp(self._log_factor()) * self.inner[0].mean()[0],)

    def variance(self) -> tuple[Node, ...]:
        factor, (mean,) = f.exp(self._log_factor()), self.inner[0].mean()
        return (factor * (self.inner[0].variance()[0] + (1 - factor) * mean * mean),)

    def location_scale(self) -> tuple[Node, Node]:
        return self.inner[0].location_scale()


class ZeroInflated(Zeros):
    takes = {"p": (Role.PROBABILITY, UNIT)}
    extra_starts = 4

    def _log_zero(self) -> Node:
        return f.logaddexp(f.log(self.args[0]), self._log_factor() + self.inner[0].logmass(ZERO))

    def _log_factor(self) -> Node:
        return f.log(f.complement(self.args[0]))

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        zero = y[0] == 0
        rest = initial_values_from(self.inner[0], value, y[0], zero if zero.all() else ~zero)
        return [float(np.clip(zero.mean() / 2, 0.02, 0.5)), *rest]

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        draws = self.inner[0].draw(value, rng)[0]
        return (np.where(rng.random(draws.shape) < value(self.args[0]), 0.0, draws),)


class Hurdle(Zeros):
    takes = {"p": (Role.PROBABILITY, UNIT)}

    def _log_zero(self) -> Node:
        return f.where(self._no_trials(), 0, f.log(self.args[0]))

    def _log_factor(self) -> Node:
        nonzero = f.log1mexp(self.inner[0].logmass(ZERO))
        return f.where(self._no_trials(), 0, f.log(f.complement(self.args[0])) - nonzero)

    def _no_trials(self) -> Node:
        return f.equal(self.inner[0].endpoints()[1], 0) if self.discrete else ZERO

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        zero = y[0] == 0
        return [
            0.4 * zero + 0.6 * (zero.sum() + 0.5) / (zero.size + 1),
            *initial_values_from(self.inner[0], value, y[0], ~zero),
        ]

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        draws = Hurdle(ZERO, inner=self.inner)._redrawn(value, rng, lambda draws: draws == 0)
        return (np.where(rng.random(draws.shape) < value(self.args[0]), 0.0, draws),)


class Mixture(Wrapper):
    """The first distribution with chance w, and otherwise the second."""

    takes = {"w": (Role.PROBABILITY, UNIT)}
    signature = ("w", "D1", "D2")
    extra_starts = 24

    def argument_error(self) -> str | None:
        if self.inner[0].discrete != self.inner[1].discrete:
            return "Mixture cannot join counts with amounts. For extra zeros, use ZeroInflated or Hurdle."
        return super().argument_error()

    def weights(self) -> tuple[Node, Node]:
        return self.args[0], f.complement(self.args[0])

    def _joined(self, logs: list[Node]) -> Node:
        return f.logaddexp(*[f.log(weight) + log for weight, log in zip(self.weights(), logs, strict=True)])

    def logpdf(self, *y: Node) -> Node:
        logs = [f.where(in_support(part, *y) or ONE, part.logpdf(*y), f.LOG_ZERO) for part in self.inner]
        if self.atom:
            logs = [f.where(f.equal(y[0], 0), p.logmass(ZERO), log) for p, log in zip(self.inner, logs, strict=True)]
        return self._joined(logs)

    def support(self) -> Range:
        one, two = (part.support() for part in self.inner)
        return Range(min(one.low, two.low), max(one.high, two.high))

    def endpoints(self) -> tuple[Node, Node]:
        one, two = (part.endpoints() for part in self.inner)
        return f.minimum(one[0], two[0]), f.maximum(one[1], two[1])

    def constraints(self, *y: Node) -> Constraints:
        other = in_support(self.inner[1], *y)
        return [(f.either(rule, other), sentence) for rule, sentence in self.inner[0].constraints(*y)] if other else []

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        # The first part starts on the lower half of the outcomes, and the second on the upper.
        lower = np.zeros(y[0].shape, bool)
        lower[np.argsort(y[0], kind="stable")[: (y[0].size + 1) // 2]] = True
        guesses: InitialValues = [0.5]
        for part, rows in zip(self.inner, (lower, ~lower), strict=True):
            # A uniform part is there for the outliers, and must cover them.
            guesses += initial_values_from(part, value, y[0], rows | isinstance(part, Uniform))
        return guesses

    def log_tail(self, y: Node, upper: bool) -> Node:
        return self._joined([part.log_tail(y, upper) for part in self.inner])

    def mean(self) -> tuple[Node, ...]:
        (w, rest), (one, two) = self.weights(), self.inner
        return (w * one.mean()[0] + rest * two.mean()[0],)

    def variance(self) -> tuple[Node, ...]:
        (w, rest), (one, two) = self.weights(), self.inner
        apart = one.mean()[0] - two.mean()[0]
        return (w * one.variance()[0] + rest * two.variance()[0] + w * rest * apart * apart,)

    def location_scale(self) -> tuple[Node, Node]:
        (w, rest), (one, two) = self.weights(), (part.location_scale() for part in self.inner)
        return w * one[0] + rest * two[0], reduce(f.maximum, [one[1], two[1], 0.5 * f.absolute(one[0] - two[0])])

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        one, two = (part.draw(value, rng)[0] for part in self.inner)
        return (np.where(rng.random(one.shape) < value(self.args[0]), one, two),)


class FractionalTrials(Mixture):
    """An outcome of trials that are certain, but not whole: 6.5 are 6 or 7, equally. It is not in the language."""

    @classmethod
    def of(cls, n: Node, given: Callable[[Node], Distribution]) -> "FractionalTrials":
        """`given` makes the outcome's distribution in a whole number of trials."""
        fewer, more = f.floor(n), -f.floor(-n)
        return cls(1 - (n - fewer), inner=[given(fewer), given(more)])
