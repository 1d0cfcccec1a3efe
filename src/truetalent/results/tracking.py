"""What a projection of one statistic and one of several share: a time, entities to look up, and updates."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, unknown
from truetalent.io.cells.labels import encode_entities, label_text
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.rows import Rows
from truetalent.notes import only
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.panel import Panel
from truetalent.projection.reader import PanelReader, check_plausible, time_of, times_as_given
from truetalent.projection.times import same_games
from truetalent.results.base import Result
from truetalent.results.entity_predictions import check_one, named, newcomer_notes
from truetalent.results.names import EntityNames
from truetalent.results.sport import is_sport
from truetalent.results.updating import update_call, updated_notes


class Tracks(Result):
    """A result supplies these attributes, and the members that raise NotImplementedError."""

    reader: PanelReader
    filter_run: FilterRun  # of several statistics, any one's
    names: EntityNames
    skipped: pl.DataFrame

    @cached_property
    def estimates(self) -> pl.DataFrame:
        raise NotImplementedError

    @cached_property
    def past_estimates(self) -> pl.DataFrame:
        raise NotImplementedError

    @cached_property
    def _ranking(self) -> Ints:
        """The order of `table`, among those who have been seen."""
        raise NotImplementedError

    def _read_more(self, source: Source, where: str | None) -> tuple[Panel, Rows, Callable[[Ints, float], Self]]:
        """The new rows, and what gives this result with them, less some old rows, at a new time."""
        raise NotImplementedError

    @property
    def method(self) -> str:
        return self.filter_run.method

    @property
    def entity(self) -> list[str]:
        return self.reader.entity

    @property
    def dated(self) -> bool:
        return self.filter_run.panel.dated

    @property
    def at(self) -> Any:
        """The time of `table`: a date or a number."""
        return times_as_given(np.array([self.filter_run.at]), self.dated)[0]

    @property
    def table(self) -> Any:
        """Everyone seen before `at`, best first: what is expected then, in neutral conditions."""
        return as_kind(self.estimates, self.frame_kind)

    @property
    def current(self) -> Any:
        """The rows of `table` for those seen in the last season or year, and those who have only a prior."""
        return as_kind(self.estimates.filter(self._recent[self._ranking]), self.frame_kind)

    @property
    def current_first(self) -> pl.DataFrame:
        """`current` and then the rest of `table`, as Polars."""
        recent = self._recent[self._ranking]
        return pl.concat([self.estimates.filter(recent), self.estimates.filter(~recent)])

    @property
    def history(self) -> Any:
        """A row for each input row, in order, with talent as known just before its time."""
        return as_kind(self.past_estimates, self.frame_kind, self._index)

    def row_of(self, key: Any) -> pl.DataFrame:
        """One entity's row of `table`, as Polars."""
        return self.estimates.filter(self._seen[self._ranking] == self._code(key))

    def __contains__(self, key: Any) -> bool:
        return self._find(key) is not None or any(map(self.__contains__, self.names.keys_called(key).rows()))

    __iter__ = None  # or Python would loop over p[0], p[1], ...

    def unseen(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> list[str]:
        panel = self.filter_run.panel
        future = self.reader.future_rows(open_source(data, sheet, encoding, self.literal_cells), where, panel, None)
        frame = future.rows.labels
        known = np.isin(future.entity, self._seen) | (future.given.get("has_outside", np.nan) == 1)
        notes = newcomer_notes(frame.filter(future.complete & ~known).select(self.entity))
        for term in panel.covariates:
            if term.column in panel.levels.keys() & future.given.keys():
                levels = frame.filter(future.given[term.column] < 0).select(term.text)
                if len(levels):
                    notes.append(f"With no record, these values of {term.text} count as average: {named(levels)}.")
        return notes + only(future.rows.notes, "near_miss")

    def update(
        self,
        data: Any,
        *,
        replace: bool = False,
        at: Any = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Self:
        """This projection with more rows, at the same parameters.

        replace  lets rows stand in for all that were absorbed for the same entity and time; otherwise they are refused
        at       by default just after the last new row, or the old `at` if that is later
        """
        source, filter_run = open_source(data, sheet, encoding, self.literal_cells), self.filter_run
        new, records, extended = self._read_more(source, where)
        when = None if at is None else time_of(at, self.dated, new.rows["time"])
        check_plausible(records, new, when, filter_run.panel)
        old, partners = same_games(filter_run.panel.rows, new.rows, self.dated)
        again = np.unique(partners[filter_run.absorbed[old]])
        if len(again) and not replace:
            time = times_as_given(new.rows["time"][again[:1]], self.dated)[0]
            others = f", like {len(again) - 1:,} more" if len(again) > 1 else ""
            raise DataError(
                f"{records.place(again[0])}: this entity's record for {time} is already counted{others}. "
                "Give only new rows, or pass replace=True to correct the old ones."
            )
        latest = new.rows["time"][new.rows["played"] > 0].max(initial=-np.inf) + filter_run.params["step"]
        updated = extended(old, max(filter_run.at, float(latest)) if when is None else when)
        reader, absorbed = updated.reader, updated.filter_run.absorbed
        if not absorbed.any():
            raise DataError("No row lies before `at`. Give a later one.")
        place, kept = self.skipped[" place"].to_numpy(), len(absorbed) - len(records.n)
        skipped = [
            self.skipped.with_columns(pl.Series(" place", place - np.searchsorted(old, place))),
            reader.skipped(records).with_columns(pl.col(" place") + kept),
        ]
        index = source.index_of(np.union1d(records.rows, records.left_out))
        if index is not None and self._index is not None:
            index = self._index.delete(old + np.searchsorted(place, old, "right")).append(index)
        changes: dict[str, Any] = {
            "_index": None if self._index is None else index,
            "notes": updated_notes(self.notes, records.notes, reader.entities[len(self.reader.entities) :]),
            "call": update_call(source.path, replace, at, where=where, sheet=sheet, encoding=encoding),
            "names": self.names.with_rows(source, reader.entities, where, time=reader.time),
            "skipped": pl.concat(skipped, how="vertical_relaxed"),
        }
        return dataclasses.replace(updated, **changes)

    @cached_property
    def _last_played(self) -> Floats:
        """See `FilterRun.last_played`."""
        return self.filter_run.last_played

    @cached_property
    def _seen(self) -> Ints:
        return np.flatnonzero(self._last_played != -np.inf)

    @property
    def _last_seen(self) -> pl.Series:
        last = self._last_played[self._seen]
        return times_as_given(np.nan_to_num(last), self.dated).set(pl.Series(np.isnan(last)), None)

    @property
    def _recent(self) -> Bools:
        since = self.filter_run.calendar.last.max() - self.filter_run.params["period"]
        return np.asarray(~(self._last_played[self._seen] <= since))

    def _with_skipped(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table of the panel's rows, with labels, and with nulls for each row that was left out."""
        if not self.skipped.is_empty():
            both = pl.concat([self.skipped, table.with_row_index(" place")], how="diagonal_relaxed")
            table = both.sort(" place", maintain_order=True).drop(" place")
        return self.names.beside(table)

    def _named_steps(self, levels: Mapping[str, float]) -> dict[str, float]:
        names = {} if is_sport(self.entity) else {"league": "overall level"}
        return {names.get(step, step): level for step, level in levels.items()}

    def _title(self, code: int) -> str:
        return self.names.titles(self.reader.entities[code], self.entity)[0]

    def _find(self, key: Any) -> int | None:
        parts, entities = key if isinstance(key, tuple | list) else (key,), self.reader.entities
        check_one(parts)
        if len(parts) != entities.width:
            return None
        own = pl.DataFrame([[str(part)] for part in parts], entities.columns, orient="col")
        code = int(encode_entities(own, entities)[0][0])
        return code if code in self._seen else None

    def _code(self, key: Any) -> int:
        if (code := self._find(key)) is not None:
            return code
        if (called := self.names.only_key(key)) and (code := self._find(called)) is not None:
            return code
        if len(self.entity) == 1:
            names = label_text(self.reader.entities.to_series()[self._seen])
            raise DataError(unknown(self.entity[0], key, [*names.head(50_000), *self.names.choices]))
        raise DataError(f"There is no record {key!r}. Give its {', '.join(self.entity)}, in that order.")


def steps_table(levels: Mapping[str, float]) -> pl.DataFrame:
    """From the rate after each step."""
    table = pl.DataFrame({"step": list(levels), "talent": pl.Series(levels.values(), dtype=pl.Float64).fill_nan(None)})
    return table.with_columns(change=pl.col("talent").diff())
