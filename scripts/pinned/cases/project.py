"""`project`, and `update`."""

import datetime as dt

import polars as pl

import truetalent as tt
from pinned.inputs import LUCKS, games, seasons
from pinned.questions import ask_estimates, ask_projection, ask_words, reloaded
from pinned.recording import case, named
from truetalent.data import BATTING

LINES = {"binomial": 4.5, "poisson": 2, "normal": 10, "se": 10}
YEARLY = {"entity": "player", "time": "year"}
DAILY = {"entity": "player", "time": "date", "season": "season"}
SHOTS = LUCKS["binomial"]


def coming(table, time):
    """Rows to price: three known players and a newcomer, against an opponent that may be new."""
    new = table.tail(4).drop(time, "made", "goals", "rating").with_columns(tried=pl.Series([12.0, 7.5, 20.0, 9.0]))
    new = new.with_columns(player=pl.Series(["P1", "P2", "P7", "New"]), hours=1.5)
    return new.with_columns(opponent=pl.Series(["T0", "T1", "Unmet", "T2"])) if "opponent" in new.columns else new


def project(log, table, line=4.5, updated=False, **options):
    """With `updated`, the last time's rows are held back and then added to a saved copy."""
    time, new = pl.col(options["time"]), coming(table, options["time"])
    result = tt.project(table.filter(time < time.max()) if updated else table, **options)
    ask_projection(log, result, new, line, "P1")
    if updated:
        loaded = reloaded(result)
        log.under("loaded").read(loaded, "table history params")
        log.under("loaded").call(loaded, "odds", new, line=line)
        ask_projection(log.under("updated"), loaded.update(table.filter(time == time.max())), new, line, "P1")


for method in ("auto", "drift", "marcel"):
    for luck, counted in LUCKS.items():
        asked = {"method": method, "line": LINES[luck], "updated": True, **counted}
        case(f"project.{method}.{luck}.seasons", project, seasons(), age="age", **YEARLY, **asked)
        if luck != "se":
            terms = {} if method == "marcel" else {"adjust": ["opponent", "home"], "toward": ["role", "minutes"]}
            case(f"project.{method}.{luck}.games", project, games(), **terms, **DAILY, **asked)

SEASON_OPTIONS = {
    "decay": {"method": "decay"},
    "at": {"at": 2018, "age": "age"},
    "far ahead": {"at": 2024, "age": "age", "level": 0.8},
    "held": {"ballast": 200, "half_life": 2},
    "params": {"params": {"newcomer": 0, "league_half_life": 3}},
    "toward mean": {"toward": "mean"},
    "toward a number": {"toward": 0.3},
    "toward a label": {"toward": "role", "lower_is_better": True},
    "where": {"where": "role != 'R0' and year > 2011"},
    "one time": {"where": "year == 2013", "ballast": 150},
    "marcel, lower is better": {"method": "marcel", "age": "age", "lower_is_better": True},
}
for label, options in SEASON_OPTIONS.items():
    case(f"project.seasons.{label}", project, seasons(), **YEARLY, **SHOTS, **options)

GAME_OPTIONS = {
    "no season": {"season": None},
    "numbered days": {"time": "day", "age": "age", "updated": True},
    "at a date": {"at": dt.date(2022, 12, 20)},
    "carry": {"params": {"carry": 1}, "adjust": "minutes"},
    "whole numbers": {"adjust": "week"},
}
for label, options in GAME_OPTIONS.items():
    case(f"project.games.{label}", project, games(), **DAILY | options, **SHOTS)
case("project.games.large", project, games(220, 50), **DAILY, **SHOTS, adjust="opponent", updated=True)


@named("project.demo")
def demo(log):
    result = tt.project(BATTING, entity="player", time="year", successes="hr", trials="pa", age="age")
    ask_projection(log, result, {"player": ["Aaron Judge", "A Rookie"], "pa": [650, 300]}, 29.5, "Aaron Judge")


def corrections(log, **options):
    table, day = games(), pl.col("day")
    options |= DAILY | SHOTS
    planned = table.with_columns(made=pl.when(day < day.max()).then("made"))
    result = tt.project(planned.filter(day != 772), **options)
    last, stranger = table.filter(day == day.max()), table.tail(1).with_columns(player=pl.lit("New"))
    updates = {
        "planned rows": lambda: result.update(last),
        "late rows": lambda: result.update(table.filter(day == 772)),
        "replaced": lambda: result.update(table.filter(day == 779).with_columns(made=0), replace=True),
        "repeated": lambda: result.update(table.filter(day == 779)),
        "newcomer": lambda: result.update(stranger, at="2023-06-01"),
        "twice": lambda: result.update(last, where="home == 1").update(last, where="home == 0"),
        "same parameters": lambda: tt.project(table, **options, params=result.params),
    }
    for label, update in updates.items():
        with log.watching(label):
            after = update()
            log.under(label).read(after, "table history conditions")
            ask_words(log.under(label), after)
    later = table.tail(3).with_columns(date=pl.Series([dt.date(2023, 4, 1), dt.date(2023, 12, 1), None]))
    log.call(result, "predict", later)
    log.call(result, "odds", later.with_columns(total=pl.Series([2.5, 4, None])), line="total")


case("project.update.decay", corrections, adjust=["opponent", "home"], age="age")
case("project.update.drift", corrections, method="drift")
case("project.update.marcel", corrections, method="marcel")


def refit(log, table, **options):
    """The text of a projection is a model that `fit` takes."""
    ask_estimates(log, tt.fit(tt.project(table, **options).model, table))


case("project.model text", refit, seasons(60), **YEARLY, **SHOTS, toward="mean")
