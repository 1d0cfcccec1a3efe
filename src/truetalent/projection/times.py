"""Find times that cannot be right: one far from all the others, or games that are given twice."""

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.model.past import matching_rows
from truetalent.numerics.codes import number_rows
from truetalent.projection.panel import YEAR, PanelRows, look_like_years

# A gap cuts off what lies beyond it if it is so many times as long as any that is nearer the middle of the rows,
_TIMES_AS_LONG = 3
# and passes a length: in years, or else in spans of those nearer times. Typing errors are few, so many rows need more.
_YEARS, _SPANS = (3, 50), (3, 100)  # for few rows, and for many
_FEW = 0.01  # of all the rows
_SAME = 0.9  # of the days that have rows both with and without a clock time: if so many agree, those are repeats
# A time with so many pairs of equal rows, of so many different records, and no other rows, is not so by chance.
_PAIRS, _RECORDS = 20, 5


def far_times(times: Floats, dated: bool, at: float | None) -> Bools:
    """The rows that a very long gap cuts off from most. An `at` soon after such a time vouches for it."""
    distinct, counts = np.unique(times, return_counts=True)
    first, last = np.searchsorted(np.cumsum(counts), [0.25 * len(times), 0.75 * len(times)])
    year = YEAR if dated else float(look_like_years(distinct[[first, last]]))
    latest = distinct[_last_near(distinct, counts, first, last, year, dated)]
    end = len(distinct) - 1
    earliest = distinct[end - _last_near(-distinct[::-1], counts[::-1], end - last, end - first, year, dated)]
    if at is not None and at - _YEARS[0] * (year or latest - earliest) <= distinct[-1] < at:
        latest = np.inf
    return np.asarray((times < earliest) | (times > latest))


def _last_near(times: Floats, counts: Ints, first: int, last: int, year: float, dated: bool) -> int:
    """The last of these rising times that is not cut off from those between `first` and `last`."""
    gaps = np.diff(times)
    longest = np.maximum.accumulate(np.r_[0, np.where(np.arange(len(gaps)) >= first, gaps, 0)])[:-1]
    beyond = counts.sum() - np.cumsum(counts)[:-1]
    one_day = dated & (times[-1] - times[1:] < 1)
    few = (beyond < np.median(counts) / 2) | (beyond <= _FEW * counts.sum()) | one_day
    unit, lengths = (year, _YEARS) if year else (times[:-1] - times[0], _SPANS)
    cuts = (gaps > _TIMES_AS_LONG * longest) & (gaps > unit * np.where(few, *lengths)) & (unit > 0)
    return int(np.flatnonzero(np.append(cuts[last:], True))[0] + last)


def same_games(old: PanelRows, new: PanelRows, dated: bool) -> tuple[Ints, Ints]:
    """The old rows that a new one repeats, and the first such new row for each.

    They have the same entity and time, or the same day where one of them has no clock time.
    """
    found = [matching_rows((old["time"], old["entity"]), (new["time"], new["entity"]))]
    if dated and (near := np.flatnonzero(old["time"] >= np.floor(new["time"].min()) - 1)).size:
        others = np.delete(np.arange(len(new["time"])), _repeating(old, new, found[0][0]))
        plain_old, plain_new = _plain_dates(old["time"][near]), _plain_dates(new["time"])[others]
        for olds, news in ((near[plain_old], others), (near, others[plain_new])):
            if len(olds) and len(news):
                days = ((np.floor(rows["time"][own]), rows["entity"][own]) for rows, own in ((old, olds), (new, news)))
                repeated, partners = matching_rows(*days)
                found.append((olds[repeated], news[partners]))
    repeated, partners = map(np.concatenate, zip(*found, strict=True))
    repeated, firsts = np.unique(repeated, return_index=True)
    return repeated, partners[firsts]


def _repeating(old: PanelRows, new: PanelRows, repeated: Ints) -> Ints:
    """All the new rows that have the entity and time of one of these old ones."""
    if not len(repeated):
        return repeated
    return matching_rows((new["time"], new["entity"]), (old["time"][repeated], old["entity"][repeated]))[0]


def _plain_dates(times: Floats) -> Bools:
    """Midnight is a clock time too, where others of that day or the day before have one."""
    timed = np.floor(times[times % 1 != 0])
    return np.asarray((times % 1 == 0) & ~np.isin(times, np.r_[timed, timed + 1]))


def given_twice(rows: PanelRows) -> Ints:
    """The later row of each pair, at the times whose rows are all there exactly twice."""
    if not len(rows["time"]) or _repeats(rows) < _PAIRS:
        return np.zeros(0, np.intp)
    same, firsts = number_rows(*(rows[name] for name in ("entity", "time", "y", "n")))
    time, _ = number_rows(rows["time"])
    records = number_rows(time[firsts], rows["y"][firsts], rows["n"][firsts])[1]
    doubled = np.bincount(time[firsts], np.bincount(same) != 2) == 0
    doubled &= (np.bincount(time[firsts]) >= _PAIRS) & (np.bincount(time[firsts[records]]) >= _RECORDS)
    pairs = np.flatnonzero(doubled[time])
    earlier, later = pairs[np.argsort(same[pairs], kind="stable")].reshape(-1, 2).T
    alike = all(np.array_equal(column[earlier], column[later]) for column in rows.values())
    return np.sort(later) if alike else np.zeros(0, np.intp)


def _repeats(rows: PanelRows) -> int:
    """How many rows have the entity and time of an earlier one."""
    time, distinct = number_rows(rows["time"])
    time += rows["entity"] * len(distinct)
    time.sort()
    return int(np.count_nonzero(time[1:] == time[:-1]))


def repeats_with_clock(rows: PanelRows) -> Ints:
    """In one table of dates, the rows with a clock time whose entity has the same record on that day without one.

    Rows at midnight may agree with the rest of their day by chance, most of all in the commonest record. So the
    others must nearly all agree.
    """
    timed = rows["time"] % 1 != 0
    if timed.all() or not timed.any():
        return np.zeros(0, np.intp)
    day, _ = number_rows(rows["entity"], np.floor(rows["time"]))
    y, n = (np.array([np.bincount(day, rows[name] * side) for side in (timed, ~timed)]) for name in ("y", "n"))
    record, firsts = number_rows(rows["y"], rows["n"])
    commonest = firsts[np.bincount(record).argmax()]
    telling = (n > 0).all(axis=0) & ((y != rows["y"][commonest]) | (n != rows["n"][commonest])).any(axis=0)
    same = (n > 0).all(axis=0) & np.isclose(*y) & np.isclose(*n)
    if not telling.any() or same[telling].mean() < _SAME:
        return np.zeros(0, np.intp)
    return np.flatnonzero(same[day] & timed)
