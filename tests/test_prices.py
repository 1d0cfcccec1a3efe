"""Quarter lines, prices as people type them, edges and stakes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

import truetalent as tt
from truetalent.cli import main
from truetalent.results.predicting import PredictionWarning

GOALS = tt.Talent(mean=2.6, ballast=np.inf, luck="poisson")
COLUMNS = ["over", "under", "push", "fair_over", "fair_under", "market_over", "side", "edge", "stake"]
RNG = np.random.default_rng(0)
GAMES = {"who": np.repeat(list("ABCDEFGH"), 12), "day": np.tile(np.arange(12), 8), "tried": RNG.integers(3, 12, 96)}
GAMES["made"] = RNG.binomial(GAMES["tried"], np.repeat(np.linspace(0.2, 0.6, 8), 12))
COUNTED = {"entity": "who", "successes": "made", "trials": "tried"}
SHOOTERS = tt.regress(GAMES, **COUNTED)


def priced(over, under=None, **options):
    rows = {"who": ["H"] * len(over), "tried": [8] * len(over), "o": over, "u": under or [None] * len(over)}
    return SHOOTERS.price(rows, 3.5, over="o", under="u", **options)


def test_a_quarter_line_splits_the_stake_only_on_whole_numbers():
    odds = np.array(GOALS.odds(1, line=[2, 2.25, 2.5, 2.75, 3]))
    assert odds[:, [1, 3]] == approx((odds[:, [0, 2]] + odds[:, [2, 4]]) / 2)
    assert tt.Talent(mean=0, ballast=np.inf, luck="normal", luck_sd=1).odds(line=0.25).under == approx(0.598706)
    fit = tt.fit("a ~ Poisson(m); b ~ Poisson(k)", {"a": [2, 1, 3, 0], "b": [1, 1, 0, 2]})
    margin = fit.odds({"x": [1]}, [-1, -0.75, -0.5], outcome="a - b").select("over", "under", "push").to_numpy()
    assert margin[1] == approx((margin[0] + margin[2]) / 2)
    assert fit.odds({"x": [1]}, 0.25, outcome="a / 4").row(0) == approx(fit.odds({"x": [1]}, 1, outcome="a").row(0))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 18), st.floats(1.1, 8), st.sampled_from(["over", "under"]))
def test_the_stake_maximises_the_growth_of_the_bankroll(quarters, price, side):
    line, goals = quarters / 4, np.arange(40)
    halves = [line - 0.25, line + 0.25] if quarters % 2 else [line]
    signs = np.array([np.sign(goals - half) * (1 if side == "over" else -1) for half in halves])
    profit, chance = np.where(signs > 0, price - 1, signs).mean(axis=0), stats.poisson.pmf(goals, 2.6)
    best = optimize.minimize_scalar(lambda share: -chance @ np.log1p(share * profit), bounds=(0, 0.9999))
    bet = GOALS.price(1, line=line, **{side: price}, kelly=0.5)
    assert (bet.side, bet.edge) == (side, approx(chance @ profit, abs=1e-9))
    assert bet.stake == approx(best.x / 2, abs=1e-4)
    assert GOALS.price(1, line=line, **{side: getattr(bet, f"fair_{side}")}, format="decimal").edge == approx(0)


@pytest.mark.parametrize(
    ("format", "cells", "decimal"),
    [
        ("american", ["+150", "150", " -125", "−125", "(125)", "+ 150", "+1,200"], [2.5, 2.5, 1.8, 1.8, 1.8, 2.5, 13]),
        ("american", ["EVEN", "ev", "-100", "OFF", "", "N/A", "-"], [2, 2, 2, None, None, None, None]),
        ("american", [150, -125.0], [2.5, 1.8]),
        ("decimal", ["2,50", "1,8", "2", "Evens", "101"], [2.5, 1.8, 2, 2, 101]),
        ("fractional", ["3/2", "4-5", "6 to 4", "3:2", "5/4 on", "6/4F"], [2.5, 1.8, 2.5, 2.5, 1.8, 2.5]),
        ("fractional", ["EVS", "3", "100/30", "SP"], [2, 4, 13 / 3, None]),
    ],
)
def test_prices_as_typed(format, cells, decimal):
    wanted = priced(decimal, format="decimal")["edge"].to_list()
    assert priced(cells, format=format)["edge"].to_list() == approx(wanted)
    assert priced(cells)["edge"].to_list() == approx(wanted)


def test_fair_prices_come_back_in_the_format_and_the_margin_comes_out():
    coin = tt.Talent(mean=0.4, ballast=np.inf)
    for over, under, fair in (("+175", "-250", (150, -150)), (2.75, 1.4, (2.5, 5 / 3)), ("7/4", "2/5", ("3/2", "2/3"))):
        bet = coin.price(1, line=0.5, over=over, under=under, kelly=1)
        assert (bet.fair_over, bet.fair_under) == approx(fair)
        assert (bet.market_over, bet.side, bet.edge, bet.stake) == approx((1.4 / 4.15, "over", 0.1, 0.1 / 1.75))
    assert coin.price(1, line=1.5, over=50.0).fair_over is None


@pytest.mark.parametrize(
    ("over", "under", "options", "message"),
    [
        ([-110, 50], None, {}, "Row 2: o is '50', which is no american price"),
        ([2.0, 1.0], None, {}, "Row 2: o is '1.0', which is no decimal price"),
        ([1.91], None, {"format": "american"}, 'or give format="decimal"'),
        (["+150"], None, {"format": "decimal"}, 'or give format="american"'),
        (["5/2", "5/0"], None, {}, "Row 2: o is '5/0'"),
        (["5/2", "05-Feb"], None, {}, "made a date of a fraction"),
        ([2.0, np.inf], None, {}, "Row 2"),
        ([100], [105], {"format": "decimal"}, "Row 1: as decimal prices, o 100 and u 105 .* only 2%"),
        ([150], None, {}, "could be American or decimal"),
        ([2.0], None, {"kelly": 25}, "For a quarter, give 0.25"),
        ([2.0], None, {"format": "malay"}, "no format 'malay'"),
    ],
)
def test_an_impossible_price_is_refused(over, under, options, message):
    with pytest.raises(tt.Error, match=message):
        priced(over, under, **options)


def test_columns_and_index_are_kept_at_several_lines():
    rows = pd.DataFrame({"who": ["H", "A", "B"], "tried": 8, "over": ["+100", "+120", "EV"], "far": 500}, [7, 8, 9])
    one = SHOOTERS.price(rows, 3.5, over="over", under=-120, where="who != 'B'")
    assert list(one.columns) == ["who", "tried", "over_input", "far", *COLUMNS] and list(one.index) == [7, 8]
    assert list(one["side"]) == ["over", "under"]
    both = SHOOTERS.price(rows, [3.5, 5.5], over=["over", "far"], under=[-120, None], where="who != 'B'")
    assert list(both["line"]) == [3.5, 5.5] * 2 and list(both["edge"][::2]) == list(one["edge"])
    assert list(SHOOTERS.odds(rows, [3.5, 5.5])["over"][:4]) == list(both["over"])
    with pytest.raises(tt.Error, match="as many of `over` as of `line`"):
        SHOOTERS.price(rows, [3.5, 5.5], over="over")


@pytest.mark.parametrize(
    "result",
    [
        lambda: SHOOTERS,
        lambda: tt.project(GAMES, **COUNTED, time="day", ballast=20, half_life=50),
        lambda: tt.fit("made ~ Binomial(tried, logistic(a + u[who])); u[who] ~ Normal(0, s)", GAMES),
    ],
)
def test_no_stake_without_a_record(result):
    with pytest.warns(PredictionWarning, match="No stake is given in row 2,"):
        table = result().price({"who": ["H", "Nobody", None], "tried": [8] * 3}, 1.5, over=3.0)
    assert table["stake"][0] > 0 and table["edge"][1] > 0 and table["stake"][1:].to_list() == [0, None]


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SHOOTERS.save("r.json")
    (tmp_path / "props.csv").write_text("who,tried,mark,o,u\nH,8,3.5,+100,-120\nA,8,3,EVEN,-5000\n")
    for line in (
        "price r.json props.csv --line mark --over o --under u --out card.csv",
        "estimate --mean 0.4 --ballast 1e9 --next 1 --line 0.5 --over +175 --under -250 --kelly 1",
    ):
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
    printed, card = capsys.readouterr().out, pl.read_csv("card.csv")
    assert "1 bet among 2 markets" in printed and "over +150, under -150" in printed and "stake 5.7%" in printed
    assert card["o"].to_list() == ["+100", "EVEN"] and card.columns[5:] == COLUMNS


def test_lines_are_read_as_books_show_them():
    shown = {
        "PK": 0,
        "2, 2.5": 2.25,
        "2.5/3": 2.75,
        "0/-0.5": -0.25,
        "-0.5/1": -0.75,
        "2½": 2.5,
        "-½": -0.5,
        "1.5": 1.5,
    }
    rows = {"who": ["A"] * len(shown), "tried": [8] * len(shown), "shown": list(shown)}
    for sign, text in ((1, "shown"), (-1, "-shown")):
        assert SHOOTERS.odds(rows, line=[text])["line"].to_list() == [sign * line for line in shown.values()]
    with pytest.raises(tt.DataError, match="2/4"):
        SHOOTERS.odds(rows | {"shown": ["2/4", *list(shown)[1:]]}, line="shown")
