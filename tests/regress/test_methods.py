"""Each method against its formula, or against brute force."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import optimize, special, stats

import truetalent as tt
from regress.leagues import COUNTED, METHODS, column, league, played, regress
from truetalent.shrinkage import models

EVEN = league(entities=18, rows=1, trials=(45, 46), ballast=30)
Y, RATE = EVEN["y"].to_numpy(), EVEN["y"].to_numpy() / 45


def test_tango():
    r, p = regress(EVEN, method="tango"), RATE.mean()
    talent = RATE.var(ddof=1) - p * (1 - p) / 45
    assert (r.observed_sd, r.luck_sd, r.talent_sd) == approx(np.sqrt([RATE.var(ddof=1), p * (1 - p) / 45, talent]))
    assert (r.mean, r.ballast, r.luck_share) == approx((p, p * (1 - p) / talent, 1 - talent / RATE.var(ddof=1)))
    assert r.trials_for(0.7) == approx(r.ballast * 7 / 3)


def test_james_stein():
    p = RATE.mean()
    kept = 1 - 15 * p * (1 - p) / 45 / np.sum((RATE - p) ** 2)
    assert column(regress(EVEN, method="james-stein"), "talent") == approx(p + kept * (RATE - p))


def _straub(x, w, within):
    middle = np.average(x, weights=w)
    return (w @ (x - middle) ** 2 - (len(x) - 1) * within) / (w.sum() - w @ w / w.sum())


@pytest.mark.parametrize("luck", COUNTED)
def test_buhlmann_straub(luck):
    data = league(luck, entities=12)
    r = regress(data, luck, method="buhlmann")
    x, w, rows = column(r, "observed"), column(r, r.columns[1]) * 1.0, data["y"].to_numpy().reshape(12, 3)
    p, between = np.average(x, weights=w), r.variances["between"]
    within = {
        "normal": np.sum(data["n"].to_numpy().reshape(12, 3) * (rows - x[:, None]) ** 2) / 24,
        "poisson": p,
        "binomial": p * (1 - p) - between,
    }[luck]
    assert r.variances == approx({"within": within, "between": _straub(x, w, within)}, rel=1e-9)
    z = w / (w + within / between)
    assert column(r, "reliability") == approx(z)
    assert column(r, "talent") == approx(z * x + (1 - z) * np.average(x, weights=z))


def test_jewell():
    data = league("normal", entities=12).with_columns(y=pl.col("y") + 0.2 * (pl.col("side") == "east"))
    flat, r = (regress(data, "normal", method="buhlmann", **options) for options in ({}, {"nest": "side"}))
    x, w = (column(r, name).reshape(6, 2).T for name in ("observed", "weight"))
    inner = np.mean([max(_straub(*pair, flat.within_variance), 0) for pair in zip(x, w, strict=True)])
    z = w / (w + flat.within_variance / inner)
    sides, weights = np.average(x, 1, z), z.sum(axis=1)
    outer = _straub(sides, weights, inner)
    trust = weights / (weights + inner / outer)
    premiums = trust * sides + (1 - trust) * np.average(sides, weights=trust)
    assert r.variances == approx({"side": outer, "between": inner, "within": flat.within_variance})
    assert r.levels["talent"].to_list() == approx(premiums[::-1])
    assert r.levels["reliability"].to_list() == approx(trust[::-1])
    assert column(r, "talent") == approx((z * x + (1 - z) * premiums[:, None]).T.ravel())
    new = r.predict({"who": [90, 91], "side": ["west", "north"], "y": [0.0, 0.0], "n": [0, 0]}).sort("who")
    assert new["talent"].to_list() == approx([premiums[0], r.mean])
    assert np.diff(new["high"] - new["low"]) > 0


def test_three_levels_and_separate_populations():
    data = league("poisson", entities=96).with_columns(town=pl.col("who") % 8, year=pl.col("who") // 48)
    options = {"method": "buhlmann", "nest": ["side", "town"]}
    both, first = regress(data, "poisson", by="year", **options), regress(data, "poisson", where="year == 0", **options)
    assert column(both, "talent")[:48] == approx(column(first, "talent"))
    assert first.levels["level"].to_list() == ["side"] * 2 + ["town"] * 8
    assert both.predict(data).equals(both.table)


LOGLIKS = {
    "binomial": lambda y, n, m, k: stats.betabinom.logpmf(y, n, m * k, (1 - m) * k),
    "poisson": lambda y, n, m, k: stats.nbinom.logpmf(y, m * k, k / (k + n)),
    "normal": lambda y, n, m, k: stats.norm.logpdf(y, m, np.sqrt(1 / k + 0.2 / n)),
}


def _with_known_luck(data, luck, **options):
    return (
        tt.regress(data, value="y", se="sqrt(0.2/n)", **options) if luck == "normal" else regress(data, luck, **options)
    )


@pytest.mark.parametrize("entities", [40, 500, 6000])
@pytest.mark.parametrize("luck", COUNTED)
def test_maximum_likelihood_and_its_profile(luck, entities):
    data = league(luck, entities, rows=1, ballast=15)
    r, (y, n) = _with_known_luck(data, luck, method="ml"), data.select("y", "n").to_numpy().T

    def best(k):
        return optimize.minimize_scalar(lambda m: -LOGLIKS[luck](y, n, m, k).sum(), bounds=(0.2, 0.4))

    top = best(r.ballast)
    assert r.mean == approx(top.x, abs=1e-5)
    assert top.fun < min(best(r.ballast * 0.998).fun, best(r.ballast * 1.002).fun)
    assert [best(k).fun - top.fun for k in r.ballast_interval] == approx([1.9207] * 2, abs=0.02)


def test_maximum_likelihood_with_fitted_luck_is_the_mixed_model():
    data = league("normal", entities=10, trials=(1, 2), ballast=1, rows=8)
    rows = data["y"].to_numpy().reshape(10, 8)
    within = rows.var(axis=1, ddof=1).mean()
    between = rows.mean(axis=1).var() - within / 8
    assert regress(data, "normal", method="ml").variances == approx({"within": within, "between": between}, rel=1e-4)


def test_auto_is_the_full_posterior():
    # Flat on the mean's log-odds, and on the reliability of a typical record.
    mean, z = np.meshgrid(special.expit(np.linspace(-2, 0.3, 60)), (np.arange(100) + 0.5) / 100)
    k = 45 * (1 - z) / z
    weights = special.softmax(LOGLIKS["binomial"](Y[:, None, None], 45, mean, k).sum(axis=0))
    for row in regress(EVEN).table[[0, 8, 17]].to_dicts():
        exact = stats.beta(mean * k + row["successes"], (1 - mean) * k + 45 - row["successes"])
        assert row["talent"] == approx(np.sum(weights * exact.mean()), abs=5e-4)
        assert [np.sum(weights * exact.cdf(row[end])) for end in ("low", "high")] == approx([0.025, 0.975], abs=0.002)


@pytest.mark.parametrize("ballast, seed", [(3, 0), (60, 0), (60, 1)])
@pytest.mark.parametrize("luck", ["binomial", "poisson"])
def test_logit_normal_is_the_full_posterior(luck, ballast, seed):
    data = league(luck, entities=30, rows=1, ballast=ballast, trials=(3, 90), seed=seed)
    r, (y, n) = regress(data, luck, method="logit-normal"), data.select("y", "n").to_numpy().T[..., None]
    score = np.linspace(-8, 4, 1201)
    rate = special.expit(score) if luck == "binomial" else np.exp(score)
    likelihood = stats.binom.pmf(y, n, rate) if luck == "binomial" else stats.poisson.pmf(y, n * rate)
    mu, sd = (x.reshape(-1, 1) for x in np.meshgrid(np.linspace(-2.6, 0.2, 57), np.arange(0.015, 2.6, 0.03)))
    prior = special.softmax(-(((score - mu) / sd) ** 2) / 2, axis=1)
    evidence = prior @ likelihood.T + 1e-300
    weights = special.softmax(np.log(evidence).sum(axis=1, keepdims=True) - sd**2 / 2 - mu**2 / 200)
    posterior = (weights / evidence).T @ prior * likelihood
    mean = posterior @ rate
    assert np.all(abs(column(r, "talent") - mean) < 0.03 * np.sqrt(posterior @ rate**2 - mean**2))
    below = posterior.cumsum(axis=1) - posterior / 2
    for end, chance in (("low", 0.025), ("high", 0.975)):
        found = [np.interp(x, rate, own) for x, own in zip(column(r, end), below, strict=True)]
        assert found == approx([chance] * 30, abs=0.004)


def test_logit_normal_in_parts_is_the_same_fit(monkeypatch):
    data = league(entities=400, rows=1)
    whole = column(regress(data, method="logit-normal"), "talent")
    monkeypatch.setattr(models, "_PART", 150)
    assert column(regress(data, method="logit-normal"), "talent") == approx(whole, abs=1e-5)


@pytest.mark.parametrize("luck", COUNTED)
def test_npmle_finds_two_kinds_of_player(luck):
    rng = np.random.default_rng(1)
    truth, n = rng.normal(rng.choice([0.15, 0.45], 1000, p=[0.3, 0.7]), 0.02), rng.integers(30, 90, 1000)
    data = pl.DataFrame({"y": played(luck, truth, n, rng), "n": n})
    learned, plain = (_with_known_luck(data, luck, method=method) for method in ("npmle", "ml"))
    assert np.std(column(learned, "talent") - truth) < 0.75 * np.std(column(plain, "talent") - truth)
    assert np.mean((column(learned, "low") < truth) & (truth < column(learned, "high"))) > 0.9
    shape = learned.shape()
    assert np.interp(0.3, shape.rate, shape.talent) < 0.1 * np.interp(0.45, shape.rate, shape.talent)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("luck", COUNTED)
def test_every_method_serves_every_luck(luck, method):
    data = league(luck, entities=150)
    r, truth = regress(data, luck, method=method), data["truth"].to_numpy()[::3]
    assert r.table.columns == ["who", *COUNTED[luck], "observed", "prior", "talent", "low", "high", "reliability"]
    assert r.table["talent"].is_sorted(descending=True)
    assert np.std(column(r, "talent") - truth) < np.std(column(r, "observed") - truth)
    assert np.mean((column(r, "low") < truth) & (truth < column(r, "high"))) > 0.87
    assert r.ballast_interval[0] < r.ballast < r.ballast_interval[1]
    assert r.talent_sd == approx(truth.std(), rel=0.25)
    row = r.table.row(3, named=True)
    assert (r[row["who"]].mean, *r[row["who"]].interval()) == approx((row["talent"], row["low"], row["high"]))
    assert r.predict(data).equals(r.table)
    assert column(regress(data.reverse(), luck, method=method), "talent") == approx(column(r, "talent"))
    if method in ("tango", "buhlmann", "ml", "james-stein"):
        n = column(r, r.columns[1])
        assert column(r, "talent") == approx((n * column(r, "observed") + r.ballast * r.mean) / (n + r.ballast))


@pytest.mark.parametrize("method", METHODS)
def test_units_change_nothing(method):
    data = league("normal")
    dollars = data.with_columns(y=pl.col("y") * 1e6 + 5e7, n=pl.col("n") / 1e3)
    found, expected = (column(regress(frame, "normal", method=method), "high") for frame in (dollars, data))
    assert (found - 5e7) / 1e6 == approx(expected, abs=2e-4)
    data = league("poisson")
    found, expected = (regress(data.with_columns(pl.col("n") * x), "poisson", method=method) for x in (3600, 1))
    assert column(found, "high") * 3600 == approx(column(expected, "high"), abs=2e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_standard_errors_in_any_unit(method, unit):
    data = league("normal", rows=1, ballast=10)
    found, expected = (tt.regress(data, value=f"y*{x}", se=f"{x}*0.45/sqrt(n)", method=method) for x in (unit, 1))
    assert column(found, "high") / unit == approx(column(expected, "high"), abs=2e-4)
    assert found.talent_sd / unit == approx(expected.talent_sd, rel=1e-3)
