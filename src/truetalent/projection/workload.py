"""The trials to expect in an entity's next row: a blend of two exponentially weighted means of its last ones.

One follows a change of role, and the other says what a busy or idle spell returns to. The blend is the one that best
foresaw each row from the entity's earlier ones, and those forecasts' own errors give the spread.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import run_starts
from truetalent.projection.panel import PanelRows, look_like_years
from truetalent.shrinkage.trials import NO_WORKLOAD, Workload, bands_of, busiest_row, coupling_of, dispersion_curve

_HALF_LIVES = (0.5, 1, 2, 3, 5, 8, 16, 64)  # in rows
_LASTING = 16  # the half-life of the longer mean
_BLENDS = (0.0, 0.25, 0.5)  # its share of the forecast
_BALLASTS = (1e-12, 0.1, 0.3, 1.0)  # rows like a newcomer's, that are added to each record
_STAGES = (1, 2, 4, 10)  # rows so far, or so far in the season, at which the errors are measured afresh
_STAGE_BALLAST = 20  # rows with the usual error, that are added to each stage's
_ENOUGH = 40_000  # rows, to choose the half-life on
_GAME_GAP = 14  # days or rounds between an entity's rows, up to which they may be games; months are further apart
_GAME_ROWS = 15  # that the longest log of games has at least; a few numbered periods are not one
_TINY = 1e-12


class WorkloadHistory:
    """Played rows, in order of entity and time, with what is expected of the entity after each."""

    def __init__(self, rows: PanelRows) -> None:
        order = np.lexsort((rows["time"], rows["entity"]))
        self.entity, time, n, y = (rows[name][order] for name in ("entity", "time", "n", "y"))
        self.season = rows["season"][order] if "season" in rows else np.zeros(len(n), np.intp)
        self._times, rank = np.unique(time, return_inverse=True)
        self._keys = self.entity.astype(np.int64) * (len(self._times) + 1) + rank
        self._before, self._in_season = _places(self.entity), _places(self.entity, self.season)
        self._later = np.flatnonzero(self._before > 0)  # the rows that could be foreseen
        self.workload = self._fitted(n, y, time) if n[self._later].any() else NO_WORKLOAD

    def before(self, rows: PanelRows) -> Workload:
        """For coming rows, each from its entity's strictly earlier ones."""
        entity, time = rows["entity"], rows["time"]
        if self.workload is NO_WORKLOAD:
            return NO_WORKLOAD.take(entity)
        keys = entity.astype(np.int64) * (len(self._times) + 1) + np.searchsorted(self._times, time)
        last = np.searchsorted(self._keys, keys) - 1
        seen = (last >= 0) & (self.entity[last] == entity)
        same = rows.get("season", 0) == self.season[last]
        stage = np.digitize((self._in_season[last] + 1) * same, _STAGES)
        workload = self.workload.take(np.where(seen, last, -1))
        return replace(workload, widening=np.where(seen, self._stage_widening[stage], workload.widening))

    def _faded(self, x: Floats, half_life: float) -> Floats:
        """Each row's x plus the entity's earlier ones, faded: a prefix sum, by doubling."""
        total, step = x.astype(np.float64), 1
        while step <= self._before[: len(x)].max() and (kept := 0.5 ** (step / half_life)) > _TINY:
            total[step:] += kept * total[:-step] * (self._before[step : len(x)] >= step)
            step *= 2
        return total

    def _smoothed(self, n: Floats, half_life: float, ballasts: Sequence[float], debut: float) -> list[Floats]:
        total, weight = self._faded(n, half_life), self._faded(np.ones(len(n)), half_life)
        return [(total + ballast * debut) / (weight + ballast) for ballast in ballasts]

    def _tuned(self, n: Floats, debut: float) -> tuple[float, float, float]:
        """The half-life, ballast and blend with the least chi-squared distance, in which small entities count too."""
        later, losses = self._later[:_ENOUGH], {}
        actual, lasting = n[later], self._smoothed(n[: later[-1]], _LASTING, _BALLASTS, debut)
        for half_life in _HALF_LIVES:
            means = self._smoothed(n[: later[-1]], half_life, _BALLASTS, debut)
            for ballast, short, long in zip(_BALLASTS, means, lasting, strict=True):
                for blend in _BLENDS:
                    mean = (short + blend * (long - short))[later - 1]
                    losses[half_life, ballast, blend] = ((actual - mean) ** 2 / (actual + mean)).sum()
        return min(losses, key=losses.__getitem__)

    def _are_games(self, time: Floats) -> bool:
        gap = np.median(time[self._later] - time[self._later - 1])
        return bool(gap <= _GAME_GAP and self._before.max() + 1 >= _GAME_ROWS) and not look_like_years(time)

    def _fitted(self, n: Floats, y: Floats, time: Floats) -> Workload:
        """`usual` is by row, and is for the entity's next."""
        later, debuts = self._later, n[self._before == 0]
        actual, debut = n[later], float(debuts.mean()) + _TINY
        half_life, ballast, blend = self._tuned(n, debut)
        short, long = (self._smoothed(n, own, [ballast], debut)[0] for own in (half_life, _LASTING))
        smoothed = short + blend * (long - short)
        settled = self._before[later] >= _STAGES[-1]  # short records would crowd the outer bands with wild forecasts
        settled |= settled.mean() < 0.5
        usual = _recalibrated(smoothed, smoothed[later - 1][settled], actual[settled])
        forecast = usual[later - 1]
        surprise = actual - forecast
        whole = not (n % 1).any()
        levels, dispersions = dispersion_curve(forecast[settled], surprise[settled] ** 2, 1.0, whole)

        league = y.sum() / n.sum()
        rate = ((self._faded(y, 4 * half_life) + league * usual) / (self._faded(n, 4 * half_life) + usual))[later - 1]
        products = surprise / (rate * forecast + y.mean() + _TINY)
        excess = products * (y[later] - rate * actual)
        sums = (np.bincount(self.entity[later], x).astype(np.float64) for x in (excess, products * rate * surprise))
        usual, widening = np.append(usual, debuts.mean()), np.ones(len(n) + 1)
        most = min(float(n.max()), busiest_row(levels, dispersions))
        workload = Workload(
            usual, widening, levels, dispersions, most, coupling_of(*sums), whole or self._are_games(time)
        )

        stage, size = np.digitize(self._in_season[later], _STAGES), len(_STAGES) + 1
        errors = np.bincount(stage, surprise**2 / (workload.variance_at(forecast) + _TINY), size)
        self._stage_widening = (errors + _STAGE_BALLAST) / (np.bincount(stage, minlength=size) + _STAGE_BALLAST)
        widening[-1] = debuts.var() / (workload.variance_at(usual[-1:])[0] + _TINY)
        return workload


def _places(*keys: Ints) -> Ints:
    """How many rows come before each one in its run of equal keys."""
    starts, count = run_starts(*keys), len(keys[0])
    return np.arange(count) - np.repeat(starts, np.diff(starts, append=count))


def _recalibrated(smoothed: Floats, forecast: Floats, actual: Floats) -> Floats:
    """Along the line that joins each band's mean forecast to its mean outcome, which regresses them to the mean."""
    band = bands_of(forecast)
    said, happened = (np.bincount(band, x) / np.bincount(band) for x in (forecast, actual))
    lowest = (actual - forecast)[forecast <= said[0] / 10]
    floor = np.clip(lowest.mean(), 0, happened[0]) if len(lowest) else 0.0
    inside = np.interp(smoothed, np.append(0, said), np.append(floor, happened))
    return np.asarray(np.maximum(inside * np.maximum(smoothed / said[-1], 1), _TINY))
