"""A filter keeps the rows that the frame's own library would, whichever verb reads them."""

import datetime as dt
import subprocess
import sys
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pushed
import pyarrow as pa
import pytest

import truetalent as tt


def in_duckdb(frame):
    connection = pytest.importorskip("duckdb").connect()
    connection.sql(f"set TimeZone = '{pushed.ZONE}'")
    connection.from_df(frame).create("games")
    return connection.table("games")


def in_polars(frame):
    return pl.from_pandas(frame).cast({"level": pl.Enum(pushed.LEVELS), "floor": pl.Enum(pushed.LEVELS)})


KINDS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.astype({"z": "Float32", "y": "Int64", "e": "string[python]"}),
    "held by arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "arrays": lambda frame: {name: frame[name].array for name in frame},
    "pyarrow": pa.table,
    "polars": in_polars,
    "lazy": lambda frame: in_polars(frame).lazy(),
    "duckdb": in_duckdb,
}


@pytest.mark.parametrize("kind", KINDS)
def test_orders_precisions_and_zones(kind):
    pushed.check_filters(KINDS[kind], pushed.FILTERS)


def kept(data, where):
    return sorted(tt.regress(data, entity="e", successes="y", trials="n", ballast=9, where=where).estimates["e"])


ABC = {"e": ["a", "b", "c"], "y": [1, 2, 3], "n": [9, 9, 9]}
EVENINGS = [dt.datetime(2020, 1, day, 23) for day in (1, 2, 3)]
INDIA = dt.timezone(dt.timedelta(minutes=330))


@pytest.mark.parametrize(
    ("column", "where"),
    [
        (pd.Categorical([3, 2, 1], [3, 2, 1], ordered=True), "x >= 2"),
        (pd.Categorical([1, 2, 10], ordered=True), "x > 1.5"),
        (pd.cut([1, 7, 12], [0, 5, 10, 15]), "x > '(0, 5]'"),
        (pd.Categorical([None, "b", "a"], ["b", "a"], ordered=True), "x >= 'b'"),
        (np.float16([0.1, 0.2, 0.3]), "x >= 0.2"),
        (pd.array([None, 2, 3], "Int8"), "x > 0"),
        (pd.array([None, True, True], "boolean"), "x"),
        (pd.array([None, 0.2, 0.2], "Float32"), "x == 0.2"),
        (pd.arrays.SparseArray([0.0, 1.0, 1.0]), "x == 1"),
        (pd.Index([1, 2, 3]), "x > 1"),
        ([pd.NA, 2, 3], "x > 1"),
        ([pd.NaT, *map(pd.Timestamp, EVENINGS[1:])], "x >= '2020-01-02'"),
        (pd.to_timedelta([1, 2, 3], "min").as_unit("s"), "x >= 2"),
        ([time.replace(tzinfo=dt.timezone(dt.timedelta(hours=-5))) for time in EVENINGS], "x >= '2020-01-02'"),
        ([time.replace(tzinfo=ZoneInfo(pushed.ZONE)) for time in EVENINGS], "x > '2020-01-02 04:00Z'"),
        (pd.DatetimeIndex(EVENINGS, tz=INDIA), "x >= '2020-01-02 23:00'"),
        (pa.array(pd.DatetimeIndex(EVENINGS, tz=INDIA)), "x >= '2020-01-02 23:00'"),
    ],
)
def test_other_columns(column, where):
    assert kept(ABC | {"x": column}, where) == ["b", "c"]


def test_what_has_no_sure_meaning_is_refused():
    frame = pushed.typed_games()
    with pytest.raises(tt.DataError, match="'top' has no place. Compare it with 'low', 'mid' or 'high'"):
        kept(frame, "level < 'top'")
    with pytest.raises(tt.DataError, match=r"level in \['mid', 'high'\]"):
        tt.fit("y ~ Normal(a + b*(level >= 'mid'), s)", frame)
    with pytest.raises(tt.DataError, match="x has no named zone"):
        kept(ABC | {"x": EVENINGS}, "x > '2020-01-02 04:00+01:00'")


def test_duckdb_and_pandas_need_no_pyarrow():
    program = """
import sys
sys.modules["pyarrow"] = None
import duckdb, pandas, truetalent as tt
rows = duckdb.sql("select 'p' || i % 4 e, i % 3 y, to_minutes(60 + i) t from range(12) r(i)")
frame = pandas.DataFrame({"e": pandas.Categorical(list("abca")), "y": 1, "t": pandas.array([5, 6, 7, None])})
for data in (rows, frame):
    print(tt.regress(data, entity="e", count="y", exposure="t", ballast=9).table["exposure"].sum())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["786", "18"], run.stderr
