"""The result of `regress` with `adjust`: talent on the whole table's rows, beside what was expected of each."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, listed, unknown
from truetalent.io.cells.labels import label_text, match_rows
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.aggregation import aggregate
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.io.requests.sums import read_sums
from truetalent.language.smooths import fitted_range
from truetalent.results.entity_predictions import ComingRows, RateBlock
from truetalent.results.predicting import NewRowsRequest, Predicts, warn
from truetalent.results.regression import Regression
from truetalent.shrinkage.adjustment import Adjustment
from truetalent.shrinkage.case_mix import CASE_MIX, CaseMix, EntityRows, OwnRecords, Standardised
from truetalent.shrinkage.conditions import Condition, spans_of
from truetalent.shrinkage.population import Records
from truetalent.shrinkage.records import stacked

ADDED = ("expected", "over_expected", "adjusted")  # the columns that this table has beyond a regression's
_MOVES = 200  # tried for the link of a factor's reference level, between which it is interpolated
_SHOWN_POINTS = 7  # of a smooth, in the table of conditions


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LeagueTable(Regression):
    """A regression whose `records` are standardised for the conditions of each row."""

    case_mix: CaseMix
    own: OwnRecords

    predict = Predicts.predict  # a row for each row, in its own conditions

    @cached_property
    def standardised(self) -> Regression:
        """The plain regression of the equivalent records: those that would say as much on the standard rows."""
        return Regression(**{field.name: getattr(self, field.name) for field in fields(Regression)})

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        return self._beside(self.standardised.estimates, self.labels, self.own)

    @property
    def terms(self) -> list[str]:
        """Those of `toward` that the user gave."""
        return [text for text in self.toward.texts if text != CASE_MIX]

    @property
    def conditions(self) -> Any:
        """What each `adjust` term does: its coefficient on the link scale, that one's se, and its effect on the rate.

        A number's is for one unit more. A level's is against the first or, among ten or more, against the average
        row, as is a smooth's at some points. The effect is on an average entity's talent; that of a number from 0 to 1
        is between those ends.
        """
        conditions, adjustments = self.case_mix.conditions, self.case_mix.adjustments
        spans = list(zip(conditions, spans_of(conditions), strict=True))
        parts = [pl.concat(_effects(one, condition, span) for condition, span in spans) for one in adjustments]
        return as_kind(stacked(self.summary.select(self.by), parts), self.frame_kind)

    def table_for(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> Any:
        """The same table for other records, under the fitted conditions and prior, and on the same standard rows."""
        return Regression.predict(self, data, where=where, sheet=sheet, encoding=encoding)

    def predicted(self, data: Any, where: str | None = None) -> tuple[pl.DataFrame, list[str]]:
        source = open_source(data, literal=self.literal_cells)
        conditions = [condition.column for condition in self.case_mix.conditions]
        request = self._records_request(where, self.counted, self.terms + conditions)
        rows = read(source, request)
        sums = replace(aggregate(rows, request.labels, self.terms), counted=self.counted)
        labels = sums.keys.select(self.labels.columns)
        notes, members = sums.notes + self._cautions(rows), self._members(labels)
        found = self.case_mix.standardised(EntityRows.of(rows, sums), members)
        table = self._table(labels, self._placed(labels, found), members)
        return self._beside(self.names.with_rows(source, labels, where).beside(table), labels, found.own), notes

    def _read_records(
        self, source: Source, where: str | None, counted: Counted
    ) -> tuple[pl.DataFrame, Records, list[str]]:
        """Of newcomers, whose case mix is taken to be average."""
        sums = replace(read_sums(source, self._records_request(where, counted, self.terms)), counted=self.counted)
        labels, nothing = sums.keys.select(self.labels.columns), np.zeros(len(sums.n))
        sums = replace(sums, means=sums.means | {CASE_MIX: nothing})
        doubt = np.zeros((len(nothing), self._doubt.shape[1]))
        found = Standardised(sums, OwnRecords(nothing, nothing, nothing), doubt, single=False)
        return labels, self._placed(labels, found), sums.notes

    def _placed(self, labels: pl.DataFrame, found: Standardised) -> Records:
        """New records, each with the playing time and the group that it had in the fit."""
        records = replace(found.records(self.toward), playing=np.append(self.own.n, 0)[match_rows(labels, self.labels)])
        return self._in_groups(labels, records)

    def _request(self, where: str | None, **asked: Any) -> Request:
        request = super()._request(where, **asked)
        levels = {condition.column: condition.levels for condition in self.case_mix.conditions if condition.levels}
        return replace(request, known={**levels, **request.known})

    @property
    def _doubt(self) -> Floats:
        assert self.records.doubt is not None
        return self.records.doubt

    def _coming(self, request: NewRowsRequest) -> ComingRows:
        """Each row's rate is its entity's talent, moved to the row's conditions."""
        coming, conditions = super()._coming(request), self.case_mix.conditions
        asked = {"terms": [c.column for c in conditions], "every_row": True, "remembered": self.counted.remembered}
        rows = read(request.source, self._request(request.where, **asked))
        cautions, values = self._cautions(rows), [condition.values(rows) for condition in conditions]
        complete, fitted = np.isfinite(np.sum(values, axis=0)), match_rows(coming.keys, self.labels)
        doubts = np.vstack([self._doubt, np.zeros(self._doubt.shape[1])])
        talent, rate = np.full((2, len(complete)), np.nan)
        warn(cautions)

        def blocks() -> Iterator[RateBlock]:
            for block in coming.blocks:
                talent[block.rows] = block.rates.mean
                if len(some := np.flatnonzero(complete[block.rows])):
                    at = block.rows[some]
                    (population,) = self._members(coming.keys[at[:1]])
                    adjustment, own = self.case_mix.adjustments[population], [x[at] for x in values]
                    rates = adjustment.in_conditions(block.rates.take(some), doubts[fitted[at]], conditions, own)
                    rate[at] = rates.mean
                    yield RateBlock(at, block.entity[some], rates)

        return coming._replace(blocks=list(blocks()), estimates={"talent": talent, "rate": rate})

    def _cautions(self, rows: Rows) -> list[str]:
        """On conditions that the fit never saw. A new level among few is refused, since nothing says what it does."""
        cautions = []
        for condition in self.case_mix.conditions:
            if not condition.levels and condition.column not in rows.numbers:
                raise DataError(f"{condition.column} must hold numbers, as it did in the fit.")
            x = condition.values(rows)
            if condition.levels and len(new := np.flatnonzero(x < 0)):
                names = label_text(rows.labels[condition.column].gather(new)).unique(maintain_order=True)
                if not condition.has_many_levels:
                    what = f"fitted level of {condition.text}"
                    raise DataError(f"{rows.place(new[0])}: {unknown(what, names[0], condition.levels)}")
                cautions.append(
                    f"With no record, these values of {condition.text} count as average: {listed(names)}. Intervals "
                    "allow for how much its values differ."
                )
            elif not condition.levels and len(far := np.flatnonzero((x < condition.low) | (x > condition.high))):
                cautions.append(
                    f"{rows.place(far[0])}: {condition.column} is {x[far[0]]:g}, outside the fitted "
                    f"{condition.low:g} to {condition.high:g}. Its effect is carried on in a straight line."
                )
        return cautions

    def _beside(self, table: pl.DataFrame, labels: pl.DataFrame, own: OwnRecords) -> pl.DataFrame:
        """The table of equivalent records, with the records as they were played in their place."""
        order = match_rows(table, labels)
        y, n, expected = (x[order] for x in own)
        played = self._as_played(y, n)
        played |= {"expected": expected, "over_expected": self.family.outcome(played["observed"] - expected, n)}
        keys = [*labels.columns, *self.names.columns]
        rest = table.drop(*keys, *self.columns).rename({"observed": "adjusted"})
        return table.select(keys).hstack(pl.DataFrame(played, nan_to_null=True)).hstack(rest)


def _reference_level(adjustment: Adjustment, coefficients: Floats, shares: Floats) -> Floats:
    """The link at a coefficient of 0, such that the levels in their shares give the average entity's talent."""
    moves = np.linspace(-coefficients.max(), -coefficients.min(), _MOVES)
    means = adjustment.talent_at(adjustment.level + moves[:, None] + coefficients) @ shares
    return adjustment.level + np.interp(adjustment.talent_at(np.array([adjustment.level])), means, moves)


def _effects(adjustment: Adjustment, condition: Condition, span: Ints) -> pl.DataFrame:
    """One condition's rows of `LeagueTable.conditions`."""
    names: list[Any] = [None]
    contrasts = np.ones((1, 1))
    if condition.levels:
        names, contrasts = condition.levels, np.eye(len(span))
        contrasts = contrasts - (adjustment.average[span] if condition.has_many_levels else contrasts[0])
    elif condition.k:
        points = np.linspace(*fitted_range(condition.basis, condition.k), _SHOWN_POINTS)
        points = np.round(points, -int(np.floor(np.log10((points[1] - points[0]) / 2)))) + 0.0  # never -0
        names, contrasts = [f"{x:.15g}" for x in points], condition.columns(points).T - adjustment.average[span]
    coefficients, level = contrasts @ adjustment.coefficients[span], np.array([adjustment.level])
    if condition.levels:
        level = _reference_level(adjustment, coefficients, adjustment.average[span])
    elif not condition.k and (condition.low, condition.high) == (0, 1):
        ones = 0.5 + adjustment.average[span]
        level = _reference_level(adjustment, np.append(0, coefficients), np.append(1 - ones, ones))
    columns = {
        "term": [condition.text] * len(names),
        "level": pl.Series(names, dtype=pl.String),
        "coefficient": coefficients,
        "se": np.linalg.norm(contrasts @ adjustment.covariance_factor[span], axis=1),
        "effect": adjustment.talent_at(level + coefficients) - adjustment.talent_at(level),
    }
    return pl.DataFrame(columns)
