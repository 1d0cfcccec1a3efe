"""Truncated and censored distributions, from the inner one's log tails. Moments are summed or found by quadrature."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import Constraints, Distribution, Evaluate, InitialValues, scale_of
from truetalent.language.distributions.mixtures import Mixture
from truetalent.language.distributions.real import Normal, constant_range
from truetalent.language.distributions.roles import Role
from truetalent.language.distributions.wrapper import Wrapper, initial_values_from
from truetalent.language.graph import CONSTANT, ONE, REAL, SLOT, ZERO, Node, Primitive, Range, constant, leaf
from truetalent.language.program import evaluate
from truetalent.language.series import Series

_STEPS = 100  # of the quadrature, on each side of the centre
_REACH = 4  # of the double exponential rule's variable, which covers e^-41 to e^41 spreads
_TAIL = 1e-12  # the chance at each end of a count that its moments leave out


class Truncated(Wrapper):
    """Only outcomes from low to high, both included, are ever seen."""

    takes = {"low": (Role.OTHER, REAL), "high": (Role.OTHER, REAL)}
    signature = ("D", "low", "high")
    keywords = tuple(takes)
    defaults = {"low": f.LOG_ZERO, "high": constant(math.inf)}

    def argument_error(self) -> str | None:
        low, high = self.support()
        if low > high or (low == high and not self.discrete):
            return "These limits leave no outcome possible. Check that low is below high."
        return super().argument_error()

    def _log_between(self, start: Node, end: Node) -> Node:
        """log P(start < Y <= end), from whichever side keeps its precision."""
        inner = self.inner[0]
        if start is f.LOG_ZERO or end is self.defaults["high"]:
            return inner.logcdf(end) if start is f.LOG_ZERO else inner.logsf(start)
        first, last = inner.logcdf(start), inner.logsf(start)
        from_below = inner.logcdf(end) + f.log1mexp(f.minimum(first - inner.logcdf(end), 0))
        from_above = last + f.log1mexp(f.minimum(inner.logsf(end) - last, 0))
        return f.where(f.less(first, last), from_below, from_above)

    def _log_kept(self) -> Node:
        return self._log_between(self.just_below(self.args[0]), self.args[1])

    def _inside(self, y: Node) -> Node:
        low, high = self.args
        return f.both(f.at_most(low, y) if self.written[0] else ONE, f.at_most(y, high) if self.written[1] else ONE)

    def logpdf(self, *y: Node) -> Node:
        logpdf = self.inner[0].logpdf(*y) - self._log_kept()
        inside = self._inside(y[0])
        return f.where(inside, logpdf, f.LOG_ZERO) if inside.unknowns or self.atom else logpdf

    def support(self) -> Range:
        return self.inner[0].support().meet(constant_range(*self.args))

    def endpoints(self) -> tuple[Node, Node]:
        low, high = self.inner[0].endpoints()
        return f.maximum(low, self.args[0]), f.minimum(high, self.args[1])

    def constraints(self, *y: Node) -> Constraints:
        sentence = (
            "A Truncated outcome must lie between low and high. If values past a limit are recorded, use Censored."
        )
        return [*self.inner[0].constraints(*y), (self._inside(y[0]), sentence)]

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        margin = 0.1 * scale_of(y[0])
        limits = float(y[0].min()) - margin, float(y[0].max()) + margin
        own = [limit for limit, written in zip(limits, self.written, strict=True) if written]
        return [*own, *self.inner[0].initial_values(value, *y)]

    def log_tail(self, y: Node, upper: bool) -> Node:
        (low, high), start = self.endpoints(), self.just_below(self.args[0])
        tail = (self._log_between(y, self.args[1]) if upper else self._log_between(start, y)) - self._log_kept()
        tail = f.where(f.at_most(high, y), f.LOG_ZERO if upper else ZERO, f.minimum(tail, 0))
        return f.where(f.at_most(y, self.just_below(low)), ZERO if upper else f.LOG_ZERO, tail)

    def location_scale(self) -> tuple[Node, Node]:
        (centre, spread), (low, high) = self.inner[0].location_scale(), self.endpoints()
        return f.minimum(f.maximum(centre, low), high), f.minimum(spread, high - low)

    def mean(self) -> tuple[Node, ...]:
        return (self._moments[0],)

    def variance(self) -> tuple[Node, ...]:
        return (self._moments[1],)

    @cached_property
    def _moments(self) -> tuple[Node, Node]:
        inner = self.inner[0]
        if isinstance(inner, Mixture):
            parts = [Truncated(*self.args, inner=[part]) for part in inner.inner]
            inner = Mixture(f.exp(f.log(inner.args[0]) + parts[0]._log_kept() - self._log_kept()), inner=parts)
            return inner.mean()[0], inner.variance()[0]
        if isinstance(inner, Normal):
            return self._normal_moments(*inner.args)
        mean, variance = self._summed_moments() if self.discrete else self._integrated_moments()
        if all(self.written):
            return mean, variance
        # One limit may leave a heavy tail in place, which a finite sum would not show.
        bounded = f.less(self.endpoints()[1] - self.endpoints()[0], math.inf)
        exist = [f.either(bounded, f.less(f.absolute(x[0]), math.inf)) for x in (inner.mean(), inner.variance())]
        return f.where(exist[0], mean, math.nan), f.where(exist[1], variance, math.inf)

    def _normal_moments(self, mean: Node, sd: Node) -> tuple[Node, Node]:
        """In closed form, from the density at each limit."""
        first, second = ZERO, ONE
        for limit, written, side in zip(self.args, self.written, (1, -1), strict=True):
            if written:
                density = side * sd * f.exp(self.inner[0].logpdf(limit) - self._log_kept())
                first, second = first + density, second + density * (limit - mean) / sd
        return mean + sd * first, sd * sd * (second - first * first)

    def _summed_moments(self) -> tuple[Node, Node]:
        """Of a count, by summing between two far quantiles."""
        nodes = [argument.node for argument in self.arguments()]
        slots = [leaf(SLOT, ("truncated", i)) for i in range(len(nodes))]

        def quantile(chance: float, *args: Any) -> Floats:
            values = dict(zip(slots, np.broadcast_arrays(*args), strict=True))
            return self.with_arguments(slots).quantile(lambda node: evaluate(node, values), chance)

        ends = [Primitive("quantile", quantile)(chance, *nodes) for chance in (_TAIL, 1 - _TAIL)]
        series = Series(len(nodes) + 1, lambda j, _, *args: self.with_arguments(list(args)).inner[0].logpdf(j))
        mean = series.average(lambda j, *_: j, ends[0], ends[1], ZERO, *nodes)
        return mean, series.average(lambda j, centre, *_: f.power(j - centre, 2), ends[0], ends[1], mean, *nodes)

    def _integrated_moments(self) -> tuple[Node, Node]:
        """By the double exponential rule on each side of the centre, which suits tails, edges and any scale."""

        def point(j: Node, *args: Node) -> tuple[Node, Node]:
            this = self.with_arguments(list(args))
            (centre, spread), (low, high) = this.location_scale(), this.endpoints()
            above = f.at_most(_STEPS, j)
            t = f.exp((j - _STEPS * (above + 0.5)) * (2 * _REACH / _STEPS))
            room, free = f.where(above, high - centre, centre - low), spread * f.exp(0.75 * (t - 1 / t))
            step = 1 / (1 / room + 1 / free)
            y = centre + (2 * above - 1) * step
            weight = this.inner[0].logpdf(y) + f.log(step * step / free * (t + 1 / t))
            return (y - centre), f.where(f.both(f.less(low, y), f.less(y, high)), weight, f.LOG_ZERO)

        nodes = [argument.node for argument in self.arguments()]
        series, ends = Series(len(nodes), lambda *args: point(*args)[1]), (ZERO, constant(2 * _STEPS - 1))
        first = series.average(lambda *args: point(*args)[0], *ends, *nodes)
        second = series.average(lambda *args: f.power(point(*args)[0], 2), *ends, *nodes)
        mean, nonzero = self.location_scale()[0] + first, 1 - f.exp(self.logmass(ZERO))
        return nonzero * mean, nonzero * (second - first * first + (1 - nonzero) * mean * mean)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        low, high = (limit.label if limit.op is CONSTANT else value(limit) for limit in self.args)
        return (self._redrawn(value, rng, lambda draws: (draws < low) | (draws > high)),)


class Censored(Wrapper):
    """In rows marked left, the true outcome is at most the one recorded; in rows marked right, at least."""

    takes = {"left": (Role.OTHER, REAL), "right": (Role.OTHER, REAL)}
    signature = ("D", "left", "right")
    keywords = data_only = tuple(takes)
    defaults = {"left": ZERO, "right": ZERO}

    def argument_error(self) -> str | None:
        if any(written and node.op is CONSTANT for node, written in zip(self.args, self.written, strict=True)):
            return "left and right are conditions that mark rows, not limits. Write, for example, left=y <= 0."
        if not any(self.written):
            return "Censored needs left= or right=: a condition that marks the censored rows, such as left=y <= 0."
        return super().argument_error()

    def predictive(self) -> Distribution:
        return self.inner[0]

    def logpdf(self, *y: Node) -> Node:
        (left, right), inner = self.args, self.inner[0]
        at_least = inner.logsf(inner.just_below(*y))
        return f.where(left, inner.logcdf(*y), f.where(right, at_least, inner.logpdf(*y)))

    def constraints(self, *y: Node) -> Constraints:
        (left, right), (low, high) = self.args, self.endpoints()
        marks = f.both(*[f.either(f.equal(mark, 0), f.equal(mark, 1)) for mark in self.args])
        reaches = f.at_most if self.discrete or self.atom else f.less
        room = f.where(left, reaches(low, y[0]), f.where(right, reaches(y[0], high), 1))
        return [
            (marks, "left and right of Censored must be true or false (1 or 0). Write a condition, such as y <= 0."),
            (f.equal(f.both(left, right), 0), "A row cannot be censored both left and right. Check the conditions."),
            (room, f"{self.inner[0].name} has no outcome beyond this censored value. Record the limit itself."),
            *[(f.either(f.either(left, right), rule), sentence) for rule, sentence in self.inner[0].constraints(*y)],
        ]

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [
            *[None] * sum(self.written),
            *initial_values_from(self.inner[0], value, y[0], np.ones(y[0].shape, bool)),
        ]

    def log_cdf_bounds(self, y: Node) -> tuple[Node, Node]:
        least, most = self.inner[0].log_cdf_bounds(y)
        return f.where(self.args[0], f.LOG_ZERO, least), f.where(self.args[1], 0, most)

    # All else describes the true outcome.

    def support(self) -> Range:
        return self.inner[0].support()

    def endpoints(self) -> tuple[Node, Node]:
        return self.inner[0].endpoints()

    def log_tail(self, y: Node, upper: bool) -> Node:
        return self.inner[0].log_tail(y, upper)

    def logmass(self, y: Node) -> Node:
        return self.inner[0].logmass(y)

    def mean(self) -> tuple[Node, ...]:
        return self.inner[0].mean()

    def variance(self) -> tuple[Node, ...]:
        return self.inner[0].variance()

    def location_scale(self) -> tuple[Node, Node]:
        return self.inner[0].location_scale()

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        return self.inner[0].draw(value, rng)
