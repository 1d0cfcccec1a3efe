import re

import duckdb
import numpy as np
import polars as pl
import pytest

import truetalent as tt
from truetalent.io.readers.source import open_source
from truetalent.io.requests import reading
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.request import Request
from truetalent.io.requests.sums import read_sums


def read(data, **counted):
    return reading.read(open_source(data), Request(counted=Counted(**counted)))


@pytest.mark.parametrize(
    ("data", "counted", "y", "n"),
    [
        ({"a": [3, 0], "b": [10, 0]}, {"successes": "a", "trials": "b"}, [3, 0], [10, 0]),
        ({"a": [3, 0], "b": [7, 2]}, {"successes": "a", "failures": "b"}, [3, 0], [10, 2]),
        ({"a": np.int8([100]), "b": np.int8([100])}, {"successes": "a", "trials": "a + b"}, [100], [200]),
        ({"a": [True, False]}, {"successes": "a"}, [1, 0], [1, 1]),
        ({"a": ["made", "missed"]}, {"successes": "a == 'made'"}, [1, 0], [1, 1]),
        ({"a": ["6-11", "0/3", "2 of 5", "1-for-4", "DNP"]}, {"successes": "a"}, [6, 0, 2, 1], [11, 3, 5, 4]),
        ({"a": ["0-3", "11-Jun", "6-Nov", "Dec-35"]}, {"successes": "a"}, [0, 6, 6, 12], [3, 11, 11, 35]),
        ({"a": ["0-3", "2024-06-11 00:00:00", "1935-12-01 00:00:00"]}, {"successes": "a"}, [0, 6, 12], [3, 11, 35]),
        ({"a": ["0-3", "2024-01-01 00:00:00", "30.0%"]}, {"successes": "a"}, [0, 1], [3, 1]),
        ({"a": [3, 1], "IP": [6.0, 0.1]}, {"count": "a", "exposure": "IP"}, [3, 1], [6, 1 / 3]),
        ({"a": [3, 1], "IP": [6.7, 0.1]}, {"count": "a", "exposure": "IP"}, [3, 1], [6.7, 0.1]),
        ({"W-L": ["6-11", "9-3"]}, {"successes": "W-L"}, [6, 9], [17, 12]),
        ({"a": [0.333, None], "b": [9, 0]}, {"rate": "a", "trials": "b"}, [3, 0], [9, 0]),
        ({"a": [3, 0], "b": [1.5, 0]}, {"count": "a", "exposure": "b"}, [3, 0], [1.5, 0]),
        ({"a": [-1.5, 2]}, {"value": "a"}, [-1.5, 2], [1, 1]),
        ({"a": [3, 0], "b": [2, 0]}, {"value": "a / b", "weight": "b"}, [1.5, 0], [2, 0]),
        ({"a": [1.5], "b": [0.5]}, {"value": "a", "se": "b"}, [1.5], [4]),
        ({"w": [3], "t": [1], "g": [9]}, {"successes": "w + t/2", "trials": "g"}, [3.5], [9]),
        ({"a": [2.3], "b": [6.1], "g": [61]}, {"successes": "a*g", "trials": "b*g"}, [140], [372]),
    ],
)
def test_forms(data, counted, y, n):
    records = read(data, **counted)
    assert (records.y.tolist(), records.n.tolist()) == (y, n)


@pytest.mark.parametrize(
    ("name", "rate", "trials", "y", "note"),
    [
        ("r", [18.7, 0.5], [678, 200], [127, 1], "per cent"),
        ("r", [0.187, 0.5], [678, 200], [127, 100], "a fraction"),
        ("r", ["0.9 %", "0.5 %"], [678, 200], [6, 1], "per cents"),
        ("SV%", [0.891, 0.958, 0.932], [1335, 24, 219], [1189, 23, 204], "a fraction"),
        ("HBP%", [0.88, 0.5, 0.33, 0.71], [678, 200, 301, 420], [6, 1, 1, 3], "per cent"),
        ("won", [0.85, 0.5], [20_000, 30_000], [17_000, 15_000], "a fraction"),
    ],
)
def test_the_scale_of_a_rate(name, rate, trials, y, note):
    records = read({name: rate, "n": trials}, rate=name, trials="n")
    assert records.y.tolist() == y
    assert note in " ".join(records.notes)


@pytest.mark.parametrize(("name", "n"), [("CTR (%)", [900, 700]), ("ctr_pct", [20_000, 30_000])])
def test_a_scale_left_open_is_refused_with_both_remedies(name, n):
    table = {name: [0.85, 0.5], "n": n}
    with pytest.raises(tt.DataError, match="0.85% or 85%") as refusal:
        read(table, rate=name, trials="n")
    small, large = (read(table, rate=rate, trials="n").y[1] for rate in re.findall("rate='(.*?)'", str(refusal.value)))
    assert (small, large) == (pytest.approx(n[1] / 200, abs=0.5), n[1] / 2)


def test_a_rate_per_thousand_is_not_taken_for_per_cent():
    with pytest.raises(tt.DataError, match="Divide it by its base"):
        read({"deaths per 1,000": [8.5, 12.0], "n": [2000, 3000]}, rate="deaths per 1,000", trials="n")


def on_duckdb(columns):
    return duckdb.from_arrow(pl.DataFrame(columns).to_arrow())


def kept(frame, rates, n):
    table = frame({"e": list("abcdef"), "g": [1, 1, 1, 2, 2, 2], "r": rates, "n": [n] * 6})
    return tt.regress(table, entity="e", rate="r", trials="n", where="g == 1", method="tango").table["successes"].sum()


@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame, on_duckdb])
def test_a_scale_is_settled_before_the_filter(frame):
    assert kept(frame, [0.5, 0.8, 0.3, 2.9, 3.9, 1.9], 10_000) == 160
    assert kept(frame, [0.5, 0.8, 0.3, 290, 39, 190], 10_000) == 16_000  # the other rows hold counts
    rows = reading.read(
        open_source(frame({"g": [1, 2, 2], "r": [0.5, 2.9, 3.9], "n": [1000] * 3})),
        Request(counted=Counted(rate="r", trials="n"), where="g == 1"),
    )
    assert rows.y.tolist() == [5]
    with pytest.raises(tt.DataError, match="0.5% or 50%"):
        kept(frame, [0.5, 0.8, 0.3, 0.2, 45, 0.1], 10_000)


def test_the_fitted_scale_settles_a_doubt_in_new_data():
    counted = read({"r": [18.7, 0.5], "n": [678, 200]}, rate="r", trials="n").counted
    assert reading.read(open_source({"r": [0.5], "n": [200]}), Request(counted=counted)).y.tolist() == [1]
    assert reading.read(open_source({"r": [0.187], "n": [678]}), Request(counted=counted)).y.tolist() == [127]


def test_one_slip_does_not_change_the_scale():
    rate = [round(k / 37, 3) for k in range(5, 25)]
    with pytest.raises(tt.DataError, match="Row 21.*cannot pass 100%"):
        read({"r": [*rate, 1.2], "n": [37] * 21}, rate="r", trials="n")


BINOMIAL = {"successes": "a", "trials": "b"}


@pytest.mark.parametrize(
    ("a", "b", "counted", "message"),
    [
        (3, 0, BINOMIAL, "cannot exceed trials"),
        (11, 10, BINOMIAL, "a is 11 but b is 10.*swapped"),
        (-1, 5, BINOMIAL, "cannot be negative"),
        (2.5, 5, BINOMIAL, r'per-game.*successes="a \* G", trials="b \* G"'),
        (2, 5.1, BINOMIAL, "trials must be whole"),
        (0.3, 5, BINOMIAL, "give it as rate"),
        (1, 1e17, BINOMIAL, "past the limit"),
        (1, float("inf"), BINOMIAL, "b is inf"),
        (1, -2, {"successes": "a", "failures": "b"}, "failures cannot be negative"),
        (2, 5, {"successes": "a"}, "must be 0 or 1"),
        (120, 5, {"rate": "a", "trials": "b"}, "cannot pass 100%"),
        (2, 0, {"count": "a", "exposure": "b"}, "needs some exposure"),
        (0.7, 3, {"count": "a", "exposure": "b"}, "goes in value"),
        (1, -1, {"value": "a", "weight": "b"}, "weight cannot be negative"),
        (1, 0, {"value": "a", "se": "b"}, "above zero"),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_impossible_rows_are_refused_by_name(a, b, counted, message, lazy):
    data = pl.DataFrame({"who": ["Al", "Bo"], "a": [1.0, a], "b": [2.0, b], "G": 3})
    with pytest.raises(tt.DataError, match=rf"Row 2 \(Bo\): .*{message}"):
        read_sums(open_source(data.lazy() if lazy else data), Request(counted=Counted(**counted), entity=["who"]))


def test_made_attempted_cells_are_not_misread():
    with pytest.raises(tt.DataError, match="name the column W-L"):
        read({"a": ["10-5"]}, successes="a")
    with pytest.raises(tt.DataError, match="Row 2.*11-Jun.*again as text"):
        read({"W-L": ["0-3", "11-Jun"]}, successes="W-L")
    with pytest.raises(tt.DataError, match="without trials"):
        read({"a": ["6-11"], "b": [11]}, **BINOMIAL)


@pytest.mark.parametrize("given", [{}, {"trials": "b"}, {"rate": "a"}, {"value": "a", "weight": "b", "se": "c"}])
def test_keywords_that_say_nothing(given):
    with pytest.raises(tt.DataError, match="what was counted"):
        Counted(**given)


def test_sums():
    data = {"who": ["b", "a", "b", "c"], "a": [1, 2, 9, 0], "b": [10, 5, 30, 0], "x": [1, 2, 5, 7], "pos": [*"CCGG"]}
    sums = read_sums(open_source(data), Request(counted=Counted(**BINOMIAL), entity=["who"], terms=["x", "pos"]))
    assert sums.keys["who"].to_list() == ["a", "b", "c"]
    assert np.c_[sums.y, sums.n, sums.rows].tolist() == [[2, 5, 1], [10, 40, 2], [0, 0, 0]]
    assert sums.within == pytest.approx([0, 10 * 0.15**2 + 30 * 0.05**2, 0])
    assert sums.means["x"].tolist() == [2, 4, 7]
    assert (sums.shares["pos"].levels, sums.shares["pos"].shares.tolist()) == (
        ["C", "G"],
        [[1, 0], [0.25, 0.75], [0, 1]],
    )


def test_a_mean_in_a_term_is_remembered():
    fitted = read_sums(
        open_source({"a": [1, 1], "b": [2, 2], "x": [1, 3]}),
        Request(counted=Counted(**BINOMIAL), terms=["x - mean(x)"]),
    )
    later = read_sums(
        open_source({"a": [1], "b": [2], "x": [10]}), Request(counted=fitted.counted, terms=["x - mean(x)"])
    )
    assert later.means["x - mean(x)"].tolist() == [8]


def test_rows_still_to_be_played():
    records = reading.read(
        open_source({"a": [1, None], "b": [2, 5]}), Request(counted=Counted(**BINOMIAL), unplayed=True)
    )
    np.testing.assert_equal((records.y, records.n), ([1, np.nan], [2, 5]))


@pytest.mark.parametrize("centre", [0.0, 0.6])
def test_a_total_that_is_given_as_an_average_is_noticed(centre):
    rng = np.random.default_rng(0)
    size = np.repeat(rng.lognormal(4, 1, 80), 2)
    total = rng.normal(centre * size, np.sqrt(size))
    table = {"risk": np.arange(160) // 2, "year": np.arange(160) % 2, "loss": total, "size": size}
    for verb, options in ((tt.regress, {}), (tt.project, {"time": "year"})):
        for value, count in (("loss", 1), ("loss / size", 0)):
            notes = verb(table, entity="risk", value=value, weight="size", **options).notes
            assert sum('give value="loss / size"' in note for note in notes) == count
