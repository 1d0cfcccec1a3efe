"""The sparse Cholesky factor of a precision matrix H = L L', with solves and the selected inverse, in batches."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.iterative_kernel import IterativeKernel
from truetalent.numerics.lanczos import RESIDUAL
from truetalent.numerics.ordering import SymbolicFactor
from truetalent.numerics.threads import one_blas_thread

_HEAVY = 10_000_000  # numbers in the factor, below which BLAS's threads cost many times what they save


def threads_for(symbolic: SymbolicFactor) -> AbstractContextManager[None]:
    return nullcontext() if symbolic.work > _HEAVY else one_blas_thread()


class Cholesky:
    """`entries` is (starts, symbolic.entries), and is used up. Sides and normals are (starts, count, variables)."""

    def __init__(self, symbolic: SymbolicFactor, entries: Floats) -> None:
        self.symbolic, self.states = symbolic, []
        self._logdet = np.zeros(len(entries))
        with np.errstate(all="ignore"):
            for kernel in symbolic.kernels:
                state, logdet = kernel.factor(entries)
                self.states.append(state)
                self._logdet += logdet

    @cached_property
    def logdet(self) -> Floats:
        """NaN for a start that is not positive definite. An iterative kernel's costs more than a solve, so it waits."""
        return self._logdet + self.states[-1][-1].estimate.logdet if self.symbolic.iterative else self._logdet

    def whiten(self, sides: Floats) -> Floats:
        """L^-1 sides."""
        sides = sides.copy()
        for kernel, state in zip(self.symbolic.kernels, self.states, strict=True):
            kernel.forward(state, sides)
        return sides

    def draw(self, normals: Floats) -> Floats:
        """L'^-1 normals, whose covariance is the inverse of H."""
        normals = normals.copy()
        for kernel, state in zip(self.symbolic.kernels[::-1], self.states[::-1], strict=True):
            kernel.backward(state, normals)
        return normals

    def solve(self, sides: Floats, residual: float = RESIDUAL) -> Floats:
        """`residual` is what an iterative kernel may leave, relative to the sides."""
        kernel = self.symbolic.kernels[-1]
        if isinstance(kernel, IterativeKernel):
            return kernel.solve(self.states[-1], sides, residual)
        return self.draw(self.whiten(sides))

    def inverse(self) -> Floats:
        """The entries of the inverse of H, wherever H has one."""
        inverse = np.zeros((len(self._logdet), self.symbolic.entries))
        for kernel, state in zip(self.symbolic.kernels[::-1], self.states[::-1], strict=True):
            kernel.invert(state, inverse)
        return inverse

    def variances(self) -> Floats:
        return self.inverse()[:, : self.symbolic.size]
