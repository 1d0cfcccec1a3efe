"""The information that a model with effects has about its parameters, by Laplace's method whatever the integrator."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.laplace import Expansion
from truetalent.mixed.joint_density import LOOSE
from truetalent.mixed.marginal import MarginalLikelihood
from truetalent.model.objective import BLOCK


class LaplaceInformation:
    """It takes neither a gradient nor any quadrature. Each search for the mode starts from the likelihood's nearest."""

    def __init__(self, marginal: MarginalLikelihood, basis: Floats) -> None:
        rotation = marginal.coordinates.rotation
        self.marginal, self.basis = marginal, basis if rotation is None else rotation @ basis

    def at(self, theta: Floats) -> Floats:
        """(starts, directions, directions) along the basis."""
        marginal, joint, matrices = self.marginal, self.marginal.integrator.joint, []
        step = max(1, 2 * BLOCK // (joint.rows + joint.symbolic.work))
        tolerance = LOOSE * joint.rows  # the information is a sum over rows, which feels the mean of their errors
        with marginal.numeric_context():
            for part in (theta[start : start + step] for start in range(0, len(theta), step)):
                mode = joint.mode(part, marginal.predicted_mode(part), tolerance)
                matrices.append(Expansion(joint, mode, marginal.coordinates.terms).information().matrix)
            return np.asarray(self.basis.T @ np.concatenate(matrices) @ self.basis)
