"""Take matches through the filter, in order of time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.projection.state_space import LinkedState
from truetalent.ratings.dynamics import COMPONENTS, Params, transitions, weights_of
from truetalent.ratings.evidence import Evidence
from truetalent.ratings.schedule import Schedule, Step, blocks_of


class Predictors(NamedTuple):
    """Each match's linear predictors before it is played: (matches, batch)."""

    mean: Floats
    variance: Floats
    venue: Floats  # (matches,)

    def take(self, rows: Bools | slice) -> "Predictors":
        return Predictors._make(column[rows] for column in self)


def filter_matches(
    state: LinkedState, schedule: Schedule, params: Params, watch: Callable[[Step], None] | None = None
) -> Predictors:
    """In the schedule's order, each from strictly earlier times. Each step updates `state`, and calls `watch`."""
    matches = schedule.matches
    blocks, weights, evidence = blocks_of(matches), weights_of(matches, params), Evidence(matches, params)
    moves = transitions(schedule.moves, params)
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
        if watch:
            watch(step)
    return Predictors(mean, variance, matches.venue)
