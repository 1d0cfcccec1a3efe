"""The protocol of an integrator. The marginal likelihood, the fit and the samplers know integrators only by it."""

import sys
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.joint_density import LOOSE, JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm
from truetalent.mixed.smoothing import Smoothing

Locate = Callable[[Floats], Mode]  # the current integrator's mode at one vector of parameters, warm-started


class Information(NamedTuple):
    """Each has a leading axis of starts."""

    matrix: Floats  # a cheap stand-in for minus the Hessian of the log-likelihood
    tangent: Floats  # (parameters, latents): the derivatives of the latents' centre
    misfit: Floats  # the gradient's share from the size of the residuals or effects; 0 where that is not known


class Gradient(NamedTuple):
    value: Floats
    gradient: Floats
    information: Callable[[], Information]  # only worked out if called, since finite differences do without


class LatentMoments(NamedTuple):
    """The latents given the rows, at one start."""

    mean: Floats
    tangent: Floats
    precision: Floats  # as the entries of the joint density's factor
    skew: Floats
    kurtosis: Floats  # in excess of a normal's


class Adaptation(NamedTuple):
    """How a maximisation alternates with fitting the smoothing to the effects."""

    rounds: int = 0
    steps: int = 0  # of Newton's method, in each round
    last_steps: int = 300  # after the rounds, if they did not converge
    local: bool = False  # whether the smoothed density holds only near where it was made


class Accuracy(NamedTuple):
    correction: float = 0.0  # what the model as written adds to the value that was maximised
    reliable: bool = True  # whether an optimum here can be taken for the model's


class Integrator(Protocol):
    """A subclass must define `name`, `offer`, `value`, `gradient` and `moments`. The rest have defaults."""

    name: ClassVar[str]  # the public `fit.integration`, which is shown and saved
    smooths: ClassVar[bool] = False  # whether it is for integrands with kinks or limits, which it smooths
    adaptation: ClassVar[Adaptation] = Adaptation()
    tolerance: ClassVar[float] = 2e-5  # the gain in log-likelihood that is lost in the error of the integral
    difference_step: ClassVar[float] = 2e-4  # in standard errors, over which the gradient gives the Hessian
    relative_error: ClassVar[float] = 0.0  # of that Hessian, where it is more than rounding
    exact_gradient: ClassVar[bool] = True  # whether the gradient is that of the value, to the last digits
    mode_tolerance: ClassVar[float] = LOOSE  # that a value needs
    stays_near: ClassVar[bool] = False  # whether, as a replacement, its optima lie close by those found before
    max_starts: ClassVar[int] = sys.maxsize  # in one call
    max_error: ClassVar[float] = 0.01  # up to which the log-likelihood passes for exact

    joint: JointDensity  # what it integrates: the model's own density, or a smoothed one
    error: float = np.inf  # in the log-likelihood, as last measured; infinite if it cannot measure that

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        """An integrator for `smoothing.exact`, if this kind suits it and the user's `integrate`."""

    def locate(self, theta: Floats, guess: Floats, tolerance: float) -> Mode:
        """Where to centre the integral, at each of (starts, parameters)."""
        return self.joint.mode(theta, guess, tolerance)

    def value(self, mode: Mode) -> Floats:
        """The marginal log-likelihood; -inf where there is none."""

    def gradient(self, mode: Mode, terms: list[LatentTerm]) -> Gradient:
        """By the coefficients of `terms`, which are the joint density's with any collinear columns rotated."""

    def moments(self, mode: Mode) -> LatentMoments: ...

    def has_information(self) -> bool:
        """Whether its information is near enough to the Hessian to step by."""
        return self.joint.has_gauss_newton

    def is_nearly_normal(self, theta: Floats, locate: Locate) -> bool:
        """Whether it is Laplace's method, on rows that are as good as quadratic wherever the latents may be."""
        return False

    def replacement(self, theta: Floats, locate: Locate) -> "Integrator | None":
        """One of another kind, if this one proves too rough at its first optimum."""
        return None

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        """A finer one, such as with more nodes, if that changes the value at this optimum."""
        return None

    def adapted(self, theta: Floats, locate: Locate) -> Self | None:
        """One whose smoothing suits the effects at theta, unless this one's does."""
        return None

    def holds_at(self, theta: Floats, locate: Locate) -> bool:
        """For a local adaptation, whether theta is within its reach."""
        return True

    def accuracy(self, theta: Floats, locate: Locate) -> Accuracy:
        return Accuracy()

    def notes(self) -> list[str]:
        """What the user should know of its error."""
        return []
