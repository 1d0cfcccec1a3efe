"""Read tables into a panel, keeping the codes of entities and levels the same across updates and predictions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError
from truetalent.io.cells.dates import as_dates, day_number
from truetalent.io.cells.labels import encode_entities, label_text, match_labels, sorted_codes, spelt_as
from truetalent.io.cells.notations import coded
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import can_parse, names_of
from truetalent.io.requests.ratios import sample_key
from truetalent.io.requests.reading import read, read_coming, release_table
from truetalent.io.requests.request import KnownLabels, Request
from truetalent.io.requests.rows import Rows
from truetalent.model.dataset import Labels
from truetalent.numerics.codes import run_starts
from truetalent.projection.calendar import step_of
from truetalent.projection.outside import outside_columns, with_carried
from truetalent.projection.panel import Covariate, Panel, look_like_years, time_ranges
from truetalent.projection.times import far_times, given_twice, repeats_with_clock

MAX_ROWS = 10_000_000
MAX_TERMS = 50
_YEAR = r"^(?:19|20)[0-9]{2}$"
_SPAN = r"^(?:19|20)?([0-9]{2})(?: ?[-–/_] ?(?:19|20)?|19|20)([0-9]{2})$"  # two years, each caught by its last digits


def time_of(at: object, dated: bool, times: Floats) -> float:
    """The user's `at` on the clock of these times. Among years, it may be a season such as 20232024."""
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
    if len(times) and look_like_years(times) and (season := coded(pl.Series("season", [number]), ())):
        return float(season.values[0])
    return number


def times_as_given(times: Floats, dated: bool) -> pl.Series:
    """The panel's times as dates, whole numbers or decimals."""
    if dated:
        return as_dates(times)
    column = pl.Series(times)
    return column.cast(pl.Int64) if (times % 1 == 0).all() and np.abs(times).max(initial=0) < 2**53 else column


def _terms(adjust: Sequence[str], toward: Sequence[str]) -> list[Covariate]:
    """The covariates, each with a name for its parameters that is made from its text."""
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
    records: Rows,
    *,
    time: str,
    season: str | None = None,
    age: str | None = None,
    adjust: Sequence[str] = (),
    toward: Sequence[str] = (),
    prior: str | None = None,
    playing_time: str | None = None,
    earlier: tuple[Panel, pl.DataFrame] | None = None,
) -> tuple[Panel, pl.DataFrame]:
    """The panel, and the entities that its codes stand for. Codes carry on from an `earlier` pair."""
    if len(records.n) > MAX_ROWS:
        raise DataError(f"There are {len(records.n):,} rows; the limit is {MAX_ROWS:,}. Add them up by week or season.")
    entity, entities = encode_entities(records.labels.select(records.entity), earlier and earlier[1])
    played, counted = ~np.isnan(records.y), records.counted
    outside = outside_columns(records, prior, counted.luck) if prior else {}
    if outside:  # such a row is there only to give its prior
        played &= (outside["has_outside"] == 0) | (records.n > 0) | (records.y != 0)
    n = np.where(played, records.n, 0.0)
    y = np.where(played, records.y * n if counted.value else records.y, 0.0)
    rows: dict[str, NDArray[Any]] = {"entity": entity, "time": records.numbers[time], "y": y, "n": n}
    rows |= {"played": np.broadcast_to(1.0, len(n)) if played.all() else played * 1.0, **outside}
    if playing_time:
        rows["amount"] = _amounts(records, playing_time, played)
    terms, levels = _terms(adjust, toward), {}
    for column, text in [("season", season), ("age", age), *((term.column, term.text) for term in terms)]:
        if text in records.numbers and column != "season":
            rows[column] = records.numbers[text]
        elif text:
            known = earlier[0].levels.get(column) if earlier else []
            if known is None:
                raise DataError(f"{text} holds text here, but held numbers before. Give it as numbers.")
            codes, distinct = sorted_codes(records.labels[text])
            names = spelt_as(label_text(distinct), known) if known else label_text(distinct)
            if known and column == "season":
                names = same_seasons(names, known)
            rows[column], levels[column] = Labels(codes, names.to_list()).after(known)
    for term in terms:
        if term.role == "toward" and sample_key(term.text) in records.numbers:
            rows[term.sample] = records.numbers[sample_key(term.text)]
    panel = Panel(counted.luck, bool(counted.se), time in records.dates, terms, levels, rows)
    if earlier:
        check_same_clock(time, panel.dated, earlier[0].dated)
    elif season:
        check_seasons(records, rows["season"], entity, time, season)
    if age in records.dates:
        raise DataError(f'{age} holds dates. Give the age itself, such as age="({time} - {age}) / 365.25".')
    return with_carried(panel, earlier[0] if earlier else None) if prior else panel, entities


def _amounts(records: Rows, playing_time: str, played: Bools) -> Floats:
    amounts = records.numbers[playing_time]
    if len(bad := np.flatnonzero(played & ~(amounts >= 0) & ((records.n > 0) | (amounts < 0)))):
        found = "blank" if np.isnan(amounts[bad[0]]) else f"{amounts[bad[0]]:g}"
        raise DataError(
            f"{records.place(bad[0])}: {playing_time} is {found}, but playing time must be 0 or more. Correct the row."
        )
    return np.where(played, np.nan_to_num(amounts), 0.0)


def same_seasons(names: pl.Series, known: list[str]) -> pl.Series:
    """Labels in the spelling of the one known season that spans the same years: 2023-2024 is 2023-24, or 20232024."""

    def spans(labels: pl.Series) -> pl.Series:
        return labels.str.strip_chars().str.replace(_SPAN, "$1-$2")

    levels = spans(pl.Series(known))
    places = pl.Series(match_labels(spans(names), levels.set(levels.is_duplicated(), None)))
    new = names.filter(places < 0)
    for one, other in ((_YEAR, _SPAN), (_SPAN, _YEAR)):
        if len(unlike := new.filter(new.str.contains(one))) and pl.Series(known).str.contains(other).all():
            raise DataError(
                f"The season {unlike[0]} is written unlike the known ones, such as {known[-1]}, so there is no telling "
                "whether it is new. Write it as they are."
            )
    return pl.Series(known).gather(places.set(places < 0, None)).fill_null(names)


def check_same_clock(time: str, dated: bool, wanted: bool) -> None:
    if dated != wanted:
        now, then = ("dates", "numbers") if dated else ("numbers", "dates")
        raise DataError(f"{time} holds {now} here, but held {then} before. Give it as {then}.")


def check_seasons(records: Rows, codes: Ints, entity: Ints, time: str, season: str) -> None:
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


def check_times_near(records: Rows, places: Ints, times: Floats, dated: bool, at: float | None, if_late: str) -> None:
    """Refuse a row whose time is far from the rest. `times` are those of the rows at `places`, and then any others."""
    far = far_times(times, dated, at)
    if not len(strays := np.flatnonzero(far[: len(places)])):
        return
    time, first, last = times_as_given(np.array([times[strays[0]], times[~far].min(), times[~far].max()]), dated)
    others = f", like {len(strays) - 1:,} more" if len(strays) > 1 else ""
    raise DataError(
        f"{records.place(places[strays[0]])}: its time, {time}, is far from the rest{others}. They run from {first} to "
        f"{last}. Correct it, or leave it out with where.{if_late if time > last else ''}"
    )


def check_plausible(records: Rows, panel: Panel, at: float | None, earlier: Panel | None = None) -> None:
    """Refuse a played row whose time is far from the rest, or that repeats another."""
    played = np.flatnonzero(panel.rows["played"] > 0)
    if not len(played):
        return
    times = panel.rows["time"][played]
    known = np.append(times, earlier.rows["time"][earlier.rows["played"] > 0]) if earlier else times
    vouch = " If it is right, give an `at` just after the last time."
    check_times_near(records, played, known, panel.dated, at, vouch)
    if len(repeats := played[given_twice(panel.take(panel.rows["played"] > 0).rows)]):
        time = times_as_given(panel.rows["time"][repeats[:1]], panel.dated)[0]
        raise DataError(
            f"{records.place(repeats[0])}: this repeats an earlier row, and every row for {time} is there twice. "
            "Keep one of each; or if both count, add them up."
        )
    if panel.dated and len(repeats := repeats_with_clock(panel.rows)):
        day = times_as_given(np.floor(panel.rows["time"][repeats[:1]]), True)[0]
        others = f", like {len(repeats) - 1:,} more" if len(repeats) > 1 else ""
        raise DataError(
            f"{records.place(repeats[0])}: this entity's record for {day} is given both with and without a clock "
            f"time{others}. Keep one of the two."
        )


def checked_time(records: Rows, panel: Panel, at: object) -> float:
    """Check the rows' times, and give the one to project to: `at`, or one step after the last that was played."""
    played = panel.take(panel.rows["played"] > 0)
    if at is None and not len(played.rows["time"]):
        priors = " For priors alone, use regress with `prior` and `ballast`." if "outside" in panel.rows else ""
        raise DataError(f"Every row's outcome is blank. Give some rows that have been played.{priors}")
    when = None if at is None else time_of(at, panel.dated, panel.rows["time"])
    check_plausible(records, panel, when)
    return float(np.max(played.rows["time"])) + step_of(played) if when is None else when


def _ratios(panel: Panel) -> list[str]:
    return [term.text for term in panel.covariates if term.sample in panel.rows]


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
    prior: str | None = None
    playing_time: str | None = None

    def _known(self, panel: Panel) -> KnownLabels:
        terms = {term.text: panel.levels[term.column] for term in panel.covariates if term.column in panel.levels}
        return terms | {name: self.entities[name] for name in self.entity}

    def read(
        self, source: Source, where: str | None, earlier: Panel | None = None
    ) -> tuple["PanelReader", Panel, Rows]:
        """This reader with any new entities, the table's rows as a panel, and those rows as they were read."""
        records = read(source, self.request(source, where, earlier))
        release_table(records)
        return *self.with_rows(records, earlier), records

    def request(self, source: Source, where: str | None, earlier: Panel | None) -> Request:
        prior = self.prior if self.prior and (not earlier or can_parse(source, self.prior)) else None
        optional = names_of(prior) + names_of(self.playing_time)
        return Request(
            counted=self.counted,
            entity=self.entity,
            labels=names_of(self.season),
            numbers=[self.time, *names_of(self.age), *optional],
            optional=[text for text in optional if text not in (*self.adjust, *self.toward)],
            prior=prior,
            terms=[*self.adjust, *self.toward],
            ratios=_ratios(earlier) if earlier else self.toward,
            where=where,
            unplayed=True,
            unexposed=True,
            known=self._known(earlier) if earlier else {},
        )

    def with_rows(self, records: Rows, earlier: Panel | None) -> tuple["PanelReader", Panel]:
        panel, entities = panel_of(
            records,
            time=self.time,
            season=self.season,
            age=self.age,
            adjust=self.adjust,
            toward=self.toward,
            prior=self.prior,
            playing_time=self.playing_time,
            earlier=(earlier, self.entities) if earlier else None,
        )
        return replace(self, counted=records.counted, entities=entities), panel

    def skipped(self, records: Rows) -> pl.DataFrame:
        """The entities of the rows that were left out, each with its ` place`: how many kept rows precede it."""
        entities = records.left_out_labels.select(self.entity) if len(records.left_out) else self.entities.clear()
        return entities.with_columns(pl.Series(" place", np.searchsorted(records.rows, records.left_out), pl.Int64))

    def future_rows(self, source: Source, where: str | None, panel: Panel, line: str | None) -> "FutureRows":
        """Rows to predict. They must name the entity and the conditions; the rest is read where it is given."""
        conditions = [term.text for term in panel.covariates if term.role == "adjust"]
        texts = {"time": self.time, "season": self.season, "age": self.age, "outside": self.prior}
        texts |= {term.column: term.text for term in panel.covariates}
        present = {
            column: text for column, text in texts.items() if text and (text in conditions or can_parse(source, text))
        }
        labels = {column: text for column, text in present.items() if column in panel.levels}
        numbers = {column: text for column, text in present.items() if column not in labels}
        request = Request(
            entity=self.entity,
            labels=list(labels.values()),
            numbers=[*numbers.values(), *names_of(line)],
            ratios=_ratios(panel),
            where=where,
            known=self._known(panel),
        )
        rows, n = read_coming(source, request, self.counted)
        if "time" in numbers:
            check_same_clock(self.time, self.time in rows.dates, panel.dated)
        given = {column: rows.numbers[text] for column, text in numbers.items()}
        if self.prior and "outside" in given:
            has = outside_columns(rows, self.prior, panel.luck)["has_outside"]
            given["has_outside"] = np.where(has > 0, 1, np.nan)
        for term in panel.covariates:
            if term.sample in panel.rows and sample_key(term.text) in rows.numbers:
                given[term.sample] = rows.numbers[sample_key(term.text)]
        for column, text in labels.items():
            cells = rows.labels[text]
            if column == "season":
                cells = same_seasons(label_text(cells), panel.levels[column])
            places = match_labels(cells, panel.levels[column]).astype(np.float64)
            unseen = len(panel.levels[column]) if column == "season" else -1
            given[column] = np.where(rows.labels[text].is_null(), np.nan, np.where(places < 0, unseen, places))
        entity = encode_entities(rows.labels.select(self.entity), self.entities)[0]
        complete = rows.complete([*self.entity, *conditions])
        return FutureRows(rows, entity, complete, n, rows.numbers[line] if line else None, given)


@dataclass(frozen=True)
class FutureRows:
    rows: Rows
    entity: Ints  # unseen entities have codes past the known ones
    complete: Bools  # the rows that name their entity and conditions
    n: Floats | None  # None where the table has no such column
    line: Floats | None
    given: dict[str, Floats]  # by the panel's column; NaN where blank
