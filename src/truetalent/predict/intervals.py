"""The intervals of parameters and of one-number definitions that need no profile, and are the same as `predict`'s."""

from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.fitting.spreads import distributions_of
from truetalent.language.distributions.base import Argument
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import Node
from truetalent.model.dataset import Dataset
from truetalent.predict.estimates import definition_estimate, parameter_intervals
from truetalent.predict.linearisation import link_linear
from truetalent.predict.predictor import Predictor
from truetalent.predict.unknowns import NormalApproximation

_SHARP = 0.05  # a spread's error, as a share of its distance from a limit, under which its log is as good as normal


class StudentIntervals:
    """Student's t on the scale of the link. It serves a regular optimum of a model that is linear through its links."""

    def __init__(self, predictor: Predictor, fit: NormalApproximation) -> None:
        self.predictor, self.fit, self.layout, self.spreads = predictor, fit, fit.layout, fit.uncertainty.spreads
        self._parameters: dict[float, Floats] = {}

    @cached_property
    def _regular(self) -> bool:
        model, estimate, places = self.fit.model, self.fit.estimate, self.layout.places
        doubted = any(why != "reference" and not self.spreads[places[name]] for name, why in estimate.diagnoses.items())
        if doubted or model.priors or model.bounds or len(estimate.rivals) or not estimate.converged:
            return False
        arguments = [a for distribution in distributions_of(model) for a in distribution.arguments()]
        return link_linear(arguments, {self.layout.owner(self.layout.names[i]) for i in np.flatnonzero(self.spreads)})

    @cached_property
    def _sharp(self) -> Bools:
        uncertainty = self.fit.uncertainty
        room = np.minimum(uncertainty.centre - uncertainty.low, uncertainty.high - uncertainty.centre)
        errors = np.hypot.reduce(uncertainty.covariance_factor, axis=1, initial=0)
        rivalled = len(uncertainty.rivals) and len(self.fit.estimate.rivals)  # a step's other places are no optima
        alone = not (self.fit.model.bounds or rivalled)
        return np.asarray((errors < _SHARP * np.where(np.isfinite(room), room, 1)) & alone)

    def interval(self, name: str, level: float) -> tuple[float, float] | None:
        """None where only a profile will do."""
        low, high = self._of_parameter(name, level) if name in self.layout.places else self._of_definition(name, level)
        return None if np.isnan(low + high) else (float(low), float(high))

    def _of_parameter(self, name: str, level: float) -> Floats:
        if level not in self._parameters:
            ends = parameter_intervals(self.fit, slice(0, len(self.spreads)), level)
            self._parameters[level] = np.where(np.where(self.spreads, self._sharp, self._regular), ends, np.nan)
        return self._parameters[level][:, self.layout.places[name]]

    def serves(self, node: Node) -> bool:
        """Whether this expression of parameters needs no profile."""
        linear = link_linear([Argument("expression", node, self.predictor.range_of(node), Role.PREDICTION)], ())
        trusted = not (self.layout.mask([node]) & self.spreads).any() and definition_estimate(self.fit, node)[1] > 0
        return self._regular and linear and trusted

    def _of_definition(self, name: str, level: float) -> Floats:
        if not self.serves(node := self.fit.model.definitions[name]):
            return np.full(2, np.nan)
        return np.asarray(self.predictor.mean(Dataset({}, {}, np.ones(1, np.intp)), node, level).columns[1:, 0])
