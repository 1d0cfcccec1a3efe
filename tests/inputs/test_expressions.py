"""Filters and column expressions, in memory and in the lazy engines."""

import datetime as dt

import duckdb
import numpy as np
import polars as pl
import pytest
from reading import fetch
from scipy import special

import truetalent as tt
from truetalent.io.readers.source import open_source
from truetalent.io.requests.expressions import parse
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.language.functions import FUNCTIONS

DATA = pl.DataFrame(
    {
        "i": [1, 2, 3, 4],
        "x": [0.2, 0.5, None, 0.9],
        "zero": [0, 1, 1, 1],
        "pos": ["C", "PF", None, "C"],
        "was": ["C", "C", "C", "SG"],
        "code": ["007", "7", "8", "9"],
        "day": [dt.date(2018, 1, d) for d in (10, 11, 12, 13)],
        "born": [dt.date(2000, 2, 29)] * 4,
        "at": [dt.datetime(2018, 1, d, 19, 30) for d in (10, 11, 12, 13)],
        "written": ["2018-01-10", "2018-01-11", "2018-01-12", "2018-01-13"],
        "home": [True, False, True, None],
    }
)
FORMS = {"eager": DATA, "lazy": DATA.lazy(), "duckdb": duckdb.from_arrow(DATA.to_arrow())}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("x > 0.3", [2, 4]),
        ("not x > 0.3", [1]),
        ("x > 0.3 or i == 3", [2, 3, 4]),
        ("1 < i <= 3", [2, 3]),
        ("pos == 'C'", [1, 4]),
        ("pos != 'C'", [2]),
        ("pos in ['PF', 'SG']", [2]),
        ("pos == was", [1]),
        ("fill(pos, 'none') == 'none'", [3]),
        ("code == '007'", [1]),
        ("i == '2'", [2]),
        ("missing(x) or missing(pos)", [3]),
        ("fill(x, 1) > 0.8", [3, 4]),
        ("day <= '2018-01-11'", [1, 2]),
        ("'Jan 11, 2018' < day", [3, 4]),
        ("written <= '2018-01-11'", [1, 2]),
        ("at <= '2018-01-11'", [1, 2]),
        ("at == '2018-01-11'", [2]),
        ("at < '2018-01-11 19:00'", [1]),
        ("day - born == 6526", [2]),
        ("day + 1 == '2018-01-11'", [1]),
        ("home", [1, 3]),
        ("home == False", [2]),
        ("zero / zero > 0", [2, 3, 4]),
        ("max(x, 0.4) < 0.6", [1, 2]),
        ("(x if i < 3 else 1) > 0.3", [2, 3, 4]),
        ("(i > 1) + (i > 2) == 1", [2]),
        ("probit(x) > 0", [4]),
        ("i > mean(i) - sd(i)", [2, 3, 4]),
        ("1 == 1", [1, 2, 3, 4]),
    ],
)
def test_where(form, where, kept):
    assert fetch(open_source(FORMS[form]), {"i": "i"}, where=where).frame["i"].to_list() == kept


REFERENCES = {"logistic": special.expit, "logit": special.logit, "probit": special.ndtri, "normal_cdf": special.ndtr}
REFERENCES |= {"lgamma": special.gammaln, "softplus": lambda x: np.log1p(np.exp(x)), "missing": np.isnan}


@pytest.mark.parametrize("name", [name for name, (fewest, *_) in FUNCTIONS.items() if fewest == 1])
def test_every_function(name):
    found = fetch(open_source(DATA), {"y": f"{name}(x)"}, every_row=True).frame["y"].to_numpy()
    reference = REFERENCES.get(name) or getattr(np, name)
    np.testing.assert_allclose(found, reference(DATA["x"].to_numpy()), atol=1e-15)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+".join(["i"] * 2000), 2000),
        ("max(" + ", ".join(f"i + {k}" for k in range(200)) + ")", 200),
        ("(" * 40 + "i" + ")^4" * 40, 1),
        ("clip(i, 2, 3)", 2),
        ("fill(x, i)", 0.2),
        ("2 * 3", 6),
    ],
    ids=["long", "wide", "deep", "clip", "fill", "constant"],
)
def test_large_expressions_cost_what_their_text_does(text, expected):
    assert fetch(open_source(DATA.lazy()), {"y": text}, where="i == 1").frame["y"].to_list() == [expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "i > 9"}, "No row passes"),
        ({"where": "day > 2018"}, "Put a date in quotes"),
        ({"where": "day > 2018-01-11"}, "date in quotes|cannot be read"),
        ({"where": "day > 'soon'"}, "not a date"),
        ({"where": "x > '2018-01-11'"}, "compared with numbers"),
        ({"where": "i = 1"}, "write =="),
        ({"where": 3}, "as text"),
        ({"numbers": {"y": "poss"}}, "Did you mean 'pos'"),
        ({"numbers": {"y": "pos"}}, "Row 1.*pos == 'C'"),
        ({"numbers": {"log(zero)": "log(zero)"}}, r"Row 1: zero is 0, which makes log\(zero\) -inf"),
        ({"numbers": {"y": "spline(x, 3)"}}, "belongs in a model"),
    ],
)
@pytest.mark.parametrize("form", ["eager", "lazy"])
def test_refusals(form, options, message):
    with pytest.raises(tt.Error, match=message):
        fetch(open_source(FORMS[form]), **{"numbers": {}} | options)


def test_blanks_are_noted_only_where_they_are_used():
    rows = fetch(open_source(DATA), {"y": "x + i"})
    assert rows.rows.tolist() == [1, 2, 4]
    assert "1 of 4 rows with a blank in x (1)" in rows.notes[0] and "fill(x, 0)" in rows.notes[0]
    assert fetch(open_source(DATA), {"y": "i"}).notes == []
    assert "undecided" in fetch(open_source(DATA.lazy()), {"y": "i"}, where="x > 0").notes[0]


def test_a_label_may_be_an_expression():
    assert fetch(open_source(DATA), {}, ["i > 2"]).frame["i > 2"].to_list() == [False, False, True, True]


def test_the_engines_view():
    source = open_source(DATA)
    x, day = parse(source, "x"), parse(source, "day")
    rows = read(source, Request(numbers=[x, day], labels=["pos", "written", "i"], every_row=True))
    data = rows.dataset
    np.testing.assert_equal(data.numbers[x], [0.2, 0.5, np.nan, 0.9])
    assert (data.labels["pos"].codes.tolist(), data.labels["pos"].levels) == ([0, 1, -1, 0], ["C", "PF"])
    assert data.labels["written"].levels == data.numbers[day].tolist() == [17541, 17542, 17543, 17544]
    assert rows.dated_columns == {"day", "written"}
    respelt = read(source, Request(labels=["i"], known={"i": ["1", "2", "x"]}))
    assert respelt.dataset.labels["i"].levels == ["1", "2", "3", "4"]
