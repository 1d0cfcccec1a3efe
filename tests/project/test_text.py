"""past() in the language, and the text that a projection hands to `fit`."""

import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import truetalent as tt
from project.leagues import COUNTED, GAMES, LINES, game_logs, season_lines

BALLAST = """
made = past(y, by=player, time=date, half_life=h)
tried = past(n, by=player, time=date, half_life=h)
y ~ Binomial(n, (made + k*m) / (tried + k))
"""
LOGS = game_logs(players=20, games=10, summer=0.4)
LOGS = pl.concat([LOGS, LOGS.slice(5, 30)]).sample(fraction=1, shuffle=True, seed=0)  # unsorted, with ties


def rates(h, k, m):
    day, player = LOGS["date"].to_physical().to_numpy(), LOGS["player"].rank("dense").to_numpy()
    row, earlier = np.nonzero((player[:, None] == player) & (day[:, None] > day))
    weights = 0.5 ** ((day[row] - day[earlier]) / h)
    made, tried = (np.bincount(row, weights * LOGS[name].to_numpy()[earlier], len(LOGS)) for name in "yn")
    return (made + k * m) / (tried + k)


def test_a_ballast_model_agrees_with_one_by_hand():
    def loss(x):
        return -stats.binom.logpmf(LOGS["y"], LOGS["n"], rates(*np.exp(x))).sum()

    best, fit = optimize.minimize(loss, np.log([200, 20, 0.3])), tt.fit(BALLAST, LOGS)
    assert fit.converged
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    assert [fit.params[name] for name in "hkm"] == pytest.approx(np.exp(best.x), rel=1e-3)


def test_predictions_continue_from_the_fitted_history(tmp_path):
    last = (LOGS["date"] == LOGS["date"].max()).to_numpy()
    tt.fit(BALLAST, LOGS.filter(~last)).save(tmp_path / "fit.json")
    fit = tt.load(tmp_path / "fit.json")
    expected = (rates(**fit.params) * LOGS["n"].to_numpy())[last]
    assert fit.predict(LOGS.filter(last).drop("y"))["mean"].to_numpy() == pytest.approx(expected, rel=0.01)


@pytest.fixture
def _no_hindsight(monkeypatch):
    """A model's text cannot judge a row against its own time's league, as `project` does."""
    monkeypatch.setattr("truetalent.projection.decay.DecaySpec.in_hindsight", {})


@pytest.mark.usefixtures("_no_hindsight")
@pytest.mark.parametrize("luck", COUNTED)
def test_fit_finds_what_project_found(luck):
    # These columns share their names with formulas in the text.
    lines = (
        season_lines(luck, players=40, years=6).rename({"y": "made", "n": "Tried"}).with_columns(league=pl.lit("NL"))
    )
    counted = dict(zip(COUNTED[luck], ["made", "Tried"], strict=True))
    p = tt.project(lines, **LINES, **counted, age="age", params={"noise": 400 if luck == "normal" else 1})
    fit = tt.fit(p.model, lines, start={"ballast": 100})
    for name in ("ballast", "half_life", "age_slope", "newcomer"):
        assert fit.params[name] == pytest.approx(p.params[name], rel=0.01, abs=1e-4)


@pytest.mark.usefixtures("_no_hindsight")
def test_the_text_carries_conditions_roles_and_seasons():
    options = GAMES | {"rate": "100*y/n", "trials": "n"}
    held = tt.project(LOGS, **options).params
    p = tt.project(LOGS, **options, params={name: held[name] for name in held.keys() - {"ballast", "toward_role_big"}})
    fit = tt.fit(p.model, LOGS)
    assert fit.params["ballast"] == pytest.approx(p.params["ballast"], rel=0.001)
    assert fit.params["toward_role_big"] == pytest.approx(p.params["toward_role_big"], abs=0.001)


def test_the_drift_text_fits():
    lines = season_lines(players=60, years=6)
    p = tt.project(lines, **LINES, **COUNTED["binomial"], method="drift")
    assert tt.fit(p.model, lines).params["skill_sd"] == pytest.approx(p.params["skill_sd"], rel=0.1)


@pytest.mark.parametrize("method", ["decay", "drift", "marcel"])
@pytest.mark.parametrize("luck", COUNTED)
def test_the_saved_formulas_give_what_the_fitted_nodes_did(luck, method, tmp_path):
    """In season lines `noise` is fitted last, which the history of a new projection once missed."""
    p = tt.project(season_lines(luck, players=25, years=4), **LINES, **COUNTED[luck], age="age", method=method)
    p.save(tmp_path / "p.json")
    assert tt.load(tmp_path / "p.json").history.equals(p.history)


def test_params_prints_what_can_be_read_and_holds_the_rest():
    options = GAMES | COUNTED["binomial"] | {"adjust": ["opponent", "home_sd"]}
    # A term's slope may be negative, whatever the term is called.
    params = tt.project(LOGS.rename({"home": "home_sd"}), **options, params={"adjust_home_sd": -0.1}).params
    printed = set(re.findall(r"'(\w+)':", repr(params)))
    assert {"ballast", "half_life", "carry", "age_slope", "toward_role_big", "adjust_home_sd"} <= printed
    assert {"lift", "caution", "least_doubt", "adjust_home_sd_sd", "centre_rust"} <= params.keys() - printed
    assert repr(pickle.loads(pickle.dumps(params))) == repr(params)
    assert json.loads(json.dumps(params)) == params


def test_more_levels_than_a_saved_formula_can_hold_are_refused():
    lines = season_lines(players=180, years=2).with_columns(kind=pl.format("k{}", pl.col("player") % 180))
    lines = lines.with_columns(**dict.fromkeys("abcdef", "kind"))
    with pytest.raises(tt.DataError, match="1,080 levels in all"):
        tt.project(lines, **LINES, **COUNTED["binomial"], toward=list("abcdef"))
