"""Terms that are ratios, such as hr/pa. Each has a sample of its own, its denominator, which may be 0."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import parse
from truetalent.language.graph import COLUMN, walk
from truetalent.language.stateful import STATEFUL
from truetalent.language.syntax import Syntax


class Ratio(NamedTuple):
    """Expressions of a table's columns."""

    value: str  # the term, or 0 where it has no sample
    sample: str  # of several denominators, the least


def sample_key(term: str) -> str:
    """What a ratio's sample is called among the numbers that were read."""
    return f"the denominator of {term}"


def ratio_of(source: Source, term: str) -> Ratio | None:
    """None unless the term divides one thing that differs from row to row by another."""
    if source.find(term) is not None:
        return None
    syntax = Syntax(term)
    sizes = dict.fromkeys(f"abs({text})" for text in _denominators(source, syntax, syntax.expression()))
    if not sizes:
        return None
    sample = f"min({', '.join(sizes)})" if len(sizes) > 1 else next(iter(sizes))
    return Ratio(f"(({term}) if {sample} > 0 else 0)", sample)


def _denominators(source: Source, syntax: Syntax, tree: ast.AST) -> Iterator[str]:
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Div):
        above, below = syntax.source(tree.left), syntax.source(tree.right)
        if _differs_by_row(source, above) and _differs_by_row(source, below):
            yield below
    for part in ast.iter_child_nodes(tree):
        yield from _denominators(source, syntax, part)


def _differs_by_row(source: Source, text: str) -> bool:
    return any(node.op is COLUMN for node in walk([parse(source, f"({text})")], stop=lambda node: node.op in STATEFUL))
