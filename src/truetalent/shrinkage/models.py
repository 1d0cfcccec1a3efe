"""The marginal likelihoods of the prior's parameters, as objectives on the engine.

Their parameters are, in order: t, the log of the size; s, the log of normal luck's variance where that is fitted too,
when t is the log of the ballast; and b0, b1, ..., the coefficients of the centre.
"""

from functools import lru_cache

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.distributions.real import Normal
from truetalent.language.functions import exp
from truetalent.language.graph import COLUMN, LEVEL, PARAMETER, ZERO, Node, leaf, multiply, rewrite, total
from truetalent.language.model import Effect, Likelihood, Model
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.objective import Derivatives, Objective, ObjectiveSum, TermSum
from truetalent.model.problem import Problem
from truetalent.model.term import Term
from truetalent.shrinkage.league import League
from truetalent.shrinkage.population import distinct_records

_T, _S = leaf(PARAMETER, "t"), leaf(PARAMETER, "s")
_Y, _N, _OFFSET, _WITHIN = (leaf(COLUMN, name) for name in ("y", "n", "offset", "within"))
_PART = 50_000  # entities that are integrated together, which is the size that runs fastest
_SMALL = 500  # entities times parameters, up to which the expected information is too rough a curvature


def fits_dispersion(league: League) -> bool:
    return league.dispersion_df < np.inf


def conjugate_objective(league: League) -> Objective:
    """Each record's talent is integrated out by its family's compound distribution."""
    columns, counts = _columns(league), None
    if league.design.shape[1] < 2:
        rows, same = distinct_records(league.y, league.n, league.offset)
        columns, counts = {name: column[rows] for name, column in columns.items()}, np.bincount(same).astype(float)
    return TermSum(_terms(league, columns, counts))


def stacked_objective(leagues: list[League]) -> Objective:
    """The same with a start for each league, whose luck must be known and whose centre can have no terms."""
    own = [_columns(league) | {"offset": league.offset} for league in leagues]
    (term,) = _terms(leagues[0], {name: np.concatenate([columns[name] for columns in own]) for name in own[0]}, None)
    return TermSum([term.stacked(np.array([len(league.n) for league in leagues]))], np.arange(len(leagues)))


def _terms(league: League, columns: dict[str, Floats], counts: Floats | None) -> list[Term]:
    """The rows are checked already, and the two lines have different rows, so the terms are made without a Problem."""
    size, fitted = league.design.shape[1], fits_dispersion(league)
    parameters = [_T, _S, *_coefficients(size)] if fitted else [_T, *_coefficients(size)]
    places = {parameter: i for i, parameter in enumerate(parameters)}
    compound = _compound(league.family, size, "offset" in columns, fitted)
    terms = [Term.of(compound, (_Y,), Dataset.of(columns).numbers | places, len(columns["n"]), counts)]
    if fitted and league.dispersion:  # the sd between an entity's own rows counts once for each degree of freedom
        source = {_WITHIN: np.sqrt([league.dispersion])} | places
        terms.append(Term.of(Normal(ZERO, exp(_S / 2)), (_WITHIN,), source, 1, np.array([league.dispersion_df])))
    return terms


@lru_cache(maxsize=64)
def _compound(family: ConjugateFamily, size: int, offset: bool, dispersion_fitted: bool) -> Distribution:
    def one_exponential(node: Node) -> Node:
        """exp(a) * exp(b) as exp(b + a), which the engine reads as a log link."""
        both = node.op is multiply and all(arg.op is exp for arg in node.args)
        return exp(node.args[1].args[0] + node.args[0].args[0]) if both else node

    mean = family.inverse_link_node(_centre(size, offset))
    line = family.compound(_N, mean, exp(_T - _S), exp(_S)) if dispersion_fitted else family.compound(_N, mean, exp(_T))
    return line.with_arguments(rewrite(line.args, one_exponential))


class _IndependentParts(ObjectiveSum):
    """Marginal likelihoods, without the curvature that they learn from earlier points: it would spoil a profile."""

    def __init__(self, parts: list[Objective], exact: bool) -> None:
        super().__init__(*parts)
        self.exact = exact

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        summed = super().derivatives(theta, basis, self.exact)
        return summed if self.exact else summed._replace(curvature=summed.gauss_newton)


def link_normal_objective(league: League, start: Floats) -> Objective:
    """Talent is normal on the link scale. The quadrature is made fine enough for a spread wider than at `start`."""
    from truetalent.mixed.choice import marginal_of

    columns, size, talent = _columns(league), league.design.shape[1], leaf(LEVEL, ("u", ("entity",)))
    rate = league.family.inverse_link_node(_centre(size, "offset" in columns) + talent)
    line = Likelihood(("y",), (_Y,), league.family.likelihood(_N, rate))
    effect, names = Effect(("u",), ("entity",), Normal(ZERO, exp(-_T / 2))), [b.label for b in _coefficients(size)]
    model, count = Model("", (line,), (effect,), (), {}, {}, ("t", *names), {}, {}), -(-len(league.n) // _PART)
    parts: list[Objective] = []
    for first in range(count):
        own = {name: column[first::count].copy() for name, column in columns.items()}
        entities = Labels(np.arange(len(own["n"])), list(range(len(own["n"]))))
        # The records were checked as they were read, and need not be whole: a tie is half a success.
        marginal = marginal_of(Problem(model, Dataset.of(own, {"entity": entities}), check=False))
        marginal.refine(start - np.eye(len(start))[0])
        parts.append(marginal)
    return _IndependentParts(parts, exact=len(league.n) * len(start) <= _SMALL)


def _columns(league: League) -> dict[str, Floats]:
    """Luck that is wider than binomial or Poisson makes a record worth that many times fewer trials."""
    dispersion = 1.0 if fits_dispersion(league) else league.dispersion or 1.0
    columns = {"y": league.y / dispersion if league.family.counts else league.y, "n": league.n / dispersion}
    if league.offset.any() or not league.design.shape[1]:
        columns["offset"] = league.offset
    return columns | {f"x{j}": league.design[:, j].copy() for j in range(1, league.design.shape[1])}


def _coefficients(size: int) -> list[Node]:
    return [leaf(PARAMETER, f"b{j}") for j in range(size)]


def _centre(size: int, offset: bool) -> Node:
    """The prior's centre on the link scale: an intercept, the design's other columns, and any offset."""
    terms = total(b * leaf(COLUMN, f"x{j}") if j else b for j, b in enumerate(_coefficients(size)))
    return terms + _OFFSET if offset else terms
