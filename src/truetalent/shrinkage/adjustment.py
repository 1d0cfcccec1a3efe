"""Standardise records for their conditions: each becomes the record that says as much on the whole table's rows.

An entity's level is the link of its rate where the conditions' score is 0, and its talent is the mean rate that this
level gives on the standard rows. The equivalent record has the same score and information for that talent as the
entity's own rows have, so any method of `regress` can take it from there. For counts and values that is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.numerics.quadrature import gauss_hermite
from truetalent.shrinkage.conditions import Condition, design_of, sums_by
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.term_scales import RatioPrior
from truetalent.shrinkage.within import Cases, WithinFit, fit_within, levels_given, row_derivatives

_BINS = 256  # of the standard rows' scores; each stands at its own mean, so the error is of the second order
_REACH, _STEP = 12.0, 0.02  # of the table of levels, beyond the scores; past its ends the curve has a slope of 1
_LEAST_SPREAD = 0.1  # of the levels, in the pilot prior
_SHARED = 12  # directions of the coefficients' doubt that entities are given in common
_LEAST_LEFT = 0.05  # of a rate's variance, when an error that cancels in its row is taken out
_CERTAIN = 20.0  # log-odds; beyond them a beta's density loses its digits
_UNSEEN_NODES = 5  # over the score of a level that was not fitted
_SAME_MIX = 1e-9  # of the scores' range: entities whose mean scores differ by less differ only by rounding


class Equivalent(NamedTuple):
    """Rows as they would have been in standard conditions, and what is known of each entity's own."""

    y: Floats
    n: Floats
    expected: Floats  # by entity: the rate of an average one on its rows
    mix: Floats  # its mean score, regressed
    doubt: Floats  # see Records.doubt


@dataclass(frozen=True, kw_only=True, eq=False)
class Adjustment:
    """One population's fitted conditions. A row's score is (its design - `average`) @ coefficients - `shift`."""

    luck: str  # "gamma" where conditions multiply a value, rather than add to it
    coefficients: Floats
    covariance_factor: Floats  # with the directions in which entities differ most first
    average: Floats  # of the design over the standard rows
    pivot: Floats  # the same, weighted by each row's slope: where an error in the coefficients leaves talent alone
    shift: float  # which makes the multipliers of a log link average 1
    scores: Floats  # those of the standard rows, in bins
    shares: Floats  # of the trials, in each bin
    level: float  # at which the expected total is the observed one
    tilt: float  # the slope of the pilot prior's centre on the case mix
    precision: float  # of the pilot prior for the levels, in the units of a record's information
    frequency: float  # of amounts: the share of a score that makes rows more often above 0, and so less noisy
    level_sds: Floats  # for each condition, the sd of the score of a level that was not fitted
    mix: RatioPrior | None  # None where the prior's centre does not follow the case mix

    @classmethod
    def of(
        cls, luck: str, conditions: Sequence[Condition], cases: Cases, known_variance: bool, follows_mix: bool
    ) -> tuple["Adjustment", WithinFit]:
        family, cases = _working(luck, cases)
        single = family.bounded and cases.n.max() <= 1
        fit = fit_within(family, conditions, cases, dispersed=not (known_variance or single))
        design, share, frequency = design_of(conditions, cases.values, slice(None)), cases.n / cases.n.sum(), 0.0
        if CONJUGATE_FAMILIES[luck].amounts:  # their variance grows faster than a count's, so they are weighed again
            scores = design.times(fit.coefficients[None])[0]
            scores -= scores @ share
            frequency = _frequency(cases, scores)
            weights = np.exp((frequency - 1) * scores)
            fit = fit_within(family, conditions, cases._replace(y=cases.y * weights, n=cases.n * weights), True)
        sums = sums_by(design, share, cases.entity, cases.entities, len(fit.coefficients))
        average, own = sums.sum(axis=0), np.bincount(cases.entity, share, cases.entities)
        scores = design.times(fit.coefficients[None])[0] - average @ fit.coefficients
        shift = float(special.logsumexp(scores, b=share)) if family.counts and not family.bounded else 0.0
        scores -= shift
        bins = ((scores - scores.min()) * ((_BINS - 1) / (np.ptp(scores) or 1))).astype(np.intp)
        shares, totals = np.bincount(bins, share), np.bincount(bins, share * scores)
        apart = sums[own > 0] / own[own > 0, None] - average
        mixes, mix, regressed = apart @ fit.coefficients, None, np.zeros(cases.entities)
        if follows_mix and np.ptp(mixes) > _SAME_MIX * np.ptp(scores):
            mix = RatioPrior.of(mixes, own[own > 0] * cases.n.sum())
            regressed[own > 0] = mix.regressed(mixes, own[own > 0] * cases.n.sum())
        level, tilt, precision = _pilot(family, cases, scores, regressed, fit.dispersion)
        slopes = share * family.variance(family.clip(family.inverse_link(level + scores)))
        pivot = np.zeros((1, len(average)))
        design.add_gradient(slopes[None] / slopes.sum(), pivot)
        loadings = apart @ fit.covariance_factor
        directions = np.linalg.eigh(loadings.T * own[own > 0] @ loadings)[1][:, ::-1]
        adjustment = cls(
            luck=luck,
            coefficients=fit.coefficients,
            covariance_factor=fit.covariance_factor @ directions,
            average=average,
            pivot=pivot[0],
            shift=shift,
            scores=totals[shares > 0] / shares[shares > 0],
            shares=shares[shares > 0].astype(np.float64),
            level=level,
            tilt=tilt,
            precision=precision,
            frequency=frequency,
            level_sds=fit.level_sds,
            mix=mix,
        )
        return adjustment, fit

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self.luck]

    @cached_property
    def _curve(self) -> tuple[Floats, Floats, Floats]:
        """For log-odds, which do not average: some levels, the link of each one's talent, and its slope."""
        low, high = -self.scores.max() - _REACH, -self.scores.min() + _REACH
        levels = np.linspace(low, high, min(int((high - low) / _STEP), 20 * _BINS))
        made, missed = (special.expit(sign * (levels[:, None] + self.scores)) for sign in (1, -1))
        rate, rest = made @ self.shares, missed @ self.shares
        return levels, np.log(rate / rest), (made * missed) @ self.shares / (rate * rest)

    def talent_at(self, levels: Floats) -> Floats:
        """The mean rate on the standard rows."""
        if self.family.bounded:
            grid, links, _ = self._curve
            levels = levels + np.interp(levels, grid, links - grid)
        return np.asarray(self.family.clip(self.family.inverse_link(levels)))

    def _slope(self, levels: Floats) -> Floats:
        """Of `talent_at`."""
        bend = np.interp(levels, *self._curve[::2]) if self.family.bounded else 1.0
        return np.asarray(bend * self.family.slope(self.talent_at(levels)))

    def _level_at(self, talent: Floats) -> Floats:
        link = self.family.link(self.family.clip(talent))
        if self.family.bounded:
            grid, links, _ = self._curve
            link = link + np.interp(link, links, grid - links)
        return np.asarray(link)

    def _unseen_sd(self, values: Sequence[Floats]) -> Floats:
        """Of each row's score, from its levels that were not fitted."""
        variances = (sd**2 * (x < 0) for sd, x in zip(self.level_sds, values, strict=True) if sd)
        return np.asarray(np.sqrt(sum(variances, np.zeros(len(values[0])))))

    def equivalent(self, conditions: Sequence[Condition], cases: Cases) -> Equivalent:
        """Of the fitted rows, or of others."""
        family, working = _working(self.luck, cases)
        design, entity, count = design_of(conditions, cases.values, slice(None)), cases.entity, cases.entities
        scores = design.times(self.coefficients[None])[0] - self.average @ self.coefficients - self.shift

        def totals(x: Floats) -> Floats:
            return np.bincount(entity, x, count).astype(np.float64, copy=False)

        def means(x: Floats) -> Floats:
            return np.asarray(x / np.where(tried > 0, tried, np.inf))

        tried = totals(cases.n)
        mix = self.mix.regressed(means(totals(cases.n * (scores + self.shift))), tried) if self.mix else 0 * tried
        expected = means(totals(cases.n * family.inverse_link(self.level + scores)))
        levels = levels_given(family, working, scores, self.level + self.tilt * mix, self.precision)
        first, second = row_derivatives(family, working.y, cases.n, levels[entity] + scores, 1, 2)
        if family.bounded:
            talent, slope = self.talent_at(levels)[entity], np.interp(levels, *self._curve[::2])[entity]
            n = -second / (slope**2 * family.variance(talent))
            y = n * talent + first / slope
            y, n = _within_limits(y, n, talent, cases)
        elif self.family.amounts:
            y, n = cases.y / np.exp(scores), cases.n * np.exp(self.frequency * scores)
        elif family.counts:
            y, n = cases.y, cases.n * np.exp(scores)
        else:
            y, n = cases.y - scores, cases.n
        information = -totals(second)
        # An error in the coefficients moves a record, and with it any centre that follows the case mix.
        reach = information / np.maximum(information + self.precision, 1e-300)
        if self.mix:
            reach += (1 - reach) * tried / (np.maximum(tried, self.mix.least_sample) + self.mix.ballast)
        weights = n if self.family.amounts else -second
        weights = weights / np.maximum(totals(weights), 1e-300)[entity]
        errors = (self.pivot - sums_by(design, weights, entity, count, len(self.pivot))) @ self.covariance_factor
        if (unseen := self._unseen_sd(cases.values)).any():
            errors = np.column_stack([errors, totals(weights * unseen)])
        doubt = (reach * self._slope(levels))[:, None] * errors
        return Equivalent(y, n, np.where(tried > 0, expected, np.nan), mix, _leading(doubt))

    def in_conditions(
        self, talent: ConjugateMixture, doubt: Floats, conditions: Sequence[Condition], values: Sequence[Floats]
    ) -> ConjugateMixture:
        """Each row's rate, from its entity's talent and that record's `doubt`."""
        design, family = design_of(conditions, values, slice(None)), talent.family
        scores = design.times(self.coefficients[None])[0] - self.average @ self.coefficients - self.shift
        rates, weights = _two_point_rule(talent)
        links = self._level_at(rates) + scores[:, None]
        if (unseen := self._unseen_sd(values)).any():
            nodes, masses = gauss_hermite(_UNSEEN_NODES)
            links = np.concatenate([links + node * unseen[:, None] for node in nodes])
            weights = np.concatenate([weights * mass / masses.sum() for mass in masses])
        rates = self.family.inverse_link(np.clip(links, -_CERTAIN, _CERTAIN) if family.bounded else links)
        means = family.clip((weights * rates).sum(axis=0))
        variances = (weights * (rates - means) ** 2).sum(axis=0)
        # The row's own error is (its design - the pivot) @ the coefficients' error, and cancels part of the record's.
        added, shared = np.zeros(len(talent)), np.zeros(doubt.shape)
        doubt = doubt / self._slope(self._level_at(talent.mean))[:, None]
        for j, direction in enumerate(self.covariance_factor.T):
            own = design.times(direction[None])[0] - self.pivot @ direction
            added += own**2
            if j < doubt.shape[1]:
                added += 2 * own * doubt[:, j]
                shared[:, j] = own
        stretch = np.sqrt(talent.average(variances) / np.maximum(talent.average(talent.variances), 1e-300))
        slope = self.family.slope(means)
        variances = np.maximum(variances + added[:, None] * slope**2, variances * _LEAST_LEFT)
        moved = ConjugateMixture.of(
            talent.luck, means, family.size(means, variances), talent.dispersion, talent.weights
        )
        if self.family.amounts:  # luck is multiplied too, unless it is already relative to the rate
            growth = np.exp((2 * (not family.amounts) - self.frequency) * scores)
            if luck := talent.row_luck:
                growth *= luck.scale(family, talent.mean) / luck.scale(family, moved.mean)
            moved = replace(moved, dispersion=moved.dispersion * growth[:, None])
        if talent.shared:
            loadings = talent.shared.loadings * stretch[:, None]
            loadings[:, loadings.shape[1] - doubt.shape[1] :] += shared * talent.average(slope)[:, None]
            moved = replace(moved, shared=talent.shared._replace(loadings=loadings))
        return moved.with_row_luck(talent.row_luck)


def _working(luck: str, cases: Cases) -> tuple[ConjugateFamily, Cases]:
    """Amounts are fitted by Poisson quasi-likelihood, whose equations hold whatever their shape."""
    family = CONJUGATE_FAMILIES[luck]
    return (CONJUGATE_FAMILIES["poisson"], cases._replace(y=cases.y * cases.n)) if family.amounts else (family, cases)


def _frequency(cases: Cases, scores: Floats) -> float:
    """The slope of the log of how often an amount is above 0, on centred scores: 2 less a Tweedie's power."""
    above = cases.y > 0
    if above.all() or not above.any() or not (variance := np.average(scores**2, weights=cases.n)):
        return 0.0
    return float(np.clip(scores[above].mean() / variance, 0, 1))


def _pilot(
    family: ConjugateFamily, cases: Cases, scores: Floats, mix: Floats, dispersion: float
) -> tuple[float, float, float]:
    """The level of all the rows as one entity, and by moments the levels' slope on `mix` and precision about it."""
    pooled = np.average(family.rate(cases.y, cases.n), weights=cases.n)
    if pooled in (family.low, family.high):  # half an event keeps the link finite
        level = float(family.link(abs(pooled - 0.5 / (cases.n.sum() + 1))))
    else:
        level = float(family.link(pooled))
        together = cases._replace(entity=np.zeros(len(scores), np.intp), entities=1)
        level = float(levels_given(family, together, scores, np.array([level]))[0])
    each = row_derivatives(family, cases.y, cases.n, level + scores, 1, 2)
    score, information = (np.bincount(cases.entity, own) for own in (each[0], -each[1]))
    told = information > 0
    score, information, mix = score[told], information[told], mix[told]
    least = _LEAST_SPREAD**2 * (1 if family.counts else dispersion / np.median(information))

    def variance(tilt: float) -> float:
        squares = (score - information * tilt * mix) ** 2 / information
        return float(max((squares - dispersion).sum() / max(information.sum(), 1e-300), least))

    weighted = mix / (dispersion + information * variance(0))
    tilt = float(weighted @ score / (weighted @ (information * mix) or 1))
    return level, tilt, dispersion / variance(tilt)


def _within_limits(y: Floats, n: Floats, talent: Floats, cases: Cases) -> tuple[Floats, Floats]:
    """A record of no successes or no failures stays one, and none passes those limits. Its score is kept."""
    made, tried, own_made, own_tried = (
        np.bincount(cases.entity, x, cases.entities)[cases.entity] for x in (y, n, cases.y, cases.n)
    )
    none, every = (made <= 0) | (own_made == 0), (made >= tried) | (own_made == own_tried)
    every &= own_made > 0
    none &= ~every
    score = np.abs(made - tried * talent) / np.maximum(tried, 1e-300)
    n = n * np.where(none, score / talent, np.where(every, score / (1 - talent), 1))
    return np.where(none, 0, np.where(every, n, y)), n


def _leading(loadings: Floats) -> Floats:
    """The first few columns, stretched to keep each row's variance."""
    kept = loadings[:, :_SHARED]
    whole, part = (np.linalg.norm(x, axis=1, keepdims=True) for x in (loadings, kept))
    return np.asarray(kept * whole / np.maximum(part, 1e-300))


def _two_point_rule(talent: ConjugateMixture) -> tuple[Floats, Floats]:
    """(2, entities, components) rates and their weights: Gauss's rule for a beta, and for others exact on a line."""
    family, means, sd = talent.family, talent.means, np.sqrt(talent.variances)
    skew = np.zeros(means.shape)
    if family.bounded:
        skew = 2 * (1 - 2 * means) * sd / family.variance(means) * (talent.sizes + 1) / (talent.sizes + 2)
    elif family.low == 0:
        skew = 2 * sd / means
    far = np.abs(skew) / 2 + np.sqrt(1 + skew**2 / 4)
    z = np.where(skew < 0, -1, 1) * np.array([-1 / far, far])
    return means + sd * z, np.abs(z[::-1]) / (far + 1 / far)
