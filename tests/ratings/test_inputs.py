"""What `rate` reads and refuses, and its results as files, text and pictures."""

import datetime as dt

import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from polars.testing import assert_frame_equal

import truetalent as tt
from ratings.leagues import ROLES, rated
from truetalent.cli import main

C = pl.col
FIFTH = pl.int_range(pl.len()) == 4


def again(matches, **options):
    return tt.rate(matches, **ROLES | {"params": rated()[1].params} | options)


def fifth(**cells):
    changed = {name: pl.when(FIFTH).then(cell).otherwise(C(name)) for name, cell in cells.items()}
    return rated()[0].with_columns(**changed)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ({"hg": -1}, {}, "Row 5: hg is -1"),
        ({"ag": 1.5}, {}, "Row 5: ag is 1.5"),
        ({"ag": 5000}, {}, "Row 5: ag is over the limit"),
        ({"hg": None}, {}, "Row 5: only one of hg and ag"),
        ({"away": C("home")}, {}, "Row 5: both sides are the same"),
        ({"date": dt.date(1915, 8, 2)}, {}, "Row 5: its time, 1915-08-02, is far"),
        ({}, {"time": "hg"}, "Time must run on"),
        ({}, {"neutral": "hg"}, "hg must be true or false"),
        ({}, {"prior": ("hg", "ag")}, "prior takes decimal odds"),
        ({}, {"scores": "hg"}, "two columns"),
        ({}, {"scores": None}, "Give `home` and `away`, with either"),
        ({}, {"scores": None, "winner": "edge", "params": None}, "Row 1: edge names neither side"),
        ({}, {"scoring": "goal"}, "Did you mean 'goals'"),
        ({}, {"params": {"form_halflife": 3}}, "Did you mean 'form_half_life'"),
        ({}, {"params": {"form_carry": 3}}, "from 0 to 1"),
        ({}, {"at": "2000-01-01"}, "No result lies before"),
    ],
)
def test_bad_input_is_refused(cells, options, message):
    with pytest.raises(tt.Error, match=message):
        again(fifth(**cells), **options)


def test_a_match_is_never_counted_twice():
    matches, r = rated()
    with pytest.raises(tt.DataError, match="Row 271: this repeats"):
        again(pl.concat([matches, matches[7]]))
    swapped = matches[-1].with_columns(home="away", away="home", date=C("date").cast(pl.Datetime) + dt.timedelta(0.6))
    for repeat in (matches.tail(3), swapped):
        with pytest.raises(tt.DataError, match="Row 1: this match is already counted"):
            r.update(repeat)
    corrected = fifth(hg=9)
    assert_frame_equal(r.update(corrected[4], replace=True).table, again(corrected).table)
    unplayed = again(fifth(hg=None, ag=None))
    assert unplayed.history["home_win"][4] == pytest.approx(r.history["home_win"][4])
    assert_frame_equal(unplayed.update(matches[4]).table, r.table)
    postponed = unplayed.update(matches[4].with_columns(C("date") + dt.timedelta(3)))
    assert len(postponed.history) == len(matches) and postponed.table["matches"].sum() == 2 * len(matches)
    with pytest.warns(tt.PredictionWarning, match="already count the result of 2 rows"):
        r.predict(matches.tail(2))


def test_blank_rows_keep_their_place_and_a_slip_does_little_harm():
    r = again(fifth(home=None))
    assert r.history[4].null_count().sum_horizontal()[0] == r.history.width and "Left out 1 row" in r.notes[0]
    assert "Row 5: its season is out of step" in again(fifth(season=2018)).notes[0]
    slip = tt.rate(fifth(hg=222), **ROLES)
    assert "Row 5: 222-" in slip.notes[0]
    assert (slip.history["home_win"] - rated()[1].history["home_win"]).abs().median() < 0.03


def test_a_winner_may_be_named_or_scored():
    matches, r = rated("winners")
    result = pl.when(C("hg") > C("ag")).then("home").when(C("hg") < C("ag")).then("away").otherwise(pl.lit("Draw"))
    share = (1 + (C("hg") - C("ag")).sign()) / 2
    for options in ({"scores": None, "winner": "result"}, {"scores": ("share", "1 - share")}):
        assert_frame_equal(
            again(matches.with_columns(result=result, share=share), params=r.params, **options).table, r.table
        )


def test_questions_that_have_no_answer():
    matches, r = rated()
    for ask, message in [
        (lambda: r.odds(matches, 2.5), "Say what the line is on"),
        (lambda: r.odds(matches, 2.5, outcome="edge"), "does not depend on the scores"),
        (lambda: r.odds(matches, 2.5, outcome="hg / ag"), "no value at 0-0"),
        (lambda: r.career("Team 1"), "Did you mean"),
        (lambda: r.season(), "Give a table of the fixtures"),
        (lambda: r.season(matches), "have results already"),
        (lambda: r.season(matches.drop("date")), "of another season"),
        (lambda: r.season(matches, points=(0, 1, 3)), "a win, a draw and a loss"),
    ]:
        with pytest.raises(tt.Error, match=message):
            ask()
    assert "Nobody" in r.unseen({"home": ["Nobody"], "away": ["Team 01"]})[0]


def test_pandas_keeps_its_index():
    frame = rated()[0].to_pandas().set_axis(range(1000, 1270))
    r = again(frame[:-20]).update(frame[-20:-5])
    assert list(r.history.index) == list(frame.index[:-5]) and list(r.predict(frame[-5:]).index) == list(
        frame.index[-5:]
    )
    tables = [r.table, r.current, r.career("Team 01"), r.season(frame[-5:], draws=10).places]
    assert all(isinstance(table, pd.DataFrame) for table in tables)


def test_from_a_file_to_a_season_by_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # a report draws every plot; rendering is the cost
    matches = rated()[0].with_columns(C("date").dt.strftime("%d/%m/%Y"))
    for name, rows in {"old": matches[:200], "new": matches[200:230], "left": matches[230:].drop("hg", "ag")}.items():
        rows.write_csv(f"{name}.csv")
    for line in (
        "rate old.csv --time date --home home --away away --scores hg --scores ag --save a.json --history h.csv",
        "update a.json new.csv --save b.json --report b.html --out b.xlsx",
        "predict b.json left.csv --line 2.5 --outcome total",
        "season b.json left.csv --draws 200 --save s.json --report s.html --out s.xlsx",
    ):
        with pytest.raises(SystemExit, match="^0$"):
            main(line.split())
    printed = capsys.readouterr().out
    assert "Playing at home is worth" in printed and "The 40 matches left" in printed
    assert all("is left out" not in (tmp_path / name).read_text() for name in ("b.html", "s.html"))
    r = tt.rate("old.csv", **ROLES | {"season": None}).update("new.csv")
    assert_frame_equal(tt.load("b.json").history, r.history)
    assert_frame_equal(tt.load("s.json").table, r.season("left.csv", draws=200).table)


def last_season():
    """Ratings with 30 matches of the last season to come; that season; and those matches."""
    matches = rated()[0]
    return again(matches[:-30]), matches.filter(season=2018).drop("hg", "ag", "season"), matches[-30:].drop("hg", "ag")


def test_a_list_of_the_whole_season_counts_no_match_twice():
    r, whole, left = last_season()
    moved = whole.with_columns(
        date=pl.when(pl.int_range(pl.len()) % 7 == 3).then(C("date") - pl.duration(days=2)).otherwise("date")
    )
    for fixtures in (whole.drop("date"), moved, left.select("home", "away")):
        table = r.season(fixtures, draws=10).table
        assert (table["played"] + table["left"]).to_list() == [18] * 10
    with pytest.raises(tt.DataError, match="Row 31: this fixture is listed twice"):
        r.season(pl.concat([left, left[-1]]))


def test_a_whole_list_with_no_dates_after_a_finished_season_is_the_next():
    table = again(rated()[0].filter(C("season") < 2018)).season(last_season()[1].drop("date"), draws=10).table
    assert table["played"].to_list() == [0] * 10


def test_a_misspelt_team_is_caught_in_results_and_in_a_season():
    names = {"Team 01": "Beech", "Team 02": "Cedar"}
    matches = rated()[0].with_columns(C("home", "away").replace(names))
    row = matches["home"].arg_unique().filter(matches["home"].unique(maintain_order=True).is_in(["Beech", "Cedar"]))[0]
    name = matches["home"][row]
    with pytest.warns(UserWarning, match=f"'{name}e' .1 row. may be '{name}'"):
        again(matches.with_columns(matches["home"].scatter(row, name + "e")))
    left = matches[-30:].drop("hg", "ag")
    with pytest.raises(tt.DataError, match=f"no team '{name}e'. Did you mean '{name}'"):
        again(matches[:-30]).season(left.with_columns(C("home").replace({name: name + "e"})))


def test_unplayed_matches_written_as_goalless_are_refused():
    matches = rated()[0]
    unplayed = matches[-10:].with_columns(hg=0 * C("hg"), ag=0 * C("ag"))
    with pytest.raises(tt.DataError, match="all 0-0"):
        again(pl.concat([matches[:-10], unplayed]))
    with pytest.raises(tt.DataError, match="Row 1: the latest matches are all 0-0"):
        again(matches[:-10]).update(unplayed)
    assert again(matches[:-10]).update(unplayed[:3]).table["matches"].sum() == 2 * 263
