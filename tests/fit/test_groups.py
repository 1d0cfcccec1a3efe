"""Predictions with group effects and effects in time, against dense normal algebra."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt
from fit.examples import DRIFT, SHOTS, fitted, series, shots
from fit.test_odds import agrees_with_simulation

pytestmark = pytest.mark.filterwarnings("ignore::truetalent.PredictionWarning")


def test_unseen_groups_get_the_population_and_share_their_draws():
    rng = np.random.default_rng(0)
    data = {"g": np.repeat(list("ABC"), 20), "y": np.repeat([-3.0, 0, 4], 20) + rng.normal(0, 0.3, 60)}
    fit, new = tt.fit("y ~ Normal(u[g], s); u[g] ~ Normal(mu, tau)", data), {"g": list("CDDE")}
    table = fit.predict(new)
    widths = (table["high"] - table["low"]).to_list()
    assert table["mean"].to_list()[1:] == approx([fit.params["mu"]] * 3) and widths[1] > 10 * widths[0]
    drawn = fit.simulate(new, 4000)["y"].to_numpy().reshape(4000, 4)
    ranks = stats.spearmanr(drawn).statistic
    assert ranks[1, 2] > 0.95 and 0.1 < ranks[1, 3] < 0.4  # D and E share only the error of mu


def test_a_newcomer_is_less_certain_even_where_no_spread_was_found():
    fit = tt.fit("y ~ Normal(mu + u[g], s); u[g] ~ Normal(0, tau)", {"g": list("AABBCC"), "y": [1, 3, 0, 4, 1.5, 2.5]})
    seen, unseen, blank = fit.predict({"g": ["A", "D", None]}).rows()
    assert fit.params["tau"] == 0 and seen[0] == approx(unseen[0]) and unseen[2] > seen[2] + 0.5
    assert fit.predict({"g": [None]}).row(0) == blank == (None,) * 5


KERNELS = {
    "Drift(1, 15)": lambda s, t, first: 0.5 ** (np.abs(s - t) / 15),
    "AR1(1, -0.8)": lambda s, t, first: (-0.8) ** np.abs(s - t),
    "RandomWalk(0.3)": lambda s, t, first: 0.09 * np.maximum(np.minimum(s, t) - first, 0),
}


@pytest.mark.parametrize("process", KERNELS)
def test_times_before_between_at_and_after_equal_kriging(process):
    data = series().filter(pl.col("day").is_between(5, 40) | (pl.col("day") > 50))
    fit = tt.fit(f"m = mu + form[player, day]; y ~ Normal(m, 0.5); form[player, day] ~ {process}", data)
    days = [0, 2, 43, 45, 46, data.filter(player=2)["day"][3], 101, 102, 130]
    new = pl.DataFrame({"player": [2] * len(days) + [99, 99], "day": [*days, 7, 9]})[::-1]
    player, day = pl.concat([data.select("player", "day"), new]).to_numpy().T
    first = np.array([data.filter(player=p)["day"].min() if p < 99 else 7 for p in player])
    prior = KERNELS[process](day, day[:, None], first) * (player == player[:, None]) + 1e6
    n = data.height
    gain = np.linalg.solve(prior[:n, :n] + 0.25 * np.eye(n), prior[:n, n:]).T
    mean, covariance = gain @ data["y"].to_numpy(), prior[n:, n:] - gain @ prior[:n, n:]
    table = fit.predict(new, quantity="m")
    assert table["mean"].to_numpy() == approx(mean, abs=1e-4)
    assert (table["high"] - table["mean"]).to_numpy() == approx(1.959964 * np.sqrt(np.diag(covariance)), abs=1e-3)
    drawn = fit.simulate(new, 40_000)["y"].to_numpy().reshape(40_000, -1)
    assert np.cov(drawn.T) == approx(covariance + 0.25 * np.eye(new.height), abs=0.03, rel=0.04)


def test_crossed_and_correlated_effects_equal_dense_algebra():
    rng = np.random.default_rng(1)
    g, h, x = rng.integers(0, 8, 70), rng.integers(0, 9, 70), rng.normal(size=70)
    g[-3:], h[-2:] = 50, 60
    y = rng.normal(size=70)
    model = "m = mu + u[g] + v[g]*x + w[h]; y ~ Normal(m, 1); u[g], v[g] ~ Correlated(1, 0.5, 0.6); w[h] ~ Normal(0, 2)"
    table = pl.DataFrame({"g": g, "h": h, "x": x, "y": y})
    fit = tt.fit(model, table[:40])
    prior = (g == g[:, None]) * (1 + 0.3 * (x + x[:, None]) + 0.25 * x * x[:, None]) + 4 * (h == h[:, None]) + 1e6
    gain = np.linalg.solve(prior[:40, :40] + np.eye(40), prior[:40, 40:]).T
    sd = np.sqrt(np.diag(prior[40:, 40:] - gain @ prior[:40, 40:]))
    expected = gain @ y[:40] + np.array([[0], [-1.959964], [1.959964]]) * sd
    assert approx(expected, abs=1e-3) == fit.predict(table[40:], quantity="m").to_numpy().T


def test_a_beta_effect_gives_the_conjugate_answer():
    data = {"g": list("abcd"), "y": [0, 5, 40, 500], "n": [5, 10, 100, 1000], "x": [1, 2, 3, 4]}
    fit = tt.fit("y ~ Binomial(n, p[g]); p[g] ~ Beta(3, 5); x ~ Normal(m, 1)", data)
    exact = stats.beta(3 + np.array(data["y"]), 5 + np.subtract(data["n"], data["y"]))
    effects = fit.effects("p").drop("g").to_numpy().T
    assert effects == approx(np.array([exact.mean(), exact.std(), *exact.interval(0.95)]), abs=0.01)
    new = {"g": ["a", "new"], "n": [20, 20]}
    assert fit.predict(new, outcome="y")["mean"].to_list() == approx([20 * effects[0, 0], 7.5], abs=1e-3)
    assert fit.predict(new, outcome="y").row(1)[1:3] == approx(20 * np.array(stats.beta(3, 5).interval(0.95)), abs=1e-3)
    assert fit.odds(new, 4, outcome="y")["over"][0] == approx(stats.betabinom(20, 3, 10).sf(4), abs=1e-3)
    assert fit.odds(new, 9.5, outcome="y")["over"][1] == approx(stats.betabinom(20, 3, 5).sf(9), abs=1e-3)


def test_a_newcomers_mean_is_the_expected_outcome():
    fit = fitted("made ~ Poisson(exp(mu + u[player])); u[player] ~ Normal(0, s)", shots)
    assert fit.predict({"player": ["new"]})["mean"][0] == approx(np.exp(fit.params["mu"] + fit.params["s"] ** 2 / 2))


def test_only_newcomers_need_the_columns_of_an_effects_line():
    data = shots().with_columns(size=pl.col("player").str.len_chars())
    fit = tt.fit("made ~ Binomial(tried, logistic(u[player])); u[player] ~ Normal(a + b*size, s)", data)
    assert fit.predict({"player": ["007"], "tried": [5]})["mean"][0] > 0
    assert fit.predict({"player": ["007", "new"], "tried": [5, 5], "size": [None, None]})[
        "mean"
    ].is_null().to_list() == [0, 1]
    with pytest.raises(tt.DataError, match="no column 'size'"):
        fit.predict({"player": ["new"], "tried": [5]})


@pytest.mark.parametrize(
    "model",
    [
        SHOTS,
        "made ~ Binomial(tried, 0.1 + 0.7*logistic(mu + u[player])); u[player] ~ Normal(0, s)",
        "made ~ Poisson(tried * u[player]); u[player] ~ Gamma(mean=m, shape=k)",
    ],
)
def test_odds_intervals_and_simulation_tell_one_story(model):
    rows = {"player": ["007", "new"], "opponent": ["t1", "t2"], "home": [1, 0], "tried": [60, 60]}
    agrees_with_simulation(fitted(model, shots), rows, None, "made", draws=30_000)


def test_effects_have_their_index_columns_and_widths_follow_evidence():
    fit = tt.fit(SHOTS, shots().filter((pl.col("player") != "007") | (pl.col("date").dt.day() == 1)))
    table = fit.effects("skill")
    assert table.columns == ["player", "mean", "sd", "low", "high"] and table["sd"].arg_max() == 0
    assert fitted(DRIFT, series).effects().columns[:2] == ["player", "day"]
    with pytest.raises(tt.Error, match="skill or defence"):
        fit.effects()


def test_a_misspelt_group_is_named_and_a_new_time_is_not():
    rows = {"who": ["Tucker", "Bailey", "Akers"] * 4, "day": [1, 2, 3, 4] * 3, "y": [1.0, 4, 2, 3] * 2 + [0, 5, 3, 1]}
    fit = tt.fit("y ~ Normal(m + u[who] + f[who, day], s); u[who] ~ Normal(0, 1); f[who, day] ~ Drift(1, 5)", rows)
    assert fit.unseen({"who": ["Tucker", None], "day": [9, 9]}) == []
    note, slip = fit.unseen({"who": ["Akers", "J Tucker"], "day": [1, 1]})
    assert "who are taken for new: J Tucker." in note and "mean 'Tucker'" in slip
