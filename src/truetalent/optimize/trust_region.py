"""The trust-region step of a quadratic model within bounds, by Moré's damping, with a Gauss-Newton fallback."""

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.numerics.symmetric import diagonal

RADIUS_SLACK = 1.3  # times the radius, which a step may be before it is damped
_JITTER = 1e-13  # of each diagonal entry: it keeps a step finite along a direction that the data do not determine
_LEAST_CURVATURE = 1e-200  # with no more, a parameter is held
_LONGEST = 10  # in local units: a curvature is raised until its own parameter would step no further
_UNSEEN = 1e-9  # one curvature or slope over another, at which it counts as none
_MAX_EIGEN = 200  # parameters, above which repairing eigenvalues costs more than the Gauss-Newton steps that it saves
_MAX_PLAIN = 60  # parameters, above which a plain Newton step that may be thrown away costs more than it saves
_NEARLY_DEFINITE = -0.01  # a least scaled eigenvalue, above which the repaired curvature gets every third turn


def _scaled(matrix: Floats, held: Bools | None, sizes: Floats) -> tuple[Floats, Floats]:
    """The matrix with a diagonal near 1 and its held rows cut loose, and the factor that took it there."""
    factor = sizes**-0.5
    if held is not None:
        held = held | (sizes <= _LEAST_CURVATURE)
        factor[held] = 0
    scaled = matrix * factor[:, None] * factor[..., None]
    diagonal(scaled)[:] += _JITTER if held is None else held + _JITTER
    return scaled, factor


def newton_step(gradient: Floats, curvature: Floats, held: Bools | None) -> Floats | None:
    """None unless each curvature is definite, and large enough beside its slope to need no repair."""
    sizes = diagonal(curvature)
    weak = sizes <= np.abs(gradient) / _LONGEST + _LEAST_CURVATURE
    if sizes.shape[1] > _MAX_PLAIN or np.count_nonzero(weak if held is None else weak & ~held):
        return None
    scaled, factor = _scaled(curvature, held, sizes)
    try:
        np.linalg.cholesky(scaled)
    except np.linalg.LinAlgError:
        return None
    return _solve(scaled, factor, gradient)


def lacks_gauss_newton(curvature: Floats, gauss_newton: Floats) -> Bools:
    """The parameters that curve the objective in a way that Gauss-Newton cannot see, as in a LogDensity."""
    return diagonal(gauss_newton) < _UNSEEN * np.abs(diagonal(curvature))


def positive_definite(
    gradient: Floats, curvature: Floats, gauss_newton: Floats, held: Bools, cautious: Bools, turn: int
) -> Floats:
    """The curvature where it is definite. Elsewhere Gauss-Newton's, or at times its own with absolute eigenvalues."""
    sizes = np.maximum(np.abs(diagonal(curvature)), diagonal(gauss_newton))
    if np.count_nonzero(linear_here := sizes < _UNSEEN * np.abs(gradient)):
        curvature = curvature.copy()
        diagonal(curvature)[:] += linear_here * np.abs(gradient)
        sizes = np.maximum(np.abs(diagonal(curvature)), diagonal(gauss_newton))
    scaled, factor = _scaled(curvature, held, sizes)
    no_gauss_newton = (lacks_gauss_newton(curvature, gauss_newton) & ~held).any(axis=1)
    try:
        np.linalg.cholesky(scaled)
        return np.where((cautious & ~no_gauss_newton)[:, None, None], gauss_newton, curvature)
    except np.linalg.LinAlgError:
        if scaled.shape[1] > _MAX_EIGEN and not no_gauss_newton.any():
            return gauss_newton
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    unsigned = no_gauss_newton | (~cautious & (eigenvalues[:, 0] > (_NEARLY_DEFINITE if turn % 3 == 2 else 0)))
    eigenvectors = eigenvectors * np.where(factor > 0, 1 / factor, 0)[..., None]
    lift = (eigenvectors * np.maximum(-2 * eigenvalues, 0)[:, None]) @ eigenvectors.mT
    return np.where(unsigned[:, None, None], curvature + lift, gauss_newton)


def trust_region_step(
    gradient: Floats, matrix: Floats, held: Bools, room: tuple[Floats, Floats], guarded: Bools, radius: Floats
) -> tuple[Floats, Floats]:
    """The best step for a quadratic model, with the guarded parameters kept within the radius; and its damping."""
    step, damping = np.zeros(gradient.shape), np.zeros(len(gradient))
    base = np.maximum(diagonal(matrix), np.abs(gradient) / _LONGEST)
    system, pull = matrix.copy(), gradient
    for _ in range(10):
        diagonal(system)[:] = sizes = base + damping[:, None] * guarded
        scaled, factor = _scaled(system, held, sizes)
        step = np.where(held, step, _solve(scaled, factor, pull))
        free = step * (guarded & ~held)
        size = np.sqrt(np.vecdot(free, free))
        long = size > RADIUS_SLACK * radius
        outside = ((step < room[0]) | (step > room[1])) & ~long[:, None]
        if np.count_nonzero(long):  # Moré's update, which makes 1/size nearly linear in the damping
            slope = np.vecdot(free, _solve(scaled, factor, free))
            damping = np.where(long, damping + size**2 / slope * (size / radius - 1), damping)
        elif not np.count_nonzero(outside):
            break
        if np.count_nonzero(outside):
            step, held = np.where(outside, step.clip(*room), step), held | outside
            pull = gradient - (matrix @ (step * held)[..., None])[..., 0]
    return step.clip(*room), damping


def _solve(scaled: Floats, factor: Floats, pull: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.solve(scaled, (pull * factor)[..., None])[..., 0] * factor)
    except np.linalg.LinAlgError:  # singular to the last bit
        return np.asarray((np.linalg.pinv(np.nan_to_num(scaled)) @ (pull * factor)[..., None])[..., 0] * factor)


def gauss_newton_step(gradient: Floats, gauss_newton: Floats, held: Bools) -> Floats:
    """The Gauss-Newton step in the parameters that are not held."""
    return _solve(*_scaled(gauss_newton, held, diagonal(gauss_newton)), gradient)
