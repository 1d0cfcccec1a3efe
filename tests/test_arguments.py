"""An argument of the wrong type gets one of our own errors, from every verb and every method."""

import contextlib
import inspect
import io

import every_method
import numpy as np
import polars as pl
import pytest
from every_method import GAMES, LINE, THREES
from matplotlib import pyplot

import truetalent as tt

WRONG = [[0.5, 0.7], {"a": "b"}, io.BytesIO(), np.array([0.5, 0.7]), slice(3), 10**400, pl.col("made") > 1, "0.9"]
CALLS = {
    "regress": {"data": GAMES, **THREES, "method": "tango"},
    "fit": {"model": LINE, "data": GAMES},
    "sample": {"model": LINE, "data": GAMES, "draws": 100},
    "project": {"data": GAMES, **THREES, "time": "season", "method": "marcel"},
    "backtest": {"data": GAMES, **THREES, "time": "date", "methods": ["raw"]},
    "stability": {"data": GAMES, **THREES},
    "simulate": {"entities": 5},
}


def try_each_wrong(function, usual):
    """Some of these values are right for some parameters, so a call may also succeed."""
    for name in inspect.signature(function).parameters.keys() - {"options"}:
        for wrong in WRONG:
            with contextlib.suppress(tt.Error):
                function(**usual | {name: wrong})


@pytest.mark.parametrize("verb", CALLS)
def test_verbs_and_methods(verb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try_each_wrong(getattr(tt, verb), CALLS[verb])
    result = getattr(tt, verb)(**CALLS[verb])
    for name in set(every_method.public(result)) - {"save", "report", "to_excel"}:
        if inspect.isfunction(getattr(type(result), name)):
            try_each_wrong(method := getattr(result, name), every_method.required(method, data=GAMES))
    pyplot.close("all")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: tt.fit(LINE, GAMES, level="0.9"), "level is '0.9', but it must be a number. Leave out the quotes"),
        (lambda r: r.trials_for([0.5, 0.7]), r"is \[0.5, 0.7\], but it must be a number. Give one at a time"),
        (lambda r: r[["player", "talent"]], "use .table"),
        (lambda r: r.save(io.BytesIO()), "of type BytesIO. Give a file's name"),
        (lambda r: r.to_excel(io.BytesIO()), "of type BytesIO. Give a file's name"),
        (lambda r: r.report(io.StringIO()), "of type StringIO. Give a file's name"),
        (lambda r: r[:3], "use .table"),
        (lambda r: tt.regress(GAMES, **THREES, lower_is_better="no"), "must be True or False"),
    ],
)
def test_the_messages(mistake, message):
    with pytest.raises(tt.Error, match=message):
        mistake(tt.regress(**CALLS["regress"]))


def test_a_talent():
    for name in ("mean", "ballast", "luck", "luck_sd"):
        for wrong in WRONG:
            with pytest.raises(tt.Error):
                tt.Talent(**{"mean": 0.5, "ballast": 9, name: wrong})


def test_numbers_out_of_range():
    with pytest.raises(tt.Error, match="too large"):
        tt.Talent.from_spread(10**400, 162, mean=0.5)
    with pytest.raises(tt.Error, match="points is -1"):
        tt.Talent(mean=0.5, ballast=70).curves(-1)
    r = tt.regress({"y": [1, 5, 9], "n": [20, 20, 20]}, successes="y", trials="n")
    for method, population in ((r.funnel, -1), (r.shape, -1), (r.shape, 1)):
        with pytest.raises(tt.Error, match="from 0 to 0"):
            method(population)


def test_who_is_in_a_regression():
    result = tt.regress(**CALLS["regress"], by="season")
    assert "Player 2" in result and "Nobody" not in result


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(tt.PredictionWarning) as caught:
        tt.fit(LINE, GAMES).predict({"tried": [1000]})
    assert caught[0].filename == __file__
