"""The result of `regress` with `stats`: every entity's whole line, with each statistic informing the others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints, in_blocks
from truetalent.io.cells.labels import match_rows
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import open_source
from truetalent.io.requests.counted import Counted, Side
from truetalent.io.requests.expressions import can_parse
from truetalent.io.requests.reading import read
from truetalent.notes import only
from truetalent.predict.predictive import Question
from truetalent.results.aligned import aligned_records, unplayed_records
from truetalent.results.base import Result
from truetalent.results.entity_predictions import newcomer_notes
from truetalent.results.line_predictions import ComingLines, PredictsLines
from truetalent.results.names import EntityNames
from truetalent.results.predicting import Answers, NewRowsRequest, warn
from truetalent.results.ranking import Field, Ranked
from truetalent.results.regression import Regression
from truetalent.results.stat_table import correlation_table, stat_columns
from truetalent.results.talent import Talent
from truetalent.results.tracking import steps_table
from truetalent.shrinkage.joint_rates import JointRates
from truetalent.shrinkage.multivariate import Alone, JointPrior
from truetalent.shrinkage.population import Records
from truetalent.shrinkage.records import stacked
from truetalent.shrinkage.shares import Shares
from truetalent.shrinkage.trials import NO_WORKLOAD

_AT_ONCE, _COMPONENTS = 1_000_000, 200  # array elements; an entity takes its pairs of statistics, and so many more
_USUAL_RATIO = 0.05  # of an average entity's trials: what the league's ratio of one size to another is worth


@dataclass(frozen=True)
class _OnePopulation(NewRowsRequest):
    population: int = 0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RegressedLines(PredictsLines, Ranked, Result):
    """Several statistics of each entity in one table, each informed by the others."""

    level: float
    lower_is_better: bool
    derived: dict[str, str]
    names: EntityNames
    parts: dict[str, Regression]  # each statistic alone; all have the same `labels`
    priors: list[JointPrior]  # of each population
    shares: Shares

    __iter__ = None  # r[0] is the entity called 0, not the first

    @property
    def stats(self) -> dict[str, Counted]:
        return {name: part.counted for name, part in self.parts.items()}

    @cached_property
    def _lead(self) -> Regression:
        """For what the parts have in common."""
        return replace(next(iter(self.parts.values())), names=self.names)

    @property
    def entity(self) -> list[str]:
        return self._lead.entity

    @property
    def by(self) -> list[str]:
        return self._lead.by

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        return self._table(self.names.beside(self._lead.labels), self._records)

    @property
    def table(self) -> Any:
        """A row for each entity, by the first derived figure or else the first statistic: each with its interval."""
        return as_kind(self.estimates, self.frame_kind)

    @property
    def current(self) -> Any:
        """The same as `table`, since one table has nobody who was last seen long ago."""
        return self.table

    @property
    def populations(self) -> Any:
        """A row for each statistic in each population, as `regress` has it alone."""
        tables = [part.summary.select(pl.lit(name).alias("stat"), pl.all()) for name, part in self.parts.items()]
        return as_kind(pl.concat(tables, how="diagonal_relaxed"), self.frame_kind)

    @property
    def league(self) -> dict[str, float]:
        """Each statistic's rate over all its trials, and the derived figures of those."""
        totals = {name: part.summary[["pooled", "trials"]].to_numpy().T for name, part in self.parts.items()}
        rates = {name: np.average(pooled, weights=trials) for name, (pooled, trials) in totals.items()}
        return {name: float(x) for name, x in self._with_figures(rates).items()}

    @property
    def correlations(self) -> Any:
        """For each pair of statistics in each population, how their talents go together, and how their luck does."""
        tables = [correlation_table(self.parts, own.correlations.talent, own.correlations.luck) for own in self.priors]
        return as_kind(stacked(self._lead.summary.select(self.by), tables), self.frame_kind)

    def __getitem__(self, key: Any) -> dict[str, Talent]:
        """One entity's talent, by statistic. Give a tuple for several columns, and with `by`, the population too."""
        row, population = self._place(key)
        rates = self._talents(population, _taken(self._records, row)).rates
        return {stat: Talent.of(x, name=self.titles(self._lead.labels[row])[0]) for stat, x in rates.items()}

    def __contains__(self, key: Any) -> bool:
        return key in self._lead

    def titles(self, rows: pl.DataFrame) -> list[str]:
        """What to call these rows of the table."""
        return self._lead.titles(rows)

    def row_of(self, key: Any) -> pl.DataFrame:
        """One entity's row of `table`, as Polars."""
        return self.estimates[match_rows(self._lead.labels[self._place(key)[0]], self.estimates[self.key_columns])]

    @property
    def key_columns(self) -> list[str]:
        """The columns that say whose a row of the table is."""
        return self._lead.labels.columns

    def explain(self, key: Any, stat: str | None = None) -> Any:
        """From one entity's raw record to its talent: a row for each step, with every rate as it then stands.

        stat  one statistic or derived figure, for a table of step, talent and change. A statistic's then shows what
              each of the others adds
        """
        self.chosen(stat)
        row, population = self._place(key)
        records = _taken(self._records, row)
        alone, joint = self._alone_in(population, records), self._talents(population, records).rates
        levels = {
            name: np.concatenate([np.where(own.n > 0, own.rate, np.nan), alone[name].talent.mean, joint[name].mean])
            for name, own in records.items()
        }
        steps, figures = ["record", "ballast", "other statistics"], self._with_figures(levels)
        if stat is None:
            return as_kind(pl.DataFrame({"step": steps} | figures, nan_to_null=True), self.frame_kind)
        found = dict(zip(steps, figures[stat].tolist(), strict=True))
        if stat in self.parts and len(self.parts) > 1:
            end, itemised = found.pop(steps[-1]), self.priors[population].itemised(alone, stat)
            found |= {f"from {name}": rate for name, rate in itemised.items()}
            found["overall total"] = end
        return as_kind(steps_table(found), self.frame_kind)

    def predict(
        self,
        data: Any,
        *,
        quantity: str | None = None,
        outcome: str | None = None,
        level: float | None = None,
        expected: bool | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """Where `data` has every statistic's record, the same table for those records, under the fitted prior.

        Otherwise, or with `quantity` or `outcome`, a row for each of its rows, from the fitted entities' talent.
        """
        source = open_source(data, sheet, encoding, self.literal_cells)
        has_records = all(can_parse(source, one.stated(side)[1]) for one in self.stats.values() for side in Side)
        if quantity is not None or outcome is not None or expected is not None or not has_records:
            return super().predict(
                source, quantity=quantity, outcome=outcome, level=level, expected=expected, where=where
            )
        found = {name: part._read_records(source, where, part.counted) for name, part in self.parts.items()}
        labels, records = aligned_records(self.parts, {name: x[:2] for name, x in found.items()}, source, where)
        warn(only(list(dict.fromkeys(note for _, _, notes in found.values() for note in notes)), "near_miss"))
        names = self.names.with_rows(source, labels, where, numbered=not self.call.get("entity"))
        return source.answer(self._table(names.beside(labels), records, self._level(level)), None)

    def unseen(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> list[str]:
        source = open_source(data, sheet, encoding, self.literal_cells)
        rows = read(source, self._lead._request(where, every_row=True))
        keys = rows.labels.select(self.key_columns).drop_nulls() if self.call.get("entity") else self._lead.labels[:0]
        return newcomer_notes(keys.filter(match_rows(keys, self._lead.labels) < 0)) + only(rows.notes, "near_miss")

    @property
    def _records(self) -> dict[str, Records]:
        return {name: part.records for name, part in self.parts.items()}

    def _place(self, key: Any) -> tuple[Ints, int]:
        """An entity's row, and its population."""
        row = np.array([self._lead._find(key if isinstance(key, tuple) else (key,))])
        return row, next(iter(self._lead._members(self._lead.labels[row])))

    def _alone_in(self, population: int, records: dict[str, Records]) -> dict[str, Alone]:
        return {name: Alone.of(part.priors[population], records[name]) for name, part in self.parts.items()}

    def _talents(self, population: int, records: dict[str, Records]) -> JointRates:
        joint = self.priors[population].posterior(self._alone_in(population, records))
        means = self.shares.within_total({name: rates.means for name, rates in joint.rates.items()})
        return replace(joint, rates={name: replace(x, means=means[name]) for name, x in joint.rates.items()})

    def _blocks(self, labels: pl.DataFrame, records: dict[str, Records]) -> Iterator[tuple[Ints, JointRates]]:
        step = _AT_ONCE // (len(self.parts) ** 2 + _COMPONENTS)
        for population, members in self._lead._members(labels).items():
            for rows in in_blocks(members, step):
                yield rows, self._talents(population, _taken(records, rows))

    def _table(self, labels: pl.DataFrame, records: dict[str, Records], level: float | None = None) -> pl.DataFrame:
        summaries = {name: np.empty((3, len(labels))) for name in (*self.parts, *self.derived)}
        for rows, joint in self._blocks(labels, records):
            for name, summary in joint.summaries(self._figures, level or self.level).items():
                summaries[name][:, rows] = summary
        table = labels.hstack(pl.DataFrame(stat_columns(summaries), nan_to_null=True))
        return table.sort(self.headline, descending=not self.lower_is_better, nulls_last=True, maintain_order=True)

    def _field(self, name: str | None) -> Field:
        """By one statistic or figure, or else the headline; each population apart."""
        stat, labels = self.chosen(name), self._lead.labels
        blocks, (estimates, population) = list(self._blocks(labels, self._records)), np.zeros((2, len(labels)))
        for i, rows in self._lead._members(labels).items():
            population[rows] = i
        for rows, joint in blocks:
            estimates[rows] = self._with_figures({own: rates.mean for own, rates in joint.rates.items()})[stat]
        drawers = [(rows, self._drawer(joint, stat)) for rows, joint in blocks]

        def draw(rng: np.random.Generator, start: int, count: int) -> Floats:
            values = np.empty((count, len(labels)))
            for rows, drawer in drawers:
                values[:, rows] = drawer(rng, start, count)
            return values

        return Field(
            keys=self.names.beside(labels),
            estimates=estimates,
            draw=draw,
            lower_is_better=self.lower_is_better,
            population=population.astype(np.intp),
            width=len(labels) * len(self.parts),
            measure=stat,
        )

    @property
    def _dependence(self) -> tuple[Floats, Shares]:
        return np.mean([prior.correlations.luck for prior in self.priors], axis=0), self.shares

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        ask = super()._marginal
        return self._by_population(request, lambda one: ask(one, questions))

    def _joint(self, request: NewRowsRequest, draws: int, seed: int) -> Answers:
        ask = super()._joint
        return self._by_population(request, lambda one: ask(one, draws, seed * len(self.priors) + one.population))

    def _by_population(self, request: NewRowsRequest, ask: Callable[[_OnePopulation], Answers]) -> Answers:
        """Each has a luck of its own, so each answers for its own rows, and leaves the others' blank."""
        self._lead._check_named()
        labels = read(request.source, self._lead._request(request.where, every_row=True)).labels
        first, *others = self._lead._members(labels.drop_nulls(self.key_columns)) or [0]
        answers = ask(_OnePopulation(**vars(request), population=first))
        for population in others:
            more = ask(_OnePopulation(**vars(request), population=population)).columns
            merged = {name: np.where(np.isnan(x), more.get(name, x), x) for name, x in answers.columns.items()}
            answers = answers._replace(columns={**more, **merged})
        return answers

    def _coming_lines(self, request: NewRowsRequest) -> ComingLines:
        """A fitted entity has its posterior. A newcomer has the prior that its population and terms give."""
        assert isinstance(request, _OnePopulation)
        lead = self._lead
        rows = read(request.source, lead._request(request.where, numbers=request.line_columns, every_row=True))
        keys, complete = rows.labels.select(self.key_columns), rows.complete(self.key_columns)
        places, records = match_rows(keys, lead.labels), self._records
        fitted, unseen = places, complete & (places < 0)
        if unseen.any():
            labels, records = unplayed_records(self.parts, request.source, request.where)
            places = match_rows(keys, labels)
        placed = np.flatnonzero(complete & (places >= 0))
        usable = placed[lead._members(keys[placed]).get(request.population, np.zeros(0, np.intp))]
        entity = places[usable]
        return ComingLines(
            rows=rows.rows,
            keys=keys,
            line=request.line_among(rows.numbers),
            notes=rows.notes,
            unseen=unseen,
            usable=usable,
            entity=entity,
            joint=self._talents(request.population, _taken(records, entity)),
            ratio=partial(_ratio, records, entity),
            workload=lambda name: (self.parts[name].workload or NO_WORKLOAD).take(fitted),
        )


def _taken(records: dict[str, Records], rows: Ints) -> dict[str, Records]:
    return {name: own.take(rows) for name, own in records.items()}


def _ratio(records: dict[str, Records], entity: Ints, name: str, base: str) -> Floats:
    """Each entity's trials of one statistic for each of another's, lightly regressed to the league's."""
    n, of = records[name].n, records[base].n
    return np.asarray((n[entity] + _USUAL_RATIO * n.mean()) / (of[entity] + _USUAL_RATIO * of.mean()))
