"""The interface of a distribution: its log density, tails and moments, as differentiable graph nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.distributions.roles import Role
from truetalent.language.functions import LOG_ZERO, at_most, both, equal, floor, less, log1mexp, sqrt, where
from truetalent.language.graph import CONSTANT, SLOT, ZERO, Node, Range, constant, leaf
from truetalent.language.program import Program, evaluate
from truetalent.numerics.inversion import invert_cdf

Evaluate = Callable[[Node], Floats]  # evaluates a node, broadcast to the shape at hand
InitialValues = list[Floats | float | None]
Constraints = list[tuple[Node, str]]

FAMILIES: dict[str, list[type[Distribution]]] = {}  # by name in the language; a name may have several forms


class Argument(NamedTuple):
    name: str  # only for messages: "sd of Normal"
    node: Node
    range: Range
    role: Role


class Distribution:
    """A family with its arguments filled in by nodes. A subclass that defines `takes` joins the language."""

    discrete: bool = False
    atom: bool = False  # whether, though not discrete, it gives exactly 0 a chance of its own
    outcomes: int = 1  # how many names stand left of the ~
    extra_starts: int = 0  # the extra starts that it calls for, if it can have several optima with linear arguments
    called: ClassVar[str] = ""  # its name in the language, if not that of the class
    takes: ClassVar[dict[str, tuple[Role, Range]]] = {}  # each argument's name, role and legal range, in order
    keywords: ClassVar[tuple[str, ...]] = ()  # the arguments that must be given by keyword
    data_only: ClassVar[tuple[str, ...]] = ()  # the arguments that must be data, not unknowns
    variadic: ClassVar[bool] = False  # whether it takes any number of arguments, without keywords

    def __init_subclass__(cls) -> None:
        if "takes" in vars(cls) or "variadic" in vars(cls):
            FAMILIES.setdefault(cls.called or cls.__name__, []).append(cls)

    def __init__(self, *args: Node) -> None:
        self.args = args

    # Those that are written alike are equal, so that what is built from one is kept for the next fit.
    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Distribution) and self._key() == other._key()

    def _key(self) -> tuple[Any, ...]:
        return type(self), self.args, getattr(self, "inner", ())

    @property
    def name(self) -> str:
        return self.called or type(self).__name__

    def argument_error(self) -> str | None:
        """The sentence for arguments that cannot go together, whatever the data."""
        return None

    def arguments(self) -> list[Argument]:
        """Every argument, those of inner distributions too."""
        pairs = zip(self.takes.items(), self.args, strict=True)
        return [Argument(f"{name} of {self.name}", node, legal, role) for (name, (role, legal)), node in pairs]

    def with_arguments(self, nodes: list[Node]) -> Self:
        """The same distribution with other nodes, in the order of `arguments`."""
        return type(self)(*nodes)

    def logpdf(self, *y: Node) -> Node:
        """With all constants. The engine checks the ranges of arguments and outcomes, so this need not."""
        raise NotImplementedError

    def support(self) -> Range:
        """Bounds on the outcome, as far as they are constant. A prior passes them on to its parameter."""
        return Range()

    def endpoints(self) -> tuple[Node, Node]:
        """The least and the greatest outcome, row by row."""
        low, high = self.support()
        return constant(low), constant(high)

    def constraints(self, *y: Node) -> Constraints:
        """Conditions that a possible row meets, each with the sentence for a row that does not."""
        return []

    def proper(self) -> Distribution:
        """The same, but a true distribution even where arguments that are each legal do not go together."""
        return self

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        """For each of `arguments`, a rough value well inside its range, row by row where a row tells of it.

        `value` can evaluate only nodes without unknowns. None means no idea, or an argument that is data.
        """
        return [None] * len(self.arguments())

    def mean(self) -> tuple[Node, ...]:
        """The expected value of each outcome: NaN or an infinity where it has none."""
        raise NotImplementedError

    def variance(self) -> tuple[Node, ...]:
        """The variance of each outcome: NaN or infinity where it has none."""
        raise NotImplementedError

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        """One draw of each outcome for every element of the arguments' values, which must be legal."""
        return (self.quantile(value, rng.random(np.shape(value(self.arguments()[0].node)))),)

    def marginals(self) -> list[Distribution]:
        """The distribution of each outcome on its own."""
        return [self]

    def _tail(self, y: Node, upper: bool) -> Node:
        """`log_tail`, for a y between the edges that is whole if the distribution is discrete."""
        raise NotImplementedError

    def log_tail(self, y: Node, upper: bool) -> Node:
        """log P(Y > y) if upper, or else log P(Y <= y), for any real y."""
        low, high = self.endpoints()
        y = floor(y) if self.discrete else y
        if self.discrete and y is low:
            tail = log1mexp(self.logpdf(y)) if upper else self.logpdf(y)
        else:
            tail = self._tail(y, upper)
        if high.label != math.inf:
            tail = where(at_most(high, y), LOG_ZERO if upper else ZERO, tail)
        if low is not LOG_ZERO:
            below_all = less(y, low) if self.discrete or self.atom else at_most(y, low)
            tail = where(below_all, ZERO if upper else LOG_ZERO, tail)
        return tail

    def logcdf(self, y: Node) -> Node:
        """log P(Y <= y), for any real y."""
        return self.log_tail(y, False)

    def logsf(self, y: Node) -> Node:
        """log P(Y > y), for any real y."""
        return self.log_tail(y, True)

    def logmass(self, y: Node) -> Node:
        """log P(Y = y), for any real y."""
        if not self.discrete:
            return where(equal(y, 0), self.logpdf(ZERO), LOG_ZERO) if self.atom else LOG_ZERO
        low, high = self.endpoints()
        return where(both(is_whole(y), both(at_most(low, y), at_most(y, high))), self.logpdf(y), LOG_ZERO)

    def just_below(self, y: Node) -> Node:
        """The point at which P(Y <= point) is P(Y < y)."""
        if self.discrete:
            return -floor(-y) - 1
        return y - 1e-300 if self.atom else y

    def log_cdf_bounds(self, y: Node) -> tuple[Node, Node]:
        """The logs of the least and the greatest percentile that an observed y can stand for."""
        return self.logcdf(self.just_below(y)), self.logcdf(y)

    def predictive(self) -> Distribution:
        """The distribution of a new outcome, without anything that only describes how rows were recorded."""
        return self.proper()

    def quantile(self, value: Evaluate, chance: Floats | float) -> Floats:
        """The least y with P(Y <= y) >= chance."""
        # Each argument stands behind a slot, since simplification could otherwise reach past it to its own parts.
        nodes = [argument.node for argument in self.arguments()]
        slots = [node if node.op is CONSTANT else leaf(SLOT, ("argument", i)) for i, node in enumerate(nodes)]
        values = {slot: value(node) for slot, node in zip(slots, nodes, strict=True) if slot is not node}
        general, y = self.with_arguments(slots), leaf(SLOT, "quantile")
        logcdf = Program([general.logcdf(y)])
        centre, spread = Program(general.location_scale())(values)
        centre, chance, _ = np.broadcast_arrays(centre, chance, value(nodes[0]))
        return invert_cdf(lambda at: np.exp(logcdf(values | {y: at})[0]), chance, centre, spread, self.discrete)

    def location_scale(self) -> tuple[Node, Node]:
        """A rough centre and spread, finite even where the mean and variance are not."""
        return self.mean()[0], sqrt(self.variance()[0])


def evaluator_for(values: Mapping[Node, Any], shape: tuple[int, ...]) -> Evaluate:
    return lambda node: np.broadcast_to(evaluate(node, values), shape)


def is_whole(y: Node) -> Node:
    return equal(y, floor(y))


def scale_of(y: Floats) -> float:
    """The sd, or for values that do not vary, something positive on their scale."""
    return float(np.std(y)) or 0.1 * float(np.max(np.abs(y))) or 1.0
