import csv

import polars as pl
import pytest
from reading import fetch

import truetalent as tt
from truetalent.io.readers.source import open_source
from truetalent.io.writing import atomically, write_table

NAMES = ["=1+1", "@cmd", "+x", "-2+3", "-5", "Jokić", "007"]
FRAME = pl.DataFrame({"who": NAMES, "=x": -1.5})


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_what_is_written_reads_back(tmp_path, suffix):
    write_table(FRAME, path := tmp_path / f"out{suffix}")
    assert fetch(open_source(path), {"=x": "=x"}, ["who"]).frame.equals(FRAME)
    assert list(tmp_path.iterdir()) == [path]


def test_a_spreadsheet_runs_nothing(tmp_path):
    write_table(FRAME, path := tmp_path / "out.csv")
    header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    assert header == ["who", "'=x"]
    assert rows == [[name, "-1.5"] for name in ("'=1+1", "'@cmd", "'+x", "'-2+3", "-5", "Jokić", "007")]


def test_an_input_is_never_replaced(tmp_path):
    (path := tmp_path / "in.csv").write_text("a\n1\n")
    (tmp_path / "link.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    open_source(tmp_path / "i*.csv")
    for name in ("in.csv", "link.csv", "hard.csv", f"../{tmp_path.name}/in.csv"):
        with pytest.raises(tt.FileError, match="is an input"):
            write_table(FRAME, tmp_path / name)
    assert path.read_text() == "a\n1\n"


def test_inputs_of_an_earlier_process_are_safe_too(tmp_path):
    (path := tmp_path / "in.csv").write_text("a\n1\n")
    for named in (str(path), str(tmp_path / "*.csv")):
        with pytest.raises(tt.FileError, match="is an input"):
            write_table(FRAME, path, [named, None])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomically(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "message"), [("no/out.csv", "no folder"), ("out.doc", "End its name"), ("a\0.csv", "Cannot")]
)
def test_a_bad_place(tmp_path, name, message):
    with pytest.raises(tt.FileError, match=message):
        write_table(FRAME, tmp_path / name)
