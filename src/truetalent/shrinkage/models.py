"""The marginal likelihoods of the prior's parameters, written in the model language and put on the engine.

Their parameters are, in order: t, the log of the size (see conjugate.py); s, the log of normal luck's variance
where that is fitted too, when t is the log of the ballast; and b0, b1, ..., the coefficients of the centre.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import COLUMN, PARAMETER, leaf
from truetalent.language.model import Model
from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.objective import BLOCK, Derivatives, TermSum
from truetalent.model.problem import Problem
from truetalent.model.term import Term
from truetalent.shrinkage.batched_profiles import BatchedObjective
from truetalent.shrinkage.league import League
from truetalent.shrinkage.population import distinct_records

_CONJUGATE = {
    "binomial": "y ~ BetaBinomial(n, mean=logistic({centre}), ballast=exp(t))",
    "poisson": "y ~ NegBinomial(mean=n*exp({centre}), shape=exp(t + {centre}))",
    "normal": "y ~ Normal({centre}, sqrt(exp(-t) + 1/n))",
    # `within` is the sd between an entity's own rows, and counts once for each degree of freedom that it has.
    "luck fitted": "y ~ Normal({centre}, sqrt(exp(s - t) + exp(s)/n)); within ~ Normal(0, exp(s/2))",
}
_LINK_NORMAL = {
    "binomial": "y ~ Binomial(n, logistic({centre} + u[entity]))",
    "poisson": "y ~ Poisson(n*exp({centre} + u[entity]))",
}
_PART = 50_000  # entities that are integrated together
_SMALL = 500  # entities times parameters, up to which the expected information is too rough a curvature


def fits_dispersion(league: League) -> bool:
    return league.dispersion_df < np.inf


def conjugate_objective(league: League) -> BatchedObjective:
    columns, counts = _columns(league), None
    if league.design.shape[1] < 2:
        rows, same = distinct_records(league.y, league.n, league.offset)
        columns, counts = {name: column[rows] for name, column in columns.items()}, np.bincount(same).astype(float)
    objective = TermSum(_terms(league, columns, counts))
    return lambda theta, _: objective.derivatives(theta)


def stacked_objective(leagues: list[League]) -> BatchedObjective:
    """The conjugate model of leagues whose luck is known and whose centre has no terms, each padded to the largest."""
    own = [_columns(league) | {"offset": league.offset} for league in leagues]
    (term,) = _terms(leagues[0], {name: np.concatenate([columns[name] for columns in own]) for name in own[0]}, None)
    sizes = np.array([[len(league.n)] for league in leagues])
    place = np.arange(sizes.max())
    rows = sizes.cumsum()[:, None] - sizes + np.minimum(place, sizes - 1)
    values = {node: value[rows] if np.ndim(value) else value for node, value in term.values.items()}
    values |= {name: values[name] * (place < sizes) for name, _ in term.decomposition.coefficients}

    def slopes(theta: Floats, which: Ints) -> Derivatives:
        # The engine's leading axis of starts runs over leagues here, so each call must fit in one of its blocks.
        found = []
        for part in np.array_split(np.arange(len(theta)), 1 + 3 * len(theta) * len(place) // BLOCK):
            taken = {node: value[which[part]] if np.ndim(value) else value for node, value in values.items()}
            found.append(TermSum([replace(term, n=len(place), values=taken, constant=0.0)]).derivatives(theta[part]))
        return Derivatives(*map(np.concatenate, zip(*found, strict=True)))

    return slopes


def _terms(league: League, columns: dict[str, Floats], counts: Floats | None) -> list[Term]:
    model = _model(_CONJUGATE["luck fitted" if fits_dispersion(league) else league.family.name], tuple(columns))
    names = ["t", *"s" * fits_dispersion(league), *(f"b{j}" for j in range(league.design.shape[1]))]
    places = {leaf(PARAMETER, name): i for i, name in enumerate(names)}
    # The rows are checked already, and the two lines have different rows, so the terms are made without a Problem.
    first, last = model.likelihoods[0], model.likelihoods[-1]
    terms = [
        Term.of(first.distribution, first.outcomes, Dataset.of(columns).numbers | places, len(columns["n"]), counts)
    ]
    if fits_dispersion(league) and league.dispersion:
        within = {leaf(COLUMN, "within"): np.sqrt([league.dispersion])}
        terms.append(Term.of(last.distribution, last.outcomes, within | places, 1, np.array([league.dispersion_df])))
    return terms


def link_normal_objective(league: League, start: Floats) -> BatchedObjective:
    """Its quadrature is made fine enough for a spread of talent somewhat wider than that of `start`."""
    from truetalent.mixed.marginal import MarginalLikelihood

    columns, parts = _columns(league), []
    model = _model("u[entity] ~ Normal(0, exp(-t/2)); " + _LINK_NORMAL[league.family.name], tuple(columns))
    # Entities are independent, so a large league's likelihood is a sum over parts, each the size that runs fastest.
    count = -(-len(league.n) // _PART)
    for first in range(count):
        own = {name: column[first::count].copy() for name, column in columns.items()}
        entities = Labels(np.arange(len(own["n"])), list(range(len(own["n"]))))
        # The records were checked as they were read, and need not be whole: a tie is half a success.
        parts.append(MarginalLikelihood(Problem(model, Dataset.of(own, {"entity": entities}), check=False)))
        parts[-1].refine(start - np.eye(len(start))[0])
    # A maximisation's own curvature learns from earlier points, which would spoil the width of a profile.
    exact = len(league.n) * len(start) <= _SMALL

    def slopes(theta: Floats, _: Ints) -> Derivatives:
        each = [part.derivatives(theta, exact=exact) for part in parts]
        found = Derivatives(*(np.sum(field, axis=0) for field in zip(*each, strict=True)))
        return found if exact else found._replace(curvature=found.gauss_newton)

    return slopes


def _columns(league: League) -> dict[str, Floats]:
    """Luck that is wider than binomial or Poisson makes a record worth that many times fewer trials."""
    dispersion = 1.0 if fits_dispersion(league) else league.dispersion or 1.0
    columns = {"y": league.y / (1 if league.family.name == "normal" else dispersion), "n": league.n / dispersion}
    columns |= {"offset": league.offset} if league.offset.any() or not league.design.shape[1] else {}
    columns |= {f"x{j}": league.design[:, j].copy() for j in range(1, league.design.shape[1])}
    return columns | ({"x0": np.ones(len(league.n))} if league.design.shape[1] else {})


@lru_cache(maxsize=64)
def _model(text: str, columns: tuple[str, ...]) -> Model:
    terms = [f"b{name[1:]}*{name}" for name in columns if name[0] == "x" and name != "x0"]
    centre = " + ".join(["b0"] * ("x0" in columns) + terms + ["offset"] * ("offset" in columns))
    return parse_model(text.format(centre=centre), NamedColumns([*columns, "within", "entity"]))
