"""The Cholesky factor of the effects' precision H = L L', for many starts at once."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.ordering import Plan


class Factor:
    """`entries` is (starts, plan.entries), and is used up. Sides and normals are (starts, any number, variables)."""

    def __init__(self, plan: Plan, entries: Floats) -> None:
        self.plan, self.states = plan, []
        self.logdet = np.zeros(len(entries))  # NaN for a start that is not positive definite
        with np.errstate(all="ignore"):
            for stage in plan.stages:
                state, logdet = stage.factor(entries)
                self.states.append(state)
                self.logdet += logdet

    def whiten(self, sides: Floats) -> Floats:
        """L^-1 sides."""
        sides = sides.copy()
        for stage, state in zip(self.plan.stages, self.states, strict=True):
            stage.forward(state, sides)
        return sides

    def draw(self, normals: Floats) -> Floats:
        """L'^-1 normals, whose covariance is the inverse of H."""
        normals = normals.copy()
        for stage, state in zip(self.plan.stages[::-1], self.states[::-1], strict=True):
            stage.backward(state, normals)
        return normals

    def solve(self, sides: Floats) -> Floats:
        return self.draw(self.whiten(sides))

    def inverse(self) -> Floats:
        """The entries of the inverse of H, wherever H has one."""
        inverse = np.zeros((len(self.logdet), self.plan.entries))
        for stage, state in zip(self.plan.stages[::-1], self.states[::-1], strict=True):
            stage.invert(state, inverse)
        return inverse

    def variances(self) -> Floats:
        return self.inverse()[:, : self.plan.size]
