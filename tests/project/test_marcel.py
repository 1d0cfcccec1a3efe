import datetime as dt

import polars as pl
import pytest

import truetalent as tt

LINES = pl.DataFrame(
    {
        "player": ["a", "a", "a", "a", "b", "b", "b", "c"],
        "year": [2000, 2001, 2002, 2003, 2001, 2002, 2003, 2000],
        "age": [22, 23, 24, 25, 31, 32, 33, 30],
        "hr": [50, 20, 30, 25, 10, 10, 5, 9],
        "pa": [500, 600, 700, 500, 400, 300, 500, 100],
    }
)
OPTIONS = {"entity": "player", "successes": "hr", "trials": "pa", "age": "age", "method": "marcel"}


def by_hand(y, n, factor):
    league = [0.03, 0.04, 0.03]
    trials = 5 * n[0] + 4 * n[1] + 3 * n[2]
    faced = (5 * n[0] * league[0] + 4 * n[1] * league[1] + 3 * n[2] * league[2]) / trials
    rate = (5 * y[0] + 4 * y[1] + 3 * y[2] + 1200 * faced) / (trials + 1200)
    return rate / faced * (5 * league[0] + 4 * league[1] + 3 * league[2]) / 12 * factor


@pytest.mark.parametrize("power", [1, -1])
def test_the_recipe(power):
    p = tt.project(LINES, **OPTIONS, time="year", lower_is_better=power < 0)
    assert p["a"].mean == pytest.approx(by_hand([25, 30, 20], [500, 700, 600], 1.018**power))
    assert p["b"].mean == pytest.approx(by_hand([5, 10, 10], [500, 300, 400], 0.985**power))
    assert p["c"].mean == pytest.approx(0.4 / 12 * 0.985**power)
    a = p.table.row(by_predicate=pl.col("player") == "a", named=True)
    assert (a["reliability"], a["playing_time"]) == pytest.approx((7100 / 8300, 520))
    assert p.table["talent"].is_sorted(descending=power > 0)


def test_game_logs_agree_with_their_season_lines():
    halves = [
        LINES.with_columns(date=pl.date("year", month, 1), hr=share, pa=pl.col("pa") // 2)
        for month, share in ((4, pl.col("hr") // 2), (9, pl.col("hr") - pl.col("hr") // 2))
    ]
    games = tt.project(pl.concat(halves), **OPTIONS, time="date", season="year", at=dt.date(2004, 4, 1))
    assert games.table["talent"].to_list() == pytest.approx(tt.project(LINES, **OPTIONS, time="year").table["talent"])


def test_the_first_season_has_no_estimate():
    history = tt.project(LINES, **OPTIONS, time="year").history
    assert history["talent"].is_null().equals(history["year"] == 2000)


def test_ageing_helps_the_young_whatever_the_sign_of_a_value():
    lines = LINES.with_columns(hr=-pl.col("hr") / 10)
    options = {"entity": "player", "time": "year", "value": "hr", "weight": "pa", "method": "marcel"}
    assert tt.project(lines, **options, age="age")["a"].mean > tt.project(lines, **options)["a"].mean


@pytest.mark.parametrize(
    ("options", "message"),
    [({"time": "date"}, "Give `season`"), ({"time": "date", "season": "year > 0"}, "needs a finished season")],
)
def test_refusals(options, message):
    with pytest.raises(tt.Error, match=message):
        tt.project(LINES.with_columns(date=pl.date("year", 1, 1)), **OPTIONS, **options)
