"""A number in `toward` is trusted only within its fitted range, and a ratio by its own sample."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import truetalent as tt

RBI = {"entity": "e", "count": "rbi", "exposure": "pa"}


def hitters(least):
    rng = np.random.default_rng(0)
    power, pa = rng.normal(0, 0.5, 300), rng.integers(least, 600, 300)
    hr, rbi = rng.binomial(pa, expit(power - 3.5)), rng.poisson(pa * np.exp(0.5 * power - 2.2))
    return pl.DataFrame({"e": np.arange(300), "pa": pa, "ab": pa, "hr": hr, "rbi": rbi, "height": 72 + 4 * power})


ODD = pl.DataFrame([(-1, 1, 1, 1, 1, 720.0), (-2, 1, 0, 0, 0, 72.0)], hitters(1).schema, orient="row")


@pytest.mark.parametrize("least", [1, 500])
def test_a_ratio_from_one_trial_or_none_is_about_average(least, tmp_path):
    tt.regress(hitters(least), **RBI, toward="hr/ab").save(tmp_path / "r.json")
    together = tt.regress(pl.concat([hitters(least), ODD]), **RBI, toward="hr/ab")
    low, high = np.quantile(together.table["talent"], [0.2, 0.8])
    for talent in (tt.load(tmp_path / "r.json").predict(ODD)["talent"], together.table.sort("e")["talent"][:2]):
        assert talent.is_between(low, high).all()


def test_a_ratio_is_pooled_over_its_denominators_in_memory_and_by_an_engine():
    rows = hitters(20).with_columns(e=pl.col("e") // 3, ab=pl.col("ab") * (pl.col("e") % 7 > 0))
    rows = rows.with_columns(hr=pl.min_horizontal("hr", "ab"))
    totals = rows.with_columns(pl.col("hr", "ab").sum().over("e") / 3)
    found, lazy, pooled = (tt.regress(data, **RBI, toward="hr/ab").table for data in (rows, rows.lazy(), totals))
    assert_frame_equal(found, lazy)
    assert_frame_equal(found, pooled)


def test_no_term_is_carried_beyond_its_range():
    r = tt.regress(hitters(20), **RBI, toward="height")
    tallest = hitters(20)["height"].max()
    assert r.predict(ODD.with_columns(rbi=0, height=pl.Series([720.0, tallest])))["talent"].n_unique() == 1
    with_typo = tt.regress(pl.concat([hitters(20), ODD]), **RBI, toward="height")
    assert with_typo[-1].mean < 1.2 * r.table["talent"].max()
    assert with_typo.coefficients["height"] == pytest.approx(r.coefficients["height"], rel=0.05)
