"""Values that are never negative and whose luck grows with their size, such as claims: found, and put on a log scale.

The variance of one row of weight n is talent^(2 power) * (dispersion / n + swing). Talent is log-normal, and a record's
likelihood is gamma. docs/mathematics.md has the method.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.language.distributions.conjugate import AMOUNTS, CONJUGATE_FAMILIES
from truetalent.numerics.quadrature import gauss_hermite
from truetalent.shrinkage.league import League
from truetalent.shrinkage.likelihood import bayes
from truetalent.shrinkage.luck import GAMMA_TAIL, LOGNORMAL_TAIL, RowLuck, Scatter, estimate_luck, soft_threshold

_NORMAL = CONJUGATE_FAMILIES["normal"]
_WIDE = 0.5  # a row's sd over its mean, from which normal luck would often give values below 0
_CLEAR = 3.0  # standard errors; a change of scale changes much, so it needs more evidence than a wider luck
_LEAST_POWER = 0.25  # nearer to 0 than to the 0.5 of a count, below which luck is as good as constant
_FEWEST_SINGLE = 10  # values, below which they may all be positive by chance
_TWEEDIE_POWERS = np.linspace(1.05, 1.95, 19)  # nearer to 1 an amount is as lumpy as a count
_LOG_SDS = np.geomspace(0.2, 2.5, 24)  # of a log-normal row; past the last, no table of rows could show its variance
_LEAST_INFORMATION = 0.3  # of what was expected, so that a record of 0 has a finite working value
_MAX_KURTOSIS = 5  # in squared coefficients of variation, for counting degrees of freedom
_LEAST_SIZE = 0.1  # at which talents differ by a factor of 20 for each sd
_TURNS = 6  # the prior and the working values depend on each other only weakly


class Amounts(NamedTuple):
    dispersion: float
    row_luck: RowLuck
    hidden: float  # how many times their luck's variance is what the records at hand show of it


def luck_of_amounts(scatter: Scatter) -> Amounts | None:
    """None where normal luck will do."""
    if scatter.negatives.any():
        return None
    scatter = Scatter(*(x[(scatter.rows > 1) & (scatter.within > 0)] for x in scatter))
    if not len(scatter.n):
        return None
    rate, n, df = scatter.rate, scatter.n, scatter.rows - 1
    slope, error, luck_share = _slope(scatter)
    wide = scatter.within / rate**2 @ (scatter.rows / n) > _WIDE**2 * df.sum()
    if slope < (_LEAST_POWER - error if wide else max(_LEAST_POWER, _CLEAR * error)):
        return None
    # Luck alone makes a slope too, of half the rows' skew, since a row that is far out raises both mean and sd.
    by_luck = (1.5 if scatter.zeros.any() else GAMMA_TAIL) / 2
    shortfall = 1 - luck_share - (slope - luck_share * by_luck)
    power = 1 - min(shortfall / (1 - luck_share), 1) * soft_threshold(shortfall / error, _CLEAR)
    dispersion, luck = relative_luck(scatter, power)
    swing = luck.swing if luck else 0.0
    own = (dispersion + swing * scatter.row_size) * rate ** (2 * power - 2)
    tail, hidden = _tail(scatter, own)
    # As wide as Student's interval, since the dispersion is itself an estimate, and a poor one where the tail is long.
    worth = df.sum() / (1 + tail / 2 * min(np.median(own * scatter.rows / n) * hidden, _MAX_KURTOSIS))
    wider = hidden * float(special.stdtrit(max(worth, min(df.sum(), 4)), 0.975) / special.ndtri(0.975)) ** 2
    return Amounts(dispersion * wider, RowLuck(swing * wider, scatter.usual_row, power, tail=tail), wider)


def relative_luck(scatter: Scatter, power: float) -> tuple[float, RowLuck | None]:
    """`estimate_luck` in units of talent^(2 power), from the records that are above 0 and have several rows."""
    scatter = Scatter(*(x[(scatter.rows > 1) & (scatter.rate > 0)] for x in scatter))
    # A row that is far out also raises the mean that it is measured from.
    relative, dispersion = scatter.within / scatter.rate ** (2 * power), 0.0
    for _ in range(2 * _TURNS):
        of_mean = np.maximum(dispersion * scatter.rate ** (2 * power - 2) / scatter.n, 1e-9)
        undone = relative * np.minimum(_undoing(of_mean, bool(scatter.zeros.any())), scatter.rows)
        dispersion = float(undone.sum() / (scatter.rows - 1).sum())
    return estimate_luck(_NORMAL, scatter._replace(within=undone))


def _undoing(of_mean: Floats, zeros: bool) -> Floats:
    """The rows' dispersion over its estimate about their own mean, given the relative variance of that mean.

    It is exact for gamma rows, and with zeros for a Poisson number of exponential amounts.
    """
    return np.asarray(1 / (1 - 1 / special.exprel(np.minimum(2 / of_mean, 100)))) if zeros else 1 + of_mean


def _slope(scatter: Scatter) -> tuple[float, float, float]:
    """Of the rows' log sd on their log mean; its standard error; and luck's share of the spread of those means."""
    half = (scatter.rows - 1) / 2
    weights = 4 / special.polygamma(1, half)
    x, y = np.log(scatter.rate), (np.log(scatter.within) - special.digamma(half)) / 2
    x, y = (z - z @ weights / weights.sum() for z in (x, y))
    if (information := float(weights @ x**2)) < 1e-12:
        return 1.0, np.inf, 0.0
    slope = float(weights @ (x * y)) / information
    scale = max(float(weights @ (y - slope * x) ** 2) / max(len(x) - 2, 1), 1)
    luck = scatter.within / scatter.rate**2 / (2 * half * scatter.n)
    return slope, (scale / information) ** 0.5, min(float(weights @ luck) / information, 0.99)


def _tail(scatter: Scatter, dispersion: Floats) -> tuple[float, float]:
    """The rows' shape, and how many times larger their variance is than gamma rows that looked alike would have.

    With zeros it is the Tweedie that gives as many. With none, it is gamma or log-normal, whichever has their skew.
    """
    n, rows = scatter.n, scatter.rows
    if scatter.zeros.any():
        return tweedie_power(scatter, dispersion), 1.0
    of_gamma = 2 * dispersion**2 * scatter.cubes_kept * rows / (1 + dispersion / n) / (1 + 2 * dispersion / n)
    seen = float(np.median(dispersion * rows / n))
    apparent, skew_ratios = _lognormal_rows(np.quantile(rows, np.linspace(0.1, 0.9, 5), method="higher"))
    skew_ratio = np.interp(seen, apparent, skew_ratios)
    if rows.max() > 2 and np.sum(scatter.cubes / scatter.rate**3) < (1 + skew_ratio) / 2 * of_gamma.sum():
        return GAMMA_TAIL, 1.0
    return LOGNORMAL_TAIL, float(np.interp(seen, apparent, np.expm1(_LOG_SDS**2) / apparent))


def tweedie_power(scatter: Scatter, dispersion: Floats) -> float:
    """That which gives as many zeros as the rows have, given each entity's relative dispersion."""
    events = scatter.n / scatter.rows / dispersion
    expected = np.array([scatter.rows @ np.exp(-events / (2 - power)) for power in _TWEEDIE_POWERS])
    return float(_TWEEDIE_POWERS[np.abs(expected - scatter.zeros.sum()).argmin()])


def _lognormal_rows(rows: Floats) -> tuple[Floats, Floats]:
    """For each of _LOG_SDS: the dispersion that so many rows seem to have if taken for gamma, and their skew over its.

    A row's share of the total S has moments by 1 / S^j = the integral of t^(j - 1) exp(-t S) / (j - 1)! over t.
    """
    z, weights = gauss_hermite(40)
    x = np.exp(_LOG_SDS[:, None] * (z - _LOG_SDS[:, None] / 2))
    logs, step = np.linspace(-12, 9, 64, retstep=True)
    tx = np.exp(logs)[:, None, None, None] / rows[:, None, None] * x  # (t, rows, sd, node)
    k, fading = rows[:, None], np.exp(-tx)
    others = (fading @ weights) ** (k - 1)
    second, third = (k * step * ((tx**j * fading) @ weights * others).sum(axis=0) / (j - 1) for j in (2, 3))
    squares, cubes = k * (k * second - 1), k**3 * third - 3 * k**2 * second + 2 * k
    apparent = squares.sum(axis=0) / ((k - 1) - squares / k).sum(axis=0)
    of_gamma = 2 * apparent**2 * (k - 3 + 2 / k) / (1 + apparent / k) / (1 + 2 * apparent / k)
    return apparent, cubes.sum(axis=0) / np.maximum(of_gamma.sum(axis=0), 1e-300)


def single_amounts(league: League, row_size: Floats) -> League | None:
    """The league of logs, where each entity has one value, and all are positive though their sd passes half their mean.

    Nothing then measures luck but the fit itself, so a first fit says how far the log of a mean falls short.
    """
    if league.df < _FEWEST_SINGLE or league.y.min() <= 0 or league.y.std() <= _WIDE * league.y.mean():
        return None
    logs = replace(league, y=np.log(league.y), offset=league.offset if league.design.size else np.log(league.offset))
    pilot = bayes(logs, None, 0.95)
    dispersion = float(pilot.population.weights @ pilot.population.dispersion)
    shortfall = dispersion / 2 * (1 / league.n + (0 if league.design.size else 1 / pilot.ballast))
    luck = RowLuck(0.0, np.array([np.median(row_size)]), power=1.0)
    return replace(logs, y=logs.y + shortfall, row_luck=luck, amounts=AMOUNTS)


def on_log_scale(league: League, amounts: Amounts, row_size: Floats) -> League:
    """A normal league of working values, under which each log talent has the posterior mean of its gamma likelihood."""
    dispersion, luck, hidden = amounts
    given = not league.design.size
    offset = np.log(league.offset) if given else league.offset
    centre, size = np.where(given, league.offset, league.pooled), 1.0
    rate, logs = league.rate, league
    talent = (league.n * rate + league.median_trials * centre / 10) / (league.n + league.median_trials / 10)
    for _ in range(_TURNS):
        worth = hidden * league.n / (dispersion * luck.scale(AMOUNTS, talent) + luck.added(AMOUNTS, talent, row_size))
        talent, sizes = AMOUNTS.updated(centre, np.array(size), rate, worth)
        observed = worth * np.maximum(rate / talent * np.exp(1 / sizes), _LEAST_INFORMATION)
        move, reliability = np.log(talent / centre) + (1 / size - 1 / sizes) / 2, observed / (observed + size)
        working = np.log(centre) + move / reliability - (0 if given else 0.5 / size)
        logs = replace(league, y=working, n=observed, offset=offset, dispersion=1.0)
        fitted = logs.centre(logs.weights(size)).rates
        # MacKay's step toward the likeliest size.
        size = reliability.sum() / max(np.sum((reliability * (working - fitted)) ** 2), 1e-300)
        size = float(np.clip(size, _LEAST_SIZE, np.median(worth) * np.sqrt(len(rate)) + 1))
        centre = np.exp(fitted + (0 if given else 0.5 / size))
    return replace(
        logs,
        dispersion_df=np.inf,
        row_luck=luck,
        amounts=AMOUNTS,
        amounts_dispersion=dispersion,
        inflation=hidden * float(np.median(league.n / worth)),
    )
