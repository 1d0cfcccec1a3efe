"""The chains on awkward posteriors whose answers are known, and their checks on chains whose faults are known."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt
from truetalent.sampling import chains, hmc, run, warm_up
from truetalent.sampling.diagnostics import drift, ess_and_rhat

SHARES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


@pytest.fixture(autouse=True)
def only_one_run_of_chains(monkeypatch):
    monkeypatch.setattr(run, "_routes", lambda *_: [])
    monkeypatch.setattr(chains, "_MAX_THINNING", 1)


def assert_follows(draws, cdf, within=0.03):
    assert cdf(np.quantile(draws, SHARES)) == approx(SHARES, abs=within)


def test_trajectories_keep_a_funnel_as_it_is():
    """Exact draws must stay exact, though a third of them start where the first steps are too long."""

    def funnel(points, _):
        v, x = points.T
        pull = x * np.exp(-v)
        return -v * v / 18 - v / 2 - x * pull / 2, np.column_stack([-v / 9 - 0.5 + x * pull / 2, -pull])

    rng = np.random.default_rng(0)
    v = rng.normal(0, 3, 6000)
    points = np.column_stack([v, np.exp(v / 2) * rng.normal(size=len(v))])
    state, kernel = hmc.State(points, *funnel(points, True)), hmc.Kernel(funnel, hmc.Metric.first(2, 0), True)
    with np.errstate(all="ignore"):
        for _ in range(40):
            state = kernel.transition(state, np.full(len(v), 0.7), 3, rng).state
    after, x = state.points.T
    assert np.mean((after != v)[v < -5]) > 0.9
    assert min(stats.kstest(z, "norm").pvalue for z in (after / 3, x * np.exp(-after / 2))) > 0.01


def test_tails_with_no_variance():
    assert_follows(tt.sample("y ~ Cauchy(m, 1); m ~ Flat()", {"y": [0.0]}).draws["m"], stats.cauchy.cdf)


def test_a_wall_is_no_divergence():
    rows = {"y": [0, 5], "n": [10, 10], "x": [1, 2]}
    p = tt.sample("y ~ Binomial(n, a + b*x); a ~ Normal(0, 100); b ~ Normal(0, 100)", rows)
    assert_follows(p.draws["a"] + p.draws["b"], stats.beta(1, 11).cdf)
    assert p.divergences == 0


def test_heavy_tailed_effects():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    y = 0.5 * rng.standard_t(2, 40)[g] + rng.normal(size=len(g))
    p = tt.sample("y ~ Normal(u[g], 1); u[g] ~ StudentT(df=2, mean=0, scale=t); t ~ HalfNormal(1)", {"y": y, "g": g})
    t, u = np.linspace(0.005, 2, 400), np.linspace(-15, 15, 3001)
    likelihoods = stats.norm.pdf(y.reshape(40, 4).mean(axis=1), u[:, None], 0.5)
    masses = np.cumsum((stats.t.pdf(u, 2, scale=t[:, None]) @ likelihoods).prod(axis=1) * stats.norm.pdf(t))
    assert_follows(p.draws["t"], lambda x: np.interp(x, t + 0.0025, masses / masses[-1]), 0.04)
    assert p.ess["t"] > 500


def test_crossed_effects_have_their_normal_posterior():
    rng = np.random.default_rng(1)
    g, h, y = rng.integers(8, size=60), rng.integers(4, size=60), rng.normal(size=60)
    p = tt.sample("y ~ Normal(u[g] + v[h], 0.3); u[g] ~ Normal(0, 2); v[h] ~ Normal(0, 2)", {"y": y, "g": g, "h": h})
    design = np.hstack([np.eye(8)[g], np.eye(4)[h]]) / 0.3
    covariance, draws = np.linalg.inv(design.T @ design + np.eye(12) / 4), np.hstack([p.draws["u"], p.draws["v"]])
    assert draws.mean(axis=0) == approx(covariance @ design.T @ y / 0.3, abs=0.04)
    assert np.cov(draws.T) == approx(covariance, abs=0.04)


def test_a_funnel_that_is_not_explored_is_flagged(monkeypatch):
    monkeypatch.setattr(hmc, "_SHORTER", np.array([1, 0.9]))
    monkeypatch.setattr(warm_up, "_MAX_STEPS", 3)
    monkeypatch.setattr(warm_up, "_MOST_WINDOWS", 3)
    model = "y ~ LogDensity(y - v^2/18 - v - (a^2 + b^2)*exp(-v)/2); v ~ Flat(); a ~ Flat(); b ~ Flat()"
    p = tt.sample(model, {"y": [0.0]}, draws=400)
    assert p.divergences > 0 and any(note.startswith(f"{p.divergences:,} of ") for note in p.notes)
    assert f"chains had {p.divergences:,} divergences" in str(p)


def test_many_short_chains_have_the_size_that_they_report():
    draws = np.random.default_rng(0).normal(size=(32, 125, 300))
    for t in range(1, 125):
        draws[:, t] = 0.6 * draws[:, t - 1] + 0.8 * draws[:, t]
    assert np.median(ess_and_rhat(draws)[0]) == approx(1000, rel=0.1)
    assert np.mean(drift(draws) < 0.05) < 0.09
    leaning = draws[..., :20] + np.linspace(0.8, 0, 125)[:, None]
    assert np.median(drift(leaning)) < 1e-4 and ess_and_rhat(leaning)[1].max() < 1.08
