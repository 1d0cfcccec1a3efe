"""`truetalent predict`: a saved result's predictions, odds or simulations for new rows."""

import warnings
from inspect import signature
from typing import Any

import polars as pl

import truetalent as tt
from truetalent.display.views.base import in_polars
from truetalent.display.views.prediction import PredictionView
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.results.model_result import ModelResult
from truetalent.results.predicting import PredictionWarning, Predicts
from truetalent.results.regression import Regression

_MAX_NAMES = 2


def predict(saved: str, data: str, sheet: str | None = None, **given: Any) -> PredictionView:
    call = {"verb": "predict", "saved": saved, "data": data, "sheet": sheet} | given
    result: Any = in_polars(tt.load(saved))
    kind = type(result).__name__
    if not isinstance(result, Predicts):
        raise tt.Error(f"{saved} holds a {kind}, which cannot predict. Save from regress, fit, sample or project.")
    work: Any
    if "draws" in given:
        work, what = result.simulate, "simulations"
    elif "line" in given:
        work, what = result.odds, "odds"
    else:
        work, what = result.predict, "predictions"
    for flag in sorted(given.keys() - signature(work).parameters.keys()):
        remedy = "Add --draws, or leave it out" if flag == "seed" else "Leave it out"
        raise tt.Error(f"--{flag} does not apply to the {what} of a {kind}. {remedy}.")
    source = open_source(data, sheet)
    if isinstance(result, Regression) and work == result.predict:
        return PredictionView(result, *result.predicted(source, **given), call)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PredictionWarning)
        frame = work(source, **given)
    notes = [str(warning.message) for warning in caught] + result.unseen(source, where=given.get("where"))
    if isinstance(result, ModelResult) and "draws" not in given:
        frame = _with_inputs(frame, result, source, given.get("where"))
    return PredictionView(result, frame, list(dict.fromkeys(notes)), call)


def _with_inputs(frame: pl.DataFrame, model: ModelResult, source: Source, where: str | None) -> pl.DataFrame:
    """A model's answers name no row, so they follow the file's first columns of text and those that it reads."""
    used = [found for name in model.columns.values() if (found := source.find(name))]
    names = [name for name in source.names[:5] if source.is_text(name)][:_MAX_NAMES]
    shown = [name for name in dict.fromkeys(names + used) if name not in frame.columns]
    return read(source, Request(labels=shown, where=where, every_row=True)).labels.hstack(frame) if shown else frame
