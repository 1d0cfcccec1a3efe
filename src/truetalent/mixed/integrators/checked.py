"""Laplace's method, measured at its optimum, and replaced where it would bias the estimates."""

from typing import Self

from truetalent.arrays import Floats
from truetalent.mixed.integrators.base import Accuracy, Integrator, Locate
from truetalent.mixed.integrators.bias import NEGLIGIBLE_BIAS, Remainder, distance, is_near
from truetalent.mixed.integrators.collapsed import Collapsed
from truetalent.mixed.integrators.laplace import Laplace
from truetalent.mixed.integrators.propagation import Propagation
from truetalent.mixed.integrators.tilted import TiltedLaplace
from truetalent.mixed.smoothing import Smoothing

_ROUGH = 1e-9  # the tolerance to which another integrator is found, only to measure this one


class CheckedLaplace(Laplace):
    gives_means = True  # a rate averaged about the mode would be too high by half the effect's variance

    def __init__(self, smoothing: Smoothing) -> None:
        super().__init__(smoothing.exact)
        self._smoothing, self.remainder = smoothing, Remainder()
        self._measured_at: Floats | None = None

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        return cls(smoothing) if integrate == "auto" and not smoothing.exact.group_kernel else None

    def _propagation(self) -> Propagation | None:
        """Quadrature is the better of the two wherever the largest factor's levels are independent given the rest."""
        return None if Collapsed.groups_of(self.joint).size else Propagation.offer(self._smoothing, "auto")

    def _measure(self, theta: Floats, locate: Locate) -> TiltedLaplace | None:
        """Level by level. But a series' levels are all but fixed by their neighbours, so that would see nothing.

        Gives Laplace's method with the measurement added to it, where that is both needed and enough.
        """
        self._measured_at, self.remainder = theta, Remainder()
        if self.is_nearly_normal(theta, locate):
            return None
        mode, terms = locate(theta), self.joint.terms
        if not self.joint.standard.all() and (propagation := self._propagation()):
            own = self.gradient(mode, terms)
            better = propagation.gradient(propagation.locate(theta[None], mode.z, _ROUGH), terms)
            self.remainder = Remainder(float(better.value[0] - own.value[0]), distance(own, better))
            return None
        plain, centre = Collapsed.without_groups(self.joint, theta, mode)
        self.remainder, corrected = plain.uncorrected(centre)
        if self.remainder.bias <= NEGLIGIBLE_BIAS or self._smoothing.limits:
            return None
        return TiltedLaplace.if_enough(plain, centre, self.remainder, corrected)

    def replacement(self, theta: Floats, locate: Locate) -> Integrator | None:
        tilted = self._measure(theta, locate)
        if self.remainder.bias <= NEGLIGIBLE_BIAS:
            return None
        return tilted or self._propagation() or Collapsed.offer(self._smoothing, "auto")

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        if self._measured_at is not None and not is_near(theta, self._measured_at):
            self._measure(theta, locate)
        return None

    def accuracy(self, theta: Floats, locate: Locate) -> Accuracy:
        return self.remainder.accuracy()

    def notes(self) -> list[str]:
        return self.remainder.notes()
