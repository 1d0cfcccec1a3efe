"""`project`: read the rows into a panel, fit the projection's model, and filter talent up to a time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import polars as pl

from truetalent.api.options import call_of
from truetalent.errors import DataError, Error, check_free, check_level, listed, unknown
from truetalent.io.readers.source import open_source
from truetalent.io.requests.codes import factor_notes
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import names_of
from truetalent.io.requests.stats import Stats, stats_among
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.projection.age_curve import age_curve_of, peak_interval
from truetalent.projection.fitting import METHODS, ShortHistoryError, fit_projection
from truetalent.projection.model_text import editable_model_text
from truetalent.projection.outside import check_units
from truetalent.projection.reader import PanelReader, checked_time
from truetalent.results.arguments import checked
from truetalent.results.expected_totals import PLAYING_TIME, fit_playing_time
from truetalent.results.names import EntityNames
from truetalent.results.projection import COLUMNS, Projection
from truetalent.shrinkage.options import ColumnNames, read_toward

if TYPE_CHECKING:
    from truetalent.results.lines import ProjectedLines

_NOTABLE_DISPERSION = 1.05  # less widens no interval by enough to see


@overload
def project(data: Any, *, stats: Stats, **options: Any) -> "ProjectedLines": ...
@overload
def project(data: Any, *, stats: None = None, **options: Any) -> Projection: ...
@checked  # type: ignore[misc]
def project(
    data: Any,
    *,
    entity: str | Sequence[str],
    time: str,
    successes: str | None = None,
    trials: str | None = None,
    failures: str | None = None,
    rate: str | None = None,
    count: str | None = None,
    exposure: str | None = None,
    value: str | None = None,
    weight: str | None = None,
    se: str | None = None,
    stats: Stats | None = None,
    derived: Mapping[str, str] | None = None,
    age: str | None = None,
    season: str | None = None,
    adjust: str | Sequence[str] | None = None,
    toward: str | float | Sequence[str] | None = None,
    prior: str | Mapping[str, str] | None = None,
    playing_time: str | None = None,
    label: str | None = None,
    at: Any = None,
    method: str = "auto",
    ballast: float | None = None,
    half_life: float | None = None,
    params: Mapping[str, Any] | None = None,
    lower_is_better: bool = False,
    level: float = 0.95,
    where: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> "Projection | ProjectedLines":
    """Estimate each entity's talent at a given time from its history, with recency, ageing and conditions fitted.

    data             game logs or season lines: a path, a frame or a dict of columns
    entity           the column, or columns, that say whose row it is
    time             dates or numbers; rows at one time do not see each other
    successes ...    what was counted: successes with trials or failures, rate with trials, or successes alone
                     (binomial luck); count with exposure (Poisson); value with weight or se (normal)
    stats            in their place, several statistics that inform each other: {"avg": "h of ab", "sb": "sb per pa"}.
                     `prior` and `params` are then dicts by statistic
    derived          figures to work out from those, with joint intervals: {"power": "hr / avg"}
    age              to fit an age curve
    season           to fit how much of a record outlasts an off-season
    adjust           conditions to allow for, such as ["opponent", "home"]
    toward           terms for the prior's centre beside earlier playing time, such as ["position"];
                     or "mean" (the league's rate alone), or a number
    prior            a column with an outside estimate of the rate, such as a scout's or a market's. It may be blank,
                     and a row may give it for one who has not played. How far to trust it is fitted
    playing_time     a column such as minutes, to forecast for the coming season, counting the chance of none
    label            a column to show beside the entity, such as its name
    at               the time to project to, from rows before it; by default just after the last
    method           "decay" (ballast on a fading record; what "auto" takes), "drift" (latent talent) or "marcel"
    ballast          to hold it fixed, in trials
    half_life        to hold it fixed, in days or the units of `time`
    params           any parameters to hold fixed; with an earlier result's whole `params`, nothing is fitted
    lower_is_better  puts the lowest first, and inverts Marcel's age factor
    level            the width of intervals
    where            a filter, applied before anything else
    sheet            of a workbook, or a table among several in a file
    encoding         of a text file, where the guess is wrong
    """
    given = dict(locals())
    check_level(level)
    if method not in METHODS:
        raise Error(unknown("method", method, METHODS))
    several = None if stats is None else stats_among(given)
    if derived is not None and not several:
        raise Error('derived works figures out from several statistics. Give those as stats={"avg": "h of ab", ...}.')
    counted = next(iter(several.values())) if several else Counted.among(given)
    centre = _centre(toward, "normal" if several else counted.luck)
    reader = PanelReader(
        counted=counted,
        entity=names_of(entity),
        time=time,
        season=season,
        age=age,
        adjust=names_of(adjust),
        toward=[] if centre is not None else names_of(toward),  # type: ignore[arg-type]
        entities=pl.DataFrame(),
        prior=None if several else prior,  # type: ignore[arg-type]
        playing_time=playing_time,
    )
    _check(reader)
    if not isinstance(params, Mapping | None):
        raise Error(f'params is {params!r}, but it must be a dict, such as {{"half_life": 900}}.')
    source = open_source(data, sheet, encoding)
    if several:
        from truetalent.api.project_lines import project_lines

        return project_lines(source, reader, several, centre, given, call_of(project, given, source.path))
    reader, panel, records = reader.read(source, where)
    terms = {text: records.numbers[text] for text in (*reader.adjust, *reader.toward) if text in records.numbers}
    read_notes = [*records.notes, *factor_notes(source, terms)]
    reserved = [*COLUMNS, *counted.columns, time]
    names = EntityNames.read(source, label, reader.entities, where, time=time, reserved=reserved)
    held = dict(params or {}) | {name: given[name] for name in ("ballast", "half_life") if given[name] is not None}
    when = checked_time(records, panel, at)
    if reader.prior:
        check_units(panel, reader.prior)
    skipped, index = reader.skipped(records), source.index_of(np.sort(np.append(records.rows, records.left_out)))
    del records, terms  # the panel has all that the fit needs
    try:
        fitted = fit_projection(panel, method, when, held, centre, bool(lower_is_better))
    except ShortHistoryError as error:
        raise DataError(f"{error.cause.format('now' if at is None else '`at`')} {error.remedy}", about="time") from None
    filter_run, factors = fitted.filter_run, fitted.covariance_factors
    curve = age_curve_of(filter_run, factors, level) if age else None
    hurdle, cautions = fit_playing_time(filter_run, [filter_run.known.rows]) if playing_time else (None, [])
    return Projection(
        playing_time_model=hurdle,
        notes=[*read_notes, *_notes(reader, filter_run.params, method, toward), *fitted.notes, *cautions],
        call=call_of(project, given, source.path),
        frame_kind=source.frame_kind,
        level=float(level),
        model=editable_model_text(fitted.spec, filter_run.params, factors, reader, source) if fitted.spec else "",
        by_age=curve,
        peak_age_interval=None if curve is None else peak_interval(filter_run, factors, curve["age"].to_numpy(), level),
        reader=reader,
        names=names,
        filter_run=filter_run,
        skipped=skipped,
        _index=index,
    )


def _centre(toward: float | ColumnNames, luck: str) -> str | float | None:
    """`toward` if it is "mean" or a number, and None if it is terms."""
    if (number := read_toward(toward, None).number) is None:
        return "mean" if toward in ("mean", ["mean"]) else None
    if not CONJUGATE_FAMILIES[luck].low < number < CONJUGATE_FAMILIES[luck].high:
        raise Error(f"`toward` is {number:g}, which no talent with {luck} luck can be. Give a rate, such as 0.36.")
    return number


def _check(reader: PanelReader) -> None:
    if not reader.entity or reader.time is None:
        raise DataError("A projection needs `entity`, to say whose row it is, and `time`, to say when it was.")
    roles = (reader.time, reader.season, reader.age, reader.prior, reader.playing_time)
    names_of([text for text in roles if text is not None])  # which refuses what is no column's name
    forecast = [*PLAYING_TIME, "total"] if reader.playing_time else []
    check_free([*reader.entity, reader.time], [*COLUMNS, *forecast, *reader.counted.columns])
    if reader.time in reader.entity:
        raise DataError(f"{reader.time} is both the time and part of the entity. Take it out of `entity`.")
    if reader.prior in [reader.time, *names_of(reader.age), *reader.adjust, *reader.toward]:
        raise DataError(f"{reader.prior} is given as `prior` and in another role too. Keep one of the two.")
    outcome = next(iter(reader.counted.given.values()))
    for term in {outcome, *reader.entity} & set(reader.adjust):
        raise DataError(f"adjust: {term} is no condition, but what is being estimated. Take it out.")


def _notes(reader: PanelReader, params: Mapping[str, float], method: str, toward: object) -> list[str]:
    if method == "marcel":
        unused = [
            name for name, terms in (("adjust", reader.adjust), ("toward", toward), ("prior", reader.prior)) if terms
        ]
        notes = [f"Marcel is a fixed recipe, so {listed(unused)} had no effect."] if unused else []
        return notes if reader.age else [*notes, "Without `age`, Marcel's age factor was left out."]
    notes = []
    if CONJUGATE_FAMILIES[reader.counted.luck].counts and params["noise"] > _NOTABLE_DISPERSION:
        notes.append(
            f"Rows vary {params['noise']:.2f} times as much as {reader.counted.luck} luck allows, so luck was widened."
        )
    if params["amount_scale"]:
        notes.append("The values are never negative and vary widely, so they move in proportion, on the log scale.")
    if not params.get("age_pace", 1):
        notes.append(f"{reader.age} never rises within an entity, so nobody was aged beyond the last row.")
    return notes
