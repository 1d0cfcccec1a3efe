"""The default's intervals, and its allowances for streaks and playing time."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import special

from regress.leagues import COUNTED, column, league, played, regress
from truetalent.shrinkage.methods import fit_population
from truetalent.shrinkage.population import Records


def error(result, truth):
    return np.sqrt(np.mean((column(result, "talent") - truth) ** 2))


@pytest.mark.parametrize("luck, entities, leagues", [("binomial", 10, 120), ("poisson", 30, 60), ("normal", 12, 100)])
def test_intervals_cover(luck, entities, leagues):
    rng, chances = np.random.default_rng(0), []
    for _ in range(leagues):
        # Leagues of every reliability. With one value each, normal luck is not even measured.
        ballast, n = 100 * np.exp(rng.logistic()), rng.integers(70, 130, entities)
        truth = rng.beta(0.3 * (ballast + 5), 0.7 * (ballast + 5), entities)
        records = Records(luck, played(luck, truth, n, rng) * 1.0, n * 1.0)
        chances.append(fit_population(records).population.posterior(records).cdf(truth))
    assert np.mean(abs(np.array(chances) - 0.5) < 0.475) == approx(0.95, abs=0.022)


@pytest.mark.parametrize("luck", COUNTED)
def test_talent_is_the_weighted_mean_of_record_and_prior(luck):
    table = regress(league(luck, entities=15), luck).table
    mixed = table["prior"] + table["reliability"] * (table["observed"] - table["prior"])
    assert table["talent"].to_list() == approx(mixed.to_list())


def test_one_entity_keeps_the_doubt_about_the_ballast():
    r = regress(league(entities=8))
    talent = r[r.table["who"][0]]
    assert talent.mixture.means.shape[1] > 1
    assert talent.update(0, 0).interval() == approx(talent.interval())
    assert talent.prior.mean[0] == approx(r.mean)


@pytest.mark.parametrize("luck", ["binomial", "poisson"])
def test_streaks_do_not_pass_for_talent(luck):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(3000), 12)
    truth = rng.beta(120, 280, 3000)
    form = rng.beta(9 * truth[who], 9 * (1 - truth[who]))
    data = pl.DataFrame({"who": who, "y": played(luck, form, 20, rng), "n": 20})
    r, plain = regress(data, luck), regress(data, luck, method="ml")
    assert r.noise == approx(2.9 if luck == "binomial" else 2.4, rel=0.07)
    assert r.talent_sd < 0.03 < 0.04 < plain.talent_sd
    assert error(r, truth) < 0.85 * error(plain, truth)
    assert 0.9 < np.mean((column(r, "low") < truth) & (truth < column(r, "high"))) < 0.995
    assert "streaks" in r.notes[0]


@pytest.mark.parametrize("luck, trials", [("binomial", (1, 2)), ("binomial", (0, 9)), ("poisson", (1, 3))])
def test_steady_luck_is_left_alone(luck, trials):
    found = [regress(league(luck, 40, rows=15, trials=trials, seed=seed), luck).noise for seed in range(12)]
    assert np.mean(found) < 1.01


def mixed(luck="binomial", seed=0):
    """Regulars, reserves, and specialists who seldom bat and bat badly."""
    rng = np.random.default_rng(seed)
    role = rng.choice(3, 600, p=[0.45, 0.35, 0.2])
    n = rng.integers(np.array([200, 10, 10])[role], np.array([500, 200, 60])[role])
    truth = rng.normal(np.array([0.28, 0.25, 0.14])[role], 0.02)
    return pl.DataFrame({"who": range(600), "y": played(luck, truth, n, rng), "n": n}), truth


@pytest.mark.parametrize("luck", COUNTED)
def test_playing_time_that_signals_talent_is_used(luck):
    data, truth = mixed(luck)
    r, plain = regress(data, luck), regress(data, luck, toward="mean")
    assert (r.centre, plain.centre) == ("playing time", "mean")
    assert 0.25 < r.trend_share <= 0.6
    assert error(r, truth) < 0.92 * error(plain, truth)
    assert r.mean == approx(np.average(column(r, "observed"), weights=data["n"]), abs=0.01)


@pytest.mark.parametrize("count, leagues, most", [(40, 15, 1.03), (600, 3, 1.04)])
def test_playing_time_that_luck_bought_does_little_harm(count, leagues, most):
    rng, errors, teams = np.random.default_rng(0), [], np.arange(count)
    for _ in range(leagues):
        truth, (saves, shots) = rng.normal(0.91, 0.006, (count, 2)), np.zeros((2, count, 2))
        for _ in range(82):  # whoever has the better record usually starts
            lead = np.diff((saves + 273) / (shots + 300))[:, 0]
            starts = (rng.random(count) < special.expit(lead / 0.007)).astype(int)
            saves[teams, starts] += rng.binomial(30, truth[teams, starts])
            shots[teams, starts] += 30
        data = {"y": saves.ravel(), "n": shots.ravel()}
        errors.append([error(regress(data, **options), truth.ravel()) for options in ({}, {"toward": "mean"})])
    allowed, plain = np.mean(errors, axis=0)
    assert allowed < most * plain


@pytest.mark.parametrize("luck, entities", [("binomial", 15), ("poisson", 60), ("normal", 40)])
def test_size_is_not_merit(luck, entities):
    rng, shares = np.random.default_rng(0), []
    for _ in range(25):
        n = np.ceil(rng.lognormal(6, 1.5, entities)).astype(int)
        shares.append(regress({"y": played(luck, rng.beta(20, 180, entities), n, rng), "n": n}, luck).trend_share)
    assert np.count_nonzero(shares) <= 1


def yearly(sizes, truth, rng):
    n = np.ceil(sizes[:, None] * rng.uniform(0.8, 1.2, (len(truth), 5))).astype(int)
    return {"who": np.repeat(np.arange(len(truth)), 5), "y": rng.binomial(n, truth[:, None]).ravel(), "n": n.ravel()}


@pytest.mark.parametrize("slope", [-0.15, 0.15])
def test_rows_of_steady_size_earn_the_whole_trend(slope):
    rng, misses, covered = np.random.default_rng(0), [], []
    for z in rng.normal(size=(5, 500)):
        truth = special.expit(-2.5 + slope * z + rng.normal(0, 0.2, 500))
        data = yearly(np.exp(4 + z), truth, rng)
        r = regress(data)
        assert r.trend_share > 0.8 and error(r, truth) < 0.95 * error(regress(data, toward="mean"), truth)
        misses.append(column(r, "talent") - truth)
        covered.append((column(r, "low") < truth) & (truth < column(r, "high")))
    assert abs(np.mean(misses)) < 0.1 * np.std(misses) and 0.92 < np.mean(covered) < 0.985


def test_rows_that_each_end_at_a_count_do_not():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(400), 5)
    truth, y = special.expit(rng.normal(-1, 0.3, 400)), np.ceil(rng.lognormal(2.3, 0.7, 400))[who]
    assert regress({"who": who, "y": y, "n": y + rng.negative_binomial(y, truth[who])}).trend_share <= 0.3


def test_playing_time_is_allowed_for_beside_terms():
    data, truth = mixed()
    data = data.with_columns(side=pl.col("who") % 2)
    r, plain = regress(data, toward="side"), regress(data, toward=["mean", "side"])
    assert r.trend_share > 0.25 and plain.trend_share == 0 and list(plain.coefficients) == list(r.coefficients)
    assert error(r, truth) < 0.92 * error(plain, truth)
    assert r.predict(data).equals(r.table) and "allowance for its size" in str(r)
    assert regress(data, toward="sqrt(n)").trend_share == 0


def test_short_new_records_are_not_read_as_bad_players():
    data, _ = mixed()
    r, regular = regress(data), int(data["n"].arg_max())
    new = r.predict({"who": [regular, 900, 901], "y": [3, 3, 30_000], "n": [10, 10, 100_000]}).sort("who")
    assert new["prior"].to_list() == approx([column(r, "prior")[regular], r.mean, r.mean], abs=5e-4)
    assert new["reliability"][1] == approx(10 / (10 + r.ballast), rel=0.15)
    assert r.predict(data).equals(r.table)


def test_a_fixed_ballast_is_used_as_it_stands():
    r = regress(mixed()[0], ballast=242)
    y, n, prior = (column(r, name) for name in ("successes", "trials", "prior"))
    assert r.centre == "playing time"
    assert column(r, "talent") == approx((y + 242 * prior) / (n + 242))


@pytest.mark.parametrize("luck", COUNTED)
def test_the_working_gives_the_table(luck):
    r = regress(mixed(luck)[0], luck)
    parts, _, widening, *_ = r.working()
    ballast, chance, noise = parts.select("ballast", "chance", "noise").to_numpy().T
    n = r.table[r.columns[1]].to_numpy()[:, None]
    assert n / (n + 1 / (1 / ballast + widening[:, None] / noise)) @ chance == approx(r.table["reliability"].to_numpy())


def test_a_large_table_alone_does_not_earn_the_full_trend():
    rng = np.random.default_rng(0)
    n = rng.integers(20, 400, 3000)
    assert 0 < regress({"y": rng.binomial(n, rng.normal(0.25 + 0.002 * np.sqrt(n), 0.02)), "n": n}).trend_share <= 0.25


def test_a_trend_too_large_for_luck_is_used_among_few():
    rng, n = np.random.default_rng(0), np.geomspace(60, 600, 40).astype(int)
    assert regress({"y": rng.binomial(n, rng.normal(0.25 + 0.018 * np.sqrt(n), 0.05)), "n": n}).trend_share > 0.5
