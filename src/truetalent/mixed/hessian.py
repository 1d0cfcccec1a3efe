"""The marginal likelihood's Hessian: average information with BFGS on the way, finite differences at the optimum."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.mixed.coordinates import UnconstrainedCoordinates
from truetalent.mixed.joint_density import JointDensity
from truetalent.numerics.symmetric import diagonal

SECANTS = 5  # earlier gradients that each start learns its curvature from
_MIN_PARAMETERS_TO_PROBE = 8  # with fewer, two probes save little over a step along each
_CLOSE = 5e-3  # about the largest relative error in any variance
# A step this long, for its coefficient's size, is not trusted if its curvature is this unlike the information's 1.
_LONG, _UNLIKE = 0.01, 0.5


class Evaluation(NamedTuple):
    """What an evaluation leaves for the next ones. Those of a batch have a leading axis of starts."""

    theta: Floats
    value: Any
    z: Floats
    tangent: Floats  # (parameters, latents)
    gradient: Floats  # in unconstrained coordinates, as are the rest
    information: Floats
    curvature: Floats  # the information, with each log sd's own curvature
    fisher: Floats  # for the sds, the curvature under which Newton's step is Fisher's in the variance

    def each(self) -> list["Evaluation"]:
        return list(map(Evaluation._make, zip(*self, strict=True)))


def with_sd_curvatures(gradient: Floats, information: Floats, misfit: Floats) -> tuple[Floats, Floats]:
    """An evaluation's `curvature` and `fisher`. `misfit` is the gradient's share from the size of the effects.

    Both are exact for groups of one size, where the likelihood is far from quadratic in the log of the sd.
    """
    average = diagonal(information)
    reliability = (average / (2 * misfit)).clip(0, 1)
    expected = np.maximum(average - 2 * reliability * gradient, average / 50)
    step = np.minimum(np.log1p(np.maximum(2 * gradient / expected, np.expm1(-4))) / 2, 3)
    actual = np.maximum(average - 2 * (1 - reliability) * gradient, average / 3)
    return _with_diagonal(information, actual), gradient / step


def _with_diagonal(matrices: Floats, wanted: Floats) -> Floats:
    """Raised by adding, and lowered by scaling, so that it stays positive definite. NaN leaves an entry alone."""
    ratio = wanted / diagonal(matrices)
    scale = np.sqrt(np.fmin(ratio, 1))
    changed = matrices * scale[:, None] * scale[..., None]
    np.copyto(diagonal(changed), wanted, where=ratio > 1)
    return changed


def quasi_newton_curvature(
    coordinates: UnconstrainedCoordinates, here: Evaluation, earlier: Sequence[Evaluation]
) -> tuple[Floats, Floats]:
    """For a batch, a curvature to step by, with and without what each start's nearest gradients add to it (BFGS)."""
    matrix = own = here.curvature
    if earlier:
        steps = -coordinates.difference(here.theta, np.array([there.theta for there in earlier])[:, None])
        changes = np.array([np.vecdot(own - there.curvature, steps[i, :, None]) for i, there in enumerate(earlier)])
        # A secant sees the mean curvature along the way, so allow for the part of the change that is known.
        seens = np.array([there.gradient for there in earlier])[:, None] - here.gradient + changes / 2
        bends, rises = 2 * np.abs(np.vecdot(steps, changes)), np.vecdot(steps, seens)
        nearest = np.sort(np.argsort(np.vecdot(steps * steps, diagonal(own)), axis=0)[:SECANTS], axis=0)
        chosen = (field[nearest, np.arange(len(own))] for field in (steps, seens, bends, rises))
        for step, seen, bend, rise in zip(*chosen, strict=True):
            expected = np.vecdot(matrix, step[:, None])
            size = np.vecdot(step, expected)
            trusted = (size > np.maximum(bend, 1e-9)) & (rise > 0.1 * size) & (rise < 10 * size)
            if trusted.any():
                update = _outer(seen, rise) - _outer(expected, size)
                matrix = np.where(trusted[:, None, None], matrix + update, matrix)
    return _with_diagonal(matrix, diagonal(matrix) * here.fisher / diagonal(own)), _with_diagonal(own, here.fisher)


def _outer(vectors: Floats, divisors: Floats) -> Floats:
    return vectors[..., None] * (vectors / divisors[:, None])[:, None]


def finite_difference_curvature(
    coordinates: UnconstrainedCoordinates,
    here: Evaluation,
    known: Bools,
    gradients: Callable[[Floats], Floats],
    joint: JointDensity,
    step: float,
) -> Floats:
    """Minus the Hessian, from the gradient a small step away along each of some directions.

    The information is already exact among the quadratic parameters and any `known`. Other unbounded ones that meet no
    kink are stepped along uncorrelated directions, so that a predictor such as the year costs no precision.
    """
    information, known = here.information, (joint.quadratic_parameters & ~coordinates.transformed) | known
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
