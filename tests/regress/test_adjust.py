"""`adjust`: closed forms, equivalences, known truth, and each way in and out."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit

import truetalent as tt

COUNTED = {
    "binomial": {"successes": "y"},
    "poisson": {"count": "y", "exposure": "n"},
    "normal": {"value": "y", "weight": "n"},
    "gamma": {"value": "y"},
}


def hospitals(luck="binomial", seed=0, count=30, rows=(30, 120), together=-0.7):
    """The rows, each one's true rate on all of them, and its intake. By default the best get the sickest."""
    rng = np.random.default_rng(seed)
    intake, rest = rng.normal(size=(2, count))
    quality = 0.4 * (together * intake + np.sqrt(1 - together**2) * rest)
    h = np.repeat(np.arange(count), rng.integers(*rows, count))
    x, ward = rng.normal(0.8 * intake[h]), rng.integers(3, size=len(h))
    n = rng.uniform(0.5, 2, len(h)) if len(COUNTED[luck]) > 1 else np.ones(len(h))
    link = {"binomial": expit, "normal": np.positive}.get(luck, np.exp)
    rates = link(-1 + 0.9 * x + np.array([0, 0.7, -0.3])[ward] + quality[:, None])
    own = rates[h, np.arange(len(h))]
    played = {
        "binomial": lambda: rng.binomial(1, own),
        "poisson": lambda: rng.poisson(n * own),
        "normal": lambda: rng.normal(own, 3 / np.sqrt(n)),
        "gamma": lambda: rng.exponential(own),
    }
    table = pl.DataFrame({"h": h, "x": x, "ward": ward, "n": n, "y": played[luck](), "rate": own})
    return table, rates @ n / n.sum(), intake


def league(table, luck="binomial", **options):
    return tt.regress(table, **{"entity": "h", "adjust": ["x", "factor(ward)"]} | COUNTED[luck] | options)


def column(result, name="talent"):
    return result.table.sort("h")[name].to_numpy()


ROWS = hospitals()[0]


@pytest.mark.parametrize("luck", COUNTED)
def test_harder_cases_are_not_penalised_where_they_go_to_the_best(luck):
    gaps, covered = [], []
    for seed in range(3):
        table, truth, intake = hospitals(luck, seed, count=250, rows=(20, 80))
        found = league(table, luck)
        misses = (column(found) - truth) / truth.std()
        gaps.append(misses[intake > 0.5].mean() - misses[intake < -0.5].mean())
        covered += list((column(found, "low") < truth) & (truth < column(found, "high")))
    assert abs(np.mean(gaps)) < 0.3  # regressed toward one centre, the gap is about 1
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    ("luck", "model"),
    [("poisson", "y ~ Poisson(n*exp(a[h] + b*x))"), ("normal", "y ~ Normal(a[h] + b*x, s/sqrt(n))")],
)
def test_the_coefficient_is_that_of_a_free_level_for_each_entity(luck, model):
    table = hospitals(luck, count=12)[0]
    found, fit = league(table, luck, adjust="x", ballast=0), tt.fit(model, table)
    assert found.conditions["coefficient"][0] == approx(fit.params["b"], rel=2e-3)
    levels, scores = fit.effects("a")["mean"].to_numpy()[:, None], fit.params["b"] * table["x"].to_numpy()
    rates = np.exp(levels + scores) if luck == "poisson" else levels + scores
    assert column(found, "adjusted") == approx(np.average(rates, 1, table["n"]), abs=5e-3)


def test_short_records_do_not_inflate_log_odds():
    table = hospitals(count=1500, rows=(4, 7))[0]
    assert league(table).conditions["coefficient"][0] == approx(0.9, abs=0.1)  # free levels alone give 1.15


def test_pairs_get_the_conditional_estimate():
    """For matched pairs it is the log of the ratio of the two discordant counts, with the variance 1/a + 1/b."""
    y = np.ravel([(0, 1)] * 300 + [(1, 0)] * 100 + [(0, 0)] * 50)
    table = {"h": np.arange(900) // 2, "x": np.arange(900) % 2, "y": y}
    found = league(table, adjust="x").conditions.row(0, named=True)
    assert (found["coefficient"], found["se"]) == approx((np.log(3), (1 / 300 + 1 / 100) ** 0.5), rel=0.005)


def test_short_records_are_first_read_at_their_own_case_mix():
    table = hospitals(count=3000, rows=(3, 9))[0]
    assert league(table).case_mix.adjustments[0].tilt == approx(-0.4 * 0.7 / (0.8 * 0.9), abs=0.12)


def test_the_effect_of_a_level_is_the_difference_that_it_makes():
    table = pl.DataFrame({"h": np.arange(400) // 20, "x": np.arange(400) % 2}).with_columns(y=5 + 8 * pl.col("x"), n=1)
    for term in ("x", "factor(x)"):
        assert league(table, "poisson", adjust=term).conditions["effect"][-1] == approx(8, abs=0.01)


def test_an_unseen_level_has_the_spread_of_the_others():
    rng = np.random.default_rng(0)
    h, team, effects = rng.integers(10, size=4000), rng.integers(40, size=4000), rng.normal(0, 2, 40)
    found = league(
        {"h": h, "team": team, "n": 1 + 0 * h, "y": rng.normal(effects[team])}, "normal", adjust="factor(team)"
    )
    rows = {"h": [3, 3], "team": [1, 77], "n": [1, 1], "y": [0.0, 0.0]}
    with pytest.warns(tt.PredictionWarning, match="count as average"):
        sds = found.simulate(rows, 4000).group_by("row").agg(pl.std("value")).sort("row")["value"]
    assert sds.to_list() == approx([1, np.hypot(1, effects.std())], rel=0.08)
    seen, unseen = (
        found.table_for(pl.DataFrame(rows)[i]).select(pl.col("high") - pl.col("low")).item() for i in (0, 1)
    )
    assert unseen > seen


def test_the_table_adds_up():
    found = league(ROWS)
    table = found.table
    assert table["over_expected"].to_numpy() == approx(table["successes"] - table["trials"] * table["expected"])
    assert table["over_expected"].sum() == approx(0, abs=1e-4)
    assert (found.trials, found.pooled) == approx((len(ROWS), ROWS["y"].mean()))
    assert found.table_for(ROWS).equals(table)
    assert "Unlike `toward`" in repr(found)


def test_a_condition_that_never_differs_changes_nothing():
    plain = tt.regress(ROWS, entity="h", successes="y")
    assert column(league(ROWS, adjust="0*x")) == approx(column(plain))


def test_units_order_and_grouping_change_nothing():
    table = ROWS.with_columns(pl.col("x").round())
    usual = column(league(table))
    assert column(league(table.reverse(), adjust=["factor(ward)", "1e6*x + 1e9"])) == approx(usual, rel=1e-4)
    grouped = table.group_by("h", "x", "ward").agg(pl.sum("y", "n"))
    assert column(league(grouped, trials="n", method="ml")) == approx(column(league(table, method="ml")), rel=0.01)


def test_populations_are_fitted_apart():
    table = ROWS.with_columns(half=pl.col("h") % 2)
    both, one = league(table, by="half"), league(table, where="half == 1")
    assert both.table.filter(half=1)["talent"].to_numpy() == approx(one.table["talent"].to_numpy(), rel=2e-3)
    assert both.predict(table.filter(half=1))["rate"].to_numpy() == approx(
        one.predict(table.filter(half=1))["rate"].to_numpy(), rel=5e-3
    )


def test_a_given_centre_is_a_rate_on_the_standard_rows():
    assert column(league(ROWS, prior="0.3 + h/1000"), "prior") == approx(0.3 + np.arange(30) / 1000)
    assert list(league(ROWS, toward="h % 2").coefficients) == ["intercept", "h % 2", "case mix"]


def test_equal_records_show_no_trend_with_playing_time():
    table = hospitals(count=200, rows=(40, 41), together=0)[0]
    assert league(table).priors[0].trend is None


def test_a_smooth_stays_sane_in_a_long_tail():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(20_000) < 0.003, rng.uniform(30, 90, 20_000), rng.uniform(0, 27, 20_000) ** 2 / 27).round()
    rate = expit(-0.3 + 1.5 * np.exp(-x / 2) - np.maximum(x - 25, 0) / 10)
    found = league({"h": rng.integers(10, size=len(x)), "x": x, "y": rng.binomial(1, rate)}, adjust="smooth(x)")
    rates = found.predict({"h": [99] * 4, "x": [0, 3, 15, 70]})["rate"].to_numpy()
    assert rates == approx([0.77, 0.51, 0.43, 0.01], abs=0.04)


@pytest.mark.parametrize("luck", COUNTED)
def test_each_row_is_predicted_in_its_own_conditions(luck):
    table = hospitals(luck, seed=1)[0]
    found = league(table, luck)
    rows = found.predict(table.with_columns(n=1))
    assert table["rate"].is_between(rows["low"], rows["high"]).mean() > 0.88
    # Its mean over the whole table's rows is talent.
    everywhere = found.predict(table.with_columns(h=3))["rate"]
    assert np.average(everywhere, weights=table["n"]) == approx(found[3].mean, abs=2e-3)


def test_new_rows():
    found = league(ROWS.with_columns(team=pl.int_range(len(ROWS)) % 12), adjust=["x", "factor(ward)", "factor(team)"])
    rows = {"h": [3, 3, 99], "x": [1.0, None, 1.0], "ward": [1, 1, 1], "team": [1, 1, 1]}
    over, predicted = found.odds(rows, line=0.5)["over"], found.predict(rows)
    assert over.to_list() == approx(predicted["rate"].to_list()) and over[1] is None
    assert found.simulate(rows, 4000).filter(row=0)["successes"].mean() == approx(over[0], abs=0.03)
    with pytest.warns(tt.PredictionWarning, match="outside the fitted"):
        found.predict(rows | {"x": [9, 0, 0]})
    with pytest.warns(tt.PredictionWarning, match="count as average: 77"):
        found.predict(rows | {"team": [77, 1, 1]})
    with pytest.raises(tt.DataError, match="Row 2.*fitted level of factor"):
        found.predict(rows | {"ward": [1, 7, 1]})


@pytest.mark.parametrize("y", ["0*y", "0*y + 1", "x > 0", "y * (ward > 0)"])
def test_outcomes_at_their_limits(y):
    found = league(ROWS, successes=y)
    assert np.isfinite(found.table.select("talent", "low", "high")).all()
    assert np.isfinite(found.predict(ROWS)["high"].to_numpy()).all()


def test_an_entity_alone_in_its_ward_gets_a_wide_interval():
    alone = league(ROWS.with_columns(ward=pl.when(h=0).then(9).otherwise("ward")))
    assert (column(alone, "high") - column(alone, "low"))[0] > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjust": "h % 3"}, "never varies within an entity.*`toward`"),
        ({"entity": None}, "Give `entity`"),
        ({"adjust": "smooth(x, by=ward)"}, "Write smooth"),
        ({"adjust": "smooth(x > 0)"}, "needs 3 distinct values"),
        ({"adjust": "factor(x)"}, "the limit is 1,000"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tt.Error, match=message):
        league(ROWS, **options)


def test_saved_and_shared(tmp_path):
    import openpyxl

    found = league(ROWS.with_columns(name="H" + pl.col("h").cast(str)), adjust=["smooth(x)", "ward"], label="name")
    found.save(tmp_path / "r.json")
    loaded = tt.load(tmp_path / "r.json")
    assert loaded.table.equals(found.table) and loaded.predict(ROWS).equals(found.predict(ROWS))
    assert repr(loaded) == repr(found) and loaded.ranks(draws=50).equals(found.ranks(draws=50))
    found.to_excel(tmp_path / "r.xlsx")
    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    assert book.sheetnames[:2] == ["Records", "Talent"] and book["Records"]["G2"].value == '=IF(D2>0,C2-D2*F2,"")'
    assert found.plot("funnel").get_xlabel() == "Equivalent trials"


def test_pandas_and_known_errors():
    found = league(hospitals("normal", count=10)[0].to_pandas(), "normal", weight=None, se="3/sqrt(n)")
    assert list(found.table["h"]) == list(found.ranks(draws=20)["h"]) and found.conditions.shape == (4, 5)
    assert found.plot("forest").get_title("left")


def test_a_backtest_predicts_the_later_conditions():
    table = ROWS.with_columns(day=pl.int_range(len(ROWS)) % 10)
    table = table.filter((pl.col("day") < 5) | ((pl.col("x") > 0) == (pl.col("h") % 2 == 0)))
    options = {"entity": "h", "time": "day", "successes": "y", "adjust": "smooth(x)", "methods": ["auto", "adjusted"]}
    found = tt.backtest(table, **options)
    assert found.table["method"][0] == "adjusted" and not found.table["tied"][1]
    changed = tt.backtest(table.with_columns(y=pl.col("y") * (pl.col("day") < 5)), **options)
    assert changed.predictions["predicted"].sort().equals(found.predictions["predicted"].sort())
