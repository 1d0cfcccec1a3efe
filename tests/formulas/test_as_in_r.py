"""Formulas and files as R's users write them."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt

from .table import table

DATA = table()
GRADED = DATA.with_columns(mark=pl.col("grade").replace_strict({0: "poor", 1: "fair", 2: "good", 3: "best"}))


@pytest.mark.parametrize(
    ("pasted", "plain"),
    [
        ("y ~ x + diag(x | g)", "y ~ x + (x || g)"),
        ("y ~ us(z | g)", "y ~ (z | g)"),
        ("y ~ x + s(g, bs = 're')", "y ~ x + (1 | g)"),
        ("y ~ (1 | interaction(g, b))", "y ~ (1 | g:b)"),
        ("y ~ C(k) + splines::ns(x, 2)", "y ~ factor(k) + ns(x, 2)"),
        ("y ~ cut(k, c(0, 1, 2, Inf))", "y ~ factor(k)"),
        ("y ~ cut(k, c(1, 2, 3), right = FALSE, include.lowest = TRUE)", "y ~ I(k >= 2)"),
    ],
)
def test_two_spellings_give_one_fit(pasted, plain):
    assert list(tt.fit(pasted, DATA).params.values()) == approx(list(tt.fit(plain, DATA).params.values()))


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ('relevel(a, ref = "q")', ["p", "r"]),
        ('relevel(factor(k), "3")', ["1", "2"]),
        ('factor(a, levels = c("r", "unused", "q", "p"))', ["q", "p"]),
        ('factor(k, c(3, 2, 1), labels = c("top", "mid", "low"))', ["mid", "low"]),
        ("cut(x, c(-Inf, 2.5, 4, Inf))", ["(2.5,4]", "(4,Inf]"]),
        ("as.numeric(x > 2)", [""]),
    ],
)
def test_levels_have_the_names_and_order_that_the_formula_gives(term, levels):
    fit = tt.fit(f"y ~ {term}", DATA)
    assert list(fit.coefficients)[1:] == [term + level for level in levels]
    assert fit.predict(DATA)["mean"].mean() == approx(DATA["y"].mean())


def test_bands_are_read_by_their_column():
    means = tt.fit("y ~ cut(x, c(0, 3, 5))", DATA).means("x")["mean"]
    assert means.to_list() == approx([DATA.filter((pl.col("x") > 3) == above)["y"].mean() for above in (False, True)])


def test_a_family_may_carry_its_link_and_an_outcome_its_trials():
    pasted = tt.fit("hits | trials(n) ~ x", DATA, family='binomial(link = "probit")')
    assert pasted.model == tt.fit("cbind(hits, n - hits) ~ x", DATA, family="binomial", link="probit").model


def test_grades_in_words_need_their_order():
    with pytest.raises(tt.Error, match=r'factor\(mark, levels = c\("best", '):
        tt.fit("mark ~ x", GRADED, family="ordered")
    listed = tt.fit('ordered(mark, c("poor", "fair", "good", "best")) ~ x', GRADED, family="ordered")
    assert listed.params["x"] == approx(tt.fit("grade ~ x", GRADED, family="ordered").params["x"])


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ te(x, z)", None, "one column"),
        ("y ~ as.numeric(a)", None, "holds labels"),
        ("y ~ cut(x, c(2, 3, 9))", None, "outside"),
        ("y ~ cut(x, 3)", None, "rising breaks"),
        ("y ~ factor(a, levels = c('p', 'q'))", None, "lacks r"),
        ("y ~ factor(k, labels = c('one'))", None, "label for each"),
        ("count ~ x", "quasipoisson", "nbinom1"),
    ],
)
def test_refusals(formula, family, message):
    with pytest.raises(tt.Error, match=message):
        tt.fit(formula, DATA, family=family)


@pytest.mark.parametrize(("rows", "third"), [(60, "NA"), (60, "EU"), (30_000, "NA"), (30_000, "EU")])
def test_in_a_file_from_r_row_names_are_no_term_and_a_bare_na_is_blank(tmp_path, rows, third):
    regions, y = ['"AF"', f'"{third}"', "NA"], np.random.default_rng(0).normal(size=rows)
    lines = [f'"{row + 1}",{regions[row % 3]},{y[row]}' for row in range(rows)]
    (tmp_path / "r.csv").write_text("\n".join(['"","region","y"', *lines, ""]))
    fit = tt.fit("y ~ .", tmp_path / "r.csv")
    assert fit.n == rows * 2 // 3
    assert fit.coefficients == approx({"(Intercept)": y[::3].mean(), f"region{third}": y[1::3].mean() - y[::3].mean()})


def test_extra_zeros_that_trade_off_with_the_shape_leave_it_a_wide_interval():
    rng = np.random.default_rng(3)
    x, mined = rng.normal(size=300), rng.integers(2, size=300)
    mean = np.exp(1 + 0.5 * x - 1.2 * mined)
    y = rng.negative_binomial(1.2, 1.2 / (1.2 + mean)) * (rng.random(300) > np.where(mined, 0.45, 0.08))
    fit = tt.fit("y ~ x + mined", {"x": x, "mined": mined, "y": y}, family="nbinom2", zero="~ mined")
    low, high = fit.interval("theta")
    assert np.log(high / low) == approx(2 * 1.96 * fit.se["theta"] / fit.params["theta"], rel=0.5)
