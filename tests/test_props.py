"""Trials and exposure that are unknown, or only expected."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import truetalent as tt
from truetalent.projection import workload
from truetalent.shrinkage.trials import ComingTrials

RNG = np.random.default_rng(1)
WHO, DAY = np.divmod(np.arange(60 * 80), 80)
USUAL = np.linspace(2, 9, 60)
TRIED = RNG.negative_binomial(10, 10 / (10 + USUAL[WHO]))
MINUTES = np.maximum(RNG.normal(12 + 2.5 * USUAL[WHO], 5), 0.5).round(1)
COLUMNS = {"tried": TRIED, "made": RNG.binomial(TRIED, 0.36), "minutes": MINUTES, "points": RNG.poisson(MINUTES)}
GAMES = pl.DataFrame({"who": WHO, "day": DAY, **COLUMNS})
SHOTS, POINTS = {"successes": "made", "trials": "tried"}, {"count": "points", "exposure": "minutes"}
VERBS = {
    "regress": lambda counted: tt.regress(GAMES, entity="who", **counted),
    "project": lambda counted: tt.project(GAMES, entity="who", time="day", ballast=500, half_life=99, **counted),
}


@pytest.mark.parametrize("verb", VERBS)
def test_tails_allow_for_the_spread_of_attempts(verb, tmp_path):
    result, rows, usual = VERBS[verb](SHOTS), pl.DataFrame({"who": range(30, 60)}), USUAL[30:]
    true = [stats.nbinom.sf(line, 10, 10 / (10 + 0.36 * usual)).mean() for line in (0.5, 5.5)]
    for coming in (rows, rows.with_columns(tried=usual), rows.with_columns(tried=np.where(usual > 7, usual, np.nan))):
        over = result.odds(coming, [0.5, 5.5])["over"].to_numpy().reshape(-1, 2).mean(axis=0)
        assert over == approx(true, abs=0.012)
    assert result.odds(rows.with_columns(tried=usual), 5.5, expected=False)["over"].mean() < true[1] / 2
    assert (result.simulate(rows, 500)["successes"] > 5.5).mean() == approx(true[1], abs=0.012)

    result[59].save(tmp_path / "one.json")
    result.save(tmp_path / "all.json")
    one, odds = tt.load(tmp_path / "one.json"), tt.load(tmp_path / "all.json").odds
    assert one.usual_trials == approx(9, rel=0.15)
    assert one.odds(line=4.5).over == approx(odds({"who": [59]}, 4.5)["over"][0], abs=1e-3)
    assert one.odds(7.5, line=4.5).over == approx(odds({"who": [59], "tried": [7.5]}, 4.5)["over"][0], abs=1e-3)
    assert one.odds(5, line=5.5).over == 0 < one.odds(5, line=5.5, expected=True).over


@pytest.mark.parametrize("verb", VERBS)
def test_minutes_are_expected_until_they_have_been_played(verb):
    result, row = VERBS[verb](POINTS), {"who": [30], "minutes": [25.5]}
    wide = stats.poisson.sf(35.5, np.maximum(stats.norm.ppf(np.linspace(0.001, 0.999, 999), 25.5, 5), 0)).mean()
    assert result.odds(row, 35.5, expected=None if verb == "project" else True)["over"][0] == approx(wide, abs=0.015)
    known = result.odds(row, 35.5, expected=False)["over"][0]
    assert known == result.odds(row | {"points": [20]}, 35.5)["over"][0] == approx(stats.poisson.sf(35, 25.5), abs=0.01)


def test_a_projection_follows_a_change_of_role_without_looking_ahead():
    promoted = (pl.col("who") % 2 == 0) & (pl.col("day") >= 20 + pl.col("who") / 2)
    games = GAMES.with_columns(pl.col("tried", "made") * (1 + 2 * promoted))
    p = tt.project(games, entity="who", time="day", ballast=500, half_life=99, **SHOTS)
    assert p[30].usual_trials == approx(3 * USUAL[30], rel=0.3)
    early, late = p.odds({"who": [30, 30], "day": [30, 80]}, 4.5)["over"]
    assert early < late / 3


@pytest.mark.parametrize("time", [{}, {"time": "year"}])
def test_a_small_entity_keeps_its_own_scale_among_large_ones(time):
    who, year = np.divmod(np.arange(100), 5)
    exposure = 10 ** (1 + who / 3) * np.random.default_rng(0).lognormal(0, 0.05, 100)
    book = {"who": who, "year": year, "claims": np.round(exposure / 10), "years": exposure}
    small = (tt.project if time else tt.regress)(book, entity="who", count="claims", exposure="years", **time)[0]
    assert small.usual_trials == approx(10, rel=0.2)
    assert small.odds(line=3.5).over == approx(small.odds(10, line=3.5).over, abs=0.01)


@pytest.mark.parametrize("time", [{}, {"time": "year"}, {"time": "month"}])
def test_an_insurers_fractional_exposure_is_known(time):
    book = GAMES.filter(pl.col("day") < 20).with_columns(
        year=2000 + pl.col("day"), month=pl.date(2020 + pl.col("day") // 12, pl.col("day") % 12 + 1, 1)
    )
    result = (tt.project if time else tt.regress)(book, entity="who", **POINTS, **time)
    row, one = {"who": [30], "minutes": [25.5]}, result[30]
    assert result.odds(row, 35.5).equals(result.odds(row, 35.5, expected=False))
    assert one.odds(25.5, line=35.5) == one.odds(25.5, line=35.5, expected=False)
    assert one.odds(25.5, line=35.5).over < one.odds(25.5, line=35.5, expected=True).over


def test_without_a_history_attempts_are_poisson_and_exposure_is_as_given():
    assert tt.Talent(mean=0.4, ballast=np.inf).odds(6.5, line=5.5).over == approx(stats.poisson.sf(5, 2.6), abs=1e-3)
    with pytest.raises(tt.Error, match="Odds need each row's trials. Add tried"):
        tt.regress(GAMES.filter(day=0), entity="who", **SHOTS).odds({"who": [3]}, 2.5)
    goals = tt.Talent(mean=2, ballast=np.inf, luck="poisson")
    assert goals.odds(0.5, line=0.5).under == approx(np.exp(-1))


def test_a_market_prior_prices_a_prop_with_no_games_played():
    rookie = pl.DataFrame({"who": [99], "day": [79], "market": [0.45]})
    games = pl.concat([GAMES, rookie], how="diagonal")
    p = tt.project(games, entity="who", time="day", prior="market", ballast=500, half_life=99, **SHOTS)
    (bet,) = p.price({"who": [99], "tried": [6.5]}, 2.5, over="+110").to_dicts()
    assert bet["over"] == approx(stats.nbinom.sf(2, 10, 10 / (10 + 0.45 * 6.5)), abs=0.03) and bet["stake"] > 0
    assert 0 < p.odds({"who": [99]}, 2.5)["over"][0] < bet["over"]


def test_a_market_prior_and_a_ballast_need_no_rows_played_at_all(tmp_path):
    opening = {"who": ["A", "B"], "made": [0, 0], "tried": [0, 0], "market": [0.3, 0.42]}
    tt.regress(opening, entity="who", **SHOTS, prior="market", ballast=200).save(tmp_path / "r.json")
    r = tt.load(tmp_path / "r.json")
    (bet,) = r.price({"who": ["B"], "tried": [7]}, 2.5, over=2.2).to_dicts()
    assert bet["over"] == approx(stats.betabinom.sf(2, 7, 84, 116)) and bet["stake"] > 0
    assert "Nothing has been played" in repr(r)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.floats(0.05, 1e5), st.floats(0.3, 30), st.floats(1.25, 50), st.booleans())
def test_the_rule_keeps_the_expected_count(mean, dispersion, ceiling, whole):
    variance = np.array([mean * dispersion])
    n, weights, lift = ComingTrials(np.array([mean]), variance, mean + ceiling * variance**0.5, 0.2).rule(whole)
    assert weights.sum() == approx(1) and n.min() >= 0 and not (whole and (n % 1).any())
    assert (weights * n * lift).sum() == approx(mean)
    assert (weights * n).sum() == approx(mean, abs=0.5 if whole else 1e-3 * mean)  # many trials are rounded


def test_a_busy_spell_is_expected_to_return_toward_the_long_run(monkeypatch):
    rng, (who, day) = np.random.default_rng(0), np.divmod(np.arange(6000), 60)
    spell = np.zeros((100, 60))
    for i in range(1, 60):
        spell[:, i] = 0.7 * spell[:, i - 1] + rng.normal(0, 3, 100)
    usual = rng.uniform(15, 35, 100)
    minutes = np.maximum(usual[:, None] + spell + rng.normal(0, 1, spell.shape), 1).ravel()
    rows = {"entity": who, "time": day * 1.0, "n": minutes, "y": rng.poisson(0.4 * minutes) * 1.0}

    def error():
        found = workload.WorkloadHistory(rows).before({"entity": np.arange(100), "time": np.full(100, 60.0)}).usual
        return np.sqrt(np.mean((found - usual - 0.7 * spell[:, -1]) ** 2))

    blended = error()
    monkeypatch.setattr(workload, "_BLENDS", (0.0,))
    assert blended < 0.95 * error()
