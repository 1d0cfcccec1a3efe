import numpy as np
import polars as pl
import pytest

import truetalent as tt
from project.leagues import COUNTED, GAMES, LINES, game_logs, season_lines

RATES = COUNTED["binomial"]


def next_year(lines, **options):
    last = lines["year"].max()
    p = tt.project(lines, **LINES, at=last, **options)
    return p, lines.filter(year=last).join(p.table, on="player")


def error(both):
    return ((both["talent"] - both["truth"]) ** 2).mean() ** 0.5


@pytest.mark.parametrize("method", ["decay", "drift", "marcel"])
@pytest.mark.parametrize("luck", COUNTED)
def test_intervals_cover_talent_and_later_samples(luck, method):
    talents, outcomes = [], []
    for seed in range(3):  # each league's own estimate of luck moves its coverage by a few points
        lines = season_lines(luck, players=120, years=10, seed=seed)
        p = tt.project(lines, **LINES, **COUNTED[luck], method=method, at=2008)
        history = p.history.with_columns(lines["truth"]).filter(pl.col("year") >= 2008)
        talents.append(history["truth"].is_between(history["low"], history["high"]).mean())
        found = p.predict(coming := lines.filter(pl.col("year") >= 2008))
        outcomes.append(coming["y"].is_between(found["outcome_low"], found["outcome_high"]).mean())
    assert 0.91 < np.mean(talents) < 0.99
    assert 0.92 < np.mean(outcomes) < 0.985


@pytest.mark.parametrize("method", ["decay", "drift"])
def test_beats_marcel_and_one_season(method):
    lines = season_lines(players=400, ageing=0.004, cut=True)
    ours = error(next_year(lines, **RATES, age="age", method=method)[1])
    last = tt.regress(lines.filter(year=2011), entity="player", **RATES).table
    assert ours < 0.95 * error(next_year(lines, **RATES, age="age", method="marcel")[1])
    assert ours < 0.95 * error(lines.filter(year=2012).join(last, on="player"))


@pytest.mark.parametrize("method", ["decay", "drift"])
@pytest.mark.parametrize("ageing", [0, 0.004])
def test_ageing_is_found_though_only_the_good_last(method, ageing):
    lines = season_lines("normal", players=200, years=35, ageing=ageing, cut=True)
    p = tt.project(lines, **LINES, **COUNTED["normal"], age="age", method=method)
    young, peak, old = np.interp([22, 27, 35], p.age_curve["age"], p.age_curve["talent"])
    assert old - peak == pytest.approx(-10 * ageing * 64, abs=0.6)
    assert young - peak == pytest.approx(-10 * ageing * 25, abs=0.4)
    changes = lines.with_columns(pl.col("y").diff().over("player")).filter(pl.col("age").is_between(28, 35))
    assert 8 * changes["y"].mean() < old - peak - 1  # year-on-year changes mistake the survivors' luck for decline
    if ageing:
        assert p.peak_age == pytest.approx(27, abs=1.5)


@pytest.mark.parametrize("method", ["decay", "drift"])
def test_newcomers_get_a_calibrated_prior_of_their_own(method):
    lines = season_lines(players=400, years=14, newcomer=-0.3)
    p = tt.project(lines, **LINES, **RATES, at=2009, method=method)
    new = p.history.with_columns(lines["truth"]).filter(pl.col("player").is_first_distinct(), pl.col("year") >= 2009)
    assert new["talent"].mean() == pytest.approx(new["truth"].mean(), abs=0.01)
    assert 0.91 < new["truth"].is_between(new["low"], new["high"]).mean() < 0.985
    assert p.predict({"player": [-1]})["talent"][0] < p.league - 0.04


def test_a_move_of_the_whole_league_is_nobodys_talent():
    lines = season_lines(players=300)
    boom = lines.with_columns(y=pl.when(year=2012).then(pl.col("y") * 1.3).otherwise("y").round())
    calm = tt.project(lines, **LINES, **RATES)
    moved = tt.project(boom, **LINES, **RATES, params=calm.params)
    assert moved.league > 1.1 * calm.league
    assert moved.current["talent"].mean() / moved.league == pytest.approx(
        calm.current["talent"].mean() / calm.league, rel=0.05
    )


@pytest.mark.parametrize("method", ["decay", "drift"])
def test_intervals_widen_with_time_away(method):
    p = tt.project(season_lines("normal"), **LINES, **COUNTED["normal"], method=method)
    found = p.predict({"player": [p.current["player"][0]] * 4, "year": [2013, 2014, 2016, 2020]})
    assert (found["high"] - found["low"]).diff().min() > 0


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("luck", COUNTED)
def test_conditions_and_roles_are_found(luck, ids):
    games = game_logs(luck, players=60)
    if ids:  # whole numbers that are only names
        games = games.with_columns(opponent=1_610_612_700 + pl.col("opponent").str.tail(1).cast(pl.Int64) * 5 % 8)
    p = tt.project(games, **GAMES, **COUNTED[luck])
    effects = p.conditions.filter(term="opponent")["effect"].to_numpy()
    assert np.corrcoef(effects[np.arange(8) * 5 % 8] if ids else effects, np.arange(8))[0, 1] > 0.95
    assert p.params["adjust_home"] == pytest.approx(2 if luck == "normal" else 0.2, rel=0.3)
    assert p.params["toward_role_small"] > p.params["toward_role_big"]


def test_the_off_season_fade_is_fitted():
    options = {"entity": "player", "time": "date", "season": "season", **RATES}
    steady, shaken = (tt.project(game_logs(players=80, seasons=4, summer=s), **options) for s in (0, 0.5))
    assert shaken.params["carry"] < 0.7 < 0.8 < steady.params["carry"]


def test_streaky_luck_does_not_pass_for_talent():
    games = game_logs(players=100, streaks=0.6)
    p = tt.project(games, entity="player", time="date", **RATES)
    assert p.params["noise"] > 1.5
    assert "luck was widened" in " ".join(p.notes)
    found = p.predict(games.tail(2000))
    assert games.tail(2000)["y"].is_between(found["outcome_low"], found["outcome_high"]).mean() > 0.95


def test_a_binned_copy_gives_the_same_answer(monkeypatch):
    games, options = game_logs(players=100), {"entity": "player", "time": "date", **RATES}
    whole = tt.project(games, **options).table
    monkeypatch.setattr("truetalent.projection.fitting._BINS", 1500)
    both = whole.join(tt.project(games, **options).table, on="player")
    assert 0 < (both["talent"] - both["talent_right"]).abs().max() < 0.01


@pytest.mark.parametrize("luck", COUNTED)
def test_ten_entities_and_two_seasons_give_honest_intervals(luck):
    runs = [next_year(season_lines(luck, 10, 3, seed), **COUNTED[luck], age="age")[1] for seed in range(8)]
    both = pl.concat(runs)
    assert both["truth"].is_between(both["low"], both["high"]).mean() > 0.88
    assert error(both) < 0.75 * both["truth"].std()


def test_two_terms_that_say_the_same_are_not_both_credited():
    games = game_logs(players=60).with_columns(venue="opponent")
    p = tt.project(games, entity="player", time="date", **RATES, adjust=["opponent", "venue"])
    sizes = dict(p.conditions.group_by("term").agg(pl.col("effect").std()).iter_rows())
    assert sizes["opponent"] + sizes["venue"] == pytest.approx(0.22 * np.linspace(-0.3, 0.3, 8).std(ddof=1), rel=0.15)


@pytest.mark.parametrize("method", ["decay", "drift"])
def test_a_steep_and_drifting_condition_leaves_the_average_entity_at_the_league_rate(method):
    rng = np.random.default_rng(0)
    year, kicker = np.divmod(np.arange(24_000) // 50, 60)
    distance = rng.uniform(18, 55, len(year)) + year
    chance = 1 / (1 + np.exp(0.12 * distance - 6.5 - 0.12 * year - rng.normal(0, 0.15, 60)[kicker]))
    kicks = {"kicker": kicker, "year": 2001 + year, "distance": distance, "made": rng.binomial(1, chance)}
    p = tt.project(kicks, entity="kicker", time="year", successes="made", adjust="distance", method=method)
    assert p.table["talent"].mean() == pytest.approx(p.league, abs=0.01)
    assert p.history["expected"].to_numpy()[year == 7].mean() == pytest.approx(chance[year == 7].mean(), abs=0.02)
