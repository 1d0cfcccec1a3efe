"""Laplace's method plus its error as measured at one point, with that error's slope: a tilt.

With very many levels, an error that is tiny at each can move an sd by 1%, and that by a standard error. The error is
then all but linear wherever the data allow the parameters to be, so a measurement or two do for a whole fit.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.coordinates import UnconstrainedCoordinates
from truetalent.mixed.integrators.base import Accuracy, Gradient, LatentMoments, Locate
from truetalent.mixed.integrators.bias import Remainder, is_near, sd_information
from truetalent.mixed.integrators.collapsed import Collapsed, CollapsedMode
from truetalent.mixed.integrators.laplace import Laplace
from truetalent.mixed.integrators.levels import Correction, LevelSums
from truetalent.mixed.integrators.split_moments import moments_of
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm
from truetalent.mixed.smoothing import Smoothing
from truetalent.optimize.space import space_of

# In standard errors, and together a negligible bias: what a tilt may miss where it is measured, and how far its slope
# may have gone wrong on the way to the optimum before it is measured again.
_MAX_LEFT, _MAX_DRIFT = 0.1, 0.05
_LEAST_RELIABILITY = 1e-6  # far above the rounding in a level's error


class Tilt(NamedTuple):
    """An error that is linear in the variances and the coefficients near `origin`, and levels off far from it.

    The likelihood is flat towards an sd of 0, so a tilt that went on rising would make an optimum of its own there.
    """

    coordinates: UnconstrainedCoordinates
    origin: Floats
    error: float
    slope: Floats  # in unconstrained coordinates
    powers: Floats  # 2 for an sd, and otherwise 1
    reach: float  # the most by which the error changes
    trusted: float  # the change within which the slope still holds

    def holds_at(self, theta: Floats) -> bool:
        return is_near(theta, self.origin) and not abs(self.at(theta[None])[0][0] - self.error) > self.trusted

    def at(self, theta: Floats) -> tuple[Floats, Floats]:
        """Its value and gradient at each of (starts, parameters)."""
        transformed, steps = self.coordinates.transformed, self.coordinates.difference(self.origin, theta)
        growth = np.exp(self.powers * np.where(transformed, steps, 0))
        bounded = np.tanh((growth - 1) / self.powers)
        share = np.tanh(np.where(transformed, bounded, steps) @ self.slope / self.reach)
        by_step = self.slope * growth * (1 - bounded**2) * (1 - share**2)[:, None]
        return self.error + self.reach * share, by_step / self.coordinates.units(theta)


@dataclass(frozen=True, eq=False)
class TiltedMode(Mode):
    theta: Floats


class TiltedLaplace(Laplace):
    """It has no tilt until it is first refined, so a saved fit measures its own again."""

    name, stays_near = "corrected laplace", True

    def __init__(self, joint: JointDensity, tilt: Tilt | None = None, bias: float = 0.0) -> None:
        super().__init__(joint)
        self.tilt, self.remainder = tilt, Remainder(0.0, bias)

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        return cls(smoothing.exact)

    @classmethod
    def if_enough(cls, plain: Collapsed, mode: CollapsedMode, found: Remainder, better: Collapsed) -> Self | None:
        """From what `plain.uncorrected` gave at this mode, if a tilt leaves little of that bias.

        It takes normal effects in a linear predictor: a straight tilt would bend a nonlinear model's flat ridges.
        """
        joint = plain.joint
        linear = all(term.predictors.linear_offsets for term in joint.terms)
        if not (linear and joint.latents.normal and joint.standard.all() and np.isfinite(found.bias)):
            return None
        left = max(_shortfalls(plain.whole().sums(mode)))
        return cls._measured(plain, mode, found, better) if left <= _MAX_LEFT else None

    @classmethod
    def _measured(cls, plain: Collapsed, mode: CollapsedMode, found: Remainder, better: Collapsed) -> Self:
        joint, theta, sums = plain.joint, mode.theta[0], plain.whole().sums(mode)
        coordinates = UnconstrainedCoordinates(space_of(joint.latents.problem), joint.terms)
        before, after = (one.gradient(mode, coordinates.terms).gradient[0] for one in (plain, better))
        slope, powers = (after - before) * coordinates.units(theta), np.where(joint.latents.sd_parameters, 2.0, 1.0)
        reach = 1 + 4 * sum(one.size for one in sums)  # four times the error is its greatest slope by a log sd
        bend, missed = _shortfalls(sums)
        # For each standard error moved, the error changes by the bias, and its slope by the bend.
        trusted = _MAX_DRIFT * found.bias / max(bend, 1e-12)
        return cls(joint, Tilt(coordinates, theta, found.loglik, slope, powers, reach, trusted), max(bend, missed))

    def locate(self, theta: Floats, guess: Floats, tolerance: float) -> TiltedMode:
        return TiltedMode(**vars(super().locate(theta, guess, tolerance)), theta=theta.copy())

    def value(self, mode: Mode) -> Floats:
        assert isinstance(mode, TiltedMode)
        value = super().value(mode) + (self.tilt.at(mode.theta)[0] if self.tilt else 0)
        return np.where(np.isfinite(value), value, -np.inf)

    def gradient(self, mode: Mode, terms: list[LatentTerm]) -> Gradient:
        assert isinstance(mode, TiltedMode)
        own = super().gradient(mode, terms)
        return own._replace(gradient=own.gradient + self.tilt.at(mode.theta)[1]) if self.tilt else own

    def moments(self, mode: Mode) -> LatentMoments:
        """Each level's own, since a skew that biases the sd also parts the levels' means from their modes."""
        assert isinstance(mode, TiltedMode)
        tangent = super().moments(mode).tangent
        plain, centre = Collapsed.without_groups(self.joint, mode.theta[0], mode)
        return moments_of(centre.section, plain.whole().sums(centre))._replace(tangent=tangent)

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        if self.tilt and self.tilt.holds_at(theta):
            return None
        plain, mode = Collapsed.without_groups(self.joint, theta, locate(theta))
        if mode.value[0] == -np.inf:
            self.remainder = Remainder(0.0, np.inf)
            return None
        return self._measured(plain, mode, *plain.uncorrected(mode))

    def accuracy(self, theta: Floats, locate: Locate) -> Accuracy:
        return self.remainder.accuracy()

    def notes(self) -> list[str]:
        return self.remainder.notes()


def _shortfalls(sums: list[LevelSums]) -> tuple[float, float]:
    """What a tilt misses: the error's share of the likelihood's curvature, and some standard errors of bias.

    An error e that grows as the sd's fourth power has a curvature in the log sd of 16 e, of which the tilt has 8 e.
    The share is also how far, in standard errors, that moves the end of a 95% interval.

    Each level was measured with the other effects held. A row's error goes as the square of its predictor's variance,
    so another effect adds twice its share of that variance, which grows only as the square of each sd. A second level
    of the same effect in a row adds as much again as the first.
    """
    variances, shift = [1 / one.precision for one in sums], Correction(sums[0].section, sums).shift
    errors = [one.size + np.sum(shift[one.levels.span] ** 2) / 2 for one in sums]
    bend = max(8 * error / sd_information(own) for error, own in zip(errors, variances, strict=True))
    # With no floor under the information, since an sd of 0 is as much biased as a small one.
    reliabilities = [np.clip(1 - own, _LEAST_RELIABILITY, 1) for own in variances]
    degrees = np.array([own.sum() for own in reliabilities])  # of freedom, which give the shares
    sizes = np.array([one.size for one in sums])
    shared = 2 * np.outer(sizes / degrees, degrees)
    np.fill_diagonal(shared, 2 * sizes * [max(map(len, one.levels.moves)) - 1 for one in sums])
    missed = np.where(sizes[:, None] >= sizes, shared, shared.T).sum(axis=1)  # each pair's, from its larger error
    return float(bend), float(np.max(2 * missed / np.sqrt([2 * own @ own for own in reliabilities])))
