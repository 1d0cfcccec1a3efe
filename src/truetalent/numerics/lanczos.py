"""Functions of a symmetric operator by the Lanczos process: its powers times vectors, and forms in its logarithm."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats

Operator = Callable[[Floats], Floats]  # on (count, size)

RESIDUAL = 1e-10  # relative. Gradients are differenced over 1e-5, and should keep five digits
_FORM_RESIDUAL = 1e-5  # a quadratic form's error is its square
_NEGLIGIBLE = 1e-5  # a part of a form's derivative, beside its largest
_MAX_STEPS = 1_000  # a well-mixed design takes about 10, and one of many communities 30 to 200
_BATCH = 300_000  # numbers in the vectors of one step, since every step's are kept


class Krylov(NamedTuple):
    """The operator on the space that it spans from each of some sides. All is NaN if it is not positive definite."""

    values: Floats  # (count, steps): Ritz's
    vectors: Floats  # (count, steps, steps): theirs, as columns, in the basis
    shares: Floats  # (count, steps): each side, in those vectors
    basis: Floats  # (count, steps, size)

    def expand(self, coefficients: Floats) -> Floats:
        """From (count, any, steps) in Ritz's vectors."""
        return coefficients @ self.vectors.mT @ self.basis


class LogForms(NamedTuple):
    """The mean of z' f(A) z over some probes z, and its derivative by A, G = vectors' diag(signs) vectors."""

    mean: float
    signs: Floats
    vectors: Floats
    along: Floats  # the diagonal of G A


def power_times(operator: Operator, sides: Floats, power: float, residual: float = RESIDUAL) -> Floats:
    """For (count, size) sides."""
    spaces = _spaces(operator, sides, residual)
    return np.concatenate([sides[:0], *(one.expand((one.shares * one.values**power)[:, None])[:, 0] for one in spaces)])


def log_forms(operator: Operator, probes: Floats) -> LogForms:
    """For f(A) = log A - (A - I), which has the log determinant for its trace where A has a unit diagonal.

    In Ritz's vectors the derivative has f's divided differences (Daleckii and Krein), and so a low rank.
    """
    total, along, signs, vectors = 0.0, np.zeros(probes.shape[1]), [], []
    for space in _spaces(operator, probes, _FORM_RESIDUAL):
        values, shares = space.values, space.shares / np.sqrt(len(probes))
        if np.isnan(values).any():
            return LogForms(np.nan, np.full(1, np.nan), probes[:1] * np.nan, along * np.nan)
        total += float(np.sum(shares**2 * (np.log(values) - values + 1)))
        gaps = values[..., None] / values[:, None] - 1
        slopes = np.divide(np.log1p(gaps), gaps, out=np.ones(gaps.shape), where=gaps != 0) / values[:, None] - 1
        sizes, axes = np.linalg.eigh(slopes * shares[..., None] * shares[:, None])
        rank = (np.abs(sizes) > _NEGLIGIBLE * np.abs(sizes).max(axis=1, keepdims=True)).sum(axis=1).max()
        largest = np.argsort(-np.abs(sizes), axis=1)[:, :rank]
        sizes = np.take_along_axis(sizes, largest, axis=1)
        parts = np.take_along_axis(axes.mT, largest[..., None], axis=1) * np.sqrt(np.abs(sizes))[..., None]
        own, applied = np.split(space.expand(np.hstack([parts, parts * values[:, None]])), 2, axis=1)
        along += np.einsum("cr,cri,cri->i", np.sign(sizes), own, applied)
        signs.append(np.sign(sizes).ravel())
        vectors.append(own.reshape(-1, len(along)).copy())
    return LogForms(total, np.concatenate(signs), np.concatenate(vectors), along)


def _spaces(operator: Operator, sides: Floats, tolerance: float) -> Iterator[Krylov]:
    step = max(1, _BATCH // sides.shape[1])
    return (_lanczos(operator, sides[first : first + step], tolerance) for first in range(0, len(sides), step))


def _lanczos(operator: Operator, sides: Floats, tolerance: float) -> Krylov:
    """It stops when conjugate gradients would, whose residual follows from the tridiagonal's pivots."""
    lengths, vector = _normalised(sides)
    basis, diagonal, beside = [np.zeros(sides.shape)], [], [np.zeros(len(sides))]
    (pivot, residual), length = np.ones((2, len(sides))), lengths
    for _ in range(_MAX_STEPS):
        following = operator(vector) - beside[-1][:, None] * basis[-1]
        own = np.where(length > 0, np.vecdot(following, vector), 1)
        basis.append(vector)
        diagonal.append(own)
        pivot = own - beside[-1] ** 2 / pivot
        length, vector = _normalised(following - own[:, None] * vector)
        residual = residual * length / pivot
        if not (pivot > 0).all() or not np.isfinite(lengths).all():
            break
        if residual.max() < tolerance:
            values, vectors = _tridiagonal_eigh(np.array(diagonal).T, np.array(beside[1:]).T)
            return Krylov(values, vectors, lengths[:, None] * vectors[:, 0], np.stack(basis[1:], axis=1))
        beside.append(length)
    lost = np.full((len(sides), 1), np.nan)
    return Krylov(lost, lost[:, None], lost, sides[:, None])


def _normalised(vectors: Floats) -> tuple[Floats, Floats]:
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    return lengths, vectors / np.where(lengths > 0, lengths, 1)[:, None]


def _tridiagonal_eigh(diagonal: Floats, beside: Floats) -> tuple[Floats, Floats]:
    """Of a tridiagonal matrix for each row."""
    places = np.arange(diagonal.shape[1])
    matrices = np.zeros((*diagonal.shape, len(places)))
    matrices[:, places, places] = diagonal
    matrices[:, places[1:], places[:-1]] = beside
    return np.linalg.eigh(matrices)
