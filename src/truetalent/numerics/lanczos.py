"""The inverse square root of a symmetric operator, applied to vectors by the Lanczos process."""

from collections.abc import Callable

import numpy as np

from truetalent.arrays import Floats

_RESIDUAL = 1e-11  # relative. Gradients are differenced over 1e-5, and should keep five digits
_MAX_STEPS = 300  # a well-mixed design takes about 12
_BATCH = 500_000  # numbers in the vectors of one step, since every step's are kept


def inverse_root_times(operator: Callable[[Floats], Floats], sides: Floats) -> Floats:
    """For (count, size) sides. NaN where the operator is not positive definite, or the process does not converge."""
    step = max(1, _BATCH // sides.shape[1])
    parts = [_lanczos(operator, sides[first : first + step]) for first in range(0, len(sides), step)]
    return np.concatenate([sides[:0], *parts])


def _lanczos(operator: Callable[[Floats], Floats], sides: Floats) -> Floats:
    """It stops when conjugate gradients would, whose residual follows from the tridiagonal's pivots."""
    lengths, vector = _normalised(sides)
    basis, diagonal, beside = [np.zeros(sides.shape)], [], [np.zeros(len(sides))]
    pivot, residual = np.ones((2, len(sides)))
    for _ in range(_MAX_STEPS):
        following = operator(vector) - beside[-1][:, None] * basis[-1]
        own = np.where(vector.any(axis=1), np.vecdot(following, vector), 1)
        basis.append(vector)
        diagonal.append(own)
        pivot = own - beside[-1] ** 2 / pivot
        length, vector = _normalised(following - own[:, None] * vector)
        residual = residual * length / pivot
        if not (pivot > 0).all():
            break
        if residual.max() < _RESIDUAL:
            weights = lengths[:, None] * _first_column_of_inverse_root(np.array(diagonal).T, np.array(beside[1:]).T)
            return np.asarray(
                sum(weight[:, None] * vector for weight, vector in zip(weights.T, basis[1:], strict=True))
            )
        beside.append(length)
    return np.full(sides.shape, np.nan)


def _normalised(vectors: Floats) -> tuple[Floats, Floats]:
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    return lengths, vectors / np.where(lengths > 0, lengths, 1)[:, None]


def _first_column_of_inverse_root(diagonal: Floats, beside: Floats) -> Floats:
    """Of a tridiagonal matrix for each row."""
    places = np.arange(diagonal.shape[1])
    matrices = np.zeros((*diagonal.shape, len(places)))
    matrices[:, places, places] = diagonal
    matrices[:, places[1:], places[:-1]] = beside
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray(np.einsum("cij,cj->ci", vectors, vectors[:, 0] / np.sqrt(values)))
