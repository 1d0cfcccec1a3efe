"""The marginal likelihood's Hessian: average information with BFGS on the way, finite differences at the optimum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.coordinates import UnconstrainedCoordinates
from truetalent.mixed.joint_density import JointDensity

_MIN_PARAMETERS_TO_PROBE = 8  # with fewer, two probes save little over a step along each
_CLOSE = 5e-3  # about the largest relative error in any variance
# A step this long, for its coefficient's size, is not trusted if its curvature is this unlike the information's 1.
_LONG, _UNLIKE = 0.01, 0.5


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What an evaluation leaves for the next ones."""

    theta: Floats
    value: float
    z: Floats
    tangent: Floats  # (parameters, latents)
    gradient: Floats  # in unconstrained coordinates, as are the rest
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
    thetas = np.reshape([there.theta for there in earlier], (len(earlier), len(own)))
    steps = -coordinates.difference(here.theta, thetas)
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
    joint: JointDensity,
    step: float,
) -> Floats:
    """Minus the Hessian, from the gradient a small step away along each of some directions.

    The information is already exact among the quadratic parameters. Other unbounded ones that meet no kink are
    stepped along uncorrelated directions, so that a predictor such as the year costs no precision.
    """
    information, known = here.information, joint.quadratic_parameters & ~coordinates.transformed
    sizes = np.sqrt(np.abs(np.diagonal(information)))
    sizes = np.where(coordinates.transformed, np.maximum(sizes, 1), np.where(sizes > 0, sizes, 1))
    unfelt = coordinates.transformed & (np.diagonal(information) == 0) & (here.gradient == 0)
    basis, undo = np.diag(1 / sizes), np.diag(sizes)
    mixed = np.flatnonzero(~(known | joint.kinked_parameters | coordinates.transformed))
    if len(mixed) > 1:
        among = np.ix_(mixed, mixed)
        eigenvalues, eigenvectors = np.linalg.eigh(information[among] / sizes[mixed] / sizes[mixed, None])
        lengths = np.sqrt(np.maximum(np.abs(eigenvalues), 1e-9))
        basis[among] = eigenvectors / lengths / sizes[mixed, None]
        undo[among] = (eigenvectors * lengths).T * sizes[mixed]
    matrix, moved = basis.T @ information @ basis, ~(known | unfelt)

    def measured(directions: Floats) -> Floats:
        points = coordinates.move(here.theta, step * directions @ basis.T)
        return np.asarray((here.gradient - gradients(points) * coordinates.units(points)) @ basis / step)

    if len(mixed) > _MIN_PARAMETERS_TO_PROBE:  # with many rows to a level the information is already right
        probes = np.zeros((2, len(sizes)))
        probes[:, mixed] = np.random.default_rng(0).standard_normal((2, len(mixed)))
        moved[mixed] = not np.linalg.norm((measured(probes) - probes @ matrix)[:, mixed]) < _CLOSE
    if moved.any():
        columns = measured(np.eye(len(sizes))[moved])
        # A coefficient on its way to infinity has so little information that its step leaps back into the data.
        reach = np.where(coordinates.transformed, np.inf, _LONG * (1 + np.abs(here.theta)))
        long = (np.abs(coordinates.move(here.theta, step * basis.T[moved]) - here.theta) > reach).any(axis=1)
        leapt = long & (np.abs(np.diagonal(columns[:, moved]) - np.diagonal(matrix)[moved]) > _UNLIKE)
        legal = np.isfinite(columns).all(axis=1) & ~leapt
        rows, columns = np.flatnonzero(moved)[legal], columns[legal]
        matrix[rows], matrix[:, rows] = columns, columns.T
        matrix[np.ix_(rows, rows)] = (columns[:, rows] + columns[:, rows].T) / 2
    return np.asarray(undo.T @ matrix @ undo)
