"""Kernels for large crossed factors, whose Schur complement is too large to form. Their cost is linear in the entries.

Solves and draws are exact, by the Lanczos process. Each kind estimates the log determinant in its own way, and the
inverse's entries as that estimate's exact derivatives, so that a likelihood and its gradient agree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import isub
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.cholesky_kernels import Edges, SchurKernel
from truetalent.numerics.lanczos import RESIDUAL, Operator, power_times
from truetalent.numerics.scatter import gather, sum_at
from truetalent.numerics.threads import parallel_map

_PART = 450_000  # entries of the border that one thread multiplies
_FEW_SIDES = 3  # below which SciPy multiplies them quicker one by one


class Estimate(NamedTuple):
    """Each leads with the starts."""

    logdet: Floats
    inverse: Callable[[], tuple[Floats, Floats, Floats]]  # the rest's variances; their pairs'; the border times it
    parts: Any = None  # what else its kernel keeps


@dataclass(eq=False)
class Complement:
    """Stands in for the inverse factor of the Schur complement S. It is (DSD)^-1/2 D, where DSD has a unit diagonal."""

    kernel: "IterativeKernel"
    own: Floats  # the rest's entries of H, as (starts, rest)
    between: Floats  # and those of their pairs
    values: Floats  # the border's, as (starts, q, links)
    border: Any
    diagonal: Floats  # of S

    @cached_property
    def scales(self) -> Floats:
        return 1 / np.sqrt(self.diagonal)

    @cached_property
    def operators(self) -> list[Operator]:
        """DSD, for each start."""
        starts = zip(self.scales, self.own, self.between, self.border, strict=True)
        return [_operator(self.kernel.pairs, *start) for start in starts]

    @cached_property
    def estimate(self) -> Estimate:
        with np.errstate(all="ignore"):
            return self.kernel.estimate(self)

    def times(self, sides: Floats, power: float, residual: float = RESIDUAL) -> Floats:
        with np.errstate(all="ignore"):
            return np.array([power_times(*pair, power, residual) for pair in zip(self.operators, sides, strict=True)])

    def scaled(self, sides: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return sides * self.scales[:, None]


def _operator(pairs: Edges, scales: Floats, own: Floats, between: Floats, border: Any) -> Operator:
    from scipy.sparse import csr_array

    upper, parts = csr_array((between, pairs[:2]), shape=(len(own), len(own))), []
    among = upper + upper.T
    for first, last in pairwise(np.linspace(0, border.shape[0], 1 + max(1, border.nnz // _PART), dtype=int)):
        ends = border.indptr[first : last + 1]
        run = slice(ends[0], ends[-1])
        part = csr_array((border.data[run], border.indices[run], ends - ends[0]), (last - first, len(own)))
        parts.append((part, part.T))

    def off_diagonal(sides: Floats) -> Floats:
        passed = parallel_map(lambda part: part[1] @ (part[0] @ sides), parts, border.nnz)
        return np.asarray(reduce(isub, passed, among @ sides if among.nnz else np.zeros(sides.shape)))

    def times(sides: Floats) -> Floats:
        scaled = sides * scales
        if len(sides) < _FEW_SIDES:
            return (own * scaled + [off_diagonal(side) for side in scaled]) * scales
        return (own * scaled + off_diagonal(np.ascontiguousarray(scaled.T)).T) * scales

    return times


class IterativeKernel(SchurKernel):
    @cached_property
    def pairs(self) -> Edges:
        return self.inside.take(slice(len(self.rest), None))

    def estimate(self, complement: Complement) -> Estimate:
        raise NotImplementedError

    def apart(self, state: Any, left: Ints, right: Ints) -> Floats:
        """For one start, the covariances of pairs that have no entry, in keeping with the variances."""
        raise NotImplementedError

    def _is_sparse(self) -> bool:
        return True

    def _factor_rest(self, entries: Floats, values: Floats, border: Any) -> tuple[Any, Floats]:
        """The log determinant is left to the complement's `estimate`."""
        own, between = gather(entries, self.rest), gather(entries, self.pairs.entry)
        diagonal = own - sum_at(self.links.right, np.einsum("sal,sal->sl", values, values), len(self.rest))
        return Complement(self, own, between, values, border, diagonal), np.zeros(len(entries))

    def _whiten_rest(self, last: Any, sides: Floats) -> Floats:
        return np.asarray(last.times(last.scaled(sides), -0.5))

    def _draw_rest(self, last: Any, normals: Floats) -> Floats:
        return np.asarray(last.scaled(last.times(normals, -0.5)))

    def solve(self, state: Any, sides: Floats, residual: float = RESIDUAL) -> Floats:
        """In one run of the process, where whitening and drawing would take two."""
        sides, last = sides.copy(), state[-1]
        rest = self._forward_members(state, sides)
        self._backward_members(state, sides, last.scaled(last.times(last.scaled(rest), -1, residual)))
        return sides

    def _invert_rest(self, state: Any, inverse: Floats) -> Floats:
        inverse[:, self.rest], inverse[:, self.pairs.entry], product = state[-1].estimate.inverse()
        return np.asarray(product)
