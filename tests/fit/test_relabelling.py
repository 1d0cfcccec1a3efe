"""Intervals of knots against an exhaustive search, and intervals that leave out renamed copies of a fit."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt

HINGES = "c0*max(x - k0, 0) + c1*max(x - k1, 0)"
BENT = f"y ~ Normal(a + b*x + {HINGES}, s)"


def bent(seed, sd=1.0, n=150):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 100, n)
    return {"x": x, "y": np.maximum(x[:, None] - [33, 66], 0) @ [0.3, -0.3] + rng.normal(0, sd, n)}


def stepped(seed, n=200):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 100, n)
    return {"x": x, "y": 2.0 * (x > 33) + 2 * (x > 66) + rng.normal(0, 1, n)}


def knot_ends(fit):
    return np.ravel([fit.interval(name) for name in sorted(["k0", "k1"], key=fit.params.get)])


def good_pairs(fit, y, fixed, columns, quantile=0.975, spent=4):
    """Which pairs of the columns, the first before the second, fit within the profile t interval."""
    basis = np.linalg.qr(fixed)[0]
    columns, y = columns - basis @ (basis.T @ columns), y - basis @ (basis.T @ y)
    gram, moments = columns.T @ columns, columns.T @ y
    own, df = np.diag(gram), len(y) - fixed.shape[1] - spent
    explained = np.outer(moments**2, own) + np.outer(own, moments**2) - 2 * gram * np.outer(moments, moments)
    determinant = np.outer(own, own) - gram**2
    most = fit.params["s"] ** 2 * len(y) * (1 + stats.t.ppf(quantile, df) ** 2 / df)
    return np.triu(explained > (y @ y - most) * determinant, 1) & (determinant > 1e-9 * np.outer(own, own))


@pytest.mark.parametrize(("seed", "sd"), [(100, 1), (108, 1), (108, 2.5), (102, 4), (111, 4)])
def test_two_knots_have_the_intervals_of_the_lower_and_the_higher(seed, sd):
    rows, grid = bent(seed, sd), np.linspace(5, 95, 901)
    fit, x = tt.fit(BENT, rows), rows["x"]
    good = good_pairs(fit, rows["y"], np.c_[np.ones(len(x)), x], np.maximum(x[:, None] - grid, 0))
    assert knot_ends(fit) == approx(np.r_[grid[good.any(1)][[0, -1]], grid[good.any(0)][[0, -1]]], abs=0.3)


@pytest.mark.parametrize("seed", [500, 502, 504, 505, 506, 519, 524, 607])
def test_two_steps_have_finite_intervals_that_end_on_data_values(seed):
    rows = stepped(seed)
    fit, x = tt.fit("y ~ Normal(a + c0*(x > k0) + c1*(x > k1), s)", rows), np.sort(rows["x"])
    quantile = stats.norm.cdf(np.sqrt(7.3523))  # a change point's 95% critical value, in place of 3.84
    steps = 1.0 * (rows["x"][:, None] > x[:-1])
    good = good_pairs(fit, rows["y"], np.ones((len(x), 1)), steps, quantile, spent=2)  # its place costs no df
    gaps = [np.flatnonzero(good.any(axis))[[0, -1]] + np.array([0, 1]) for axis in (1, 0)]
    assert knot_ends(fit) == approx(x[np.ravel(gaps)], abs=1e-3)


@pytest.mark.parametrize("seed", [500, 505, 519])
def test_one_step_has_a_finite_interval(seed):
    low, high = tt.fit("y ~ Normal(a + b*(x > k) + c*(x > 66), s)", stepped(seed)).interval("k")
    assert 28 < low < 33 < high < 38


def test_knots_keep_an_order_that_the_start_chose():
    fit = tt.fit(BENT, bent(1), start={"k0": 70, "k1": 30})
    assert fit.interval("k1")[1] < 45 < 55 < fit.interval("k0")[0]


def test_knots_beside_a_group_effect_keep_their_order():
    rows, group = bent(2), np.arange(150) % 10
    rows |= {"g": group, "y": rows["y"] + np.random.default_rng(0).normal(0, 2, 10)[group]}
    ends = knot_ends(tt.fit(f"y ~ Normal(a + b*x + u[g] + {HINGES}, s); u[g] ~ Normal(0, t)", rows))
    assert ends == approx([33, 33, 66, 66], abs=7)


def test_knots_along_two_columns_may_pass_each_other():
    rng = np.random.default_rng(3)
    x, z = rng.integers(0, 21, (2, 300)) * 1.0
    y = np.maximum(x - 10, 0) - np.maximum(z - 10, 0) + rng.normal(0, 2, 300)
    both = tt.fit("y ~ Normal(a + c0*max(x - k0, 0) + c1*max(z - k1, 0), s)", {"x": x, "z": z, "y": y})
    one = tt.fit(f"y ~ Normal(a + c0*max(x - k0, 0) + c1*max(z - {both.params['k1']}, 0), s)", {"x": x, "z": z, "y": y})
    assert both.interval("k0") == approx(one.interval("k0"), abs=0.15)


def test_rivals_have_their_knots_in_the_order_of_the_fit():
    fits = [tt.fit(BENT, bent(seed, 4)) for seed in (103, 109, 110)]
    orders = [{one.params["k0"] < one.params["k1"] for one in [fit, *fit.rivals]} for fit in fits]
    assert any(fit.rivals for fit in fits) and all(len(order) == 1 for order in orders)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_a_width_that_is_only_squared_keeps_its_sign(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 60)
    y = np.exp(-((x - 3) ** 2)) + 0.7 * np.exp(-((x - 7) ** 2)) + rng.normal(0, 0.25, 60)
    fit = tt.fit("y ~ Normal(a*exp(-((x - b)/e)^2) + c*exp(-((x - d)/f)^2), s)", {"x": x, "y": y})
    assert all(0.5 < low < high < 1.7 for low, high in map(fit.interval, "ef"))


def test_a_step_that_lands_on_the_other_part_is_taken_back():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 10, 60)
    y = 5 * x / (0.1 + x) + 8 * x / (5 + x) + rng.normal(0, 0.25, 60)
    fit = tt.fit("y ~ Normal(a*x/(b + x) + c*x/(d + x), s)", {"x": x, "y": y})
    low, _ = fit.interval(slow := max("bd", key=fit.params.get))
    held = tt.fit(f"y ~ Normal(a*x/(b + x) + c*x/({low} + x), s)", {"x": x, "y": y})
    assert 2 < low < fit.params[slow]
    assert np.expm1(2 * (fit.loglik - held.loglik) / 60) * 56 == approx(stats.t.ppf(0.975, 56) ** 2, rel=0.02)


def yearly(seed, curve):
    x = np.arange(1.0, 101)
    return {"x": x, "y": np.random.default_rng(seed).normal(size=100) + curve(x)}


@pytest.mark.parametrize("seed", [5, 8, 15])
def test_the_gap_between_two_knots(seed):
    rows = yearly(seed, lambda x: 0.12 * np.maximum(x - 30.5, 0) - 0.15 * np.maximum(x - 65.5, 0))
    fit, x, grid = tt.fit(f"{BENT}; gap = k1 - k0", rows), rows["x"], np.arange(2, 99, 0.1)
    good = good_pairs(fit, rows["y"], np.c_[np.ones(100), x], np.maximum(x[:, None] - grid, 0))
    gaps = (grid - grid[:, None])[good]
    assert np.sort(np.abs(fit.interval("gap"))) == approx([gaps.min(), gaps.max()], abs=0.25)


@pytest.mark.parametrize("seed", range(4))
def test_a_step_at_a_sum_fits_as_one_at_a_parameter_does(seed):
    rows = yearly(seed, lambda x: 1.5 * (x > 30.5) - 1.5 * (x > 65.5))
    plain = tt.fit("y ~ Normal(a + c0*(x > k0) + c1*(x > k1), s); gap = k1 - k0", rows)
    summed = tt.fit("y ~ Normal(a + c0*(x > k0) + c1*(x > k0 + gap), s)", rows)
    assert summed.loglik == approx(plain.loglik) and summed.aic == approx(plain.aic)
    assert np.sort(np.abs(summed.interval("gap"))) == approx(np.sort(np.abs(plain.interval("gap"))), abs=0.05)


def test_a_coefficient_beside_steps_has_at_least_the_interval_of_known_steps():
    rows = yearly(1, lambda x: 1.5 * (x > 30.5) - 1.5 * (x > 65.5))
    fit = tt.fit(model := "y ~ Normal(a + c0*(x > k0) + c1*(x > k1), s)", rows)
    known = tt.fit(f"{model}; k0 = {fit.params['k0']}; k1 = {fit.params['k1']}", rows)
    for name in ("a", "c0", "c1"):
        assert fit.interval(name)[0] <= known.interval(name)[0] < known.interval(name)[1] <= fit.interval(name)[1]


def test_two_spare_steps_may_move_together():
    rows = yearly(0, lambda x: 3.0 * (x > 50.5) + 2.5 * (abs(x - 15) < 2) + 2.5 * (abs(x - 85) < 2))
    fit = tt.fit("y ~ Normal(a + c0*(x > k0) + c1*(x > k1) + c2*(x > k2), s)", rows)
    ends = [fit.interval(name) for name in sorted(["k0", "k1", "k2"], key=fit.params.get)]
    df, x = 93, rows["x"]
    most = fit.params["s"] ** 2 * 100 * (1 + stats.t.ppf(stats.norm.cdf(np.sqrt(7.3523)), df) ** 2 / df)
    for knots in ([13.5, 16.5, 50.5], [50.5, 83.5, 86.5]):
        (squares,) = np.linalg.lstsq(np.c_[np.ones(100), x[:, None] > knots], rows["y"])[1]
        assert squares < most and all(low < knot < high for knot, (low, high) in zip(knots, ends, strict=True))


def test_a_condition_that_only_joins_two_lines_is_no_step():
    rows = yearly(2, lambda x: 0.2 * np.maximum(x - 50.5, 0))
    hinge = tt.fit("y ~ Normal(a + b*max(x - k, 0), s)", rows)
    assert tt.fit("y ~ Normal(a + b*(x - k)*(x > k), s)", rows).interval("k") == approx(hinge.interval("k"), abs=0.01)


def test_unequal_priors_do_not_name_the_knots():
    ends = knot_ends(tt.fit(f"{BENT}; c0 ~ Normal(0, 1); c1 ~ Normal(0, 2)", bent(1)))
    assert ends == approx([33, 33, 66, 66], abs=7)


@pytest.mark.parametrize(("seed", "bounds"), [(0, "; g > 0; h > 0"), (3, "")])
def test_knots_at_sums_have_the_intervals_of_free_ones(seed, bounds):
    x, model = np.arange(60.0), f"y ~ Normal(a + {HINGES} + c2*max(x - k2, 0), s)"
    y = np.maximum(x[:, None] - [14, 21, 30], 0) @ [-20, 40, -20] + np.random.default_rng(seed).normal(0, 20, 60)
    free, summed = (tt.fit(model + more, {"x": x, "y": y}) for more in ("", f"; k1 = k0 + g; k2 = k1 + h{bounds}"))
    ends = [[fit.interval(k) for k in sorted(["k0", "k1", "k2"], key=fit.params.get)] for fit in (free, summed)]
    assert np.ravel(ends[1]) == approx(np.ravel(ends[0]), abs=0.05)


def test_a_spare_step_at_a_sum_may_lie_beyond_the_data():
    rows = yearly(1, lambda x: 3.0 * (x > 30.5))
    rows["x"] += 1870
    fit = tt.fit("y ~ Normal(a + c0*(x > k0) + c1*(x > k1), s); k1 = k0 + gap; gap > 0", rows)
    assert fit.interval("k1")[1] == np.inf
    assert f"{fit.params['k0']:,.1f}" in next(line for line in str(fit).splitlines() if line.startswith("k0 "))
