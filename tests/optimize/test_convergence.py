"""The optimum and its errors are judged apart, and each doubt is named."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import truetalent as tt

RNG = np.random.default_rng(0)
X = np.arange(1.0, 31)
LINE = {"x": X, "minutes": X, "twice": 2 * X, "y": 2 * X + RNG.normal(size=30) + 3 * (X == 30)}
EXACT = {"x": X, "y": 2 * X + 1}
LEAGUES = {"h": list("ABAXYX"), "v": list("BABYXY"), "y": [1, 2, 3, 4, 5, 7]}
PEAK = {"x": X[:9], "y": [0, 1, 2.1, 3, 5, 3, 2, 1.1, 0]}
RISING = {"x": [1, 2, 3, 4], "n": [10] * 4, "y": [2, 6, 10, 10]}


@pytest.mark.parametrize(
    "model, data, converged, withheld, words",
    [
        ("y ~ Normal(a + b*x, s)", LINE, True, "", None),
        ("y ~ Normal(a*b*x, s)", LINE, True, "a b", "a and b are not identified"),
        ("y ~ Normal(a*x + b*twice + c, s)", LINE, True, "a b", "they trade off"),
        ("y ~ Normal(a + b*minuts, s)", LINE, True, "a b minuts", "did you mean the column minutes"),
        ("y ~ Normal(min(a + b*x, cap), s)", LINE, True, "cap", "cap is not identified"),
        ("y ~ Normal(a + b*min(x, cap), s)", LINE, True, "cap", "cap is not identified"),
        ("y ~ Normal(a + b*x + c*max(x - k, 0), s)", EXACT, True, "k s", "k is not identified"),
        ("y ~ Normal(a + b*x, s)", EXACT, True, "s", "fits every row exactly"),
        ("y ~ Normal(r[h] - r[v], s)", LEAGUES, True, "r[A] r[X] r[Y]", r"r[X] and r[Y] are not identified"),
        ("y ~ Normal(a + b*x + c*max(x - k, 0), s)", PEAK, True, "k", "on a kink"),
        ("y ~ Normal(a + b*x, s); b < 1", LINE, True, "b", "on a bound (1)"),
        ("y ~ Binomial(n, a + b*x)", RISING, True, "a b", "edge of what is possible"),
        ("y ~ BetaBinomial(n, mean=m, ballast=k)", {"n": [100] * 8, "y": [30] * 8}, True, "k", "limit, infinity"),
        ("y ~ BetaBinomial(n, mean=m, ballast=k)", {"n": [1] * 8, "y": [0, 1] * 4}, True, "k", "k is not identified"),
        ("y ~ Poisson(m)", {"y": [0] * 9}, True, "m", "m is at its limit, 0"),
        ("y ~ Bernoulli(logistic(a + b*x))", {"x": X[:6], "y": [0, 0, 0, 1, 1, 1]}, False, "a b", "b ~ Normal(0,"),
        ("y ~ Bernoulli(logistic(u[g]))", {"g": list("aabb"), "y": [0, 1, 1, 1]}, False, "u[b]", "u[b] is unbounded"),
    ],
)
def test_doubts(model, data, converged, withheld, words):
    fit = tt.fit(model, data)
    assert fit.converged == converged
    assert {name for name, se in fit.se.items() if np.isnan(se)} == set(withheld.split())
    assert words in " ".join(fit.notes) if words else not fit.notes


def test_a_prior_cures_separation():
    fit = tt.fit("y ~ Bernoulli(logistic(a + b*x)); b ~ Normal(0, 2)", {"x": X[:6], "y": [0, 0, 0, 1, 1, 1]})
    assert fit.converged and np.isfinite(list(fit.se.values())).all()


def test_optimum_at_the_edge_of_the_legal_region():
    fit = tt.fit("y ~ Binomial(n, a + b*x)", RISING)
    along = optimize.minimize_scalar(
        lambda b: -stats.binom.logpmf(RISING["y"], 10, 1 - b * (4 - X[:4])).sum(), bounds=(0, 0.33), method="bounded"
    )
    assert (fit.params["b"], fit.loglik) == approx((along.x, -along.fun), abs=1e-4)
    low, high = fit.interval("b")
    assert low < along.x - 0.02 and high > along.x + 0.02
    assert tt.fit("y ~ Uniform(lo, hi)", LINE).params == approx({"lo": LINE["y"].min(), "hi": LINE["y"].max()})


@pytest.mark.parametrize(
    "mean, held",
    [("u[g]", {}), ("a + u[g]", {"u[p]": 0}), ("u[g] + v[h]", {"v[A]": 0}), ("a + (b + u[g])*x", {"u[p]": 0})],
)
def test_first_level_is_held_only_where_redundant(mean, held):
    fit = tt.fit(f"y ~ Normal({mean}, s)", LINE | {"g": list("rqp") * 10, "h": list("AB") * 15})
    assert {name: fit.params[name] for name, se in fit.se.items() if np.isnan(se)} == held


def test_levels_that_multiply_equal_those_that_add():
    data = {"g": list("rqp") * 10, "h": list("AB") * 15, "y": RNG.poisson(5, 30)}
    product, logs = tt.fit("y ~ Poisson(u[g]*v[h])", data), tt.fit("y ~ Poisson(exp(u[g] + v[h]))", data)
    assert product.params == approx({name: np.exp(value) for name, value in logs.params.items()})


def test_profile_intervals_match_closed_forms():
    """A line with a slope of exp(c) is profiled, and still has least squares' t. Its variance has n - 2 rows' worth."""
    fit, df = tt.fit("y ~ Normal(a + b*x, s); b = exp(c); at_ten = a + 10*b; v = s^2", LINE), 28
    for name in ("b", "at_ten"):
        exact = stats.t(df, fit.params[name], fit.se[name] * np.sqrt(30 / df))
        assert fit.interval(name, level=0.9) == approx(exact.interval(0.9), rel=1e-5)
    drop = stats.chi2.ppf(0.9, 1)
    ratios = [optimize.brentq(lambda r: df * (np.log(r) + 1 / r - 1) - drop, *ends) for ends in ((0.1, 1), (1, 9))]
    assert fit.interval("v", level=0.9) == approx(tuple(fit.params["v"] * 30 / df * np.array(ratios)), rel=1e-3)


def test_profile_from_a_limit():
    low, high = tt.fit("y ~ BetaBinomial(n, mean=0.3, ballast=k)", {"n": [100] * 8, "y": [30] * 8}).interval("k")
    there = stats.betabinom.logpmf(30, 100, 0.3 * low, 0.7 * low)
    assert high == np.inf
    assert 8 * (stats.binom.logpmf(30, 100, 0.3) - there) == approx(1.9207, abs=2e-3)


def test_profile_of_a_knot_on_a_kink():
    fit = tt.fit("y ~ Normal(a + b*x + c*max(x - k, 0), s)", PEAK)
    assert fit.params["k"] == 5
    drop = 9 / 2 * np.log1p(stats.t.ppf(0.975, 5) ** 2 / 5)  # that of the F test, with 9 rows and 4 coefficients
    for end in fit.interval("k"):
        assert fit.loglik - tt.fit(f"y ~ Normal(a + b*x + c*max(x - {end}, 0), s)", PEAK).loglik == approx(
            drop, abs=5e-3
        )


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32])
def test_narrow_columns_do_not_overflow(dtype):
    data = {"n": np.full(4, 120, dtype), "y": np.array([100, 110, 90, 100], dtype)}
    assert tt.fit("y ~ Binomial(n + n + n, p)", data).params["p"] == approx(100 / 360)


def test_a_billion_trials():
    fit = tt.fit("y ~ Binomial(n, logistic(a))", {"n": [1e9] * 3, "y": [3e8, 3.0001e8, 2.9999e8]})
    assert fit.converged and fit.params["a"] == approx(np.log(3 / 7), abs=1e-9)
    assert fit.loglik == approx(stats.binom.logpmf([3e8, 3.0001e8, 2.9999e8], 1e9, 0.3).sum(), abs=1e-4)


@pytest.mark.parametrize(
    "model, words",
    [
        ("y ~ Binomial(x, p)", "Row 2.*y is 3"),
        ("y ~ Normal(a + b*log(x - 1), s)", "Row 1.*x is 1.*not finite"),
        ("y ~ Normal(a, x - 2)", "Row 1.*sd of Normal"),
        ("y ~ Poisson(m*(x - 1))", "every row is possible|Row 1"),
        ("y ~ Normal(a, s); s < -1", "No value of s"),
    ],
)
def test_impossible_rows_and_models(model, words):
    with pytest.raises(tt.Error, match=words):
        tt.fit(model, {"x": [1, 2, 3], "y": [1, 3, 2]})


@pytest.mark.parametrize("g", ["aaaa", "aabb"])
def test_a_first_level_with_no_events_is_not_taken_for_a_reference(g):
    fit = tt.fit("y ~ Poisson(n*p[g])", {"y": [0, 0, 3 * (g[2] == "b"), 0], "n": [50] * 4, "g": list(g)})
    assert fit.params["p[a]"] == 0


def test_a_changing_sd_that_shrinks_on_to_one_row_is_named():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 30)
    data = {"x": x, "y": rng.normal(1 + x, 0.01 + 0.5 * x)}
    fit = tt.fit("y ~ Normal(c + d*x, a + b*x)", data)
    assert not fit.converged and np.isnan(list(fit.se.values())).all()
    assert len(fit.notes) == 1 and f"sd of Normal shrinks to 0 in row {x.argmin() + 1}," in fit.notes[0]
    assert tt.fit("y ~ Normal(c + d*x, exp(a + b*x))", data).converged
