"""Whole stat lines."""

import numpy as np
import polars as pl
from harness import Contest, job

import truetalent as tt

SIZES = {"small": 2_800, "usual": 28_000, "ten times": 280_000}
SHARES = {
    "hr": 0.03,
    "bb": 0.08,
    "so": 0.18,
    "xb": 0.05,
    "hbp": 0.01,
    "t": 0.005,
    "ibb": 0.006,
    "gidp": 0.02,
    "sh": 0.007,
}
COUNTS = {"sb": 0.015, "r": 0.12, "rbi": 0.11}
STATS = {"avg": "h of ab"} | {name: f"{name} of pa" for name in SHARES} | {name: f"{name} per pa" for name in COUNTS}
ROLES = {"entity": "id", "time": "season", "age": "age"}
TERMS = {"toward": ["height", "weight", "position", "hand"], "adjust": ["team"]}


def seasons(rows, folder):
    """Real hitters at the usual size, if there is a data folder; or else careers of seven seasons, out of 45."""
    if folder and rows == SIZES["usual"]:
        return pl.read_parquet(folder / "mlb_hitter_lines.parquet")
    rng, (who, nth) = np.random.default_rng(0), np.divmod(np.arange(rows), 7)
    traits, pa = rng.normal(size=(rows // 7, 3))[who], rng.integers(1, 650, rows)
    table = {"id": who, "season": 1980 + who % 39 + nth, "age": 21 + who % 10 + nth, "pa": pa, "ab": pa * 9 // 10}
    table |= {"height": 73 + 2 * traits[:, 0], "weight": 200 + 20 * traits[:, 1]}
    for name, rate in ({"h": 0.26} | SHARES | COUNTS).items():
        rates = rate * np.exp(0.1 * (traits @ rng.normal(size=3) + rng.normal(size=rows // 7)[who]))
        trials = table["ab" if name == "h" else "pa"]
        table[name] = rng.poisson(trials * rates) if name in COUNTS else rng.binomial(trials, np.minimum(rates, 0.9))
    labels = {"position": who % 9, "hand": who // 9 % 3, "team": (who + nth // 3) % 30}
    return pl.DataFrame(table).with_columns(pl.format("x{}", pl.Series(x)).alias(name) for name, x in labels.items())


def contest(table, options):
    def separately():
        for text in STATS.values():
            y, word, n = text.split()
            counted = {"successes": y, "trials": n} if word == "of" else {"count": y, "exposure": n}
            assert len(tt.project(table, **options, **counted).table)

    return Contest(lambda: tt.project(table, **options, stats=STATS).table, {"one at a time": separately})


@job(SIZES)
def thirteen(rows, folder, scratch):
    """project on 13 statistics of player-seasons, against 13 separate projections"""
    return contest(seasons(rows, folder), ROLES)


@job(SIZES)
def with_terms(rows, folder, scratch):
    """The same with body, position and team"""
    return contest(seasons(rows, folder), ROLES | TERMS)


@job(SIZES, target=None)
def simulate(rows, folder, scratch):
    """1,000 draws of the last season's whole lines, with unknown playing time"""
    table = seasons(rows, folder)
    p = tt.project(table, **ROLES, stats=STATS, playing_time="pa")
    return Contest(lambda: p.simulate(p.current.select("id")[:500]))


@job({"small": 300, "usual": 3_000, "ten times": 30_000}, target=None)
def one_table(rows, folder, scratch):
    """regress on 13 statistics of one table, each informing the others"""
    table = seasons(7 * rows, None).filter(pl.int_range(pl.len()) % 7 == 0)
    return Contest(lambda: tt.regress(table, entity="id", stats=STATS).table)
