"""Assess an optimum: polish it by exact Newton steps, test the Hessian, and diagnose untrustworthy standard errors."""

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
from truetalent.optimize.trust_region import lacks_gauss_newton

NEGLIGIBLE_GAIN = 5e-3  # in log density: a point that could gain less is within a tenth of a standard error
_NO_GAIN = 1e-5  # one that no likelihood ratio could show
_SHORT_STEP, _LONG_STEP = 0.02, 0.05  # in logs, logits or scales: one that ends the polish; one that is still moving
_ROUNDING = 1e-14  # the relative error with which a parameter reaches the rows
_MAX_POLISHES = 8
_NEAR_LIMIT = 0.05  # a curvature in a log or logit; it means a standard error of 4.5, so the limit may be as good
_RUN_OFF = 25  # scales from 0, past which a linear parameter that no row feels was on its way to infinity
_FLAT, _WEAK = 1e-7, 1e-3  # the exact curvature over Gauss-Newton's, along a null direction and along a delicate one
_MAX_INFLATION = 500  # of a variance by collinearity, up to which a Cholesky factor is trusted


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
    curvatures: Floats  # each parameter's own, in local units
    log_density: float = -np.inf
    gain: float = np.inf
    concave: bool = False
    better: Floats | None = None  # a higher point, met while probing a limit

    def diagnose(self, which: Bools, diagnosis: Diagnosis) -> None:
        self.diagnoses |= dict.fromkeys(np.flatnonzero(which).tolist(), diagnosis)


def assess_optimum(
    objective: Objective,
    space: ParameterSpace,
    theta: Floats,
    held: dict[int, Diagnosis],
    on_kink: bool,
    slack: float,
    known: Derivatives | None = None,
) -> Assessment:
    """Polish the point by exact Newton steps, and read the curvature there. Diagnosed parameters are held.

    An optimum `on_kink` has a slope on every side, so no step is taken from it. Log densities within `slack`
    of each other count as equal. The local derivatives at `theta` may be `known` already.
    """
    none = np.zeros((len(theta), 0))
    state = Assessment(theta.copy(), dict(held), none, none, np.zeros(len(theta)))
    previous = promised = np.inf
    for turn in range(_MAX_POLISHES):
        if known and not turn:
            here = known
        else:
            here = Derivatives(*(x[0] for x in local_derivatives(objective, space, state.theta[None], exact=True)))
        if here.value == -np.inf:  # legal, but with no finite slope
            state.log_density = float(objective.value(state.theta[None])[0])
            state.diagnoses = {place: state.diagnoses.get(place, "edge") for place in range(len(theta))}
            return state
        state.log_density, units, before = float(here.value), space.units(state.theta)[0], state.theta.copy()
        _find_limits(objective, space, state, here, slack)
        if state.better is not None:
            return state
        free, last = np.ones(len(theta), bool), turn == _MAX_POLISHES - 1
        free[list(state.diagnoses)] = False
        # An sd of 0 leaves its effect's half-life or correlation with nothing to do, which shows only at 0 itself.
        idle = not turn and (state.theta != before).any() and (free & _near_limit(space, here)).any()
        if not last and (idle or state.log_density > here.value + 1e-3):
            continue
        quadratic = _local_quadratic(objective, space, state.theta, here, free)
        state.gain, state.concave = quadratic.gain, quadratic.concave
        in_scales = np.where(space.transformed, 1, np.abs(units) / space.scale)
        # Among nearly collinear parameters, as of a cubic in raw years, even a step of mere rounding is many scales.
        rounding = np.abs(diagonal(here.gauss_newton)) @ np.where(free, _ROUNDING * state.theta / units, 0) ** 2
        sizes = np.abs(quadratic.step) * in_scales * (state.gain > rounding)
        size = sizes.max(initial=0)
        # Where there is no optimum, each Newton step is as long as the last while the gain vanishes.
        as_long = size > max(_SHORT_STEP, previous * (0.5 if state.gain < _NO_GAIN else 0.9))
        if as_long and state.gain < min(promised / 2, 4 * NEGLIGIBLE_GAIN):
            state.diagnose(sizes > size / 50, "unbounded")
            break
        moved = space.move(state.theta, quadratic.step).clip(*space.box)
        if on_kink or (size < _SHORT_STEP and state.gain < NEGLIGIBLE_GAIN and (turn or not quadratic.ill_conditioned)):
            if not (on_kink or quadratic.ill_conditioned):
                state.theta, state.log_density = moved, state.log_density + state.gain
            break
        if last or not objective.value(moved[None])[0] > state.log_density - 1e-9 * (1 + abs(state.log_density)):
            break
        state.theta, previous, promised = moved, size, max(state.gain, 2 * _NO_GAIN)
    if not on_kink and state.gain > _NO_GAIN and size > _LONG_STEP and "unbounded" not in state.diagnoses.values():
        state.diagnose(sizes > size / 10, "moving")
    _diagnose_null_space(objective, space, state, units, in_scales, quadratic.null_space, on_kink)
    # A parameter on a kink is no better known for that, so the others' errors must allow for it.
    loose = [place for place, diagnosis in state.diagnoses.items() if diagnosis in ("kink", "edge")]
    if loose:
        free[loose] = True
        quadratic = _local_quadratic(objective, space, state.theta, here, free)
    if (loose or on_kink) and not quadratic.concave:
        quadratic = _local_quadratic(objective, space, state.theta, here._replace(curvature=here.gauss_newton), free)
    state.covariance_factor, state.curvatures = units[:, None] * quadratic.covariance_factor, diagonal(here.curvature)
    return state


def _diagnose_null_space(
    objective: Objective,
    space: ParameterSpace,
    state: Assessment,
    units: Floats,
    in_scales: Floats,
    null_space: Floats,
    on_kink: bool,
) -> None:
    """Diagnose the parameters that have more than a rounding error's share in each flat direction."""
    shares = np.abs(null_space) * in_scales[:, None]
    null_space = np.where(shares > 1e-5 * shares.max(axis=0, initial=0), null_space, 0)
    kept = []
    for direction in null_space.T:
        places = np.flatnonzero(direction)
        gone = len(places) == 1 and space.projected[places[0]] and abs(units / space.scale)[places[0]] > _RUN_OFF
        gone = gone or _flat_one_way(objective, space, state, units * direction)
        linear_here = len(places) == 1 and on_kink and not space.linear[places[0]]
        state.diagnose(direction != 0, "unbounded" if gone else "kink" if linear_here else "unidentified")
        kept.append(gone or not linear_here)
    state.null_space = units[:, None] * null_space[:, np.array(kept, bool)]


def _flat_one_way(objective: Objective, space: ParameterSpace, state: Assessment, direction: Floats) -> bool:
    """Whether linear parameters have run off together: one way along their direction costs, and one does not."""
    moving = direction != 0
    sizes = np.abs(state.theta / space.scale) * moving
    if sizes.max() < _RUN_OFF / 2 or not (space.linear & ~space.transformed)[moving].all():
        return False
    out = 2 * direction * state.theta[sizes.argmax()] / direction[sizes.argmax()]
    on, back = np.sort(state.log_density - objective.value(np.array([state.theta - out, state.theta + out])))
    return bool(back > 1 and abs(on) < NEGLIGIBLE_GAIN)


def _near_limit(space: ParameterSpace, here: Derivatives) -> Bools:
    return space.transformed & ~space.fixed_sign & (np.abs(diagonal(here.curvature)) < _NEAR_LIMIT)


def _find_limits(
    objective: Objective, space: ParameterSpace, state: Assessment, here: Derivatives, slack: float
) -> None:
    """Mark the parameters that rest on a bound, or that do best at an end of their range."""
    theta, slack = state.theta, max(slack, 1e-13 * abs(state.log_density))
    resting = (theta <= space.floor) | (theta >= space.ceiling)
    for place in np.flatnonzero(resting | _near_limit(space, here)).tolist():
        if resting[place] or place in state.diagnoses:
            state.diagnoses.setdefault(place, "bound")
            continue
        # Near a limit the slope vanishes whether or not the limit is best, so look along the whole range.
        probes = np.tile(theta, (8, 1))
        probes[:, place] = _probe_values(space, place)
        values = objective.value(probes) - state.log_density
        end = 0 if values[0] > values[-1] else -1
        if values[1:-1].max() > max(values[end], 0) + 10 * slack:
            state.better = probes[1 + np.argmax(values[1:-1])]
        elif values[end] > -slack and values.min() < -10 * slack:
            natural = probes[end, place] not in (space.floor[place], space.ceiling[place])
            state.diagnoses[place] = "limit" if natural else "bound"
            state.theta[place], state.log_density = probes[end, place], state.log_density + values[end]


def _probe_values(space: ParameterSpace, place: int) -> Floats:
    """Both ends of a parameter's box, and six values between that span eight orders of magnitude."""
    low, high, (floor, ceiling) = space.low[place], space.high[place], (bound[place] for bound in space.box)
    ratios = np.exp([-9.0, -5, -2, 2, 5, 9])
    if np.isfinite(low) and np.isfinite(high):
        inner = low + (high - low) * ratios / (1 + ratios)
    else:
        inner = low + space.scale[place] * ratios if np.isfinite(low) else high - space.scale[place] / ratios
    return np.array([floor, *np.clip(inner, floor, ceiling), ceiling])


def _quadratic_by_cholesky(here: Derivatives, free: Bools, sizes: Floats) -> LocalQuadratic | None:
    """By Cholesky, which is far cheaper, where the curvature is well clear of singular."""
    scale = 1 / np.sqrt(sizes[free])
    try:
        root = np.linalg.inv(np.linalg.cholesky(here.curvature[free][:, free] * scale * scale[:, None])).T
    except np.linalg.LinAlgError:
        return None
    if np.vecdot(root, root).max(initial=0) > _MAX_INFLATION * np.sqrt(len(root)):
        return None
    factor = np.zeros((len(free), len(root)))
    factor[free] = root * scale[:, None]
    pull = here.gradient @ factor
    return LocalQuadratic(factor, factor[:, :0], factor @ pull, float(pull @ pull / 2), True, False)


def _local_quadratic(
    objective: Objective, space: ParameterSpace, theta: Floats, here: Derivatives, free: Bools
) -> LocalQuadratic:
    """The inverse and null space of the curvature, by its eigenvalues relative to the Gauss-Newton Hessian."""
    _, gradient, curvature, gauss_newton = here
    sizes = np.maximum(diagonal(gauss_newton), np.abs(diagonal(curvature)))
    dead = free & (sizes <= np.where(space.transformed, 1e-11, 1e-22 * sizes[free & ~space.transformed].max(initial=1)))
    plain = None if dead.any() else _quadratic_by_cholesky(here, free, sizes)
    if plain:
        return plain
    live = free & ~dead
    lacking = lacks_gauss_newton(curvature, gauss_newton)[live].any()
    basis, null, weak = whiten(objective, space, theta, curvature if lacking else gauss_newton, live, again=not lacking)
    if weak and curvature is not gauss_newton:
        units, bends = space.units(theta)
        _, (slope,), (projected,), _ = objective.derivatives(theta[None], (units[:, None] * basis)[None], exact=True)
        projected -= basis.T @ ((gradient * bends)[:, None] * basis)
    else:
        slope, projected = gradient @ basis, basis.T @ curvature @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(projected, posinf=0, neginf=0))
    flat = np.abs(eigenvalues) < max(_FLAT, 100 * objective.relative_error)
    null_space = np.concatenate([np.eye(len(theta))[:, dead], null, basis @ eigenvectors[:, flat]], axis=1)
    eigenvectors = eigenvectors[:, ~flat] / np.sqrt(np.abs(eigenvalues[~flat]))
    factor, pull, concave = basis @ eigenvectors, slope @ eigenvectors, (eigenvalues[~flat] > 0).all()
    delicate = weak or null_space.size > 0 or eigenvalues.min(initial=1) < _WEAK
    return LocalQuadratic(factor, null_space, factor @ pull, float(pull @ pull / 2), concave, delicate)
