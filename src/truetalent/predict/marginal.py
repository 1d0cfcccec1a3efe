"""The expressions that describe a model's mean: for a typical group, inside its link, and its slope along a column."""

from collections.abc import Callable, Collection, Mapping

from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.graph import LEVEL, SLOT, ZERO, Node, leaf, substitute
from truetalent.language.model import Model, from_table
from truetalent.language.processes import Correlated, Process
from truetalent.language.smooths import basis_column

_LINKS = (f.exp, f.expm1, f.logistic, f.normal_cdf, f.atan, f.power)
_ARITHMETIC = (g.add, g.subtract, g.negate, g.multiply, g.divide)
_STEP = 1e-5  # of a column's range: a central difference then errs by about 1e-10, from rounding and curvature alike
_SHIFT = leaf(SLOT, ("shift", 0))


def inputs_of(node: Node, given: Collection[Node] = ()) -> list[Node]:
    """The columns, levels and slots that an expression reads."""
    nodes = g.walk([node], stop=lambda one: one in given or from_table(one))
    return [one for one in nodes if one in given or from_table(one) or one.op in (LEVEL, SLOT)]


def centres(model: Model, is_kept: Callable[[tuple[str, ...]], bool]) -> dict[Node, Node]:
    """The centre of its population for each group effect's level, unless its index is kept. Smooths are no groups."""
    found: dict[Node, Node] = {}
    for line in (line for line in model.effects if line.names[0] not in model.basis_effects):
        population = line.distribution
        centre = ZERO if isinstance(population, Process | Correlated) else population.location_scale()[0]
        levels = [(name, index) for name in line.names for index in model.indexes[name] if not is_kept(index)]
        found |= {leaf(LEVEL, label): centre for label in levels}
    for _ in model.effects:  # a centre may itself hold an effect
        found = dict(zip(found, substitute(found.values(), found), strict=True))
    return found


def inside_link(node: Node, is_fixed: Callable[[Node], bool]) -> Node:
    """The linear predictor of exposure*exp(eta), 1 - exp(-exp(eta)) and the like; the node itself if it has no link.

    `is_fixed` says which data may stand beside the link.
    """
    inner = node
    while node.op in _LINKS or node.op in _ARITHMETIC:
        moving = [arg for arg in node.args if arg.unknowns or not is_fixed(arg)]
        if len(moving) != 1 or not moving[0].unknowns or (node.op is f.power and moving[0] is not node.args[0]):
            break
        if node.op in _LINKS or (node.op is g.divide and moving[0] is node.args[1]):
            inner = moving[0]
        (node,) = moving
    return inner


def slope_along(root: Node, column: Node, span: float, held: Collection[Node]) -> Node:
    """The derivative by a column whose values range over `span`. Steps have none, and nor have the `held` nodes."""
    shifted: dict[Node, Node] = {node: node for node in held} | {column: column + _SHIFT}
    for node in g.walk([root], stop=held.__contains__):
        if node.op is f.filled and node.args[0] is column:
            shifted[node] = node + _SHIFT
        elif node.op is basis_column and column in g.walk([node]):  # a learnt basis has no symbolic derivative
            step = _STEP * span
            up, down = (substitute([node], {column: column + move})[0] for move in (step, -step))
            shifted[node] = node + _SHIFT * ((up - down) / (2 * step))
    slope = g.derivative(substitute([root], shifted)[0], _SHIFT)
    return substitute([slope], {_SHIFT: ZERO})[0]


def replaced(node: Node, replacements: Mapping[Node, Node]) -> Node:
    return substitute([node], replacements)[0]
