"""Starts for a linear mixed model: its effects' covariance over sigma squared, from the least-squares residuals.

The effects are those of some `directions` of the loadings, each of which picks out one column of Z.
"""

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.cross_products import CrossProducts
from truetalent.mixed.one_factor import OneFactor
from truetalent.numerics.cholesky_kernels import inverse_block_factors

_LEAST_LUCK = 0.02  # the share of the variance that a start leaves to sigma
_LEAST_LEFT = 0.1  # the share of an effect's levels that a start takes the coefficients to leave free
_RIDGE = 1e-9  # for a level with too few rows to fit its own slopes


def moments_apart(products: CrossProducts, directions: Floats, df: float, reml: bool) -> Floats:
    """From each level's sums, as if the effects did not overlap."""
    squares, sides = products.entries(directions), products.sides_at(directions)
    diagonal, sums = squares[:, : products.size], sides[:, -1]
    traces = diagonal.sum(axis=1)
    left = _left_free(sides[:, :-1], traces, reml)
    norms = np.sqrt(left * (2 * np.vecdot(squares, squares) - np.vecdot(diagonal, diagonal)))
    traces, moments = left * traces, sums @ sums.T * df / products.gram[-1, -1] / norms / norms[:, None]
    explained, by_luck = moments.diagonal() @ traces / df, ((traces / norms) ** 2).sum() / df
    luck = min(max((1 - explained) / max(1 - by_luck, _LEAST_LUCK), _LEAST_LUCK), 1)
    return np.asarray(moments / luck - np.diag(traces / norms**2))


def moments_by_level(factor: OneFactor, directions: Floats, df: float, reml: bool) -> Floats:
    """From each level's own regression (Swamy, 1970), with less weight for a level that says less."""
    columns, size = (directions @ factor.patterns).sum(axis=-1).T, len(factor.sums)
    sums = (columns @ factor.sums.reshape(size, -1)).reshape(len(columns), *factor.sums.shape[1:])
    gram, residuals, total = columns @ sums[:, :size], sums[:, -1], factor.gram[-1, -1]
    (roots,) = inverse_block_factors((gram + _RIDGE * np.eye(len(columns))[..., None])[None])
    inverse = np.einsum("bag,bcg->acg", roots, roots)
    effects, vagueness = np.einsum("abg,bg->ag", inverse, residuals), inverse.trace()
    left = _left_free(sums[:, size:-1], gram.sum(axis=-1).diagonal(), reml)
    within = df - left.sum() * len(vagueness) + _RIDGE * vagueness.sum()
    luck = min(max((total - np.vdot(effects, residuals)) / max(within, 1), _LEAST_LUCK * total / df), total / df)
    weights = (1 + vagueness) ** -2
    effects /= np.sqrt(left * luck)[:, None]
    return np.asarray(((effects * weights) @ effects.T - inverse @ weights) / weights.sum())


def _left_free(against_design: Floats, traces: Floats, reml: bool) -> Floats:
    """The share of each effect that the coefficients do not take, for which only REML allows."""
    return np.asarray(np.maximum(1 - reml * np.square(against_design).sum(axis=(1, 2)) / traces, _LEAST_LEFT))
