"""Split a query in two: a few uncertain linear predictors (inputs) for each row, and exact functions of those.

An input is as large a part of the model as is linear in the group effects, on the scale that its legal range
suggests. A fit's errors are carried to the inputs by the delta method, so they do not depend on how the model was
parameterised; everything from the inputs on is integrated.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Argument
from truetalent.language.distributions.roles import SD_POWERS, Role
from truetalent.language.graph import COLUMN, CONSTANT, ONE, POSITIVE, REAL, SLOT, UNIT, Node, Range, leaf
from truetalent.model.decomposition import keeps_affine, split_link
from truetalent.predict.levels import Quantile, slot_kind
from truetalent.predict.queries import OutcomeLine, Query

_ADDITIVE = (g.add, g.subtract, f.maximum, f.minimum, f.where)
_STEP_SHARPNESS, _KINK_SHARPNESS = 20, 3  # how many times finer an integral must be over a step, and over a kink
_MIN_RECIPROCAL = 1e-22  # of a mixing precision; past it the plain family is left, to the last digit


class EstimatedScale(NamedTuple):
    """The input that is the log of the argument that sets a line's luck, and the power of the sd that this is."""

    scale: int
    power: int
    location: int | None  # the line's other input, if it has just one


class Linearisation(NamedTuple):
    inputs: tuple[Node, ...]
    linked: tuple[bool, ...]  # whether each input is a log or the like
    data: tuple[Node, ...]
    outer: Query  # of the inputs' slots, the data's, and outcomes
    scales: list[EstimatedScale]
    sharpness: int  # how many times finer its integrals must be, for the kinks and steps that effects run into


def input_slot(i: int) -> Node:
    return leaf(SLOT, ("input", i))


def data_slot(i: int) -> Node:
    return leaf(COLUMN, ("data", i))


def affine(root: Node, leaves: Collection[Node]) -> bool:
    """Whether it is a constant plus a multiple of each of these."""
    nodes = g.walk([root], stop=lambda node: node.unknowns.isdisjoint(leaves))
    return all(keeps_affine(node, leaves) for node in nodes if node.args and not node.unknowns.isdisjoint(leaves))


def effects_in(node: Node) -> list[Node]:
    return [unknown for unknown in node.unknowns if slot_kind(unknown) in ("known", "fresh")]


@lru_cache(maxsize=64)
def linearise(query: Query, legal: Range, drawn: bool) -> Linearisation:
    """`legal` is the range of the targets. Where the unknowns are `drawn`, nothing needs to be linear."""
    lineariser = _Lineariser(drawn)
    lines, estimated_scales = [], []
    for line in query.lines:
        first, arguments = len(lineariser.inputs), line.distribution.arguments()
        nodes = [lineariser.argument(argument) for argument in arguments]
        lines.append(OutcomeLine(tuple(map(lineariser.outer, line.outcomes)), line.distribution.with_arguments(nodes)))
        estimated_scales += lineariser.estimated_scale(arguments, nodes, first)
        lineariser.amounts.update(line.outcomes if line.distribution.support().low >= 0 else ())
    targets = tuple(
        lineariser.argument(Argument("prediction", target, legal, Role.PREDICTION)) for target in query.targets
    )
    linked = tuple(node in lineariser.linked for node in lineariser.inputs)
    outer = Query(tuple(lines), targets)
    return Linearisation(
        tuple(lineariser.inputs), linked, tuple(lineariser.data), outer, estimated_scales, lineariser.sharpness
    )


def link_linear(arguments: Iterable[Argument], known: Collection[str]) -> bool:
    """Whether each is a link of something linear in its unknowns, or in their logs or logits, as in a GLM.

    The parameters that are named as `known` count as data.
    """
    for argument in arguments:
        lineariser = _Lineariser(drawn=True)
        lineariser.argument(argument)
        for node in lineariser.inputs:
            free = {unknown for unknown in node.unknowns if g.name_of(unknown) not in known}
            if free and argument.range != REAL and node not in lineariser.linked:
                return False
            links = {link: x for x in free for link in (f.log(x), f.log(f.absolute(x)), f.logit(x))}
            if not affine(g.substitute([node], links)[0], free):
                return False
    return True


class _Lineariser:
    def __init__(self, drawn: bool) -> None:
        self.drawn = drawn
        self.inputs: dict[Node, int] = {}
        self.data: dict[Node, int] = {}
        self.linked: set[Node] = set()
        self.amounts: set[Node] = set()  # the outcomes that cannot be negative
        self.sharpness = 1
        self._done: dict[Node, Node] = {}

    def estimated_scale(self, arguments: list[Argument], nodes: list[Node], first: int) -> list[EstimatedScale]:
        """The line's one scale, if it has such, and its log is among the inputs made since the `first`."""
        members = list(range(first, len(self.inputs)))
        scales = [(a, node) for a, node in zip(arguments, nodes, strict=True) if a.role in SD_POWERS]
        for argument, node in scales if len(scales) == 1 else ():
            if node.op is f.exp and slot_kind(node.args[0]) == "input" and not effects_in(argument.node):
                place = node.args[0].label[1]
                if place in members:
                    others = [i for i in members if i != place]
                    return [EstimatedScale(place, SD_POWERS[argument.role], others[0] if len(others) == 1 else None)]
        return []

    def _can_be_input(self, node: Node) -> bool:
        if any(slot_kind(unknown) == "outcome" for unknown in node.unknowns):
            return False
        return self.drawn or affine(node, effects_in(node))

    def _input(self, node: Node) -> Node:
        return input_slot(self.inputs.setdefault(node, len(self.inputs)))

    def argument(self, argument: Argument) -> Node:
        """An argument in terms of inputs: through the link that its range suggests, or else clipped to that range."""
        _, node, legal, role = argument
        if not node.unknowns:
            return self.outer(node)
        legal = legal.meet(node.op.range) if role is Role.PREDICTION else legal
        if legal == POSITIVE and node in self.amounts:
            return node
        if legal == POSITIVE and node.op is g.multiply and not self.amounts.isdisjoint(node.unknowns):
            # Factor by factor, so that a mean stays in proportion to uncertain attempts or minutes.
            one, other = (
                self.argument(Argument("part", f.absolute(x) if not x.unknowns else x, legal, Role.OTHER))
                for x in node.args
            )
            return one * other
        factor, link, inner = split_link(node)
        # A mixing precision may well be infinite, and the likelihood is nearest to normal in its reciprocal.
        if role is Role.MIXING_PRECISION and not effects_in(node) and self._can_be_input(node):
            return 1 / f.maximum(self._input(1 / node), _MIN_RECIPROCAL)
        if not (link and factor is ONE and link.range == legal):
            link, inner = None, node
            if legal == POSITIVE and (node.op not in _ADDITIVE or role in SD_POWERS):
                link, inner = f.exp, _log(node)
            elif legal == UNIT and (node.op not in _ADDITIVE or (node.op is g.subtract and node.args[0] is ONE)):
                link, inner = f.logistic, f.logit(node)
        if link and self._can_be_input(inner):
            self.linked.add(inner)
            return link(self._input(inner))
        rebuilt = self._input(node) if self._can_be_input(node) else self.outer(node)
        low, high = legal.meet(node.op.range)
        if not rebuilt.op.range.within(Range(low, high)):
            rebuilt = f.maximum(rebuilt, low + 1e-150) if low > REAL.low else rebuilt
            rebuilt = f.minimum(rebuilt, high) if high < REAL.high else rebuilt
        return rebuilt

    def outer(self, root: Node) -> Node:
        """An expression with its largest linear parts as inputs, and its parts without unknowns as data."""

        def last(node: Node) -> bool:
            return node in self._done or not node.unknowns or isinstance(node.op, Quantile) or self._can_be_input(node)

        for node in g.walk([root], stop=last):
            if node not in self._done:
                self._done[node] = self._rebuilt(node)
        return self._done[root]

    def _rebuilt(self, node: Node) -> Node:
        if node.op is CONSTANT or slot_kind(node) == "outcome":
            return node
        if not node.unknowns:
            return data_slot(self.data.setdefault(node, len(self.data)))
        if self._can_be_input(node) and node.op is f.exp:
            return self.argument(Argument("part", node, POSITIVE, Role.OTHER))
        if self._can_be_input(node):
            return self._input(node)
        if isinstance(node.op, Quantile):
            pairs = zip(node.op.arguments, node.args[1:], strict=True)
            return node.op(self.outer(node.args[0]), *(self.argument(a._replace(node=arg)) for a, arg in pairs))
        if f.kink_distance(node) is not None and effects_in(node):
            self.sharpness = max(self.sharpness, _STEP_SHARPNESS if node.op in f.COMPARISONS else _KINK_SHARPNESS)
        return node.op(*(self._done[arg] for arg in node.args), label=node.label)


def _log(node: Node) -> Node:
    """The log of a positive product is the sum of its factors' logs, and so may be linear in their effects."""
    if node.op in (g.multiply, g.divide):
        one, other = map(_log, node.args)
        return one + other if node.op is g.multiply else one - other
    return f.log(node if node.op.range.within(POSITIVE) else f.absolute(node))
