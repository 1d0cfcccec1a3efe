"""The log posterior of the parameters on unconstrained coordinates, with the Jacobian, and its normal approximation."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import FitError, listed
from truetalent.fitting.solve import Solution
from truetalent.language.distributions.custom import Flat
from truetalent.language.distributions.roles import SCALES
from truetalent.language.graph import PARAMETER, Node, derivative, total, walk
from truetalent.language.program import Program
from truetalent.model.objective import (
    Derivatives,
    Objective,
    ObjectiveSum,
    TermSum,
    change_basis,
    separable_derivatives,
)
from truetalent.optimize.newton import local_derivatives, maximise
from truetalent.optimize.space import ParameterSpace, space_of
from truetalent.sampling.default_priors import default_priors, standing_as, starting_point
from truetalent.sampling.importance import Float32s, Weigh
from truetalent.sampling.proposal import Proposal, StudentMixture

_NEGLIGIBLE = 15.0  # log-likelihood units below the best, where a mode would get no draw in a million


def _ranges(solution: Solution) -> ParameterSpace:
    """Bounds become the ends of ranges. A knot without a prior stays within the data."""
    problem, fitted, theta = solution.problem, solution.space, solution.estimate.theta
    written, held = space_of(problem), fitted.floor == fitted.ceiling
    has_prior = np.isin(problem.layout.names, [prior.parameter.label for prior in problem.model.priors])
    low = np.maximum(written.low, np.where(has_prior | held, written.floor, fitted.floor))
    high = np.minimum(written.high, np.where(has_prior | held, written.ceiling, fitted.ceiling))
    signed = fitted.fixed_sign & ~np.isfinite(low) & ~np.isfinite(high)
    if signed.any():  # a multiplier keeps its sign only if the data rule out 0
        zeroed = np.where(np.eye(len(theta), dtype=bool)[signed], 0, theta)
        signed[signed] = solution.objective.value(zeroed) < solution.estimate.log_density - _NEGLIGIBLE
    floor, ceiling = np.where(held, theta, -np.inf), np.where(held, theta, np.inf)
    return replace(fitted, low=low, high=high, floor=floor, ceiling=ceiling, fixed_sign=signed)


class Target(Objective):
    """A point x is a step from `origin` in the space's own units: logs, log-odds, or multiples of a typical size.

    It is also the Objective of what sampling adds to the fit's own: the default priors, and the Jacobian of x.
    """

    relative_error = 0.0

    def __init__(self, solution: Solution) -> None:
        self.solution, self.problem, self.space = solution, solution.problem, _ranges(solution)
        self.free = self.space.floor != self.space.ceiling
        self.defaults, self.priors = default_priors(solution, self.space), TermSum(self.problem.priors)
        self._ends = np.stack([np.where(self.space.fixed_sign, 0, self.space.low), self.space.high])[:, None]
        self._limited = np.isfinite(self._ends) & self.free
        self._refuse_improper()
        estimate = solution.estimate
        optima = [estimate.theta, *estimate.rivals[estimate.rival_logliks > estimate.loglik - _NEGLIGIBLE]]
        starts = np.array([starting_point(solution, self.space, theta) for theta in optima])
        self._objective = ObjectiveSum(solution.objective, self)
        modes = maximise(self._objective, self.space, starts, tolerance=0.02, max_steps=50)
        if modes.value.max() == -np.inf:  # the fit rests on the edge of what is possible, where it has no slopes
            modes = modes._replace(theta=starts, value=self._objective.value(starts))
        self._modes = modes.take(np.argsort(-modes.value)[: max(1, np.isfinite(modes.value).sum())])
        self.origin = self._modes.theta[0]
        vanishing = (self.space.low == 0) & (self.origin < 1e-13 * self.space.scale) & self.free
        spreads, places = standing_as(SCALES, self.problem.model.likelihoods), self.problem.layout.places
        if names := [name for name in spreads if vanishing[places[name]]]:
            raise FitError(
                f"There is no posterior: the model fits its rows exactly, so {listed(names)} can shrink without end. "
                f"Check that the outcome is not among its own predictors, or add a bound such as {names[0]} > 0.01."
            )

    def _refuse_improper(self) -> None:
        """A flat prior leaves no posterior where the likelihood does not fall away either."""
        estimate, layout = self.solution.estimate, self.problem.layout
        flat = [prior.parameter.label for prior in self.problem.model.priors if isinstance(prior.distribution, Flat)]
        unbounded = [name for name in flat if not np.isfinite((self.space.high - self.space.low)[layout.places[name]])]
        # Parameters that trade off are pinned as soon as one of them has a proper prior.
        places = [layout.places[name] for name in unbounded]
        pinned = np.delete(estimate.null_space / self.space.scale[:, None], places, axis=0)
        loose = np.linalg.matrix_rank(pinned, 1e-6) < estimate.null_space.shape[1] if pinned.size else True
        lost = [
            name
            for name in unbounded
            if estimate.diagnoses.get(name) in ("unbounded", "unidentified" if loose else "")
            or np.isinf(estimate.reported[layout.places[name]])
        ]
        if lost:
            raise FitError(
                f"There is no posterior: the data put no limit on {listed(lost)}, and neither does Flat(). "
                "Give a proper prior, or take out the Flat() line to get a diffuse one."
            )

    def diagonal_derivatives(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The value, the gradient, and the diagonal of the Hessian, which has nothing else."""
        (value, first, second), gaps = self.defaults.derivatives(theta), np.where(self._limited, theta - self._ends, 1)
        pulls = self._limited / gaps
        return value + np.log(np.abs(gaps)).sum(axis=(0, 2)), first + pulls.sum(axis=0), second - (pulls**2).sum(axis=0)

    def value(self, theta: Floats) -> Floats:
        return self.diagonal_derivatives(theta)[0]

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        return change_basis(separable_derivatives(*self.diagonal_derivatives(theta)), basis)

    def theta(self, x: Floats) -> Floats:
        steps = np.zeros((len(x), len(self.free)))
        steps[:, self.free] = x
        return self.space.move(self.origin, steps)

    def units(self, theta: Floats) -> Floats:
        """The derivative of each parameter by its own coordinate."""
        return np.where(self.space.transformed, self.space.units(theta)[0], self._origin_units)

    @cached_property
    def _origin_units(self) -> Floats:
        return self.space.units(self.origin)[0]

    def log_prior(self, theta: Floats) -> Floats:
        """As a density of x."""
        value = self.priors.value(theta) + self.value(theta)
        return np.where(np.isfinite(value), value, -np.inf)

    def prior_gradient(self, theta: Floats) -> Floats:
        """Of the written priors. Chains ask at every step, and one program costs a tenth of a term for each prior."""
        program, places = self._prior_slopes
        values = self.problem.values | {node: theta[:, place] for node, place in places.items()}
        gradient = np.zeros(theta.shape)
        for place, slope in zip(places.values(), program(values), strict=True):
            gradient[:, place] = slope
        return gradient

    @cached_property
    def _prior_slopes(self) -> tuple[Program, dict[Node, int]]:
        density = total(distribution.logpdf(parameter) for parameter, distribution in self.problem.model.priors)
        places = {node: self.problem.layout.places[node.label] for node in walk([density]) if node.op is PARAMETER}
        return Program([derivative(density, node) for node in places], self.problem.values), places

    def weigher(self, likelihood: Objective) -> Weigh:
        """For a likelihood with no effects left in it."""

        def weigh(x: Floats) -> tuple[Floats, Float32s]:
            theta = self.theta(x)
            return likelihood.value(theta) + self.log_prior(theta), np.empty((len(x), 0), np.float32)

        return weigh

    def first_proposal(self) -> Proposal:
        """The normal approximation at each mode, with heavier tails."""
        thetas, free = self._modes.theta, self.free
        _, _, curvatures, gauss_newtons = local_derivatives(self._objective, self.space, thetas)
        centres = np.nan_to_num(self.space.step(self.origin, thetas)[:, free], posinf=0, neginf=0)
        ratios = (self.space.units(thetas)[0] / self.units(thetas))[:, free, None]
        among = np.ix_(np.arange(len(thetas)), free, free)
        roots = ratios * list(map(_covariance_factor, curvatures[among], gauss_newtons[among]))
        if self.solution.context.search.structure.kinked:
            roots = np.array([self._narrowed(*pair) for pair in zip(centres, roots, strict=True)])
        masses = self._modes.value + np.linalg.slogdet(roots)[1]
        mixture = StudentMixture.around(np.exp(np.nan_to_num(masses - masses.max())) + 0.02, centres, roots)
        spreads = np.isin(self.problem.layout.names, standing_as(SCALES, self.problem.model.effects))
        places = np.flatnonzero((spreads & (self.space.low == 0) & np.isinf(self.space.high))[free])
        return Proposal(mixture, places, np.clip(1.5 / np.linalg.norm(roots[0, places], axis=1), 1, 30))

    def _narrowed(self, centre: Floats, root: Floats) -> Floats:
        """Curvature knows nothing of a step in the likelihood, so look along each axis for where it really falls."""
        lengths = 2.0 ** -np.arange(12)
        steps = np.multiply.outer([lengths, -lengths], root.T).reshape(-1, len(centre))
        values = self._objective.value(self.theta(centre + np.vstack([0 * centre, steps])))
        falls = values[0] - values[1:].reshape(2, len(lengths), -1).max(axis=0)
        return np.asarray(root * lengths[np.minimum(np.sum(~(falls < 2), axis=0), len(lengths) - 1)])


def _covariance_factor(curvature: Floats, gauss_newton: Floats) -> Floats:
    """A root of the inverse of the curvature, or of the Gauss-Newton one where that is not definite."""
    for matrix in np.nan_to_num([curvature, gauss_newton], posinf=0, neginf=0):
        sizes = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-3))
        eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.outer(sizes, sizes))
        if eigenvalues.min(initial=1) > 0:
            break
    return np.asarray(eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-15)) / sizes[:, None])
