import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import truetalent as tt
from project.leagues import COUNTED, GAMES, LINES, game_logs, season_lines

RATES = COUNTED["binomial"]
SMALL = season_lines(players=12, years=4)
LOGS = game_logs(players=16, seasons=2, games=10)
y, n, year = pl.col("y"), pl.col("n"), pl.col("year")

ODD = {
    "nothing ever happened": SMALL.with_columns(y=0),
    "nothing ever failed": SMALL.with_columns(y=n),
    "no spread": SMALL.with_columns(y=30, n=100),
    "all or nothing": SMALL.with_columns(y=n * (pl.col("player") % 2)),
    "one entity": SMALL.filter(player=SMALL["player"].mode().min()),
    "two rows": SMALL.head(2).with_columns(player=1, year=pl.Series([2001, 2002])),
    "nobody returns": SMALL.with_columns(player=pl.int_range(pl.len())),
    "huge counts": SMALL.with_columns(y=y * 10**7, n=n * 10**7),
    "single trials": SMALL.with_columns(y=y % 2, n=1),
    "empty seasons": SMALL.with_columns(y=y * (year != 2002), n=n * (year != 2002)),
    "a long gap": SMALL.with_columns(year=year + 5000 * (year > 2002)),
    "fractional times": SMALL.with_columns(year=(year - 2003) / 1000),
    "one age": SMALL.with_columns(age=25),
    "small integers": SMALL.with_columns(y=(y // 2).cast(pl.UInt8), n=(n // 2).cast(pl.UInt8)),
}


WAYS = [("binomial", "decay"), ("poisson", "drift"), ("normal", "decay"), ("binomial", "marcel")]
CASES = [(name, *way) for name in ODD for way in WAYS if (name, way[1]) != ("fractional times", "marcel")]


@pytest.mark.parametrize(("name", "luck", "method"), CASES)
def test_odd_tables_get_estimates_with_width(name, luck, method):
    p = tt.project(ODD[name], **LINES, **COUNTED[luck], age="age", method=method)
    talent, low, high, reliability = p.table.select("talent", "low", "high", "reliability").to_numpy().T
    assert np.isfinite([talent, low, high]).all()
    assert (low < high).all()
    assert ((reliability >= 0) & (reliability <= 1)).all()
    if name == "no spread" and method != "marcel":
        assert talent == pytest.approx(30 if luck == "normal" else 0.3, rel=0.005)
    if name == "nothing ever happened":
        assert high.max() < 0.01


@pytest.mark.parametrize(
    "counted",
    [
        {"successes": "y", "failures": "n - y"},
        {"rate": "y / n", "trials": "n"},
        {"rate": "100 * y / n", "trials": "n"},
    ],
)
def test_ways_to_say_the_same_thing(counted):
    p, q = tt.project(SMALL, **LINES, **counted), tt.project(SMALL, **LINES, **RATES)
    assert_frame_equal(p.table, q.table)
    assert_frame_equal(p.predict(SMALL), q.predict(SMALL))


def test_row_order_changes_nothing():
    order = np.random.default_rng(0).permutation(LOGS.height)
    p, q = (tt.project(rows, **GAMES, **RATES) for rows in (LOGS, LOGS[order]))
    assert_frame_equal(p.table, q.table)
    assert_frame_equal(p.history[order], q.history)


def test_units_change_nothing():
    lines = season_lines("normal", players=20, years=5)
    p, q = (tt.project(lines, **LINES, value=value, weight="n", age="age") for value in ("y", "1e6*y + 3e7"))
    assert q.table["high"].to_numpy() == pytest.approx(1e6 * p.table["high"].to_numpy() + 3e7, rel=1e-3)


def test_known_standard_errors_and_ties():
    lines = season_lines("normal", players=40, years=5)
    p = tt.project(lines, **LINES, value="y", se="20 / sqrt(n)")
    assert p.params["noise"] == 1
    assert p.predict(lines.head(1))["outcome_high"][0] > p.predict(lines.head(1))["high"][0]
    tied = tt.project(SMALL, **LINES, successes="y + 1/2 * (n > 0)", trials="n")
    assert tied.league == pytest.approx(tt.project(SMALL, **LINES, **RATES).league, abs=0.005)


def test_several_entity_columns_and_pandas():
    frame = SMALL.with_columns(side=pl.lit("007")).to_pandas()
    p = tt.project(frame, entity=["player", "side"], time="year", **RATES)
    assert type(p.table) is type(p.history) is type(frame)
    first = p.table.iloc[0]
    talent = p[first["player"], "007"]
    assert (talent.mean, *talent.interval()) == pytest.approx(first[["talent", "low", "high"]].to_list())
    assert p.predict({"player": [str(first["player"])], "side": ["007"]})["talent"][0] == pytest.approx(talent.mean)


def test_history_keeps_a_row_for_each_that_was_left_out():
    blank = SMALL.with_columns(age=pl.when(pl.int_range(pl.len()) % 7 > 0).then("age"))
    old, new = blank.filter(year < 2004), blank.filter(year=2004)
    p = tt.project(old, **LINES, **RATES, age="age").update(new)
    assert p.history["player"].equals(blank["player"])
    assert p.history["talent"].is_null().equals(blank["age"].is_null())
    assert "blank in age" in p.notes[0]


def test_a_fixed_centre_and_ballast_give_the_plain_formula():
    p = tt.project(SMALL.filter(year=2001), **LINES, **RATES, toward=0.3, ballast=200, half_life=np.inf)
    both = p.table.join(SMALL.filter(year=2001), on="player")
    assert both["talent"].to_list() == pytest.approx((both["y"] + 60) / (both["n"] + 200), abs=1e-4)


def test_predictions_and_odds():
    p = tt.project(LOGS, **GAMES, **RATES)
    tonight = pl.DataFrame(
        {
            "player": ["p1", "p1", "rookie", "p1", "p1", "p1", "p1", None],
            "opponent": ["team 0", "team 7", "unheard of", "team 0", "team 0", "team 0", None, "team 0"],
            "home": 1,
            "n": [10.0, 10, 10, 11, 10.5, 0, 10, 10],
            "line": 4,
        }
    )
    found, odds = p.predict(tonight), p.odds(tonight, line="line", expected=False)
    assert found["talent"][0] == found["talent"][1] == pytest.approx(p["p1"].mean)
    assert found["mean"][0] == pytest.approx(10 * found["rate"][0])
    assert found["rate"][0] < found["rate"][1]
    assert found["high"][2] - found["low"][2] > found["high"][0] - found["low"][0]
    assert odds.drop("player").head(6).sum_horizontal().to_list() == pytest.approx([1] * 6)
    assert odds["over"][4] == pytest.approx((odds["over"][0] + odds["over"][3]) / 2)
    assert odds["under"][5] == 1
    assert odds["over"].tail(2).is_null().all()
    assert found["mean"].tail(2).is_null().all()
    assert p.predict(tonight.drop("n"))["mean"].equals(found["rate"], check_names=False)
    assert p.odds(tonight.drop("n"), line=2.5)["over"][0] > 0
    with pytest.raises(tt.Error, match="no column 'opponent'"):
        p.predict(tonight.drop("opponent"))
    with pytest.raises(tt.Error, match="Row 1.*n is -1"):
        p.predict(tonight.with_columns(n=-1))
    with pytest.raises(tt.Error, match="Did you mean 'p1'"):
        p["pp1"]


def test_a_projection_behaves_as_python_expects():
    p = tt.project(LOGS, **GAMES, **RATES)
    assert ("p1" in p, ["p1"] in p, "nobody" in p, None in p) == (True, True, False, False)
    assert pickle.loads(pickle.dumps(p)).table.equals(p.table)
    bigs = tt.project(LOGS, **GAMES, **RATES, params=p.params, where="role == 'big'")
    assert bigs.params["ballast"] == p.params["ballast"]


def test_a_career_ends_at_the_table():
    p = tt.project(LOGS, **GAMES, **RATES, at="2021-02-01")
    career = p.career("p2")
    assert career["time"][-1] == p.at == dt.date(2021, 2, 1)
    assert career["talent"][-1] == pytest.approx(p["p2"].mean)
    assert career["trials"].sum() == p.table.filter(player="p2")["trials"].item()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "marcell"}, "Did you mean 'marcel'"),
        ({"at": 2001}, "No row before"),
        ({"at": "2004-01-01"}, "times are numbers"),
        ({"where": "year == 2001"}, "Use `regress`"),
        ({"ballast": -1}, "above 0"),
        ({"half_life": "long"}, "must be a number"),
        ({"params": {"balast": 5}}, "Did you mean 'ballast'"),
        ({"method": "drift", "ballast": 5}, "has no ballast"),
        ({"params": 5}, "dict"),
        ({"toward": 36}, "Give a rate"),
        ({"adjust": "y"}, "no condition"),
        ({"entity": ["player", "year"]}, "both the time"),
        ({"entity": []}, "needs `entity`"),
        ({"time": ["year"]}, "as text"),
        ({"trials": "y", "successes": "n"}, "Row 1 .*cannot exceed"),
        ({"season": "year == 2002"}, "goes back"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tt.Error, match=message):
        tt.project(SMALL, **(LINES | RATES | options))
