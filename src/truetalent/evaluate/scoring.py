"""Score forecasts (RMSE, log loss, coverage, calibration), with paired intervals clustered by entity and by split."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import AMOUNTS, ConjugateFamily
from truetalent.numerics.codes import factorize
from truetalent.shrinkage.luck import GAMMA_TAIL, RowLuck
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.predictive import ConjugatePredictive

_MIN_SPLITS = 5  # from which the scatter between splits can be measured
_BINS = 10  # of a calibration table
_BIN_CASES = 10  # the fewest in a bin, on average, for its error to mean something
_ROUNDING = 1e-9  # a variance or a spread this small beside its scale is none
_TIE = 1e-7  # two methods whose errors differ by this share are the same method, up to their optimisers


class Forecast(NamedTuple):
    """For each entity: its predicted rate, and the distribution of its talent."""

    predicted: Floats
    mean: Floats
    variance: Floats
    dispersion: Floats  # see ConjugateMixture.dispersion
    notes: tuple[str, ...] = ()
    tail: Any = 0.0  # the shape of an amount's rows (see RowLuck), or 0 for any other luck

    @classmethod
    def of(cls, mixture: ConjugateMixture) -> "Forecast":
        """A later record is taken to come in rows of the entity's usual size."""
        family, dispersion, luck = mixture.family, mixture.usual_dispersion, mixture.row_luck
        if not family.counts:  # in the value's own units
            dispersion = dispersion * family.variance(mixture.mean)
        tail = (luck.tail if luck else GAMMA_TAIL) if family.amounts else 0.0
        return cls(mixture.mean, mixture.mean, mixture.sd**2, dispersion, tail=tail)

    @classmethod
    def about(cls, predicted: Any, mean: Any, variance: Any, dispersion: Any) -> "Forecast":
        predicted, mean, variance, dispersion = np.broadcast_arrays(predicted, mean, variance, dispersion)
        return cls(predicted, mean, variance, dispersion)

    @classmethod
    def joined(cls, parts: Iterable["Forecast"]) -> "Forecast":
        *columns, tail = np.hstack([np.broadcast_arrays(*p[:4], p.tail) for p in parts])
        return cls.about(*columns)._replace(tail=tail)


@dataclass(frozen=True, eq=False)
class Actuals:
    """What happened, to each scored entity after each split."""

    family: ConjugateFamily
    level: float
    entity: Ints
    split: Ints
    y: Floats
    n: Floats
    dispersion: Floats  # normal luck only: its variance in one unit of weight, or NaN where nothing measures it

    @cached_property
    def actual(self) -> Floats:
        return self.family.rate(self.y, self.n)

    @cached_property
    def luck(self) -> Floats:
        """An unbiased estimate of the variance that each later sample's own luck adds."""
        size = np.maximum(self.n - 1, 1) if self.family.bounded else self.n
        return np.asarray((self.family.variance(self.actual) if self.family.counts else self.dispersion) / size)

    def mean(self, values: Floats) -> float:
        """Weighted by trials."""
        return float(values @ self.n / self.n.sum())

    @cached_property
    def _clusters(self) -> list[Ints]:
        return [factorize([codes], [int(codes.max()) + 1])[0] for codes in (self.entity, self.split)]

    def margin(self, values: Floats) -> float:
        """Half the interval of a trial-weighted mean.

        An entity's misses are alike from split to split, so entities are what is counted. A split's misses may be
        alike too, as when the whole league moves; with enough splits to measure it, that is added (two-way
        clustering, with Satterthwaite's degrees of freedom).
        """
        influences = (values - self.mean(values)) * self.n / self.n.sum()
        by_entity, by_split = (np.bincount(codes, influences) for codes in self._clusters)
        if len(by_entity) < 2:
            return np.inf
        variance, df = _cluster_variance(by_entity), len(by_entity) - 1.0
        shared = _cluster_variance(by_split) - _cluster_variance(influences) if len(by_split) >= _MIN_SPLITS else 0.0
        if shared > _ROUNDING * variance:
            share = shared / (variance + shared)
            variance, df = variance + shared, 1 / ((1 - share) ** 2 / df + share**2 / (len(by_split) - 1))
        return float(special.stdtrit(df, (1 + self.level) / 2) * np.sqrt(variance))


def _cluster_variance(totals: Any) -> float:
    return float(totals @ totals) * len(totals) / (len(totals) - 1)


@dataclass(frozen=True, eq=False)
class Scored:
    """One method on all the cases."""

    cases: Actuals
    forecast: Forecast

    def _outcomes(self, tails: Any) -> Iterator[tuple[Ints, ConjugatePredictive]]:
        """The cases that were forecast with each shape of luck, and the distribution of their later records."""
        forecast, n = self.forecast, self.cases.n
        for tail in np.unique(tails):
            rows = np.flatnonzero(np.broadcast_to(tails == tail, len(n)))
            mean, variance, dispersion = (x[rows] for x in (forecast.mean, forecast.variance, forecast.dispersion))
            if tail:
                talent = ConjugateMixture.from_moments(AMOUNTS.name, mean, variance, dispersion / mean**2)
                talent = talent.with_row_luck(RowLuck(0.0, np.ones(1), power=1.0, tail=float(tail)))
            else:
                talent = ConjugateMixture.from_moments(self.cases.family.name, mean, variance, dispersion)
            yield rows, ConjugatePredictive(talent, n[rows])

    @cached_property
    def interval(self) -> tuple[Floats, Floats]:
        """Of the later rate."""
        low, high = np.empty((2, len(self.cases.n)))
        for rows, outcome in self._outcomes(self.forecast.tail):
            low[rows], high[rows] = outcome.interval(self.cases.level)
        return self.cases.family.rate(low, self.cases.n), self.cases.family.rate(high, self.cases.n)

    @cached_property
    def squares(self) -> Floats:
        return np.square(self.forecast.predicted - self.cases.actual)

    @cached_property
    def mse(self) -> float:
        return self.cases.mean(self.squares)

    def log_loss(self) -> float:
        """For successes, that of one trial at the predicted rate; otherwise minus the mean log score of a record."""
        cases, predicted, mean = self.cases, self.forecast.predicted, self.forecast.mean
        if not cases.family.bounded:
            # The chance of an amount of 0 could not be compared with another method's density there.
            outcomes = self._outcomes(self.forecast.tail * (cases.y.min() > 0))
            return -float(sum(outcome.logpdf(cases.y[rows]).sum() for rows, outcome in outcomes)) / len(cases.y)
        # A raw rate of 0 or 1 would lose without limit, so its talent's mean stands in.
        p = cases.family.clip(np.where((predicted > 0) & (predicted < 1), predicted, mean))
        return -cases.mean(cases.actual * np.log(p) + (1 - cases.actual) * np.log1p(-p))

    def slope(self) -> float | None:
        """Of actual on predicted, within splits."""
        cases, predicted = self.cases, self.forecast.predicted
        centres = np.bincount(cases.split, cases.n * predicted)[cases.split]
        apart = predicted - centres / np.bincount(cases.split, cases.n)[cases.split]
        if np.abs(apart).max() <= _ROUNDING * np.abs(predicted).max():
            return None
        return cases.mean(apart * cases.actual) / cases.mean(apart**2)

    def scores(self, best: "Scored") -> dict[str, Any]:
        cases, (low, high) = self.cases, self.interval
        margin = cases.margin(self.squares)
        paired = 0.0 if self is best else cases.margin(self.squares - best.squares)
        least, talent = _root(best.mse), self.mse - cases.mean(cases.luck)
        return {
            "mae": float(np.sqrt(self.squares).mean()),
            "rmse": _root(self.mse),
            "talent_rmse": None if np.isnan(talent) else _root(talent),
            "log_loss": self.log_loss(),
            "coverage": float(np.mean((low <= cases.actual) & (cases.actual <= high))),
            "gap": _root(self.mse) - least,
            "gap_low": _root(self.mse - paired) - least,
            "gap_high": _root(self.mse + paired) - least,
            "tied": _root(self.mse - paired) <= least * (1 + _TIE),
            "slope": self.slope(),
            "rmse_low": _root(self.mse - margin),
            "rmse_high": _root(self.mse + margin),
        }

    def calibration(self) -> dict[str, Floats]:
        """Bins of about equal trials. Equal predictions share a bin, so that the order of rows does not matter."""
        cases, predicted = self.cases, self.forecast.predicted
        order = np.argsort(predicted)
        count = int(np.clip(len(order) // _BIN_CASES, 1, _BINS))
        places = np.searchsorted(np.cumsum(cases.n[order]), np.arange(1, count) / count * cases.n.sum())
        bins = factorize([np.searchsorted(predicted[order[places]], predicted)], [count])[0]
        trials = np.bincount(bins, cases.n)
        said, actual = (np.bincount(bins, cases.n * x) / trials for x in (predicted, cases.actual))
        pairs, firsts = factorize([bins, cases.entity], [count, int(cases.entity.max()) + 1])
        misses = np.bincount(pairs, cases.n * (cases.actual - predicted))
        error = np.sqrt(np.bincount(bins[firsts], misses**2)) / trials
        margin = special.stdtrit(np.bincount(bins[firsts]), (1 + cases.level) / 2) * error
        low, high = np.clip([actual - margin, actual + margin], cases.family.low, cases.family.high)
        return {"predicted": said, "actual": actual, "low": low, "high": high, "trials": trials}


def _root(square: float) -> float:
    return float(np.sqrt(max(square, 0.0)))
