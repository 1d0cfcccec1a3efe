"""Marginal likelihoods of integrands with kinks, steps or limits: smoothing that adapts to the fit, and Lindstrom-
Bates.
"""

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.graph import PARAMETER
from truetalent.mixed.joint_density import LOOSE, JointDensity, Mode
from truetalent.mixed.marginal import MarginalLikelihood
from truetalent.mixed.smoothing import KinkDistances, Smoothing
from truetalent.model.objective import Objective
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.space import ParameterSpace

_MAX_DEFICIT = 10.0  # log-likelihood units, from which a start is given up
_DRAWS = 16
_MAX_LOST = 0.08  # of the log density, a level; where lines give the grid's answer, it is under half of this


class NonSmoothMarginal(MarginalLikelihood):
    smoothed, tolerance, step = True, 1e-3, 0.02
    max_outer_iterations: int  # in one maximisation
    inner_steps: int  # steps in each outer iteration

    def __init__(self, exact: JointDensity, integrate: str, smoothing: Smoothing) -> None:
        problem = exact.latents.problem
        self._smoothing, self._distances = smoothing, KinkDistances(np.zeros(0), np.zeros(0))
        super().__init__(problem, integrate, exact)
        unknowns = {unknown for gap in smoothing.kinks.values() for unknown in gap.unknowns}
        self.smoothed_parameters = {problem.layout.places[node.label] for node in unknowns if node.op is PARAMETER}
        self.relative_error, self._smoothing_changed = 1e-9, False

    def _smoothed(self, distances: KinkDistances) -> KinkDistances | None:
        """Adopt a density that suits these gaps, and give those that it was made for; None if the last one does."""
        raise NotImplementedError

    def improve_starts(self, starts: Floats, space: ParameterSpace) -> Floats:
        """Slopes at one point cannot say how far kinks move. So they first stand still while the rest is fitted."""
        moving = self._starts.sds & np.isin(np.arange(starts.shape[1]), list(self.smoothed_parameters))
        better = super().improve_starts(starts, space)
        scales = np.minimum(better, 3 * starts)
        if moving.any() and (self._starts.sds & ~moving).any():
            floor, ceiling = (np.where(moving, 1e-6 * starts, bound) for bound in space.box)
            plain = MarginalLikelihood(self.exact.latents.problem, "laplace", self.exact)
            found = maximise(plain, space, better, (floor, ceiling), tolerance=0.1, max_steps=20)
            kept = found.value >= found.value.max() - _MAX_DEFICIT
            better, scales = found.theta[kept], scales[kept]
        return np.where(moving, scales, better)

    def maximise(
        self, objective: Objective, space: ParameterSpace, starts: Floats, tolerance: float, max_steps: int = 8
    ) -> Optima:
        """Alternate a few Newton steps with adapting the smoothing to the effects, until both have converged."""
        for _ in range(self.max_outer_iterations):
            found = super().maximise(objective, space, starts, tolerance, self.inner_steps)
            found = self._limited_step(objective, starts, found)
            best = np.argmax(found.value)
            self._smoothing_changed = self._adapt_at(found.theta[best])
            if found.value[best] == -np.inf or (found.converged[best] and not self._smoothing_changed):
                return found
            starts = found.theta[found.value >= found.value[best] - _MAX_DEFICIT]
        return super().maximise(objective, space, starts, tolerance, max_steps)

    def _limited_step(self, objective: Objective, starts: Floats, found: Optima) -> Optima:
        return found

    def unreliable(self, theta: Floats) -> bool:
        return self._smoothing_changed

    def _draws(self, mode: Mode | None) -> tuple[Floats, Floats]:
        """A centre, and shifts from it that have the latents' spread about a mode, or some of their prior one."""
        normals = np.random.default_rng(0).standard_normal((1, _DRAWS // 2, self.size))
        normals /= np.sqrt(np.mean(normals**2, axis=1))
        z, shifts = (mode.z[0], mode.factor.draw(normals)[0]) if mode else (np.zeros(self.size), normals[0] / 2)
        return z, np.vstack([shifts, -shifts])

    def _adapt_smoothing(self, theta: Floats, mode: Mode | None) -> bool:
        """Suit the smoothing to the latents. True if it changed."""
        if distances := self._smoothed(self._smoothing.distances(theta, *self._draws(mode))):
            self._distances, self._last = distances, None
            self._forget()
        return distances is not None

    def _adapt_at(self, theta: Floats) -> bool:
        with self._numeric_context():
            mode = self._mode(theta[None])
            return bool(mode.value[0] > -np.inf and self._adapt_smoothing(theta, mode))

    def _mode(self, theta: Floats, tolerance: float = LOOSE) -> Mode:
        if self._distances.sd.ndim == 1:
            self._adapt_smoothing(theta[0], None)
            self._adapt_at(theta[0])
        return self._located(theta, tolerance)

    def _located(self, theta: Floats, tolerance: float) -> Mode:
        return super()._mode(theta, tolerance)


class LindstromBates(NonSmoothMarginal):
    """Laplace's method with each kink replaced by a line, until the lines suit the fit (Lindstrom and Bates).

    A smoothed kink would leave its log determinant bumpy, and infinite wherever two modes part.
    """

    max_outer_iterations, inner_steps = 60, 2

    def __init__(self, exact: JointDensity, smoothing: Smoothing) -> None:
        super().__init__(exact, "laplace", smoothing)
        self.method, self.accurate = "straightened", False
        self.notes.append(
            "The effects run into corners or limits, which were smoothed for Laplace's method. The log-likelihood "
            "and the spreads are rougher than usual; tt.sample makes neither approximation."
        )

    def _smoothed(self, distances: KinkDistances) -> KinkDistances | None:
        before, count = self._distances, len(self._smoothing.kinks)
        if before.sd.ndim > 1:
            moved = (
                np.sum(np.square(distances.chance_positive - before.chance_positive)[:count])
                > 1e-4 * distances.sd.shape[1]
            )
            if not (moved or distances.widths_changed(before)):
                return None
            # Only halfway, or the lines and the fit may chase each other.
            distances.mean[:count] += 0.5 * (before.mean - distances.mean)[:count]
            distances.sd[:count] *= (before.sd[:count] / distances.sd[:count]) ** 0.5
        self._adopt(JointDensity(self._smoothing.smoothed_latents(distances, 0.3, straight=True)))
        return distances

    def _limited_step(self, objective: Objective, starts: Floats, found: Optima) -> Optima:
        """A line holds only near where it was drawn, so no outer iteration may move the kinks far among the rows."""
        best, before, count = int(np.argmax(found.value)), self._distances, len(self._smoothing.kinks)
        reach = np.hypot(before.mean.std(axis=1), before.sd.mean(axis=1))[:count] / 2
        found = found.take(slice(best, best + 1))
        for _ in range(12 * (found.value[0] > -np.inf)):
            with self._numeric_context():
                distances = self._smoothing.distances(found.theta[0], *self._draws(self._mode(found.theta)))
            if np.all(np.abs(distances.mean - before.mean).mean(axis=1)[:count] <= reach):
                break
            theta = (found.theta + starts[best]) / 2
            found = Optima(theta, objective.value(theta), np.zeros(1, bool))
        return found

    def unreliable(self, theta: Floats) -> bool:
        """Also where the lines are far from the kinks over the values that the effects could have."""
        with self._numeric_context():
            z, shifts = self._draws(self._mode(theta[None]))
            losses = self.joint.value(theta[None], z + shifts) - self.exact.value(theta[None], z + shifts)
        return self._smoothing_changed or bool(_MAX_LOST < np.median(losses) / self.size < np.inf)

    def refine(self, theta: Floats) -> bool:
        """A fit joined to its rows again must find its lines again."""
        for _ in range(self.max_outer_iterations if self._distances.sd.ndim == 1 else 0):
            if not self._adapt_at(theta):
                break
        return False
