"""What people do without a model: trust the record, ignore it, or use last season's regression line."""

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.engine.talent.population import Records
from truetalent.errors import FitError
from truetalent.methods.backtest.scoring import Forecast


def raw(records: Records, scored: Ints) -> Forecast:
    """Each record's own rate. Talent is what that record alone says of it, from Jeffreys's prior."""
    own, kind, noise = records.take(scored), records.kind, _noise(records)
    if kind.name == "normal":
        return Forecast.about(own.rate, own.rate, noise / own.n, noise)
    mean = (own.y + 0.5) / (own.n + kind.extra)
    return Forecast.about(own.rate, mean, kind.variance(mean) / (own.n + 2 * kind.extra), noise)


def mean(records: Records, scored: Ints) -> Forecast:
    """The league's rate for everyone: all of the spread is taken for luck."""
    rate, total, noise = np.full(len(scored), _pooled(records)), records.n.sum(), _noise(records)
    centre = _off_the_edge(rate, records)
    return Forecast.about(rate, centre, noise * records.kind.variance(centre) / total, noise)


def history(records: Records, scored: Ints, earlier: tuple[Records, Records] | None) -> Forecast:
    """Least squares of the later rate on the earlier, over the entities of the same split a season before."""
    if earlier is None:
        raise FitError("There is no earlier season on which to fit the line.")
    first, second = earlier
    if len(first) < 3 or np.ptp(first.rate) == 0:
        raise FitError("The earlier season has too few entities with different records to fit a line.")
    kind, noise = records.kind, _noise(records)
    apart = first.rate - first.rate.mean()
    slope = float(apart @ second.rate / (apart @ apart))
    predicted = second.rate.mean() + slope * (records.rate[scored] - first.rate.mean())
    misses = second.rate - second.rate.mean() - slope * apart
    # What the line's misses leave over once luck is taken out is its doubt about talent.
    luck = noise * kind.variance(_pooled(second))
    variance = max(float(second.n @ misses**2 - len(second) * luck), luck) / second.n.sum()
    predicted = np.clip(predicted, kind.low, kind.high)
    centre = _off_the_edge(predicted, records)
    return Forecast.about(predicted, centre, variance, noise)


def measured_noise(records: Records) -> float:
    """Normal luck's variance in one unit of weight, from standard errors or from each entity's rows; else NaN."""
    if records.luck != "normal" or records.known_luck:
        return 1.0
    assert records.rows is not None and records.within is not None
    return float(records.within.sum() / (records.rows - 1).sum()) if records.within.any() else np.nan


def _noise(records: Records) -> float:
    """Where nothing measures luck, it is at most the whole spread."""
    if np.isnan(noise := measured_noise(records)):
        noise = float(records.n @ (records.rate - _pooled(records)) ** 2) / max(len(records) - 1, 1)
    return max(noise, 1e-90)


def _pooled(records: Records) -> float:
    return float(records.rate @ records.n / records.n.sum())


def _off_the_edge(rates: Floats, records: Records) -> Floats:
    """No talent is exactly 0 or 1, so those are moved by half an event in all the league's trials."""
    kind, half = records.kind, 0.5 / (records.n.sum() + 1)
    return np.where(rates <= kind.low, half, np.where(rates >= kind.high, 1 - half, rates))
