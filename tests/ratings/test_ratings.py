"""Ratings: accuracy against known truth, leaks, updates, predictions and seasons."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import truetalent as tt
from ratings.leagues import ROLES, league, rated

C = pl.col
CHANCES = ["home_win", "draw", "away_win"]
KINDS = ["goals", "points", "winners"]
CUT = dt.date(2017, 10, 3)
PAIRS = {"home": ["Team 01", "Team 04", "Nobody"], "away": ["Team 04", "Team 01", "Team 01"]}


def again(matches, kind="goals", **options):
    return tt.rate(matches, **ROLES | {"params": rated(kind)[1].params, "scoring": kind} | options)


def test_forecasts_track_the_truth_and_newcomers_are_found_weaker():
    matches = league(16, 5, promoted=3, seed=1)
    r = tt.rate(matches, **ROLES)
    late = matches.hstack(r.history.drop("date", "home", "away")).filter(C("season") > 2016)
    found = np.log(late["home_expected"] / late["away_expected"])
    assert np.corrcoef(found, late["edge"])[0, 1] > 0.75
    assert np.polyfit(found, late["edge"], 1)[0] == approx(1, abs=0.2)
    assert r.home_edge == approx(0.39, abs=0.15)
    assert r.predict({"home": ["Nobody"], "away": ["Nobody else"]})["home_win"][0] > 0.4
    assert r.params["newcomer_mean"] + r.params["newcomer_form"] < -0.15
    assert set(r.current["team"]) == set(matches.filter(season=2020)["home"]) and len(r.table) == 28
    assert r.current["rating"].is_sorted(descending=True) and r.current["rating"].mean() == approx(0, abs=0.05)
    assert (r.table["attack"] + r.table["defence"]).to_numpy() == approx(r.table["rating"].to_numpy())


def test_a_large_pool_of_winners_has_honest_intervals():
    rng = np.random.default_rng(0)
    skill, (a, b) = rng.normal(size=1100), rng.integers(1100, size=(2, 16_000))
    a, b = a[a != b], b[a != b]
    won = rng.logistic(skill[a] - skill[b]) > 0
    games = {"w": np.where(won, a, b), "l": np.where(won, b, a), "day": np.arange(len(a)) // 200}
    r = tt.rate(games, winner="w", loser="l", time="day")
    table, truth = r.table.sort("team"), skill - skill.mean()
    assert not r.run.joint and r.home_edge == 0
    assert 0.92 < ((table["low"].to_numpy() < truth) & (truth < table["high"].to_numpy())).mean() < 0.98
    there, back = r.predict({"w": [1, 2], "l": [2, 1]})["home_win"]
    assert there + back == approx(1)


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_is_a_run_on_all_the_rows_and_history_is_what_was_predicted(kind):
    matches, whole = rated(kind)
    before = again(matches.filter(C("date") < CUT), kind)
    later = matches.filter(C("date") >= CUT)
    updated = before.update(later)
    assert_frame_equal(updated.table, whole.table)
    assert_frame_equal(updated.history, whole.history)
    assert tt.rate(matches[:3], **ROLES, params=whole.params).kind == kind
    day = later["date"].min()
    assert_frame_equal(
        before.predict(later.filter(date=day)), whole.history.filter(date=day).drop("date"), abs_tol=1e-6
    )


def test_no_result_reaches_its_own_time_and_row_order_changes_nothing():
    matches, r = rated()
    crowded = matches.with_columns(C("date").dt.truncate("1mo"))
    changed = crowded.with_columns(hg=C("hg") + 3 * (C("date") >= dt.date(2017, 10, 1)))
    one, other = (again(m).history.filter(C("date") < CUT) for m in (crowded, changed))
    assert_frame_equal(one, other, abs_tol=1e-6)
    assert_frame_equal(again(matches.reverse()).history.reverse(), r.history)
    assert_frame_equal(again(matches, at=CUT).table, again(matches.filter(C("date") < CUT), at=CUT).table)


def test_seasons_are_found_from_the_breaks_and_a_neutral_venue_has_no_edge():
    matches, r = rated()
    found = again(matches.with_columns(n=False), season=None, neutral="n")
    assert_frame_equal(found.table, r.table)
    assert "3 seasons" in found.notes[0]
    there, back, _ = found.predict(PAIRS | {"n": [True] * 3}).to_dicts()
    assert there["home_win"] == approx(back["away_win"]) and there["home_win"] < found.predict(PAIRS)["home_win"][0]


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_odds_scores_and_draws_are_one_distribution(kind):
    r = rated(kind)[1]
    home, away = r.reader.score_names
    predicted, draws = r.predict(PAIRS), r.simulate(PAIRS, 20_000)
    assert r.odds(PAIRS, 0, outcome=f"{home} - {away}").select("over", "push", "under").to_numpy() == approx(
        predicted.select(CHANCES).to_numpy(), abs=1e-6
    )
    usual = draws[0].to_dicts()[0]
    for outcome, column in (("margin", C(home) - C(away)), ("total", C(home) + C(away))):
        line = draws.select(column.median()).item()
        found = draws.group_by("row", maintain_order=True).agg(
            over=(column > line).mean(), push=(column == line).mean()
        )
        odds = r.odds(PAIRS | {"total": [line] * 3}, "total", outcome=outcome)
        assert found.select("over", "push").to_numpy() == approx(odds.select("over", "push").to_numpy(), abs=0.015)
    exact = r.odds([usual], 0.5, outcome=f"{home} == {usual[home]} and {away} == {usual[away]}")["over"][0]
    assert r.scores([usual])["score"][0] == approx(np.log(exact))
    if kind != "winners":
        mean = r.predict(PAIRS, outcome=home)
        assert mean["mean"].to_numpy() == approx(predicted["home_expected"].to_numpy(), rel=1e-4)
        assert (mean["low"] < mean["mean"]).all() and (mean["high"] < mean["outcome_high"]).all()


def test_points_are_whole_and_never_drawn():
    matches, r = rated("points")
    assert tt.rate(matches, **ROLES, params=r.params).kind == "points"
    assert (r.history["draw"] == 0).all() and (r.simulate(PAIRS).select(C("hg") != C("ag")).to_series()).all()
    odds = r.odds(PAIRS | {"spread": [-4, 2.5, None]}, 0, outcome="margin + spread")
    assert 0.02 < odds["push"][0] < 0.05 and odds["push"].to_list()[1:] == [0, None]


def shoot_outs(matches, when):
    """A drawn match is given to one side by a goal."""
    settled, home = when & (C("hg") == C("ag")), pl.int_range(pl.len()) % 2
    return matches.with_columns(hg=C("hg") + settled * home, ag=C("ag") + settled * (1 - home))


@cache
def long_league(points=False):
    return league(teams=20, seasons=4, points=points, promoted=0)


@pytest.mark.parametrize(
    ("kind", "draws_now", "refitted"), [("goals", True, False), ("goals", False, True), ("winners", True, False)]
)
def test_a_change_in_the_rule_for_draws_is_followed(kind, draws_now, refitted):
    matches = shoot_outs(long_league(), (C("season") < 2018) == draws_now)
    early, late = (matches.filter((C("season") < 2018) == side) for side in (True, False))
    before, now = ((x["hg"] == x["ag"]).mean() for x in (early, late))
    r = tt.rate(matches, **ROLES) if refitted else tt.rate(early, **ROLES, scoring=kind).update(late)
    drawn = r.simulate(late[-10:], 400).select(pl.nth(-1) == pl.nth(-2)).mean().item()
    assert [r.history["draw"][-380:].mean(), drawn] == approx([now, now], abs=0.04 * draws_now + 0.003)
    assert r.history["draw"][380:760].mean() == approx(before, abs=0.03)


def test_one_level_score_is_no_change_of_rule():
    matches, r = rated("points")
    later = r.update(matches[-1:].with_columns(C("date") + dt.timedelta(7), ag=C("hg")))
    assert (later.predict(PAIRS)["draw"] == 0).all() and "no chance" in later.notes[-1]


def test_a_sudden_change_in_the_home_edge_or_in_scoring_is_followed():
    matches, rng = long_league(), np.random.default_rng(1)
    early, late = (matches.filter((C("season") < 2019) == side) for side in (True, False))
    hg, ag = rng.poisson(1.9 * np.exp(np.outer([0.5, -0.5], late["edge"] - 0.6)))
    r = tt.rate(early, **ROLES).update(late.with_columns(hg=hg, ag=ag))
    assert r.home_edge < -0.25 and r.mean_score == approx(1.9, rel=0.1)


def test_margins_that_widen_are_followed():
    matches = long_league(points=True)
    early, late = (matches.filter((C("season") < 2018) == side) for side in (True, False))
    late = late.with_columns(hg=C("hg") + np.random.default_rng(1).integers(-14, 15, len(late))).filter(
        C("hg") != C("ag")
    )
    r, last = tt.rate(early, **ROLES).update(late[:-380]), late[-380:].with_columns(found=C("hg") - C("ag"))
    under = r.odds(last, "found", outcome="margin")["under"]
    assert under.is_between(0.1, 0.9).mean() == approx(0.8, abs=0.05)
    assert r.simulate(last[:1], 4000).select((C("hg") - C("ag")).std()).item() == approx(14.3, rel=0.1)


def test_a_market_sharpens_forecasts_whichever_its_sign():
    matches, r = rated()
    priced = matches.with_columns(spread=pl.when(pl.int_range(pl.len()) % 5 > 0).then(-1.3 * C("edge")))
    informed = tt.rate(priced, **ROLES, prior="spread")
    errors = [
        (np.log(x.history["home_expected"] / x.history["away_expected"]) - matches["edge"]).std() for x in (informed, r)
    ]
    assert errors[0] < 0.6 * errors[1]
    favoured, unpriced, _ = informed.predict(
        pl.DataFrame(PAIRS)[[0, 0, 0]].with_columns(spread=pl.Series([-3, None, 0]))
    ).to_dicts()
    assert favoured["home_win"] > unpriced["home_win"] == approx(informed.predict(PAIRS)["home_win"][0])


def test_a_season_counts_its_results_and_agrees_with_its_matches():
    matches = rated()[0]
    r, left = again(matches, at=CUT), matches.filter(C("date") >= CUT)
    s = r.season(matches.filter(season=2018).drop("hg", "ag"), draws=4000)
    assert_frame_equal(s.table, r.season(draws=4000).table)
    expected = dict(s.table.select("team", "points_so_far").iter_rows())
    for home, away, win, draw, loss in r.predict(left).select("home", "away", *CHANCES).iter_rows():
        expected[home], expected[away] = expected[home] + 3 * win + draw, expected[away] + 3 * loss + draw
    assert dict(s.table.select("team", "points").iter_rows()) == approx(expected, abs=0.3)
    places = s.places.drop("team").to_numpy()
    assert (
        places.sum(axis=0) == approx(1)
        and places.sum(axis=1) == approx(1)
        and (s.table["played"] + s.table["left"] == 18).all()
    )
    assert s.odds(s.table, 1.5, outcome="place")["under"].to_numpy() == approx(s.table["first"].to_numpy())
    assert s.predict(s.table, outcome="wins")["mean"].to_numpy() == approx(s.table["wins"].to_numpy())


def test_a_new_season_starts_from_nothing_and_doubt_about_ratings_widens_it():
    matches, r = rated()
    coming = matches.filter(season=2018).select("home", "away", season=2019, date=C("date").dt.offset_by("1y"))
    s = r.season(coming.drop("season"), points=(1, 0, 0), draws=4000)
    assert (s.table["played"] == 0).all()
    team, chances = s.table["team"][0], r.predict(coming)
    wins = np.append(chances.filter(home=team)["home_win"], chances.filter(away=team)["away_win"])
    assert s.endings["wins"][0].var() > 1.2 * (wins * (1 - wins)).sum()


def test_teams_level_on_points_are_placed_by_score_difference():
    rows = [(1, "A", "C", 1, 0), (1, "B", "D", 5, 0), (2, "C", "D", None, None)]
    matches = pl.DataFrame(rows, ["day", "home", "away", "hg", "ag"], orient="row")
    r = tt.rate(matches, home="home", away="away", scores=("hg", "ag"), time="day")
    table = r.season(points=(3, 1, 0), draws=500).table
    assert table.filter(team="B")["first"][0] > 0.95 and table.filter(team="A")["first"][0] == 0


def test_a_quarter_handicap_splits_the_stake_wherever_it_is_written():
    matches, r = rated()
    card = matches[-6:].select("home", "away").with_columns(handicap=pl.Series([-1.25, -0.75, -0.5, 0, 0.25, 0.75]))
    as_line = r.price(card, outcome="margin", line="-handicap", over=2.2, under=1.8)
    assert as_line["push"][0] > 0
    assert_frame_equal(as_line, r.price(card, outcome="margin + handicap", line=0, over=2.2, under=1.8))


def test_a_home_side_that_stops_once_ahead_wins_as_often_as_forecast():
    """As in baseball: even teams, but the home side's lead is cut short, so its mean margin is below 0."""
    rng = np.random.default_rng(0)
    home, away = np.concatenate([rng.permutation(20) for _ in range(200)]).reshape(-1, 2).T
    hg, ag = rng.poisson(4.5, (2, len(home)))
    hg = np.where(hg > ag + 1, hg - 1, hg)
    matches = pl.DataFrame({"day": np.arange(len(home)) // 10, "home": home, "away": away, "hg": hg, "ag": ag})
    r = tt.rate(matches, home="home", away="away", time="day", scores=("hg", "ag"))
    assert (r.history["home_win"] - r.history["away_win"]).mean() == pytest.approx(np.sign(hg - ag).mean(), abs=0.025)
    drawn, forecast = r.simulate(matches[:1, 1:3], draws=20_000), r.predict(matches[:1, 1:3])
    assert (drawn["hg"] > drawn["ag"]).mean() == pytest.approx(forecast["home_win"][0], abs=0.012)


def shaken_league():
    """Sixteen teams that change much each summer, and a view of them in other units."""
    rng, rows, views = np.random.default_rng(0), [], []
    skill, pairs = rng.normal(0, 0.4, 16), np.argwhere(~np.eye(16, dtype=bool))
    for season in range(4):
        skill = 0.6 * skill + rng.normal(0, 0.32, 16)
        views += [(season, f"T{i}", 50 + 30 * x) for i, x in enumerate(skill + rng.normal(0, 0.1, 16))]
        for i, (home, away) in enumerate(rng.permutation(pairs)):
            edge, day = 0.3 + skill[home] - skill[away], dt.date(2020 + season, 8, 1) + dt.timedelta(i // 8 * 7)
            rows.append(
                (season, day, f"T{home}", f"T{away}", *rng.poisson(1.3 * np.exp([edge / 2, -edge / 2])).tolist())
            )
    matches = pl.DataFrame(rows, ["season", "date", "home", "away", "hg", "ag"], orient="row")
    return matches, pl.DataFrame(views, ["season", "team", "rating"], orient="row"), skill


def test_a_preseason_view_informs_the_coming_season_and_no_earlier_match(tmp_path):
    matches, views, skill = shaken_league()
    past, coming = matches.filter(pl.col("season") < 3), matches.filter(season=3).drop("hg", "ag")
    r = tt.rate(past, **ROLES, preseason=views)
    points = r.season(coming, draws=200).table.sort(pl.col("team").str.slice(1).cast(int))["points"]
    assert np.corrcoef(points, skill)[0, 1] > 0.9
    earlier = tt.rate(past, **ROLES, preseason=views.filter(pl.col("season") < 3), params=r.params)
    assert_frame_equal(r.history, earlier.history)
    r.save(tmp_path / "r.json")
    updated = tt.load(tmp_path / "r.json").update(matches.filter(season=3))
    assert_frame_equal(updated.history, tt.rate(matches, **ROLES, preseason=views, params=r.params).history)
    for bad, message in [
        (views.with_columns(-pl.col("rating")), "Higher must be better"),
        (views[:3], "too few teams"),
        (pl.concat([views, views[0]]), "twice"),
        (views.drop("season"), "Give it team, rating, and date or season"),
    ]:
        with pytest.raises(tt.DataError, match=message):
            tt.rate(past, **ROLES, preseason=bad)
