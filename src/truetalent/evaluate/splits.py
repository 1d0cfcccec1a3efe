"""Forward splits in time: halves of seasons, next seasons, or a rolling origin. Results never decide a split."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError

MAX_SPLITS = 10_000


class Split(NamedTuple):
    """Rows are places in a calendar. Every row before `cut` is earlier than every row of `later`."""

    cut: int
    record: Ints  # what a one-season method sees
    later: Ints
    previous: "Split | None" = None  # the same cut a season earlier, on which "history" fits its line


@dataclass(frozen=True, eq=False)
class Splitter:
    """The rows' times, in order, and their seasons, numbered in order of their first times."""

    times: Floats
    seasons: Ints

    @cached_property
    def members(self) -> list[Ints]:
        """Each season's rows."""
        return np.split(np.argsort(self.seasons, kind="stable"), np.cumsum(np.bincount(self.seasons))[:-1])

    @cached_property
    def divisible(self) -> bool:
        """Whether any season has more than one time."""
        return any(self.times[rows[0]] < self.times[rows[-1]] for rows in self.members)

    def halves(self) -> list[Split]:
        splits: list[Split] = []
        for rows in self.members:
            if split := self._part(rows, 0.5):
                splits.append(self._rehearsed(split, splits[-1] if splits else None))
        return splits

    def next_seasons(self) -> list[Split]:
        splits: list[Split] = []
        for last, rows in pairwise(self.members):
            cut = int(np.searchsorted(self.times, self.times[rows[0]]))
            splits.append(self._rehearsed(Split(cut, last[last < cut], rows), splits[-1] if splits else None))
        return splits

    def walk(self, steps: int) -> list[Split]:
        """Each season in up to steps + 1 stretches of its distinct times. Each is predicted from all before it."""
        splits: list[Split] = []
        last_season: list[Split] = []
        for rows in self.members:
            times = np.unique(self.times[rows])
            stretches = min(steps + 1, len(times))
            check_count(len(splits) + stretches - 1)
            edges = [*times[-(np.arange(1, stretches) * -len(times) // stretches)], np.inf]
            season: list[Split] = []
            for step, (start, stop) in enumerate(pairwise(edges)):
                earlier = last_season[step : step + 1] or season[-1:]
                season.append(self._rehearsed(self._between(rows, start, stop), earlier[0] if earlier else None))
            splits, last_season = splits + season, season
        return splits

    def at(self, time: float) -> list[Split]:
        """The rows before this time predict the rest of the season in which it falls."""
        cut = int(np.searchsorted(self.times, time))
        if not 0 < cut < len(self.times):
            return []
        season = int(self.seasons[cut])
        rows = self.members[season]
        if rows[0] >= cut:
            return self.next_seasons()[season - 1 : season]
        split = self._between(rows, time)
        share = len(np.unique(self.times[split.record])) / len(np.unique(self.times[rows]))
        earlier = self._part(self.members[season - 1], share) if season else self._part(split.record, 0.5)
        return [self._rehearsed(split, earlier)]

    def _part(self, rows: Ints, share: float) -> Split | None:
        """Cut after this share of the distinct times, rounded up: a half ends at their lower median."""
        times = np.unique(self.times[rows])
        place = min(int(np.ceil(share * len(times))), len(times) - 1)
        return self._between(rows, times[place]) if place else None

    def _between(self, rows: Ints, start: float, stop: float = np.inf) -> Split:
        first, last = np.searchsorted(self.times[rows], [start, stop])
        return Split(int(np.searchsorted(self.times, start)), rows[:first], rows[first:last])

    @staticmethod
    def _rehearsed(split: Split, earlier: Split | None) -> Split:
        if earlier is None:
            return split
        # Where seasons overlap, the earlier one may run past this cut.
        record, later = (rows[: np.searchsorted(rows, split.cut)] for rows in (earlier.record, earlier.later))
        return split._replace(previous=Split(earlier.cut, record, later))


def check_count(splits: int) -> None:
    if splits > MAX_SPLITS:
        raise DataError(
            f"That makes over {MAX_SPLITS:,} splits, which is the limit. Give fewer `steps`, or a coarser `season`."
        )
