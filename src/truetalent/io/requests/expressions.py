"""Read what a user gives in place of a column: its name, or an expression of columns."""

import ast
import re
from collections.abc import Iterable
from itertools import accumulate

from truetalent.errors import DataError, Error, ModelError, nearest
from truetalent.io.readers.source import Source
from truetalent.language import stateful
from truetalent.language.expression import Reader
from truetalent.language.graph import COLUMN, Node, leaf, substitute, walk
from truetalent.language.syntax import Syntax, quoted

_FACTOR = re.compile(r"\s*(?:as\.)?factor\s*\((.+)\)\s*")


def names_of(given: str | Iterable[str] | None) -> list[str]:
    """One column, several or none, as a list."""
    if given is None:
        return []
    names = given if isinstance(given, list | tuple) else [given]
    return list(dict.fromkeys(map(as_text, names)))


def as_text(given: object) -> str:
    if not isinstance(given, str):
        raise DataError(f"Expected a column's name or an expression, as text, but got {str(given)[:60]}.")
    return str(given)


def as_operand(source: Source, text: str) -> str:
    """A column or an expression, fit to stand in a product."""
    return quoted(name) if (name := source.find(text)) else f"({text})"


def inside_factor(source: Source, text: str) -> str | None:
    """The x of factor(x), which asks for a column or an expression as labels."""
    found = _FACTOR.fullmatch(text)
    if not found or source.find(text) is not None:
        return None
    depths = accumulate((sign == "(") - (sign == ")") for sign in found[1])
    return found[1].strip() if min(depths) >= 0 else None


class _TableExpressionReader(Reader):
    """Adds mean() and sd(), which here are worked out on the table."""

    def call(self, name: str, tree: ast.Call) -> Node:
        if name in ("spline", "past"):
            raise self.syntax.error(tree, f"{name} belongs in a model. Use fit, or work it out as a column first.")
        if name == "factor":
            raise self.syntax.error(tree, "factor(x) is a whole term of toward or adjust. Give each term by itself.")
        if name not in ("mean", "sd"):
            return super().call(name, tree)
        if tree.keywords or len(tree.args) != 1:
            raise self.syntax.error(tree, f"{name} takes one column.")
        statistic = stateful.mean if name == "mean" else stateful.sd
        return statistic(self.read(tree.args[0]), label=self.syntax.source(tree))

    def functions(self) -> list[str]:
        return sorted([*super().functions(), "mean", "sd"])


def parse(source: Source, text: Node | str) -> Node:
    """An exact column name wins over reading it as an expression. A model's node takes this table's spellings."""
    if isinstance(text, Node):
        if text.op is COLUMN:
            return leaf(COLUMN, source.column(text.label))
        columns = {node: leaf(COLUMN, source.column(node.label)) for node in walk([text]) if node.op is COLUMN}
        return substitute([text], columns)[0]
    text = as_text(text)
    try:
        if (name := source.find(text)) is not None:
            return leaf(COLUMN, name)
        syntax = Syntax(text)
        return _TableExpressionReader(syntax, source).read(syntax.expression())
    except ModelError:
        # A misspelt awkward name, such as 3P% or Total Cmp, would otherwise be reported as bad syntax.
        if not set(text) & set("=<>()`") and (nearest(text, source.names, 0.8) or not set(text) & set("+-*/^")):
            raise DataError(source.no_column(text)) from None
        raise


def can_parse(source: Source, text: str) -> bool:
    """Whether the table has every column that this needs."""
    try:
        parse(source, inside_factor(source, text) or text)
    except Error:
        return False
    return True
