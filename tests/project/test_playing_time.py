"""Playing time in the coming season, on a made-up league in which the poor and the old lose their places."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt

ASKED = {"entity": "id", "time": "year", "successes": "h", "trials": "ab", "age": "age", "playing_time": "pa"}
C = pl.col


@pytest.fixture(scope="module")
def lines():
    rng, seasons, size = np.random.default_rng(0), [], 400
    who, talent, age = np.arange(size), rng.normal(0, 1, size), rng.integers(22, 34, size)
    for year in range(2000, 2013):
        pa = np.ceil(700 / (1 + np.exp(-talent - rng.normal(0, 0.8, size)))).astype(int)
        ab = np.ceil(0.9 * pa).astype(int)
        hits = rng.binomial(ab, 0.26 + 0.02 * talent)
        seasons.append(pl.DataFrame({"id": who, "year": year, "age": age, "pa": pa, "ab": ab, "h": hits}))
        gone = rng.random(size) < 1 / (1 + np.exp(2 + talent - 0.25 * (age - 28)))
        who = np.where(gone, who.max() + 1 + np.arange(size), who)
        talent, age = np.where(gone, rng.normal(0, 1, size), talent), np.where(gone, 23, age + 1)
    return pl.concat(seasons)


@pytest.fixture(scope="module")
def fitted(lines):
    return tt.project(lines.filter(C("year") < 2011), **ASKED)


def test_the_mean_counts_those_who_never_play_again_and_the_interval_covers(lines, fitted):
    both = fitted.current.join(lines.filter(year=2011), on="id", how="left").with_columns(C("pa", "h").fill_null(0))
    assert both["playing_time"].mean() == approx(both["pa"].mean(), rel=0.06)
    assert both["total"].mean() == approx(both["h"].mean(), rel=0.06)
    assert both["chance_of_playing"].mean() == approx((both["pa"] > 0).mean(), abs=0.05)
    assert 0.93 < both["pa"].is_between(both["playing_time_low"], both["playing_time_high"]).mean() < 0.995
    assert fitted.table["playing_time_low"].min() == 0 and fitted.table["playing_time_high"].max() <= 700
    assert fitted.table.filter(C("last_seen") < 2008)["playing_time"].max() < 5


@pytest.mark.parametrize("share", [0.05, 0.4])
def test_a_short_season_does_not_shorten_the_next(lines, fitted, share):
    season = lines.filter(year=2011)
    short = season.with_columns((C("pa", "ab", "h") * share).ceil())
    full, cut = (fitted.update(rows).current.sort("id")["playing_time"] for rows in (season, short))
    assert cut.mean() == approx(full.mean(), rel=0.12) and np.corrcoef(full, cut)[0, 1] > 0.8


def test_it_saves_and_falls_with_a_later_season(lines, fitted, tmp_path):
    fitted.save(tmp_path / "p.json")
    loaded, season = tt.load(tmp_path / "p.json"), lines.filter(year=2011)
    assert loaded.table.equals(fitted.table) and loaded.update(season).table.equals(fitted.update(season).table)
    sums = [fitted.update(season, at=at).current["playing_time"].sum() for at in (2012, 2013, 2015)]
    assert sums == sorted(sums, reverse=True)


@pytest.mark.parametrize("season", ["year", None])
def test_game_logs_forecast_a_whole_season_even_from_the_middle_of_one(lines, fitted, season):
    logs = lines.filter(C("year") < 2012).join(pl.DataFrame({"month": range(4)}), how="cross")
    logs = logs.with_columns(C("pa") / 4, (C("ab", "h") + C("month")) // 4, date=pl.date("year", 11, 1))
    logs = logs.with_columns(C("date") + pl.duration(days=40 * C("month"))).filter(C("date") < dt.date(2012, 1, 1))
    found = tt.project(logs, **ASKED | {"time": "date"}, season=season).table
    expected = fitted.update(lines.filter(year=2011)).table
    assert found["playing_time"].sum() == approx(expected["playing_time"].sum(), rel=0.06)


def test_impossible_playing_time_is_refused_by_row(lines):
    with pytest.raises(tt.Error, match=r"Row 1 \(0\): -pa is -\d+, but playing time must be 0 or more"):
        tt.project(lines, **ASKED | {"playing_time": "-pa"})


def test_a_season_shared_among_more_players_does_not_swell_the_next(lines, fitted):
    season = lines.filter(year=2011)
    extra = season.sort("pa").head(150).with_columns(C("id") + 10**6)
    kept = 1 - extra["pa"].sum() / season["pa"].sum()
    crowded = pl.concat([season.with_columns((C("pa", "ab", "h") * kept).ceil().cast(pl.Int64)), extra])
    usual, after = (fitted.update(rows).table["playing_time"].sum() for rows in (season, crowded))
    assert after == approx(usual, rel=0.04)
