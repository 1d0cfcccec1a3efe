"""Made-up tables, and fits of them that several tests share."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

import truetalent as tt

LINE = "y ~ Normal(a + b*x, s)"
SHOTS = """
p = logistic(mu + edge*home + skill[player] + defence[opponent])
made ~ Binomial(tried, p)
skill[player] ~ Normal(0, sigma)
defence[opponent] ~ Normal(0, tau)
"""
GOALS = """
hg, ag ~ DixonColes(exp(m + edge + attack[home] - defence[away]), exp(m + attack[away] - defence[home]), rho)
attack[home] ~ Normal(0, sa)
defence[home] ~ Normal(0, sd)
"""
BALLAST = """
before = past(made, by=player, time=date, half_life=h)
tries = past(tried, by=player, time=date, half_life=h)
p = (before + k*m) / (tries + k)
made ~ Binomial(tried, p)
"""
DRIFT = "level = mu + form[player, day]; y ~ Normal(level, s); form[player, day] ~ Drift(sd, half_life)"


def line(rows=30, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, rows)
    return pl.DataFrame({"x": x, "y": 1 + 0.5 * x + rng.normal(0, 1, rows)})


@cache
def shots(players=40, days=40):
    rng = np.random.default_rng(1)
    player, day = (x.ravel() for x in np.mgrid[:players, :days])
    opponent, home = rng.integers(0, 12, len(day)), rng.integers(0, 2, len(day))
    talent = rng.normal(0, 0.3, (players, 1)) + rng.normal(0, 0.1, (players, days)).cumsum(axis=1)
    tried = rng.negative_binomial(6, 0.45, len(day))
    made = rng.binomial(tried, expit(-0.6 + 0.1 * home + talent.ravel() + rng.normal(0, 0.25, 12)[opponent]))
    names = np.array(["007", "Jokić", *(f"p{i}" for i in range(2, players))])
    dates = [dt.date(2020, 1, 1) + dt.timedelta(2 * int(d)) for d in day]
    columns = {"player": names[player], "date": dates, "opponent": [f"t{i}" for i in opponent], "home": home}
    return pl.DataFrame(columns | {"tried": tried, "made": made})


@cache
def goals(teams=14):
    rng = np.random.default_rng(2)
    home, away = np.nonzero(np.tile(1 - np.eye(teams), (2, 1)))
    home, (attack, defence) = home % teams, rng.normal(0, 0.3, (2, teams))
    scores = rng.poisson(np.exp([0.4 + attack[home] - defence[away], 0.1 + attack[away] - defence[home]]))
    return pl.DataFrame(
        {"home": [f"t{i}" for i in home], "away": [f"t{i}" for i in away], "hg": scores[0], "ag": scores[1]}
    )


@cache
def series(players=6, days=25):
    rng = np.random.default_rng(3)
    day = np.sort([rng.choice(100, days, replace=False) for _ in range(players)])
    form = [rng.multivariate_normal(np.zeros(days), 0.5 ** (np.abs(t - t[:, None]) / 15)) for t in day]
    y = 2 + np.ravel(form) + rng.normal(0, 0.5, players * days)
    return pl.DataFrame({"player": np.repeat(np.arange(players), days), "day": day.ravel(), "y": y})


@cache
def fitted(model, table):
    return tt.fit(model, table())
