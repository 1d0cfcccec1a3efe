"""Rewrite a count's line so that a row of no exposure or no trials is finite, and adds nothing to the likelihood."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import COLUMN, ONE, ZERO, Node, substitute, walk
from truetalent.language.model import Likelihood, Model, from_table, numbers_in
from truetalent.language.program import evaluate


def with_empty_rows_allowed(model: Model) -> Model:
    """The same model, with exp(a + log(t)) as t * exp(a), and with terms such as b*log(n) left out where n is 0."""
    splits = {node: _split_offset(node.args[0]) for node in _exponentials(model)}
    if products := {node: factor * f.exp(rest) for node, (factor, rest) in splits.items() if factor is not ONE}:
        model = model.substituted(products)
    return replace(model, likelihoods=tuple(_guarded(line) if _counts(line) else line for line in model.likelihoods))


def with_powers_of_zero(model: Model, numbers: Mapping[Node, Floats]) -> Model:
    """The same model, but that exp(a + b*log(t)), a power of t, has no exposure in any of these rows whose t is 0."""
    products: dict[Node, Node] = {}
    for node in _exponentials(model):
        terms = walk(node.args, stop=lambda part: part.op not in (g.add, g.multiply) or not part.unknowns)
        bases = [term.args[0] for term in terms if term.op is f.log and term.rowwise and not term.unknowns]
        for base in (base for base in bases if all(part.op is not f.past for part in walk([base]))):
            if numbers.keys() >= set(numbers_in([base])) and not np.all(evaluate(base, numbers)):
                products[node] = (1 - f.equal(base, 0)) * products.get(node, node)
    return with_empty_rows_allowed(model.substituted(products)) if products else model


def _exponentials(model: Model) -> list[Node]:
    """Those in the lines of counts."""
    counts = [line for line in model.likelihoods if _counts(line)]
    nodes = walk([argument.node for line in counts for argument in line.distribution.arguments()])
    return [node for node in nodes if node.op is f.exp and node.unknowns]


def _counts(line: Likelihood) -> bool:
    return line.distribution.discrete or line.distribution.atom


def _split_offset(exponent: Node) -> tuple[Node, Node]:
    """A product of data and the rest of a sum, such that the sum is log(product) + rest."""
    if exponent.op is f.log and exponent.rowwise and not exponent.unknowns:
        return exponent.args[0], ZERO
    if exponent.op not in (g.add, g.subtract):
        return ONE, exponent
    factor, left = _split_offset(exponent.args[0])
    other, right = _split_offset(exponent.args[1]) if exponent.op is g.add else (ONE, exponent.args[1])
    return (ONE, exponent) if factor is other is ONE else (factor * other, exponent.op(left, right))


def _guarded(line: Likelihood) -> Likelihood:
    """The line with 1 for what it divides by or takes the log of, where its size is 0 and so is the outcome."""
    arguments = line.distribution.arguments()
    sizes = [argument.node for argument in arguments if argument.role is Role.TRIALS]
    means = [argument.node for argument in arguments if argument.role is Role.LOCATION]
    if len(means) == 1:
        factors = walk(means, stop=lambda node: node.op is not g.multiply or not node.unknowns)
        sizes += [node for node in factors if node.rowwise and not node.unknowns]
    nodes = written = [argument.node for argument in arguments]
    for size in sizes:
        safe: dict[Node, Node] = {size: size}
        for node in _in_row(nodes):
            if node.op in (f.log, g.divide) and node not in _in_row([size]) and _may_vanish(node.args[-1], size):
                guarded = f.where(f.equal(size, 0), 1, node.args[-1])
                safe[node] = node.op(*substitute(node.args[:-1], safe), guarded)
        nodes = substitute(nodes, safe)
    return line if nodes == written else line._replace(distribution=line.distribution.with_arguments(nodes))


def _in_row(roots: list[Node]) -> list[Node]:
    return walk(roots, stop=lambda node: node.op is f.past or from_table(node))


def _may_vanish(node: Node, size: Node) -> bool:
    return not node.unknowns and any(part.op is COLUMN for part in set(_in_row([node])) & set(_in_row([size])))
