"""Tom Tango's Marcel: three seasons weighted 5/4/3, a fixed ballast, and a fixed age factor."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.graph import ZERO, Node
from truetalent.numerics.codes import positions_in
from truetalent.projection.filtering import FormulaEvaluator
from truetalent.projection.formulas import column, parameter
from truetalent.projection.panel import PanelRows, join_rows, time_ranges
from truetalent.projection.specification import estimate_formulas

WEIGHTS = (5, 4, 3)
RECIPE = {"ballast": 1200.0, "peak_age": 29.0, "growth": 0.006, "decline": 0.003}
_MIN_AGE_FACTOR = 0.1  # so that no age gives a negative rate


def marcel_formulas(family: ConjugateFamily) -> dict[str, Node]:
    """The recipe gives no interval. This is the ballast model's, in trials of the latest season."""
    talent, tried = column("talent"), column("tried")
    weighted = tried + parameter("ballast")
    size = weighted / WEIGHTS[0] + family.size_offset
    return {"context": ZERO, "par": ZERO, "untried": ZERO} | estimate_formulas(family, talent, size, tried / weighted)


def age_factor(age: Floats, params: Mapping[str, float], lower_is_better: bool) -> Floats:
    """One year's change, as a multiplier. It goes no further than a year beyond the ages that were seen."""
    short = params["peak_age"] - np.clip(age, params.get("age_low", -np.inf), params.get("age_high", np.inf))
    factor = np.maximum(1 + short * np.where(short > 0, params["growth"], params["decline"]), _MIN_AGE_FACTOR)
    return 1 / factor if lower_is_better else factor


@dataclass(frozen=True, eq=False)
class Marcel:
    """Only earlier seasons count; with none, there is no estimate. Without a season, each whole time is one."""

    columns: ClassVar[tuple[str, ...]] = ("talent", "tried", "league")
    lower_is_better: bool
    seen: PanelRows = field(default_factory=dict)

    def advance(self, evaluator: FormulaEvaluator) -> tuple[tuple[Floats, ...], "Marcel"]:
        family, params, rows = evaluator.family, evaluator.params, evaluator.rows
        seen = join_rows(self.seen, rows) or rows
        y, n, due, rates, weights = np.zeros((5, len(rows["time"])))
        for weight, (made, tried, league) in zip(WEIGHTS, _seasons_before(rows, seen, params), strict=True):
            y += weight * made
            n += weight * tried
            due += weight * tried * np.nan_to_num(league)
            rates += weight * np.nan_to_num(league)
            weights += weight * np.isfinite(league)
        with np.errstate(all="ignore"):
            baseline = rates / weights
            faced = np.where(n > 0, due / n, baseline)
            talent = (y + params["ballast"] * faced) / (n + params["ballast"])
            factor = age_factor(rows["age"], params, self.lower_is_better) if "age" in rows else 1.0
            if not family.additive:
                talent = np.where(faced > 0, talent / faced, 1) * baseline * factor
                edge = 0.5 / (n + params["ballast"] + 1)  # half an event, so that no rate is certain to be 0 or 1
                talent = np.where(talent <= 0, edge, np.where(talent >= family.high, 1 - edge, talent))
            else:  # a value may be zero or negative, so ratios become differences
                talent += baseline - faced
                talent += np.abs(talent) * (factor - 1)
        return (talent, n, baseline), replace(self, seen=seen)


def playing_time(rows: PanelRows, played: PanelRows, params: Mapping[str, float]) -> Floats:
    """The recipe's forecast of trials for these rows, from those that have been played."""
    (_, last, _), (_, before, _), _ = _seasons_before(rows, join_rows(played, rows), params)
    return 0.5 * last + 0.1 * before + 200


def _season_numbers(rows: PanelRows, params: Mapping[str, float]) -> Ints:
    """In order, with room left for any that were not played."""
    if "season" not in rows:
        return np.ceil(rows["time"] / params["step"] - 1e-9).astype(np.intp)
    starts, places = np.unique(time_ranges(rows["season"], rows["time"])[0][rows["season"]], return_inverse=True)
    strides = np.maximum(np.round(np.diff(starts, prepend=starts[0]) / params["period"]), 1)
    return np.cumsum(strides).astype(np.intp)[places]


def _seasons_before(
    rows: PanelRows, seen: PanelRows, params: Mapping[str, float]
) -> list[tuple[Floats, Floats, Floats]]:
    """For one, two and three seasons before each row's: its entity's y and n, and the league's rate or NaN.

    `seen` is all the rows, and ends with these.
    """
    numbers = _season_numbers(seen, params)
    years, year = np.unique(numbers, return_inverse=True)
    keys, line = np.unique(seen["entity"] * len(years) + year, return_inverse=True)
    y, n = (np.append(np.bincount(line, seen[name]), 0) for name in ("y", "n"))
    with np.errstate(invalid="ignore"):
        league = np.append(np.bincount(year, seen["y"]) / np.bincount(year, seen["n"]), np.nan)
    # Far ahead, the last three seasons that were played stand in for the three before.
    target = np.minimum(numbers[-len(rows["time"]) :], numbers[seen["n"] > 0].max(initial=-(2**40)) + 1)
    seasons = []
    for back in range(1, len(WEIGHTS) + 1):
        then = positions_in(years, target - back)
        own = np.where(then < 0, -1, positions_in(keys, rows["entity"] * len(years) + then))
        seasons.append((y[own], n[own], league[then]))
    return seasons
