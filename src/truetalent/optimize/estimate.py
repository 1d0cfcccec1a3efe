"""The result of a maximisation as plain numbers: the optimum, its covariance factor, and each parameter's diagnosis."""

from dataclasses import dataclass
from typing import Literal

from truetalent.arrays import Floats

Diagnosis = Literal[
    "reference",  # held at 0, since the other levels and a constant cover it
    "limit",  # at an end of its natural range: an sd of 0, an infinite ballast
    "bound",  # at a bound that the model wrote
    "edge",  # the optimum is at the edge of the legal region
    "kink",  # a knot on a data value
    "unbounded",  # the fit improves for ever as it grows
    "moving",  # it had not come to rest when the search gave up
    "unidentified",  # other values fit equally well
]


@dataclass(frozen=True, eq=False)
class Estimate:
    theta: Floats  # the optimum; always finite and legal, so a parameter at a limit is only very near it
    reported: Floats  # the same with limits written exactly: 0, 1, inf
    log_density: float  # of the log-likelihood plus the log priors
    loglik: float
    converged: bool  # the verdict on the optimum; `diagnoses` is the verdict on its errors
    covariance_factor: Floats  # (parameters, directions): F, where the covariance of the estimates is F F'
    null_space: Floats  # (parameters, directions) along which the fit does not change: what varies with them is unknown
    diagnoses: dict[str, Diagnosis]  # by parameter; these have no trustworthy standard error
    rivals: Floats  # (rivals, parameters): other local optima, best first
    rival_logliks: Floats

    @property
    def at_top(self) -> bool:
        """Whether the parameters that have no diagnosis are at their best, as they are while another runs off."""
        return self.converged or "unbounded" in self.diagnoses.values()
