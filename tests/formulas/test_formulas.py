import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import truetalent as tt

from .table import table

DATA = table()
CASES = json.loads((Path(__file__).parent / "reference.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {' '.join(case['options'].values())}")
def test_agrees_with_r(case):
    fit = tt.fit(case["formula"], DATA, integrate="laplace", reml=False, **case["options"])
    assert fit.converged and fit.loglik == approx(case["loglik"], abs=2e-3)
    assert [name for name in fit.params if name in case["estimates"]] == list(case["estimates"])
    assert {name: fit.params[name] for name in case["estimates"]} == approx(case["estimates"], abs=2e-3)


def test_the_model_text_refits_and_can_be_edited():
    fit = tt.fit("count ~ ns(x, 2) + a + (1 | g)", DATA, family="poisson")
    assert tt.fit(fit.model, DATA).params == approx(fit.params)
    assert tt.fit(fit.model + '\ncoef("aq") < 0', DATA).params["aq"] == approx(0, abs=1e-6)


def test_the_reference_level():
    plain = tt.fit("y ~ a + factor(k)", DATA).params
    moved = tt.fit("y ~ a + factor(k)", DATA, reference={"a": "q", "k": 3}).params
    assert (moved["ap"], moved["factor(k)1"]) == approx((-plain["aq"], -plain["factor(k)3"]))
    ordered = DATA.with_columns(pl.col("a").cast(pl.Enum(["unused", "r", "q", "p"])))
    assert list(tt.fit("y ~ a", ordered).params)[:3] == ["(Intercept)", "aq", "ap"]


def test_levels_are_in_dictionary_order():
    bands = DATA.with_columns(band=pl.Series(["b", "25-29", "<25", "C", ">35", "Á"] * 40))
    assert list(tt.fit("y ~ band", bands).params)[1:6] == ["band>35", "band25-29", "bandÁ", "bandb", "bandC"]


def test_an_aliased_column_is_dropped_with_a_note():
    fit = tt.fit("y ~ x + twice.x", DATA)
    assert "twice.x" not in fit.params and "twice.x" in fit.notes[0]


def test_a_rare_level_of_a_long_table_is_not_taken_for_aliased():
    long = pl.concat([DATA] * 30).with_row_index().with_columns(rare=pl.col("index") == 4003)
    assert "rareTRUE" in tt.fit("y ~ rare", long).params


def test_a_file_gives_what_its_frame_does(tmp_path):
    DATA.write_csv(tmp_path / "table.csv")
    formula = "won ~ a + b + factor(k) + (1 | g)"
    from_file, from_frame = (tt.fit(formula, data, family="binomial") for data in (tmp_path / "table.csv", DATA))
    assert from_file.params == approx(from_frame.params)


def test_awkward_levels_and_names_stay_text():
    names = {"p": 'say "hi"', "q": 'O\'Neill "x") + (', "r": "a; b # c"}
    awkward = DATA.select("y", pl.col("a").replace(names).alias("the team"), mu="x", sigma="z")
    fit = tt.fit("y ~ `the team` + mu + sigma", awkward)
    assert fit.loglik == approx(tt.fit("y ~ a + x + z", DATA).loglik)
    assert tt.fit("y ~ .", awkward).loglik == approx(fit.loglik)


def test_new_rows_keep_the_fitted_bases_and_need_no_trials(tmp_path):
    fit = tt.fit("cbind(hits, n - hits) ~ poly(x, 2) + scale(z) + a", DATA, family="binomial")
    fit.save(tmp_path / "fit.json")
    loaded, first = tt.load(tmp_path / "fit.json"), DATA.head(2)
    chance = loaded.predict(first.select("x", "z", "a"))["mean"]
    assert (chance * first["n"]).to_list() == approx(fit.predict(DATA)["mean"].head(2).to_list())
    assert loaded.with_data(DATA).residuals().equals(fit.residuals())


@pytest.mark.parametrize("row", [{"a": ["s"], "k": [1]}, {"a": ["p"], "k": [9]}])
def test_an_unseen_level_does_not_pass_for_the_reference(row):
    with pytest.raises(tt.Error, match="Row 1.*fitted level"):
        tt.fit("y ~ a + factor(k)", DATA).predict(row)


def test_rows_of_weight_0_or_with_a_blank_are_left_out():
    gappy = DATA.with_columns(w=pl.col("w") - 1, a=pl.when(pl.col("k") > 1).then("a"))
    fit = tt.fit("y ~ a", gappy, weights="w")
    assert fit.loglik == approx(tt.fit("y ~ a", gappy.drop_nulls().filter(pl.col("w") > 0), weights="w").loglik)
    assert len(fit.notes) == 2


def test_sample_and_backtest_take_formulas():
    assert tt.sample("y ~ z", DATA, draws=500).params["z"] == approx(tt.fit("y ~ z", DATA).params["z"], abs=0.02)
    methods = {
        "formula": "cbind(hits, n - hits) ~ z + (1 | g)",
        "text": "hits ~ Binomial(n, logistic(c + d*z + u[g])); u[g] ~ Normal(0, s)",
    }
    test = tt.backtest(DATA.with_row_index("t"), entity="g", time="t", successes="hits", trials="n", methods=methods)
    assert np.ptp(test.summary["rmse"].to_numpy()) < 1e-5


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + zz", {}, r"zz(.|\n)*\n {12}\^\^$"),
        ("y ~ x^2", {}, r"I\(x\^2\)"),
        ("y ~ x + 1 | g", {}, "own brackets"),
        ("y ~ x +", {}, "needs a term"),
        ("y ~ x + (1 | log(x))", {}, "Right of a bar"),
        ("y ~ I(__import__('os'))", {}, "function"),
        ("y ~ x", {"weights": "z"}, "Weights must be 0 or more"),
        ("y ~ y", {}, "both sides"),
        ("y ~ gaussian(m, s)", {}, "distribution"),
        ("won ~ x", {}, "holds labels"),
        ("hits ~ x", {"family": "binomial"}, "cbind"),
        ("y ~ x", {"family": "poison"}, "poisson"),
        ("y ~ a", {"reference": {"a": "s"}}, "level of a"),
        ("y ~ Normal(m, s)", {"family": "gaussian"}, "Only a formula"),
        ("y ~ factor(x)*factor(z)", {}, "1,000 coefficients"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(tt.Error, match=message):
        tt.fit(formula, DATA, **options)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [*"xa102+-*:/^()|,=.", "I(", "poly(", "factor(", "cut(", "relevel(", "c(", "us(", "'p'", "%in%"]
        ),
        max_size=7,
    )
)
def test_any_formula_fits_or_is_refused_in_our_own_words(words):
    try:
        fit = tt.fit("y ~ " + " ".join(words), DATA.select("y", "x", "a").head(40))
    except tt.Error:
        return
    assert np.isfinite(fit.loglik)
