"""Effects with little data at each level, against integrals done by brute force."""

from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

import truetalent as tt
from mixed.samples import problem
from truetalent.mixed.choice import marginal_of
from truetalent.mixed.integrators import collapsed, tilted

U, V, W = "; u[a] ~ Normal(0, su)", "; v[b] ~ Normal(0, sv)", "; w[c] ~ Normal(0, sw)"
BINARY = "y ~ Bernoulli(logistic(m + u[a] + v[b]))" + U + V
COUNTS = "y ~ Poisson(exp(m + u[a] + v[b]))" + U + V
SERIES = "y ~ Bernoulli(logistic(m + f[a, t])); f[a, t] ~ AR1(sf, rho)"
PARTIAL, PROPAGATION, TILTED = "partial quadrature", "expectation propagation", "corrected laplace"
Z = np.linspace(-6, 6, 41)
LOG_W = -(Z**2) / 2 - logsumexp(-(Z**2) / 2)


def rows(members, each, others, m, su, sv, nested=False, counts=False):
    rng, a = np.random.default_rng(0), np.repeat(np.arange(members), each)
    b = a % others if nested else rng.integers(others, size=len(a))
    mean = m + rng.normal(0, su, members)[a] + rng.normal(0, sv, others)[b]
    return {"y": rng.poisson(np.exp(mean)) if counts else rng.binomial(1, expit(mean)), "a": a, "b": b}


def nested_integral(data, m, su, sv, counts):
    """The log-likelihood, and the mean and sd of each member's whole effect u + v."""
    made, each = np.bincount(data["a"], data["y"]), np.bincount(data["a"])[0]
    region, x = data["b"][::each], su * Z + sv * Z[:, None]
    made = made[:, None, None]
    logs = LOG_W + (made * (m + x) + each * (-np.exp(m + x) if counts else log_expit(-m - x)))
    members = logsumexp(logs, axis=2)
    regions = np.array([members[region == r].sum(axis=0) for r in range(region.max() + 1)]) + LOG_W
    totals = logsumexp(regions, axis=1)
    masses = np.exp(logs + ((regions - totals[:, None])[region] - members)[..., None])
    mean = np.sum(masses * x, axis=(1, 2))
    constant = stats.poisson.logpmf(data["y"], 1).sum() + len(data["y"]) if counts else 0
    return totals.sum() + constant, mean, np.sqrt(np.sum(masses * x * x, axis=(1, 2)) - mean**2)


def assert_at_the_top(fit, loglik, within):
    """In units of the fit's errors, the exact slope is under a fifth, and the exact curvature is 1."""
    theta, steps = fit.estimate.theta, 0.1 * fit.estimate.covariance_factor.T
    top, (up, down) = loglik(*theta), np.array([(loglik(*theta + step), loglik(*theta - step)) for step in steps]).T
    assert fit.converged and not fit.notes and fit.loglik == approx(top, abs=within)
    assert (up - down) / 0.2 == approx(0, abs=0.2)
    assert (2 * top - up - down) / 0.01 == approx(1, abs=0.05)


@cache
def regions():
    data = rows(500, 3, 10, -2.5, 1, 0.4, nested=True, counts=True)
    return data, tt.fit(COUNTS, data)


def test_regions_over_sparse_members():
    data, fit = regions()
    assert fit.integration == PARTIAL
    assert_at_the_top(fit, lambda *theta: nested_integral(data, *theta, True)[0], 0.02)


def test_small_families_of_sparse_members():
    data = rows(450, 3, 150, -1, 1.3, 1.3, nested=True)
    assert_at_the_top(tt.fit(BINARY, data), lambda *theta: nested_integral(data, *theta, False)[0], 0.02)


def test_effects_have_the_exact_moments_and_follow_the_parameters():
    data, fit = regions()
    theta, effects, member = fit.estimate.theta, fit.group_effects, np.arange(500)
    region, (_, mean, sd) = 500 + member % 10, nested_integral(data, *theta, True)
    variance = sum(effects.covariance(i, j) for i in (member, region) for j in (member, region))
    assert effects.mean[member] + effects.mean[region] == approx(mean, abs=0.02)
    assert np.sqrt(variance) == approx(sd, rel=0.02)
    slopes = [(nested_integral(data, *theta + step, True)[1] - mean) / 1e-4 for step in 1e-4 * np.eye(3)]
    assert effects.jacobian[member] + effects.jacobian[region] == approx(np.transpose(slopes), abs=0.06)


def test_a_saved_fit_goes_on_with_its_own_integrator(tmp_path):
    data, fit = regions()
    fit.save(tmp_path / "fit.json")
    loaded = tt.load(tmp_path / "fit.json").with_data(data)
    assert loaded.integration == PARTIAL
    assert loaded.interval("su") == approx(fit.interval("su"), abs=2e-3)


def test_partial_quadrature_of_crossed_effects_is_the_exact_likelihood():
    data, theta = rows(150, 3, 2, -1.5, 1.2, 0.5), np.array([[-1.5, 1.2, 0.5]])
    sign, shifts = 2 * data["y"] - 1, 0.5 * np.stack(np.meshgrid(Z, Z), axis=-1).reshape(-1, 2)
    logs = log_expit(sign[:, None] * (-1.5 + shifts[:, data["b"], None] + 1.2 * Z[::2]))
    members = logsumexp(logs.reshape(-1, 150, 3, 21).sum(axis=2) + LOG_W[::2] + np.log(2), axis=2)
    exact = logsumexp(members.sum(axis=1) + np.add.outer(LOG_W, LOG_W).ravel())
    marginal = marginal_of(problem(BINARY, data), saved=PARTIAL)
    marginal.settle(theta[0])
    assert marginal.value(theta)[0] == approx(exact, abs=0.02)


def series():
    rng = np.random.default_rng(0)
    form = rng.normal(0, 1.3, (60, 20))
    for t in range(1, 20):
        form[:, t] = 0.8 * form[:, t - 1] + 0.6 * form[:, t]
    return {"y": rng.binomial(1, expit(form - 0.5)).ravel(), "a": np.arange(1200) // 20, "t": np.arange(1200) % 20}


def test_a_series_of_single_trials():
    data = series()

    def filtered(m, sf, rho):
        moves = stats.norm.pdf(Z, rho * Z[:, None], np.sqrt(1 - rho**2)) * (Z[1] - Z[0])
        state = np.exp(LOG_W)
        for y in data["y"].reshape(60, 20).T:
            state = state * expit((2 * y[:, None] - 1) * (m + sf * Z)) @ moves
        return np.log(state.sum(axis=1)).sum()

    fit = tt.fit(SERIES, data)
    assert fit.integration == PROPAGATION
    assert_at_the_top(fit, filtered, 0.3)


@pytest.mark.parametrize(
    "way, text",
    [
        (PARTIAL, "y ~ Poisson(exp(m + u[a] + v[b] + w[c]))" + U + V + W),
        (PARTIAL, "y ~ Poisson(exp(u[a] + w[c])); u[a] ~ Normal(v[d], su); v[d] ~ Normal(m, sv)" + W),
        (PARTIAL, "y ~ Poisson(exp(m + u[a] + s[a]*c + v[b])); u[a], s[a] ~ Correlated(su, ss, r)" + V),
        (PARTIAL, "y ~ NegBinomial(mean=exp(m + u[a] + v[b]), shape=exp(k + w[c]))" + W + U + V),
        (PARTIAL, "y ~ Poisson(u[a] * v[b]); u[a] ~ LogNormal(m, su); v[b] ~ Gamma(mean=1, shape=5 + k)"),
        (PARTIAL, "y ~ Poisson(exp(m + u[a] - u[e]))" + U),
        (PROPAGATION, "y ~ NegBinomial(mean=exp(m + u[a] - u[e]), shape=k)" + U),
        (PROPAGATION, "y ~ Poisson(exp(m + f[b, a])); c ~ Normal(g * f[b, a], s); f[b, a] ~ Drift(sf, hl)"),
    ],
)
def test_gradients_agree_with_differences(way, text):
    data = rows(40, 3, 8, -1, 1, 0.5, counts=True)
    data |= {"c": np.arange(120) % 4, "d": data["a"] // 4, "e": (data["a"] + 1 + data["b"]) % 40}
    found = problem(text, data)
    integrator = marginal_of(found, saved=way).integrator
    if way == PARTIAL:
        integrator.count, integrator.corrected = (
            14 if integrator.split.count else 1,
            dict.fromkeys(integrator.effects, 11),
        )
    theta, joint = np.linspace(0.3, 0.5, len(found.layout.names))[None], integrator.joint
    step = 1e-4 * np.random.default_rng(0).normal(size=theta.shape)
    with np.errstate(all="ignore"):
        here, up, down = (
            integrator.locate(x, np.zeros((1, joint.size)), 1e-20) for x in (theta, theta + step, theta - step)
        )
        slope = np.vdot(integrator.gradient(here, joint.terms).gradient, step)
        assert slope == approx((integrator.value(up) - integrator.value(down))[0] / 2, rel=1e-4)


def test_laplace_is_kept_where_it_is_good_enough_and_its_error_is_added():
    data = rows(24, 40, 6, 0, 0.7, 0.7, nested=True)
    fit, plain = tt.fit(BINARY, data), tt.fit(BINARY, data, integrate="laplace")
    assert fit.integration == "laplace" and fit.params == approx(plain.params) and not fit.notes
    exact = nested_integral(data, *fit.estimate.theta, False)[0]
    assert abs(fit.loglik - exact) < abs(plain.loglik - exact) / 2


@pytest.mark.parametrize("sv", [0.4, 0])
def test_a_mild_bias_over_many_levels_is_tilted_away(sv, monkeypatch, tmp_path):
    data = rows(1200, 2, 12, 1.2, 0.6, sv, counts=True)
    fit, plain = tt.fit(COUNTS, data), tt.fit(COUNTS, data, integrate="laplace")
    fit.save(tmp_path / "fit.json")
    loaded = tt.load(tmp_path / "fit.json").with_data(data)
    monkeypatch.setattr(tilted, "_MAX_LEFT", 0)
    exact = tt.fit(COUNTS, data)
    assert (fit.integration, loaded.integration, exact.integration) == (TILTED, TILTED, PARTIAL)
    assert fit.converged and len(fit.notes) == len(exact.notes) == (sv == 0)
    assert abs(plain.params["su"] - exact.params["su"]) > 0.15 * exact.se["su"]
    for name in ("m", "su"):
        close = 0.1 * exact.se[name]  # the most that a tilt is allowed to miss
        assert fit.params[name] == approx(exact.params[name], abs=close)
        assert fit.interval(name) == approx(exact.interval(name), abs=close)
        assert loaded.interval(name) == approx(fit.interval(name), abs=close / 5)
    assert fit.predict(data)["mean"].to_numpy() == approx(exact.predict(data)["mean"].to_numpy(), rel=0.01)


@pytest.mark.parametrize("away", [0.01, 0.3])
def test_a_tilt_has_the_gradient_of_its_value(away):
    marginal = marginal_of(problem(COUNTS, rows(40, 3, 8, -1, 1, 0.5, counts=True)), saved=TILTED)
    marginal.settle(np.array([-1, 1, 0.5]))
    tilt, theta = marginal.integrator.tilt, np.array([[-1, 1, 0.5]]) + away
    up, down = (tilt.at(theta + step * np.eye(3))[0] for step in (1e-6, -1e-6))
    assert tilt.at(theta)[1][0] == approx((up - down) / 2e-6, rel=1e-5) and abs(up - down).max() > 0


@pytest.mark.parametrize("y", [0, 1])
@pytest.mark.parametrize("members, each", [(20, 10), (30, 4), (6, 50)])
def test_an_outcome_that_never_varies_has_no_optimum(y, members, each):
    row = np.arange(members * each)
    fit = tt.fit(BINARY, {"y": np.full(len(row), y), "a": row // each, "b": row % 7})
    assert not fit.converged and fit.estimate.diagnoses["m"] == "unbounded"


@pytest.mark.parametrize("way, shape", [("laplace", (40, 6, 20, -0.5, 0.7, 0.3)), (PARTIAL, (400, 4, 150, -2, 1, 0.7))])
def test_predicted_counts_add_up_to_those_seen(way, shape):
    """That is the intercept's score equation. An average about the effects' modes is 5% too high."""
    data = rows(*shape, counts=True)
    fit = tt.fit(COUNTS, data)
    assert fit.integration == way and fit.predict(data)["mean"].sum() == approx(data["y"].sum(), rel=0.01)


def test_two_sparse_factors_are_near_the_truth_but_never_plainly_converged():
    fit = tt.fit(BINARY, rows(300, 10, 280, -4.5, 1, 1))
    assert (fit.params["su"], fit.params["sv"]) == approx((1, 1), abs=0.4)
    assert [note.code for note in fit.notes] == ["rough_integral"] and not str(fit).startswith("Converged:")


def test_an_integral_too_large_to_mend_is_not_called_converged(monkeypatch):
    data, _ = regions()  # before the patch, since other tests share its fit
    monkeypatch.setattr(collapsed, "MAX_WORK", 0)
    fit = tt.fit("y ~ Poisson(u[a] * exp(v[b])); u[a] ~ Gamma(mean=m, shape=k)" + V, data)
    assert not fit.converged and [note.code for note in fit.notes] == ["rough_integral"]
    assert str(fit).startswith("The effects could not be integrated out")


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize("wild", [2.93, 2.3])
def test_the_higher_of_two_peaks_in_a_spread(wild, copies):
    y, se = np.tile([[0.2, 0.21, -0.11, 0.0, 0.21, wild], [0.03, 0.03, 0.55, 0.45, 0.03, 0.55]], copies)
    variances = se**2 + np.linspace(0, 2, 401)[:, None] ** 2
    means = np.average(np.broadcast_to(y, variances.shape), 1, 1 / variances, keepdims=True)
    fit = tt.fit("y ~ Normal(m + u[a], se)" + U, {"y": y, "se": se, "a": np.arange(len(y))})
    assert fit.loglik == approx(stats.norm.logpdf(y, means, np.sqrt(variances)).sum(axis=1).max(), abs=0.01)


@pytest.mark.parametrize("way", [PARTIAL, PROPAGATION])
def test_a_quadratic_in_the_raw_year_is_identified(way):
    data = rows(300, 3, 8, -2, 1.2, 0.4, counts=True) | {"year": 2000 + np.arange(900) % 13}
    data["e"] = (data["a"] + 1 + data["b"]) % 300
    effects, lines = ("u[a] + v[b]", U + V) if way == PARTIAL else ("u[a] - u[e]", U)
    fit = tt.fit(f"y ~ Poisson(exp(m + k*year + q*year^2 + {effects}))" + lines, data)
    assert fit.integration == way and not fit.estimate.diagnoses and fit.se["q"] > 0
