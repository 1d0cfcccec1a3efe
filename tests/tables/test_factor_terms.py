"""factor(x) in `toward` and `adjust` gives what a column of the same labels as text gives."""

import numpy as np
import polars as pl
import pytest

import truetalent as tt

COUNTED = {"entity": "player", "successes": "made", "trials": "tried"}


@pytest.fixture(scope="module")
def games():
    rng = np.random.default_rng(0)
    player, week = np.repeat(np.arange(60), 6), np.tile(np.arange(6), 60)
    tier, court = player % 3 + 1, rng.integers(1, 4, 360)
    chance = np.array([0.3, 0.5, 0.35])[tier - 1] + 0.06 * (court == 2) + rng.normal(0, 0.04, 60)[player]
    numbers = {"player": player, "week": week, "tier": tier, "court": court * 1.0, "tried": 40}
    words = {"tier_name": [f"t{x}" for x in tier], "court_name": [f"c{x}" for x in court]}
    return pl.DataFrame(numbers | words | {"made": rng.binomial(40, chance)})


@pytest.mark.parametrize("term", ["factor(tier)", "as.factor( Tier )", "factor(tier * 2)", "factor(tier_name)"])
@pytest.mark.parametrize("lazy", [False, True])
def test_regress(games, term, lazy):
    result = tt.regress(games.lazy() if lazy else games, **COUNTED, toward=term)
    expected = tt.regress(games, **COUNTED, toward="tier_name")
    np.testing.assert_allclose(result.table["talent"], expected.table["talent"], rtol=1e-6)


def test_a_saved_regression_knows_its_levels_however_they_are_typed(games, tmp_path):
    tt.regress(games, **COUNTED, toward="factor(tier)").save(tmp_path / "r.json")
    result, new = tt.load(tmp_path / "r.json"), {"player": [900], "made": [0], "tried": [0]}
    assert result.predict(new | {"tier": [2.0]})["talent"][0] == pytest.approx(0.52, abs=0.02)
    with pytest.raises(tt.Error, match="no centre for factor"):
        result.predict(new | {"tier": [4]})


def test_project_and_backtest(games):
    asked = [{"toward": "factor(tier)", "adjust": "factor(court)"}, {"toward": "tier_name", "adjust": "court_name"}]
    coming = {
        "player": [0, 900],
        "tier": [1, 2],
        "tier_name": ["t1", "t2"],
        "court": [2, 3],
        "court_name": ["c2", "c3"],
    }
    one, other = (tt.project(games, **COUNTED, time="week", **terms).predict(coming)["mean"] for terms in asked)
    np.testing.assert_allclose(one, other, rtol=1e-6)
    one, other = (tt.backtest(games, **COUNTED, time="week", methods=["ml"], **terms).table for terms in asked)
    assert one.equals(other)


def test_a_factor_is_a_whole_term(games):
    with pytest.raises(tt.Error, match="whole term"):
        tt.regress(games, **COUNTED, toward="factor(tier) + factor(court)")
