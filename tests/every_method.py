"""Every public method and property of every result, on any kind of frame, beside the same from Polars."""

import dataclasses
import inspect
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from display.examples import THREES, games
from matplotlib import pyplot
from matplotlib.figure import Figure
from polars.testing import assert_frame_equal

import truetalent as tt

GAMES = games(12, 2, 3).select("player", "date", pl.exclude("player", "date"))  # first, as when they come from an index
GROUPED = "made ~ Normal(a + b*tried + smooth(age, k=3) + skill[position], s); skill[position] ~ Normal(0, 1)"
LINE = "made ~ Normal(a + b*tried, s)"
HELD = {"ballast": 100, "half_life": 400}
VERBS = {
    "regress": lambda data: tt.regress(data, **THREES, method="buhlmann", nest="position"),
    "fit": lambda data: tt.fit(GROUPED, data),
    "sample": lambda data: tt.sample("made ~ Normal(a[position] + b*tried + smooth(age, k=3), s)", data, draws=100),
    "compare": lambda data: tt.compare([tt.fit(model, data) for model in (LINE, "made ~ Normal(a, s)")], folds=2),
    "project": lambda data: tt.project(data, **THREES, **HELD, time="date", age="age", adjust="home"),
    "backtest": lambda data: tt.backtest(data, **THREES, time="date", methods=["raw", "mean"]),
    "stability": lambda data: tt.stability(data, **THREES),
}
STATS = {"b": "made of tried", "shots": "tried per age"}
LINES = {
    "regress lines": lambda data: tt.regress(data, entity="player", stats=STATS, method="buhlmann"),
    "project lines": lambda data: tt.project(
        data, entity="player", time="date", stats=STATS, params=dict.fromkeys(STATS, HELD), playing_time="tried"
    ),
}
# For a parameter of this name that has no default. `data` and `path` are given apart.
ARGUMENTS = {"line": 2.5, "expression": "2*b", "name": "b", "key": "Player 2", "reliability": 0.7, "trials": [10, 20]}
OPTIONS = {
    "price": {"over": 2.1, "under": 1.8},
    "relativities": {"name": "position"},
    "simulate": {"draws": 2},
    "update": {"replace": True},
}
SUFFIXES = {"save": ".json", "report": ".html", "to_excel": ".xlsx"}
# What other layers call, with Polars. Every other table must come back as the caller's kind.
INNER = {"current_first", "row_of", "estimates", "past_estimates", "mixture", "places_in", "titles"}


def public(result):
    names = [name for name in dir(type(result)) if not name.startswith("_") or name == "__getitem__"]
    fields = {field.name for field in dataclasses.fields(result)}
    return [name for name in names if name not in {*INNER, *fields, "to_arviz"}]  # ArviZ takes seconds to import


def required(method, **more):
    taken = inspect.signature(method).parameters.values()
    names = [one.name for one in taken if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    return {name: (ARGUMENTS | more)[name] for name in names}


def answers(verb, data, folder):
    result, found = (VERBS | LINES)[verb](data), {}
    for name in public(result):
        found[name] = value = getattr(result, name)
        if not inspect.ismethod(value):
            continue
        if name == "anova":  # which only a formula has
            value = tt.fit("made ~ position", data).anova
        path = folder / f"{verb}{SUFFIXES.get(name)}"
        outcome = {"outcome": "b"} if verb in LINES and name in ("odds", "price") else {}
        found[name] = value(**required(value, data=data, path=path) | OPTIONS.get(name, {}) | outcome)
    pyplot.close("all")
    assert all((folder / f"{verb}{suffix}").exists() for suffix in SUFFIXES.values())
    assert "is left out" not in (folder / f"{verb}.html").read_text("utf-8")
    loaded = tt.load(folder / f"{verb}.json")
    return found | {"text": repr(result), "page": result._repr_html_(), "loaded": loaded.table}


@cache
def expected(verb, folder):
    return answers(verb, GAMES, folder)


def check(verb, convert, kind, folder, monkeypatch):
    """`kind` is the class of frame in which tables should come back."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # a report draws every plot; rendering is the cost
    found = answers(verb, convert(GAMES), folder)
    for name, wanted in expected(verb, folder).items():
        if isinstance(wanted, pl.DataFrame):
            assert isinstance(found[name], kind), name
            assert_frame_equal(_plain(found[name]), _plain(wanted), check_dtypes=False, rel_tol=1e-6)
        elif isinstance(wanted, float):
            np.testing.assert_allclose(found[name], wanted, rtol=1e-6, err_msg=name)
        elif isinstance(wanted, str | int):
            assert found[name] == wanted, name
        else:
            assert type(found[name]) is type(wanted), name


def _plain(table):
    """By way of pandas, which has no type for dates alone, nor for whole numbers with blanks."""
    frame = pl.from_pandas(table) if isinstance(table, pd.DataFrame) else pl.DataFrame(pa.table(table))
    return frame.cast({pl.Date: pl.Datetime("ms"), pl.Datetime: pl.Datetime("ms"), pl.Categorical: pl.String})
