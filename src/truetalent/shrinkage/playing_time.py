"""The default method's allowance for playing time: the share of a trend in the records that is put down to talent."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.shrinkage.league import Centre, League
from truetalent.shrinkage.luck import soft_threshold
from truetalent.shrinkage.moments import buhlmann_straub_ballast, paule_mandel_ballast
from truetalent.shrinkage.population import PlayingTimeTrend, Records

_FEWEST = 12  # entities, below which no trend is looked for
_GLANCE = 2.5  # a correlation's squared z-score, below which the trend could not pass its test
_TREND_QUANTILE = 0.995  # of Student's t: a two-sided test at 1%, so that few tables get a trend by chance
_ROOT = 0.5  # the power of trials in the line; luck's bias is steepest among the shortest, and a log would follow it
_LEAST_LEFT = 0.05  # of the variance of playing time; terms that leave less have allowed for it themselves
_UNSTEADY = (0.1, 0.4)  # the variance of log row size within entities over that between; a sport's games pass 0.4
_FEWEST_ROWS = 4  # of a median entity; in fewer, luck has time to buy much of the first row itself
_LEAST_SIZE_VARIANCE = 1e-6  # of log row size between entities, below which it is rounding
_AS_IF_STOPPED = 0.5  # of the variance in size that ending at a count would give rows; less rules that out
_CLEAR = 2.0  # standard errors by which the size of rows must show the trend
_WILD = 16  # the most that one record's squared z-score counts for: one wild record is not a mix of abilities
_MAX_SHARE = 0.6  # of a trend that totals alone can put down to talent
# The share of a trend to keep, by how the short records vary: too little, as expected, or clearly too much.
_DISPERSIONS, _SHARES = (-1.5, 0.0, 1.5, 2.0), (0.0, 0.25, 0.25, _MAX_SHARE)
_SORTED = (-3.0, -1.5)  # likewise, between which it becomes clear that the records are sorted by their luck
_TREND = (
    "Rates trend with the length of a record, and the prior's centre follows only part of that, since luck can also "
    'lengthen one. Use toward="mean" to do without it, or give `toward` the name of a column that explains it, '
    "or use `project` for history."
)
_SETTLED = (
    "Rates trend with size, and the prior's centre follows that trend, since each entity's rows are too steady in "
    'size for luck to have bought it. Use toward="mean" to do without it.'
)


def with_playing_time(league: League, played: Records, widens: bool) -> League:
    """With the part of any trend of rates with trials that is put down to talent. The records are not discounted.

    Talent earns playing time, but so does luck, and a record already counts that luck once. The harm of following a
    trend that luck bought grows with the square of the share, so the share is small unless the records show a real mix
    of abilities, or the rows show that their size was settled before luck could act. docs/mathematics.md has the
    reasoning.
    """
    trials = played.playing_time
    if league.df < _FEWEST - 1 or np.ptp(trials) <= 1e-6 * np.median(trials):
        return league
    steady = _steadiness(played)
    power = _ROOT * (1 - steady)
    length = np.asarray(special.boxcox(trials, power), np.float64)
    if not (line := _line(league, length)):
        return league
    settled = line.retained * steady * _share_in_row_size(line, played) if steady else 0.0
    share = settled + (line.retained - settled) * _share_by_spread(line)
    if not share:
        return league
    middle = float(length @ trials / trials.sum())
    spread = float((length - middle) ** 2 @ trials / trials.sum())

    def following(part: float, doubt: float = 0.0) -> League:
        slope, ends = part * line.slope, (float(trials.min()), float(trials.max()))
        trend = PlayingTimeTrend(slope, middle, *ends, part, slope**2 * spread, doubt, power)
        return replace(league, offset=trend.at(trials)[0], trend=trend) if part else league

    allowed = following(share, widens * (1 - settled / share) ** 2)
    # What is settled is still only as sure as its slope.
    ends = (following(settled * (1 - line.error)), following(1 + settled * line.error)) if widens else ()
    readings = (*ends, *(replace(allowed, dispersion=rival.dispersion, readings=()) for rival in league.readings))
    return replace(allowed, notes=(*league.notes, _SETTLED if settled > share / 2 else _TREND), readings=readings)


class _Line(NamedTuple):
    """The whole trend, beside the centre's own terms."""

    league: League  # whose last term is the part of playing time that the others leave, standardised
    centre: Centre
    weights: Floats
    dispersion: float
    slope: float  # for each unit of playing time as it was given
    error: float  # its standard error, as a share of it
    retained: float  # from 0 to 1, as the slope passes its test
    short_records: float  # see _short_record_dispersion


def _line(league: League, length: Floats) -> _Line | None:
    """None where there is no clear trend."""
    weights = league.weights(league.median_trials)
    left = _unexplained(league, length, weights)
    # Most tables have no trend, and a glance at the correlation spares them the fits.
    rate, spread = _unexplained(league, league.rate, weights), weights @ left**2
    if len(left) * (weights @ (rate * left)) ** 2 <= _GLANCE * (weights @ rate**2) * spread:
        return None
    if left.var() < _LEAST_LEFT * length.var():
        return None
    straight = replace(league, design=np.column_stack([league.design, left / left.std()]))
    weights, dispersion = _weights(straight)
    centre = straight.centre(weights)
    # The larger of the model's error and a robust one, so that neither a few giants nor a few oddities make a trend.
    pulls = straight.design @ centre.covariance[-1] * weights * (league.rate - centre.rates)
    variance = max(dispersion * centre.covariance[-1, -1], pulls**2 @ (1 / np.maximum(1 - centre.leverage, 1e-9)))
    statistic = abs(centre.coefficients[-1]) / max(np.sqrt(variance), 1e-300)
    retained = soft_threshold(float(statistic), float(special.stdtrit(straight.df, _TREND_QUANTILE)))
    if not retained:
        return None
    short_records = _short_record_dispersion(straight, centre, weights / dispersion)
    slope = float(centre.coefficients[-1] / left.std())
    return _Line(straight, centre, weights, dispersion, slope, 1 / float(statistic), retained, short_records)


def _unexplained(league: League, values: Floats, weights: Floats) -> Floats:
    """Their residuals from the centre's terms, by weighted least squares."""
    return values - league.design @ (league.covariance(weights) @ (league.design.T @ (weights * values)))


def _share_by_spread(line: _Line) -> float:
    league = line.league
    by_spread = np.interp(line.short_records, _DISPERSIONS, _SHARES)
    # However playing time is handed out, luck cannot buy a trend larger than luck itself, unless the trend
    # has taken up the luck that the records should show about it.
    mean_square = np.mean(league.design[:, -1] ** 2 * league.n) * league.unit_variance / line.dispersion
    reach = abs(line.centre.coefficients[-1]) * np.sqrt(mean_square)
    beyond_luck = (1 - 1 / reach) * np.interp(line.short_records, _SORTED, (0, 1))
    return min(max(float(by_spread), float(beyond_luck)), _MAX_SHARE)


def _steadiness(played: Records) -> float:
    """How far an entity's rows share a size of their own, from 0 to 1.

    Luck can change only the rows that come after it, so sizes that it bought differ within an entity as well.
    """
    if played.playing is not None:  # the sizes of standardised rows depend on their outcomes
        return 0.0
    if played.rows is None or played.row_size is None or np.median(played.rows) < _FEWEST_ROWS:
        return 0.0
    within, between = np.log1p(_size_variances(played)).mean(), np.log(played.n / played.rows)[played.rows > 1].var()
    return float(np.interp(within / between, _UNSTEADY, (1, 0))) if between > _LEAST_SIZE_VARIANCE else 0.0


def _size_variances(played: Records) -> Floats:
    """The relative variance of the size of its rows, for each entity that has several."""
    assert played.rows is not None and played.row_size is not None
    several = played.rows > 1
    rows, excess = played.rows[several], (played.row_size * played.rows / played.n - 1)[several]
    return np.asarray(np.maximum(excess, 0) * rows / (rows - 1))


def _row_sizes(league: League, played: Records, slope: float) -> Floats:
    """Each entity's mean, in trials or, if rows may have ended at a count of events, in those events.

    Such a row is long because they were rare, and its size has a relative variance of 1 over their count.
    """
    assert played.rows is not None
    family = league.family
    if not family.counts or (slope > 0 and not family.bounded):
        return played.n / played.rows
    events = (played.y if slope < 0 else played.n - played.y) + 0.5
    if_stopped = played.rows / events * (1 - family.size_offset * events / (played.n + 1))
    may_stop = _size_variances(played).mean() > _AS_IF_STOPPED * if_stopped[played.rows > 1].mean()
    return (events if may_stop else played.n) / played.rows


def _share_in_row_size(line: _Line, played: Records) -> float:
    """How much of the trend goes with the size of rows, and not with their number: by instrumental variables."""
    league, centre = line.league, line.centre
    others = replace(league, design=league.design[:, :-1])
    size = line.weights * _unexplained(others, np.log(_row_sizes(league, played, line.slope)), line.weights)
    trend = league.design[:, -1] * centre.coefficients[-1] * league.family.variance(centre.rates)
    trend, misses = _unexplained(others, trend, line.weights), league.rate - centre.rates
    expected, found = float(size @ trend), float(size @ (trend + misses))
    clear = soft_threshold(found * np.sign(expected) / max(np.linalg.norm(size * misses), 1e-300), _CLEAR)
    return clear and clear * min(found / expected, 1) * float(np.interp(line.short_records, _SORTED, (0, 1)))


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
