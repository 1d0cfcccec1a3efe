"""The marginal likelihood's Hessian: average information with BFGS updates on the way, and finite differences at
the optimum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.mixed.coordinates import UnconstrainedCoordinates

_MIN_PARAMETERS_TO_PROBE = 8  # parameters
_CLOSE = 5e-3  # about the largest relative error in any variance


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What an evaluation leaves for the next ones."""

    theta: Floats
    value: float
    z: Floats
    tangent: Floats  # (parameters, latents)
    gradient: Floats  # in local coordinates, as are the rest
    information: Floats
    misfit: Floats  # for the sds, the gradient's share from the size of the residuals or effects; otherwise NaN

    @cached_property
    def diagonals(self) -> tuple[Floats, Floats]:
        """Each log sd's curvature, and the one under which Newton's step is Fisher's in the variance.

        Both are exact for groups of one size, where the likelihood is far from quadratic in the log of the sd.
        """
        slope, average = self.gradient, np.diagonal(self.information)
        reliability = np.clip(average / (2 * self.misfit), 0, 1)
        expected = np.maximum(average - 2 * reliability * slope, average / 50)
        step = np.minimum(np.log1p(np.maximum(2 * slope / expected, np.expm1(-4))) / 2, 3)
        return np.maximum(average - 2 * (1 - reliability) * slope, average / 3), slope / step

    @cached_property
    def curvature(self) -> Floats:
        return _with_diagonal(self.information, self.diagonals[0])


def absolute_eigenvalues(matrix: Floats) -> Floats:
    """The matrix with the signs of its eigenvalues dropped, whatever the parameters' scales."""
    scale = np.sqrt(np.abs(np.diagonal(matrix))) + 1e-150
    scaled = matrix / scale / scale[:, None]
    try:
        np.linalg.cholesky(scaled + 1e-10 * np.eye(len(scale)))
        return matrix
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(np.clip(np.nan_to_num(scaled), -1e3, 1e3))
        return np.asarray((eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T * scale * scale[:, None])


def _with_diagonal(matrix: Floats, wanted: Floats) -> Floats:
    """Raised by adding, and lowered by scaling, so that it stays positive definite. NaN leaves an entry alone."""
    ratio = wanted / np.diagonal(matrix)
    scale = np.sqrt(np.where(ratio < 1, ratio, 1))
    return np.asarray(matrix * scale * scale[:, None] + np.diag(np.where(ratio > 1, wanted - np.diagonal(matrix), 0)))


def quasi_newton_curvature(
    coordinates: UnconstrainedCoordinates, here: Evaluation, earlier: Sequence[Evaluation]
) -> tuple[Floats, Floats]:
    """A curvature to step by, with and without what nearby gradients add to it (BFGS)."""
    actual, wanted = here.diagonals
    matrix = own = here.curvature
    steps = -coordinates.difference(
        here.theta, np.reshape([there.theta for there in earlier], (len(earlier), len(own)))
    )
    for there, step in zip(earlier, steps, strict=True):
        # A secant sees the mean curvature along the way, so allow for the part of the change that is known.
        change = (own - there.curvature) @ step
        seen, expected = there.gradient - here.gradient + change / 2, matrix @ step
        size = step @ expected
        if size > 1e-9 and abs(step @ change) < size / 2 and 0.1 < step @ seen / size < 10:
            matrix = matrix + np.outer(seen, seen / (step @ seen)) - np.outer(expected, expected / size)
    return _with_diagonal(matrix, np.diagonal(matrix) * wanted / actual), _with_diagonal(own, wanted)


def finite_difference_curvature(
    coordinates: UnconstrainedCoordinates,
    here: Evaluation,
    gradients: Callable[[Floats], Floats],
    known: Bools,
    alone: Bools,
    step: float,
) -> Floats:
    """Minus the Hessian, from the gradient a small step away along each of some directions.

    The information is already exact among the `known` parameters. Others that are unbounded, and not to be moved
    `alone`, are stepped along uncorrelated directions, so that a predictor such as the year costs no precision.
    """
    information = here.information
    sizes = np.sqrt(np.abs(np.diagonal(information)))
    sizes = np.where(coordinates.transformed, np.maximum(sizes, 1), np.where(sizes > 0, sizes, 1))
    unfelt = coordinates.transformed & (np.diagonal(information) == 0) & (here.gradient == 0)
    basis, undo, mixed = np.diag(1 / sizes), np.diag(sizes), np.flatnonzero(~(known | alone | coordinates.transformed))
    if len(mixed) > 1:
        among = np.ix_(mixed, mixed)
        eigenvalues, eigenvectors = np.linalg.eigh(information[among] / sizes[mixed] / sizes[mixed, None])
        lengths = np.sqrt(np.maximum(np.abs(eigenvalues), 1e-9))
        basis[among], undo[among] = (
            eigenvectors / lengths / sizes[mixed, None],
            (eigenvectors * lengths).T * sizes[mixed],
        )
    matrix, moved = basis.T @ information @ basis, ~(known | unfelt)

    def measured(directions: Floats) -> Floats:
        points = coordinates.move(here.theta, step * directions @ basis.T)
        return np.asarray((here.gradient - gradients(points) * coordinates.units(points)) @ basis / step)

    if (
        len(mixed) > _MIN_PARAMETERS_TO_PROBE
    ):  # with many rows to a level the information is already right, as two probes show
        probes = np.zeros((2, len(sizes)))
        probes[:, mixed] = np.random.default_rng(0).standard_normal((2, len(mixed)))
        moved[mixed] = not np.linalg.norm((measured(probes) - probes @ matrix)[:, mixed]) < _CLOSE
    if moved.any():
        found = measured(np.eye(len(sizes))[moved])
        legal = np.isfinite(found).all(axis=1)
        rows, found = np.flatnonzero(moved)[legal], found[legal]
        matrix[rows], matrix[:, rows] = found, found.T
        matrix[np.ix_(rows, rows)] = (found[:, rows] + found[:, rows].T) / 2
    return np.asarray(undo.T @ matrix @ undo)
