"""`truetalent predict` and `price`: a saved result's answers, beside the new rows' own columns."""

import warnings
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import polars as pl

import truetalent as tt
from truetalent.arrays import Ints
from truetalent.display.views.base import in_polars
from truetalent.display.views.prediction import InputColumns, PredictionView
from truetalent.errors import DataError, listed
from truetalent.io.cells.labels import row_of_each
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.expressions import can_parse, parse
from truetalent.io.requests.translate import columns_of
from truetalent.results.match_predictions import PredictsMatches
from truetalent.results.model_result import ModelResult
from truetalent.results.predicting import PredictionWarning, Predicts
from truetalent.results.regression import Regression

_MAX_NAMES = 2


class _NewRows(Source):
    """A table that remembers which of its rows were answered."""

    answered: Ints | None = None

    def answer(self, frame: pl.DataFrame, rows: Ints | None) -> pl.DataFrame:
        self.answered = rows
        return frame

    def answer_with_inputs(self, frame: pl.DataFrame, rows: Ints) -> pl.DataFrame:
        """The view adds them, as each kind of output needs them."""
        return self.answer(frame, rows)


def predict(
    saved: str, data: str, sheet: str | None = None, encoding: str | None = None, verb: str = "predict", **given: Any
) -> PredictionView:
    call = {"verb": verb, "saved": saved, "data": data, "sheet": sheet, "encoding": encoding} | given
    result = loaded = in_polars(tt.load(saved))
    kind = type(result).__name__
    if not isinstance(result, Predicts):
        raise tt.Error(f"{saved} holds a {kind}, which cannot predict. Save from regress, fit, sample or project.")
    work: Any
    if verb == "price":
        work, what = result.price, "prices"
        if "line" not in given and "home" not in signature(work).parameters:
            raise tt.Error("Say what is bet on: give --line, with a number or a column.")
    elif "draws" in given:
        work, what = result.simulate, "simulations"
    elif "line" in given:
        work, what = result.odds, "odds"
    else:
        work, what = result.predict, "predictions"
    for flag in sorted(given.keys() - signature(work).parameters.keys()):
        remedy = "Add --draws, or leave it out" if flag == "seed" else "Leave it out"
        raise tt.Error(f"--{flag} does not apply to the {what} of a {kind}. {remedy}.")
    opened = open_source(data, sheet, encoding, result.literal_cells)
    # A model's answers go beside the whole table, which is thus read once.
    source = _NewRows(opened.table if isinstance(result, ModelResult) else opened.content, path=data)
    if type(result) is Regression and what == "predictions":  # with `adjust`, each row has its own
        return _records(result, source, call)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PredictionWarning)
        frame = work(source, **given)
    notes = [str(warning.message) for warning in caught] + result.unseen(source, where=given.get("where"))
    inputs = None
    if source.answered is not None:
        printed = _market_columns(result, source, given) if verb == "price" else _naming_columns(result, source)
        inputs = InputColumns(source, source.names, source.answered, printed)
    return PredictionView(loaded, frame, list(dict.fromkeys(notes)), call, inputs)


def _market_columns(result: object, source: Source, given: dict[str, Any]) -> list[str]:
    """Those that say whose bet a row is, and then its line and prices."""
    quoted = [
        given[flag] for flag in ("line", "over", "under", "home", "draw", "away") if isinstance(given.get(flag), str)
    ]
    quoted = columns_of([parse(source, text) for text in quoted if can_parse(source, text)])
    naming = result.reader.sides if isinstance(result, PredictsMatches) else getattr(result, "entity", [])
    names = [*filter(None, map(source.find, naming))]
    return list(dict.fromkeys([*(names or _first_texts(source, quoted)), *quoted]))


def _naming_columns(model: object, source: Source) -> list[str]:
    """A model's answers name no row, so they are printed after the file's first columns of text and those it reads."""
    if not isinstance(model, ModelResult):
        return []
    used = [found for name in model.columns.values() if (found := source.find(name))]
    return list(dict.fromkeys(_first_texts(source, []) + used))


def _first_texts(source: Source, but: list[str]) -> list[str]:
    names = []
    for name in (name for name in source.names[:5] if name not in but):
        with suppress(DataError):  # a column that is only printed may hold anything, such as dates in no clear order
            names += [name] * source.is_text(name)
    return names[:_MAX_NAMES]


def _records(result: Regression, source: Source, call: dict[str, Any]) -> PredictionView:
    """A regression adds up each entity's rows, so it keeps the columns that are the same in all of them."""
    frame, notes = result.predicted(source, call.get("where"))
    rows, places = result.places_in(frame, source, call.get("where"))
    rows, places = rows[places >= 0], places[places >= 0]
    if len(np.unique(places)) < len(frame):
        return PredictionView(result, frame, notes, call)
    table, one = source.table, rows[row_of_each(places)]
    own, standing = np.searchsorted(table.rows, rows), np.searchsorted(table.rows, one[places])
    kept = [name for name in table.names if table.as_given(name)[own].equals(table.as_given(name)[standing])]
    if varying := [name for name in table.names if name not in kept]:
        notes.append(f"Rows were added up, so columns that vary for an entity are not kept: {listed(varying)}.")
    return PredictionView(result, frame, notes, call, InputColumns(source, kept, one, []))
