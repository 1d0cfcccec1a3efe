"""The marginal likelihood as an objective, by any integrator, with warm-started modes and a quasi-Newton Hessian."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.mixed.conditioning import condition_effects
from truetalent.mixed.coordinates import UnconstrainedCoordinates
from truetalent.mixed.hessian import (
    SECANTS,
    Evaluation,
    finite_difference_curvature,
    quasi_newton_curvature,
    with_sd_curvatures,
)
from truetalent.mixed.integrators.base import Accuracy, Gradient, Integrator, LatentMoments
from truetalent.mixed.integrators.groups import Groups
from truetalent.mixed.joint_density import LOOSE, TIGHT, Mode
from truetalent.mixed.smoothing import Smoothing
from truetalent.mixed.working_model import (
    MANY_ROWS,
    WorkingCurvature,
    WorkingModel,
    free_coefficients,
    has_working_model,
)
from truetalent.model.objective import BLOCK, Derivatives, Objective
from truetalent.numerics.cholesky import threads_for
from truetalent.numerics.symmetric import absolute_eigenvalues, diagonal
from truetalent.optimize.space import space_of

_MAX_HISTORY = 24  # evaluations that are kept for warm starts and BFGS: the last three of each start in a batch
# In unconstrained coordinates, what is only rounding: as for the half-life of an effect with no spread.
_NEGLIGIBLE_INFORMATION, _NEGLIGIBLE_SLOPE = 1e-16, 1e-4
_INEXACT, _ROUGHEST = 1e-5, 1e-3  # a mode's tolerance for each squared standard error moved, and at most
_MAX_LOG_GROWTH = 3  # a spread that has grown by more would throw the same latents far off


class MarginalLikelihood(Objective):
    """Each search for a mode starts from the nearest one before, so the order of calls shows in the last digits."""

    def __init__(self, integrator: Integrator, smoothing: Smoothing) -> None:
        self.smoothing, self.exact, self.rows = smoothing, smoothing.exact, smoothing.exact.rows
        self._space = space_of(self.exact.latents.problem)
        self.integrator, self.coordinates = integrator, UnconstrainedCoordinates(self._space, integrator.joint.terms)
        self.relative_error = max(integrator.relative_error, 1e-12 if self.coordinates.rotation is None else 1e-16)
        self.evaluations: list[Evaluation] = []
        # Fisher's steps head for the likelihood's own top, so they overshoot once a prior or a restriction is added.
        self.alone = not self.exact.latents.problem.priors
        self._first_guess, self._loose = np.zeros(self.exact.size), LOOSE
        self._last: tuple[Floats, Mode] | None = None
        self._evaluated: tuple[Floats, Evaluation] | None = None  # the last batch, by its mode's latents

    @contextmanager
    def numeric_context(self) -> Iterator[None]:
        with np.errstate(all="ignore"), threads_for(self.exact.symbolic):
            yield

    def batches(self, theta: Floats) -> Iterator[Floats]:
        step = max(1, min(2 * BLOCK // (self.rows + self.exact.symbolic.work), self.integrator.max_starts))
        return (theta[start : start + step] for start in range(0, len(theta), step))

    def predicted_mode(self, theta: Floats) -> Floats:
        return self._predict(theta)[0]

    def _predict(self, theta: Floats) -> tuple[Floats, float]:
        """The nearest known mode, moved along its tangent; and the least squared move, in standard errors."""
        z, coordinates, points = np.zeros((len(theta), self.exact.size)), self.coordinates, self.evaluations[::-1]
        if not points:
            return z + self._first_guess, np.inf
        steps = coordinates.difference(np.array([point.theta for point in points])[:, None], theta)
        weights = np.array([np.diagonal(point.information) for point in points]) + coordinates.transformed
        distances = np.vecdot(steps * steps, weights[:, None])
        grown = (steps[..., coordinates.transformed] > _MAX_LOG_GROWTH).any(axis=2)
        distances[grown | ~np.isfinite(distances)] = np.inf
        nearest = np.where(distances.min(axis=0) < np.inf, distances.argmin(axis=0), -1)
        # A latent shrinks as its spread grows, but never past 0.
        steps = np.where(coordinates.transformed, -np.sign(steps) * np.expm1(-np.abs(steps)), steps)
        for i in set(nearest.tolist()) - {-1}:
            point = points[i]
            z[nearest == i] = point.z + (steps[i, nearest == i] * coordinates.units(point.theta)) @ point.tangent
        return z, float(distances.min())

    def _mode(self, theta: Floats, tolerance: float = LOOSE, stepping: bool = False) -> Mode:
        """A gradient allows for the step left to the mode. So while `stepping`, a long move needs only a rough one."""
        theta, tolerance = np.atleast_2d(theta), self._loose if tolerance == LOOSE else tolerance
        if self._last and np.array_equal(self._last[0], theta):
            if self._last[1].tolerance <= tolerance:
                return self._last[1]
            guess = self._last[1].z + self._last[1].step
        else:
            guess, moved = self._predict(theta)
            if stepping and self.integrator.exact_gradient:
                tolerance = max(tolerance, min(_INEXACT * moved, _ROUGHEST))
        self._last = None  # frees its factor before the next is made
        self._last = theta.copy(), self.integrator.locate(theta, guess, tolerance)
        return self._last[1]

    def value(self, theta: Floats) -> Floats:
        integrator = self.integrator
        with self.numeric_context():
            values = [integrator.value(self._mode(part, integrator.mode_tolerance)) for part in self.batches(theta)]
        return np.concatenate([np.zeros(0), *values])

    def _gradient(self, mode: Mode) -> Gradient:
        value, gradient, information = self.integrator.gradient(mode, self.coordinates.terms)
        legal = np.isfinite(value + gradient.sum(axis=1))
        return Gradient(np.where(legal, value, -np.inf), np.where(legal[:, None], gradient, np.nan), information)

    def _gradients(self, theta: Floats) -> Floats:
        return np.concatenate([self._gradient(self._mode(part, TIGHT)).gradient for part in self.batches(theta)])

    def _evaluate(self, theta: Floats, tolerance: float, stepping: bool = False) -> Evaluation:
        """The gradient and the information of one batch, in unconstrained coordinates. They are remembered."""
        mode, units = self._mode(theta, tolerance, stepping), self.coordinates.units(theta)
        if self._evaluated and self._evaluated[0] is mode.z:
            return self._evaluated[1]
        (value, gradient, informed), key = self._gradient(mode), mode.z
        z, (information, tangent, misfit) = mode.z + mode.step, informed()
        del mode, informed  # and with them the factor and the rows' derivatives
        information, gradient = information * units[:, None] * units[..., None], gradient * units
        felt = ~self.coordinates.transformed | (np.abs(diagonal(information)) > _NEGLIGIBLE_INFORMATION)
        information = np.array([absolute_eigenvalues(x) for x in information * felt[:, None] * felt[..., None]])
        gradient[~felt & (np.abs(gradient) < _NEGLIGIBLE_SLOPE)] = 0
        misfit = np.where(self.exact.latents.sd_parameters & (misfit * units > 0), misfit * units, np.nan)
        curvatures = with_sd_curvatures(gradient, information, misfit)
        batch = Evaluation(theta.copy(), value, z, tangent, gradient, information, *curvatures)
        legal = [point for point in batch.each() if point.value > -np.inf]
        self.evaluations = [*self.evaluations[-max(SECANTS, 2 * len(theta)) :], *legal][-_MAX_HISTORY:]
        self._evaluated = key, batch
        return batch

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        """The Hessian is by finite differences if `exact`, or if the integrator's information cannot be stepped by."""
        with self.numeric_context():
            parts = [self._unconstrained(part, exact) for part in self.batches(theta)]
            whole = parts[0] if len(parts) == 1 else Derivatives(*map(np.concatenate, zip(*parts, strict=True)))
            return self.coordinates.to_parameters(theta, whole, basis)

    def _unconstrained(self, theta: Floats, exact: bool) -> Derivatives:
        integrator, informed = self.integrator, self.integrator.has_information()
        if informed and not exact:
            earlier, here = self.evaluations, self._evaluate(theta, LOOSE, stepping=True)
            here = here if self.alone else here._replace(fisher=diagonal(here.curvature))
            curvatures = quasi_newton_curvature(self.coordinates, here, earlier)
            return Derivatives(here.value.copy(), here.gradient, *curvatures)
        known, working = np.zeros(theta.shape[1], bool), None
        if len(theta) == 1 and self.trusts_working_model(theta[0]):
            working = WorkingCurvature(self.exact, self._space, self._mode(theta))
            known = working.known
        here = self._evaluate(theta, LOOSE if known.all() else TIGHT)
        curvature, gauss_newton = here.information.copy(), here.information.copy()
        for i, point in enumerate(here.each()):
            if point.value > -np.inf:
                read = (
                    point._replace(information=working.put_in(point.information, point.tangent)) if working else point
                )
                curvature[i] = finite_difference_curvature(
                    self.coordinates, read, known, self._gradients, integrator.joint, integrator.difference_step
                )
                gauss_newton[i] = point.information if informed else absolute_eigenvalues(curvature[i])
        return Derivatives(here.value.copy(), here.gradient, curvature, gauss_newton)

    def trusts_working_model(self, theta: Floats) -> bool:
        """Whether it would save much, and at theta has the likelihood's own curvature to about a thousandth."""
        worth = self.rows > MANY_ROWS and has_working_model(self.exact, self._space)
        return worth and self.integrator.is_nearly_normal(theta, self._mode)

    def start_from(self, z: Floats) -> None:
        """Take a working model's mode for the first guess. A step left untaken matters less the more rows share it."""
        self._first_guess, self._loose = z, LOOSE * max(1, self.rows / self.exact.size)

    def working_model(self, theta: Floats) -> WorkingModel:
        """The one about the mode at theta, with its coefficients in unconstrained coordinates."""
        with self.numeric_context():
            (point,), free = self._evaluate(theta[None], LOOSE).each(), free_coefficients(self.exact, self._space)
            known = point.information, point.tangent
            return WorkingModel(self.exact, theta, self._mode(theta), point.gradient, known, free)

    def adopt(self, integrator: Integrator | None) -> bool:
        """Go on with this one, if there is one. The gradients seen so far then belong to another objective."""
        if integrator is None:
            return False
        if integrator.joint is not self.integrator.joint:
            self.coordinates = UnconstrainedCoordinates(self._space, integrator.joint.terms)
        self.integrator, self._last, self._evaluated, self._loose = integrator, None, None, LOOSE
        self.relative_error = max(self.relative_error, integrator.relative_error)
        self.evaluations = [point._replace(gradient=point.gradient * np.nan) for point in self.evaluations]
        return True

    def adapt(self, theta: Floats) -> bool:
        """Suit any smoothing to the effects at theta. True if it changed, so that the optimum has moved."""
        with self.numeric_context():
            return self.adopt(self.integrator.adapted(theta, self._mode))

    def prepare(self, theta: Floats) -> None:
        """Make the first smoothing, if none is made yet: for the effects' prior, and then for their mode under that."""
        if self.integrator.joint is self.exact and self.adapt(theta):
            self.adapt(theta)

    def replacement(self, theta: Floats) -> Integrator | None:
        with self.numeric_context():
            return self.integrator.replacement(theta, self._mode)

    def refine(self, theta: Floats) -> bool:
        """Make the integral as fine as it needs to be at theta. True if it changed."""
        with self.numeric_context():
            changed = self.adopt(self.integrator.refined(theta, self._mode))
        if changed:
            self.adapt(theta)
        return changed

    def settle(self, theta: Floats) -> None:
        """Bring the integrator to where a fit that ended at theta would have left it."""
        self.prepare(theta)
        for _ in range(self.integrator.adaptation.rounds if self.integrator.adaptation.local else 0):
            if not self.adapt(theta):
                break
        while self.refine(theta):
            pass

    def holds_at(self, theta: Floats) -> bool:
        with self.numeric_context():
            return self.integrator.holds_at(theta, self._mode)

    def accuracy(self, theta: Floats) -> Accuracy:
        with self.numeric_context():
            return self.integrator.accuracy(theta, self._mode)

    def tangent(self, theta: Floats) -> tuple[Floats, Floats]:
        """The latents' mode, and its derivatives (parameters, latents). Later searches for a mode start from these."""
        with self.numeric_context():
            (point,) = self._evaluate(theta[None], LOOSE).each()
        rotation = self.coordinates.rotation
        return point.z, point.tangent if rotation is None else rotation.T @ point.tangent

    def draw_effects(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """The effects as written, from their exact conditional at each start. Each row must have one group."""
        groups = Groups(self.integrator.joint)
        with self.numeric_context():
            z = np.concatenate([groups.draw(self._mode(part), rng) for part in self.batches(theta)])
        return self.exact.effects(theta, z)

    def moments(self, theta: Floats) -> LatentMoments:
        with self.numeric_context():
            return self.integrator.moments(self._mode(theta))

    def conditional_effects(self, theta: Floats) -> ConditionalEffects:
        with self.numeric_context():
            joint = self.integrator.joint
            return condition_effects(joint.latents, joint.edges, joint.symbolic.iterative, theta, self.moments(theta))
