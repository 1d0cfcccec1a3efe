"""Projections."""

import numpy as np
import polars as pl
from harness import Contest, job

import truetalent as tt

SIZES = {"small": 30, "usual": 300, "ten times": 3_000}
OPTIONS = {"entity": "player_id", "time": "date", "successes": "fg3m", "trials": "fg3a"}
OPTIONS |= {"season": "season", "age": "age", "toward": "position"}


def games(players, folder):
    """Sixteen seasons of player-games, in which each place on a roster changes hands every fourth season."""
    if folder and players == 300:
        return pl.read_parquet(folder / "nba_games.parquet")
    rng, parts = np.random.default_rng(5), []
    for era in range(4):
        table = tt.simulate(players, 3, trials_sd=2, periods=4 * 80, drift=0.001, seed=era).table
        place, game = pl.col("entity").rank("dense").cast(pl.Int64), pl.col("period") - 1
        season = 4 * era + game // 80
        parts.append(
            table.select(
                season=2004 + season,
                date=(12_000 + season * 365 + game % 80 * 2).cast(pl.Date),
                player_id=pl.format("player{}", era * players + place),
                opponent=pl.format("team{}", pl.Series(rng.integers(0, 30, table.height))),
                home=game % 2,
                fg3m="successes",
                fg3a="trials",
                position=pl.format("role{}", place % 5),
                age=20 + place % 13 + game // 80,
            )
        )
    return pl.concat(parts)


def last_day(players, folder, **options):
    table = games(players, folder)
    last = table["date"].max()
    return table.filter(pl.col("date") < last), table.filter(date=last), OPTIONS | options


@job(SIZES, target=1 / 10)
def game_logs(players, folder, scratch):
    """project on 16 seasons of player-games in a CSV, against reading, sorting and two fading means"""
    table, path = games(players, folder), scratch / "games.csv"
    table.write_csv(path)

    def by_polars():
        rows = pl.read_csv(path, schema=table.schema).sort("player_id", "date")
        return rows.select(pl.col("fg3m", "fg3a").ewm_mean(half_life=200).over("player_id"))

    command = ["project", path, *(f"--{name}={text}" for name, text in OPTIONS.items())]
    return Contest(lambda: tt.project(path, **OPTIONS).table, {"Polars, no fitting": by_polars}, command=command)


@job(SIZES, target=20)
def update(players, folder, scratch):
    """A day's update and its table, against fitting afresh"""
    old, new, options = last_day(players, folder)
    p, whole = tt.project(old, **options), pl.concat([old, new])

    def agree(ours, theirs):
        both = ours.join(theirs, "player_id")
        return both.height == ours.height and (both["talent"] - both["talent_right"]).abs().max() < 0.005

    return Contest(lambda: p.update(new).table, {"a new fit": lambda: tt.project(whole, **options).table}, agree)


@job(SIZES, target=None)
def opponents(players, folder, scratch):
    """project, adjusted for opponents and home court, with its history"""
    table = games(players, folder)
    return Contest(lambda: tt.project(table, **OPTIONS, adjust=["opponent", "home"]).history)


@job(SIZES, target=None)
def drift(players, folder, scratch):
    """project by latent drift"""
    table = games(players, folder)
    return Contest(lambda: tt.project(table, **OPTIONS, method="drift").table)


@job(SIZES, target=None)
def marcel(players, folder, scratch):
    """project by Marcel"""
    table = games(players, folder)
    return Contest(lambda: tt.project(table, **OPTIONS, method="marcel").table)


@job(SIZES, target=None)
def tonight(players, folder, scratch):
    """A projection's predict and odds for one day's games"""
    old, new, options = last_day(players, folder, adjust=["opponent", "home"])
    p = tt.project(old, **options)
    return Contest(lambda: (p.predict(new), p.odds(new, line=1.5)))


@job(SIZES, target=None)
def save_and_load(players, folder, scratch):
    """Save a projection, load it and update it"""
    old, new, options = last_day(players, folder)
    p = tt.project(old, **options)

    def ours():
        p.save(scratch / "projection.json")
        return tt.load(scratch / "projection.json").update(new).table

    return Contest(ours)
