"""Baseline forecasts: the raw rate, the pooled mean, and least squares on the season before."""

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import FitError
from truetalent.evaluate.scoring import Forecast
from truetalent.shrinkage.population import Records

_MIN_DISPERSION = 1e-90  # stands for 0, where all the values are the same


def raw(records: Records, scored: Ints) -> Forecast:
    """Each record's own rate. Talent is what that record alone says of it, from Jeffreys's prior."""
    record, family, dispersion = records.take(scored), records.family, _dispersion(records)
    if not family.counts:
        return Forecast.about(record.rate, record.rate, dispersion / record.n, dispersion)
    mean = (record.y + 0.5) / (record.n + family.size_offset)
    return Forecast.about(record.rate, mean, family.variance(mean) / (record.n + 2 * family.size_offset), dispersion)


def mean(records: Records, scored: Ints) -> Forecast:
    """The league's rate for everyone: all of the spread is taken for luck."""
    rate, total, dispersion = np.full(len(scored), _pooled(records)), records.n.sum(), _dispersion(records)
    centre = _off_the_edge(rate, records)
    return Forecast.about(rate, centre, dispersion * records.family.variance(centre) / total, dispersion)


def history(records: Records, scored: Ints, earlier: tuple[Records, Records] | None) -> Forecast:
    """Least squares of the later rate on the earlier, over the entities of the same split a season before."""
    if earlier is None:
        raise FitError("There is no earlier season on which to fit the line.")
    first, second = earlier
    if len(first) < 3 or np.ptp(first.rate) == 0:
        raise FitError("The earlier season has too few entities with different records to fit a line.")
    family, dispersion = records.family, _dispersion(records)
    apart = first.rate - first.rate.mean()
    slope = float(apart @ second.rate / (apart @ apart))
    predicted = second.rate.mean() + slope * (records.rate[scored] - first.rate.mean())
    misses = second.rate - second.rate.mean() - slope * apart
    # What the line's misses leave over once luck is taken out is its uncertainty about talent.
    luck = dispersion * family.variance(_pooled(second))
    variance = max(float(second.n @ misses**2 - len(second) * luck), luck) / second.n.sum()
    predicted = np.clip(predicted, family.low, family.high)
    centre = _off_the_edge(predicted, records)
    return Forecast.about(predicted, centre, variance, dispersion)


def measured_dispersion(records: Records) -> float:
    """Normal luck's variance in one unit of weight, from standard errors or from each entity's rows; else NaN."""
    if records.family.counts or records.known_variance:
        return 1.0
    assert records.rows is not None and records.within is not None
    return float(records.within.sum() / (records.rows - 1).sum()) if records.within.any() else np.nan


def _dispersion(records: Records) -> float:
    """Where nothing measures luck, it is at most the whole spread."""
    dispersion = measured_dispersion(records)
    if np.isnan(dispersion):
        dispersion = float(records.n @ (records.rate - _pooled(records)) ** 2) / max(len(records) - 1, 1)
    return max(dispersion, _MIN_DISPERSION)


def _pooled(records: Records) -> float:
    return float(records.rate @ records.n / records.n.sum())


def _off_the_edge(rates: Floats, records: Records) -> Floats:
    """No talent is exactly 0 or 1, so those are moved by half an event in all the league's trials."""
    family, half = records.family, 0.5 / (records.n.sum() + 1)
    return np.where(rates <= family.low, half, np.where(rates >= family.high, 1 - half, rates))
