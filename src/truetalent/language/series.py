"""Sums of many terms as single nodes, with exact derivatives of any order.

With weights proportional to exp(term), the slope of log sum exp(term) is the average of the term's slope, and the slope
of the average of g is the average of g' + g term', less the product of the averages of g and term'.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import SLOT, ZERO, Node, Primitive, derivative, leaf, total
from truetalent.language.program import Program
from truetalent.numerics.quadrature import gauss_legendre

MAX_TERMS = 1024  # a longer sum is added exactly at its ends, and integrated between them
_END = 192  # terms at each end: enough that those between change slowly from one to the next
_BLOCK = 1 << 16  # terms worked out at once
_MAX_KEPT = 1 << 20  # terms whose weights are kept for the next node
_MANY_ROWS = 100  # from which a start's own block costs less than the terms that it shares


class _Block(NamedTuple):
    rows: Ints
    values: dict[Node, Any]  # j, as (terms, rows), and the arguments
    weights: Floats  # each term's share of its sum
    log_sums: Floats


class Series:
    """`term(j, *args)` is the log of the j-th term. The first and last j are given with the arguments, row by row."""

    def __init__(self, arguments: int, term: Callable[..., Node]) -> None:
        self._arguments, self._build = arguments, term
        self._primitives: dict[Node | None, Primitive] = {}
        self._last: tuple[list[Floats], list[_Block]] | None = None

    @cached_property
    def _slots(self) -> list[Node]:
        return [leaf(SLOT, ("series", i)) for i in range(self._arguments + 1)]

    @cached_property
    def _term(self) -> Node:
        return self._build(*self._slots)

    @cached_property
    def _program(self) -> Program:
        return Program([self._term])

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
            program = None if of is None else Program([of])
            primitive = Primitive("series", lambda *args: self._add(program, *args), chain=chain)
            self._primitives.setdefault(of, primitive)
        return self._primitives[of]

    def _add(self, of: Program | None, *arguments: Any) -> Any:
        """The log of the sum, or the weighted mean of a program's output."""
        result = np.full(np.broadcast_shapes(*map(np.shape, arguments)), np.nan)
        for rows, values, weights, log_sums in self._blocks(arguments, result.shape):
            if of is None:
                result.reshape(-1)[rows] = log_sums
                continue
            (each,) = of(values)
            each = each if np.isfinite(each).all() else np.where(weights > 0, each, 0)
            result.reshape(-1)[rows] = (weights * each).sum(axis=0)
        return result

    def _blocks(self, arguments: tuple[Any, ...], shape: tuple[int, ...]) -> Iterator[_Block]:
        """A sum and its derivatives are separate nodes with the same terms, so the last are kept if they are few."""
        if (last := self._last) and all(map(np.array_equal, last[0], arguments)):
            yield from last[1]
            return
        kept: list[_Block] = []
        size = 0
        for block in self._weigh(shape, *arguments):
            size += block.weights.size
            kept = [*kept, block] if size <= _MAX_KEPT else []
            yield block
        self._last = (list(map(np.array, arguments)), kept) if kept and math.prod(shape) <= _MAX_KEPT else None

    def _weigh(self, shape: tuple[int, ...], first: Any, last: Any, *args: Any) -> Iterator[_Block]:
        """Rows go in order of length, in blocks, so that one long sum does not lengthen the rest.

        Starts that have many rows go one at a time, so that what their rows share is worked out once for each j.
        """
        first, last, *flat = (np.broadcast_to(arg, shape).ravel() for arg in (first, last, *args))
        lengths = np.minimum(last - first + 1, MAX_TERMS + 1)
        step = shape[-1] if shape and shape[-1] >= _MANY_ROWS else len(lengths) or 1
        for start in range(0, len(lengths), step):
            live = start + np.flatnonzero(lengths[start : start + step] > 0)
            live = live[np.argsort(-lengths[live].astype(np.int16), kind="stable")]
            while len(live):
                length = int(lengths[live[0]])
                rows = live[: _BLOCK // length]
                rows = rows[lengths[rows] > MAX_TERMS] if length > MAX_TERMS else rows
                live = live[len(rows) :]
                j, log_weights = _grid(first[rows], last[rows], length)
                values = dict(zip(self._slots, [j, *(_once(arg[rows]) for arg in flat)], strict=True))
                term = np.where(j <= last[rows], self._program(values)[0] + log_weights, -np.inf)
                top = np.maximum(term.max(axis=0), -1e308)
                weights = np.exp(term - top)
                mass = weights.sum(axis=0)
                yield _Block(rows, values, weights / mass, top + np.log(mass))


def _once(values: Floats) -> Floats:
    """Only the first, if they are all the same."""
    return values[:1] if values.min() == values.max() else values


def _grid(first: Any, last: Any, length: int) -> tuple[Any, Any]:
    """The values of j, as (terms, rows), and the log of each one's weight."""
    if length <= MAX_TERMS:
        return _once(first) + np.arange(length)[:, None], 0.0
    # On a log-odds scale the nodes crowd toward both ends, where the terms may change fastest.
    nodes, weights = (x[:, None] for x in gauss_legendre(MAX_TERMS - 2 * _END))
    span, steps = last - first + 1, np.arange(_END)[:, None]
    reach = np.log(span / _END - 1)
    share = special.expit(reach * nodes)
    j = np.concatenate([first + steps, last - steps, first - 0.5 + span * share])
    return j, np.concatenate([np.zeros((2 * _END, len(first))), np.log(weights * reach * span * share * (1 - share))])
