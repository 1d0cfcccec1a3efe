"""Score forecasts (RMSE, log loss, coverage, calibration), with paired intervals clustered by entity and by split."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import factorize
from truetalent.shrinkage.conjugate import ConjugateFamily
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.predictive import ConjugatePredictive

_MIN_SPLITS = 5  # from which the scatter between splits can be measured
_BINS = 10
_BIN_CASES = 10


class Forecast(NamedTuple):
    """For each entity: its predicted rate, and the distribution of its talent."""

    predicted: Floats
    mean: Floats
    variance: Floats
    dispersion: Floats  # see ConjugateMixture.dispersion
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, mixture: ConjugateMixture) -> "Forecast":
        return cls(mixture.mean, mixture.mean, mixture.sd**2, mixture.average(mixture.dispersion))

    @classmethod
    def about(cls, predicted: Any, mean: Any, variance: Any, dispersion: Any) -> "Forecast":
        predicted, mean, variance, dispersion = np.broadcast_arrays(predicted, mean, variance, dispersion)
        return cls(predicted, mean, variance, dispersion)

    @classmethod
    def joined(cls, parts: Iterable["Forecast"]) -> "Forecast":
        return cls.about(*np.hstack([part[:4] for part in parts]))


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
        size = np.maximum(self.n - 1, 1) if self.family.size_offset else self.n
        return np.asarray(
            (self.dispersion if self.family.name == "normal" else self.family.variance(self.actual)) / size
        )

    def mean(self, values: Floats) -> float:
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
        pulls = (values - self.mean(values)) * self.n / self.n.sum()
        by_entity, by_split = (np.bincount(codes, pulls) for codes in self._clusters)
        if len(by_entity) < 2:
            return np.inf
        variance, df = _cluster_variance(by_entity), len(by_entity) - 1.0
        if (
            len(by_split) >= _MIN_SPLITS
            and (shared := _cluster_variance(by_split) - _cluster_variance(pulls)) > 1e-9 * variance
        ):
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

    @cached_property
    def outcome(self) -> ConjugatePredictive:
        _, mean, variance, dispersion, _ = self.forecast
        return ConjugatePredictive(
            ConjugateMixture.from_moments(self.cases.family.name, mean, variance, dispersion), self.cases.n
        )

    @cached_property
    def interval(self) -> tuple[Floats, Floats]:
        """Of the later rate."""
        low, high = self.outcome.interval(self.cases.level)
        return self.cases.family.rate(low, self.cases.n), self.cases.family.rate(high, self.cases.n)

    @cached_property
    def squares(self) -> Floats:
        return np.square(self.forecast.predicted - self.cases.actual)

    @cached_property
    def mse(self) -> float:
        return self.cases.mean(self.squares)

    def log_loss(self) -> float:
        cases, (predicted, mean, *_) = self.cases, self.forecast
        if cases.family.name != "binomial":
            return -float(self.outcome.logpdf(cases.y).mean())
        # A raw rate of 0 or 1 would lose without limit, so its talent's mean stands in.
        p = cases.family.clip(np.where((predicted > 0) & (predicted < 1), predicted, mean))
        return -cases.mean(cases.actual * np.log(p) + (1 - cases.actual) * np.log1p(-p))

    def slope(self) -> float | None:
        """Of actual on predicted, within splits."""
        cases, predicted = self.cases, self.forecast.predicted
        centres = np.bincount(cases.split, cases.n * predicted)[cases.split]
        apart = predicted - centres / np.bincount(cases.split, cases.n)[cases.split]
        if np.abs(apart).max() <= 1e-9 * np.abs(predicted).max():
            return None
        return cases.mean(apart * cases.actual) / cases.mean(apart**2)

    def scores(self, best: "Scored") -> dict[str, Any]:
        cases, (low, high) = self.cases, self.interval
        own, paired = cases.margin(self.squares), 0.0 if self is best else cases.margin(self.squares - best.squares)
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
            "tied": _root(self.mse - paired) <= least * (1 + 1e-7),
            "slope": self.slope(),
            "rmse_low": _root(self.mse - own),
            "rmse_high": _root(self.mse + own),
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
