"""Weigh the evidence that a row is the sum of a block of others, in bits: minus log2 of the chance of a coincidence."""

from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.repair.ledger import Ledger

MISS = 4  # bits against a layout, for each row that it should explain and does not
TRIPLE = 6  # bits against a lone total of two parts, since made-up tables are full of 10, 20, 30
MANY = 10  # parts, among which a row's being their sum, their mean or far the largest is no accident
ROUNDED, _SLIGHT = 0.02, 0.001  # shares of a total: the most that rounding may explain, and a gap that needs no reason
_AGAINST = 1.5  # bits, for each column that is neither a sum nor an average
_OUTVOTED = 3  # columns that must add up for each that does not, if a used one is among those
NEARLY = 0.8  # of its parts' sum, the least that a total can be, as when it counts distinct people
_WITHHELD = 3  # bits, where blanks among the parts explain why their sum falls short; and against, if it is over
_SHOWN = 0.25  # of its parts' cells, the least that must be filled for a column to point to an unlabelled total
_MEAN = 16  # the most that it tells, as a ratio, that a rate is its parts' weighted mean
_WHOLE_MEAN = 0.01  # of itself, besides rounding, by which a whole number may miss its parts' weighted mean
_SPLIT_PARTS = 1.5  # for each time that a block makes up its total; one each would be mere copies
_AVERAGED = 2 / 3  # of a row's measures, the share that must be means for it to be an average
_NEAR_MEAN = 0.1  # sds by which a rate may miss the plain mean, since it may be a weighted one


def alone(bits: Floats, height: int) -> Floats:
    """What a match is worth with no others to bear it out, when it could have been at any row, and of any length."""
    return bits - 2 * np.log2(height + 1) - TRIPLE  # type: ignore[no-any-return]


class Blocks:
    """Some rows, each beside the block `parts[start:stop]` that it may be the total of. Arrays are rows by measures."""

    def __init__(self, ledger: Ledger, rows: Ints, parts: Ints, start: Ints, stop: Ints) -> None:
        self.labelled = False  # whether something besides the sums says that they are totals
        self.ledger, self.rows, self.parts, self.start, self.stop = ledger, rows, parts, start, stop
        self.given, self.values, self.height = ledger.values[rows], ledger.values[parts], stop - start
        self.sums = self._sum(self.values)

    @classmethod
    def by_group(cls, ledger: Ledger, rows: Ints, wanted: Ints, parts: Ints, group: Ints) -> "Blocks":
        """Each row beside the parts whose group is the one that it wants."""
        inside = np.flatnonzero(np.isin(group, wanted))
        inside = inside[np.argsort(group[inside], kind="stable")]
        start, stop = np.searchsorted(group[inside], wanted), np.searchsorted(group[inside], wanted, "right")
        return cls(ledger, rows, parts[inside], start, stop)

    def pairs(self, chosen: Bools) -> tuple[Ints, Ints]:
        """The chosen rows, repeated for each of their parts; and those parts."""
        height = self.height[chosen]
        places = np.arange(height.sum()) + np.repeat(self.stop[chosen] - np.cumsum(height), height)
        return np.repeat(self.rows[chosen], height), self.parts[places]

    def _sum(self, cells: Floats | Bools) -> Floats:
        running = np.zeros((len(cells) + 1, cells.shape[1]))
        np.cumsum(cells, 0, out=running[1:])
        return running[self.stop] - running[self.start]

    @cached_property
    def _filled(self) -> Floats:
        return self._sum(~self.ledger.blank[self.parts])

    @cached_property
    def _sparse(self) -> Bools:
        """The cells whose parts are mostly blank, and which no label calls totals. To outweigh blanks shows nothing."""
        return (self._filled < _SHOWN * self.height[:, None]) & (not self.labelled)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats, Floats]:
        """How many of the parts' cells are filled, their mean and their sd."""
        filled = self._filled
        mean, squares = self.sums / np.maximum(filled, 1), self._sum(self.values**2) / np.maximum(filled, 1)
        return filled, mean, np.sqrt(np.where(squares > mean**2 * (1 + 1e-7), squares - mean**2, 0))

    @cached_property
    def _off_mean(self) -> Floats:
        """How far each cell is from its parts' mean, weighted by their sizes."""
        weighted = self._sum(self.values * self.values[:, :1]) / np.maximum(self.sums[:, :1], 1e-9)
        return abs(self.given - weighted)

    @cached_property
    def _excused(self) -> Bools:
        """The cells that need not be sums: blanks, totals of withheld parts, averages, and small rounded numbers."""
        filled, mean, sd = self._moments
        given, units = self.given, self.ledger.units
        withheld = (filled < self.height[:, None]) & (given >= self.sums)
        between = abs(given - mean) <= sd * np.sqrt(np.maximum(filled - 1, 0)) + 1e-6 * abs(mean)  # Samuelson's bound
        average = between & (
            (units < 1) | ~self.ledger.used | self.labelled | (self._off_mean <= 0.5 + _WHOLE_MEAN * mean)
        )
        rounded = (units != 1) & (abs(given - self.sums) <= units * (filled + 1) / 2) & (filled > 1)
        return self.ledger.blank[self.rows] | withheld | average | rounded  # type: ignore[no-any-return]

    def _matches(self, times: Floats | int) -> tuple[Floats, Floats, Bools, Bools]:
        """Each cell's size and its gap from the sum; whether only rounding parts them; and whether that counts."""
        units, height = self.ledger.units, self.height[:, None]
        size, gap = abs(self.given * times), abs(self.sums - self.given * times)
        added = gap <= np.clip(units * (height + 1) / 2 * (height > 1), _SLIGHT * size, ROUNDED * size) + 1e-9
        return size, gap, added, added & (size > 0) & ~self.ledger.designed & ~self._sparse

    def may_tell(self) -> bool:
        """Whether any block of several rows adds up. If none does, `exact` would find no evidence."""
        *_, voting = self._matches(1)
        return bool(voting[self.height > 1].any())

    def exact(self, times: Floats | int = 1, free: bool = False) -> Floats:
        """The evidence that each block adds up to so many times its row, but for rounding; NaN where it does not.

        A sum of about v meets a given value once in v times, or once in v/k if a block of k rows was `free` to end
        anywhere. Columns rise and fall together, so each after the first has only the spread of a count, 2 sqrt(v).
        """
        units, height = self.ledger.units, self.height[:, None]
        size, gap, added, voting = self._matches(times)
        if not (free or voting.any()):  # a run may fit with no votes, where its parts are withheld
            return np.full(len(self.rows), np.nan)
        wrong, votes = ~added & ~self._excused, voting.sum(1)
        overlooked = (votes >= _OUTVOTED * wrong.sum(1)) | (self.labelled & (self.height >= MANY))
        fits = (wrong.sum(1) <= votes) & (overlooked | ~wrong[:, self.ledger.used].any(1))
        # An unlabelled row that merely lies among its parts is no total, even if another row matches by chance.
        fits &= free | self.labelled | added.any(1) | self.short
        # A copy of one part says nothing. Nor, by itself, does a sum of equal parts, which a design may have fixed.
        telling, sd = voting & (self._sum(self.values != 0) > 1), self._moments[2]
        telling &= (telling & (sd > 0)).any(1, keepdims=True) | self.labelled
        step = np.minimum(units, np.sqrt(units))  # round numbers meet more easily
        width = np.maximum(step + 2 * gap, 1e-6 * size)
        first = np.log2(np.maximum(size / width / (np.maximum(height, 1) if free else 1), 1))
        first = telling * np.minimum(first, self.ledger.rarity[self.rows])
        later = np.minimum(np.log2(np.maximum(2 * np.sqrt(size * step) / width, 1)), first)
        means = np.log2(np.clip(sd / (units + self._off_mean), 1, _MEAN)) * (~added & self.ledger.used & telling[:, :1])
        bits = later.sum(1) + means.sum(1) + (first - later).max(1) - _AGAINST * wrong.sum(1)
        return np.where(fits & (self.height > 0), np.maximum(bits, 0), np.nan)

    @cached_property
    def share(self) -> Floats:
        """Each row's size over its block's."""
        return self.given[:, 0] / np.maximum(self.sums[:, 0], 1e-9)

    @property
    def short(self) -> Bools:
        """Whether each block lacks some of what the verb would use."""
        withheld = self._filled < self.height[:, None]
        return (self.share > 1 + ROUNDED) | (withheld & ~self.ledger.blank[self.rows])[:, self.ledger.used].any(1)

    def multiple(self) -> Floats:
        """The evidence that each block adds up to its row twice or more, as when it holds two splits."""
        times = np.clip(np.rint(1 / np.maximum(self.share, 1e-9)), 2, MANY)
        return np.where(self.height > _SPLIT_PARTS * times, self.exact(times[:, None]) - np.log2(times), np.nan)

    def near(self) -> Floats:
        """The evidence in each row's being nearly as large as its whole block, or larger; NaN where it is not."""
        large = (self.given >= NEARLY * self.sums) | self._excused
        fits = large[:, self.ledger.used].all(1) & (self.share >= NEARLY) & (self.height > 1) & ~self._sparse[:, 0]
        gap = abs(self.given[:, 0] - self.sums[:, 0]) + self.ledger.units[0] / 2
        close = np.log2(np.maximum(self.given[:, 0] / (2 * gap), 1))
        withheld = (self._filled[:, 0] < self.height) & (self.share > 1)
        excuse = _WITHHELD * (1 * withheld - (self.share < 1 - ROUNDED))
        return np.where(fits, close + np.log2(self.height + 1) + excuse, np.nan)

    def averaged(self) -> Bools:
        """Whether most of each row's measures are near the means of its block."""
        filled, mean, sd = self._moments
        near = abs(self.given - mean) <= np.where(self.given % 1 == 0, 0.5 * (sd > 1) + 1e-9, _NEAR_MEAN * sd)
        compared = ~self.ledger.blank[self.rows] & (sd > 0) & (filled > 2)
        return compared.any(1) & ((near & compared).sum(1) >= _AVERAGED * compared.sum(1))  # type: ignore[no-any-return]
