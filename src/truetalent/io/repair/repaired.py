"""Repair an export in one step: clean names, tell namesakes apart, and leave out the rows that repeat others."""

from functools import cached_property

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Ints
from truetalent.errors import DataError, listed, plural
from truetalent.io.cells.labels import Levels, label_text, row_codes
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.readers.grid import row_list
from truetalent.io.repair import clues, words
from truetalent.io.repair import column_roles as r
from truetalent.io.repair.identity import id_columns, identified, one_name_each, one_to_one, people_of
from truetalent.io.repair.ledger import Ledger, Uses
from truetalent.io.repair.names import clean_names, similar_spellings_note
from truetalent.io.repair.totals import Totals, has_totals
from truetalent.io.table import Table
from truetalent.language.syntax import quoted

_NAMED = 20  # doubtful totals, in the filter that a refusal suggests
_RARE_NAMESAKES = 0.05  # if more names than this have two ages, the table spans birthdays


class RepairedTable:
    """Where `table` is only what an engine fetched, `first` holds the first rows, and no totals are sought."""

    def __init__(self, table: Table, uses: Uses, first: Table | None = None) -> None:
        self.roles, self.uses, self.labels = r.ColumnRoles(table.names), uses, uses.labels
        self.table, self.notes, self._whole = table, list[str](), first is None
        self._fetched_first = first
        self._ids: dict[str, pl.Series] = {}
        watched = self.roles.watched(self.labels, uses.columns)
        self._watched = [name for name in watched if is_text_column(table.column(name))]
        for name in self._watched:
            if name in uses.columns and (cleaned := clean_names(table.labels(name), self.table.distinct(name))):
                self.table = self.table.having(name, cleaned.names)
                self.notes += cleaned.notes
                if cleaned.ids is not None:
                    self._ids[name] = cleaned.ids.alias("The id")
        self._given = table  # an id in a name is a key

    @cached_property
    def _first(self) -> Table:
        return self._fetched_first or self._given.head(clues.FIRST_ROWS, self.roles.examined(self.uses.columns))

    @cached_property
    def names(self) -> pl.Series | None:
        """Who each row is about, for messages."""
        others = [name for name in self.labels if not r.plays(r.SEASON, name) and not r.plays(r.TEAM, name)]
        name = self.roles.person or next(iter([*others, *self.labels, *self.roles.teams]), None)
        column = self.table.column(name) if name else None
        return None if column is None or column.dtype.is_nested() else column

    def apart(self, name: str, kept: Bools, known: Levels | None, notes: list[str]) -> pl.Series:
        """A label column with one name for each kept entity and one entity for each name, if the table can tell."""
        whole = labels = self.table.labels(name)
        if not is_text_column(labels) or any(self.roles.is_id_of(other, name) for other in self.labels):
            return labels
        if r.plays(r.LAST_NAME, name):
            if (first := self.roles.first(r.FIRST_NAME)) is None or first not in self.labels:
                return labels
            whole = label_text(self.table.labels(first)) + " " + labels.cast(pl.String)
        for column in [name] if name in self._ids else id_columns(self._first, self.roles, name, self.uses.columns):
            ids = self._ids[name] if column == name else self.table.labels(column)
            own = column == name or self.roles.is_id_of(column, name)
            people = people_of(*(cells if kept.all() else cells.filter(kept) for cells in (whole, ids)))
            if one_to_one(people, own):
                if self._told_apart(name, ids):
                    break
                people = one_name_each(people, own and not r.plays(r.SERIAL, column), known)
                notes += similar_spellings_note(name, people["spelling"].unique())
                return identified(labels, whole, ids, people, known, notes)
        notes += [*similar_spellings_note(name, self.table.distinct(name)), *self._doubt_namesakes(name)]
        return labels

    def _told_apart(self, name: str, ids: pl.Series) -> bool:
        """Whether the entity's other columns do an id's work, as its state does for a county."""
        if (
            name == self.roles.person
            or r.plays(r.LAST_NAME, name)
            or name not in self.uses.entity
            or len(self.uses.entity) < 2
        ):
            return False
        keys = [self.table.labels(column) for column in self.uses.entity]
        return pl.DataFrame([*keys, ids]).n_unique() == pl.DataFrame(keys).n_unique()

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
            f"Each was taken as one. To keep them apart, give both {name} and {age} as `entity`."
        ]

    @cached_property
    def total_labels(self) -> dict[str, pl.Series]:
        """By column, the labels that could mark a total."""
        distinct = {name: self.table.distinct(name) for name in self._watched}
        found = {name: x.filter(words.says(x, self.roles.total_words(name))) for name, x in distinct.items()}
        return {name: labels for name, labels in found.items() if len(labels)}

    @property
    def suspect(self) -> bool:
        """Whether the table shows any of the clues for which all of it is searched for totals."""
        return bool(self.total_labels) or clues.rows_betray_totals(self.table, self.uses)

    @cached_property
    def _totals(self) -> Totals | None:
        """None where the table shows none. A large one is searched only on a clue."""
        small = len(self.table.rows) <= clues.SEARCHED_ROWS
        if self._whole and (small or self.suspect or has_totals(self._first, self.uses)):
            return Totals(Ledger(self._given, self.uses)) or None
        return None

    @property
    def totals(self) -> Bools:
        return self._totals.found if self._totals else np.zeros(len(self.table.rows), bool)

    def counted_once(self, kept: Bools, notes: list[str]) -> Bools:
        """The kept rows, less those that repeat others. A filter that asks for totals alone gets the lowest of them."""
        if (totals := self._totals) is None or not kept.any():
            return kept
        if not (kept & ~totals.found & ~totals.lone).any():
            totals = Totals(totals.ledger, kept)
            if not (kept & ~totals.found).any():
                return kept
        standing, replaced = self._standing(totals, kept)
        left = kept & ~replaced & (standing | ~totals.found)
        self._refuse_doubts(totals, kept & ~replaced, standing)
        traded = np.zeros_like(kept)
        for claim in totals.claims:
            traded[claim.totals] |= claim.margin.traded
        if len(rows := np.flatnonzero(kept & ~left & ~replaced & ~traded)):
            called = ((name, self._called(name, rows[marked[rows]])) for name, marked in totals.called.items())
            names = listed(
                dict.fromkeys(x if isinstance(x, str) else f"{name} {x}" for name, labels in called for x in labels),
                most=4,
            )
            notes.append(f"Left out as totals or averages of other rows: {self._places(rows)} ({names}).")
        if (standing & traded).any():
            notes += self._trade_note(kept & ~left & (replaced | traded), "total", "team")
        elif replaced.any():
            places = self._places(np.flatnonzero(replaced))
            notes.append(f"Where parts overlap or are not all there, their total was used instead. Left out {places}.")
        else:
            notes += self._trade_note(kept & ~left & traded, "team rows", "total")
        return left

    def _standing(self, totals: Totals, kept: Bools) -> tuple[Bools, Bools]:
        """The totals that are used in place of their parts; and those parts.

        A traded player's total stands unless the verb looks at teams. Any other stands only if its parts do not make
        it up, and the verb would have added them into one record anyway.
        """
        by_team = bool(set(self.uses.columns) & set(self.roles.all(r.TEAM, r.LEAGUE)))
        owners, parts = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
        for claim in totals.claims:
            if claim.margin.traded:
                barred = np.full(len(claim.totals), by_team and claim.complete)
            else:
                record = row_codes([self.table.labels(name) for name in self.labels], len(kept))
                barred = (record[claim.totals] != record[claim.parts]) | totals.found[claim.parts]
                barred |= claim.margin.column in self.uses.columns or not self.uses.entity
            allowed = kept[claim.totals] & ~np.isin(claim.totals, claim.totals[barred])
            owners.append(claim.totals[allowed])
            parts.append(claim.parts[allowed])
        owner, part = np.concatenate(owners), np.concatenate(parts)
        # Of two totals that share a part, the one with more parts stands.
        rank, best = np.empty(len(owner), np.intp), np.zeros(len(kept), np.intp)
        sizes = totals.ledger.values[owner, :1].sum(1)
        rank[np.lexsort((owner, sizes, np.bincount(owner, minlength=1)[owner]))] = np.arange(len(owner))
        np.maximum.at(best, part, rank)
        stands = ~np.isin(owner, owner[best[part] > rank])
        everyone = np.arange(len(kept))
        return np.isin(everyone, owner[stands]), np.isin(everyone, part[stands]) & kept

    def _refuse_doubts(self, totals: Totals, kept: Bools, standing: Bools) -> None:
        """A filter on the column in question settles a doubt, whichever rows it keeps."""
        doubts = [(name, rows[~standing[rows]], True) for name, rows in totals.overlaps]
        doubts += [(name, rows[~totals.found[rows]], False) for name, rows in totals.doubts]
        for name, rows, overlap in doubts:
            if name in self.uses.filtered or not len(rows := rows[kept[rows]]):
                continue
            labels, column, cells = self._called(name, rows), quoted(name), self.table.labels(name)
            which, named = f"{self._places(rows).capitalize()} ({listed(labels, most=3)})", f"not missing({column})"
            if overlap:
                raise DataError(
                    f"{which} may add up other rows, but those come to far more, so they overlap or include "
                    f'subtotals. Choose rows that count everything once, as in where="{column} in [...]".'
                )
            leave = named if cells.gather(rows).has_nulls() else f"{column} not in {labels[:_NAMED]}"
            keep = f"missing({column}) or {named}" if cells.has_nulls() else named
            raise DataError(
                f"{which} may add up other rows, but the numbers do not prove it. "
                f'To leave out totals, give where="{leave}". To keep every row, give where="{keep}".'
            )

    def _called(self, name: str, rows: Ints) -> list[object]:
        labels = self.table.labels(name).gather(rows).unique(maintain_order=True)
        plain = labels.dtype.is_numeric() and not labels.has_nulls()
        return labels.to_list() if plain else label_text(labels).fill_null("no name").to_list()

    def _places(self, rows: Ints) -> str:
        return row_list(self.table.rows[rows].tolist())

    def _trade_note(self, gone: Bools, stays: str, goes: str) -> list[str]:
        if not gone.any():
            return []
        first = int(gone.argmax())
        who = "" if self.names is None else f" ({self.names[first]})"
        return [
            f"A traded player's season was counted once, by his {stays}. "
            f"Left out {plural(int(gone.sum()), f'{goes} row')}, starting at row {self.table.rows[first]}{who}."
        ]
