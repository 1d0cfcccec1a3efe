"""`label`: a column that is shown beside the entity, and by which one may be looked up. It moves no estimate."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from truetalent.errors import DataError, check_free, listed
from truetalent.io.cells.labels import match_labels, match_rows
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import as_text, can_parse
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request


@dataclass(frozen=True, eq=False)
class EntityNames:
    """Each entity's label: the latest that is not blank. Without a `label`, every method leaves things as they are."""

    label: str | None
    table: pl.DataFrame  # the columns that say whose record it is, and then the label

    @classmethod
    def read(
        cls,
        source: Source,
        label: str | None,
        keys: pl.DataFrame,
        where: str | None,
        *,
        time: str | None = None,
        reserved: Container[str] = (),
        numbered: bool = False,
    ) -> "EntityNames":
        """For the entities in `keys`. `numbered` says that each row is one, and is known by its number."""
        if label is None or as_text(label) in keys.columns:
            return NO_NAMES
        check_free([label], reserved)
        return cls(label, _latest(source, label, keys, where, time, numbered))

    def with_rows(
        self,
        source: Source,
        keys: pl.DataFrame,
        where: str | None,
        *,
        time: str | None = None,
        numbered: bool = False,
    ) -> "EntityNames":
        """With the labels of further rows, whose entities are `keys`, if those rows have any."""
        if self.label is None or not can_parse(source, self.label):
            if numbered:
                return NO_NAMES  # another table's row numbers say nothing of these
            self._refuse_labels_as_keys(keys)
            return self
        new = _latest(source, self.label, keys.select(self._keys), where, time, numbered)
        old = self.table.filter(match_rows(self.table, new.select(self._keys)) < 0) if len(new) else self.table
        return replace(self, table=new if numbered else pl.concat([old, new], how="vertical_relaxed"))

    def key_columns(self, source: Source, keys: pl.DataFrame, where: str | None) -> list[pl.Series]:
        """Those that say whose each of some new rows is: its key, and its label."""
        return self.with_rows(source, keys, where).beside(keys).get_columns()

    def _refuse_labels_as_keys(self, keys: pl.DataFrame) -> None:
        """A name in the column of ids would otherwise be answered for as a newcomer."""
        if self.label is None or self.table[self.label].dtype.is_numeric():
            return
        for column in (keys[name] for name in self._keys if not keys[name].dtype.is_numeric()):
            given = column.drop_nulls().unique(maintain_order=True)
            new = given.filter(match_labels(given, self.table[column.name].unique()) < 0)
            if len(named := new.filter(match_labels(new, self.table[self.label].unique()) >= 0)):
                own = listed(map(repr, self.keys_called(named[0])[column.name].unique(maintain_order=True)), "or")
                raise DataError(
                    f"{column.name} has {named[0]!r}, which is the {self.label} of {own}. Give that {column.name}; "
                    f"or if this is a newcomer, add a column {self.label}."
                )

    @property
    def columns(self) -> list[str]:
        return [] if self.label is None else [self.label]

    @property
    def _keys(self) -> list[str]:
        return self.table.columns[:-1]

    def beside(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A table of entities, with each one's label after its key."""
        if self.label is None:
            return frame
        after = max(map(frame.columns.index, self._keys)) + 1
        return frame.clone().insert_column(after, self._of(frame))

    def _of(self, frame: pl.DataFrame) -> pl.Series:
        places = pl.Series(match_rows(frame, self.table.select(self._keys)))
        return self.table.to_series(-1).gather(places.set(places < 0, None))

    def titles(self, frame: pl.DataFrame, entity: Sequence[str], others: Sequence[str] = ()) -> list[str]:
        """What to call these rows: by label, with the entity too where that is shared or blank; and then `others`."""
        titles = [", ".join(map(_written, key)) for key in frame[list(entity)].rows()]
        if self.label is not None:
            owners = self.table.select(*entity, self.label).unique()[self.label]
            shared = set(owners.filter(owners.is_duplicated()))
            for i, label in enumerate(self._of(frame)):
                if label is not None:
                    titles[i] = f"{_written(label)} ({titles[i]})" if label in shared else _written(label)
        for name in others:
            if name not in entity:
                titles = [f"{title}, {_written(value)}" for title, value in zip(titles, frame[name], strict=True)]
        return titles

    def keys_called(self, name: Any) -> pl.DataFrame:
        """The keys of those that have this label."""
        if self.label is None or isinstance(name, tuple | list):
            return self.table.clear()
        labels = self.table[self.label]
        place = match_labels([name], labels)[0]
        return self.table.filter(labels == labels[int(place)] if place >= 0 else pl.lit(False)).select(self._keys)

    def only_key(self, name: Any) -> tuple[Any, ...] | None:
        """The key of the one entity that has this label, if any has."""
        keys = self.keys_called(name)
        if len(keys) > 1:
            choices = listed((repr(key if len(key) > 1 else key[0]) for key in keys.rows()), "or")
            raise DataError(f"{len(keys):,} entities are called {name!r}. Give its {listed(keys.columns)}: {choices}.")
        return keys.row(0) if len(keys) else None

    @property
    def choices(self) -> list[str]:
        """For suggesting what a mistyped name was meant to be."""
        if self.label is None:
            return []
        return self.table[self.label].cast(pl.String).unique(maintain_order=True).to_list()


NO_NAMES = EntityNames(None, pl.DataFrame())


def _written(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _latest(
    source: Source, label: str, keys: pl.DataFrame, where: str | None, time: str | None, numbered: bool
) -> pl.DataFrame:
    """Each entity's last label that is not blank: in order of time, if the rows have one, and then as they stand."""
    entity = [name for name in keys.columns if not (numbered and name == "row")]
    times = [time] if time and can_parse(source, time) else []
    known = {name: keys[name].drop_nulls().unique() for name in entity}
    rows = read(source, Request(entity=entity, shown=[label], numbers=times, where=where, every_row=True, known=known))
    labels = rows.labels.with_columns(row=rows.rows) if numbered else rows.labels
    if times:
        labels = labels[np.argsort(np.nan_to_num(rows.numbers[times[0]], nan=-np.inf), kind="stable")]
    return labels.select(*keys.columns, label).drop_nulls().unique(keys.columns, keep="last", maintain_order=True)
