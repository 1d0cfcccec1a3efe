import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import truetalent as tt
from regress.leagues import COUNTED, METHODS, column, league, regress


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("luck", ["binomial", "poisson"])
def test_nothing_ever_happened(luck, method):
    r = regress({"y": [0] * 10, "n": [50] * 10}, luck, method=method)
    row = r.table.row(0, named=True)
    assert 0 <= row["low"] < row["talent"] < row["high"] < 0.02
    assert "no event" in r.notes[0]


def test_nothing_ever_happened_in_one_group():
    r = regress(league().with_columns(y=pl.col("y") * (pl.col("side") == "east")), toward="side")
    row = r.table.row(-1, named=True)
    assert 1e-5 < row["talent"] < row["high"] < 0.01
    assert "no event in 30 of the records" in r.notes[0]


@pytest.mark.parametrize("method", METHODS)
def test_no_detectable_spread(method):
    r = regress({"y": [30] * 8, "n": [100] * 8}, method=method)
    assert column(r, "talent") == approx(0.3, abs=1e-3 if method == "logit-normal" else 1e-5)
    assert 10 < r.ballast_interval[0] < r.ballast_interval[1] == np.inf
    assert np.all(column(r, "high") - column(r, "low") > 0.05)
    assert r.notes


@pytest.mark.parametrize("y", [[3], [3, 7]])
def test_too_few_to_learn_from(y):
    r = regress({"y": y, "n": [10] * len(y)})
    assert np.all(column(r, "high") - column(r, "low") > 0.45)
    assert "`ballast`" in r.notes[0]
    with pytest.raises(tt.Error, match="`ballast` and toward="):
        regress({"y": [3], "n": [10]}, method="tango")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("luck", COUNTED)
def test_no_trials(luck, method):
    data = league(luck).select("who", "y", "n")
    absent = pl.DataFrame({"who": [99], "y": [0], "n": [0]}, schema=data.schema)
    before, after = (regress(frame, luck, method=method).table for frame in (data, pl.concat([data, absent])))
    row = after.filter(who=99).row(0, named=True)
    assert (row["talent"], row["reliability"], row["observed"]) == (approx(row["prior"]), 0, None)
    assert after.filter(pl.col("who") < 99)["low"].to_list() == approx(before["low"].to_list(), abs=1e-7)


@pytest.mark.parametrize(
    "luck, y, n", [("binomial", 3, 0), ("binomial", 11, 10), ("binomial", -1, 5), ("poisson", 2, 0)]
)
def test_impossible_rows(luck, y, n):
    with pytest.raises(tt.Error, match="Row 2"):
        regress({"y": [1, y, 2], "n": [9, n, 9]}, luck)


def test_missing_cells():
    data = league().with_columns(truth=None)
    assert not regress(data).notes
    holed = regress(data.with_columns(y=pl.when(pl.col("who") > 0).then("y")))
    assert len(holed.table) == 59 and "3" in holed.notes[0]


@pytest.mark.parametrize("weights", [(1, 2), (500, 3000)])
def test_luck_and_talent_cannot_be_told_apart(weights):
    data = league("normal", entities=200, rows=1, trials=weights, ballast=20, seed=2)
    r = regress(data, "normal")
    assert r.ballast_interval[0] == 0 and "`se`" in r.notes[0]
    assert np.mean(column(r, "high") - column(r, "low")) > 0.5 * r.observed_sd
    for method in ("tango", "buhlmann", "james-stein"):
        with pytest.raises(tt.Error, match="cannot be told apart"):
            regress(data, "normal", method=method)


def test_values_that_never_vary():
    with pytest.raises(tt.Error, match="do not vary"):
        regress({"y": [2.0] * 5, "n": range(1, 6)}, "normal")


@pytest.mark.parametrize("method", METHODS)
def test_huge_counts(method):
    y = np.array([3e8, 3.1e8, 2.9e8, 3.05e8, 2e8], np.int32)
    r = regress({"y": y, "n": np.full(5, 1e9, np.int32)}, method=method)
    assert column(r, "talent") == approx(y / 1e9, abs=1e-6)
    assert column(r, "high") - column(r, "low") == approx(3.92 * np.sqrt(y * (1 - y / 1e9)) / 1e9, rel=2e-3)


def test_small_integer_columns_and_a_huge_ballast():
    data = league(rows=9)
    assert regress(data.cast({"y": pl.Int8, "n": pl.Int8})).table.equals(regress(data).table)
    assert column(regress(data, ballast=1e19, method="ml"), "talent") == approx(data["y"].sum() / data["n"].sum())


@pytest.mark.parametrize("method", METHODS)
def test_ties_count_as_half(method):
    teams = {"wins": [3, 7, 5, 9, 1], "ties": [1, 0, 1, 0, 0], "games": [10] * 5}
    assert tt.regress(teams, successes="wins + ties/2", trials="games", method=method).mean == approx(0.52, abs=0.02)


def test_intervals_heed_the_evidence():
    table = regress({"y": [5, 500, 30, 70, 45], "n": [10, 1000, 100, 100, 100]}).table.sort("row")
    width = table["high"] - table["low"]
    assert width[0] > 4 * width[1]


@pytest.mark.parametrize("options", [{"method": m} for m in METHODS] + [{"method": "buhlmann", "nest": "side"}])
def test_save_and_load(options, tmp_path):
    data = league().with_columns(who=pl.format("00{}ć", "who"), year=2000 + pl.col("who") % 7)
    r = regress(data, toward="year", **options)
    r.save(tmp_path / "r.json")
    r["007ć"].save(tmp_path / "t.json")
    loaded = tt.load(tmp_path / "r.json")
    assert loaded.table.equals(r.table) and loaded.predict(data[:9]).equals(r.predict(data[:9]))
    assert tt.load(tmp_path / "t.json").interval() == approx(r["007ć"].interval(), rel=1e-12)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 2, 9, 50, 4000, 10**8])), min_size=1, max_size=16),
    st.sampled_from(list(COUNTED)),
    st.sampled_from(METHODS),
)
def test_any_table_gives_an_answer_or_a_message(rows, luck, method):
    rate, n = np.transpose(rows)
    try:
        table = regress(
            {"y": rate.round(3) if luck == "normal" else np.round(rate * n), "n": n}, luck, method=method
        ).table
    except tt.Error:
        return
    assert np.isfinite(table.select("prior", "talent", "low", "high").to_numpy()).all()
    assert (table["low"] <= table["high"]).all() and table["reliability"].is_between(0, 1).all()


@pytest.mark.parametrize("method", METHODS)
def test_nothing_happened_against_a_given_centre(method):
    r = regress({"y": [0] * 10, "n": [50] * 10}, method=method, toward=0.001)
    assert np.all((column(r, "talent") > 0) & (column(r, "talent") < 0.0011))


@pytest.mark.parametrize("method", METHODS)
def test_no_spread_about_a_given_centre_leaves_some_doubt(method):
    table = regress({"y": [30] * 8, "n": [100] * 8}, method=method, toward=0.3).table
    assert (table["high"] - table["low"]).min() > 0.02


def test_a_very_skewed_talent_is_inside_its_interval():
    table = regress({"y": [0, 0, 40, 40], "n": [40] * 4}, ballast=0.001).table
    assert table["talent"].is_between(table["low"], table["high"]).all()


def test_one_tiny_record_does_not_set_the_share_of_luck():
    r = regress({"y": [1490, 610, 352, 131, 0], "n": [15_200, 8800, 4410, 1520, 3]}, "poisson")
    assert r.luck_share == approx(1 - r.table["reliability"].mean(), abs=0.05)
