"""A table as the search for totals sees it: keys that say what a row is about, and measures that may add up."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError
from truetalent.io.cells.labels import row_codes
from truetalent.io.cells.pairs import holds_pairs, read_pairs
from truetalent.io.repair import column_roles as r
from truetalent.io.repair import words
from truetalent.io.repair.witnesses import quick_readings
from truetalent.io.table import Table
from truetalent.memo import memoised
from truetalent.numerics.codes import number_rows

# The evidence, in bits, in a label that repeats its group's, as New York's does; in one such as Total Wine or a blank;
# in one such as Total; and in 2TM.
ECHO, HINT, PLAIN, CERTAIN = 1, 5, 9, 1000
NAMING_KEYS = 6  # from the left, among which one may name the labels of another
PARENTS_LISTED = 0.25  # of the parents that a column names, the least share that must have rows of their own
LARGER = 1.25  # times the mean row, for some rows to be tried as totals; with two parts each they are 1.5
_LARGEST = 1e100  # past which a cell is taken for a blank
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


class Subjects(NamedTuple):
    """The labels of a column, such as North Total, that name other rows."""

    rows: Bools
    key: str  # where those others are called North: the same column, or another
    codes: Ints  # of that key, with each of the rows among those that it names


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
        self.keys: dict[str, pl.Series] = {}  # as text, or as whole numbers
        self.hashes: dict[str, Ints] = {}
        self.worded: list[str] = []  # the keys in which some label could mark a total
        self._label_keys: list[str] = []  # those that are not also measures
        for name, read in quick_readings({name: table.column(name) for name in others}).items():
            is_label = name in only_keys or read.numbers is None or r.plays(r.ID, name)
            if read.numbers is not None and not is_label:
                measures.append(read.numbers)
            if name in only_keys or read.numbers is None or not (read.numbers > np.floor(read.numbers)).any():
                self.keys[name], self.hashes[name] = read.cells, read.hashes
                self.worded += [name] if read.worded else []
                self._label_keys += [name] if is_label else []
        self._measures, self._count = measures, count
        self._declared = bool(uses.entity and count)  # whether the verb says which is the size
        self._is_designed = memoised(lambda i: not (self._declared and i < count) and is_design(_known(measures[i])))
        self.codes = memoised(lambda name: number_rows(self.hashes[name])[0])
        self.says: Callable[..., Bools] = memoised(lambda name, *patterns: words.says(self.keys[name], *patterns))
        self._subjects = memoised(self._find_subjects)

    def _could_be_size(self, i: int) -> bool:
        if np.count_nonzero(self._measures[i] < 0) >= _SIGNED * self.height or self._is_designed(i):
            return False
        return bool(common_unit(_known(self._measures[i])) > _FINEST)

    @cached_property
    def _sizes(self) -> Bools:
        return np.array([self._could_be_size(i) for i in range(len(self._measures))], bool)

    @cached_property
    def sized(self) -> bool:
        return self._declared or bool(self._sizes.any())

    @property
    def is_searchable(self) -> bool:
        """Without a size, only a label or a blank can point to a total."""
        labelled = self.worded or any(cells.has_nulls() for cells in self.keys.values())
        return bool(self._measures and self.height and (labelled or self.sized))

    @cached_property
    def _order(self) -> list[int]:
        """Unless the verb says, the size is a count, and one that the verb uses if there is one."""

        def unlikeness(i: int) -> tuple[bool, bool, bool, bool, float]:
            cells = np.where(abs(self._measures[i]) < _LARGEST, self._measures[i], 0)
            fractional = bool((cells != np.floor(cells)).any())
            return self._is_designed(i), not self._sizes[i], fractional, i >= self._count, -cells.std()

        order = list(range(len(self._measures)))
        lead = 0 if self._declared or len(order) < 2 else min(order, key=unlikeness)
        return sorted(order, key=lambda i: i != lead)

    @cached_property
    def _cells(self) -> Floats:
        return np.array([self._measures[i] for i in self._order], np.float64).reshape(-1, self.height).T

    @cached_property
    def blank(self) -> Bools:
        return ~(abs(self._cells) < _LARGEST)

    @cached_property
    def values(self) -> Floats:
        """(rows, measures), with 0 for a blank."""
        return np.where(self.blank, 0, self._cells)

    @cached_property
    def used(self) -> Bools:
        return np.array(self._order) < self._count

    @cached_property
    def designed(self) -> Bools:
        """The measures that a design has set, so that their sums prove nothing."""
        return np.array([self._is_designed(i) for i in self._order], bool)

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
        texts = [name for name, cells in self.keys.items() if cells.cast(pl.String).str.contains(r"\p{L}").any()]
        return max(texts, key=lambda name: self.codes(name).max(), default=self.roles.names[0])

    def _find_subjects(self, column: str) -> Subjects | None:
        """Of the keys whose labels a column's totals name, the one in which they name the most rows."""
        if column not in self.worded or not len(rows := np.flatnonzero(self.says(column, words.NAMING))):
            return None
        readings = [words.subjects(label) for label in self.keys[column].gather(rows)]
        best, most = None, 0
        for key in dict.fromkeys([column, *self._label_keys[:NAMING_KEYS]]):
            codes = self.codes(key)
            _, examples, heights = np.unique(codes, return_index=True, return_counts=True)
            known = {words.bare(label): code for code, label in enumerate(self.keys[key].gather(examples).to_list())}
            named = np.array([next((known[x] for x in subjects if x in known), -1) for subjects in readings])
            if (count := heights[np.unique(named[named >= 0])].sum()) > most:
                best, most = Subjects(np.zeros(self.height, bool), key, codes.copy()), count
                best.rows[rows[named >= 0]] = True
                best.codes[best.rows] = named[named >= 0]
        return best

    @cached_property
    def _echoes(self) -> dict[str, Bools]:
        """By column, the rows that repeat their label in a coarser key, as the town of South in the region of South."""
        echoes: dict[str, Bools] = {}
        for pair in combinations(list(self.keys)[:NAMING_KEYS], 2):
            if not any(name in self._label_keys for name in pair):  # two counts are often equal
                continue
            if not (same := self.hashes[pair[0]] == self.hashes[pair[1]]).any():
                continue
            parent, own = sorted(pair, key=lambda name: self.codes(name).max())
            rows, parents = np.flatnonzero(same & self.keys[own].is_not_null().to_numpy()), self.codes(parent)
            if len(np.unique(parents[rows])) >= PARENTS_LISTED * (parents.max() + 1):
                # A region may list both its total and a town of its own name. The total is the larger.
                rows = rows[np.argsort(-self.values[rows, 0], kind="stable")]
                alike = number_rows(*(self.codes(name)[rows] for name in self._splitting_keys))[0]
                marked = echoes.setdefault(own, np.zeros(self.height, bool))
                marked[rows[np.unique(alike, return_index=True)[1]]] = True
        return echoes

    @cached_property
    def _splitting_keys(self) -> list[str]:
        """Those that say what a row is about, as a word or a period's number does and a count does not."""
        return [
            name
            for name, cells in self.keys.items()
            if name in self._label_keys
            or is_design(self.hashes[name][cells.is_not_null().to_numpy()].astype(np.float64))
        ]

    def margins(self, live: Bools) -> list[Margin]:
        """In each column: labels that say total or hint at it, blanks, echoes, and the label that outweighs."""
        margins: dict[tuple[int, bytes], Margin] = {}
        sizes = self.values[:, 0] * live
        for name, cells in self.keys.items():
            marks = [(HINT, cells.is_null().to_numpy() & live)] if cells.has_nulls() else []
            marks += [(ECHO, self._echoes[name] & live)] if name in self._echoes else []
            marks = [(label, marked) for label, marked in marks if self._are_large(marked, live)]
            traded = np.zeros_like(live)
            if name in self.worded:
                plain, label = self.says(name, words.TOTAL), PLAIN
                hinted = self.says(name, words.PHRASE)
                if subjects := self._subjects(name):
                    hinted = hinted | subjects.rows
                    if np.ptp(subjects.codes[subjects.rows]):  # one alone may be Total Wine, beside a shop called Wine
                        plain = plain | subjects.rows
                if name in self.roles.teams and len(self.keys) > 1:
                    traded = self.says(name, words.TEAMS, *(["total"] if self.roles.person else []))
                    marks.append((CERTAIN if self.says(name, words.COUNTED_TEAMS).any() else label, traded))
                marks += [(label, plain & ~traded), (HINT, hinted & ~plain)]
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
        subjects = self._subjects(margin.column)
        named = {subjects.key: subjects.codes} if subjects and subjects.rows[margin.rows].any() else {}
        for name in dict.fromkeys([*first, *named, *self.keys]):
            if (name in named or name != margin.column) and had.max() > 1:
                finer = number_rows(group, named[name] if name in named else self.codes(name))[0]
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
    if len(levels) < 2:
        return False
    steps, fewest, most = levels[1:] - levels[:-1], counts.min(), counts.max()
    even = most <= _UNBALANCED * fewest and steps.max() - steps.min() <= _FINEST * steps[0]
    even = even if len(steps) > 1 else steps[0] == 1
    return bool(even or (fewest >= _REPLICATES and most - fewest <= 1))


def common_unit(values: Floats) -> Floats:
    """The greatest common divisor of each column, to a millionth: what it may have been rounded to."""
    values = values.clip(-1e12, 1e12)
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


def _known(values: Floats) -> Floats:
    known = abs(values) < _LARGEST
    return values if known.all() else values[known]
