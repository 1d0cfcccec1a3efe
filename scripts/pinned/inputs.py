"""Made-up tables. NumPy draws them, so that they stay the same when `tt.simulate` changes."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

LUCKS = {
    "binomial": {"successes": "made", "trials": "tried"},
    "poisson": {"count": "goals", "exposure": "hours"},
    "normal": {"value": "rating", "weight": "hours"},
    "se": {"value": "rating", "se": "error"},
}


def names(prefix, codes):
    return [f"{prefix}{code}" for code in codes]


def records(rng, skill, busy):
    """Each kind of record, for rows of the given talent (on the link's scale) and usual number of trials."""
    tried, hours = 1 + rng.poisson(busy), busy / 10 * rng.uniform(0.6, 1.4, len(skill))
    made, error = rng.binomial(tried, expit(skill - 0.6)), 3 / np.sqrt(hours)
    columns = {"made": made, "tried": tried, "missed": tried - made, "share": made / tried, "hours": hours}
    goals = rng.poisson(2 * hours * np.exp(skill))
    return columns | {"goals": goals, "rating": rng.normal(10 + 5 * skill, error), "error": error}


@cache
def league(players=60, rows=4, spread=0.25, trend=0.0, streaks=0.0, seed=1):
    """Several rows for each player, of unequal length. `trend` ties talent to playing time."""
    rng = np.random.default_rng(seed)
    player, busy = np.repeat(np.arange(players), rows), rng.lognormal(3.3, 0.9, players)
    zone = rng.normal(0, spread / 2, 6)[np.arange(players) % 6]
    skill = rng.normal(0, spread, players) + zone + trend * (np.log(busy) - 3.3)
    labels = {"player": names("P", player), "zone": names("Z", player % 6), "side": names("S", player % 2)}
    terms = {"height": (190 + 20 * skill + rng.normal(0, 8, players))[player], "guess": 0.3 + player % 6 / 50}
    form = skill[player] + rng.normal(0, streaks, len(player))
    return pl.DataFrame(labels | terms | records(rng, form, busy[player]))


def newcomers():
    """Later records of three players who are in `league()`, and two who are not."""
    later = league(5, 1, seed=9).with_columns(player=pl.Series(["P0", "P1", "P2", "New", "Newer"]))
    return later.with_columns(zone=pl.Series(["Z0", "Z1", "Z2", "Z3", "Z4"]))


@cache
def seasons(players=120, seed=2):
    """Season lines of careers that start at different times, with ageing and a moving league."""
    rng = np.random.default_rng(seed)
    player, nth = np.divmod(np.arange(players * 6), 6)
    year, age = 2010 + player % 9 + nth, 21 + player % 11 + nth
    walk = rng.normal(0, 0.08, (players, 6)).cumsum(axis=1).ravel()
    skill = rng.normal(0, 0.25, players)[player] + walk - 0.005 * (age - 27) ** 2 + 0.02 * (year - 2015)
    labels = {"player": names("P", player), "year": year, "age": age, "role": names("R", player % 3)}
    table = pl.DataFrame(labels | records(rng, skill, rng.uniform(60, 400, len(player))))
    return table.filter(rng.random(len(player)) > 0.06, pl.col("year") <= 2020)


@cache
def games(players=30, nights=20, years=3, seed=3):
    """Game logs, with opponents, venues and form that drifts."""
    rng = np.random.default_rng(seed)
    night, player = np.divmod(np.arange(players * nights * years), players)
    season, opponent, home = night // nights, rng.integers(8, size=len(night)), rng.integers(2, size=len(night))
    form = rng.normal(0, 0.04, (nights * years, players)).cumsum(axis=0).ravel()
    skill = rng.normal(0, 0.3, players)[player] + form + rng.normal(0, 0.15, 8)[opponent] + 0.1 * home
    day = 365 * season + 150 // nights * (night % nights)
    labels = {"player": names("P", player), "role": names("R", player % 3), "opponent": names("T", opponent)}
    times = {"season": 2021 + season, "day": day, "week": 1 + night % nights, "age": 21 + player % 12 + season}
    conditions = {"home": home, "minutes": rng.normal(25 + player % 7, 4).round(1)}
    table = pl.DataFrame(labels | times | conditions | records(rng, skill, 6.0 + player % 9))
    table = table.with_columns(date=pl.lit(dt.date(2020, 11, 1)) + pl.duration(days="day"))
    return table.filter(rng.random(len(night)) > 0.1, (player % 10 != 9) | (season > 0))


@cache
def rows(count=240, seed=4):
    """Independent rows, with an outcome of every kind."""
    rng = np.random.default_rng(seed)
    x, z, age = rng.uniform(-2, 2, count), rng.normal(size=count), rng.integers(19, 38, count)
    role, n, line = np.arange(count) % 3, rng.integers(5, 30, count), 0.5 + 0.4 * x
    mean, chance, present = np.exp(line), expit(line - 0.7), rng.random(count) > 0.3
    y = rng.normal(line + 0.3 * z + 0.3 * role, 0.6)
    inputs = {"x": x, "z": z, "age": age, "role": names("R", role), "n": n, "w": rng.integers(1, 4, count)}
    outcomes = {
        "y": y,
        "heavy": line + 0.5 * rng.standard_t(4, count),
        "amount": rng.gamma(4, mean / 4),
        "claims": rng.gamma(2.0 * rng.poisson(mean), 0.5),
        "won": rng.binomial(1, chance),
        "made": rng.binomial(n, rng.beta(15 * chance, 15 * (1 - chance))),
        "share": rng.beta(15 * chance, 15 * (1 - chance)),
        "goals": rng.poisson(mean),
        "against": rng.poisson(1.1, count),
        "spiky": rng.negative_binomial(3, 3 / (3 + 2 * mean)),
        "sparse": present * rng.poisson(2 * mean),
        "spent": present * rng.gamma(4, mean / 4),
        "grade": 1 + np.digitize(x + rng.logistic(size=count), [-1, 0.3, 1.5]),
        "twin": np.where(present, rng.normal(0, 0.7, count), rng.normal(4, 1, count)),
        "capped": np.clip(y, 0, 1.8),
        "curve": rng.normal(5 + 0.5 * np.minimum(age - 26.4, 0) - 0.2 * np.maximum(age - 26.4, 0), 0.6),
        "decay": rng.normal(1 + 2 * np.exp(-0.9 * (x + 2)), 0.1),
        "wave": rng.normal(np.sin(4 * x + 0.5), 0.6),
        "plateau": rng.binomial(n, 0.15 + 0.65 * expit(3 * x)),
    }
    return pl.DataFrame(inputs | outcomes)


def new_rows():
    """Rows like those of `rows()`. The fifth is beyond the fitted range, and the sixth has blanks."""
    table = rows(6, 5)
    return table.with_columns(x=pl.Series([-1.5, 0, 0.3, 1.2, 2.4, None]), age=pl.Series([20, 25, 27, 33, 41, None]))


@cache
def panel(players=24, each=8, opponents=8, seed=6):
    """Rows in groups: players in clubs, crossed with opponents, through time."""
    rng = np.random.default_rng(seed)
    player, nth = np.divmod(np.arange(players * each), each)
    count, club = len(player), player % 6
    opponent, x, z = rng.integers(opponents, size=count), rng.normal(size=count), rng.normal(size=count)
    skill, slope, tilt = rng.normal(0, [[0.6], [0.3], [0.3]], (3, players))
    skill = skill + rng.normal(0, 0.5, 6)[club[::each]]
    line = skill[player] + (0.3 + slope + 0.2 * skill)[player] * x + rng.normal(0, 0.4, opponents)[opponent]
    form = rng.normal(0, 0.7, (players, each))
    for step in range(1, each):
        form[:, step] = 0.75 * form[:, step - 1] + 0.66 * form[:, step]
    age, n = rng.uniform(20, 36, count), rng.integers(4, 20, count)
    since_peak = age - rng.normal(27, 2, players)[player]
    labels = {"player": names("P", player), "club": names("C", club), "opponent": names("T", opponent)}
    inputs = {"role": names("R", player % 2), "t": nth, "day": 3 * nth + rng.integers(3, size=count), "half": nth % 2}
    inputs |= {"x": x, "z": z, "age": age, "n": n, "w": rng.integers(1, 3, count)}
    outcomes = {
        "y": rng.normal(line + tilt[player] * z, 0.5),
        "made": rng.binomial(n, expit(line)),
        "won": rng.binomial(1, expit(1.5 * line)),
        "goals": rng.poisson(np.exp(0.5 + 0.7 * line)),
        "amount": rng.gamma(5, np.exp(0.5 * line) / 5),
        "grade": 1 + np.digitize(line + rng.logistic(size=count), [-1, 0.8]),
        "streaky": rng.normal(skill[player] + form.ravel(), 0.4),
        "hot": rng.binomial(n, expit(skill[player] + form.ravel())),
        "curve": rng.normal(10 + skill[player] + np.minimum(0.5 * since_peak, -0.4 * since_peak), 0.5),
        "noise": rng.normal(size=count),
    }
    table = pl.DataFrame(labels | inputs | outcomes)
    table = table.with_columns(noise=pl.col("noise") - 0.8 * pl.col("noise").mean().over("player"))
    return table.with_columns(date=pl.lit(dt.date(2024, 1, 1)) + pl.duration(days="day"))


def next_panel():
    """Fitted levels at an old and a later time, a new opponent, and a new player."""
    table = panel().gather_every(17).head(5).with_columns(t=pl.Series([0, 9, 12, 9, 9]))
    table = table.with_columns(day=pl.Series([4, 30, 36, 30, 30]), player=pl.Series(["P0", "P2", "P2", "P6", "New"]))
    table = table.with_columns(opponent=pl.Series(["T0", "T1", "T2", "Unmet", "T3"]), role=pl.lit("R0"))
    table = table.with_columns(club=pl.Series(["C0", "C2", "C2", "C0", "C1"]))
    return table.with_columns(date=pl.lit(dt.date(2024, 1, 1)) + pl.duration(days="day"))


@cache
def matches(teams=8, years=5, seed=7):
    rng = np.random.default_rng(seed)
    home, away = (np.tile(side, years) for side in np.nonzero(1 - np.eye(teams)))
    year = np.repeat(np.arange(years), teams * (teams - 1))
    attack = rng.normal(0, 0.3, teams) + rng.normal(0, 0.2, (years, teams)).cumsum(axis=0)
    guard = rng.normal(0, 0.25, teams)
    scored = rng.poisson(np.exp([0.35 + attack[year, home] - guard[away], 0.1 + attack[year, away] - guard[home]]))
    margin = rng.normal(0.4 + 3 * (attack[year, home] - attack[year, away]), 1.2)
    sides = {"home": names("T", home), "away": names("T", away), "year": 2015 + year}
    return pl.DataFrame(sides | {"hg": scored[0], "ag": scored[1], "margin": margin})


def fixtures():
    return matches().head(4).with_columns(away=pl.Series(["T1", "T2", "T3", "Up"]), year=pl.Series([2019, 2020] * 2))
