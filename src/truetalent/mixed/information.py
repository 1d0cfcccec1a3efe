"""The information that a model with effects has about its parameters, by Laplace's method whatever the integrator."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.laplace import Expansion
from truetalent.mixed.joint_density import TIGHT
from truetalent.mixed.marginal import MarginalLikelihood
from truetalent.model.objective import BLOCK


class LaplaceInformation:
    """It takes neither a gradient nor any quadrature. Each search for the effects' mode starts from the one before."""

    def __init__(self, marginal: MarginalLikelihood, basis: Floats) -> None:
        rotation = marginal.coordinates.rotation
        self.marginal, self.basis = marginal, basis if rotation is None else rotation @ basis
        self._z = np.zeros(marginal.exact.size)

    def at(self, theta: Floats) -> Floats:
        """(starts, directions, directions) along the basis."""
        marginal, joint, matrices = self.marginal, self.marginal.integrator.joint, []
        step = max(1, 2 * BLOCK // (joint.rows + joint.symbolic.work))
        with marginal.numeric_context():
            for part in (theta[start : start + step] for start in range(0, len(theta), step)):
                mode = joint.mode(part, np.tile(self._z, (len(part), 1)), TIGHT)
                matrices.append(Expansion(joint, mode, marginal.coordinates.terms).information().matrix)
                self._z = mode.z[0] if mode.value[0] > -np.inf else 0 * self._z
            return np.asarray(self.basis.T @ np.concatenate(matrices) @ self.basis)
