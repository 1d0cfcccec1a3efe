"""Pivot tables, tall headers and files of several tables."""

from contextlib import suppress

import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import fetch

import truetalent as tt
from truetalent.io.readers import files
from truetalent.io.readers.grid import read_grid
from truetalent.io.readers.source import open_source


def opened(folder, text, sheet=None):
    (folder / "t.csv").write_text(text.replace("/", "\n") + "\n", encoding="utf-8")
    return open_source(folder / "t.csv", sheet)


def shown(source, name):
    return " ".join(cell or "_" for cell in source.table.column(name))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b,n/E,Al,1/,Bo,2/E-all,,3/W,Cy,4/,Di,5/W-all,,9/,,12", {"a": "E E E-all W W W-all _"}),
        ("a,b,n/E,,3/,Al,1/,Bo,2/W,,9/,Cy,4/,Di,5", {"a": "E E E W W W", "b": "_ Al Bo _ Cy Di"}),
        (
            "a,b,c,n/E,x,p,1/,,q,2/,y,p,3/,,q,4/W,x,p,5/,,q,6/W-all,,,11",
            {"a": "E E E E W W W-all", "b": "x x y y x x _"},
        ),
        ("a,b,n/E,Al,1/,Bo,2/,,3/W,Cy,4/,Di,5/,,9", {"a": "E E _ W W _", "b": "Al Bo _ Cy Di _"}),
        ("a,b,n/2023,Al,1/,Bo,2/2024,Al,4/,Bo,5", {"a": "2023 2023 2024 2024"}),
        (",a,b,n/,E,Al,1/,,Bo,2/,W,Al,4/,,Bo,5", {"a": "E E W W"}),
        ("a,b,n/C,x,1/E,x,2/,y,3/N,y,4/S,x,5/,z,6/W,y,7", {"a": "C E E N S S W"}),
    ],
    ids=["tabular", "outline", "two levels", "bare subtotals", "years", "margin", "sorted, with few blanks"],
)
def test_a_label_shown_once_is_filled_down(tmp_path, text, expected):
    source = opened(tmp_path, text)
    assert {name: shown(source, name) for name in expected} == expected
    assert "A blank in a was read as the label above it." in source.notes


@pytest.mark.parametrize(
    "cells",
    ["Al _ Cy", "Al _ Cy Di _ Ed Flo", "E _ _ W _ E _", "_ _ Total _ _", "1.5 _ _ 2.5 _", "7 _ 3 _ 9 _", "7 _ _"],
)
def test_missing_cells_stay_missing(tmp_path, cells):
    rows = "/".join(f"{cell.strip('_')},p{i},{i}" for i, cell in enumerate(cells.split()))
    assert shown(opened(tmp_path, f"a,b,n/{rows}"), "a") == cells


@pytest.mark.parametrize(
    "head", ["who,won,lost,paid/1,2,3,4", "who,won,lost,paid/(1),(2),(3),(4)", ",won,lost,paid/,'000,'000,$m"]
)
def test_column_numbers_and_units_are_part_of_the_header(tmp_path, head):
    source = opened(tmp_path, f"{head}/Al,5,6,7/Bo,8,9,3/Cy,4,4,1")
    assert shown(source, source.column("won")) == "5 8 4"


def test_a_large_pivot_is_filled_down(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SCANNED_BYTES", 2000)
    rows = "/".join(f"{'' if i % 300 else f'r{i}'},p{i},1" for i in range(600))
    assert shown(opened(tmp_path, f"a,b,n/{rows}"), "a").split() == ["r0"] * 300 + ["r300"] * 300


def test_a_label_merged_down_belongs_to_each_row(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        book.add_worksheet("About").merge_range("C2:C6", "Read me")
        sheet = book.add_worksheet("Data")
        for i, row in enumerate([("who", "team", "n", "sum"), *((who, who * 2, 1, 1) for who in "abcde")]):
            sheet.write_row(i, 1, row[:1] + ((None, 1) if i in (2, 3) else row[1:]))
        sheet.merge_range("C3:C4", "BOS")
        sheet.merge_range("E3:E4", 2)
    source = open_source(path)
    assert (shown(source, "team"), shown(source, "sum")) == ("aa BOS BOS dd ee", "1 2 _ 1 1")


@pytest.mark.parametrize(
    ("head", "spellings"),
    [
        ("who,Home,,Away,/,First,,First,/,now,then,now,then", {"Home": 1, "Away then": 4, "Away First now": 3}),
        (",2023,2023,2024,2024/,Shots,Shots,Shots,Shots/who,made,tried,made,tried", {"2024 made": 3}),
        (",Regular,,,/,Home,,Away,/who,W,L,W,L", {"Home L": 2, "Regular Away W": 3}),
        ("who,Goals,,Shots,/,2020,2024,2020,2024", {"Goals 2024": 2, "Shots 2020": 3}),
        (",Goals,,Shots,/who,2023,2024,2023,2024", {"Goals 2024": 2, "Shots 2023": 3}),
        (",y,y,n,n/,sum,mean,sum,mean/who,,,,", {"n sum": 3}),
        ("who,Batting,,,Games/,H,AB,HR,", {"H": 1, "HR": 3, "Games": 4}),
        ("who,Height,Time,Mass,Age/,m,s,kg,", {"Height": 1, "Mass": 3, "Time s": 2}),
    ],
    ids=["below", "above", "merged", "years below", "years level", "pandas", "mixed", "units"],
)
def test_a_header_of_several_rows(tmp_path, head, spellings):
    source = opened(tmp_path, f"{head}/Al,1,2,3,4/Bo,5,6,7,8/Cy,9,9,9,9")
    assert shown(source, "who") == "Al Bo Cy"
    assert {name: int(source.table.column(source.column(name))[0]) for name in spellings} == spellings
    assert source.find("s") is None


FIRST, SECOND = "who,y,n/Al,1,5/Bo,2,6", "who,y,tries/Cy,3,7/Di,4,8/Ed,5,9"


@pytest.mark.parametrize(
    "text",
    [
        f"{FIRST}//{SECOND}",
        f"{FIRST}/{SECOND}",
        f"# Start: 1/# Old/{FIRST}//# New/# Start: 2/{SECOND}",
        f"Old,,/{FIRST}/,,/New,,/{SECOND}",
        f"{FIRST}/Source: us//New/who,a,b,c,d/Cy,1,2,3,4/Di,1,2,3,4/Ed,1,2,3,4",
        f"{FIRST}//who,z/Cy,1/Di,2/Ed,3",
        f"{FIRST}//who,2023,2024/Cy,1,1/Di,2,2/Ed,3,3",
        f"{FIRST}//,Total,Total/{SECOND}",
        f"{FIRST}//# Empty/a,b,c,d//# New/{SECOND}",
        "who,y/Al,1/Bo,2//who,a,b,c/Cy,1,2,3/Di,1,2,3/Ed,1,2,3",
    ],
)
def test_stacked_tables(tmp_path, text):
    first = opened(tmp_path, text)
    assert shown(first, "who") == "Al Bo"
    assert "sheet=2" in first.notes[0]
    assert shown(opened(tmp_path, text, 1), "who") == "Al Bo"
    second = opened(tmp_path, text, "New" if "New" in text else "2")
    assert shown(second, "who") == "Cy Di Ed"
    assert text.split("/")[second.table.rows[0] - 1].startswith("Cy")
    with pytest.raises(tt.FileError, match="There is no table 3"):
        opened(tmp_path, text, 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{FIRST}//who,y,n/Cy,3,7", "Al Bo Cy"),
        (f"East/{FIRST}//West/who,y,n/Cy,3,7", "Al Bo Cy"),
        (f"All/{FIRST}//Home/who,y,n/Bo,1,3", "Al Bo"),
        (f"{FIRST}/Al,1,1//Page 2/who,y,n/Bo,1,3", "Al Bo Al Bo"),
        (f"{FIRST}/bench,y,n/Cy,3,7", "Al Bo Cy"),
        (f"{FIRST}//Cy,Not Available,Suppressed/Di,3,7", "Al Bo Cy Di"),
        (f"{FIRST}//Cy,hurt,hurt/Di,3,7", "Al Bo Cy Di"),
        (f"{FIRST}//Glossary/Term,Meaning/y,Goals", "Al Bo"),
        (f"Report,Batting/Season,2023/Least,50//{SECOND}", "Cy Di Ed"),
    ],
    ids=["page", "conference", "the same people", "log", "bench", "withheld", "slip", "glossary", "settings"],
)
def test_where_a_table_ends(tmp_path, text, expected):
    assert shown(opened(tmp_path, text), "who") == expected


def test_a_later_table_may_have_one_row(tmp_path):
    text = f"{FIRST}//who,z/Flo,1//{SECOND}"
    assert [shown(opened(tmp_path, text, sheet), "who") for sheet in (2, 3)] == ["Flo", "Cy Di Ed"]


def test_stacked_tables_on_a_sheet(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet("Data")
        for i, line in enumerate(f"{FIRST}//New/{SECOND}".split("/")):
            sheet.write_row(i, 0, line.split(","))
    assert "sheet='Data:2'" in open_source(path).notes[0]
    assert [shown(open_source(path, sheet), "who") for sheet in ("Data:2", "data:new", 2)] == ["Cy Di Ed"] * 3


def test_a_missing_column_may_be_in_another_table(tmp_path):
    with pytest.raises(tt.DataError, match="no column 'tries'.*row 5.*sheet=2"):
        fetch(opened(tmp_path, f"{FIRST}//{SECOND}"), {"x": "tries"})


def test_a_large_file_of_two_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SCANNED_BYTES", 2000)
    source = opened(tmp_path, f"{FIRST}{'/Al,1,2' * 600}//{SECOND}{'/Ed,1,2' * 600}")
    assert tt.regress(source, entity="who", successes="y", trials="n").table["trials"].sum() == 1211


CELL = st.sampled_from(["", "", "a", "b", "Al", "1", "2.5", "2023", "2024", "n/a", "# note", "Source: us", " "])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.lists(CELL, max_size=4), max_size=12), st.sampled_from([None, 1, 2]))
def test_any_grid_is_read_or_refused(grid, which):
    with suppress(tt.FileError):
        table = read_grid(grid, "grid", which)
        assert len(set(table.names)) == len(table.names)
        assert [cell or "" for cell in table.column(table.names[-1])] == [
            "".join(grid[row - 1][len(table.names) - 1 :][:1]) for row in table.rows
        ]
