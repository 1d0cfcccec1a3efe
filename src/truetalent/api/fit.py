"""`fit`: estimate a model's parameters by maximum likelihood, with its group effects integrated out."""

import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from truetalent.api.options import call_of
from truetalent.errors import Error, check_level
from truetalent.fitting.diagnostics import diagnostic_notes
from truetalent.fitting.reml import solve_restricted
from truetalent.fitting.solve import solve
from truetalent.io.requests.formulas import FormulaOptions
from truetalent.language.formulas.formula import Formula
from truetalent.model.problem import Problem
from truetalent.notes import without
from truetalent.predict.boundary import boundary_adjustment
from truetalent.results.arguments import checked
from truetalent.results.fit import Fit
from truetalent.results.training import read_problem


@checked
def fit(
    model: str | os.PathLike[str],
    data: Any,
    weights: str | ArrayLike | None = None,
    start: Mapping[str, float] | None = None,
    integrate: str = "auto",
    *,
    reml: bool | None = None,
    family: str | None = None,
    link: str | None = None,
    dispersion: str | None = None,
    zero: str | None = None,
    reference: Mapping[str, Any] | None = None,
    where: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    level: float = 0.95,
) -> Fit:
    """Find a model's best parameters: by maximum likelihood, or the posterior mode where it has priors.

    model      its text, such as "y ~ Normal(a + b*x, s)", or a formula, "y ~ x + (1 | g)"; or a Path to either
    data       a path, a frame or a dict of columns
    weights    a column, an expression, or a number for each row; a row of weight 2 counts as two rows
    start      values to try as well as those of the search, by name; never required
    integrate  how group effects are integrated out: "auto" (as closely as the estimates need) or "laplace"
    reml       whether spreads are estimated by restricted maximum likelihood, with Satterthwaite's degrees of freedom;
               by default they are in a Gaussian formula, as in lmer and lm, and not otherwise
    where      a condition that chooses rows, before anything else
    sheet      of a workbook, or a table among several in a file
    encoding   of a text file, where the guess is wrong
    level      the width of intervals, unless a call gives another

    Only with a formula, in which `weights` means what it does in R:
    family      gaussian, binomial, betabinomial, poisson, nbinom1, nbinom2, gamma, beta, tweedie, student, ordered,
                or for a hurdle, truncated_poisson, truncated_nbinom1 or truncated_nbinom2
    link        in place of the family's own: identity, log, logit, probit, cloglog, cauchit, inverse or sqrt
    dispersion  a formula, such as "~ x", for the log of the family's dispersion
    zero        a formula, such as "~ 1", for the log-odds of an extra zero
    reference   each factor's reference level, such as {"position": "C"}

    The result has `table`, `params`, `se`, `vcov`, `components`, `loglik`, `aic`, `bic`, `rivals` and `notes`. It can
    `predict`, give `odds`, `simulate`, and give an `anova`, intervals, effects and residuals.
    """
    given = dict(locals())
    check_level(level)
    if start is not None and not isinstance(start, Mapping):
        raise Error("start gives values by name, such as start={'k': 28}.")
    options = FormulaOptions(family, link, dispersion, zero, reference)
    problem, fields = read_problem(model, data, where, sheet, weights, options, encoding=encoding)
    if reml is None:
        reml = _is_lmer(fields["formula"], problem, zero)
    elif not isinstance(reml, bool):
        raise Error(f"reml is {reml!r}. Give True or False.")
    solution = (solve_restricted if reml else solve)(problem, start, integrate)
    estimate = solution.estimate
    # Where a misspelling has left the fit unidentified, the solution's own note leads with it.
    for name in problem.model.lookalikes:
        if estimate.diagnoses.get(name) == "unidentified":
            fields["notes"] = without(fields["notes"], "possible_typo", name)
    fields["notes"] = diagnostic_notes(solution) + fields["notes"]
    fields["notes"] += solution.integration_notes
    given["start"] = {name: float(value) for name, value in start.items()} if start else None
    given["weights"] = weights if isinstance(weights, str) else None  # a number for each row is data, not an option
    fields["call"] = call_of(fit, given, fields["call"]["data"])
    if weights is not None and not isinstance(weights, str):
        fields["call"]["listed_weights"] = True  # which no command can repeat
    return Fit(
        **fields,
        level=level,
        estimate=estimate,
        integration=solution.integration,
        group_effects=None if solution.is_linear else solution.effects,
        satterthwaite=solution.satterthwaite,
        boundary=boundary_adjustment(solution),
        _solution=solution,
    )


def _is_lmer(formula: Formula | None, problem: Problem, zero: str | None) -> bool:
    """Whether it is a Gaussian formula whose REML is exact: one that is linear, or else is plain least squares."""
    if not formula or formula.family != "gaussian" or zero is not None:
        return False
    return formula.link == "identity" or not problem.model.effects
