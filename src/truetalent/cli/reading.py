"""--means, --contrast, --slopes and --relativities: a table that is read from a model, shown in the model's place."""

import warnings
from typing import Any

import truetalent as tt
from truetalent.cli.values import pair
from truetalent.display.views.base import View
from truetalent.display.views.reading import ReadingView
from truetalent.errors import listed
from truetalent.results.model_result import ModelResult
from truetalent.results.predicting import PredictionWarning

_KINDS = ("means", "contrast", "slopes", "relativities")


def check(asked: dict[str, Any]) -> None:
    """Whatever can be found wrong before the model is fitted."""
    if len(asked.keys() & _KINDS) != 1:
        flags = listed((f"--{kind}" for kind in _KINDS), "or")
        raise tt.Error(f"With {listed(f'--{flag}' for flag in asked)}, give exactly one of {flags}.")
    if "relativities" in asked and "scale" in asked:
        raise tt.Error("--scale does not apply to --relativities, which are ratios of means. Leave it out.")
    _values(asked.get("at", []))


def read(view: View[Any], asked: dict[str, Any], call: dict[str, Any]) -> ReadingView:
    result, options = view.result, dict(asked)
    (kind,) = asked.keys() & _KINDS
    if not isinstance(result, ModelResult):
        raise tt.Error(f"--{kind} reads what fit or sample saved, and this is a {type(result).__name__}. Leave it out.")
    names = options.pop(kind)
    if "at" in options:
        options["at"] = _values(options["at"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PredictionWarning)
        frame = getattr(result, kind)(names[0] if isinstance(names, list) and len(names) == 1 else names, **options)
    return ReadingView(result, kind, frame, list(dict.fromkeys(str(one.message) for one in caught)), call | asked)


def _values(assignments: list[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in (pair("at", text) for text in assignments):
        values.setdefault(name, []).append(value)
    return values
