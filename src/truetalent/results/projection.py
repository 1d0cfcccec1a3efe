"""The result of `project`: each entity's filtered talent, its history, predictions and updates."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, check_level, listed, unknown
from truetalent.io.cells.labels import encode_entities, label_text
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import open_source
from truetalent.notes import Note, without
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.filtering import TalentEstimates
from truetalent.projection.marcel import Marcel
from truetalent.projection.panel import take_rows
from truetalent.projection.reader import FutureRows, PanelReader, time_of, times_as_given
from truetalent.results.base import Result
from truetalent.results.talent import Talent
from truetalent.shrinkage.conjugate import CONJUGATE_FAMILIES
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.predictive import ConjugatePredictive

# The names that the tables add to the user's own.
COLUMNS = ("talent", "low", "high", "reliability", "last_seen", "playing_time", "expected", "rate", "mean")


class Snapshot(NamedTuple):
    """What a projection showed when it was saved. A loaded one shows the same, without running its filter."""

    posterior: TalentEstimates  # of each entity that has been seen, at `at`
    conditions: pl.DataFrame


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Projection(Result):
    """Each entity's talent at one time, how it got there, and what to expect of it next."""

    level: float
    model: str  # model text for `fit`; empty for Marcel
    age_curve: pl.DataFrame | None  # age, talent, low, high
    reader: PanelReader
    filter_run: FilterRun
    skipped: pl.DataFrame  # see PanelReader.skipped
    snapshot: Snapshot | None = None

    @property
    def method(self) -> str:
        return self.filter_run.method

    @property
    def luck(self) -> str:
        return self.filter_run.panel.luck

    @property
    def entity(self) -> list[str]:
        return self.reader.entity

    @property
    def lower_is_better(self) -> bool:
        return self.filter_run.lower_is_better

    @property
    def dated(self) -> bool:
        return self.filter_run.panel.dated

    @property
    def params(self) -> dict[str, float]:
        """What was fitted, and then the settings. Half-lives are in days, or in the units of time."""
        return dict(self.filter_run.params)

    @property
    def at(self) -> Any:
        """The time of `table`: a date or a number."""
        return times_as_given(np.array([self.filter_run.at]), self.dated)[0]

    @property
    def league(self) -> float:
        """The league's rate at that time."""
        return float(self._now.league[0])

    @property
    def peak_age(self) -> float | None:
        """None without an age, or where the curve is best at one of its ends."""
        if self.age_curve is None:
            return None
        talent = self.age_curve["talent"].to_numpy()
        best = int(talent.argmin() if self.lower_is_better else talent.argmax())
        return float(self.age_curve["age"][best]) if 0 < best < len(talent) - 1 else None

    @property
    def table(self) -> Any:
        """Everyone seen before `at`, best first: the rate expected then, in neutral conditions."""
        return as_kind(self.estimates, self.frame_kind)

    @property
    def history(self) -> Any:
        """A row for each input row, in order, with talent as known just before its time."""
        return as_kind(self.past_estimates, self.frame_kind)

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        filter_run, seen, rows = self.filter_run, self._seen, self.filter_run.known.rows
        columns = self._described(self._now)
        columns[self.reader.counted.columns[1]] = np.bincount(rows["entity"], rows["n"])[seen]
        columns["last_seen"] = times_as_given(filter_run.calendar.last[seen], self.dated)
        if self.method == "marcel" and isinstance(talent_filter := filter_run.state[1], Marcel):
            columns["playing_time"] = talent_filter.playing_time(filter_run.calendar.query_rows(seen, filter_run.at))
        return self.reader.entities[seen].with_columns(**columns)[self._ranking]

    @property
    def current(self) -> pl.DataFrame:
        """The rows of `estimates` for those seen in the last season or year."""
        filter_run = self.filter_run
        since = filter_run.calendar.last.max() - filter_run.params["period"]
        return self.estimates.filter(filter_run.calendar.last[self._seen][self._ranking] > since)

    @cached_property
    def past_estimates(self) -> pl.DataFrame:
        """`history`, as Polars. A row that was left out has nulls."""
        rows, found = self.filter_run.panel.rows, self._history
        y, n = (np.where(rows["played"] > 0, rows[name], np.nan) for name in ("y", "n"))
        record = zip(self.reader.counted.columns, (self._observed if self.luck == "normal" else y, n), strict=True)
        numbers = {
            **dict(record),
            **self._described(found),
            "expected": found.in_context(CONJUGATE_FAMILIES[self.luck])[0],
        }
        table = self.reader.entities[rows["entity"]].with_columns(
            times_as_given(rows["time"], self.dated).alias(self.reader.time), *_series(numbers)
        )
        if self.skipped.is_empty():
            return table
        both = pl.concat([self.skipped, table.with_row_index(" place")], how="diagonal_relaxed")
        return both.sort(" place", maintain_order=True).drop(" place")

    @cached_property
    def conditions(self) -> pl.DataFrame:
        """What each `adjust` term does to the league's rate at `at`: by level, or for one unit more."""
        if self.snapshot:
            return self.snapshot.conditions
        schema = {"term": pl.String, "level": pl.String, "effect": pl.Float64}
        return pl.DataFrame(self.filter_run.conditions(), schema, orient="row")

    def __getitem__(self, key: Any) -> Talent:
        """One entity's talent at `at`. Give a tuple for several columns."""
        code = self._code(key)
        mixture = self.filter_run.mixture(*self._posterior_of(code)[:2])
        return Talent.of(mixture, name=", ".join(map(str, self.reader.entities.row(code))))

    def __contains__(self, key: Any) -> bool:
        return self._find(key) is not None

    __iter__ = None  # or Python would loop over p[0], p[1], ...

    def career(self, key: Any) -> pl.DataFrame:
        """One entity's rows before `at`, in order of time, and then its talent at `at`."""
        code, rows = self._code(key), self.filter_run.panel.rows
        own = np.flatnonzero((rows["entity"] == code) & self.filter_run.absorbed)
        own = own[np.argsort(rows["time"][own], kind="stable")]
        found = TalentEstimates(*map(np.append, self._history.take(own), self._posterior_of(code)))
        numbers = {"observed": np.append(self._observed[own], np.nan), "trials": np.append(rows["n"][own], 0)}
        times = times_as_given(np.append(rows["time"][own], self.filter_run.at), self.dated)
        return pl.DataFrame([times.alias("time"), *_series(numbers | self._described(found))])

    def mixture(self, keys: pl.DataFrame) -> ConjugateMixture:
        """Of these entities at `at`. One that was never seen gets the newcomers' prior."""
        return self.filter_run.mixture(
            *self.filter_run.now(encode_entities(keys.select(self.entity), self.reader.entities)[0])[:2]
        )

    def predict(
        self, data: Any, *, level: float | None = None, where: str | None = None, sheet: str | int | None = None
    ) -> Any:
        """A row for each row of `data`, which names the entities and any `adjust` conditions.

        talent                     in neutral conditions, at the row's time, or at `at` if it gives none
        rate                       in the row's own conditions
        mean, low, high            the expected outcome in the row's trials, and its interval; without trials, in one
        outcome_low, outcome_high  where the outcome itself should fall; null without trials
        """
        check_level(level := self.level if level is None else level)
        source = open_source(data, sheet)
        future = self.reader.future_rows(source, where, self.filter_run.panel, None)
        talent, mixture, rows = self._expect(future)
        n = np.full(len(rows), np.nan) if future.n is None else future.n[rows]
        scale = 1 if future.n is None or self.luck == "normal" else n
        low, high = mixture.interval(level)
        numbers = {"talent": talent, "rate": mixture.mean, "mean": mixture.mean * scale}
        numbers |= {"low": low * scale, "high": high * scale}
        for name, chance, whole in (
            ("outcome_low", (1 - level) / 2, np.floor),
            ("outcome_high", (1 + level) / 2, np.ceil),
        ):
            trials = whole(n) if self.luck == "binomial" else n
            some = np.flatnonzero(trials > 0)
            numbers[name] = np.where((trials == 0) & (self.luck != "normal"), 0, np.nan)
            numbers[name][some] = ConjugatePredictive(mixture.take(some), trials[some]).quantile(chance)
        return as_kind(self._for_every_row(future, rows, numbers), source.frame_kind)

    def odds(self, data: Any, *, line: float | str, where: str | None = None, sheet: str | int | None = None) -> Any:
        """The chances that each row's outcome is over, under or exactly on a line, which may be a column.

        Trials need not be whole: 6.5 expected attempts are 6 or 7, with equal chances.
        """
        if not isinstance(line, str) and not (isinstance(line, int | float | np.number) and np.isfinite(line)):
            raise Error(f"line is {line!r}. Give a number, or the name of a column.")
        source = open_source(data, sheet)
        future = self.reader.future_rows(source, where, self.filter_run.panel, line if isinstance(line, str) else None)
        if future.n is None:
            size = list(self.reader.counted.given.values())[-1]
            raise DataError(f"Odds need each row's {self.reader.counted.columns[1]}. Add {size}, with what you expect.")
        _, mixture, rows = self._expect(future)
        n = future.n[rows]
        lines = np.full(len(rows), line, np.float64) if future.line is None else future.line[rows]
        parts = [(np.floor(n), 1 - n % 1), (np.ceil(n), n % 1)] if self.luck == "binomial" else [(n, np.ones(len(n)))]
        odds = np.zeros((3, len(rows)))
        for trials, share in parts:
            chances = np.array([lines < 0, lines > 0, lines == 0], np.float64)  # with no trials, the outcome is 0
            some = np.flatnonzero((trials > 0) & (share > 0) & np.isfinite(lines))
            chances[:, some] = ConjugatePredictive(mixture.take(some), trials[some]).odds(lines[some])
            odds += share * chances
        odds[:, np.isnan(n + lines) | ((n == 0) & (self.luck == "normal"))] = np.nan
        numbers = dict(zip(("over", "under", "push"), odds, strict=True))
        return as_kind(self._for_every_row(future, rows, numbers), source.frame_kind)

    def unseen(self, data: Any, *, where: str | None = None, sheet: str | int | None = None) -> list[str]:
        """Sentences that name what `predict` would find no record of in these rows, such as a misspelt name."""
        panel = self.filter_run.panel
        future = self.reader.future_rows(open_source(data, sheet), where, panel, None)
        frame = future.rows.labels
        new = frame.filter(future.complete & ~np.isin(future.entity, self._seen)).select(self.entity)
        notes = [f"With no record, these are taken for newcomers: {_named(new)}."] if len(new) else []
        for term in panel.covariates:
            if term.column in panel.levels.keys() & future.given.keys():
                levels = frame.filter(future.given[term.column] < 0).select(term.text)
                if len(levels):
                    notes.append(f"With no record, these values of {term.text} count as average: {_named(levels)}.")
        return notes

    def update(
        self,
        data: Any,
        *,
        replace: bool = False,
        at: Any = None,
        where: str | None = None,
        sheet: str | int | None = None,
    ) -> "Projection":
        """This projection with more rows, at the same parameters.

        replace  lets rows stand in for all that were absorbed for the same entity and time; otherwise they are refused
        at       by default just after the last new row, or the old `at` if that is later
        """
        call = {"replace": replace, "at": None if at is None else str(at), "where": where, "sheet": sheet}
        source, filter_run = open_source(data, sheet), self.filter_run
        reader, new, records = self.reader.read(source, where, filter_run.panel)
        old, partners = filter_run.overlapping_rows(new.rows)
        if not replace and len(again := np.unique(partners[filter_run.absorbed[old]])):
            time = times_as_given(new.rows["time"][again[:1]], self.dated)[0]
            others = f", like {len(again) - 1:,} more" if len(again) > 1 else ""
            raise DataError(
                f"{records.place(again[0])}: this entity's record for {time} is already counted{others}. "
                "Give only new rows, or pass replace=True to correct the old ones."
            )
        latest = new.rows["time"][new.rows["played"] > 0].max(initial=-np.inf) + filter_run.params["step"]
        filter_run = filter_run.extended(
            new, old, max(filter_run.at, float(latest)) if at is None else time_of(at, self.dated)
        )
        if not filter_run.absorbed.any():
            raise DataError("No row lies before `at`. Give a later one.")
        place, kept = self.skipped[" place"].to_numpy(), len(filter_run.absorbed) - len(records.n)
        skipped = [
            self.skipped.with_columns(pl.Series(" place", place - np.searchsorted(old, place))),
            reader.skipped(records).with_columns(pl.col(" place") + kept),
        ]
        notes = without(self.notes, "first_seen") + records.notes
        if len(fresh := reader.entities[len(self.reader.entities) :]):
            notes.append(Note(f"First seen in the latest update: {_named(fresh)}.", "first_seen"))
        return dataclasses.replace(
            self,
            notes=list(dict.fromkeys(notes)),
            call={"verb": "update", "data": source.path} | {name: given for name, given in call.items() if given},
            reader=reader,
            filter_run=filter_run,
            skipped=pl.concat(skipped, how="vertical_relaxed"),
            snapshot=None,
        )

    def for_saving(self) -> Self:
        return dataclasses.replace(self, snapshot=Snapshot(self._now, self.conditions))

    @cached_property
    def _seen(self) -> Ints:
        return np.flatnonzero(np.isfinite(self.filter_run.calendar.last))

    @cached_property
    def _now(self) -> TalentEstimates:
        return self.snapshot.posterior if self.snapshot else self.filter_run.now(self._seen)

    def _posterior_of(self, code: int) -> TalentEstimates:
        return self._now.take(np.searchsorted(self._seen, [code]))

    @cached_property
    def _ranking(self) -> Ints:
        return np.argsort(self._now.talent if self.lower_is_better else -self._now.talent, kind="stable")

    @cached_property
    def _history(self) -> TalentEstimates:
        return self.filter_run.history()

    @cached_property
    def _observed(self) -> Floats:
        rows = self.filter_run.panel.rows
        return np.asarray(rows["y"] / np.where(rows["n"] > 0, rows["n"], np.nan))

    def _described(self, found: TalentEstimates) -> dict[str, Any]:
        low, high = np.full((2, len(found.talent)), np.nan)
        known = np.isfinite(found.talent)
        low[known], high[known] = self.filter_run.mixture(found.talent[known], found.variance[known]).interval(
            self.level
        )
        return {"talent": found.talent, "low": low, "high": high, "reliability": found.reliability}

    def _find(self, key: Any) -> int | None:
        parts, entities = key if isinstance(key, tuple | list) else (key,), self.reader.entities
        if len(parts) != entities.width:
            return None
        own = pl.DataFrame([[str(part)] for part in parts], entities.columns, orient="col")
        code = int(encode_entities(own, entities)[0][0])
        return code if code in self._seen else None

    def _code(self, key: Any) -> int:
        if (code := self._find(key)) is not None:
            return code
        if len(self.entity) == 1:
            names = label_text(self.reader.entities.to_series()[self._seen])
            raise DataError(unknown(self.entity[0], key, names.head(50_000)))
        raise DataError(f"There is no record {key!r}. Give its {', '.join(self.entity)}, in that order.")

    def _expect(self, future: FutureRows) -> tuple[Floats, ConjugateMixture, Ints]:
        """Talent, and the rate's distribution, for the rows that can be predicted; and which those are."""
        rows = np.flatnonzero(future.complete)
        found = self.filter_run.expect(future.entity[rows], take_rows(future.given, rows))
        known = np.isfinite(found.talent)
        found = found.take(known)
        return found.talent, self.filter_run.mixture(*found.in_context(CONJUGATE_FAMILIES[self.luck])), rows[known]

    def _for_every_row(self, future: FutureRows, rows: Ints, numbers: dict[str, Floats]) -> pl.DataFrame:
        spread = np.full((len(numbers), len(future.complete)), np.nan)
        spread[:, rows] = list(numbers.values())
        return future.rows.labels.select(self.entity).with_columns(_series(dict(zip(numbers, spread, strict=True))))


def _named(keys: pl.DataFrame) -> str:
    return listed(" ".join(map(str, key)) for key in keys.unique(maintain_order=True).iter_rows())


def _series(numbers: dict[str, Floats]) -> list[pl.Series]:
    return [pl.Series(name, column, nan_to_null=True) for name, column in numbers.items()]
