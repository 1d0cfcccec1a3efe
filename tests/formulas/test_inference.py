"""REML, its tests and the cross-product route, against closed forms and against the general route."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt
from truetalent.fitting import reml
from truetalent.fitting.solve import solve


@pytest.fixture(scope="module")
def balanced():
    """Eight groups, each with three treatments twice."""
    rng = np.random.default_rng(0)
    g, a = np.repeat(np.arange(8), 6), np.tile([0, 0, 1, 1, 2, 2], 8)
    y = 0.6 * a + rng.normal(0, 2, 8)[g] + rng.normal(0, 1, (8, 3))[g, a] + rng.normal(0, 0.7, 48)
    return pl.DataFrame({"g": g, "a": np.array(list("pqr"))[a], "y": y})


@pytest.fixture(scope="module")
def uneven():
    rng = np.random.default_rng(1)
    g, h, x = rng.choice(12, 150, p=rng.dirichlet(np.full(12, 5))), rng.integers(5, size=150), rng.normal(2, 1, 150)
    y = x + rng.normal(0, 2, 12)[g] + rng.normal(0, 1, 12)[g] * x + rng.normal(0, 1, 5)[h] + rng.normal(size=150)
    columns = {"g": g, "h": h, "x": x, "y": y, "w": rng.uniform(1, 3, 150), "up": np.exp(y / 9)}
    return pl.DataFrame(columns | {"a": rng.choice(list("pqr"), 150), "b": rng.choice(list("uv"), 150, p=[0.7, 0.3])})


def named(table, name):
    return table.row(by_predicate=pl.col(table.columns[0]) == name, named=True)


def test_a_balanced_design_gives_the_analysis_of_variance(balanced):
    y = balanced["y"].to_numpy().reshape(8, 3, 2)
    cells, fit = y.mean(axis=2), tt.fit("y ~ a + (1 | g/a)", balanced)
    within, groups, treatments = (
        y.var(axis=2, ddof=1).mean(),
        6 * cells.mean(1).var(ddof=1),
        16 * cells.mean(0).var(ddof=1),
    )
    interaction = 2 * np.square(cells - cells.mean(0) - cells.mean(1)[:, None] + cells.mean()).sum() / 14
    variances = [(groups - interaction) / 6, (interaction - within) / 2, within]
    assert fit.reml and fit.components["group"].to_list() == ["g", "a:g", "Residual"]
    assert fit.components["sd"].to_list() == approx(np.sqrt(variances), rel=1e-5)
    f = treatments / interaction
    assert fit.anova().row(0)[1:] == approx((2, 14, f, stats.f.sf(f, 2, 14)), rel=1e-3)
    gap, se = cells[:, 1].mean() - cells[:, 0].mean(), np.sqrt(interaction / 8)
    reach = stats.t.ppf(0.975, 14) * se
    expected = gap, se, 14, gap / se, 2 * stats.t.sf(abs(gap) / se, 14), gap - reach, gap + reach
    assert list(named(fit.table, "aq").values())[1:-1] == approx(expected, rel=1e-4)
    assert fit.table["p"].is_null().to_list() == [False] * 3 + [True] * 3
    assert np.sqrt(fit.vcov[1, 1]) == approx(se, rel=1e-5) and list(fit.coefficients) == ["(Intercept)", "aq", "ar"]


def test_a_mean_of_coefficients_has_one_interval(balanced):
    model = "m = c + d*(a == 'q'); gap = c + d; y ~ Normal(m + u[g], s); u[g] ~ Normal(0, su)"
    fit = tt.fit(model, balanced, reml=True)
    assert fit.predict({"a": ["q"]}, quantity="m").select("low", "high").row(0) == approx(fit.interval("gap"))
    for table in fit.contrast("d + c"), fit.means(at={"a": "q"}):
        assert table.select("low", "high").row(0) == approx(fit.interval("gap"))


def test_without_groups_it_is_least_squares(uneven):
    fit, line = tt.fit("y ~ x", uneven), stats.linregress(uneven["x"], uneven["y"])
    slope = named(fit.table, "x")
    assert (slope["se"], slope["df"], slope["p"]) == approx((line.stderr, 148, line.pvalue))
    assert fit.loglik == tt.fit("y ~ x", uneven, reml=False).loglik


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        ("y ~ x + (x | g) + (1 | h)", "w"),
        ("y ~ Normal(top[g] + k*x, s); top[g] ~ Normal(c, su)", "w"),
        ("y ~ Normal(c + k[a] + u[g], s); u[g] ~ Normal(0, su)", None),
        ("up ~ LogNormal(c + su*z[g] + v[h]*x, s/w); z[g] ~ Normal(0, 1); v[h] ~ Normal(0, 2*sv)", None),
    ],
)
def test_cross_products_agree_with_the_general_route(uneven, model, weights, monkeypatch):
    restricted = tt.fit(model, uneven, weights, reml=True).solution
    quick, general = restricted.usual, solve(restricted.problem, linear=False)
    assert quick._products and quick.estimate.loglik == approx(general.estimate.loglik, abs=1e-5)
    errors = [np.hypot.reduce(one.estimate.covariance_factor, axis=1) for one in (quick, general)]
    assert errors[0] == approx(errors[1], rel=0.01)
    assert quick.effects.mean == approx(general.marginal.conditional_effects(quick.estimate.theta).mean)
    assert quick.estimate.diagnoses == general.estimate.diagnoses
    free = errors[0] > 0
    assert quick.effects.jacobian[:, free] == approx(
        general.marginal.conditional_effects(quick.estimate.theta).jacobian[:, free], abs=1e-7
    )
    monkeypatch.setattr(reml, "solve_linear", lambda *_, **__: None)
    slow, fixed = reml.solve_restricted(restricted.problem), free & ~restricted.satterthwaite.spreads
    assert slow.estimate.loglik == approx(restricted.estimate.loglik, abs=1e-4)
    dfs = [one.satterthwaite.errors(slice(None)).df[fixed] for one in (slow, restricted)]
    assert dfs[0] == approx(dfs[1], rel=0.03)


def test_an_sd_of_zero_leaves_the_residual_degrees_of_freedom_and_effects_with_width(balanced):
    flat = balanced.with_columns(pl.col("y") - pl.col("y").mean().over("g"))
    fit = tt.fit("y ~ a + (1 | g)", flat)
    assert fit.doubts == {"sd_g": "limit"} and named(fit.table, "aq")["df"] == 45
    assert (fit.effects()["high"] > 0.05).all()


def test_type_three_tests_do_not_depend_on_the_reference(uneven):
    one, other = (tt.fit("y ~ a*b + a*x + (1 | g)", uneven, reference=r).anova() for r in ({}, {"a": "r", "b": "v"}))
    assert one["term"].to_list() == ["a", "b", "x", "a:b", "a:x"]
    assert one["statistic"].to_list() == approx(other["statistic"].to_list(), rel=1e-4)
    gappy = tt.fit("y ~ a*b", uneven, where="not (a == 'r' and b == 'v')").anova()
    assert gappy["df"].to_list() == [2, 1, 1] and gappy["p"].is_null().to_list() == [True, True, False]


def test_other_families_test_by_z(uneven):
    fit = tt.fit("I(y > 2) ~ x", uneven, family="binomial")
    slope = named(fit.table, "x")
    assert not fit.reml and slope["df"] == np.inf
    assert slope["p"] == approx(2 * stats.norm.sf(slope["estimate"] / slope["se"]))


def test_saved_and_printed(balanced, tmp_path):
    fit = tt.fit("y ~ a + (1 | g)", balanced)
    fit.save(tmp_path / "fit.json")
    loaded = tt.load(tmp_path / "fit.json")
    assert loaded.table.equals(fit.table) and loaded.anova().equals(fit.anova())
    assert loaded.ml_loglik == approx(tt.fit("y ~ a + (1 | g)", balanced, reml=False).loglik)
    assert all(words in str(loaded) for words in ("(REML)", "Coefficients", "Residual", "integrated out exactly"))


def test_residuals_in_time_need_no_sd_of_their_own():
    rng, lags = np.random.default_rng(2), np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
    y = rng.multivariate_normal(np.zeros(8), 0.6**lags, 10)
    rows = {"g": np.repeat(np.arange(10), 8), "t": np.tile(np.arange(8), 10), "y": y.ravel()}
    fit = tt.fit("y ~ 1 + ar1(t | g)", rows, dispersion="~ 0", reml=False)
    mean, sd, rho = fit.params.values()
    assert fit.loglik == approx(
        stats.multivariate_normal(np.full(8, mean), sd**2 * rho**lags).logpdf(y).sum(), abs=1e-4
    )
    with pytest.raises(tt.Error, match="Rows 1 and 2 have the same g and t"):
        tt.fit(fit.model, rows | {"t": rows["t"] // 2})
    with pytest.raises(tt.Error, match="must be above 0"):
        tt.fit("y ~ Normal(a + u[g], 0); u[g] ~ Normal(0, s)", rows)


def test_nested_fits_are_compared_by_their_greatest_likelihoods(balanced):
    formulas = {"full": "y ~ a + (1 | g)", "null": "y ~ 1 + (1 | g)"}
    full, null = (tt.fit(formula, balanced, reml=False).loglik for formula in formulas.values())
    comparison = tt.compare({name: tt.fit(formula, balanced) for name, formula in formulas.items()}, folds=3)
    p = stats.chi2.sf(2 * (full - null), 2)
    assert named(comparison.table, "full")["p"] == approx(p) and named(comparison.table, "null")["p"] is None
    assert comparison.rejected == approx({"null": p}) and "could be chance" not in str(comparison)


@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        ("y ~ x", "y ~ poly(x, 2)", True),
        ("y ~ x + (x || g)", "y ~ x + (x | g)", True),
        ("y ~ x", "y ~ a", False),
        ("y ~ x + (1 | h)", "y ~ x + a + (1 | g)", False),
        ("y ~ offset(w)", "y ~ x", False),
        ("y ~ Normal(c + d*x, s)", "y ~ Normal(e*w + c + u[g] + d*x, s); u[g] ~ Normal(0, su)", True),
        ("y ~ Normal(c + d*x, s)", "y ~ Normal(c + d*w + e*h, s)", False),
        ("y ~ Normal(c + d*x, s)", "y ~ Normal(c + d*x + e*max(x - k, 0), s)", False),
    ],
)
def test_only_nested_fits_have_a_p(uneven, small, large, nested):
    table = tt.compare({"small": tt.fit(small, uneven), "large": tt.fit(large, uneven)}, folds=0).table
    assert named(table, "large")["against"] == ("small" if nested else None)


def test_a_level_with_no_events_leaves_the_other_tests():
    rng = np.random.default_rng(0)
    g, x = np.repeat(list("abc"), 30), rng.normal(size=90)
    data = pl.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(1 + 0.3 * x)) * (g != "c")})
    fit, without = (tt.fit("y ~ g + x", rows, family="poisson") for rows in (data, data.filter(pl.col("g") != "c")))
    assert fit.table.filter(name="gc")["p"][0] is None
    assert fit.table["statistic"].drop_nulls().to_list() == approx(without.table["statistic"].to_list(), rel=1e-3)
    assert fit.anova()["statistic"].to_list() == [None, approx(without.anova()["statistic"][1], rel=1e-3)]
    separated = tt.fit("y ~ x", {"x": x, "y": x > 0}, family="binomial")
    assert separated.table["p"].is_null().all()


def test_a_curve_names_the_level_that_it_is_drawn_at(balanced):
    data = balanced.with_columns(x=pl.int_range(48) % 7).filter((pl.col("a") == "q") | (pl.col("g") > 1))
    fit = tt.fit("y ~ x*a + (1 | g)", data)
    assert (fit.curve("x").held, fit.curve("a").held) == ("a q", "")
    assert fit.plot("curve", "x").get_title("left") == "y by x, at a q"


def test_a_smooth_is_found_by_the_name_that_r_gives_it(balanced):
    fit = tt.fit("y ~ s(Solar.R)", balanced.rename({"g": "Solar.R"}))
    assert fit.smooth("s(Solar.R)").equals(fit.smooth())


def test_listed_weights_are_asked_for_again(balanced):
    weights = 1 + np.arange(48) % 3
    fit = tt.fit("y ~ Normal(m, s)", balanced, weights=weights)
    with pytest.raises(tt.DataError, match="again as weights="):
        fit.with_data(balanced)
    assert fit.with_data(balanced, weights=weights).residuals().equals(fit.residuals())
