"""`regress` and `Talent`."""

import polars as pl

import truetalent as tt
from pinned.inputs import LUCKS, league, newcomers
from pinned.questions import ask_regression, ask_talent, reloaded
from pinned.recording import case, named
from truetalent.data import BATTING

METHODS = ["auto", "tango", "buhlmann", "ml", "james-stein", "logit-normal", "npmle"]
SHOTS = {"entity": "player", **LUCKS["binomial"]}


def regress(log, table, new=None, name="P1", saved=False, **options):
    result = tt.regress(table, **options)
    ask_regression(log, result, new, name, "by" in options)
    if saved:
        ask_regression(log.under("loaded"), reloaded(result), new, name, "by" in options)


OPTIONS = {
    "toward mean": {"toward": "mean"},
    "toward a number": {"toward": 0.3},
    "toward terms": {"toward": ["zone", "height"]},
    "prior": {"prior": "guess"},
    "ballast": {"ballast": 80},
    "by": {"by": "side", "name": ("S1", "P1")},
}
LEAGUES = {
    "no spread": league(spread=0.0, seed=3),
    "five players": league(5),
    "one row each": league(80, 1),
    "no events": league(12).with_columns(made=0, goals=0),
    "rare events": league(80, 1).with_columns(made=pl.col("made") // 25, goals=pl.col("goals") // 15),
}
for method in METHODS:
    for luck, counted in LUCKS.items():
        asked = {"entity": "player", "method": method, **counted}
        case(f"regress.{method}.{luck}", regress, league(), newcomers(), saved=True, **asked)
        # The slower methods take every option under binomial luck alone.
        if luck == "binomial" or method in ("auto", "buhlmann", "ml"):
            for label, options in OPTIONS.items():
                case(f"regress.{method}.{luck}.{label}", regress, league(), newcomers(), **asked, **options)
            for label, table in LEAGUES.items():
                case(f"regress.{method}.{luck}.{label}", regress, table, newcomers(), **asked)
    homers = {"entity": "player", "successes": "hr", "trials": "pa", "where": "year == 2024", "method": method}
    case(f"regress.{method}.demo", regress, BATTING, name="Aaron Judge", **homers)

for luck, counted in LUCKS.items():
    asked = {"entity": "player", **counted}
    for label, table in {"trend": league(150, 2, trend=0.25), "streaks": league(40, 12, streaks=0.5)}.items():
        case(f"regress.auto.{luck}.{label}", regress, table, newcomers(), saved=True, **asked)
    strangers = newcomers().with_columns(zone=pl.Series(["Z0", "Z1", "Z2", "Z3", "Abroad"]))
    for nest in (["zone"], ["side", "zone"]):
        options = {"method": "buhlmann", "nest": nest, "name": None, "saved": True}
        case(f"regress.buhlmann.{luck}.nest {' '.join(nest)}", regress, league(), strangers, **asked, **options)

WAYS = {
    "failures": {"entity": "player", "successes": "made", "failures": "missed"},
    "rate": {"entity": "player", "rate": "share", "trials": "tried"},
    "per cent": {"entity": "player", "rate": "100*share", "trials": "tried"},
    "attempts": {"entity": "player", "successes": "made > missed/2"},
    "expressions": {"entity": "player", "successes": "made + missed/2", "trials": "2*tried"},
    "unweighted": {"entity": "player", "value": "rating", "method": "buhlmann"},
    "no entity": {**LUCKS["binomial"], "name": None},
    "two entity columns": SHOTS | {"entity": ["zone", "player"], "name": ("Z1", "P1")},
    "filtered": SHOTS | {"where": "zone in ['Z1', 'Z2', 'Z3'] and tried > 5", "min_trials": 60, "name": None},
    "lower is better": SHOTS | {"lower_is_better": True, "level": 0.8},
    "fixed prior": SHOTS | {"toward": 0.35, "ballast": 100},
    "terms by side": SHOTS | {"toward": "log(height)", "by": "side", "name": ("S1", "P1"), "saved": True},
    "many populations": SHOTS | {"by": ["side", "zone"], "method": "ml", "name": None},
}
for label, options in WAYS.items():
    case(f"regress.{label}", regress, league(), newcomers(), **options)

HITS = {"entity": "player", "successes": "h", "trials": "ab"}
case("regress.demo.by year", regress, BATTING, name=(2024, "Juan Soto"), by="year", **HITS)
case("regress.demo.terms", regress, BATTING, name="Juan Soto", toward=["position", "age"], min_trials=50, **HITS)
for method in ("auto", "logit-normal", "npmle"):
    case(f"regress.{method}.large", regress, league(6_000, 1), newcomers(), method=method, **SHOTS)


def talent(log, make, record):
    prior = make()
    ask_talent(log.under("prior"), prior)
    ask_talent(log, prior.update(**record), 162)
    ask_talent(log.under("loaded"), reloaded(prior.update(**record)))


WINS, GOALS, POINTS = {"successes": 100, "trials": 162}, {"count": 12, "exposure": 18}, {"value": 14.5, "weight": 6}
TALENTS = {
    "binomial": (lambda: tt.Talent(mean=0.5, ballast=74), WINS),
    "skewed": (lambda: tt.Talent(mean=0.002, ballast=3), {"successes": 0, "trials": 4}),
    "certain": (lambda: tt.Talent(mean=0.5, ballast=float("inf")), WINS),
    "poisson": (lambda: tt.Talent(mean=0.35, ballast=20, luck="poisson"), GOALS),
    "normal": (lambda: tt.Talent(mean=10, ballast=4, luck="normal", luck_sd=6), POINTS),
    "binomial spread": (lambda: tt.Talent.from_spread(0.07, trials=162, mean=0.5), WINS),
    "poisson spread": (lambda: tt.Talent.from_spread(0.2, exposure=20, mean=0.35, luck="poisson"), GOALS),
    "normal spread": (lambda: tt.Talent.from_spread(4, weight=9, mean=10, luck="normal", luck_sd=6), POINTS),
}
for label, (make, record) in TALENTS.items():
    case(f"talent.{label}", talent, make, record)


@named("talent.pairs")
def pairs(log):
    for method in METHODS:
        result = tt.regress(league(), method=method, **SHOTS)
        log.ask(method, result["P1"].chance_above, result["P2"])
        log.ask(f"{method} in the tail", result["P1"].odds, trials=600, line=330.5)
