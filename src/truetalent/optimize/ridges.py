"""Find flat ridges that bend, as between variances of which the data know only the sum, by walking along them.

The Hessian shows such a ridge as flat only exactly on its crest, and one from finite differences not even there.
"""

import numpy as np

from truetalent.arrays import Floats
from truetalent.model.objective import Objective
from truetalent.optimize.convergence import Assessment, assess_optimum
from truetalent.optimize.estimate import Diagnosis
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace

_SUSPECT_INFLATION = (
    100  # of a parameter's variance by the others, or that variance itself, from which it may be on a ridge
)
_FELT = 0.02  # the log density that a move must cost while the other parameters stand still
_BARELY_FELT = 2e-3  # for a ridge that is short, as one near a limit may be; it takes a more exact integral
_FLAT, _MAX_DROP = 1e-3, 1e-3  # the share of that cost which may be left once they have followed; and the most
_FOLLOWED = 0.005  # standard errors that a parameter moves along a ridge, to count as part of it
_UNSETTLED = ("moving", "unbounded")  # what a search along a ridge can be taken for
_STEPS = (-0.3, -1, -3, 0.3, 0.6, 1, 1.5, 2, 3, 4, 5)  # in logs or logits; down first, where an sd always has room
_FROM_LIMIT = np.exp(np.arange(-4.0, 1))  # distances from a limit, in scales or in halves of the range


def with_ridges(objective: Objective, space: ParameterSpace, state: Assessment, slack: float) -> Assessment:
    """The assessment with each ridge in its null space. If a limit is only a ridge's end, `better` is inside."""
    for place in (place for place, diagnosis in state.diagnoses.items() if diagnosis == "limit"):
        values = _inside(space, state.theta, place)
        if (inside := _along_ridge(objective, space, state, place, values, _BARELY_FELT)) is not None:
            state.better = inside
            return state
    held: dict[int, Diagnosis] = {i: given for i, given in state.diagnoses.items() if given not in _UNSETTLED}
    directions = []
    while not state.null_space.size:
        theta, factor = state.theta, state.covariance_factor
        variances = np.vecdot(factor, factor) / space.units(theta)[0] ** 2
        suspects = space.transformed & (variances * np.maximum(np.abs(state.curvatures), 1) > _SUSPECT_INFLATION)
        if not suspects.any():
            break
        place = int(np.argmax(np.where(suspects, variances, 0)))
        values = space.move(theta, np.outer(_STEPS, np.ones(len(theta))))[:, place]
        walks = (_along_ridge(objective, space, state, place, values, felt) for felt in (_FELT, _BARELY_FELT))
        if (there := next((end for end in walks if end is not None), None)) is None:
            break
        held[place] = "unidentified"
        state = assess_optimum(objective, space, theta, held, False, slack)
        if state.better is not None:
            return state
        following = np.abs(there - state.theta) > _FOLLOWED * np.linalg.norm(state.covariance_factor, axis=1)
        following &= factor.any(axis=1)
        directions.append(following * (factor @ factor[place]) / np.linalg.norm(factor[place]))
    for direction in directions:
        state.diagnose(direction != 0, "unidentified")
        state.null_space = np.column_stack([state.null_space, direction])
    return state


def _inside(space: ParameterSpace, theta: Floats, place: int) -> Floats:
    """Values ever further from the limit that a parameter is at."""
    low, high = space.low[place], space.high[place]
    if np.isfinite(high - low):
        return np.asarray(theta[place] + ((low + high) / 2 - theta[place]) * _FROM_LIMIT)
    end, side = (low, 1) if np.isfinite(low) else (high, -1)
    at_end = abs(theta[place] - end) < space.scale[place]
    return np.asarray(end + side * space.scale[place] * (_FROM_LIMIT if at_end else 1 / _FROM_LIMIT))


def _along_ridge(
    objective: Objective, space: ParameterSpace, state: Assessment, place: int, values: Floats, felt: float
) -> Floats | None:
    """A point as high as the optimum, with the parameter at the first of these values that is felt; or None."""
    points = np.tile(state.theta, (2, 1))
    for value in np.clip(values, *(bound[place] for bound in space.box)):
        points[1, place] = value
        if (cost := state.log_density - objective.value(points[1:])[0]) > felt:
            break
    else:
        return None
    if not state.covariance_factor[place].any():  # the others' errors then tell at once if they can make it good
        pull = objective.derivatives(points[1:]).gradient[0] @ state.covariance_factor
        if not pull @ pull > cost / 2:
            return None
    held = [i for i, diagnosis in state.diagnoses.items() if diagnosis not in _UNSETTLED]
    fixed = np.isin(np.arange(points.shape[1]), [place, *held])
    floor, ceiling = (np.where(fixed, points, bound) for bound in space.box)
    optima = maximise(objective, space, points, (floor, ceiling), tolerance=_FLAT * felt / 100, max_steps=30)
    return optima.theta[1] if np.ptp(optima.value) < min(_FLAT * cost, _MAX_DROP) else None
