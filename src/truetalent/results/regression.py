"""The result of `regress`: each entity's posterior under its population's fitted prior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, unknown
from truetalent.io.cells.labels import label_text, match_labels, match_rows
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.reading import read, read_coming
from truetalent.io.requests.request import Request
from truetalent.io.requests.sums import read_sums
from truetalent.notes import only
from truetalent.numerics.threads import parallel_map
from truetalent.results.base import Result
from truetalent.results.entity_predictions import ComingRows, PredictsEntities, RateBlock, check_one, newcomer_notes
from truetalent.results.names import NO_NAMES, EntityNames
from truetalent.results.pooled import Pooled
from truetalent.results.predicting import NewRowsRequest, warn
from truetalent.results.ranking import Field, Ranked, check_unnamed
from truetalent.results.talent import Talent
from truetalent.results.talent_field import population_field
from truetalent.results.working import Working, working_of
from truetalent.shrinkage import predictive_checks as checks
from truetalent.shrinkage.population import Population, Records
from truetalent.shrinkage.predictive_checks import Funnel, Shape
from truetalent.shrinkage.records import Toward, from_groups, group_rows, name_of, records_of
from truetalent.shrinkage.trials import NO_WORKLOAD, Workload

ESTIMATES = ("observed", "prior", "talent", "low", "high", "reliability")
_LONG_JOB = 2000  # records in a population, from which its interval's arrays outweigh the interpreter
_COST_OF_A_RECORD = 20  # in array elements
_EACH_ROW = Counted(count="0", exposure="1")  # reads rows that have no outcome yet, and weighs their terms alike


class _Scalar:
    """A column of the summary, as a number where there is one population."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "Regression", owner: type) -> float:
        return self if result is None else result._only()[self.name]  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Regression(Pooled, PredictsEntities, Ranked, Result):
    """Each entity's talent, and the population that it was regressed toward."""

    method: str
    level: float
    lower_is_better: bool
    counted: Counted
    entity: list[str]
    by: list[str]
    nest: list[str]
    toward: Toward
    labels: pl.DataFrame  # by, nest and entity columns, a row for each of `records`
    names: EntityNames = NO_NAMES
    records: Records
    summary: pl.DataFrame  # a row for each of `priors`
    priors: list[Population]
    hierarchy: pl.DataFrame | None = None  # with `nest`, a row for each group
    workload: Workload | None = None  # of each of `records`, where some came in several rows

    entities = _Scalar()
    trials = _Scalar()  # or exposure, or weight, in all
    pooled = _Scalar()  # all successes over all trials; with se, the fixed-effect mean
    mean = _Scalar()  # the prior's centre, averaged over all trials
    ballast = _Scalar()  # the average trials added to a typical record
    ballast_low = _Scalar()
    ballast_high = _Scalar()
    observed_sd = _Scalar()  # of the rates about their centre, each entity counting once
    luck_sd = _Scalar()  # what luck alone would make of that
    talent_sd = _Scalar()  # about the centre
    centre_sd = _Scalar()  # of the centre itself, from entity to entity
    luck_share = _Scalar()  # of a record's variance about the league, averaged over records
    noise = _Scalar()  # luck's variance: as a multiple of binomial or Poisson luck, or in one unit of weight
    swing = _Scalar()  # the sd of one row's own rate about talent, on the log-odds, log or plain scale
    within_variance = _Scalar()  # of one trial, for an entity of known talent
    between_variance = _Scalar()
    trend_share = _Scalar()  # how much of the trend with playing time is allowed for

    __iter__ = None  # r[0] is the entity called 0, not the first

    @property
    def luck(self) -> str:
        return self.counted.luck

    @property
    def columns(self) -> tuple[str, str]:
        return self.family.columns

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        return self.names.beside(self._table(self.labels, self.records, self._rows))

    @property
    def table(self) -> Any:
        """A row for each entity, best first: its record, prior, talent with an interval, and reliability."""
        return as_kind(self.estimates, self.frame_kind)

    @property
    def populations(self) -> Any:
        """A row for each population of `by`, with all that is a single number without it."""
        return as_kind(self.summary, self.frame_kind)

    @property
    def ballast_interval(self) -> tuple[float, float]:
        """Its upper end is infinite where luck alone could explain the spread."""
        only = self._only()
        return only["ballast_low"], only["ballast_high"]

    @property
    def centre(self) -> str:
        """How the prior's centre was set."""
        ways = {
            "nest": self.nest,
            "prior": self.toward.prior,
            "terms": self.toward.terms,
            "number": self.toward.number is not None,
            "playing time": any(prior.trend for prior in self.priors),
        }
        return next((way for way, used in ways.items() if used), "mean")

    @property
    def variances(self) -> dict[str, float]:
        """The structure parameters of credibility: between the groups of each `nest` column, between and within."""
        only = self._only()
        return {name: only[f"{name}_variance"] for name in [*self.nest, "between", "within"]}

    @property
    def levels(self) -> Any:
        """With `nest`, each group's own credibility estimate; otherwise None."""
        if self.hierarchy is None:
            return None
        names = pl.col("depth").replace_strict(dict(enumerate(self.nest, 1)), return_dtype=pl.String)
        shown = self.hierarchy.filter(pl.col("depth") > 0).select(
            names.alias("level"), *self.by, *self.nest, "weight", "observed", "talent", "reliability"
        )
        return as_kind(shown, self.frame_kind)

    def trials_for(self, reliability: float) -> float:
        """The trials at which a record gets this weight. At one half, it is the ballast."""
        if not 0 < reliability < 1:
            raise Error(f"reliability is {reliability}, but it must lie between 0 and 1. For 70%, give 0.7.")
        return float(self.ballast * reliability / (1 - reliability))

    def predict(  # type: ignore[override]
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> Any:
        """The same table for other records, under the fitted prior.

        Where that prior allows for playing time, an entity keeps the playing time that it had in the fit, and a new
        one gets the league's centre: a short record early in a season is no sign of a poor player.

        For pandas, each record takes the index of its first row.
        """
        source = open_source(data, sheet, encoding, self.literal_cells)
        table, notes = self.predicted(source, where)
        warn(only(notes, "near_miss"))
        if source.frame_kind != "pandas":
            return source.answer(table, None)
        rows, places = self.places_in(table, source, where)
        answered, first = np.unique(places[places >= 0], return_index=True)
        return source.answer(table, rows[places >= 0][first] if len(answered) == len(table) else None)

    def places_in(self, table: pl.DataFrame, source: Source, where: str | None) -> tuple[Ints, Ints]:
        """The numbers of the rows behind a predicted table, and the place in it of each one's record, or -1."""
        if not self.call.get("entity"):
            return table["row"].to_numpy(), np.arange(len(table))
        rows = read(source, self._request(where, every_row=True))
        return rows.rows, match_rows(rows.labels, table.select(self.labels.columns))

    def predicted(self, data: Any, where: str | None = None) -> tuple[pl.DataFrame, list[str]]:
        """`predict`'s table as Polars, with notes on the rows that it left out."""
        source = open_source(data, literal=self.literal_cells)
        labels, records, notes = self._read_records(source, where, self.counted)
        numbered = not self.call.get("entity")
        names = self.names.with_rows(source, labels, where, numbered=numbered)
        return names.beside(self._table(labels, records, self._members(labels))), notes

    def unseen(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> list[str]:
        coming = self._coming(NewRowsRequest(open_source(data, sheet, encoding, self.literal_cells), where))
        keys = coming.keys.drop_nulls()
        return newcomer_notes(keys.filter(match_rows(keys, self.labels) < 0)) + only(coming.notes, "near_miss")

    def __getitem__(self, key: Any) -> Talent:
        """One entity's talent. Give a tuple for several columns, and with `by`, the population too."""
        row = self._find(key if isinstance(key, tuple) else (key,))
        prior = next(self.priors[i] for i, rows in self._rows.items() if row in rows)
        record = self.records.take(slice(row, row + 1))
        return Talent.of(
            prior.posterior(record),
            name=self.titles(self.labels[row])[0],
            record=(float(record.y[0]), float(record.n[0])),
            prior=prior.prior(record),
            workload=self.workload and self.workload.take(np.array([row])),
        )

    def titles(self, rows: pl.DataFrame, by: bool = True) -> list[str]:
        """What to call these rows of the table, with or without their populations."""
        return self.names.titles(rows, self.entity, self.by if by else [])

    def __contains__(self, key: Any) -> bool:
        return len(self._matching(key if isinstance(key, tuple) else (key,))) > 0

    def funnel(self, population: int = 0) -> Funnel:
        """The limits within which luck, and luck and talent together, should keep the observed rates."""
        return checks.funnel(*self._played(population), self.level)

    def shape(self, population: int = 0) -> Shape:
        """The fitted distribution of talent, and the observed rates against those that it would give."""
        return checks.shape(*self._played(population))

    def working(self) -> Working | None:
        """None where talent is not conjugate, and so has no formula."""
        if any(prior.shape != "conjugate" or prior.family.amounts for prior in self.priors):
            return None
        keys, means = self.summary.select(self.by), self.summary["mean"].to_numpy()
        return working_of(self.priors, self.records, self._rows, keys, means, match_rows(self.estimates, self.labels))

    @property
    def _counted(self) -> Counted:
        return self.counted

    def _field(self, name: str | None) -> Field:
        check_unnamed(name)
        field = population_field(self.names.beside(self.labels), self.priors, self._rows, self.records)
        centres, known = self.summary["mean"].to_numpy(), self.toward.number is not None
        return replace(field, lower_is_better=self.lower_is_better, centres=centres, centre_is_known=known)

    def _coming(self, request: NewRowsRequest) -> ComingRows:
        """A fitted entity's rate has its posterior. A newcomer's has the prior that its population and terms give."""
        self._check_named()
        rows, n = read_coming(request.source, self._request(request.where, numbers=request.line_columns), self.counted)
        keys, complete = rows.labels.select(self.labels.columns), rows.complete(self.labels.columns)
        fitted = match_rows(keys, self.labels)

        def blocks() -> Iterator[RateBlock]:
            yield from self._rate_blocks(keys, fitted, self.records)
            if (complete & (fitted < 0)).any():
                labels, records, _ = self._read_records(request.source, request.where, _EACH_ROW)
                nothing = np.zeros(len(records))
                records = replace(records, y=nothing, n=nothing)
                yield from self._rate_blocks(keys, np.where(fitted < 0, match_rows(keys, labels), -1), records)

        unseen = complete & ((fitted < 0) | ((self.records.n[fitted] == 0) & (not self.toward.prior)))
        line = request.line_among(rows.numbers)
        workload = partial((self.workload or NO_WORKLOAD).take, fitted)
        return ComingRows(rows.rows, keys, n, line, blocks(), rows.notes, unseen, workload)

    def _check_named(self) -> None:
        if not self.call.get("entity"):
            raise Error("This regression names no entities, so new rows cannot be matched to it. Fit it with entity=.")

    def _rate_blocks(self, keys: pl.DataFrame, places: Ints, records: Records) -> Iterator[RateBlock]:
        """The posteriors of the rows that have a place among these records."""
        placed = np.flatnonzero(places >= 0)
        placed = placed[np.argsort(places[placed], kind="stable")]
        for population, members in self._members(keys[placed]).items():
            prior, rows = self.priors[population], placed[members]
            entity = places[rows]
            for block in prior.blocks(np.unique(entity)):
                span = slice(*np.searchsorted(entity, [block[0], block[-1] + 1]))
                posterior = prior.posterior(records.take(block))
                yield RateBlock(rows[span], entity[span], posterior.take(np.searchsorted(block, entity[span])))

    def _request(self, where: str | None, **asked: Any) -> Request:
        """For new rows, with their labels spelt as they were in the fit."""
        entity, labels = self.entity if self.call.get("entity") else [], self.by + self.nest
        known = {name: self.labels[name].unique() for name in labels + entity}
        terms = {text: levels for text, levels in (self.toward.terms or {}).items() if levels}
        return Request(entity=entity, labels=labels, where=where, known={**terms, **known}, **asked)

    def _read_records(
        self, source: Source, where: str | None, counted: Counted
    ) -> tuple[pl.DataFrame, Records, list[str]]:
        """New rows, added up by entity and given their centres: their labels, records and notes."""
        request = self._records_request(where, counted, self.toward.texts)
        sums = replace(read_sums(source, request), counted=self.counted)
        labels, records = sums.keys.select(self.labels.columns), records_of(sums, self.toward)
        if any(prior.trend for prior in self.priors):
            seen = match_rows(labels, self.labels) if request.entity else np.full(len(labels), -1)
            records = replace(records, playing=np.append(self.records.n, 0)[seen])
        return labels, self._in_groups(labels, records), sums.notes

    def _records_request(self, where: str | None, counted: Counted, terms: list[str]) -> Request:
        ratios = [text for text, scale in self.toward.scales.items() if scale.ratio]
        return self._request(where, counted=counted, terms=terms, ratios=ratios, remembered=self.counted.remembered)

    def _in_groups(self, labels: pl.DataFrame, records: Records) -> Records:
        """New records, with what their groups in any hierarchy say of them."""
        if self.hierarchy is None:
            return records
        return replace(records, group=from_groups(labels, self.hierarchy, self.by, self.nest))

    def _members(self, labels: pl.DataFrame) -> dict[int, Ints]:
        """The rows that belong to each fitted population."""
        if not len(labels):
            return {}
        groups = group_rows(labels, self.by)
        fitted = match_rows(groups.keys, self.summary.select(self.by)) if self.by else np.zeros(1, np.intp)
        if (fitted < 0).any():
            raise DataError(
                f"No population was fitted for {name_of(groups.keys, int(fitted.argmin()))}. Leave its rows out with "
                "`where`, or fit again without `by`."
            )
        return dict(zip(fitted.tolist(), groups.rows, strict=True))

    @cached_property
    def _rows(self) -> dict[int, Ints]:
        return dict(enumerate(group_rows(self.labels, self.by).rows))

    def _played(self, population: int) -> tuple[Population, Records]:
        if population not in range(len(self.priors)):
            raise Error(
                f"population is {population!r}. Give its row in `.populations`, from 0 to {len(self.priors) - 1}."
            )
        rows = self._rows[population]
        if not self.records.n[rows].any():
            raise Error("Nothing has been played, so there are no records to draw.")
        return self.priors[population], self.records.take(rows[self.records.n[rows] > 0])

    def _only(self) -> dict[str, Any]:
        if len(self.summary) > 1:
            raise Error(f"This differs between the {len(self.summary):,} populations. Read it from `.populations`.")
        return self.summary.row(0, named=True)

    def _matching(self, key: tuple[Any, ...]) -> Ints:
        check_one(key)
        labels, label = self.names.beside(self.labels), self.names.columns
        orders = [self.entity, self.by + self.entity, self.entity + self.by, self.labels.columns]
        orders += [label, self.by + label, label + self.by] if label else []
        for names in (names for names in orders if len(names) == len(key)):
            columns = zip((labels[name] for name in names), key, strict=True)
            matches = [match_labels(column, column) == match_labels([part], column) for column, part in columns]
            if len(rows := np.flatnonzero(np.all(matches, axis=0))):
                return rows
        return np.zeros(0, np.intp)

    def _find(self, key: tuple[Any, ...]) -> int:
        if len(rows := self._matching(key)) == 1:
            return int(rows[0])
        if len(rows):
            raise DataError(
                f"{len(rows):,} records match. Name one in full ({', '.join(self.labels.columns)}), "
                f"such as [{self.labels.row(int(rows[0]))!r}]."
            )
        if len(key) == len(self.entity) == 1:
            choices = label_text(self.labels[self.entity[0]]).unique(maintain_order=True).head(50_000)
            raise DataError(unknown(self.entity[0], key[0], [*choices, *self.names.choices]))
        raise DataError(f"There is no record {key!r}. Give its {', '.join(self.labels.columns)}, in that order.")

    def _table(self, labels: pl.DataFrame, records: Records, members: dict[int, Ints]) -> pl.DataFrame:
        """`members` are the rows of each population. Records that are alike are worked out once."""

        def work(job: tuple[Population, Ints]) -> tuple[Floats, ...]:
            prior, rows = job
            block = records.take(rows)
            mixture = prior.posterior(block)
            return prior.centres(block), mixture.mean, *mixture.interval(self.level), prior.reliability(block)

        distinct = {i: records.distinct(rows) for i, rows in members.items()}
        jobs = [(self.priors[i], block) for i, (rows, _) in distinct.items() for block in self.priors[i].blocks(rows)]
        estimates = np.empty((len(ESTIMATES) - 1, len(records)))
        # Threads pay only where each job is long enough to leave the interpreter free.
        elements = _COST_OF_A_RECORD * len(records) if len(records) > _LONG_JOB * len(members) else 0
        for (_, rows), columns in zip(jobs, parallel_map(work, jobs, elements), strict=True):
            estimates[:, rows] = columns
        for i, (rows, same) in distinct.items():
            estimates[:, members[i]] = estimates[:, rows[same]]
        numbers = self._as_played(records.y, records.n) | dict(zip(ESTIMATES[1:], estimates, strict=True))
        table = labels.hstack(pl.DataFrame(numbers, nan_to_null=True))
        return table.sort("talent", descending=not self.lower_is_better, maintain_order=True)

    def _as_played(self, y: Floats, n: Floats) -> dict[str, Any]:
        """A table's columns for the record itself, and its rate."""
        observed = np.where(n > 0, self.family.rate(y, n), np.nan)
        record = (_as_counts(y), _as_counts(n)) if self.family.counts else (observed, n)
        return dict(zip(self.columns, record, strict=True)) | {"observed": observed}


def _as_counts(counts: Floats) -> Any:
    return counts.astype(np.int64) if counts.max(initial=0) < 2**53 and (counts % 1 == 0).all() else counts
