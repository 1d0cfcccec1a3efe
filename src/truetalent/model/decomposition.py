"""Decompose a ~ line as in a GLM: unknowns to linear predictors, those to arguments, and those to a log density.

Each stage has few inputs, so a line with fifty covariates needs no more derivatives than a line with one.
"""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Distribution
from truetalent.language.graph import COLUMN, CONSTANT, LEVEL, ONE, PARAMETER, SLOT, ZERO, Node, Primitive, Range, leaf

LinearCombination = dict[Node, Node]  # each varying part, or ONE, with its data-only coefficient


class LinearPredictor(NamedTuple):
    """offset + the sum of coefficient * unknown, where only the unknowns vary."""

    slot: Node
    offset: Node
    columns: tuple[tuple[Node, Node], ...]  # (parameter, coefficient)
    lookups: tuple[tuple[Node, Node], ...]  # (level, coefficient)

    @property
    def summands(self) -> tuple[tuple[Node, Node], ...]:
        return self.columns + self.lookups


class VaryingArgument(NamedTuple):
    """An argument of the distribution, or its outcome, that varies: factor * link(inner)."""

    slot: Node  # stands for `inner` in the density
    inner: Node  # of predictors' slots and data
    link: Primitive | None
    factor: Node
    range: Range  # of `inner`; unlimited where the link keeps the argument legal
    place: int  # among the distribution's arguments, and then its outcomes


class Decomposition(NamedTuple):
    """Data appear only as constants, timelines, and column leaves whose label is the expression they stand for."""

    predictors: tuple[LinearPredictor, ...]
    arguments: tuple[VaryingArgument, ...]
    density: Node  # of arguments' slots and data: the sum of each coefficient's leaf times its varying part
    coefficients: tuple[tuple[Node, Node], ...]  # (leaf, its expression); rows merge by adding these
    constant: Node  # the rest of the log density

    @property
    def width(self) -> int:
        """The number of dense columns in its designs."""
        return sum(len(predictor.columns) for predictor in self.predictors)

    @property
    def inners(self) -> list[Node]:
        return [argument.inner for argument in self.arguments]

    def composed(self) -> Node:
        """The density as an expression of the predictors' slots."""
        return g.substitute([self.density], {argument.slot: argument.inner for argument in self.arguments})[0]


def keeps_affine(node: Node, varying: Collection[Node] | None = None) -> bool:
    """Whether a node is affine in those of its arguments that have any of these unknowns, or any at all."""
    varies = [bool(arg.unknowns) if varying is None else not arg.unknowns.isdisjoint(varying) for arg in node.args]
    if node.op is g.multiply:
        return not all(varies)
    if node.op in (g.divide, f.where):
        return not varies[1 if node.op is g.divide else 0]
    return node.op in (g.add, g.subtract, g.negate)


def linear_combinations(
    roots: Iterable[Node], part: Callable[[Node, dict[Node, LinearCombination]], Node] | None = None
) -> dict[Node, LinearCombination]:
    """Each node as a sum of data-only coefficients times varying parts. `part` may rebuild a part that is no sum."""
    sums: dict[Node, LinearCombination] = {}

    def linear(node: Node) -> bool:
        return node.op is not f.where and keeps_affine(node)

    for node in g.walk(roots, stop=lambda n: not n.unknowns or n.op is f.past or not (part or linear(n))):
        if not node.unknowns:
            sums[node] = {ONE: node}
        elif not linear(node):
            sums[node] = {part(node, sums) if part and node.args else node: ONE}
        elif node.op in (g.add, g.subtract):
            sums[node] = dict(sums[node.args[0]])
            for key, coefficient in sums[node.args[1]].items():
                sums[node][key] = node.op(sums[node].get(key, ZERO), coefficient)
        else:
            (varying,) = [arg for arg in node.args if arg.unknowns]
            sums[node] = {k: node.op(*[c if a is varying else a for a in node.args]) for k, c in sums[varying].items()}
    return sums


def split_link(node: Node) -> tuple[Node, Primitive | None, Node]:
    """Read a node as factor * link(inner), with a data-only factor."""
    if node.op is g.divide and node.args[1].op is g.add and ONE in node.args[1].args:  # a logistic, written out
        left, right = node.args[1].args
        odds = right if left is ONE else left
        if odds.op is f.exp and node.args[0] in (ONE, odds):
            return ONE, f.logistic, -odds.args[0] if node.args[0] is ONE else odds.args[0]
    (part, factor), *others = linear_combinations([node])[node].items()
    if not others and (part.op is f.exp or (factor is ONE and part.op in (f.logistic, f.normal_cdf))):
        return factor, part.op, part.args[0]
    return ONE, None, node


def _opaque(node: Node) -> Node:
    return node if node.op in (CONSTANT, g.TIMELINE) else leaf(COLUMN, node)


def _hide_data(nodes: list[Node]) -> list[Node]:
    """Each data-only expression becomes one leaf, so that it is computed once and follows its rows."""
    edge = g.walk(nodes, stop=lambda node: not node.unknowns)
    return g.substitute(nodes, {node: _opaque(node) for node in edge if not node.unknowns})


def _extract_predictors(roots: list[Node]) -> tuple[list[Node], tuple[LinearPredictor, ...]]:
    """The roots, with each largest sum of coefficient * unknown replaced by the slot of a linear predictor."""
    predictors: dict[tuple[tuple[Node, Node], ...], LinearPredictor] = {}

    def slot(linear: LinearCombination) -> Node:
        key = tuple(linear.items())
        if key not in predictors:
            columns, lookups = (tuple((k, _opaque(c)) for k, c in key if k.op is op) for op in (PARAMETER, LEVEL))
            name = leaf(SLOT, f"z{len(predictors)}")
            predictors[key] = LinearPredictor(name, _opaque(linear.get(ONE, ZERO)), columns, lookups)
        return predictors[key].slot

    def whole(parts: LinearCombination) -> Node:
        linear = {k: c for k, c in parts.items() if k is ONE or k.op in (PARAMETER, LEVEL)}
        rest = g.total(c * k for k, c in parts.items() if k not in linear)
        return rest + (slot(linear) if linear.keys() - {ONE} else linear.get(ONE, ZERO))

    def part(node: Node, sums: dict[Node, LinearCombination]) -> Node:
        if node.op is f.past:  # it mixes rows, so a predictor inside it must be the same in every row
            inside = [leaf for leaf in g.walk([node]) if leaf.op is PARAMETER]
            return g.substitute([node], {parameter: slot({parameter: ONE}) for parameter in inside})[0]
        return node.op(*[whole(sums[arg]) for arg in node.args], label=node.label)

    sums = linear_combinations(roots, part)
    return [whole(sums[root]) for root in roots], tuple(predictors.values())


@lru_cache(maxsize=256)
def decompose(distribution: Distribution, outcomes: tuple[Node, ...]) -> Decomposition:
    """A link is split from an argument only where it keeps the argument legal, which then needs no check."""
    inputs = [(argument.node, argument.range) for argument in distribution.arguments()]
    inputs += [(outcome, distribution.support()) for outcome in outcomes]
    given: list[Node] = []
    arguments: list[VaryingArgument] = []
    for place, (node, legal) in enumerate(inputs):
        if node.unknowns:
            factor, link, inner = split_link(node)
            if link and not (link.range.within(legal) and (factor is ONE or legal.low in (0, -float("inf")))):
                factor, link, inner = ONE, None, node
            slot = leaf(SLOT, f"a{len(arguments)}")
            arguments.append(VaryingArgument(slot, inner, link, factor, g.REAL if link else legal, place))
            node = factor * link(slot) if link else slot
        given.append(node)
    count = len(inputs) - len(outcomes)
    logpdf = distribution.with_arguments(given[:count]).logpdf(*given[count:])
    parts = linear_combinations([logpdf])[logpdf]
    constant = parts.pop(ONE, ZERO)
    inners, predictors = _extract_predictors([argument.inner for argument in arguments])
    coefficients = tuple((leaf(COLUMN, i), coefficient) for i, coefficient in enumerate(parts.values()))
    density = g.total(name * part for (name, _), part in zip(coefficients, _hide_data(list(parts)), strict=True))
    hidden = tuple(a._replace(inner=inner) for a, inner in zip(arguments, _hide_data(inners), strict=True))
    return Decomposition(predictors, hidden, density, coefficients, constant)
