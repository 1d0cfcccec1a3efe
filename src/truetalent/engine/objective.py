"""The sum of some terms, with its exact gradient and Hessian, for many parameter vectors at once."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Protocol

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.form import Form
from truetalent.engine.term import Term
from truetalent.engine.threads import spread
from truetalent.language.graph import ONE, REAL, ZERO, Node, derivative, substitute, total
from truetalent.language.program import Program

BLOCK = 32_768  # starts times rows evaluated together


class Slopes(NamedTuple):
    """Each has a leading axis of starts."""

    value: Floats  # -inf in an illegal region
    gradient: Floats
    curvature: Floats  # minus the Hessian
    rough: Floats  # a Gauss-Newton stand-in for the curvature, never indefinite


class Surface(Protocol):
    """Something to climb. `theta` is (starts, parameters), on the parameters as written."""

    rows: int  # how much work one evaluation is
    noise: float  # the relative error of `curvature`

    def value(self, theta: Floats) -> Floats: ...

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        """Derivatives by the parameters, or by d in theta + basis @ d for a basis of (starts, parameters, directions).

        The value and gradient are always exact. The curvature may be approximate unless `exact` is asked for.
        """


class Plan:
    """A form's derivatives, as programs."""

    def __init__(self, form: Form) -> None:
        arguments, slots = form.arguments, [predictor.slot for predictor in form.predictors]
        self.checked = [argument for argument in arguments if argument.range != REAL]
        first = [derivative(form.density, argument.slot) for argument in arguments]
        inner = {(k, j): derivative(a.inner, z) for k, a in enumerate(arguments) for j, z in enumerate(slots)}
        self.inner = {key: node for key, node in inner.items() if node is not ZERO}
        outputs: dict[Any, Node] = {("first", k): node for k, node in enumerate(first)}
        outputs |= {("inner", *key): node for key, node in self.inner.items()}
        for k, m in combinations_with_replacement(range(len(arguments)), 2):
            outputs["second", k, m] = derivative(first[k], arguments[m].slot)
        for j, i in combinations_with_replacement(range(len(slots)), 2):
            bends = [(first[k], derivative(node, slots[i])) for (k, by), node in self.inner.items() if by == j]
            outputs["bend", j, i] = total(slope * bend for slope, bend in bends)
        outputs = {key: node for key, node in outputs.items() if node is not ZERO or key[0] == "first"}
        head = [form.density, *(argument.slot for argument in self.checked)]
        nodes = substitute([*head, *outputs.values()], {argument.slot: argument.inner for argument in arguments})
        self.keys, self.slopes = list(outputs), Program(nodes)

    def total(self, outputs: list[Any], starts: int, n: int) -> Floats:
        """The sum of the density over the rows, or -inf where any argument is out of its range."""
        value = _sum(outputs[0], starts, n)
        for argument, values in zip(self.checked, outputs[1:], strict=False):
            legal = (values >= argument.range.low) & (values <= argument.range.high)
            value = np.where(legal.all(axis=-1), value, -np.inf)
        return np.where(np.isfinite(value), value, -np.inf)


_plan = lru_cache(maxsize=256)(Plan)


@lru_cache(maxsize=256)
def _value_program(form: Form) -> Program:
    return Program([form.composed(), *(argument.inner for argument in form.arguments if argument.range != REAL)])


def _sum(values: Any, starts: int, n: int) -> Floats:
    if values.shape == (starts, n):
        return np.asarray(values.sum(axis=1))
    return np.asarray(np.broadcast_to(values, (starts, n)).sum(axis=1))


class Objective:
    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = list(terms)
        self.rows = sum(term.n for term in terms)
        # Only without free levels does a basis go in before the squaring.
        self.noise = 1e-12 if any(p.lookups for term in terms for p in term.form.predictors) else 1e-16
        self.constant = sum(term.constant for term in terms)
        self._blocks = [
            (_plan(term.form), block)
            for term in terms
            if term.form.arguments
            for block in term.blocks(BLOCK if _width(term.form) < 16 else BLOCK // 4)
        ]

    def _jobs(self, starts: int) -> list[tuple[Plan, Term, slice]]:
        steps = [(plan, term, max(1, BLOCK // term.n)) for plan, term in self._blocks]
        return [(plan, term, slice(i, i + step)) for plan, term, step in steps for i in range(0, starts, step)]

    def value(self, theta: Floats) -> Floats:
        def work(job: tuple[Plan, Term, slice]) -> Floats:
            plan, term, part = job
            with np.errstate(all="ignore"):
                return plan.total(_value_program(term.form)(term.at(theta[part])), len(theta[part]), term.n)

        value, jobs = np.full(len(theta), float(self.constant)), self._jobs(len(theta))
        for job, found in zip(jobs, spread(work, jobs, self.rows * len(theta)), strict=True):
            value[job[2]] += found
        return value

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        def work(job: tuple[Plan, Term, slice]) -> Slopes:
            plan, term, part = job
            with np.errstate(all="ignore"):
                return _slopes(plan, term, theta[part], None if basis is None else basis[part])

        starts, size = len(theta), theta.shape[1] if basis is None else basis.shape[2]
        whole = Slopes(
            np.full(starts, float(self.constant)), np.zeros((starts, size)), *np.zeros((2, starts, size, size))
        )
        jobs = self._jobs(starts)
        with np.errstate(all="ignore"):
            for job, found in zip(jobs, spread(work, jobs, self.rows * starts), strict=True):
                for sum_so_far, part in zip(whole, found, strict=True):
                    sum_so_far[job[2]] += part
        return whole


class Total:
    """The sum of surfaces."""

    def __init__(self, *parts: Surface) -> None:
        self.parts = parts
        self.rows, self.noise = sum(part.rows for part in parts), max(part.noise for part in parts)

    def value(self, theta: Floats) -> Floats:
        return np.asarray(np.sum([part.value(theta) for part in self.parts], axis=0))

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        found = [part.slopes(theta, basis, exact) for part in self.parts]
        return Slopes(*(np.sum(fields, axis=0) for fields in zip(*found, strict=True)))


def _width(form: Form) -> int:
    return sum(len(predictor.columns) for predictor in form.predictors)


def rebased(slopes: Slopes, basis: Floats) -> Slopes:
    """The same derivatives, along the columns of a basis."""
    across = basis.transpose(0, 2, 1)
    gradient = (across @ slopes.gradient[..., None])[..., 0]
    return Slopes(slopes.value, gradient, across @ slopes.curvature @ basis, across @ slopes.rough @ basis)


def _slopes(plan: Plan, term: Term, theta: Floats, basis: Floats | None) -> Slopes:
    """The chain rule: J' W J by matrix products, plus the few second derivatives of the arguments themselves."""
    predictors, (starts, size), n = term.form.predictors, theta.shape, term.n
    designs = [term.design(predictor) for predictor in predictors]
    outputs = plan.slopes(term.at(theta, designs))
    found = dict(zip(plan.keys, outputs[1 + len(plan.checked) :], strict=True))
    has_levels = any(predictor.lookups for predictor in predictors)
    # A basis goes in before any squaring, so that it can rescue what is badly scaled or nearly collinear.
    axes = np.eye(size)[None] if basis is None or has_levels else basis
    picks = [axes[:, [term.values[parameter] for parameter, _ in predictor.columns]] for predictor in predictors]

    jacobians: list[tuple[Floats, Floats | None]] = []
    for k in range(len(term.form.arguments)):
        own = [j for by, j in plan.inner if by == k]
        if len(own) == 1 and plan.inner[k, own[0]] is ONE:
            jacobian = designs[own[0]][None]
        else:
            jacobian, row = np.empty((starts, sum(len(designs[j]) for j in own), n)), 0
            for j in own:
                slope = found["inner", k, j]
                np.multiply(
                    slope[:, None] if slope.ndim == 2 else slope,
                    designs[j],
                    out=jacobian[:, row : row + len(designs[j])],
                )
                row += len(designs[j])
        pick = np.concatenate([picks[j] for j in own] or [axes[:, :0]], axis=1)
        jacobians.append((pick.transpose(0, 2, 1) @ jacobian, None) if axes is basis else (jacobian, pick))

    def product(left: tuple[Floats, Floats | None], weight: Any, right: tuple[Floats, Floats | None]) -> Floats:
        block = _weighted(left[0], weight, right[0], starts, n)
        block = block if left[1] is None else left[1].transpose(0, 2, 1) @ block
        return block if right[1] is None else block @ right[1]

    gradient = np.zeros((starts, axes.shape[2]))
    curvature, rough = np.zeros((2, starts, axes.shape[2], axes.shape[2]))
    for (kind, a, *b), weight in found.items():
        if kind == "first":
            gradient += product(jacobians[a], weight, (np.ones((1, 1, 1)), None))[..., 0]
        elif kind != "inner":
            pair = [jacobians[i] if kind == "second" else (designs[i][None], picks[i]) for i in (a, b[0])]
            block = product(pair[0], weight, pair[1])
            curvature -= block if a == b[0] else block + block.transpose(0, 2, 1)
            if kind == "second" and a == b[0]:
                rough += -block if weight.max() <= 0 else product(pair[0], np.abs(weight), pair[1])
    slopes = Slopes(plan.total(outputs, starts, n), gradient, curvature, rough)
    if has_levels:
        _add_levels(slopes, term, found, designs)
    return rebased(slopes, basis) if has_levels and basis is not None else slopes


def _weighted(left: Floats, weight: Any, right: Floats, starts: int, n: int) -> Floats:
    """The sum over rows of left * weight * right, for every pair of their rows. A last axis of 1 is a constant."""
    if left.shape[2] == right.shape[2] == 1:
        return left * right.transpose(0, 2, 1) * _sum(weight, starts, n)[:, None, None]
    if left.shape[2] == 1:
        return _weighted(right, weight, left, starts, n).transpose(0, 2, 1)
    weight = (weight if weight.shape == (starts, n) else np.broadcast_to(weight, (starts, n)))[:, None]
    if right.shape[2] == 1:
        return np.asarray((left @ weight.transpose(0, 2, 1)) * right.transpose(0, 2, 1))
    return np.asarray((left * weight) @ right.transpose(0, 2, 1))


def _add_levels(slopes: Slopes, term: Term, found: dict[Any, Any], designs: list[Floats]) -> None:
    """Add the entries of free levels, which are sums over each level's own rows."""
    predictors, (starts, size) = term.form.predictors, slopes.gradient.shape
    arguments = range(len(term.form.arguments))

    def scatter(into: Floats, places: Any, values: Any) -> None:
        for start, row in enumerate(np.broadcast_to(values, (starts, term.n))):
            np.add.at(into[start].reshape(-1), places, row)

    for j, predictor in enumerate(predictors):
        own = [(k, found["inner", k, j]) for k in arguments if ("inner", k, j) in found]
        for level, coefficient in predictor.lookups:
            places, x = term.values[level], term.values[coefficient]
            scatter(slopes.gradient, places, x * sum(found["first", k] * slope for k, slope in own))
            for i, other in enumerate(predictors):
                exact, rough = -found.get(("bend", min(i, j), max(i, j)), 0.0), 0.0
                for k, slope in own:
                    for m in (m for m in arguments if ("inner", m, i) in found):
                        second = found.get(("second", min(k, m), max(k, m)), 0.0)
                        exact = exact - second * slope * found["inner", m, i]
                        rough = rough + abs(second) * slope * found["inner", m, i] if k == m else rough
                for matrix, weight in ((slopes.curvature, exact * x), (slopes.rough, rough * x)):
                    for (parameter, _), column in zip(other.columns, designs[i], strict=True):
                        scatter(matrix, places * size + term.values[parameter], weight * column)
                        scatter(matrix, term.values[parameter] * size + places, weight * column)
                    for partner, factor in other.lookups:
                        scatter(matrix, places * size + term.values[partner], weight * term.values[factor])
