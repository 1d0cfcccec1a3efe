"""Talent through time."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.engine.talent.belief import Belief
from truetalent.engine.talent.luck import LUCKS
from truetalent.engine.talent.outcome import Outcome
from truetalent.engine.tracking.base import Estimates
from truetalent.engine.tracking.course import Course
from truetalent.engine.tracking.ledger import taken
from truetalent.engine.tracking.marcel import Marcel
from truetalent.errors import DataError, Error, check_level, listed, unknown
from truetalent.inputs.histories import Coming, Reading, coded, time_of, times_as_given
from truetalent.results.base import Result
from truetalent.results.talent import Talent
from truetalent.tables.frames import as_kind
from truetalent.tables.labels import label_text
from truetalent.tables.source import open_source

# The names that the tables add to the user's own.
COLUMNS = ("talent", "low", "high", "reliability", "last_seen", "playing_time", "expected", "rate", "mean")
_FIRST_SEEN = "First seen in the latest update:"


class Snapshot(NamedTuple):
    """What a projection showed when it was saved. A loaded one shows the same, without running its filter."""

    posterior: Estimates  # of each entity that has been seen, at `at`
    conditions: pl.DataFrame


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Projection(Result):
    """Each entity's talent at one time, how it got there, and what to expect of it next."""

    level: float
    model: str  # model text for `fit`; empty for Marcel
    age_curve: pl.DataFrame | None  # age, talent, low, high
    reading: Reading
    course: Course
    skipped: pl.DataFrame  # see Reading.skipped
    snapshot: Snapshot | None = None

    @property
    def method(self) -> str:
        return self.course.method

    @property
    def luck(self) -> str:
        return self.course.ledger.luck

    @property
    def entity(self) -> list[str]:
        return self.reading.entity

    @property
    def lower_is_better(self) -> bool:
        return self.course.lower_is_better

    @property
    def dated(self) -> bool:
        return self.course.ledger.dated

    @property
    def params(self) -> dict[str, float]:
        """What was fitted, and then the settings. Half-lives are in days, or in the units of time."""
        return dict(self.course.params)

    @property
    def at(self) -> Any:
        """The time of `table`: a date or a number."""
        return times_as_given(np.array([self.course.at]), self.dated)[0]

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
        course, seen, rows = self.course, self._seen, self.course.known.rows
        columns = self._described(self._now)
        columns[self.reading.counted.columns[1]] = np.bincount(rows["entity"], rows["n"])[seen]
        columns["last_seen"] = times_as_given(course.calendar.last[seen], self.dated)
        if self.method == "marcel" and isinstance(tracker := course.run[1], Marcel):
            columns["playing_time"] = tracker.playing_time(course.calendar.ask(seen, course.at))
        return self.reading.entities[seen].with_columns(**columns)[self._ranking]

    @property
    def current(self) -> pl.DataFrame:
        """The rows of `estimates` for those seen in the last season or year."""
        course = self.course
        since = course.calendar.last.max() - course.params["period"]
        return self.estimates.filter(course.calendar.last[self._seen][self._ranking] > since)

    @cached_property
    def past_estimates(self) -> pl.DataFrame:
        """`history`, as Polars. A row that was left out has nulls."""
        rows, found = self.course.ledger.rows, self._history
        y, n = (np.where(rows["played"] > 0, rows[name], np.nan) for name in ("y", "n"))
        record = zip(self.reading.counted.columns, (self._observed if self.luck == "normal" else y, n), strict=True)
        numbers = {**dict(record), **self._described(found), "expected": found.in_context(LUCKS[self.luck])[0]}
        table = self.reading.entities[rows["entity"]].with_columns(
            times_as_given(rows["time"], self.dated).alias(self.reading.time), *_series(numbers)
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
        return pl.DataFrame(self.course.conditions(), schema, orient="row")

    def __getitem__(self, key: Any) -> Talent:
        """One entity's talent at `at`. Give a tuple for several columns."""
        code = self._code(key)
        belief = self.course.belief(*self._posterior_of(code)[:2])
        return Talent.of(belief, name=", ".join(map(str, self.reading.entities.row(code))))

    def __contains__(self, key: Any) -> bool:
        return self._find(key) is not None

    __iter__ = None  # or Python would loop over p[0], p[1], ...

    def career(self, key: Any) -> pl.DataFrame:
        """One entity's rows before `at`, in order of time, and then its talent at `at`."""
        code, rows = self._code(key), self.course.ledger.rows
        own = np.flatnonzero((rows["entity"] == code) & self.course.absorbed)
        own = own[np.argsort(rows["time"][own], kind="stable")]
        found = Estimates(*map(np.append, self._history.take(own), self._posterior_of(code)))
        numbers = {"observed": np.append(self._observed[own], np.nan), "trials": np.append(rows["n"][own], 0)}
        times = times_as_given(np.append(rows["time"][own], self.course.at), self.dated)
        return pl.DataFrame([times.alias("time"), *_series(numbers | self._described(found))])

    def belief(self, keys: pl.DataFrame) -> Belief:
        """Of these entities at `at`. One that was never seen gets the newcomers' prior."""
        return self.course.belief(*self.course.now(coded(keys.select(self.entity), self.reading.entities)[0])[:2])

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
        coming = self.reading.coming(source, where, self.course.ledger, None)
        talent, belief, rows = self._expect(coming)
        n = np.full(len(rows), np.nan) if coming.n is None else coming.n[rows]
        scale = 1 if coming.n is None or self.luck == "normal" else n
        low, high = belief.interval(level)
        numbers = {"talent": talent, "rate": belief.mean, "mean": belief.mean * scale}
        numbers |= {"low": low * scale, "high": high * scale}
        for name, chance, whole in (
            ("outcome_low", (1 - level) / 2, np.floor),
            ("outcome_high", (1 + level) / 2, np.ceil),
        ):
            trials = whole(n) if self.luck == "binomial" else n
            some = np.flatnonzero(trials > 0)
            numbers[name] = np.where((trials == 0) & (self.luck != "normal"), 0, np.nan)
            numbers[name][some] = Outcome(belief.take(some), trials[some]).quantile(chance)
        return as_kind(self._for_every_row(coming, rows, numbers), source.frame_kind)

    def odds(self, data: Any, *, line: float | str, where: str | None = None, sheet: str | int | None = None) -> Any:
        """The chances that each row's outcome is over, under or exactly on a line, which may be a column.

        Trials need not be whole: 6.5 expected attempts are 6 or 7, with equal chances.
        """
        if not isinstance(line, str) and not (isinstance(line, int | float | np.number) and np.isfinite(line)):
            raise Error(f"line is {line!r}. Give a number, or the name of a column.")
        source = open_source(data, sheet)
        coming = self.reading.coming(source, where, self.course.ledger, line if isinstance(line, str) else None)
        if coming.n is None:
            size = list(self.reading.counted.given.values())[-1]
            raise DataError(
                f"Odds need each row's {self.reading.counted.columns[1]}. Add {size}, with what you expect."
            )
        _, belief, rows = self._expect(coming)
        n = coming.n[rows]
        lines = np.full(len(rows), line, np.float64) if coming.line is None else coming.line[rows]
        parts = [(np.floor(n), 1 - n % 1), (np.ceil(n), n % 1)] if self.luck == "binomial" else [(n, np.ones(len(n)))]
        odds = np.zeros((3, len(rows)))
        for trials, share in parts:
            chances = np.array([lines < 0, lines > 0, lines == 0], np.float64)  # with no trials, the outcome is 0
            some = np.flatnonzero((trials > 0) & (share > 0) & np.isfinite(lines))
            chances[:, some] = Outcome(belief.take(some), trials[some]).odds(lines[some])
            odds += share * chances
        odds[:, np.isnan(n + lines) | ((n == 0) & (self.luck == "normal"))] = np.nan
        numbers = dict(zip(("over", "under", "push"), odds, strict=True))
        return as_kind(self._for_every_row(coming, rows, numbers), source.frame_kind)

    def unseen(self, data: Any, *, where: str | None = None, sheet: str | int | None = None) -> list[str]:
        """Sentences that name what `predict` would find no record of in these rows, such as a misspelt name."""
        ledger = self.course.ledger
        coming = self.reading.coming(open_source(data, sheet), where, ledger, None)
        frame = coming.rows.frame
        new = frame.filter(coming.whole & ~np.isin(coming.entity, self._seen)).select(self.entity)
        notes = [f"With no record, these are taken for newcomers: {_named(new)}."] if len(new) else []
        for term in ledger.terms:
            if term.column in ledger.levels.keys() & coming.given.keys():
                levels = frame.filter(coming.given[term.column] < 0).select(term.text)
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
        source, course = open_source(data, sheet), self.course
        reading, new, records = self.reading.read(source, where, course.ledger)
        old, partners = course.clashes(new.rows)
        if not replace and len(again := np.unique(partners[course.absorbed[old]])):
            time = times_as_given(new.rows["time"][again[:1]], self.dated)[0]
            others = f", like {len(again) - 1:,} more" if len(again) > 1 else ""
            raise DataError(
                f"{records.place(again[0])}: this entity's record for {time} is already counted{others}. "
                "Give only new rows, or pass replace=True to correct the old ones."
            )
        latest = new.rows["time"][new.rows["played"] > 0].max(initial=-np.inf) + course.params["step"]
        course = course.extended(new, old, max(course.at, float(latest)) if at is None else time_of(at, self.dated))
        if not course.absorbed.any():
            raise DataError("No row lies before `at`. Give a later one.")
        place, kept = self.skipped[" place"].to_numpy(), len(course.absorbed) - len(records.n)
        skipped = [
            self.skipped.with_columns(pl.Series(" place", place - np.searchsorted(old, place))),
            reading.skipped(source, where, records).with_columns(pl.col(" place") + kept),
        ]
        notes = [note for note in self.notes if not note.startswith(_FIRST_SEEN)] + records.notes
        if len(fresh := reading.entities[len(self.reading.entities) :]):
            notes.append(f"{_FIRST_SEEN} {_named(fresh)}.")
        return dataclasses.replace(
            self,
            notes=list(dict.fromkeys(notes)),
            call={"verb": "update", "data": source.path} | {name: given for name, given in call.items() if given},
            reading=reading,
            course=course,
            skipped=pl.concat(skipped, how="vertical_relaxed"),
            snapshot=None,
        )

    def for_saving(self) -> Self:
        return dataclasses.replace(self, snapshot=Snapshot(self._now, self.conditions))

    @cached_property
    def _seen(self) -> Ints:
        return np.flatnonzero(np.isfinite(self.course.calendar.last))

    @cached_property
    def _now(self) -> Estimates:
        return self.snapshot.posterior if self.snapshot else self.course.now(self._seen)

    def _posterior_of(self, code: int) -> Estimates:
        return self._now.take(np.searchsorted(self._seen, [code]))

    @cached_property
    def _ranking(self) -> Ints:
        return np.argsort(self._now.talent if self.lower_is_better else -self._now.talent, kind="stable")

    @cached_property
    def _history(self) -> Estimates:
        return self.course.history()

    @cached_property
    def _observed(self) -> Floats:
        rows = self.course.ledger.rows
        return np.asarray(rows["y"] / np.where(rows["n"] > 0, rows["n"], np.nan))

    def _described(self, found: Estimates) -> dict[str, Any]:
        low, high = np.full((2, len(found.talent)), np.nan)
        known = np.isfinite(found.talent)
        low[known], high[known] = self.course.belief(found.talent[known], found.variance[known]).interval(self.level)
        return {"talent": found.talent, "low": low, "high": high, "reliability": found.reliability}

    def _find(self, key: Any) -> int | None:
        parts, entities = key if isinstance(key, tuple | list) else (key,), self.reading.entities
        if len(parts) != entities.width:
            return None
        own = pl.DataFrame([[str(part)] for part in parts], entities.columns, orient="col")
        code = int(coded(own, entities)[0][0])
        return code if code in self._seen else None

    def _code(self, key: Any) -> int:
        if (code := self._find(key)) is not None:
            return code
        if len(self.entity) == 1:
            names = label_text(self.reading.entities.to_series()[self._seen])
            raise DataError(unknown(self.entity[0], key, names.head(50_000)))
        raise DataError(f"There is no record {key!r}. Give its {', '.join(self.entity)}, in that order.")

    def _expect(self, coming: Coming) -> tuple[Floats, Belief, Ints]:
        """Talent, and the belief in the rate, for the rows that can be predicted; and which those are."""
        rows = np.flatnonzero(coming.whole)
        found = self.course.expect(coming.entity[rows], taken(coming.given, rows))
        known = np.isfinite(found.talent)
        found = found.take(known)
        return found.talent, self.course.belief(*found.in_context(LUCKS[self.luck])), rows[known]

    def _for_every_row(self, coming: Coming, rows: Ints, numbers: dict[str, Floats]) -> pl.DataFrame:
        spread = np.full((len(numbers), len(coming.whole)), np.nan)
        spread[:, rows] = list(numbers.values())
        return coming.rows.frame.select(self.entity).with_columns(_series(dict(zip(numbers, spread, strict=True))))


def _named(keys: pl.DataFrame) -> str:
    return listed(" ".join(map(str, key)) for key in keys.unique(maintain_order=True).iter_rows())


def _series(numbers: dict[str, Floats]) -> list[pl.Series]:
    return [pl.Series(name, column, nan_to_null=True) for name, column in numbers.items()]
