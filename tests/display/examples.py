"""One result of each kind, from made-up games. Each is made once, when it is first asked for."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl

import truetalent as tt

THREES = {"entity": "player", "successes": "made", "trials": "tried"}
AWKWARD = [
    "=1+1",
    "<b>bold</b>",
    "$x$ and $\\y$",
    "[red]",
    "\x1b[31mred",
    "</script><i>",
    "<r>&</r>",
    "{row}",
    "_Jokić",
]
CROSSED = """
p = logistic(mu + edge*home + skill[player] + defence[opponent])
made ~ Binomial(tried, p)
skill[player] ~ Normal(0, sigma)
defence[opponent] ~ Normal(0, tau)
"""
KNOT = {"x": list(range(1, 13)), "y": [0, 2, 4, 4, 4, 4, 4, 4, 4, 4, 7, 10]}


@cache
def games(players=40, seasons=3, each=12):
    rng = np.random.default_rng(1)
    player, season, game = (x.ravel() for x in np.indices((players, seasons, each)))
    opponent, home = rng.integers(0, 6, len(player)), rng.integers(0, 2, len(player))
    skill, defence = rng.normal(0, 0.3, players), rng.normal(0, 0.2, 6)
    tried = rng.poisson(np.exp(2 + skill + rng.normal(0, 0.4, players))[player]) + 1
    chance = 1 / (1 + np.exp(0.6 - skill[player] - defence[opponent] - 0.1 * home))
    return pl.DataFrame(
        {
            "player": [f"Player {i + 1}" for i in player],
            "position": np.array(["C", "F", "G"])[player % 3],
            "season": 2020 + season,
            "date": [
                dt.date(2020 + int(s), 1, 1) + dt.timedelta(7 * int(g)) for s, g in zip(season, game, strict=True)
            ],
            "age": 21 + player % 12 + season,
            "opponent": np.array(list("ABCDEF"))[opponent],
            "home": home,
            "made": rng.binomial(tried, chance),
            "tried": tried,
        }
    )


def awkward():
    return {"player": AWKWARD, "made": [60 - 5 * i for i in range(len(AWKWARD))], "tried": [100] * len(AWKWARD)}


def regulars():
    """The better play more."""
    rng = np.random.default_rng(2)
    tried = np.geomspace(60, 600, 200).astype(int)
    made = rng.binomial(tried, 0.2 + 0.015 * np.sqrt(tried) + rng.normal(0, 0.06, 200))
    return {"player": [f"Player {i + 1}" for i in range(200)], "made": made, "tried": tried}


MAKERS = {
    "auto": lambda: tt.regress(regulars(), **THREES),
    "tango": lambda: tt.regress(games(), **THREES, method="tango"),
    "by season": lambda: tt.regress(games(), **THREES, method="ml", by="season"),
    "jewell": lambda: tt.regress(
        games(), entity="player", count="made", exposure="tried", method="buhlmann", nest="position"
    ),
    "toward": lambda: tt.regress(games(), entity="player", value="made/tried", weight="tried", toward="position"),
    "twice named": lambda: tt.regress(games(6), **THREES | {"entity": ["player", "season"]}, by="season", ballast=50),
    "awkward": lambda: tt.regress(awkward(), **THREES, method="ml"),
    "no spread": lambda: tt.regress(
        {"made": [30] * 8 + [0], "tried": [100] * 8 + [0]}, successes="made", trials="tried"
    ),
    "talent": lambda: tt.Talent(mean=0.5, ballast=74).update(100, 162),
    "league": lambda: tt.Talent(mean=0.5, ballast=74),
    "line": lambda: tt.fit("y ~ Normal(a + b*x, s)", KNOT),
    "knot": lambda: tt.fit("y ~ Normal(a + b*x + c*max(x - k, 0), s)", KNOT),
    "unidentified": lambda: tt.fit("y ~ Normal(a*b*x, s)", KNOT),
    "crossed": lambda: tt.fit(CROSSED, games()),
    "drift": lambda: tt.fit(
        "made ~ Binomial(tried, logistic(mu + form[player, date])); form[player, date] ~ Drift(0.3, 200)", games(4)
    ),
    "posterior": lambda: tt.sample("y ~ Normal(a + b*x, s)", KNOT, draws=400),
    "comparison": lambda: tt.compare({"flat": tt.fit("y ~ Normal(a, s)", KNOT), "line": example("line")}, folds=3),
    "projection": lambda: tt.project(games(), **THREES, time="date", season="season", age="age", adjust="opponent"),
    "backtest": lambda: tt.backtest(games(), **THREES, time="date", season="season", methods=["raw", "mean", "tango"]),
    "stability": lambda: tt.stability(games(), **THREES),
    "simulation": lambda: tt.simulate(entities=40),
}


@cache
def example(name):
    return MAKERS[name]()
