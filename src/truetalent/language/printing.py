"""Print graph nodes as model text. Parsing what is printed gives the same nodes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Distribution
from truetalent.language.graph import CONSTANT, LEVEL, TEXT, TIMELINE, ZERO, Node, walk

_LINE_WIDTH = 120  # a longer definition has a line for each of its terms
_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)  # precedence, loosest first
_OPERATORS = {
    f.less: (" < ", _COMPARISON),
    f.at_most: (" <= ", _COMPARISON),
    f.equal: (" == ", _COMPARISON),
    f.unequal: (" != ", _COMPARISON),
    g.add: (" + ", _SUM),
    g.subtract: (" - ", _SUM),
    g.multiply: ("*", _PRODUCT),
    g.divide: (" / ", _PRODUCT),
}


class _Printed(NamedTuple):
    terms: list[str]  # the operands of its outermost operators, each after its sign
    precedence: int


class Printer:
    """`names` gives other text for columns, parameters and effects, each fit to stand in a product."""

    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self._names = names or {}
        self._printed: dict[Node, _Printed] = {}

    def name(self, name: str) -> str:
        return self._names.get(name, name)

    def expression(self, node: Node, precedence: int = _COMPARISON) -> str:
        """In brackets if it binds less tightly than `precedence`."""
        if node not in self._printed:
            for part in walk([node], stop=self._printed.__contains__):  # from the leaves, as a sum may be very long
                if part not in self._printed and part.op is not TIMELINE:
                    self._printed[part] = self._print(part)
        text = "".join(self._printed[node].terms)
        return text if self._printed[node].precedence >= precedence else f"({text})"

    def definition(self, name: str, node: Node) -> str:
        line = f"{self.name(name)} = {self.expression(node)}"
        terms = self._printed[node].terms
        if len(line) <= _LINE_WIDTH or len(terms) == 1:
            return line
        return f"{self.name(name)} = (" + "\n    ".join(term.strip() for term in terms) + ")"

    def statement(self, left: Node, distribution: Distribution) -> str:
        """A ~ line, for a distribution that takes its arguments in order."""
        return f"{self.expression(left)} ~ {self._call(distribution.name, *distribution.args)}"

    def _print(self, node: Node) -> _Printed:
        if atom := self._leaf(node) or self._function(node):
            return _Printed([atom], _SIGN if atom.startswith("-") else _ATOM)
        if node.op is g.negate:
            return _Printed([f"-{self.expression(node.args[0], _POWER)}"], _SIGN)
        left, right = node.args
        if node.op is f.power or (node.op is g.multiply and left is right):
            exponent = self.expression(right, _ATOM) if node.op is f.power else "2"
            return _Printed([f"{self.expression(left, _ATOM)}^{exponent}"], _POWER)
        sign, precedence = _OPERATORS[node.op]
        if precedence != _COMPARISON and self._printed[left].precedence == precedence:
            terms = self._printed[left].terms
        else:
            terms = [self.expression(left, precedence + 1)]
        return _Printed([*terms, sign + self.expression(right, precedence + 1)], precedence)

    def _leaf(self, node: Node) -> str | None:
        if node.op is CONSTANT:
            return repr(node.label).removesuffix(".0")
        if node.op is TEXT:
            return f"'{node.label}'" if '"' in node.label else f'"{node.label}"'
        if node.op is LEVEL:
            name, index = node.label
            return f"{self.name(name)}[{', '.join(map(self.name, index))}]"
        return None if node.args else self.name(node.label)

    def _function(self, node: Node) -> str | None:
        """A call, if the node is one. logit and clip are made of several nodes, and are known by their shape."""
        first = node.args[0]
        if node.op is f.past:
            return self._past(*node.args)
        if node.op is g.subtract and first.op is f.log and f.logit(first.args[0]) is node:
            return self._call("logit", first.args[0])
        if node.op is f.minimum and first.op is f.maximum:
            return self._call("clip", *first.args, node.args[1])
        return self._call(node.op.name, *node.args) if node.op.name in f.FUNCTIONS else None

    def _call(self, function: str, *args: Node) -> str:
        return f"{function}({', '.join(map(self.expression, args))})"

    def _past(self, x: Node, rate: Node, order: Node, timeline: Node) -> str:
        by, time = timeline.label
        arguments = [self.expression(x)]
        if groups := ", ".join(map(self.name, by)):
            arguments.append(f"by=[{groups}]" if "," in groups else f"by={groups}")
        arguments.append(f"time={self.expression(time)}")
        if rate is not ZERO:
            half_life = rate.args[1] if rate.op is g.divide else math.log(2) / rate
            arguments.append(f"half_life={self.expression(half_life)}")
        return f"{'past' if order is ZERO else 'present'}({', '.join(arguments)})"
