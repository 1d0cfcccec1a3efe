"""Turn Python syntax trees into graph nodes, by recursive descent over the constructs that the language allows."""

import ast
import math
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import reduce
from typing import Protocol

from truetalent.errors import unknown
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.graph import COLUMN, CONSTANT, TEXT, Node, constant, leaf
from truetalent.language.syntax import Syntax

MAX_DEPTH = 100

_ARITHMETIC: dict[type, Callable[[Node, Node], Node]] = {
    ast.Add: g.add,
    ast.Sub: g.subtract,
    ast.Mult: g.multiply,
    ast.Div: g.divide,
    ast.Pow: f.power,
    ast.FloorDiv: lambda a, b: f.floor(a / b),
    ast.Mod: lambda a, b: a - b * f.floor(a / b),
}
_COMPARISONS: dict[type, Callable[[Node, Node], Node]] = {
    ast.Lt: f.less,
    ast.LtE: f.at_most,
    ast.Gt: lambda a, b: f.less(b, a),
    ast.GtE: lambda a, b: f.at_most(b, a),
    ast.Eq: f.equal,
    ast.NotEq: f.unequal,
}


class Columns(Protocol):
    """What the language needs to know of a table."""

    @property
    def names(self) -> Sequence[str]: ...

    def find(self, name: str) -> str | None:
        """The column that a name means, whatever its case and spacing."""


def parse_expression(text: str, columns: Columns) -> Node:
    """A filter, or anything given in place of a column. An exact column name wins over reading it as an expression."""
    if (name := columns.find(text)) is not None:
        return leaf(COLUMN, name)
    syntax = Syntax(text)
    return Reader(syntax, columns).read(syntax.expression())


class Reader:
    """Reads expressions of columns. A model's reader adds parameters, definitions and effects."""

    def __init__(self, syntax: Syntax, columns: Columns) -> None:
        self.syntax, self.columns = syntax, columns
        self._depth = 0

    def read(self, tree: ast.expr, text: bool = False) -> Node:
        """`text` says whether quoted text may stand here."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.syntax.error(tree, f"This nests more than {MAX_DEPTH} deep. Write it more simply.")
        node = self._read(tree)
        self._depth -= 1
        if node.op is TEXT and not text:
            raise self.syntax.error(tree, "Text can only be compared with a column. Quote a column name in backticks.")
        if node.op is CONSTANT and not math.isfinite(node.label):
            raise self.syntax.error(tree, "This is too large, or is not a number. Check the arithmetic.")
        return node

    def _read(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(value=str() as value):
                return leaf(TEXT, value)
            case ast.Constant(value=float() as value):
                return constant(value)
            case ast.Name():
                return self.name(tree)
            case ast.BinOp():
                return self._arithmetic(tree)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Not() as op):
                inner = self.read(tree.operand)
                if isinstance(op, ast.Not):
                    return f.equal(inner, 0)
                return -inner if isinstance(op, ast.USub) else inner
            case ast.BoolOp():
                return reduce(f.both if isinstance(tree.op, ast.And) else f.either, map(self.read, tree.values))
            case ast.Compare():
                links = zip([tree.left, *tree.comparators], tree.ops, tree.comparators, strict=False)
                return reduce(f.both, [self._compare(*link) for link in links])
            case ast.IfExp():
                yes, test, no = self.read(tree.body), self.read(tree.test), self.read(tree.orelse)
                return f.where(test, yes, no)
            case ast.Call(func=ast.Name(id=name)):
                return self.call(name, tree)
            case ast.Subscript(value=ast.Name(id=name)):
                return self.level(name, tree)
        raise self.syntax.error(tree, "This is not part of the model language. Is an operator such as * missing?")

    def _arithmetic(self, tree: ast.expr) -> Node:
        # A long sum leans left; follow it by a loop, so that its length is not counted as depth.
        spine = []
        while isinstance(tree, ast.BinOp):
            spine.append(tree)
            tree = tree.left
        node = self._operand(tree, spine[-1].op)
        for link in reversed(spine):
            node = _ARITHMETIC[type(link.op)](node, self._operand(link.right, link.op))
        return node

    def _operand(self, tree: ast.expr, op: ast.operator) -> Node:
        """On either side of a minus, quoted text is a date: days since 1970, as a column of dates is."""
        if not (isinstance(op, ast.Sub) and isinstance(tree, ast.Constant) and isinstance(tree.value, str)):
            return self.read(tree)
        try:
            return constant((datetime.fromisoformat(tree.value) - datetime(1970, 1, 1)) / timedelta(days=1))
        except (ValueError, TypeError):
            raise self.syntax.error(
                tree, "Expected a date such as '2020-01-31'. Quote a column in backticks."
            ) from None

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Node:
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, ast.Tuple | ast.List) or not right.elts:
                raise self.syntax.error(right, 'Expected a list of choices, such as ["C", "PF"].')
            among = reduce(f.either, [self._compare(left, ast.Eq(), choice) for choice in right.elts])
            return among if isinstance(op, ast.In) else f.equal(among, 0)
        a, b = self.read(left, text=True), self.read(right, text=True)
        for one, other, place in ((a, b, right), (b, a, left)):
            if one.op is TEXT and (other.unknowns or not other.rowwise):
                raise self.syntax.error(place, "Text can only be compared with a column, and this is not one.")
        return _COMPARISONS[type(op)](a, b)

    def name(self, tree: ast.Name) -> Node:
        if (name := self.columns.find(tree.id)) is not None:
            return leaf(COLUMN, name)
        if tree.id == "pi":
            return constant(math.pi)
        raise self.syntax.error(tree, unknown("column", tree.id, self.columns.names))

    def level(self, name: str, tree: ast.Subscript) -> Node:
        raise self.syntax.error(tree, "Effects such as this belong in a model, not in a filter or a column.")

    def call(self, name: str, tree: ast.Call) -> Node:
        if name not in f.FUNCTIONS:
            raise self.syntax.error(tree.func, f"{unknown('function', name, self.functions())} To multiply, write *.")
        fewest, most, build = f.FUNCTIONS[name]
        if tree.keywords or not fewest <= len(tree.args) <= most:
            wanted = "1 argument" if fewest == 1 else f"{fewest} arguments"
            wanted += " or more" if most > fewest else ""
            raise self.syntax.error(tree, f"{name} takes {wanted}, without keywords.")
        on_blanks = name in ("missing", "fill")
        args = [self.read(arg, text=on_blanks and i == 1) for i, arg in enumerate(tree.args)]
        if on_blanks and (args[0].unknowns or not args[0].rowwise):
            raise self.syntax.error(tree.args[0], f"{name} needs a column here.")
        return build(*args)

    def functions(self) -> list[str]:
        return sorted(f.FUNCTIONS)
