"""Repair an export in one step: clean names, tell namesakes apart, and find the rows that repeat others."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, listed, plural
from truetalent.io.cells.labels import Levels, label_text, row_codes
from truetalent.io.cells.numbers import is_text_column, read_cells, trimmed
from truetalent.io.cells.pairs import holds_pairs, read_pairs
from truetalent.io.readers.grid import row_list
from truetalent.io.repair import column_roles as r
from truetalent.io.repair.names import clean_names, disambiguate, identifies, similar_spellings_note
from truetalent.io.repair.summaries import NO_NAME, SUMMARY, SummaryEvidence, are_summaries, career_lines
from truetalent.io.repair.trades import COUNTED_TEAM, TOTAL_TEAM, Trade, TradeRows, find_trades
from truetalent.io.table import Table

_MEASURES = 40  # numeric columns that are asked for evidence
_NAMELESS_SHARE, _MAX_NAMELESS = 0.1, 1000  # more rows without a name are a gappy column, not totals
_RARE_NAMESAKES = 0.05  # if more names than this have two ages, the table spans birthdays
_FEWEST_OTHERS = 5  # among fewer rows, one can easily outweigh the rest


class RepairedTable:
    """`labels` are the columns that a verb groups by, and `used` all that it reads. Each finding is made once."""

    def __init__(self, table: Table, labels: Sequence[str], used: Sequence[str]) -> None:
        self.roles, self.labels, self.used = r.ColumnRoles(table.names), labels, used
        self.table, self.notes = table, list[str]()
        self._ids: dict[str, pl.Series] = {}
        self._watched = [name for name in self.roles.watched(labels, used) if is_text_column(table.column(name))]
        for name in self._watched:
            if name in used and (cleaned := clean_names(table.labels(name), self.table.distinct(name))):
                self.table = self.table.having(name, cleaned.names)
                self.notes += cleaned.notes
                if cleaned.ids is not None:
                    self._ids[name] = cleaned.ids.alias("The id")
        others = (name for name in labels if not r.plays(r.SEASON, name) and not r.plays(r.TEAM, name))
        self._who = self.roles.person or next(others, None)

    @cached_property
    def names(self) -> pl.Series | None:
        """Who each row is about, for messages."""
        name = self._who or next(iter([*self.labels, *self.roles.teams]), None)
        column = self.table.column(name) if name else None
        return None if column is None or column.dtype.is_nested() else column

    def apart(self, name: str, kept: Bools, known: Levels | None, notes: list[str]) -> pl.Series:
        """A label column in which no two kept entities share a name, if the table can tell them apart."""
        labels = self.table.labels(name)
        if not is_text_column(labels) or self.roles.id_of(name) in self.labels:
            return labels
        notes += similar_spellings_note(name, self.table.distinct(name))
        whole = labels
        if r.plays(r.LAST_NAME, name):
            if (first := self.roles.first(r.FIRST_NAME)) is None or first not in self.labels:
                return labels
            whole = label_text(self.table.labels(first)) + " " + labels.cast(pl.String)
        if (ids := self._id(name, whole)) is None:
            notes += self._doubt_namesakes(name)
            return labels
        return disambiguate(labels, whole, ids, kept, known, notes)

    def _id(self, name: str, names: pl.Series) -> pl.Series | None:
        if name in self._ids:
            return self._ids[name]
        column = self.roles.id_of(name)
        if column is None or self.table.column(column).dtype.is_nested():
            return None
        ids = self.table.labels(column)
        return ids if identifies(ids, names) else None

    def _doubt_namesakes(self, name: str) -> list[str]:
        age = self.roles.first(r.AGE)
        if name != self.roles.person or not age or age in self.labels or self.roles.first(r.SEASON):
            return []
        ages = pl.DataFrame({"name": self.table.labels(name), "age": self.table.column(age)}).unique()
        twice = ages.drop_nulls().filter(pl.col("name").is_duplicated())["name"].unique().sort()
        if not 0 < len(twice) / max(len(ages), 1) <= _RARE_NAMESAKES:
            return []
        return [
            f"Some names come with two ages, and no id tells whether they are one person: {listed(twice, most=5)}. "
            f"Each was taken as one. To keep them apart, group by both {name} and {age}."
        ]

    @property
    def suspect(self) -> bool:
        """Whether any row could be a total or an average, which only the whole table can settle."""
        nameless = self._nameless.any() and self._watched[0] not in self.labels
        return bool(self._totals or self.candidates or nameless)

    def without_summaries(self, kept: Bools, notes: list[str]) -> Bools:
        """The kept rows, less totals and averages of others. A filter that asks for those alone gets them."""
        if self.candidates or self._nameless.any():
            rows, words = self._summaries(notes)
            rows, words = rows[kept[rows]], words.filter(kept[rows]).unique(maintain_order=True)
            if 0 < len(rows) < kept.sum():
                places = row_list(self.table.rows[rows].tolist())
                notes.append(f"Left out as totals or averages of other rows: {places} ({listed(words, most=4)}).")
                kept = kept.copy()
                kept[rows] = False
        return kept

    def _words(self, name: str, pattern: str) -> pl.Series:
        words = self.table.distinct(name)
        return words.filter(words.str.contains(pattern))

    def matching(self, name: str, words: pl.Series) -> Bools:
        return self.table.labels(name).cast(pl.String).is_in(words.implode()).fill_null(False).to_numpy()

    @cached_property
    def candidates(self) -> dict[str, pl.Series]:
        """By column, the labels that could mark a summary row."""
        matches = {name: self._words(name, SUMMARY) for name in self._watched}
        return {name: words for name, words in matches.items() if len(words)}

    @cached_property
    def _nameless(self) -> Bools:
        """The rows with no name, if they are few enough to be totals."""
        if self._watched and len(self.table.distinct(self._watched[0])):
            names = self.table.labels(self._watched[0])
            if 0 < names.null_count() <= np.clip(_NAMELESS_SHARE * len(names), 2, _MAX_NAMELESS):
                return names.is_null().to_numpy()
        return np.zeros(len(self.table.rows), bool)

    def _summaries(self, notes: list[str]) -> tuple[Ints, pl.Series]:
        """The summary rows, and what each is called."""
        called = pl.repeat(None, len(self.table.rows), dtype=pl.String, eager=True)
        careers = np.zeros(len(called), bool)
        for name, words in self.candidates.items():
            labels = self.table.labels(name).cast(pl.String)
            called = called.fill_null(labels.set(pl.Series(~self.matching(name, words)), None))
            careers |= career_lines(labels)
        ordinary = called.is_null().to_numpy() & ~self._nameless & ~careers
        rows = np.setdiff1d(np.flatnonzero(~ordinary), [trade.total for trade in self.trades])
        for trade in self.trades:
            ordinary[[*trade.subtotals, *([trade.total] if trade.complete else trade.parts)]] = False
        words, measures = called.gather(rows).fill_null(NO_NAME), self._measures(np.arange(len(called)))[1]
        proved = are_summaries(rows, words, careers[rows], SummaryEvidence(measures, ordinary, self._groupings))
        counts = measures[:, ~np.any(measures % 1 > 0, 0)]
        larger = np.all(counts[rows] > np.nansum(counts[ordinary], 0), 1) & ~proved
        larger &= (words != NO_NAME).to_numpy() | (self._watched[0] not in self.labels)  # or it goes as a blank
        if larger.any() and counts.size and ordinary.sum() >= _FEWEST_OTHERS:
            notes.append(
                f"Row {self.table.rows[rows[larger][0]]} ({words.filter(larger)[0]}) is larger than all the others "
                "together, but is not their sum, so it was kept. If it is a total, leave it out with where."
            )
        return rows[proved], words.filter(proved)

    @cached_property
    def _groupings(self) -> list[Ints]:
        """The ways to group rows in which a total could stand for a group: by season, by a label, or by both."""
        seasons = self._keys(self.roles.all(r.SEASON))
        names = dict.fromkeys([*self._watched, *self.labels, *self.roles.all(r.LEAGUE)])
        choices = [self._keys([name]) for name in names]
        choices += [seasons, *(seasons + columns for columns in choices if seasons)]
        return [row_codes(columns, len(self.table.rows)) for columns in choices]

    def _keys(self, names: Sequence[str]) -> list[pl.Series]:
        return [self.table.labels(name) for name in names if not self.table.column(name).dtype.is_nested()]

    def _measures(self, rows: Ints) -> tuple[list[str], Floats]:
        """The numeric columns on these rows, the used ones first."""
        keys = {*self.roles.all(r.SEASON, r.AGE, r.RANK, r.POSITION), *self.labels, *self._watched}
        measures: dict[str, Floats] = {}
        for name in dict.fromkeys([*self.used, *self.table.names]):
            if name in keys or name.lower().endswith("id") or len(measures) >= _MEASURES:
                continue
            with suppress(DataError):  # a column that the verb does not use must not stop it
                column = self.table.column(name).gather(rows)
                if name in self.used and holds_pairs(column):
                    measures |= {f"{name} {side}": x.values.to_numpy() for side, x in enumerate(read_pairs(column))}
                    continue
                if is_text_column(column) and not column.cast(pl.String).head(50).str.contains("^[^A-Za-z]+$").any():
                    continue
                values = read_cells(column, lambda: self.table.mark).values
                if values.dtype == pl.Float64 and values.is_finite().any() and not (values.abs() > 1e100).any():
                    measures[name] = values.to_numpy()
        return list(measures), np.array([*measures.values()], np.float64).reshape(len(measures), len(rows)).T

    @cached_property
    def _totals(self) -> tuple[str, Bools] | None:
        """The team column, and the rows in which it says total."""
        for team in filter(self._watched.__contains__, self.roles.teams):
            if len(words := self._words(team, TOTAL_TEAM)):
                return team, self.matching(team, words)
        return None

    @cached_property
    def trades(self) -> list[Trade]:
        """Each traded player's total row with its parts, sought among the rows of one player and season."""
        if self._totals is None:
            return []
        team, is_total = self._totals
        players = self._players()
        seasons = self._keys(self.roles.all(r.SEASON, r.AGE, r.SPLIT))
        if not players:  # a player's own page may give the year once, beside his total
            seasons = [season.fill_null(strategy="forward") for season in seasons]
        group = row_codes([*players, *seasons], len(self.table.rows))
        sizes, totals = np.bincount(group), np.bincount(group, is_total)
        rows = np.flatnonzero((totals[group] > 0) & (sizes[group] > 1))
        names, measures = self._measures(rows) if len(rows) else ([], np.empty(0))
        if not names:
            return []
        teams = self.table.labels(team).gather(rows).cast(pl.String)
        ranks = [
            group[rows],
            *(row_codes([rank.gather(rows)], len(rows)) for rank in self._keys(self.roles.all(r.RANK))),
        ]
        # Sports-Reference gives a player's rows one rank.
        one_rank = len(ranks) > 1 and len(np.unique(ranks, axis=1).T) == len(np.unique(group[rows]))
        lines = TradeRows(
            group=group[rows],
            total=is_total[rows],
            measures=np.nan_to_num(measures),
            games=np.array([r.plays(r.GAMES, name) for name in names]),
            certain=one_rank or bool(teams.str.contains(COUNTED_TEAM).any()),
            named=bool(players),
            seasons=bool(self.roles.all(r.SEASON, r.AGE)),
            others=sizes[totals == 0],
        )
        return [
            Trade(int(rows[total]), rows[subtotals].tolist(), rows[parts].tolist(), complete)
            for total, subtotals, parts, complete in find_trades(lines)
        ]

    def _players(self) -> list[pl.Series]:
        """What tells one player from another. A page of one player's seasons has nothing."""
        taken = self.roles.all(r.TEAM, r.LEAGUE, r.SEASON, r.AGE, r.RANK, r.POSITION)
        texts = (name for name in self.table.names[:3] if name not in taken and is_text_column(self.table.column(name)))
        first = (name for name in texts if len(self._words(name, r"^\p{L}")))
        name = self._who or self.roles.player_id or next(first, None)
        if name is None or not self._keys([name]):
            return []
        names = self.table.labels(name)
        ids = self._id(name, names)
        if is_text_column(names) and (cleaned := clean_names(names, self.table.distinct(name))):
            names, ids = cleaned.names, cleaned.ids if ids is None else ids
        return [names] if ids is None else [trimmed(ids).fill_null(names.cast(pl.String))]

    def counted_once(self, kept: Bools, notes: list[str]) -> Bools:
        """A total stands for the season, unless the verb looks at teams or leagues, which only the parts have."""
        if self._totals is None or not self.trades:
            return kept
        kept = kept.copy()
        by_team = bool(set(self.used) & set(self.roles.all(r.TEAM, r.LEAGUE))) and (kept & ~self._totals[1]).any()
        totals, parts = [], []
        for trade in self.trades:
            if kept[trade.total] and not (by_team and trade.complete):
                parts += [row for row in (*trade.subtotals, *trade.parts) if kept[row]]
            elif kept[trade.parts].any() or (by_team and trade.complete):
                totals += [row for row in (trade.total, *trade.subtotals) if kept[row]]
        for rows, stays, goes in ((parts, "total", "team"), (totals, "team rows", "total")):
            if rows:
                first = min(rows)
                who = "" if self.names is None else f" ({self.names[first]})"
                notes.append(
                    f"A traded player's season was counted once, by his {stays}. "
                    f"Left out {plural(len(rows), f'{goes} row')}, starting at row {self.table.rows[first]}{who}."
                )
                kept[rows] = False
        return kept
