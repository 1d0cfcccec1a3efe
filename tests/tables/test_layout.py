"""Pivot tables, tall headers and files of several tables."""

import pytest

from truetalent.io.readers import files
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
    ],
    ids=["tabular", "outline", "two levels", "bare subtotals", "years", "margin"],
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


def test_a_large_pivot_is_filled_down(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SCANNED_BYTES", 2000)
    rows = "/".join(f"{'' if i % 300 else f'r{i}'},p{i},1" for i in range(600))
    assert shown(opened(tmp_path, f"a,b,n/{rows}"), "a").split() == ["r0"] * 300 + ["r300"] * 300
