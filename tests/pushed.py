"""What every lazy engine must do: give the answers that memory gives, without handing over its rows."""

import datetime as dt
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reading import fetch

import truetalent as tt
from truetalent.io.readers.source import open_source
from truetalent.io.requests import pushdown_sums, sums
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request

SHOTS = {"successes": "made", "trials": "tried"}
CASES = {
    "binomial": (SHOTS, {}),
    "filtered": (SHOTS, {"where": "day <= '2020-03-01' and pos != 'C' and not missing(gappy)"}),
    "terms": (SHOTS, {"labels": ["season", "tried > 4"], "terms": ["pos", "log(minutes)", "max(minutes, 20)"]}),
    "blanks": ({"successes": "gappy", "failures": "tried"}, {"where": "not gappy > 3 or season == 2020"}),
    "blank labels": ({"successes": "gappy", "trials": "tried"}, {"labels": ["gappy > 1", "role"], "where": "pct < 90"}),
    "ties": ({"successes": "made / 2", "trials": "tried"}, {}),
    "0/0": ({"value": "made / tried", "weight": "tried"}, {}),
    "per cent": ({"rate": "pct", "trials": "tried"}, {}),
    "0/1 rows": ({"successes": "made > 1"}, {}),
    "poisson": ({"count": "made", "exposure": "minutes"}, {}),
    "normal": ({"value": "salary", "weight": "minutes"}, {}),
    "se": ({"value": "salary", "se": "minutes"}, {}),
}


@cache
def games(height=1500):
    rng = np.random.default_rng(0)
    tried = rng.poisson(4, height)
    frame = pl.DataFrame(
        {
            "player": [f"p{i}" for i in rng.integers(40, size=height)],
            "team": rng.choice(["ARS", "CHE"], height),
            "pos": rng.choice(["C", "G", "F"], height),
            "season": rng.integers(2019, 2021, height),
            "day": [dt.date(2019, 12, 1) + dt.timedelta(int(d)) for d in rng.integers(200, size=height)],
            "made": rng.binomial(tried, 0.4),
            "tried": tried,
            "minutes": rng.uniform(5, 40, height),
            "salary": 1e9 + rng.normal(size=height),
        }
    )
    made, tried = pl.col("made"), pl.col("tried")
    return frame.with_columns(
        pct=pl.when(tried > 0).then(100 * made / tried).round(1),
        gappy=pl.when(tried != 3).then(made),
        role=pl.when(made != 2).then("pos"),
    )


def forbid_rows(monkeypatch):
    monkeypatch.setattr(sums, "fetch_needed", lambda *_: pytest.fail("the rows were fetched"))


def check_sums(convert, case, monkeypatch):
    counted, options = CASES[case]
    request = Request(counted=Counted(**counted), entity=["player"], **options)
    expected = sums.read_sums(open_source(games()), request)
    forbid_rows(monkeypatch)
    found = sums.read_sums(open_source(convert(games())), request)
    assert found.keys.rows() == expected.keys.rows()
    for name in ("y", "n", "rows", "within"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, atol=1e-9, err_msg=name)
    for term, means in expected.means.items():
        np.testing.assert_allclose(found.means[term], means)
    for term, (_, shares) in expected.shares.items():
        np.testing.assert_allclose(found.shares[term].shares, shares)
    assert found.notes == expected.notes


def check_fetch(convert):
    source = open_source(convert(games()))
    source.lazy.load = lambda: pytest.fail("the whole table was fetched")
    options = {"numbers": {"x": "made / minutes", "t": "day"}, "labels": ["player"], "where": "season == 2020"}
    found, expected = (fetch(one, **options).frame.sort(pl.all()) for one in (source, open_source(games())))
    assert found.rows() == expected.rows()


def check_large_tables_stay(convert, monkeypatch):
    """Past the size at which a doubt is settled in memory."""
    monkeypatch.setattr(pushdown_sums, "FEW_ROWS", 1400)
    trade = games()[:3].with_columns(
        player=pl.lit("Al"), team=pl.Series(["2TM", "ARS", "CHE"]), day=pl.col("day").max()
    )
    trade = trade.with_columns(season=pl.Series([2020] * 3), made=pl.Series([3, 1, 2]), tried=pl.Series([90, 40, 50]))
    slim = ["player", "team", "season", "made", "tried"]
    table = tt.regress(convert(pl.concat([games(), trade]).select(slim)), entity="player", **SHOTS).table
    assert table.filter(player="Al")["trials"].item() == 90
    forbid_rows(monkeypatch)
    ordinary = games().with_columns(pl.col("team").replace("ARS", "TOT"), pl.col("player").replace("p1", "Total"))
    result = tt.regress(convert(ordinary), entity="player", **SHOTS)
    assert result.table["trials"].sum() == games()["tried"].sum()
    wrong = games().with_columns(made=pl.when(pl.int_range(pl.len()) == 1200).then(99).otherwise("made"))
    with pytest.raises(tt.DataError, match=rf"\({wrong['player'][1200]}\): made is 99"):
        tt.regress(convert(wrong), entity="player", **SHOTS)


ZONE, LEVELS = "America/New_York", ["low", "mid", "high"]
# Each filter, and the same in pandas' own words where those differ.
FILTERS = {
    "level >= 'mid'": None,
    "'high' > level": None,
    "level > floor": None,
    "z <= 0.2": None,
    "z == 0.2": None,
    "z in [0.1, 0.3]": "z == 0.1 or z == 0.3",
    "z * 10 <= 2": None,
    "t == '2020-01-01'": "t.dt.day == 1",
    "t >= '2020-01-01 21:00'": "t >= '2020-01-01 21:00-05:00'",
    "t >= '2020-01-02 03:00+01:00'": None,
    "t < '2020-01-02T01:00:00Z'": None,
    "t < cutoff": None,
}


def typed_games():
    """Ordered categories, float32, and an evening in New York that is the next day in UTC."""
    times = pd.date_range("2020-01-01 16:00", periods=12, freq="h", tz=ZONE)
    columns = {
        "e": list("abcd") * 3,
        "y": np.arange(12) % 5,
        "n": 2 ** np.arange(3, 15),  # so that their total says which rows were kept
        "level": pd.Categorical(LEVELS * 4, LEVELS, ordered=True),
        "floor": pd.Categorical(["mid"] * 12, LEVELS, ordered=True),
        "z": np.float32([0.1, 0.2, 0.3] * 4),
        "t": times,
        "cutoff": times[5].tz_convert("Asia/Tokyo"),
    }
    return pd.DataFrame(columns)


def check_filters(convert, filters):
    """Both where an engine adds the rows up, as for `regress`, and where they are fetched, as for `fit`."""
    frame = typed_games()
    source = open_source(convert(frame))
    for where in filters:
        expected = frame.query(FILTERS[where] or where, engine="python")["n"].sum()
        request = Request(counted=Counted(successes="y", trials="n"), entity=["e"], where=where)
        assert 0 < expected < frame["n"].sum()
        assert (sums.read_sums(source, request).n.sum(), read(source, request).n.sum()) == (expected, expected), where
