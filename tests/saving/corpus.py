"""Results of every kind, from made-up data, and what a user would ask of each.

The files in `format1/` and `answers1/` are what version 0.1.0 (commit 55b8d7b) saved and answered. To add a case,
run this file with that version on the path. Files that exist are left alone.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import truetalent as tt

HERE = Path(__file__).parent
FILES, ANSWERS = HERE / "format1", HERE / "answers1"

BINOMIAL = {"entity": "player", "successes": "made", "trials": "tried"}
POISSON = {"entity": "player", "count": "fouls", "exposure": "minutes"}
NORMAL = {"entity": "player", "value": "rating", "weight": "minutes"}
KNOWN_SE = {"entity": "player", "value": "rating", "se": "se"}
DATED = {"time": "date", "season": "season"}
RATE = "made ~ Binomial(tried, logistic(a + b*(age - mean(age))))"
SKILL = "made ~ Binomial(tried, logistic(skill[player])); skill[player] ~ Normal(mu, sigma)"
PAST = "made ~ Binomial(tried, (past(made, by=player, time=date) + k*m) / (past(tried, by=player, time=date) + k))"


def make_games():
    rng = np.random.default_rng(0)
    player, game = (x.ravel() for x in np.mgrid[:12, :9])
    names, season = np.array(["007", "Jokić", *(f"p{i}" for i in range(10))]), game // 3
    tried, minutes = rng.integers(10, 40, 108), rng.integers(10, 40, 108)
    opponent, home = rng.integers(0, 3, 108), rng.integers(0, 2, 108)
    talent = rng.normal(0, 0.5, 12)[player] + rng.normal(0, 0.3, (12, 3))[player, season] + 0.3 * opponent
    games = {
        "player": names[player],
        "team": np.array(list("ABCD"))[player % 4],
        "league": np.array(["east", "west"])[player % 2],
        "position": np.array(["C", "G", "F"])[player % 3],
        "season": 2020 + season,
        "game": game,
        "date": np.datetime64("2020-01-01") + game * 30 + season * 275,
        "age": 20 + player + season,
        "opponent": np.array(list("XYZ"))[opponent],
        "venue": opponent + 3 * home,
        "home": home,
        "tried": tried,
        "made": rng.binomial(tried, 1 / (1 + np.exp(0.7 - talent))),
        "minutes": minutes,
        "fouls": rng.poisson(0.1 * minutes * np.exp(talent)),
        "drawn": rng.poisson(2, 108),
        "rating": (5 + 2 * talent + rng.normal(0, 0.6, 12)[player] * home + rng.normal(0, 4 / minutes**0.5)).round(2),
        "se": (4 / minutes**0.5).round(2),
    }
    return pl.DataFrame(games).filter((player < 10) | (game >= 4), (player != 2) | (game < 5))


@cache
def games():
    return pl.read_csv(HERE / "games.csv", try_parse_dates=True)


@cache
def coming():
    """A later game for two who are known, and for one who is not."""
    rows = games().filter(game=8).head(3).with_columns(player=pl.Series(["007", "Jokić", "7"]))
    return rows.with_columns(pl.col("date").dt.offset_by("300d"), pl.col("season", "age", "game") + 1)


def packed(rows):
    """With seasons such as 20202021, and overs such as 7.4."""
    return rows.with_columns(season=pl.col("season") * 10_001 + 1, overs=pl.col("tried") + pl.col("made") % 6 / 10)


def lines():
    totals = pl.col("made", "tried", "fouls", "minutes").sum()
    return games().group_by("player", "season", "age", maintain_order=True).agg(totals, pl.col("rating", "se").mean())


def starters_are_better():
    rng = np.random.default_rng(1)
    tried = np.geomspace(20, 900, 40).astype(int)
    made = rng.binomial(tried, 0.2 + tried**0.5 / 150 + rng.normal(0, 0.02, 40))
    return {"player": ["007", *(f"p{i}" for i in range(39))], "made": made, "tried": tried}


def with_gaps():
    """One row that cannot be used, and one that is yet to be played."""
    row = pl.int_range(pl.len())
    return games().with_columns(pl.when(row != 4).then("age"), pl.when(row != 8).then("made"))


def regress(counted=BINOMIAL, data=games, **options):
    return lambda: tt.regress(data(), **counted, **options)


def project(counted=BINOMIAL, data=games, **options):
    return lambda: tt.project(data(), **counted, **options)


def fit(model, **options):
    return lambda: tt.fit(model, games(), **options)


def sample(model):
    return lambda: tt.sample(model, games(), draws=100)


def no_spread():
    return games().with_columns(made=3, tried=10)


CASES = {
    "talent_prior": lambda: tt.Talent(mean=0.5, ballast=74),
    "talent_binomial": lambda: tt.Talent(mean=0.5, ballast=74).update(100, 162),
    "talent_poisson": lambda: tt.Talent(mean=0.1, ballast=50, luck="poisson").update(count=9, exposure=40),
    "talent_normal": lambda: tt.Talent(mean=5, ballast=3, luck="normal", luck_sd=2).update(value=7, weight=2),
    "talent_certain": lambda: tt.Talent(mean=0.5, ballast=float("inf")),
    "talent_regressed": lambda: regress()()["Jokić"],
    "talent_projected": lambda: project(**DATED)()["007"],
    **{
        f"regression_{method}": regress(method=method)
        for method in ("auto", "tango", "buhlmann", "ml", "james-stein", "logit-normal", "npmle")
    },
    **{f"regression_poisson_{m}": regress(POISSON, method=m) for m in ("auto", "ml", "logit-normal", "npmle")},
    "regression_normal": regress(NORMAL, lower_is_better=True, level=0.8),
    "regression_se": regress(KNOWN_SE, method="ml", toward="age"),
    "regression_terms": regress(toward=["position", "age - mean(age)"]),
    "regression_number": regress(toward=0.4, ballast=50, min_trials=150, where="age > 20"),
    "regression_prior": regress(prior="0.3 + age/1000"),
    "regression_by": regress(by="league"),
    "regression_nest": regress(POISSON, method="buhlmann", nest=["league", "team"]),
    "regression_trend": regress(data=starters_are_better),
    "regression_rate": regress({"entity": ["player", "team"], "rate": "100*made/tried", "trials": "tried"}),
    "regression_rows": regress({"successes": "made", "failures": "tried - made"}, where="game == 0"),
    "regression_no_spread": regress(data=no_spread, method="ml"),
    "regression_no_spread_given": regress(data=no_spread, method="ml", toward=0.3),
    "regression_pandas": regress(data=lambda: games().to_pandas()),
    "regression_packed": regress({"entity": "player", "count": "fouls", "exposure": "overs"}, lambda: packed(games())),
    "fit_packed": lambda: tt.fit("fouls ~ Poisson(overs * exp(a + b*(season - 20202021)/10001))", packed(games())),
    "projection_packed": project(data=lambda: packed(lines()), time="season"),
    "fit": fit(RATE),
    "fit_options": fit(
        "rating ~ Normal(a + b*age, s); b ~ Normal(0, 1); c = 2*b", weights="1 + home", where="game > 0"
    ),
    "fit_spline": fit("rating ~ Normal(spline(age, 3), s)", level=0.9),
    "fit_knot": fit("rating ~ Normal(a + b*max(age - k, 0), s)"),
    "fit_free_levels": fit("fouls ~ NegBinomial(mean=minutes*exp(a + edge[opponent]), shape=r)"),
    "fit_unidentified": fit("rating ~ Normal(a + b, s)"),
    "fit_unbounded": fit("home ~ Bernoulli(logistic(a + b*venue))"),
    "fit_at_limit": fit("drawn ~ Poisson(exp(a + u[league])); u[league] ~ Normal(0, sigma)"),
    "fit_two_outcomes": fit("fouls, drawn ~ DixonColes(exp(a + b*home), m, rho)"),
    "fit_censored": fit("min(rating, 7) ~ Censored(Normal(a + b*home, s), right=rating >= 7)"),
    "fit_quadrature": fit(SKILL),
    "fit_beta_effect": fit("made ~ Binomial(tried, p[player]); p[player] ~ Beta(mean=m, ballast=k)"),
    "fit_crossed": fit(
        "fouls ~ Poisson(minutes*exp(a + u[player] + v[opponent])); "
        "u[player] ~ Normal(0, s); v[opponent] ~ Normal(0, t)"
    ),
    "fit_nested": fit("rating ~ Normal(u[player], s); u[player] ~ Normal(v[team], t); v[team] ~ Normal(a, 0.5)"),
    "fit_correlated": fit(
        "rating ~ Normal(a + u[player] + v[player]*home, s); u[player], v[player] ~ Correlated(su, sv, rho)"
    ),
    "fit_three_correlated": fit(
        "rating ~ Normal(a + u[player] + v[player]*home + w[player]*(season - 2021), s)\n"
        "u[player], v[player], w[player] ~ Correlated(su, sv, sw, uv, uw, vw)"
    ),
    "fit_drift": fit(
        "made ~ Binomial(tried, logistic(mu + skill[player] + era[date]))\n"
        "skill[player] ~ Normal(0, sigma)\nera[date] ~ Drift(0.1, 30)"
    ),
    "fit_ar1": fit("rating ~ Normal(a + form[player, season], s); form[player, season] ~ AR1(t, rho)"),
    "fit_walk": fit("rating ~ Normal(a + era[game], s); era[game] ~ RandomWalk(0.2)"),
    "fit_grid": fit("rating ~ Normal(a + max(u[player], -0.5), s); u[player] ~ Normal(0, t)"),
    "fit_straightened": fit(
        "rating ~ Normal(a + max(u[player] + v[opponent], -1), s); "
        "u[player] ~ Normal(0, t); v[opponent] ~ Normal(0, 0.5)"
    ),
    "fit_past": fit(PAST),
    "fit_past_columns": fit(
        "rating ~ Normal(a + b*past(minutes*(opponent == 'X') - fouls, by=[player, season], time=game, half_life=2), s)"
    ),
    "comparison": lambda: tt.compare({"age": fit(RATE)(), "past": fit(PAST)()}, folds=2),
    "comparison_no_folds": lambda: tt.compare([fit(RATE)(), fit(SKILL)()], folds=0),
    "posterior": sample(RATE),
    "posterior_effects": sample(SKILL),
    "posterior_past": sample(PAST),
    "posterior_chains": sample("rating ~ Normal(a*b, s); a ~ Normal(0, 100); b ~ Normal(0, 100)"),
    "projection": project(**DATED),
    "projection_terms": project(
        **DATED, age="age", adjust=["opponent", "home", "venue"], toward=["position", "minutes"]
    ),
    "projection_lines": project(data=lines, time="season", age="age", at=2024),
    "projection_poisson": project(POISSON, **DATED, toward=0.1, half_life=400, level=0.8),
    "projection_normal": project(NORMAL, time="game", toward="mean", adjust="home", lower_is_better=True),
    "projection_se": project(KNOWN_SE, data=lines, time="season", params={"ballast": 2}),
    "projection_gaps": project(data=with_gaps, **DATED, age="age", at="2022-01-15"),
    "projection_two_keys": project(BINOMIAL | {"entity": ["player", "team"]}, time="date"),
    "projection_updated": lambda: project(**DATED, where="player != 'p9'")().update(
        games().filter(player="p9"), at="2022-06-01"
    ),
    "projection_drift": project(**DATED, method="drift", age="age", adjust="opponent"),
    "projection_drift_poisson": project(POISSON, data=lines, time="season", method="drift"),
    "projection_drift_normal": project(NORMAL, time="date", method="drift"),
    "projection_marcel": project(data=lines, time="season", age="age", method="marcel"),
    "projection_marcel_normal": project(NORMAL, **DATED, method="marcel", age="age", lower_is_better=True),
    "backtest": lambda: tt.backtest(games(), **BINOMIAL, **DATED, methods=["raw", "history", "ml"]),
    "backtest_models": lambda: tt.backtest(lines(), **POISSON, season="season", methods=["fouls ~ Poisson(minutes*r)"]),
    "backtest_walk": lambda: tt.backtest(games(), **NORMAL, time="date", split="walk", steps=2, methods="auto"),
    "stability": lambda: tt.stability(games(), **BINOMIAL),
    "stability_in_time": lambda: tt.stability(games(), **NORMAL, time="date", sizes=[30, 60]),
    "simulation": lambda: tt.simulate(entities=10),
    "simulation_periods": lambda: tt.simulate(10, luck="normal", luck_sd=1, periods=2, drift=0.01, shape="skewed"),
}

# What each kind shows without being given anything new.
SHOWN = {
    "Talent": "mean sd ballast luck luck_sd name record",
    "Regression": "method luck level table populations levels",
    "Fit": "model params se loglik aic n converged doubts rivals groups",
    "Comparison": "table best tied folds",
    "Posterior": "model table route priors pareto_k",
    "Projection": "method luck level at league params model table history conditions age_curve",
    "Backtest": "scores predictions calibration failures best split",
    "Stability": "table ballast ballast_interval halves",
    "Simulation": "table tiers ballast",
}


def shown(result):
    """The numbers that were saved. No later version may show others."""
    kind = type(result).__name__
    found = {name: getattr(result, name) for name in ["notes", *SHOWN[kind].split()]}
    if kind == "Talent":
        found["interval"] = result.interval()
    if kind == "Fit":
        found["intervals"] = {name: result.interval(name) for name in result.params}
    if kind in ("Fit", "Posterior"):
        found["effects"] = {name: result.effects(name)["mean"].to_list() for name in result.groups}
    return _plain(found)


def predicted(result, name=""):
    """What it makes of new rows."""
    kind, rows, found = type(result).__name__, packed(coming()) if name.endswith("packed") else coming(), {}
    with warnings.catch_warnings(action="ignore"):
        if kind == "Talent":
            line = result.mean + 0.25 if result.luck == "normal" else 20 * result.mean + 0.2501  # no quarter line
            found["odds"] = result.odds(20, line=line)
            found["updated"] = result.update(3, 10).mean
        if kind == "Regression":
            found["predict"] = result.predict(rows)
        if kind in ("Fit", "Posterior"):
            outcome = "fouls" if len(result.outcomes) > 1 else None
            found["predict"] = result.predict(rows, outcome=outcome)
            found["odds"] = result.odds(rows, line=4.5, outcome=outcome)
            found["effects"] = {name: result.effects(name) for name in result.groups}
        if kind == "Projection":
            found["predict"], found["odds"] = result.predict(rows), result.odds(rows, line=4.5)
            found["updated"] = result.update(rows).table
    return _plain(found)


def _plain(value):
    """As JSON holds it, to nine figures. A table is its columns."""
    if hasattr(value, "columns"):
        value = pl.DataFrame(value).to_dict(as_series=False)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and np.isfinite(value):
        return float(f"{value:.9g}")
    return value if value is None or isinstance(value, int) else str(value)


if __name__ == "__main__":
    if not (HERE / "games.csv").exists():
        make_games().write_csv(HERE / "games.csv")
    for name, make in CASES.items():
        if not (path := FILES / f"{name}.json").exists():
            make().save(path)
            assert json.loads(path.read_bytes())["format"] == 1, "Run this with version 0.1.0."
            answers = {"shown": shown(tt.load(path)), "predicted": predicted(tt.load(path), name)}
            (ANSWERS / path.name).write_text(json.dumps(answers, separators=(",", ":")) + "\n")
