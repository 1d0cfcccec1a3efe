"""The type III hypothesis of each term of a formula, as contrasts of its coefficients."""

from itertools import groupby

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.formulas.formula import Coefficient, Formula


def type_three(formula: Formula) -> dict[str, Floats]:
    """(contrasts, coefficients) by term: its effect averaged evenly over the other factors, with other numbers at 0.

    The columns are those of `formula.coefficients`, aliased ones included.
    """
    levels = {predictor.label: predictor.levels for predictor in formula.predictors if predictor.levels}
    hypotheses = {}
    for term, group in groupby(formula.coefficients, lambda coefficient: coefficient.term):
        own = list(group)
        if not own[0].pieces:
            continue
        # A factor that keeps its reference level in this term is measured from 0 there.
        whole = {name for one in own for name, level in one.pieces.items() if level in levels.get(name, [])[:1]}
        rows = [
            [_weight(one, other, levels, whole) for other in formula.coefficients] for one in own if not one.aliased
        ]
        hypotheses[term] = np.reshape(rows, (-1, len(formula.coefficients)))
    return hypotheses


def _weight(tested: Coefficient, other: Coefficient, levels: dict[str, list[str]], whole: set[str]) -> float:
    """What `other` adds to the average that `tested` stands for."""
    if not tested.pieces.keys() <= other.pieces.keys():
        return 0.0
    weight = 1.0
    for name, piece in other.pieces.items():
        if name not in tested.pieces:
            weight *= 1 / len(levels[name]) if name in levels else 0
        elif name in levels and name not in whole:
            weight *= (piece == tested.pieces[name]) - (piece == levels[name][0])
        else:
            weight *= piece == tested.pieces[name]
    return weight
