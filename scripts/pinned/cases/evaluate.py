"""`backtest`, `stability` and `simulate`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

import truetalent as tt
from pinned.cases.fit import FADING
from pinned.cases.regress import METHODS
from pinned.inputs import LUCKS, games, league, seasons
from pinned.questions import ask_backtest, ask_words, reloaded
from pinned.recording import case, named
from pinned.values import columns, distribution, random
from truetalent.data import BATTING

YEARLY = {"entity": "player", "time": "year", **LUCKS["binomial"]}
DAILY = {"entity": "player", "time": "date", "season": "season"}
SHOTS = DAILY | LUCKS["binomial"]
QUICK = ["raw", "mean", "history", "ml"]
MODEL = "made ~ Binomial(tried, logistic(a + b*home + u[player])); u[player] ~ Normal(0, s)"


def backtest(log, table, saved=False, **options):
    result = tt.backtest(table, **options)
    ask_backtest(log, result)
    if saved:
        ask_backtest(log.under("loaded"), reloaded(result))


for luck, counted in LUCKS.items():
    case(f"backtest.{luck}", backtest, games(), since=2022, saved=True, **DAILY, **counted)
BACKTESTS = {
    "every regression": SHOTS | {"methods": METHODS, "min_trials": 60, "level": 0.8},
    "projections": SHOTS | {"methods": ["decay", "drift", "marcel"], "since": 2023, "adjust": "home", "age": "age"},
    "models": SHOTS | {"methods": {"ballast": "auto", "groups": MODEL, "fading": FADING}, "since": 2023},
    "season": SHOTS | {"methods": QUICK, "split": "season", "lower_is_better": True},
    "walk": SHOTS | {"methods": QUICK, "split": "walk", "steps": 3, "toward": "role"},
    "a date": SHOTS | {"methods": QUICK, "split": "2022-12-25", "where": "role != 'R0'"},
    "weeks": SHOTS | {"methods": ["raw", "tango", "project"], "time": "week", "since": 2023},
    "no season": SHOTS | {"methods": QUICK, "season": None},
    "a failing method": SHOTS | {"methods": {"raw": "raw", "broken": "made ~ Binomial(3, p)"}},
}
for label, options in BACKTESTS.items():
    case(f"backtest.{label}", backtest, games(), **options)
NAMED = games().with_columns(season=pl.format("S{}", pl.col("season") - 2012))
case("backtest.named seasons", backtest, NAMED, **SHOTS | {"time": "week"}, methods=QUICK)
case("backtest.season lines", backtest, seasons(), **YEARLY, age="age", since=2018)
HITS = {"entity": "player", "time": "year", "successes": "h", "trials": "ab"}
case("backtest.demo", backtest, BATTING, **HITS, min_trials=100, since=2024)


@named("backtest.threads")
def threads(log):
    with ThreadPoolExecutor(2) as pool:
        backtest(log, games(), **SHOTS, methods=QUICK, executor=pool)


def reliabilities(table):
    """Samples that are drawn at random move a correlation by less than its sampling error."""
    error = ((table["high"] - table["low"]) / 4).to_numpy()
    found = columns(table) | {name: random(table[name], error) for name in ("measured", "low", "high")}
    return found | {
        name: random(table[name], 0.05 * table[name].to_numpy()) for name in ("trials", "entities", "implied")
    }


def stability(log, table, **options):
    result = tt.stability(table, seed=log.seed, **options)
    at_random = not result.table.equals(tt.stability(table, seed=log.seed + 1, **options).table)
    for own, one in ((log, result), (log.under("loaded"), reloaded(result))):
        own.read(one, "table", reliabilities if at_random else None)
        own.read(one, "ballast stabilization_point")
        ask_words(own, one, random if at_random else str)


for luck, counted in LUCKS.items():
    case(f"stability.{luck}.games", stability, games(), entity="player", **counted)
    case(f"stability.{luck}.in order", stability, games(), **DAILY, **counted)
    case(f"stability.{luck}.totals", stability, league(200, 1), **counted)
case("stability.attempts", stability, games(), entity="player", successes="made > missed", sizes=[5, 10, 20], level=0.8)
case("stability.demo", stability, BATTING, successes="so", trials="pa", min_trials=50, where="year > 2022")


def simulate(log, **options):
    entities = 1500
    result = tt.simulate(entities, seed=log.seed, **options)
    for own, one in ((log, result), (log.under("loaded"), reloaded(result))):
        own.read(one, "ballast half_life")
        own.read(one, "table tiers", random)
        own.read(one, "top", random)
        ask_words(own, one, random)
    for name, dtype in result.table.schema.items():
        if dtype.is_numeric() and name not in ("entity", "period"):
            log.note(f"distribution of {name}", distribution(result.table[name], entities))
    if options.get("drift"):
        steps = result.table.sort("period").select(pl.col("talent").diff().over("entity"))
        log.note("distribution of steps", distribution(steps["talent"], entities))


LEAGUES = {
    "default": {},
    "unequal": {"trials": 200, "trials_sd": 80, "mean": 0.1, "talent_sd": 0.03},
    "listed trials": {"trials": (20 + np.arange(1500) % 300).tolist()},
    "drift": {"trials": 20, "periods": 4, "drift": 0.01},
    "poisson": {"luck": "poisson", "exposure": 30, "talent_sd": 0.1},
    "normal": {"luck": "normal", "weight": 20, "luck_sd": 8, "mean": 10, "talent_sd": 2, "periods": 2, "drift": 0.5},
    **{shape: {"shape": shape} for shape in ("heavy", "skewed", "two-groups")},
}
for label, options in LEAGUES.items():
    case(f"simulate.{label}", simulate, **options)
