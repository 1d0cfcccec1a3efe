from itertools import product

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import special, stats

from mixed.samples import problem, table
from truetalent.mixed.choice import marginal_of
from truetalent.mixed.conditional_effects import cornish_fisher

U = "; u[g] ~ Normal(0, su)"
MODELS = {
    "binomial": "made ~ Binomial(n, logistic(a + b*x + u[g]))" + U,
    "free levels": "made ~ Binomial(n, logistic(f[h] + u[g]*x)); u[g] ~ Normal(m[role], s[role])",
    "vector": "goals ~ Poisson(exp(a + u[g] + v[g]*x)); u[g], v[g] ~ Correlated(su, sv, r)",
    "nonlinear": "y ~ Normal(a*exp(u[g]*x) + v[g], exp(c + v[g]/3)); v[g] ~ Normal(m, sv)" + U,
    "shared": "won ~ Bernoulli(logistic(a + u[g] - u[rival])); u[g] ~ Normal(b*size, su)",
    "beta": "made ~ Binomial(n, p[g]); p[g] ~ Beta(mean=m, ballast=30*k)",
    "gamma in gamma": "goals ~ Poisson(p[g]); p[g] ~ Gamma(mean=t[club], shape=9*k); t[club] ~ Gamma(mean=m, shape=9)",
    "t": "y ~ Normal(u[g], s); u[g] ~ StudentT(df=9*k, mean=m, scale=su)",
    "lines": "y ~ Normal(a*u[g], s); won ~ Bernoulli(logistic(b + u[g])); goals ~ Poisson(m); u[g] ~ Normal(0, 1)",
    "drift": "made ~ Binomial(n, logistic(a + u[g] + f[g, time])); f[g, time] ~ Drift(sf, 9*k)" + U,
    "past": "made ~ Binomial(n, logistic(b*past(x, by=g, time=time, half_life=9*k) + u[g]))" + U,
}


def point(found):
    return np.linspace(0.4, 0.7, len(found.layout.names))


@pytest.mark.parametrize("integrate", ["auto", "laplace"])
@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_slopes_agree_with_differences(text, integrate):
    found = problem(text, weights=1.0 + np.arange(360) % 3)
    marginal, theta = marginal_of(found, integrate), point(found)
    steps = 1e-5 * np.eye(len(theta))
    value, gradient, curvature, rough = (field[0] for field in marginal.derivatives(theta[None], exact=True))
    assert value == approx(marginal.value(theta[None])[0], abs=1e-6)
    up, down = (marginal.derivatives(theta + sign * steps, exact=True) for sign in (1, -1))
    assert gradient == approx((up.value - down.value) / 2e-5, rel=1e-5, abs=1e-4)
    assert curvature == approx((down.gradient - up.gradient) / 2e-5, abs=3e-3 * np.abs(curvature).max())
    assert np.linalg.eigvalsh(rough).min() > -1e-8 * rough.max()


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_joint_slopes_agree_with_differences(text):
    found, rng = problem(text), np.random.default_rng(0)
    joint, theta = marginal_of(found).exact, point(found)[None]
    z, along, across = rng.normal(size=(1, joint.size)), rng.normal(size=theta.shape), rng.normal(size=(1, joint.size))
    value, by_theta, by_z = joint.gradients(theta, z)
    up, down = (joint.value(theta + h * along, z + h * across) for h in (1e-6, -1e-6))
    assert value == approx(joint.value(theta, z))
    assert np.vecdot(by_theta, along) + np.vecdot(by_z, across) == approx((up - down) / 2e-6, rel=1e-5)


DRAWN = [*product([0.05, 0.95], [-1, 0, 25]), *np.random.default_rng(0).uniform([0.05, -1], [0.95, 25], (8, 2))]
BETAS = [(mean, log_ballast, trials) for (mean, log_ballast), trials in product(DRAWN, [1, 8])]


@pytest.mark.parametrize("mean, log_ballast, trials", [*BETAS, (0.05, -0.5, 8)])
def test_beta_talent_is_beta_binomial(mean, log_ballast, trials):
    made, ballast = np.arange(12) % (trials + 1), np.exp(log_ballast)
    data, theta = {"y": made, "who": np.arange(12)}, np.array([mean, ballast])
    marginal = marginal_of(problem(f"y ~ Binomial({trials}, p[who]); p[who] ~ Beta(mean=m, ballast=k)", data))
    marginal.refine(theta)
    exact = (
        stats.betabinom(trials, mean * ballast, (1 - mean) * ballast) if ballast < 1e8 else stats.binom(trials, mean)
    )
    assert marginal.value(theta[None])[0] == approx(exact.logpmf(made).sum(), abs=1e-3)


def test_conditional_of_gamma_talent():
    goals, theta = np.array([0, 1, 3, 9]), np.array([2.0, 3.0])
    text = "y ~ Poisson(p[who]); p[who] ~ Gamma(mean=m, shape=k)"
    marginal, exact = (
        marginal_of(problem(text, {"y": goals, "who": range(4)})),
        stats.gamma(3 + goals, scale=1 / 2.5),
    )
    marginal.refine(theta)
    summary, levels = marginal.conditional_effects(theta), np.arange(4)
    sd = np.sqrt(summary.covariance(levels, levels))
    assert summary.mean == approx(special.digamma(3 + goals) - np.log(2.5), abs=1e-3)
    assert sd**2 == approx(special.polygamma(1, 3 + goals), rel=0.01)
    ends = np.exp(summary.mean + sd * cornish_fisher(np.array([[-1.96], [1.96]]), summary.skew, summary.kurtosis))
    assert exact.cdf(ends) == approx(np.repeat([[0.025], [0.975]], 4, axis=1), abs=0.003)
    thetas = np.tile(theta, (8000, 1))
    drawn = marginal.draw_effects(thetas, np.random.default_rng(0))
    assert stats.kstest(exact.cdf(drawn).ravel(), "uniform").pvalue > 0.01


def test_vector_quadrature_agrees_with_a_grid():
    data = table().filter(pl.col("g") < 3).head(12)
    marginal = marginal_of(problem("won ~ Bernoulli(logistic(u[g] + v[g]*x)); u[g], v[g] ~ Correlated(a, b, r)", data))
    theta = np.array([2.0, 1.5, 0.5])
    assert marginal.refine(theta)
    grid = np.stack(np.meshgrid(*[np.linspace(-14, 14, 141)] * 2), axis=-1)
    prior, exact = stats.multivariate_normal(cov=[[4, 1.5], [1.5, 2.25]]).pdf(grid) * 0.04, 0
    for _, rows in data.group_by("g"):
        chance = special.expit(
            (grid[..., :1] + grid[..., 1:] * rows["x"].to_numpy()) * (2 * rows["won"].to_numpy() - 1)
        )
        exact += np.log(np.sum(prior * chance.prod(axis=-1)))
    assert marginal.value(theta[None])[0] == approx(exact, abs=2e-4)


@pytest.mark.parametrize("name", ["binomial", "shared", "drift"])
def test_weight_two_is_a_repeated_row(name):
    weights = 1 + np.arange(360) % 5 // 3
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(360), weights))
    weighted, repeated = problem(MODELS[name], weights=weights * 1.0), problem(MODELS[name], table()[rows])
    one, other = (marginal_of(found).derivatives(point(found)[None]) for found in (weighted, repeated))
    for mine, theirs in zip(one, other, strict=True):
        assert mine == approx(theirs, rel=1e-6)


def test_illegal_starts_leave_the_others_alone():
    marginal = marginal_of(problem("made ~ Binomial(n, a + u[g]); u[g] ~ Normal(0, b + size/100)"))
    thetas = np.array([[0.4, 0.1], [1.4, 0.1], [0.4, -0.1]])
    assert marginal.value(thetas) == approx([marginal.value(thetas[:1])[0], -np.inf, -np.inf])
    assert marginal.derivatives(thetas).value == approx(marginal.value(thetas))
    assert marginal.value(thetas[:0]).shape == (0,)
