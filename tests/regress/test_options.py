import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import special

import truetalent as tt
from regress.leagues import COUNTED, METHODS, column, league, played, regress

DATA = league()


def graded(luck):
    rng = np.random.default_rng(0)
    year, side = rng.uniform(2015, 2025, 400), rng.choice(["east", "west"], 400)
    score = -1.5 + 0.05 * (year - 2020) + 0.4 * (side == "west")
    centre = {"binomial": special.expit(score), "poisson": np.exp(score), "normal": score}[luck]
    who = np.repeat(np.arange(400), 2)
    y = played(luck, (centre * rng.normal(1, 0.05, 400))[who], 200, rng)
    return pl.DataFrame({"who": who, "year": year[who], "side": side[who], "line": centre[who], "y": y, "n": 200})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("luck", COUNTED)
def test_centres(luck, method):
    data = graded(luck)
    line = data["line"].to_numpy()[::2]
    fitted = regress(data, luck, method=method, toward=["side", "year"])
    assert fitted.coefficients["year"] == approx(0.05, abs=0.005)
    assert (fitted.coefficients["side[east]"], fitted.coefficients["side[west]"]) == approx((0, 0.4), abs=0.03)
    assert column(fitted, "prior") == approx(line, rel=0.04)
    assert column(regress(data, luck, method=method, prior="line"), "prior") == approx(line)
    assert column(regress(data, luck, method=method, toward=0.25), "prior") == approx(0.25)


@pytest.mark.parametrize("method", ["auto", "tango", "buhlmann", "ml", "james-stein"])
@pytest.mark.parametrize("ballast", [0, 74, np.inf])
def test_a_given_ballast_and_centre(method, ballast):
    r = regress({"y": [100], "n": [162]}, method=method, ballast=ballast, toward=0.5)
    assert r[1].mean == approx(0.5 if ballast == np.inf else (100 + ballast / 2) / (162 + ballast))
    assert r.ballast_interval == (ballast, ballast)


@pytest.mark.parametrize("method", METHODS[:-1])
@pytest.mark.parametrize("luck", COUNTED)
def test_a_given_ballast_alone(luck, method):
    r = regress(league(luck), luck, method=method, ballast=242)
    n = column(r, r.columns[1])
    assert column(r, "reliability") == approx(n / (n + 242), abs=0.005 if method == "logit-normal" else 1e-9)
    assert r.mean == approx(0.3, abs=0.03)


def test_terms_that_repeat_each_other_change_nothing():
    data = graded("binomial")
    once, twice = (column(regress(data, toward=terms), "high") for terms in (["year"], ["year", "2*year + 1", "n"]))
    assert twice == approx(once)


def test_populations_are_fitted_apart():
    r = regress(DATA, by="side", toward=["side"])
    east = regress(DATA, where="side == 'east'", toward="mean")
    assert r.populations["side"].to_list() == ["east", "west"]
    assert r.populations.row(0)[1:] == approx(east.populations.row(0))
    assert column(r, "low")[1::2] == approx(column(east, "low"))
    assert r[1].mean == r["east", 1].mean == r[1, "east"].mean == approx(east[1].mean)
    assert r.predict(DATA.filter(side="west")).equals(r.table.filter(side="west"))
    with pytest.raises(tt.Error, match="populations"):
        r.trials_for(0.5)


def test_min_trials_and_order():
    r = regress(DATA, min_trials=130, lower_is_better=True)
    assert r.table["trials"].min() >= 130 and r.table["talent"].is_sorted()
    assert r.notes == [f"Left out {60 - len(r.table)} entities with trials below 130."]


def test_the_level_sets_every_interval():
    wide, narrow = regress(DATA), regress(DATA, level=0.5)
    assert np.all(column(wide, "low") < column(narrow, "low"))
    assert wide.ballast_interval[0] < narrow.ballast_interval[0] < narrow.ballast_interval[1] < wide.ballast_interval[1]


def test_tables_come_back_as_the_callers_kind():
    r = regress(DATA.to_pandas())
    assert all(isinstance(table, pd.DataFrame) for table in (r.table, r.populations, r.predict(DATA.to_pandas())))


@pytest.mark.parametrize("luck", COUNTED)
def test_the_checks_against_the_data(luck):
    r = regress(league(luck, entities=1500, rows=2), luck, level=0.8)
    funnel, shape = r.funnel(), r.shape()
    n, observed = column(r, r.columns[1]), column(r, "observed")
    low, high = (np.interp(n, funnel.trials, edge) for edge in (funnel.low, funnel.high))
    assert np.mean((low < observed) & (observed < high)) == approx(0.8, abs=0.03)
    assert np.all(funnel.low < funnel.luck_low)
    assert np.mean((shape.observed - shape.expected) ** 2 / shape.expected) < 2
    assert np.trapezoid(shape.talent, shape.rate) == approx(1, abs=0.01)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": "tanga"}, "'tango'"),
        ({"ballast": -1}, "0 or more"),
        ({"ballast": 5, "method": "npmle"}, "no ballast to fix"),
        ({"min_trials": 1000}, "No entity reaches"),
        ({"toward": 36}, "give 0.36"),
        ({"toward": "sied"}, "side"),
        ({"prior": "n"}, "For who 0, n is"),
        ({"prior": "side"}, "must hold numbers"),
        ({"prior": "truth", "toward": 0.3}, "only one"),
        ({"nest": "side"}, "buhlmann"),
        ({"nest": "who", "method": "buhlmann"}, "one entity"),
        ({"by": "who", "method": "ml"}, "For who 0: 1 entity"),
        ({"level": 95}, "give 0.95"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tt.Error, match=message):
        regress(DATA, **options)


def test_what_the_fit_does_not_know_is_refused_by_name():
    north = DATA.with_columns(side=pl.lit("north"))
    for options in ({"by": "side"}, {"toward": "side"}):
        with pytest.raises(tt.Error, match="north"):
            regress(DATA, **options).predict(north)
    with pytest.raises(tt.Error, match="Did you mean 'east'"):
        tt.regress(DATA, entity="side", **COUNTED["binomial"])["eats"]
    with pytest.raises(tt.Error, match="2 records match"):
        regress(pl.concat([DATA, north]), by="side")[3]


def test_a_column_may_be_both_entity_and_population():
    r = tt.regress(DATA, entity=["who", "side"], by="side", **COUNTED["binomial"])
    assert r[1, "east"].name == "1, east"


@pytest.mark.parametrize("options", [{"method": "auto"}, {"method": "ml"}, {"method": "ml", "toward": 0.3}])
@pytest.mark.parametrize("luck", ["binomial", "poisson"])
def test_many_small_populations_equal_their_own_fits(luck, options):
    data = league(luck, entities=130).with_columns(group=pl.col("who").sqrt().floor() + 3 * (pl.col("who") == 0))
    together = regress(data, luck, by="group", **options)
    apart = pl.concat(regress(part, luck, **options).table for part in data.partition_by("group"))
    assert column(together, "high") == approx(apart.sort("who")["high"].to_numpy(), abs=1e-6)
