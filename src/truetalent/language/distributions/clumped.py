"""A count that rises several at a time, as points do. It is not in the language."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.base import Argument, Evaluate
from truetalent.language.distributions.counts import Count, NegBinomial
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import POSITIVE, Node


class Clumped(Count):
    """Of a mean, a shape and a clump of 1 or more: the clump times a negative binomial number of events.

    The chance of j events, unless j is 0, is spread evenly from j - 1/2 to j + 1/2 clumps and then rounded. So every
    count can happen, and the cdf needs no series.
    """

    def arguments(self) -> list[Argument]:
        names = ("mean", "shape", "clump")
        return [Argument(name, node, POSITIVE, Role.OTHER) for name, node in zip(names, self.args, strict=True)]

    @property
    def _events(self) -> NegBinomial:
        mean, shape, clump = self.args
        return NegBinomial(mean / clump, shape)

    def _place(self, y: Node) -> tuple[Node, Node]:
        """The number of events within whose spread a count ends, and the share of that spread up to there."""
        place = (y + 0.5) / self.args[2] + 0.5
        return f.floor(place), place - f.floor(place)

    def logpdf(self, *y: Node) -> Node:
        # A count is no wider than a clump, so it overlaps the spread of at most two numbers of events.
        (events, share), width = self._place(y[0]), 1 / self.args[2]
        own = f.where(f.equal(events, 0), f.equal(y[0], 0), f.minimum(share, width))
        earlier = f.where(f.at_most(events, 1), f.equal(events, 1) * f.equal(y[0], 0), f.maximum(width - share, 0))
        here, before = (self._events.logpdf(j) for j in (events, f.maximum(events - 1, 0)))
        return f.logaddexp(here + f.log(own), before + f.log(earlier))

    def _tail(self, y: Node, upper: bool) -> Node:
        events, share = self._place(y)
        share = f.where(f.equal(events, 0), 1, share)
        whole = self._events.log_tail(events if upper else events - 1, upper)
        return f.logaddexp(whole, self._events.logpdf(events) + f.log(1 - share if upper else share))

    def variance(self) -> tuple[Node, ...]:
        return (self.args[2] * self.args[2] * self._events.variance()[0],)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        (events,) = self._events.draw(value, rng)
        return (np.rint(value(self.args[2]) * (events + (events > 0) * rng.uniform(-0.5, 0.5, events.shape))),)
