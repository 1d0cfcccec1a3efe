"""Exact second derivatives of a linear mixed model's profiled likelihood, where all its effects share one factor.

The levels are then independent, so the curvature is a sum of products of each level's M = Z'V^-1 Z and N = Z'V^-1 A
(Lindstrom and Bates, 1988). Any other model differences its gradient, at the cost of a factor for each spread.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.level_sums import LevelSums
from truetalent.numerics.cholesky_kernels import inverse_block_factors
from truetalent.numerics.symmetric import gram_matrix, inverse_cholesky

# The exact curvature takes the fourth power of Z's columns, and the square of those times A's.
_MOST_SLOPES, _MOST_SUMS = 6, 200


class Expansion(NamedTuple):
    logdet: Floats  # of H
    inverse_root: Floats  # of S
    inverse_root_slopes: Floats  # along each direction
    gradient: Floats
    curvature: Floats


class OneFactor(NamedTuple):
    sums: Floats  # each level's Z'[Z A] with no loadings, as (Z's columns, Z's and then A's, levels)
    patterns: Floats  # (Z's columns, loadings, a level's latents): where each loading stands in the covariance's root
    gram: Floats  # A'A

    @classmethod
    def of(cls, sums: LevelSums, gram: Floats) -> Self | None:
        summands = sums.summands
        columns, starts = list(dict.fromkeys(one.column for one in summands)), sorted({one.start for one in summands})
        if len(sums.indexes) > 1 or len(columns) > _MOST_SLOPES or len(columns) * len(gram) > _MOST_SUMS:
            return None
        patterns = np.zeros((len(columns), 1 + max(one.loading for one in summands), len(starts)))
        for loading, column, _, start in summands:
            patterns[columns.index(column), loading, starts.index(start)] += 1
        by_level = [[*(sums.between(0, 0, a, b) for b in columns), *sums.against_design(0, a)] for a in columns]
        return cls(np.array(by_level), patterns, gram)

    def expansion(self, loadings: Floats, directions: Floats, powers: Floats) -> Expansion:
        """Of -(log det H + the logs of S's pivots, each times its power) / 2, along some directions of the loadings.

        All but the last of the powers are equal.
        """
        size, columns, levels = len(self.sums), len(self.gram), self.sums.shape[-1]
        root, moves = loadings @ self.patterns, (directions @ self.patterns).swapaxes(0, 1)
        loaded = (root.T @ self.sums.reshape(size, -1)).reshape(-1, size + columns, levels)
        precision = root.T @ loaded[:, :size]
        precision.reshape(-1, levels)[:: len(precision) + 1] += 1
        (factors,) = inverse_block_factors(precision[None])
        white = np.einsum("abg,bcg->acg", factors, loaded)
        reduced = self.sums - np.einsum("bag,bcg->acg", white[:, :size], white)
        inverse_root = inverse_cholesky(self.gram - gram_matrix(white[:, size:]).sum(axis=0))

        # With N's columns whitened by S, and U = N diag(powers) N', the gradient by the covariance is (U - M) / 2.
        m, n = reduced[:, :size], inverse_root @ reduced[:, size:]
        u = np.einsum("acg,bcg->abg", n * powers[:, None], n)
        by_covariance = (u - m).sum(axis=-1) / 2
        changes = moves @ root.T
        changes = _flat(changes + changes.mT)
        taken = changes @ _kronecker_sums(n, n)  # from S, as whitened
        curvature = changes @ _kronecker_sums(m, u - m / 2) @ changes.T
        curvature -= taken * np.maximum.outer(powers, powers).ravel() @ taken.T / 2
        curvature -= 2 * _flat(by_covariance @ moves) @ _flat(moves).T
        gradient = changes @ by_covariance.ravel()
        slopes = (taken.reshape(-1, columns, columns) * _half_triangle(columns)) @ inverse_root
        return Expansion(-2 * np.log(factors.diagonal().T).sum(), inverse_root, slopes, gradient, curvature)


@cache
def _half_triangle(size: int) -> Floats:
    """What takes a small change in the identity to that in its Cholesky factor."""
    return np.tri(size) - np.eye(size) / 2


def _flat(matrices: Floats) -> Floats:
    return matrices.reshape(len(matrices), -1)


def _kronecker_sums(one: Floats, other: Floats) -> Floats:
    """Over the levels, of the Kronecker products of two matrices of one shape."""
    rows, columns, levels = one.shape
    sums = one.reshape(-1, levels) @ other.reshape(-1, levels).T
    return sums.reshape(rows, columns, rows, columns).swapaxes(1, 2).reshape(rows * rows, -1)
