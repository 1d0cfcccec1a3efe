"""Splits of rows into those to fit and those to predict. Results never decide a split.

In time there are halves of seasons, next seasons, a rolling origin and forward folds; otherwise, random folds.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError

MAX_SPLITS = 10_000


class Split(NamedTuple):
    train: Ints  # in a backtest, what a one-season method sees; a projection has every row before the cut
    test: Ints
    previous: "Split | None" = None  # the same split a season earlier, on which "history" fits its line

    def cut(self, times: Floats) -> int:
        """How many of the rows, which are in order of time, come before all that are tested."""
        return int(np.searchsorted(times, times[self.test[0]]))


def random_folds(rows: int, folds: int, seed: int) -> Iterator[Split]:
    """k-fold cross-validation, with no more folds than rows."""
    fold = np.random.default_rng(seed).permutation(rows) % folds
    return (Split(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(min(rows, folds)))


def forward_folds(times: Floats, folds: int) -> list[Split]:
    """The later half of the rows, in folds that never part one time's rows. Each is predicted from all before it."""
    starts = np.unique(np.quantile(times, 0.5 + 0.5 * np.arange(folds) / folds, method="higher"))
    return _rolling_origin(times, np.argsort(times, kind="stable"), starts[starts > times.min()])


def _rolling_origin(times: Floats, rows: Ints, starts: Iterable[float]) -> list[Split]:
    """Of these rows, in order of time, those before each start predict those from it to the next."""
    edges = np.searchsorted(times[rows], [*starts, np.inf])
    return [Split(rows[:first], rows[first:last]) for first, last in pairwise(edges)]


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
        return self._chained(filter(None, (self._part(rows, 0.5) for rows in self.members)))

    def next_seasons(self) -> list[Split]:
        pairs = pairwise(self.members)
        return self._chained(Split(last[self.times[last] < self.times[rows[0]]], rows) for last, rows in pairs)

    def walk(self, steps: int) -> list[Split]:
        """Each season in up to steps + 1 stretches of its distinct times. Each is predicted from all before it."""
        splits: list[Split] = []
        last_season: list[Split] = []
        for rows in self.members:
            times = np.unique(self.times[rows])
            stretches = min(steps + 1, len(times))
            check_count(len(splits) + stretches - 1)
            starts = times[np.ceil(np.arange(1, stretches) * len(times) / stretches).astype(np.intp)]
            last_season = self._chained(_rolling_origin(self.times, rows, starts), last_season)
            splits += last_season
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
        (split,) = _rolling_origin(self.times, rows, [time])
        share = len(np.unique(self.times[split.train])) / len(np.unique(self.times[rows]))
        earlier = self._part(self.members[season - 1], share) if season else self._part(split.train, 0.5)
        return self._chained([split], [earlier] if earlier else [])

    def _part(self, rows: Ints, share: float) -> Split | None:
        """Cut after this share of the distinct times, rounded up: a half ends at their lower median."""
        times = np.unique(self.times[rows])
        place = min(int(np.ceil(share * len(times))), len(times) - 1)
        return _rolling_origin(self.times, rows, [times[place]])[0] if place else None

    def _chained(self, splits: Iterable[Split], last_season: Sequence[Split] = ()) -> list[Split]:
        """Give each split its `previous`: that at its place in the last season, or else the one before it."""
        chained: list[Split] = []
        for i, split in enumerate(splits):
            if earlier := last_season[i : i + 1] or chained[-1:]:
                cut = split.cut(self.times)  # where seasons overlap, the earlier one may run past it
                train, test = (rows[: np.searchsorted(rows, cut)] for rows in (earlier[0].train, earlier[0].test))
                split = split._replace(previous=Split(train, test))
            chained.append(split)
        return chained


def check_count(splits: int) -> None:
    if splits > MAX_SPLITS:
        raise DataError(
            f"That makes over {MAX_SPLITS:,} splits, which is the limit. Give fewer `steps`, or a coarser `season`."
        )
