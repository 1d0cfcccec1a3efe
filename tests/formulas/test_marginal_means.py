"""Means, contrasts, slopes and relativities, against closed forms and against other ways to say the same thing."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, logit

import truetalent as tt
from truetalent.cli import main


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 240
    a, b = rng.choice(["p", "q", "r"], n, p=[0.5, 0.3, 0.2]), rng.choice(["no", "yes"], n, p=[0.7, 0.3])
    g, x, e = rng.integers(0, 12, n), rng.uniform(0, 10, n), rng.uniform(1, 3, n)
    eta = 0.5 * (a == "q") + 0.4 * (b == "yes") + rng.normal(0, 0.4, 12)[g]
    return pl.DataFrame(
        {"a": a, "b": b, "g": g, "x": x, "e": e, "t": np.arange(n), "n": 9}
        | {"y": 5 + eta + 0.5 * np.minimum(x, 6) + rng.normal(0, 0.5, n), "count": rng.poisson(e * np.exp(eta))}
        | {"s": rng.binomial(9, expit(eta - 0.2 * x))}
    )


def ends(table):
    return table.select("low", "high").to_numpy()


def test_a_mean_is_the_plain_average_of_its_cells_means(rows):
    fit, cells = tt.fit("y ~ a*b", rows), rows.group_by("a", "b").agg(pl.mean("y"), pl.len()).sort("a", "b")
    mean = cells["y"].to_numpy().reshape(3, 2).mean(axis=1)
    se = fit.params["sigma"] * np.sqrt((1 / cells["len"].to_numpy()).reshape(3, 2).sum(axis=1)) / 2
    table = fit.means("a")
    assert table.rows() == [
        approx((level, m, s, 234, *stats.t.interval(0.95, 234, m, s)))
        for level, m, s in zip("pqr", mean, se, strict=True)
    ]
    pairs = fit.contrast("a")
    assert pairs["contrast"].to_list() == ["a q - p", "a r - p", "a r - q"]
    assert pairs["se"][2] == approx(np.hypot(se[1], se[2]))
    assert pairs["p_holm"].min() == approx(3 * pairs["p"].min())
    assert fit.contrast("aq + `aq:byes`/2").row(0)[1:] == approx(pairs.row(0)[1:-1])
    assert fit.contrast({"corner": "(Intercept) + aq + byes + aq:byes"})["estimate"][0] == approx(cells["y"][3])


def test_factors_are_balanced_inside_the_link_however_the_model_is_written(rows):
    fit = tt.fit("cbind(s, n - s) ~ a + b + x", rows, family="binomial")
    grid = {"a": list("pqrpqr"), "b": ["no"] * 3 + ["yes"] * 3, "x": [rows["x"].mean()] * 6}
    expected = expit(logit(fit.predict(grid)["mean"].to_numpy()).reshape(2, 3).mean(axis=0))
    assert fit.means("a")["mean"].to_numpy() == approx(expected)
    assert expit(fit.means("a", scale="link")["mean"].to_numpy()) == approx(expected)
    for model in fit.model, "s ~ Binomial(n, logistic(c[a] + d[b] + k*x))":
        assert ends(tt.fit(model, rows).means("a")) == approx(ends(fit.means("a")), rel=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        "count ~ Poisson(e*exp(c[a] + k*x))",
        "y ~ Normal(c[a] + top*(1 - exp(-x/w)), sigma)",
        "y ~ Normal(c[a] + smooth(x, k=5), sigma)",
        "count ~ Poisson(e*exp(c + k*x + u[a])); u[a] ~ Normal(0, 0.5)",
    ],
)
def test_a_mean_with_nothing_to_balance_is_the_prediction(rows, model):
    fit, at = tt.fit(model, rows), {"x": [2, 7]} | ({"e": 2} if "e*" in model else {})
    table = fit.means("a", at=at)
    predicted = fit.predict(table.select("a", *at))
    skewed = 2e-3 if "u[a]" in model else 1e-6  # a level's skew enters as it does in `effects`
    assert table.select("mean", "low", "high").to_numpy() == approx(predicted[:, :3].to_numpy(), rel=skewed)


def test_many_factors_need_no_grid_of_them_all():
    rng = np.random.default_rng(1)
    table = {f"f{i}": rng.choice(list("abcd"), 300) for i in range(16)} | {"y": rng.poisson(3, 300)}
    fit = tt.fit("y ~ .", table, family="poisson")
    assert fit.relativities("f3")["relativity"][1] == approx(np.exp(fit.params["f3b"]))
    assert ends(fit.relativities("f3"))[:2] == approx(np.exp([[0, 0], fit.interval("f3b")]))


def test_what_rests_on_an_empty_cell_is_not_estimable(rows, tmp_path):
    # The second is the reference, whose own column is not the one that is dropped.
    for empty, formula, family in ("q", "y ~ a*b", None), ("p", "count ~ a*b + offset(log(e))", "poisson"):
        tt.fit(formula, rows, family=family, where=f"not (a == '{empty}' and b == 'no')").save(tmp_path / "fit.json")
        fit, expected = tt.load(tmp_path / "fit.json"), [level == empty for level in "pqr"]
        with pytest.warns(UserWarning, match=rf"Not estimable, and left blank: \(a {empty}\)"):
            assert fit.means("a")["mean"].is_null().to_list() == expected
        with pytest.warns(UserWarning, match="Not estimable"):
            assert (
                fit.predict({"a": list("pqr"), "b": ["no"] * 3, "e": [1] * 3})["mean"].is_null().to_list() == expected
            )
        assert fit.means("a", at={"b": "yes"})["mean"].null_count() == 0


def test_a_dropped_number_must_keep_to_its_relation(rows):
    fit = tt.fit("y ~ x + double + scale(x)", rows.with_columns(double=2 * pl.col("x") + 1))
    with pytest.warns(UserWarning, match="row 2.*double could not be estimated"):
        kept, broken = fit.predict({"x": [3, 3], "double": [7, 8]})["mean"]
    assert broken is None and kept == approx(fit.predict({"x": [3]})["mean"][0])
    with pytest.warns(UserWarning, match="Not estimable"):
        assert fit.slopes("x")["estimate"][0] is None
    with pytest.raises(tt.Error, match="double is not estimable"):
        fit.contrast("double - x")


@pytest.mark.filterwarnings("ignore:x lies outside")
def test_slopes_average_over_rows_and_trials(rows):
    fit = tt.fit("cbind(s, n - s) ~ b + x", rows, family="binomial")

    def mean(**changes):
        return fit.predict(rows.drop("n").with_columns(**changes))["mean"].mean()

    step = mean(x=pl.col("x") + 1e-4) - mean(x=pl.col("x") - 1e-4)
    assert fit.slopes()["term"].to_list() == ["b yes - no", "x"]
    assert fit.slopes()["estimate"].to_list() == approx([mean(b=pl.lit("yes")) - mean(b=pl.lit("no")), step / 2e-4])


def test_a_mixed_models_slope_is_its_coefficient(rows):
    fit = tt.fit("y ~ x*b + (1 | g)", rows)
    assert fit.slopes("x", by="b").row(1)[2:] == approx(fit.contrast("x + x:byes").row(0)[1:])


@pytest.mark.parametrize("curve", ["k*min(x, knot)", "smooth(x, k=6)", "k*x + h*past(y, by=g, time=t, half_life=30)"])
def test_a_curves_average_slope_is_its_rise_over_an_even_range(rows, curve):
    fit = tt.fit(f"y ~ Normal(c + {curve}, sigma)", rows)
    slope, rise = fit.slopes("x"), fit.contrast("x", at={"x": [0.1, 9.9]})
    assert slope["estimate"][0] == approx(rise["estimate"][0] / 9.8, rel=0.1)
    assert slope["se"][0] == approx(rise["se"][0] / 9.8, rel=0.2)


def test_credibility_is_buhlmanns(rows):
    groups = rows.group_by("g").agg(pl.len(), pl.sum("e")).sort("g")
    normal = tt.fit("y ~ x + (1 | g)", rows)
    ballast, n = (normal.params["sigma"] / normal.params["sd_g"]) ** 2, groups["len"].to_numpy()
    assert normal.relativities("g")["credibility"].to_numpy() == approx(n / (n + ballast))
    gamma = tt.fit("count ~ Poisson(e*base*v[g]); v[g] ~ Gamma(mean=1, shape=k)", rows)
    table, expected = gamma.relativities("g"), groups["e"].to_numpy() * gamma.params["base"]
    assert table["credibility"].to_numpy() == approx(expected / (expected + gamma.params["k"]), abs=1e-3)
    assert table.select("relativity", "low", "high").to_numpy() == approx(
        gamma.effects().select("mean", "low", "high").to_numpy(), rel=1e-6
    )


def test_a_nested_group_is_read_within_its_parent(rows):
    fit = tt.fit("y ~ x + (1 | a/g)", rows)
    assert len(fit.relativities("g", by="a")) == len(rows["a", "g"].unique())
    with pytest.raises(tt.Error, match="g has effects only within a"):
        fit.means("g")


def test_a_contrast_has_the_interval_that_it_would_have_by_name(rows):
    model = "y ~ Normal(c + top*(1 - exp(-x/w)), sigma)"
    named = tt.fit(f"{model}; start = top/w", rows)
    assert ends(tt.fit(model, rows).contrast("top/w"))[0] == approx(named.interval("start"), rel=1e-4)


def test_a_posterior_is_read_draw_by_draw(rows):
    posterior = tt.sample("count ~ a + offset(log(e)) + (1 | g)", rows, family="poisson", draws=400)
    draws = posterior.draws
    ratio, gap = np.exp(draws["aq"]), draws["u_g"][:, 1] - draws["u_g"][:, 0]
    assert posterior.relativities("a").row(1)[1:] == approx(
        (ratio.mean(), ratio.std(ddof=1), *np.quantile(ratio, [0.025, 0.975]))
    )
    assert posterior.contrast("u_g[1] - u_g[0]")["chance_above"][0] == approx((gap > 0).mean())
    assert posterior.means("a", at={"e": 1})["mean"][0] == approx(np.exp(draws["(Intercept)"]).mean())
    fit = tt.fit(posterior.model, rows)
    assert posterior.relativities("g")["credibility"].to_numpy() == approx(
        fit.relativities("g")["credibility"].to_numpy(), abs=0.06
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.means("x"), "x is a number"),
        (lambda fit: fit.means("aa"), "Did you mean 'a'"),
        (lambda fit: fit.means("a", by="a"), "twice"),
        (lambda fit: fit.means(at={"a": "z"}), "no level of a 'z'"),
        (lambda fit: fit.means(at={"x": ["high"]}), "must be a number"),
        (lambda fit: fit.means(at={"x": float("nan")}), "must be a number"),
        (lambda fit: fit.means(scale="log"), "no scale"),
        (lambda fit: fit.contrast("aq - ap"), "reference level has no coefficient"),
        (lambda fit: fit.contrast("aq", by="a"), "Leave them out"),
        (lambda fit: fit.contrast("__import__('os')"), "no function"),
        (lambda fit: fit.relativities("a"), "not above 0"),
    ],
)
def test_a_mistake_is_named(rows, call, message):
    with pytest.raises(tt.Error, match=message):
        call(tt.fit("I(y - 8) ~ a + x", rows))


def test_the_command_reads_a_fit_and_a_saved_one(rows, tmp_path, capsys):
    data, saved = str(tmp_path / "rows.csv"), str(tmp_path / "fit.json")
    rows.write_csv(data)

    def command(*words):
        with pytest.raises(SystemExit) as stopped:
            main(words)
        return stopped.value.code

    assert command("fit", data, "--model", "y ~ a + x", "--means", "a", "--at", "x=2", "--save", saved) == 0
    assert "Marginal means" in capsys.readouterr().out
    assert command("show", saved, "--contrast", "aq - ar", "--json") == 0
    (shown,) = json.loads(capsys.readouterr().out)["table"]
    assert shown == approx(tt.fit("y ~ a + x", rows).contrast("aq - ar").row(0, named=True))
    assert command("show", saved, "--at", "x=2") == 2


def test_a_curve_across_a_factor_follows_all_of_its_terms(rows):
    fit = tt.fit("y ~ a + factor(g) + s(x, by = a, k = 4)", rows)
    held = {"g": rows["g"].mode().min(), "x": rows["x"].quantile(0.5, "lower")}
    assert fit.curve("a").line["mean"].to_numpy() == approx(fit.means("a", at=held)["mean"].to_numpy())
    assert tt.fit("y ~ a + (1 | g)", rows).curve_columns == ["a", "g"]
