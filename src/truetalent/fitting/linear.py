"""Fit a linear mixed model from its cross products, by ML or REML, with the coefficients and sigma profiled out.

The search is over the Cholesky factors of the effects' covariances, in which an sd of 0 and a correlation of 1 are
ordinary points. Each factor is that of columns made orthonormal, so that neither units nor centring matter.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.uncertainty import TANGENT_ROOT, SpreadNode, Uncertainty
from truetalent.mixed.cross_products import CrossProducts, Unsuitable
from truetalent.mixed.linear_model import cholesky_cells
from truetalent.mixed.singular import from_cholesky
from truetalent.model.objective import BLOCK, Derivatives, Objective, change_basis
from truetalent.numerics.symmetric import absolute_eigenvalues
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.space import ParameterSpace

_STEP = 1e-5  # over which the gradient is differenced
_TOLERANCE, _FIRST_STEPS, _MAX_STEPS = 1e-7, 15, 50
_HEAVY, _HEAVY_TOLERANCE = 20_000, 2e-3  # numbers in the factor, from which BFGS beats differencing at each step
_SETTLED = 1e-3  # the most that one more step may promise
_ZERO = 3e-3  # a column of a factor this short adds a hundred-thousandth to a level's variance
_FAR = 9.0  # in asinh: the effects then leave so little to sigma that S has lost half its digits
_FLAT = 1e-4  # a curvature, beside the diagonal's or beside 1, along which the variances are not identified
_LEAST_START, _LEAST_LUCK = 0.7, 0.02  # 0 is a saddle; and the share of the variance that a start leaves to sigma
_VAGUE = 0.25  # a standard error in asinh, past which the likelihood may have another peak
_PROBES = np.array([0.05, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6])  # in asinh, at which one is looked for


class Profiled(NamedTuple):
    """At a batch of points. The coefficients are those of the orthogonal columns."""

    value: Floats
    gradient: Floats
    sigma: Floats
    inverse_root: Floats  # of S; its last row gives the coefficients, and the others their covariance


class ProfiledLikelihood(Objective):
    """Of the asinh of each entry: like the log for a spread that the data show, and like the sd itself near 0."""

    def __init__(self, products: CrossProducts, reml: bool) -> None:
        self.products, self.reml, self.rows = products, reml, products.size
        self.df = products.n - reml * len(products.coefficients)
        self.heavy = products.symbolic.work > _HEAVY
        position = np.zeros(products.latents.parameters, np.intp)
        position[products.spreads] = np.arange(len(products.spreads))
        self.cells = [(position[own], *cell) for own, *cell in map(cholesky_cells, products.model.blocks)]
        self.basis = self._orthonormal_basis()
        self._last: tuple[Floats, Derivatives] | None = None

    def _orthonormal_basis(self) -> Floats:
        """From the entries to the loadings. An entry of 1 adds as much variance to a level's mean as its luck does."""
        products, count = self.products, len(self.products.spreads)
        diagonals, traces, basis = products.products[:, : products.size], *np.zeros((2, count, count))
        traces[*products.pairs] = diagonals.sum(axis=1)
        for own, rows, columns in self.cells:
            first = own[columns == 0]  # whose rows rise from 0
            levels = np.count_nonzero(diagonals[(products.pairs == first[0]).all(axis=0)])
            gram = (traces + traces.T)[np.ix_(first, first)] / (2 * levels)
            root = np.linalg.cholesky(np.linalg.inv(gram))
            basis[np.ix_(own, own)] = root[rows, rows[:, None]] * (columns == columns[:, None])
        return basis

    def start(self) -> Floats:
        """By the method of moments, from the least-squares residuals, as if the blocks did not overlap."""
        products, size, start = self.products, self.products.size, np.zeros(len(self.basis))
        directions = self.basis[np.concatenate([own[columns == 0] for own, _, columns in self.cells])]
        squares, sums = products.entries(directions), directions @ products.sides[:, -1]
        traces = squares[:, :size].sum(axis=1)
        norms = np.sqrt(2 * np.vecdot(squares, squares) - np.vecdot(squares[:, :size], squares[:, :size]))
        moments = sums @ sums.T * products.n / products.gram[-1, -1] / norms / norms[:, None]
        explained, by_luck = np.diagonal(moments) @ traces / products.n, np.sum((traces / norms) ** 2) / products.n
        luck = np.clip((1 - explained) / max(1 - by_luck, _LEAST_LUCK), _LEAST_LUCK, 1)
        covariance, first = moments / luck - np.diag(traces / norms**2), 0
        for own, rows, columns in self.cells:
            block = slice(first, first + rows.max() + 1)
            sizes, axes = np.linalg.eigh(covariance[block, block])
            start[own] = np.linalg.cholesky(axes * np.maximum(sizes, _LEAST_START**2) @ axes.T)[rows, columns]
            first = block.stop
        return np.arcsinh(start)

    def profiled(self, points: Floats, gradient: bool = True) -> Profiled:
        step = max(1, BLOCK // self.products.symbolic.work)
        parts = [self._profiled(points[first : first + step], gradient) for first in range(0, len(points), step)]
        return parts[0] if len(parts) == 1 else Profiled(*map(np.concatenate, zip(*parts, strict=True)))

    def _profiled(self, points: Floats, gradient: bool) -> Profiled:
        products, loadings = self.products, np.sinh(np.clip(points, -_FAR, _FAR)) @ self.basis
        reduced = products.at(loadings)
        inverse_root = np.linalg.inv(np.linalg.cholesky(reduced.squares))
        logs = np.log(np.diagonal(inverse_root, axis1=1, axis2=2))
        sigma = np.exp(-logs[:, -1]) / np.sqrt(self.df)
        value = products.constant - (reduced.factor.logdet + self.df * (1 + np.log(2 * np.pi * sigma**2))) / 2
        weights = inverse_root[:, -1:] * np.sqrt(self.df)
        if self.reml:
            value += logs[:, :-1].sum(axis=1) + np.log(np.diagonal(products.transform)[:-1]).sum()
            weights = np.concatenate([inverse_root[:, :-1], weights], axis=1)
        slopes = products.gradient(loadings, reduced, weights) @ self.basis.T if gradient else 0
        legal = np.isfinite(value) & (np.abs(points).max(axis=1) < _FAR)
        return Profiled(np.where(legal, value, -np.inf), -slopes * np.cosh(points) / 2, sigma, inverse_root)

    def around(self, point: Floats) -> tuple[Floats, Profiled, Floats]:
        """The point and a small step from it along each axis; all that is profiled there; and the curvature."""
        points = point + _STEP * np.eye(len(point) + 1, len(point), -1)
        there = self.profiled(points)
        curvature = (there.gradient[0] - there.gradient[1:]) / _STEP
        return points, there, (curvature + curvature.T) / 2

    def value(self, theta: Floats) -> Floats:
        return self.profiled(theta, gradient=False).value

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        """For one start."""
        if self.heavy and self._last:
            there, (before, known) = self.profiled(theta), self._last
            step, change, curvature = theta[0] - before, known.gradient[0] - there.gradient[0], known.gauss_newton[0]
            if step @ change > 0:
                expected = curvature @ step
                curvature = curvature + np.outer(change, change) / (step @ change)
                curvature -= np.outer(expected, expected) / (step @ expected)
        else:
            _, there, curvature = self.around(theta[0])
        definite = absolute_eigenvalues(np.nan_to_num(curvature))
        self._last = theta[0].copy(), Derivatives(there.value[:1], there.gradient[:1], curvature[None], definite[None])
        return change_basis(self._last[1], basis)

    def maximum(self, start: Floats) -> Floats:
        """With each column of a factor that is as good as 0 set to 0.

        Where the first of some correlated effects hardly varies, the way to a singular optimum is a long curved valley.
        So a search that is slow goes on from the nearest singular point, if that leads higher.
        """
        optimum = self._newton(start, _FIRST_STEPS)
        if not optimum.converged[0]:
            singular = [self._lower_rank(optimum.theta[0], *cell) for cell in self.cells if len(cell[0]) > 1]
            optima = [self._newton(point, _MAX_STEPS) for point in (*singular, optimum.theta[0])]
            optimum = max(optima, key=lambda optimum: optimum.value[0] + _SETTLED * optimum.converged[0])
        if not optimum.converged[0]:
            raise Unsuitable
        (point,) = optimum.theta
        for own, _, columns in self.cells:
            point[own] *= np.sqrt(np.bincount(columns, point[own] ** 2))[columns] > _ZERO
        return np.asarray(point)

    def _newton(self, start: Floats, steps: int) -> Optima:
        self._last, never, ends = None, np.zeros(len(start), bool), np.full(len(start), np.inf)
        space = ParameterSpace(-ends, ends, -ends, ends, np.ones(len(start)), never, never)
        return maximise(self, space, start[None], None, _HEAVY_TOLERANCE if self.heavy else _TOLERANCE, steps)

    def _lower_rank(self, point: Floats, own: Ints, rows: Ints, columns: Ints) -> Floats:
        """With one block's least principal component taken out."""
        factor, point = np.zeros((rows.max() + 1,) * 2), point.copy()
        factor[rows, columns] = np.sinh(point[own])
        axes, sizes, _ = np.linalg.svd(factor)
        point[own] = np.arcsinh(np.linalg.qr((axes * np.append(sizes[:-1], 0)).T).R.T[rows, columns])
        return point

    def other_peak(self, point: Floats, value: float, errors: Floats) -> Floats | None:
        """A higher point along the axis of some vague entry of a factor's diagonal."""
        diagonal = np.concatenate([own[rows == columns] for own, rows, columns in self.cells])
        vague = diagonal[~(errors[diagonal] < _VAGUE) | (point[diagonal] == 0)]
        if not len(vague) or self.heavy:
            return None
        probes = np.where(np.eye(len(point))[vague, None], _PROBES[:, None], point).reshape(-1, len(point))
        values = self.value(probes)
        return probes[values.argmax()] if values.max() > value + _SETTLED else None


class LinearFit(NamedTuple):
    estimate: Estimate  # whose limits are exact even in `theta`
    satterthwaite: Uncertainty | None


def fit_linear(products: CrossProducts, reml: bool) -> LinearFit:
    """Raises `Unsuitable` if the optimum is not a clear one, since the general route can say what is wrong."""
    if products.n <= len(products.coefficients) + 1:
        raise Unsuitable
    try:
        likelihood = ProfiledLikelihood(products, reml)
        start: Floats | None = likelihood.start()
        while start is not None:
            points, there, curvature = likelihood.around(likelihood.maximum(start))
            axes = _axes(curvature, there.gradient[0], points[0] != 0)
            start = likelihood.other_peak(points[0], there.value[0], np.hypot.reduce(axes, axis=1, initial=0))
    except np.linalg.LinAlgError:
        raise Unsuitable from None
    return _as_written(likelihood, points, there, axes)


def _axes(curvature: Floats, gradient: Floats, free: Bools) -> Floats:
    """(entries, directions): uncorrelated errors of the entries that are not 0."""
    sizes = np.sqrt(np.maximum(np.diagonal(curvature), 1))
    if not np.isfinite(curvature).all() or np.linalg.eigvalsh(curvature / sizes / sizes[:, None])[0] < _FLAT:
        raise Unsuitable
    axes = np.zeros((len(free), free.sum()))
    axes[free] = np.linalg.inv(np.linalg.cholesky(curvature[np.ix_(free, free)])).T
    if np.square(gradient @ axes).sum() / 2 > _SETTLED:
        raise Unsuitable
    return axes


def _as_written(likelihood: ProfiledLikelihood, points: Floats, there: Profiled, axes: Floats) -> LinearFit:
    """The parameters and their errors, from the optimum and the points around it."""
    products, names = likelihood.products, likelihood.products.latents.layout.names
    coefficients, rows = products.coefficients, there.inverse_root @ products.transform
    thetas, factors = np.zeros((len(points), len(names))), np.zeros((len(points), len(names), len(coefficients)))
    thetas[:, coefficients], thetas[:, products.sigma] = -rows[:, -1, :-1] / rows[:, -1, -1:], there.sigma
    thetas[:, products.spreads] = np.sinh(points) @ likelihood.basis * there.sigma[:, None]
    thetas = from_cholesky(thetas, products.model.blocks)
    factors[:, coefficients] = rows[:, :-1, :-1].mT * there.sigma[:, None, None]
    spreads, sds = np.ones(len(names), bool), np.zeros(len(names), bool)
    spreads[[*coefficients, *products.references]] = False
    sds[np.concatenate([[products.sigma], *(own for own, _ in products.model.blocks)])] = True
    idle, theta = np.isnan(thetas[0]), np.nan_to_num(thetas[0])
    at_limit = np.where(sds, theta == 0, spreads & (np.abs(theta) == 1))
    moving = ~(idle | at_limit) & (spreads | (not likelihood.reml))  # under REML, the coefficients do not follow
    moves = np.where(moving[:, None], np.nan_to_num(thetas[1:] - theta).T @ axes / _STEP, 0)
    factor = np.column_stack([factors[0], moves, sds * theta / np.sqrt(2 * likelihood.df)])
    diagnoses: dict[str, Diagnosis] = {names[place]: "reference" for place in sorted(products.references)}
    for place in np.flatnonzero(idle | at_limit):
        diagnoses[names[place]] = "limit" if at_limit[place] else "unidentified"
    value, null_space = float(there.value[0]), np.eye(len(names))[:, idle]
    estimate = Estimate(theta, theta, value, value, True, factor, null_space, diagnoses, thetas[:0], there.value[:0])
    if not likelihood.reml:
        return LinearFit(estimate, None)
    changes = np.tensordot(axes.T, factors[1:] - factors[0], 1) / _STEP
    nodes = [
        SpreadNode(theta + TANGENT_ROOT * move, factors[0] + TANGENT_ROOT * change, None)
        for move, change in zip(moves.T, changes, strict=True)
    ]
    errors = replace(Uncertainty.at_estimate(estimate, spreads), locations=len(coefficients), nodes=nodes)
    low, high = np.where(sds, 0, np.where(spreads, -1, -np.inf)), np.where(spreads & ~sds, 1, np.inf)
    return LinearFit(estimate, replace(errors, low=low, high=high, residual_df=likelihood.df, root=TANGENT_ROOT))
