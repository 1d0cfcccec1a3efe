"""The marginal likelihood's curvature: cheaply from secants while climbing, and by differences at the top.

Both work in local units: the log of a positive parameter, the logit of a bounded one, and any other as it is.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.space import Space

_STEP = 1e-4  # of a standard error


class Point(NamedTuple):
    """What an evaluation leaves for the next ones."""

    theta: Floats
    value: float
    z: Floats
    tangent: Floats  # (parameters, latents)
    gradient: Floats  # in local units, as is the next
    information: Floats


def units(space: Space, theta: Floats) -> tuple[Floats, Floats]:
    first, second = space.units(theta)
    return np.where(space.curved, first, 1.0), second


def apart(space: Space, theta: Floats, to: Floats) -> Floats:
    return np.where(space.curved, space.step(theta, to), to - theta)


def unsigned(matrix: Floats) -> Floats:
    """The matrix with the signs of its eigenvalues dropped, whatever the parameters' scales."""
    scale = np.sqrt(np.abs(np.diagonal(matrix))) + 1e-150
    scaled = matrix / scale / scale[:, None]
    try:
        np.linalg.cholesky(scaled + 1e-10 * np.eye(len(scale)))
        return matrix
    except np.linalg.LinAlgError:
        heights, axes = np.linalg.eigh(np.nan_to_num(scaled))
        return np.asarray((axes * np.abs(heights)) @ axes.T * scale * scale[:, None])


def corrected(space: Space, here: Point, earlier: Sequence[Point]) -> Floats:
    """The information, made to agree with how the gradient has changed from nearby points (BFGS)."""
    matrix = here.information
    for there in earlier:
        step = -apart(space, here.theta, there.theta)
        # A secant sees the mean curvature along the way, so allow for the part of the change that is known.
        change = (here.information - there.information) @ step
        seen, expected = there.gradient - here.gradient + change / 2, matrix @ step
        size = step @ expected
        if size > 1e-9 and abs(step @ change) < size / 2 and 0.1 < step @ seen / size < 10:
            matrix = matrix + np.outer(seen, seen / (step @ seen)) - np.outer(expected, expected / size)
    return matrix


def differenced(space: Space, here: Point, gradients: Callable[[Floats], Floats], known: Bools, alone: Bools) -> Floats:
    """Minus the Hessian, from the gradient a small step away along each of some directions.

    The information is already exact among the `known` parameters. Others that are unbounded, and not to be moved
    `alone`, are stepped along uncorrelated directions, so that a predictor such as the year costs no precision.
    """
    information = here.information
    sizes = np.sqrt(np.abs(np.diagonal(information)))
    sizes = np.where(space.curved, np.maximum(sizes, 1), np.where(sizes > 0, sizes, 1))
    basis, undo, mixed = np.diag(1 / sizes), np.diag(sizes), np.flatnonzero(~(known | alone | space.curved))
    if len(mixed) > 1:
        among = np.ix_(mixed, mixed)
        heights, axes = np.linalg.eigh(information[among] / sizes[mixed] / sizes[mixed, None])
        lengths = np.sqrt(np.maximum(np.abs(heights), 1e-9))
        basis[among], undo[among] = axes / lengths / sizes[mixed, None], (axes * lengths).T * sizes[mixed]
    matrix, moved = basis.T @ information @ basis, np.flatnonzero(~known)
    if len(moved):
        steps = _STEP * basis.T[moved]
        points = np.where(space.curved, space.move(here.theta, steps), here.theta + steps)
        found = (here.gradient - gradients(points) * units(space, points)[0]) @ basis / _STEP
        legal = np.isfinite(found).all(axis=1)
        moved, found = moved[legal], found[legal]
        matrix[moved], matrix[:, moved] = found, found.T
        matrix[np.ix_(moved, moved)] = (found[:, moved] + found[:, moved].T) / 2
    return np.asarray(undo.T @ matrix @ undo)
