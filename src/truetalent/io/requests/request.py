"""Parse what a verb asks of a table (numbers, labels and a filter) into graph nodes."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from truetalent.errors import DataError, ModelError, nearest, unknown
from truetalent.io.readers.source import Source
from truetalent.io.requests.spellings import unmatched_text_notes
from truetalent.io.requests.translate import column_mean, column_sd, columns_of
from truetalent.io.table import is_pattern
from truetalent.language.expression import Reader
from truetalent.language.graph import COLUMN, Node, leaf
from truetalent.language.syntax import Syntax

KnownLabels = Mapping[str, pl.Series | Sequence[Any]]


def names_of(given: str | Iterable[str] | None) -> list[str]:
    """One column, several or none, as a list."""
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    return list(dict.fromkeys(map(as_text, names)))


def as_text(given: object) -> str:
    if not isinstance(given, str):
        raise DataError(f"Expected a column's name or an expression, as text, but got {str(given)[:60]}.")
    return str(given)


def quoted(name: str) -> str:
    """A column's name as an expression would have it."""
    return name if name.isidentifier() else f"`{name}`"


class _TableExpressionReader(Reader):
    """Adds mean() and sd(), which here are worked out on the table."""

    def call(self, name: str, tree: ast.Call) -> Node:
        if name in ("spline", "past"):
            raise self.syntax.error(tree, f"{name} belongs in a model. Use fit, or work it out as a column first.")
        if name not in ("mean", "sd"):
            return super().call(name, tree)
        if tree.keywords or len(tree.args) != 1:
            raise self.syntax.error(tree, f"{name} takes one column.")
        statistic = column_mean if name == "mean" else column_sd
        return statistic(self.read(tree.args[0]), label=self.syntax.source(tree))

    def functions(self) -> list[str]:
        return sorted([*super().functions(), "mean", "sd"])


def parse(source: Source, text: Node | str) -> Node:
    if isinstance(text, Node):
        return text
    text = as_text(text)
    try:
        if (name := source.find(text)) is not None:
            return leaf(COLUMN, name)
        syntax = Syntax(text)
        return _TableExpressionReader(syntax, source).read(syntax.expression())
    except ModelError:
        # A misspelt awkward name, such as 3P% or Total Cmp, would otherwise be reported as bad syntax.
        if not set(text) & set("=<>()`") and (nearest(text, source.names, 0.8) or not set(text) & set("+-*/^")):
            raise DataError(unknown("column", text, source.names)) from None
        raise


@dataclass
class Request:
    numbers: dict[str, Node]
    labels: dict[str, Node]
    where: Node | None
    where_text: str | None
    remembered: dict[str, float]  # each mean() and sd() outside the filter, by its text; it fills as they are met
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        source: Source,
        numbers: Mapping[str, Node | str],
        labels: Iterable[str],
        where: str | None,
        remembered: Mapping[str, float] | None = None,
    ) -> "Request":
        request = cls(
            {key: parse(source, text) for key, text in numbers.items()},
            {text: parse(source, text) for text in labels},
            None if where is None else parse(source, where),
            where,
            dict(remembered or {}),
        )
        request.notes = unmatched_text_notes(source, request.roots)
        return request

    def __post_init__(self) -> None:
        if name := next(filter(is_pattern, self.labels), None):
            raise DataError(f"A column of labels cannot be called {name!r}. Rename it.")

    @cached_property
    def label_columns(self) -> list[str]:
        return list(dict.fromkeys(node.label for node in self.labels.values() if node.op is COLUMN))

    @cached_property
    def filter_columns(self) -> list[str]:
        return columns_of([self.where] if self.where else [])

    @property
    def roots(self) -> list[Node]:
        return [*self.labels.values(), *self.numbers.values(), *filter(None, [self.where])]

    @cached_property
    def columns(self) -> list[str]:
        return columns_of(self.roots)
