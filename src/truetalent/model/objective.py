"""The objective to maximise: a sum of terms with its exact gradient and Hessian, at a batch of parameter vectors."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.model.chain_rule import RowBlock
from truetalent.model.term import Term, take_values
from truetalent.numerics.threads import parallel_map

BLOCK = 32_768  # starts times rows evaluated together, so that they stay in the processor's cache
_WIDE = 16  # dense columns, from which a block has a quarter as many rows


class Derivatives(NamedTuple):
    """Each has a leading axis of starts."""

    value: Floats  # -inf in an illegal region
    gradient: Floats
    curvature: Floats  # minus the Hessian
    gauss_newton: Floats  # a Gauss-Newton stand-in for the curvature, never indefinite


class Objective(Protocol):
    """Something to maximise. `theta` is (starts, parameters), on the parameters as written."""

    rows: int = 0  # how much work one evaluation is
    relative_error: float = 1e-12  # of `curvature`

    def value(self, theta: Floats) -> Floats:
        return self.derivatives(theta).value

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        """Derivatives by the parameters, or by d in theta + basis @ d for a basis of (starts, parameters, directions).

        The value and gradient are always exact. The curvature may be approximate unless `exact` is asked for.
        """

    def for_starts(self, which: Ints) -> "Objective":
        """The objective for just these starts, in this order. It differs only where each has a problem of its own."""
        return self


class TermSum(Objective):
    """The sum of some terms. If they are `Term.stacked`, `problems` says which problem each start belongs to."""

    def __init__(self, terms: Sequence[Term], problems: Ints | None = None) -> None:
        self.terms, self.problems = list(terms), problems
        self.rows = sum(term.n for term in terms)
        self.constant = sum(term.constant for term in terms)
        self._blocks = [
            RowBlock(block)
            for term in terms
            if term.decomposition.arguments
            for block in term.blocks(BLOCK if term.decomposition.width < _WIDE else BLOCK // 4)
        ]
        self._has_levels = any(block.has_levels for block in self._blocks)
        # Only without free levels does a basis go in before the squaring.
        self.relative_error = 1e-12 if self._has_levels else 1e-16

    def for_starts(self, which: Ints) -> "TermSum":
        if self.problems is None:
            return self
        some = copy(self)
        some.problems = self.problems[which]
        return some

    def _of_problems(self, block: RowBlock, problems: Ints) -> RowBlock:
        return RowBlock(replace(block.term, values=take_values(block.term.values, problems)))

    def _summed(self, work: Callable[[RowBlock, slice], Sequence[Floats]], totals: Sequence[Floats]) -> None:
        """Add each block's answer, for as many starts at a time as fit in the cache, to the totals."""

        def of_job(job: tuple[RowBlock, slice]) -> Sequence[Floats]:
            block, part = job
            return work(block if self.problems is None else self._of_problems(block, self.problems[part]), part)

        starts = len(totals[0])
        # Stacked problems copy their data for each start, so they go fewer at a time, and threads add only memory.
        size, elements = (BLOCK, self.rows * starts) if self.problems is None else (BLOCK // 3, 0)
        steps = [(block, max(1, size // block.n)) for block in self._blocks]
        jobs = [(block, slice(i, i + step)) for block, step in steps for i in range(0, starts, step)]
        with np.errstate(all="ignore"):
            for (_, part), answer in zip(jobs, parallel_map(of_job, jobs, elements), strict=True):
                for so_far, more in zip(totals, answer, strict=True):
                    so_far[part] += more

    def value(self, theta: Floats) -> Floats:
        value = np.full(len(theta), float(self.constant))
        self._summed(lambda block, part: [block.value(theta[part])], [value])
        return value

    def gradient(self, theta: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient alone."""
        whole = np.full(len(theta), float(self.constant)), np.zeros(theta.shape)
        self._summed(lambda block, part: block.gradient(theta[part]), whole)
        return whole

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        if basis is not None and self._has_levels:
            return change_basis(self.derivatives(theta), basis)
        starts, size = len(theta), theta.shape[1] if basis is None else basis.shape[2]
        if len(self._blocks) == 1 and self.problems is None and starts * self.rows <= BLOCK and starts:
            with np.errstate(all="ignore"):
                value, *slopes = self._blocks[0].derivatives(theta, basis)
            return Derivatives(value + self.constant, *slopes)
        value, matrices = np.full(starts, float(self.constant)), np.zeros((2, starts, size, size))
        whole = Derivatives(value, np.zeros((starts, size)), *matrices)
        self._summed(lambda block, part: block.derivatives(theta[part], None if basis is None else basis[part]), whole)
        return whole


class ObjectiveSum(Objective):
    """The sum of objectives."""

    def __init__(self, *parts: Objective) -> None:
        self.parts = parts
        self.rows, self.relative_error = sum(part.rows for part in parts), max(part.relative_error for part in parts)

    def value(self, theta: Floats) -> Floats:
        return np.asarray(np.sum([part.value(theta) for part in self.parts], axis=0))

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        each = [part.derivatives(theta, basis, exact) for part in self.parts]
        return Derivatives(*(reduce(np.add, fields) for fields in zip(*each, strict=True)))

    def for_starts(self, which: Ints) -> "ObjectiveSum":
        some = copy(self)
        some.parts = tuple(part.for_starts(which) for part in self.parts)
        return some


def separable_derivatives(value: Floats, gradient: Floats, second: Floats) -> Derivatives:
    """Those of a sum of functions of one parameter each, such as independent priors, from the Hessian's diagonal."""
    curvature = -second[..., None] * np.eye(second.shape[1])
    return Derivatives(value, gradient, curvature, np.abs(curvature))


def change_basis(derivatives: Derivatives, basis: Floats | None) -> Derivatives:
    """The same derivatives, along the columns of a basis if there is one."""
    if basis is None:
        return derivatives
    value, gradient, curvature, gauss_newton = derivatives
    gradient = (basis.mT @ gradient[..., None])[..., 0]
    return Derivatives(value, gradient, basis.mT @ curvature @ basis, basis.mT @ gauss_newton @ basis)


def rescale(derivatives: Derivatives, units: Floats) -> Derivatives:
    """The same derivatives, by steps of these sizes in each parameter."""
    value, gradient, curvature, gauss_newton = derivatives
    square = units[:, None] * units[..., None]
    return Derivatives(value, gradient * units, curvature * square, gauss_newton * square)
