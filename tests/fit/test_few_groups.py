"""Counts in so few groups that the spread between them is all but unknown."""

from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt

MODEL = "rate = exp(a + b*x + u[g]); y ~ Poisson(n*rate); u[g] ~ Normal(0, su)"
GROUPS = {"g": list("ABCD"), "x": [-0.5, 0.5, -0.5, 0.5], "n": [77, 83, 70, 84]}


@cache
def fitted(counts):
    return tt.fit(MODEL, GROUPS | {"y": list(counts)})


@pytest.mark.parametrize("counts", [(0, 0, 0, 7), (0, 2, 2, 0)], ids=["separated", "not"])
def test_a_level_with_no_events_is_capped_by_its_own_exposure(counts, tmp_path):
    fit, empty = fitted(counts), np.equal(counts, 0)
    table = fit.predict(GROUPS, quantity="rate")
    assert (table["high"].to_numpy() * GROUPS["n"])[empty] == approx(stats.gamma.ppf(0.975, 0.5), rel=0.03)
    over = fit.odds(GROUPS, 0.5)["over"].to_numpy()[empty]
    assert np.all((over > 0.02) & (over < 1 - 0.5**0.5))  # the last is Jeffreys's chance, from the level alone
    fit.save(tmp_path / "fit.json")
    assert tt.load(tmp_path / "fit.json").predict(GROUPS, quantity="rate").equals(table)


@pytest.mark.filterwarnings("ignore:x lies outside")
def test_a_row_unlike_its_levels_own_is_not_held_to_their_cap():
    fit = fitted((0, 2, 2, 0))
    own, moved, new = fit.predict({"g": list("AAZ"), "x": [-0.5, 3, -0.5]}, quantity="rate")["high"]
    assert min(moved, new) > 100 * own


def test_a_formula_with_an_offset_has_the_same_cap():
    fit = tt.fit("y ~ x + offset(log(n)) + (1 | g)", GROUPS | {"y": [0, 2, 2, 0]}, family="poisson")
    assert fit.predict(GROUPS)["high"][0] == approx(stats.gamma.ppf(0.975, 0.5), rel=0.03)


def test_the_profile_of_their_sd_goes_on_past_a_lost_mode():
    low, high = fitted((0, 2, 2, 0)).interval("su")
    assert low == 0 and not np.isfinite(high)
