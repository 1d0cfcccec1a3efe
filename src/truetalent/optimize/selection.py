"""Select among local optima: drop duplicates and degenerate spikes, and resolve label switching to one form."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.graph import MINUS_ONE, ONE
from truetalent.optimize.newton import MAX_DEFICIT, Optima
from truetalent.optimize.starts import StartGenerator

_SPIKE = 1e-8  # an sd over its scale, at which a mixture's component has shrunk on to one row and has no optimum
_APART = 0.05  # in logs, logits or scales: optima nearer than this in every nonlinear parameter are one


class OptimumSelector:
    def __init__(self, starts: StartGenerator, hint: Mapping[int, float]) -> None:
        self.starts, self.hint, self.structure = starts, hint, starts.structure
        self.nonlinear = ~self.structure.linear | (self.structure.extra_starts > 0)
        signs = [
            {coefficient: term.values[parameter] for parameter, coefficient in predictor.columns}
            for term in starts.terms
            for predictor in term.decomposition.predictors
        ]
        # Each cap - floor in the model, as the places of the two.
        self.differences = [(pair[ONE], pair[MINUS_ONE]) for pair in signs if pair.keys() == {ONE, MINUS_ONE}]

    def distinct(self, optima: Optima, most: int, within: float = MAX_DEFICIT, tie: float = 2e-3) -> Optima:
        """The best few, best first. Optima of the same log density are taken to be relabellings."""
        if len(optima.value) == 1:
            return optima
        space, value = self.starts.space, optima.value
        if self.structure.extra_starts:
            spike = ((optima.theta < _SPIKE * space.scale) & (space.low == 0) & (space.high > 1)).any(axis=1)
            sound = value[~spike].max(initial=-np.inf)
            value = np.where(spike & (value > sound + 1) & (sound > -np.inf), -np.inf, value)
        widths = space.scale.copy()
        for place in self.structure.knots:
            widths[place] = (space.ceiling[place] - space.floor[place]) / 3
        left = np.flatnonzero(value >= value.max() - within)
        chosen: list[int] = []
        while len(left) and len(chosen) < most:
            tied = value[left] >= value[left].max() - tie
            equals = left[tied]
            chosen.append(equals[np.argmax(self._preference(optima.theta[equals])) if len(equals) > 1 else 0])
            best, others = optima.theta[chosen[-1]], optima.theta[left]
            apart = np.where(space.transformed, space.step(best, others), (others - best) / widths)
            left = left[(np.abs(apart[:, self.nonlinear]).max(axis=1, initial=0) > _APART) & ~tied]
        return optima.take(np.array(chosen))

    def _preference(self, theta: Floats) -> Floats:
        """Nearest to the hint; then with cap - floor positive; then with positive signs and rising order."""
        values = np.array(list(self.hint.values()))
        hinted = theta[:, list(self.hint)]
        score = -1e4 * (np.abs(hinted - values) / (np.abs(hinted) + np.abs(values) + 1e-300)).sum(axis=1).round(1)
        score += sum(100 * (theta[:, cap] > theta[:, floor]) for cap, floor in self.differences)
        ordered = theta[:, self.nonlinear & ~self.starts.space.transformed][:, :30]
        rising = np.triu(ordered[:, :, None] < ordered[:, None]).sum(axis=(1, 2)) / (1 + ordered.shape[1] ** 2)
        return np.asarray(score + (theta > 0).sum(axis=1) + rising)

    def canonical(self, optima: Optima) -> Optima:
        """Where a floor lies above its cap and swapping them with some signs changes nothing, swap them."""
        if self.hint or not self.differences:
            return optima
        theta, (low, high) = optima.theta.copy(), self.starts.space.box
        signed = np.flatnonzero(self.nonlinear & (low < 0) & (high > 0))
        signed = signed[~np.isin(signed, list(self.structure.knots))]
        flips: Sequence[Sequence[int]] = list(product([1, -1], repeat=len(signed))) if len(signed) < 6 else [[-1]]
        for point, (cap, floor) in product(theta, self.differences):
            if point[cap] < point[floor]:
                mirrors = np.tile(point, (len(flips) + 1, 1))
                mirrors[1:, signed] *= flips
                mirrors[1:, [cap, floor]] = point[[floor, cap]]
                log_densities = self.starts.objective.value(np.clip(mirrors, low, high))
                same = np.flatnonzero(np.abs(log_densities - log_densities[0]) < 1e-7)
                point[:] = np.clip(mirrors[same[-1]], low, high) if len(same) else point
        return optima._replace(theta=theta)
