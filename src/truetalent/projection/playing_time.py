"""Playing time in a coming season, by a hurdle model: the chance of any, and a logistic curve for how much if so."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.projection.panel import PanelRows
from truetalent.projection.usage import LAGS, Usage

_HORIZONS = 2  # seasons ahead that have a model of their own
_MOST_CASES = 40_000  # the latest; more move no forecast
_MEMORY = 15  # seasons, after which a case counts half: the way that a league uses its players changes
_SD, _SLOPE_SD = 1.0, 0.1  # of the priors: for the features of playing time itself, and for the many others
# With nothing to learn from: the log-odds of playing at all, and the slopes of both curves in the last season's level.
_USUAL_CHANCE, _USUAL_SLOPES = 2.0, (0.8, 0.6)
_USUAL_CONCENTRATION, _ITS_CASES = 3.0, 2  # likewise the a + b of a beta distribution for the amount, and its worth
_CASES_A_GROUP, _MOST_GROUPS = 150, 14  # of like forecasts, whose outcomes give the shape of the distribution
_CHANCES = (np.arange(200) + 0.5) / 200  # at which its quantiles are kept
_STRETCHES = 1.15 * 1.5 ** np.arange(12)  # of the highest group, for forecasts above it
_FACE_VALUE = 0.07  # the share of a season at which it says as much as all the seasons before it
_SUM_SD = 0.05  # of the log of everyone's forecasts added up, about what they come to
_FULLEST = 0.8  # of the ceiling: no mean is raised past it to fill the total, since the busiest have no room
_RETURN = 0.4  # what each further season of absence leaves of the chance of playing
_STAYING = 0.8  # likewise each season beyond the last horizon
_STEPS, _SETTLED = 30, 1e-4  # of Newton's method


class Hurdle(NamedTuple):
    """The model for one horizon. Amounts are shares of the ceiling."""

    features: list[str]
    coefficients: Floats  # (2, 1 + features): of the chance of playing, and of the mean share if so
    quantiles: Floats  # (groups, chances): of that share, in order of their means
    cases: int

    def forecast(self, features: dict[str, Floats]) -> Floats:
        """(2, entities). A feature that these rows lack is 0."""
        design = _design(features, self.features)
        return np.asarray(special.expit(self.coefficients @ design.T))


@dataclass(frozen=True, eq=False)
class ComingAmounts:
    """Each entity's playing time: none, or else a quantile function that lies between those of two groups."""

    chance: Floats  # of any
    share: Floats  # of the most, if any
    most: float
    record: float  # the most that anyone has had of late, which no interval passes
    quantiles: Floats

    @property
    def mean(self) -> Floats:
        return self.chance * self.share * self.most

    def take(self, rows: Ints | slice) -> "ComingAmounts":
        return ComingAmounts(self.chance[rows], self.share[rows], self.most, self.record, self.quantiles)

    def quantile(self, chances: Floats | float) -> Floats:
        """`chances` broadcasts against (entities,), so uniform draws of (draws, entities) give draws of the amount."""
        within = 1 - (1 - chances) / np.maximum(self.chance, 1e-300)
        place = np.clip(within * len(_CHANCES) - 0.5, 0, len(_CHANCES) - 1)
        left = np.minimum(place.astype(np.intp), len(_CHANCES) - 2)
        group, weight = self._between
        below, above = (
            self.quantiles[g, left] + (place - left) * (self.quantiles[g, left + 1] - self.quantiles[g, left])
            for g in (group, group + 1)
        )
        return np.where(within > 0, np.minimum(self.most * (below + weight * (above - below)), self.record), 0.0)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """It reaches the mean, which for one who is unlikely to play lies above nearly all outcomes."""
        low, high = self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
        return np.minimum(low, self.mean), np.maximum(high, self.mean)

    @cached_property
    def _between(self) -> tuple[Ints, Floats]:
        place = np.interp(self.share, self.quantiles.mean(axis=1), np.arange(len(self.quantiles)))
        group = np.minimum(place.astype(np.intp), len(self.quantiles) - 2)
        return group, place - group


@dataclass(frozen=True, eq=False)
class PlayingTime:
    """The fitted model. It forecasts from any `Usage` of the same columns, so later rows need no new fit."""

    ceiling: float  # the most that anyone gets, in lengths of a season
    hurdles: list[Hurdle]  # one season ahead, and two
    debut: float  # a newcomer's mean share of the ceiling

    @classmethod
    def fit(cls, usage: Usage) -> "PlayingTime":
        full, ceiling = usage.completeness[usage.season] == 1, usage.most[0]
        entity, season = usage.cases()
        latest = np.argsort(season, kind="stable")[-_MOST_CASES:]
        entity, season = entity[latest], season[latest]
        features = usage.features(entity, season, ceiling)
        hurdles = [_fit(usage, entity, season, features, ahead, ceiling) for ahead in range(1, _HORIZONS + 1)]
        debuts = full & (usage.season > 0) & (usage.latest(usage.entity, usage.season - 1) < 0)
        return cls(ceiling, hurdles, float(usage.share[debuts if debuts.any() else full].mean() / ceiling))

    def forecast(self, usage: Usage, entity: Ints, at: float) -> ComingAmounts:
        """For the season after the last, or that of `at` if it is later. One who has never played is a newcomer."""
        ahead = usage.seasons.ahead(at)
        chance, share = self._blended(usage, entity, ahead)
        share = np.minimum(share * self._to_league_total(usage), np.maximum(share, _FULLEST))
        quantiles = self.hurdles[min(ahead, len(self.hurdles)) - 1].quantiles
        return ComingAmounts(chance, share, self.ceiling * usage.usual_length, usage.most[1], quantiles)

    def _to_league_total(self, usage: Usage) -> float:
        """The factor that makes everyone's forecasts add up, as far as the league's total has been steady.

        A league has only so much playing time to give, however many shared it last season.
        """
        if (expected := usage.returning_total()) is None:
            return 1.0
        total, sd = expected
        recent = np.unique(usage.entity[usage.season > usage.seasons.last - LAGS])
        chance, share = self._blended(usage, recent, 1)
        ratio = total / (chance @ share * self.ceiling * usage.usual_length)
        return float(ratio ** (_face_value(usage) * _SUM_SD**2 / (_SUM_SD**2 + sd**2)))

    def _blended(self, usage: Usage, entity: Ints, ahead: int) -> tuple[Floats, Floats]:
        """The chance and the share. After a season that is short or under way, partly from the seasons before it."""
        last = usage.seasons.last
        chance, share = self._from(usage, entity, last, ahead)
        if (weight := _face_value(usage)) < 1:
            earlier = int(np.flatnonzero(usage.lengths)[-2])
            old_chance, old_share = self._from(usage, entity, earlier, ahead + last - earlier)
            old_chance = np.where(usage.latest(entity, earlier) < 0, chance, old_chance)
            mean = weight * chance * share + (1 - weight) * old_chance * old_share
            chance = weight * chance + (1 - weight) * old_chance
            share = mean / np.maximum(chance, 1e-300)
        return chance, share

    def _from(self, usage: Usage, entity: Ints, season: int, ahead: int) -> tuple[Floats, Floats]:
        """The chance and the share, from what was known at the end of that season."""
        latest = usage.latest(entity, season)
        seen, chance, share = latest >= 0, np.ones(len(entity)), np.full(len(entity), self.debut)
        if seen.any():
            horizon = max(h for h in range(1, min(ahead, _HORIZONS) + 1) if h == 1 or self.hurdles[h - 1].cases)
            known = np.minimum(season, usage.season[latest[seen]] + LAGS - 2)
            chance[seen], share[seen] = self.hurdles[horizon - 1].forecast(
                usage.features(entity[seen], known, self.ceiling)
            )
            chance[seen] *= _RETURN ** (season - known) * _STAYING ** (ahead - horizon)
        return chance, share


def per_amount(usage: Usage, record: PanelRows, entity: Ints) -> Floats:
    """A statistic's trials for each unit of playing time, such as at-bats in a plate appearance, regressed lightly."""
    fading = 0.5 ** (usage.seasons.last - usage.season)
    n, amount, size = usage.by_line(record, "n") * fading, usage.amount * fading, entity.max(initial=0) + 1
    ballast = 0.1 * usage.usual_length
    own_n, own_amount = (np.bincount(usage.entity, x, size)[entity] for x in (n, amount))
    return np.asarray((own_n + ballast * n.sum() / amount.sum()) / (own_amount + ballast))


def _face_value(usage: Usage) -> float:
    """How far the last season is taken as it stands: wholly, if it is complete."""
    played = usage.completeness[usage.seasons.last]
    return float(played / (played + _FACE_VALUE / (1 - _FACE_VALUE) * (1 - played)))


def _design(features: dict[str, Floats], names: list[str]) -> Floats:
    ones = np.ones(len(features["level"]))
    return np.array([ones, *(features.get(name, 0 * ones) for name in names)]).T


def _fit(usage: Usage, entity: Ints, season: Ints, features: dict[str, Floats], ahead: int, ceiling: float) -> Hurdle:
    """Only a full season is an outcome: in a short one, too many have none and too many have played every game."""
    outcome = np.minimum(season + ahead, usage.seasons.last)
    used = (season + ahead <= usage.seasons.last) & (usage.completeness[outcome] == 1)
    names = list(features)
    design, weights = _design(features, names)[used], 0.5 ** ((usage.seasons.last - outcome[used]) / _MEMORY)
    share = np.minimum(np.append(usage.share, 0)[usage.line(entity[used], outcome[used])] / ceiling, 1)
    some = share > 0
    own = names.index("founder") + 1
    sds = np.array([3 * _SD, *[_SD] * own, *(_SLOPE_SD if "rate" in name else 3 * _SLOPE_SD for name in names[own:])])
    usual = np.zeros((2, len(sds)))
    usual[:, 0], usual[:, 1] = (_USUAL_CHANCE, special.logit(0.4 / ceiling)), _USUAL_SLOPES
    usual[0, 1 + names.index("away")] = -2 * _USUAL_CHANCE
    chance = _logistic(design, some * 1.0, weights, usual[0], sds, usual[0])
    design, share, weights, amount = design[some], share[some], weights[some], usual[1]
    for _ in range(2):  # the priors weigh less against amounts that vary little
        concentration = _concentration(special.expit(design @ amount), share)
        amount = _logistic(design, share, weights * (1 + concentration), usual[1], sds, amount)
    quantiles = _quantiles(special.expit(design @ amount), share, concentration)
    return Hurdle(names, np.array([chance, amount]), quantiles, int(used.sum()))


def _concentration(means: Floats, shares: Floats) -> float:
    """By moments, the a + b of beta distributions about these means."""
    if not len(means):
        return _USUAL_CONCENTRATION
    scatter = np.sum((shares - means) ** 2) / np.mean(means * (1 - means)) + _ITS_CASES / (1 + _USUAL_CONCENTRATION)
    return max(float((len(means) + _ITS_CASES) / scatter) - 1, 1)


def _logistic(design: Floats, y: Floats, weights: Floats, usual: Floats, sds: Floats, start: Floats) -> Floats:
    """The posterior mode of a logistic regression on fractions, under normal priors about the usual coefficients."""

    def loss(at: Floats) -> float:
        score = design @ at
        return float(weights @ (np.logaddexp(0, score) - y * score) + np.sum(((at - usual) / sds) ** 2) / 2)

    found, best = start, loss(start)
    for _ in range(_STEPS):
        mean = special.expit(design @ found)
        gradient = design.T @ (weights * (y - mean)) - (found - usual) / sds**2
        rooted = design * np.sqrt(weights * mean * (1 - mean))[:, None]
        step = np.linalg.solve(rooted.T @ rooted + np.diag(sds**-2), gradient)
        if gradient @ step < _SETTLED:
            break
        while (tried := loss(found + step)) > best:
            step /= 2
        found, best = found + step, tried
    return found


def _quantiles(forecasts: Floats, shares: Floats, concentration: float) -> Floats:
    """Of the outcomes of each group of like forecasts; or with few cases, of beta distributions."""
    groups = min(len(shares) // _CASES_A_GROUP, _MOST_GROUPS)
    if groups < 3:
        means = special.expit(np.linspace(-8, 8, 33))[:, None]
        table = special.betaincinv(means * concentration, (1 - means) * concentration, _CHANCES)
    else:
        table = np.array([np.quantile(x, _CHANCES) for x in np.array_split(shares[np.argsort(forecasts)], groups)])
        table = np.vstack([table, np.minimum(_STRETCHES[:, None] * table[-1], 1)])
    table = np.vstack([np.zeros(len(_CHANCES)), table, np.ones(len(_CHANCES))])
    return np.asarray(table[np.argsort(table.mean(axis=1), kind="stable")])
