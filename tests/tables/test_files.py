"""One small table, saved in every way that people save it."""

import gzip
import io
import json
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter
from reading import fetch

import truetalent as tt
from truetalent.io.readers import files
from truetalent.io.readers.source import open_source

ROWS = [("Ronald Acuña", 12, 40), ("Li, Bo", 7, 30), ("Al Müller", 9, 25)]
CSV = 'name,h,ab\nRonald Acuña,12,40\n"Li, Bo",7,30\nAl Müller,9,25\n'
HEAD, BODY = CSV.split("\n", 1)
LINES = "".join(json.dumps(dict(zip(("name", "h", "ab"), row, strict=True))) + "\n" for row in ROWS)
CELLS = "".join(f"<tr><th>{name}</th><td>{h}</td><td>{ab}</td></tr>" for name, h, ab in ROWS)


def read(data, sheet=None):
    rows = fetch(open_source(data, sheet), {"h": "h", "ab": "ab"}, ["name"])
    return rows.frame.rows(), rows


def saved(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def separated(mark):
    return "".join(mark.join(map(str, row)) + "\n" for row in [("name", "h", "ab"), *ROWS])


def workbook(**sheets):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return out.getvalue()


def parquet():
    out = io.BytesIO()
    pl.read_csv(CSV.encode()).write_parquet(out)
    return out.getvalue()


FORMS = {
    "plain": (CSV, ""),
    "crlf": (CSV.replace("\n", "\r\n"), ""),
    "cr": (CSV.replace("\n", "\r"), ""),
    "no last newline": (CSV.strip(), ""),
    "trailing blank lines": (CSV + "\n,,\n\n", ""),
    "bom": (CSV.encode("utf-8-sig"), ""),
    "utf-16": (separated("\t").encode("utf-16"), ""),
    "latin-1": (CSV.encode("cp1252"), "cp1252"),
    "tabs": (separated("\t"), ""),
    "semicolons": (separated(";"), ""),
    "bars": (separated("|"), ""),
    "stated separator": ("sep=;\n" + separated(";"), "above the header"),
    "padded": (CSV.replace(",", ", ").replace(",  ", ", "), ""),
    "trailing separators": (CSV.replace("\n", ",\n"), ""),
    "header spelling": (" Name ,H,A B\n" + BODY, ""),
    "title": ("Batting\n\n" + CSV, "above the header: row 1"),
    "title with commas": ("Batting, all teams, 2023\nSeason:,2023\n\n" + CSV, "rows 1 and 2"),
    "padded title": ("Batting,,\n,,\n" + CSV, "row 1"),
    "comments": ("# made today\n# by a, b and c\n" + CSV, "above the header"),
    "title over semicolons": ("Batting, 2023\n" + separated(";"), "above the header"),
    "over-header": (",Batting,Batting\n" + CSV, "header was read from rows 1 and 2"),
    "blank row": (CSV.replace("40\n", "40\n\n"), "blank: row 3"),
    "repeated header": (CSV.replace("40\n", f"40\n{HEAD}\n"), "header again: row 3"),
    "note row": (CSV.replace("40\n", "40\nPitchers\n"), "not data: row 3"),
    "footer": (CSV + "\nSource: the league, 2024\n", "not data: row 6"),
    "padded footer": (CSV + "* bats left-handed,,\n", "not data: row 5"),
    "wrapped": ("".join('"' + line.replace('"', '""') + '"\n' for line in CSV.splitlines()), "wrapped"),
    "wrapped semicolons": ("".join(f'"{line}"\n' for line in separated(";").splitlines()), "wrapped"),
    "wrapped under a title": (
        "Batting\n" + "".join('"' + line.replace('"', '""') + '"\n' for line in CSV.splitlines()),
        "wrapped",
    ),
    "gzip": (gzip.compress(CSV.encode()), ""),
    "json lines": (LINES, ""),
    "json list": ("[" + LINES.strip().replace("\n", ",\n") + "]", ""),
    "parquet": (parquet(), ""),
    "html": (f"<html><table><tr><th>name<th>h<th>ab</tr>{CELLS}</table></html>", ""),
    "html with spans": (
        "<table><tr><th rowspan=2>name</th><th colspan=2>Batting</th></tr><tr><th>h</th><th>ab</th></tr>"
        f"<tr><td colspan=3>Outfield</td></tr>{CELLS}</table>",
        "not data: row 3",
    ),
    "xlsx": (workbook(Data=[("name", "h", "ab"), *ROWS]), ""),
    "xlsx in a corner": (
        workbook(Data=[("Batting",), (), (None, "name", "h", "ab"), *((None, *row) for row in ROWS)]),
        "above the header",
    ),
    "xlsx after a cover": (workbook(About=[("Read me",)], Data=[("name", "h", "ab"), *ROWS]), "The sheet Data"),
}


@pytest.mark.parametrize(("content", "note"), FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_rows(tmp_path, content, note):
    found, rows = read(saved(tmp_path, content))
    assert found == ROWS
    assert note in " ".join(rows.notes) if note else rows.notes == []


BIG = BODY * 500


@pytest.fixture(autouse=True)
def a_lower_bar_for_large(monkeypatch):
    monkeypatch.setattr(files, "SCANNED_BYTES", 10_000)


@pytest.mark.parametrize(
    ("content", "scanned"),
    [
        (HEAD + "\n" + BIG * 2, True),
        (HEAD + "\n" + BIG * 2 + "\n\n", True),
        ("Batting\n" + HEAD + "\n" + BIG * 2, True),
        (HEAD + "\n" + BIG * 2 + "Source: the league\n", False),
        (HEAD + "\n" + BIG + HEAD + "\n" + BIG, True),
        (HEAD + "\n" + BIG + "\n" + BIG, True),
        (HEAD + "\n" + BIG + BODY.replace("12", "12 ") + BIG[len(BODY) :], True),
        ((HEAD + "\n" + BIG).encode() + BIG.encode("cp1252"), False),
    ],
    ids=["plain", "blank end", "title", "footer", "late header", "late blank", "late padding", "late latin-1"],
)
def test_a_large_file_is_read_as_a_small_one_is(tmp_path, content, scanned):
    path = saved(tmp_path, content)
    assert (open_source(path).lazy is not None) == scanned
    assert [row[1:] for row in read(path)[0]] == [row[1:] for row in ROWS] * 1000
    assert tt.regress(path, entity="ab", successes="h", trials="ab").table["successes"].sum() == 28 * 1000


@pytest.mark.parametrize("padding", ["", BIG], ids=["small", "large"])
@pytest.mark.parametrize(
    ("line", "message"),
    [("Li, Bo,7,30\n", "has 4 cells"), ("Bo,1,200,3,400\n", "has 5 cells"), ('"Bo,7,30\n', "quote")],
)
def test_a_slipped_row_is_refused(tmp_path, padding, line, message):
    path = saved(tmp_path, CSV + padding + line + "Al,1,2\n" * 200)
    row = 5 + padding.count("\n")
    for call in (lambda: read(path), lambda: tt.regress(path, entity="name", successes="h", trials="ab")):
        with pytest.raises(tt.FileError, match=f"Row {row} .*{message}"):
            call()


@pytest.mark.parametrize("padding", ["", "Al,1,2,6\n" * 2000], ids=["small", "large"])
def test_an_inch_mark_swallows_no_rows(tmp_path, padding):
    path = saved(tmp_path, "name,h,ab,height\n" + padding + "Bo,1,2,6'2\"\nCy,1,2,6\nDi,1,2,6'1\"\n" + padding)
    assert len(read(path)[0]) == 3 + 2 * padding.count("\n")


def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path):
    for content in ("Batting\n\n" + CSV, workbook(Data=[(), ("Batting",), ("name", "h", "ab"), *ROWS])):
        assert read(saved(tmp_path, content))[1].rows[1] == 5


def test_sheets(tmp_path):
    path = saved(
        tmp_path, workbook(Old=[("name", "h", "ab"), ("A", 1, 2), ("B", 1, 2)], New=[("name", "h", "ab"), *ROWS])
    )
    assert read(path, "new")[0] == read(path, 2)[0] == ROWS
    assert "For New, give `sheet`" in read(path)[1].notes[0]
    with pytest.raises(tt.FileError, match="Did you mean 'New'"):
        read(path, "Neww")
    with pytest.raises(tt.Error, match="`sheet` chooses among"):
        read(saved(tmp_path, LINES), "New")


def test_a_workbook_keeps_every_digit_and_its_ids(tmp_path):
    values = [1 / 3, 1.25e-13, 123456789012.5]
    path = saved(tmp_path, workbook(Data=[("id", "x"), *zip(("007", "010", "7"), values, strict=True)]))
    frame = fetch(open_source(path), {"x": "x"}, ["id"]).frame
    assert frame["x"].to_list() == pytest.approx(values, rel=1e-15, abs=0)
    assert frame["id"].to_list() == ["007", "010", "7"]


@pytest.mark.parametrize(
    ("name", "encoding", "every"),
    [
        ("Émile Roux", "cp1252", 30),
        ("García", "cp1252", 30),
        ("Martín Pérez", "cp1252", 30),
        ("Räikkönen", "cp1252", 30),
        ("\xa0Al", "cp1252", 30),
        ("Иван Петров", "cp1251", 30),
        ("大谷 翔平", "cp932", 30),
    ],
)
def test_a_code_page_is_found(tmp_path, name, encoding, every):
    rows = "".join(f"{'Ann Smith' if i % every else name},{i % 5},{40 + i}{',2.5' * 20}\n" for i in range(30))
    found, rows = read(saved(tmp_path, f"{HEAD}{',x' * 20}\n{rows}".encode(encoding)))
    assert found[0][0] == name.strip()
    assert encoding in rows.notes[0]


def test_an_encoding_may_be_given(tmp_path):
    path = saved(tmp_path, "name,h,ab\nŁukasz Wójcik,1,9\nAl,5,9\nBo,3,9\n".encode("cp1250"))
    r = tt.regress(path, entity="name", successes="h", trials="ab", encoding="cp1250")
    assert "Łukasz Wójcik" in r.predict(path, encoding="cp1250")["name"]
    fit = tt.fit("h ~ Poisson(m)", path, where="name != 'Łukasz Wójcik'", encoding="cp1250")
    fit.save(tmp_path / "f.json")
    assert fit.params["m"] == tt.load(tmp_path / "f.json").with_data(path).params["m"] == pytest.approx(4)
    for encoding, message in [("utf-8", "not utf-8 text"), ("latin-99", "no encoding"), ("hex", "not hex text")]:
        with pytest.raises(tt.FileError, match=message):
            open_source(path, encoding=encoding)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    assert read("-")[0] == ROWS


@pytest.mark.parametrize("scanned_bytes", [1 << 18, 40])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_pattern_matches_columns_by_name(tmp_path, monkeypatch, suffix, scanned_bytes):
    monkeypatch.setattr(files, "SCANNED_BYTES", scanned_bytes)
    frame = pl.read_csv(CSV.encode())
    for i, part in enumerate([frame, frame.select("ab", "name", "h")]):
        getattr(part, f"write_{suffix}")(tmp_path / f"{i}.{suffix}")
    assert read(tmp_path / f"*.{suffix}")[0] == ROWS * 2


def test_brackets_in_a_name_are_not_a_pattern(tmp_path):
    assert read(saved(tmp_path, CSV + BIG, "table [1].csv"))[0][:3] == ROWS


@pytest.mark.parametrize(
    "over", [",Total,Total,Short,Short", ",Total,,Short,"], ids=["repeated headings", "merged headings"]
)
def test_a_repeated_name_is_chosen_by_its_over_header(tmp_path, over):
    source = open_source(saved(tmp_path, f"{over}\nSquad,Cmp,Att,Cmp,Att\nA,1,2,3,4\nB,5,6,7,8\n"))
    assert fetch(source, {"x": "`short att` + Total_Cmp"}).frame["x"].to_list() == [5, 13]
    with pytest.raises(tt.DataError, match="Choose 'Total Cmp' or 'Short Cmp'"):
        source.find("cmp")


def test_a_repeated_name_with_no_over_header_is_numbered(tmp_path):
    source = open_source(saved(tmp_path, "a,Yds,Yds,Yds 1\n1,2,3,4\n"))
    assert source.names == ["a", "Yds 2", "Yds 3", "Yds 1"]
    with pytest.raises(tt.DataError, match="2 columns are called 'Yds'"):
        source.find("Yds")


@pytest.mark.parametrize(
    ("text", "names", "height"),
    [
        ("team,2019,2020\nA,1,2\nB,3,4\n", ["team", "2019", "2020"], 2),
        ("x\n1\n2\n", ["x"], 2),
        ("name|size, cm\nLi, Bo|51\nAl|48\n", ["name", "size, cm"], 2),
        ("name,h,ab,x\nSource: web,1,2,\n# 2,3,4,\n", ["name", "h", "ab", "x"], 2),
        ("→,±,×\n†,½,€\n", ["→", "±", "×"], 1),
        ('"name"\n"Li, Bo"\n"Ng, Al"\n', ["name"], 2),
        ("player,result\nAl,made\nBo,missed\n", ["player", "result"], 2),
        (",h,ab\n0,1,2\n1,3,4\n", ["column 1", "h", "ab"], 2),
        ("#,name,h\n1,Al,2\n2,Bo,3\n", ["#", "name", "h"], 2),
        ("name,h,ab\nAl,,\nBo,1,2\nCy,,\n", ["name", "h", "ab"], 3),
        ("name,h,ab\nAl,abc,def\nBo,1,2\nCy,3,4\n", ["name", "h", "ab"], 3),
        ("name,h,ab,note,flag\nAl,1,2\nBo,1,2,hurt\nCy,3,4\n", ["name", "h", "ab", "note", "flag"], 3),
        ("name,tags\nAl,a;b;c\nBo,d;e;f\n", ["name", "tags"], 2),
        ("name;x;y\nAl;1,5;2,5\nBo;3,5;4,5\n", ["name", "x", "y"], 2),
        ("title,h,ab\nRocky: II,1,2\nAlien: 3,3,\n", ["title", "h", "ab"], 2),
        ('name,h\n"Al\nSmith",1\nBo,2\n', ["name", "h"], 2),
        ("Season:,2023\nname,h\nAl,1\nBo,2\n", ["name", "h"], 2),
        ("Exported,2024-01-01\n\nname,h\nAl,1\nBo,2\n", ["name", "h"], 2),
        ("Report\nteam,2019,2020\nA,1,2\nB,3,4\n", ["team", "2019", "2020"], 2),
    ],
)
def test_where_the_header_is(tmp_path, text, names, height):
    source = open_source(saved(tmp_path, text))
    assert (source.names, len(source.table.rows)) == (names, height)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("name,h,ab\n", "no rows"),
        (b"PK\x03\x04 not a workbook", "cannot be read as a workbook"),
        (b"PAR1 not parquet", "could not be read"),
        (b"\x1f\x8b not gzip", "damaged gzip"),
        (bytes(range(256)) * 4, "not text"),
        ("<html><p>Rate limited</p></html>", "no table"),
        (LINES + "{oops\n", "Line 4 .* not valid JSON"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "nests too deeply"),
        ("," * 30_000 + "a\n", "limit is 20,000"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_gets_one_message(tmp_path, content, message):
    with pytest.raises(tt.Error, match=message):
        read(saved(tmp_path, content))


def test_a_bad_path_gets_one_message(tmp_path):
    saved(tmp_path, CSV)
    for path, message in [(tmp_path / "tabel.csv", "Did you mean"), (tmp_path, "is a folder"), (CSV, "not a path")]:
        with pytest.raises(tt.FileError, match=message):
            read(path)


def test_a_stray_cell_in_a_far_corner_is_refused_at_once(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "name")
        sheet.write("XFD20000", 1)
    with pytest.raises(tt.FileError, match="stray cell"):
        read(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'<c r="C4"', b'<c r="ZZZZZZZZ1"', "stray cell"),
        (b'<c r="C4"', b'<c s="0" r="xfd1048576"', "stray cell"),
        (b'<row r="4" spans="1:3"><c r="A4"', b'<row r="1000000000"><c', "stray cell"),
        (b'uniqueCount="6"', b'uniqueCount="4000000000"', "claims to hold"),
    ],
)
def test_a_workbook_that_misstates_its_size_is_refused(tmp_path, old, new, message):
    good = zipfile.ZipFile(io.BytesIO(workbook(one=[("name", "h", "ab"), *ROWS])))
    with zipfile.ZipFile(path := tmp_path / "t.xlsx", "w") as edited:
        for part in good.namelist():
            edited.writestr(part, good.read(part).replace(old, new))
    with pytest.raises(tt.FileError, match=message):
        read(path)


def test_large_json_lines_keep_late_fractions(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SCANNED_JSON_BYTES", 0)
    path = saved(tmp_path, LINES * 500 + '{"name": "Cy", "h": 2.5, "ab": 9}\n', "t [1].jsonl")
    assert open_source(path).lazy is not None
    assert read(path)[0] == [*ROWS * 500, ("Cy", 2.5, 9)]


@pytest.mark.parametrize("padding", [0, 1000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("head", "row", "options", "outcome"),
    [
        ("name,Tm,h,ab,^a$", "Al,TOT,3,9,1", {}, 3),
        ("name,Tm,h,ab,*", "Al,BOS,3,9,1", {"toward": ["*"]}, 3),
        ("name,Tm,h,ab,x", 'Al "Buck" Li",BOS,3,9,1', {"toward": ["Tm"]}, 3),
        ("name,Tm,h,ab,x", "0000-01-01,BOS,3,9,1", {}, 3),
        ("name,Tm,h,ab,x", "Al\0,BOS,3,9,1", {}, 3),
        ("name,Tm,h,ab,x", "Al,BOS,0.3,inf,1", {"successes": None, "rate": "h"}, "ab is inf"),
    ],
)
def test_what_fuzzing_found(tmp_path, padding, head, row, options, outcome):
    rest = "".join(f"2018-01-{10 + i % 9},{'BOS' if i % 2 else 'NYY'},0,9,{i % 3}\n" for i in range(9 + padding))
    path = saved(tmp_path, f"{head}\n{row}\n{rest}")
    options = {"entity": "name", "successes": "h", "trials": "ab", "method": "tango"} | options
    if isinstance(outcome, str):
        with pytest.raises(tt.DataError, match=outcome):
            tt.regress(path, **options)
    else:
        assert sum(row["successes"] for row in tt.regress(path, **options).table.to_dicts()) == outcome


def test_a_date_that_cannot_be_printed_harms_nothing_until_it_is_used():
    table = pl.read_csv(CSV.encode()).with_columns(
        until=pl.Series([2**31 - 1, 0, 1]).cast(pl.Date), seen=pl.Series([-(2**62), 0, 1]).cast(pl.Datetime("ms"))
    )
    assert len(tt.regress(table, entity="name", successes="h", trials="ab", method="tango").table) == 3
    for column, year in (("until", "9999 or later"), ("seen", "1 or earlier")):
        with pytest.raises(tt.DataError, match=year):
            tt.project(table, entity="name", successes="h", trials="ab", time=column)


def test_a_header_that_holds_a_whole_file_is_cut_short_in_messages(tmp_path):
    with pytest.raises(tt.DataError, match="no column") as refusal:
        read(saved(tmp_path, CSV.replace("ab", "x" * 70_000)))
    assert len(str(refusal.value)) < 300
