"""The result of `project`: each entity's filtered talent, its history, predictions and updates."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.io.cells.labels import encode_entities
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.rows import Rows
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.filtering import TalentEstimates
from truetalent.projection.panel import Panel, PanelRows, take_rows
from truetalent.projection.parameters import Params
from truetalent.projection.playing_time import PlayingTime
from truetalent.projection.reader import PanelReader, times_as_given
from truetalent.projection.steps import steps_of
from truetalent.projection.workload import WorkloadHistory
from truetalent.results.entity_predictions import (
    ComingRows,
    PredictsEntities,
    RateBlock,
)
from truetalent.results.expected_totals import expected_totals
from truetalent.results.names import NO_NAMES, EntityNames
from truetalent.results.predicting import NewRowsRequest
from truetalent.results.ranking import Field, Ranked, check_unnamed
from truetalent.results.talent import Talent
from truetalent.results.talent_field import talent_draws
from truetalent.results.tracking import Tracks, steps_table
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.trials import Workload

# The names that the tables add to the user's own.
COLUMNS = ("talent", "low", "high", "reliability", "last_seen", "playing_time", "expected", "rate", "mean")


class Snapshot(NamedTuple):
    """What a projection showed when it was saved. A loaded one shows the same, without running its filter."""

    posterior: TalentEstimates  # of each entity that has been seen, at `at`
    playing_time: Floats | None  # of the same
    conditions: pl.DataFrame


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Projection(Tracks, PredictsEntities, Ranked):
    """Each entity's talent at one time, how it got there, and what to expect of it next."""

    level: float
    model: str  # model text for `fit`; empty for Marcel
    by_age: pl.DataFrame | None  # `age_curve`, as Polars
    peak_age_interval: tuple[float, float] | None  # infinite where the peak may lie at an end of the curve, or beyond
    reader: PanelReader
    names: EntityNames = NO_NAMES
    filter_run: FilterRun
    skipped: pl.DataFrame  # see PanelReader.skipped
    snapshot: Snapshot | None = None
    playing_time_model: PlayingTime | None = None
    projects_trials: bool = True  # format 1 took 6.5 trials for 6 or 7, and any exposure as it was given

    @property
    def luck(self) -> str:
        return self.filter_run.panel.luck

    @property
    def _scale(self) -> ConjugateFamily:
        """The family on whose link talent moves. For amounts that is not `family`, which reads the records."""
        return self.filter_run.panel.family

    @property
    def lower_is_better(self) -> bool:
        return self.filter_run.lower_is_better

    @property
    def params(self) -> dict[str, float]:
        """Every parameter, though those for tuning are not printed. Half-lives are in days, or the units of time."""
        return Params(self.filter_run.params, self.filter_run.panel)

    @property
    def league(self) -> float:
        """The league's rate at that time."""
        return float(self._now.league[0])

    @property
    def age_curve(self) -> Any:
        """age, talent, low, high; None without an age."""
        return None if self.by_age is None else as_kind(self.by_age, self.frame_kind)

    @property
    def peak_age(self) -> float | None:
        """None without an age, or where the curve is best at one of its ends."""
        if self.by_age is None:
            return None
        talent = self.by_age["talent"].to_numpy()
        best = int(talent.argmin() if self.lower_is_better else talent.argmax())
        return float(self.by_age["age"][best]) if 0 < best < len(talent) - 1 else None

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        filter_run, seen, rows = self.filter_run, self._seen, self.filter_run.known.rows
        columns = self._described(self._now)
        columns[self.reader.counted.columns[1]] = np.bincount(rows["entity"], rows["n"], seen.max() + 1)[seen]
        columns["last_seen"] = self._last_seen
        if self.playing_time_model:
            totals = {"total": (self._now.talent, rows)}
            columns |= expected_totals(self.playing_time_model, filter_run, seen, totals, self.level)
        elif self._playing_time is not None:
            columns["playing_time"] = self._playing_time
        return self.names.beside(self.reader.entities[seen]).with_columns(**columns)[self._ranking]

    def _field(self, name: str | None) -> Field:
        """Those who are `current`, against the league's rate."""
        check_unnamed(name)
        now = self._now.take(self._recent)
        return Field(
            keys=self.names.beside(self.reader.entities[self._seen[self._recent]]),
            estimates=now.talent,
            draw=talent_draws(self.filter_run.mixture(now)),
            lower_is_better=self.lower_is_better,
            centres=np.array([self.league]),
            centre_is_known=True,
            limits=(self._scale.low, self._scale.high),
        )

    @cached_property
    def past_estimates(self) -> pl.DataFrame:
        """`history`, as Polars. A row that was left out has nulls."""
        rows, history = self.filter_run.panel.rows, self._history
        y, n = (np.where(rows["played"] > 0, rows[name], np.nan) for name in ("y", "n"))
        record = zip(self.reader.counted.columns, (y if self.family.counts else self._observed, n), strict=True)
        numbers = dict(record) | self._described(history) | {"expected": history.in_context(self._scale).talent}
        table = self.reader.entities[rows["entity"]].with_columns(
            times_as_given(rows["time"], self.dated).alias(self.reader.time), *_series(numbers)
        )
        return self._with_skipped(table)

    @property
    def conditions(self) -> Any:
        """What each `adjust` term does to the league's rate at `at`: by level, or for one unit more."""
        return as_kind(self._conditions, self.frame_kind)

    @cached_property
    def _conditions(self) -> pl.DataFrame:
        if self.snapshot:
            return self.snapshot.conditions
        schema = {"term": pl.String, "level": pl.String, "effect": pl.Float64}
        return pl.DataFrame(self.filter_run.conditions(), schema, orient="row")

    def __getitem__(self, key: Any) -> Talent:
        """One entity's talent at `at`. Give a tuple for several columns."""
        code = self._code(key)
        mixture = self.filter_run.mixture(self._posterior_of(code), np.array([code]))
        workload = self._workload(np.array([code]), {}) if self.projects_trials and self.family.counts else None
        return Talent.of(mixture, name=self._title(code), workload=workload)

    def career(self, key: Any) -> Any:
        """One entity's rows before `at`, in order of time, and then its talent at `at`."""
        code, rows = self._code(key), self.filter_run.panel.rows
        own = np.flatnonzero((rows["entity"] == code) & self.filter_run.absorbed)
        own = own[np.argsort(rows["time"][own], kind="stable")]
        career = TalentEstimates(*map(np.append, self._history.take(own), self._posterior_of(code)))
        numbers = {"observed": np.append(self._observed[own], np.nan), "trials": np.append(rows["n"][own], 0)}
        times = times_as_given(np.append(rows["time"][own], self.filter_run.at), self.dated)
        table = pl.DataFrame([times.alias("time"), *_series(numbers | self._described(career))])
        return as_kind(table, self.frame_kind)

    def explain(self, key: Any) -> Any:
        """From one entity's raw record to its projection: step, talent as it then stands, and the change."""
        levels = steps_of(self.filter_run, self._code(key)).levels(self._scale)
        return as_kind(steps_table(self._named_steps(levels)), self.frame_kind)

    def mixture(self, keys: pl.DataFrame) -> ConjugateMixture:
        """Of these entities at `at`. One that was never seen gets the newcomers' prior."""
        entity, _ = encode_entities(keys.select(self.entity), self.reader.entities)
        return self.filter_run.mixture(self.filter_run.now(entity), entity)

    @property
    def _counted(self) -> Counted:
        return self.reader.counted

    def _coming(self, request: NewRowsRequest) -> ComingRows:
        """Each row's rate is its entity's talent at the row's time (or else `at`), moved to the row's conditions."""
        line = request.line if isinstance(request.line, str) else None
        future = self.reader.future_rows(request.source, request.where, self.filter_run.panel, line)
        rows = np.flatnonzero(future.complete)
        expected = self.filter_run.expect(future.entity[rows], take_rows(future.given, rows))
        known = np.isfinite(expected.talent)
        rows, expected = rows[known], expected.take(known)
        rates = self.filter_run.mixture(expected.in_context(self._scale), future.entity[rows])
        talent, rate = np.full((2, len(future.complete)), np.nan)
        talent[rows], rate[rows] = expected.talent, rates.mean
        keys, block = future.rows.labels.select(self.entity), RateBlock(rows, future.entity[rows], rates)
        estimates = {"talent": talent, "rate": rate}
        unseen = future.complete & ~np.isin(future.entity, self._seen)
        workload = partial(self._workload, future.entity, future.given) if self.projects_trials else None
        notes = future.rows.notes
        return ComingRows(future.rows.rows, keys, future.n, future.line, [block], notes, unseen, workload, estimates)

    def _workload(self, entity: Ints, given: PanelRows) -> Workload:
        at = self.filter_run.at
        rows = self.filter_run.calendar.query_rows(entity, np.nan_to_num(given.get("time", at), nan=at))
        return self._workload_history.before(rows)

    @cached_property
    def _workload_history(self) -> WorkloadHistory:
        return WorkloadHistory(self.filter_run.known.rows)

    def _read_more(self, source: Source, where: str | None) -> tuple[Panel, Rows, Callable[[Ints, float], Self]]:
        reader, new, records = self.reader.read(source, where, self.filter_run.panel)

        def extended(dropped: Ints, at: float) -> Any:
            filter_run = self.filter_run.extended(new, dropped, at)
            return dataclasses.replace(self, reader=reader, filter_run=filter_run, snapshot=None)

        return new, records, extended

    def for_saving(self) -> Self:
        return dataclasses.replace(self, snapshot=Snapshot(self._now, self._playing_time, self._conditions))

    @cached_property
    def _now(self) -> TalentEstimates:
        return self.snapshot.posterior if self.snapshot else self.filter_run.now(self._seen)

    @cached_property
    def _playing_time(self) -> Floats | None:
        return self.snapshot.playing_time if self.snapshot else self.filter_run.playing_time(self._seen)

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

    def _described(self, estimates: TalentEstimates) -> dict[str, Any]:
        """The columns that every table of estimates has."""
        low, high = np.full((2, len(estimates.talent)), np.nan)
        known = np.isfinite(estimates.talent)
        low[known], high[known] = self.filter_run.mixture(estimates.take(known)).interval(self.level)
        return {"talent": estimates.talent, "low": low, "high": high, "reliability": estimates.reliability}


def _series(numbers: dict[str, Floats]) -> list[pl.Series]:
    return [pl.Series(name, column, nan_to_null=True) for name, column in numbers.items()]
