"""The base of distributions that are built from others, such as mixtures and truncations."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import ClassVar, Self

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language.distributions.base import Argument, Distribution, Evaluate, InitialValues
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.functions import both
from truetalent.language.graph import Node


class Wrapper(Distribution):
    """In `arguments` come its own, as far as they were written, and then those of each inner distribution."""

    signature: ClassVar[tuple[str, ...]]  # as written: a name that is not in `takes` is an inner distribution
    defaults: ClassVar[dict[str, Node]] = {}

    def __init__(self, *args: Node, inner: Sequence[Distribution]) -> None:
        self.args, self.inner = args, tuple(inner)
        self.written = [node is not self.defaults.get(name) for name, node in zip(self.takes, args, strict=True)]
        self.discrete = all(part.discrete for part in inner)
        self.atom = not self.discrete and (self.atom or any(part.atom for part in inner))
        self.extra_starts = max(part.extra_starts for part in (self, *inner))

    def argument_error(self) -> str | None:
        for part in self.inner:
            if part.outcomes != 1 or isinstance(part, DensityOnly) or type(part).mean is Distribution.mean:
                return f"{part.name} cannot stand inside {self.name}. Use a named distribution of one outcome."
            if part.predictive() is not part:
                return f"{part.name} must be outermost. Put {self.name} inside it."
        if self.defaults and not any(self.written):
            return f"{self.name} needs {'= or '.join(self.defaults)}=."
        return None

    def arguments(self) -> list[Argument]:
        outer = [argument for argument, written in zip(super().arguments(), self.written, strict=True) if written]
        return outer + [argument for part in self.inner for argument in part.arguments()]

    def with_arguments(self, nodes: list[Node]) -> Self:
        rest = iter(nodes)
        outer = [next(rest) if written else node for node, written in zip(self.args, self.written, strict=True)]
        return type(self)(
            *outer, inner=[part.with_arguments([next(rest) for _ in part.arguments()]) for part in self.inner]
        )

    def _redrawn(self, value: Evaluate, rng: np.random.Generator, unwanted: Callable[[Floats], Bools]) -> Floats:
        """Draws from the inner distribution, with the unwanted ones replaced by inverting this one's CDF."""
        draws = np.array(self.inner[0].draw(value, rng)[0])
        if np.any(again := unwanted(draws)):
            draws[again] = self.quantile(lambda node: value(node)[again], rng.random(np.count_nonzero(again)))
        return draws


def in_support(distribution: Distribution, y: Node) -> Node | None:
    """The condition that y meets all the rules, if there are any."""
    conditions = [condition for condition, _ in distribution.constraints(y)]
    return reduce(both, conditions) if conditions else None


def initial_values_from(distribution: Distribution, value: Evaluate, y: Floats, rows: Bools) -> InitialValues:
    """The guess that some rows give, as far as they lie inside the support. The other rows get its average."""
    low, high = distribution.support()
    rows = rows if distribution.discrete else rows & (low < y) & (y < high)
    if not rows.any():
        return [None] * len(distribution.arguments())
    guesses = distribution.initial_values(lambda node: np.broadcast_to(value(node), y.shape)[rows], y[rows])
    for i, guess in enumerate(guesses):
        if isinstance(guess, np.ndarray):
            guesses[i] = spread = np.full(y.shape, guess.mean())
            spread[rows] = guess
    return guesses
