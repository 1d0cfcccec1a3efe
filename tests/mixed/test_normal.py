"""Linear normal models, against the dense formulas for a multivariate normal."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.linalg import block_diag

from mixed.samples import problem, table
from truetalent.mixed.choice import marginal_of

D = {name: column.to_numpy() for name, column in table().to_dict().items()}
G, H, RIVAL = np.eye(24)[D["g"]], np.eye(6)[D["h"]], np.eye(24)[D["rival"]]
CLUBS, SIZE = np.eye(6)[np.arange(24) // 4], D["size"][:24]


def in_time(time, kernel, *who):
    """The design and covariance of an effect by (entity, time), with the sign of each entity column."""
    keys = [np.column_stack([entity, time]) for entity, _ in who]
    levels, codes = np.unique(np.concatenate(keys), axis=0, return_inverse=True)
    design = sum(sign * np.eye(len(levels))[own] for (_, sign), own in zip(who, np.split(codes, len(who)), strict=True))
    entity, t = levels.T
    t = t - np.array([t[entity == e].min() for e in entity])
    return design, (entity == entity[:, None]) * kernel(t, t[:, None])


def by_size(design, covariance):
    sd = np.exp(D["size"] @ design / design.sum(axis=0) / 3)
    return design, covariance * sd * sd[:, None]


def block(*parts):
    return np.hstack([design for design, _ in parts]), block_diag(*(covariance for _, covariance in parts))


RHO = np.array([[1, 0.5, -0.2], [0.5, 1, 0.1], [-0.2, 0.1, 1]])
# name: (the mean's effects, their lines with c = 0.7, and their design and covariance as functions of c)
CASES = {
    "one factor": ("u[g]", "u[g] ~ Normal(0, c)", lambda c: (G, c**2 * np.eye(24))),
    "crossed": (
        "u[g] + w[h]",
        "u[g] ~ Normal(0, c); w[h] ~ Normal(0, 2*c)",
        lambda c: block((G, c**2 * np.eye(24)), (H, 4 * c**2 * np.eye(6))),
    ),
    "shared": ("u[g] - u[rival]", "u[g] ~ Normal(0, c)", lambda c: (G - RIVAL, c**2 * np.eye(24))),
    "shared, by a column": (
        "u[g] - u[rival]",
        "u[g] ~ Normal(0, exp(c*size))",
        lambda c: (G - RIVAL, np.diag(np.exp(2 * c * SIZE))),
    ),
    "nested": (
        "u[g]",
        "u[g] ~ Normal(v[club], 0.5); v[club] ~ Normal(0, c)",
        lambda c: (
            np.hstack([G, np.zeros((360, 6))]),
            np.block([[c**2 * CLUBS @ CLUBS.T + np.eye(24) / 4, c**2 * CLUBS], [c**2 * CLUBS.T, c**2 * np.eye(6)]]),
        ),
    ),
    "correlated": (
        "u[g] + v[g]*x + q[g]*x2",
        "u[g], v[g], q[g] ~ Correlated(c, 0.4, 0.3, 0.5, -0.2, 0.1)",
        lambda c: (
            np.hstack([G, G * D["x"][:, None], G * D["x2"][:, None]]),
            np.kron(RHO * np.outer(*[[c, 0.4, 0.3]] * 2), np.eye(24)),
        ),
    ),
    "drift and skill": (
        "f[g, time] + u[g]",
        "f[g, time] ~ Drift(0.6, 9*c); u[g] ~ Normal(0, c)",
        lambda c: block(
            in_time(D["time"], lambda s, t: 0.36 * 0.5 ** (abs(s - t) / (9 * c)), (D["g"], 1)), (G, c**2 * np.eye(24))
        ),
    ),
    "one series": (
        "f[step]",
        "f[step] ~ AR1(0.5, -c)",
        lambda c: in_time(D["step"], lambda s, t: 0.25 * (-c) ** abs(s - t), (0 * D["g"], 1)),
    ),
    "gaps in AR1": (
        "f[g, step]",
        "f[g, step] ~ AR1(0.5, -c)",
        lambda c: in_time(D["step"], lambda s, t: 0.25 * (-c) ** abs(s - t), (D["g"], 1)),
    ),
    "walks that meet": (
        "f[g, time] - f[rival, time]",
        "f[g, time] ~ RandomWalk(c/5)",
        lambda c: in_time(D["time"], lambda s, t: c**2 / 25 * np.minimum(s, t), (D["g"], 1), (D["rival"], -1)),
    ),
    "walks of their own sizes": (
        "f[g, time]",
        "f[g, time] ~ RandomWalk(c*exp(size/3))",
        lambda c: by_size(*in_time(D["time"], lambda s, t: c**2 * np.minimum(s, t), (D["g"], 1))),
    ),
}


@pytest.mark.parametrize("effects, lines, dense", CASES.values(), ids=CASES)
def test_likelihood_and_effects(effects, lines, dense):
    def exact(a, s, c):
        design, prior = dense(c)
        total = design @ prior @ design.T + s**2 * np.eye(360)
        gain = np.linalg.solve(total, design @ prior).T
        residual = D["y"] - a
        loglik = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(total))).logpdf(
            residual
        )
        return loglik, gain @ residual, prior - gain @ design @ prior

    marginal, theta = marginal_of(problem(f"y ~ Normal(a + {effects}, s); {lines}")), np.array([1.8, 0.9, 0.7])
    loglik, mean, covariance = exact(*theta)
    assert marginal.integrator.name == "exact"
    assert marginal.value(theta[None])[0] == approx(loglik, abs=1e-7)
    summary, rng = marginal.conditional_effects(theta), np.random.default_rng(0)
    assert summary.mean == approx(mean, abs=1e-8)
    assert summary.jacobian[:, 2] == approx((exact(1.8, 0.9, 0.700001)[1] - mean) / 1e-6, abs=1e-4)
    i, j = rng.integers(len(mean), size=(2, 400))
    i[:20] = j[:20]
    assert summary.covariance(i, j) == approx(covariance[i, j], abs=1e-9)
    drawn = summary.draw(rng, 1500)
    assert np.mean(drawn[:, i] * drawn[:, j], axis=0) == approx(covariance[i, j], abs=0.15 * covariance.max())
