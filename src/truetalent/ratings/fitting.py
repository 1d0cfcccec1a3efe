"""Fit the parameters by the score of the filter's own forecasts, each of which uses only earlier results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from truetalent.arrays import Floats
from truetalent.model.objective import Derivatives, Objective, change_basis
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace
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
_MAX_STEPS = 25
_TOLERANCE = 0.1  # of the log posterior, still to be gained


@dataclass
class _WithPrior(Objective):
    """A log-likelihood with its gradient and information, and a standard normal prior. It takes one start."""

    loglik: Callable[[Floats], tuple[float, Floats, Floats]]

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        (z,) = theta
        value, gradient, information = self.loglik(z)
        curvature = (information + np.eye(len(z)))[None]
        found = Derivatives(np.array([value - z @ z / 2]), (gradient - z)[None], curvature, curvature.copy())
        return change_basis(found, basis)


def posterior_mode(loglik: Callable[[Floats], tuple[float, Floats, Floats]], size: int, tolerance: float) -> Floats:
    """Of parameters that are counted in their prior's sds from its centre."""
    far, no = np.full(size, np.inf), np.zeros(size, bool)
    space = ParameterSpace(-far, far, -far, far, np.ones(size), fixed_sign=no, linear=no)
    optima = maximise(_WithPrior(loglik), space, np.zeros((1, size)), tolerance=tolerance, max_steps=_MAX_STEPS)
    return np.asarray(optima.theta[0])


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
        scores = Evidence(plan.matches, params).log_scores(*filter_matches(state, plan, params))
        slopes = (scores[:, 1:] - scores[:, :1]) / _DIFFERENCE
        return scores[:, 0].sum(), slopes.sum(axis=0), slopes.T @ slopes

    z = posterior_mode(evaluate, len(free), _TOLERANCE)
    return fixed | {name: float(priors[name].value(own)) for name, own in zip(free, z, strict=True)}
