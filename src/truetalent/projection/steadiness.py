"""The evidence that talent, or the league, does not move at all. It lengthens the half-life that a fit starts from.

Misses one step ahead are mostly luck, so they say little of a half-life, and a small table would keep its prior's.
A Bayes factor says more: of a constant level against a random walk, each by its Kalman filter's likelihood, on the
residuals of a fit with an effect for each entity and each time.
"""

from collections.abc import Mapping

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.language.graph import ONE
from truetalent.language.processes import RandomWalk
from truetalent.numerics.codes import number_rows, run_starts
from truetalent.projection.amounts import amount_factor
from truetalent.projection.panel import Panel, PanelRows
from truetalent.projection.state_space import Measurements, Observations, State, filter_forward

# The sd of a period's move, in sds of talent: 0, and then equally likely sizes about those of sports leagues.
_MOVES = np.array([0, 0.15, 0.25, 0.4, 0.6])
_WIDEST = 5.0  # talent's variance over a cell's luck, past which the least of those moves would already swamp luck
_LEAGUE_SHARE = 0.6  # of those sizes, for the league's moves
_MOST = 50.0  # times the usual half-life, at which a record as good as never fades
_ODDS = 3.0  # beforehand, on no moves: to fade a steady record costs several times more than to keep a moving one
_SLOTS = 4  # a period
_ENOUGH_CELLS = 10_000  # more would only make a clear verdict clearer
_SWEEPS = 4  # of backfitting; entities and times are nearly orthogonal
_MAX_STEP = 1.0  # of a log or log-odds, where scoring would overshoot
_DIFFUSE = 1e6  # times the variance of luck in a series' least sure value
_ROUNDING = 1e-9


def steadiness(panel: Panel, rows: PanelRows, scales: Mapping[str, float]) -> dict[str, float]:
    """How many times as long as usual each of the two half-lives is taken to be. `rows` are the panel's, in order."""
    family, time = panel.family, rows["time"]
    slots = np.floor((time - time.min()) * (_SLOTS / scales["period"]))
    firsts = run_starts(rows["entity"], slots)
    y, n = (np.add.reduceat(rows[name], firsts) for name in ("y", "n"))
    y, n, firsts = y[n > 0], n[n > 0], firsts[n > 0]
    (entity, _), (slot, heads), periods = (
        number_rows(rows["entity"][firsts]),
        number_rows(slots[firsts]),
        slots[firsts] / _SLOTS,
    )
    residual, weight, levels = _two_way(family, scales, entity, slot, y, n)
    totals = np.bincount(slot, weight)
    left = 1 - weight / totals[slot]  # of a cell's variance, once its time's effect is fitted
    used = (left > _ROUNDING) & (entity % (1 + len(y) // _ENOUGH_CELLS) == 0)
    cells = entity[used], periods[used], residual[used] / np.sqrt(left[used]), weight[used]
    count = len(cells[0]) - len(run_starts(cells[0]))
    if count < 2 or not np.abs(cells[2]).max() > _ROUNDING * scales["spread"]:
        return {"steadiness": 1.0, "league_steadiness": 1.0}
    # Luck's size is profiled out, but a count's is never less than its family's own.
    least = float(family.counts or (panel.known_variance and family.additive))
    variance = min(scales["spread"] ** 2 / scales["noise"], _WIDEST / np.median(cells[3]))
    squares, logs = _prediction_errors(*cells, _MOVES**2 * variance)
    luck = np.maximum(squares / count, least)
    own = _lengthening(squares / luck + count * np.log(luck) + logs)
    league = np.zeros(len(levels), np.intp), periods[heads], levels, totals / luck.min()
    squares, logs = _prediction_errors(*league, (_LEAGUE_SHARE * _MOVES * scales["spread"]) ** 2)
    # Where talent moves the league may yet, and a rate that looks steady may hide moves that its conditions offset.
    most = 1.0 if panel.terms("adjust") else own
    return {"steadiness": own, "league_steadiness": min(_lengthening(squares + logs), most)}


def _two_way(
    family: ConjugateFamily, scales: Mapping[str, float], entity: Ints, slot: Ints, y: Floats, n: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each cell's working residual and weight on the link scale, and each time's effect, by Fisher scoring."""
    ballast, mean = scales["rough_ballast"], scales["league_mean"]
    own = family.link((np.bincount(entity, y) + ballast * mean) / (np.bincount(entity, n) + ballast))
    levels = np.zeros(slot.max() + 1)
    for sweep in range(_SWEEPS + 1):
        rate = family.clip(family.inverse_link(own[entity] + levels[slot]))
        residual = (y / n - rate) / family.variance(rate)
        weight = n * family.variance(rate) / amount_factor(family, scales.__getitem__, rate)
        # What is left of an entity's own effect is constant, so the filter takes it out.
        apart = residual - (np.bincount(entity, weight * residual) / np.bincount(entity, weight))[entity]
        step = np.bincount(slot, weight * apart) / np.bincount(slot, weight)
        if sweep < _SWEEPS:
            levels += step if family.additive else np.clip(step, -_MAX_STEP, _MAX_STEP)
    return residual, weight, levels


def _prediction_errors(
    series: Ints, time: Floats, values: Floats, weight: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """For a walk with each of these variances: the sums of the squared standardised errors, and of their log variances.

    Each series' first value only sets its level.
    """
    later, series = np.diff(series, prepend=-1) == 0, number_rows(series)[0]
    count, copies = int(series.max()) + 1, len(variances)
    blocks = (series + count * np.arange(copies)[:, None]).ravel()
    prior = np.full((1, 1, count * copies), _DIFFUSE / np.median(weight))
    mean, variance, _ = filter_forward(
        State(np.zeros((1, count * copies)), prior, np.full(count * copies, np.nan)),
        [RandomWalk(ONE)],
        Observations(blocks, np.outer(variances, time).ravel(), np.ones((1, len(blocks)))),
        Measurements(np.arange(len(blocks)), np.zeros(len(blocks)), *np.tile([values * weight, weight], copies)),
        CONJUGATE_FAMILIES["normal"],
    )
    errors, variance = values - mean.reshape(copies, -1), variance.reshape(copies, -1) + 1 / weight
    return (errors**2 / variance)[:, later].sum(axis=1), np.log(variance)[:, later].sum(axis=1)


def _lengthening(deviances: Floats) -> float:
    """1 over the posterior chance of any model but the first, which is that of no moves."""
    log_factor = -deviances[0] / 2 - special.logsumexp(-deviances[1:] / 2, b=1 / (len(deviances) - 1))
    return float(min(1 + _ODDS * np.exp(min(log_factor, np.log(_MOST))), _MOST))
