"""The marginal likelihood as an objective, by Laplace's method or adaptive quadrature, with warm-started modes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language import functions as f
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.graph import LEVEL
from truetalent.mixed import laplace
from truetalent.mixed.adaptive_quadrature import (
    AdaptiveQuadrature,
    QuadratureRule,
    ScoreMoments,
    block_diagonal_kernel,
    hermite_product_rule,
)
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.mixed.conditioning import condition_effects
from truetalent.mixed.coordinates import UnconstrainedCoordinates
from truetalent.mixed.hessian import (
    Evaluation,
    absolute_eigenvalues,
    finite_difference_curvature,
    quasi_newton_curvature,
)
from truetalent.mixed.joint_density import LOOSE, TIGHT, JointDensity, Mode
from truetalent.mixed.laplace import LaplaceExpansion
from truetalent.mixed.latent_term import LatentTerm
from truetalent.mixed.latents import Latents
from truetalent.mixed.starts import VarianceStarts
from truetalent.model.objective import BLOCK, Derivatives, Objective
from truetalent.model.problem import Problem
from truetalent.model.term import Term
from truetalent.numerics.threads import one_blas_thread
from truetalent.optimize.estimate import Diagnosis
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.space import ParameterSpace, space_of

_HISTORY_LENGTH = 5
_NEGLIGIBLE_INFORMATION = 1e-16  # information about a parameter, in local coordinates
_HEAVY = 10_000_000  # numbers in the factor
_FEW = 100  # parameters
_MANY = 100_000  # rows and levels


class MarginalLikelihood:
    """`integrate` is "auto" or "laplace". Each search for the mode starts from the nearest one found before."""

    stability_tolerance = 1e-4  # the change in the log-likelihood below which more nodes are not worth having
    tolerance = 2e-5  # the gain below which a maximisation is lost in the error of the integral
    step = 2e-4  # of a standard error, over which the gradient is differenced
    smoothed = False  # whether it integrates a smoothed density in place of the exact one
    has_range_limits = False  # whether an effect could put an argument out of its range

    def __init__(self, problem: Problem, integrate: str = "auto", exact: JointDensity | None = None) -> None:
        """`exact` is the problem's joint density, where that has been built already."""
        self.exact = joint = exact or JointDensity(Latents(problem))
        self.size, self.rows = joint.size, joint.rows
        self.notes: list[str] = []
        self.unstable = False  # whether the most nodes allowed were too few
        self.smoothed_parameters: set[int] = set()  # the parameters whose kinks the effects smooth away
        self._space = space_of(problem)
        self._adopt(joint)
        self.relative_error = 1e-12 if self._coordinates.rotation is None else 1e-16
        self._starts = VarianceStarts(joint, self._coordinates.space)
        self._normal = all(group.normal for group in joint.latents.groups)
        # Gauss-Newton sees little of a density that is all in one argument.
        self._needs_exact_hessian = not self._normal or any(
            type(line) is LogDensity for line in joint.latents.distributions
        )
        self.separable = self._quadrature is not None
        counts = self._counts(self._quadrature) if self._quadrature and integrate == "auto" else None
        self._node_counts = counts or []
        self.accurate = True  # until quadrature proves too slow or unstable, or kinks are linearised
        if counts is not None and not self._node_counts:
            self.accurate = False
            self.notes.append(
                "Quadrature would be too slow here, so the effects are integrated out by Laplace's method."
            )
        self.nodes = self._node_counts[0] if self._node_counts else 1
        self.method = "exact" if joint.quadratic else "quadrature" if self._node_counts else "laplace"
        self._evaluations: list[Evaluation] = []
        self._last: tuple[Floats, float, Mode] | None = None

    def _adopt(self, joint: JointDensity) -> None:
        """Take this as the density to integrate."""
        kernel = block_diagonal_kernel(joint)
        self.joint, self._coordinates = joint, UnconstrainedCoordinates(self._space, joint.terms)
        self._quadrature = AdaptiveQuadrature(joint, kernel) if kernel else None

    def _counts(self, quadrature: AdaptiveQuadrature) -> list[int] | None:
        """The numbers of nodes to try; None where one is exact."""
        return None if self.joint.quadratic else quadrature.node_counts()

    @contextmanager
    def _numeric_context(self) -> Iterator[None]:
        """BLAS's threads cost many times what they save, unless the factor is large."""
        with np.errstate(all="ignore"), nullcontext() if self.joint.symbolic.work > _HEAVY else one_blas_thread():
            yield

    def surrogate_terms(self) -> list[Term]:
        """Terms with no group effects that touch every parameter, on which to find starting values."""
        return self._starts.surrogate_terms()

    def improve_starts(self, starts: Floats, space: ParameterSpace) -> Floats:
        """Starts from the surrogates, with the spreads of the effects filled in."""
        with self._numeric_context():
            return np.asarray(np.clip([self._starts.improve_starts(theta) for theta in starts], *space.box))

    def maximise(
        self, objective: Objective, space: ParameterSpace, starts: Floats, tolerance: float, max_steps: int = 300
    ) -> Optima:
        """On this objective with any priors. Its curvature already allows for an sd that is far from its best."""
        return maximise(
            objective, space, starts, None, tolerance, max_steps, race=len(starts) > 1, max_gain_to_extend=0.5
        )

    def other_starts(self, start: Floats, top: Floats | None = None) -> Floats:
        """An effect in time may fade fast or slowly, so these try both.

        With few rows they are maximised beside `start`. With many they wait for a poorly determined `top`.
        """
        wanted = (top is None) == (self.rows <= _MANY)
        if wanted and top is not None and self._evaluations:
            point = min(
                self._evaluations, key=lambda point: np.abs(self._coordinates.difference(point.theta, top)).sum()
            )
            wanted = np.diagonal(point.information)[self._starts.variances].min(initial=np.inf) < 1
        with self._numeric_context():
            return self._starts.other_half_lives(start) if wanted else start[None][:0]

    def restart_near_singular(
        self, objective: Objective, space: ParameterSpace, theta: Floats, diagnoses: Mapping[int, Diagnosis]
    ) -> Floats | None:
        """A better start than an optimum of `objective` whose covariances have diagnoses, if there is one."""
        if not diagnoses or len(theta) > _FEW or self.method == "grid":
            return None
        from truetalent.mixed.singular import restart_near_singular

        return restart_near_singular(self.joint.latents.problem, objective, space, self._starts.sds, theta, diagnoses)

    def _batches(self, theta: Floats) -> Iterator[Floats]:
        step = max(1, 2 * BLOCK // (self.rows + self.joint.symbolic.work))
        return (theta[start : start + step] for start in range(0, len(theta), step))

    def _predicted_mode(self, theta: Floats) -> Floats:
        """The nearest known mode, moved along its tangent."""
        z, coordinates, points = np.zeros((len(theta), self.size)), self._coordinates, self._evaluations[::-1]
        if not points:
            return z
        steps = coordinates.difference(np.array([point.theta for point in points])[:, None], theta)
        weights = np.array([np.diagonal(point.information) for point in points]) + coordinates.transformed
        distances = np.vecdot(steps * steps, weights[:, None])
        # A spread that has grown manyfold would throw the same latents far off.
        distances[~np.isfinite(distances) | (steps[..., coordinates.transformed] > 3).any(axis=2)] = np.inf
        nearest = np.where(distances.min(axis=0) < np.inf, distances.argmin(axis=0), -1)
        # A latent shrinks as its spread grows, but never past 0.
        steps = np.where(coordinates.transformed, -np.sign(steps) * np.expm1(-np.abs(steps)), steps)
        for i in set(nearest.tolist()) - {-1}:
            z[nearest == i] = (
                points[i].z + (steps[i, nearest == i] * coordinates.units(points[i].theta)) @ points[i].tangent
            )
        return z

    def _mode(self, theta: Floats, tolerance: float = LOOSE) -> Mode:
        if self._last and np.array_equal(self._last[0], theta):
            if self._last[1] <= tolerance or self.joint.quadratic:
                return self._last[2]
            z = self._last[2].z + self._last[2].step
        else:
            z = self._predicted_mode(theta)
        self._last = None  # frees its factor before the next is made
        mode = self.joint.mode(theta, z, tolerance)
        self._last = theta.copy(), tolerance, mode
        return mode

    def _rule(self, mode: Mode, nodes: int) -> QuadratureRule:
        assert self._quadrature
        return hermite_product_rule(nodes, self._quadrature.size, wide=nodes > (33 if self._normal else 5))

    def _sums(self, mode: Mode, nodes: int) -> tuple[Floats, Floats]:
        assert self._quadrature
        return self._quadrature.integrate(mode, self._rule(mode, nodes))

    def _value(self, mode: Mode, nodes: int) -> Floats:
        return self._sums(mode, nodes)[0] if nodes > 1 else laplace.laplace_value(self.joint, mode)

    def _expanded(self, mode: Mode, lines: list[LatentTerm]) -> LaplaceExpansion | ScoreMoments:
        return LaplaceExpansion(self.joint, mode, lines)

    def value(self, theta: Floats) -> Floats:
        with self._numeric_context():
            tolerance = LOOSE if self._node_counts else TIGHT  # the log determinant is not level at the mode
            values = [self._value(self._mode(part, tolerance), self.nodes) for part in self._batches(theta)]
        return np.concatenate([np.zeros(0), *values])

    def _gradient(self, theta: Floats, tolerance: float) -> tuple[Floats, Floats, LaplaceExpansion | ScoreMoments]:
        mode, direct = self._mode(theta, tolerance), None
        if self._quadrature and self.nodes > 1:
            value, shares = self._sums(mode, self.nodes)
            direct = self._quadrature.partial_derivatives(mode, self._rule(mode, self.nodes), shares)
        else:
            value = laplace.laplace_value(self.joint, mode)
        expansion = LaplaceExpansion(self.joint, mode, self._coordinates.terms)
        gradient, correction = expansion.gradient(direct)
        legal = np.isfinite(value + correction + gradient.sum(axis=1))
        return np.where(legal, value + correction, -np.inf), np.where(legal[:, None], gradient, np.nan), expansion

    def _evaluate(self, theta: Floats, tolerance: float) -> Iterator[Evaluation]:
        for part in self._batches(theta):
            value, gradient, expansion = self._gradient(part, tolerance)
            information, tangent = expansion.information()
            first = self._coordinates.units(part)
            scale = first * np.where(self._starts.variances & self._normal, np.sqrt(2), 1)
            information, gradient = information * scale[:, None] * scale[..., None], gradient * first
            # All is rounding for such a parameter as the half-life of an effect with no spread.
            felt = ~self._coordinates.transformed | (
                np.abs(np.einsum("sii->si", information)) > _NEGLIGIBLE_INFORMATION
            )
            information = np.array(
                [absolute_eigenvalues(matrix) for matrix in information * felt[:, None] * felt[..., None]]
            )
            gradient[~felt & (np.abs(gradient) < 1e-4)] = 0
            z = expansion.mode.z + expansion.mode.step
            misfit = expansion.misfit() * first
            misfit = np.where(self._starts.sds & (misfit > 0), misfit, np.nan)
            del expansion
            for fields in zip(part.copy(), value, z, tangent, gradient, information, misfit, strict=True):
                point = Evaluation(*fields)
                if point.value > -np.inf:
                    self._evaluations = [*self._evaluations[-_HISTORY_LENGTH:], point]
                yield point

    def _gradients(self, theta: Floats) -> Floats:
        return np.concatenate([self._gradient(part, TIGHT)[1] for part in self._batches(theta)])

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        coordinates, found, exact = self._coordinates, [], exact or self._needs_exact_hessian
        with self._numeric_context():
            for point in self._evaluate(theta, TIGHT if exact else LOOSE):
                curvature = gauss_newton = point.information
                if point.value > -np.inf and exact:
                    curvature = finite_difference_curvature(
                        coordinates, point, self._gradients, self._quadratic_parameters, self._kinked, self.step
                    )
                    gauss_newton = absolute_eigenvalues(curvature) if self._needs_exact_hessian else gauss_newton
                elif point.value > -np.inf:
                    curvature, gauss_newton = quasi_newton_curvature(coordinates, point, self._evaluations[:-1])
                found.append((point.value, point.gradient, curvature, gauss_newton))
            return coordinates.to_parameters(theta, Derivatives(*map(np.array, zip(*found, strict=True))), basis)

    @cached_property
    def _quadratic_parameters(self) -> Bools:
        """The parameters in which the marginal log-likelihood is exactly quadratic."""
        known = ~self._starts.variances & ~self._coordinates.transformed & self.joint.quadratic
        for line in self.joint.terms:
            for s in set(range(len(line.designs))) - line.latent_predictors.quadratic_predictors:
                known[line.parameters(s)] = False
        return known

    @cached_property
    def _kinked(self) -> Bools:
        problem, kinked = self.joint.latents.problem, np.zeros(self.joint.parameters, bool)
        for node in problem.model.nodes:
            if node.op in (f.maximum, f.minimum, f.absolute) or node.op in f.COMPARISONS:
                for unknown in node.unknowns:
                    kinked[problem.layout.span(unknown.label[0] if unknown.op is LEVEL else unknown.label)] = True
        return kinked

    def refine(self, theta: Floats) -> bool:
        """Double the quadrature's nodes until the answer is stable. True if they changed, so the optimum has moved."""
        if not self._node_counts:
            return False
        with self._numeric_context():
            before, change = self.nodes, 0.0
            value = self._value(self._mode(theta[None]), before)[0]
            for nodes in (nodes for nodes in self._node_counts if nodes > before):
                finer = self._finer(theta, nodes)
                value, change = finer, abs(finer - value)
                if not change > self.stability_tolerance:
                    break
                self.nodes = nodes
        if change > max(0.01, 5 * self.stability_tolerance):
            self.unstable, self.accurate = True, False
            self.notes = [
                f"The integral over the effects still changed by {change:.2g} at {self.nodes} nodes, the most allowed, "
                "so the log-likelihood may be off by about that much."
            ]
        if self.nodes > before:
            self._forget()
        return self.nodes > before

    def _finer(self, theta: Floats, nodes: int) -> float:
        return float(self._value(self._mode(theta[None]), nodes)[0])

    def smoothing_correction(self, theta: Floats) -> float:
        """What the model as written adds to the value of the one that is maximised."""
        return 0.0

    def unreliable(self, theta: Floats) -> bool:
        """Whether the optimum of this objective should not be taken for that of the model."""
        return False

    def _forget(self) -> None:
        """The gradients seen so far belong to another objective."""
        self._evaluations = [replace(point, gradient=point.gradient * np.nan) for point in self._evaluations]

    def tangent(self, theta: Floats) -> tuple[Floats, Floats]:
        """The latents' mode, and its derivatives (parameters, latents). Later searches for a mode start from these."""
        with self._numeric_context():
            (point,) = self._evaluate(theta[None], LOOSE)
        return (
            point.z,
            point.tangent if self._coordinates.rotation is None else self._coordinates.rotation.T @ point.tangent,
        )

    def draw(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Latents from their exact conditional, for a model that is `separable`."""
        assert self._quadrature
        with self._numeric_context():
            return np.concatenate([self._quadrature.draw(self._mode(part), rng) for part in self._batches(theta)])

    def conditional_effects(self, theta: Floats) -> ConditionalEffects:
        with self._numeric_context():
            mode = self._mode(theta[None])
            z, entries, shape = mode.z[0] + mode.step[0], mode.entries[0].copy(), np.zeros((2, self.size))
            tangent = self._expanded(mode, self.joint.terms).information()[1][0]
            if self._quadrature and self.nodes > 1:
                shares = self._sums(mode, self.nodes)[1]
                z, covariance = self._quadrature.moments(mode, self._rule(mode, self.nodes), shares)
                shape = self._quadrature.skewness_and_kurtosis(mode, self._rule(mode, self.nodes), shares, z)
                entries[self._quadrature.kernel.blocks] = np.linalg.inv(covariance).transpose(1, 2, 0)
            return condition_effects(self.joint, theta, z, tangent, entries, shape)
