"""The gradient, Hessian and Gauss-Newton Hessian (J' W J) of a block of rows, by the chain rule and matrix products."""

from collections.abc import Collection, Iterable
from copy import copy
from functools import cached_property, lru_cache
from itertools import accumulate, combinations_with_replacement, pairwise, product
from typing import Any

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language import functions as f
from truetalent.language.graph import ONE, REAL, ZERO, Node, derivative, negate, rewrite, substitute, total, walk
from truetalent.language.program import Program
from truetalent.model.decomposition import Decomposition
from truetalent.model.design import Design, weighted_products, weighted_sums
from truetalent.model.term import Term
from truetalent.numerics.scatter import broadcast_rows, sum_rows

_MAX_KEPT = 100_000  # numbers in a block's designs; larger ones are stacked afresh each time, to save memory


def density_program(outputs: list[Node], given: Collection[Node] = ()) -> Program:
    """A chance and its complement need softplus and logistic of both x and -x, which here share their exponentials."""
    nodes = set(walk(outputs, stop=given.__contains__)).difference(given)
    paired = [n for n in nodes if n.op in (f.softplus, f.logistic) and n.op(-n.args[0]) in nodes]

    def shared(node: Node) -> Node:
        if node not in paired:
            return node
        (x,) = node.args
        plain = x.args[0] if x.op is negate else x
        if node.op is f.softplus:
            return f.maximum(x, 0) + f.log1p(f.exp(-f.absolute(plain)))
        odds = f.exp(-plain)
        return 1 / (1 + (odds if x is plain else 1 / odds))

    return Program(rewrite(outputs, shared) if paired else outputs, given)


class DerivativeProgram:
    """A term's derivatives, as a program whose outputs are the density, the checked arguments and then `keys`.

    For arguments k, m and predictors j, i the keys are ("first", k) and ("second", k, m), of the density;
    ("inner", k, j), of an argument; and ("bend", j, i), the density's slopes times the arguments' second derivatives.
    """

    def __init__(self, decomposition: Decomposition) -> None:
        arguments, slots = decomposition.arguments, [predictor.slot for predictor in decomposition.predictors]
        first = [derivative(decomposition.density, argument.slot) for argument in arguments]
        inner = {(k, j): derivative(a.inner, z) for k, a in enumerate(arguments) for j, z in enumerate(slots)}
        inner = {key: node for key, node in inner.items() if node is not ZERO}
        outputs: dict[Any, Node] = {("first", k): node for k, node in enumerate(first)}
        outputs |= {("inner", *key): node for key, node in inner.items()}
        for k, m in combinations_with_replacement(range(len(arguments)), 2):
            outputs["second", k, m] = derivative(first[k], arguments[m].slot)
        for j, i in combinations_with_replacement(range(len(slots)), 2):
            bends = [(first[k], derivative(node, slots[i])) for (k, by), node in inner.items() if by == j]
            outputs["bend", j, i] = total(slope * bend for slope, bend in bends)
        outputs = {key: node for key, node in outputs.items() if node is not ZERO or key[0] == "first"}
        head = [decomposition.density, *(argument.slot for argument in arguments if argument.range != REAL)]
        nodes = substitute([*head, *outputs.values()], {argument.slot: argument.inner for argument in arguments})
        self.keys, self.program = list(outputs), density_program(nodes)
        self.feeding = [[j for by, j in inner if by == k] for k in range(len(arguments))]  # each argument's predictors
        self.direct = [len(own) == 1 and inner[k, own[0]] is ONE for k, own in enumerate(self.feeding)]


_derivative_program = lru_cache(maxsize=256)(DerivativeProgram)


@lru_cache(maxsize=256)
def _value_program(decomposition: Decomposition, with_slopes: bool) -> Program:
    """The density, the checked arguments, and if asked, the density's slope by each predictor."""
    density = decomposition.composed()
    checked = [argument.inner for argument in decomposition.arguments if argument.range != REAL]
    slopes = [derivative(density, predictor.slot) for predictor in decomposition.predictors if with_slopes]
    return density_program([density, *checked, *slopes])


def _spans(lengths: Iterable[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(accumulate(lengths, initial=0))]


class RowBlock:
    """A term with few enough rows to be evaluated at once, at (starts, parameters)."""

    _reweighted = False

    def __init__(self, term: Term) -> None:
        self.term, self.n, self.predictors = term, term.n, term.decomposition.predictors
        self.ranges = [argument.range for argument in term.decomposition.arguments if argument.range != REAL]
        self.has_levels = any(predictor.lookups for predictor in self.predictors)
        self._kept = term.designs() if term.decomposition.width * term.n <= _MAX_KEPT else None

    @cached_property
    def compiled(self) -> DerivativeProgram:
        return _derivative_program(self.term.decomposition)

    @cached_property
    def _layout(self) -> tuple[Ints, list[slice]]:
        """Derivatives are first gathered in a row for each column of each argument's Jacobian, then of each design."""
        own = [[self.term.values[parameter] for parameter, _ in p.columns] for p in self.predictors]
        groups = [[place for j in feeding for place in own[j]] for feeding in self.compiled.feeding] + own
        return np.array([place for group in groups for place in group], np.intp), _spans(map(len, groups))

    def weighted(self, weights: Any) -> "RowBlock":
        """The same rows and designs, with weights that may differ from start to start."""
        other = copy(self)
        other.term, other.compiled, other._layout = self.term.weighted(weights), self.compiled, self._layout
        other._reweighted = True
        return other

    def value(self, theta: Floats) -> Floats:
        return self._total(_value_program(self.term.decomposition, False)(self.term.at(theta, self._kept)), len(theta))

    def gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient, without the cost of a Hessian."""
        designs, gradient = self._kept or self.term.designs(), np.zeros(theta.shape)
        outputs = _value_program(self.term.decomposition, True)(self.term.at(theta, designs))
        for design, slope in zip(designs, outputs[1 + len(self.ranges) :], strict=True):
            design.add_gradient(slope, gradient)
        return self._total(outputs, len(theta)), gradient

    def _total(self, outputs: list[Any], starts: int) -> Floats:
        """The sum of the density over the rows, or -inf where any argument is out of its range."""
        value = sum_rows(broadcast_rows(outputs[0], (starts, self.n)))
        legal = np.isfinite(value)
        for (low, high), values in zip(self.ranges, outputs[1:], strict=False):
            legal &= values.min(axis=-1) >= low
            if high < np.inf:
                legal &= values.max(axis=-1) <= high
        return np.where(legal, value, -np.inf)

    def derivatives(self, theta: Floats, basis: Floats | None) -> tuple[Floats, Floats, Floats, Floats]:
        """The value, gradient, curvature and Gauss-Newton Hessian.

        A basis goes in before any squaring, so that it can rescue what is badly scaled or nearly collinear. That is
        not possible with free levels.
        """
        compiled, (starts, size), (places, spans) = self.compiled, theta.shape, self._layout
        designs = self._kept or self.term.designs()
        alike = self._reweighted and (theta == theta[0]).all()  # as warm starts are, which then share most of the work
        outputs = compiled.program(self.term.at(theta[:1] if alike else theta, designs))
        partials = dict(zip(compiled.keys, outputs[1 + len(self.ranges) :], strict=True))
        factors = [self._jacobian(k, partials, designs, starts) for k in range(len(compiled.feeding))]
        first_design = len(factors)
        factors += [design.dense[None] for design in designs]
        if basis is None:
            onto = (places[:, None] == np.arange(size)).astype(np.float64)[None]
        else:
            factors[:first_design] = [basis[:, places[spans[k]]].mT @ factors[k] for k in range(first_design)]
            identity = np.broadcast_to(np.eye(basis.shape[2]), (starts, basis.shape[2], basis.shape[2]))
            onto = np.concatenate([identity] * first_design + [basis[:, places[spans[first_design].start :]]], axis=1)
            spans = _spans(factor.shape[1] for factor in factors)
        gradient = np.zeros((starts, 1, onto.shape[1]))
        exact, gauss_newton = both = np.zeros((2, starts, onto.shape[1], onto.shape[1]))
        for (kind, a, *other), partial in partials.items():
            if kind == "inner":
                continue
            weight = broadcast_rows(partial, (starts, self.n))
            if kind == "first":
                gradient[:, 0, spans[a]] = weighted_sums(weight, factors[a])
                continue
            a, b = (a, other[0]) if kind == "second" else (first_design + a, first_design + other[0])
            block = exact[:, spans[a], spans[b]] = -weighted_products(factors[a], weight, factors[b])
            if a != b:
                exact[:, spans[b], spans[a]] = block.mT
            elif kind == "second":
                if not partial.max() <= 0:
                    block = weighted_products(factors[a], abs(weight), factors[a])
                gauss_newton[:, spans[a], spans[a]] = block
        exact, gauss_newton = onto.mT @ both @ onto
        gradient = (gradient @ onto)[:, 0]
        if self.has_levels:
            self._add_levels(partials, designs, gradient, exact, gauss_newton)
        return self._total(outputs, starts), gradient, exact, gauss_newton

    def _jacobian(self, k: int, partials: dict[Any, Any], designs: list[Design], starts: int) -> Floats:
        """Argument k's derivatives by the dense columns of its predictors: (starts, columns, rows)."""
        feeding = self.compiled.feeding[k]
        if self.compiled.direct[k]:
            return designs[feeding[0]].dense[None]
        spans = _spans(len(designs[j].dense) for j in feeding)
        jacobian = np.empty((starts, sum(len(designs[j].dense) for j in feeding), self.n))
        for j, span in zip(feeding, spans, strict=True):
            slope = partials["inner", k, j]
            np.multiply(slope[:, None] if slope.ndim == 2 else slope, designs[j].dense, out=jacobian[:, span])
        return jacobian

    def _add_levels(
        self, partials: dict[Any, Any], designs: list[Design], gradient: Floats, exact: Floats, gauss_newton: Floats
    ) -> None:
        """Add the entries of free levels, from the density's derivatives by each predictor and each pair of them."""
        feeding = list(enumerate(self.compiled.feeding))
        inner = [{k: partials["inner", k, j] for k, own in feeding if j in own} for j in range(len(designs))]
        for design, slopes in zip(designs, inner, strict=True):
            if design.lookups:
                design.add_sparse_gradient(sum(partials["first", k] * x for k, x in slopes.items()), gradient)
        for j, i in product(range(len(designs)), repeat=2):
            if not (designs[j].lookups or designs[i].lookups):
                continue
            weight, positive_weight = -partials.get(("bend", min(i, j), max(i, j)), 0.0), 0.0
            for k, m in product(inner[j], inner[i]):
                second = partials.get(("second", min(k, m), max(k, m)), 0.0)
                weight = weight - second * inner[j][k] * inner[i][m]
                if k == m:
                    positive_weight = positive_weight + abs(second) * inner[j][k] * inner[i][m]
            designs[j].add_sparse_products(designs[i], weight, exact)
            designs[j].add_sparse_products(designs[i], positive_weight, gauss_newton)
