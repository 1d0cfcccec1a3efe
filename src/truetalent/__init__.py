"""Separate skill from luck."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from truetalent import api, outputs
from truetalent.errors import DataError, Error, FileError, FitError, ModelError
from truetalent.results import ports
from truetalent.version import __version__ as __version__

if TYPE_CHECKING:
    from truetalent.api.backtest import backtest
    from truetalent.api.compare import compare
    from truetalent.api.fit import fit
    from truetalent.api.project import project
    from truetalent.api.rate import rate
    from truetalent.api.regress import regress
    from truetalent.api.sample import sample
    from truetalent.api.simulate import simulate
    from truetalent.api.stability import stability
    from truetalent.api.suggest import suggest
    from truetalent.results.predicting import PredictionWarning
    from truetalent.results.talent import Talent
    from truetalent.saving.files import load

ports.connect(outputs)

__all__ = [
    "DataError",
    "Error",
    "FileError",
    "FitError",
    "ModelError",
    "PredictionWarning",
    "Talent",
    "backtest",
    "compare",
    "fit",
    "load",
    "project",
    "rate",
    "regress",
    "sample",
    "simulate",
    "stability",
    "suggest",
]

_HOMES = {"PredictionWarning": "results.predicting", "Talent": "results.talent", "load": "saving.files"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a verb on first use, so that a command pays only for its own."""
        if name not in __all__:
            raise AttributeError(f"module 'truetalent' has no attribute {name!r}")
        if name in api.VERBS:
            return api.verb_named(name)
        return getattr(import_module(f"truetalent.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
