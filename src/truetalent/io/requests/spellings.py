"""Quoted text that matches no cell, such as pos == 'c' among Cs, which would be false on every row unnoticed."""

from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from truetalent.errors import listed, nearest
from truetalent.io.cells.numbers import trimmed
from truetalent.io.readers.source import Source
from truetalent.io.repair.names import clean_names
from truetalent.io.table import EngineError, Table
from truetalent.language.functions import equal, unequal
from truetalent.language.graph import COLUMN, TEXT, Node, walk

_SUGGESTED = 10_000  # labels among which the nearest are sought


def unmatched_text_notes(source: Source, roots: Iterable[Node]) -> list[str]:
    notes = []
    for sides in ({arg.op: arg.label for arg in node.args} for node in walk(roots) if node.op in (equal, unequal)):
        if sides.keys() != {COLUMN, TEXT} or not source.is_text(name := sides[COLUMN]):
            continue
        text, labels = sides[TEXT], _labels(source.sample([name]), name)
        if source.lazy and not (labels == text).any():
            with suppress(EngineError):
                labels = _labels(source.lazy.distinct(name), name)
        if not (labels == text).any():
            close = nearest(text, labels.sort().head(_SUGGESTED))
            hint = f" Did you mean {listed(map(repr, close), 'or')}?" if close else ""
            notes.append(f"No cell of {name} is {text!r}.{hint}")
    return notes


def _labels(table: Table, name: str) -> pl.Series:
    """As a filter sees them: without their marks."""
    words = table.distinct(name)
    if not len(words):
        return trimmed(table.column(name)).drop_nulls().unique()
    return cleaned.names.unique() if (cleaned := clean_names(words.alias(name), words)) else words
