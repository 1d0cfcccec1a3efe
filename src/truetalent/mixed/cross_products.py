"""A linear mixed model's rows reduced to their cross products, after which no step costs anything for a row.

With l the loadings over sigma, Z = sum of l[m] Z[m] and A = [X y], all that the likelihood needs is H = I + Z'Z and
S = A'A - A'Z H^-1 Z'A (Bates, Maechler, Bolker and Walker, 2015). H is quadratic in l, and Z'A linear.
"""

from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.positive import LogNormal
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ONE, Node, derivative
from truetalent.language.program import Program
from truetalent.memo import memoised
from truetalent.mixed import joint_density
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.mixed.conditioning import condition_effects
from truetalent.mixed.integrators.base import LatentMoments
from truetalent.mixed.latents import Latents
from truetalent.mixed.linear_model import LinearModel, dense_design, linear_model
from truetalent.mixed.one_factor import OneFactor
from truetalent.model.problem import Problem
from truetalent.numerics.cholesky import Cholesky, threads_for
from truetalent.numerics.codes import factorize
from truetalent.numerics.factor_choice import choose_factor
from truetalent.numerics.ordering import number_pairs
from truetalent.numerics.scatter import gather, sum_at
from truetalent.numerics.symmetric import gram_matrix, inverse_cholesky
from truetalent.optimize.references import free_effects, hold_references
from truetalent.optimize.space import space_of

_MAX_NUMBERS = 40_000_000  # in any one array; past it, the general route's sparse designs do better
# One factor's exact curvature takes the fourth power of its columns, and the square of those times A's.
_MOST_SLOPES, _MOST_SUMS = 6, 200
_INDEPENDENT = 1e-6  # the least part of a column that is its own, for its square to keep four digits


class Unsuitable(Exception):
    """The model or its rows need the general route."""


class Reduced(NamedTuple):
    """The model at a batch of loadings."""

    factor: Cholesky
    white: Floats  # L^-1 Z'A, as (starts, columns, latents)
    squares: Floats  # S


class _Index(NamedTuple):
    """Each row's level of some effects."""

    codes: Ints
    levels: int

    def sums(self, values: Any) -> Floats:
        if self.levels == 1:
            return np.array([np.broadcast_to(values, self.codes.shape).sum()])
        if np.ndim(values):
            return sum_at(self.codes, values, self.levels)
        return np.asarray(values * np.bincount(self.codes, minlength=self.levels))


class _Placed(NamedTuple):
    """A summand of the mean."""

    loading: int
    column: Node
    indexed_by: int  # a place among the distinct indexes
    start: int  # its first latent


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
        nodes = [model.outcome, model.log_jacobian, model.luck, *model.fixed.values()]
        nodes = list(dict.fromkeys(nodes + [summand.column for summand in model.summands]))
        columns = dict(zip(nodes, Program(nodes, latents.values)(latents.values), strict=True))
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
        self.undo, design = np.linalg.inv(self.transform), self.transform @ design
        self.gram = gram_matrix(design)
        self._add_up(design, columns)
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

    def _add_up(self, design: Floats, columns: dict[Node, Any]) -> None:
        """Z[m]'A as `sides`, and Z[m]'Z[n] as `products`, with a row of H's entries for each of `pairs`."""
        indexes: list[_Index] = []
        summands = self._indexed(indexes)
        self.fewest_levels = min(index.levels for index in indexes)

        @memoised
        def against_design(index: int, column: Node) -> Floats:
            if indexes[index].levels == 1:
                return np.asarray(design @ np.broadcast_to(columns[column], design.shape[1]))[:, None]
            return np.array([indexes[index].sums(_product(columns[column], row)) for row in design])

        @memoised
        def cells(one: int, other: int) -> tuple[_Index, Ints, Ints]:
            """The pairs of levels that share a row."""
            left, right = indexes[one], indexes[other]
            if one == other:
                return left, np.arange(left.levels), np.arange(left.levels)
            codes, rows = factorize([left.codes, right.codes], [left.levels, right.levels])
            return _Index(codes, len(rows)), left.codes[rows], right.codes[rows]

        def between(one: int, other: int, column: Node, another: Node) -> Floats:
            return in_order(one, other, *((another, column) if id(column) > id(another) else (column, another)))

        @memoised
        def in_order(one: int, other: int, column: Node, another: Node) -> Floats:
            if (
                indexes[one].levels
                == indexes[other].levels
                == np.ndim(columns[column])
                == np.ndim(columns[another])
                == 1
            ):
                return np.array([columns[column] @ columns[another]])
            return cells(one, other)[0].sums(_product(columns[column], columns[another]))

        self.sides = np.zeros((len(self.spreads), len(design), self.size))
        for loading, column, index, start in summands:
            own = slice(start, start + indexes[index].levels)
            self.sides[loading, :, own] += against_design(index, column)
        ends: dict[_Meeting, tuple[Ints, Ints]] = {}
        parts = []
        for first, second in combinations_with_replacement(summands, 2):
            if (meeting := (first.indexed_by, first.start, second.indexed_by, second.start)) not in ends:
                _, left, right = cells(first.indexed_by, second.indexed_by)
                ends[meeting] = left + first.start, right + second.start
            sums = between(first.indexed_by, second.indexed_by, first.column, second.column)
            if first is not second and first.start == second.start:  # it and its transpose share the diagonal
                sums = sums * (1 + np.equal(*ends[meeting]))
            parts.append((tuple(sorted((first.loading, second.loading))), meeting, sums))
        self.edges, numbered = number_pairs(self.size, list(ends.values()))
        entries = dict(zip(ends, numbered, strict=True))
        pairs, count = sorted({pair for pair, _, _ in parts}), self.size + len(self.edges.entry)
        _check(max(len(pairs), len(design)) * count)
        self.pairs, self.products = np.array(pairs).T, np.zeros((len(pairs), count))
        for pair, meeting, sums in parts:
            np.add.at(self.products[pairs.index(pair)], entries[meeting], sums)

        def counts() -> Floats:
            rows = np.zeros(count)
            for (one, _, other, _), own in entries.items():
                rows[own] = cells(one, other)[0].sums(1.0)
            return rows

        self.symbolic = choose_factor(self.latents.variable_sets(), self.edges, counts)
        self.one_factor: OneFactor | None = None
        slopes = list(dict.fromkeys(summand.column for summand in summands))
        if len(indexes) == 1 and len(slopes) <= _MOST_SLOPES and len(slopes) * len(design) <= _MOST_SUMS:
            by_level = [[*(between(0, 0, a, b) for b in slopes), *against_design(0, a)] for a in slopes]
            self.one_factor = OneFactor(np.array(by_level), _patterns(summands, slopes), self.gram)

    def _indexed(self, indexes: list[_Index]) -> list[_Placed]:
        latents, order = self.latents, list(self.model.places)

        @memoised
        def place(level: Node) -> tuple[int, int]:
            span = latents.span(level.label[0])
            if span.stop - span.start == 1 and (alike := [i for i, old in enumerate(indexes) if old.levels == 1]):
                return alike[0], span.start
            codes = latents.values[level] - (span.start + latents.parameters)
            own = _Index(codes, span.stop - span.start)
            same = (i for i, old in enumerate(indexes) if old.levels == own.levels and np.array_equal(old.codes, codes))
            if (index := next(same, len(indexes))) == len(indexes):
                indexes.append(own)
            return index, span.start

        return [_Placed(order.index(loading), column, *place(level)) for loading, column, level in self.model.summands]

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
        reduced = self.at(loadings[None])
        modes = undo @ reduced.factor.draw(reduced.white)[0] / sigma  # of each column as written
        residual = np.append(-theta[self.coefficients], 1)
        mean, (left, right, _), steps = residual @ modes, self.edges, np.eye(len(loadings))
        changes = steps[:, self.pairs[0]] * loadings[self.pairs[1]] + steps[:, self.pairs[1]] * loadings[self.pairs[0]]
        pulls = residual @ undo @ self.sides / sigma
        changes = changes @ self.products
        pulls -= changes[:, : self.size] * mean
        for pull, change in zip(pulls, -changes[:, self.size :], strict=True):
            np.add.at(pull, left, change * mean[right])
            np.add.at(pull, right, change * mean[left])
        tangent = slopes @ reduced.factor.solve(pulls[None])[0]
        tangent[self.coefficients] = -modes[:-1]
        tangent[self.sigma] -= mean / sigma
        return LatentMoments(mean, tangent, self._precision(loadings[None])[0], *np.zeros((2, self.size)))


@lru_cache(maxsize=256)
def _with_slopes(*nodes: Node) -> tuple[Program, list[tuple[int, Node]]]:
    """A program for the nodes and then their derivatives, and which node and unknown each derivative is of."""
    by = [(place, unknown) for place, node in enumerate(nodes) for unknown in node.unknowns]
    return Program([*nodes, *(derivative(nodes[place], unknown) for place, unknown in by)]), by


def _patterns(summands: list[_Placed], columns: list[Node]) -> Floats:
    """(columns, loadings, a level's latents): 1 where a summand joins the three."""
    starts = sorted({summand.start for summand in summands})
    patterns = np.zeros((len(columns), 1 + max(summand.loading for summand in summands), len(starts)))
    for loading, column, _, start in summands:
        patterns[columns.index(column), loading, starts.index(start)] += 1
    return patterns


def _references(problem: Problem, places: Ints, design: Floats) -> list[int]:
    """The levels of free effects that are held at 0."""
    if not (effects := free_effects(problem)):
        return []
    information = np.zeros((len(problem.layout.names),) * 2)
    information[np.ix_(places, places)] = design @ design.T
    return hold_references(effects, information, np.ones(len(information)), space_of(problem))[1]


def _product(column: Any, other: Any) -> Any:
    """With no pass over the rows for an intercept."""
    return other if not np.ndim(column) and column == 1 else column * other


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
