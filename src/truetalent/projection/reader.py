"""Read tables into a panel, keeping the codes of entities and levels the same across updates and predictions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, Error
from truetalent.io.cells.dates import as_dates, day_number
from truetalent.io.cells.labels import label_text, match_labels, sorted_codes, spelt_as
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted, as_operand
from truetalent.io.requests.records import CountedRows, read_counted_rows
from truetalent.io.requests.request import KnownLabels, parse
from truetalent.io.requests.rows import Rows, fetch
from truetalent.numerics.codes import run_starts
from truetalent.projection.panel import Covariate, Panel, time_ranges

MAX_ROWS = 10_000_000
MAX_TERMS = 50


def time_of(at: object, dated: bool) -> float:
    if dated:
        if isinstance(at, Real):
            raise DataError(f"at is {at}, but the times are dates. Give a date such as 2019-01-15.")
        return day_number(at)
    try:
        number = float(at)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise DataError(f"at is {at!r}, but the times are numbers. Give a number.")
    return number


def times_as_given(times: Floats, dated: bool) -> pl.Series:
    if dated:
        return as_dates(times)
    column = pl.Series(times)
    return column.cast(pl.Int64) if (times % 1 == 0).all() and np.abs(times).max(initial=0) < 2**53 else column


def encode_entities(keys: pl.DataFrame, known: pl.DataFrame | None = None) -> tuple[Ints, pl.DataFrame]:
    """Each row's place among the known keys, and those keys with any new ones added at the end."""
    own = keys.unique().sort(keys.columns)
    places = np.arange(len(own))
    if known is None:
        known = own
    else:
        places = match_labels(_spelt(own), _spelt(known))
        if len(fresh := np.flatnonzero(places < 0)):
            places[fresh] = len(known) + np.arange(len(fresh))
            added = pl.DataFrame([spelt_as(own[name][fresh], known[name]) for name in known.columns])
            known = pl.concat([known, added], how="vertical_relaxed")
    numbered = own.with_columns(pl.Series(" code", places))
    found = keys.join(numbered, on=keys.columns, how="left", maintain_order="left", nulls_equal=True)
    return found[" code"].to_numpy(), known


def _spelt(keys: pl.DataFrame) -> pl.Series:
    if keys.width == 1:
        return keys.to_series()
    return pl.select(pl.concat_str([label_text(column) for column in keys], separator="\x1f")).to_series()


def _levels(column: pl.Series, known: list[str]) -> tuple[Ints, list[str]]:
    codes, own = sorted_codes(column)
    texts = label_text(own).to_list()
    levels = list(dict.fromkeys([*known, *texts]))
    places = {level: i for i, level in enumerate(levels)}
    return np.array([places[text] for text in texts], np.intp)[codes], levels


def _terms(adjust: Sequence[str], toward: Sequence[str]) -> list[Covariate]:
    if len(adjust) + len(toward) > MAX_TERMS:
        raise DataError(f"There are {len(adjust) + len(toward)} terms; the limit is {MAX_TERMS}. Give fewer.")
    terms: list[Covariate] = []
    for role, text in [*(("adjust", text) for text in adjust), *(("toward", text) for text in toward)]:
        name = f"{role}_{re.sub('[^a-z0-9]+', '_', text.lower()).strip('_') or len(terms) + 1}"
        # Its other parameters add endings to this name, so no term's name may begin another's.
        if any(f"{a}_".startswith(f"{b}_") for term in terms for a, b in ((name, term.name), (term.name, name))):
            name = name.replace("_", f"{len(terms) + 1}_", 1)
        terms.append(Covariate(role, text, name, f"term{len(terms)}"))
    return terms


def panel_of(
    records: CountedRows,
    *,
    time: str,
    season: str | None = None,
    age: str | None = None,
    adjust: Sequence[str] = (),
    toward: Sequence[str] = (),
    earlier: tuple[Panel, pl.DataFrame] | None = None,
) -> tuple[Panel, pl.DataFrame]:
    """The panel, and the entities that its codes stand for. Codes carry on from an `earlier` pair."""
    if len(records.n) > MAX_ROWS:
        raise DataError(f"There are {len(records.n):,} rows; the limit is {MAX_ROWS:,}. Add them up by week or season.")
    entity, entities = encode_entities(records.labels.select(records.entity), earlier and earlier[1])
    played, luck = ~np.isnan(records.y), records.counted.luck
    n = np.where(played, records.n, 0.0)
    y = np.where(played, records.y * n if luck == "normal" else records.y, 0.0)
    rows = {"entity": entity, "time": records.numbers[time], "y": y, "n": n, "played": played * 1.0}
    terms, levels = _terms(adjust, toward), {}
    for column, text in [("season", season), ("age", age), *((term.column, term.text) for term in terms)]:
        if text in records.numbers and column != "season":
            rows[column] = records.numbers[text]
        elif text:
            known = earlier[0].levels.get(column) if earlier else []
            if known is None:
                raise DataError(f"{text} holds text here, but held numbers before. Give it as numbers.")
            rows[column], levels[column] = _levels(records.labels[text], known)
    panel = Panel(luck, bool(records.counted.se), time in records.dates, terms, levels, rows)
    if earlier:
        _check_times(time, panel.dated, earlier[0].dated)
    elif season:
        _check_seasons(records, rows["season"], entity, time, season)
    if age in records.dates:
        raise DataError(f'{age} holds dates. Give the age itself, such as age="({time} - {age}) / 365.25".')
    return panel, entities


def _check_times(time: str, dated: bool, wanted: bool) -> None:
    if dated != wanted:
        now, then = ("dates", "numbers") if dated else ("numbers", "dates")
        raise DataError(f"{time} holds {now} here, but held {then} before. Give it as {then}.")


def _check_seasons(records: CountedRows, codes: Ints, entity: Ints, time: str, season: str) -> None:
    """Seasons may overlap between leagues, but not for one entity."""
    times = records.numbers[time]
    starts, ends = time_ranges(codes, times)
    order = np.argsort(starts)
    if (starts[order][1:] > ends[order][:-1]).all():
        return
    order = np.lexsort((codes, times, entity))
    runs = order[run_starts(entity[order], codes[order])]
    again = np.delete(runs, np.unique(entity[runs] * len(starts) + codes[runs], return_index=True)[1])
    if len(again):
        raise DataError(
            f"{records.place(again[0])}: in order of {time}, this entity goes back to an earlier {season}. Time must "
            "run on from one season to the next: give dates, or an expression such as season*1000 + game."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class PanelReader:
    """How a projection reads tables, and whom it has met."""

    counted: Counted
    entity: list[str]
    time: str
    season: str | None
    age: str | None
    adjust: list[str]
    toward: list[str]
    entities: pl.DataFrame  # a row for each of the panel's codes

    def _known(self, panel: Panel) -> KnownLabels:
        terms = {term.text: panel.levels[term.column] for term in panel.covariates if term.column in panel.levels}
        return terms | {name: self.entities[name] for name in self.entity}

    def read(
        self, source: Source, where: str | None, earlier: Panel | None = None
    ) -> tuple["PanelReader", Panel, CountedRows]:
        labels, numbers = [self.season] if self.season else [], [self.time, *filter(None, [self.age])]
        known = self._known(earlier) if earlier else None
        terms = [*self.adjust, *self.toward]
        records = read_counted_rows(source, self.counted, self.entity, labels, numbers, terms, where, (), True, known)
        panel, entities = panel_of(
            records,
            time=self.time,
            season=self.season,
            age=self.age,
            adjust=self.adjust,
            toward=self.toward,
            earlier=(earlier, self.entities) if earlier else None,
        )
        return replace(self, counted=records.counted, entities=entities), panel, records

    def skipped(self, source: Source, where: str | None, records: CountedRows) -> pl.DataFrame:
        """The entities of the rows that were left out, each with its ` place`: how many kept rows precede it."""
        if not records.left_out:
            return self.entities.clear().with_columns(pl.Series(" place", [], pl.Int64))
        every = fetch(source, {}, self.entity, where, every_row=True)
        left = np.flatnonzero(~np.isin(every.rows, records.rows))
        return every.frame[left].with_columns(pl.Series(" place", np.searchsorted(records.rows, every.rows[left])))

    def future_rows(self, source: Source, where: str | None, panel: Panel, line: str | None) -> "FutureRows":
        """Rows to predict. They must name the entity and the conditions; the rest is read where it is given."""
        size = size_text(source, self.counted)
        spare = {"time": self.time, "season": self.season, "age": self.age, "size": size}
        texts = {column: text for column, text in spare.items() if text and _has(source, text)}
        texts |= {
            term.column: term.text for term in panel.covariates if term.role == "adjust" or _has(source, term.text)
        }
        labels = {column: text for column, text in texts.items() if column in panel.levels}
        numbers = {f" {column}": text for column, text in texts.items() if column not in labels}
        numbers |= {" line": line} if line else {}
        wanted = list(dict.fromkeys([*self.entity, *labels.values()]))
        rows = fetch(
            source,
            numbers,
            wanted,
            where,
            every_row=True,
            known=self._known(panel),
            remembered=self.counted.remembered,
        )
        if "time" in texts:
            _check_times(self.time, " time" in rows.dates, panel.dated)
        needed = [*self.entity, *(labels.get(t.column, f" {t.column}") for t in panel.covariates if t.role == "adjust")]
        whole = rows.frame.select(pl.all_horizontal(pl.col(*needed).is_not_null())).to_series().to_numpy()
        given = {key[1:]: rows.frame[key].to_numpy() for key in numbers}
        for column, text in labels.items():
            places = match_labels(rows.frame[text], panel.levels[column]).astype(np.float64)
            unseen = len(panel.levels[column]) if column == "season" else -1
            given[column] = np.where(rows.frame[text].is_null(), np.nan, np.where(places < 0, unseen, places))
        n = given.pop("size", None if size else np.ones(len(whole)))
        if n is not None and len(bad := np.flatnonzero(n <= 0 if self.counted.se else n < 0)):
            raise DataError(f"{rows.place(bad[0])}: {size} is {n[bad[0]]:g}, which cannot be. Correct the row.")
        n = 1 / n**2 if n is not None and self.counted.se else n
        entity = encode_entities(rows.frame.select(self.entity), self.entities)[0]
        return FutureRows(rows, entity, whole, n, given.pop("line", None), given)


@dataclass(frozen=True)
class FutureRows:
    rows: Rows
    entity: Ints  # unseen entities have codes past the known ones
    complete: Bools  # the rows that name their entity and conditions
    n: Floats | None  # None where the table has no such column
    line: Floats | None
    given: dict[str, Floats]  # by the panel's column; NaN where blank


def _has(source: Source, text: str) -> bool:
    try:
        parse(source, text)
    except Error:
        return False
    return True


def size_text(source: Source, counted: Counted) -> str | None:
    """The trials, exposure, weight or standard error. None where each row is one."""
    outcome, *size = counted.given.values()
    if counted.failures:
        return f"{as_operand(source, outcome)} + {as_operand(source, counted.failures)}"
    return size[0] if size else None
