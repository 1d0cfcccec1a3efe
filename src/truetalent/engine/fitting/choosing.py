"""Choose among optima: drop repeats and spikes, and of those that are relabellings keep the one a reader expects."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.fitting.newton import Climb
from truetalent.engine.fitting.starts import Starts
from truetalent.language.graph import MINUS_ONE, ONE


class Chooser:
    def __init__(self, starts: Starts, hint: Mapping[int, float]) -> None:
        self.starts, self.hint, self.roles = starts, hint, starts.roles
        self.nonlinear = ~self.roles.linear | (self.roles.many_optima > 0)
        signs = [
            {coefficient: term.values[parameter] for parameter, coefficient in predictor.columns}
            for term in starts.terms
            for predictor in term.form.predictors
        ]
        # Each cap - floor in the model, as the places of the two.
        self.differences = [(pair[ONE], pair[MINUS_ONE]) for pair in signs if pair.keys() == {ONE, MINUS_ONE}]

    def distinct(self, found: Climb, most: int, within: float = 25.0, tie: float = 2e-3) -> Climb:
        """The best few, best first. Optima of the same height are taken to be relabellings."""
        if len(found.value) == 1:
            return found
        space, value = self.starts.space, found.value
        if self.roles.many_optima:  # a component that has shrunk on to one row has no optimum, only a spike
            spike = ((found.theta < 1e-8 * space.scale) & (space.low == 0) & (space.high > 1)).any(axis=1)
            sound = value[~spike].max(initial=-np.inf)
            value = np.where(spike & (value > sound + 1) & (sound > -np.inf), -np.inf, value)
        widths = space.scale.copy()
        for place in self.roles.knots:
            widths[place] = (space.ceiling[place] - space.floor[place]) / 3
        left = np.flatnonzero(value >= value.max() - within)
        chosen: list[int] = []
        while len(left) and len(chosen) < most:
            tied = value[left] >= value[left].max() - tie
            equals = left[tied]
            chosen.append(equals[np.argmax(self._naturalness(found.theta[equals])) if len(equals) > 1 else 0])
            best, others = found.theta[chosen[-1]], found.theta[left]
            apart = np.where(space.curved, space.step(best, others), (others - best) / widths)
            left = left[(np.abs(apart[:, self.nonlinear]).max(axis=1, initial=0) > 0.05) & ~tied]
        return found.take(np.array(chosen))

    def _naturalness(self, theta: Floats) -> Floats:
        """Nearest to the hint; then with cap - floor positive; then with positive signs and rising order."""
        values = np.array(list(self.hint.values()))
        hinted = theta[:, list(self.hint)]
        score = -1e4 * (np.abs(hinted - values) / (np.abs(hinted) + np.abs(values) + 1e-300)).sum(axis=1).round(1)
        score += sum(100 * (theta[:, cap] > theta[:, floor]) for cap, floor in self.differences)
        ordered = theta[:, self.nonlinear & ~self.starts.space.curved][:, :30]
        rising = np.triu(ordered[:, :, None] < ordered[:, None]).sum(axis=(1, 2)) / (1 + ordered.shape[1] ** 2)
        return np.asarray(score + (theta > 0).sum(axis=1) + rising)

    def upright(self, found: Climb) -> Climb:
        """Where a floor lies above its cap and swapping them with some signs changes nothing, swap them."""
        theta, (low, high) = found.theta.copy(), self.starts.space.box
        signed = np.flatnonzero(self.nonlinear & (low < 0) & (high > 0))
        signed = signed[~np.isin(signed, list(self.roles.knots))]
        flips: Sequence[Sequence[int]] = list(product([1, -1], repeat=len(signed))) if len(signed) < 6 else [[-1]]
        for point, (cap, floor) in product(theta, [] if self.hint else self.differences):
            if point[cap] < point[floor]:
                mirrors = np.tile(point, (len(flips) + 1, 1))
                mirrors[1:, signed] *= flips
                mirrors[1:, [cap, floor]] = point[[floor, cap]]
                heights = self.starts.surface.value(np.clip(mirrors, low, high))
                same = np.flatnonzero(np.abs(heights - heights[0]) < 1e-7)
                point[:] = np.clip(mirrors[same[-1]], low, high) if len(same) else point
        return found._replace(theta=theta)
