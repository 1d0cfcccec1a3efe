"""The default method's allowance for playing time: the share of a trend in the records that is put down to talent."""

from dataclasses import replace

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.shrinkage.league import Centre, League
from truetalent.shrinkage.luck import soft_threshold
from truetalent.shrinkage.moments import buhlmann_straub_ballast, paule_mandel_ballast
from truetalent.shrinkage.population import PlayingTimeTrend

_FEWEST = 12  # entities, below which no trend is looked for
_GLANCE = 1.5  # a correlation's squared z-score, below which the trend could not pass its test
_TREND_QUANTILE = 0.995  # of Student's t: a two-sided test at 1%, so that few tables get a trend by chance
_WILD = 16  # the most that one record's squared z-score counts for: one wild record is not a mix of abilities
_MAX_SHARE = 0.6  # of a trend that is ever put down to talent
# The share of a trend to keep, by how the short records vary: too little, as expected, or clearly too much.
_DISPERSIONS, _SHARES = (-1.5, 0.0, 1.5, 2.0), (0.0, 0.25, 0.25, _MAX_SHARE)
_SORTED = (-3.0, -1.5)  # likewise, between which it becomes clear that the records are sorted by their luck


def playing_time_trend(league: League, trials: Floats, widens: bool) -> PlayingTimeTrend | None:
    """The part of the trend of rates with the root of trials that is put down to talent, where there is a trend.

    Talent earns playing time, but so does luck, and a record already counts that luck once. The harm of following a
    trend that luck bought grows with the square of the share, so the share is small unless the records show a real mix
    of abilities. docs/mathematics.md has the reasoning. `trials` are as they were played, and not discounted.
    """
    n = league.n
    if len(n) < _FEWEST or np.ptp(trials) <= 1e-6 * np.median(trials):
        return None
    middle = float(np.sqrt(trials) @ trials / trials.sum())
    root, scale = np.sqrt(trials) - middle, float(np.sqrt(trials).std())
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
    retained = soft_threshold(float(statistic), float(special.stdtrit(straight.df, _TREND_QUANTILE)))
    if not retained:
        return None
    short_records = _short_record_dispersion(straight, centre, weights / dispersion)
    by_spread = np.interp(short_records, _DISPERSIONS, _SHARES)
    # However playing time is handed out, luck cannot buy a trend larger than luck itself, unless the trend
    # has taken up the luck that the records should show about it.
    reach = abs(centre.coefficients[1]) * np.sqrt(np.mean((root / scale) ** 2 * n) * league.unit_variance / dispersion)
    beyond_luck = (1 - 1 / reach) * np.interp(short_records, _SORTED, (0, 1))
    share = retained * min(max(float(by_spread), float(beyond_luck)), _MAX_SHARE)
    slope = share * float(centre.coefficients[1]) / scale
    spread = float((slope * root) ** 2 @ trials / trials.sum())
    fewest, most = float(trials.min()), float(trials.max())
    return PlayingTimeTrend(slope, middle, fewest, most, share, spread, widens) if share else None


def _weights(league: League) -> tuple[Floats, float]:
    """Rough precisions and dispersion. Where nothing measures luck, it is half of a typical record's variance."""
    if league.dispersion:
        ballast = buhlmann_straub_ballast(league, league.dispersion)
        # A few giants can rule that estimate, and make all the other records seem to vary too little.
        even = paule_mandel_ballast(league, league.dispersion, league.centre(league.weights(ballast)))
        return league.weights(max(ballast, even)), league.dispersion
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
