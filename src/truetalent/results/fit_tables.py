"""A fit's tables for a report: its tests of parameters and of terms, and its variance components."""

from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import Error
from truetalent.language.distributions.positive import LogNormal
from truetalent.language.distributions.real import Normal
from truetalent.language.distributions.roles import SCALES
from truetalent.language.formulas.formula import Formula
from truetalent.language.formulas.hypotheses import type_three
from truetalent.language.graph import LEVEL, REAL, Node
from truetalent.language.processes import Correlated
from truetalent.language.program import evaluate
from truetalent.predict.estimates import expressions
from truetalent.predict.inference import JointTest, infer, infer_parameters, joint_test
from truetalent.predict.unknowns import NormalApproximation

_ANY_LEVEL = 0.95  # tests do not depend on it


class VarianceComponent(NamedTuple):
    group: str
    term: str | None
    sd: float
    parameter: str | None  # if the sd is one
    correlations: list[float]  # with the earlier effects of its line


def tests_of_zero(fit: NormalApproximation, definitions: list[Node]) -> Floats:
    """(df, statistic, p) for each parameter and then each definition; NaN for those with limits, such as an sd."""
    limited = np.isfinite(fit.uncertainty.low) | np.isfinite(fit.uncertainty.high)
    parts = infer_parameters(fit, _ANY_LEVEL), infer(fit, expressions(fit.layout, definitions), _ANY_LEVEL)
    derived = [node.op.range != REAL or (fit.layout.mask([node]) & limited).any() for node in definitions]
    tests = np.hstack([[part.df, part.statistic, part.p] for part in parts])
    return np.where(np.array([*limited, *derived], bool), np.nan, tests)


def anova_columns(fit: NormalApproximation, formula: Formula | None) -> dict[str, Any]:
    if not formula:
        raise Error(
            "anova tests the terms of a formula, such as y ~ a*b + (1 | g), and model text has none. "
            "Fit it with and without the part in question, and give both to tt.compare."
        )
    kept = np.array([not coefficient.aliased for coefficient in formula.coefficients], bool)
    places = [fit.layout.places[coefficient.name] for coefficient in formula.coefficients if not coefficient.aliased]
    hypotheses, tests = type_three(formula), []
    terms = np.array([coefficient.term for coefficient in formula.coefficients], str)
    for term, weights in hypotheses.items():
        contrasts = np.zeros((len(weights), len(fit.layout.names)))
        contrasts[:, places] = weights[:, kept]
        averaged_over_empty_cell = weights[:, ~kept & (terms != term)].any()
        untestable = averaged_over_empty_cell or not len(weights) or not fit.estimate.at_top
        tests.append(JointTest(len(weights), np.nan, np.nan, np.nan) if untestable else joint_test(fit, contrasts))
    df, *numbers = np.reshape(tests, (-1, len(JointTest._fields))).T
    return dict(
        zip(("term", *JointTest._fields), (np.array(list(hypotheses), str), df.astype(int), *numbers), strict=True)
    )


def variance_components(fit: NormalApproximation, formula: Formula | None) -> list[VarianceComponent]:
    """Each sd that is one number: of the group effects, and then of the outcomes."""
    model, layout, components = fit.model, fit.layout, []
    named = {own.effect: own[:2] for own in formula.components} if formula else {}
    of_smooths = {name for smooth in model.smooths for name in smooth.effects}

    def value(node: Node) -> float:
        with np.errstate(all="ignore"):
            return float(
                evaluate(node, {one: fit.estimate.reported[layout.places[one.label]] for one in node.unknowns})
            )

    def component(group: str, term: str | None, node: Node, correlations: list[float]) -> list[VarianceComponent]:
        if node.rowwise or any(one.op is LEVEL for one in node.unknowns):
            return []
        name = node.label if node.unknowns and not node.args else None
        return [VarianceComponent(group, term, value(node), name, correlations)]

    for effect in (effect for effect in model.effects if of_smooths.isdisjoint(effect.names)):
        line, root = effect.distribution, np.eye(len(effect.names))
        sds = [argument.node for argument in line.arguments() if argument.role in SCALES]
        if isinstance(line, Correlated) and not any(node.rowwise for node in line.args):
            for row, entries in zip(root, line.correlation_cholesky(), strict=True):
                row[: len(entries)] = [value(entry) for entry in entries]
        for i, (name, sd) in enumerate(zip(effect.names, sds, strict=False)):
            group, term = named.get(name, (":".join(effect.index), name))
            components += component(group, term, sd, (root[:i] @ root[i]).tolist())
    for likelihood in model.likelihoods:
        if residual := next((own for own in formula.components if not own.effect), None) if formula else None:
            sd = fit.estimate.reported[layout.places[residual.parameter]]
            components.append(VarianceComponent(residual.group, None, float(sd), residual.parameter, []))
        elif type(likelihood.distribution) in (Normal, LogNormal) and not model.residuals:
            term = likelihood.names[0] if len(model.likelihoods) > 1 else None
            components += component("Residual", term, likelihood.distribution.args[1], [])
    return components
