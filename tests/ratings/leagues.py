"""Made-up leagues whose true ratings are known."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl

import truetalent as tt

ROLES = {"home": "home", "away": "away", "time": "date", "season": "season", "scores": ("hg", "ag")}


def league(teams=10, seasons=3, points=False, seed=0, promoted=1):
    """Double round robins, a round a week. Each summer the worst give way to weaker newcomers. `edge` is the truth."""
    rng = np.random.default_rng(seed)
    skill, names, rows = rng.normal(0, 0.4, teams), [f"Team {i:02}" for i in range(teams)], []
    for season in range(seasons):
        for week in range(2 * teams - 2):
            skill = skill + rng.normal(0, 0.02, teams)
            circle = np.append(np.roll(np.arange(teams - 1), week), teams - 1)
            pairs = np.stack([circle[: teams // 2], circle[::-1][: teams // 2]])
            for i, (home, away) in enumerate(pairs[:: 1 - 2 * (week >= teams - 1)].T):
                edge = 0.3 + skill[home] - skill[away]
                scores = _points(edge, rng) if points else rng.poisson(1.3 * np.exp([edge / 2, -edge / 2]))
                day = dt.date(2015 + season, 8, 1) + dt.timedelta(7 * week + i % 2)
                rows.append((2016 + season, day, names[home], names[away], *map(int, scores), edge))
        for i, worst in enumerate(np.argsort(skill)[:promoted]):
            skill[worst], names[worst] = rng.normal(-0.4, 0.15), f"New {season}{i}"
    return pl.DataFrame(rows, ["season", "date", "home", "away", "hg", "ag", "edge"], orient="row").sort("date", "home")


def _points(edge, rng):
    while True:
        home, away = np.rint(rng.normal(100 + 5 * np.array([edge, -edge]), 8) + rng.normal(0, 6))
        if home != away:
            return home, away


@cache
def rated(kind="goals"):
    """A league, and its ratings."""
    matches = league(points=kind == "points")
    return matches, tt.rate(matches, **ROLES, scoring=kind)
