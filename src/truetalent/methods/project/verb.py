"""The public verb."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from truetalent.engine.talent.luck import LUCKS
from truetalent.engine.tracking.calendar import step_of
from truetalent.engine.tracking.ledger import Ledger
from truetalent.errors import DataError, Error, check_level, listed, unknown
from truetalent.inputs.counted import Counted
from truetalent.inputs.histories import Reading, time_of
from truetalent.inputs.request import names_of
from truetalent.methods.options import call_of
from truetalent.methods.project.ageing import age_curve_of
from truetalent.methods.project.forecast import METHODS, fit_course
from truetalent.methods.project.text import model_text
from truetalent.results.projection import COLUMNS, Projection
from truetalent.tables.source import open_source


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
    age: str | None = None,
    season: str | None = None,
    adjust: str | Sequence[str] | None = None,
    toward: str | float | Sequence[str] | None = None,
    at: Any = None,
    method: str = "auto",
    ballast: float | None = None,
    half_life: float | None = None,
    params: Mapping[str, float] | None = None,
    lower_is_better: bool = False,
    level: float = 0.95,
    where: str | None = None,
    sheet: str | int | None = None,
) -> Projection:
    """Estimate each entity's talent at a given time from its history, with recency, ageing and conditions fitted.

    data             game logs or season lines: a path, a frame or a dict of columns
    entity           the column, or columns, that say whose row it is
    time             dates or numbers; rows at one time do not see each other
    successes ...    what was counted: successes with trials or failures, rate with trials, or successes alone
                     (binomial luck); count with exposure (Poisson); value with weight or se (normal)
    age              to fit an age curve
    season           to fit how much of a record outlasts an off-season
    adjust           conditions to allow for, such as ["opponent", "home"]
    toward           terms for the prior's centre beside earlier playing time, such as ["position"];
                     or "mean" (the league's rate alone), or a number
    at               the time to project to, from rows before it; by default just after the last
    method           "decay" (ballast on a fading record; what "auto" takes), "drift" (latent talent) or "marcel"
    ballast          to hold it fixed, in trials
    half_life        to hold it fixed, in days or the units of `time`
    params           any parameters to hold fixed; with an earlier result's whole `params`, nothing is fitted
    lower_is_better  puts the lowest first, and inverts Marcel's age factor
    level            the width of intervals
    where            a filter, applied before anything else
    sheet            of a workbook
    """
    given = dict(locals())
    check_level(level)
    if method not in METHODS:
        raise Error(unknown("method", method, METHODS))
    counted = Counted.among(given)
    centre = _centre(toward, counted.luck)
    reading = Reading(
        counted=counted,
        entity=names_of(entity),
        time=time,
        season=season,
        age=age,
        adjust=names_of(adjust),
        toward=[] if centre is not None else names_of(toward),  # type: ignore[arg-type]
        entities=pl.DataFrame(),
    )
    _check(reading)
    if not isinstance(params, Mapping | None):
        raise Error(f'params is {params!r}, but it must be a dict, such as {{"half_life": 900}}.')
    source = open_source(data, sheet)
    reading, ledger, records = reading.read(source, where)
    held = dict(params or {}) | {name: given[name] for name in ("ballast", "half_life") if given[name] is not None}
    when = _next_time(ledger) if at is None else time_of(at, ledger.dated)
    fitted = fit_course(ledger, method, when, held, centre, bool(lower_is_better))
    course = fitted.course
    return Projection(
        notes=[*records.notes, *_notes(reading, course.params, method, toward), *fitted.notes],
        call=call_of(project, given, source.path),
        frame_kind=source.frame_kind,
        level=float(level),
        model=model_text(fitted.recipe, course.params, held, reading, source) if fitted.recipe else "",
        age_curve=age_curve_of(course, fitted.spreads, level) if age else None,
        reading=reading,
        course=course,
        skipped=reading.skipped(source, where, records),
    )


def _next_time(ledger: Ledger) -> float:
    played = ledger.take(ledger.rows["played"] > 0)
    if not len(played.rows["time"]):
        raise DataError("Every row's outcome is blank. Give some rows that have been played.")
    return float(np.max(played.rows["time"])) + step_of(played)


def _centre(toward: object, luck: str) -> str | float | None:
    if not isinstance(toward, Real):
        return "mean" if toward in ("mean", ["mean"]) else None
    if not LUCKS[luck].low < float(toward) < LUCKS[luck].high:
        raise Error(f"toward is {toward}, which no talent with {luck} luck can be. Give a rate, such as 0.36.")
    return float(toward)


def _check(reading: Reading) -> None:
    if not reading.entity or reading.time is None:
        raise DataError("A projection needs `entity`, to say whose row it is, and `time`, to say when it was.")
    names_of([text for text in (reading.time, reading.season, reading.age) if text is not None])
    for name in {*reading.entity, reading.time} & {*COLUMNS, *reading.counted.columns}:
        raise DataError(f"The result has a column of its own called {name}. Rename yours.")
    if reading.time in reading.entity:
        raise DataError(f"{reading.time} is both the time and part of the entity. Take it out of `entity`.")
    outcome = next(iter(reading.counted.given.values()))
    for term in {outcome, *reading.entity} & set(reading.adjust):
        raise DataError(f"adjust: {term} is no condition, but what is being estimated. Take it out.")


def _notes(reading: Reading, params: Mapping[str, float], method: str, toward: object) -> list[str]:
    if method == "marcel":
        unused = [name for name, terms in (("adjust", reading.adjust), ("toward", toward)) if terms]
        notes = [f"Marcel is a fixed recipe, so {listed(unused)} had no effect."] if unused else []
        return notes + ["Without `age`, Marcel's age factor was left out."] * (not reading.age)
    notes = []
    if reading.counted.luck != "normal" and params["noise"] > 1.05:
        notes.append(
            f"Rows vary {params['noise']:.2f} times as much as {reading.counted.luck} luck allows, so luck was widened."
        )
    if not params.get("age_pace", 1):
        notes.append(f"{reading.age} never rises within an entity, so nobody was aged beyond the last row.")
    return notes
