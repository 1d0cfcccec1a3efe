"""Separate skill from luck."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from truetalent.errors import DataError, Error, FileError, FitError, ModelError

if TYPE_CHECKING:
    from truetalent.methods.backtest import backtest
    from truetalent.methods.compare import compare
    from truetalent.methods.fit import fit
    from truetalent.methods.project import project
    from truetalent.methods.regress import regress
    from truetalent.methods.sample import sample
    from truetalent.methods.simulate import simulate
    from truetalent.methods.stability import stability
    from truetalent.results.modelled import PredictionWarning
    from truetalent.results.talent import Talent
    from truetalent.saving.files import load

__version__ = "0.1.0"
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
    "regress",
    "sample",
    "simulate",
    "stability",
]

_HOMES = {"PredictionWarning": "results.modelled", "Talent": "results.talent", "load": "saving.files"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a verb on first use, so that a command pays only for its own."""
        if name not in __all__:
            raise AttributeError(f"module 'truetalent' has no attribute {name!r}")
        return getattr(import_module(f"truetalent.{_HOMES.get(name, 'methods.' + name)}"), name)

    def __dir__() -> list[str]:
        return __all__
