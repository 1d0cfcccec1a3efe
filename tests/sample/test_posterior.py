"""Each route against an answer found without the engine: a closed form, a grid, or a plain Metropolis-Hastings."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import truetalent as tt
from truetalent.sampling import importance, nested_laplace, run
from truetalent.sampling.diagnostics import ess_and_rhat, pareto_k, resampled_ess, tail_ess


def metropolis(log_density, start, steps=1500, walkers=200):
    """Independent random walks, with one step size tuned in the first half, which is thrown away."""
    rng, kept = np.random.default_rng(0), []
    x = start + 0.01 * rng.normal(size=(walkers, len(start)))
    with np.errstate(all="ignore"):
        here = log_density(*x.T)
        for step in range(steps):
            if step <= steps // 2 and step % 25 == 0:
                root = np.linalg.cholesky(np.cov(x.T)) * 1.8 / np.sqrt(len(start))
            trial = x + rng.normal(size=x.shape) @ root.T
            there = log_density(*trial.T)
            taken = np.log(rng.random(walkers)) < there - here
            x, here = np.where(taken[:, None], trial, x), np.where(taken, there, here)
            kept.append(x)
    return np.concatenate(kept[steps // 2 :: 5]).T


def assert_same(draws, reference, within=0.1):
    shares = [0.1, 0.5, 0.9]
    assert np.mean(draws) == approx(reference.mean(), abs=within * reference.std())
    found = [np.mean(reference < point) for point in np.quantile(draws, shares)]
    assert found == approx(shares, abs=0.45 * within)


def test_a_rate_has_its_conjugate_posterior():
    p = tt.sample("y ~ Binomial(n, p); p ~ Beta(2, 3); odds = p/(1 - p)", {"y": [0, 1], "n": [6, 4]})
    assert p.route == "importance sampling" and not p.priors
    assert stats.kstest(p.draws["p"], stats.beta(3, 12).cdf).statistic < 0.03
    assert p.interval("p", 0.8) == approx(stats.beta(3, 12).interval(0.8), abs=0.015)
    assert p.params["odds"] == approx(3 / 11, rel=0.04)
    assert p.odds({"n": [10]}, line=2.5)["over"][0] == approx(stats.betabinom(10, 3, 12).sf(2), abs=0.015)


def test_flat_is_flat_on_the_parameter_as_written():
    y = np.array([1.2, 0.3, 2.9, 1.1, -0.4, 1.9, 0.8])
    p = tt.sample("y ~ Normal(m, s); m ~ Flat(); s ~ Flat()", {"y": y})
    assert stats.kstest(7 * y.var() / p.draws["s"] ** 2, stats.chi2(5).cdf).statistic < 0.03


def test_a_knot_with_heavy_tailed_noise():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 30)
    y = 0.8 * np.maximum(x - 6, 0) + 0.6 * rng.standard_t(3, 30)

    def log_density(a, b, k, s):
        z = (y[:, None] - a - b * np.maximum(x[:, None] - k, 0)) / s
        value = -2 * np.log1p(z * z / 3).sum(axis=0) - 30 * np.log(s) - (a * a + b * b + s * s) / 8
        return np.where((k > 1) & (k < 9), value, -np.inf)

    model = """y ~ StudentT(df=3, mean=a + b*max(x - k, 0), scale=s)
               a ~ Normal(0, 2); b ~ Normal(0, 2); k ~ Uniform(1, 9); s ~ HalfNormal(2)"""
    p = tt.sample(model, {"x": x, "y": y})
    for name, reference in zip("abks", metropolis(log_density, np.array([0, 0.8, 6, 0.6])), strict=True):
        assert_same(p.draws[name], reference)


def test_two_modes_get_their_shares():
    p = tt.sample("y ~ Cauchy(m, 0.3); m ~ Normal(1, 4)", {"y": [-4.0, -4.1, 4.0, 4.3]})
    grid = np.linspace(-20, 20, 8001)
    density = stats.cauchy.pdf([[-4.0], [-4.1], [4.0], [4.3]], grid, 0.3).prod(axis=0) * stats.norm.pdf(grid, 1, 4)
    assert np.mean(p.draws["m"] > 0) == approx(density[grid > 0].sum() / density.sum(), abs=0.03)


GROUPS = {"g": list("abcde"), "y": np.array([0, 2, 3, 9, 14]), "n": np.array([6, 12, 5, 30, 20])}
GROUPED = "y ~ Binomial(n, logistic(u[g])); u[g] ~ Normal(mu, sigma); mu ~ Normal(0, 2); sigma ~ HalfNormal(1)"


@pytest.fixture(scope="module")
def grouped():
    def log_density(mu, sigma, *z):
        u, y, n = mu + sigma * np.array(z), GROUPS["y"][:, None], GROUPS["n"][:, None]
        value = np.sum(y * u - n * np.logaddexp(0, u) - np.square(z) / 2, axis=0) - mu * mu / 8 - sigma * sigma / 2
        return np.where(sigma > 0, value, -np.inf)

    mu, sigma, *z = metropolis(log_density, np.array([0, 1, 0, 0, 0, 0, 0]), steps=4000)
    return mu, sigma, mu + sigma * np.array(z)


def check_grouped(p, route, reference, within):
    assert p.route == route
    assert_same(p.draws["mu"], reference[0], within)
    assert_same(p.draws["sigma"], reference[1], within)
    for level in (0, 4):
        assert_same(p.draws["u"][:, level], reference[2][level], within)
    # The effects must belong to their own draws of the parameters.
    together = np.corrcoef(p.draws["sigma"][p.kept], p.draws["u"][:, 0])[0, 1]
    assert together == approx(np.corrcoef(reference[1], reference[2][0])[0, 1], abs=within)


def test_nested_laplace(grouped):
    check_grouped(tt.sample(GROUPED, GROUPS), "nested Laplace", grouped, 0.1)


def test_quadrature(grouped, monkeypatch):
    monkeypatch.setattr(nested_laplace, "_QUIET", 0)
    check_grouped(tt.sample(GROUPED, GROUPS), "quadrature", grouped, 0.1)


def test_chains(grouped, monkeypatch):
    monkeypatch.setattr(run, "_routes", lambda *_: [])
    p = tt.sample(GROUPED, GROUPS)
    check_grouped(p, "HMC", grouped, 0.1)
    assert min(p.ess.values()) > 2000 and not p.notes
    assert p.to_arviz().posterior["u"].shape == (32, 125, 5)


def test_only_some_draws_keep_their_effects_where_there_are_too_many(grouped, monkeypatch):
    monkeypatch.setattr(importance, "MAX_EFFECT_CELLS", 15_000)
    p = tt.sample(GROUPED, GROUPS)
    assert 600 < len(p.kept) == len(p.draws["u"]) < 3000 < len(p.draws["mu"])
    check_grouped(p, "nested Laplace", grouped, 0.15)


def test_small_binary_groups_go_to_quadrature_unasked():
    rng = np.random.default_rng(2)
    y = rng.binomial(3, special.expit(rng.normal(0, 3, 80)))
    model = "y ~ Binomial(3, logistic(u[g])); u[g] ~ Normal(0, s); s ~ HalfNormal(5)"
    p = tt.sample(model, {"y": y, "g": np.arange(80)}, draws=2000)
    s, z = np.linspace(0.5, 12, 300)[:, None], np.linspace(-7, 7, 701)
    joint = [stats.binom.pmf(k, 3, special.expit(s * z)) * stats.norm.pdf(z) for k in range(4)]
    density = np.prod([joint[k].sum(axis=1) for k in y], axis=0) * stats.norm.pdf(s[:, 0], 0, 5)
    density /= density.sum()
    assert p.route == "quadrature"
    assert p.params["s"] == approx(density @ s[:, 0], abs=0.1 * p.se["s"])
    perfect = density @ (np.sum(joint[3] * s * z, axis=1) / joint[3].sum(axis=1))
    assert p.draws["u"][:, y == 3].mean() == approx(perfect, rel=0.02)


def test_chains_take_over_when_the_weights_fail(monkeypatch):
    monkeypatch.setattr(importance, "_MIN_EFFICIENCY", 10)
    data, model = {"y": [0, 3, 1, 7], "g": list("aabb")}, "y ~ Poisson(rate[g])"
    p = tt.sample(model, data, draws=402)
    assert p.route == "HMC" and len(p.draws["rate[a]"]) == 402
    assert [p.params["rate[a]"], p.params["rate[b]"]] == approx([2, 4.5], rel=0.15)


def test_simulation_based_calibration():
    """With parameters drawn from their priors, the truth's rank among the draws is uniform."""
    rng, ranks = np.random.default_rng(3), []
    model = "y ~ Poisson(n*exp(u[g])); u[g] ~ Normal(mu, sigma); mu ~ Normal(0, 1); sigma ~ HalfNormal(0.5)"
    for seed in range(60):
        mu, sigma, n = rng.normal(), abs(rng.normal(0, 0.5)), np.array([1, 2, 4, 8, 16, 32])
        u = rng.normal(mu, sigma, 6)
        draws = tt.sample(model, {"y": rng.poisson(n * np.exp(u)), "n": n, "g": range(6)}, 200, seed).draws
        ranks.append([np.mean(draws["mu"] < mu), np.mean(draws["sigma"] < sigma), np.mean(draws["u"][:, 0] < u[0])])
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 0.01


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.9])
def test_pareto_k_finds_a_known_tail(shape):
    assert pareto_k(np.random.default_rng(0).pareto(1 / shape, 200_000)) == approx(shape, abs=0.1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("length", [101, 400])
def test_diagnostics_agree_with_arviz(length):
    arviz = pytest.importorskip("arviz")
    chains = np.random.default_rng(0).normal(size=(4, length, 6))
    for t in range(1, length):
        chains[:, t] += [0, 0.9, -0.6, 0, 0.5, 0.99] * chains[:, t - 1]
    chains[0, :, 3] *= 4  # one chain is wider, which only the folded R-hat shows
    chains[..., 4] = chains[..., 4] > 1  # ties
    sizes, rhats = ess_and_rhat(chains)
    assert sizes == approx([arviz.ess(chains[..., i]) for i in range(6)], rel=1e-6)
    assert rhats == approx([arviz.rhat(chains[..., i]) for i in range(6)], rel=1e-6)
    assert rhats[3] > 1.1
    tails = [arviz.ess(chains[..., i], method="tail", prob=(0.05, 0.95)) for i in range(4)]
    assert tail_ess(chains[..., :4]) == approx(tails, rel=1e-6)


def test_arviz_gets_the_names_that_it_keeps_for_itself():
    pytest.importorskip("arviz")
    rows = {"y": np.sin(np.arange(30)), "x": np.arange(30), "g": np.arange(30) % 3}
    p = tt.sample("y ~ Normal(draw + draw_*x + chain[g], chain_g); chain[g] ~ Normal(0, 1)", rows, draws=100)
    posterior = p.to_arviz().posterior
    assert set(posterior.data_vars) == {"draw__", "draw_", "chain_", "chain_g"}
    assert posterior["draw__"].mean() == approx(p.params["draw"]) and posterior["chain_"].shape == (1, 100, 3)


def test_effective_sizes():
    rng = np.random.default_rng(0)
    chains = rng.normal(size=(4, 5000, 2))
    for t in range(1, 5000):
        chains[:, t] += 0.8 * chains[:, t - 1]
    chains[0, :, 1] += 3
    sizes, rhats = ess_and_rhat(chains)
    assert sizes[0] == approx(20_000 / 9, rel=0.15) and rhats[0] < 1.01 < 1.1 < rhats[1]
    origins = np.repeat(np.arange(500), 4)
    assert resampled_ess(rng.normal(size=(500, 1))[origins], origins) == approx(500)
