"""Turn the user's `split`, `time` and `season` into rows in order of time, and named splits of them."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, listed, nearest, unknown
from truetalent.evaluate.splits import Split, Splitter, check_count
from truetalent.io.cells.labels import label_text, match_labels, row_codes
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.requests.rows import Rows
from truetalent.projection.panel import look_like_years, time_ranges
from truetalent.projection.reader import check_times_near, time_of, times_as_given

WAYS = ("half", "season", "walk")
CLOCK = "the time"  # the key, among the rows' numbers, of a time that runs on from season to season


@dataclass(frozen=True)
class Schedule:
    way: str  # one of WAYS, or "time"
    rows: Rows  # in order of time
    seasons: Ints  # of those rows
    splits: list[Split]
    names: pl.Series  # of the splits: the season, or the first time that is predicted
    notes: list[str]

    def has_history(self, split: Split) -> bool:
        """Whether there is more than one time before it."""
        times = self.rows.numbers[CLOCK]
        cut = split.cut(times)
        return bool(cut and times[0] < times[cut - 1])


def schedule(rows: Rows, time: str | None, season: str | None, split: Any, steps: int, since: Any) -> Schedule:
    """The options are those of `backtest`."""
    dated = time in rows.dates
    if time is not None or rows.labels[str(season)].dtype.is_numeric():
        given = rows.numbers[time] if time else rows.labels[str(season)].to_numpy().astype(np.float64)
        check_times_near(rows, np.arange(len(given)), given, dated, None, "")
    seasons = row_codes([rows.labels[season]] if season else [], len(rows.n))
    times, restarts = _clock(rows, time, season, seasons)
    order = np.argsort(times, kind="stable")
    places = np.argsort(np.argsort(time_ranges(seasons, times)[0], kind="stable"))
    rows = rows.take(order)
    times = rows.numbers[time] if time and not restarts else times[order]
    rows = replace(rows, numbers=rows.numbers | {CLOCK: times}, dates=rows.dates | ({CLOCK} if dated else set()))
    splitter = Splitter(times, places[seasons[order]])
    check_count(len(places))
    if splitter.times[0] == splitter.times[-1]:
        raise DataError(f"Every row has the same {time or season}, so there is nothing later to predict.")

    way = _default(splitter, season, dated) if split is None else split if split in WAYS else "time"
    splitter = _suited(splitter, way, season, dated)
    notes = []
    if restarts:
        notes.append(f"{time} starts again in each {season}, so those were taken in order of their numbers.")
    own = not restarts and (time is not None or rows.labels[str(season)].dtype.is_numeric())
    if way == "time":
        splits = splitter.at(_time("split", split, rows, season, own))
        if beyond := np.count_nonzero(splitter.seasons > splitter.seasons[splits[0].test[0]]):
            notes.append(f"Only the {season} in which the split falls is predicted, not the {beyond:,} rows after it.")
    elif way == "walk":
        splits = splitter.walk(steps)
    else:
        splits = splitter.halves() if way == "half" else splitter.next_seasons()
    if not splits:
        raise DataError(f'There is only one {season}, so there is no next one to predict. Use split="half".')
    if since is not None:
        start = _time("since", since, rows, season, own)
        if not (splits := [cut for cut in splits if splitter.times[cut.test[0]] >= start]):
            raise DataError(f"No split falls on or after {since}. Give an earlier `since`.")
    names = _names(rows.take(np.array([cut.test[0] for cut in splits])), way, time, season)
    return Schedule(way, rows, splitter.seasons, splits, names, notes)


def _clock(rows: Rows, time: str | None, season: str | None, seasons: Ints) -> tuple[Floats, bool]:
    """Each row's time, and whether the user's starts again each season, as a week's number does."""
    if time is None:
        labels = rows.labels[str(season)]
        return (labels.to_numpy() if labels.dtype.is_numeric() else _turns(labels, seasons)).astype(np.float64), False
    times = rows.numbers[time]
    starts, ends = time_ranges(seasons, times)
    order = np.argsort(starts)
    overlaps = starts[order][1:] < np.maximum.accumulate(ends[order])[:-1]
    if time in rows.dates or 2 * overlaps.sum() <= len(overlaps):
        return times, False
    return times + _turns(rows.labels[str(season)], seasons) * 2 * (np.ptp(times) + 1), True


def _turns(labels: pl.Series, seasons: Ints) -> Ints:
    """Each row's season in order of time, from its name alone. Alphabetical order would put S10 before S2."""
    if not is_text_column(labels):
        return seasons
    names = labels.gather(np.unique(seasons, return_index=True)[1]).cast(pl.String).to_list()
    numbers = [sorted(re.findall("[0-9]+", name), key=lambda digits: len(digits) != 4) for name in names]
    keys = [tuple(map(int, parts)) for parts in numbers]
    leading = sorted(key[0] for key in keys if key)
    two_centuries = len(leading) > 1 and leading[-1] < 100 and np.diff(leading).max() > 50  # 99, then 00
    if len({re.sub("[0-9]+", "0", name) for name in names}) > 1 or two_centuries:
        raise DataError(
            f"The names in {labels.name} ({listed(names, most=4)}) do not show which came first. Give a `time` that "
            "runs on from one to the next, such as a date."
        )
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[seasons]


def _default(splitter: Splitter, season: str | None, dated: bool) -> str:
    """By season for season lines, and otherwise by halves."""
    times = splitter.times
    years = not dated and look_like_years(times) and not (times % 1).any()
    return "season" if (not splitter.divisible if season else years) else "half"


def _suited(splitter: Splitter, way: str, season: str | None, dated: bool) -> Splitter:
    """Season lines are a season a time for split="season", and one long season for a walk."""
    if way == "season" and not season:
        if dated:
            raise DataError('split="season" needs `season`, since the times are dates.')
        times, seasons = np.unique(splitter.times, return_inverse=True)
        check_count(len(times))
        return Splitter(splitter.times, seasons)
    if way == "half" and not splitter.divisible:
        raise DataError(f'No {season} has more than one time, so it has no halves. Use split="season".')
    if way == "walk" and not splitter.divisible:
        return Splitter(splitter.times, np.zeros_like(splitter.seasons))
    return splitter


def _time(option: str, given: Any, rows: Rows, season: str | None, own: bool) -> float:
    """A time, or the start of the season of that name. `own` is whether the rows' times are the user's."""
    times, dated = rows.numbers[CLOCK], CLOCK in rows.dates
    ways = WAYS if option == "split" else ()
    if season and (dated or not own):
        if (first := int(match_labels([str(given)], rows.labels[season])[0])) >= 0:
            return _inside(option, given, float(times[first]), rows)
        if not own:
            choices = [*ways, *label_text(rows.labels[season].unique(maintain_order=True))]
            raise DataError(f"{unknown(option, str(given), choices)} Other times need a `time` that runs on.")
    try:
        at = time_of(given, dated, times)
    except DataError:
        close = "".join(f" Did you mean {way!r}?" for way in nearest(str(given), ways)[:1])
        wanted = [*map(repr, ways), "a date such as 2019-01-15" if dated else "a number, as the times are"]
        raise Error(f"{option} is {given!r}. Give {listed(wanted, 'or')}.{close}") from None
    return _inside(option, given, at, rows)


def _inside(option: str, given: Any, at: float, rows: Rows) -> float:
    times = rows.numbers[CLOCK]
    if at > times[-1] or (option == "split" and at <= times[0]):
        first, last = times_as_given(times[[0, -1]], CLOCK in rows.dates)
        raise DataError(f"{option} is {given}, but the times run from {first} to {last}. It needs rows on both sides.")
    return at


def _names(firsts: Rows, way: str, time: str | None, season: str | None) -> pl.Series:
    """From each split's first tested row."""
    if season and (way in ("half", "season") or time is None):
        return firsts.labels[season]
    names = times_as_given(firsts.numbers[str(time)], time in firsts.dates)
    if season and not names.is_unique().all():
        return label_text(firsts.labels[season]) + ", " + label_text(names)
    return names
