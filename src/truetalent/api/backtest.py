"""`backtest`: read the rows, split them in time, and have every method forecast every split."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from truetalent.api.options import call_of, check_columns, check_trials, check_whole
from truetalent.errors import DataError, Error, check_free, check_level, plural, unknown
from truetalent.evaluate.contests import ALONE, Contest, run_contests
from truetalent.evaluate.folds import NAMED, Folds
from truetalent.evaluate.schedule import Schedule, schedule
from truetalent.evaluate.tables import COLUMNS, ScoreTables
from truetalent.evaluate.user_models import UserModel, shared_rows
from truetalent.io.readers.model_file import model_text
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import names_of
from truetalent.io.requests.reading import read, release_table
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.io.requests.stat_rows import read_stats
from truetalent.io.requests.stats import Stats, stats_among
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.results.arguments import Time, checked
from truetalent.results.backtest import Backtest
from truetalent.results.line_backtest import LineBacktest
from truetalent.results.match_backtest import MatchBacktest
from truetalent.results.names import EntityNames
from truetalent.results.pricing import KELLY
from truetalent.shrinkage.conditions import read_terms
from truetalent.shrinkage.options import ColumnNames, allows_trend, read_toward
from truetalent.shrinkage.records import Toward

MAX_METHODS = 100
MAX_PREDICTIONS = 50_000_000
Method = str | Path
_SIDES = ("home", "away", "scores", "winner", "loser")
_MARKET = ("neutral", "scoring", "prices", "closing", "format", "kelly", "prior")
_EITHER = ("verb", "data", "time", "season", "since", "where", "sheet", "encoding", "level", "seed")


@overload
def backtest(data: Any, *, home: str, **options: Any) -> MatchBacktest: ...
@overload
def backtest(data: Any, *, winner: str, **options: Any) -> MatchBacktest: ...
@overload
def backtest(data: Any, *, stats: Stats, **options: Any) -> LineBacktest: ...
@overload
def backtest(data: Any, *, stats: None = None, **options: Any) -> Backtest: ...
@checked  # type: ignore[misc]
def backtest(
    data: Any,
    *,
    entity: ColumnNames = None,
    time: str | None = None,
    season: str | None = None,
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
    split: Time | None = None,
    steps: int = 10,
    since: Time | None = None,
    methods: Method | Sequence[Method] | Mapping[str, Method] | None = None,
    min_trials: float = 0,
    toward: float | ColumnNames = None,
    age: str | None = None,
    adjust: ColumnNames = None,
    label: str | None = None,
    lower_is_better: bool = False,
    home: str | None = None,
    away: str | None = None,
    scores: Sequence[str] | None = None,
    winner: str | None = None,
    loser: str | None = None,
    neutral: str | None = None,
    prior: str | Sequence[str] | None = None,
    scoring: str | None = None,
    prices: Sequence[str] | None = None,
    closing: Sequence[str] | None = None,
    format: str | None = None,
    kelly: float = KELLY,
    where: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    level: float = 0.95,
    seed: int = 0,
    executor: Executor | None = None,
) -> Backtest | LineBacktest | MatchBacktest:
    """Show how each method would have done on these data, knowing only what came before each split.

    Say what was counted as for `regress`.

    entity      whose record a row is
    time        numbers or dates; where each season is one row an entity, `season` alone will do
    season      the one-season methods see only the current season's record, or for split="season" the last one's
    stats       several statistics, as for `project`. "project" is then their whole line, and "alone" each by itself
    split       "half": each season's rows up to the lower median of its distinct times predict the rest
                "season": each season is predicted from those before it
                "walk": each season is cut `steps` times, and each stretch is predicted from all before it
                a time: the rows before it predict the rest of its season
                Unless given, "season" for season lines and otherwise "half"
    since       a time or a season: only splits from then on are tried, and earlier rows serve as their history
    methods     "raw", "mean", "history" (last season's line of later on earlier), any method of `regress`, "adjusted",
                "marcel", "project" (or its "decay" or "drift"), and model text or a Path to it. A dict gives them names
    min_trials  an entity's record before a split must have this many trials, to be fitted and to be scored;
                projections weigh short records for themselves, so they are fitted on all earlier rows
    toward      the prior's centre, in `regress` methods and `project`
    adjust      conditions, for `project`, and for "adjusted", which is `regress` with them
    age, lower_is_better   as for `project`
    label       a column to show beside the entity in `predictions`, such as its name
    level       the width of every interval, and so how large a gap must be to count
    executor    any concurrent.futures.Executor; the results are the same with or without one

    For matches, say what they are as for `rate`. Each is forecast from earlier ones, beside Elo and the market.

    prices      the columns of prices to bet at: home, any draw, and away. `format` and `kelly` are as in `price`
    closing     likewise the closing prices, if they are others
    """
    given = locals().copy()
    check_level(level)
    if executor is not None and not isinstance(executor, Executor):
        raise Error("executor must be a concurrent.futures.Executor. For a Dask client, give client.get_executor().")
    if _is_of_matches(call_of(backtest, given)):
        from truetalent.api.backtest_matches import backtest_matches

        source = open_source(data, sheet, encoding)
        return backtest_matches(source, given, call_of(backtest, given, source.path), executor)
    check_columns(time=time, season=season, age=age)
    check_trials("min_trials", min_trials)
    steps, seed = check_whole("steps", steps), check_whole("seed", seed, least=0)
    entity, adjust, centre = names_of(entity), names_of(adjust), read_toward(toward, None)
    _check(entity, time, season)
    chosen = None if methods is None else _methods(methods)
    if chosen and "adjusted" in chosen.values() and not adjust:
        raise Error('The method "adjusted" needs conditions. Name them in `adjust`.')

    if chosen and any(isinstance(method, Path) for method in chosen.values()):  # a flag can only repeat their text
        given["methods"] = {name: model_text(method) for name, method in chosen.items()}
    several = None if stats is None else stats_among(given)
    _check_for_stats(several, chosen, centre)
    source, counted = open_source(data, sheet, encoding), None if several else Counted.among(given)
    conditions = read_terms(source, adjust)
    labels, numbers = names_of(season), names_of(time) + names_of(age)
    request = Request(
        counted=counted,
        entity=entity,
        labels=labels,
        numbers=numbers,
        terms=[*(term.column for term in conditions), *centre.texts],
        ratios=list(centre.terms or ()),
        where=where,
        unexposed=True,
    )
    each = _stat_rows(source, request, several) if several else {"": read(source, request)}
    for text, number in (item for rows in each.values() for item in rows.counted.remembered.items()):
        raise Error(
            f"{text} is taken over all rows, so it would leak later ones. Write a number, such as {number:.4g}."
        )
    models = {
        name: UserModel.read(source, method, each[""].counted, where, seed)
        for name, method in (chosen or {}).items()
        if method not in (*NAMED, ALONE)
    }
    contests = {}
    for stat in list(each):
        release_table(each[stat])
        cuts = schedule(shared_rows(each.pop(stat), list(models.values())), time, season, split, steps, since)
        folds = Folds(
            rows=cuts.rows,
            seasons=cuts.seasons,
            season=season if time else None,
            age=age,
            adjust=conditions,
            toward=centre,
            trend=allows_trend(toward),
            min_trials=min_trials,
            lower_is_better=lower_is_better,
        )
        contests[stat] = Contest.of(cuts, folds, stat)
    chosen = chosen or {name: name for name in (_usual_for_stats(cuts) if several else _usual(cuts, adjust))}
    names = EntityNames.read(source, label, folds.coded[1], where, time=time, reserved=COLUMNS)
    if (
        len(chosen) * sum(len(this.scored) for one in contests.values() for this in one.played.values())
        > MAX_PREDICTIONS
    ):
        raise DataError(f"That makes over {MAX_PREDICTIONS:,} predictions, the limit. Use fewer splits or methods.")
    models = {name: model.aligned(cuts.rows) for name, model in models.items()}
    forecasts, titles = run_contests(contests, chosen, models, executor), _labels(chosen)
    notes = [note for name, model in models.items() for note in model.notes(titles[name], [*entity, time, season])]
    call, tests = call_of(backtest, given, source.path), {}
    for stat, (cuts, folds, played) in contests.items():
        tables = ScoreTables(cuts, folds, played, titles, forecasts[stat], level)
        tests[stat] = Backtest(
            luck=cuts.rows.counted.luck,
            level=float(level),
            split=cuts.way,
            entity=entity,
            labels=titles,
            summary=tables.summary(),
            forecasts=names.beside(tables.forecasts()),
            bins=tables.bins(),
            failed=tables.failed(),
            notes=[*cuts.rows.notes, *cuts.notes, *tables.notes(), *notes],
            call=cuts.rows.counted.given if several else call,
            frame_kind=source.frame_kind,
        )
    return LineBacktest.of(tests, call) if several else tests[""]


def _stat_rows(source: Source, request: Request, stats: Mapping[str, Counted]) -> dict[str, Rows]:
    """Each statistic's, all the same rows. One in which it is blank has no trials."""
    shared, each = read_stats(source, request, stats, {})
    played = np.any([~np.isnan(rows.y) for rows in each.values()], axis=0)
    notes = shared.notes + [f"Left out {plural(int((~played).sum()), 'row')} with no statistic."] * (not played.all())
    return {
        name: replace(rows, y=np.nan_to_num(rows.y), n=np.nan_to_num(rows.n), notes=notes).take(played)
        for name, rows in each.items()
    }


def _check_for_stats(stats: Mapping[str, Counted] | None, methods: Mapping[str, Method] | None, centre: Toward) -> None:
    for method in (methods or {}).values():
        if stats and method not in (*NAMED, ALONE):
            raise Error("Model text predicts one statistic. Leave it out of `methods`, or backtest that one by itself.")
        if not stats and method == ALONE:
            raise Error(f'The method "{ALONE}" is for comparing with several `stats`. For one, it is "project".')
    if stats and centre.number is not None:
        raise Error('toward is a number, which cannot be the centre of every statistic. Give terms, or "mean".')


def _usual_for_stats(cuts: Schedule) -> list[str]:
    usual = _usual(cuts, [])
    return [*(["marcel"] if "marcel" in usual else ["auto"]), *([ALONE, "project"] if "project" in usual else [])]


def _is_of_matches(call: Mapping[str, Any]) -> bool:
    """Refuse an option of the other kind of backtest."""
    of_matches = any(name in call for name in _SIDES)
    for name in (name for name in call if name not in _EITHER and (name in _SIDES + _MARKET) != of_matches):
        if of_matches:
            raise Error(f"`{name}` is not for matches, which are each forecast from all earlier ones. Leave it out.")
        raise Error(f"`{name}` is only for matches. Give `home` and `away`, or leave it out.")
    return of_matches


def _check(entity: list[str], time: str | None, season: str | None) -> None:
    if not entity:
        raise Error("Give `entity`, so that each earlier record can be matched with what the same one did later.")
    if time is None and season is None:
        raise Error("Give `time` or `season`, so that there is a before and an after.")
    check_free(entity, COLUMNS)
    if season in entity and time is None:
        raise Error(f"{season} is part of `entity`, so no entity has a next season. Leave it out of `entity`.")


def _methods(given: Any) -> dict[str, Method]:
    """By the name that each will have in the tables."""
    listing = given if isinstance(given, list | tuple) else [given]
    methods = {str(k): v for k, v in given.items()} if isinstance(given, Mapping) else {str(m): m for m in listing}
    if not 0 < len(methods) <= MAX_METHODS:
        raise Error(f"Give from 1 to {MAX_METHODS} methods, or leave `methods` out for the usual ones.")
    for method in methods.values():
        if not (isinstance(method, Path) or (isinstance(method, str) and (method in (*NAMED, ALONE) or "~" in method))):
            raise Error(f"{unknown('method', method, NAMED)} Model text would have a line with ~ in it.")
    return methods


def _usual(cuts: Schedule, adjust: list[str]) -> list[str]:
    """Without those that these rows plainly cannot feed."""
    wanted = {
        "history": 2 * sum(split.previous is not None for split in cuts.splits) >= len(cuts.splits),
        "tango": CONJUGATE_FAMILIES[cuts.rows.counted.luck].counts,
        "adjusted": bool(adjust) and _has_several_rows(cuts),
        "marcel": cuts.way == "season",
        "project": 2 * sum(cuts.has_history(split) for split in cuts.splits) >= len(cuts.splits),
    }
    usual = ("raw", "mean", "history", "tango", "auto", "adjusted", "marcel", "project")
    return [name for name in usual if wanted.get(name, True)]


def _has_several_rows(cuts: Schedule) -> bool:
    """Whether some entity has several rows before the last split, as those of season lines have not."""
    return bool(cuts.rows.labels.select(cuts.rows.entity)[cuts.splits[-1].train].is_duplicated().any())


def _labels(methods: Mapping[str, Method]) -> dict[str, str]:
    """Each method's short name. Model text that was given no name is numbered."""
    texts = [name for name, method in methods.items() if name == method and method not in (*NAMED, ALONE)]
    short = {text: f"model {i}" if len(texts) > 1 else "model" for i, text in enumerate(texts, 1)}
    return {name: short.get(name, name) for name in methods}
