"""Small tables, as the bytes of a file."""

import itertools

import numpy as np
import polars as pl

MARKUP = "<img src=x onerror=alert(1)>"


def seasons():
    """Thirty players over three seasons, one with a name that is markup."""
    rng = np.random.default_rng(1)
    names = [MARKUP, "Ødegaard", *(f"Player {chr(65 + i % 26)}{i // 26}" for i in range(28))]
    who, year = np.repeat(np.arange(30), 3), np.tile([2022, 2023, 2024], 30)
    age, tried = rng.integers(20, 33, 30)[who] + year - 2022, rng.integers(80, 400, 90)
    made = rng.binomial(tried, rng.beta(30, 55, 30)[who] - 0.01 * np.abs(age - 27))
    columns = {"player": [names[i] for i in who], "year": year, "age": age, "made": made, "tried": tried}
    return pl.DataFrame(columns).write_csv().encode()


def matches():
    rng = np.random.default_rng(2)
    teams = dict(zip(["Ajax", "Brann", "Celtic", "Derby", "Elche", "Fulham"], np.linspace(-0.5, 0.5, 6), strict=True))
    rows = [
        (
            f"2024-{1 + i // 28:02}-{1 + i % 28:02}",
            a,
            b,
            *rng.poisson(np.exp([0.4 + teams[a], 0.1 + teams[b]])).tolist(),
        )
        for i, (a, b) in enumerate(rng.permutation(2 * list(itertools.permutations(teams, 2))).tolist())
    ]
    return pl.DataFrame(rows, ["date", "home", "away", "home_goals", "away_goals"], orient="row").write_csv().encode()
