"""`sample`: draw from a model's posterior, by importance sampling or Hamiltonian Monte Carlo."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from truetalent.api.options import call_of, check_whole
from truetalent.errors import Error, check_level, listed
from truetalent.io.requests.formulas import FormulaOptions
from truetalent.results.arguments import checked
from truetalent.results.posterior import Posterior, named_draws
from truetalent.results.training import read_problem
from truetalent.sampling.run import draw_posterior

MAX_DRAWS = 1_000_000
MAX_CELLS = 50_000_000  # draws times parameters


@checked
def sample(
    model: str | os.PathLike[str],
    data: Any,
    draws: int = 4000,
    seed: int = 0,
    *,
    weights: str | None = None,
    family: str | None = None,
    link: str | None = None,
    dispersion: str | None = None,
    zero: str | None = None,
    reference: Mapping[str, Any] | None = None,
    where: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    level: float = 0.95,
) -> Posterior:
    """Draw from a model's posterior: by corrected independent proposals where their checks pass, and otherwise by HMC.

    model    its text, or a Path to a file of it; a parameter without a prior gets a diffuse one, listed in `priors`
    data     a path, a frame or a dict of columns
    draws    how many to return; they are equally weighted
    seed     the same seed gives the same draws
    weights  a column or expression; a row of weight 2 counts as two rows
    where    a condition that chooses rows, before anything else
    sheet    of a workbook, or a table among several in a file
    encoding of a text file, where the guess is wrong
    level    the width of intervals, unless a call gives another

    The model may be a formula, with `family`, `link`, `dispersion`, `zero` and `reference` as for `fit`.

    The result has `draws`, `params` (means), `se` (sds), `ess`, `route` and `notes`, and can `predict`, give `odds`,
    `simulate`, give intervals and effects, and go `to_arviz`.
    """
    check_level(level)
    draws, seed = check_whole("draws", draws, least=100), check_whole("seed", seed, least=0)
    options = FormulaOptions(family, link, dispersion, zero, reference)
    problem, fields = read_problem(model, data, where, sheet, weights, options, encoding=encoding)
    most = min(MAX_DRAWS, MAX_CELLS // max(1, len(problem.layout.names)))
    if draws > most:
        raise Error(f"draws is {draws:,}; the limit for this model is {most:,}. Ask for fewer.")
    fields["call"] = call_of(sample, locals(), fields["call"]["data"])
    run = draw_posterior(problem, draws, seed)
    named = named_draws(problem.model, problem.layout, run.theta)
    sizes = run.ess(np.reshape(list(named.values()), (-1, draws)).T)
    fields["notes"] = [*run.notes, *fields["notes"]]
    if run.priors:
        priors = listed(f"{name} ~ {prior}" for name, prior in run.priors.items())
        fields["notes"].append(f"Diffuse priors on the data's scale were assumed: {priors}.")
    return Posterior(
        **fields,
        level=level,
        route=run.route,
        priors=run.priors,
        ess=dict(zip(named, sizes.tolist(), strict=True)),
        pareto_k=run.pareto_k,
        chains=run.chains,
        divergences=run.divergences,
        parameter_draws=run.theta,
        kept=run.kept,
        effect_draws=run.effects,
    )
