"""The working linear model at a mode, on which the sds of effects with few levels are varied with no pass over rows.

It takes the rows' log density for quadratic about the mode, as performance iteration does (Gu, 1992). With u those
effects in units of their sds there, d the change in the coefficients, and any other effects integrated out, that is
a'd + r'u - d'Ad / 2 - d'Cu - u'Ku / 2. Multiplying the sds by D makes the precision of their latents I + DKD.
"""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.mixed.integrators.laplace import Expansion
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.model.objective import Derivatives, Objective, change_basis
from truetalent.numerics.symmetric import absolute_eigenvalues
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace

MANY_ROWS = 5_000  # from which passes over them cost far more than the working model does
_MAX_ROUNDS, _MAX_STEPS = 6, 12
_SETTLED = 0.5  # a round that gains less hardly changes the rows' weights
_TOLERANCE = 1e-5  # of the sds within a round
_NEAR = 0.1  # for each row, a squared step to the mode that the working model is trusted to take
_CLOSE = 0.1  # the same in all, once that trust has been misplaced
_KEPT = 0.5  # the share of its promise that a round must keep
_DOWN, _UP = 5.0, 1.5  # in logs, how far one round may move an sd
_LEAST_EDF = 1e-5  # that a round leaves to an sd, so that its information keeps some digits
_ROUNDING = 1e-12  # in K
_MAX_GROWTH = 1e3  # of an sd, whose square multiplies the rounding in K
_SCANNED, _SCANNED_PAST = 48, 300.0  # values of a variance; and how far they go past what the rows can tell
_RIVAL, _VALLEY = 2.0, 0.005  # how far down a peak may be and still be tried; and the least dip that parts two
# Between these, a log sd's curvature is a small difference of large terms, and the working model's error would show.
_LOST, _CLEAR = 1e-3, 2.0
_COLLINEAR = 1e-11  # an eigenvalue of the coefficients' scaled information, along which they are left alone


class Start(NamedTuple):
    theta: Floats
    z: Floats


class _Round(NamedTuple):
    start: Start
    value: float  # Laplace's, as if the start were at its mode
    proposal: Start
    promise: float


def _covariance(mode: Mode, latents: Ints) -> Floats:
    """That of some latents, at one start."""
    units = np.zeros((1, len(latents), mode.z.shape[1]))
    units[0, np.arange(len(latents)), latents] = 1
    (white,) = mode.factor.whiten(units)
    return np.asarray(white @ white.T)


def _sd_curvature(members: Floats, z: Floats, covariance: Floats, following: Floats) -> Floats:
    """Minus the Hessian by the log sds. `following` is the latents' covariance with any coefficients that follow."""
    pairs = members @ (2 * covariance**2 + 4 * following * z * z[:, None]) @ members.T
    return np.asarray(2 * np.diag(members @ (z * z + np.diagonal(covariance))) - pairs)


def has_working_model(joint: JointDensity, space: ParameterSpace) -> bool:
    """Whether there are small effects, and their sds move by ratios."""
    sds, positive = joint.latents.small_effects.sds, (space.low == 0) & (space.high == np.inf)
    return bool(len(sds) and positive[sds].all() and not joint.symbolic.iterative)


def free_coefficients(joint: JointDensity, space: ParameterSpace) -> Bools:
    """Those with no range or bound to leave."""
    return np.asarray(joint.linear_parameters & np.isinf(space.box).all(axis=0))


class WorkingCurvature:
    """Minus the working model's Hessian at a mode, with the sds in logs. It is to be trusted among the `known`."""

    def __init__(self, joint: JointDensity, space: ParameterSpace, mode: Mode) -> None:
        self._latents, self._sds, self._members = joint.latents.small_effects
        self._free = free_coefficients(joint, space)
        self._z, covariance = (mode.z + mode.step)[0, self._latents], _covariance(mode, self._latents)
        self._among_sds = _sd_curvature(self._members, self._z, covariance, covariance)
        self.known, own = self._free.copy(), np.abs(np.diagonal(self._among_sds))
        self.known[self._sds] = (own > _CLEAR) | (own < _LOST)

    def put_in(self, information: Floats, tangent: Floats) -> Floats:
        """The information is already right among the coefficients."""
        matrix, free, sds = information.copy(), self._free, self._sds
        matrix[np.ix_(sds, sds)] = self._among_sds
        matrix[np.ix_(free, sds)] = -2 * (tangent[np.ix_(free, self._latents)] * self._z) @ self._members.T
        matrix[np.ix_(sds, free)] = matrix[np.ix_(free, sds)].T
        return matrix


class WorkingModel(Objective):
    """Its log-likelihood is of the logs of D, with the `free` coefficients profiled out, and is 0 where it is made."""

    def __init__(
        self, joint: JointDensity, theta: Floats, mode: Mode, slope: Floats, known: tuple[Floats, Floats], free: Bools
    ) -> None:
        """`slope` is the gradient by the parameters, and `known` their information and the latents' tangent."""
        self.theta, self.free, self.mode, (information, self.tangent) = theta, free, mode, known
        self.latents, self.sds, self.members = joint.latents.small_effects
        self.mean, self.precision = (mode.z + mode.step)[0], np.linalg.inv(_covariance(mode, self.latents))
        self.k, own = self.precision - np.eye(len(self.latents)), self.tangent[:, self.latents]
        self.c = -own @ self.precision
        self.own = information - self.c @ own.T  # A
        r, c = self.precision @ self.mean[self.latents], self.c[free]
        a = (slope - own @ r)[free]
        sizes = np.sqrt(np.abs(np.diagonal(self.own)[free])) + 1e-150
        scaled = self.own[np.ix_(free, free)] / sizes / sizes[:, None]
        inverse = np.linalg.pinv(np.nan_to_num(scaled), _COLLINEAR, hermitian=True) / sizes / sizes[:, None]
        self._shift, self._response = inverse @ a, inverse @ c  # d = shift - response u
        self._k, self._r = self.k - c.T @ self._response, r - c.T @ self._shift
        self._constant = (a @ self._shift - r @ self.mean[self.latents] + np.linalg.slogdet(self.precision)[1]) / 2

    def _scaled(self, logs: Floats, matrix: Floats) -> tuple[Floats, Floats]:
        """D, and I + D matrix D."""
        ratios = np.exp(logs @ self.members)
        return ratios, matrix * ratios * ratios[:, None] + np.eye(len(ratios))

    def reaches(self, theta: Floats) -> bool:
        """Whether theta differs only in its sds, and none has grown so much that K has too few digits."""
        others = np.delete(theta == self.theta, self.sds)
        return bool(others.all() and np.all(theta[self.sds] < _MAX_GROWTH * self.theta[self.sds]))

    def information(self, theta: Floats) -> Floats:
        """That of the coefficients, at the sds of theta. Its other entries mean nothing."""
        ratios, precision = self._scaled(np.log(theta[self.sds] / self.theta[self.sds]), self.k)
        return np.asarray(self.own - self.c * ratios @ np.linalg.solve(precision, (self.c * ratios).T))

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        """For one start."""
        (ratios, precision), (_, profiled) = self._scaled(theta[0], self.k), self._scaled(theta[0], self._k)
        (covariance, following), (sign, logdet) = np.linalg.inv([precision, profiled]), np.linalg.slogdet(precision)
        z = following @ (ratios * self._r)
        value = self._constant + (z @ (ratios * self._r) - logdet) / 2 if sign > 0 else -np.inf
        gradient = self.members @ (z * z + np.diagonal(covariance) - 1)
        curvature = _sd_curvature(self.members, z, covariance, following)
        # Far above its best, a log sd's likelihood is all but straight.
        definite = absolute_eigenvalues(curvature) + np.diag(np.abs(gradient)) / 2
        return change_basis(Derivatives(*(np.array([x]) for x in (value, gradient, curvature, definite))), basis)

    def maximum(self) -> tuple[Start, float]:
        """With what it gains."""
        ends, never = np.full(len(self.sds), np.inf), np.zeros(len(self.sds), bool)
        least = np.log(_LEAST_EDF / (self.members @ np.abs(np.diagonal(self.k)))) / 2
        box = least.clip(-_DOWN, 0), np.full(len(ends), _UP)
        space = ParameterSpace(-ends, ends, *box, np.ones(len(ends)), never, never)
        (logs,), (gain,), _ = maximise(self, space, np.zeros((1, len(ends))), None, _TOLERANCE, _MAX_STEPS)
        ratios, profiled = self._scaled(logs, self._k)
        own, theta = np.linalg.solve(profiled, ratios * self._r), self.theta.copy()
        step = self._shift - self._response @ (ratios * own)
        theta[self.free] += step
        theta[self.sds] *= np.exp(logs)
        z, pull = self.mean + step @ self.tangent[self.free], np.zeros(len(self.mean))
        pull[self.latents] = self.precision @ (ratios * own - z[self.latents])
        z += self.mode.factor.solve(pull[None, None])[0, 0]
        z[self.latents] = own
        return Start(theta, z), float(gain)

    def other_peaks(self) -> Floats:
        """Its theta, with each sd in turn at any other peak along its axis that is nearly as high, or higher."""
        theta, starts = self.theta, []
        covariance, following = np.linalg.inv([self.precision, self._k + np.eye(len(self._k))])
        z = following @ self._r
        for place, own in zip(self.sds, self.members > 0, strict=True):
            (variances, _), (freed, axes) = (np.linalg.eigh(x[np.ix_(own, own)]) for x in (covariance, following))
            # Each eigenvector's information, and the precision of its prior, as multiples of the prior's at theta.
            information = np.maximum(1 / variances - 1, 0)
            precisions = np.geomspace(
                _SCANNED_PAST * information.max() + 1,
                min(np.median(information) / _SCANNED_PAST, 1) + _ROUNDING,
                _SCANNED,
            )[:, None]
            falls = np.log1p(information / precisions) + np.log(variances)
            falls += (z[own] @ axes) ** 2 * (precisions - 1) / (1 + freed * (precisions - 1))
            values = -falls.sum(axis=1) / 2
            rising = np.diff(values, prepend=-np.inf, append=np.inf) > 0
            for peak in np.flatnonzero(rising[:-1] & ~rising[1:] & (values > -_RIVAL)):
                ends = sorted([peak, np.abs(np.log(precisions)).argmin()])
                parted = np.min(values[ends[0] + 1 : ends[1]], initial=0) < min(values[peak], 0) - _VALLEY
                if (parted or values[peak] > _VALLEY) and information.max() > _ROUNDING:
                    starts.append(np.where(np.arange(len(theta)) == place, theta / np.sqrt(precisions[peak]), theta))
        return np.reshape(starts, (len(starts), len(theta)))


def _round(joint: JointDensity, start: Start, free: Bools, tolerance: float) -> _Round | None:
    """None where the mode or the working model has no maximum."""
    mode = joint.mode(start.theta[None], start.z[None], tolerance)
    if not mode.value[0] > -np.inf:
        return None
    expansion = Expansion(joint, mode, joint.terms, free)
    ((by_theta,), (by_z,)), ((information,), (tangent,), _) = expansion.scores(), expansion.information()
    slope, to_mode = by_theta + tangent @ by_z, by_z @ mode.step[0] / 2
    try:
        proposal, gain = WorkingModel(joint, start.theta, mode, slope, (information, tangent), free).maximum()
    except np.linalg.LinAlgError:
        return None
    if not (gain > -_TOLERANCE and np.isfinite(gain + proposal.theta.sum() + proposal.z.sum())):
        return None
    value = mode.value[0] - to_mode - mode.factor.logdet[0] / 2
    return _Round(Start(start.theta, mode.z[0]), float(value), proposal, gain + to_mode)


def working_start(joint: JointDensity, space: ParameterSpace, theta: Floats) -> Start:
    """Maximise one working model after another, until they agree.

    Each is at first made one step short of its mode. If one then leads astray, as a few rows far out can make it, the
    modes are found properly; and if that fails too, the last start that kept its promise is given.
    """
    free, kept = free_coefficients(joint, space), Start(theta, np.zeros(joint.size))
    for tolerance in (_NEAR * joint.rows, _CLOSE):
        start, least = kept, -np.inf
        for _ in range(_MAX_ROUNDS):
            found = _round(joint, start, free, tolerance)
            if not found or found.value < least:
                break
            kept, least = found.start, found.value + _KEPT * found.promise
            start = found.proposal._replace(theta=np.clip(found.proposal.theta, *space.box))
            if found.promise < _SETTLED:
                return start
    return kept
