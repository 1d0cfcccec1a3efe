"""The public verbs. Each checks its options, reads the rows, calls the layers below, and builds a result."""

from importlib import import_module
from typing import Any

VERBS = ("backtest", "compare", "fit", "project", "rate", "regress", "sample", "simulate", "stability", "suggest")


def verb_named(name: str) -> Any:
    """Import one verb, so that a command pays only for its own."""
    return getattr(import_module(f"{__name__}.{name}"), name)
