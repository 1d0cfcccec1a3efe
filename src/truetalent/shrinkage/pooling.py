"""What a meta-analysis reports of a fitted population: errors for its centre, heterogeneity, and a new entity."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.shrinkage.league import League
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.population import Population, Records


class Heterogeneity(NamedTuple):
    """How far the records differ beyond luck, about the centre and any terms of it."""

    q: float  # Cochran's: the squared z-scores about a centre that weighs each record by its luck alone
    df: int
    p: float  # of a Q as large, if luck were all
    i2: float  # talent's share of the variance of a record with typical luck (Higgins and Thompson), from 0 to 1
    tau2: float  # talent's variance


class Errors(NamedTuple):
    """Of some linear functions of the coefficients."""

    se: Floats
    reach: Floats  # half of the interval's width
    p: Floats


class Collective(NamedTuple):
    """What a hierarchy knows of its top."""

    lift: float
    variance: float  # of that estimate
    doubt: float  # the same, with the variance of the groups that a newcomer may be in


@dataclass(frozen=True, eq=False)
class Pooling:
    prior: Population
    records: Records  # those with trials
    mean: float
    tau2: float
    level: float
    method: str
    collective: Collective | None = None

    @cached_property
    def luck(self) -> Floats:
        """The variance of each record's rate about its talent."""
        return np.asarray(self._dispersions * self.prior.family.variance(self._centres) / self.records.n)

    def heterogeneity(self) -> Heterogeneity:
        records = self.records
        if records.family.counts:
            y, n = records.family.discounted(records.y, records.n, self._dispersions)
        else:
            y, n = records.y, 1 / self.luck
        league = League.of(replace(records, y=y, n=n, known_variance=True))
        if league.df < 1:
            return Heterogeneity(0.0, 0, np.nan, np.nan, self.tau2)
        centre = league.pooled_centre
        q = float(league.n @ league.squares(centre))
        typical = league.df / float(league.n / league.family.variance(centre.rates) @ (1 - centre.leverage))
        i2 = self.tau2 / (self.tau2 + typical)
        return Heterogeneity(q, league.df, float(special.chdtrc(league.df, q)), i2, self.tau2)

    def errors(self, loadings: Floats, estimates: Floats) -> Errors:
        """Knapp and Hartung's under REML; otherwise a normal's, or a mixture's over the ballast's posterior.

        Among few records that posterior leans on its prior, so its interval is never left narrower than theirs.
        """
        weights, covariances = self._covariances
        variances = np.maximum(((loadings @ covariances) * loadings).sum(axis=2).T, 0)
        se = np.sqrt(variances @ weights)
        scaled = se * self._scale**0.5
        with np.errstate(divide="ignore", invalid="ignore"):
            student = Errors(scaled, self._t * scaled, 2 * special.stdtr(self._df or 1, -np.abs(estimates) / scaled))
            if self._df and self.method == "reml":
                return student
            p = 2 * special.ndtr(-np.abs(estimates)[:, None] / np.sqrt(variances)) @ weights
        mixture = ConjugateMixture.of("normal", 0.0, se[:, None] ** 2 / np.maximum(variances, 1e-300), weights=weights)
        reach = mixture.quantile((1 + self.level) / 2) * se
        if not self._df:
            return Errors(se, reach, p)
        return Errors(se, np.maximum(reach, student.reach), np.maximum(p, student.p))

    def mean_errors(self) -> tuple[float, float, float]:
        """The standard error of the mean, and its interval, which is symmetric on the link's scale."""
        family = self.prior.family
        slope = float(family.slope(self.mean))
        if self.collective:
            se = self.collective.variance**0.5 / slope
            reach = se * float(special.ndtri((1 + self.level) / 2))
        else:
            shares = self.records.n * family.slope(self._centres) / self.records.n.sum() / slope
            errors = self.errors((shares @ self._design)[None], np.zeros(1))
            se, reach = float(errors.se[0]), float(errors.reach[0])
        ends = family.inverse_link(family.link(self.mean) + np.array([-reach, reach])) if reach else [self.mean] * 2
        return se * slope, float(ends[0]), float(ends[1])

    def new_interval(self) -> tuple[float, float]:
        """For the talent of an entity that has no record, and average terms."""
        (se, least, most), records = self.mean_errors(), self.records
        if self._df and self.method == "reml":
            reach = self._t * (self.tau2 + se**2) ** 0.5
            return self.mean - reach, self.mean + reach
        new = Records(
            records.luck,
            np.zeros(1),
            np.zeros(1),
            terms=None if records.terms is None else np.average(records.terms, 0, records.n)[None],
            centre=None if records.centre is None else np.array([self.mean]),
            group=np.array([[self.collective.lift, self.collective.doubt]]) if self.collective else None,
        )
        talent = self.prior.prior(new)
        if not (self.collective or self.prior.covariances.any()):
            talent = talent.widened(np.array(se**2))
        elif self._df:
            student = self._scale * (self.tau2 + se**2) * (self._t / special.ndtri((1 + self.level) / 2)) ** 2
            talent = talent.widened(np.maximum(student - talent.sd**2, 0)[:, None])
        low, high = talent.interval(self.level)
        return min(float(low[0]), least), max(float(high[0]), most)  # a newcomer is no better known than the mean

    def record_intervals(self) -> tuple[Floats, Floats]:
        """What each record says alone: the score interval, which is Wilson's for successes."""
        family, rate = self.prior.family, self.records.rate
        z = special.ndtri((1 + self.level) / 2)
        if not family.counts:
            reach = z * np.sqrt(self.luck)
            return np.maximum(rate - reach, family.low), rate + reach
        k = z**2 * self._dispersions / self.records.n
        middle, reach = rate + k / 2, np.sqrt(k * family.variance(rate) + k**2 / 4)
        scale = 1 + family.size_offset * k
        return (middle - reach) / scale, (middle + reach) / scale

    @cached_property
    def precisions(self) -> Floats:
        """Of each record's rate about its centre: the weights of a random-effects mean."""
        family = self.prior.family
        talent = self.tau2 * family.variance(self._centres) / family.variance(self._centres).mean()
        return np.asarray(1 / (self.luck + talent * (1 - family.size_offset / self.records.n)))

    @cached_property
    def _scale(self) -> float:
        """Knapp and Hartung's factor for the coefficients' covariance."""
        return float(self.precisions @ (self.records.rate - self._centres) ** 2) / self._df if self._df else 1.0

    @cached_property
    def _centres(self) -> Floats:
        return self.prior.centres(self.records)

    @cached_property
    def _dispersions(self) -> Floats:
        return self.prior.mean_dispersion * self.prior.inflation(self.records)

    @cached_property
    def _design(self) -> Floats:
        return self.records.design()[1]

    @cached_property
    def _league(self) -> League:
        return League.of(self.records)

    @property
    def _df(self) -> int:
        """Of Student's t; 0 where that is not used."""
        learnt = self.method in ("reml", "auto", "logit-normal") and not self.prior.fixed_ballast
        return self._league.df if learnt and self._design.size else 0

    @property
    def _t(self) -> float:
        return float(special.stdtrit(self._df, (1 + self.level) / 2)) if self._df else 0.0

    @cached_property
    def _covariances(self) -> tuple[Floats, Floats]:
        """Weights, and the coefficients' covariance for each: the fit's own, or that of weighted least squares."""
        prior = self.prior
        if prior.covariances.any() and prior.shape != "learned":
            return prior.weights, prior.covariances
        league = self._league
        covariance = league.covariance(self.precisions * prior.family.slope(self._centres) ** 2)
        return np.ones(1), league.in_terms(covariance)[None]

    def estimable(self, loadings: Floats) -> Floats:
        """1 for each function of the coefficients that the records determine, and NaN where terms repeat others."""
        sizes = np.abs(self._design).max(axis=0)
        design, scaled = (x / np.where(sizes > 0, sizes, 1) for x in (self._design, loadings))
        spanned = np.linalg.svd(np.linalg.qr(design, mode="r"))[2][: self._league.design.shape[1]]
        left = np.linalg.norm(scaled - scaled @ spanned.T @ spanned, axis=1)
        return np.where(left <= 1e-6 * np.linalg.norm(scaled, axis=1), 1.0, np.nan)
