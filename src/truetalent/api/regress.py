"""`regress`: add up each entity's rows, estimate each population's prior, and shrink the records toward it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

import polars as pl

from truetalent.api.options import call_of, check_trials
from truetalent.errors import DataError, Error, check_free, check_level, listed, prefixed, unknown
from truetalent.io.readers.source import open_source
from truetalent.io.requests.aggregation import aggregate
from truetalent.io.requests.codes import factor_notes
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import names_of
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.stats import Stats
from truetalent.io.requests.sums import read_sums
from truetalent.notes import merged
from truetalent.progress import task
from truetalent.results.arguments import checked
from truetalent.results.names import EntityNames
from truetalent.results.regression import ESTIMATES, Regression
from truetalent.shrinkage.jewell import jewell
from truetalent.shrinkage.methods import METHODS, fit_populations
from truetalent.shrinkage.options import ColumnNames, allows_trend, read_toward, with_levels, with_min_trials
from truetalent.shrinkage.population import Records
from truetalent.shrinkage.records import RowGroups, from_groups, group_rows, name_of, records_of, stacked
from truetalent.shrinkage.summary import summarise
from truetalent.shrinkage.trials import workload_of_totals

if TYPE_CHECKING:
    from truetalent.results.regressed_lines import RegressedLines

MAX_POPULATIONS = 100_000
T = TypeVar("T")


@overload
def regress(data: Any, *, stats: Stats, **options: Any) -> "RegressedLines": ...
@overload
def regress(data: Any, *, stats: None = None, **options: Any) -> Regression: ...
@checked  # type: ignore[misc]
def regress(
    data: Any,
    *,
    entity: ColumnNames = None,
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
    method: str = "auto",
    toward: float | ColumnNames | Mapping[str, float | ColumnNames] = None,
    adjust: ColumnNames = None,
    prior: str | Mapping[str, str] | None = None,
    ballast: float | Mapping[str, float] | None = None,
    by: ColumnNames = None,
    nest: ColumnNames = None,
    label: str | None = None,
    min_trials: float = 0,
    lower_is_better: bool = False,
    where: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    level: float = 0.95,
) -> "Regression | RegressedLines":
    """Estimate each entity's true talent, by regressing its record toward the league as far as luck warrants.

    >>> r = regress({"team": ["A", "B", "C"], "w": [100, 81, 60], "l": [62, 81, 102]},
    ...             entity="team", successes="w", failures="l", ballast=74, toward=0.5)
    >>> round(r["A"].mean, 3)
    0.581

    Say what was counted in one of three ways, each with columns or expressions of them:
        binomial luck  successes with trials or failures, or alone; or rate with trials
        Poisson luck   count with exposure
        normal luck    value with weight or se

    data             a path, a table or lazy frame, or a dict of columns
    entity           whose record a row is; an entity's rows are added up. Without it, each row is one
    stats            instead, several statistics that inform each other: {"avg": "h of ab", "sb": "sb per pa"}.
                     `prior` and `ballast` are then dicts by statistic, and `toward` may be
    derived          figures to work out from them, with their intervals: {"power": "hr / avg"}
    method           "auto", "tango", "buhlmann", "ml", "reml", "james-stein", "logit-normal" or "npmle"
    toward           the prior's centre: "mean", a number, or terms whose coefficients are fitted
    adjust           the conditions of each row, such as "distance", "factor(ward)" or "smooth(age)". Talent is then the
                     rate that the entity would have on the whole table's rows, where `toward` leaves it on its own
    prior            instead of `toward`, a column that gives each entity's centre as it stands
    ballast          the number of average trials to add to each record, if it is not to be fitted
    by               columns that split the data into populations, each fitted apart
    nest             with "buhlmann", the groups of a hierarchy, outermost first
    label            a column to show beside the entity, such as its name
    min_trials       leave out entities with fewer trials, or less exposure or weight, than this
    lower_is_better  put the lowest talent first
    where            keep only the rows that meet this condition
    level            the width of every interval
    """
    given = dict(locals())
    if stats is not None:
        from truetalent.api.regress_lines import regress_lines

        return regress_lines(regress, given)
    if derived is not None:
        raise Error('derived works figures out from several statistics. Give those as stats={"avg": "h of ab", ...}.')
    if isinstance(toward, Mapping) or isinstance(prior, Mapping) or isinstance(ballast, Mapping):
        raise Error("`toward`, `prior` and `ballast` are dicts only with `stats`. For one statistic, give the value.")
    entity, by, nest = names_of(entity), names_of(by), names_of(nest)
    _check(method, ballast, min_trials, level, nest)
    asked = read_toward(toward, prior)
    counted = Counted.among(given)
    source = open_source(data, sheet, encoding)
    terms = []
    if adjust is not None:
        from truetalent.results.leaguetable import ADDED, LeagueTable
        from truetalent.shrinkage.case_mix import EntityRows, fit_case_mix
        from truetalent.shrinkage.conditions import read_terms

        terms = read_terms(source, names_of(adjust))
    request = Request(
        counted=counted,
        entity=entity,
        labels=by + nest,
        terms=[*asked.texts, *(term.column for term in terms)],
        ratios=list(asked.terms or ()),
        where=where,
    )
    cases = read(source, request) if terms else None
    sums = aggregate(cases, request.labels, asked.texts) if cases else read_sums(source, request)
    sums, notes = with_min_trials(sums, min_trials)
    reserved = [*counted.columns, *ESTIMATES, *(ADDED if terms else ())]
    labels = sums.keys.select(list(dict.fromkeys(by + nest + sums.entity)))
    check_free(labels.columns, reserved)
    if nest:
        check_free(by + nest, ["depth", "lift", "doubt", "level", "weight"])
    names = EntityNames.read(source, label, labels, where, reserved=reserved, numbered=not entity)
    centre = with_levels(asked, sums)
    numbers = {text: sums.means[text] for text in centre.scales}
    if cases:
        numbers |= {term.text: cases.numbers[term.text] for term in terms if term.text in cases.numbers}
    notes += factor_notes(source, numbers)
    groups = group_rows(labels, by)
    if len(groups.rows) > MAX_POPULATIONS:
        raise DataError(f"`by` makes {len(groups.rows):,} populations; the limit is {MAX_POPULATIONS:,}. Fit in parts.")
    result: Callable[..., Regression] = Regression
    if cases:
        adjusted = fit_case_mix(terms, EntityRows.of(cases, sums, min_trials), groups.rows, centre)
        centre, records, notes = adjusted.toward, adjusted.records, notes + adjusted.notes
        result = partial(LeagueTable, case_mix=adjusted.case_mix, own=adjusted.own)
    else:
        records = records_of(sums, centre)

    members, hierarchy = _members(records, groups), None
    if nest:
        nests = (labels.select(nest)[rows] for rows in groups.rows)
        nested = _in_turn(groups, (jewell(*pair, ballast, level) for pair in zip(members, nests, strict=True)))
        fits, hierarchy = [one.fitted for one in nested], stacked(groups.keys, [one.groups for one in nested])
        records = replace(records, group=from_groups(labels, hierarchy, by, nest))
        members = _members(records, groups)
    else:
        fits = _in_turn(groups, fit_populations(members, method, ballast, level, allows_trend(toward)))
    summary = summarise(fits, members, method)
    check_free(by, [*summary.columns, "population", "chance"])
    if hierarchy is not None:
        variances = pl.DataFrame([one.variances for one in nested]).select(pl.all().name.suffix("_variance"))
        summary = summary.with_columns(mean=hierarchy.filter(depth=0)["talent"]).hstack(variances)
    if cases:
        summary = summary.with_columns(**adjusted.own.totals(records.family, groups.rows))
    notes += merged({i: fitted.notes for i, fitted in enumerate(fits)}, partial(_whose, groups.keys))
    swings = any(fitted.population.row_luck for fitted in fits)
    return result(
        notes=notes,
        call=call_of(regress, given, source.path),
        frame_kind=source.frame_kind,
        method=method,
        level=level,
        lower_is_better=bool(lower_is_better),
        counted=sums.counted,
        entity=sums.entity,
        by=by,
        nest=nest,
        toward=centre,
        labels=labels,
        names=names,
        records=replace(records, rows=None, within=None, shape=None, row_size=records.row_size if swings else None),
        summary=groups.keys.hstack(summary) if by else summary,
        priors=[fitted.population for fitted in fits],
        hierarchy=hierarchy,
        workload=workload_of_totals(sums),
    )


def _check(method: str, ballast: object, min_trials: object, level: float, nest: list[str]) -> None:
    check_level(level)
    if not isinstance(method, str) or method not in METHODS:
        raise Error(unknown("method", method, METHODS))
    if nest and method != "buhlmann":
        raise Error('`nest` is Jewell\'s hierarchy, which needs method="buhlmann". With other methods, use `toward`.')
    check_trials("ballast", 0 if ballast is None else ballast)
    check_trials("min_trials", min_trials)


def _members(records: Records, groups: RowGroups) -> list[Records]:
    return [records.take(rows) for rows in groups.rows] if len(groups.rows) > 1 else [records]


def _in_turn(groups: RowGroups, fits: Iterator[T]) -> list[T]:
    """Each population's fit, with progress. An error says whose it is."""
    done = []
    with task("Fitting populations", len(groups.rows)) as advance:
        for i in range(len(groups.rows)):
            with prefixed(_whose(groups.keys, [i]) if groups.keys.width else ""):
                done.append(next(fits))
            advance()
    return done


def _whose(keys: pl.DataFrame, populations: list[int]) -> str:
    return f"For {listed([name_of(keys, i) for i in populations], most=4)}"
