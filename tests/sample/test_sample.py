"""tt.sample as a user meets it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import truetalent as tt

RNG = np.random.default_rng(0)
X, G = RNG.uniform(0, 10, 60), np.repeat(list("abcdef"), 10)
DATA = {"x": X, "g": G, "y": 3 + 0.5 * X + np.repeat(RNG.normal(size=6), 10) + RNG.normal(size=60)}
GROUPED = "y ~ Normal(a + b*x + u[g], s); u[g] ~ Normal(0, tau); total = sqrt(s^2 + tau^2)"
NEW = {"x": [5.0, 5.0], "g": ["a", "unseen"]}


@pytest.fixture(scope="module")
def posterior():
    return tt.sample(GROUPED, DATA, draws=1000)


def test_it_reports_its_route_sizes_and_priors(posterior):
    assert list(posterior.params) == list(posterior.se) == list(posterior.ess) == ["a", "b", "s", "tau", "total"]
    assert list(posterior.priors) == ["a", "b", "s", "tau"] and min(posterior.ess.values()) > 500
    assert f"tau ~ {posterior.priors['tau']}" in posterior.notes[-1]
    assert posterior.route in repr(posterior)
    assert posterior.table.columns == ["name", "mean", "sd", "low", "high", "ess"]


def test_the_seed_decides_the_draws(posterior):
    assert np.array_equal(tt.sample(GROUPED, DATA, 1000).draws["u"], posterior.draws["u"])
    assert not np.array_equal(tt.sample(GROUPED, DATA, 1000, seed=1).draws["a"], posterior.draws["a"])
    with pytest.raises(ValueError, match="read-only"):
        posterior.draws["a"][0] = 0


def test_effects_and_predictions_come_from_the_draws(posterior):
    draws, predicted = posterior.draws, posterior.predict(NEW)
    assert posterior.effects("u")["mean"].to_numpy() == approx(draws["u"].mean(axis=0), abs=1e-4)
    assert predicted["mean"][0] == approx(np.mean(draws["a"] + 5 * draws["b"] + draws["u"][:, 0]), abs=0.01)
    assert np.diff(predicted["high"] - predicted["low"]) > 0


def test_it_saves_and_loads(posterior, tmp_path):
    posterior.save(tmp_path / "p.json")
    loaded = tt.load(tmp_path / "p.json")
    assert (loaded.params, loaded.ess) == (posterior.params, posterior.ess)
    assert loaded.predict(NEW).equals(posterior.predict(NEW))


def test_arviz_gets_labelled_levels(posterior):
    assert posterior.to_arviz().posterior["u"].sel(u_g="c").values[0] == approx(posterior.draws["u"][:, 2])
    free = tt.sample("y ~ Normal(a + bonus[g], s)", pd.DataFrame(DATA), draws=200)
    assert free.to_arviz().posterior["bonus"].shape == (1, 200, 6)
    assert not free.draws["bonus[a]"].any() and isinstance(free.table, pd.DataFrame)


def test_units_change_nothing():
    small, large = (tt.sample("y ~ Normal(a + b*x, s)", DATA | {"y": DATA["y"] * unit}) for unit in (1, 1e6))
    assert large.draws["b"] == approx(1e6 * small.draws["b"], rel=1e-3)


def test_a_weight_of_two_is_a_repeated_row():
    twice = tt.sample("y ~ Poisson(m)", {"y": [1, 1, 4]})
    assert tt.sample("y ~ Poisson(m)", {"y": [1, 4], "w": [2, 1]}, weights="w").params == approx(twice.params, rel=0.03)


def test_separation_gets_a_finite_posterior_and_a_note():
    p = tt.sample("y ~ Bernoulli(logistic(a + b*x))", {"x": range(1, 7), "y": [0, 0, 0, 1, 1, 1]})
    assert 0 < p.interval("b")[0] < p.interval("b")[1] < 30 and "rests on the priors" in p.notes[0]


def test_no_detectable_spread_leaves_the_ballast_wide():
    p = tt.sample("y ~ BetaBinomial(n, mean=m, ballast=k)", {"y": [30] * 8, "n": [100] * 8})
    low, high = p.interval("k")
    assert p.params["m"] == approx(0.3, abs=0.005) and low < 500 and 5000 < high < np.inf


def test_years_in_an_exponent_give_the_rate_that_centred_years_do():
    year = np.arange(2015, 2025)
    data = {"x": year, "y": 10 * np.exp(-0.2 * (year - 2015)) + 0.2 * np.random.default_rng(1).normal(size=10)}
    raw, centred = (tt.sample(f"y ~ Normal(a*exp(-b*{x}), s)", data) for x in ("x", "(x - 2015)"))
    assert raw.interval("b") == approx(centred.interval("b"), abs=0.002)


def test_bounds_hold():
    assert tt.sample("y ~ Normal(a + b*x, s); b < 0.2", DATA).draws["b"].max() < 0.2


def test_effects_alone_can_be_sampled():
    p = tt.sample("y ~ Normal(u[g], 1); u[g] ~ Normal(0, 1)", {"y": [2.0, -4.0], "g": ["a", "b"]})
    assert p.draws["u"].mean(axis=0) == approx([1, -2], abs=0.05)
    assert p.draws["u"].var(axis=0) == approx([0.5, 0.5], rel=0.1)


@pytest.mark.parametrize(
    "model, options, words",
    [
        ("y ~ Normal(a, s)", {"draws": 3}, "100 or more"),
        ("y ~ Normal(a, s)", {"draws": 10**9}, "limit"),
        ("y ~ Normal(a, s)", {"seed": -1}, "seed"),
        ("y ~ Normal(a, s)", {"level": 95}, "0.95"),
        ("y ~ Normal(0, 1)", {}, "nothing to sample"),
        ("y ~ Normal(a + b, s); a ~ Flat(); b ~ Flat()", {}, "no posterior"),
        ("x > 5 ~ Bernoulli(logistic(b*(x - 5))); b ~ Flat()", {}, "no posterior"),
        ("2*x ~ Normal(b*x, s)", {}, "exactly"),
    ],
)
def test_refusals(model, options, words):
    with pytest.raises(tt.Error, match=words):
        tt.sample(model, DATA, **options)


def test_interval_names_what_it_has(posterior):
    with pytest.raises(tt.Error, match="effects"):
        posterior.interval("u")
    with pytest.raises(tt.Error, match="Did you mean 'tau'"):
        posterior.interval("taw")
