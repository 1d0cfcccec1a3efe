"""Exact second derivatives of a linear mixed model's profiled likelihood, where all its effects share one factor.

The levels are then independent, so the curvature is a sum of products of each level's M = Z'V^-1 Z and N = Z'V^-1 A
(Lindstrom and Bates, 1988). Any other model differences its gradient, at the cost of a factor for each spread.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.cholesky_kernels import inverse_block_factors
from truetalent.numerics.symmetric import gram_matrix, inverse_cholesky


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
        changes = changes + changes.mT
        taken = np.einsum("kab,aibj->kij", changes, _outer_sums(n, n))  # from S, as whitened
        curvature = np.einsum("kab,lcd,bcda->kl", changes, changes, _outer_sums(m, u - m / 2))
        curvature -= np.einsum("kij,lij->kl", taken * np.maximum.outer(powers, powers), taken) / 2
        curvature -= 2 * np.einsum("kab,lab->kl", by_covariance @ moves, moves)
        gradient = np.einsum("kab,ab->k", changes, by_covariance)
        slopes = (taken * _half_triangle(columns)) @ inverse_root
        return Expansion(-2 * np.log(factors.diagonal().T).sum(), inverse_root, slopes, gradient, curvature)


@cache
def _half_triangle(size: int) -> Floats:
    """What takes a small change in the identity to that in its Cholesky factor."""
    return np.tri(size) - np.eye(size) / 2


def _outer_sums(one: Floats, other: Floats) -> Floats:
    """Over the levels, of the outer products of two matrices for each."""
    sums = one.reshape(-1, one.shape[-1]) @ other.reshape(-1, other.shape[-1]).T
    return sums.reshape(*one.shape[:-1], *other.shape[:-1])
