"""A new kind of effect, and a new integrator, each need only their own piece."""

from dataclasses import replace

import numpy as np
from pytest import approx
from scipy import optimize, stats
from scipy.interpolate import BSpline

import truetalent as tt
from mixed.samples import problem, table
from truetalent.fitting.solve import solve
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ONE, constant
from truetalent.mixed import choice
from truetalent.mixed.effects import LatentForm, Precision, standardise
from truetalent.mixed.integrators.groups import Groups
from truetalent.mixed.integrators.quadrature import AdaptiveQuadrature
from truetalent.model.problem import Problem


class SecondDifferences(Normal):
    """The prior of a P-spline's coefficients."""


@standardise.register
def second_differences(distribution: SecondDifferences, block, z):
    later, scale = np.arange(2, len(block.levels)), distribution.args[1]
    precision = Precision(later, [(later - 1, constant(2)), (later - 2, constant(-1))], ONE, {})
    return LatentForm([scale * z[0]], [scale], precision)


def test_a_penalised_spline_is_a_design_and_a_precision():
    rng, size = np.random.default_rng(0), 12
    x = rng.uniform(0, size - 3, 150)
    y, basis = rng.normal(np.sin(x), 0.3), BSpline.design_matrix(x, np.arange(-3.0, size + 1), 3)
    data = {"y": y} | {f"k{j}": basis.indices[j::4] for j in range(4)} | {f"w{j}": basis.data[j::4] for j in range(4)}
    plain = problem("y ~ Normal(w0*u[k0] + w1*u[k1] + w2*u[k2] + w3*u[k3], s); u[k0] ~ Normal(0, c)", data)
    effect = plain.model.effects[0]._replace(distribution=SecondDifferences(*plain.model.effects[0].distribution.args))
    solution = solve(Problem(replace(plain.model, effects=(effect,)), plain.data))

    root, design = np.vstack([np.eye(size)[:2], np.diff(np.eye(size), 2, axis=0)]), basis.toarray()

    def loglik(s, c):
        covariance = c**2 * design @ np.linalg.solve(root.T @ root, design.T) + s**2 * np.eye(len(y))
        return stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))).logpdf(y)

    best = optimize.minimize(lambda logs: -loglik(*np.exp(logs)), [-1.0, -1.0])
    s, c = theta = solution.estimate.theta
    assert solution.estimate.converged and theta == approx(np.exp(best.x), rel=1e-3)
    assert solution.estimate.loglik == approx(loglik(s, c), abs=1e-6)
    covariance = np.linalg.inv(design.T @ design / s**2 + root.T @ root / c**2)
    effects, (i, j) = solution.marginal.conditional_effects(theta), np.indices((size, size)).reshape(2, -1)
    assert effects.mean == approx(covariance @ design.T @ y / s**2)
    assert effects.covariance(i, j) == approx(covariance.ravel())


class TwoNodes(AdaptiveQuadrature):
    name = "two nodes"

    @classmethod
    def offer(cls, smoothing, integrate):
        return cls(Groups(smoothing.exact), [2]) if smoothing.exact.group_kernel else None


def test_a_listed_integrator_is_used_and_comes_back_with_its_saved_fit(tmp_path, monkeypatch):
    model, usual = "won ~ Bernoulli(logistic(a + u[g])); u[g] ~ Normal(0, su)", choice.INTEGRATORS
    accurate = tt.fit(model, table())
    monkeypatch.setattr(choice, "INTEGRATORS", [TwoNodes, *usual])
    fit = tt.fit(model, table())
    assert fit.integration == "two nodes" and 1e-3 < abs(fit.loglik - accurate.loglik) < 0.5
    fit.save(tmp_path / "fit.json")
    monkeypatch.setattr(choice, "INTEGRATORS", [*usual, TwoNodes])
    assert tt.load(tmp_path / "fit.json").with_data(table()).interval("su") == approx(fit.interval("su"), rel=1e-4)
