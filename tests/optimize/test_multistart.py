"""The best optimum is found with no start, whatever the units."""

from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import truetalent as tt
from truetalent.optimize.newton import maximise

KNOT = "y ~ Normal(a + b*x + c*max(x - k, 0), s)"
TWO_OPTIMA = {"x": np.arange(1, 13), "y": [0, 2, 4, 4, 4, 4, 4, 4, 4, 4, 7, 10]}


def best_by_brute_force(x, y, designs):
    return min(np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2) for design in designs)


@pytest.mark.parametrize("start", [None, {"k": 2.26}, {"k": 5, "a": 0, "b": 1, "c": 1, "s": 1}, {"k": -40}])
def test_local_optimum_is_left_from_every_start(start):
    fit = tt.fit(KNOT, TWO_OPTIMA, start=start)
    assert (fit.params["k"], fit.params["s"] ** 2 * 12) == approx((10.283, 8.824), abs=1e-3)
    assert [rival.params["k"] for rival in fit.rivals] == approx([2.26], abs=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_knot_in_noise_beats_a_fine_grid(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 150).round(seed % 3)
    y = 0.2 * np.abs(x - 4) + rng.normal(size=150)
    grid = (np.c_[np.ones(150), x, np.maximum(x - k, 0)] for k in np.linspace(x.min(), x.max(), 600))
    fit = tt.fit(KNOT, {"x": x, "y": y})
    assert fit.converged
    assert fit.params["s"] ** 2 * 150 <= best_by_brute_force(x, y, grid) + 1e-9


def test_step_is_found_though_it_has_no_slope():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    y = (x > 6.1) + rng.normal(size=400)
    fit = tt.fit("y ~ Normal(a + b*(x > k), s)", {"x": x, "y": y})
    assert fit.params["s"] ** 2 * 400 == approx(
        best_by_brute_force(x, y, (np.c_[x * 0 + 1, x > k] for k in x if k < x.max()))
    )
    assert np.isnan(fit.se["k"])


@pytest.mark.parametrize("unit, origin", [(1, 0), (1e4, 0), (1e-3, 0.04), (1, 2000)])
@pytest.mark.parametrize(
    "model, curve",
    [
        ("lo + (hi - lo)*logistic((x - mid)/width)", lambda u: 1 + 4 * expit((u - 6) * 1.5)),
        ("clip(a + b*x, lo, hi)", lambda u: np.clip(u, 2, 7)),
        ("a + b*x + c*max(x - k1, 0) + d*max(x - k2, 0)", lambda u: np.abs(np.abs(u - 3) - 4) + np.maximum(3 - u, 0)),
        ("c + a*exp(-((x - m)/w)^2)", lambda u: 1 + 3 * np.exp(-(((u - 7) / 0.5) ** 2))),
        ("c + a*sin(w*x + phase)", lambda u: 1 + 2 * np.sin(3 * u)),
    ],
)
def test_curves_are_found_in_any_units(model, curve, unit, origin):
    rng = np.random.default_rng(1)
    u, noise = rng.uniform(0, 10, 120), rng.normal(0, 0.2, 120)
    fit = tt.fit(f"y ~ Normal({model}, s)", {"x": origin + unit * u, "y": (curve(u) + noise) / unit})
    assert fit.converged
    assert fit.params["s"] * unit <= np.sqrt(np.mean(noise**2))


@pytest.mark.parametrize("mean", ["a*exp(-b*{x})", "a + c*{x} + d*{x}^2 + b*{x}^3"])
@pytest.mark.parametrize("seed", range(5))
def test_years_need_no_centring(mean, seed):
    x = np.arange(2015.0, 2025)
    data = {"x": x, "y": 50 * np.exp(-0.3 * (x - 2015)) + np.random.default_rng(seed).normal(size=10)}
    raw, centred = (tt.fit(f"y ~ Normal({mean.format(x=x)}, s)", data) for x in ("x", "(x - 2020)"))
    assert raw.converged
    assert (raw.loglik, raw.params["b"], raw.se["b"]) == approx(
        (centred.loglik, centred.params["b"], centred.se["b"]), rel=1e-4
    )


@pytest.mark.parametrize(
    ("mean", "sd", "period"),
    [
        ("a + d*sin(2*pi*x/P + phase)", "s", 4.3),
        ("a", "exp(c + d*sin(2*pi*x/P + phase))", 7),
        ("a + b*x", "c + d*sin(w*x) + e*cos(w*x)", 31),
    ],
)
def test_a_cycle_is_found_however_fast_and_wherever_it_stands(mean, sd, period):
    x = np.arange(400.0)
    wave = 0.6 * np.sin(2 * np.pi * x / period + 1)
    centre, spread = (wave, 1) if sd == "s" else (x, 1 + wave) if "x" in mean else (0, np.exp(wave))
    y = np.random.default_rng(0).normal(centre, spread)
    assert tt.fit(f"y ~ Normal({mean}, {sd})", {"x": x, "y": y}).loglik > stats.norm.logpdf(y, centre, spread).sum()


def test_a_bump_in_an_sd_is_found():
    x = np.arange(400.0)
    spread = np.exp(-1.3 * np.exp(-(((x - 290) / 15) ** 2)))
    y = np.random.default_rng(0).normal(0, spread)
    fit = tt.fit("y ~ Normal(a, exp(c + d*exp(-((x - k)/w)^2)))", {"x": x, "y": y})
    assert fit.loglik > stats.norm.logpdf(y, 0, spread).sum()


def test_mixture_is_not_a_spike_and_relabelling_is_no_rival():
    rng = np.random.default_rng(2)
    y = np.r_[rng.normal(1000, 1, 40), rng.normal(1006, 1.5, 20)]
    fit = tt.fit("y ~ Mixture(w, Normal(m1, s1), Normal(m2, s2))", {"y": y})
    assert (fit.params["w"], fit.params["m1"], fit.params["m2"]) == approx((2 / 3, 1000, 1006), abs=0.6)
    assert all(rival.loglik < fit.loglik - 1e-3 for rival in fit.rivals)


def test_many_rows_are_searched_on_a_sample_and_finished_on_all():
    rng = np.random.default_rng(3)
    x, n = rng.uniform(-4, 4, 60_000), rng.integers(1, 11, 60_000)
    truth = {"floor": 0.1, "cap": 0.85, "b0": -0.5, "b1": 1, "b2": 1.5, "k": 0.7}
    y = rng.binomial(n, 0.1 + 0.75 * expit(x - 0.5 + 1.5 * np.maximum(x - 0.7, 0)))
    model = "y ~ Binomial(n, floor + (cap - floor)*logistic(b0 + b1*x + b2*max(x - k, 0)))"
    fit = tt.fit(model, {"x": x, "n": n, "y": y})
    assert fit.converged
    assert all(abs(fit.params[name] - value) < 4 * fit.se[name] for name, value in truth.items())
    assert fit.params == tt.fit(model, {"x": x, "n": n, "y": y}).params


def test_least_absolute_deviations_slide_along_corners():
    from scipy.optimize import linprog

    rng = np.random.default_rng(4)
    x = rng.uniform(0, 10, 40)
    y = 2 * x + rng.standard_t(2, 40)
    bounds = [(None, None)] * 2 + [(0, None)] * 80
    exact = linprog(np.r_[0, 0, np.ones(80)], A_eq=np.c_[x * 0 + 1, x, np.eye(40), -np.eye(40)], b_eq=y, bounds=bounds)
    fit = tt.fit("y ~ LogDensity(-abs(y - a - b*x)/s - log(2*s))", {"x": x, "y": y})
    assert fit.converged
    assert fit.params == approx({"a": exact.x[0], "b": exact.x[1], "s": exact.fun / 40}, abs=1e-5)


@pytest.mark.parametrize("start, words", [({"kk": 1}, "Did you mean 'k'"), ({"k": "two"}, "Give a number")])
def test_bad_start(start, words):
    with pytest.raises(tt.Error, match=words):
        tt.fit(KNOT, TWO_OPTIMA, start=start)


def test_a_signal_too_faint_for_the_first_sample_is_still_found():
    rng = np.random.default_rng(7)
    player, day = np.divmod(np.arange(60_000), 150)
    y = rng.binomial(3, rng.normal(0.35, 0.012, 400)[player])
    made, tried = (f"past({x}, by=player, time=day, half_life=h)" for x in "y3")
    model = f"y ~ Binomial(3, ({made} + k*m) / ({tried} + k))"
    data = {"player": player, "day": day, "y": y}
    assert tt.fit(model, data).loglik > tt.fit(f"{model}; h = 1e6", data).loglik - 0.05


@pytest.mark.parametrize("offset", [0, 1e9])
def test_pooling_normal_rows_changes_nothing(offset, monkeypatch):
    rng = np.random.default_rng(4)
    age = rng.integers(19, 36, 400)
    data = {"age": age, "y": offset + rng.normal(np.minimum(age, 26), age / 20), "w": rng.integers(1, 4, 400)}
    model = "y ~ Normal(a + b*min(age, k), s*exp(c*(age - 27)))"
    few = tt.fit(model, data, weights="w")
    monkeypatch.setattr("truetalent.model.problem.pooled_normal_term", lambda *_: None)
    every = tt.fit(model, data, weights="w")
    assert (few.problem.terms[0].n, every.problem.terms[0].n) == (17, 400)
    assert few.loglik == approx(every.loglik, abs=1e-3)
    assert few.params == approx(every.params, rel=1e-3) and few.se == approx(every.se, rel=1e-3, nan_ok=True)


def test_three_steps_are_the_best_of_every_placing():
    rng = np.random.default_rng(1)
    x, y = 2000 + np.arange(60) % 15, rng.normal(size=60)
    fit = tt.fit("y ~ Normal(a + b*(x > j) + c*(x > k) + d*(x > m), s)", {"x": x, "y": y})
    designs = (np.column_stack([x > cut for cut in (0, *cuts)]) * 1.0 for cuts in combinations(range(2000, 2014), 3))
    assert 60 * fit.params["s"] ** 2 == approx(best_by_brute_force(x, y, designs))
    assert fit.params["j"] < fit.params["k"] < fit.params["m"]


@pytest.mark.parametrize("last", ["max(x - m, 0)", "abs(x - m)"])
def test_three_knots_in_a_rate_are_found(last):
    x = np.arange(40.0)
    logs = 7 + np.maximum(x[:, None] - [9.5, 17.3, 30.6], 0) @ [0.1, -0.2, 0.15]
    model = f"y ~ Poisson(exp(a + b*x + c*max(x - j, 0) + d*max(x - k, 0) + e*{last}))"
    fit = tt.fit(model, {"x": x, "y": np.exp(logs).round()})
    assert sorted(fit.params[name] for name in "jkm") == approx([9.5, 17.3, 30.6], abs=0.02)


def test_a_race_ends_each_start_at_the_optimum_that_it_would_reach_alone():
    y = np.random.default_rng(0).normal(np.repeat([0, 9], [45, 55]), 0.3)
    solution = tt.fit("y ~ Cauchy(centre, 0.3)", {"y": y}).solution
    starts = np.array([[8.7], [9.4], [0.3], [9.2], [-0.2]])
    alone, raced = (maximise(solution.objective, solution.space, starts, race=race) for race in (False, True))
    assert raced.theta == approx(alone.theta, abs=1e-3) and raced.converged[[0, 1, 3]].all()
    assert len(np.unique(raced.theta[[0, 1, 3]])) == 1


def test_a_last_step_does_not_leave_a_curved_valley():
    rng = np.random.default_rng(10)
    x, y = rng.random(200), rng.normal(size=200)
    solution = tt.fit("y ~ Normal(a + b*x**k, s)", {"x": x, "y": y}).solution
    starts = [[*np.linalg.lstsq(np.vander(x**k, 2, True), y)[0], k, 1] for k in np.linspace(-3, -0.5, 12)]
    optima = maximise(solution.objective, solution.space, np.array(starts), tolerance=0.01)
    assert solution.objective.value(optima.theta) == approx(optima.value, abs=0.2)
