"""What is known of each entity's talent, as a mixture of conjugate distributions.

One part is the textbook ballast. Several carry doubt about the ballast, or a shape that is not conjugate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.engine.talent.luck import LUCKS, Luck

CERTAIN = 1e40  # stands for an infinite size, and keeps products finite


@dataclass(frozen=True, eq=False)
class Belief:
    """Arrays are (entities, parts). A record is `y` of `n`: successes of trials, count in exposure, mean of weight."""

    luck: str  # "binomial", "poisson" or "normal"
    weights: Floats  # each row adds to one
    means: Floats
    sizes: Floats  # see engine.talent.luck
    noise: Floats  # luck's variance, as a multiple of binomial or Poisson luck; for normal luck, of one unit of weight

    @classmethod
    def of(cls, luck: str, means: Any, sizes: Any, noise: Any = 1.0, weights: Any = 1.0) -> "Belief":
        """From anything that broadcasts to (entities, parts). Sizes may be infinite."""
        means, sizes = LUCKS[luck].inside(means), np.clip(sizes, LUCKS[luck].least, CERTAIN)
        arrays = [np.atleast_2d(np.asarray(x, np.float64)) for x in (weights, means, sizes, noise)]
        return cls(luck, *np.broadcast_arrays(*arrays))

    @classmethod
    def from_moments(cls, luck: str, mean: Any, variance: Any, noise: Any = 1.0) -> "Belief":
        """One part for each entity, from arrays over entities."""
        mean, variance, noise = (np.reshape(x, (-1, 1)) for x in (mean, variance, noise))
        return cls.of(luck, mean, LUCKS[luck].size(LUCKS[luck].inside(mean), variance), noise)

    @property
    def kind(self) -> Luck:
        return LUCKS[self.luck]

    def __len__(self) -> int:
        return len(self.means)

    def take(self, rows: Ints | slice) -> "Belief":
        return Belief(self.luck, self.weights[rows], self.means[rows], self.sizes[rows], self.noise[rows])

    def average(self, parts: Floats) -> Floats:
        """Over each entity's parts."""
        average: Floats = np.einsum("ij,ij->i", self.weights, parts)
        return average

    @cached_property
    def variances(self) -> Floats:
        variances: Floats = self.kind.variance(self.means) / (self.sizes + self.kind.extra)
        return variances

    @cached_property
    def mean(self) -> Floats:
        return self.average(self.means)

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(self.average(self.variances + np.square(self.means - self.mean[:, None])))

    def merged(self) -> "Belief":
        """One part for each entity, with the same mean and sd."""
        if self.means.shape[1] == 1:
            return self
        return Belief.from_moments(self.luck, self.mean, self.sd**2, self.average(self.noise))

    def add(self, y: Floats, n: Floats) -> "Belief":
        """Each part after a record, with the parts' weights as they were."""
        trials = n[:, None] / self.noise
        sizes = self.sizes + trials
        means = (self.sizes * self.means + trials * self.kind.rate(y, n)[:, None]) / sizes
        return Belief.of(self.luck, means, sizes, self.noise, self.weights)

    def reweighed(self, loglik: Floats) -> "Belief":
        with np.errstate(divide="ignore"):
            return replace(self, weights=special.softmax(np.log(self.weights) + loglik, axis=1))

    def cdf(self, rate: Any) -> Floats:
        """The chance that talent is at most a rate: one for each entity or, for a lone entity, any number of them."""
        rate = np.atleast_1d(rate)
        below = self._curve(self.kind.link(self.kind.inside(rate)))[0]
        return np.where(rate <= self.kind.low, 0.0, np.where(rate >= self.kind.high, 1.0, below))

    def density(self, rate: Any) -> Floats:
        inside = self.kind.inside(np.atleast_1d(rate))
        return np.where(inside == rate, self._curve(self.kind.link(inside))[1] / self.kind.variance(inside), 0.0)

    def _curve(self, score: Floats) -> tuple[Floats, Floats]:
        scores, weights, means, sizes = np.broadcast_arrays(score[:, None], self.weights, self.means, self.sizes)
        live = weights > 1e-9  # a long record rules out most of a learned shape
        curves = np.zeros((2, *live.shape))
        curves[:, live] = self.kind.curve(scores[live], means[live], sizes[live])
        below, density = (curves * weights).sum(axis=2)
        return np.minimum(below, 1), density

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        low, high = self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
        # A very skewed talent has its mean beyond a quantile. Its interval then reaches that far.
        return np.minimum(low, self.mean), np.maximum(high, self.mean)

    def quantile(self, chance: Any) -> Floats:
        """By Newton's method from link to normal score, which is nearly a straight line: one step is usually enough."""
        kind, whole = self.kind, self.merged()
        chance = np.broadcast_to(chance, len(self))
        goal = special.ndtri(chance)
        # Cantelli's inequality brackets the answer.
        odds = np.sqrt(chance / (1 - chance))
        low, high = (kind.link(kind.inside(self.mean + self.sd * reach)) for reach in (-1 / odds, odds))
        score = np.clip(kind.guess(goal, whole.means[:, 0], whole.sizes[:, 0]), low, high)
        left = np.arange(len(self))
        for turn in range(150):
            here = score[left]
            below, density = self.take(left)._curve(here)
            with np.errstate(all="ignore"):
                z = special.ndtri(below)
                miss = goal[left] - z
                step = here + miss * np.exp(-z * z / 2) / (np.sqrt(2 * np.pi) * density)
            low, high = np.where(miss > 0, here, low), np.where(miss > 0, high, here)
            safe = (low <= step) & (step <= high)
            there = safe & (np.abs(miss) < 1e-4)
            # Between the humps of a mixture the steps can go round in a circle, which halving breaks.
            score[left] = np.where(safe if turn < 4 or turn % 2 else there, step, (low + high) / 2)
            going = ~there & (high - low > 1e-14 * np.abs(here))
            left, low, high = left[going], low[going], high[going]
            if not len(left):
                break
        rate: Floats = kind.unlink(score)
        return rate

    def chance_above(self, other: "Belief") -> float:
        """That this lone entity's talent is above another's. Each pair of parts is integrated over the narrower."""
        narrower = self.variances[0][:, None] <= other.variances[0]
        above = np.where(narrower, self._parts_above(other), 1 - other._parts_above(self).T)
        return float(self.weights[0] @ above @ other.weights[0])

    def _parts_above(self, other: "Belief") -> Floats:
        z = np.linspace(-6.5, 6.5, 105)
        parts = Belief.of(self.luck, *(np.repeat(x[0], len(z))[:, None] for x in (self.means, self.sizes)))
        rates = parts.quantile(np.resize(special.ndtr(z), len(parts))).reshape(-1, 1, len(z))
        score = other.kind.link(other.kind.inside(rates))
        below = other.kind.curve(score, other.means[0][:, None], other.sizes[0][:, None])[0]
        above: Floats = below @ special.softmax(-z * z / 2)
        return above
