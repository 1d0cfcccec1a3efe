"""past() on new rows."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from fit.examples import BALLAST, shots

CUT = dt.date(2020, 2, 20)
EARLY, LATE = shots().filter(pl.col("date") < CUT), shots().filter(pl.col("date") >= CUT)
FIT = tt.fit(BALLAST, EARLY)


def by_hand(known, rows):
    h, k, m = (FIT.params[name] for name in "hkm")
    found = []
    for player, date in rows.select("player", "date").rows():
        own = known.filter(pl.col("date") < date, player=player).drop_nulls()
        kept = 0.5 ** ((date - own["date"]).dt.total_days().to_numpy() / h)
        found.append((kept @ own["made"].to_numpy() + k * m) / (kept @ own["tried"].to_numpy() + k))
    return found


def rates(rows):
    return FIT.predict(rows, quantity="p")["mean"].to_numpy()


ONE, NEWCOMER = LATE.filter(player="Jokić"), LATE.filter(player="007").with_columns(player=pl.lit("new"))
UNPLAYED = ONE.with_columns(made=pl.when(pl.col("date").dt.day() % 3 > 0).then("made"))
WHOLE = shots().filter(player="Jokić")
CORRECTED = WHOLE.with_columns(made=pl.when(pl.col("date").dt.day() == 9).then("tried").otherwise("made"))


@pytest.mark.parametrize(
    "rows, known",
    [
        (ONE[::-1], shots()),
        (NEWCOMER, NEWCOMER),
        (UNPLAYED, pl.concat([EARLY, UNPLAYED])),
        (ONE.drop("made"), EARLY),
        (ONE.select("player", "date"), EARLY),
        (WHOLE, shots()),
        (pl.concat([WHOLE[:5], WHOLE]), shots()),
        (CORRECTED, CORRECTED),
    ],
    ids=["later", "newcomer", "unplayed", "no outcome", "no counts", "fitted rows again", "and twice", "corrected"],
)
def test_sums_go_on_from_the_fitted_rows(rows, known):
    assert rates(rows) == approx(by_hand(known, rows))


def test_no_result_reaches_back():
    day = dt.date(2020, 3, 1)
    spoilt = shots().with_columns(made=pl.when(pl.col("date") >= day).then(0).otherwise("made"))
    same = (shots()["date"] <= day).to_numpy()
    assert np.array_equal(rates(spoilt)[same], rates(shots())[same]) and (rates(spoilt) < rates(shots()))[~same].any()


def test_a_row_without_its_time_or_entity_gets_nulls():
    rows = {"player": ["007", None, "007"], "date": ["2020-04-01", "2020-04-01", None], "tried": [5, 5, 5]}
    assert FIT.predict(rows)["mean"].is_null().to_list() == [False, True, True]
    assert FIT.cautions(rows) == []


def test_nested_sums_match_those_of_one_long_table():
    model = """
    allowed = (past(made, by=opponent, time=date) + 30) / (past(tried, by=opponent, time=date) + 90)
    p = logistic(a + b*past(made - tried*allowed, by=player, time=date, half_life=20))
    made ~ Binomial(tried, p)
    """
    early, whole = tt.fit(model, EARLY), tt.fit(model, shots())

    def sums(fit, rows):
        p = fit.predict(rows, quantity="p")["mean"].to_numpy()
        return (np.log(p / (1 - p)) - fit.params["a"]) / fit.params["b"]

    assert sums(early, LATE) == approx(sums(whole, LATE))
    assert sums(whole, ONE) == approx(sums(early, LATE)[(LATE["player"] == "Jokić").to_numpy()])
