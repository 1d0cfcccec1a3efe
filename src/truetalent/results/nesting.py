"""Whether one fit is a special case of another, so that the ratio of their likelihoods can be tested."""

from collections.abc import Hashable

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import graph as g
from truetalent.language.distributions.roles import SCALES
from truetalent.language.formulas.formula import Formula
from truetalent.language.graph import LEVEL, ONE, PARAMETER, ZERO, Node, name_of
from truetalent.language.model import Model
from truetalent.language.program import evaluate
from truetalent.model.decomposition import linear_combinations
from truetalent.results.fit import Fit

_SPANNED = 1e-7  # of a column, what others may leave unexplained by rounding alone


def is_nested(small: Fit, large: Fit) -> bool:
    """Only where that can be shown. A fit with priors is not a maximum of the likelihood, and so never counts."""
    if small.df >= large.df or small.bound.priors or large.bound.priors:
        return False
    if small.formula and large.formula:
        return _formula_within(small, small.formula, large, large.formula)
    return _zeros_give(small.bound, large.bound)


def _formula_within(small: Fit, one: Formula, large: Fit, other: Formula) -> bool:
    def rest(fit: Fit, formula: Formula) -> set[str]:
        """The parameters of the dispersion and the zeros, and the correlations."""
        names = set(fit.layout.names) - {part.name for part in formula.coefficients}
        return names - {part.parameter for part in formula.components}

    def groups(formula: Formula) -> set[Hashable]:
        return {(frozenset(part.group.split(":")), part.term) for part in formula.components if part.effect}

    if (one.family, one.link) != (other.family, other.link) or not groups(one) <= groups(other):
        return False
    if small.call.get("weights") != large.call.get("weights"):
        return False
    if large.bound.residuals and small.in_time and not small.bound.residuals:  # the smaller has an sd of its own
        return False
    if not rest(small, one) <= rest(large, other) or _smooths(small) != _smooths(large):
        return False
    parts = [_fixed_parts(fit, formula) for fit, formula in ((small, one), (large, other))]
    if parts[0].get(ONE) is parts[1].get(ONE) and set(parts[0].values()) <= set(parts[1].values()):
        return True
    if not (small.has_data and large.has_data):
        return False
    (offset, inner), (other_offset, outer) = (
        _columns(fit, own) for fit, own in zip((small, large), parts, strict=True)
    )
    inner = np.column_stack([inner, offset - other_offset])
    basis = np.linalg.qr(outer).Q
    return bool(
        (np.linalg.norm(inner - basis @ (basis.T @ inner), axis=0) <= _SPANNED * np.linalg.norm(inner, axis=0)).all()
    )


def _smooths(fit: Fit) -> set[tuple[str, int]]:
    return {(smooth.name, smooth.k) for smooth in fit.bound.smooths}


def _fixed_parts(fit: Fit, formula: Formula) -> dict[Node, Node]:
    """Each coefficient's column in the linear predictor, and the offset."""
    eta, names = fit.bound.definitions[formula.linear_predictor], {part.name for part in formula.coefficients}
    return {
        part: column for part, column in linear_combinations([eta])[eta].items() if part is ONE or part.label in names
    }


def _columns(fit: Fit, parts: dict[Node, Node]) -> tuple[Floats, Floats]:
    """The offset, and the design (rows, coefficients)."""
    nodes = [parts.get(ONE, ZERO), *(column for part, column in parts.items() if part is not ONE)]
    columns = np.array([np.broadcast_to(evaluate(node, fit.problem.values), fit.problem.data.n) for node in nodes])
    return columns[0], columns[1:].T


def _zeros_give(small: Model, large: Model) -> bool:
    """Whether the larger model's further unknowns, set to 0, leave the smaller's lines.

    Each must still matter when the others are 0. A knot does not, and the ratio is then not chi-squared (Davies, 1977).
    """
    kept = {name_of(node) for node in small.nodes if node.op in (PARAMETER, LEVEL)}
    extra = [node for node in large.nodes if node.op in (PARAMETER, LEVEL) and name_of(node) not in kept]
    dropped = [line.distribution for line in large.effects if kept.isdisjoint(line.names)]
    vanishing = {a.node for line in dropped for a in line.arguments() if a.role in SCALES}
    target, tested = _lines(small, kept, {}), [node for node in extra if node not in vanishing]
    if large.bounds != small.bounds or _lines(large, kept, dict.fromkeys(extra, ZERO)) != target:
        return False
    return all(_lines(large, kept, {other: ZERO for other in extra if other is not node}) != target for node in tested)


def _lines(model: Model, effects: set[str], values: dict[Node, Node]) -> set[Hashable]:
    """Its likelihoods and these effects' lines, with the values put in, in a form that ignores the order of sums."""
    lines = [(line.outcomes, line.distribution) for line in model.likelihoods]
    own = [(line.names, line.distribution) for line in model.effects if not effects.isdisjoint(line.names)]
    return {
        (left, line.name, *map(_unordered, g.substitute([a.node for a in line.arguments()], values)))
        for left, line in [*lines, *own]
    }


def _unordered(node: Node) -> Hashable:
    parts = linear_combinations([node])[node]
    return frozenset(
        ((part.op, *map(_unordered, part.args)) if part.args else part, column)
        for part, column in parts.items()
        if column is not ZERO
    )
