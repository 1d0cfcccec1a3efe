"""Made-up leagues whose true talent is known."""

import datetime as dt

import numpy as np
import polars as pl
from scipy.special import expit

COUNTED = {
    "binomial": {"successes": "y", "trials": "n"},
    "poisson": {"count": "y", "exposure": "n"},
    "normal": {"value": "y", "weight": "n"},
}
GAMES = {"entity": "player", "time": "date", "season": "season", "age": "age", "toward": ["role"]}
GAMES |= {"adjust": ["opponent", "home"]}
LINES = {"entity": "player", "time": "year"}


def played(rng, luck, score, n):
    """The true rate and an outcome, from a score on the link scale."""
    if luck == "binomial":
        return expit(score - 0.6), rng.binomial(n, expit(score - 0.6))
    if luck == "poisson":
        return np.exp(score - 1), rng.poisson(n * np.exp(score - 1))
    return 10 * score, rng.normal(10 * score, 20 / np.sqrt(n))


def season_lines(luck="binomial", players=150, years=12, seed=0, *, ageing=0.0, newcomer=0.0, cut=False, shocks=0.0):
    """Talent peaks at 27. With `cut`, the worst records lose their places, so that only the good grow old."""
    rng = np.random.default_rng(seed)
    ids, age = np.arange(players), rng.integers(21, 35, players)
    skill, form, green = rng.normal(0, 0.2, players), rng.normal(0, 0.12, players), np.zeros(players, bool)
    seasons = []
    for year in range(2001, 2001 + years):
        n = rng.integers(100, 500, players)
        score = skill + form - ageing * (age - 27) ** 2 + newcomer * green + rng.normal(0, shocks)
        truth, y = played(rng, luck, score, n)
        seasons.append(pl.DataFrame({"player": ids, "year": year, "age": age, "y": y, "n": n, "truth": truth}))
        shown = y if luck == "normal" else y / n
        green = (shown < np.quantile(shown, 0.2) if cut else rng.random(players) < 0.15) | (age > 37)
        ids = np.where(green, ids.max() + np.cumsum(green), ids)
        age = np.where(green, rng.integers(21, 27, players), age + 1)
        skill = np.where(green, rng.normal(0, 0.2, players), skill)
        form = np.where(green, rng.normal(0, 0.12, players), 0.8 * form + rng.normal(0, 0.072, players))
    return pl.concat(seasons)


def game_logs(luck="binomial", players=40, seasons=3, games=30, seed=0, *, summer=0.05, streaks=0.0):
    rng = np.random.default_rng(seed)
    skill, defence = rng.normal(0, 0.25, players), np.linspace(-0.3, 0.3, 8)
    big, born = np.arange(players) % 2, rng.integers(1985, 1999, players)
    days = []
    for season in range(2020, 2020 + seasons):
        skill = skill + rng.normal(0, summer, players)
        for game in range(games):
            opponent, home, n = rng.integers(0, 8, players), rng.integers(0, 2, players), rng.integers(1, 20, players)
            truth, _ = played(rng, luck, skill - 0.3 * big, n)
            score = skill - 0.3 * big + defence[opponent] + 0.2 * (home - 0.5) + rng.normal(0, streaks, players)
            day = {
                "player": [f"p{i}" for i in range(players)],
                "date": dt.date(season, 1, 1) + dt.timedelta(5 * game),
                "season": f"{season}-{season - 1999}",
                "age": season - born,
                "role": np.where(big, "big", "small"),
                "opponent": [f"team {i}" for i in opponent],
                "home": home,
            }
            days.append(pl.DataFrame(day | {"y": played(rng, luck, score, n)[1], "n": n, "truth": truth}))
    return pl.concat(days)
