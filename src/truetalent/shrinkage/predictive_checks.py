"""Prior predictive checks of a fitted population: funnel limits, and simulated against observed rates."""

from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.population import Population, Records
from truetalent.shrinkage.predictive import ConjugatePredictive

_POINTS = 200  # of a curve
_DRAWS = 100_000  # of simulated records in all, which makes each bin's expected count smooth
_TYPICAL = 25  # entities, evenly spaced in their centres, whose priors are averaged for the curve
_BANDS = 5  # of records by length, few enough for a smooth funnel
_MANY = 200  # with more entities than this, the outer 1% at each end do not set the bins


class Funnel(NamedTuple):
    """Where observed rates should fall, at each number of trials."""

    trials: Floats
    centre: Floats
    luck_low: Floats  # if all had the centre's talent
    luck_high: Floats
    low: Floats  # with the fitted spread of talent as well
    high: Floats


class Shape(NamedTuple):
    """The assumed shape of talent against the data."""

    rate: Floats
    talent: Floats  # the density of talent over `rate`
    edges: Floats  # of bins of observed rates; the first and last bins also take all that lies beyond them
    observed: Floats  # entities in each bin
    expected: Floats  # what that talent and each entity's luck would put there


def funnel(population: Population, records: Records, level: float) -> Funnel:
    """For an entity of average terms. Every record has trials."""
    trials = np.geomspace(records.n.min() / 1.05, records.n.max() * 1.05, _POINTS)
    given = {name: getattr(records, name) for name in ("terms", "centre", "group")}
    average: dict[str, Any] = {
        name: np.repeat(x.mean(0, keepdims=True), _POINTS, 0) for name, x in given.items() if x is not None
    }
    if records.row_size is not None:  # the rows of such a record are like those of the records nearest in length
        order = np.argsort(records.n)
        bands = np.array_split(order, min(_BANDS, len(order)))
        lengths, sizes = ([np.median(x[band]) for band in bands] for x in (records.n, records.row_size))
        average["row_size"] = trials * np.interp(trials, lengths, np.divide(sizes, lengths))
    prior = population.prior(Records(records.luck, 0 * trials, trials, **average))
    alike = ConjugateMixture.of(prior.luck, prior.mean[:, None], np.inf, prior.average(prior.dispersion)[:, None])
    alike = alike.with_row_luck(prior.row_luck)
    lucky, real = (ConjugatePredictive(mixture, trials).rates().interval(level) for mixture in (alike, prior))
    return Funnel(trials, prior.mean, *lucky, *real)


def shape(population: Population, records: Records) -> Shape:
    """Talent's prior density, and a histogram of the rates beside one of records simulated from that prior."""
    family, count = records.family, len(records)
    order = np.argsort(population.centres(records.take(slice(_DRAWS))), kind="stable")
    some = population.prior(records.take(order[np.linspace(0, len(order) - 1, 2 * _TYPICAL + 1).astype(int)[1::2]]))
    low, high = some.interval(0.998)
    rate = np.linspace(low.min(), high.max(), _POINTS)
    talent = np.mean([some.take(slice(i, i + 1)).density(rate) for i in range(len(some))], axis=0)

    ends = np.quantile(records.rate, [0.01, 0.99] if count > _MANY else [0, 1])
    if ends[0] == ends[1]:
        ends = np.array([min(ends[0], rate[0]), max(ends[1], rate[-1])])
    edges = np.histogram_bin_edges(ends, int(np.clip(np.sqrt(count) * 1.5, 6, 40)))
    rng, expected = np.random.default_rng(0), np.zeros(len(edges) - 1)

    def binned(rates: Floats) -> Floats:
        return np.histogram(np.clip(rates, edges[0], edges[-1]), edges)[0].astype(np.float64)

    rows = np.arange(0, count, -(-count // _DRAWS))
    repeats = _DRAWS // len(rows)
    for block in map(records.take, population.blocks(rows)):
        again = np.repeat(np.arange(len(block)), repeats)
        predictive = ConjugatePredictive(population.prior(block).take(again), block.n[again])
        expected += binned(family.rate(predictive.draw(1, np.arange(len(again)), rng), predictive.n))
    return Shape(family.clip(rate), talent, edges, binned(records.rate), expected * count / expected.sum())
