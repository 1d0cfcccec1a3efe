"""The worker's side, with no server: which field a mistake is laid to, and what repeats an answer."""

import io
import re
import shlex

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import truetalent as tt
from app.tables import seasons
from truetalent.app.curves import ATTEMPTS, Shape, as_tried, attempts
from truetalent.app.parts import perform
from truetalent.app.profiles import profile_of
from truetalent.app.tasks import Answer, Failure, Task
from truetalent.app.uploads import Upload
from truetalent.app.words import plain, with_plain_method
from truetalent.cli import main
from truetalent.io.readers.files import SCANNED_BYTES, open_bytes
from truetalent.io.readers.source import Source, open_source
from truetalent.notes import Note

FILE = Upload("id", "seasons.csv", seasons())
COUNTED = {"entity": "player", "kind": "trials", "top": "made", "bottom": "tried", "time": "year", "x": "age"}
RECORD = {"top": "100", "bottom": "162", "mean": "0.5", "ballast": "74"}


def done(page, part="answer", upload=FILE, **values):
    usual, upload = (RECORD, None) if page == "record" else (COUNTED, upload)
    return perform(Task(part, page, upload, tuple((usual | values).items())))


@pytest.mark.parametrize(
    ("page", "values", "field"),
    [
        ("talent", {"top": ""}, "top"),
        ("talent", {"top": "player"}, "top"),
        ("talent", {"bottom": "tride"}, "bottom"),
        ("talent", {"bottom": "", "kind": "rate"}, "bottom"),
        ("talent", {"min_trials": "lots"}, "min_trials"),
        ("talent", {"min_trials": "1,000,000"}, "min_trials"),
        ("talent", {"ballast": "-3"}, "ballast"),
        ("talent", {"centre": "35"}, "centre"),
        ("talent", {"only1": "year", "than1": "1999"}, "than1"),
        ("talent", {"only1": "year", "than1": "last"}, "than1"),
        ("talent", {"only2": "year"}, "than2"),
        ("talent", {"where": "age >"}, "where"),
        ("next", {"time": "player"}, "time"),
        ("next", {"only1": "year", "than1": "2024"}, "time"),
        ("curve", {"x": "player"}, "x"),
        ("curve", {"model": "__import__('os')"}, "model"),
        ("record", {"top": "200"}, "top"),
        ("record", {"mean": "50"}, "mean"),
        ("record", {"ballast": ""}, "ballast"),
        ("record", {"ballast": "", "observed_sd": "0.001"}, "observed_sd"),
        ("record", {"line": "3.5"}, "next"),
        ("record", {"above": "55"}, "above"),
    ],
)
def test_a_mistake_is_laid_to_its_field_in_plain_words(page, values, field):
    failure = done(page, **values)
    assert failure.field == field, failure.message
    assert not re.search(r"`\w+`|\w=['\"\d]|min_trials", failure.message)


def test_a_column_is_not_blamed_for_sharing_a_word_with_the_message():
    upload = Upload("plain", "plain.csv", FILE.content.replace(b"tried", b"trials"))
    assert done("talent", upload=upload, bottom="trials", ballast="-3").field == "ballast"
    assert done("talent", upload=upload, bottom="trials", min_trials="1e6").field == "min_trials"


def test_advice_names_the_pages_own_boxes():
    two = Upload("two", "two.csv", b"player,made,tried\nAna,41,100\nBen,9,15\n")
    assert "Give “Ballast” and “League average” if" in " ".join(done("talent", upload=two).notes)
    assert done("talent", centre="35").message.startswith("“League average” is 35")
    assert plain('Use toward="mean", or `toward`.') == "Use “Ignore playing time”, or “Expect more or less by”."
    assert with_plain_method(Note("raw failed on split 1", "of_method", "raw")) == "The raw record failed on split 1"


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.dictionaries(
        st.sampled_from([*RECORD, "kind", "next", "line", "above"]), st.text("0123456789.,%-e x", max_size=4)
    )
)
def test_whatever_is_typed_gets_an_answer_or_a_message(typed):
    assert isinstance(done("record", **typed), Answer | Failure)


@pytest.mark.parametrize(
    ("page", "values"),
    [
        ("talent", {"only1": "year", "test1": ">=", "than1": "2023", "lower_is_better": "1", "also": "age"}),
        ("curve", {"only1": "year", "than1": "2023"}),
        ("record", {"ballast": "", "observed_sd": "0.072", "next": "162", "line": "90.5", "above": "0.6"}),
    ],
)
def test_the_command_and_the_python_repeat_the_answer(page, values, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / FILE.name).write_bytes(FILE.content)
    answer = done(page, **values)
    exec(answer.repeats.pop("Python"), {})
    printed = capsys.readouterr().out
    shown = re.search(r"Log-likelihood \S+", answer.numbers)[0] if page == "curve" else answer.sentences[0]
    assert shown.replace("names", "entities") in printed
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(next(iter(answer.repeats.values())))[1:])
    assert shown.replace("names", "entities") in capsys.readouterr().out


def test_downloads_open(tmp_path):
    workbook, saved = (done("talent", "download", **{"as": suffix}) for suffix in ("xlsx", "json"))
    assert workbook.name == "seasons-true-talent.xlsx"
    assert openpyxl.load_workbook(io.BytesIO(workbook.content)).sheetnames[0] == "Talent"
    (tmp_path / saved.name).write_bytes(saved.content)
    assert len(tt.load(tmp_path / saved.name).table) == 30
    assert b"about .581" in done("record", "download", **{"as": "html"}).content


@pytest.mark.parametrize("kind", ["trials", "count", "value"])
def test_a_curves_names_keep_clear_of_the_columns(kind):
    awkward = Upload("other", "a.csv", FILE.content.replace(b"year,age,made", b"Slope,base,3P made"))
    answer = done("curve", upload=awkward, kind=kind, top="3P made", x="base")
    assert answer.model.startswith("curve = base_ + slope_*base\n`3P made` ~ ")


def test_a_mistake_in_model_text_is_quoted_as_it_was_typed():
    assert "Gamma(mean=3, shape=entity +)" in done("curve", model="made ~ Gamma(mean=3, shape=entity +)").message


def test_a_curve_rounds_totals_that_come_from_averages():
    assert done("curve", top="made * 0.3", bottom="tried * 0.3").sentences[0].startswith("As age goes from")


def test_a_curve_is_told_in_plain_words():
    rows = "".join(f"{x},{min(3 + 2 * x, 43) + (-1) ** x / 10}\n" for x in range(41))
    upload = Upload("ramp", "ramp.csv", f"x,y\n{rows}".encode())
    answer = done("curve", upload=upload, kind="value", top="y", bottom="", x="x", cap="1")
    told = r"As x goes from 0 to 40, y starts at 3\.0\d* and ends at 43\.0\d*\. The cap is at 43\.0\d*\."
    assert re.fullmatch(told, " ".join(answer.sentences))


def test_a_floor_is_told_though_the_data_leave_a_gap_in_the_curve():
    rows = "".join(f"{x},{y + noise}\n" for x, y in enumerate([5, 5, 5, 5, 9]) for noise in (-0.1, 0.1))
    upload = Upload("step", "step.csv", f"x,y\n{rows}".encode())
    answer = done("curve", upload=upload, kind="value", top="y", bottom="", x="x", floor="1")
    assert answer.sentences[-1].startswith("The floor is at 5.0")


def test_cells_with_no_headings_are_refused():
    failure = done("", "profile", Upload("bare", "pasted.tsv", b"Ana\t41\t100\nBen\t9\t15\nCy\t130\t380"))
    assert "(Ana, 41 and 100) looks like a record" in failure.message


def test_an_attempt_at_another_outcome_is_left_out_of_the_comparison():
    html = done("curve", "attempts", tried=as_tried([Shape(model="age ~ Normal(a, s)")]))
    assert "Attempt 1 is left out. It is a model of age" in html


@pytest.mark.parametrize("middle", [b"", b"player,year,age,made,tried\n", "Ødegaard,2024,30,1,9\n".encode("cp1252")])
def test_a_large_upload_is_read_as_its_file_is(middle, tmp_path):
    head, _, rows = FILE.content.replace("Ø".encode(), b"O").partition(b"\n")
    (path := tmp_path / "large.csv").write_bytes(content := head + b"\n" + 130 * rows + middle + 130 * rows)
    sent, saved = Source(open_bytes(content, path.name, None, None)).table, open_source(path).table
    assert len(content) > 2 * SCANNED_BYTES
    assert (sent.as_given("player").to_list(), sent.notes) == (saved.as_given("player").to_list(), saved.notes)


def test_the_latest_attempts_are_kept():
    shapes = [Shape(model=f"y ~ Normal(a{i} + b*x, s) # 100% & more\n") for i in range(9)] + [Shape(), Shape(2, True)]
    kept = attempts({"tried": as_tried(shapes), "knots": "1"})
    assert (len(kept), kept[-3:]) == (ATTEMPTS, [Shape(), Shape(2, True), Shape(1)])
    assert kept[-4].model == shapes[8].model.strip()


def test_a_date_beyond_the_calendar_is_shown_as_such():
    table = pl.DataFrame({"made": [1, 2, 3, 4], "until": pl.Series([2**31 - 1, 3_000_000, 0, None]).cast(pl.Date)})
    shown = [row[1] for row in profile_of(open_source(table)).first_rows]
    assert shown[:3] == ["out of range", "out of range", "1970-01-01"]
