from itertools import permutations

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from backtest.leagues import COUNTED, games
from truetalent.evaluate.split_half import moments_from_totals
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES

THREES = COUNTED["binomial"]


@pytest.mark.parametrize(
    "luck, periods, trials, halves",
    [
        ("binomial", 1, 400, "totals"),
        ("poisson", 1, 400, "totals"),
        ("binomial", 200, 1, "attempts"),
        ("binomial", 20, 20, "rows"),
        ("poisson", 20, 20, "rows"),
        ("normal", 20, 20, "rows"),
    ],
)
def test_measured_follows_the_true_curve(luck, periods, trials, halves):
    options = {"luck_sd": 0.5} if luck == "normal" else {}
    league = tt.simulate(1000, trials, 0.3, 0.05, luck=luck, periods=periods, trials_sd=(trials > 1) * 5, **options)
    found = tt.stability(league.table, entity="entity", **COUNTED[luck], sizes=[20, 50, 100])
    n = found.table["trials"].to_numpy()
    assert found.halves == halves
    assert found.table["measured"].to_numpy() == approx(n / (n + league.ballast), abs=0.04)
    assert found.table["implied"].to_numpy() == approx(n / (n + league.ballast), abs=0.04)
    assert found.stabilization_point == approx(found.ballast * 7 / 3)
    assert any("cannot" in note for note in found.notes) == (halves == "totals")


def test_dealing_averages_every_deal():
    deals = np.array(list(permutations([1, 1, 1, 0, 0, 0, 0])))
    a, b = deals[:, :3].mean(axis=1), deals[:, 3:6].mean(axis=1)
    found = moments_from_totals(CONJUGATE_FAMILIES["binomial"], np.array([3.0]), np.array([7.0]), 3)
    assert np.ravel([found.a, found.aa, found.ab]) == approx([a.mean(), a @ a / len(a), a @ b / len(a)])


def test_in_order_of_time_it_is_the_plain_correlation():
    table = tt.simulate(50, 100, periods=2).table
    first, second = table["successes"].to_numpy().reshape(2, -1)
    found = tt.stability(table.reverse(), entity="entity", time="period", **THREES).table
    assert found.select("trials", "entities", "measured").row(0) == approx((100, 50, np.corrcoef(first, second)[0, 1]))


def test_luck_shared_within_a_row_is_not_talent():
    table = tt.simulate(4000, 20, talent_sd=0.15).table.with_columns(entity=pl.col("entity") % 400)
    by_row = tt.stability(table, entity="entity", **THREES, sizes=[100]).table.row(0, named=True)
    assert by_row["low"] < 0 < by_row["high"]


def test_intervals_cover():
    leagues = [tt.simulate(60, 20, talent_sd=0.06, periods=6, seed=seed) for seed in range(80)]
    found = pl.concat(tt.stability(one.table, entity="entity", **THREES, sizes=[40]).table for one in leagues)
    truth = 40 / (40 + leagues[0].ballast)
    assert 0.88 < ((found["low"] < truth) & (truth < found["high"])).mean() <= 1


def test_seasons_minimum_and_frames():
    table = games()
    found = tt.stability(
        table.to_pandas(), entity="entity", season="season", **THREES, min_trials=100, sizes=[30, 9000]
    )
    totals = table.group_by("entity", "season").agg(pl.col("trials").sum())
    assert found.entities == (totals["trials"] >= 100).sum() and found.table.shape == (1, 6)
    assert "Left out" in found.notes[0] and "9000" in " ".join(found.notes)
    middle, low, high = found.curve(np.array([found.ballast]))
    assert low < middle == approx(0.5) and middle < high


@pytest.mark.parametrize(
    "table, options, words",
    [
        (tt.simulate(luck="normal", luck_sd=1).table, COUNTED["normal"], "one row cannot be cut"),
        (tt.simulate(4).table, THREES, "at least 5"),
        (tt.simulate(20, 1).table, THREES, "At no size"),
        (tt.simulate(20).table.with_columns(successes=0), THREES, "At no size"),
        (tt.simulate(20).table, THREES | {"sizes": [0]}, "above 0"),
        (tt.simulate(20).table, THREES | {"sizes": [2.5]}, "whole"),
    ],
)
def test_refusals(table, options, words):
    with pytest.raises(tt.Error, match=words):
        tt.stability(table, **options)


def test_whole_sizes_come_back_whole():
    table = tt.simulate(80, trials=130).table
    found = tt.stability(table, successes="successes", trials="trials", sizes=[3, 7, 49])
    assert found.table["trials"].to_list() == [3, 7, 49]
