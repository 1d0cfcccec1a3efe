"""Luck that swings by the row, comes in clumps, or grows with an amount; and the doubt about a trend."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import special, stats

import truetalent as tt
from regress.leagues import COUNTED, column, regress
from truetalent.saving.converters import from_saved, to_saved


def inside(result, truth):
    return (column(result, "low") <= truth) & (truth <= column(result, "high"))


def swinging(luck, seed=0, entities=600):
    """Entities of very unequal size, whose ten days each swing by 15%."""
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(entities), 10)
    truth, n = 0.05 * rng.lognormal(0, 0.25, entities), np.ceil(rng.lognormal(6, 2, entities)).astype(int)
    rate = truth[who] * rng.gamma(44, 1 / 44, len(who))
    if luck == "normal":
        y = rng.normal(truth[who] - 0.05, np.sqrt(0.0075**2 + 0.05 / n[who]))
    else:
        y = rng.binomial(n[who], rate) if luck == "binomial" else rng.poisson(n[who] * rate)
    return pl.DataFrame({"who": who, "y": y, "n": n[who]}), truth - 0.05 * (luck == "normal"), n


def amounts(kind, seed=0, entities=400):
    rng = np.random.default_rng(seed)
    truth, who = 50 * rng.lognormal(0, 0.6, entities), np.repeat(np.arange(entities), rng.integers(3, 40, entities))
    draws = {
        "lognormal": lambda: rng.lognormal(-0.5, 1, len(who)),
        "gamma": lambda: rng.gamma(2, 0.5, len(who)),
        "zeros": lambda: rng.exponential(2, len(who)) * (rng.random(len(who)) < 0.5),
    }
    data, later = (pl.DataFrame({"who": who, "y": truth[who] * draws[kind](), "n": 1.0}) for _ in range(2))
    return data, later, truth


def percentiles(result, later):
    odds = result.odds(later, line="y")
    return odds["under"].to_numpy() + np.random.default_rng(9).random(len(later)) * odds["push"].to_numpy()


@pytest.mark.parametrize("luck", COUNTED)
def test_the_largest_cover_where_days_swing(luck):
    data, truth, n = swinging(luck)
    r = regress(data, luck)
    assert r.swing == approx(0.0075 if luck == "normal" else 0.155, rel=0.1)
    assert 0.92 < inside(r, truth).mean() < 0.98
    assert inside(r, truth)[n > np.quantile(n, 0.8)].mean() > 0.89
    table = r.table
    mixed = table["prior"] + table["reliability"] * (table["observed"] - table["prior"])
    assert table["talent"].to_list() == approx(mixed.to_list())
    assert r.predict(data).equals(table) and from_saved(to_saved(r)).table.equals(table)


def test_the_working_gives_the_table_where_days_swing():
    r = regress(swinging("poisson", entities=50)[0], "poisson")
    working = r.working()
    n = (r.table["exposure"].to_numpy() * working.worth)[:, None]
    reliability = n / (n + working.parts["ballast"].to_numpy()) @ working.parts["chance"].to_numpy()
    assert reliability == approx(r.table["reliability"].to_numpy())


def test_a_fixed_ballast_keeps_its_estimates_and_still_covers():
    data, truth, n = swinging("binomial")
    r = regress(data, ballast=400, toward=0.05)
    assert column(r, "talent") == approx((column(r, "successes") + 20) / (column(r, "trials") + 400))
    assert inside(r, truth)[n > np.quantile(n, 0.8)].mean() > 0.89


def test_a_swing_is_right_for_a_few_trials_a_day_and_a_year():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(100), 30)
    data = {"who": who, "y": rng.binomial(1000, rng.beta(15, 285, 3000)), "n": np.full(3000, 1000)}
    talent = regress(data)[0]
    for n, line in [(1, 0.5), (4, 0.5), (20, 0.5), (1000, 65.5)]:
        assert talent.odds(n, line=line).over == approx(stats.betabinom.sf(line, n, 15, 285), rel=0.12)
    a_year = np.hypot(stats.betabinom.std(1000, 15, 285) * 365**0.5, 365_000 * talent.sd)
    assert talent.simulate(365_000, 4000).std() == approx(a_year, rel=0.07)


def test_one_huge_day_is_worth_only_its_swing():
    data, _, n = swinging("poisson")
    giant = regress(data, "poisson")[int(n.argmax())]
    after = giant.update(count=round(2 * giant.mean * n.max()), exposure=n.max())
    assert 1.05 < after.mean / giant.mean < 1.11 and after.sd > 0.9 * giant.sd


@pytest.mark.parametrize("kind", ["points", "negative binomial"])
def test_the_tails_of_a_wide_count(kind):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(300), 40)
    n = rng.uniform(5, 40, len(who))
    mean = n * rng.gamma(12, 0.035, 300)[who]

    def games():
        if kind == "points":
            y = sum(worth * rng.poisson(mean * share / worth) for worth, share in [(1, 0.2), (2, 0.5), (3, 0.3)])
        else:
            y = rng.poisson(rng.gamma(mean / 1.1, 1.1))
        return pl.DataFrame({"who": who, "y": y, "n": n})

    r = regress(games(), "poisson")
    found = percentiles(r, games())
    assert [np.mean(found < 0.02), np.mean(found > 0.98)] == approx([0.02, 0.02], rel=0.2)
    talent, lines = r[0], np.arange(60)
    masses = np.array([talent.odds(exposure=20, line=line).push for line in lines])
    assert masses.sum() == approx(1) and masses @ lines == approx(20 * talent.mean, rel=0.01)
    assert talent.odds(exposure=20, line=9.5).under == approx(masses[:10].sum())
    drawn = talent.simulate(exposure=20, draws=20_000).astype(int)
    assert np.bincount(drawn, minlength=60)[:60] / 20_000 == approx(masses, abs=0.008)


@pytest.mark.parametrize("kind", ["lognormal", "gamma", "zeros"])
def test_skewed_amounts(kind):
    data, later, truth = amounts(kind)
    r = regress(data, "normal")
    assert r.table["low"].min() > 0 and 0.92 < inside(r, truth).mean() < 0.985
    assert inside(r, truth)[column(r, "talent") > np.quantile(column(r, "talent"), 0.8)].mean() > 0.89
    assert r.mean == approx(truth.mean(), rel=0.05)
    found = percentiles(r, later.gather_every(3))
    assert [np.mean(found < p) for p in (0.1, 0.5, 0.9)] == approx([0.1, 0.5, 0.9], abs=0.03)
    talent = r[0]
    assert talent.outcome_interval()[0] >= 0 and talent.simulate(draws=20_000).mean() == approx(talent.mean, rel=0.04)
    with pytest.raises(tt.Error, match="never below 0"):
        talent.update(value=-5)


@pytest.mark.parametrize("claims, toward", [(0.1, None), (0.6, None), (0.3, "kind")])
def test_amounts_that_are_mostly_zero(claims, toward):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(2000), 4)
    rate = claims * rng.lognormal(-0.25, 0.7, 2000) * (1 + 2 * bool(toward) * (np.arange(2000) % 2))
    data = pl.DataFrame({"who": who, "y": rng.gamma(rng.poisson(rate[who]), 100), "n": 1.0, "kind": who % 2})
    r, truth = regress(data, "normal", toward=toward), 100 * rate
    talent, observed, prior, weight = (column(r, name) for name in ("talent", "observed", "prior", "reliability"))
    assert talent.mean() == approx(data["y"].mean(), rel=0.02)
    assert talent == approx(prior + weight * (observed - prior))
    assert r.table["low"].min() > 0 and 0.91 < inside(r, truth).mean() < 0.985
    assert r.odds(data[::40], line=0)["over"].mean() == approx((data["y"] > 0).mean(), rel=0.15)
    assert from_saved(to_saved(r[0].update(value=0))).interval() == approx(r[0].update(value=0).interval())


def test_a_group_with_no_amounts_keeps_a_centre():
    data = amounts("zeros", entities=60)[0].with_columns(kind=pl.col("who") < 10)
    r = regress(data.with_columns(pl.col("y") * ~pl.col("kind")), "normal", toward="kind")
    assert 0 < column(r, "talent")[0] < 0.02 * r.mean and np.isfinite(column(r, "high")).all()


def test_simulated_amounts_are_backtested_with_their_skew():
    league = tt.simulate(300, mean=50, talent_sd=25, luck="gamma", luck_sd=60, weight=1, periods=12).table
    assert league["value"].min() > 0
    assert (league["talent"].std(), league["luck"].std()) == approx((25, 60), rel=0.12)
    scores = tt.backtest(league, entity="entity", value="value", time="period", methods=["auto", "ml"]).scores
    auto, ml = scores.sort("method")["log_loss"]
    assert auto < ml - 0.1 and 0.92 < scores.sort("method")["coverage"][0] < 0.98


def test_averages_of_amounts_with_their_counts():
    data, _, truth = amounts("lognormal")
    r = regress(data.group_by("who").agg(pl.col("y").mean(), pl.col("n").sum()), "normal")
    assert r.table["low"].min() > 0 and 0.92 < inside(r, truth).mean() < 0.985
    assert r.mean == approx(truth.mean(), rel=0.05)


def test_amounts_in_any_units_and_from_any_engine():
    data, _, _ = amounts("gamma", entities=40)
    dollars, cents = regress(data, "normal"), regress(data.with_columns(pl.col("y") * 100), "normal")
    lazy = tt.regress(data.lazy(), entity="who", value="y")
    assert column(cents, "high") == approx(100 * column(dollars, "high"), rel=1e-4)
    assert column(lazy, "high") == approx(column(dollars, "high"))


def test_positive_values_with_steady_luck_stay_normal():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(100), 8)
    r = tt.regress({"who": who, "y": rng.normal(rng.normal(100, 15, 100)[who], 10)}, entity="who", value="y")
    assert r[0].luck == "normal" and not r.notes


@pytest.mark.parametrize("spread, fewest, most", [(0.2, 12, 12), (0.3, 5, 15), (0.6, 10, 30)])
def test_play_that_stops_at_a_count_of_losses(spread, fewest, most):
    rng = np.random.default_rng(0)
    truth, losses = special.expit(rng.normal(0.85, spread, 1500)), rng.integers(fewest, most + 1, 1500)
    wins = rng.negative_binomial(losses, 1 - truth)
    assert 0.925 < inside(regress({"y": wins, "n": wins + losses}), truth).mean() < 0.985


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_a_spread_that_q_finds_is_not_called_luck(method):
    rng, found = np.random.default_rng(0), 0
    for _ in range(15):
        x, se = rng.normal(size=(2, 10)), rng.lognormal(-1.5, 0.8, 10)
        y = rng.normal(x[0], np.hypot(se, 0.2))
        q = np.linalg.lstsq(np.column_stack([se**0, *x]) / se[:, None], y / se)[1][0]
        r = tt.regress({"y": y, "se": se, "a": x[0], "b": x[1]}, value="y", se="se", toward=["a", "b"], method=method)
        if stats.chi2.sf(q, 7) < 0.025 and r.ballast < np.inf:
            found += 1
            assert r.ballast_interval[1] < np.inf and not any("Luck alone" in note for note in r.notes)
    assert found > 3


def test_the_best_cover_where_talent_is_skewed():
    rng = np.random.default_rng(0)
    truth = np.exp(0.3 * rng.gamma(4, size=4000))
    r = regress({"y": rng.poisson(truth / 2), "n": np.full(4000, 0.5)}, "poisson")
    covered, talent = inside(r, truth), column(r, "talent")
    assert covered.mean() < 0.985 and covered[talent >= np.quantile(talent, 0.9)].mean() > 0.92


def test_entities_share_their_doubt_about_the_centre():
    """With a fixed ballast and known luck, the joint posterior is normal and has a closed form."""
    y, ballast = np.array([0.0, 1, -1, 0.5, 2]), 9
    r = tt.regress({"who": range(5), "y": y, "se": np.ones(5)}, entity="who", value="y", se="se", ballast=ballast)
    own, of_centre = 1 / (1 + ballast), 0.9**2 * (1 + 1 / ballast) / 5
    assert r[4].chance_above(r[2]) == approx(stats.norm.cdf(0.3 / np.sqrt(2 * own)), abs=1e-4)
    drawn = r.simulate({"who": range(5), "se": np.full(5, 1e-3)}, draws=10_000)["value"].to_numpy().reshape(-1, 5)
    assert np.cov(drawn.T) == approx(own * np.eye(5) + of_centre, abs=0.015)


@pytest.mark.parametrize("method", ["decay", "drift"])
def test_a_projection_weighs_rows_that_swing(method):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(80), 30)
    truth, n = rng.beta(20, 380, 80), np.ceil(rng.lognormal(6, 1.2, len(who))).astype(int)
    y = rng.binomial(n, rng.beta(300 * truth[who], 300 * (1 - truth[who])))
    data = {"who": who, "day": np.tile(np.arange(30), 80), "y": y, "n": n}
    p = tt.project(data, entity="who", time="day", successes="y", trials="n", method=method)
    assert inside(p, truth).mean() > 0.9 and p.params["swing"] > 0
    talent = p[0]
    for trials, line in [(4, 0.5), (1000, 1300 * talent.mean)]:
        right = stats.betabinom.sf(line, trials, 300 * talent.mean, 300 * (1 - talent.mean))
        assert talent.odds(trials, line=line).over == approx(right, rel=0.25)


def test_a_projection_of_amounts_stays_positive():
    covered = []
    for seed in (3, 2, 1, 0):  # one league's coverage varies by four points
        data, later, truth = amounts("lognormal", seed, entities=150)
        p = tt.project(data.with_columns(day=pl.int_range(pl.len()).over("who")), entity="who", time="day", value="y")
        assert p.table["low"].min() > 0
        covered.append(inside(p, truth).mean())
    assert np.mean(covered) > 0.92
    found = percentiles(p, later.gather_every(2))
    assert [np.mean(found < chance) for chance in (0.1, 0.5, 0.9)] == approx([0.1, 0.5, 0.9], abs=0.05)
