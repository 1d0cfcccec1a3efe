"""The result of a fit, its residuals and its curve."""

import pickle

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt
from fit.examples import BALLAST, DRIFT, GOALS, LINE, SHOTS, fitted, goals, line, series, shots


def test_a_definition_has_the_error_it_would_have_as_a_parameter():
    derived, direct = tt.fit(f"{LINE}; root = -a/b; two = 2", line()), tt.fit("y ~ Normal(b*(x - root), s)", line())
    assert (derived.params["root"], derived.se["root"]) == approx((direct.params["root"], direct.se["root"]), rel=1e-4)
    assert derived.interval("root") == approx(direct.interval("root"), rel=1e-3)
    assert (derived.params["two"], derived.se["two"], derived.df) == (2, 0, 3)


def test_only_what_is_identified_counts_and_has_an_error():
    fit, plain = tt.fit("slope = a*b; ratio = a/b; y ~ Normal(c + slope*x, s)", line()), fitted(LINE, line)
    assert np.isnan([fit.se["a"], fit.se["b"], fit.se["ratio"]]).all()
    assert (fit.se["slope"], fit.aic, fit.bic) == approx((plain.se["b"], plain.aic, plain.bic), rel=1e-4)
    assert plain.aic == approx(6 - 2 * plain.loglik) and plain.bic == approx(3 * np.log(30) - 2 * plain.loglik)
    assert fitted("made ~ Poisson(exp(mu + bonus[opponent]))", shots).df == 12


def test_a_misspelt_column_is_noted_once():
    data = line().rename({"x": "minutes"})
    (noted,) = tt.fit("y ~ Normal(minutse, s)", data).notes
    assert "minutse" in noted and "column minutes" in noted
    (leading,) = tt.fit("y ~ Normal(a + b*minutse, s)", data).notes
    assert leading.startswith("minutse") and "not identified" in leading


def test_rivals_and_the_profile_of_a_knot():
    data = {"x": range(1, 13), "y": [0, 2, 4, 4, 4, 4, 4, 4, 4, 4, 7, 10]}
    fit = tt.fit("y ~ Normal(a + b*x + c*max(x - k, 0), s); late = k - 10", data)
    (rival,) = [rival for rival in fit.rivals if rival.params["k"] == approx(2.26, abs=0.01)]
    assert rival.params["late"] == rival.params["k"] - 10 and fit.parameter_to_profile == "k"
    profile = fit.profile("k")
    assert profile.heights.max() == approx(0, abs=1e-6)
    assert dict(profile.rivals)[rival.params["k"]] == approx(rival.loglik - fit.loglik)


def test_a_model_file_and_a_copy_in_another_process(tmp_path):
    (path := tmp_path / "model.txt").write_text(f"\ufeff{LINE}\r\n", encoding="utf-8")
    fit = tt.fit(path, line(), where="x > 1")
    assert fit.columns == {"y": "y", "x": "x"} and fit.call == {"verb": "fit", "data": None, "where": "x > 1"}
    assert pickle.loads(pickle.dumps(fit)).predict({"x": [5]}).equals(fit.predict({"x": [5]}))
    with pytest.raises(tt.FileError, match="is an input"):
        fit.save(path)
    with pytest.raises(tt.FileError, match="Cannot read"):
        tt.fit(tmp_path / "none.txt", line())
    with pytest.raises(tt.ModelError, match="before the data"):
        tt.fit(line(), LINE)


RNG = np.random.default_rng(0)
X = RNG.normal(size=3000)
TRUE = {"x": X, "real": X + RNG.normal(size=3000), "count": RNG.poisson(np.exp(X)), "won": RNG.random(3000) < 0.3}


@pytest.mark.parametrize(
    "model",
    [
        "real ~ Normal(b*x, s)",
        "count ~ Poisson(exp(b*x))",
        "won ~ Bernoulli(p)",
        "min(real, 1) ~ Censored(Normal(b*x, s), right=real >= 1)",
        "max(real, -1) ~ Censored(Normal(b*x, s), left=real <= -1)",
    ],
)
def test_residuals_of_a_true_model_are_standard_normal(model):
    fit = tt.fit(model, TRUE)
    for table in (fit.residuals(seed=1), fit.residuals(TRUE, seed=2)):
        assert stats.kstest(table["residual"], "norm").pvalue > 0.01


@pytest.mark.parametrize("model, y", [("y ~ Normal(m, 1)", [50, -50]), ("y ~ Poisson(400*m)", [0, 2000])])
def test_residuals_stay_finite_far_in_both_tails(model, y):
    found = tt.fit(model, {"y": y}).residuals()["residual"].to_numpy()
    assert np.isfinite(found).all() and (np.abs(found) > 25).all() and found.prod() < 0


def test_a_curve_is_the_prediction_and_its_bins_are_the_data():
    data = line(200).with_columns(pl.col("x").round())
    fit = tt.fit(LINE, data)
    curve = fit.curve()
    assert curve.line.drop("x").to_numpy() == approx(fit.predict(curve.line.select("x")).to_numpy()[:, :3])
    assert curve.bins["y"].to_numpy() == approx(data.group_by("x").mean().sort("x")["y"].to_numpy())
    assert (curve.x, curve.y, curve.adjusted) == ("x", "y", False)


@pytest.mark.parametrize(
    "model, table, x, y",
    [
        (SHOTS, shots, "home", "made per tried"),
        (SHOTS, shots, "opponent", "made per tried"),
        ("made ~ Poisson(tried * exp(a + b*(date - mean(date))))", shots, "date", "made per tried"),
        (BALLAST, shots, None, "made per tried"),
        (GOALS, goals, "home", "hg"),
        (DRIFT, series, "day", "y"),
    ],
)
def test_bins_scatter_about_the_curve(model, table, x, y):
    curve = fitted(model, table).curve(x)
    assert (curve.x, curve.y) == (x, y) and curve.line["x"].dtype == curve.bins["x"].dtype
    if curve.bins["x"].dtype == pl.String:
        heights = curve.line["mean"].to_numpy()
    else:
        heights = np.interp(curve.bins["x"].to_physical(), curve.line["x"].to_physical(), curve.line["mean"])
    assert x != "opponent" or (curve.line["high"] - curve.line["low"]).max() < 0.115
    assert np.abs((curve.bins["y"] - heights) / curve.bins["se"]).max() < 4


def test_a_definition_has_the_profile_of_the_parameter_that_it_could_be():
    x = np.linspace(0, 10, 40)
    rows = {"x": x, "y": 2 - 0.5 * x + np.random.default_rng(0).normal(size=40)}
    fit = tt.fit("y ~ Normal(a + b*x, s); root = -a/b; precision = 1/s^2; near = (b + 0.5)^2; two = 2", rows)
    direct = tt.fit("y ~ Normal(b*(x - root), 1/sqrt(precision))", rows)
    for name in ("root", "precision"):
        ours, theirs = fit.profile(name), direct.profile(name)
        assert ours.heights.min() < -4 and len(ours.values) > 30
        inside = ours.heights > -4
        assert ours.heights[inside] == approx(np.interp(ours.values, theirs.values, theirs.heights)[inside], abs=0.03)
    near = fit.profile("near")  # two values of b give each, and the better counts
    assert np.diff(near.heights[near.values > fit.params["near"]]).max() <= 0
    with pytest.raises(tt.Error, match="fixed at 2"):
        fit.profile("two")


def test_a_definitions_interval_stops_at_the_end_of_its_range():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 6)
    rows = {"g": g, "y": 0.5 * rng.normal(size=12)[g] + rng.normal(size=72)}
    fit = tt.fit("y ~ Normal(a + u[g], s); u[g] ~ Normal(0, su); share = su^2/(su^2 + s^2); odds = s/su", rows)
    assert fit.interval("share")[0] == approx(0, abs=1e-4) and fit.interval("odds")[1] == np.inf


def test_a_linear_fit_that_is_copied_at_once_keeps_its_effects(tmp_path):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 5)
    data = {"g": g, "y": rng.normal(size=12)[g] + rng.normal(size=60)}
    tt.fit("y ~ (1 | g)", data).save(tmp_path / "fit.json")
    expected = tt.fit("y ~ (1 | g)", data).predict({"g": [3]})
    for copy in (tt.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(tt.fit("y ~ (1 | g)", data)))):
        assert copy.predict({"g": [3]}).row(0) == approx(expected.row(0))
