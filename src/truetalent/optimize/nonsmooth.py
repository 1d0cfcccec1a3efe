"""Finish a maximisation that stalled on a kink or at the edge of the feasible region.

Kinks are smoothed and edges get a log barrier, each by less and less (continuation), so that Newton's method can
follow them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.graph import COLUMN, REAL, ZERO, Node, leaf, rewrite, walk
from truetalent.language.program import evaluate
from truetalent.model.objective import TermSum
from truetalent.model.term import Term
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.structure import kinks

_SOFTNESSES = 10.0 ** -np.arange(2, 11, 1.6)  # each optimum is then within Newton's reach of the last


def maximise_nonsmooth(terms: Sequence[Term], space: ParameterSpace, stalled: Optima) -> Optima:
    """One start, improved if it can be."""
    theta, objective = stalled.theta, TermSum(terms)
    barriers = [barrier for term in terms for barrier in _barriers(term)]
    if not barriers and not any(next(kinks(term.decomposition), None) for term in terms):
        return stalled
    for softness in _SOFTNESSES:
        eased = [_smoothed(term, stalled.theta, softness) for term in terms]
        eased += [barrier.weighted(softness) for barrier in barriers]
        optimum = maximise(TermSum(eased), space, theta, tolerance=softness / 100, max_steps=80)
        theta = optimum.theta
    value = objective.value(theta)
    if value[0] < stalled.value[0]:
        return stalled._replace(converged=optimum.converged & (value > stalled.value - 1e-6))
    return Optima(theta, value, optimum.converged)


def _smoothed(term: Term, theta: Floats, softness: float) -> Term:
    """With |gap| at each corner rounded to sqrt(gap^2 + width^2), for a width that is this share of the mean gap."""
    values, at = dict(term.values), term.at(theta)
    widths: list[Node] = []
    for node, gap in kinks(term.decomposition):
        if node.op not in f.COMPARISONS:
            widths.append(leaf(COLUMN, ("width", len(widths))))
            values[widths[-1]] = softness * np.abs(evaluate(gap, at)).mean() + 1e-150
    unused = iter(widths)

    def rule(node: Node) -> Node:
        gap = f.kink_distance(node)
        if gap is None or not node.unknowns or node.op in f.COMPARISONS:
            return node
        width = next(unused, widths[-1])
        distance = f.sqrt(gap * gap + width * width)
        if node.op is f.absolute:
            return distance
        return (node.args[0] + node.args[1] + (distance if node.op is f.maximum else -distance)) / 2

    inners = rewrite(term.decomposition.inners, rule)
    arguments = tuple(a._replace(inner=inner) for a, inner in zip(term.decomposition.arguments, inners, strict=True))
    return replace(term, decomposition=term.decomposition._replace(arguments=arguments), values=values)


def _barriers(term: Term) -> Iterator[Term]:
    """A term of log(room) for each limit that the parameters could run into."""
    inputs = [argument.node for argument in term.distribution.arguments()] + list(term.outcomes)
    rooms = []
    for argument in term.decomposition.arguments:
        node, (low, high) = inputs[argument.place], argument.range
        if argument.range != REAL and node.args:
            rooms += [room for end, room in ((low, node - low), (high, high - node)) if np.isfinite(end)]
    rules = walk([rule for rule, _ in term.distribution.constraints(*term.outcomes)])
    rooms += [node.args[1] - node.args[0] for node in rules if node.unknowns and node.op in (f.less, f.at_most)]
    n = max((len(value) for value in term.source.values() if np.ndim(value)), default=1)
    for room in rooms:
        # Where the room is 0 whatever the parameters, as with no exposure, there is nothing to keep away from.
        yield Term.of(LogDensity(f.log(room + 1e-300)), (ZERO,), term.source, n)
