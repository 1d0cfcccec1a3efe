"""Each entity's talent as a mixture of conjugate distributions, with its moments, cdf and quantiles.

One component is the textbook ballast. Several carry uncertainty about the ballast, or a shape that is not conjugate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.shrinkage.conjugate import CONJUGATE_FAMILIES, ConjugateFamily

INFINITE_SIZE = 1e40  # stands for an infinite size, and keeps products finite


@dataclass(frozen=True, eq=False)
class ConjugateMixture:
    """Arrays are (entities, components). A record is `y` of `n`, such as successes of trials."""

    luck: str  # "binomial", "poisson" or "normal"
    weights: Floats  # each row adds to one
    means: Floats
    sizes: Floats  # see conjugate.py
    dispersion: (
        Floats  # luck's variance, as a multiple of binomial or Poisson luck; for normal luck, of one unit of weight
    )

    @classmethod
    def of(cls, luck: str, means: Any, sizes: Any, dispersion: Any = 1.0, weights: Any = 1.0) -> "ConjugateMixture":
        """From anything that broadcasts to (entities, components). Sizes may be infinite."""
        means, sizes = (
            CONJUGATE_FAMILIES[luck].clip(means),
            np.clip(sizes, CONJUGATE_FAMILIES[luck].min_size, INFINITE_SIZE),
        )
        arrays = [np.atleast_2d(np.asarray(x, np.float64)) for x in (weights, means, sizes, dispersion)]
        return cls(luck, *np.broadcast_arrays(*arrays))

    @classmethod
    def from_moments(cls, luck: str, mean: Any, variance: Any, dispersion: Any = 1.0) -> "ConjugateMixture":
        """One component for each entity, from arrays over entities."""
        mean, variance, dispersion = (np.reshape(x, (-1, 1)) for x in (mean, variance, dispersion))
        return cls.of(
            luck, mean, CONJUGATE_FAMILIES[luck].size(CONJUGATE_FAMILIES[luck].clip(mean), variance), dispersion
        )

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self.luck]

    def __len__(self) -> int:
        return len(self.means)

    def take(self, rows: Ints | slice) -> "ConjugateMixture":
        return ConjugateMixture(
            self.luck, self.weights[rows], self.means[rows], self.sizes[rows], self.dispersion[rows]
        )

    def average(self, parts: Floats) -> Floats:
        """Over each entity's components."""
        average: Floats = np.einsum("ij,ij->i", self.weights, parts)
        return average

    @cached_property
    def variances(self) -> Floats:
        variances: Floats = self.family.variance(self.means) / (self.sizes + self.family.size_offset)
        return variances

    @cached_property
    def mean(self) -> Floats:
        return self.average(self.means)

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(self.average(self.variances + np.square(self.means - self.mean[:, None])))

    def moment_matched(self) -> "ConjugateMixture":
        """One component for each entity, with the same mean and sd."""
        if self.means.shape[1] == 1:
            return self
        return ConjugateMixture.from_moments(self.luck, self.mean, self.sd**2, self.average(self.dispersion))

    def add(self, y: Floats, n: Floats) -> "ConjugateMixture":
        """Each component after a record, with the components' weights as they were."""
        trials = n[:, None] / self.dispersion
        sizes = self.sizes + trials
        means = (self.sizes * self.means + trials * self.family.rate(y, n)[:, None]) / sizes
        return ConjugateMixture.of(self.luck, means, sizes, self.dispersion, self.weights)

    def reweighed(self, loglik: Floats) -> "ConjugateMixture":
        with np.errstate(divide="ignore"):
            return replace(self, weights=special.softmax(np.log(self.weights) + loglik, axis=1))

    def cdf(self, rate: Any) -> Floats:
        """The chance that talent is at most a rate: one for each entity or, for a lone entity, any number of them."""
        rate = np.atleast_1d(rate)
        below = self._cdf_and_density(self.family.link(self.family.clip(rate)))[0]
        return np.where(rate <= self.family.low, 0.0, np.where(rate >= self.family.high, 1.0, below))

    def density(self, rate: Any) -> Floats:
        inside = self.family.clip(np.atleast_1d(rate))
        return np.where(
            inside == rate, self._cdf_and_density(self.family.link(inside))[1] / self.family.variance(inside), 0.0
        )

    def _cdf_and_density(self, score: Floats) -> tuple[Floats, Floats]:
        scores, weights, means, sizes = np.broadcast_arrays(score[:, None], self.weights, self.means, self.sizes)
        live = weights > 1e-9  # a long record rules out most of a learned shape
        curves = np.zeros((2, *live.shape))
        curves[:, live] = self.family.cdf_and_density(scores[live], means[live], sizes[live])
        below, density = (curves * weights).sum(axis=2)
        return np.minimum(below, 1), density

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        low, high = self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
        # A very skewed talent has its mean beyond a quantile. Its interval then reaches that far.
        return np.minimum(low, self.mean), np.maximum(high, self.mean)

    def quantile(self, chance: Any) -> Floats:
        """By Newton's method from link to normal score, which is nearly a straight line: one step is usually enough."""
        family, whole = self.family, self.moment_matched()
        chance = np.broadcast_to(chance, len(self))
        goal = special.ndtri(chance)
        # Cantelli's inequality brackets the answer.
        odds = np.sqrt(chance / (1 - chance))
        low, high = (family.link(family.clip(self.mean + self.sd * reach)) for reach in (-1 / odds, odds))
        score = np.clip(family.approximate_quantile(goal, whole.means[:, 0], whole.sizes[:, 0]), low, high)
        left = np.arange(len(self))
        for turn in range(150):
            here = score[left]
            below, density = self.take(left)._cdf_and_density(here)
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
        rate: Floats = family.inverse_link(score)
        return rate

    def chance_above(self, other: "ConjugateMixture") -> float:
        """That this lone entity's talent is above another's. Each pair of components is summed over the narrower."""
        narrower = self.variances[0][:, None] <= other.variances[0]
        above = np.where(narrower, self._components_above(other), 1 - other._components_above(self).T)
        return float(self.weights[0] @ above @ other.weights[0])

    def _components_above(self, other: "ConjugateMixture") -> Floats:
        z = np.linspace(-6.5, 6.5, 105)
        parts = ConjugateMixture.of(self.luck, *(np.repeat(x[0], len(z))[:, None] for x in (self.means, self.sizes)))
        rates = parts.quantile(np.resize(special.ndtr(z), len(parts))).reshape(-1, 1, len(z))
        score = other.family.link(other.family.clip(rates))
        below = other.family.cdf_and_density(score, other.means[0][:, None], other.sizes[0][:, None])[0]
        above: Floats = below @ special.softmax(-z * z / 2)
        return above
