"""Penalised smooths: against the normal likelihood written out, against mgcv, and through every use of a result."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.interpolate import CubicSpline

import truetalent as tt
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.program import evaluate
from truetalent.language.smooths import basis_at, learn_basis
from truetalent.mixed import compression, latent_term, marginal, search
from truetalent.mixed.choice import marginal_of
from truetalent.mixed.integrators import laplace

X = leaf(COLUMN, "x")


def table(n=240):
    rng = np.random.default_rng(0)
    x, z, g = rng.random(n), rng.normal(1, 1, n), rng.integers(0, 2, n)
    columns = {"x": x, "z": z, "g": np.array(["a", "b"])[g], "id": rng.integers(0, 12, n), "w": rng.integers(1, 4, n)}
    y = rng.normal(np.where(g, x, np.sin(6 * x)), 0.4)
    return pl.DataFrame(columns | {"y": y, "count": rng.poisson(np.exp(1 + np.sin(6 * x) + columns["id"] / 10))})


def test_the_basis_is_natural_centred_and_its_penalty_is_the_identity():
    x = np.random.default_rng(0).lognormal(0, 0.5, 5000)
    learnt = learn_basis(x, np.ones(5000), 8, "s(x)")
    knots, *heights = np.reshape(learnt, (8, -1))
    spline, basis = CubicSpline(knots, np.transpose(heights), bc_type="natural"), basis_at(X, learnt, 8)
    line, *bends = values = evaluate(basis, {X: x})
    assert values == approx(spline(x).T) and line == approx(x - x.mean())
    assert bends @ np.vander(x, 2) == approx(0, abs=1e-9) and np.square(bends).sum() == approx(5000)
    for end, step in ((knots[0], -3.0), (knots[-1], 5.0)):
        assert evaluate(basis, {X: end + step}) == approx(spline(end) + step * spline(end, 1))
    second = spline(np.linspace(knots[0], knots[-1], 40_000), 2)[:, 1:]
    assert second.T @ second / np.square(second[:, 0]).sum() == approx(np.eye(6), abs=1e-3)


def test_the_likelihood_and_edf_are_those_of_the_normal_model_written_out():
    data = table()
    fit = tt.fit("y ~ Normal(a + smooth(x), s)", data)
    line, *bends = evaluate(basis_at(X, fit.layout.learnt["s(x)"], 10), {X: data["x"].to_numpy()})
    a, slope, sd, s = fit.params.values()
    covariance = sd**2 * np.transpose(bends) @ bends + s**2 * np.eye(len(data))
    assert fit.loglik == approx(stats.multivariate_normal(a + slope * line, covariance).logpdf(data["y"]))
    products = np.array(bends) @ np.transpose(bends)
    trace = np.trace(np.linalg.solve(products + (s / sd) ** 2 * np.eye(8), products))
    assert fit.edf == approx({"s(x)": 1 + trace}, rel=1e-3)


# R 4.4: gam(FORMULA, family, table(), method = "REML"), summary()$edf, and predict(se.fit = TRUE) at the first rows.
MGCV = [
    ("y ~ g + s(x, by = g)", "gaussian", [6.26, 1.0], [0.5511, 0.2157, 0.006757], [0.0372, 0.0436, 0.0628]),
    ("y ~ s(x, by = z, k = 6)", "gaussian", [4.05], [0.207, 0.05751, 0.1888], [0.065, 0.0933, 0.0579]),
    ("count ~ s(x) + (1 | id)", "poisson", [6.27], [1.332, 15.76, 4.6], [0.204, 1.78, 0.634]),
]


@pytest.mark.parametrize(("formula", "family", "edf", "means", "errors"), MGCV)
def test_curves_are_mgcvs(formula, family, edf, means, errors):
    fit = tt.fit(formula, table(), family=family)
    assert fit.converged and not fit.notes and list(fit.edf.values()) == approx(edf, rel=0.15)
    assert (fit.predict(table()[:3])["mean"].to_numpy() - means) / errors == approx(0, abs=0.25)


def test_rotated_rows_and_dense_products_change_no_answer(monkeypatch):
    model = "y ~ Normal(m[g] + b*z + smooth(x, by=g, k=5) + smooth(z, k=6), s/sqrt(w))"
    models = [model, "count ~ Poisson(exp(a + smooth(x, k=6) + u[id])); u[id] ~ Normal(0, t)"]
    models.append("y ~ Normal(a + exp(b*z)*smooth(x, k=5), exp(c + smooth(z, k=5)))")
    quick = [tt.fit(model, table(), "w") for model in models]
    assert quick[0].solution.marginal.exact.terms[0].n < 30
    monkeypatch.setattr(compression, "_MIN_SAVING", np.inf)
    monkeypatch.setattr(latent_term, "_MIN_SHARED", np.inf)
    for fit, plain in zip(quick, (tt.fit(model, table(), "w") for model in models), strict=True):
        assert fit.loglik == approx(plain.loglik, abs=1e-4) and fit.edf == approx(plain.edf, rel=1e-2)


@pytest.mark.parametrize("integrator", ["partial quadrature", "expectation propagation"])
def test_other_integrators_see_through_dense_blocks(monkeypatch, integrator):
    fit = tt.fit("count ~ s(x, k = 6) + (1 | id)", table(), family="poisson")
    answers = []
    for least in (3, np.inf):
        monkeypatch.setattr(latent_term, "_MIN_SHARED", least)
        objective = marginal_of(fit.solution.problem, saved=integrator)
        objective.settle(fit.estimate.theta)
        value, gradient, *_ = objective.derivatives(1.1 * fit.estimate.theta[None])
        assert objective.integrator.name == integrator
        answers.append([*value, *gradient[0], *objective.integrator.remainder])
    assert answers[0] == approx(answers[1], rel=1e-5, abs=1e-7)


def test_the_working_model_changes_no_answer(monkeypatch):
    data, formula = table(6000), "count ~ z + s(x) + (1 | id)"
    quick = tt.fit(formula, data, family="poisson")
    assert quick.solution.marginal.trusts_working_model(quick.estimate.theta)
    ends = quick.table.select("low", "high").to_numpy()
    monkeypatch.setattr(laplace, "_NEARLY_NORMAL", 0)
    monkeypatch.setattr(search, "has_working_model", lambda *_: False)
    monkeypatch.setattr(marginal, "has_working_model", lambda *_: False)
    plain = tt.fit(formula, data, family="poisson")
    assert quick.loglik == approx(plain.loglik, abs=2e-3) and quick.params == approx(plain.params, rel=1e-3)
    assert quick.se == approx(plain.se, rel=5e-3) and ends == approx(
        plain.table.select("low", "high").to_numpy(), rel=5e-3, nan_ok=True
    )


def test_a_start_that_a_few_far_rows_lead_astray_is_dropped():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.7, 2000)
    data = {"x": x, "y": np.log(x) + rng.standard_t(4, 2000)}
    fit = tt.fit("y ~ s(x)", data, family="student")
    again = tt.fit("y ~ s(x)", data, family="student", start={name: 1.2 * x for name, x in fit.params.items()})
    assert fit.converged and fit.integration == "laplace" and fit.loglik == approx(again.loglik, abs=1e-3)


def test_a_smooth_that_is_started_straight_finds_its_higher_peak(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.random(300)
    data = {"x": x, "y": rng.poisson(np.exp(1 + 0.4 * np.sin(16 * x)))}
    best = tt.fit("y ~ s(x)", data, family="poisson")
    straight = best.estimate.theta * [1, 1, 1e-4]
    monkeypatch.setattr(search, "working_start", lambda joint, *_: (straight, np.zeros(joint.size)))
    (peak,) = best.solution.marginal.working_model(straight).other_peaks()
    assert peak == approx(best.estimate.theta, rel=0.5)
    assert tt.fit("y ~ s(x)", data, family="poisson").loglik == approx(best.loglik, abs=1e-3)


def test_units_and_too_large_a_k_change_nothing():
    plain, moved = (tt.fit(f"y ~ s({x})", table()) for x in ("x", "2000 + 1000*x"))
    assert (plain.ml_loglik, *plain.edf.values()) == approx((moved.ml_loglik, *moved.edf.values()), rel=1e-3)
    few, many = (tt.fit(f"count ~ s(id, k = {k})", table()) for k in (12, 20))
    assert few.loglik == approx(many.loglik, abs=1e-3)


def test_a_straight_smooth_is_a_line_and_needs_no_note():
    data = table().filter(g="b")
    fit, line = tt.fit("y ~ Normal(a + smooth(x), s)", data), tt.fit("y ~ Normal(a + b*x, s)", data)
    assert (fit.loglik, fit.params["s(x) slope"]) == approx((line.loglik, line.params["b"]), rel=1e-4)
    assert not fit.notes and "trusted" not in str(fit) and fit.edf == approx({"s(x)": 1}, abs=1e-3)
    assert tt.fit("y ~ x + s(x)", data).notes == [
        "Dropped 1 coefficient that the data cannot tell from earlier ones: x."
    ]


def test_it_prints_draws_saves_and_goes_on_straight(tmp_path):
    fit = tt.fit("y ~ g + s(x, by = g)", table())
    assert "s(x):ga" in str(fit) and "s(x):g.1" not in str(fit) and not fit.groups
    assert len(fit.plot("smooth", ("s(x):g", "b")).collections) == 1
    fit.save(tmp_path / "fit.json")
    fit.to_excel(tmp_path / "fit.xlsx")
    loaded, far = tt.load(tmp_path / "fit.json"), {"x": [2, 3, 4], "g": ["a"] * 3}
    with pytest.warns(match="outside the fitted"):
        means = loaded.predict(far)["mean"].to_numpy()
    curve = fit.smooth(at=far["x"]).filter(g="a")
    assert means == approx(fit.params["(Intercept)"] + curve["mean"].to_numpy()) and np.diff(means, 2) == approx(0)
    assert loaded.edf == approx(fit.edf) and loaded.with_data(table()).has_data
    with pytest.raises(tt.Error, match=r"s\(x\):g has no value for g 'c'.*no by"):
        tt.fit("y ~ Normal(smooth(x, by=g), s)", table()).predict({"x": [0.5], "g": ["c"]})


def test_a_posterior_has_the_fits_curve():
    fit, posterior = (verb("count ~ s(x)", table(), family="poisson").smooth() for verb in (tt.fit, tt.sample))
    widths = fit["high"] - fit["low"]
    assert ((posterior["mean"] - fit["mean"]) / widths).abs().max() < 0.1
    assert ((posterior["high"] - posterior["low"]) / widths).to_numpy() == approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ s(x, z)", "of one column"),
        ("y ~ s(x)*g", "by = g"),
        ("y ~ s(x, k = 2)", "from 3 to 100"),
        ("y ~ s(x > 0.5)", "needs 3 distinct values"),
        ("y ~ Normal(smooth(x, k=2.5), s)", "from 3 to 100"),
        ("y ~ Normal(smooth(x, 5), s)", "with k=20"),
        ("y ~ Normal(smooth(a*x), s)", "needs a column"),
        ("y ~ Normal(smooth(x, by=factor(z > 1)), s)", "A factor here is a column"),
        ("y ~ Normal(a, s); f = smooth(x)", "No ~ line depends on this smooth"),
        (f"y ~ Normal({' + '.join(['smooth(x, k=100)'] * 5)}, s)", "add up to more than 400"),
    ],
)
def test_bad_smooths_are_refused(model, message):
    with pytest.raises(tt.Error, match=message):
        tt.fit(model, table())


@pytest.mark.parametrize("curve", [lambda x: 2 * np.exp(-((x - 5) ** 2) / 4), lambda x: 0.8 * np.log(x)])
def test_a_skewed_column_has_detail_in_its_crowd_and_on_its_flank(curve):
    rng = np.random.default_rng(10)
    x = rng.lognormal(0, 1, 20_000)
    fit = tt.fit("y ~ s(x)", {"x": x, "y": rng.normal(curve(x), 0.5)})
    errors = fit.predict({"x": x[:2000]})["mean"].to_numpy() - curve(x[:2000])
    assert np.sqrt(np.mean(errors**2)) < 0.07


def test_a_crowded_range_leaves_the_sparse_tail_sane():
    distance = np.arange(85.0)
    shots = np.where(distance < 28, 20_000, 60)
    chance = np.interp(distance, [0, 4, 22, 24, 28, 40, 84], [0.7, 0.4, 0.39, 0.36, 0.3, 0.05, 0.01])
    totals = {"distance": distance, "shots": shots, "made": np.random.default_rng(0).binomial(shots, chance)}
    fit = tt.fit("made ~ Binomial(shots, logistic(a + smooth(distance)))", totals)
    far = fit.predict({"distance": [45, 70], "shots": [1, 1]})["mean"].to_numpy()
    assert fit.converged and (far > 0.005).all() and (far < 0.1).all()
