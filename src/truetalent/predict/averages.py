"""An expression of a model's unknowns in each of some cells, averaged over other rows: its values and its slopes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from truetalent.arrays import Floats, Ints
from truetalent.errors import Error
from truetalent.language import graph as g
from truetalent.language.functions import COMPARISONS
from truetalent.language.graph import COLUMN, LEVEL, SLOT, Node, leaf
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.layout import Layout
from truetalent.predict.marginal import inputs_of

MAX_COMBINATIONS = 100_000_000  # of cells and the rows that one part of a model is averaged over
_BLOCK_ROWS, _BLOCK_ELEMENTS = 32_768, 1_000_000


class Rows(NamedTuple):
    """A factor's levels, or the fitted rows. A column of one value stands for that value in every row."""

    data: Dataset
    weights: Floats | None = None  # which add up to 1; equal if there are none

    def supplies(self, node: Node) -> bool:
        return node in self.data.numbers or (node.op is LEVEL and not self.data.labels.keys().isdisjoint(node.label[1]))


class Linear(NamedTuple):
    values: Floats
    slopes: Any  # sparse (cells, unknowns)
    gross: Any  # what the slopes would be if nothing in them cancelled


@dataclass(frozen=True, eq=False)
class Average:
    """A slot's column holds each row's place among the cells of its part; with no part, its place in the vector.

    A level that was not fitted reads the vector's last place.
    """

    node: Node
    layout: Layout
    cells: Dataset  # which override the rows averaged over
    over: Sequence[Rows] = ()  # in all their combinations
    parts: Mapping[Node, "Average"] = field(default_factory=dict)

    @cached_property
    def _given(self) -> set[Node]:
        return {node for data in (self.cells, *(rows.data for rows in self.over)) for node in data.numbers}

    @cached_property
    def _unknowns(self) -> list[Node]:
        return sorted(self.node.unknowns, key=repr)

    @cached_property
    def _with_slopes(self) -> Program:
        return Program([self.node, *(g.derivative(self.node, by) for by in self._unknowns)], self._given)

    def _blocks(self, inputs: Sequence[Node]) -> Iterator[tuple[Ints, Floats, dict[Node, Any]]]:
        """Each row's cell and weight, and the values of the inputs, which for unknowns are places."""
        sources = [Rows(self.cells, np.ones(self.cells.n)), *self.over]
        shape = [rows.data.n for rows in sources]
        if (size := math.prod(shape)) > MAX_COMBINATIONS:
            raise Error(
                f"This is an average over {size:,} combinations; the limit is {MAX_COMBINATIONS:,}. "
                "Hold some factors at one level, with `at`."
            )
        indexes = {name for node in self._unknowns if node.op is LEVEL for name in node.label[1]}
        if any(node.op is g.TIMELINE for node in inputs):  # the cells are then the fitted rows, all needed at once
            yield np.arange(size), np.ones(size), self.layout.values(inputs, self.cells)
            return
        for start in range(0, size, _BLOCK_ROWS):
            flat = np.arange(start, min(start + _BLOCK_ROWS, size))
            places, weights, numbers, labels = np.unravel_index(flat, shape), np.ones(len(flat)), {}, {}
            for (data, shares), at in reversed(list(zip(sources, places, strict=True))):
                weights *= 1 / data.n if shares is None else shares[at]
                for node in data.numbers.keys() & inputs:
                    column = data.numbers[node]
                    numbers[node] = column[at] if len(column) > 1 else column
                for name in data.labels.keys() & indexes:
                    labels[name] = Labels(data.labels[name].codes[at], data.labels[name].levels)
            yield places[0], weights, self.layout.values(inputs, Dataset(numbers, labels, flat))

    def linear(self, vector: Floats) -> Linear:
        """At one vector of unknowns."""
        program, n = self._with_slopes, self.cells.n
        inner = {slot: self.parts[slot].linear(vector) for slot in self._unknowns if slot in self.parts}
        totals, slopes, gross = np.zeros(n), csr_array((n, len(vector))), csr_array((n, len(vector)))
        for cell, weights, places in self._blocks([*program.inputs, *self._unknowns]):
            known = {by: (inner[by].values if by in inner else vector)[places[by]] for by in self._unknowns}
            value, *partials = program(places | known)
            totals += np.bincount(cell, weights * value, n)
            direct: list[tuple[Floats, Ints, Ints]] = [(np.zeros(0), cell[:0], cell[:0])]
            for by, partial in zip(self._unknowns, partials, strict=True):
                entries = _entries(weights * partial, cell, places[by])
                if by in inner:
                    link = csr_array((entries[0], entries[1:]), (n, len(inner[by].values)))
                    slopes, gross = slopes + link @ inner[by].slopes, gross + abs(link) @ inner[by].gross
                else:
                    direct.append(entries)
            sizes, rows, columns = map(np.concatenate, zip(*direct, strict=True))
            slopes = slopes + csr_array((sizes, (rows, columns % len(vector))), slopes.shape)
            gross = gross + csr_array((np.abs(sizes), (rows, columns % len(vector))), slopes.shape)
        return Linear(totals, slopes, gross)

    def drawn(self, vectors: Floats) -> Floats:
        """(draws, cells), at each of these vectors."""
        program, totals = Program([self.node], self._given), np.zeros((len(vectors), self.cells.n))
        inner = {slot: self.parts[slot].drawn(vectors) for slot in self._unknowns if slot in self.parts}
        for cell, weights, places in self._blocks([*program.inputs, *self._unknowns]):
            firsts, step = np.flatnonzero(np.diff(cell, prepend=-1)), max(1, _BLOCK_ELEMENTS // len(cell))
            for some in (slice(i, i + step) for i in range(0, len(vectors), step)):
                known = {by: inner.get(by, vectors)[some, np.atleast_1d(places[by])] for by in self._unknowns}
                (value,) = program(places | {by: np.asarray(x, np.float64) for by, x in known.items()})
                totals[some, cell[firsts]] += np.add.reduceat(weights * value, firsts, axis=-1)
        return totals

    @property
    def thresholds(self) -> set[Node]:
        """The parameters that say where it steps."""
        steps = [node for node in g.walk([self.node]) if node.op in COMPARISONS]
        own = {unknown for node in steps for unknown in node.unknowns if unknown.op is not SLOT}
        return own.union(*(self.parts[slot].thresholds for slot in self._unknowns if slot in self.parts))

    def of(self, node: Node) -> "Average":
        """Another expression in the same cells."""
        return replace(self, node=node)


def _entries(sizes: Floats, cell: Ints, places: Any) -> tuple[Floats, Ints, Ints]:
    """Those of a sparse matrix, added up already where every row has the same place."""
    if np.size(places) > 1:
        return sizes, cell, places
    sums = np.asarray(np.bincount(cell - cell[0], sizes), np.float64)
    return sums, cell[0] + np.arange(len(sums)), np.full(len(sums), np.ravel(places)[0])


def slot_column(places: Ints | Sequence[int]) -> Any:
    """Places, to stand among a dataset's numbers."""
    return np.asarray(places, np.intp)


class Averager:
    """Rewrites expressions as their averages over some independent sets of rows, for one set of cells.

    The average of a sum is the sum of averages, and so is that of a product whose sides read different sets. So a
    model of twenty factors needs no grid of them all: only each interaction needs one of its own.
    """

    def __init__(self, layout: Layout, cells: Dataset, over: Sequence[Rows], parts: Mapping[Node, Average]) -> None:
        self.layout, self.over, self.parts = layout, over, dict(parts)
        self.cells = cells._replace(numbers=dict(cells.numbers))
        self._given = {node for rows in over for node in rows.data.numbers} | set(cells.numbers)
        self._sets: dict[Node, frozenset[int]] = {}

    def _is_input(self, node: Node) -> bool:
        return node in self._given or not node.args

    def sets(self, root: Node) -> frozenset[int]:
        """The places of those that it reads."""
        for node in g.walk([root], stop=lambda one: one in self._sets or self._is_input(one)):
            if node in self._sets:
                continue
            if not self._is_input(node):
                self._sets[node] = frozenset().union(*(self._sets[arg] for arg in node.args))
            elif node in self.cells.numbers or (node.op is LEVEL and self.cells.labels.keys() >= set(node.label[1])):
                self._sets[node] = frozenset()
            else:
                self._sets[node] = frozenset(i for i, rows in enumerate(self.over) if rows.supplies(node))
        return self._sets[root]

    def _splits(self, node: Node) -> bool:
        if self._is_input(node) or not self.sets(node):
            return False
        if node.op is g.multiply:
            return self.sets(node.args[0]).isdisjoint(self.sets(node.args[1]))
        return node.op in (g.add, g.subtract, g.negate) or (node.op is g.divide and not self.sets(node.args[1]))

    def averaged(self, root: Node) -> Node:
        """In terms of the cells alone."""
        new: dict[Node, Node] = {}
        for node in g.walk([root], stop=lambda one: not self._splits(one)):
            if self._splits(node):
                new[node] = node.op(*(new[arg] for arg in node.args))
            else:
                new[node] = self._whole(node) if self.sets(node) else node
        return new[root]

    def _whole(self, node: Node) -> Node:
        """A column of the cells that stands for its average, or a slot if that depends on unknowns."""
        stand_in = leaf(SLOT if node.unknowns else COLUMN, ("average", node))
        if stand_in in self.cells.numbers:
            return stand_in
        varies = any(
            len(self.cells.numbers.get(one, ())) > 1 or (one.op is LEVEL and self.cells.labels.keys() & one.label[1])
            for one in inputs_of(node, self._given | self.cells.numbers.keys())
        )
        cells = self.cells if varies else self.cells._replace(labels={}, rows=self.cells.rows[:1])
        part = Average(node, self.layout, cells, [self.over[i] for i in sorted(self.sets(node))], self.parts)
        if node.unknowns:
            self.parts[stand_in] = part
        self.cells.numbers[stand_in] = (
            slot_column(np.arange(cells.n)) if node.unknowns else part.drawn(np.zeros((1, 0)))[0]
        )
        return stand_in

    def average(self, node: Node) -> Average:
        return Average(self.averaged(node), self.layout, self.cells, (), self.parts)


def between(node: Node, sides: Mapping[Node, tuple[Average, Ints]]) -> Average:
    """An expression of slots, each of which stands for some cells of an average."""
    (first, chosen), *_ = sides.values()
    cells = Dataset({slot: slot_column(places) for slot, (_, places) in sides.items()}, {}, np.arange(len(chosen)))
    return Average(node, first.layout, cells, (), {slot: part for slot, (part, _) in sides.items()})
