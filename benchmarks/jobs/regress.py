"""Regressing records toward their league."""

import sys

import numpy as np
import polars as pl
from harness import COMMAND, Contest, job, process

import truetalent as tt

COUNTED = {"entity": "player", "successes": "h", "trials": "ab"}
FLAGS = ["--entity", "player", "--successes", "h", "--trials", "ab"]
CAREERS = {"small": 300, "usual": 21_000, "ten times": 210_000}


def careers(size, folder=None):
    if folder and size == 21_000:
        seasons = pl.read_parquet(folder / "mlb_batting.parquet")
        return seasons.group_by(player="player_id").agg(pl.sum("h", "ab")).filter(pl.col("ab") > 0).sort("player")
    rng = np.random.default_rng(0)
    ab = np.ceil(np.minimum(rng.lognormal(4.8, 2, size), rng.uniform(4_000, 12_000, size))).astype(int)
    talent = rng.beta(22, 78, size) + 0.01 * np.log(ab / 100)
    return pl.DataFrame({"player": np.arange(size), "h": rng.binomial(ab, talent), "ab": ab})


def by_scipy(table):
    """The beta prior's a and b."""
    from scipy import optimize, stats

    h, ab = table["h"].to_numpy(), table["ab"].to_numpy()
    found = optimize.minimize(
        lambda q: -stats.betabinom.logpmf(h, ab, *np.exp(q)).sum(), np.log([1, 10]), method="L-BFGS-B"
    )
    return np.exp(found.x)


def lows_by_scipy(table):
    from scipy import stats

    (a, b), h, ab = by_scipy(table), table["h"].to_numpy(), table["ab"].to_numpy()
    return stats.beta.interval(0.95, a + h, b + ab - h)[0]


def near(ours, theirs):
    return abs(ours / theirs - 1) < 0.01


def command(table, scratch, *flags):
    table.write_parquet(scratch / "rows.parquet")
    return ["regress", scratch / "rows.parquet", *FLAGS, *flags]


@job(CAREERS, target=5)
def ballast(size, folder, scratch):
    """Beta-binomial by maximum likelihood, up to the ballast"""
    table = careers(size, folder)
    peers = {"SciPy": lambda: by_scipy(table).sum()}
    return Contest(lambda: tt.regress(table, **COUNTED, method="ml").ballast, peers, near)


@job(CAREERS)
def intervals(size, folder, scratch):
    """The same, with every interval"""
    table = careers(size, folder)
    return Contest(
        lambda: tt.regress(table, **COUNTED, method="ml").table["low"].mean(),
        {"SciPy": lambda: lows_by_scipy(table).mean()},
        near,
        command(table, scratch, "--method", "ml"),
    )


@job({"small": 20, "usual": 1_000, "ten times": 10_000})
def populations(size, folder, scratch):
    """Populations of 30 entities, by maximum likelihood"""
    table = careers(30 * size).with_columns(league=pl.col("player") // 30)
    return Contest(
        lambda: tt.regress(table, **COUNTED, by="league", method="ml").table["low"].mean(),
        {"SciPy": lambda: np.mean([lows_by_scipy(part) for part in table.partition_by("league")])},
        near,
    )


def every_interval(method, sizes):
    def make(size, folder, scratch):
        table = careers(size, folder)
        flags = command(table, scratch, "--method", method)
        return Contest(lambda: tt.regress(table, **COUNTED, method=method).table.height, command=flags)

    make.__name__, make.__doc__ = method.replace("-", "_"), f"regress by {method}, with every interval"
    job(sizes, target=None)(make)


for name in ("auto", "tango", "buhlmann", "james-stein", "logit-normal", "npmle"):
    every_interval(name, CAREERS)


@job({"small": 10_000, "usual": 100_000, "ten times": 1_000_000}, target=None)
def many_entities(size, folder, scratch):
    """The default method on Poisson counts, no two exposures alike"""
    rng = np.random.default_rng(0)
    years = rng.lognormal(2, 1, size)
    table = pl.DataFrame({"claims": rng.poisson(years * rng.gamma(4, 0.03, size)), "years": years})
    return Contest(lambda: tt.regress(table, count="claims", exposure="years").table.height)


@job(target=1 / 1.3)
def start_up(size, folder, scratch):
    """The whole command on 300 rows, against importing its libraries"""
    careers(300).write_csv(scratch / "rows.csv")
    bare = "import numpy, scipy.special, scipy.linalg, polars"
    peers = {"imports alone": lambda: process(sys.executable, "-c", bare)}
    return Contest(lambda: process(*COMMAND, "regress", scratch / "rows.csv", *FLAGS), peers)
