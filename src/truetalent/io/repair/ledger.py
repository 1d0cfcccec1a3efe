"""A table as the search for totals sees it: keys that say what a row is about, and measures that may add up."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError
from truetalent.io.cells.labels import row_codes
from truetalent.io.cells.pairs import holds_pairs, read_pairs
from truetalent.io.repair import column_roles as r
from truetalent.io.repair import words
from truetalent.io.table import Table
from truetalent.numerics.codes import number_rows

# The evidence, in bits, in a label such as Total Wine or a blank; in one such as Total; and in 2TM.
HINT, PLAIN, CERTAIN = 5, 9, 1000
LARGER = 1.25  # times the mean row, for some rows to be tried as totals; with two parts each they are 1.5
_CELLS = 1_000_000  # that are read at once
_FINEST = 1e-6  # unit that a column can be said to be rounded to
_SIGNED = 0.1  # of its cells, the share below 0 past which a column is no size; a few may be refunds
_UNBALANCED = 4  # times as often as another that a level may be met; small counts are evenly spaced too, but tail off
_REPLICATES = 2  # of each value, for a column to be taken for a design's
MOST_TIMES = 6  # that a table with totals may hold each trial


class Uses(NamedTuple):
    """The columns that a verb reads."""

    columns: Sequence[str]
    labels: Sequence[str]  # those that it groups by
    measured: Sequence[str]  # those that it computes with
    filtered: Sequence[str]
    entity: Sequence[str]  # those that say whose record a row is; with any, its size is the first of the measured


class Margin(NamedTuple):
    """Rows that one column marks alike, and that stand or fall together."""

    column: str
    rows: Ints
    label: int  # the evidence in their label
    traded: bool = False  # whether it is what a traded player has for his team


class Ledger:
    """An unused column of whole numbers is both a key and a measure. The first measure is the likeliest size."""

    def __init__(self, table: Table, uses: Uses) -> None:
        names = r.ColumnRoles(table.names).examined(uses.columns)
        self.roles, self.height = r.ColumnRoles(names), len(table.rows)
        self.watched = self.roles.watched(uses.labels, uses.columns)
        only_keys = {*self.roles.all(r.SEASON, r.AGE, r.RANK), *uses.labels}
        used = {name: used_numbers(table, name) for name in uses.measured if name not in only_keys}
        measures = [values for sides in used.values() for values in sides]
        count, others = len(measures), [name for name in names if not (used.get(name) or is_opaque(table.column(name)))]
        self.keys: dict[str, pl.Series] = {}
        self.hashes: dict[str, NDArray[np.uint64]] = {}
        self.worded: list[str] = []  # the keys in which some label could mark a total
        for name, read in zip(others, _quick_readings([table.column(name) for name in others]), strict=True):
            values = read["number"].to_numpy()
            numeric = 2 * read["number"].count() > read["text"].count() and not read["code"].any()
            if numeric and name not in only_keys and not r.plays(r.ID, name):
                measures.append(values)
            if name in only_keys or not (numeric and (values > np.floor(values)).any()):
                self.keys[name], self.hashes[name] = read["text"], read["hash"].to_numpy()
                self.worded += [name] if read["worded"].any() else []
        cells = np.array(measures, np.float64).reshape(len(measures), self.height).T
        blank = ~(abs(cells) < 1e100)
        cells, order = np.where(blank, 0, cells), np.arange(len(measures))
        declared = bool(uses.entity and count)  # whether the verb says which is the size
        designed = np.array([is_design(cells[~blank[:, i], i]) and not (declared and i < count) for i in order], bool)
        sizes = ~designed & ((cells < 0).mean(0) < _SIGNED) & (common_unit(cells) > _FINEST)
        if len(measures) and not declared:  # a count, and one that the verb uses if there is one
            lead = np.lexsort((-cells.std(0), order >= count, (cells != np.floor(cells)).any(0), ~sizes, designed))[0]
            order = np.r_[lead, order[order != lead]]
        self.values, self.blank, self.used = cells[:, order], blank[:, order], order < count
        self.designed = designed[order]  # the measures that a design has set, so that their sums prove nothing
        self.sized = declared or bool(sizes.any())  # without a size, only a label can point to a total
        self.codes = cache(lambda name: np.unique(self.hashes[name], return_inverse=True)[1])
        self.says = cache(lambda name, *patterns: words.says(self.keys[name], *patterns))

    @cached_property
    def units(self) -> Floats:
        return common_unit(self.values)

    @cached_property
    def rarity(self) -> Floats:
        """In bits, for each cell. It is no surprise to meet a value that many rows have."""
        counted = (np.unique(column, return_inverse=True, return_counts=True) for column in self.values.T)
        others = np.array([counts[at] - 2 for _, at, counts in counted]).T
        return np.where(others > 0, np.log2(self.height / np.maximum(others, 1)), np.inf)

    @cached_property
    def season(self) -> Ints:
        seasons = [self.codes(name) for name in self.roles.all(r.SEASON) if name in self.keys]
        return number_rows(np.zeros(self.height, np.intp), *seasons)[0]

    @property
    def naming(self) -> str:
        """The column that best tells one row from another."""
        texts = [name for name, cells in self.keys.items() if cells.str.contains(r"\p{L}").any()]
        return max(texts, key=lambda name: self.codes(name).max(), default=self.roles.names[0])

    def margins(self, live: Bools) -> list[Margin]:
        """In each column: the labels that say total, those that hint at it, blanks, and the label that outweighs."""
        margins: dict[tuple[int, bytes], Margin] = {}
        sizes = self.values[:, 0] * live
        for name, cells in self.keys.items():
            marks = [(HINT, cells.is_null().to_numpy() & live)] if cells.has_nulls() else []
            marks = [(label, marked) for label, marked in marks if self._are_large(marked, live)]
            traded = np.zeros_like(live)
            if name in self.worded:
                plain, label = self.says(name, words.TOTAL), PLAIN
                if name in self.roles.teams and len(self.keys) > 1:
                    traded = self.says(name, words.TEAMS, *(["total"] if self.roles.person else []))
                    marks.append((CERTAIN if self.says(name, words.COUNTED_TEAMS).any() else label, traded))
                marks += [(label, plain & ~traded), (HINT, self.says(name, words.PHRASE) & ~plain)]
            sums, counts = np.bincount(self.codes(name), sizes), np.bincount(self.codes(name), live)
            best = np.argmax(sums**2 / np.maximum(counts, 1))
            heavy = (self.codes(name) == best) & live
            if self.sized and MOST_TIMES * sums[best] > sizes.sum() and self._are_large(heavy, live):
                label = max((label for label, marked in marks if marked[heavy].all()), default=0)
                marks += [(label, heavy)] if label < PLAIN else []
            for label, marked in marks:
                if 0 < len(rows := np.flatnonzero(marked & live)) < live.sum():
                    margins.setdefault((label, rows.tobytes()), Margin(name, rows, label, marked is traded))
        return sorted(margins.values(), key=lambda margin: -margin.label)

    def _are_large(self, marked: Bools, live: Bools) -> bool:
        return bool(marked.any() and self.values[marked, 0].mean() > LARGER * self.values[live, 0].mean())

    def parts(self, margin: Margin, live: Bools) -> Ints:
        """The rows that a margin's totals could be made of."""
        parts = live.copy()
        parts[margin.rows] = False
        if margin.column in self.worded:
            parts &= ~self.says(margin.column, words.TOTAL, words.AVERAGE, words.OPPONENTS)
        return np.flatnonzero(parts)

    def groupings(self, margin: Margin, parts: Ints, live: Bools) -> Iterator[Ints]:
        """Ways to group the rows, from coarse to fine. A key is passed over if it leaves most totals with no parts."""
        person, group = self.roles.person, np.zeros(self.height, np.intp)
        first = [name for name in (person, *self.roles.all(r.SEASON, r.AGE, r.SPLIT)) if name in self.keys]
        if margin.traded and first:  # within one player's season, which his own page may show only once
            cells = [self.keys[name] if person else self.keys[name].fill_null(strategy="forward") for name in first]
            group = row_codes(cells, self.height)
        yield (coarsest := group)
        had = np.bincount(group[parts], minlength=self.height)[group[margin.rows]]
        for name in dict.fromkeys([*first, *self.keys]):
            if name != margin.column and had.max() > 1:
                finer = number_rows(group, self.codes(name))[0]
                have = np.bincount(finer[parts], minlength=self.height)[finer[margin.rows]]
                if (have < had).any() and 2 * np.count_nonzero(have) >= np.count_nonzero(had):
                    group, had = finer, have
                    yield group
        marked = np.bincount(margin.rows, minlength=self.height)
        for way in (slice(None), slice(None, None, -1)):  # each total is above its parts, or each is below
            if len(margin.rows) > 1 and marked[way][live[way].argmax()]:
                yield number_rows(coarsest, np.cumsum(marked[way])[way])[0]


def is_design(values: Floats) -> bool:
    """Whether numbers are levels, such as times or doses: evenly spaced, or each met as often as the next."""
    levels, counts = np.unique(values, return_counts=True)
    if len(steps := np.diff(levels)) == 0:
        return False
    even = np.ptp(steps) <= _FINEST * steps[0] and counts.max() <= _UNBALANCED * counts.min()
    even = even if len(steps) > 1 else steps[0] == 1
    return bool(even or (counts.min() >= _REPLICATES and np.ptp(counts) <= 1))


def common_unit(values: Floats) -> Floats:
    """The greatest common divisor of each column, to a millionth: what it may have been rounded to."""
    values = np.clip(values, -1e12, 1e12)
    scale = np.where((values != np.floor(values)).any(0), 1 / _FINEST, 1)
    return np.maximum(np.gcd.reduce(np.rint(values * scale).astype(np.int64), 0), 1) / scale  # type: ignore[no-any-return]


def used_numbers(table: Table, name: str) -> list[Floats]:
    """A column's numbers, or the trials and successes of cells such as 6-11; none for words or dates."""
    with suppress(DataError):  # the verb refuses it, with more to say
        if holds_pairs(table.column(name)):
            return [side.values.to_numpy() for side in reversed(read_pairs(table.column(name)))]
        if (values := table.numbers(name).values).dtype == pl.Float64 and values.count():
            return [values.to_numpy()]
    return []


def is_opaque(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration)


def _quick_readings(columns: list[pl.Series]) -> Iterator[pl.DataFrame]:
    """Unused columns are only witnesses, so they get a plain reading; and end to end, since each call has a cost."""
    text = pl.first()
    for at in range(0, len(columns), step := 1 + _CELLS // len(columns[0]) if columns else 1):
        batch = columns[at : at + step]
        read = pl.concat([column.cast(pl.String).alias("text") for column in batch]).to_frame()
        if all(column.dtype.is_integer() for column in batch):  # which have no padding, commas or words
            read = read.with_columns(hash=text.hash(), number=text.cast(pl.Float64), code=False, worded=False)
        else:
            read = read.select(text.str.strip_chars().replace("", None)).with_columns(
                hash=text.hash(),
                number=text.str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False),
                code=text.str.contains("^0[0-9]"),
                worded=text.str.contains(words.whole_label(words.ANY, words.TEAMS)),
            )
        yield from read.iter_slices(len(columns[0]))
