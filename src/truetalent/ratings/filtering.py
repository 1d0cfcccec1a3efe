"""Take matches through the filter, in order of time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from truetalent.arrays import Floats
from truetalent.projection.state_space import LinkedState
from truetalent.ratings.dynamics import COMPONENTS, Params, channels, transitions, weights_of
from truetalent.ratings.evidence import Evidence
from truetalent.ratings.schedule import LEAGUE, Schedule, Step, blocks_of

_CHECK_EVERY = 25  # matches
_MEMORIES = np.array([[100], [500]])  # matches, over which surprises fade: for a large change, and for a small one
_BELIEVED = 0.8  # of a change that sets off the alarm, since it was picked for its size


class Changes:
    """Watch for a sudden change in the home edge or the level of scoring, which their slow drift would lag for years.

    It is a control chart of fading sums of the results' scores. When one passes `change_sds`, the league takes a jump.
    """

    def __init__(self, evidence: Evidence, weights: Floats, params: Params) -> None:
        self.evidence, self.limit, self.checked = evidence, params["change_sds"], 0
        self.weights = weights * [params[name] > 0 for name in ("home_drift", "level_drift")[: channels(params)]]
        self.sums = np.zeros((3, len(_MEMORIES), channels(params)))  # score, information, and the score's variance

    def check(self, state: LinkedState, mean: Floats, variance: Floats, done: int) -> None:
        if done < self.checked + _CHECK_EVERY:
            return
        rows, self.checked = slice(self.checked, done), done
        slope, curvature = self.evidence.derivatives(rows, mean[rows], variance[rows])
        weights = self.weights[rows] / (1 + curvature * variance[rows])
        kept = np.exp(-self.evidence.played[rows].sum() / _MEMORIES)
        self.sums *= [kept, kept, kept**2]
        self.sums += np.array([weights * x for x in (slope, curvature, curvature)]).sum(axis=1)[:, None]
        score, information, spread = self.sums
        if (alarm := score**2 > self.limit**2 * spread).any():
            sizes = np.divide(score, information, out=np.zeros(score.shape), where=alarm)
            jump = _BELIEVED * sizes.sum(axis=0) / np.maximum(alarm.sum(axis=0), 1)
            transition = np.zeros((3, COMPONENTS, 1, len(jump)))
            transition[0], transition[1:, 0, 0] = 1, (jump, jump**2 / 2)
            state.advance(np.array([LEAGUE]), transition)
            self.sums[:, :, jump != 0] = 0


def filter_matches(
    state: LinkedState, schedule: Schedule, params: Params, watch: Callable[[Step], None] | None = None
) -> tuple[Floats, Floats]:
    """The predictors' means and variances, (matches, batch) in the schedule's order, each from strictly earlier times.

    Each step updates `state`, and calls `watch`. A batch of parameters takes no jumps, so it stays smooth in them.
    """
    matches = schedule.matches
    blocks, weights, evidence = blocks_of(matches), weights_of(matches, params), Evidence(matches, params)
    moves = transitions(schedule.moves, params)
    changes = None if np.ndim(params["change_sds"]) else Changes(evidence, weights[0], params)
    mean, variance = np.empty((2, *weights.shape[1:]))
    for step in schedule.steps:
        state.advance(step.blocks, moves.take(step.moves, axis=2))
        if several := len(step.waves) > 1:
            now = step.matches
            loading = np.broadcast_to(weights[:, now], (COMPONENTS, *weights[:, now].shape))
            mean[now], variance[now] = state.moments(blocks[:, now], loading)
        for wave in step.waves:
            before = state.observe(blocks[:, wave], weights[:, wave], partial(evidence.derivatives, wave))
            if not several:
                mean[wave], variance[wave] = before
        if changes:
            changes.check(state, mean, variance, step.matches.stop)
        if watch:
            watch(step)
    return mean, variance
