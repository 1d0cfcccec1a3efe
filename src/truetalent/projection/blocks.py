"""Evaluate formulas on a block of entities at a time, so that a hundred formulas do not cost a hundred whole columns.

Only a past() that is not by entity joins the blocks. Its x is added up over them all, for each moment of its timeline.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Floats, Ints
from truetalent.language.functions import past
from truetalent.language.graph import COLUMN, PARAMETER, TIMELINE, ZERO, Node, walk
from truetalent.language.program import Program
from truetalent.model.past import ContinuedTimeline, PastState
from truetalent.numerics.codes import number_rows
from truetalent.projection.formulas import Formulas, column
from truetalent.projection.panel import PanelRows, take_rows

_BLOCK_ROWS = 32_768  # so that a block's columns stay in the processor's cache
_FEWEST_BLOCKS = 4  # fewer would save little memory, and keeping every formula is quicker
_COSTLY = frozenset(map(column, ("say", "score", "tried", "kept")))  # kept between passes: many others rest on them
_CALENDAR = ("season", "time")


class _Need(NamedTuple):
    passes: int  # over all the blocks, before a node can be worked out on one
    by_date: bool  # whether the season and time decide it


class Moments:
    """The distinct rows of some columns: each row's number among them, and a row for each."""

    def __init__(self, *columns: NDArray[Any]) -> None:
        codes, self.heads = number_rows(*columns)
        self.codes = codes.astype(np.min_scalar_type(len(self.heads)))

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes)

    def add(self, totals: Floats, rows: slice | Ints, x: Any) -> None:
        """Add x on these rows to their moments' totals: in order, so that the sums do not depend on the blocks."""
        np.add.at(totals, self.codes[rows].astype(np.intp), np.asarray(x, np.float64))


class Blocks:
    """Rows that are sorted by entity, and the formulas' values on them. `supplied` gives any further columns."""

    def __init__(
        self,
        rows: PanelRows,
        formulas: Formulas,
        params: Mapping[str, float],
        earlier: Mapping[Node, PastState],
        supplied: Callable[[], Mapping[str, Floats]],
    ) -> None:
        self.rows, self.formulas, self.params, self.earlier, self.supplied = rows, formulas, params, earlier, supplied
        self.moments: dict[tuple[Node, ...], Moments] = {}
        self.shared: dict[Node, Floats] = {}  # each past() that joins the blocks, by moment
        self.by_date: dict[Node, bool] = {}  # for each node that is ready, whether the season and time decide it
        self._totals: dict[tuple[Node, Node], Floats] = {}  # by x and timeline
        self._timelines: dict[Node, ContinuedTimeline] = {}
        entity = rows["entity"]
        cuts = entity[_BLOCK_ROWS::_BLOCK_ROWS] if len(entity) >= _FEWEST_BLOCKS * _BLOCK_ROWS else entity[:0]
        edges = np.unique([0, *np.searchsorted(entity, cuts), len(entity)])
        self._blocks = [_Block(slice(start, end)) for start, end in pairwise(edges)]

    def whole(self, node: Node) -> NDArray[Any]:
        """On every row."""
        size = len(self.rows["entity"])
        if node.op is COLUMN and node.label in self.rows:
            return self.rows[node.label]
        self._prepare([node])
        if self.by_date[node]:
            return np.broadcast_to(self.on_dates(node, slice(None)), size)
        if len(self._blocks) == 1:
            return np.broadcast_to(self._blocks[0].value(node, self), size)
        values = np.empty(size)
        for block in self._pass():
            values[block.rows] = block.value(node, self)
        return values

    def on_dates(self, node: Node, rows: slice | Ints) -> Any:
        """A node that the season and time decide is worked out once for each of those."""
        values = self._calendar.value(node, self)
        return values.take(self._dates.codes[rows]) if np.ndim(values) else values

    def joined(self, node: Node, rows: slice | Ints) -> Floats:
        """A past() that joins the blocks."""
        return self.shared[node].take(self.moments_of(node.args[3]).codes[rows])

    def recursion_column(self, name: str, rows: slice | Ints) -> Floats:
        return self.supplied()[name][rows]

    def dated(self, node: Node) -> Floats:
        """On each date, which is a distinct season and time. Those must decide it."""
        self._prepare([node])
        assert self.by_date[node]
        return np.broadcast_to(self._calendar.value(node, self), len(self._dates.heads))

    def date_totals(self, node: Node) -> Floats:
        """Added up over each date's rows."""
        self._prepare([node])
        if self.by_date[node]:
            return np.asarray(self.dated(node) * self._dates.counts)
        totals = np.zeros(len(self._dates.heads))
        for block in self._pass():
            self._dates.add(totals, block.rows, block.value(node, self))
        return totals

    def last_pass(self, nodes: list[Node], spanned: list[Node]) -> tuple[list[Floats], Floats]:
        """Some nodes on every row, and (least, greatest) for each of some others. It readies `states` too."""
        pasts = _pasts_in(tuple(self.formulas.values()))
        self._prepare([*nodes, *spanned, *(node for nodes in pasts.values() for node in nodes)])
        columns = {node: np.empty(len(self.rows["entity"])) for node in nodes if not self.by_date[node]}
        spans = np.tile([np.inf, -np.inf], (len(spanned), 1))
        for block in self._pass(keeping=False):
            for node, values in columns.items():
                values[block.rows] = block.value(node, self)
            for node, span in zip(spanned, spans, strict=True):
                values = block.value(node, self)
                span[:] = min(span[0], np.min(values)), max(span[1], np.max(values))
            for timeline in filter(_is_by_entity, pasts):
                block.state(timeline, pasts[timeline], self)
        return [columns[node] if node in columns else self.whole(node) for node in nodes], spans

    def states(self) -> dict[Node, PastState]:
        """By timeline, every past() as it stands after these rows."""
        pasts = _pasts_in(tuple(self.formulas.values()))
        self._prepare(node for nodes in pasts.values() for node in nodes)
        parts: dict[Node, list[PastState]] = {timeline: [] for timeline in pasts}
        for block in self._pass():
            for timeline in filter(_is_by_entity, pasts):
                parts[timeline].append(block.state(timeline, pasts[timeline], self))
        for timeline, nodes in pasts.items():
            if not _is_by_entity(timeline):
                values = {node: (self._totals[node.args[0], timeline], self.shared[node]) for node in nodes}
                parts[timeline].append(self._timelines[timeline].state_after(values))
            if timeline in self.earlier:
                parts[timeline].append(self.earlier[timeline])
        return {timeline: PastState.joined(states) for timeline, states in parts.items()}

    def moments_of(self, timeline: Node) -> Moments:
        return self._moments(*map(column, timeline.label[0]), timeline.label[1])

    def _moments(self, *keys: Node) -> Moments:
        if keys not in self.moments:
            self.moments[keys] = Moments(*map(self.whole, keys))
        return self.moments[keys]

    @cached_property
    def _dates(self) -> Moments:
        return self._moments(*(column(name) for name in _CALENDAR if name in self.rows))

    @cached_property
    def _calendar(self) -> "_Block":
        return _Block(self._dates.heads)

    def _pass(self, keeping: bool = True) -> Iterator["_Block"]:
        """Unless `keeping`, the blocks keep no more than they had before."""
        for block in self._blocks:
            kept = _COSTLY if keeping else _COSTLY & block.known
            yield block
            if len(self._blocks) > 1:
                block.forget(kept)

    def _prepare(self, nodes: Iterable[Node]) -> None:
        """Work out each past() that these need and that joins the blocks. One pass serves all of the same depth."""
        found: dict[Node, _Need] = {}
        for node in nodes:
            self._need(node, found)
        for depth in sorted({need.passes for need in found.values()}):
            ready = [node for node, need in found.items() if need.passes == depth]
            self._share([node for node in ready if _joins_blocks(node)])
            self.by_date |= {node: found[node].by_date for node in ready}

    def _need(self, node: Node, found: dict[Node, _Need]) -> _Need:
        """`found` gains this node and those under it, unless they are ready."""
        if node in self.by_date:
            return _Need(0, self.by_date[node])
        if node not in found:
            needs = [self._need(part, found) for part in self._inputs(node)]
            if node.op is past:
                groups, time = node.args[3].label
                by_date = set(groups) <= {"season"} and time is column("time")
            elif node.op is COLUMN and not needs:
                by_date = node.label in _CALENDAR
            else:
                by_date = all(need.by_date for need in needs)
            found[node] = _Need(max((need.passes for need in needs), default=0) + _joins_blocks(node), by_date)
        return found[node]

    def _inputs(self, node: Node) -> list[Node]:
        if node.op is COLUMN:
            return [self.formulas[node.label]] if node.label in self.formulas and node.label not in self.rows else []
        if node.op is past:
            return [*node.args[:3], node.args[3].label[1]]
        return [] if node.op is PARAMETER else _program(node).inputs

    def _share(self, nodes: list[Node]) -> None:
        wanted = [key for key in ((node.args[0], node.args[3]) for node in nodes) if key not in self._totals]
        moments = {timeline: self.moments_of(timeline) for _, timeline in wanted}
        totals = {(x, timeline): np.zeros(len(moments[timeline].heads)) for x, timeline in wanted}
        for block in self._pass() if totals else ():
            for (x, timeline), total in totals.items():
                moments[timeline].add(total, block.rows, block.value(x, self))
        self._totals |= totals
        for node in nodes:
            x, rate, order, timeline = node.args
            if timeline not in self._timelines:
                self._timelines[timeline] = _Block(self.moments_of(timeline).heads).timeline(timeline, self)
            rate, order = (self._calendar.value(number, self) for number in (rate, order))
            self.shared[node] = self._timelines[timeline].sums(node, self._totals[x, timeline], rate, int(order))


class SampledBlocks(Blocks):
    """Some entities' rows, at these `places` among all. What joins the blocks still comes from them all."""

    def __init__(self, everyone: Blocks, places: Ints) -> None:
        rows = take_rows(everyone.rows, places)
        super().__init__(rows, everyone.formulas, everyone.params, everyone.earlier, everyone.supplied)
        self._everyone, self._places, self.by_date = everyone, places, everyone.by_date

    def on_dates(self, node: Node, rows: slice | Ints) -> Any:
        return self._everyone.on_dates(node, self._places[rows])

    def joined(self, node: Node, rows: slice | Ints) -> Floats:
        return self._everyone.joined(node, self._places[rows])

    def recursion_column(self, name: str, rows: slice | Ints) -> Floats:
        return self._everyone.recursion_column(name, self._places[rows])

    def _prepare(self, nodes: Iterable[Node]) -> None:
        self._everyone._prepare(nodes)


class _Block:
    """Some of the rows. Each formula is worked out on them once, until they forget it."""

    def __init__(self, rows: slice | Ints) -> None:
        self.rows = rows
        self._values: dict[Node, Any] = {}
        self._ends: dict[Node, PastState] = {}  # by past(): what is left of it once its rows are forgotten

    @property
    def known(self) -> set[Node]:
        return set(self._values)

    def value(self, node: Node, whole: Blocks) -> Any:
        if node not in self._values:
            self._values[node] = self._evaluate(node, whole)
        return self._values[node]

    def timeline(self, node: Node, whole: Blocks) -> ContinuedTimeline:
        groups = [whole.rows[name][self.rows] for name in node.label[0]]
        return ContinuedTimeline(groups, self.value(node.label[1], whole), whole.earlier.get(node))

    def state(self, timeline: Node, nodes: list[Node], whole: Blocks) -> PastState:
        for node in nodes:
            if node not in self._ends:
                self.value(node, whole)
                self._end(node)
        return self._ends[nodes[0]]._replace(sums={node: self._ends[node].sums[node] for node in nodes})

    def forget(self, kept: Container[Node]) -> None:
        for node in self._values:
            if node.op is past and node.args[2] is ZERO and _is_by_entity(node.args[3]) and node not in self._ends:
                self._end(node)
        self._values = {node: values for node, values in self._values.items() if node in kept}

    def _end(self, node: Node) -> None:
        x, timeline = self._values[node.args[0]], self._values[node.args[3]]
        self._ends[node] = timeline.state_after({node: (x, self._values[node])})

    def _evaluate(self, node: Node, whole: Blocks) -> Any:
        if node.op is PARAMETER:
            return np.float64(whole.params[node.label])
        if node.op is COLUMN:
            if node.label in whole.rows:
                return whole.rows[node.label][self.rows]
            if node.label not in whole.formulas:
                return whole.recursion_column(node.label, self.rows)
            if isinstance(self.rows, slice) and whole.by_date.get(node):
                return whole.on_dates(node, self.rows)
            return self.value(whole.formulas[node.label], whole)
        if node.op is TIMELINE:
            return self.timeline(node, whole)
        if _joins_blocks(node):
            return whole.joined(node, self.rows)
        if node.op is past:
            x, rate, order, timeline = (self.value(arg, whole) for arg in node.args)
            return timeline.sums(node, x, rate, int(order))
        program = _program(node)
        return program({part: self.value(part, whole) for part in program.inputs})[0]


def _is_by_entity(timeline: Node) -> bool:
    return "entity" in timeline.label[0]


def _joins_blocks(node: Node) -> bool:
    return node.op is past and not _is_by_entity(node.args[3])


@lru_cache(maxsize=1024)
def _program(node: Node) -> Program:
    """From the columns, the parameters and each past(), all of which a block keeps."""
    return Program([node], {part for part in walk([node]) if part.op is past})


@lru_cache(maxsize=32)
def _pasts_in(formulas: tuple[Node, ...]) -> dict[Node, list[Node]]:
    """By timeline, those that look back, which present() does not."""
    pasts: dict[Node, list[Node]] = {}
    for node in walk(formulas):
        if node.op is past and node.args[2] is ZERO:
            pasts.setdefault(node.args[3], []).append(node)
    return pasts
