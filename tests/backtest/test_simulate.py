import math

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt

LUCKS = [
    ({}, ["successes", "trials"]),
    ({"mean": 0.03, "talent_sd": 0.015}, ["successes", "trials"]),
    ({"luck": "poisson", "mean": 2.0, "talent_sd": 0.5, "exposure": 3.5}, ["count", "exposure"]),
    ({"luck": "normal", "mean": -4.0, "talent_sd": 2.0, "luck_sd": 9.0, "weight": 10}, ["value", "weight"]),
]


@pytest.mark.parametrize("shape", ["normal", "heavy", "skewed", "two-groups"])
@pytest.mark.parametrize("options, columns", LUCKS)
def test_talent_and_luck_are_as_asked(options, columns, shape):
    league = tt.simulate(40_000, shape=shape, **options)
    table = league.table
    assert table.columns == ["entity", "talent", "luck", *columns]
    assert table["talent"].mean() == approx(league.mean, abs=0.02 * league.talent_sd)
    assert table["talent"].std() == approx(league.talent_sd, rel=0.04)
    assert table["luck"].std() == approx(league.luck_sd / math.sqrt(table[columns[1]][0]), rel=0.02)
    assert league.luck_share == approx(table["luck"].var() / league.standings["observed"].var(), abs=0.02)
    np.testing.assert_allclose(
        league.standings["observed"], league.standings["talent"] + league.standings["luck"], atol=1e-12
    )


def test_shapes_differ():
    talent = {shape: tt.simulate(20_000, shape=shape).table["talent"] for shape in ("heavy", "skewed", "two-groups")}
    assert talent["heavy"].kurtosis() > 2 and talent["skewed"].skew() > 1
    assert (talent["two-groups"] > 0.38).mean() == approx(0.25, abs=0.02)


def test_the_top_is_lucky_and_falls_back_to_its_talent():
    top = tt.simulate(20_000).top
    assert top["lucky"] > 0.95 and top["fell"] > 0.85
    assert top["again"] == approx(top["talent"], abs=0.003) and top["observed"] > top["talent"] + 0.04


def test_regress_finds_the_true_ballast():
    league = tt.simulate(20_000, trials_sd=80)
    assert (league.table["trials"].mean(), league.table["trials"].std()) == approx((150, 80), rel=0.04)
    assert tt.regress(league.table, successes="successes", trials="trials").ballast == approx(league.ballast, rel=0.08)


def test_drift_keeps_the_spread():
    league = tt.simulate(10_000, periods=8, drift=0.01)
    talent = league.table["talent"].to_numpy().reshape(8, -1)
    assert np.diff(talent, axis=0).std() == approx(0.01, rel=0.02)
    assert talent[-1].std() == approx(0.025, rel=0.03)
    assert np.corrcoef(talent[0], talent[7])[0, 1] == approx(0.5 ** (7 / league.half_life), abs=0.02)


def test_seeds_and_edges():
    assert tt.simulate(seed=3).table.equals(tt.simulate(seed=3).table)
    assert not tt.simulate(seed=3).table.equals(tt.simulate(seed=4).table)
    assert tt.simulate(talent_sd=0).ballast == math.inf
    assert tt.simulate(1).top["entities"] == 1
    assert tt.simulate(2, [5, 10**9], periods=2).table.filter(pl.col("period") == 2)["trials"].to_list() == [5, 10**9]


@pytest.mark.parametrize(
    "options, words",
    [
        ({"entities": 0}, "whole number"),
        ({"entities": 10**9}, "limit"),
        ({"mean": 36}, "0.36"),
        ({"talent_sd": 2.5}, "0.025"),
        ({"talent_sd": math.nan}, "finite"),
        ({"trials": 1.5}, "whole"),
        ({"trials": [1, 2]}, "one for each"),
        ({"trials": 5, "weight": 5}, "once"),
        ({"luck": "normal"}, "luck_sd"),
        ({"luck_sd": 1}, "own sd"),
        ({"luck": "poison"}, "poisson"),
        ({"shape": "skew"}, "skewed"),
        ({"drift": 0.1}, "smaller drift"),
        ({"seed": -1}, "seed"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(tt.Error, match=words):
        tt.simulate(**options)
