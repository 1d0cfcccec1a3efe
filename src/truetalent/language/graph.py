"""The expression graph: hash-consed, immutable nodes that simplify as they are built, with symbolic derivatives."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high

    def meet(self, other: Range) -> Range:
        return Range(max(self.low, other.low), min(self.high, other.high))


REAL, POSITIVE, UNIT = Range(), Range(0.0), Range(0.0, 1.0)


_primitives: dict[str, Primitive] = {}


def _primitive_named(name: str) -> Primitive:
    return _primitives[name]


class Primitive:
    """One operation, with all that any part of the product needs to know about it.

    value     its NumPy form; arguments broadcast, and are never changed
    partials  (node, *args) -> its derivative by each argument, as nodes; none means piecewise constant
    chain     (node, the arguments' derivatives) -> its derivative, where that is not a sum of partials
    simplify  (*args) -> a simpler equal node, or None
    range     where its values lie
    sheet     its spreadsheet form, with {0}, {1}, ... for the arguments; none means that there is no exact one
    frame     its form on Narwhals expressions; none means that it cannot be pushed into a lazy engine
    """

    __slots__ = ("chain", "frame", "name", "partials", "range", "sheet", "simplify", "value")

    def __init__(
        self,
        name: str,
        value: Callable[..., Any] | None = None,
        partials: Callable[..., Iterable[Node | float]] | None = None,
        *,
        chain: Callable[[Node, list[Node]], Node] | None = None,
        simplify: Callable[..., Node | None] | None = None,
        range: Range = REAL,
        sheet: str | None = None,
        frame: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.value, self.partials, self.chain = name, value, partials, chain
        self.simplify, self.range, self.sheet, self.frame = simplify, range, sheet, frame
        _primitives[name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _primitive_named, (self.name,)

    def __call__(self, *operands: Node | float, label: Any = None) -> Node:
        args = tuple([x if isinstance(x, Node) else constant(x) for x in operands])
        if self.value and all(x.op is CONSTANT for x in args):
            with np.errstate(all="ignore"):
                return constant(self.value(*[np.float64(x.label) for x in args]))
        return (self.simplify and self.simplify(*args)) or _intern(self, args, label)

    def __repr__(self) -> str:
        return self.name


class Node:
    """Equal expressions are the same object, so `is` compares them and shared parts are computed once."""

    __slots__ = ("__weakref__", "args", "label", "op", "rowwise", "unknowns")
    __array_ufunc__ = None  # so that a NumPy scalar times a node is a node

    op: Primitive
    args: tuple[Node, ...]
    label: Any  # a constant's value, or a leaf's name
    unknowns: frozenset[Node]  # the parameters, levels and slots below it; empty where it is data alone
    rowwise: bool  # whether it can differ from row to row

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled node comes back as the other process's own, so it can key a dataset there."""
        return _intern, (self.op, self.args, self.label)

    def __add__(self, other: Node | float) -> Node:
        return add(self, other)

    def __radd__(self, other: float) -> Node:
        return add(other, self)

    def __sub__(self, other: Node | float) -> Node:
        return subtract(self, other)

    def __rsub__(self, other: float) -> Node:
        return subtract(other, self)

    def __mul__(self, other: Node | float) -> Node:
        return multiply(self, other)

    def __rmul__(self, other: float) -> Node:
        return multiply(other, self)

    def __truediv__(self, other: Node | float) -> Node:
        return divide(self, other)

    def __rtruediv__(self, other: float) -> Node:
        return divide(other, self)

    def __neg__(self) -> Node:
        return negate(self)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})" if self.args else str(self.label)


# Leaves. A level's label is (effect name, index columns); a timeline's is (by columns, time node).
# A slot stands for a value that the engine supplies, and can be differentiated by.
CONSTANT, TEXT, COLUMN, TIMELINE = map(Primitive, ("constant", "text", "column", "timeline"))
PARAMETER, LEVEL, SLOT = map(Primitive, ("parameter", "level", "slot"))

_nodes: WeakValueDictionary[Any, Node] = WeakValueDictionary()
_lock = threading.Lock()
_NONE: frozenset[Node] = frozenset()


def _intern(op: Primitive, args: tuple[Node, ...], label: Any) -> Node:
    key = (op, args, label)
    with _lock:
        node = _nodes.get(key)
        if node is None:
            node = _nodes[key] = Node()
            node.op, node.args, node.label = op, args, label
            unknowns = frozenset([node]) if op in (PARAMETER, LEVEL, SLOT) else _NONE
            rowwise = op in (COLUMN, TIMELINE, LEVEL, SLOT)
            for arg in args:
                rowwise |= arg.rowwise
                if not arg.unknowns <= unknowns:
                    unknowns = unknowns | arg.unknowns if unknowns else arg.unknowns
            node.unknowns, node.rowwise = unknowns, rowwise
    return node


def constant(value: float) -> Node:
    value = float(value) + 0.0
    return _intern(CONSTANT, (), value if value == value else math.nan)


def leaf(op: Primitive, label: Any) -> Node:
    return _intern(op, (), label)


ZERO, ONE, MINUS_ONE = constant(0), constant(1), constant(-1)


def _add(a: Node, b: Node) -> Node | None:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    if b.op is negate:
        return a - b.args[0]
    return b - a.args[0] if a.op is negate else None


def _subtract(a: Node, b: Node) -> Node | None:
    if a is ZERO or b is ZERO:
        return -b if a is ZERO else a
    return a + b.args[0] if b.op is negate else None


def _multiply(a: Node, b: Node) -> Node | None:
    if b.op is CONSTANT:
        return b * a
    if a.op is CONSTANT:
        if a is ZERO or a is ONE or a is MINUS_ONE:
            return a if a is ZERO else b if a is ONE else -b
        if b.op is multiply and b.args[0].op is CONSTANT:
            return a * b.args[0] * b.args[1]
        return -a * b.args[0] if b.op is negate else None
    if a.op is negate:
        return -(a.args[0] * b)
    return -(a * b.args[0]) if b.op is negate else None


def _divide(a: Node, b: Node) -> Node | None:
    if a is ZERO or b is ONE:
        return a
    return -(a.args[0] / b) if a.op is negate else None


add: Primitive = Primitive("add", np.add, lambda *_: (1, 1), simplify=_add, sheet="({0}+{1})", frame=operator.add)
subtract: Primitive = Primitive(
    "subtract", np.subtract, lambda *_: (1, -1), simplify=_subtract, sheet="({0}-{1})", frame=operator.sub
)
multiply: Primitive = Primitive(
    "multiply", np.multiply, lambda _, a, b: (b, a), simplify=_multiply, sheet="({0}*{1})", frame=operator.mul
)
divide: Primitive = Primitive(
    "divide",
    np.divide,
    chain=lambda node, d: (d[0] - node * d[1]) / node.args[1],
    simplify=_divide,
    sheet="({0}/{1})",
    frame=operator.truediv,
)
negate: Primitive = Primitive(
    "negate",
    np.negative,
    lambda *_: (-1,),
    simplify=lambda a: a.args[0] if a.op is negate else None,
    sheet="(-{0})",
    frame=lambda x: x * -1,
)


def total(nodes: Iterable[Node]) -> Node:
    return sum(nodes, ZERO)


def name_of(unknown: Node) -> str:
    """A parameter's name, or that of the effect whose level this is."""
    return str(unknown.label[0] if unknown.op is LEVEL else unknown.label)


def names_in(nodes: Iterable[Node]) -> set[str]:
    """Of the parameters and effects under these nodes."""
    return {name_of(unknown) for node in nodes for unknown in node.unknowns}


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under the roots, arguments first. Nodes that `stop` picks are listed but not entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, entered = stack.pop()
        if entered:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node.args and not (stop and stop(node)):
                stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


def rewrite(roots: Iterable[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Rebuild from the leaves up, passing each rebuilt node through the rule."""
    roots = list(roots)
    new: dict[Node, Node] = {}
    for node in walk(roots):
        new[node] = rule(_rebuilt(node, new))
    return [new[root] for root in roots]


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    roots = list(roots)
    new: dict[Node, Node] = {}
    for node in walk(roots, stop=replacements.__contains__):
        new[node] = replacements.get(node) or _rebuilt(node, new)
    return [new[root] for root in roots]


def _rebuilt(node: Node, new: Mapping[Node, Node]) -> Node:
    args = tuple([new[arg] for arg in node.args])
    return node if args == node.args else node.op(*args, label=node.label)


def derivative(root: Node, by: Node) -> Node:
    """The exact derivative by a parameter, level or slot. It is a node, so it can be differentiated again."""
    slopes = {by: ONE}
    for node in walk([root], stop=lambda node: by not in node.unknowns):
        if node is by or by not in node.unknowns:
            continue
        inner = [slopes.get(arg, ZERO) for arg in node.args]
        if node.op.chain:
            slopes[node] = node.op.chain(node, inner)
        elif node.op.partials:
            partials = node.op.partials(node, *node.args)
            slopes[node] = total(d * partial for d, partial in zip(inner, partials, strict=True) if d is not ZERO)
    return slopes.get(root, ZERO)
