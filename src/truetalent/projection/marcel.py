"""Tom Tango's Marcel: three seasons weighted 5/4/3, a fixed ballast, and a fixed age factor."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.projection.filtering import PanelRows, TalentEstimates
from truetalent.projection.panel import time_ranges
from truetalent.shrinkage.conjugate import ConjugateFamily

WEIGHTS = (5, 4, 3)
RECIPE = {"ballast": 1200.0, "peak_age": 29.0, "growth": 0.006, "decline": 0.003}


def age_factor(age: Floats, params: Mapping[str, float], lower_is_better: bool) -> Floats:
    short = params["peak_age"] - age
    factor = np.maximum(1 + short * np.where(short > 0, params["growth"], params["decline"]), 0.1)
    return 1 / factor if lower_is_better else factor


@dataclass(frozen=True, eq=False)
class Marcel:
    """Only earlier seasons count; with none, there is no estimate. Without a season, each whole time is one."""

    family: ConjugateFamily
    params: Mapping[str, float]
    lower_is_better: bool
    seen: PanelRows = field(default_factory=dict)

    def absorb(self, rows: PanelRows) -> tuple[TalentEstimates, "Marcel"]:
        return self.read(rows), replace(self, seen=self._with(rows))

    def _with(self, rows: PanelRows) -> PanelRows:
        return {name: np.concatenate([old, rows[name]]) for name, old in self.seen.items()} or rows

    def _years(self, rows: PanelRows) -> Ints:
        """Seasons numbered in order, with room left for any that were not played."""
        if "season" not in rows:
            return np.ceil(rows["time"] / self.params["step"] - 1e-9).astype(np.intp)
        starts = time_ranges(rows["season"], rows["time"])[0][rows["season"]]
        starts, places = np.unique(starts, return_inverse=True)
        strides = np.maximum(np.round(np.diff(starts, prepend=starts[0]) / self.params["period"]), 1)
        return np.cumsum(strides).astype(np.intp)[places]

    def _seasons(self, rows: PanelRows) -> list[tuple[Floats, Floats, Floats]]:
        """For one, two and three seasons before each row's: its entity's y and n, and the league's rate or NaN."""
        seen = self._with(rows)
        numbers = self._years(seen)
        years, year = np.unique(numbers, return_inverse=True)
        keys, line = np.unique(seen["entity"] * len(years) + year, return_inverse=True)
        y, n = (np.append(np.bincount(line, seen[name]), 0) for name in ("y", "n"))
        with np.errstate(invalid="ignore"):
            league = np.append(np.bincount(year, seen["y"]) / np.bincount(year, seen["n"]), np.nan)
        # Far ahead, the last three seasons that were played stand in for the three before.
        target = np.minimum(numbers[-len(rows["time"]) :], numbers[seen["n"] > 0].max(initial=-(2**40)) + 1)
        found = []
        for back in range(1, len(WEIGHTS) + 1):
            then = _find(years, target - back)
            own = np.where(then < 0, -1, _find(keys, rows["entity"] * len(years) + then))
            found.append((y[own], n[own], league[then]))
        return found

    def read(self, rows: PanelRows) -> TalentEstimates:
        return self.filter_rows(rows).calibrated(self.family, self.params)

    def filter_rows(self, rows: PanelRows) -> TalentEstimates:
        family, ballast = self.family, self.params["ballast"]
        y, n, due, rates, weights = np.zeros((5, len(rows["time"])))
        for weight, (made, tried, league) in zip(WEIGHTS, self._seasons(rows), strict=True):
            y += weight * made
            n += weight * tried
            due += weight * tried * np.nan_to_num(league)
            rates += weight * np.nan_to_num(league)
            weights += weight * np.isfinite(league)
        with np.errstate(all="ignore"):
            baseline = rates / weights
            faced = np.where(n > 0, due / n, baseline)
            talent = (y + ballast * faced) / (n + ballast)
            factor = age_factor(rows["age"], self.params, self.lower_is_better) if "age" in rows else 1.0
            if family.name == "normal":  # a value may be zero or negative, so ratios become differences
                talent += baseline - faced
                talent += np.abs(talent) * (factor - 1)
            else:
                talent = np.where(faced > 0, talent / faced, 1) * baseline * factor
                edge = 0.5 / (n + ballast + 1)  # half an event, so that no rate is certain to be 0 or 1
                talent = np.where(talent <= 0, edge, np.where(talent >= family.high, 1 - edge, talent))
        # The recipe gives no interval. This is the ballast model's, in trials of the latest season.
        variance = self.params["noise"] * family.variance(talent) / ((n + ballast) / WEIGHTS[0] + family.size_offset)
        return TalentEstimates(talent, variance, n / (n + ballast), np.zeros(len(n)), baseline)

    def playing_time(self, rows: PanelRows) -> Floats:
        (_, last, _), (_, before, _), _ = self._seasons(rows)
        return 0.5 * last + 0.1 * before + 200


def _find(keys: Ints, wanted: Ints) -> Ints:
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)
