"""Sums of many terms as single nodes, with exact derivatives of any order.

With weights proportional to exp(term), the slope of log sum exp(term) is the average of the term's slope, and the slope
of the average of g is the average of g' + g term', less the product of the averages of g and term'.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from truetalent.language.graph import SLOT, ZERO, Node, Primitive, derivative, leaf, total
from truetalent.language.program import Program
from truetalent.numerics.quadrature import gauss_legendre

MAX_TERMS = 1024  # a longer sum is added exactly at its ends, and integrated between them
_END = 192  # terms at each end: enough that those between change slowly from one to the next
_BLOCK = 1 << 16  # terms worked out at once


class Series:
    """`term(j, *args)` is the log of the j-th term. The first and last j are given with the arguments, row by row."""

    def __init__(self, arguments: int, term: Callable[..., Node]) -> None:
        self._arguments, self._build = arguments, term
        self._primitives: dict[Node | None, Primitive] = {}

    @cached_property
    def _slots(self) -> list[Node]:
        return [leaf(SLOT, ("series", i)) for i in range(self._arguments + 1)]

    @cached_property
    def _term(self) -> Node:
        return self._build(*self._slots)

    def log_sum(self, first: Node, last: Node, *args: Node) -> Node:
        return self._primitive(None)(first, last, *args)

    def average(self, of: Callable[..., Node], first: Node, last: Node, *args: Node) -> Node:
        """The mean of `of(j, *args)`, weighted by the terms."""
        return self._average(of(*self._slots), (first, last, *args))

    def _average(self, of: Node, args: tuple[Node, ...]) -> Node:
        return self._primitive(of)(*args) if of.unknowns else of

    def _primitive(self, of: Node | None) -> Primitive:
        def chain(node: Node, d: list[Node]) -> Node:
            parts = []
            for slot, slope in zip(self._slots[1:], d[2:], strict=True):
                if slope is not ZERO:
                    score = derivative(self._term, slot)
                    partial = self._average(score, node.args)
                    if of is not None:
                        partial = self._average(derivative(of, slot) + of * score, node.args) - node * partial
                    parts.append(slope * partial)
            return total(parts)

        if of not in self._primitives:
            program = Program([self._term] if of is None else [self._term, of])
            primitive = Primitive("series", lambda *args: self._add(program, *args), chain=chain)
            self._primitives.setdefault(of, primitive)
        return self._primitives[of]

    def _add(self, program: Program, first: Any, last: Any, *args: Any) -> Any:
        """The log of the sum of the program's first output, or if it has a second, the weighted mean of that."""
        shape = np.broadcast_shapes(*map(np.shape, (first, last, *args)))
        first, last = np.broadcast_to(first, shape).ravel(), np.broadcast_to(last, shape).ravel()
        flat = [np.ravel(arg if np.size(arg) == 1 else np.broadcast_to(arg, shape)) for arg in args]
        result = np.full(first.size, np.nan)
        # Rows go in order of length, in blocks, so that one long sum does not lengthen the rest.
        lengths = np.minimum(last - first + 1, MAX_TERMS + 1)
        live = np.flatnonzero(lengths > 0)
        live = live[np.argsort(-lengths[live].astype(np.int16), kind="stable")]
        while len(live):
            length = int(lengths[live[0]])
            rows = live[: _BLOCK // length]
            rows = rows[lengths[rows] > MAX_TERMS] if length > MAX_TERMS else rows
            live = live[len(rows) :]
            j, log_weights = _grid(first[rows], last[rows], length)
            values = [j, *[arg[rows] if len(arg) > 1 else arg for arg in flat]]
            term, *of = program(dict(zip(self._slots, values, strict=True)))
            term = np.where(j <= last[rows], term + log_weights, -np.inf)
            top = np.maximum(term.max(axis=0), -1e308)
            weights = np.exp(term - top)
            mass = weights.sum(axis=0)
            result[rows] = np.where(weights > 0, weights * of[0], 0).sum(axis=0) / mass if of else top + np.log(mass)
        return result.reshape(shape)


def _grid(first: Any, last: Any, length: int) -> tuple[Any, Any]:
    """The values of j, as (terms, rows), and the log of each one's weight."""
    if length <= MAX_TERMS:
        return (first[:1] if first.min() == first.max() else first) + np.arange(length)[:, None], 0.0
    # On a log-odds scale the nodes crowd toward both ends, where the terms may change fastest.
    nodes, weights = (x[:, None] for x in gauss_legendre(MAX_TERMS - 2 * _END))
    span, steps = last - first + 1, np.arange(_END)[:, None]
    reach = np.log(span / _END - 1)
    share = special.expit(reach * nodes)
    j = np.concatenate([first + steps, last - steps, first - 0.5 + span * share])
    return j, np.concatenate([np.zeros((2 * _END, len(first))), np.log(weights * reach * span * share * (1 - share))])
