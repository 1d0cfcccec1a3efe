"""Prices of matches, and the backtest that says whether to trust them."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy import stats

import truetalent as tt
from ratings.leagues import ROLES, league, rated
from truetalent.cli import main

C = pl.col
PRICES = ("h", "d", "a")


def with_prices(matches, margin=1.05):
    """From a book that knows the truth."""
    home, away = (1.3 * np.exp(sign * matches["edge"].to_numpy() / 2) for sign in (1, -1))
    chances = stats.skellam.sf(0, home, away), stats.skellam.pmf(0, home, away), stats.skellam.cdf(-1, home, away)
    return matches.with_columns(**{side: 1 / (margin * chance) for side, chance in zip(PRICES, chances, strict=True)})


@cache
def backtested():
    matches = with_prices(league(teams=12, seasons=2))
    return matches, tt.backtest(matches, **ROLES, prices=PRICES)


def test_a_three_way_market():
    _, ratings = rated()
    best, *_, worst = ratings.current["team"]
    card = {"home": [best, best, "Nobody"], "away": [worst] * 3, "h": ["evens", "1/50", "3/1"], "d": ["5/2"] * 3}
    with pytest.warns(tt.PredictionWarning, match="No stake is given in row 3"):
        table = ratings.price(card, home="h", draw="d", away="6/4", kelly=1)
    win = table["home_win"][0]
    assert table.columns[:5] == ["home", "away", "h", "d", "home_win"]
    assert table.select("side", "edge", "stake").row(0) == ("home", approx(2 * win - 1), approx(2 * win - 1))
    assert table.select(pl.sum_horizontal("^market_.*$")).to_series().to_list() == approx([1] * 3)
    assert table["stake"][1:].to_list() == [0, 0]
    assert ratings.price(table[:1, :4], home="h", away="6/4")["edge"][0] == approx(
        table["edge"][0]
    )  # a draw still loses
    with pytest.raises(tt.Error, match="one market at a time"):
        ratings.price(card, 2.5, home="h")


def test_a_sport_without_draws_has_two_sides():
    _, ratings = rated("points")
    best, *_, worst = ratings.current["team"]
    (bet,) = ratings.price({"home": [best], "away": [worst]}, home=-150, away=130).to_dicts()
    assert bet["market_home"] == approx(0.6 / (0.6 + 1 / 2.3)) and "fair_draw" not in bet


def test_scores_and_returns_are_those_of_the_predictions():
    matches, test = backtested()
    rows = test.predictions.join(matches, on=["date", "home", "away"])
    misses = (C("home_win") - (C("hg") > C("ag"))) ** 2 + (C("away_win") - (C("hg") < C("ag"))) ** 2
    scores = {row["method"]: row for row in test.scores.to_dicts()}
    assert len(rows) == 132 and scores["ratings"]["rps"] == approx(rows.select(misses.mean() / 2).item())
    assert scores["market"]["rps"] < scores["ratings"]["rps"] < scores["mean"]["rps"] > scores["elo"]["rps"]
    assert test.verdict.startswith("The market forecast better") and repr(test).startswith("The market")
    bets, level = rows.filter(C("stake") > 0), test.returns.row(0, named=True)
    earned = bets.select((C("price") * (C("side") == C("result")) - 1).mean()).item()
    assert (level["bets"], level["return"]) == (len(bets), approx(earned))
    assert level["low"] < 1 / 1.05 - 1 < level["high"]
    assert rows.filter((C("home") == "New 00") | (C("away") == "New 00"))["stake"][0] == 0


def test_no_result_or_price_reaches_back():
    (matches, test), day = backtested(), dt.date(2016, 10, 10)
    later = C("date") >= day
    changed = matches.with_columns(hg=C("hg") + 3 * later, h=C("h") + (C("date") > day)).reverse()
    again = tt.backtest(changed, **ROLES, prices=PRICES)
    one, other = (
        each.predictions.filter(C("date") <= day).sort("date", "home").select("^.*(win|_home)$", "stake").to_numpy()
        for each in (test, again)
    )
    assert len(one) > 50 and one == approx(other)


def test_it_saves_reports_and_draws(tmp_path, monkeypatch):
    _, test = backtested()
    test.save(tmp_path / "test.json")
    loaded = tt.load(tmp_path / "test.json")
    assert repr(loaded) == repr(test) and loaded.predictions.equals(test.predictions)
    loaded.to_excel(tmp_path / "test.xlsx")
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # a report draws every plot; rendering is the cost
    loaded.report(tmp_path / "test.html")
    page = (tmp_path / "test.html").read_text("utf-8")
    assert "The market forecast better" in page and "is left out" not in page


def test_winners_and_losers_are_scored_without_their_order():
    rng = np.random.default_rng(0)
    skill, (a, b) = rng.normal(size=20), np.array([rng.permutation(20)[:2] for _ in range(400)]).T
    won = rng.logistic(skill[a] - skill[b]) > 0
    matches = {"w": np.where(won, a, b), "l": np.where(won, b, a), "day": np.arange(400) // 10}
    test = tt.backtest(matches, winner="w", loser="l", time="day", since=20)
    scores = dict(test.scores.select("method", "rps").rows())
    assert scores["mean"] == approx(0.25, abs=0.001) and 0.14 < scores["ratings"] == approx(scores["elo"], abs=0.01)
    assert test.calibration.filter(method="ratings")["actual"].mean() == approx(0.5, abs=0.01)
    assert test.returns.is_empty() and "market" not in test.verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prices": ("h", "a")}, "are drawn, so `prices` needs three"),
        ({"prices": ("h", "d", "edge")}, "Row 1: edge is"),
        ({"since": 2030}, "Give a date such as"),
        ({"since": "2030-01-01"}, "No match with a result is left"),
        ({"since": 2016}, "No result comes before"),
        ({"entity": "home"}, "`entity` is not for matches"),
        ({"home": None, "away": None, "scores": None, "entity": "home", "count": "hg", "kelly": 1}, "only for matches"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tt.Error, match=message):
        tt.backtest(backtested()[0], **ROLES | options)


def test_tonights_dates_are_read_as_the_results_were(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matches, ratings = rated()
    matches.with_columns(C("date").dt.strftime("%d/%m/%y")).write_csv("results.csv")
    tt.rate("results.csv", **ROLES, params=ratings.params).save("r.json")
    (tmp_path / "card.csv").write_text(
        "season,date,home,away,hg,ag,h,,\n2018,01/02/2018,New 10,New 00,1,0,9.5,,\n,,,,,,,,\n"
    )
    assert tt.load("r.json").update("card.csv").at == dt.date(2018, 2, 2)
    for line in ("price r.json card.csv --home h", "predict r.json card.csv"):
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
    assert "1 bet among" in capsys.readouterr().out
