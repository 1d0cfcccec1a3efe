"""Whatever kind of frame goes in, every method works, and answers land on the caller's own rows."""

import datetime as dt

import every_method
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from every_method import GAMES, HELD, LINE, THREES

import truetalent as tt


def labelled(frame):
    """With a shuffled index, as after sorting or sampling."""
    return frame.to_pandas().set_axis(np.random.default_rng(0).permutation(len(frame)))


KINDS = {
    "pandas": (labelled, pd.DataFrame),
    "indexed pandas": (
        lambda frame: frame.to_pandas().convert_dtypes().astype({"position": "category"}).set_index(["player", "date"]),
        pd.DataFrame,
    ),
    "pyarrow": (pl.DataFrame.to_arrow, pa.Table),
    "dict": (lambda frame: frame.to_dict(as_series=False), pl.DataFrame),
    "lazy": (lambda frame: frame.cast({"position": pl.Enum(["G", "F", "C"])}).lazy(), pl.DataFrame),
    "duckdb": (lambda frame: pytest.importorskip("duckdb").from_arrow(frame.to_arrow()), pl.DataFrame),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.mark.parametrize("verb", every_method.VERBS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_of_every_result(kind, verb, folder, monkeypatch):
    every_method.check(verb, *KINDS[kind], folder, monkeypatch)


@pytest.mark.parametrize("verb", every_method.LINES)
def test_every_method_of_a_stat_line(verb, folder, monkeypatch):
    every_method.check(verb, *KINDS["pandas"], folder, monkeypatch)


def projected(data, **options):
    return tt.project(data, **THREES, **HELD, time="date", **options)


@pytest.mark.parametrize("where", [None, "home == 1"])
@pytest.mark.parametrize("verb", ["regress", "fit", "sample", "project"])
def test_answers_for_new_rows_keep_their_index(verb, where):
    frame = labelled(GAMES)
    result, wanted = every_method.VERBS[verb](frame), frame.query(where) if where else frame
    tables = [result.odds(frame, 2.5, where=where), result.scores(frame, where=where)]
    tables += [] if verb == "regress" else [result.predict(frame, where=where)]
    tables += [result.residuals(frame, where=where)] if verb == "fit" else []
    assert all(table.index.equals(wanted.index) for table in tables)


def test_residuals_keep_the_index_of_the_rows_that_were_fitted(tmp_path):
    frame = labelled(GAMES)
    fit = tt.fit(LINE, frame, where="season == 2021", weights="home")
    fit.save(tmp_path / "fit.json")
    for result in (fit, tt.load(tmp_path / "fit.json").with_data(frame)):
        assert result.residuals()["observed"].to_dict() == frame.query("season == 2021 and home")["made"].to_dict()


@pytest.mark.parametrize("entity", ["player", None])
def test_a_regressions_records_take_the_index_of_their_first_rows(entity):
    frame = labelled(GAMES.group_by("player", maintain_order=True).agg(pl.col("made", "tried").sum()))
    table = tt.regress(frame, **THREES | {"entity": entity}, ballast=50).predict(frame, where="made > 9")
    assert table["successes"].sort_index().equals(frame.query("made > 9")["made"].sort_index())


def test_a_history_keeps_its_index_through_blanks_and_updates():
    frame = labelled(GAMES).astype({"tried": float})
    frame.iloc[[1, 4, 6], frame.columns.get_loc("tried")] = np.nan
    first = projected(frame, where="season == 2020")
    later = first.update(frame, where="season == 2021 or player == 'Player 3'", replace=True)
    for history, rows in ((first.history, frame.query("season == 2020")), (later.history, frame)):
        np.testing.assert_array_equal(history["trials"].sort_index(), rows["tried"].sort_index())


def test_an_index_that_is_also_a_column_can_still_be_grouped_by():
    frame = GAMES.to_pandas().set_index("player")
    table = projected(frame).predict(frame)
    assert len(table.groupby("player")) == 12 and list(table.index) == list(frame.index)


@pytest.mark.parametrize("end", [dt.date.max, dt.datetime.max, dt.date.min])
def test_dates_at_the_ends_of_the_calendar(end, tmp_path):
    frame = GAMES.with_columns(date=pl.when(pl.int_range(pl.len()) == 5).then(end).otherwise("date"))
    with pytest.raises(tt.DataError, match=r"Row 6 \(Player 1\): date is in the year (9999|1) or"):
        projected(frame)
    assert len(projected(frame, where="'1900-01-01' < date < '2100-01-01'").history) == len(frame) - 1
    fit = tt.fit("made ~ Normal(a + b*date, s)", frame)
    fit.plot().figure.canvas.draw()
    fit.to_excel(tmp_path / "fit.xlsx")


@pytest.mark.parametrize("option", ["by", "toward"])
def test_dates_beyond_the_calendar(option):
    with pytest.raises(tt.DataError, match="in the year 9999 or later"):
        tt.regress(GAMES.with_columns(pl.col("date").dt.offset_by("9000y")), **THREES, **{option: "date"})
