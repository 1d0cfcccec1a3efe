"""Prices, props and the backtest of matches."""

import numpy as np
import polars as pl
from harness import Contest, job
from jobs.ratings import ROLES, england

import truetalent as tt


def shooters(rows):
    """A projection of 300 players' threes, and so many props on them."""
    table = tt.simulate(300, 5, trials_sd=2, periods=80, seed=3).table
    rng = np.random.default_rng(0)
    props = pl.DataFrame({"entity": rng.choice(table["entity"], rows), "line": rng.integers(1, 5, rows) - 0.5})
    props = props.with_columns(o=rng.choice(["+150", "EVEN", "-110"], rows), u=rng.choice(["-180", "-125"], rows))
    return tt.project(table, entity="entity", time="period", successes="successes", trials="trials"), props


@job({"small": 30, "usual": 3_000, "large": 100_000})
def known_trials(rows, folder, scratch):
    """Price props from typed American prices, with their attempts given"""
    p, props = shooters(rows)
    props = props.with_columns(trials=6)
    return Contest(lambda: p.price(props, "line", over="o", under="u"))


@job({"small": 30, "usual": 3_000, "large": 100_000})
def unknown_trials(rows, folder, scratch):
    """The same, with the attempts projected and integrated over"""
    p, props = shooters(rows)
    return Contest(lambda: p.price(props, "line", over="o", under="u"))


@job({"small": "to 2010", "usual": "to 2024"})
def match_backtest(span, folder, scratch):
    """Backtest 15 Premier League seasons beside a tuned Elo and the closing prices"""
    if folder is None:
        return None
    prices = ["home_close", "draw_close", "away_close"]
    closing = pl.read_parquet(folder / "soccer_closing_odds.parquet", columns=["season", "home", "away", *prices])
    matches = england(folder, int(span.split()[-1])).join(closing, on=["season", "home", "away"], how="left")
    return Contest(lambda: tt.backtest(matches, **ROLES, prices=prices))
