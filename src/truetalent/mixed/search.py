"""Maximise a marginal likelihood: the starts for its spreads, and Newton steps that alternate with its smoothing."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.graph import PARAMETER
from truetalent.mixed.integrators.laplace import Laplace
from truetalent.mixed.marginal import MarginalLikelihood
from truetalent.mixed.smoothing import KinkDistances
from truetalent.mixed.starts import other_half_lives, other_spreads, with_moment_estimates
from truetalent.mixed.working_model import MANY_ROWS, has_working_model, working_start
from truetalent.model.objective import Objective
from truetalent.optimize.convergence import Assessment
from truetalent.optimize.multistart import Multistart
from truetalent.optimize.newton import Optima, concatenate_optima, maximise

_MAX_DEFICIT = 10.0  # log-likelihood units behind the best, from which a start is given up
_MAX_GAIN_TO_EXTEND = 0.5  # the marginal's curvature already allows for an sd that is far from its best
_MANY_ROWS = 100_000  # with levels; above this, other half-lives are tried only if the spreads are poorly determined
_LOST, _FAR = 0.1, 2.0  # multiples of its moment estimate, at which a spread may have been lost or have run off
_ROUGH, _ROUGH_STEPS = 0.05, 30  # the gain from one more step, below which starts are compared
_UNSEEN = 2e-3  # a step in a log, over which no standard error changes in a digit that is shown
_ALIKE = 0.05  # in local units, within which two starts have the same parameter
_MAX_HALVINGS = 12
_MAX_REPARAMETERISED = 100  # parameters, since each Newton step there takes a gradient for every one


class MarginalSearch:
    """`objective` is the marginal likelihood with any priors, and `surrogate` searches the model without effects."""

    def __init__(
        self, marginal: MarginalLikelihood, objective: Objective, surrogate: Multistart, tolerance: float
    ) -> None:
        self.marginal, self.objective, self.surrogate, self.tolerance = marginal, objective, surrogate, tolerance
        self.space, self.latents = surrogate.space, marginal.exact.latents
        self.settled = True  # whether the smoothing suited the last optimum that it was checked at
        gaps = marginal.smoothing.kinks.values()
        # The effects blur a knot that they move, so it needs no search from one data value to the next.
        self._blurred = self.latents.layout.mask(u for gap in gaps for u in gap.unknowns if u.op is PARAMETER)

    def first_optima(self, everywhere: bool) -> Optima:
        """Maximise from the best few optima of the surrogate, or from the user's start if that is complete."""
        surrogate = self.surrogate
        starts = surrogate.selector.distinct(surrogate.run(everywhere), 3).theta
        surrogate.knots = {place: values for place, values in surrogate.knots.items() if not self._blurred[place]}
        if len(surrogate.hint) == len(self.space.low):
            rivals = 2 if everywhere and len(starts) > 1 else 0
            starts = np.concatenate([surrogate.hinted().theta, starts[:rivals]])
        else:
            starts = maximise(surrogate.starts.objective, self.space, starts, tolerance=0.5, max_steps=12).theta
            if len(starts) == 1 and self._suits_working_model():
                return self._from_working_model(starts[0], everywhere)
            starts = self._with_spreads(starts)
        optima = self._with_other_starts(starts) if everywhere else self.maximise(starts)
        return self._by_replacement(optima, starts[0])

    def _suits_working_model(self) -> bool:
        """Moments say little of a smooth's sd, and with many rows the exact steps from them are dear."""
        marginal, problem = self.marginal, self.latents.problem
        worth = problem.model.smooths or (marginal.rows > MANY_ROWS and self._all_small())
        plain = not (problem.priors or marginal.integrator.smooths)
        return bool(worth and plain and has_working_model(marginal.exact, self.space))

    def _all_small(self) -> bool:
        return len(self.latents.small_effects.latents) == self.latents.size

    def _from_working_model(self, first: Floats, everywhere: bool) -> Optima:
        """Its optimum is most often so near that one exact evaluation confirms it."""
        marginal, first = self.marginal, first if self._all_small() else self._with_spreads(first[None])[0]
        with marginal.numeric_context():
            theta, z = working_start(marginal.exact, self.space, first)
        marginal.start_from(z)
        optima = self._with_other_starts(theta[None]) if everywhere else self.maximise(theta[None])
        if optima.value.max() == -np.inf:
            return self._by_replacement(self.maximise(self._with_spreads(first[None])), first)
        best, last = int(optima.value.argmax()), marginal.evaluations[-1]
        arrived = abs(last.value - optima.value[best]) < self.tolerance
        steps = np.abs(self.space.step(last.theta, optima.theta[best]))[self.space.transformed]
        if arrived and np.all(steps < _UNSEEN):
            # The assessment takes the last short step too, so it may as well start where all is worked out.
            optima.theta[best], optima.value[best] = last.theta, last.value
        if everywhere:
            optima = self._at_highest_peak(optima, last.theta if arrived else optima.theta[best])
        return self._by_replacement(optima, first)

    def _at_highest_peak(self, optima: Optima, near: Floats) -> Optima:
        """A smooth often has one peak where it is nearly straight, and another where it follows some wiggle."""
        others = self.marginal.working_model(near).other_peaks()
        found = self.maximise(np.clip(others, *self.space.box)) if len(others) else optima
        higher = found.value.max() > optima.value.max() + self.tolerance
        return found.take(np.argsort(-found.value)[:1]) if higher else optima

    def _by_replacement(self, optima: Optima, first: Floats) -> Optima:
        """The optima again, if the integrator asks to be replaced. One that fails leaves it to own up to its error."""
        marginal, rough, best = self.marginal, self.marginal.integrator, optima.value.max()
        if best == -np.inf or not marginal.adopt(marginal.replacement(optima.theta[optima.value.argmax()])):
            return optima
        kept = self.surrogate.selector.distinct(optima, 3)
        starts = kept.theta[kept.value >= best - _MAX_DEFICIT]
        if not marginal.integrator.stays_near:
            # A rough integral may have lost a spread, which would not grow back from 0, or have run far off.
            starts = np.where(self.latents.sd_parameters & (starts < _LOST * first), first, starts)
            far = np.any(self.latents.variance_parameters & (np.abs(starts[0]) > _FAR * np.abs(first)))
            if far and np.argmax(self.objective.value(np.array([starts[0], first]))):
                starts[0] = first
        marginal.refine(starts[0])
        again = self.maximise(starts)
        if again.value.max() > -np.inf:
            return again
        marginal.adopt(rough)
        return optima

    def _with_other_starts(self, starts: Floats) -> Optima:
        with self.marginal.numeric_context():
            starts = np.vstack([starts, other_spreads(self.marginal.exact, self.space, starts[0])])
        others = other_half_lives(self.latents, self.space, starts[0])
        if self.marginal.rows <= _MANY_ROWS:
            starts = np.vstack([starts, others])
            return self._on_each_hill(starts) if len(others) else self.maximise(starts)
        optima = self.maximise(starts)
        if len(others) and self._poorly_determined(optima.theta[optima.value.argmax()]):
            return concatenate_optima([optima, self.maximise(others)])
        return optima

    def _on_each_hill(self, starts: Floats) -> Optima:
        """Take every start most of the way, and finish only the best and any that a valley parts from it.

        A half-life is often so vague that the last few hundredths take most of the steps.
        """
        if self.marginal.smoothing.kinks or self.marginal.smoothing.limits:
            return self.maximise(starts)
        rough = maximise(self.objective, self.space, starts, None, _ROUGH, _ROUGH_STEPS, True, 0.0)
        rough = rough.take(np.argsort(-rough.value))
        best = self.maximise(rough.theta[:1])
        others = rough.take(np.flatnonzero(rough.value > best.value[0] - _MAX_DEFICIT)[1:])
        if not len(others.value):
            return best
        halfway = self.space.move(others.theta, self.space.step(others.theta, best.theta) / 2)
        parted = ~(self.objective.value(halfway) >= others.value)
        return concatenate_optima([best, self.maximise(others.theta[parted])]) if parted.any() else best

    def _poorly_determined(self, theta: Floats) -> bool:
        """Whether some variance's log has a standard error above 1, by the nearest evaluation."""
        points, difference = self.marginal.evaluations, self.marginal.coordinates.difference
        nearest = min(points, key=lambda point: np.abs(difference(point.theta, theta)).sum(), default=None)
        return nearest is None or bool((np.diagonal(nearest.information)[self.latents.variance_parameters] < 1).any())

    def _with_spreads(self, starts: Floats) -> Floats:
        """The surrogate's optima, with the spreads of the effects filled in.

        Slopes at one point cannot say how far kinks move, so those first stand still while the rest is fitted.
        """
        exact, space, sds = self.marginal.exact, self.space, self.latents.sd_parameters
        with self.marginal.numeric_context():
            better = np.clip([with_moment_estimates(exact, space, theta) for theta in starts], *space.box)
        moving, scales = sds & self._blurred, np.minimum(better, 3 * starts)
        if moving.any() and (sds & ~moving).any():
            floor, ceiling = (np.where(moving, 1e-6 * starts, bound) for bound in space.box)
            plain = MarginalLikelihood(Laplace(exact), self.marginal.smoothing)
            optima = maximise(plain, space, better, (floor, ceiling), tolerance=0.1, max_steps=20)
            kept = optima.value >= optima.value.max() - _MAX_DEFICIT
            better, scales = optima.theta[kept], scales[kept]
        return self._distinct_when_blurred(np.where(moving, scales, better))

    def _distinct_when_blurred(self, starts: Floats) -> Floats:
        """Without those that differ from an earlier one only in kinks that lie within the effects' spread."""
        if len(starts) < 2 or not self._blurred.any():
            return starts
        kept: list[tuple[Floats, KinkDistances]] = []
        for start in starts:
            own = self.marginal.smoothing.distances(start, None)
            assert own
            if not any(
                np.abs(self.space.step(other, start))[~self._blurred].max(initial=0) < _ALIKE and own.is_within(theirs)
                for other, theirs in kept
            ):
                kept.append((start, own))
        return np.array([start for start, _ in kept])

    def maximise(self, starts: Floats) -> Optima:
        """Alternate Newton steps with adapting any smoothing to the effects, until both have converged."""
        adaptation = self.marginal.integrator.adaptation
        self.marginal.prepare(np.clip(starts[0], *self.space.box))
        for _ in range(adaptation.rounds):
            optima = self._newton(starts, adaptation.steps)
            optima = self._within_reach(starts, optima) if adaptation.local else optima
            best = np.argmax(optima.value)
            self.settled = not self.marginal.adapt(optima.theta[best])
            if optima.value[best] == -np.inf or (optima.converged[best] and self.settled):
                return optima
            starts = optima.theta[optima.value >= optima.value[best] - _MAX_DEFICIT]
        return self._newton(starts, adaptation.last_steps)

    def _newton(self, starts: Floats, steps: int) -> Optima:
        race, tolerance = len(starts) > 1, max(self.tolerance, self.marginal.integrator.tolerance)
        return maximise(self.objective, self.space, starts, None, tolerance, steps, race, _MAX_GAIN_TO_EXTEND)

    def _within_reach(self, starts: Floats, optima: Optima) -> Optima:
        """The best of them, drawn back towards its start until the integrator holds there."""
        best = int(np.argmax(optima.value))
        optimum = optima.take(slice(best, best + 1))
        for _ in range(_MAX_HALVINGS):
            if optima.value[best] == -np.inf or self.marginal.holds_at(optimum.theta[0]):
                break
            theta = (optimum.theta + starts[best]) / 2
            optimum = Optima(theta, self.objective.value(theta), np.zeros(1, bool))
        return optimum

    def restart(self, assessment: Assessment) -> Floats | None:
        """A better start than an optimum whose covariances have diagnoses, if there is one."""
        too_many = len(assessment.theta) > _MAX_REPARAMETERISED
        if not assessment.diagnoses or too_many or not self.marginal.integrator.exact_gradient:
            return None
        from truetalent.mixed.singular import restart_near_singular

        return restart_near_singular(self.latents, self.objective, self.space, assessment)
