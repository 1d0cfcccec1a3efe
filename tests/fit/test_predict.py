"""Means and intervals, against closed forms and by their coverage."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import truetalent as tt
from fit.examples import LINE, SHOTS, fitted, line, shots
from truetalent.results.predicting import PredictionWarning

pytestmark = pytest.mark.filterwarnings("ignore::truetalent.PredictionWarning")


@pytest.mark.parametrize("rows, level", [(4, 0.95), (8, 0.8), (30, 0.99)])
def test_a_line_has_the_exact_t_intervals(rows, level):
    data, at = line(rows), np.array([1.0, 5, 14])
    design, new = (np.column_stack([np.ones(len(x)), x]) for x in (data["x"].to_numpy(), at))
    beta, (squares,), *_ = np.linalg.lstsq(design, data["y"].to_numpy())
    leverage = np.einsum("ij,jk,ik->i", new, np.linalg.inv(design.T @ design), new)
    mean, outcome = (stats.t(rows - 2, new @ beta, np.sqrt(squares / (rows - 2) * v)) for v in (leverage, 1 + leverage))
    fit = tt.fit(LINE, data)
    expected = [new @ beta, *mean.interval(level), *outcome.interval(level)]
    assert approx(np.array(expected), rel=1e-5) == fit.predict({"x": at}, level=level).to_numpy().T
    assert fit.odds({"x": at}, line=3)["over"].to_numpy() == approx(outcome.sf(3), rel=1e-5)


def test_a_logistic_interval_is_the_delta_method_on_log_odds():
    fit = fitted("made ~ Binomial(tried, logistic(a + b*home))", shots)
    away = fit.predict({"home": [0], "tried": [10]}).row(0)
    assert away[:3] == approx(10 * expit(fit.params["a"] + np.array([0, -1.959964, 1.959964]) * fit.se["a"]))
    assert away[3:] == stats.binom(10, away[0] / 10).interval(0.95)


YEARS = np.arange(2015.0, 2025)
DECAY = {"x": YEARS, "y": 50 * np.exp(-0.23 * (YEARS - 2015)) + np.random.default_rng(0).normal(0, 1, 10)}
COUNTS = {"x": YEARS - 2015, "y": [3, 2, 6, 5, 9, 8, 15, 19, 21, 30]}


@pytest.mark.parametrize(
    "data, one, other",
    [
        (DECAY, "y ~ Normal(a*exp(-b*x), s)", "y ~ Normal(a*exp(-b*(x - 2020)), s)"),
        (DECAY, "y ~ Normal(a + b*x + c*x^2, s)", "y ~ Normal(a + b*(x - mean(x)) + c*(x - 2020)^2, exp(t))"),
        (COUNTS, "y ~ Poisson(a*exp(b*x))", "y ~ Poisson(exp(a + x/b))"),
        (COUNTS, "y ~ Gamma(mean=a*b^x, shape=k)", "y ~ Gamma(mean=exp(a + b*x), shape=1/c^2)"),
    ],
)
def test_parameterisation_changes_nothing(data, one, other):
    first, second = (tt.fit(model, data).predict(data).to_numpy() for model in (one, other))
    assert first == approx(second, rel=1e-3)


@pytest.mark.parametrize(
    "model, draw",
    [
        ("y ~ Gamma(mean=exp(a + b*x), shape=k)", lambda rng, x: rng.gamma(5, np.exp(x) / 5)),
        ("y ~ LogNormal(a + b*x, s)", lambda rng, x: rng.lognormal(x, 0.5)),
    ],
)
def test_outcome_intervals_cover_with_eight_rows(model, draw):
    rng, x, hits = np.random.default_rng(0), np.linspace(0, 1, 8), []
    for _ in range(50):
        table = tt.fit(model, {"x": x, "y": draw(rng, x)}).predict({"x": x}, level=0.9)
        later = draw(rng, np.tile(x, (200, 1)))
        hits.append(np.mean((later > table["outcome_low"].to_numpy()) & (later < table["outcome_high"].to_numpy())))
    assert np.mean(hits) == approx(0.9, abs=0.035)  # with the estimates taken as true, it is 0.76


def test_rows_keep_their_order_and_a_blank_gives_nulls():
    fit, x = fitted(LINE, line), [9.0, None, 1.0, 9.0] * 10
    table = fit.predict({"X": x, "y": ["to be played"] * 40})
    assert table.row(1) == (None,) * 5 and table.row(0) == table.row(39)
    assert table[[0, 2]].to_numpy() == approx(fit.predict({"x": [9, 1]}).to_numpy())
    assert fit.predict({"x": x}, where="x < 5").height == 10


def test_a_row_does_not_depend_on_its_company():
    fit, data = fitted(SHOTS, shots), shots()
    assert fit.predict(data)[[5, 900]].to_numpy() == approx(fit.predict(data[[5, 900]]).to_numpy(), rel=1e-9)


def test_tables_come_back_as_they_went_in():
    fit = tt.fit(LINE, line().to_pandas())
    assert isinstance(fit.predict(pd.DataFrame({"x": [1]})), pd.DataFrame) and isinstance(fit.residuals(), pd.DataFrame)
    assert isinstance(fit.predict({"x": [1]}), pl.DataFrame)


def test_a_quantity_needs_only_its_own_columns():
    fit, row = fitted(SHOTS, shots), {"player": ["007"], "opponent": ["t1"], "home": [1]}
    rate = fit.predict(row, quantity="p")
    assert rate.columns == ["mean", "low", "high"]
    assert 8 * rate.to_numpy() == approx(fit.predict(row | {"tried": [8]}).to_numpy()[:, :3])


def test_text_and_filled_blanks_are_worked_out_on_the_new_rows():
    fit = fitted('made ~ Poisson(exp(a + b*(player == "007") + c*fill(home, mean(home))))', shots)
    a, b, c = fit.params.values()
    found = fit.predict({"player": ["007", "7", None], "home": [1, None, 1]})["mean"]
    assert found.to_list() == approx([np.exp(a + b + c), np.exp(a + c * shots()["home"].mean()), None])


def test_no_trials_and_no_exposure_give_exactly_nothing():
    assert fitted("made ~ Binomial(tried, p)", shots).predict({"tried": [0]}).row(0) == (0,) * 5
    assert fitted("made ~ Poisson(tried * rate)", shots).predict({"tried": [0]}).row(0) == (0,) * 5


@pytest.mark.parametrize("model", ["y ~ Binomial(n, p)", "n - y ~ Binomial(n, 1 - p[g])", "y ~ Poisson(n * p)"])
def test_nothing_yet_is_not_never(model):
    fit, row = tt.fit(model, {"y": [0, 0], "n": [50, 50], "g": ["a", "a"]}), {"n": [100], "g": ["a"]}
    mean, low, high, *_ = fit.predict(row).row(0)
    assert mean in (approx(0), approx(100)) and high - low == approx(1.92, rel=0.05)
    assert 0.1 < 1 - fit.odds(row, round(mean))["push"][0] < 0.35  # Jeffreys's prior gives 0.29


def test_an_impossible_prediction_is_refused_by_row():
    fit = tt.fit("y ~ Binomial(n, a + b*x)", {"x": [1, 2, 3, 4], "n": [100] * 4, "y": [20, 40, 60, 80]})
    for ask in (fit.predict, fit.simulate, lambda rows: fit.odds(rows, 5)):
        with pytest.raises(tt.DataError, match=r"Row 2: where x is 6, the p of Binomial comes to 1\.2"):
            ask({"x": [2, 6], "n": [10, 10]})
    assert fit.predict({"x": [4.95], "n": [10]})["high"][0] == 10
    assert sum(fit.odds({"x": [4.95], "n": [10]}, 9).row(0)) == approx(1)


def test_extrapolation_is_noted_but_not_of_trials_or_exposure():
    age = np.arange(19, 38)
    fit = tt.fit("y ~ Normal(a + b*age + c*age^2 + d*age^3 + e*age^4, s)", {"age": age, "y": np.sin(age)})
    with pytest.warns(PredictionWarning, match="age lies outside the fitted 19 to 37 in row 2, reaching 55"):
        fit.predict({"age": [30, 55]})
    assert len(fit.cautions({"age": [55]})) == 1 and fit.cautions({"age": [19, 37]}) == []
    for model in ("made ~ Binomial(tried, p)", "made ~ Poisson(tried * rate)"):
        assert fitted(model, shots).cautions({"tried": [500]}) == []


@pytest.mark.parametrize("model", ["y ~ Normal(c + a*b*x, s)", "y ~ Normal(min(c + a*x, cap), s)"])
def test_an_unidentified_fit_predicts_what_is_determined(model):
    data, at = line().with_columns(y=pl.col("y") + pl.col("x") ** 2 / 8), {"x": [2, 7]}
    assert tt.fit(model, data).predict(at).to_numpy() == approx(tt.fit(LINE, data).predict(at).to_numpy(), rel=0.01)


def test_leagues_that_never_meet_are_predicted_only_within():
    pairs = ["AB", "BC", "CA", "XY", "YZ", "ZX"] * 4
    data = {"home": [p[0] for p in pairs], "away": [p[1] for p in pairs], "y": np.random.default_rng(0).normal(size=24)}
    fit, games = (
        tt.fit("y ~ Normal(edge + r[home] - r[away], s)", data),
        {"home": ["A", "Z", "A"], "away": ["C", "Y", "X"]},
    )
    for table in (fit.predict(games), fit.odds(games, 0)):
        assert table.null_count().row(0) == (1,) * table.width and table.row(2)[0] is None
    assert "does not determine row 3" in fit.cautions(games)[0]


def test_separation_gives_the_limit_with_a_one_sided_interval():
    fit = tt.fit("y ~ Bernoulli(logistic(a + b*x))", {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]})
    mean, low, high = fit.predict({"x": [6]}).row(0)[:3]
    assert (mean, high) == approx((1, 1)) and 0.3 < low < 0.9
    assert fit.doubts["b"] == "unbounded" and fit.interval("b")[1] == np.inf


@pytest.mark.parametrize("mean", ["t*r[c]", "t*exp(r[c])", "exp(a + r[c] + log(t))"])
def test_a_class_with_no_events_gets_the_same_answer_however_it_is_written(mean):
    claims = {"c": list("AABBCC"), "t": [4, 6, 5, 5, 1, 1], "y": [0, 0, 3, 6, 0, 0]}
    fit, new = tt.fit(f"y ~ Poisson({mean})", claims), {"c": list("ABC"), "t": [1, 1, 1]}
    table = fit.predict(new)
    assert table["mean"].to_list() == approx([0, 0.9, 0], abs=1e-5)
    assert table["high"].to_list() == approx([1.92 / 10, 0.9 * np.exp(1.96 / 3), 1.92 / 2], rel=0.02)
    assert fit.odds(new, 0.5)["over"][0] == approx(0.032, abs=0.003)


def test_a_parameter_on_a_bound_is_not_taken_as_known():
    x = np.linspace(-1, 1, 30)
    rows = {"x": x, "y": 1.1 * x + np.cos(40 * x)}
    fit = tt.fit("y ~ Normal(b*x, s); b < 1", rows)
    assert fit.doubts == {"b": "bound"}
    assert fit.predict({"x": [1]})["low"][0] == approx(fit.interval("b")[0], abs=0.05)


def test_predictions_allow_for_a_rival_that_is_nearly_as_good():
    x = np.append(np.arange(20.0), 0.5)  # whole numbers cannot tell w from w + 2 pi, and the last row hardly can
    rows = {"x": x, "y": np.append(np.sin(x[:-1]) + 0.2 * np.cos(50 * x[:-1] ** 2), 0.01)}
    fit = tt.fit("y ~ Normal(sin(w*x), s); 0 < w < 8", rows, start={"w": 1 + 2 * np.pi})
    whole, half = (fit.predict({"x": [x]}).row(0)[:3] for x in (1, 1.5))
    assert whole[2] - whole[1] < 0.1 and half[1] < -0.9 and half[2] > 0.9
    assert fit.simulate({"x": [1.5]}, draws=500, seed=0)["y"].std() > 0.7


@pytest.mark.parametrize("effect", ["", " + u[g]"])
def test_predictions_allow_for_where_a_step_may_lie(effect, tmp_path):
    rng, x, g = np.random.default_rng(0), np.r_[np.arange(20.0), np.arange(30.0, 50)], np.arange(40) % 4
    rows = {"x": x, "g": g, "y": 5.0 * (x > 25) + rng.normal(0, 0.2, 40) + 0.2 * g * bool(effect)}
    fit = tt.fit(f"y ~ Normal(a + d*(x > k){effect}, s)" + "; u[g] ~ Normal(0, su)" * bool(effect), rows)
    new = {"x": [5, 22, 27, 45], "g": [0] * 4}
    found = fit.predict(new)
    low, high = found["low"].to_numpy(), found["high"].to_numpy()
    assert (high - low)[[0, 3]].max() < 0.5  # far from the step
    assert low[1:3].max() < 0.2 and high[1:3].min() > 4.8  # no row says which side these are on
    assert fit.simulate({"x": [25], "g": [0]}, draws=500, seed=0)["y"].std() == approx(2.5, rel=0.15)
    fit.save(tmp_path / "fit.json")
    assert tt.load(tmp_path / "fit.json").predict(new).to_numpy() == approx(found.to_numpy())


def test_a_weight_of_two_is_a_repeated_row():
    data = line(12).with_columns(w=pl.Series([2, 1, 0, 1] * 3))
    weighted, repeated = tt.fit(LINE, data, weights="w"), tt.fit(LINE, data[np.repeat(np.arange(12), data["w"])])
    for name in ("params", "se", "n", "bic"):
        assert getattr(weighted, name) == approx(getattr(repeated, name))
    assert weighted.predict(data).to_numpy() == approx(repeated.predict(data).to_numpy())
    assert tt.fit(LINE, data, weights=data["w"], where="x > 1").params == tt.fit(LINE, data, "w", where="x > 1").params
    assert "3 rows with a weight of 0" in weighted.notes[0]


def test_a_density_predicts_only_its_definitions():
    fit = tt.fit("m = a + b*x; y ~ LogDensity(-(y - m)^2 / 2)", line())
    assert fit.predict({"x": [2]}, quantity="m")["mean"][0] == approx(fit.params["a"] + 2 * fit.params["b"])
    for ask in (fit.predict, fit.simulate, fit.residuals, lambda rows: fit.odds(rows, 1)):
        with pytest.raises(tt.ModelError, match="gives only a density"):
            ask({"x": [2], "y": [1]})


FREE = "made ~ Binomial(tried, logistic(mu + b*home + bonus[opponent]))"
ROW = {"tried": [5], "home": [1], "opponent": ["t1"]}


@pytest.mark.parametrize(
    "ask, message",
    [
        (lambda f: f.predict(ROW | {"opponent": ["t99"]}), "Row 1: bonus has no value for opponent 't99'"),
        (lambda f: f.predict({"tried": [5], "hom": [1], "opponent": ["t1"]}), "no column 'home'. Did you mean 'hom'"),
        (lambda f: f.predict({"tried": [5], "home": [1]}), "no column 'opponent'"),
        (lambda f: f.predict({"other": [5]}), "The model needs"),
        (lambda f: f.predict(ROW | {"tried": [-2.5]}), "comes to -2.5, but must be at least 0"),
        (lambda f: f.predict(ROW | {"home": ["2020-01-01"]}), "must hold numbers"),
        (lambda f: f.predict(ROW, quantity="p"), "no definition 'p'"),
        (lambda f: f.predict(ROW, outcome="home"), "not made of this model's outcomes"),
        (lambda f: f.predict(ROW, level=95), "give 0.95"),
        (lambda f: f.odds(ROW, line=None), "Give a number"),
        (lambda f: f.odds(ROW, line="total"), "no column 'total'"),
        (lambda f: f.simulate(ROW, draws=0), "draws is 0"),
        (lambda f: f.simulate(ROW, draws=10**9), "fewer draws"),
        (lambda f: f.effects("bonsu"), "Did you mean 'bonus'"),
        (lambda f: f.interval("m"), "Did you mean 'mu'"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(tt.Error, match=message):
        ask(fitted(FREE, shots))
