"""Backtests, stability and simulation."""

import numpy as np
import polars as pl
from harness import Contest, job

import truetalent as tt

METHODS = ["raw", "mean", "tango", "ml", "logit-normal", "auto"]
THREES = {"entity": "player_id", "successes": "fg3m", "trials": "fg3a"}


def games(players, folder):
    """Sixteen seasons of player-games."""
    if folder and players == 300:
        return pl.read_parquet(folder / "nba_games.parquet", columns=[*THREES.values(), "season", "date"])
    table = tt.simulate(players, 3, trials_sd=2, periods=16 * 80, drift=0.001, seed=5).table
    period = pl.col("period") - 1
    day = (12_000 + period // 80 * 365 + period % 80 * 2).cast(pl.Date)
    return table.select(player_id="entity", fg3m="successes", fg3a="trials", season=2004 + period // 80, date=day)


def command(verb, table, scratch, **options):
    table.write_parquet(scratch / "games.parquet")
    pairs = [(name, one) for name, given in options.items() for one in (given if isinstance(given, list) else [given])]
    return [verb, scratch / "games.parquet", *(f"--{name.replace('_', '-')}={one}" for name, one in pairs)]


@job({"small": 30, "usual": 300, "ten times": 3_000}, target=1)
def sixteen_seasons(players, folder, scratch):
    """Backtest of 16 seasons by six methods, logit-normal among them, against a chain on one season"""
    table = games(players, folder)
    options = THREES | {"time": "date", "season": "season", "min_trials": 20, "methods": METHODS}
    one = table.filter(season=2018)
    middle = one["date"].unique().sort()[(one["date"].n_unique() - 1) // 2]
    first = one.filter(pl.col("date") <= middle).group_by("player_id").agg(pl.col("fg3m", "fg3a").sum())
    first = first.filter(pl.col("fg3a") >= 20)

    def by_nutpie():
        import pymc as pm

        with pm.Model():
            score = pm.Normal("mu", 0, 10) + pm.HalfNormal("sd", 1) * pm.Normal("z", shape=first.height)
            pm.Binomial("y", n=first["fg3a"].to_numpy(), logit_p=score, observed=first["fg3m"].to_numpy())
            return pm.sample(1000, tune=1000, chains=4, nuts_sampler="nutpie", random_seed=1, progressbar=False)

    def agree(ours, trace):
        draws = trace.posterior
        theirs = (1 / (1 + np.exp(-draws["mu"] - draws["sd"] * draws["z"]))).mean(["chain", "draw"]).values
        both = ours.predictions.filter(method="logit-normal", split=2018).join(
            first.with_columns(pymc=theirs), "player_id"
        )
        return (both["predicted"] - both["pymc"]).abs().max() < 0.003

    whole = command("backtest", table, scratch, **options)
    return Contest(lambda: tt.backtest(table, **options), {"PyMC + nutpie, one season": by_nutpie}, agree, whole)


@job({"small": 30, "usual": 300, "ten times": 3_000}, target=None)
def projections(players, folder, scratch):
    """Backtest of 16 seasons by the usual methods, project among them"""
    table, options = games(players, folder), THREES | {"time": "date", "season": "season", "min_trials": 20}
    return Contest(lambda: tt.backtest(table, **options), command=command("backtest", table, scratch, **options))


@job({"small": 30, "usual": 300, "ten times": 3_000}, target=None)
def stability(players, folder, scratch):
    """Split-half reliability from 16 seasons of game rows"""
    table, options = games(players, folder), THREES | {"season": "season"}
    return Contest(lambda: tt.stability(table, **options), command=command("stability", table, scratch, **options))


@job({"small": 300, "usual": 10_000, "ten times": 100_000}, target=None)
def simulate(entities, folder, scratch):
    """A simulated league of 20 periods, with drift"""
    flags = ["--entities", entities, "--periods", 20, "--drift", 0.005]
    return Contest(lambda: tt.simulate(entities, periods=20, drift=0.005).tiers, command=["simulate", *flags])
