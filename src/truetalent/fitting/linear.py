"""Fit a linear mixed model from its cross products, by ML or REML, with the coefficients and sigma profiled out.

The search is over the Cholesky factors of the effects' covariances, in which an sd of 0 and a correlation of 1 are
ordinary points. Each factor is that of columns made orthonormal, so that neither units nor centring matter.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.uncertainty import TANGENT_ROOT, SpreadNode, Uncertainty
from truetalent.mixed.cross_products import CrossProducts, Unsuitable
from truetalent.mixed.linear_moments import moments_apart, moments_by_level
from truetalent.mixed.one_factor import OneFactor
from truetalent.mixed.singular import from_cholesky
from truetalent.model.objective import BLOCK, Derivatives, Objective, change_basis
from truetalent.numerics.symmetric import absolute_eigenvalues, inverse_cholesky
from truetalent.optimize.estimate import Diagnosis, Estimate
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.space import ParameterSpace

_STEP = 1e-5  # over which the gradient is differenced
_TOLERANCE, _FIRST_STEPS, _MAX_STEPS = 1e-7, 15, 50
_HEAVY, _HEAVY_TOLERANCE = 20_000, 2e-3  # numbers in the factor, from which BFGS beats differencing at each step
_PLAIN_STEPS, _LONG_STEP = 12, 0.5  # with no trust region
# The last step is taken with no new curvature, which puts the degrees of freedom out by about its length, as a share.
# So that a quantile of t moves by only some millionths, it may be this long for each level, up to a limit.
_LAST_STEP_A_LEVEL, _LAST_STEP = 4e-6, 2e-3
_SETTLED = 1e-3  # the most that one more step may promise
_ZERO = 3e-3  # a column of a factor this short adds a hundred-thousandth to a level's variance
_FAR = 9.0  # in asinh: the effects then leave so little to sigma that S has lost half its digits
_FLAT = 1e-4  # a curvature, beside the diagonal's or beside 1, along which the variances are not identified
_LEAST_START = 0.7  # since 0 is a saddle
_VAGUE = 0.25  # a standard error in asinh, past which the likelihood may have another peak
_OVERLAP, _RIVAL_STARTS = 0.5, (0.6, 3.5)  # a cosine between two effects' covariances; and two sizes, in asinh
_PROBES = np.array([0.05, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6])  # in asinh, at which one is looked for


class Profiled(NamedTuple):
    """At a batch of points. The coefficients are those of the orthogonal columns."""

    value: Floats
    gradient: Floats
    inverse_root: Floats  # of S; its last row gives the coefficients and sigma, and the others their covariance


class Neighbourhood(NamedTuple):
    """A point and a small step from it along each axis; all that is profiled there; and the curvature."""

    points: Floats
    there: Profiled
    curvature: Floats

    def moved(self, step: Floats) -> "Neighbourhood":
        """By a short Newton step, with no new evaluation."""
        shares = np.append(-step.sum(), step) / _STEP
        _, *linear = (field + (field.T @ shares).T for field in self.there)
        value = self.there.value + self.there.gradient @ step / 2
        return Neighbourhood(self.points + step, Profiled(value, *linear), self.curvature)


class ProfiledLikelihood(Objective):
    """Of the asinh of each entry: like the log for a spread that the data show, and like the sd itself near 0."""

    def __init__(self, products: CrossProducts, reml: bool) -> None:
        self.products, self.reml, self.rows = products, reml, products.size
        self.df = products.n - reml * len(products.coefficients)
        self._factor = products.one_factor
        self.heavy = products.symbolic.work > _HEAVY
        self._by_bfgs = self.heavy and not self._factor
        self.cells = products.model.cells
        self.basis = self._orthonormal_basis()
        self._steps = _STEP * np.eye(len(self.basis) + 1, len(self.basis), -1)
        # The likelihood has each pivot of S to a power: the coefficients' only under REML, and the residual's.
        self._powers = np.array([reml] * len(products.coefficients) + [self.df], np.float64)
        self._constant = products.constant - self.df * (1 + math.log(2 * math.pi / self.df)) / 2
        self._constant += reml * np.log(products.transform.diagonal()).sum()
        self._last: Neighbourhood | None = None

    def _orthonormal_basis(self) -> Floats:
        """From the entries to the loadings. An entry of 1 adds as much variance to a level's mean as its luck does."""
        products, count = self.products, len(self.products.spreads)
        diagonals, traces, basis = products.products[:, : products.size], *np.zeros((2, count, count))
        traces[*products.pairs] = diagonals.sum(axis=1)
        traces, pairs = (traces + traces.T) / 2, products.pairs.T.tolist()
        for own, rows, columns in self.cells:
            first = own[columns == 0]  # whose rows rise from 0
            levels = np.count_nonzero(diagonals[pairs.index([first[0], first[0]])])
            root = inverse_cholesky(traces[first[::-1, None], first[::-1]] / levels)[::-1, ::-1].T
            basis[own[:, None], own] = root[rows, rows[:, None]] * (columns == columns[:, None])
        return basis

    def start(self) -> Floats:
        """By the method of moments. On a balanced table these are the analysis of variance's, and so already REML's."""
        directions = self.basis[np.concatenate([own[columns == 0] for own, _, columns in self.cells])]
        if self._factor:
            covariance = moments_by_level(self._factor, directions, self.df, self.reml)
        else:
            covariance = moments_apart(self.products, directions, self.df, self.reml)
        start, first = np.zeros(len(self.basis)), 0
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
        products, loadings = self.products, np.sinh(points.clip(-_FAR, _FAR)) @ self.basis
        reduced = products.at(loadings)
        inverse_root = np.linalg.inv(np.linalg.cholesky(reduced.squares))
        weights = (inverse_root * np.sqrt(self._powers)[:, None])[:, 0 if self.reml else -1 :]
        slopes = products.gradient(loadings, reduced, weights) @ self.basis.T if gradient else 0
        value = self._value(points, inverse_root, reduced.factor.logdet)
        return Profiled(value, -slopes * np.cosh(points) / 2, inverse_root)

    def _value(self, points: Floats, inverse_root: Floats, logdet: Floats) -> Floats:
        value = self._constant + np.log(inverse_root.diagonal(axis1=1, axis2=2)) @ self._powers - logdet / 2
        return np.where(np.isfinite(value) & (np.abs(points).max(axis=1) < _FAR), value, -np.inf)

    def around(self, point: Floats) -> Neighbourhood:
        points = point + self._steps
        if self._factor:
            return self._around_exactly(self._factor, points)
        there = self.profiled(points)
        curvature = (there.gradient[0] - there.gradient[1:]) / _STEP
        return Neighbourhood(points, there, (curvature + curvature.T) / 2)

    def _around_exactly(self, factor: OneFactor, points: Floats) -> Neighbourhood:
        entries, slopes = np.sinh(points[0].clip(-_FAR, _FAR)), np.cosh(points[0])
        found = factor.expansion(entries @ self.basis, slopes[:, None] * self.basis, self._powers)
        curvature = found.curvature - np.diag(found.gradient * entries / slopes)
        value = self._value(points[:1], found.inverse_root[None], found.logdet) + self._steps @ found.gradient
        roots = found.inverse_root + np.einsum("pe,eab->pab", self._steps, found.inverse_root_slopes)
        return Neighbourhood(points, Profiled(value, found.gradient - self._steps @ curvature, roots), curvature)

    def value(self, theta: Floats) -> Floats:
        return self.profiled(theta, gradient=False).value

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        """For one start."""
        _, there, curvature = self._expanded(theta[0], afresh=not self._by_bfgs)
        definite = absolute_eigenvalues(np.nan_to_num(curvature))
        return change_basis(Derivatives(there.value[:1], there.gradient[:1], curvature[None], definite[None]), basis)

    def _expanded(self, point: Floats, afresh: bool) -> Neighbourhood:
        """Unless `afresh`, it has only the one point, and the last one's curvature with the BFGS update."""
        if afresh or not (last := self._last):
            self._last = self.around(point)
            return self._last
        there, curvature = self.profiled(point[None]), absolute_eigenvalues(np.nan_to_num(last.curvature))
        step, change = point - last.points[0], last.there.gradient[0] - there.gradient[0]
        if step @ change > 0:
            expected = curvature @ step
            curvature = curvature + np.outer(change, change) / (step @ change)
            curvature -= np.outer(expected, expected) / (step @ expected)
        self._last = Neighbourhood(point[None].copy(), there, curvature)
        return self._last

    def maximum(self, start: Floats) -> Neighbourhood:
        """With each column of a factor that is as good as 0 set to 0."""
        near = self._plain_newton(start)
        point = near.points[0] if near else self._trust_region(start)
        kept = np.ones(len(point), bool)
        for own, _, columns in self.cells:
            kept[own] = np.bincount(columns, point[own] ** 2)[columns] > _ZERO**2
        return near if near and kept.all() else self.around(point * kept)

    def _plain_newton(self, point: Floats) -> Neighbourhood | None:
        """Steps of a limited length, which are all that most fits need; None once one of them goes down."""
        value, length = -np.inf, np.inf
        short = min(_LAST_STEP_A_LEVEL * self.products.fewest_levels, _LAST_STEP)
        for _ in range(_PLAIN_STEPS):
            near = self._expanded(point, afresh=not self._by_bfgs or value == -np.inf or length < 10 * _LAST_STEP)
            root = inverse_cholesky(near.curvature)
            concave = not math.isnan(root[0, 0])
            if not concave:
                root = inverse_cholesky(absolute_eigenvalues(np.nan_to_num(near.curvature)))
            step = root @ near.there.gradient[0] @ root
            length = np.abs(step).max()
            if not (math.isfinite(length) and near.there.value[0] > value - _SETTLED):
                break
            if length < short and len(near.points) > 1:
                return near.moved(step) if concave else None
            point, value = point + step / max(1, length / _LONG_STEP), near.there.value[0]
        return None

    def _trust_region(self, start: Floats) -> Floats:
        """Where the first of some correlated effects hardly varies, the way to a singular optimum is a long curved
        valley. So a search that is slow goes on from the nearest singular point, if that leads higher."""
        optimum = self._newton(start, _FIRST_STEPS)
        if not optimum.converged[0]:
            singular = [self._lower_rank(optimum.theta[0], *cell) for cell in self.cells if len(cell[0]) > 1]
            optima = [self._newton(point, _MAX_STEPS) for point in (*singular, optimum.theta[0])]
            optimum = max(optima, key=lambda optimum: optimum.value[0] + _SETTLED * optimum.converged[0])
        if not optimum.converged[0]:
            raise Unsuitable
        return np.asarray(optimum.theta[0])

    def _newton(self, start: Floats, steps: int) -> Optima:
        self._last, never, ends = None, np.zeros(len(start), bool), np.full(len(start), np.inf)
        space = ParameterSpace(-ends, ends, -ends, ends, np.ones(len(start)), never, never)
        return maximise(self, space, start[None], None, _HEAVY_TOLERANCE if self._by_bfgs else _TOLERANCE, steps)

    def _lower_rank(self, point: Floats, own: Ints, rows: Ints, columns: Ints) -> Floats:
        """With one block's least principal component taken out."""
        factor, point = np.zeros((rows.max() + 1,) * 2), point.copy()
        factor[rows, columns] = np.sinh(point[own])
        axes, sizes, _ = np.linalg.svd(factor)
        point[own] = np.arcsinh(np.linalg.qr((axes * np.append(sizes[:-1], 0)).T).R.T[rows, columns])
        return point

    def highest(self, start: Floats) -> Neighbourhood:
        """Effects that nearly repeat each other, as a level and an uncorrelated slope on years do, can be both small or
        both large and cancelling. Each is a peak, so both are climbed."""
        best, overlapping = self.maximum(start), self._overlapping()
        for size in _RIVAL_STARTS if overlapping.any() else ():
            with suppress(Unsuitable, np.linalg.LinAlgError):
                rival = self.maximum(np.where(overlapping, size, start))
                best = rival if rival.there.value[0] > best.there.value[0] + _SETTLED else best
        return best

    def _overlapping(self) -> Bools:
        """The diagonal entries of blocks whose covariances of the rows are nearly in proportion."""
        products, overlapping = self.products, np.zeros(len(self.basis), bool)
        if len(self.cells) > 1:
            squares = np.zeros(self.basis.shape)
            squares[*products.pairs] = np.vecdot(products.products, products.products)
            norms = np.sqrt(squares.diagonal())
            alike = squares + squares.T > _OVERLAP * norms * norms[:, None]
            for own, rows, columns in self.cells:
                alike[own[:, None], own] = False
                overlapping[own[rows == columns]] = alike[own].any()
        return overlapping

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
        near: Neighbourhood | None = likelihood.highest(likelihood.start())
        while near:
            points, there, curvature = near
            axes = _axes(curvature, there.gradient[0], points[0] != 0)
            start = likelihood.other_peak(points[0], there.value[0], np.hypot.reduce(axes, axis=1, initial=0))
            near = None if start is None else likelihood.maximum(start)
    except np.linalg.LinAlgError:
        raise Unsuitable from None
    return _as_written(likelihood, points, there, axes)


def _axes(curvature: Floats, gradient: Floats, free: Bools) -> Floats:
    """(entries, directions): uncorrelated errors of the entries that are not 0."""
    scales = np.maximum(curvature.diagonal(), 1)
    if not np.isfinite(inverse_cholesky(curvature - np.diag(_FLAT * scales))).all():
        raise Unsuitable
    axes = np.zeros((len(free), free.sum()))
    axes[free] = inverse_cholesky(curvature[free][:, free]).T
    if np.square(gradient @ axes).sum() / 2 > _SETTLED:
        raise Unsuitable
    return axes


def _as_written(likelihood: ProfiledLikelihood, points: Floats, there: Profiled, axes: Floats) -> LinearFit:
    """The parameters and their errors, from the optimum and the points around it."""
    products, names = likelihood.products, likelihood.products.latents.layout.names
    coefficients, rows = products.coefficients, there.inverse_root @ products.transform
    sigma = likelihood.df**-0.5 / there.inverse_root[:, -1, -1]
    thetas, factors = np.zeros((len(points), len(names))), np.zeros((len(points), len(names), len(coefficients)))
    thetas[:, coefficients], thetas[:, products.sigma] = -rows[:, -1, :-1] / rows[:, -1, -1:], sigma
    thetas[:, products.spreads] = np.sinh(points) @ likelihood.basis * sigma[:, None]
    thetas = from_cholesky(thetas, products.model.blocks)
    factors[:, coefficients] = rows[:, :-1, :-1].mT * sigma[:, None, None]
    spreads, sds = np.ones(len(names), bool), np.zeros(len(names), bool)
    spreads[[*coefficients, *products.references]] = False
    sds[products.sigma] = True
    for own, _ in products.model.blocks:
        sds[own] = True
    idle, theta = np.isnan(thetas[0]), np.where(np.isnan(thetas[0]), 0, thetas[0])
    at_limit = np.where(sds, theta == 0, spreads & (np.abs(theta) == 1))
    moving = ~(idle | at_limit) & (spreads | (not likelihood.reml))  # under REML, the coefficients do not follow
    moves = np.where(moving & ~np.isnan(thetas[1:]), thetas[1:] - theta, 0).T @ axes / _STEP
    factor = np.concatenate([factors[0], moves, (sds * theta / math.sqrt(2 * likelihood.df))[:, None]], axis=1)
    diagnoses: dict[str, Diagnosis] = {names[place]: "reference" for place in sorted(products.references)}
    for place in np.flatnonzero(idle | at_limit):
        diagnoses[names[place]] = "limit" if at_limit[place] else "unidentified"
    value, null_space = float(there.value[0]), np.eye(len(names))[:, idle]
    estimate = Estimate(theta, theta, value, value, True, factor, null_space, diagnoses, thetas[:0], there.value[:0])
    if not likelihood.reml:
        return LinearFit(estimate, None)
    changes = np.einsum("ea,epc->apc", axes, factors[1:] - factors[0]) / _STEP
    nodes = [
        SpreadNode(theta + TANGENT_ROOT * move, factors[0] + TANGENT_ROOT * change, None)
        for move, change in zip(moves.T, changes, strict=True)
    ]
    low, high = np.where(sds, 0, np.where(spreads, -1, -np.inf)), np.where(spreads & ~sds, 1, np.inf)
    errors = Uncertainty(
        theta, factor, len(coefficients), spreads, low, high, nodes=nodes, residual_df=likelihood.df, root=TANGENT_ROOT
    )
    return LinearFit(estimate, errors)
