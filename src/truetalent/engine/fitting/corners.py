"""Finish a climb that stalled on a corner or at the edge of the legal region.

Corners are rounded and edges given a barrier, each by less and less, so that Newton's method can slide along them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.fitting.newton import Climb, climb
from truetalent.engine.fitting.roles import corners
from truetalent.engine.fitting.space import Space
from truetalent.engine.objective import Objective
from truetalent.engine.term import Term
from truetalent.language import functions as f
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.graph import COLUMN, REAL, ZERO, Node, leaf, rewrite, walk
from truetalent.language.program import evaluate


def slide(terms: Sequence[Term], space: Space, stalled: Climb) -> Climb:
    """One start, improved if it can be."""
    theta, surface = stalled.theta, Objective(terms)
    walls = [wall for term in terms for wall in _walls(term)]
    if not walls and not any(next(corners(term.form), None) for term in terms):
        return stalled
    for softness in 10.0 ** -np.arange(2, 11, 1.6):
        eased = [_rounded(term, stalled.theta, softness) for term in terms]
        eased += [replace(wall, values={**wall.values, **_strengths(wall, softness)}) for wall in walls]
        found = climb(Objective(eased), space, theta, tolerance=softness / 100, most=80)
        theta = found.theta
    value = surface.value(theta)
    if value[0] < stalled.value[0]:
        return stalled._replace(settled=found.settled & (value > stalled.value - 1e-6))
    return Climb(theta, value, found.settled)


def _rounded(term: Term, theta: Floats, softness: float) -> Term:
    values, at = dict(term.values), term.at(theta)
    widths: list[Node] = []
    for node, gap in corners(term.form):
        if node.op not in f.COMPARISONS:
            widths.append(leaf(COLUMN, ("width", len(widths))))
            values[widths[-1]] = softness * np.abs(evaluate(gap, at)).mean() + 1e-150
    unused = iter(widths)

    def rule(node: Node) -> Node:
        if not node.unknowns or node.op in f.COMPARISONS or (gap := f.gap(node)) is None:
            return node
        width = next(unused, widths[-1])
        distance = f.sqrt(gap * gap + width * width)
        if node.op is f.absolute:
            return distance
        return (node.args[0] + node.args[1] + (distance if node.op is f.maximum else -distance)) / 2

    inners = rewrite([argument.inner for argument in term.form.arguments], rule)
    arguments = tuple(a._replace(inner=inner) for a, inner in zip(term.form.arguments, inners, strict=True))
    return replace(term, form=term.form._replace(arguments=arguments), values=values)


def _walls(term: Term) -> Iterator[Term]:
    """A term of log(room) for each limit that the parameters could run into."""
    inputs = [argument.node for argument in term.distribution.arguments()] + list(term.outcomes)
    rooms = []
    for argument in term.form.arguments:
        node, (low, high) = inputs[argument.place], argument.range
        if argument.range != REAL and node.args:
            rooms += [node - low] * bool(np.isfinite(low)) + [high - node] * bool(np.isfinite(high))
    rules = walk([rule for rule, _ in term.distribution.rules(*term.outcomes)])
    rooms += [node.args[1] - node.args[0] for node in rules if node.unknowns and node.op in (f.less, f.at_most)]
    n = max((len(value) for value in term.source.values() if np.ndim(value)), default=1)
    for room in rooms:
        # Where the room is 0 whatever the parameters, as with no exposure, there is nothing to keep away from.
        yield Term.of(LogDensity(f.log(room + 1e-300)), (ZERO,), term.source, n)


def _strengths(wall: Term, softness: float) -> dict[Node, Floats]:
    return {name: wall.values[name] * softness for name, _ in wall.form.coefficients}
