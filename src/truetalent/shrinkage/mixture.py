"""Each entity's talent as a mixture of conjugate distributions, with its moments, cdf and quantiles.

One component is the textbook ballast. Several carry uncertainty about the ballast, or a shape that is not conjugate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.numerics.quadrature import normal_trapezoid
from truetalent.numerics.roots import safeguarded_newton
from truetalent.shrinkage.luck import RowLuck

INFINITE_SIZE = 1e40  # stands for an infinite size, and keeps products finite
_NEGLIGIBLE_WEIGHT = 1e-9  # of a component that is skipped: a long record rules out most of a learned shape
_QUANTILE_TOLERANCE = 1e-4  # in normal scores; Newton's last step then leaves about its square
_MOST_SHARED = 0.999  # of a variance, so that some is left
_TURNS = 3  # talent and the worth of its record depend on each other only weakly
_COMPARISON_RULE = (105, 6.5)  # points and reach in sds, fine enough for one talent's cdf under a narrower talent


class SharedDoubt(NamedTuple):
    """The part of talent's doubt that is about the centre, and so is common to the entities of one population."""

    population: int  # tells one fitted centre from another
    loadings: Floats  # (entities, coefficients): how far talent moves with each of some independent standard normals


@dataclass(frozen=True, eq=False)
class ConjugateMixture:
    """Arrays are (entities, components). A record is `y` of `n`, such as successes of trials."""

    luck: str  # "binomial", "poisson" or "normal"
    weights: Floats  # each row adds to one
    means: Floats
    sizes: Floats  # see `ConjugateFamily`
    dispersion: Floats  # luck's variance: as a multiple of a count's own, or else in one unit of weight
    row_luck: RowLuck | None = None
    shared: SharedDoubt | None = None

    @classmethod
    def of(cls, luck: str, means: Any, sizes: Any, dispersion: Any = 1.0, weights: Any = 1.0) -> "ConjugateMixture":
        """From anything that broadcasts to (entities, components). Sizes may be infinite."""
        family = CONJUGATE_FAMILIES[luck]
        means, sizes = family.clip(means), np.clip(sizes, family.min_size, INFINITE_SIZE)
        arrays = [np.atleast_2d(np.asarray(x, np.float64)) for x in (weights, means, sizes, dispersion)]
        weights, means, sizes, dispersion = np.broadcast_arrays(*arrays)
        return cls(luck, weights, means, sizes, dispersion)

    @classmethod
    def from_moments(cls, luck: str, mean: Any, variance: Any, dispersion: Any = 1.0) -> "ConjugateMixture":
        """One component for each entity, from arrays over entities."""
        mean, variance, dispersion = (np.reshape(x, (-1, 1)) for x in (mean, variance, dispersion))
        family = CONJUGATE_FAMILIES[luck]
        return cls.of(luck, mean, family.size(family.clip(mean), variance), dispersion)

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self.luck]

    def __len__(self) -> int:
        return len(self.means)

    def take(self, rows: Ints | slice) -> "ConjugateMixture":
        arrays = self.weights[rows], self.means[rows], self.sizes[rows], self.dispersion[rows]
        shared = self.shared._replace(loadings=self.shared.loadings[rows]) if self.shared else None
        return ConjugateMixture(self.luck, *arrays, self.row_luck.take(rows) if self.row_luck else None, shared)

    def with_row_luck(self, row_luck: RowLuck | None) -> "ConjugateMixture":
        return self if row_luck is self.row_luck else replace(self, row_luck=row_luck)

    def average(self, parts: Floats) -> Floats:
        """Over each entity's components."""
        average: Floats = np.einsum("ij,ij->i", self.weights, parts)
        return average

    @cached_property
    def variances(self) -> Floats:
        variances: Floats = self.family.talent_variance(self.means, self.sizes)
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
        whole = ConjugateMixture.from_moments(self.luck, self.mean, self.sd**2, self.average(self.dispersion))
        return whole.with_row_luck(self.row_luck)

    @property
    def usual_dispersion(self) -> Floats:
        """Of one of each entity's usual rows, at its mean."""
        family, dispersion = self.family, self.average(self.dispersion)
        if luck := self.row_luck:
            mean = family.clip(self.mean)
            dispersion = dispersion * luck.scale(family, mean) + luck.added(family, mean, luck.sizes)
        return dispersion

    def add(self, y: Floats, n: Floats) -> "ConjugateMixture":
        """Each component after a record, with the components' weights as they were."""
        rate, trials = self.family.rate(y, n)[:, None], n[:, None] / self.dispersion
        means, sizes = self.family.updated(self.means, self.sizes, rate, trials)
        after = ConjugateMixture.of(self.luck, means, sizes, self.dispersion, self.weights).with_row_luck(self.row_luck)
        if not self.shared:
            return after
        loadings = self.shared.loadings * self.average(self.sizes / after.sizes)[:, None]
        return replace(after, shared=self.shared._replace(loadings=loadings))

    def widened(self, variance: Floats) -> "ConjugateMixture":
        """With this added to the variance of each component."""
        sizes = self.family.size(self.means, self.variances + variance)
        return replace(self, sizes=np.minimum(sizes, INFINITE_SIZE))

    def without(self, variance: Any) -> "ConjugateMixture":
        """With this much taken from each entity's variance, by narrowing its components in proportion."""
        share = np.minimum(variance / np.maximum(self.average(self.variances), 1e-300), _MOST_SHARED)
        return replace(self.widened(-share[:, None] * self.variances), shared=None)

    def inflation(self, y: Floats, n: Floats, row_size: Floats) -> Floats:
        """A record's luck over what `dispersion` alone would make it, at the talent that the record leaves."""
        inflation, dispersion = np.ones(len(self)), self.average(self.dispersion)
        luck = self.row_luck
        if luck and (luck.swing or (self.family.amounts and luck.power != 1)):
            for _ in range(_TURNS):
                rate = self.add(*self.family.discounted(y, n, inflation)).mean
                inflation = luck.scale(self.family, rate) + luck.added(self.family, rate, row_size) / dispersion
        return inflation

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
        slope = self.family.slope(inside)
        return np.where(inside == rate, self._cdf_and_density(self.family.link(inside))[1] / slope, 0.0)

    def _cdf_and_density(self, score: Floats) -> tuple[Floats, Floats]:
        scores, weights, means, sizes = np.broadcast_arrays(score[:, None], self.weights, self.means, self.sizes)
        live = weights > _NEGLIGIBLE_WEIGHT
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
        start = np.clip(family.approximate_quantile(goal, whole.means[:, 0], whole.sizes[:, 0]), low, high)

        def miss_and_slope(score: Floats, rows: Ints | slice) -> tuple[Floats, Floats]:
            below, density = self.take(rows)._cdf_and_density(score[rows])
            with np.errstate(all="ignore"):
                z = special.ndtri(below)
                return z - goal[rows], np.sqrt(2 * np.pi) * density * np.exp(z * z / 2)

        score = safeguarded_newton(miss_and_slope, start, value_tolerance=_QUANTILE_TOLERANCE, bracket=(low, high))
        return np.asarray(family.inverse_link(score))

    def draw_shared(self, draws: int, entity: Ints, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Draw what the rows of one entity share. Given that, rows have these (draws, rows) means, sizes, dispersions.

        Where no entity has two rows, only a component is drawn. Otherwise talent itself is, for an entity's first row.
        Another row, as in other conditions, is at the same percentile of its own distribution: by the line on the link
        scale that joins the two rows' quantiles at one sd below and above.
        """
        _, firsts, owner = np.unique(entity, return_index=True, return_inverse=True)
        family, first = self.family, self.take(firsts)
        chosen, percentile = np.zeros((draws, len(first)), np.intp), rng.random((draws, len(first)))
        for cumulative in first.weights.cumsum(axis=1).T[:-1]:
            chosen += cumulative < percentile
        means, sizes, dispersion = (
            x[np.arange(len(first)), chosen] for x in (first.means, first.sizes, first.dispersion)
        )
        if len(first) == len(self):
            return means[:, owner], sizes[:, owner], dispersion[:, owner]
        rates, lead = family.clip(family.draw_talent(means, sizes, rng))[:, owner], firsts[owner]
        differs = np.flatnonzero(((self.means != self.means[lead]) | (self.sizes != self.sizes[lead])).any(axis=1))
        if len(differs):
            (low, high), (lead_low, lead_high) = (self.take(rows)._link_band() for rows in (differs, lead[differs]))
            slope = np.divide(high - low, lead_high - lead_low, out=np.ones(len(low)), where=lead_high > lead_low)
            scores = low + slope * (family.link(rates[:, differs]) - lead_low)
            rates[:, differs] = family.clip(family.inverse_link(scores))
        return rates, np.array(INFINITE_SIZE), dispersion[:, owner]

    def _link_band(self) -> list[Floats]:
        return [self.family.link(self.family.clip(self.quantile(special.ndtr(z)))) for z in (-1, 1)]

    def chance_above(self, other: "ConjugateMixture") -> float:
        """That this lone entity's talent is above another's. Each pair of components is summed over the narrower."""
        if self.shared and other.shared and self.shared.population == other.shared.population:
            common = self.shared.loadings[0] @ other.shared.loadings[0]  # it moves both, and so not their difference
            return self.without(common).chance_above(other.without(common))
        narrower = self.variances[0][:, None] <= other.variances[0]
        above = np.where(narrower, self._components_above(other), 1 - other._components_above(self).T)
        return float(self.weights[0] @ above @ other.weights[0])

    def _components_above(self, other: "ConjugateMixture") -> Floats:
        """(own components, the other's): the other's cdf, averaged over the quantiles of one's own."""
        z, weights = normal_trapezoid(*_COMPARISON_RULE)
        parts = ConjugateMixture.of(self.luck, *(np.repeat(x[0], len(z))[:, None] for x in (self.means, self.sizes)))
        rates = parts.quantile(np.resize(special.ndtr(z), len(parts))).reshape(-1, 1, len(z))
        score = other.family.link(other.family.clip(rates))
        below = other.family.cdf_and_density(score, other.means[0][:, None], other.sizes[0][:, None])[0]
        above: Floats = below @ weights
        return above
