"""The starts of a maximisation that are still going, and the rules by which a race drops some of them early."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.optimize.space import ParameterSpace

_EARLY_TURNS = 5  # whose steps say little of where a start will end
_JOINED = 0.5  # in log density, which is one standard error: a start that is headed so near the leader's top joins it
_BESIDE = 0.1  # in local units, as it must be too, since a standard error may span several optima


class ProposedStep(NamedTuple):
    step: Floats
    end: Floats  # where all of it leads
    size: Floats  # of its guarded part
    predicted_gain: Floats  # the gain from all of it
    gain: Floats  # from as much of it as is trusted
    damping: Floats  # above 0 where the radius holds it back


@dataclass
class Live:
    """The starts that are still going, each at its best point so far, with its derivatives there in local units."""

    which: Ints  # among all the starts
    theta: Floats
    floor: Floats
    ceiling: Floats
    value: Floats
    gradient: Floats
    curvature: Floats
    gauss_newton: Floats
    radius: Floats
    length: Floats  # the share of a step that is trusted
    cautious: Bools  # whether to try Gauss-Newton's step, since Newton's has just failed
    previous: Floats  # the last step, if it was kept
    stretch: Floats

    def take(self, rows: Bools) -> "Live":
        return Live(*[field[rows] for field in vars(self).values()])


class _Top(NamedTuple):
    """Where the leader is headed."""

    which: int
    theta: Floats
    value: float
    curvature: Floats


class Race:
    """Starts on one problem, in one box, of which only the best matter. Each ends as the start that it `follows`."""

    def __init__(self, space: ParameterSpace, count: int, max_deficit: float) -> None:
        self.space, self.follows, self.max_deficit = space, np.arange(count), max_deficit
        self._lead = -np.inf
        self._top: _Top | None = None

    def wanted(self, live: Live, proposal: ProposedStep, turn: int, max_steps: int) -> Bools:
        """Those that could yet come near the leader's value, and are not about to reach its very optimum."""
        best = int(live.value.argmax())
        heights, free = live.value + proposal.predicted_gain, (proposal.damping == 0) & (live.length == 1)
        if live.value[best] >= self._lead:
            self._lead, self._top = live.value[best], None
            if free[best] and proposal.predicted_gain[best] < _JOINED:
                self._top = _Top(
                    live.which[best], proposal.end[best].copy(), heights[best], live.curvature[best].copy()
                )
        wanted = np.ones(len(heights), bool)
        if turn > _EARLY_TURNS:
            wanted = live.value + proposal.predicted_gain * (max_steps - turn) > self._lead - self.max_deficit
        if top := self._top:
            joined = free & (np.abs(heights - top.value) < _JOINED) & (live.which != top.which)
            if np.count_nonzero(joined):
                apart = self.space.step(top.theta, proposal.end)
                joined &= np.abs(apart).max(axis=1, initial=0) < _BESIDE
                joined &= np.abs(np.vecdot(apart, apart @ top.curvature)) < 2 * _JOINED
                self.follows[np.isin(self.follows, live.which[joined])] = self.follows[top.which]
                wanted &= ~joined
        return wanted
