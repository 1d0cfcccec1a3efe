"""The gradient, Hessian and Gauss-Newton Hessian (J' W J) of a block of rows, by the chain rule and matrix products."""

from functools import cached_property, lru_cache, partial
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.graph import ONE, REAL, ZERO, Node, derivative, substitute, total
from truetalent.language.program import Program
from truetalent.model.decomposition import Decomposition
from truetalent.model.term import Term

_KEPT = 100_000  # numbers, up to which a block keeps its stacked designs
_UNIT = np.ones((1, 1, 1))


class DerivativeProgram:
    """A form's derivatives, as a program whose outputs are the density, the checked arguments and then `keys`."""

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
        self.keys, self.program = list(outputs), Program(nodes)
        self.feeding = [[j for by, j in inner if by == k] for k in range(len(arguments))]  # each argument's predictors
        self.direct = [len(own) == 1 and inner[k, own[0]] is ONE for k, own in enumerate(self.feeding)]


_derivative_program = lru_cache(maxsize=256)(DerivativeProgram)


@lru_cache(maxsize=256)
def _value_program(decomposition: Decomposition, sloped: bool) -> Program:
    """The density and the checked arguments; and, if `sloped`, the density's slope by each predictor."""
    density, checked = (
        decomposition.composed(),
        [argument.inner for argument in decomposition.arguments if argument.range != REAL],
    )
    return Program([density, *checked, *(derivative(density, p.slot) for p in decomposition.predictors if sloped)])


class RowBlock:
    def __init__(self, term: Term) -> None:
        self.term, self.n, self.predictors = term, term.n, term.decomposition.predictors
        self.ranges = [argument.range for argument in term.decomposition.arguments if argument.range != REAL]
        self.has_levels = any(predictor.lookups for predictor in self.predictors)
        self.places = [[term.values[parameter] for parameter, _ in p.columns] for p in self.predictors]
        self._kept = self._stack() if sum(map(len, self.places)) * term.n <= _KEPT else None

    def _stack(self) -> list[Floats]:
        return [self.term.design(predictor) for predictor in self.predictors]

    @cached_property
    def compiled(self) -> DerivativeProgram:
        return _derivative_program(self.term.decomposition)

    @cached_property
    def _layout(self) -> tuple[list[int], list[slice]]:
        """Derivatives are first gathered in a row for each column of each argument's Jacobian, then of each design."""
        groups = [[place for j in own for place in self.places[j]] for own in self.compiled.feeding] + self.places
        ends = accumulate(map(len, groups), initial=0)
        return [place for group in groups for place in group], [slice(*pair) for pair in pairwise(ends)]

    def value(self, theta: Floats) -> Floats:
        return self._total(_value_program(self.term.decomposition, False)(self.term.at(theta, self._kept)), len(theta))

    def gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient, without the cost of a Hessian."""
        designs, values, gradient = self._kept or self._stack(), self.term.values, np.zeros(theta.shape)
        outputs = _value_program(self.term.decomposition, True)(self.term.at(theta, designs))
        for j, slope in enumerate(outputs[1 + len(self.ranges) :]):
            gradient[:, self.places[j]] += self._product(_UNIT, slope, designs[j][None], len(theta))[:, 0]
            for level, coefficient in self.predictors[j].lookups:
                _scatter(gradient, values[level], slope * values[coefficient], self.n)
        return self._total(outputs, len(theta)), gradient

    def _total(self, outputs: list[Any], starts: int) -> Floats:
        """The sum of the density over the rows, or -inf where any argument is out of its range."""
        value = self._sum(outputs[0], starts)
        legal = np.isfinite(value)
        for (low, high), values in zip(self.ranges, outputs[1:], strict=False):
            legal &= values.min(axis=-1) >= low
            legal &= high == np.inf or values.max(axis=-1) <= high
        return np.where(legal, value, -np.inf)

    def _broadcast(self, values: Any, starts: int) -> Floats:
        return values if values.shape == (starts, self.n) else np.broadcast_to(values, (starts, self.n))

    def _sum(self, values: Any, starts: int) -> Floats:
        return np.asarray(self._broadcast(values, starts).sum(axis=1))

    def derivatives(self, theta: Floats, basis: Floats | None) -> tuple[Floats, Floats, Floats, Floats]:
        """The value, gradient, curvature and Gauss-Newton Hessian.

        A basis goes in before any squaring, so that it can rescue what is badly scaled or nearly collinear. That is
        not possible with free levels.
        """
        compiled, (starts, size), (places, spans) = self.compiled, theta.shape, self._layout
        designs = self._kept or self._stack()
        outputs = compiled.program(self.term.at(theta, designs))
        found = dict(zip(compiled.keys, outputs[1 + len(self.ranges) :], strict=True))
        factors = [self._jacobian(k, found, designs, starts) for k in range(len(compiled.feeding))]
        first_design = len(factors)
        factors += [design[None] for design in designs]
        if basis is None:
            onto = (np.array(places)[:, None] == np.arange(size)).astype(np.float64)[None]
        else:
            factors[:first_design] = [basis[:, places[spans[k]]].mT @ factors[k] for k in range(first_design)]
            own = [np.broadcast_to(np.eye(basis.shape[2]), (starts, *basis.shape[2:] * 2))] * first_design
            onto = np.concatenate([*own, basis[:, places[spans[first_design].start :]]], axis=1)
            spans = [slice(*pair) for pair in pairwise(accumulate((f.shape[1] for f in factors), initial=0))]
        gradient = np.zeros((starts, 1, onto.shape[1]))
        exact, gauss_newton = both = np.zeros((2, starts, onto.shape[1], onto.shape[1]))
        for (kind, a, *other), weight in found.items():
            if kind == "first":
                gradient[:, :, spans[a]] = self._product(_UNIT, weight, factors[a], starts)
            elif kind != "inner":
                a, b = (a, other[0]) if kind == "second" else (first_design + a, first_design + other[0])
                block = exact[:, spans[a], spans[b]] = -self._product(factors[a], weight, factors[b], starts)
                if a != b:
                    exact[:, spans[b], spans[a]] = block.mT
                elif kind == "second":
                    concave = weight.max() <= 0
                    gauss_newton[:, spans[a], spans[a]] = (
                        block if concave else self._product(factors[a], abs(weight), factors[a], starts)
                    )
        exact, gauss_newton = onto.mT @ both @ onto
        whole = self._total(outputs, starts), (gradient @ onto)[:, 0], exact, gauss_newton
        if self.has_levels:
            _add_levels(whole, self.term, found, designs)
        return whole

    def _jacobian(self, k: int, found: dict[Any, Any], designs: list[Floats], starts: int) -> Floats:
        own = self.compiled.feeding[k]
        if self.compiled.direct[k]:
            return designs[own[0]][None]
        jacobian, row = np.empty((starts, sum(len(designs[j]) for j in own), self.n)), 0
        for j in own:
            slope, rows = found["inner", k, j], slice(row, row := row + len(designs[j]))
            np.multiply(slope[:, None] if slope.ndim == 2 else slope, designs[j], out=jacobian[:, rows])
        return jacobian

    def _product(self, left: Floats, weight: Any, right: Floats, starts: int) -> Floats:
        """The sum over rows of left * weight * right, for every pair of their rows. A last axis of 1 is a constant."""
        if left.shape[2] == right.shape[2] == 1:
            return left * right.mT * self._sum(weight, starts)[:, None, None]
        if right.shape[2] == 1:
            return self._product(right, weight, left, starts).mT
        weight = self._broadcast(weight, starts)[:, None]
        return np.asarray(left * (weight @ right.mT) if left.shape[2] == 1 else (left * weight) @ right.mT)


def _scatter(into: Floats, places: Any, values: Any, n: int) -> None:
    for start, row in enumerate(np.broadcast_to(values, (len(into), n))):
        np.add.at(into[start].reshape(-1), places, row)


def _add_levels(whole: tuple[Floats, ...], term: Term, found: dict[Any, Any], designs: list[Floats]) -> None:
    """Add the entries of free levels, which are sums over each level's own rows."""
    _, gradient, *matrices = whole
    predictors, size = term.decomposition.predictors, gradient.shape[1]
    arguments = range(len(term.decomposition.arguments))

    scatter = partial(_scatter, n=term.n)

    for j, predictor in enumerate(predictors):
        own = [(k, found["inner", k, j]) for k in arguments if ("inner", k, j) in found]
        for level, coefficient in predictor.lookups:
            places, x = term.values[level], term.values[coefficient]
            scatter(gradient, places, x * sum(found["first", k] * slope for k, slope in own))
            for i, other in enumerate(predictors):
                exact, gauss_newton = -found.get(("bend", min(i, j), max(i, j)), 0.0), 0.0
                for k, slope in own:
                    for m in (m for m in arguments if ("inner", m, i) in found):
                        second = found.get(("second", min(k, m), max(k, m)), 0.0)
                        exact = exact - second * slope * found["inner", m, i]
                        gauss_newton = (
                            gauss_newton + abs(second) * slope * found["inner", m, i] if k == m else gauss_newton
                        )
                for matrix, weight in zip(matrices, (exact * x, gauss_newton * x), strict=True):
                    for (parameter, _), column in zip(other.columns, designs[i], strict=True):
                        scatter(matrix, places * size + term.values[parameter], weight * column)
                        scatter(matrix, term.values[parameter] * size + places, weight * column)
                    for partner, factor in other.lookups:
                        scatter(matrix, places * size + term.values[partner], weight * term.values[factor])
