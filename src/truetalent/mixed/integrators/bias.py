"""How far an approximate integral may have moved the estimates, and what the user is told of that."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.base import Accuracy, Gradient
from truetalent.notes import Note

# In standard errors. With the first a 95% interval still covers 94.7%, and with the second 92.1%.
NEGLIGIBLE_BIAS, MAX_BIAS = 0.15, 0.5
_NEAR = 0.05  # the relative change in the parameters over which a measurement of error still holds
_SINGULAR = 1e-9  # an eigenvalue of the scaled information, along which the data say nothing


class Remainder(NamedTuple):
    """What an integrator has measured of its own error, at an optimum."""

    loglik: float = 0.0  # what is known to be missing from its value
    bias: float = 0.0  # of the estimates, in standard errors

    def beside(self, change: float) -> "Remainder":
        """With a quadrature that still changes by this much. Its slope is of that order, for each standard error."""
        return Remainder(self.loglik, self.bias + change if np.isfinite(change) else np.inf)

    def accuracy(self) -> Accuracy:
        return Accuracy(self.loglik if np.isfinite(self.loglik) else 0.0, self.bias <= MAX_BIAS)

    def notes(self) -> list[str]:
        if self.bias <= NEGLIGIBLE_BIAS:
            return []
        size = f"up to about {self.bias:.1f} standard errors" if np.isfinite(self.bias) else "an unknown amount"
        text = (
            "The effects have too little data at each level to be integrated out exactly, so the estimates, and the "
            f"spreads most of all, may be off by {size}. `sample` has no such error."
        )
        return [Note(text, "rough_integral")]


def is_near(theta: Floats, measured_at: Floats) -> bool:
    return np.allclose(theta, measured_at, _NEAR, _NEAR / 100)


def distance(one: Gradient, other: Gradient) -> float:
    """Between the optima of two integrals, in standard errors, by a Newton step from a point near both."""
    matrix, change = one.information().matrix[0], (other.gradient - one.gradient)[0]
    if not np.isfinite(matrix.sum() + change.sum() + one.value[0] + other.value[0]):
        return np.inf
    scale = 1 / np.sqrt(np.abs(np.diagonal(matrix)) + 1e-300)
    step = np.linalg.pinv(matrix * scale * scale[:, None], _SINGULAR, hermitian=True) @ (change * scale)
    return float(np.sqrt(abs(step @ (change * scale))))


def greatest_bias(error: float, variances: Floats) -> float:
    """The most that an error in the log-likelihood moves the sd of some latents that have these conditional variances.

    An error grows at most as the sd's fourth power.
    """
    return float(4 * abs(error) / np.sqrt(sd_information(variances)))


def sd_information(variances: Floats) -> float:
    """About the log sd of some latents with these conditional variances: twice the squared reliabilities, and 1."""
    reliabilities = np.clip(1 - variances, 0, 1)
    return float(1 + 2 * reliabilities @ reliabilities)
