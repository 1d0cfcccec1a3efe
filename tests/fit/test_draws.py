"""Predictions from a posterior's draws, against sums over those same draws."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import truetalent as tt
from fit.examples import BALLAST, DRIFT, series, shots
from fit.test_odds import agrees_with_simulation

pytestmark = pytest.mark.filterwarnings("ignore::truetalent.PredictionWarning")


def test_every_draw_counts():
    posterior = tt.sample("made ~ Binomial(tried, logistic(a + b*home))", shots()[:30], draws=2000)
    p, row = expit(posterior.draws["a"] + posterior.draws["b"]), {"tried": [200], "home": [1]}
    below = stats.binom.cdf(np.arange(201)[:, None], 200, p).mean(axis=1)
    found = posterior.predict(row).row(0)
    assert found[:3] == approx(200 * np.array([p.mean(), *np.quantile(p, [0.025, 0.975])]), rel=1e-5)
    assert found[3:] == approx(np.searchsorted(below, [0.025, 0.975]), abs=1)
    assert posterior.odds(row, 50).row(0) == approx((1 - below[50], below[49], below[50] - below[49]), abs=1e-6)


def test_past_is_summed_at_each_draws_half_life():
    data = shots().filter(pl.col("player") < "p2")
    posterior, own = tt.sample(BALLAST, data, draws=300), data.filter(player="007")
    h, k, m = (posterior.draws[name] for name in "hkm")
    kept = 0.5 ** ((18_400 - own["date"].to_physical().to_numpy()) / h[:, None])
    p = (kept @ own["made"].to_numpy() + k * m) / (kept @ own["tried"].to_numpy() + k)
    rows = {"player": ["007"], "date": [np.datetime64(18_400, "D").item()]}
    assert posterior.predict(rows, quantity="p")["mean"][0] == approx(p.mean(), rel=1e-5)


def test_new_times_and_players_are_drawn_given_each_draw():
    posterior = tt.sample(DRIFT, series(3, 20), draws=2000)
    agrees_with_simulation(posterior, {"player": [1, 99], "day": [105, 5]}, None, "y")
