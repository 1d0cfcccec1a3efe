"""Typical bad input. Each answer is an error's class and message."""

from pathlib import Path

import polars as pl

import truetalent as tt
from pinned.cases.groups import PLAYER
from pinned.inputs import LUCKS, games, league, new_rows, panel, rows, seasons
from pinned.questions import reloaded
from pinned.recording import case, named

SHOTS = {"entity": "player", **LUCKS["binomial"]}
LINE = "y ~ Normal(a + b*x, s)"


def changed(log, verb, usual, changes):
    """Call a verb once for each change to its usual keywords."""
    for change in changes:
        log.ask(", ".join(f"{name}={value!r}" for name, value in change.items()), printed, verb, **usual | change)


def printed(verb, *args, **options):
    return str(verb(*args, **options))


def each(name, *values):
    return [{name: value} for value in values]


COUNTING = [
    *each("successes", "maed", "-made", "made + 0.3", "tried + 1", "zone", "made/0", None),
    *each("trials", None, "0*tried"),
    *each("where", "tried > 9999", "tried >", "nothing == 1", "player > 3", "tried = 3"),
    *each("level", 95, 0),
    *each("entity", "nobody", 3),
    {"count": "goals"},
    {"failures": "missed"},
    {"sheet": "one"},
    *each("data", None, 7, "missing.csv", ".", "none*.csv", {"made": [1, 2], "tried": [3]}, []),
]
REGRESS = [
    *each("method", "bayes", "tngo"),
    *each("toward", 1.5, "heigth", ["height", "2*height"]),
    *each("ballast", -1, "many"),
    *each("min_trials", 10**6, -1),
    *each("prior", "height", "zone"),
    {"prior": "guess", "toward": "mean"},
    {"nest": ["zone"]},
    {"nest": ["zone"], "method": "buhlmann", "toward": "height"},
    {"where": "player == 'P1'"},
    {"where": "player in ['P1', 'P2']", "method": "james-stein"},
    {"by": "player"},
]
PROJECT = [
    *each("time", "role", "yaer", None),
    *each("method", "tango"),
    *each("at", 1990, "soon"),
    *each("params", {"balast": 3}, {"ballast": -3}),
    *each("half_life", 0),
    *each("age", "role"),
    *each("adjust", "nothing", "player"),
    *each("toward", 2.0),
    {"where": "year == 2015"},
    {"method": "drift", "ballast": 100},
    {"method": "marcel", "adjust": "role"},
]
BACKTEST = [
    *each("methods", ["rwa"], [], ["raw", "raw"], ["goals ~ Poisson(m)"], ["made ~ Binomial(tried"]),
    *each("split", "thirds", "1990-01-01"),
    *each("since", 2050),
    *each("min_trials", 10**6),
    {"split": "walk", "steps": 0},
    {"time": None},
    {"toward": "age - mean(age)"},
]
SIMULATE = [
    *each("entities", 0, 2.5, 10**9),
    *each("mean", 1.2),
    *each("talent_sd", -1, 0.9),
    *each("luck", "fate", "normal"),
    *each("shape", "flat"),
    *each("trials", [1, 2], -5),
    {"exposure": 3},
    {"periods": 3, "drift": 1},
]
TALENT = [*each("mean", 2, None), *each("ballast", -1, 0), *each("luck", "fate", "normal"), {"luck_sd": 2}]
FIT = [
    *each("weights", "-w", "nothing", [1, 2], "0*w"),
    *each("start", {"c": 1}, {"s": -1}, {"a": "one"}),
    *each("integrate", "exactly"),
    *each("where", "x > 9"),
]
SAMPLE = [*each("draws", 0, 10**8), *each("seed", "one"), {"model": "y ~ Normal(a + b*c, s); b ~ Flat(); c ~ Flat()"}]
DAILY = {"data": games(), "time": "date", "season": "season", "methods": ["raw", "ml"], **SHOTS}
case("mistakes.counting", changed, tt.regress, {"data": league(), **SHOTS}, COUNTING)
case("mistakes.regress", changed, tt.regress, {"data": league(), **SHOTS}, REGRESS)
case("mistakes.project", changed, tt.project, {"data": seasons(30), "time": "year", **SHOTS}, PROJECT)
case("mistakes.backtest", changed, tt.backtest, DAILY, BACKTEST)
case("mistakes.stability", changed, tt.stability, {"data": games(), **SHOTS}, each("sizes", [10**6], [0], "ten"))
case("mistakes.simulate", changed, tt.simulate, {}, SIMULATE)
case("mistakes.talent", changed, tt.Talent, {"mean": 0.5, "ballast": 70}, TALENT)
case("mistakes.fit", changed, tt.fit, {"model": LINE, "data": rows()}, FIT)
case("mistakes.sample", changed, tt.sample, {"model": LINE, "data": rows(40)}, SAMPLE)

MODELS = f"""

y ~ x + z
y = a + b*x
y ~ Normal(a + b*x, s
y ~ Normal(a + * x, s)
y ~ Normal(a + 2x, s)
y ~ Normal(a $ x, s)
y ~ Normal(a + b*`x, s)
y ~ Norml(a, s)
y ~ normal(a, s)
y ~ Normal(a)
y ~ Normal(a, s, 3)
y ~ Normal(mu=a, sigma=s)
y ~ Normal(a, -1)
y ~ Normal(a + b*lg(x), s)
y ~ Normal(a + b*log(x), s)
y ~ Normal(a + b*exp(x, z), s)
y ~ Normal(a + b*role, s)
y ~ Normal(a + b*X, s)
y ~ Normal(a + b*(role > 'R0'), s)
y ~ Normal(a + b*x.real, s)
y ~ Normal(0, 1)
y ~ Normal(y, s)
yy ~ Normal(a, s)
y ~ Normal(m, s); m = k + 1; k = m
y ~ Normal(m, s); m = a; m = b
y ~ Normal(a, s); y ~ Normal(b, s)
y ~ Normal(a, s); x = 2
y ~ Normal(a, s); 3 < a < 1
y ~ Normal(a, s); a < s
y ~ Normal(a, s); s < -1
y ~ Normal(a, s); c ~ Normal(0, 1)
y ~ Normal(a, s); a ~ Normal(x, 1)
y ~ Normal(spline(x, 50), s)
y ~ Normal(spline(w, 6), s)
y ~ Normal(a + mean(b), s)
y ~ Normal({"(" * 60}a{")" * 60}, s)
y ~ Flat()
y ~ Gamma(a, b)
y ~ Gamma(mean=a, shape=b)
y ~ Poisson(m)
made ~ Bernoulli(p)
made ~ Binomial(k, p)
made ~ Binomial(w, p)
won ~ Ordered(b*x, c1, c2)
won ~ DixonColes(a, b, rho)
y ~ Truncated(Normal(a, s), low=0)
y ~ Truncated(Normal(a, s))
y ~ Censored(Normal(a, s), left=0.5)
y ~ Truncated(Censored(Normal(a, s), left=y < 0), low=-9)
made ~ Mixture(p, Poisson(a), Normal(b, s))
y ~ Normal(a + b*present(y, time=t), s)
y ~ Normal(a + b*past(y, by=player), s)
y ~ Normal(past(u[player], time=t), s); {PLAYER}
y ~ Normal(u[nobody], s); u[nobody] ~ Normal(0, su)
y ~ Normal(u[player], s); u[player] ~ Normal(b*x, su)
y ~ Normal(u[player], s); u[player] ~ Poisson(m)
y ~ Normal(u[player], s); {PLAYER}; {PLAYER}
y ~ Normal(u[player] + u[player, t], s); {PLAYER}
y ~ Normal(u + a, s); {PLAYER}
y ~ Normal(a, s); {PLAYER}
y ~ Normal(floor(u[player]), s); {PLAYER}
y ~ Normal(u[player] + v[player]*x, s); u[player], v[player] ~ Correlated(su, sv)
y ~ Normal(u[player, x], s); u[player, x] ~ AR1(su, rho)
y ~ Normal(u[player, role], s); u[player, role] ~ Drift(su, h)
"""
case("mistakes.model", changed, tt.fit, {"data": panel()}, each("model", *MODELS.splitlines()[1:]))


@named("mistakes.questions")
def questions(log):
    fit, new = tt.fit(LINE, rows()), new_rows()
    log.call(fit, "interval", "c")
    log.call(fit, "effects", "u")
    log.call(fit, "predict", new.drop("x"))
    log.call(fit, "predict", {"x": ["tall"]})
    log.call(fit, "predict", {"x": [float("inf")]})
    log.call(fit, "predict", new, quantity="m")
    log.call(fit, "predict", new, outcome="goals")
    log.call(fit, "odds", new, line="nothing")
    log.call(fit, "simulate", new, draws=10**9)
    log.call(fit, "scores", new.drop("y"))
    log.call(fit, "plot", "pie")
    log.call(fit, "curve", "z")
    log.call(tt.fit("won ~ Bernoulli(a + b*x)", rows()), "predict", {"x": [0, 30]})
    log.call(tt.fit("y ~ Normal(a[role], s)", rows()), "predict", {"role": ["R0", "R9"]})
    log.call(tt.fit(f"{LINE}; goals ~ Poisson(m)", rows()), "predict", new)
    log.call(reloaded(fit), "profile", "b")
    log.call(reloaded(fit), "with_data", rows(80))
    log.ask("one fit", printed, tt.compare, [fit])
    log.ask("other rows", printed, tt.compare, [fit, tt.fit(LINE, rows(80))])
    log.ask("other outcomes", printed, tt.compare, [fit, tt.fit("heavy ~ Normal(a, s)", rows())])
    log.ask("one fold", printed, tt.compare, [fit, fit], folds=1)
    log.ask("loaded fits", printed, tt.compare, [reloaded(fit), fit])
    regression, projection = tt.regress(league(), **SHOTS), tt.project(seasons(30), **SHOTS, time="year")
    for label, result in {"regression": regression, "projection": projection}.items():
        log.under(label).call(result, "__getitem__", "P1x")
        log.under(label).call(result, "predict", {"someone": ["P1"]})
        log.under(label).call(result, "predict", league(3).with_columns(tried=-pl.col("tried")))
    log.call(regression, "trials_for", 1.5)
    log.call(regression["P1"], "update", 5, 3)
    log.call(regression["P1"], "odds", line=2.5)
    log.call(regression["P1"], "odds", exposure=3, line=2.5)
    log.call(tt.Talent, "from_spread", 0.01, trials=162, mean=0.5, then=str)


@named("mistakes.load")
def load(log):
    tt.Talent(mean=0.5, ballast=74).save("whole.json")
    text = Path("whole.json").read_text()
    for name, damaged in {"cut": text[:60], "edited": text.replace("74", "75"), "other": "{}", "empty": ""}.items():
        Path(f"{name}.json").write_text(damaged)
        log.ask(name, printed, tt.load, f"{name}.json")
    log.ask("missing", printed, tt.load, "missing.json")
    league().write_csv("league.csv")
    log.call(tt.regress("league.csv", **SHOTS), "save", "league.csv")
