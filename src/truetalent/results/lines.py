"""The result of `project` with `stats`: every entity's whole line, its history, predictions and updates."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.rows import Rows
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.lines.reader import LineReader
from truetalent.projection.lines.run import LineRun
from truetalent.projection.panel import Panel, take_rows
from truetalent.projection.parameters import Params
from truetalent.projection.playing_time import PlayingTime, per_amount
from truetalent.projection.reader import PanelReader, times_as_given
from truetalent.projection.usage import Usage
from truetalent.projection.workload import WorkloadHistory
from truetalent.results.expected_totals import playing_time_columns
from truetalent.results.line_predictions import ComingLines, ComingPlayingTime, PredictsLines
from truetalent.results.names import EntityNames
from truetalent.results.predicting import NewRowsRequest
from truetalent.results.ranking import Field, Ranked
from truetalent.results.stat_table import correlation_table, stat_columns
from truetalent.results.talent import Talent
from truetalent.results.tracking import Tracks, steps_table
from truetalent.shrinkage.joint_rates import JointRates
from truetalent.shrinkage.shares import Shares
from truetalent.shrinkage.trials import Workload


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProjectedLines(Tracks, PredictsLines, Ranked):
    """Several statistics of each entity at one time, each informed by the others."""

    level: float
    lower_is_better: bool
    derived: dict[str, str]
    line_reader: LineReader
    names: EntityNames
    run: LineRun
    skipped: pl.DataFrame  # see PanelReader.skipped
    playing_time_model: PlayingTime | None

    @property
    def stats(self) -> dict[str, Counted]:
        return self.line_reader.stats

    @property
    def reader(self) -> PanelReader:  # type: ignore[override]
        return self.line_reader.shared

    @property
    def filter_run(self) -> FilterRun:  # type: ignore[override]
        return self.run.leader

    @property
    def params(self) -> dict[str, dict[str, float]]:
        """By statistic, those of its first stage."""
        return {name: Params(part.params, part.panel) for name, part in self.run.parts.items()}

    @property
    def league(self) -> dict[str, float]:
        """The league's rate of each statistic at `at`, and the derived figures of those."""
        rates = {name: float(part.now(self._seen[:1]).league[0]) for name, part in self.run.parts.items()}
        return {name: float(x) for name, x in self._with_figures(rates).items()}

    @property
    def correlations(self) -> Any:
        """For each pair of statistics, how the errors in their talents go together, and how their luck does."""
        table = correlation_table(self.stats, self.run.talent_correlation, self.run.luck_correlation)
        return as_kind(table, self.frame_kind)

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        columns = pl.DataFrame(stat_columns(self._now.summaries(self._figures, self.level)), nan_to_null=True)
        if playing := self._playing_time(self._seen):
            totals = {
                f"{name}_total": rates.mean * playing.amounts.mean * playing.ratio(name)
                for name, rates in self._now.rates.items()
                if rates.family.counts
            }
            columns = columns.with_columns(**playing.columns, **totals)
        table = self.names.beside(self.reader.entities[self._seen]).with_columns(*columns, last_seen=self._last_seen)
        return table[self._ranking]

    @cached_property
    def past_estimates(self) -> pl.DataFrame:
        """`history`, as Polars."""
        rows, estimates = self.filter_run.panel.rows, self.run.estimates(self.run.history())
        time = times_as_given(rows["time"], self.dated).alias(self.reader.time)
        rates = self._with_figures({name: own.talent for name, own in estimates.items()})
        table = self.reader.entities[rows["entity"]].with_columns(time, **rates)
        return self._with_skipped(table.fill_nan(None))

    def __getitem__(self, key: Any) -> dict[str, Talent]:
        """One entity's talent at `at`, by statistic. Give a tuple for several columns."""
        code = self._code(key)
        name, place = self._title(code), np.searchsorted(self._seen, [code])
        return {stat: Talent.of(rates.take(place), name=name) for stat, rates in self._now.rates.items()}

    @property
    def key_columns(self) -> list[str]:
        """The columns that say whose a row of the table is."""
        return self.entity

    def titles(self, rows: pl.DataFrame) -> list[str]:
        """What to call these rows of the table."""
        return self.names.titles(rows, self.entity)

    def explain(self, key: Any, stat: str | None = None) -> Any:
        """From one entity's raw record to its projection: a row for each step, with every rate as it then stands.

        stat  one statistic or derived figure, for a table of step, talent and change. A statistic's then shows what
              each of the others adds
        """
        self.chosen(stat)
        levels = self.run.steps(self._code(key), itemised=stat in self.stats)
        levels = {name: self._named_steps(own) for name, own in levels.items()}
        if stat is not None and stat in self.stats:
            return as_kind(steps_table(levels[stat]), self.frame_kind)
        steps = list(next(iter(levels.values())))
        figures = self._with_figures({name: np.array(list(own.values())) for name, own in levels.items()})
        if stat is not None:
            return as_kind(steps_table(dict(zip(steps, figures[stat].tolist(), strict=True))), self.frame_kind)
        return as_kind(pl.DataFrame({"step": steps} | figures, nan_to_null=True), self.frame_kind)

    def for_saving(self) -> Self:
        return dataclasses.replace(self, run=self.run.compact())

    @cached_property
    def _last_played(self) -> Floats:
        """NaN for one who has only a prior, of any statistic."""
        return np.asarray(np.max([part.last_played for part in self.run.parts.values()], axis=0))

    @cached_property
    def _now(self) -> JointRates:
        return self.run.joint(self.run.estimates(self.run.read(self._seen)), self._seen)

    @cached_property
    def _ranking(self) -> Ints:
        value = self._with_figures({name: rates.mean for name, rates in self._now.rates.items()})[self.headline]
        return np.argsort(value if self.lower_is_better else -value, kind="stable")

    def _playing_time(self, entity: Ints, times: Floats | None = None) -> ComingPlayingTime | None:
        """In the season of each time, or else the coming one."""
        model, size, at = self.playing_time_model, self.reader.playing_time, self.filter_run.at
        if not (model and size and len(entity)):
            return None
        usage, amounts = self._usage, model.forecast(self._usage, entity, at)
        for time in () if times is None else np.unique(times[times > at]):
            if usage.seasons.ahead(time) != usage.seasons.ahead(at):
                later = model.forecast(usage, entity[times == time], time)
                amounts.chance[times == time], amounts.share[times == time] = later.chance, later.share
        columns = playing_time_columns(amounts, self.level)
        by_row = 4 * self.filter_run.params["few"] <= 1
        return ComingPlayingTime(
            size, columns, amounts, lambda name: per_amount(usage, self.run.parts[name].known.rows, entity), by_row
        )

    @cached_property
    def _usage(self) -> Usage:
        records = [part.known.rows for part in self.run.parts.values()]
        return Usage(self.filter_run.known, records, self.filter_run.params)

    def _field(self, name: str | None) -> Field:
        """Those who are `current`, against the league's rate: by one statistic or figure, or else the headline."""
        stat, now = self.chosen(name), self._now.take(np.flatnonzero(self._recent))
        return Field(
            keys=self.names.beside(self.reader.entities[self._seen[self._recent]]),
            estimates=self._with_figures({name: rates.mean for name, rates in now.rates.items()})[stat],
            draw=self._drawer(now, stat),
            lower_is_better=self.lower_is_better,
            centres=np.array([self.league[stat]]),
            centre_is_known=True,
            width=len(now) * len(now.rates),
            measure=stat,
        )

    @property
    def _dependence(self) -> tuple[Floats, Shares]:
        return self.run.luck_correlation, self.run.shares

    def _coming_lines(self, request: NewRowsRequest) -> ComingLines:
        """Each row's rates are its entity's at the row's time (or else `at`), in the row's conditions."""
        line, run = request.line if isinstance(request.line, str) else None, self.run
        future, given = self.line_reader.future_rows(request.source, request.where, self._panels, line)
        usable = np.flatnonzero(future.complete)
        entity = future.entity[usable]
        readings = run.read(entity, {name: take_rows(rows, usable) for name, rows in given.items()})

        def workload(name: str) -> Workload:
            if name not in self._workloads:
                self._workloads[name] = WorkloadHistory(run.parts[name].known.rows)
            time = np.nan_to_num(future.given.get("time", self.filter_run.at), nan=self.filter_run.at)
            return self._workloads[name].before(self.filter_run.calendar.query_rows(future.entity, time))

        return ComingLines(
            rows=future.rows.rows,
            keys=future.rows.labels.select(self.entity),
            line=future.line,
            notes=future.rows.notes,
            unseen=future.complete & ~np.isin(future.entity, self._seen),
            usable=usable,
            entity=entity,
            joint=run.joint(run.estimates(readings), entity),
            ratio=lambda name, base: run.trials_ratio(name, base, entity),
            workload=workload,
            playing_time=self._playing_time(entity, future.given["time"][usable] if "time" in future.given else None),
        )

    @cached_property
    def _workloads(self) -> dict[str, WorkloadHistory]:
        return {}

    @property
    def _panels(self) -> dict[str, Panel]:
        return {name: part.panel for name, part in self.run.parts.items()}

    def _read_more(self, source: Source, where: str | None) -> tuple[Panel, Rows, Callable[[Ints, float], Self]]:
        reader, panels, records = self.line_reader.read(source, where, self._panels)

        def extended(dropped: Ints, at: float) -> Any:
            return dataclasses.replace(self, line_reader=reader, run=self.run.extended(panels, dropped, at))

        return panels[self.run.lead], records, extended
