"""A panel's time scales (step, period, pace of ageing), and each entity's season and age at a later time."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import run_starts
from truetalent.projection.panel import YEAR, Panel, PanelRows, look_like_years, time_ranges

_PERIODS_A_CAREER = 4  # where nothing else says how long a season is


def step_of(panel: Panel) -> float:
    """From one time to the next."""
    if panel.dated:
        return 1.0
    times = np.unique(panel.rows["time"])
    gaps = np.diff(times)
    if not len(gaps):
        return 1.0
    return float(np.gcd.reduce(gaps.astype(np.int64)) if (gaps % 1 == 0).all() else np.median(gaps))


def time_scales(panel: Panel, rows: PanelRows) -> dict[str, float]:
    """The step, the period (a season or a year) and the pace of ageing. `rows` are the panel's, in order."""
    entity, time = rows["entity"], rows["time"]
    firsts, lasts = _careers(entity)
    scales, span = {"step": step_of(panel)}, float(np.ptp(time))
    starts = np.sort(time_ranges(rows["season"], time)[0]) if "season" in rows else np.zeros(0)
    starts = np.unique(starts[np.isfinite(starts)])
    pace = 0.0
    if "age" in rows:
        pace, scales["age_by_season"] = _ageing(rows)
    if len(starts) > 1:
        period = float(np.median(np.diff(starts)))
    elif panel.dated:
        period = YEAR if span >= YEAR else span / 2
    elif look_like_years(time):
        period = 1.0
    else:
        careers = float(np.average(time[lasts] - time[firsts], weights=lasts - firsts + 1))
        period = min(1 / pace, span) if pace else careers / _PERIODS_A_CAREER
    scales["period"] = max(period, scales["step"])
    if "age" in rows:
        scales["age_pace"] = pace or (1 / YEAR if panel.dated else float(period == 1))
    return scales


def _careers(entity: Ints) -> tuple[Ints, Ints]:
    """Each entity's first and last row."""
    firsts = run_starts(entity)
    return firsts, np.append(firsts[1:], len(entity)) - 1


def _ageing(rows: PanelRows) -> tuple[float, float]:
    """The age gained in a unit of time; and 1 if age changes only between seasons, or else 0."""
    entity, age, season, clock = rows["entity"], rows["age"], rows.get("season"), rows["time"]
    yearly = season is not None and len(run_starts(entity, season, age)) == len(run_starts(entity, season))
    if yearly:
        clock = time_ranges(rows["season"], clock)[0][season]
    firsts, lasts = _careers(entity)
    passed, gained = ((x[lasts] - x[firsts]).sum() for x in (clock, age))
    return max(float(gained / passed), 0.0) if passed else 0.0, float(yearly)


class Calendar:
    """Makes the rows with which to ask about entities at any time. `panel` holds only what has been played."""

    def __init__(self, panel: Panel, params: Mapping[str, float]) -> None:
        rows, time = panel.rows, panel.rows["time"]
        self.first, self.last = time_ranges(rows["entity"], time)
        ends = (time == self.first[rows["entity"]]) | (time == self.last[rows["entity"]])
        if "season" in rows:
            self._starts, self._ends = time_ranges(rows["season"], time)
            ends |= (time == self._starts[rows["season"]]) | (time == self._ends[rows["season"]])
        self.panel, self.params = panel.take(ends), params  # only the ends of careers and seasons matter here
        self.rows = self.panel.rows

    def _row_at(self, times: Floats) -> Ints:
        """For each entity code, a row at its own one of these times, or -1."""
        places = np.full(len(times), -1)
        rows = np.flatnonzero(self.rows["time"] == times[self.rows["entity"]])
        places[self.rows["entity"][rows]] = rows
        return places

    @cached_property
    def _latest(self) -> Ints:
        return np.append(self._row_at(self.last), -1)

    @cached_property
    def _debuts(self) -> Ints:
        """Newcomers' first rows, or everyone's where nobody came after the opening."""
        late = np.isfinite(self.first) & (self.first >= self.first.min() + self.params["period"] / 2)
        return np.compress(late if late.any() else np.isfinite(self.first), self._row_at(self.first))

    def _seasons(self, time: Floats) -> tuple[Ints, Floats]:
        """Each time's season, and when that began. A season yields to the next halfway through the break."""
        codes = np.flatnonzero(np.isfinite(self._starts))
        codes = codes[np.argsort(self._starts[codes])]
        starts, ends = self._starts[codes], self._ends[codes]
        spacing = self.params["period"] if len(codes) > 1 else YEAR if self.panel.dated else np.inf
        length = (ends - starts).max()
        turn = starts[-1] + (length + spacing) / 2
        if ends[-1] > starts[-1]:  # just after the last time is still in its season
            turn = max(turn, ends[-1] + 1.5 * self.params["step"])
        own = np.searchsorted((ends[:-1] + starts[1:]) / 2, time)
        ahead = time >= turn
        if not ahead.any():
            return codes[own], starts[own]
        began = starts[-1] + spacing * (1 + (time - turn) // spacing)
        return np.where(ahead, len(self.panel.levels["season"]), codes[own]), np.where(ahead, began, starts[own])

    def query_rows(self, entity: Ints, time: Floats | float) -> dict[str, NDArray[Any]]:
        """Rows with no result, each with its entity's latest terms. An unseen entity is an average newcomer."""
        rows, time = self.rows, np.broadcast_to(time, len(entity)).astype(np.float64)
        latest = self._latest[np.minimum(entity, len(self._latest) - 1)]
        seen, none = latest >= 0, np.zeros(len(entity))
        asked: dict[str, NDArray[Any]] = {"entity": entity, "time": time, "y": none, "n": none, "played": none}
        passed = time - rows["time"][latest]
        if "season" in rows:
            asked["season"], began = self._seasons(time)
            if self.params.get("age_by_season"):
                passed = began - self._starts[rows["season"][latest]]
        for name in rows.keys() - asked.keys():
            own = rows[name][latest]
            if name == "age":
                years = passed * self.params["age_pace"]
                own = own + (np.round(years) if self.params["age_by_season"] else years)
            newcomer = -1 if name in self.panel.levels or seen.all() else rows[name][self._debuts].mean()
            asked[name] = np.where(seen, own, newcomer)
        return asked
