"""One result of each kind, from made-up data. Run it to write the files that every later version must still read."""

import json
from pathlib import Path

import numpy as np
import polars as pl

import truetalent as tt

FOLDER = Path(__file__).parent / "format1"
COUNTED = {"entity": "player", "successes": "made", "trials": "tried"}
RATE = "made ~ Binomial(tried, logistic(a + b*(age - mean(age))))"
EFFECTS = """
made ~ Binomial(tried, logistic(mu + skill[player] + league[date]))
skill[player] ~ Normal(0, sigma)
league[date] ~ Drift(0.1, 30)
"""
PAST = "made ~ Binomial(tried, (past(made, by=player, time=date) + k*m) / (past(tried, by=player, time=date) + k))"
SKILL = "made ~ Binomial(tried, logistic(skill[player])); skill[player] ~ Normal(mu, sigma)"
NEW = {
    "player": ["007", "Jokić", "7"],
    "date": ["2021-06-01"] * 3,
    "season": [2021] * 3,
    "age": [24, 25, 26],
    "tried": [10, 20, 30],
    "made": [3, 9, 12],
}


def games():
    rng = np.random.default_rng(0)
    player, day = (x.ravel() for x in np.mgrid[:12, :8])
    names, tried = np.array(["007", "Jokić", *(f"p{i}" for i in range(10))]), rng.integers(10, 40, 96)
    columns = {"player": names[player], "season": 2020 + day // 4, "age": 20 + player + day // 4, "tried": tried}
    dates = np.datetime64("2020-01-01") + day * 9 + day // 4 * 330
    return pl.DataFrame(columns | {"date": dates, "made": rng.binomial(tried, rng.beta(12, 20, 12)[player])})


RESULTS = {
    "talent": lambda: tt.Talent(mean=0.5, ballast=74).update(100, 162),
    "regression": lambda: tt.regress(games(), **COUNTED, method="ml"),
    "regression_auto": lambda: tt.regress(games(), **COUNTED),
    "regression_no_spread": lambda: tt.regress(games().with_columns(made=3, tried=10), **COUNTED, method="ml"),
    "fit": lambda: tt.fit(RATE, games()),
    "fit_effects": lambda: tt.fit(EFFECTS, games()),
    "fit_past": lambda: tt.fit(PAST, games()),
    "comparison": lambda: tt.compare({"age": tt.fit(RATE, games()), "past": tt.fit(PAST, games())}, folds=2),
    "posterior": lambda: tt.sample(SKILL, games(), draws=200),
    "projection": lambda: tt.project(games(), **COUNTED, time="date", season="season"),
    "backtest": lambda: tt.backtest(games(), **COUNTED, time="date", season="season", methods=["raw", "mean", "ml"]),
    "stability": lambda: tt.stability(games(), **COUNTED),
    "simulation": lambda: tt.simulate(entities=10, trials=150, mean=0.36, talent_sd=0.025),
}


def answers(result):
    """What a user would ask of it, as plain values."""
    found = {}
    for name in ("table", "params", "ballast"):
        if hasattr(result, name):
            found[name] = getattr(result, name)
    if hasattr(result, "predict"):
        found["predict"] = result.predict(NEW)
    if hasattr(result, "odds"):
        found["odds"] = result.odds(NEW, line=4) if "predict" in found else result.odds(162, line=90)
    if hasattr(result, "interval"):
        found["interval"] = result.interval(*list(found.get("params", ()))[:1])
    return dict(_flat("", found))


def _flat(name, value):
    if isinstance(value, pl.DataFrame):
        value = value.to_dict(as_series=False)
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(f"{name} {key}".strip(), item)
    else:
        yield name, float(value) if isinstance(value, float) and np.isfinite(value) else str(value)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    results = {name: make() for name, make in RESULTS.items()}
    for name, result in results.items():
        result.save(FOLDER / f"{name}.json")
    lines = [f"{json.dumps(name)}: {json.dumps(answers(result))}" for name, result in results.items()]
    (FOLDER.parent / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
