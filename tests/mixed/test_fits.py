import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from mixed.samples import table
from truetalent.mixed import joint_density

U, W = "; u[g] ~ Normal(0, su)", "; w[h] ~ Normal(0, sw)"


@pytest.mark.parametrize("y", [[1, 3, 0, 4, 1.5, 2.5], [1, 3, 0, 4.3, 1.5, 2.4]])
def test_variance_at_zero(y):
    fit = tt.fit("y ~ Normal(mu + u[g], s)" + U, {"g": list("AABBCC"), "y": y})
    assert fit.converged and fit.doubts == {"su": "limit"} and fit.params["su"] == 0
    assert (fit.se["mu"], fit.se["s"]) == approx(np.std(y) / np.sqrt([6, 12]), rel=2e-3)
    assert 0.3 < fit.interval("su")[1] < 3


@pytest.mark.parametrize(
    "effects, doubts",
    [
        ("logistic(a + u[g] + w[h]))" + U + W, {"su": "limit", "sw": "limit"}),
        ("p[g]); p[g] ~ Beta(mean=m, ballast=k)", {"k": "limit"}),
        ("logistic(a + f[g, time])); f[g, time] ~ Drift(sf, hl)", {"sf": "limit", "hl": "unidentified"}),
        (
            "logistic(a + u[g] + v[g]*x)); u[g], v[g] ~ Correlated(su, sv, r)",
            {"su": "limit", "sv": "limit", "r": "unidentified"},
        ),
    ],
)
def test_less_spread_than_luck(effects, doubts):
    data = table().with_columns(y=pl.Series(3 + np.arange(360) // 24 % 2))
    fit = tt.fit(f"y ~ Binomial(n, {effects}", data)
    assert fit.converged and fit.doubts == doubts
    assert not any("not identified" in note for note in fit.notes)
    assert fit.loglik == approx(tt.fit("y ~ Binomial(n, p)", data).loglik, abs=1e-4)
    low, high = fit.predict(data.head(1)).select("low", "high").row(0)
    alike = 8 * 1.96 * np.sqrt(13 * 17 / 900 / 2880)  # the reach if the levels were known to be alike
    assert alike < 8 * 13 / 30 - low < 3 * alike and alike < high - 8 * 13 / 30 < 3 * alike


@pytest.mark.parametrize("integrate, within", [("auto", 0.01), ("laplace", 1e-3)])
def test_form_that_never_fades_is_skill(integrate, within):
    model = "made ~ Binomial(n, logistic(a + f[h, time])); f[h, time] ~ Drift(sf, hl)"
    drift = tt.fit(model, steady := _steady(), integrate=integrate)
    skill = tt.fit("made ~ Binomial(n, logistic(a + w[h]))" + W, steady, integrate=integrate)
    assert drift.converged and drift.params["hl"] == np.inf
    assert drift.loglik == approx(skill.loglik, abs=within)
    assert (drift.se["a"], drift.se["sf"]) == approx((skill.se["a"], skill.se["sw"]), rel=0.01)


def _steady():
    return table().with_columns(made=1 + pl.col("h"))


def test_one_row_a_level_cannot_split_the_variance():
    fit = tt.fit("y ~ Normal(a + u[row], s); u[row] ~ Normal(0, su)", table().with_row_index("row"))
    assert fit.doubts == {"s": "unidentified", "su": "unidentified"}


def test_an_unbeaten_team_is_finite():
    games = {"home": list("AAAAABBCCD"), "away": list("BCDBCCDDBB"), "won": [1, 1, 1, 1, 1, 1, 1, 1, 0, 0]}
    fit = tt.fit("won ~ Bernoulli(logistic(s[home] - s[away])); s[home] ~ Normal(0, 1.5)", games)
    assert fit.converged and not fit.doubts
    assert 0 < fit.effects("s").filter(home="A")["mean"].item() < 3


@pytest.mark.parametrize("unit, shift", [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_units_change_nothing(unit, shift):
    text = "y ~ Normal(a + u[g] + (b + v[g])*x + w[h], s); u[g], v[g] ~ Correlated(su, sv, r)" + W
    plain = tt.fit(text, table())
    scaled = tt.fit(text, table().with_columns(pl.col("y") * unit + shift, pl.col("x") / unit))
    assert scaled.converged and not scaled.doubts
    assert scaled.loglik + 360 * np.log(unit) == approx(plain.loglik, abs=1e-4)
    assert scaled.se["sv"] == approx(plain.se["sv"] * unit**2, rel=0.01)


def test_a_polynomial_in_the_year():
    text = "made ~ Binomial(n, logistic(a + b*t + c*t^2 + u[g]))" + U
    centred, raw = (tt.fit(text, table().with_columns(t=pl.col("step") // 3 + first)) for first in (-3, 2015))
    assert raw.converged and not raw.doubts
    assert raw.loglik == approx(centred.loglik, abs=1e-4)
    assert (raw.se["c"], raw.se["su"]) == approx((centred.se["c"], centred.se["su"]), rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_singular_slopes_do_not_depend_on_the_origin(seed):
    """Far from the origin the best covariance lies along a narrow ridge, or behind an sd of 0."""
    data = table().head(120).with_columns(y=np.random.default_rng(seed).normal(size=120))
    text = "y ~ Normal(a + u[h] + (b + v[h])*x, s); u[h], v[h] ~ Correlated(su, sv, r)"
    near, far = (tt.fit(text, data.with_columns(pl.col("x") + shift)) for shift in (0, 7))
    assert near.converged and far.converged
    assert far.loglik == approx(near.loglik, abs=1e-3)


def test_a_series_with_no_noise():
    walk = np.cumsum(np.convolve(np.random.default_rng(0).normal(size=80), np.ones(3)))
    fit = tt.fit(
        "y ~ Normal(a + u[g] + f[t], s); f[t] ~ RandomWalk(step); u[g] ~ Normal(0, 0.001)",
        {"y": walk, "t": range(82), "g": [1] * 82},
    )
    assert fit.converged and fit.params["s"] == 0
    assert fit.params["step"] == approx(np.sqrt(np.sum(np.diff(walk) ** 2) / 81), rel=0.01)


def test_a_knot_beside_an_effect():
    data = table().with_columns(y=pl.col("drifting") + 0.6 * (pl.col("time") - 17).abs())
    fit = tt.fit("y ~ Normal(a + b*abs(time - k) + u[g], s)" + U, data)
    assert fit.converged and fit.params["k"] == approx(17, abs=0.5)


def test_time_may_be_a_date_in_any_unit():
    text = "drifting ~ Normal(a + f[g, t], s); f[g, t] ~ Drift(sf, hl)"
    weeks = tt.fit(text, table().with_columns(t="step"))
    dates = tt.fit(text, table().with_columns(t=(18_000 + 7 * pl.col("step")).cast(pl.Date)))
    assert dates.loglik == approx(weeks.loglik, abs=1e-5)
    assert dates.params["hl"] == approx(7 * weeks.params["hl"], rel=1e-3)


def test_three_correlations_are_reported_as_written():
    text = "y ~ Normal(a + u[g] + v[g]*x + q[g]*x2, s); u[g], v[g], q[g] ~ Correlated(s1, s2, s3, r12, r13, r23)"
    free, bounded = tt.fit(text, table()), tt.fit(text + "; r23 < 0.99", table())
    assert "partial(r23)" in free.params and "partial(r23)" not in bounded.params
    assert (free.params["r23"], free.se["r23"]) == approx((bounded.params["r23"], bounded.se["r23"]), abs=2e-3)


@pytest.mark.parametrize(
    "effect, line, message",
    [
        ("u[g]", "u[g] ~ Normal(b*x, su)", r"Rows 1 and 25: x changes within u\[0\]"),
        ("u[g]", "u[g] ~ Normal(w[h], su)" + W, r"h changes within u\["),
        ("u[g]", "u[g] ~ Normal(b*log(size), su)", r"Row \d+: the ~ line of u\[g\] is not finite"),
        ("u[g]", "u[g] ~ Normal(0, size)", r"For u\[\d+\], the sd of Normal"),
        ("u[h] + u[g]", "u[h] ~ Normal(b*h, su)", r"u\[6\] never stands in h"),
        ("u[g]", "u[g] ~ Normal(v[g], su); v[g] ~ Normal(u[g], sv)", "in terms of itself"),
        ("u[g]", "u[g] ~ Poisson(m)", "An effect is continuous"),
        ("u[g]", "u[g] ~ Flat()", "leave the line out"),
        ("u[g]", "u[g] ~ Uniform(0, top)", "must be numbers"),
        ("u[g]", "u[g] ~ Normal(past(x, by=g, time=time, half_life=hl), su)", r"past\(\) with parameters"),
        ("u[g]", "u[g], u[g] ~ Correlated(su, sv, r)", "two ~ lines"),
        ("u[g] + v[g]", "u[g], v[g] ~ Correlated(su, sv)", "3 arguments for two effects"),
        ("f[g, time]", "f[g, time] ~ AR1(sf, rho)", "whole-number times; Drift takes any"),
        ("f[time, role]", "f[time, role] ~ Drift(sf, hl)", "last index of f is its time"),
    ],
)
def test_refusals(effect, line, message):
    with pytest.raises(tt.Error, match=message):
        tt.fit(f"y ~ Normal(a + {effect}, s); {line}", table())


def test_too_many_slopes_are_refused(monkeypatch):
    monkeypatch.setattr(joint_density, "MAX_JACOBIAN_ENTRIES", 100)
    with pytest.raises(tt.Error, match="past the limit of 100"):
        tt.fit("y ~ Normal(f[h] + u[g], s)" + U, table())
