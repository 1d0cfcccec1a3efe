"""Game logs with known talent, for each kind of luck."""

import datetime as dt

import polars as pl

import truetalent as tt

COUNTED = {
    "binomial": {"successes": "successes", "trials": "trials"},
    "poisson": {"count": "count", "exposure": "exposure"},
    "normal": {"value": "value", "weight": "weight"},
}
MODELS = {
    "binomial": "successes ~ Binomial(trials, logistic(m + u[entity])); u[entity] ~ Normal(0, s)",
    "poisson": "count ~ Poisson(exposure*exp(m + u[entity])); u[entity] ~ Normal(0, s)",
    "normal": "value ~ Normal(m + u[entity], r/sqrt(weight)); u[entity] ~ Normal(0, s)",
}


def games(luck="binomial", entities=40, seasons=3, each=6, trials=20, **options):
    """Weekly rows, with season, game and date."""
    options = {"talent_sd": 0.06, "trials_sd": trials / 3, "luck_sd": 0.5 if luck == "normal" else None} | options
    table = tt.simulate(entities, trials, luck=luck, periods=seasons * each, **options).table
    period = pl.col("period") - 1
    return table.with_columns(
        season=2020 + period // each,
        game=period % each,
        date=dt.date(2020, 4, 1) + pl.duration(days=365 * (period // each) + 7 * (period % each)),
    )


def run(table, luck="binomial", **options):
    usual = {"entity": "entity", "time": "date", "season": "season", "methods": ["raw", "mean", "auto"]}
    return tt.backtest(table, **COUNTED[luck] | usual | options)
