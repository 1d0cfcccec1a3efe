"""past(): exponentially decayed sums over each group's earlier times, and how they carry on to new rows.

The sums come from a bidiagonal solve. Later rows continue from a `PastState`; other new rows are summed again with the
old ones, of which `matching_rows` finds those that they repeat.
"""

from collections.abc import Hashable, Mapping, Sequence
from math import comb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import number_rows, positions_in

_MAX_REMEMBERED = 8  # columns whose lower orders are kept; each order is built on those below it


class _RunningSums(NamedTuple):
    x: Any  # held, so that its id stays its own
    sums: list[Floats]  # by order, each (starts, moments)
    totals: Floats  # x at each moment


class _DecayFactors(NamedTuple):
    rate: Floats  # (starts, 1)
    kept: Floats  # (starts, moments): the share left of what stood at the moment before; 0 where a group begins
    bands: Floats  # the same, as BLAS wants it
    columns: dict[int, _RunningSums]


class PastState(NamedTuple):
    """Each past() of one timeline as it stood at each group's latest time, that time's own rows included."""

    keys: Ints  # of the groups, in order
    times: Floats
    sums: Mapping[Hashable, Floats]

    @classmethod
    def joined(cls, states: Sequence["PastState"]) -> "PastState":
        """Each group as it stands in the first of these that has it."""
        keys, kept = np.unique(np.concatenate([state.keys for state in states]), return_index=True)
        sums = {name: np.concatenate([state.sums[name] for state in states])[kept] for name in states[0].sums}
        return cls(keys, np.concatenate([state.times for state in states])[kept], sums)


def matching_rows(old: Sequence[NDArray[Any]], new: Sequence[NDArray[Any]]) -> tuple[Ints, Ints]:
    """The old rows that equal a new row in all of these columns, and the first such new row for each."""
    near = np.flatnonzero(old[0] >= new[0].min())  # with the time first, this is mostly all the work
    if not len(near):
        return near, near
    numbers, _ = number_rows(*(np.concatenate([a[near], b]) for a, b in zip(old, new, strict=True)))
    distinct, firsts = np.unique(numbers[len(near) :], return_index=True)
    places = positions_in(distinct, numbers[: len(near)])
    return near[places >= 0], firsts[places[places >= 0]]


class Timeline:
    """Rows by group and time, in any order. Rows that share both make one moment, and do not see each other."""

    def __init__(self, groups: Ints, times: Floats) -> None:
        self.groups, self.times = groups, times
        self._time_point: Ints | None = None  # each row's moment; None where the rows are the moments, in order
        if not np.where(groups[1:] == groups[:-1], times[1:] > times[:-1], groups[1:] > groups[:-1]).all():
            self._time_point, heads = number_rows(groups, times)
            groups, times = groups[heads], times[heads]
        self._firsts = np.flatnonzero(np.diff(groups, prepend=groups[:1] - 1))
        self.last_times = np.append(times[self._firsts[1:] - 1], times[-1:])  # of each group
        self._gaps = np.diff(times, prepend=times[:1]).astype(np.float64)
        self._gaps[self._firsts] = 0
        self._decay: _DecayFactors | None = None

    @classmethod
    def by(cls, columns: Sequence[Ints], times: Floats) -> "Timeline":
        """With a group for each combination of these codes, or with one for all."""
        return cls(number_rows(*columns)[0] if columns and len(times) else np.zeros(len(times), np.intp), times)

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Any) -> "Timeline":
        return Timeline(self.groups[rows], self.times[rows])

    def sums(self, x: Any, rate: Any, order: int = 0) -> Floats:
        """For each row, the sum of x * lag^order * exp(-rate * lag) over its group's strictly earlier rows.

        Order -1 is present(): the plain sum over the group's rows at the same time, the row itself included.
        x is a number, (rows,) or (starts, rows); rate is a number or (starts, 1). Neither x nor the answer may be
        changed in place afterwards, since the work is kept for the other orders of the same x and rate.
        """
        shape = np.broadcast_shapes(np.shape(x), np.shape(rate), (len(self),))
        if not len(self):
            return np.zeros(shape)
        with np.errstate(all="ignore"):
            fading = self._decay_factors(np.broadcast_to(rate, (*shape[:-1], 1)).reshape(-1, 1))
            column = fading.columns.get(id(x))
            if column is None:
                if len(fading.columns) >= _MAX_REMEMBERED:
                    fading.columns.clear()
                totals = self._totals(np.broadcast_to(x, shape).reshape(-1, len(self)))
                column = _RunningSums(x, [], totals)
            while len(column.sums) <= order:
                column = column._replace(sums=[*column.sums, self._next_order(column, fading)])
            fading.columns[id(x)] = column
        sums = column.sums[order] if order >= 0 else column.totals
        return (sums if self._time_point is None else sums.take(self._time_point, axis=1)).reshape(shape)

    def _decay_factors(self, rate: Floats) -> _DecayFactors:
        fading = self._decay
        if fading is None or not np.array_equal(fading.rate, rate):
            kept = np.exp(-rate * self._gaps)
            kept[:, self._firsts] = 0
            bands = np.empty((*kept.shape, 2))  # the diagonal's half is never read
            np.negative(kept, out=bands[..., 0])
            fading = self._decay = _DecayFactors(rate.copy(), kept, bands, {})
        return fading

    def _totals(self, x: Floats) -> Floats:
        return x if self._time_point is None else np.array([np.bincount(self._time_point, start) for start in x])

    def _next_order(self, column: _RunningSums, fading: _DecayFactors) -> Floats:
        """Every lag grows by the gap, so S_k = kept * sum over j of C(k, j) gap^(k - j) S_j of the moment before."""
        order = len(column.sums)
        fresh = np.empty(fading.kept.shape)
        if order:
            tail = np.add(column.totals[:, :-1], column.sums[0][:, :-1], out=fresh[:, 1:])
            tail *= self._gaps[1:]
            for j in range(1, order):
                tail += comb(order, j) * column.sums[j][:, :-1]
                tail *= self._gaps[1:]
            tail *= fading.kept[:, 1:]
        else:
            np.multiply(column.totals[:, :-1], fading.kept[:, 1:], out=fresh[:, 1:])
        fresh[:, self._firsts] = 0
        for start, bands in zip(fresh, fading.bands, strict=True):
            self._carry(start, bands)
        return fresh

    def _carry(self, fresh: Floats, bands: Floats) -> None:
        """In place, s[i] = fresh[i] + kept[i] * s[i - 1]: a bidiagonal solve, which runs strictly forward."""
        from scipy.linalg.blas import dtbsv

        spoilt = None
        if not np.isfinite(fresh.sum()):
            # 0 * NaN is NaN, which would pass from one group to the next.
            bad = ~np.isfinite(fresh)
            fresh[bad] = 0
            seen = np.cumsum(bad)
            spoilt = seen > np.repeat(seen[self._firsts], np.diff(self._firsts, append=len(seen)))
        dtbsv(1, bands.T, fresh, trans=1, diag=1, overwrite_x=1)
        if spoilt is not None:
            fresh[spoilt] = np.nan


class ContinuedTimeline:
    """Rows that are all later than those of a state, grouped by up to two columns of codes."""

    def __init__(self, columns: Sequence[Ints], times: Floats, earlier: PastState | None) -> None:
        self._timeline, self._earlier = Timeline.by(columns, times), earlier
        groups = self._timeline.groups
        self._last_rows = np.flatnonzero(times == self._timeline.last_times[groups])
        self._heads = np.empty(len(self._timeline.last_times), np.intp)  # one of each group's last rows
        self._heads[groups[self._last_rows]] = self._last_rows
        self._keys = np.zeros(len(self._heads), np.intp)  # a number for each group, the same in any batch of rows
        for column in columns:
            self._keys = (self._keys << 32) + column[self._heads].astype(np.intp)
        if earlier:
            self._places = positions_in(earlier.keys, self._keys)[groups]
            self._lags = np.where(self._places < 0, 0, times - earlier.times[self._places])

    def sums(self, name: Hashable, x: Any, rate: Any, order: int) -> Floats:
        """`Timeline.sums`, and what is left of the state's sum of this name. present() has none."""
        if not self._earlier or name not in self._earlier.sums:
            return self._timeline.sums(x, rate, order)
        carried: Floats = np.append(self._earlier.sums[name], 0.0)[self._places] * np.exp(-rate * self._lags)
        return carried + self._timeline.sums(x, rate) if np.any(x) else carried  # rows only asked about add nothing

    def state_after(self, pasts: Mapping[Any, tuple[Any, Floats]]) -> PastState:
        """Of the groups that have rows here, given each past()'s x and its sums in those."""
        rows, timeline = self._last_rows, self._timeline
        sums = {
            name: before[self._heads] + np.bincount(timeline.groups[rows], np.broadcast_to(x, len(timeline))[rows])
            for name, (x, before) in pasts.items()
        }
        return PastState(self._keys, timeline.last_times, sums)
