"""A linear mixed model's likelihood in its parameters as written, from its cross products, for its intervals."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.mixed.cross_products import CrossProducts
from truetalent.model.objective import BLOCK, Derivatives, Objective, change_basis
from truetalent.numerics.cholesky import threads_for
from truetalent.numerics.symmetric import absolute_eigenvalues
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.space import ParameterSpace

_STEP = 1e-4  # in a spread's log or logit, over which the gradient is differenced
_MAX_POINTS, _MAX_KEPT = 16, 1_000_000  # whose informations are kept, and their entries in all
_STILL, _STILL_IF_EXACT = 0.05, 3e-3  # the same, within which a spread's curvature is as at the estimates


class _Anchor(NamedTuple):
    estimate: Estimate
    used: Bools  # the parameters that have errors
    curvature: Floats  # among them, in local units


class LinearLikelihood(Objective):
    def __init__(self, products: CrossProducts, space: ParameterSpace, rows: int) -> None:
        self.products, self.space, self.rows = products, space, rows
        self.spreads = np.append(products.spreads, products.sigma)
        self._informations: dict[bytes, Floats] = {}  # the coefficients', at the latest spreads
        self._anchor: _Anchor | None = None

    def anchor(self, estimate: Estimate) -> None:
        """From now on, difference only the spreads that have moved from a clear estimate. In a large fit, few do."""
        units, used = self.space.units(estimate.theta)[0], np.asarray(estimate.covariance_factor.any(axis=1))
        local, curvature = estimate.covariance_factor[used] / units[used, None], np.zeros((len(used), len(used)))
        if local.shape[0] == local.shape[1]:
            undo = np.linalg.inv(local)
            curvature[np.ix_(used, used)] = undo.T @ undo
            self._anchor = _Anchor(estimate, used, curvature)

    def _at(self, theta: Floats, gradient: bool) -> list[Floats]:
        """The value, the gradient if it is wanted, and the coefficients' information."""
        step = max(1, BLOCK // self.products.symbolic.work)
        with np.errstate(all="ignore"), threads_for(self.products.symbolic):
            parts = [self._batch(theta[first : first + step], gradient) for first in range(0, len(theta), step)]
        fields = [np.concatenate(field) for field in zip(*parts, strict=True)]
        latest = list(self._informations.items())[-(_MAX_KEPT // max(fields[2][0].size, 1)) - 1 :][-_MAX_POINTS:]
        self._informations = dict([*latest, *zip(self._keys(theta), fields[2], strict=True)])
        return fields

    def _keys(self, theta: Floats) -> list[bytes]:
        return [spreads.tobytes() for spreads in theta[:, self.spreads]]

    def _batch(self, theta: Floats, with_gradient: bool) -> tuple[Floats, Floats, Floats]:
        products, sigma, gradient = self.products, theta[:, self.products.sigma], np.zeros(theta.shape)
        loadings, slopes = products.loadings(theta)
        reduced, columns = products.at(loadings), products.undo[:-1] / sigma[:, None, None]
        residual = products.undo[-1] / sigma[:, None, None] - theta[:, None, products.coefficients] @ columns
        pulls = residual @ reduced.squares
        squares = np.vecdot(pulls, residual)[:, 0]
        value = products.constant - (reduced.factor.logdet + products.n * np.log(2 * np.pi * sigma**2) + squares) / 2
        if with_gradient:
            gradient = -(slopes @ products.gradient(loadings, reduced, residual)[..., None])[..., 0] / 2
            gradient[:, products.coefficients] = (pulls @ columns.mT)[:, 0]
            gradient[:, products.sigma] += (squares - products.n) / sigma
        legal = np.isfinite(value) & (squares > 0)
        return np.where(legal, value, -np.inf), gradient, columns @ reduced.squares @ columns.mT

    def value(self, theta: Floats) -> Floats:
        return self._at(theta, gradient=False)[0] if len(theta) else np.zeros(0)

    def information(self, theta: Floats) -> Floats:
        """X'V^-1 X, among all the parameters."""
        matrix, own = np.zeros((*theta.shape, theta.shape[1])), self.products.coefficients
        known = [self._informations.get(key) for key in self._keys(theta)]
        new = np.array([one is None for one in known])
        found = iter(self._at(theta[new], gradient=False)[2] if new.any() else ())
        matrix[:, own[:, None], own] = [next(found) if one is None else one for one in known]
        return matrix

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        (starts, size), own, spreads = theta.shape, self.products.coefficients, self.spreads
        curvature, moved = np.zeros((starts, size, size)), spreads
        if self._anchor:
            estimate, used, curvature[:] = self._anchor
            still = used & (np.abs(self.space.step(estimate.theta, theta)) < (_STILL_IF_EXACT if exact else _STILL))
            moved = spreads[~still[:, spreads].all(axis=0)]
            if not len(moved) and np.all(theta == estimate.theta):  # its value is known, and its slope is 0
                units = self.space.units(theta)[0]
                curvature /= units[:, None] * units[..., None]
                top = np.full(starts, estimate.log_density)
                return change_basis(Derivatives(top, 0 * theta, curvature, curvature.copy()), basis)
        steps = np.zeros((1 + len(moved), starts, size))
        steps[1 + np.arange(len(moved)), :, moved] = _STEP
        points = self.space.move(theta + 0 * steps, steps)
        value, gradients, information = self._at(points.reshape(-1, size), gradient=True)
        # Differenced in logs and logits, where a spread that is near its limit still has digits.
        gradients, (units, bends) = gradients.reshape(points.shape), self.space.units(theta)
        local = gradients * np.where(self.space.transformed, self.space.units(points)[0], units)
        curvature[:, moved] = (local[0] - local[1:]).swapaxes(0, 1) / _STEP
        others = np.setdiff1d(np.arange(size), moved, assume_unique=True)
        curvature[:, others] = curvature.mT[:, others]
        curvature = (curvature + curvature.mT) / 2
        stand_in, square = np.zeros(curvature.shape), units[:, None] * units[..., None]
        for matrix, exact_one in zip(stand_in, curvature, strict=True):
            matrix[np.ix_(spreads, spreads)] = absolute_eigenvalues(np.nan_to_num(exact_one[np.ix_(spreads, spreads)]))
        curvature = (curvature + (local[0] * bends)[..., None] * np.eye(size)) / square
        stand_in /= square
        curvature[:, own[:, None], own] = stand_in[:, own[:, None], own] = information[:starts]
        return change_basis(Derivatives(value[:starts], gradients[0], curvature, stand_in), basis)
