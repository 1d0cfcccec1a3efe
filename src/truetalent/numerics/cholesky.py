"""The sparse Cholesky factor of a precision matrix H = L L', with solves and the selected inverse, in batches."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.ordering import SymbolicFactor
from truetalent.numerics.threads import one_blas_thread

_HEAVY = 10_000_000  # numbers in the factor, below which BLAS's threads cost many times what they save


def threads_for(symbolic: SymbolicFactor) -> AbstractContextManager[None]:
    return nullcontext() if symbolic.work > _HEAVY else one_blas_thread()


class Cholesky:
    """`entries` is (starts, symbolic.entries), and is used up. Sides and normals are (starts, count, variables)."""

    def __init__(self, symbolic: SymbolicFactor, entries: Floats) -> None:
        self.symbolic, self.states = symbolic, []
        self.logdet = np.zeros(len(entries))  # NaN for a start that is not positive definite
        with np.errstate(all="ignore"):
            for kernel in symbolic.kernels:
                state, logdet = kernel.factor(entries)
                self.states.append(state)
                self.logdet += logdet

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

    def solve(self, sides: Floats) -> Floats:
        return self.draw(self.whiten(sides))

    def inverse(self) -> Floats:
        """The entries of the inverse of H, wherever H has one."""
        inverse = np.zeros((len(self.logdet), self.symbolic.entries))
        for kernel, state in zip(self.symbolic.kernels[::-1], self.states[::-1], strict=True):
            kernel.invert(state, inverse)
        return inverse

    def variances(self) -> Floats:
        return self.inverse()[:, : self.symbolic.size]
