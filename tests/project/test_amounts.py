"""Values that are never negative move in proportion."""

import numpy as np
import polars as pl
import pytest

import truetalent as tt

LOSSES = {"entity": "class", "time": "year", "value": "ratio", "weight": "payroll"}
TRUTH = np.geomspace(0.02, 5, 60)


def losses(shape=30):
    """Classes that differ 250-fold. Every loss is halved from 2015, and doubled in a storm."""
    rng, (entity, year) = np.random.default_rng(0), np.divmod(np.arange(60 * 7), 7)
    storm = rng.integers(0, 2, len(year))
    mean = TRUTH[entity] * np.where(year >= 5, 0.5, 1)
    ratio = rng.gamma(shape, mean / shape)
    columns = {"class": entity, "year": 2010 + year, "ratio": ratio, "stormy": ratio * 2**storm, "storm": storm}
    return pl.DataFrame(columns).with_columns(payroll=100, error=mean / shape**0.5)


@pytest.mark.parametrize("options", [{}, {"method": "drift"}, {"weight": None, "se": "error"}])
def test_small_and_large_amounts_fall_with_the_league_alike(options):
    table = tt.project(losses(), **LOSSES | options).table.sort("class")
    ratios = table["talent"].to_numpy() / (TRUTH / 2)
    assert ratios.min() > 0.6 and ratios.max() < 1.6
    assert ratios[:15].mean() == pytest.approx(ratios[-15:].mean(), rel=0.15)
    assert (table["low"] > 0).all() and table["talent"].is_between(table["low"], table["high"]).all()


def test_a_condition_multiplies_an_amount():
    p = tt.project(losses(), **LOSSES | {"value": "stormy"}, adjust="storm")
    calm, storm = p.predict({"class": [0, 59, 0, 59], "storm": [0, 0, 1, 1]})["rate"].to_numpy().reshape(2, 2)
    assert storm / calm == pytest.approx([2, 2], rel=0.1)
    assert p.explain(0)["talent"][-1] == pytest.approx(p[0].mean)


def test_amounts_with_zeros_keep_their_numbers_in_other_units_and_when_saved_and_updated(tmp_path):
    rows = losses(2).with_columns(
        ratio=pl.when(pl.int_range(420) % 9 > 0, pl.col("class") > 0).then("ratio").otherwise(0)
    )
    old, new = rows.filter(pl.col("year") < 2016), rows.filter(year=2016)
    p = tt.project(old, **LOSSES)
    cents = tt.project(old, **LOSSES | {"value": "100 * ratio"})
    assert p.table["low"].min() > 0
    assert cents.table["talent"].to_numpy() == pytest.approx(100 * p.table["talent"].to_numpy(), rel=0.01)
    p.save(tmp_path / "p.json")
    updated, whole = tt.load(tmp_path / "p.json").update(new), tt.project(rows, **LOSSES, params=p.params)
    assert updated.table["high"].to_numpy() == pytest.approx(whole.table["high"].to_numpy())
    with pytest.raises(tt.DataError, match="is -1, but this projection is of amounts"):
        p.update(new.with_columns(ratio=-1.0))


def test_values_of_both_signs_move_by_addition():
    low, lower = (tt.project(losses(), **LOSSES | {"value": f"ratio - {shift}"}) for shift in (1, 2))
    assert low.table["talent"].to_numpy() == pytest.approx(lower.table["talent"].to_numpy() + 1, abs=0.01)


def test_drift_does_not_take_zeros_for_form():
    rng, (entity, year) = np.random.default_rng(0), np.divmod(np.arange(120), 6)
    rows = {"class": entity, "year": 2010 + year, "ratio": rng.binomial(1, 0.1, 120) * rng.exponential(1, 120)}
    talent = tt.project(rows, **LOSSES | {"weight": None}, method="drift").table["talent"]
    assert talent.mean() == pytest.approx(rows["ratio"].mean(), rel=0.6) and talent.max() < 1


def test_a_few_growing_entities_are_not_held_back_by_their_early_years():
    rng, (entity, year) = np.random.default_rng(0), np.divmod(np.arange(6 * 14), 14)
    cost = 2.0**entity * 1.15**year * rng.lognormal(0, 0.03, len(year))
    p = tt.project({"firm": entity, "year": 2000 + year, "cost": cost}, entity="firm", time="year", value="cost")
    assert p.table["talent"].sum() == pytest.approx(cost[year == 13].sum(), rel=0.06)


def test_rare_losses_are_as_likely_to_come_as_they_were():
    rng, (entity, year) = np.random.default_rng(0), np.divmod(np.arange(200 * 6), 6)
    claims = rng.poisson(0.08 * rng.lognormal(0, 1, 200)[entity])
    rows = pl.DataFrame({"class": entity, "year": 2010 + year, "ratio": rng.gamma(claims), "payroll": 1})
    chances = tt.project(rows, **LOSSES).odds(rows.filter(year=2010).select("class", "payroll"), line=1e-9)["over"]
    assert chances.mean() == pytest.approx(np.mean(claims > 0), rel=0.3)


def test_amounts_of_even_luck_may_be_0_again():
    rng, (entity, year) = np.random.default_rng(0), np.divmod(np.arange(60 * 6), 6)
    ratio = np.where(entity % 4, 3 * (entity % 4) + rng.normal(0, 0.5, len(year)), 0)
    p = tt.project(pl.DataFrame({"class": entity, "year": 2010 + year, "ratio": ratio, "payroll": 1}), **LOSSES)
    assert p.predict({"class": [0], "payroll": [1]})["outcome_low"][0] == 0


def test_entities_that_differ_far_more_than_they_move_still_get_a_short_memory():
    rng, (entity, year) = np.random.default_rng(0), np.divmod(np.arange(40 * 10), 10)
    logs = rng.normal(0, 1, (40, 1)) + rng.normal(0, 0.02, (40, 10)).cumsum(axis=1)
    rows = pl.DataFrame({"class": entity, "year": 2010 + year, "ratio": np.exp(logs).ravel(), "payroll": 1})
    assert tt.project(rows, **LOSSES).params["half_life"] < 0.7
