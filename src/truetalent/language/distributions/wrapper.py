"""What distributions built from others have in common."""

from collections.abc import Sequence
from typing import ClassVar, Self

from truetalent.language.distributions.base import Argument, Distribution
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.graph import Node


class Wrapper(Distribution):
    """Its own arguments come first in `arguments`, then those of each inner distribution."""

    signature: ClassVar[tuple[str, ...]]  # as written: a name that is not in `takes` is an inner distribution
    defaults: ClassVar[dict[str, Node]] = {}

    def __init__(self, *args: Node, inner: Sequence[Distribution]) -> None:
        self.args, self.inner = args, tuple(inner)
        self.discrete = all(part.discrete for part in inner)
        self.atom = any(part.atom for part in inner)
        self.many_optima = self.many_optima or any(part.many_optima for part in inner)

    def objection(self) -> str | None:
        for part in self.inner:
            if part.outcomes != 1 or isinstance(part, DensityOnly) or type(part).mean is Distribution.mean:
                return f"{part.name} cannot stand inside {self.name}. Use a plain distribution of one outcome."
        return None

    def arguments(self) -> list[Argument]:
        return super().arguments() + [argument for part in self.inner for argument in part.arguments()]

    def given(self, nodes: list[Node]) -> Self:
        rest = iter(nodes[len(self.args) :])
        inner = [part.given([next(rest) for _ in part.arguments()]) for part in self.inner]
        return type(self)(*nodes[: len(self.args)], inner=inner)
