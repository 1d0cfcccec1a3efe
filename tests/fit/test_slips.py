"""Models as people write them, which once gave a wrong answer or a needless refusal."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt

pytestmark = pytest.mark.filterwarnings("ignore::truetalent.PredictionWarning")

RNG = np.random.default_rng(0)
CELLS = pl.DataFrame({"a": np.tile(np.repeat(list("AB"), 3), 8), "b": np.tile(list("HLM"), 16)})
CELLS = CELLS.with_columns(c=np.repeat([1, 2], 24), x=RNG.normal(size=48), y=RNG.poisson(30, 48))


@pytest.mark.parametrize(
    ("mean", "by"),
    [
        ("exp(m + u[a] + v[b] + uv[a, b])", "ab"),
        ("exp(uv[b, a] + v[b] + u[a])", "ab"),
        ("exp(m + u[a] + uv[a, b])", "ab"),
        ("m * u[a] * v[b] * uv[a, b]", "ab"),
        ("exp(m + u[a] + v[b] + w[c] + uv[a, b] + uw[a, c] + vw[b, c] + uvw[a, b, c])", "abc"),
    ],
)
@pytest.mark.parametrize("where", [None, "not (a == 'A' and b == 'H')"])
def test_interactions_have_treatment_contrasts(mean, by, where):
    fit = tt.fit(f"y ~ Poisson({mean})", CELLS, where=where)
    rows = CELLS.filter((pl.col("a") != "A") | (pl.col("b") != "H")) if where else CELLS
    assert set(fit.doubts.values()) == {"reference"} and fit.df == rows.n_unique(list(by))
    assert fit.predict(rows)["mean"].to_list() == approx(rows.select(pl.col("y").mean().over(*by))["y"].to_list(), 1e-4)


def test_an_interaction_is_the_contrast_that_glm_gives():
    fit = tt.fit("y ~ Poisson(exp(m + u[a] + v[b] + uv[a, b]))", CELLS)
    totals = CELLS.filter(pl.col("b") != "L").group_by("a", "b").sum().sort("a", "b")["y"].to_numpy()
    assert fit.params["uv[B, M]"] == approx(np.log(totals) @ [1, -1, -1, 1], abs=1e-5)
    assert fit.se["uv[B, M]"] == approx(np.sqrt((1 / totals).sum()), rel=1e-4)
    assert len(fit.notes) == 3


def test_a_covariate_that_an_interaction_covers_is_still_unidentified():
    assert tt.fit("y ~ Poisson(exp(k*c + u[a] + uc[a, c]))", CELLS).doubts["k"] == "unidentified"


@pytest.mark.parametrize("mean", ["m + time*Time", "m + TIME*log(time)", "m + time*x + u[Time]"])
def test_one_column_in_two_spellings_is_refused(mean):
    with pytest.raises(tt.ModelError, match="both be read as the column Time"):
        tt.fit(f"y ~ Normal({mean}, s)", CELLS.rename({"c": "Time"}))


def test_a_coefficient_may_be_declared_and_a_square_may_be_in_any_case():
    rows = CELLS.rename({"c": "Time"})
    assert "time" in tt.fit("param time; y ~ Normal(m + time*Time, s)", rows).params
    assert tt.fit("y ~ Normal(m + k*time*time, s)", rows).converged


EXPOSED = CELLS.with_columns(t=np.arange(48) % 4 * 10).with_columns(y=pl.col("y") * pl.col("t") // 100)


@pytest.mark.parametrize(
    "model",
    [
        "y ~ Poisson(exp(m + k*x + log(t)))",
        "eta = log(t/365) + m - k*x; y ~ NegBinomial(mean=exp(eta), shape=5)",
        "y ~ Poisson(exp(m + log(t) + u[b])); u[b] ~ Normal(0, 0.3)",
        "y ~ Tweedie(mean=exp(m + log(t)), dispersion=d, power=1.5)",
        "y ~ ZeroInflated(0.1, Poisson(exp(m + log(t))))",
        "y ~ Poisson(t*exp(m + k*log(t)))",
        "y ~ Poisson(exp(m + k*log(t)))",
        "y ~ Binomial(t, logistic(m + k*log(t) + q*x/t))",
        "y > 4 ~ Bernoulli(1 - exp(-exp(m + log(t))))",
    ],
)
def test_a_row_of_no_exposure_adds_nothing(model):
    fit, without = tt.fit(model, EXPOSED), tt.fit(model, EXPOSED, where="t > 0")
    assert fit.params == approx(without.params, abs=1e-3) and fit.loglik == approx(without.loglik)
    assert without.predict(EXPOSED[:2])["mean"].to_list() == approx([0, fit.predict(EXPOSED[1])["mean"][0]], abs=1e-3)


@pytest.mark.parametrize("row", [{"y": 2, "t": 0}, {"y": 0, "t": -1}])
def test_a_count_needs_an_exposure(row):
    with pytest.raises(tt.DataError, match="Row 2"):
        tt.fit("y ~ Poisson(exp(m + log(t)))", {"y": [3, row["y"]], "t": [10, row["t"]]})


@pytest.mark.parametrize("seed", [1, 3])
@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("y ~ Normal(a + b*t + u[g] + v[g]*t, s); u[g], v[g] ~ Correlated(su, sv, r)", "s su sv r"),
        ("y ~ Normal(a + u[g] + v[g, t], s); u[g] ~ Normal(0, su); v[g, t] ~ Normal(0, sv)", "s sv"),
        ("y ~ Normal(a + u[g, t], s); u[g, t] ~ AR1(su, r)", "s su r"),
    ],
)
def test_variances_that_trade_off_are_unidentified(model, names, seed):
    rng, g, t = np.random.default_rng(seed), np.repeat(np.arange(30), 2), np.tile([0, 1], 30)
    y = rng.normal(size=30)[g] + rng.normal(size=30)[g] * t + rng.normal(size=60)
    fit = tt.fit(model, {"g": g, "t": t, "y": y})
    assert fit.converged and fit.doubts == dict.fromkeys(names.split(), "unidentified")
    assert fit.df == len(fit.params) - 1 and 0.1 < fit.se["a"] < 0.4


def test_a_column_called_y_may_hold_y_and_n():
    fit = tt.fit("y ~ Bernoulli(p)", {"y": list("yyyn")})
    assert (fit.n, fit.params["p"]) == (4, approx(0.75))


def test_a_formulas_offset_may_be_the_log_of_no_exposure():
    rows = {"y": [0, 3, 5, 2], "t": [0, 1, 3, None]}
    fit = tt.fit("y ~ offset(log(t))", rows, family="poisson")
    assert fit.predict({"t": [0, 1]})["mean"].to_list() == approx([0, 2])


def test_successes_and_failures_give_a_new_row_its_trials():
    rows = {"won": [1, 3], "lost": [5, 7]}
    fit = tt.fit("cbind(won, lost) ~ 1", rows, family="binomial")
    assert fit.predict(rows)["mean"].to_list() == approx([1.5, 2.5])


def test_effects_that_cannot_be_told_from_luck_have_no_interval():
    fit = tt.fit("y ~ Normal(m + u[g], s); u[g] ~ Normal(0, t)", {"y": [1, 2.5, 3, 2.2, 5, 1], "g": list("abcdef")})
    assert fit.effects("u")["low"].null_count() == 6


def test_a_rival_in_one_cycle_leaves_the_phase_of_another_alone():
    t = np.arange(80)
    rows = {"t": t, "y": 3 * np.sin(t / 2 + 1) + np.random.default_rng(0).normal(size=80)}
    fit = tt.fit("y ~ Normal(a*sin(t/2 + phase) + b*sin(w*t), s); 0.7 < w < 3", rows)
    assert fit.rivals and all(abs(rival.params["phase"] - fit.params["phase"]) < 0.2 for rival in fit.rivals)


def test_a_separated_fit_tabulates_the_intervals_that_it_has():
    table = tt.fit("y ~ Poisson(exp(r[c]))", {"c": list("AABB"), "y": [0, 0, 3, 6]}).table
    assert table["low"][0] == -np.inf and table["high"][0] == approx(np.log(1.92 / 2), abs=0.01)
    assert table["low"][1] < np.log(4.5) < table["high"][1]
