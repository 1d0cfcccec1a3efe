"""`ranks` and `flag`, on every result that has them."""

import numpy as np
import polars as pl
import pytest
from cli.test_command import run  # noqa: F401
from pytest import approx

import truetalent as tt


def league(seed=0, count=30, sd=0.3):
    rng = np.random.default_rng(seed)
    talent, n = 1 / (1 + np.exp(-rng.normal(0, sd, count))), rng.integers(20, 400, count)
    return pl.DataFrame({"who": np.arange(count), "y": rng.binomial(n, talent), "n": n, "talent": talent})


def regress(table, **options):
    return tt.regress(table, entity="who", successes="y", trials="n", **options)


TABLE = league()
MODEL = "y ~ Binomial(n, logistic(a + u[who])); u[who] ~ Normal(0, s)"


def test_chances_agree_with_the_closed_forms():
    two = regress({"who": ["a", "b"], "y": [12, 30], "n": [20, 60]}, ballast=10, toward=0.5)
    assert two.ranks()["chance_best"][0] == approx(two["a"].chance_above(two["b"]), abs=0.015)
    assert two.flag()["chance_above"][0] == approx(two["a"].chance_above(0.5), abs=0.015)
    assert two.flag(threshold=0.6)["chance_above"][0] == approx(two["a"].chance_above(0.6), abs=0.015)


def test_ranks_cover_and_few_flags_are_false():
    covered, right, false_alarms = [], [], 0
    for seed in range(6):
        table = league(seed, 80)
        found, talent = regress(table), table["talent"].to_numpy()
        ranks, true = found.ranks(draws=500).sort("who"), 1 + (-talent).argsort().argsort()
        covered += list((ranks["rank_low"].to_numpy() <= true) & (true <= ranks["rank_high"].to_numpy()))
        verdict = found.flag(fdr=0.1, draws=500).sort("who")["verdict"].to_numpy()
        right += [*(talent[verdict == "above"] > 0.5), *(talent[verdict == "below"] < 0.5)]
        false_alarms += regress(league(seed, 80, sd=0)).flag(draws=500)["verdict"].count()
    assert 0.93 < np.mean(covered) < 0.99
    assert len(right) > 250 and np.mean(right) > 0.88 and false_alarms < 5


def test_doubt_that_entities_share_moves_them_together():
    """Only two records tell of group b's centre, so its entities with no trials are all near the top or the bottom."""
    table = league(count=40, sd=0.02).with_columns(
        group=pl.when(pl.col("who") < 20).then(pl.lit("a")).otherwise(pl.lit("b"))
    )
    played = pl.col("who") < 20
    table = table.with_columns(y=pl.when(played).then("y").otherwise(pl.col("who") == 20).cast(int))
    table = table.with_columns(n=pl.when(played).then("n").otherwise(2 * (pl.col("who") == 20)))
    ranks = regress(table, toward="group").ranks()
    assert 0.3 < ranks.filter(pl.col("who") < 20)["chance_best"].sum() < 0.6  # drawn apart, it would be 0


def test_order_populations_and_ties():
    lowest = regress(TABLE, lower_is_better=True)
    assert lowest.ranks(draws=200)["who"].equals(lowest.table["who"])
    assert lowest.ranks(lower_is_better=False, draws=200)["who"].equals(lowest.table["who"].reverse())
    ranks = regress(TABLE.with_columns(third=pl.col("who") % 3), by="third").ranks(draws=200)
    assert ranks["rank"].to_list() == [*range(1, 11)] * 3 and ranks["rank_high"].max() == 10
    assert ranks.group_by("third").sum()["chance_best"].to_list() == approx([1, 1, 1])
    alike = regress({"who": [1, 2, 3], "y": [5] * 3, "n": [10] * 3}).ranks()
    assert alike["rank"].to_list() == [1] * 3 and alike["chance_best"].to_list() == approx([1 / 3] * 3, abs=0.02)


def test_keeping_only_the_extremes_loses_nothing(monkeypatch):
    posterior = tt.sample(MODEL, TABLE, draws=1000)
    places = np.sort(1 + (-posterior.draws["u"]).argsort().argsort(), axis=0)
    monkeypatch.setattr("truetalent.results.ranking._AT_ONCE", 200)
    ranks = posterior.ranks(level=0.9).sort("who")
    assert np.array_equal(ranks.select("rank_low", "rank_high").to_numpy().T, places[[50, -51]])
    assert ranks["chance_best"].to_numpy() == approx((places == 1).mean(axis=0))
    for other in (tt.fit(MODEL, TABLE), regress(TABLE)):
        monkeypatch.undo()
        assert other.ranks().sort("who")["chance_best"].to_numpy() == approx(ranks["chance_best"], abs=0.07)
        assert other.flag().sort("who")["chance_above"].to_numpy() == approx(
            posterior.flag().sort("who")["chance_above"], abs=0.1
        )


def test_a_projection_ranks_those_who_are_current():
    seasons = pl.concat([league(0).with_columns(year=year).head(30 if year < 3 else 20) for year in (1, 2, 3)])
    found = tt.project(seasons, entity="who", time="year", successes="y", trials="n", method="marcel")
    assert found.ranks(draws=200)["who"].equals(found.current["who"]) and len(found.flag(draws=200)) == 20


def test_ratings():
    rng = np.random.default_rng(0)
    home, away = rng.integers(6, size=300), rng.integers(1, 6, 300)
    away = (home + away) % 6
    won = rng.logistic(0.5 * (home - away)) > 0
    matches = {"day": np.arange(300), "w": np.where(won, home, away), "l": np.where(won, away, home)}
    ratings = tt.rate(matches, winner="w", loser="l", time="day")
    assert ratings.ranks(draws=500)["team"].equals(ratings.current["team"])
    assert ratings.flag(draws=500)["verdict"][[0, -1]].to_list() == ["above", "below"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: r.flag(fdr=5), "For 5%, give 0.05"),
        (lambda r: r.flag(0.1), "by name"),
        (lambda r: r.flag(threshold="high"), "must be a number"),
        (lambda r: r.flag(threshold=20), "For 20%, give 0.2"),
        (lambda r: r.ranks("hr"), "names nothing"),
        (lambda r: r.ranks(draws=10**6), "the limit is 100,000"),
        (
            lambda r: tt.fit(
                "y ~ Normal(u[g] + v[k], s)", TABLE.with_columns(g=pl.col("who") % 4, k=pl.col("who") % 2)
            ).ranks("u"),
            "do not determine",
        ),
    ],
)
def test_refusals(mistake, message):
    with pytest.raises(tt.Error, match=message):
        mistake(regress(TABLE))


def test_the_command(run):  # noqa: F811
    TABLE.write_csv("t.csv")
    asked = "regress t.csv --entity who --successes y --trials n"
    shown = pl.DataFrame(run(f"{asked} --ranks --flag --fdr 0.1 --json --save r.json")["table"])
    found = regress(TABLE)
    assert shown["rank_high"].equals(found.ranks()["rank_high"]) and shown["verdict"].equals(
        found.flag(fdr=0.1)["verdict"]
    )
    assert "30 ranked by talent, lowest first" in run("show r.json --ranks --lower-is-better")
    assert "Add --flag" in run(f"{asked} --ranks --threshold 0.5", 2)


def test_flags_allow_for_tests_that_did_nothing():
    rng = np.random.default_rng(0)
    truth, se = rng.laplace(0, 3, 600) * (rng.random(600) < 0.3), rng.uniform(0.5, 2, 600)
    tests = {"test": np.arange(600), "lift": rng.normal(truth, se), "se": se}
    flags = tt.regress(tests, entity="test", value="lift", se="se").flag(threshold=0, fdr=0.1, draws=1000)
    flagged = flags.sort("test")["verdict"].is_not_null().to_numpy()
    assert flagged.sum() > 50 and (truth[flagged] == 0).mean() < 0.1
