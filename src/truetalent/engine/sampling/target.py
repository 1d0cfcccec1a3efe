"""The posterior of the parameters, on coordinates that have no limits."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.fitting.newton import climb, local_slopes
from truetalent.engine.fitting.solve import Solution
from truetalent.engine.fitting.space import Space, space_of
from truetalent.engine.objective import Objective, Slopes, Surface, Total, rebased
from truetalent.engine.sampling.importance import Singles, Weigh
from truetalent.engine.sampling.priors import SPREADS, default_priors, standing_as, starting_point
from truetalent.engine.sampling.proposal import Mixture, Proposal
from truetalent.errors import FitError, listed

_NEGLIGIBLE = 15.0  # log-likelihood units below the best


def _ranges(solution: Solution) -> Space:
    """Bounds become the ends of ranges. A knot without a prior stays within the data."""
    problem, fitted, theta = solution.problem, solution.space, solution.estimate.theta
    written, held = space_of(problem), fitted.floor == fitted.ceiling
    has_prior = np.isin(problem.layout.names, [prior.parameter.label for prior in problem.model.priors])
    low = np.maximum(written.low, np.where(has_prior | held, written.floor, fitted.floor))
    high = np.minimum(written.high, np.where(has_prior | held, written.ceiling, fitted.ceiling))
    signed = fitted.signed & ~np.isfinite(low) & ~np.isfinite(high)
    if signed.any():  # a multiplier keeps its sign only if the data rule out 0
        zeroed = np.where(np.eye(len(theta), dtype=bool)[signed], 0, theta)
        signed[signed] = solution.surface.value(zeroed) < solution.estimate.height - _NEGLIGIBLE
    floor, ceiling = np.where(held, theta, -np.inf), np.where(held, theta, np.inf)
    return replace(fitted, low=low, high=high, floor=floor, ceiling=ceiling, signed=signed)


class Target:
    """A point x is a step from `origin` in the space's own units: logs, log-odds, or multiples of a typical size.

    It is also the Surface of what sampling adds to the fit's own: the default priors, and the Jacobian of x.
    """

    rows, noise = 0, 0.0

    def __init__(self, solution: Solution) -> None:
        self.solution, self.problem, self.space = solution, solution.problem, _ranges(solution)
        self.free = self.space.floor != self.space.ceiling
        self.defaults, self.priors = default_priors(solution, self.space), Objective(self.problem.priors)
        self._ends = np.stack([np.where(self.space.signed, 0, self.space.low), self.space.high])[:, None]
        self._limited = np.isfinite(self._ends) & self.free
        self._refuse_improper()
        estimate = solution.estimate
        optima = [estimate.theta, *estimate.rivals[estimate.rival_logliks > estimate.loglik - _NEGLIGIBLE]]
        starts = np.array([starting_point(solution, self.space, theta) for theta in optima])
        self._surface = Total(solution.surface, self)
        modes = climb(self._surface, self.space, starts, tolerance=0.02, most=50)
        if modes.value.max() == -np.inf:  # the fit rests on the edge of what is possible, where it has no slopes
            modes = modes._replace(theta=starts, value=self._surface.value(starts))
        self._modes = modes.take(np.argsort(-modes.value)[: max(1, np.isfinite(modes.value).sum())])
        self.origin = self._modes.theta[0]
        vanishing = (self.space.low == 0) & (self.origin < 1e-13 * self.space.scale) & self.free
        spreads, places = standing_as(SPREADS, self.problem.model.likelihoods), self.problem.layout.places
        if names := [name for name in spreads if vanishing[places[name]]]:
            raise FitError(
                f"There is no posterior: the model fits its rows exactly, so {listed(names)} can shrink without end. "
                f"Check that the outcome is not among its own predictors, or add a bound such as {names[0]} > 0.01."
            )

    def _refuse_improper(self) -> None:
        estimate, layout = self.solution.estimate, self.problem.layout
        flat = [prior.parameter.label for prior in self.problem.model.priors if prior.distribution.name == "Flat"]
        endless = [name for name in flat if not np.isfinite((self.space.high - self.space.low)[layout.places[name]])]
        # Parameters that trade off are pinned as soon as one of them has a proper prior.
        pinned = np.delete(estimate.flat / self.space.scale[:, None], [layout.places[name] for name in endless], axis=0)
        loose = np.linalg.matrix_rank(pinned, 1e-6) < estimate.flat.shape[1] if pinned.size else True
        lost = [
            name
            for name in endless
            if estimate.doubts.get(name) in ("unbounded", "unidentified" if loose else "")
            or np.isinf(estimate.reported[layout.places[name]])
        ]
        if lost:
            raise FitError(
                f"There is no posterior: the data put no limit on {listed(lost)}, and neither does Flat(). "
                "Give a proper prior, or take out the Flat() line to get a diffuse one."
            )

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The value, the gradient, and the diagonal of the Hessian, which has nothing else."""
        (value, first, second), gaps = self.defaults.slopes(theta), np.where(self._limited, theta - self._ends, 1)
        pulls = self._limited / gaps
        return value + np.log(np.abs(gaps)).sum(axis=(0, 2)), first + pulls.sum(axis=0), second - (pulls**2).sum(axis=0)

    def value(self, theta: Floats) -> Floats:
        return self.derivatives(theta)[0]

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        value, first, second = self.derivatives(theta)
        curvature = -second[..., None] * np.eye(theta.shape[1])
        slopes = Slopes(value, first, curvature, np.abs(curvature))
        return slopes if basis is None else rebased(slopes, basis)

    def theta(self, x: Floats) -> Floats:
        steps = np.zeros((len(x), len(self.free)))
        steps[:, self.free] = x
        return self.space.move(self.origin, steps)

    def units(self, theta: Floats) -> Floats:
        """The derivative of each parameter by its own coordinate."""
        return np.where(self.space.curved, self.space.units(theta)[0], self._origin_units)

    @cached_property
    def _origin_units(self) -> Floats:
        return self.space.units(self.origin)[0]

    def log_prior(self, theta: Floats) -> Floats:
        """As a density of x."""
        value = self.priors.value(theta) + self.value(theta)
        return np.where(np.isfinite(value), value, -np.inf)

    def weigher(self, likelihood: Surface) -> Weigh:
        """For a likelihood with no effects left in it."""

        def weigh(x: Floats) -> tuple[Floats, Singles]:
            theta = self.theta(x)
            return likelihood.value(theta) + self.log_prior(theta), np.empty((len(x), 0), np.float32)

        return weigh

    def first_proposal(self) -> Proposal:
        """The normal approximation at each mode, with heavier tails."""
        thetas, free = self._modes.theta, self.free
        slopes = local_slopes(self._surface, self.space, thetas)
        centres = np.nan_to_num(self.space.step(self.origin, thetas)[:, free], posinf=0, neginf=0)
        ratios = (self.space.units(thetas)[0] / self.units(thetas))[:, free, None]
        roots = ratios * [_root(*(m[free][:, free] for m in pair)) for pair in zip(*slopes[2:], strict=True)]
        if self.solution.landscape.search.roles.kinked:
            roots = np.array([self._narrowed(*pair) for pair in zip(centres, roots, strict=True)])
        masses = self._modes.value + np.linalg.slogdet(roots)[1]
        mixture = Mixture.around(np.exp(np.nan_to_num(masses - masses.max())) + 0.02, centres, roots)
        spreads = np.isin(self.problem.layout.names, standing_as(SPREADS, self.problem.model.effects)) & (
            self.space.low == 0
        )
        places = np.flatnonzero((spreads & np.isinf(self.space.high))[free])
        return Proposal(mixture, places, np.clip(1.5 / np.linalg.norm(roots[0, places], axis=1), 1, 30))

    def _narrowed(self, centre: Floats, root: Floats) -> Floats:
        """Curvature knows nothing of a step in the likelihood, so look along each axis for where it really falls."""
        lengths = 2.0 ** -np.arange(12)
        steps = np.multiply.outer([lengths, -lengths], root.T).reshape(-1, len(centre))
        values = self._surface.value(self.theta(centre + np.vstack([0 * centre, steps])))
        falls = values[0] - values[1:].reshape(2, len(lengths), -1).max(axis=0)
        return np.asarray(root * lengths[np.minimum(np.sum(~(falls < 2), axis=0), len(lengths) - 1)])


def _root(curvature: Floats, rough: Floats) -> Floats:
    """A root of the inverse of the curvature, or of the rough one where that is not definite."""
    for matrix in np.nan_to_num([curvature, rough], posinf=0, neginf=0):
        sizes = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-3))
        heights, axes = np.linalg.eigh(matrix / np.outer(sizes, sizes))
        if heights.min(initial=1) > 0:
            break
    return np.asarray(axes / np.sqrt(np.maximum(np.abs(heights), 1e-15)) / sizes[:, None])
