"""How talents, and how luck, are correlated between statistics: a multivariate normal model, fitted by Fisher scoring.

An entity's records are in units of their own luck, as u ~ N(0, D R D + C). R correlates talents and C luck, and D is
diagonal, with each talent's sd in those units. D grows with the sample and C does not, which tells the two apart.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Bools, Floats

# The priors' sds before the table has its say: of talents' correlations, of luck's where two statistics may be made in
# the same trials, and of luck's where they seem not to be. Each is worth so many well measured correlations.
_PRIOR_SDS, _PRIOR_WORTH = np.array([0.3, 0.3, 0.08]), 1.0
_BARRIER = 1.0  # times the log determinant of each matrix, which keeps it positive definite: an LKJ prior of shape 2
_NUGGET = 0.02  # the share of each record that is taken for its own, or statistics that add up would have no optimum
_TAIL = 0.002  # the share of entities that are so unusual that they are weighed down
_STEPS, _HALVINGS, _SETTLED = 40, 30, 0.05  # a step that gains less than this in log density is the last
_DIRECTIONS = 32  # in which the errors of the correlations are carried


class Correlations(NamedTuple):
    talent: Floats  # (statistics, statistics)
    luck: Floats
    errors: Floats  # (directions, 2, statistics, statistics): changes in both, whose squares add up to their covariance

    def posterior(self, records: Floats, sds: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of each entity's standardised talents, with the correlations' own errors added."""
        precision = np.linalg.inv(_covariance(self.talent, self.luck, sds))
        weighed = (precision @ records[..., None])[..., 0]
        gain = (self.talent * sds[:, None]) @ precision
        covariance = self.talent - gain @ (sds[..., None] * self.talent)
        direct = np.einsum("tjk,ik->ijt", self.errors[:, 0], sds * weighed, optimize=True)
        through_luck = np.einsum("tjk,ik->ijt", self.errors[:, 1], weighed, optimize=True) * (sds > 0)[..., None]
        moves = direct - gain @ (sds[..., None] * direct + through_luck)
        return (sds * weighed) @ self.talent, covariance + moves @ moves.transpose(0, 2, 1)


def fit_correlations(records: Floats, sds: Floats, related: Bools) -> Correlations:
    """The posterior mode, under normal priors whose widths are themselves estimated (MacKay's updates).

    `records` and `sds` are u and D, as (entities, statistics), with 0 for both where there is no record. `related` says
    which pairs may share their luck.
    """
    size = records.shape[1]
    pairs = np.triu_indices(size, 1)
    kinds = np.append(np.zeros(len(pairs[0]), np.intp), np.where(related[pairs], 1, 2))
    variances, found = _PRIOR_SDS**2, np.zeros(len(kinds))
    if not len(found):
        return Correlations(np.eye(1), np.eye(1), np.zeros((0, 2, 1, 1)))
    weights = np.minimum(special.chdtri(size, _TAIL) / np.maximum((records**2 / (1 + sds**2)).sum(axis=1), 1e-9), 1)
    scatter = (1 - _NUGGET) * weights[:, None, None] * records[:, :, None] * records[:, None]
    scatter += _NUGGET * (1 + sds[..., None] ** 2) * np.eye(size)
    for _ in range(_STEPS):
        gradient, information = _derivatives(found, scatter, sds)
        ridge = 1 / variances[kinds]
        covariance = np.linalg.inv(information + np.diag(ridge))
        gradient -= ridge * found
        move, before = covariance @ gradient, _log_density(found, scatter, sds, ridge)
        for _ in range(_HALVINGS):
            if (after := _log_density(found + move, scatter, sds, ridge)) >= before:
                found = found + move
                break
            move /= 2
        measured = np.bincount(kinds, 1 - np.diag(covariance) * ridge, 3)
        old = variances
        variances = (np.bincount(kinds, found**2, 3) + _PRIOR_WORTH * _PRIOR_SDS**2) / (measured + _PRIOR_WORTH)
        if after - before < _SETTLED and np.allclose(old, variances, rtol=0.1):
            break
    directions = np.linalg.cholesky((covariance + covariance.T) / 2).T
    if len(found) > _DIRECTIONS:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, len(found)))
        directions = signs @ directions / np.sqrt(_DIRECTIONS)
    talent, luck = _matrices(found, size) + np.eye(size)
    return Correlations(talent, luck, np.array([_matrices(direction, size) for direction in directions]))


def _matrices(values: Floats, size: int) -> Floats:
    """(2, size, size), with these off the diagonals."""
    matrices = np.zeros((2, size, size))
    matrices[(slice(None), *np.triu_indices(size, 1))] = values.reshape(2, -1)
    return matrices + matrices.transpose(0, 2, 1)


def _covariance(talent: Floats, luck: Floats, sds: Floats) -> Floats:
    """Of each entity's records. One that is missing is independent of the rest."""
    both = sds[:, :, None] * sds[:, None]
    return np.asarray(both * talent + np.where(both > 0, luck, np.eye(len(luck))))


def _log_density(values: Floats, scatter: Floats, sds: Floats, ridge: Floats) -> float:
    matrices = _matrices(values, sds.shape[1]) + np.eye(sds.shape[1])
    if (eigenvalues := np.linalg.eigvalsh(matrices)).min() <= 0:
        return -np.inf
    covariance = _covariance(matrices[0], matrices[1], sds)
    squares = np.sum(np.linalg.inv(covariance) * scatter)
    misfit = squares + np.linalg.slogdet(covariance)[1].sum() + ridge @ values**2
    return float(_BARRIER * np.log(eigenvalues).sum() - misfit / 2)


def _derivatives(values: Floats, scatter: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """The gradient and the expected information of the likelihood and the barrier."""
    size = sds.shape[1]
    matrices, (j, k) = _matrices(values, size) + np.eye(size), np.triu_indices(size, 1)
    precision = np.linalg.inv(_covariance(matrices[0], matrices[1], sds))
    surprise = precision @ scatter @ precision - precision
    scales, inverses = (sds, (sds > 0) * 1.0), np.linalg.inv(matrices)

    def paired(x: Floats) -> Floats:
        """For the pairs jk and lm, the sum over entities of x_jl x_km + x_jm x_kl."""
        flat = x.reshape(len(x), -1)
        products = (flat.T @ flat).reshape((size,) * 4)
        return np.asarray(products[j[:, None], j, k[:, None], k] + products[j[:, None], k, k[:, None], j])

    def scaled(x: Any, left: int, right: int) -> Floats:
        return np.asarray(x * scales[left][:, :, None] * scales[right][:, None])

    gradient = [(scaled(surprise, i, i).sum(axis=0) + 2 * _BARRIER * inverses[i])[j, k] for i in (0, 1)]
    talent, luck = (paired(scaled(precision, i, i)) + 2 * _BARRIER * paired(inverses[i][None]) for i in (0, 1))
    cross = paired(scaled(precision, 0, 1))
    return np.concatenate(gradient), np.block([[talent, cross], [cross.T, luck]])
