"""Effects that run into corners, steps and the ends of ranges, against a brute-force integral."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import special, stats

import truetalent as tt

EFFECT = "; u[g] ~ Normal(m, t)"
FAMILIES = {
    "Normal": lambda mean, q: stats.norm(mean, q["s"]),
    "Poisson": lambda mean, q: stats.poisson(mean),
    "Bernoulli": lambda mean, q: stats.bernoulli(mean),
    "Uniform": lambda mean, q: stats.uniform(0, mean),
}
# The line, its first varying argument by NumPy, and the truth.
CASES = {
    "knot": (
        "Normal(c*max(x - u[g], 0), s)",
        lambda q, x, u: q["c"] * np.maximum(x - u, 0),
        {"c": 2, "m": 5, "t": 1, "s": 0.7},
    ),
    "cap": (
        "Normal(min(u[g] + x/2, cap), s)",
        lambda q, x, u: np.minimum(u + x / 2, q["cap"]),
        {"cap": 4, "m": 1, "t": 1, "s": 0.5},
    ),
    "abs": ("Normal(c*abs(x - u[g]), s)", lambda q, x, u: q["c"] * np.abs(x - u), {"c": 0.6, "m": 5, "t": 1, "s": 0.7}),
    "condition": (
        "Normal(0 if not x > u[g] else c*(x - u[g]), s)",
        lambda q, x, u: q["c"] * np.maximum(x - u, 0),
        {"c": 2, "m": 5, "t": 1, "s": 0.7},
    ),
    "step": ("Normal(c*(x > u[g]), s)", lambda q, x, u: q["c"] * (x > u), {"c": 2, "m": 5, "t": 1, "s": 0.7}),
    "clip": (
        "Bernoulli(clip(u[g] + b*x, 0.05, 0.95))",
        lambda q, x, u: np.clip(u + q["b"] * x, 0.05, 0.95),
        {"b": 0.1, "m": 0, "t": 0.2},
    ),
    "end of a range": ("Poisson(u[g] + b*x)", lambda q, x, u: u + q["b"] * x, {"b": 0.2, "m": 0.8, "t": 0.6}),
    "end of the outcome": ("Uniform(0, u[g])", lambda q, x, u: u + 0 * x, {"m": 10, "t": 1.5}),
}


def league(name, groups=30, rows=10):
    line, mean, truth = CASES[name]
    rng, family = np.random.default_rng(3), FAMILIES[line.partition("(")[0]]
    x, u = rng.uniform(0, 10, (groups, rows)), rng.normal(truth["m"], truth["t"], (groups, 1))
    y = family(np.maximum(mean(truth, x, u), 0), truth).rvs(random_state=rng)
    z = np.linspace(-6, 6, 801)[:, None]

    def loglik(q):
        each = family(mean(q, x, q["m"] + q["t"] * z[..., None]), q)
        rows = np.nan_to_num((each.logpmf if hasattr(each, "pmf") else each.logpdf)(y), nan=-1e9, neginf=-1e9)
        return special.logsumexp(rows.sum(axis=2) + stats.norm.logpdf(z), axis=0, b=z[1] - z[0]).sum()

    table = pl.DataFrame({"g": np.repeat(np.arange(groups), rows), "x": x.ravel(), "y": y.ravel()})
    return f"y ~ {line}{EFFECT}", table, loglik


def test_many_levels_leave_a_corner_unbiased_on_the_coarsest_grid():
    model, table, loglik = league("knot", groups=400, rows=4)
    fit = tt.fit(model, table)
    assert fit.solution.marginal.integrator.counts[0] == 33
    estimate, names = fit.estimate, fit.layout.names
    up, down = (
        np.array(
            [
                loglik(dict(zip(names, estimate.theta + side * axis, strict=True)))
                for axis in estimate.covariance_factor.T
            ]
        )
        for side in (0.1, -0.1)
    )
    assert np.linalg.norm(up - down) / 0.2 < 0.05  # standard errors from the top of the integral


@pytest.mark.parametrize("name", CASES)
def test_the_optimum_and_its_errors_are_those_of_the_integral(name):
    model, table, loglik = league(name)
    fit = tt.fit(model, table)
    assert fit.converged and fit.integration == "grid" and not fit.doubts
    noted = any("still changed" in note for note in fit.notes)
    assert noted == (name == "step") and fit.loglik == approx(loglik(fit.params), abs=0.3 if noted else 0.1)
    # One standard error along each axis of the errors, either way, costs a half.
    axes = dict(
        zip(fit.layout.names, np.hstack([fit.estimate.covariance_factor, -fit.estimate.covariance_factor]), strict=True)
    )
    moved = [loglik({k: fit.params[k] + axes[k][i] for k in axes}) for i in range(2 * len(axes))]
    up, down = np.split(loglik(fit.params) - np.array(moved), 2)
    assert (up + down) / 2 == approx(0.5, abs=0.13) and np.abs(up - down).max() < 0.6


@pytest.mark.parametrize("name", ["cap", "step"])
def test_an_unseen_group_is_predicted_as_it_is_simulated(name):
    model, table, _ = league(name)
    fit, new = tt.fit(model, table), {"g": [99], "x": [5.5]}
    draws, found = fit.simulate(new, draws=40_000)["y"].to_numpy(), fit.predict(new)
    assert found["mean"][0] == approx(draws.mean(), abs=0.02)
    assert fit.odds(new, line=draws.mean())["over"][0] == approx(np.mean(draws > draws.mean()), abs=0.01)
    assert found["low"][0] < draws.mean() - 1 and found["high"][0] > (4 if name == "cap" else 1.9)


def test_straightened_corners_come_near_the_grid_and_say_that_they_are_rough(tmp_path):
    model, table, _ = league("knot")
    fit, lines = tt.fit(model, table), tt.fit(model, table, integrate="laplace")
    assert lines.integration == "straightened" and "smoothed" in lines.notes[0]
    assert all(abs(lines.params[k] - fit.params[k]) < fit.se[k] / 2 for k in fit.params)
    for saved in (fit, lines):
        saved.save(tmp_path / "fit.json")
        assert tt.load(tmp_path / "fit.json").with_data(table).interval("t") == approx(fit.interval("t"), rel=0.03)
    posterior = tt.sample(model, table, draws=500)
    assert all(abs(posterior.params[k] - fit.params[k]) < fit.se[k] for k in fit.params)


@pytest.mark.parametrize("seed", range(4))
def test_crossed_effects_under_a_cap(seed):
    rng, g, h = np.random.default_rng(seed), np.arange(800) % 40, np.arange(800) // 40
    u, v = rng.normal(10, 1, 40), rng.normal(0, 0.5, 20)
    model = "y ~ Normal(min(u[g] + v[h], cap), s); v[h] ~ Normal(0, sv)" + EFFECT
    fit = tt.fit(model, {"g": g, "h": h, "y": rng.normal(np.minimum(u[g] + v[h], 10.5), 0.5)})
    truth = {"cap": 10.5, "s": 0.5, "sv": v.std(), "m": u.mean() + v.mean(), "t": u.std()}
    assert fit.converged and fit.integration == "straightened"
    assert all(abs(fit.params[name] - value) < 2.5 * fit.se[name] for name, value in truth.items())


def test_lines_that_are_far_from_their_corners_are_not_passed_off_as_an_answer():
    model, table, _ = league("step")
    assert not tt.fit(model, table, integrate="laplace").converged


def test_an_effect_inside_floor_is_refused():
    with pytest.raises(tt.Error, match="cannot stand inside floor"):
        tt.fit("y ~ Normal(floor(u[g]), s)" + EFFECT, league("knot")[1])


def test_a_knot_and_a_level_for_each_group():
    rng, z = np.random.default_rng(1), np.linspace(-6, 6, 601)[:, None, None]
    x, knots, levels = rng.uniform(0, 10, (25, 8)), rng.normal(5, 1.5, (25, 1)), rng.normal(1, 1, (25, 1))
    y = rng.normal(levels + np.maximum(x - knots, 0), 0.6)
    model = "y ~ Normal(a[g] + c*max(x - u[g], 0), s); a[g] ~ Normal(mu, sa)" + EFFECT
    fit = tt.fit(model, {"g": np.repeat(np.arange(25), 8), "x": x.ravel(), "y": y.ravel()})
    q = fit.params  # given its knot, a group's outcomes are jointly normal
    given = stats.multivariate_normal(np.full(8, q["mu"]), q["s"] ** 2 * np.eye(8) + q["sa"] ** 2)
    heights = given.logpdf(y - q["c"] * np.maximum(x - q["m"] - q["t"] * z, 0)) + stats.norm.logpdf(z[..., 0])
    assert fit.converged and fit.integration == "grid" and not fit.notes
    assert fit.loglik == approx(special.logsumexp(heights, axis=0, b=0.02).sum(), abs=0.01)
