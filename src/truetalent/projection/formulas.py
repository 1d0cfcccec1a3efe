"""Named formulas, which are a projection's model: graph nodes on a panel's columns, its parameters and each other.

A formula stands in another as a column of its name. Saved files hold them as text in the model language.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from truetalent.language import functions as f
from truetalent.language.graph import COLUMN, PARAMETER, TIMELINE, ZERO, Node, leaf, walk
from truetalent.language.printing import Printer
from truetalent.language.statements import ModelReader, NamedColumns
from truetalent.language.syntax import Syntax

Formulas = Mapping[str, Node]


def column(name: str) -> Node:
    return leaf(COLUMN, name)


def parameter(name: str) -> Node:
    return leaf(PARAMETER, name)


Y, N, PLAYED, TIME = map(column, ("y", "n", "played", "time"))


def past(x: Node, *by: str, half_life: Node | None = None) -> Node:
    """The sum over the group's strictly earlier rows, which fades if it has a half-life."""
    rate = math.log(2) / half_life if half_life else ZERO
    return f.past(x, rate, 0, leaf(TIMELINE, (by, TIME)))


def present(x: Node, *by: str) -> Node:
    """The sum over all of the group's rows at the same time."""
    return f.past(x, ZERO, -1, leaf(TIMELINE, (by, TIME)))


def dependencies(formulas: Formulas, roots: Iterable[Node]) -> dict[str, None]:
    """The columns, parameters and formulas that these nodes rest on, as a set with each after those it uses."""
    names: dict[str, None] = {}

    def visit(nodes: Iterable[Node]) -> None:
        for node in walk(nodes):
            if node.op in (COLUMN, PARAMETER) and node.label not in names:
                if node.label in formulas:
                    visit([formulas[node.label]])
                names[node.label] = None

    visit(roots)
    return names


@lru_cache(maxsize=32)  # each split of a backtest has the same formulas
def print_formulas(formulas: tuple[tuple[str, Node], ...]) -> Mapping[str, str]:
    printer = Printer()
    return {name: printer.expression(formula) for name, formula in formulas}


@lru_cache(maxsize=32)
def parse_formulas(texts: tuple[tuple[str, str], ...], columns: frozenset[str]) -> Formulas:
    """From each formula's name and text. Any name in them that is neither a column nor a formula is a parameter."""
    known = NamedColumns([*columns, *dict(texts)])
    syntaxes = {name: Syntax(f"({text})") for name, text in texts}  # in brackets, text may run over several lines
    return {name: ModelReader(syntax, known).read(syntax.expression()) for name, syntax in syntaxes.items()}
