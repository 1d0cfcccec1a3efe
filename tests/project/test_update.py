import datetime as dt
from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import truetalent as tt
from project.leagues import COUNTED, GAMES, game_logs, season_lines

METHODS = ["decay", "drift", "marcel"]
CUT = dt.date(2022, 1, 1)
OPTIONS = GAMES | COUNTED["binomial"]
# A newcomer, a new opponent and a doubleheader all arrive after the cut.
LOGS = game_logs(players=20, games=12).filter((pl.col("player") != "p7") | (pl.col("date") > CUT))
LOGS = pl.concat([LOGS, LOGS.tail(3).with_columns(opponent=pl.lit("expansion"))])
OLD, NEW = LOGS.filter(pl.col("date") < CUT), LOGS.filter(pl.col("date") >= CUT)


@cache
def fitted(method):
    return tt.project(OLD, **OPTIONS, method=method)


def fresh(rows, method, **options):
    return tt.project(rows, **OPTIONS, method=method, params=fitted(method).params, **options)


def assert_same(p, q):
    assert p.at == q.at
    assert_frame_equal(p.table.sort("player"), q.table.sort("player"), rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(p.history, q.history, rel_tol=1e-9, abs_tol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_daily_updates_equal_a_fresh_run(method):
    p = fitted(method)
    for day in NEW.partition_by("date"):
        p = p.update(day)
    assert_same(p, fresh(LOGS, method))
    assert p.params == fitted(method).params
    assert fitted(method).history.height == OLD.height


@pytest.mark.parametrize("method", METHODS)
def test_late_rows_take_their_place_in_time(method):
    late = pl.col("player") == "p3"
    p = fitted(method).update(NEW.filter(~late)).update(NEW.filter(late))
    assert_same(p, fresh(pl.concat([OLD, NEW.filter(~late), NEW.filter(late)]), method))


@pytest.mark.parametrize("method", METHODS)
def test_no_row_counts_twice(method):
    p = fitted(method).update(NEW)
    with pytest.raises(tt.Error, match=r"Row 1 \(p0\).*2022-01-01 is already counted.*replace=True"):
        p.update(NEW)
    corrected = NEW.with_columns(y=pl.col("y") // 2)
    assert_same(p.update(corrected, replace=True), fresh(pl.concat([OLD, corrected]), method))


def test_results_fill_in_fixtures_and_rows_held_back_by_at():
    fixtures = NEW.with_columns(y=pl.lit(None, pl.Int64))
    waiting = fresh(pl.concat([OLD, fixtures]), "decay")
    assert_frame_equal(waiting.table, fitted("decay").table)
    assert waiting.history["talent"].tail(NEW.height).to_list() == pytest.approx(waiting.predict(NEW)["talent"])
    assert_same(waiting.update(NEW), fresh(LOGS, "decay"))
    assert_same(fresh(LOGS, "decay", at=CUT).update(NEW), fresh(LOGS, "decay"))


@pytest.mark.parametrize("method", METHODS)
def test_nothing_on_or_after_a_day_moves_its_estimates(method):
    day, columns = dt.date(2022, 1, 21), ["talent", "low", "high", "reliability", "expected"]
    later = pl.col("date") >= day
    spoilt = LOGS.with_columns(y=pl.when(later).then(99).otherwise("y"), n=pl.when(later).then(100).otherwise("n"))
    before, after = (fresh(rows, method).history.filter(pl.col("date") <= day) for rows in (LOGS, spoilt))
    assert before.select(columns).equals(after.select(columns))
    assert_frame_equal(*(tt.project(rows, **OPTIONS, method=method, at=day).table for rows in (LOGS, spoilt)))


def test_a_rows_own_playing_time_is_not_known_beforehand():
    options = OPTIONS | {"toward": ["log(n)"]}
    p = tt.project(OLD, **options)
    spoilt = OLD.with_columns(n=pl.when(pl.col("date") == pl.col("date").max()).then(1000).otherwise("n"))
    assert p.history["talent"].equals(tt.project(spoilt, **options, params=p.params).history["talent"])


@pytest.mark.parametrize("method", METHODS)
def test_a_prediction_is_what_history_then_records(method):
    day, p = NEW.filter(date=CUT), fitted(method)
    after = p.update(day)
    recorded = after.history.tail(day.height)
    for found in (p.predict(day), after.predict(day)):
        assert found["talent"].to_list() == pytest.approx(recorded["talent"])
        assert found["rate"].to_list() == pytest.approx(recorded["expected"])


@pytest.mark.parametrize("method", METHODS)
def test_save_and_load(method, tmp_path):
    p = fitted(method)
    p.save(tmp_path / "p.json")
    loaded = tt.load(tmp_path / "p.json")
    assert loaded.table.equals(p.table)
    assert loaded.predict(NEW).equals(p.predict(NEW))
    assert_same(loaded.update(NEW), p.update(NEW))


def test_a_flag_given_as_a_number_survives_saving(tmp_path):
    rows = season_lines(players=10, years=3)
    tt.project(rows, entity="player", time="year", successes="y", trials="n", lower_is_better=1).save(
        tmp_path / "p.json"
    )
    assert tt.load(tmp_path / "p.json").lower_is_better is True


def test_names_with_no_record_are_pointed_out():
    rows = game_logs(players=6, seasons=1, games=8)
    p = tt.project(rows, entity="player", time="date", successes="y", trials="n", adjust="opponent")
    entities, opponents = p.unseen({"player": ["P1", "p7", None], "opponent": ["team 1", "Team 9", None]})
    assert entities.endswith("newcomers: p7.") and opponents.endswith("average: Team 9.")
    assert p.unseen(rows) == []
    for name in ("Ann", "Bo"):
        p = p.update(rows.tail(1).with_columns(player=pl.lit(name)))
        assert [note for note in p.notes if "First seen" in note] == [f"First seen in the latest update: {name}."]
