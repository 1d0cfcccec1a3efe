"""A made-up league whose talents are known, and go together."""

from functools import cache

import numpy as np
import polars as pl
from scipy import special

import truetalent as tt

STATS = {"avg": "h of ab", "hr": "hr of pa", "bb": "bb of pa", "sb": "sb per pa", "speed": "speed weighted by pa"}
ROLES = {"entity": "id", "time": "year", "age": "age"}
OPTIONS = ROLES | {"stats": STATS, "derived": {"power": "hr / avg"}, "adjust": "team", "label": "name"}


@cache
def seasons(players=500, years=8, seed=0):
    """Careers of four seasons. Speed is measured well and says much of steals; a home run is a hit, and no walk."""
    rng = np.random.default_rng(seed)
    who, nth = np.divmod(np.arange(4 * players), 4)
    year, team = (
        2001 + rng.integers(-3, years, players)[who] + nth,
        (who + nth // 2 * rng.integers(0, 2, players)[who]) % 14,
    )
    power, eye, speed, legs, contact = rng.normal(size=(5, players))[:, who]
    hr = special.expit(-3.4 + 0.4 * power + rng.normal(0, 0.1, 14)[team])
    bb, other = special.expit(-2.4 + 0.2 * power + 0.2 * eye), 0.21 + 0.015 * contact
    sb, pa = np.exp(-5 + 0.6 * speed + 0.15 * legs), (2 + 650 * rng.random(len(who)) ** 2).astype(int)
    hrs, bbs, others, _ = rng.multinomial(pa, np.column_stack([hr, bb, other, 1 - hr - bb - other])).T
    table = {"id": who, "name": [f"Player {i}" for i in who], "year": year, "age": 22 + who % 9 + nth, "pa": pa}
    table |= {"team": [f"T{i}" for i in team], "ab": pa - bbs, "h": hrs + others, "hr": hrs, "bb": bbs}
    table |= {"sb": rng.poisson(sb * pa), "speed": 27 + speed + rng.normal(0, 4 / np.sqrt(pa))}
    truth = {"true_hr": hr, "true_bb": bb, "true_sb": sb, "true_avg": (hr + other) / (1 - bb), "true_speed": 27 + speed}
    return pl.DataFrame(table | truth).filter(pl.col("year").is_between(2001, 2000 + years))


def before(year=2008):
    return seasons().filter(pl.col("year") < year)


def coming(year=2008):
    return seasons().filter(year=year)


@cache
def projected():
    return tt.project(before(), **OPTIONS, playing_time="pa")
