"""The default method's corrections: overdispersion within entities, and a shrunken trend with playing time."""

from dataclasses import replace

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.shrinkage.league import Centre, League
from truetalent.shrinkage.moments import buhlmann_straub_ballast
from truetalent.shrinkage.population import PlayingTimeTrend, Records

_FEWEST = 12  # entities, below which no trend is looked for
_CLEAR_EXCESS = 2.0  # standard errors by which rows must vary too much before luck is widened
_GLANCE = 1.5  # a correlation's squared z-score, below which the trend could not pass its test
_TREND_QUANTILE = 0.995  # of Student's t: a two-sided test at 1%, so that few tables get a trend by chance
_WILD = 16  # the most that one record's squared z-score counts for: one wild record is not a mix of abilities
_MAX_SHARE = 0.6  # of a trend that is ever put down to talent
# The share of a trend to keep, by how the short records vary: too little, as expected, or clearly too much.
_DISPERSIONS, _SHARES = (-1.5, 0.0, 1.5, 2.0), (0.0, 0.25, 0.25, _MAX_SHARE)


def _soft_threshold(statistic: float, threshold: float) -> float:
    """0 up to a threshold of significance and soon 1, with no jump for one more row to fall off."""
    return 1 - (threshold / statistic) ** 4 if statistic > threshold else 0.0


def overdispersion(records: Records) -> float:
    """How many times wider than binomial or Poisson luck an entity's own rows vary; 1 unless that is clear."""
    if not records.family.counts or records.rows is None or records.within is None:
        return 1.0
    several = records.take(np.flatnonzero(records.rows > 1))
    assert several.rows is not None and several.within is not None
    family, n = records.family, several.n
    # What the rows would show if the entity's events were dealt out among its trials at random.
    unbiasing = n / np.maximum(n - 1, 1) if family.bounded else 1
    expected = (several.rows - 1) * family.variance(several.rate) * unbiasing
    if not expected.any():
        return 1.0
    excess = float(several.within.sum() / expected.sum()) - 1
    events = np.maximum(n * family.variance(several.rate), 1e-9)
    error = np.sqrt(expected**2 @ (2 / (several.rows - 1) + 1 / events)) / expected.sum()
    return 1 + max(excess, 0) * _soft_threshold(excess / float(error), _CLEAR_EXCESS)


def playing_time_trend(league: League, widens: bool) -> PlayingTimeTrend | None:
    """The part of the trend of rates with the root of trials that is put down to talent, where there is a trend.

    Talent earns playing time, but so does luck, and a record already counts that luck once. The harm of following a
    trend that luck bought grows with the square of the share, so the share is small unless the records show a real mix
    of abilities. docs/mathematics.md has the reasoning.
    """
    n = league.n
    if len(n) < _FEWEST or np.ptp(n) <= 1e-6 * league.median_trials:
        return None
    middle = float(np.sqrt(n) @ n / n.sum())
    root, scale = np.sqrt(n) - middle, float(np.sqrt(n).std())
    # Most tables have no trend, and a glance at the correlation spares them the fits.
    weights = league.weights(league.median_trials)
    rate, size = (x - x @ weights / weights.sum() for x in (league.rate, root))
    if len(n) * (weights @ (rate * size)) ** 2 <= _GLANCE * (weights @ rate**2) * (weights @ size**2):
        return None
    straight = replace(league, design=np.column_stack([np.ones(len(n)), root / scale]))
    weights, dispersion = _weights(straight)
    centre = straight.centre(weights)
    # The larger of the model's error and a robust one, so that neither a few giants nor a few oddities make a trend.
    pulls = straight.design @ centre.covariance[1] * weights * (league.rate - centre.rates)
    variance = max(dispersion * centre.covariance[1, 1], pulls**2 @ (1 / np.maximum(1 - centre.leverage, 1e-9)))
    statistic = abs(centre.coefficients[1]) / max(np.sqrt(variance), 1e-300)
    retained = _soft_threshold(float(statistic), float(special.stdtrit(straight.df, _TREND_QUANTILE)))
    if not retained:
        return None
    by_spread = np.interp(_short_record_dispersion(straight, centre, weights / dispersion), _DISPERSIONS, _SHARES)
    # However playing time is handed out, luck cannot buy a trend larger than luck itself.
    reach = abs(centre.coefficients[1]) * np.sqrt(np.mean((root / scale) ** 2 * n) * league.unit_variance / dispersion)
    share = retained * min(max(float(by_spread), float(1 - 1 / reach)), _MAX_SHARE)
    slope = share * float(centre.coefficients[1]) / scale
    spread = float((slope * root) ** 2 @ n / n.sum())
    return PlayingTimeTrend(slope, middle, float(n.min()), float(n.max()), share, spread, widens) if share else None


def _weights(league: League) -> tuple[Floats, float]:
    """Rough precisions and dispersion. Where nothing measures luck, it is half of a typical record's variance."""
    if league.dispersion:
        return league.weights(buhlmann_straub_ballast(league, league.dispersion)), league.dispersion
    weights = league.weights(league.median_trials)
    return weights, float(weights @ league.squares(league.centre(weights))) / league.df or 1.0


def _short_record_dispersion(league: League, centre: Centre, precisions: Floats) -> float:
    """By how many standard errors the shorter half of the records vary more about their trend than they should."""
    # A record too short to expect one event has a z-score that says nothing.
    events = league.n * league.family.variance(centre.rates)
    telling = events > (league.dispersion or 1) if league.family.counts else np.ones(len(events), bool)
    if not telling.any():
        return 0.0
    short = telling & (league.n <= np.median(league.n[telling]))
    squares = np.minimum(precisions * league.squares(centre), _WILD)[short]
    return float((squares.mean() - 1) / np.sqrt(2 / len(squares)))
