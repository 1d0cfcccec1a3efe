"""To store a printout again after a deliberate change, delete its file and run this test."""

import json
import math
import shlex
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import truetalent as tt
from display.examples import AWKWARD, MAKERS, THREES, example, games
from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.repeat import repeating
from truetalent.display.strict_json import as_json
from truetalent.display.terminal import render_text
from truetalent.display.views import view_of


@pytest.mark.parametrize("name", ["tango", "by season", "jewell", "awkward", "talent", "knot", "crossed"])
def test_stored_printout(name):
    stored, printed = Path(__file__).parent / "printouts" / f"{name.replace(' ', '_')}.txt", f"{example(name)}\n"
    if not stored.exists():
        stored.write_text(printed, encoding="utf-8")
        pytest.fail(f"Stored {stored.name}. Read it before you keep it.")
    assert printed == stored.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (
            "auto",
            [
                "200 players",
                "allowance for its playing time",
                "League rate .",
                "Luck explains",
                "average trials to any record (95%: ",
            ],
        ),
        ("no spread", ["or more)"]),
        ("toward", ["a centre fitted on position", "position[G]"]),
        ("unidentified", ["No standard error can be trusted for a and b.", "not identified"]),
        ("league", ["worth 74 trials"]),
        ("posterior", ["400 draws", "Read as columns: "]),
        ("comparison", ["line predicts best", "3 folds"]),
        ("projection", ["40 players, as of 2022-03-", "half as much", "opponent"]),
        ("backtest", ["Use ", "over 3 splits"]),
        ("stability", ["7/3 of the ballast"]),
        ("simulation", ["The top 4 showed"]),
    ],
)
def test_the_answer_is_in_words(name, words):
    text = " ".join(str(example(name)).split())
    assert [part for part in words if part not in text] == []


@pytest.mark.parametrize("name", MAKERS)
def test_every_result_has_text_html_and_strict_json(name):
    result = example(name)
    first = view_of(result).summary().answer[0][:20]
    assert repr(result).startswith(first)
    assert first in result._repr_html_()
    facts = json.loads(as_json(view_of(result).facts()), parse_constant=pytest.fail)
    assert facts["notes"] == result.notes


def test_names_stay_text():
    text, html = str(example("awkward")), example("awkward")._repr_html_()
    assert all(name in text for name in AWKWARD if name.isprintable())
    assert "\x1b" not in text + html
    assert "<b>" not in html and "&lt;b&gt;bold" in html


def test_a_pandas_result_prints_alike_and_stays_pandas():
    result = tt.regress(games().to_pandas(), **THREES, method="tango")
    assert str(result) == str(example("tango"))
    assert isinstance(result.table, pd.DataFrame)


def test_wide_letters_line_up_and_ids_are_not_numbers():
    frame = pl.DataFrame({"name": ["大谷", "Judge"], "year": [2024, 2025], "n": [1200, 7], "x": [0.5, None]})
    lines = render_text(Summary("", [], [TableBlock(frame, keys=["year"])])).splitlines()
    assert lines == ["name   year      n      x", "大谷   2024  1,200  0.500", "Judge  2025      7"]


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (w.figure(1234.56), "1,235"),
        (w.figure(0.99996), "1.00"),
        (w.figure(1e19), "1.00e+19"),
        (w.figure(math.inf), "infinity"),
        (w.percent(0.9999), ">99%"),
        (w.percent(1e-9, 1), "<0.1%"),
        (w.scale([0.36], bare=True)(-0.0001), ".000"),
        (w.scale([0.36], [0.0002], bare=True)(0.361234), ".36123"),
        (w.scale([52_000.0])(61_234.5), "61,234"),
        (w.measured(2018.3712, 0.02), "2,018.371"),
        (w.ballast_range(283.4, 1912, 0.95), "95%: 280 to 1,900"),
        (w.ballast_range(38.2, math.inf, 0.995), "99.5%: 38 or more"),
        (w.size(1, "poisson"), "1 unit of exposure"),
        (w.measure({"successes": "w", "failures": "l"}), "w / (w + l)"),
    ],
)
def test_wording(found, expected):
    assert found == expected


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300, allow_subnormal=False))
def test_a_figure_reads_back_as_its_number(x):
    assert float(w.figure(x).replace(",", "")) == pytest.approx(x, rel=0.0051, abs=0)


def test_the_repeating_command_quotes_for_a_shell_and_leaves_out_defaults():
    call = {"verb": "regress", "data": "my games.csv", "entity": ["a", "b"], "where": "x == 'it'", "level": 0.95}
    words = shlex.split(repeating(call | {"min_trials": 20.0, "lower_is_better": True}))
    assert words[:3] == ["truetalent", "regress", "my games.csv"]
    assert "|".join(words[3:]) == "--entity|a|--entity|b|--where|x == 'it'|--min-trials|20|--lower-is-better"
    assert view_of(example("line")).command() == "tt.fit('y ~ Normal(a + b*x, s)', data)"
    assert view_of(example("comparison")).command() == "tt.compare(fits, folds=3)"
