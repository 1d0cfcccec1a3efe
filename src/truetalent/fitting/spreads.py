"""Which parameters are spreads, and the restricted likelihood (REML) that is theirs once the rest are integrated out.

A spread sets how far outcomes or effects vary, and no mean: an sd, a shape, a ballast, a correlation, a half-life. The
other parameters are locations. With I their information given the spreads, the restricted log-likelihood is the usual
one less log det I / 2 (Cox and Reid, 1987). For a linear normal model that is REML exactly.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.context import FitContext
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.roles import SD_POWERS, Role
from truetalent.language.graph import Node
from truetalent.language.model import Model
from truetalent.model.layout import Layout
from truetalent.model.objective import Derivatives, Objective, TermSum, change_basis
from truetalent.numerics.symmetric import absolute_eigenvalues
from truetalent.optimize.estimate import Estimate

_OF_OUTCOMES = frozenset([*SD_POWERS, Role.MIXING_PRECISION])  # the roles that are spreads
_OF_EFFECTS = _OF_OUTCOMES | {Role.MAGNITUDE, Role.CORRELATION, Role.HALF_LIFE}
_STEP = 0.1  # in standard errors, over which log det I is differenced
_WITHIN_REACH = 3.0  # standard errors of a spread, over which the locations' information must stay positive
_AGREES = 0.1  # how near the curvature must be to the estimates' own precision, which at a kink it is not
_DEPENDENT = 1e-9  # a singular value, among rows of length 1, that is only rounding
_MAX_CROSSED = 10  # spreads, past which there are too many pairs to difference
_MAX_ENTRIES = 4_000_000  # of the information matrices that are held at once


def distributions_of(model: Model) -> list[Distribution]:
    """Those of its outcomes and of its effects."""
    return [line.distribution for line in model.likelihoods] + [line.distribution for line in model.effects]


def arguments_in(lines: Iterable[Distribution], roles: Collection[Role], among: bool = True) -> list[Node]:
    """The arguments whose role is among these, or else is not."""
    return [a.node for line in lines for a in line.arguments() if (a.role in roles) == among]


def spread_parameters(model: Model, layout: Layout, centred: Iterable[Distribution] | None = None) -> Bools:
    """`centred` are the likelihoods with each effect at its centre, which tell that s in s*z[g] is a spread too."""
    outcomes, effects = ([line.distribution for line in lines] for lines in (model.likelihoods, model.effects))
    means = arguments_in(centred or outcomes, _OF_OUTCOMES, among=False)
    if centred is None:
        means += arguments_in(effects, _OF_EFFECTS, among=False)
    return layout.mask(arguments_in([*outcomes, *effects], list(Role))) & ~layout.mask(means)


def location_factor(covariance_factor: Floats, spreads: Bools) -> Floats:
    """A factor of the parameters' covariance with the spreads held."""
    rows = covariance_factor[spreads & covariance_factor.any(axis=1)]
    if not len(rows):
        return covariance_factor
    _, sizes, axes = np.linalg.svd(rows / np.hypot.reduce(rows, axis=1)[:, None])
    return np.where(spreads[:, None], 0.0, covariance_factor @ axes[np.count_nonzero(sizes > _DEPENDENT) :].T)


def _parts(theta: Floats) -> list[Floats]:
    """As many starts at a time as their information matrices have room for."""
    step = max(1, _MAX_ENTRIES // theta.shape[1] ** 2)
    return [theta[first : first + step] for first in range(0, len(theta), step)]


def _root(information: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(absolute_eigenvalues(np.nan_to_num(information)))
    return np.asarray((axes * np.sqrt(np.maximum(sizes, _DEPENDENT**2))) @ axes.T)


class RestrictedAdjustment(Objective):
    """-log det I / 2, as a function of the spreads alone: the locations stay at their estimates.

    Its derivatives are by the spreads at `places`, from central differences along the uncorrelated directions of their
    errors. So they take two more evaluations of the likelihood for each, and if `crossed`, one for each pair.
    """

    def __init__(
        self, context: FitContext, estimate: Estimate, spreads: Bools, places: Ints, crossed: bool = False
    ) -> None:
        self.context, self.estimate, self.spreads, self.places = context, estimate, spreads, places
        if context.marginal:
            context.marginal.alone = False
        self.basis = location_factor(estimate.covariance_factor, spreads)
        self._pairs = np.triu_indices(len(places) if crossed and len(places) <= _MAX_CROSSED else 0, 1)
        self._last: tuple[Floats, Derivatives] | None = None

    @cached_property
    def _information(self) -> Callable[[Floats], Floats]:
        """Gauss-Newton's where there are normal effects or the estimate is on a kink, and otherwise the curvature."""
        objective, marginal, basis = self.context.objective, self.context.marginal, self.basis

        def along(objective: Objective, points: Floats) -> Derivatives:
            return objective.derivatives(points, np.broadcast_to(basis, (len(points), *basis.shape)))

        if linear := self.context.linear:
            return lambda points: basis.T @ linear.information(points) @ basis
        if marginal and marginal.integrator.joint.has_gauss_newton:
            from truetalent.mixed.information import LaplaceInformation

            laplace = LaplaceInformation(marginal, basis)
            of_priors = along(TermSum(self.context.problem.priors), self.estimate.theta[None]).gauss_newton
            return lambda points: laplace.at(points) + of_priors
        (curvature,) = along(objective, self.estimate.theta[None]).curvature
        if marginal or np.allclose(curvature, np.eye(len(curvature)), atol=_AGREES):
            return lambda points: along(objective, points).curvature
        return lambda points: along(objective, points).gauss_newton

    @cached_property
    def _unsteady(self) -> Floats:
        """The projection on the directions whose curvature turns negative as a spread moves; empty if none does.

        Such a direction is a ridge, as where extra zeros trade off with a shape. With the locations held, its
        curvature measures their distance from the ridge, and -log det I has a pole where that passes through 0.
        """
        theta, steady = self.estimate.theta, np.eye(self.basis.shape[1])
        if not self.context.linear:
            steps = np.zeros((2 * len(self.places), len(theta)))
            steps[:, self.places] = _WITHIN_REACH / _STEP * np.vstack([self._steps.T, -self._steps.T])
            points = np.vstack([self.context.space.move(centre + 0 * steps, steps) for centre in self._centres()])
            points = np.clip(points, *self.context.space.box)
            with np.errstate(all="ignore"):
                matrices = [matrix for part in _parts(points) for matrix in self._information(part)]
            for matrix in matrices:
                if np.isfinite(matrix).all():
                    sizes, axes = np.linalg.eigh(steady.T @ matrix @ steady)
                    steady = steady @ axes[:, sizes >= 0]
        return np.asarray(np.eye(len(steady)) - steady @ steady.T) if steady.shape[1] < len(steady) else np.zeros(0)

    def _centres(self) -> list[Floats]:
        """The estimates; and as no few steps leave a limit, in a curved model the same with each spread off its own."""
        names, theta = self.context.problem.layout.names, self.estimate.theta
        resting = self.spreads & [self.estimate.diagnoses.get(name) == "limit" for name in names]
        if not (resting.any() and self.curved):
            return [theta]
        return [theta, np.where(resting, self.context.search.starts.default()[0], theta)]

    def information(self, theta: Floats) -> Floats:
        """I at each start's spreads, along `basis`. Along a ridge it stays as at the estimates, where it is 1."""
        matrices = self._information(np.where(self.spreads, theta, self.estimate.theta))
        if not self._unsteady.size:
            return matrices
        steady = np.eye(len(self._unsteady)) - self._unsteady
        return np.asarray(steady @ matrices @ steady + self._unsteady)

    def covariance_factors(self, theta: Floats) -> list[Floats]:
        """The locations' factor at each start's spreads: that at the estimates, stretched as I has changed."""
        parts = _parts(np.vstack([self.estimate.theta, theta]))
        first, *roots = (_root(matrix) for part in parts for matrix in self.information(part))
        return [self.basis @ np.linalg.solve(root, first).T for root in roots]

    @property
    def curved(self) -> bool:
        """Whether the slopes by the locations change smoothly with them."""
        structure = self.context.search.structure
        return not (structure.kinked or (structure.linear | self.spreads).all())

    def moved_to(self, theta: Floats, axes: Floats) -> "RestrictedAdjustment":
        """If it is curved, one about this optimum, where the spreads have errors along `axes`.

        The locations' errors nearly cancel in a prediction, but only with the slopes of the point where I was taken.
        """
        if not self.curved:
            return self
        before, after = map(_root, self._information(np.array([self.estimate.theta, theta])))
        factor = np.hstack([self.basis @ np.linalg.solve(after, before), axes])
        there = replace(self.estimate, theta=theta, covariance_factor=factor)
        return RestrictedAdjustment(self.context, there, self.spreads, self.places)

    def value(self, theta: Floats) -> Floats:
        if not self.basis.size:
            return np.zeros(len(theta))
        logdets = np.concatenate([np.linalg.slogdet(self.information(part))[1] for part in _parts(theta)] or [[]])
        return np.where(np.isfinite(logdets), -logdets / 2, -np.inf)

    @cached_property
    def _steps(self) -> Floats:
        """(places, directions), in the space's local units. A spread with no error, or a huge one, is given 1."""
        local = self.estimate.covariance_factor / self.context.space.units(self.estimate.theta)[0][:, None]
        errors = np.hypot.reduce(local[self.places], axis=1, initial=0)
        local = local[self.places] / np.maximum(errors, 1)[:, None]
        floor = np.where(errors > 0, 1e-4 * np.minimum(errors, 1) ** 2, 1)  # keeps spreads that trade off apart
        return np.asarray(_STEP * np.linalg.cholesky(local @ local.T + np.diag(floor)))

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        if self._last is None or not np.array_equal(self._last[0], theta):
            self._last = theta.copy(), self._differenced(theta)
        return change_basis(self._last[1], basis)

    def _differenced(self, theta: Floats) -> Derivatives:
        space, count, (starts, size) = self.context.space, len(self.places), theta.shape
        one, other = self._pairs
        steps, own = np.zeros((1 + 2 * count + len(one), 1, size)), self._steps.T
        steps[1:, 0, self.places] = np.vstack([own, -own, own[one] + own[other]])
        values = self.value(space.move(theta + 0 * steps, steps).reshape(-1, size)).reshape(-1, starts).T
        here, up, down, both = np.split(values, [1, 1 + count, 1 + 2 * count], axis=1)
        second = (up - 2 * here + down)[..., None] * np.eye(count)
        second[:, one, other] = second[:, other, one] = both - up[:, one] - up[:, other] + here
        first, second = (np.where(np.isfinite(x), x, 0) for x in ((up - down) / 2, second))
        undo = np.zeros((count, size))
        undo[:, self.places] = np.linalg.inv(self._steps)
        gradient, (units, bends) = first @ undo, space.units(theta)
        curvature = (gradient * bends)[..., None] * np.eye(size) - undo.T @ second @ undo
        curvature = curvature / units[:, None] / units[..., None]
        return Derivatives(here[:, 0], gradient / units, curvature, np.zeros(curvature.shape))
