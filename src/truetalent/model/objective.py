"""The objective to maximise: a sum of terms with its exact gradient and Hessian, at a batch of parameter vectors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from truetalent.arrays import Floats
from truetalent.model.chain_rule import RowBlock
from truetalent.model.decomposition import Decomposition
from truetalent.model.term import Term
from truetalent.numerics.threads import parallel_map

BLOCK = 32_768  # starts times rows evaluated together


class Derivatives(NamedTuple):
    """Each has a leading axis of starts."""

    value: Floats  # -inf in an illegal region
    gradient: Floats
    curvature: Floats  # minus the Hessian
    gauss_newton: Floats  # a Gauss-Newton stand-in for the curvature, never indefinite


class Objective(Protocol):
    """Something to maximise. `theta` is (starts, parameters), on the parameters as written."""

    rows: int  # how much work one evaluation is
    relative_error: float  # the relative error of `curvature`

    def value(self, theta: Floats) -> Floats: ...

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        """Derivatives by the parameters, or by d in theta + basis @ d for a basis of (starts, parameters, directions).

        The value and gradient are always exact. The curvature may be approximate unless `exact` is asked for.
        """


class TermSum:
    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = list(terms)
        self.rows = sum(term.n for term in terms)
        # Only without free levels does a basis go in before the squaring.
        self.relative_error = (
            1e-12 if any(p.lookups for term in terms for p in term.decomposition.predictors) else 1e-16
        )
        self.constant = sum(term.constant for term in terms)
        self._blocks = [
            RowBlock(block)
            for term in terms
            if term.decomposition.arguments
            for block in term.blocks(BLOCK if _width(term.decomposition) < 16 else BLOCK // 4)
        ]

    def _summed(self, work: Callable[[RowBlock, slice], Sequence[Floats]], totals: Sequence[Floats]) -> None:
        """Add each block's answer, for as many starts at a time as fit in the cache, to the totals."""

        def quietly(job: tuple[RowBlock, slice]) -> Sequence[Floats]:
            with np.errstate(all="ignore"):
                return work(*job)

        starts = len(totals[0])
        steps = [(block, max(1, BLOCK // block.n)) for block in self._blocks]
        jobs = [(block, slice(i, i + step)) for block, step in steps for i in range(0, starts, step)]
        with np.errstate(all="ignore"):
            for (_, part), found in zip(jobs, parallel_map(quietly, jobs, self.rows * starts), strict=True):
                for so_far, more in zip(totals, found, strict=True):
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
        if basis is not None and any(block.has_levels for block in self._blocks):
            return change_basis(self.derivatives(theta), basis)
        starts, size = len(theta), theta.shape[1] if basis is None else basis.shape[2]
        value, matrices = np.full(starts, float(self.constant)), np.zeros((2, starts, size, size))
        whole = Derivatives(value, np.zeros((starts, size)), *matrices)
        self._summed(lambda block, part: block.derivatives(theta[part], None if basis is None else basis[part]), whole)
        return whole


class ObjectiveSum:
    """The sum of objectives."""

    def __init__(self, *parts: Objective) -> None:
        self.parts = parts
        self.rows, self.relative_error = sum(part.rows for part in parts), max(part.relative_error for part in parts)

    def value(self, theta: Floats) -> Floats:
        return np.asarray(np.sum([part.value(theta) for part in self.parts], axis=0))

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        found = [part.derivatives(theta, basis, exact) for part in self.parts]
        return Derivatives(*(np.sum(fields, axis=0) for fields in zip(*found, strict=True)))


def _width(decomposition: Decomposition) -> int:
    return sum(len(predictor.columns) for predictor in decomposition.predictors)


def change_basis(slopes: Derivatives, basis: Floats) -> Derivatives:
    """The same derivatives, along the columns of a basis."""
    across = basis.transpose(0, 2, 1)
    gradient = (across @ slopes.gradient[..., None])[..., 0]
    return Derivatives(slopes.value, gradient, across @ slopes.curvature @ basis, across @ slopes.gauss_newton @ basis)
