"""Group effects in new rows: a fitted level, a newcomer from the population, or a time between or after fitted ones.

Each is written as an expression of "known" slots, which look up fitted levels, and "fresh" ones, which are standard
normal. Everything else in prediction then treats all three kinds alike.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, listed
from truetalent.language import functions as f
from truetalent.language import processes
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, ONE, SLOT, ZERO, Node, Primitive, leaf, total
from truetalent.language.model import Effect
from truetalent.language.program import evaluate
from truetalent.model.dataset import Dataset, end_to_end
from truetalent.model.layout import Layout, Levels
from truetalent.numerics.codes import factorize, number_rows

SEEN, NEW, AFTER, BEFORE, BETWEEN = range(5)  # how a row's level stands to the fitted ones; the last three are in time
_MAX_Z = 7  # past this, a percentile soon rounds to 1
_TINY = 1e-300  # stands for a variance of 0, whose root has no derivative
At = Callable[[list[Node], Ints], dict[Node, Any]]  # (nodes, rows) -> the values of their leaves


def slot_kind(node: Node) -> str | None:
    return node.label[0] if node.op is SLOT else None


class Quantile(Primitive):
    """(a standard normal, the distribution's arguments) -> the value at the same percentile."""

    def __init__(self, distribution: Distribution) -> None:
        self.arguments = distribution.arguments()
        slots = [leaf(SLOT, ("argument", i)) for i in range(len(self.arguments))]

        def value(*args: Any) -> Floats:
            z, *given = np.broadcast_arrays(*args)
            values = dict(zip(slots, given, strict=True))
            return distribution.with_arguments(slots).quantile(
                lambda node: evaluate(node, values), ndtr(np.clip(z, -_MAX_Z, _MAX_Z))
            )

        super().__init__("quantile", value, range=distribution.support())


_quantile = lru_cache(maxsize=64)(Quantile)


class LevelPlacement:
    """One effect's line, and where the new rows fall among its fitted levels."""

    def __init__(
        self, line: Effect, indexes: list[tuple[str, ...]], layout: Layout, data: Dataset, working: bool
    ) -> None:
        self.line, self._layout, self._data, self._working = line, layout, data, working
        self._levels = layout.levels[line.names[0]]
        self._indexes = [index for index in indexes if all(name in data.labels for name in index)]
        self.values: dict[Node, Any] = {}  # of the slots and columns that `expression` makes
        self._kinds: dict[tuple[str, ...], Ints] = {}
        in_time = isinstance(line.distribution, processes.Process)
        for index in self._indexes:
            self._kinds[index] = self._place_in_time(index) if in_time else self._place(index)
        if in_time and any((kinds == NEW).any() for kinds in self._kinds.values()):
            self._start_new_series()

    def kinds(self, node: Node) -> Ints:
        return self._kinds[node.label[1]]

    def _place(self, index: tuple[str, ...]) -> Ints:
        places = self._levels.find(index, self._data)
        for name in self.line.names:
            self.values[leaf(SLOT, ("known", name, index, 0))] = places + self._layout.starts[name]
        return np.where(places < 0, NEW, SEEN)

    def _place_in_time(self, index: tuple[str, ...]) -> Ints:
        """Each row's kind. It also records the row's fitted neighbours in its series, and the gaps to them."""
        levels, (name,) = self._levels, self.line.names
        fitted = np.asarray(levels.values[-1], np.float64)
        series, firsts = np.zeros(len(levels), np.intp), np.zeros(1, np.intp)
        own = np.zeros(self._data.n, np.intp)
        if len(index) > 1:
            series, firsts = factorize(list(levels.codes[:-1]), [len(values) for values in levels.values[:-1]])
            own = Levels(levels.values[:-1], levels.codes[:-1, firsts]).find(index[:-1], self._data)
        times = self._times(index)
        # Levels are sorted by series and then time, so one search finds the last at or before each row.
        rank = np.searchsorted(fitted, times, "right") - 1
        left = np.searchsorted(series * len(fitted) + levels.codes[-1], own * len(fitted) + rank, "right") - 1
        sides = []
        for side, place in enumerate((left, left + 1)):
            inside = np.clip(place, 0, len(levels) - 1)
            gap = np.abs(times - fitted[levels.codes[-1, inside]])
            self.values[leaf(SLOT, ("known", name, index, side))] = inside + self._layout.starts[name]
            self.values[leaf(COLUMN, ("gap", name, index, side))] = gap
            sides.append(((place == inside) & (series[inside] == own), gap))
        (earlier, gap), (later, _) = sides
        return np.select([earlier & (gap == 0), earlier & later, earlier, later], [SEEN, BETWEEN, AFTER, BEFORE], NEW)

    def _start_new_series(self) -> None:
        """For a series that was not fitted, the gap on the left is the time since its own first row."""
        columns = [self._codes(names) for names in zip(*self._indexes, strict=True)][:-1]
        series, firsts = number_rows(*columns)
        times, starts = np.concatenate([self._times(index) for index in self._indexes]), np.full(len(firsts), np.inf)
        np.fmin.at(starts, series, times)
        for index, ages in zip(self._indexes, (times - starts[series]).reshape(-1, self._data.n), strict=True):
            gap = self.values[leaf(COLUMN, ("gap", self.line.names[0], index, 0))]
            np.copyto(gap, ages, where=self._kinds[index] == NEW)

    def _times(self, index: tuple[str, ...]) -> Floats:
        codes, levels = self._data.labels[index[-1]]
        whole = isinstance(self.line.distribution, processes.AR1)
        for level in levels:
            if isinstance(level, str) or (whole and level % 1):
                wanted = "whole numbers" if whole else "numbers or dates"
                raise DataError(f"{index[-1]} is the time of {self.line.names[0]}, but holds {level!r}. Give {wanted}.")
        return np.array([*levels, np.nan], np.float64)[codes]

    def expression(self, node: Node, kind: int) -> Node:
        """A level of this kind, in known and fresh slots."""
        (name, index), distribution = node.label, self.line.distribution
        left, right = (leaf(SLOT, ("known", name, index, side)) for side in (0, 1))
        if kind == SEEN:
            return processes.working_scale(distribution)[1](left) if self._working else left
        if index != self.line.index and any(argument.node.rowwise for argument in distribution.arguments()):
            raise DataError(
                f"{listed(index)} has a level of {name} that was not fitted, and the row does not describe it, since "
                f"the ~ line of {name} is about {listed(self.line.index)}. Fit again with that level in the data."
            )
        fresh = [leaf(SLOT, ("fresh", other, index)) for other in self.line.names]
        if isinstance(distribution, processes.Process):
            gaps = [leaf(COLUMN, ("gap", name, index, side)) for side in (0, 1)]
            on_left, on_right, variance, _ = _bridge(distribution, kind, *gaps)
            return on_left * left + on_right * right + _root(variance) * fresh[0]
        if isinstance(distribution, processes.Correlated):
            row = distribution.covariance_cholesky()[self.line.names.index(name)]
            return total(share * z for share, z in zip(row, fresh, strict=False))
        if type(distribution) is Normal:
            return distribution.args[0] + distribution.args[1] * fresh[0]
        return _quantile(distribution)(fresh[0], *(argument.node for argument in distribution.arguments()))

    def innovations(self, draws: int, rng: np.random.Generator, at: At) -> dict[Node, Any]:
        """Each fresh slot's joint draws, as (draws, new levels) with each row's place among them.

        Rows share the draw of a level, and times follow one another.
        """
        if not self._indexes:
            return {}
        rows = np.flatnonzero(np.concatenate([self._kinds[index] for index in self._indexes]) != SEEN)
        if not len(rows):
            return {}
        columns = [self._codes(names)[rows] for names in zip(*self._indexes, strict=True)]
        codes, firsts = number_rows(*columns)
        places = np.zeros(len(self._indexes) * self._data.n, np.intp)
        places[rows] = codes
        innovations = {}
        for name in self.line.names:
            z = rng.standard_normal((draws, len(firsts)))
            if isinstance(self.line.distribution, processes.Process):
                same = np.all([np.diff(column[firsts]) == 0 for column in columns[:-1]], axis=0)
                _chain(z, self._correlations(self.line.distribution, rows[firsts], same, at))
            for index, own in zip(self._indexes, places.reshape(-1, self._data.n), strict=True):
                innovations[leaf(SLOT, ("fresh", name, index))] = z, own
        return innovations

    def _codes(self, names: tuple[str, ...]) -> Ints:
        """The columns that share one part of the index, end to end, in one numbering that keeps times in order."""
        return end_to_end([self._data.labels[name] for name in names]).codes + 1

    def _correlations(self, process: processes.Process, rows: Ints, same: Bools, at: At) -> Floats:
        """Of each new time's fresh part with that of the one before: 0 where a fitted time stands between them."""
        name, indexes = self.line.names[0], self._indexes

        def gathered(op: Primitive, word: str, side: int) -> Any:
            return np.concatenate([self.values[leaf(op, (word, name, index, side))] for index in indexes])[rows]

        kinds = np.concatenate([self._kinds[index] for index in indexes])[rows]
        steps = np.diff(np.concatenate([self._times(index) for index in indexes])[rows], prepend=0.0)
        joined = np.append(False, same & (np.diff(gathered(SLOT, "known", 0)) == 0) & (np.diff(kinds) == 0))
        left, right, step = (leaf(COLUMN, ("gap", i)) for i in range(3))
        values = at([argument.node for argument in process.arguments()], rows % self._data.n)
        values |= {left: gathered(COLUMN, "gap", 0), right: gathered(COLUMN, "gap", 1), step: steps}
        carry, _ = process.transition(step)
        correlations: Any = 0.0
        for kind in np.unique(kinds[joined]):
            now, before = _bridge(process, kind, left, right), _bridge(process, kind, left - step, right + step)
            # Their covariance is carry * the ratio of their variances from the left * the later one's variance.
            node = carry * before.forward_variance / now.forward_variance * f.sqrt(now.variance / before.variance)
            correlations = np.where(joined & (kinds == kind), np.nan_to_num(evaluate(node, values)), correlations)
        return np.asarray(np.clip(correlations + np.zeros(len(rows)), -1, 1))


class _Bridge(NamedTuple):
    on_left: Node  # the weights on the fitted neighbours
    on_right: Node
    variance: Node  # given both
    forward_variance: Node  # given the left one alone


def _bridge(process: processes.Process, kind: int, left: Node, right: Node) -> _Bridge:
    """A Markov process given its neighbours at these gaps: Kalman's prediction from one, and update by the other."""
    carry, variance = process.transition(left) if kind in (AFTER, BETWEEN) else (ZERO, process.initial_variance())
    if kind == NEW and variance is ZERO:  # a walk, which starts at 0
        variance = process.transition(left)[1]
    if kind in (NEW, AFTER) or variance is ZERO:
        return _Bridge(carry, ZERO, variance, variance)
    onward, added = process.transition(right)
    whole = f.maximum(onward * onward * variance + added, _TINY)
    gain = onward * variance / whole
    return _Bridge(carry * (ONE - gain * onward), gain, variance * (added / whole), variance)


def _root(variance: Node) -> Node:
    return variance if variance is ZERO else f.sqrt(f.maximum(variance, _TINY))


def _chain(z: Floats, correlations: Floats) -> None:
    """In place, make independent normals into a chain with these correlations between neighbours."""
    correlations = np.broadcast_to(correlations, z.shape)
    linked = np.flatnonzero(correlations.any(axis=0))
    depth = np.arange(len(linked)) - np.maximum.accumulate(
        np.where(np.diff(linked, prepend=-2) > 1, np.arange(len(linked)), 0)
    )
    order = np.argsort(depth, kind="stable")
    for layer in np.split(linked[order], np.flatnonzero(np.diff(depth[order])) + 1):
        rho = correlations[:, layer]
        z[:, layer] = rho * z[:, layer - 1] + np.sqrt(1 - rho * rho) * z[:, layer]
