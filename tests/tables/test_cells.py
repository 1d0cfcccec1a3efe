import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import fetch

import truetalent as tt
from truetalent.io.cells.dates import as_dates, day_number
from truetalent.io.cells.labels import match_labels, spelt_as
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import open_source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.sums import read_sums


def numbers(cells, name="x"):
    return fetch(open_source({name: cells}), {"x": name}, every_row=True).frame["x"].to_list()


def from_file(folder, text):
    (folder / "t.csv").write_text(text, encoding="utf-8")
    return open_source(folder / "t.csv")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([".794", "163.0", "+3", "1e3", " 5 "], [0.794, 163, 3, 1000, 5]),
        (["18.7 %", "5%", "100.0%"], [0.187, 0.05, 1]),
        (["4,295", "812", "1,234,567.5"], [4295, 812, 1234567.5]),
        (["0,794", "1,234", "1.234,5"], [0.794, 1.234, 1234.5]),
        (["18,7 %", "5 %"], [0.187, 0.05]),
        (["1 234", "1\xa0234", "1'234", "1,23,456"], [1234, 1234, 1234, 123456]),
        (["$1,200", "-$5", "(30)", "−2", "7 €", "0.5-"], [1200, -5, -30, -2, 7, -0.5]),
        (["1", "NA", "n/a", "-", "", "#DIV/0!", "NaN", "Did Not Play", None], [1, *[None] * 8]),
        (["2018-01", "Feb 2018"], [17532, 17563]),
        (["TRUE", "false", "Yes", "no"], [1, 0, 1, 0]),
        (["34:30", "12", "0:45"], [34.5, 12, 0.75]),
        (["1:05:00", "58:30", "-0:30"], [65, 58.5, -0.5]),
        (["34:30:00", "12:45", "1:05:00"], [34.5, 12.75, 65]),
        (["37:30:00", "8:15:00"], [2250, 495]),
        (["34.000000:12", "1:01.5", "PT34M30.00S", "0 days 00:20:00"], [34.2, 1.025, 34.5, 20]),
        ([dt.time(0, 20, 30), dt.time(1, 5)], [20.5, 65]),
        ([dt.datetime(1899, 12, 31, 0, 20, 30), dt.datetime(1900, 1, 1, 1)], [20.5, 1500]),
        (["45*", "1,200†", "7[a]", "12.5 (Unreliable)"], [45, 1200, 7, 12.5]),
        (
            ["12", "Too Few to Report", "PrivacySuppressed", "<11", "*", "..", "(D)", "[c]", "x", "DNB"],
            [12, *[None] * 9],
        ),
        ([20232024, 19992000], [2023, 1999]),
        ([20232024, 20232025], [20232024, 20232025]),
        (["1999-00", "2023-24", "2023/2024"], [1999, 2023, 2023]),
        ([1, 2.5, None, float("nan"), "3"], [1, 2.5, None, None, 3]),
        ([True, False, None], [1, 0, None]),
        ([np.int8(3), np.float32(0.5), 2], [3, 0.5, 2]),
        (np.array([100, 127], np.int8), [100, 127]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (range(2), [0, 1]),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (pd.Series(["1", "2"], dtype="category"), [1, 2]),
    ],
)
def test_numbers(cells, expected):
    assert numbers(cells) == expected


@pytest.mark.parametrize("bad", ["about 3", "1,23.4", "1.2.3", "12kg", "inf", "1_000", "1:75:10", "<0.1", "65+"])
def test_a_cell_that_is_no_number_is_refused_by_row(bad):
    with pytest.raises(tt.DataError, match="Row 3: x is"):
        numbers(["1.5", "2.5", bad])


def test_a_bad_cell_that_the_filter_leaves_out_does_no_harm():
    source = open_source({"ok": [1, 0], "x": ["1", "abc"]})
    assert fetch(source, {"x": "x"}, where="ok == 1 and x > 0").frame["x"].to_list() == [1]
    with pytest.raises(tt.DataError, match="Row 2"):
        fetch(source, {}, where="x > 0")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;y\n1.234;0,5\n2.345;1,25\n", [1234, 2345]),
        ("x;y\n1,234;0,5\n2,345;1,25\n", [1.234, 2.345]),
        ("x;y\n1.234;0.5\n2.345;1.25\n", [1.234, 2.345]),
        ("x;y\n1.234;1\n812;2\n", [1234, 812]),
        ('x,y\n"1,234",1\n"2,345",2\n', [1234, 2345]),
        ("x,y\n1.234,1\n812,2\n", [1.234, 812]),
    ],
)
def test_other_cells_settle_what_a_mark_means(tmp_path, text, expected):
    assert fetch(from_file(tmp_path, text), {"x": "x"}).frame["x"].to_list() == expected


@pytest.mark.parametrize("mark", ",.")
def test_an_unsettled_mark_is_refused(tmp_path, mark):
    with pytest.raises(tt.DataError, match=r"could be 1\.234 or 1234"):
        fetch(from_file(tmp_path, f"x;y\n1{mark}234;1\n2{mark}345;2\n"), {"x": "x"})


def test_hours_that_may_be_minutes_are_refused():
    with pytest.raises(tt.DataError, match="34 hours and 12 minutes, or 34 minutes and 12 seconds"):
        numbers(["34:12:00", "8:47:00"])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"Overs": [10, 0.3, 7.3]}, [10, 0.5, 7.5]),
        ({"O": ["4", "0.3", "-"], "Wkts": [1, 2, 3]}, [4, 0.5, None]),
        ({"O": [4, 0.3]}, [4, 0.3]),
        ({"Overs": [2.5, 3.5]}, [2.5, 3.5]),
        ({"Overs": [2.3, 3.75]}, [2.3, 3.75]),
        ({"season": [202324, 199900]}, [2023, 1999]),
        ({"month": [201112]}, [201112]),
    ],
)
def test_what_a_name_says_of_its_numbers(table, expected):
    assert fetch(open_source(table), {"x": next(iter(table))}, every_row=True).frame["x"].to_list() == expected


@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize(
    "where", ["s == 2023", "s == 20232024", "s == '20232024'", "20230000 < s", "floor(s/10000) == 2023"]
)
def test_a_filter_may_give_a_season_either_way(frame, where):
    source = open_source(frame({"s": [20222023, 20232024]}))
    assert fetch(source, {"year": "s"}, ["s"], where=where).frame.rows() == [(20232024, 2023)]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [("IP", [6.1, 6.5], 6.1), ("x", ["1,234", "0,5"], 1.234), ("x", ["01/02/1970", "13/02/1970"], 31)],
)
def test_rows_that_an_engine_could_leave_out_still_settle_a_column(name, cells, expected):
    source = open_source(pl.LazyFrame({name: cells, "g": [1, 2]}))
    assert fetch(source, {"x": name}, where="g == 1").frame["x"].to_list() == [expected]


def test_a_late_point_in_a_large_file_of_semicolons(tmp_path):
    source = from_file(tmp_path, "who;n\n" + "Al;812\n" * 50_000 + "Bo;1.234\n")
    assert source.lazy is not None
    assert tt.regress(source, entity="who", count="1", exposure="n").table["exposure"].min() == 1234


def test_a_time_may_be_given_as_the_seasons_are_written():
    rows = [
        {"e": e, "s": year * 10001 + 1, "y": y, "n": 50} for year in range(2019, 2023) for y, e in enumerate("abcd")
    ]
    counted = {"entity": "e", "time": "s", "successes": "y", "trials": "n"}
    assert tt.project(rows, **counted, half_life=2, ballast=100, at=20242025).at == 2024
    packed, plain = (tt.backtest(rows, **counted, methods=["raw"], since=since) for since in (20222023, 2022))
    assert packed.table.equals(plain.table)


def test_a_letter_among_codes_is_not_a_withheld_number():
    assert open_source({"result": ["1", "X", "2"]}).is_text("result")


@pytest.mark.parametrize("form", ["mm:ss", "[h]:mm:ss", "[mm]:ss", "h:mm:ss.0"])
def test_a_workbooks_times_are_minutes(tmp_path, form):
    minutes = [0, 20.5, 65.025, 1500.5, 60.5 * 1440]
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["clock", "born"])
        sheet.write_column(1, 0, [value / 1440 for value in minutes], book.add_format({"num_format": form}))
        sheet.write_column(1, 1, [dt.date(1903, 1, 2)] * 5, book.add_format({"num_format": "yyyy-mm-dd"}))
    frame = fetch(open_source(path), {"x": "clock", "born": "born"}).frame
    assert frame["x"].to_list() == pytest.approx(minutes)
    assert frame["born"][0] == day_number("1903-01-02")


@pytest.mark.parametrize(
    "years", [(1967, 1968, 1969, 1970), (1999, 2000), (1936, 1939, 1941), (1945, 1999, 2025), (1955,), (2030,)], ids=str
)
def test_two_digit_years_stay_in_one_run(years):
    assert numbers([f"25/01/{year % 100:02}" for year in years]) == [day_number(f"{year}-01-25") for year in years]


def test_a_century_of_two_digit_years_is_refused():
    with pytest.raises(tt.DataError, match="could be 1900 or 2000"):
        numbers([f"25/01/{year:02}" for year in range(100)])


@pytest.mark.parametrize(
    "cells",
    [
        ["2018-01-11", "2018-02-25"],
        ["2018/1/11", "2018/2/25"],
        ["1/11/2018", "2/25/2018"],
        ["11/01/2018", "25/02/2018"],
        ["1/11/18", "2/25/18"],
        ["11.01.2018", "25.02.2018"],
        ["Jan 11, 2018", "February 25th, 2018"],
        ["Thu, Jan 11, 2018", "Sun Feb 25 2018"],
        ["11 Jan 2018", "25-Feb-18"],
        ["2018-01-11 00:00:00", "2018-02-25T00:00:00Z"],
        ["1/11/2018 12:00:00 AM", "2/25/2018 0:00"],
        [20180111, 20180225],
        [43111, 43156],
        [dt.date(2018, 1, 11), dt.datetime(2018, 2, 25)],
        np.array(["2018-01-11", "2018-02-25"], "datetime64[s]"),
        pd.Series(pd.to_datetime(["2018-01-11", "2018-02-25"])).dt.tz_localize("Asia/Tokyo"),
    ],
    ids=str,
)
def test_dates(cells):
    assert numbers(cells, "date") == [17542, 17587]


def test_times_of_day():
    assert numbers(["2018-01-11T18:00:00-05:00", "2018-01-11 6:00 PM", "2018-01-11 12:00 pm"]) == [17542.75] * 2 + [
        17542.5
    ]
    assert as_dates([17542.75])[0] == dt.datetime(2018, 1, 11, 18)


def test_day_against_month_is_never_guessed():
    with pytest.raises(tt.DataError, match="'01/02/2024' in x could have the day first.*year-month-day"):
        numbers(["01/02/2024", "03/04/2024"])
    with pytest.raises(tt.DataError):
        numbers(["13/02/2024", "02/13/2024"])
    with pytest.raises(tt.DataError, match="Row 2.*cannot be read as a date"):
        numbers(["2024-02-01", "2024-02-30"])
    assert numbers(["01.02.2024"]) == [day_number("2024-02-01")]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5))
def test_formatted_numbers_come_back(cents):
    english = [f"{cent / 100:,.2f}" for cent in cents]
    german = [cell.translate(str.maketrans(",.", ".,")) for cell in english]
    assert numbers(english) == numbers(german) == [cent / 100 for cent in cents]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "7", "12"], ["007", "7", "12"]),
        (["7", "8.0", "NA"], [7, 8, None]),
        (["NA", "EU", " EU "], ["NA", "EU", "EU"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1e3", "2e3"], ["1e3", "2e3"]),
        (
            ["12345678901234567890123", "12345678901234567890124"],
            ["12345678901234567890123", "12345678901234567890124"],
        ),
        (["2018-01-11"], [dt.date(2018, 1, 11)]),
        (["2023-24"], ["2023-24"]),
        (["Al\xa0Li", "Jokic\u0301"], ["Al Li", "Jokić"]),
    ],
)
def test_labels_from_a_file(tmp_path, cells, expected):
    source = from_file(tmp_path, "who,x\n" + "".join(f"{cell},1\n" for cell in cells))
    assert fetch(source, {}, ["who"], every_row=True).frame["who"].to_list() == expected


def test_labels_match_across_types():
    assert match_labels([7.0, 8.0, None], ["007", "7"]).tolist() == [1, -1, -1]
    assert match_labels(["7.0", "007", "2"], [2, 7]).tolist() == [1, -1, 0]
    assert match_labels(["1.0", "1"], ["1", "1.0"]).tolist() == [1, 0]
    assert match_labels(["2018-01-11"], [dt.date(2018, 1, 11)]).tolist() == [0]
    assert match_labels(["a"], []).tolist() == [-1]
    assert spelt_as(pl.Series([7.0, 9.0]), [7, 8]).to_list() == [7, 9]
    assert spelt_as(pl.Series(["7", "009"]), [7, 8]).to_list() == ["7", "009"]


def test_pandas_index_levels_and_odd_columns():
    columns = pd.MultiIndex.from_tuples([("Total", "Att"), ("Short", "Att"), ("Unnamed: 2_level_0", "junk")])
    frame = pd.DataFrame([[1, 2, object()]], pd.Index(["Al"], name="who"), columns)
    assert fetch(open_source(frame), {"x": "Short Att"}, ["who"]).frame.rows() == [("Al", 2)]


@pytest.mark.parametrize(("kind", "cls"), [("polars", pl.DataFrame), ("pandas", pd.DataFrame), ("pyarrow", pa.Table)])
def test_tables_go_back_as_they_came(kind, cls):
    frame = as_kind(pl.DataFrame({"who": ["007", None], "x": [1.5, None]}), kind)
    assert isinstance(frame, cls)
    assert open_source(frame).frame_kind == kind
    assert fetch(open_source(frame), {"x": "x"}, ["who"], every_row=True).frame.rows() == [("007", 1.5), (None, None)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "not a table"),
        (np.ones((2, 2)), "not a table"),
        ({}, "no columns"),
        ({"x": 3}, "not a column"),
        ({"x": [1], "y": [1, 2]}, "same length"),
        ({"x": np.ones((2, 2))}, "dimensions"),
        ({"x": [[1], [2]]}, "holds List"),
        ({"x": []}, "no rows"),
    ],
)
def test_what_is_not_a_table(data, message):
    with pytest.raises(tt.DataError, match=message):
        fetch(open_source(data), {"x": "x"})


def test_a_late_cell_that_is_filtered_out_still_settles_its_column(tmp_path):
    table = pl.DataFrame({"who": ["a", "b"] * 600, "year": [1] * 1199 + [2], "x": ["1.250"] * 1199 + ["1.250,5"]})
    table.write_csv(tmp_path / "t.csv")
    request = Request(counted=Counted(value="x", weight="1"), entity=["who"], where="year == 1")
    for data in (table, table.lazy(), pl.scan_csv(tmp_path / "t.csv", infer_schema=False)):
        assert read(open_source(data), request).y.mean() == 1250
        assert read_sums(open_source(data), request).y.mean() == 1250


@pytest.mark.parametrize(("cell", "expected"), [("1.030", 1030), ("1.031", 1.031), ("1.03", 1.03)])
def test_points_that_mark_thousands_in_a_file_of_commas(tmp_path, cell, expected):
    (tmp_path / "t.csv").write_text(f"who,x\na,{cell}\nb,812\nc,47\nd,999\n")
    assert fetch(open_source(tmp_path / "t.csv"), {"x": "x"}).frame["x"][0] == expected
