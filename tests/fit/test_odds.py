"""Odds against sums done by hand, and against simulation for every distribution."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import truetalent as tt
from fit.examples import GOALS, fitted, goals, shots

pytestmark = pytest.mark.filterwarnings("ignore::truetalent.PredictionWarning")
Z = np.linspace(-7, 7, 20001)
WEIGHTS = stats.norm.pdf(Z) / stats.norm.pdf(Z).sum()


@pytest.mark.parametrize("trials, line", [(1, 0), (10, 4), (162, 70.5), (10**5, 41000), (10**9, 4.5e8)])
def test_odds_integrate_over_the_estimate_however_sharp_the_outcome(trials, line):
    fit = tt.fit("y ~ Binomial(n, logistic(a))", {"y": [20], "n": [50]})
    outcome = stats.binom(trials, expit(fit.params["a"] + fit.se["a"] * Z))
    over, push = outcome.sf(line) @ WEIGHTS, outcome.pmf(line) @ WEIGHTS
    assert fit.odds({"n": [trials]}, line).row(0) == approx((over, 1 - over - push, push), abs=1e-3)


def test_the_line_may_be_a_column_with_blanks():
    fit = fitted("made ~ Binomial(tried, p)", shots)
    table = fit.odds({"tried": [8, 8, 8, 8], "Total": [2.5, None, -1, 8]}, line="total")
    assert table.row(0) == approx(fit.odds({"tried": [8]}, 2.5).row(0))
    assert table.row(1) == (None,) * 3 and table.row(2) == approx((1, 0, 0)) and table["over"][3] == approx(0)


ATTEMPTS = "tried ~ NegBinomial(mean=m, shape=r); made ~ Binomial(tried, p)"


def test_uncertain_attempts_thin_to_a_negative_binomial():
    fit = fitted(ATTEMPTS, shots)
    m, r, p = (fit.params[name] for name in "mrp")
    exact = stats.nbinom(r, r / (r + m * p))
    assert fit.odds({"id": [1]}, 3).row(0) == approx((exact.sf(3), exact.cdf(2), exact.pmf(3)), abs=1e-3)
    table = fit.predict({"tried": [None, 8]})
    assert table["mean"].to_list() == approx([m * p, 8 * p]) and table.row(0)[3:] == exact.interval(0.95)
    assert fit.predict({"tried": [8]}, outcome="tried")["mean"][0] == approx(m)
    assert fit.simulate({"tried": [8]}, 5)["tried"].to_list() == [8] * 5
    with pytest.raises(tt.ModelError, match="max"):
        fit.odds({"id": [1]}, 0.5, outcome="made / tried")


@pytest.mark.parametrize(
    "outcome, line",
    [
        ("hg - ag", 0),
        ("hg + ag", 2.5),
        ("hg", 1),
        ("hg > 0 and ag > 0", 0.5),
        ("max(hg, ag)", 2),
        ("hg / (1 + ag)", 0.5),
    ],
)
def test_dixon_coles_against_its_table(outcome, line):
    fit = tt.fit("hg, ag ~ DixonColes(1.6, 1.1, -0.15); x ~ Normal(a, 1)", goals().with_columns(x=pl.col("hg")))
    hg, ag = np.mgrid[:30, :30]
    chances = stats.poisson.pmf(hg, 1.6) * stats.poisson.pmf(ag, 1.1)
    chances[:2, :2] *= [[1 + 0.15 * 1.76, 1 - 0.15 * 1.6], [1 - 0.15 * 1.1, 1.15]]
    frame = pl.DataFrame({"hg": hg.ravel(), "ag": ag.ravel()})
    values = frame.select(pl.sql_expr(outcome.replace("max", "greatest").replace("/", "* 1.0 /")).cast(float))
    values = values.to_numpy().reshape(30, 30)
    expected = [chances[side].sum() for side in (values > line, values < line, values == line)]
    assert fit.odds({"id": [1]}, line, outcome=outcome).row(0) == approx(expected, abs=1e-5)
    assert fit.predict({"id": [1]}, outcome=outcome)["mean"][0] == approx((values * chances).sum(), abs=1e-4)


@pytest.mark.parametrize(("r", "x", "empty"), [(1.9, 1, (0, 0)), (-1.5, 2, (0, 1))])
def test_dixon_coles_keeps_rho_within_what_a_fixture_allows(r, x, empty):
    fit = tt.fit("hg, ag ~ DixonColes(1.5*x, 1.2, 0.5*r); z ~ Normal(a, 1)", goals().with_columns(x=1, r=0.1, z=0))
    home, away = np.mgrid[:22, :22].reshape(2, -1)
    chances = np.exp(
        fit.scores({"hg": home, "ag": away, "x": [x] * 484, "r": [r] * 484, "z": [0] * 484})["score"].to_numpy()
    )
    chances /= chances[-1] / stats.poisson.pmf(21, 1.5 * x) / stats.poisson.pmf(21, 1.2)  # less the density of z
    assert chances.sum() == approx(1) and chances.reshape(22, 22)[empty] < 1e-12
    odds = fit.odds({"x": [x], "r": [r]}, 0, outcome="hg - ag")
    assert odds.row(0) == approx([chances[side].sum() for side in (home > away, home < away, home == away)], abs=1e-4)


def test_several_outcomes_must_be_named():
    with pytest.raises(tt.Error, match="several outcomes: hg and ag"):
        fitted(GOALS, goals).predict(goals())


def agrees_with_simulation(fit, rows, outcome, column, draws=60_000):
    table, drawn = fit.predict(rows, outcome=outcome), fit.simulate(rows, draws)
    for i, (mean, low, high, least, most) in enumerate(table.rows()):
        values = drawn.filter(row=i).select(column).to_numpy().ravel()
        line = float(np.quantile(values, 0.7, method="lower"))
        expected = [np.mean(values > line), np.mean(values < line), np.mean(values == line)]
        assert fit.odds(rows, line, outcome=outcome).row(i) == approx(expected, abs=4 * 0.5 / draws**0.5)
        assert np.mean(values < least) < 0.029 and np.mean(values <= least) > 0.021
        assert np.mean(values > most) < 0.029 and np.mean(values >= most) > 0.021
        assert mean is None or low <= mean <= high


@cache
def mixed():
    rng = np.random.default_rng(5)
    x = rng.uniform(-1, 1, 60)
    count = rng.poisson(rng.gamma(3, np.exp(1 + x) / 3)) * (rng.random(60) < 0.8)
    columns = {"x": x, "real": x + rng.standard_t(4, 60), "size": rng.gamma(3, np.exp(x)), "count": count}
    return pl.DataFrame(
        columns | {"share": rng.beta(4, 6, 60), "grade": np.digitize(x + rng.logistic(size=60), [-1, 1]) + 1}
    )


@pytest.mark.parametrize(
    "model",
    [
        "real ~ Normal(a + b*x, exp(c + d*x))",
        "real ~ Normal(a + b*x, 1)",
        "real ~ StudentT(df=df, mean=a + b*x, scale=s)",
        "real ~ Cauchy(a + b*x, s)",
        "real ~ Mixture(w, Normal(a, s), Normal(a + b*x, 3*s))",
        "max(real, 0) ~ Censored(Normal(a + b*x, s), left=real <= 0)",
        "size ~ Truncated(Normal(a + b*x, s), low=0)",
        "size ~ Weibull(shape=k, scale=exp(a + b*x))",
        "log(size) ~ Logistic(a + b*x, s)",
        "size * (count > 0) ~ Hurdle(p, Gamma(mean=exp(a + b*x), shape=k))",
        "share ~ Beta(mean=logistic(a + b*x), ballast=k)",
        "count ~ ZeroInflated(p, NegBinomial(mean=exp(a + b*x), shape=k))",
        "count ~ BetaBinomial(40, mean=logistic(a + b*x), ballast=k)",
        "count - grade ~ Skellam(exp(a + b*x), m)",
        "grade ~ Ordered(b*x, c1, c2)",
    ],
)
def test_odds_intervals_and_simulation_tell_one_story(model):
    fit = tt.fit(model, mixed())
    agrees_with_simulation(fit, {"x": [0.8]}, None, pl.last())


@pytest.mark.parametrize(
    "model, outcome, column",
    [
        ("size ~ Gamma(mean=m, shape=k); count ~ Poisson(r * size^b)", "count", pl.col("count")),
        ("size ~ Gamma(mean=m, shape=k); real ~ Normal(a*x, s)", "size - 2*real", pl.col("size") - 2 * pl.col("real")),
        ("count ~ Poisson(m); real ~ Normal(a + b*count, s)", "real", pl.col("real")),
        ("real ~ Normal(a*x, s)", "abs(real)", pl.col("real").abs()),
    ],
)
def test_continuous_outcomes_are_integrated_too(model, outcome, column):
    agrees_with_simulation(tt.fit(model, mixed()), {"x": [0.8]}, outcome, column)


def test_a_match_with_effects_and_a_promoted_side():
    games = {"home": ["t1", "promoted"], "away": ["t2", "t3"]}
    agrees_with_simulation(fitted(GOALS, goals), games, "hg - ag", pl.col("hg") - pl.col("ag"))
