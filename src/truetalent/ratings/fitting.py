"""Fit the parameters by the score of the filter's own forecasts, each of which uses only earlier results."""

from collections.abc import Mapping

import numpy as np

from truetalent.arrays import Floats
from truetalent.projection.state_space import FactorisedState
from truetalent.ratings.dynamics import COMPONENTS, channels
from truetalent.ratings.evidence import Evidence
from truetalent.ratings.filtering import filter_matches
from truetalent.ratings.matches import Kind, Matches
from truetalent.ratings.parameters import Prior
from truetalent.ratings.preseason import Views
from truetalent.ratings.schedule import Latest, schedule

_ENOUGH = 8_000  # recent matches; more change the forecasts little, and older ones describe another game
_ENOUGH_EACH = 30  # matches for each team that takes part in those, where that is more
_MOST_WINNERS, _MOST_SCORED = 150_000, 40_000  # scores have four times as many filters in a batch
_GAP_STEP = 0.02  # gaps are rounded by this share, so that clock times do not make each move a new one
_DIFFERENCE = 1e-4  # in prior sds
_MAX_STEP = 1.5  # likewise
_MAX_PASSES = 25
_TOLERANCE = 0.1  # of the log posterior, still to be gained


def recent(played: Matches, kind: Kind) -> Matches:
    """The latest matches, as many as are worth fitting."""
    order = np.argsort(played.time, kind="stable")
    teams = len(np.union1d(played.home[order[-_ENOUGH:]], played.away[order[-_ENOUGH:]]))
    count = min(max(_ENOUGH, _ENOUGH_EACH * teams), _MOST_WINNERS if kind == "winners" else _MOST_SCORED, len(order))
    return played.take(played.time >= played.time[order[-count]])


def fit_dynamics(
    played: Matches, priors: Mapping[str, Prior], held: Mapping[str, float], dated: bool, views: Views
) -> dict[str, float]:
    """The posterior mode, by Berndt, Hall, Hall and Hausman's method.

    One pass of a batch of filters gives every match's gradient by differences, and their outer products stand in for
    the curvature, for which there are no second derivatives.
    """
    fixed = {name: held.get(name, prior.centre) for name, prior in priors.items()}
    free = [name for name, prior in priors.items() if prior.sd and name not in held]
    if not free:
        return fixed
    blocks = int(max(played.home.max(), played.away.max())) + 2
    plan = schedule(played, Latest.before_any(blocks), dated, merge=True, gap_step=_GAP_STEP, views=views)
    offsets = _DIFFERENCE * np.eye(len(free), len(free) + 1, 1)

    def evaluate(z: Floats) -> tuple[float, Floats, Floats]:
        params = {name: np.full(len(free) + 1, value) for name, value in fixed.items()}
        params |= {name: priors[name].value(row) for name, row in zip(free, z[:, None] + offsets, strict=True)}
        state = FactorisedState(COMPONENTS, blocks, channels(params) * (len(free) + 1))
        with np.errstate(all="ignore"):  # a step too far scores NaN, and is halved
            mean, variance, _ = filter_matches(state, plan, params)
            scores = Evidence(plan.matches, params).log_scores(mean, variance)
            slopes = (scores[:, 1:] - scores[:, :1]) / _DIFFERENCE
            return scores[:, 0].sum() - z @ z / 2, slopes.sum(axis=0) - z, slopes.T @ slopes + np.eye(len(z))

    z, reach = np.zeros(len(free)), 1.0
    best, gradient, curvature = evaluate(z)
    for _ in range(_MAX_PASSES):
        step = reach * np.linalg.solve(curvature, gradient)
        if not gradient @ step / 2 > _TOLERANCE:
            break
        step *= min(1, _MAX_STEP * reach / np.abs(step).max())
        trial = evaluate(z + step)
        if trial[0] > best:
            z, reach, (best, gradient, curvature) = z + step, min(2 * reach, 1), trial
        else:
            reach /= 2
    return fixed | {name: float(priors[name].value(own)) for name, own in zip(free, z, strict=True)}
