"""The information that a model with effects has about its parameters, by Laplace's method whatever the integrator."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.laplace import Expansion
from truetalent.mixed.joint_density import LOOSE
from truetalent.mixed.marginal import MarginalLikelihood
from truetalent.mixed.working_model import WorkingModel, free_coefficients
from truetalent.model.objective import BLOCK


class LaplaceInformation:
    """It takes neither a gradient nor any quadrature. Each search for the mode starts from the likelihood's nearest."""

    def __init__(self, marginal: MarginalLikelihood, basis: Floats) -> None:
        rotation = marginal.coordinates.rotation
        self.marginal, self.basis = marginal, basis if rotation is None else rotation @ basis
        self._working: list[WorkingModel] | None = None  # the first and the latest, if they can be trusted

    def at(self, theta: Floats) -> Floats:
        """(starts, directions, directions) along the basis."""
        marginal, joint = self.marginal, self.marginal.integrator.joint
        step = max(1, 2 * BLOCK // (joint.rows + joint.symbolic.work))
        with marginal.numeric_context():
            if self._working is None:
                trusted = not self.basis[~free_coefficients(joint, marginal.coordinates.space)].any()
                trusted = trusted and marginal.trusts_working_model(theta[0])
                self._working = [marginal.working_model(theta[0])] if trusted else []
            parts = [theta[start : start + step] for start in range(0, len(theta), step)]
            matrices = [self._by_working_model(part) if self._working else self._by_rows(part) for part in parts]
            return np.asarray(self.basis.T @ np.concatenate(matrices) @ self.basis)

    def _by_rows(self, theta: Floats) -> Floats:
        marginal, joint = self.marginal, self.marginal.integrator.joint
        tolerance = LOOSE * joint.rows  # the information is a sum over rows, which feels the mean of their errors
        mode = joint.mode(theta, marginal.predicted_mode(theta), tolerance)
        return (
            Expansion(joint, mode, marginal.coordinates.terms, np.asarray(self.basis.any(axis=1))).information().matrix
        )

    def _by_working_model(self, theta: Floats) -> Floats:
        models, matrices = self._working or [], []
        for point in theta:
            if not (model := next((one for one in models if one.reaches(point)), None)):
                model = self.marginal.working_model(point)
                models[1:] = [model]
            matrices.append(model.information(point))
        return np.array(matrices)
