"""What every distribution provides. Each is written once, in the graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.graph import Node, Range

Value = Callable[[Node], Floats]  # evaluates a node, broadcast to the shape at hand


class Argument(NamedTuple):
    name: str  # as messages call it: "sd of Normal"
    node: Node
    range: Range


class Distribution:
    """A family with its arguments filled in by nodes."""

    discrete: bool = False
    outcomes: int = 1  # how many names stand left of the ~
    many_optima: bool = False  # whether the likelihood can have several optima even where its arguments are linear
    takes: ClassVar[dict[str, Range]] = {}  # each argument's name and legal range, in order

    def __init__(self, *args: Node) -> None:
        self.args = args

    @property
    def name(self) -> str:
        return type(self).__name__

    def arguments(self) -> list[Argument]:
        """Every argument, those of inner distributions too."""
        pairs = zip(self.takes.items(), self.args, strict=True)
        return [Argument(f"{name} of {self.name}", node, legal) for (name, legal), node in pairs]

    def given(self, nodes: list[Node]) -> Self:
        """The same distribution with other nodes, in the order of `arguments`."""
        return type(self)(*nodes)

    def logpdf(self, *y: Node) -> Node:
        """With all constants. The engine checks the ranges of arguments and outcomes, so this need not."""
        raise NotImplementedError

    def support(self) -> Range:
        """Bounds on the outcome, as far as they are constant. A prior passes them on to its parameter."""
        return Range()

    def rules(self, *y: Node) -> list[tuple[Node, str]]:
        """Conditions that a possible row meets, each with the sentence for a row that does not."""
        return []

    def guess(self, value: Value, *y: Floats) -> list[Floats | float | None]:
        """For each of `arguments`, a rough value well inside its range, row by row where a row tells of it.

        `value` can evaluate only nodes without unknowns. None means no idea, or an argument that is data.
        """
        return [None] * len(self.arguments())

    def logcdf(self, y: Node) -> Node:
        """log P(Y <= y), for any real y."""
        raise NotImplementedError

    def logsf(self, y: Node) -> Node:
        """log P(Y > y), for any real y."""
        raise NotImplementedError

    def mean(self) -> tuple[Node, ...]:
        """The expected value of each outcome."""
        raise NotImplementedError

    def draw(self, value: Value, rng: np.random.Generator) -> tuple[Floats, ...]:
        """One draw of each outcome for every element of the arguments' values."""
        raise NotImplementedError
