"""Have every method forecast every split, of one statistic or of several. A whole line is fitted once for all."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Ints
from truetalent.errors import DataError
from truetalent.evaluate.folds import Fold, Folds
from truetalent.evaluate.jobs import ForecastJob, run_jobs
from truetalent.evaluate.schedule import Schedule
from truetalent.evaluate.scoring import Forecast
from truetalent.evaluate.user_models import UserModel
from truetalent.progress import task
from truetalent.projection.fitting import ShortHistoryError
from truetalent.projection.panel import Panel

ALONE = "alone"  # among several statistics, the method that projects each by itself
_TOGETHER = {"project": "decay", "decay": "decay", "drift": "drift"}

_Key = tuple[tuple[str, ...], str, int]  # the statistics that a job forecasts, its method's name and its split


class Contest(NamedTuple):
    """One statistic's splits."""

    cuts: Schedule
    folds: Folds
    played: dict[int, Fold]  # by place among the schedule's splits

    @classmethod
    def of(cls, cuts: Schedule, folds: Folds, stat: str) -> "Contest":
        played = {i: this for i, cut in enumerate(cuts.splits) if (this := folds.fold(cut))}
        if not played:
            least = folds.min_trials
            raise DataError(
                f"No entity has {cuts.rows.counted.columns[1]}{stat and f' of {stat}'} on both sides of a split"
                + (f", with at least {least:g} before it. Lower `min_trials`." if least else ". Check `entity`.")
            )
        return cls(cuts, folds, played)


def run_contests(
    contests: Mapping[str, Contest],
    methods: Mapping[str, object],
    models: Mapping[str, UserModel],
    executor: Executor | None,
) -> dict[str, dict[tuple[str, int], Forecast | str]]:
    """By statistic, each method's forecast of each split, or why there is none. A lone statistic is called ""."""
    keys: list[_Key] = []
    for i in sorted({i for contest in contests.values() for i in contest.played}):
        stats = tuple(stat for stat, contest in contests.items() if i in contest.played)
        for name, method in methods.items():
            keys += [(stats, name, i)] if method in _TOGETHER else [((stat,), name, i) for stat in stats]

    def jobs() -> Iterator[tuple[_Key, ForecastJob]]:
        for key in keys:
            stats, name, i = key
            _, folds, played = contests[stats[0]]
            method = str(methods[name])
            if name in models:
                yield key, models[name].job(folds, played[i])
            elif "" in contests or method not in _TOGETHER:
                yield key, folds.job("project" if method == ALONE else method, played[i])
            else:
                _, at, toward = folds.before(played[i].split)
                panels = {stat: one.folds.before(played[i].split)[0] for stat, one in contests.items()}
                panels = {stat: panel for stat, panel in panels.items() if panel.rows["n"].any()}
                entities = {stat: contests[stat].played[i].entities for stat in stats}
                yield key, partial(_project_lines, panels, _TOGETHER[method], at, entities, toward == "mean")

    forecasts: dict[str, dict[tuple[str, int], Forecast | str]] = {stat: {} for stat in contests}
    with task("Backtesting", len(keys)) as advance:
        for (stats, name, i), outcome in run_jobs(jobs(), executor):
            ends = np.cumsum([0, *(len(contests[stat].played[i].entities) for stat in stats)])
            for stat, start, end in zip(stats, ends, ends[1:], strict=False):
                forecasts[stat][name, i] = _part(outcome, slice(start, end)) if len(stats) > 1 else outcome
            advance()
    return forecasts


def _part(forecast: Forecast | str, rows: slice) -> Forecast | str:
    if isinstance(forecast, str):
        return forecast
    return Forecast.about(*(x[rows] for x in forecast[:4]))._replace(notes=forecast.notes, tail=forecast.tail[rows])


def _project_lines(
    panels: Mapping[str, Panel], method: str, at: float, entities: Mapping[str, Ints], to_mean: bool
) -> Forecast:
    """Every statistic's forecasts, end to end."""
    from truetalent.projection.lines.fitting import fit_lines

    try:
        run, notes = fit_lines(panels, method, at, {}, "mean" if to_mean else None)
    except ShortHistoryError as error:
        raise DataError(error.cause.format("the split")) from None
    everyone = np.unique(np.concatenate(list(entities.values())))
    rates = run.joint(run.estimates(run.read(everyone)), everyone).rates
    parts = (Forecast.of(rates[stat].take(np.searchsorted(everyone, own))) for stat, own in entities.items())
    return Forecast.joined(parts)._replace(notes=tuple(notes))
