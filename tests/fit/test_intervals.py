"""Intervals in small samples: exact where there is an exact answer, the same by every route, and covering."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import truetalent as tt

G = np.repeat(np.arange(6), 10)
U = "; u[g] ~ Normal(0, su)"


def clusters(spread, seed=1):
    rng = np.random.default_rng(seed)
    effect = spread * rng.normal(size=6)[G]
    return {"g": G, "x": G % 2, "y": effect + rng.normal(size=60), "k": rng.poisson(np.exp(1 + effect))}


def row(fit, name):
    return fit.table.filter(name=name).select("low", "high").row(0)


@pytest.mark.parametrize("sd", ["s", "exp(t)"])
def test_a_linear_model_has_the_t_test(sd):
    data = {"x": [0, 0, 0, 1, 1, 1, 1], "y": [1.2, 0.1, 0.9, 2.5, 1.4, 3.3, 2.0]}
    fit = tt.fit(f"y ~ Normal(a + b*x, {sd})", data)
    exact = stats.ttest_ind(data["y"][3:], data["y"][:3]).confidence_interval(0.9)
    assert fit.interval("b", 0.9) == approx(exact, rel=1e-3)


@pytest.mark.parametrize("effect", ["u[g], s)" + U, "su*z[g], s); z[g] ~ Normal(0, 1)"])
def test_clear_clusters_have_the_t_test_of_their_means(effect):
    data = clusters(3)
    fit, means = tt.fit(f"y ~ Normal(a + b*x + {effect}", data), data["y"].reshape(6, 10).mean(axis=1)
    assert fit.interval("b") == approx(stats.ttest_ind(means[1::2], means[::2]).confidence_interval(), rel=5e-3)
    assert fit.params["su"] ** 2 == approx(means.reshape(3, 2).var(axis=0).mean() - fit.params["s"] ** 2 / 10, rel=1e-3)


def test_an_sd_of_0_has_the_restricted_likelihoods_upper_end():
    fit = tt.fit("y ~ Normal(m + u[g], se)" + U, {"g": range(5), "y": [0.3, -0.2, 0.1, 0.4, -0.6], "se": [1] * 5})
    high = optimize.brentq(lambda t: 4 * np.log1p(t * t) + 0.66 / (1 + t * t) - 0.66 - stats.chi2.ppf(0.95, 1), 0, 9)
    assert fit.interval("su") == approx((0, high), rel=2e-3) and f"up to {high:.3g}" in fit.notes[0]
    effects = fit.effects("u")
    assert effects["mean"].to_list() == approx([0] * 5) and (effects["high"] - effects["low"]).min() > 1


@pytest.mark.parametrize(
    "model",
    [
        "mu = a + b; y ~ Normal(a + b*x, s)",
        "mu = exp(a + b); k ~ Poisson(exp(a + b*x))",
        "mu = a*b; k ~ Poisson(a*b^x)",
        "mu = exp(a + b); k ~ NegBinomial(mean=exp(a + b*x), shape=r)",
        "mu = a + b; y ~ Normal(a + b*x, s[x])",
    ],
)
def test_one_mean_has_one_interval(model):
    fit, new = tt.fit(model, clusters(0.5)), {"x": [1]}
    ends = fit.interval("mu")
    assert row(fit, "mu") == ends == fit.predict(new, quantity="mu").row(0)[1:]
    assert fit.predict(new).row(0)[1:3] == approx(ends, rel=0.02 if "^" in model else 1e-6)


@pytest.mark.parametrize("line", ["y ~ Normal(e, s)", "k ~ Poisson(exp(e))"])
@pytest.mark.parametrize("spread", [0, 0.7])
def test_a_copy_has_the_same_intervals(line, spread, tmp_path):
    fit, new = tt.fit(f"e = a + b[x] + u[g]; {line}" + U, clusters(spread)), {"g": [0, 9], "x": [0, 1]}
    assert fit.effects("b").row(1)[-2:] == row(fit, "b[1]") == fit.interval("b[1]")
    fit.save(tmp_path / "fit.json")
    loaded = tt.load(tmp_path / "fit.json")
    assert loaded.table.equals(fit.table)
    for twin in (loaded, pickle.loads(pickle.dumps(fit))):
        assert twin.interval("a", 0.5) == fit.interval("a", 0.5) and twin.interval("su") == fit.interval("su")
        assert twin.predict(new).equals(fit.predict(new)) and twin.effects("u").equals(fit.effects("u"))
    for twin in (copy.copy(fit), copy.deepcopy(fit)):
        assert twin.residuals().equals(fit.residuals())


def test_multipliers_stay_positive():
    data = {"kind": list("ABC"), "years": [4000, 2500, 30], "claims": [410, 290, 2]}
    fit = tt.fit("rate = base*r[kind]; claims ~ Poisson(years*rate)", data)
    assert fit.effects("r").row(2)[-2:] == fit.interval("r[C]") and fit.interval("r[C]")[0] > 0
    rates, counts = fit.predict(data, quantity="rate"), fit.predict(data)
    assert rates["low"].to_numpy() == approx(counts["low"].to_numpy() / data["years"])


def test_the_effects_of_four_groups_of_counts_cover():
    rng, g, covered = np.random.default_rng(0), np.repeat(np.arange(4), [2, 5, 10, 20]), []
    for _ in range(15):
        u = rng.normal(0, 0.5, 4)
        found = tt.fit("k ~ Poisson(exp(a + u[g]))" + U, {"g": g, "k": rng.poisson(np.exp(u[g]))}).effects("u")
        covered += list((found["low"].to_numpy() < u) & (u < found["high"].to_numpy()))
    assert np.mean(covered) > 0.9


def test_the_means_of_thin_levels_add_up_to_what_happened():
    """At the maximum, the intercept's score is the outcomes less their means given the rows."""
    rng, g = np.random.default_rng(0), np.arange(300)
    data = {"g": g, "k": rng.poisson(np.exp(rng.normal(-0.5, 1, 300)))}
    fit = tt.fit("k ~ Poisson(exp(a + u[g]))" + U, data)
    assert fit.predict(data)["mean"].sum() == approx(data["k"].sum(), rel=0.01)
    assert fit.residuals()["fitted"].sum() < 0.9 * data["k"].sum()


def test_an_expression_of_spreads_can_leave_an_sd_of_0():
    fit = tt.fit("y ~ Normal(a + u[g], s); share = su^2 / (su^2 + s^2); whole = sqrt(su^2 + s^2)" + U, clusters(0, 2))
    assert fit.params["su"] == 0 and fit.interval("share")[0] == 0
    assert 0.02 < fit.interval("share")[1] < 0.5 and fit.interval("whole")[1] >= 0.999 * fit.interval("s")[1]


@pytest.mark.parametrize(
    ("model", "reml", "seed"),
    [
        ("y ~ Normal(a + b*x**k + u[g], s)" + U, False, 11),
        ("y ~ Normal(a + b*x**k + u[g], s)" + U, True, 10),
        ("y ~ StudentT(df=nu, mean=a + b*x**k, scale=s)", False, 2),
    ],
)
def test_a_curve_whose_parameters_trade_off_is_known_about_as_well_as_by_least_squares(model, reml, seed):
    rng, new = np.random.default_rng(seed), {"x": [2, 5, 9], "g": [0, 0, 0]}
    x = rng.uniform(0.05, 10, 40)
    data = {"x": x, "g": np.arange(40) % 6, "y": np.sqrt(x) / 2 + 0.4 * rng.standard_t(4, 40)}
    own, plain = tt.fit(model, data, reml=reml).predict(new), tt.fit("y ~ Normal(a + b*x**k, s)", data).predict(new)
    ratios = ((own["high"] - own["low"]) / (plain["high"] - plain["low"])).to_numpy()
    assert (ratios > 0.6).all() and (ratios < 2.5).all()


def test_an_sd_near_0_does_not_cut_short_the_profile_of_another():
    """At an sd_g of 0, the restricted likelihood is only 1.5 below its top; at 1.67, with a correlation of -1, 1.7."""
    rng = np.random.default_rng(301)
    x, g, _ = rng.random(60), rng.integers(0, 5, 60), rng.integers(0, 4, 60)
    mean = rng.normal(0, 0.25, 5)[g] + rng.normal(0, 0.4, 5)[g] * x + x
    _, y = rng.poisson(np.exp(mean - 0.3)), rng.normal(mean)
    low, high = tt.fit("y ~ x + (x | g)", {"x": x, "g": g, "y": y}, reml=False).interval("sd_g")
    assert low == 0 and high == approx(1.8, abs=0.03)


def weak_curve(seed, low, high, a, b):
    x = np.linspace(low, high, 20)
    return {"x": x, "y": a * np.exp(b * x) + np.random.default_rng(seed).normal(size=20)}


@pytest.mark.parametrize("seed", [0, 11])
def test_a_multiplier_comes_back_from_infinity_where_a_straight_line_fits(seed):
    fit = tt.fit("y ~ Normal(c + a*exp(b*x), s); half = a/2 + 0*b + c/1e9", weak_curve(seed, 0, 3, 1.5, -1))
    assert fit.interval("b")[0] < 0 < fit.interval("b")[1]
    assert fit.interval("a") == fit.interval("half") == (-np.inf, np.inf)


@pytest.mark.parametrize(("seed", "crosses"), [(0, False), (2, True)])
def test_a_steep_multiplier_crosses_0_only_if_no_curve_at_all_fits(seed, crosses):
    rng, x, g = np.random.default_rng(seed), np.tile(np.linspace(10, 14, 8), 5), np.repeat(range(5), 8)
    data = {"x": x, "g": g, "y": 0.15 * np.exp(0.1 * x) + rng.normal(0, 0.5, 5)[g] + rng.normal(size=40)}
    assert (tt.fit("y ~ Normal(a + u[g], s)" + U, data).interval("a")[0] < 0) == crosses
    assert (tt.fit("y ~ Normal(a*exp(b*x) + u[g], s)" + U, data).interval("a")[0] < 0) == crosses


def test_a_multiplier_that_can_shrink_for_ever_but_not_change_sign_ends_at_0():
    assert tt.fit("y ~ Normal(a*exp(b*x), s)", weak_curve(0, 0, 3, 0.25, 0.3)).interval("a")[0] == 0


def test_overflow_is_not_the_end_of_a_level_profile():
    assert tt.fit("y ~ Normal(a*exp(b*x), s)", weak_curve(2, 0, 3, 0.25, 0.3)).interval("b")[1] == np.inf


def test_a_pole_of_the_restricted_likelihood_is_not_taken_for_its_top():
    rng = np.random.default_rng(2)
    x = rng.uniform(0.05, 10, 40)
    data = {"x": x, "y": np.sqrt(x) / 2 + 0.4 * rng.standard_t(4, 40)}
    low, high = tt.fit("y ~ StudentT(df=nu, mean=a + b*x**k, scale=s)", data).interval("nu")
    assert 2 < low < 5 and high == np.inf


@pytest.mark.parametrize("name", ["b", "later"])
def test_maximisations_that_run_out_of_steps_do_not_shorten_an_interval(name, monkeypatch):
    model, data = "y ~ Normal(a*exp(b*x + c*x^2), s); later = a*exp(5*b + 25*c)", weak_curve(0, 0, 3, 3, 0.3)
    right = tt.fit(model, data).interval(name)
    monkeypatch.setattr("truetalent.fitting.likelihood_region.MAX_STEPS", 1)
    with warnings.catch_warnings(action="ignore", category=tt.PredictionWarning):
        found = tt.fit(model, data).interval(name)
    assert np.where(np.isnan(found), right, found) == approx(right, rel=0.02)


def test_an_end_that_cannot_be_reached_is_absent_with_the_reason(tmp_path):
    x = np.linspace(5, 10, 20)
    fit = tt.fit("y ~ Normal(a*x^b, s)", {"x": x, "y": 0.15 * np.sqrt(x) + np.random.default_rng(7).normal(size=20)})
    fit.save(tmp_path / "fit.json")
    for twin in (fit, tt.load(tmp_path / "fit.json")):
        with pytest.warns(tt.PredictionWarning, match="b is missing its upper end: the model could not be refitted"):
            assert np.isnan(twin.interval("b")[1]) and row(twin, "b") == (-np.inf, None)
