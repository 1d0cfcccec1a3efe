"""Assess an optimum: polish it by exact Newton steps, test the Hessian, and diagnose each untrustworthy standard
error.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.model.objective import Derivatives, Objective
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize.estimate import Diagnosis
from truetalent.optimize.newton import local_derivatives
from truetalent.optimize.preconditioning import whiten
from truetalent.optimize.space import ParameterSpace

NEGLIGIBLE_GAIN = 5e-3


class LocalQuadratic(NamedTuple):
    """The curvature at a point, in the space's local units."""

    covariance_factor: Floats
    null_space: Floats
    step: Floats  # Newton's
    gain: float  # what that step promises
    concave: bool  # no direction curves upwards
    ill_conditioned: bool  # some direction is so weak that the reading holds only at the very top


@dataclass
class Assessment:
    theta: Floats
    diagnoses: dict[int, Diagnosis]
    covariance_factor: Floats
    null_space: Floats
    log_density: float = -np.inf
    gain: float = np.inf
    concave: bool = False
    better: Floats | None = None  # a higher point, met while probing a limit


def assess_optimum(
    objective: Objective,
    space: ParameterSpace,
    theta: Floats,
    diagnoses: dict[int, Diagnosis],
    on_kink: bool = False,
    slack: float = 1e-7,
) -> Assessment:
    """Polish the point by exact Newton steps, and read the curvature there. Diagnosed parameters are held.

    An optimum `on_kink` has a slope on every side, so no step is taken from it. Log densities within `slack`
    of each other count as equal.
    """
    assessment = Assessment(theta.copy(), dict(diagnoses), *np.zeros((2, len(theta), 0)))
    previous = promised = np.inf
    for turn in range(8):
        here = Derivatives(
            *(field[0] for field in local_derivatives(objective, space, assessment.theta[None], exact=True))
        )
        if here.value == -np.inf:  # legal, but with no finite slope
            assessment.log_density = float(objective.value(assessment.theta[None])[0])
            assessment.diagnoses = {place: assessment.diagnoses.get(place, "edge") for place in range(len(theta))}
            return assessment
        assessment.log_density, units = float(here.value), space.units(assessment.theta)[0]
        before = assessment.theta.copy()
        _find_limits(objective, space, assessment, here, slack)
        if assessment.better is not None:
            return assessment
        free = ~np.isin(np.arange(len(theta)), list(assessment.diagnoses))
        # An sd of 0 leaves its effect's half-life or correlation with nothing to do, which shows only at 0 itself.
        idle = not turn and np.any(assessment.theta != before) and np.any(free & _near_limit(space, here))
        if turn < 7 and (idle or assessment.log_density > here.value + 1e-3):
            continue
        quadratic = _local_quadratic(objective, space, assessment.theta, here, free)
        assessment.gain, assessment.concave = quadratic.gain, quadratic.concave
        sizes = np.abs(quadratic.step) * np.where(space.transformed, 1, np.abs(units) / space.scale)
        size = sizes.max(initial=0)
        # Where there is no optimum, each Newton step is as long as the last while the gain vanishes.
        if size > max(0.02, previous * (0.5 if quadratic.gain < 1e-5 else 0.9)) and quadratic.gain < min(
            promised / 2, 0.02
        ):
            assessment.diagnoses |= dict.fromkeys(np.flatnonzero(sizes > size / 50).tolist(), "unbounded")
            break
        moved = np.clip(space.move(assessment.theta, quadratic.step), *space.box)
        if on_kink or (size < 0.02 and quadratic.gain < 5e-3 and (turn or not quadratic.ill_conditioned)):
            if not (on_kink or quadratic.ill_conditioned):
                assessment.theta, assessment.log_density = moved, assessment.log_density + quadratic.gain
            break
        if turn == 7 or not objective.value(moved[None])[0] > assessment.log_density - 1e-9 * (
            1 + abs(assessment.log_density)
        ):
            break
        assessment.theta, previous, promised = moved, size, max(quadratic.gain, 2e-5)
    if not on_kink and assessment.gain > 1e-5 and size > 0.05 and "unbounded" not in assessment.diagnoses.values():
        assessment.diagnoses |= dict.fromkeys(np.flatnonzero(sizes > size / 10).tolist(), "moving")
    _diagnose_null_space(space, assessment, units, quadratic.null_space, on_kink)
    # A parameter on a kink is no better known for that, so the others' errors must allow for it.
    loose = [place for place, diagnosis in assessment.diagnoses.items() if diagnosis in ("kink", "edge")]
    if loose:
        free[loose] = True
        quadratic = _local_quadratic(objective, space, assessment.theta, here, free)
    if (loose or on_kink) and not quadratic.concave:
        quadratic = _local_quadratic(
            objective, space, assessment.theta, here._replace(curvature=here.gauss_newton), free
        )
    assessment.covariance_factor = units[:, None] * quadratic.covariance_factor
    return assessment


def _diagnose_null_space(
    space: ParameterSpace, assessment: Assessment, units: Floats, null_space: Floats, on_kink: bool
) -> None:
    shares = np.abs(null_space) * np.where(space.transformed, 1, np.abs(units) / space.scale)[:, None]
    null_space = np.where(shares > 1e-5 * shares.max(axis=0, initial=0), null_space, 0)
    kept = []
    for direction in null_space.T:
        places = np.flatnonzero(direction)
        # A linear parameter that has run so far that no row feels it any more was on its way to infinity.
        gone = len(places) == 1 and space.projected[places[0]] and abs(units / space.scale)[places[0]] > 25
        linear_here = len(places) == 1 and on_kink and not space.linear[places[0]]
        diagnosis: Diagnosis = "unbounded" if gone else "kink" if linear_here else "unidentified"
        assessment.diagnoses |= dict.fromkeys(places.tolist(), diagnosis)
        kept.append(diagnosis != "kink")
    assessment.null_space = units[:, None] * null_space[:, np.array(kept, bool)]


def _near_limit(space: ParameterSpace, here: Derivatives) -> Bools:
    return space.transformed & ~space.fixed_sign & (np.abs(diagonal(here.curvature)) < 0.05)


def _find_limits(
    objective: Objective, space: ParameterSpace, assessment: Assessment, here: Derivatives, slack: float
) -> None:
    """Mark the parameters that rest on a bound, or that do best at an end of their range."""
    floor, ceiling = space.box
    theta, slack = assessment.theta, max(slack, 1e-13 * abs(assessment.log_density))
    resting = (theta <= space.floor) | (theta >= space.ceiling)
    for place in np.flatnonzero(resting | _near_limit(space, here)).tolist():
        if resting[place] or place in assessment.diagnoses:
            assessment.diagnoses.setdefault(place, "bound")
            continue
        # Near a limit the slope vanishes whether or not the limit is best, so look along the whole range.
        probes = np.tile(theta, (8, 1))
        probes[:, place] = _probe_values(space, place, floor[place], ceiling[place])
        values = objective.value(probes) - assessment.log_density
        end = 0 if values[0] > values[-1] else -1
        if values[1:-1].max() > max(values[end], 0) + 10 * slack:
            assessment.better = probes[1 + np.argmax(values[1:-1])]
        elif values[end] > -slack and values.min() < -10 * slack:
            natural = probes[end, place] not in (space.floor[place], space.ceiling[place])
            assessment.diagnoses[place] = "limit" if natural else "bound"
            assessment.theta[place], assessment.log_density = probes[end, place], assessment.log_density + values[end]


def _probe_values(space: ParameterSpace, place: int, floor: float, ceiling: float) -> Floats:
    low, high = space.low[place], space.high[place]
    ratios = np.exp([-9.0, -5, -2, 2, 5, 9])
    if np.isfinite(low) and np.isfinite(high):
        inner = low + (high - low) * ratios / (1 + ratios)
    else:
        inner = low + space.scale[place] * ratios if np.isfinite(low) else high - space.scale[place] / ratios
    return np.array([floor, *np.clip(inner, floor, ceiling), ceiling])


def _quadratic_by_cholesky(here: Derivatives, free: Bools, sizes: Floats) -> LocalQuadratic | None:
    """By Cholesky, which is far cheaper, where the curvature is well clear of singular."""
    factor = 1 / np.sqrt(sizes[free])
    try:
        root = np.linalg.inv(np.linalg.cholesky(here.curvature[np.ix_(free, free)] * factor * factor[:, None])).T
    except np.linalg.LinAlgError:
        return None
    if np.vecdot(root, root).max(initial=0) > 500 * np.sqrt(len(root)):
        return None
    covariance_factor = np.zeros((len(free), len(root)))
    covariance_factor[free] = root * factor[:, None]
    pull = here.gradient @ covariance_factor
    return LocalQuadratic(
        covariance_factor, covariance_factor[:, :0], covariance_factor @ pull, float(pull @ pull / 2), True, False
    )


def _local_quadratic(
    objective: Objective, space: ParameterSpace, theta: Floats, here: Derivatives, free: Bools
) -> LocalQuadratic:
    """Find what the Gauss-Newton Hessian cannot see, then read the exact one against it."""
    _, gradient, curvature, gauss_newton = here
    sizes = np.maximum(diagonal(gauss_newton), np.abs(diagonal(curvature)))
    dead = free & (sizes <= np.where(space.transformed, 1e-11, 1e-22 * sizes[free & ~space.transformed].max(initial=1)))
    if not dead.any() and (plain := _quadratic_by_cholesky(here, free, sizes)):
        return plain
    no_gauss_newton = (diagonal(gauss_newton) < 1e-9 * sizes)[
        free & ~dead
    ].any()  # a LogDensity has no Gauss-Newton Hessian
    basis, null, weak = whiten(
        objective, space, theta, curvature if no_gauss_newton else gauss_newton, free & ~dead, again=not no_gauss_newton
    )
    if weak and curvature is not gauss_newton:
        units, bends = space.units(theta)
        _, slope, projected, _ = (
            field[0] for field in objective.derivatives(theta[None], (units[:, None] * basis)[None], True)
        )
        projected -= basis.T @ ((gradient * bends)[:, None] * basis)
    else:
        slope, projected = gradient @ basis, basis.T @ curvature @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(projected, posinf=0, neginf=0))
    level = np.abs(eigenvalues) < max(1e-7, 100 * objective.relative_error)
    null_space = np.concatenate([np.eye(len(theta))[:, dead], null, basis @ eigenvectors[:, level]], axis=1)
    eigenvectors = eigenvectors[:, ~level] / np.sqrt(np.abs(eigenvalues[~level]))
    covariance_factor, pull = basis @ eigenvectors, slope @ eigenvectors
    delicate = weak or null_space.size > 0 or eigenvalues.min(initial=1) < 1e-3
    return LocalQuadratic(
        covariance_factor,
        null_space,
        covariance_factor @ pull,
        float(pull @ pull / 2),
        (eigenvalues[~level] > 0).all(),
        delicate,
    )
