"""A linear mixed model's rows reduced to their cross products, after which no step costs anything for a row.

With l the loadings over sigma, Z = sum of l[m] Z[m] and A = [X y], all that the likelihood needs is H = I + Z'Z and
S = A'A - A'Z H^-1 Z'A (Bates, Maechler, Bolker and Walker, 2015). H is quadratic in l, and Z'A linear.
"""

from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.positive import LogNormal
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ONE, Node, derivative
from truetalent.language.program import Program
from truetalent.mixed import joint_density
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.mixed.conditioning import condition_effects
from truetalent.mixed.integrators.base import LatentMoments
from truetalent.mixed.latents import Latents
from truetalent.mixed.level_sums import LevelSums
from truetalent.mixed.linear_model import LinearModel, dense_design, linear_model
from truetalent.mixed.one_factor import OneFactor
from truetalent.model.problem import Problem
from truetalent.numerics.cholesky import Cholesky, threads_for
from truetalent.numerics.factor_choice import choose_factor
from truetalent.numerics.ordering import number_pairs
from truetalent.numerics.scatter import gather
from truetalent.numerics.symmetric import gram_matrix, inverse_cholesky, multiply_in_place
from truetalent.optimize.references import free_effects, hold_references
from truetalent.optimize.space import space_of

_MAX_NUMBERS = 40_000_000  # in any one array; past it, the general route's sparse designs do better
_INDEPENDENT = 1e-6  # the least part of a column that is its own, for its square to keep four digits


class Unsuitable(Exception):
    """The model or its rows need the general route."""


class Reduced(NamedTuple):
    """The model at a batch of loadings."""

    factor: Cholesky
    white: Floats  # L^-1 Z'A, as (starts, columns, latents)
    squares: Floats  # S


_Meeting = tuple[int, int, int, int]  # the index and the start of one summand, and of another


class CrossProducts:
    """A is made orthogonal first, so that squaring it loses nothing: it is `transform` times the columns as written."""

    def __init__(self, latents: Latents, model: LinearModel) -> None:
        self.latents, self.model, problem = latents, model, latents.problem
        self.size, self.spreads = latents.size, np.array(list(model.places.values()))
        self.sigma = latents.layout.places[model.sigma.label]
        width = len(latents.layout.names) - len(self.spreads)
        _check(width * max(problem.data.n, self.size * len(self.spreads)))
        if self.size * latents.parameters > joint_density.MAX_JACOBIAN_ENTRIES:
            raise Unsuitable  # for the general route to refuse
        columns = dict(zip(model.columns, model.program(latents.values), strict=True))
        counts = 1.0 if problem.weights is None else problem.weights
        self.n = problem.data.n if problem.weights is None else float(problem.weights.sum())
        by_row = counts * (columns[model.log_jacobian] - np.log(columns[model.luck]))
        self.constant = float(by_row.sum() if np.ndim(by_row) else by_row * problem.data.n)
        self.coefficients, design = dense_design(model, latents, columns)
        self.references = _references(problem, self.coefficients, design[:-1])
        if self.references:
            kept = ~np.isin(self.coefficients, self.references)
            self.coefficients, design = self.coefficients[kept], design[np.append(kept, True)]
        if problem.weights is not None or model.luck is not ONE:
            roots = np.sqrt(counts) / columns[model.luck]
            design *= roots
            columns = {summand.column: columns[summand.column] * roots for summand in model.summands}
        self.transform = _orthogonalising(design)
        self.undo, design = np.linalg.inv(self.transform), multiply_in_place(self.transform, design)
        self.gram = gram_matrix(design)
        sums = LevelSums(latents, model, design, columns)
        self.fewest_levels = min(index.levels for index in sums.indexes)
        self.sides, self.one_factor = self._sides(sums), OneFactor.of(sums, self.gram)
        self._add_up(sums)
        if not np.isfinite(self.constant + self.products.sum()):
            raise Unsuitable

    @classmethod
    def of(cls, problem: Problem) -> Self:
        if any(type(line.distribution) not in (Normal, LogNormal) for line in problem.model.likelihoods):
            raise Unsuitable
        latents = Latents(problem)
        if not (model := linear_model(latents)):
            raise Unsuitable
        return cls(latents, model)

    def _sides(self, sums: LevelSums) -> Floats:
        """Z[m]'A for each loading."""
        sides = np.zeros((len(self.spreads), len(self.gram), self.size))
        for loading, column, index, start in sums.summands:
            sides[loading, :, start : start + sums.indexes[index].levels] += sums.against_design(index, column)
        return sides

    def _add_up(self, sums: LevelSums) -> None:
        """Z[m]'Z[n] as `products`, with a row of H's entries for each of `pairs`."""
        ends: dict[_Meeting, tuple[Ints, Ints]] = {}
        parts = []
        for first, second in combinations_with_replacement(sums.summands, 2):
            if (meeting := (first.indexed_by, first.start, second.indexed_by, second.start)) not in ends:
                _, left, right = sums.cells(first.indexed_by, second.indexed_by)
                ends[meeting] = left + first.start, right + second.start
            part = sums.between(first.indexed_by, second.indexed_by, first.column, second.column)
            if first is not second and first.start == second.start:  # it and its transpose share the diagonal
                part = part * (1 + np.equal(*ends[meeting]))
            parts.append((tuple(sorted((first.loading, second.loading))), meeting, part))
        self.edges, numbered = number_pairs(self.size, list(ends.values()))
        entries = dict(zip(ends, numbered, strict=True))
        pairs, count = sorted({pair for pair, _, _ in parts}), self.size + len(self.edges.entry)
        _check(max(len(pairs), len(self.gram)) * count)
        self.pairs, self.products = np.array(pairs).T, np.zeros((len(pairs), count))
        for pair, meeting, part in parts:
            np.add.at(self.products[pairs.index(pair)], entries[meeting], part)

        def counts() -> Floats:
            rows = np.zeros(count)
            for (one, _, other, _), own in entries.items():
                rows[own] = sums.cells(one, other)[0].sums()
            return rows

        self.symbolic = choose_factor(self.latents.variable_sets(), self.edges, counts)

    def loadings(self, theta: Floats) -> tuple[Floats, Floats]:
        """From the parameters as written, with their derivatives (starts, parameters, loadings)."""
        (program, by), places, count = _with_slopes(*self.model.places), self.latents.layout.places, len(self.spreads)
        values = program({unknown: theta[:, places[unknown.label]] for _, unknown in by})
        loadings, slopes = np.array(values[:count]).T, np.zeros((*theta.shape, count))
        for (loading, unknown), slope in zip(by, values[count:], strict=True):
            slopes[:, places[unknown.label], loading] = slope
        sigma = theta[:, self.sigma, None]
        slopes[:, self.sigma] = -loadings / sigma
        return loadings / sigma, slopes / sigma[..., None]

    def entries(self, loadings: Floats) -> Floats:
        """Those of Z'Z, for (starts, loadings), with room for the factor's fill."""
        entries = np.zeros((len(loadings), self.symbolic.entries))
        np.matmul(gather(loadings, self.pairs).prod(axis=1), self.products, out=entries[:, : self.products.shape[1]])
        return entries

    def sides_at(self, loadings: Floats) -> Floats:
        """Z'A, as (starts, columns, latents)."""
        return (loadings @ self.sides.reshape(len(self.sides), -1)).reshape(len(loadings), -1, self.size)

    def _precision(self, loadings: Floats) -> Floats:
        entries = self.entries(loadings)
        entries[:, : self.size] += 1
        return entries

    def at(self, loadings: Floats) -> Reduced:
        factor = Cholesky(self.symbolic, self._precision(loadings))
        white = factor.whiten(self.sides_at(loadings))
        return Reduced(factor, white, self.gram - gram_matrix(white))

    def gradient(self, loadings: Floats, reduced: Reduced, weights: Floats) -> Floats:
        """Of log det H + tr(W S W') by the loadings, for weights W of (starts, any, columns)."""
        modes, (left, right, _) = reduced.factor.draw(weights @ reduced.white), self.edges
        by_entry = reduced.factor.inverse()[:, : self.products.shape[1]]
        by_entry[:, : self.size] += np.einsum("sci,sci->si", modes, modes)
        by_entry[:, self.size :] += np.einsum("sci,sci->si", gather(modes, left), gather(modes, right))
        by_entry[:, self.size :] *= 2
        by_pair = np.zeros((len(loadings), len(self.sides), len(self.sides)))
        by_pair[:, *self.pairs] = by_entry @ self.products.T
        through_sides = (weights.mT @ modes).reshape(len(loadings), -1) @ self.sides.reshape(len(self.sides), -1).T
        return np.asarray(((by_pair + by_pair.mT) @ loadings[..., None])[..., 0] - 2 * through_sides)

    def conditional_effects(self, theta: Floats) -> ConditionalEffects:
        """The effects given the rows, at the parameters as written."""
        with threads_for(self.symbolic):
            return condition_effects(self.latents, self.edges, self.symbolic.iterative, theta, self._moments(theta))

    def _moments(self, theta: Floats) -> LatentMoments:
        sigma, undo, ((loadings,), (slopes,)) = theta[self.sigma], self.undo, self.loadings(theta[None])
        precision = self._precision(loadings[None])
        factor = Cholesky(self.symbolic, precision.copy())
        modes = undo @ factor.solve(self.sides_at(loadings[None]))[0] / sigma  # of each column as written
        residual = np.concatenate([-theta[self.coefficients], [1]])
        mean, (left, right, _), steps = residual @ modes, self.edges, np.eye(len(loadings))
        changes = steps[:, self.pairs[0]] * loadings[self.pairs[1]] + steps[:, self.pairs[1]] * loadings[self.pairs[0]]
        pulls = residual @ undo @ self.sides / sigma
        changes = changes @ self.products
        pulls -= changes[:, : self.size] * mean
        for one, other in (left, right), (right, left):
            for pull, part in zip(pulls, changes[:, self.size :] * -mean[other], strict=True):
                np.add.at(pull, one, part)
        tangent = slopes @ factor.solve(pulls[None])[0]
        tangent[self.coefficients] = -modes[:-1]
        tangent[self.sigma] -= mean / sigma
        return LatentMoments(mean, tangent, precision[0], *np.zeros((2, self.size)))


@lru_cache(maxsize=256)
def _with_slopes(*nodes: Node) -> tuple[Program, list[tuple[int, Node]]]:
    """A program for the nodes and then their derivatives, and which node and unknown each derivative is of."""
    by = [(place, unknown) for place, node in enumerate(nodes) for unknown in node.unknowns]
    return Program([*nodes, *(derivative(nodes[place], unknown) for place, unknown in by)]), by


def _references(problem: Problem, places: Ints, design: Floats) -> list[int]:
    """The levels of free effects that are held at 0."""
    if not (effects := free_effects(problem)):
        return []
    information = np.zeros((len(problem.layout.names),) * 2)
    information[np.ix_(places, places)] = design @ design.T
    return hold_references(effects, information, np.ones(len(information)), space_of(problem))[1]


def _check(numbers: int) -> None:
    if numbers > _MAX_NUMBERS:
        raise Unsuitable


def _orthogonalising(design: Floats) -> Floats:
    """The lower triangle that makes the columns orthonormal, but for the last, which is left as its residual."""
    gram = gram_matrix(design)
    sizes = np.sqrt(np.diagonal(gram))
    inverse_root = inverse_cholesky(gram / sizes / sizes[:, None])
    if not inverse_root.diagonal().max() < 1 / _INDEPENDENT:
        raise Unsuitable
    transform = inverse_root / sizes
    transform[-1] /= transform[-1, -1]
    return np.asarray(transform)
