"""Laplace's method with each kink replaced by a line, until the lines suit the fit (Lindstrom and Bates).

A smoothed kink would leave the log determinant bumpy, and infinite wherever two modes part.
"""

from typing import Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.base import Accuracy, Adaptation, Locate
from truetalent.mixed.integrators.laplace import Laplace
from truetalent.mixed.smoothing import KinkDistances, Smoothing
from truetalent.notes import Note

_SMOOTHED_SHARE = 0.3  # of a row's uncertainty, over which a step or the end of a range is smoothed
_SETTLED = 1e-4  # the mean squared change in the lines' slopes that is not worth another round
_MAX_LOST = 0.08  # of the log density, a level; where lines give the grid's answer, it is under half of this
_NOTE = Note(
    "The effects run into corners or limits, which were smoothed for Laplace's method. The log-likelihood "
    "and the spreads are rougher than usual; `sample` makes neither approximation.",
    "rough_integral",
)


class LindstromBates(Laplace):
    name, smooths, adaptation = "straightened", True, Adaptation(rounds=60, steps=2, last_steps=8, local=True)
    tolerance, difference_step, relative_error = 1e-3, 0.02, 1e-9

    def __init__(self, smoothing: Smoothing, distances: KinkDistances | None = None) -> None:
        joint = smoothing.smoothed(distances, _SMOOTHED_SHARE, straight=True) if distances else smoothing.exact
        super().__init__(joint, [_NOTE])
        self._smoothing, self._distances, self._kinks = smoothing, distances, slice(len(smoothing.kinks))

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self:
        return cls(smoothing)

    def adapted(self, theta: Floats, locate: Locate) -> Self | None:
        before, kinks = self._distances, self._kinks
        distances = self._smoothing.distances(theta, locate(theta) if before else None)
        if distances and before:
            turned = np.square(distances.chance_positive - before.chance_positive)[kinks]
            if not (turned.sum() > _SETTLED * distances.sd.shape[1] or distances.widths_changed(before)):
                return None
            # Only halfway, or the lines and the fit may chase each other.
            distances.mean[kinks] += 0.5 * (before.mean - distances.mean)[kinks]
            distances.sd[kinks] *= (before.sd[kinks] / distances.sd[kinks]) ** 0.5
        return type(self)(self._smoothing, distances) if distances else None

    def holds_at(self, theta: Floats, locate: Locate) -> bool:
        """A line holds only near where it was drawn, so the kinks may not have moved far among the rows."""
        before, distances = self._distances, self._smoothing.distances(theta, locate(theta))
        if not (before and distances):
            return False
        reach = np.hypot(before.mean.std(axis=1), before.sd.mean(axis=1)) / 2
        return bool((np.abs(distances.mean - before.mean).mean(axis=1) <= reach)[self._kinks].all())

    def accuracy(self, theta: Floats, locate: Locate) -> Accuracy:
        """It is unreliable where the lines are far from the kinks, over the values that the effects could have."""
        z, shifts = self._smoothing.draws(locate(theta))
        losses = self.joint.value(theta[None], z + shifts) - self._smoothing.exact.value(theta[None], z + shifts)
        return Accuracy(reliable=not _MAX_LOST < np.median(losses) / self.joint.size < np.inf)
