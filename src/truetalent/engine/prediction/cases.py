"""New rows, sorted into cases that one set of expressions describes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Ints
from truetalent.engine.data import Data
from truetalent.engine.layout import Layout, level_name
from truetalent.engine.prediction.history import pasts_in
from truetalent.engine.prediction.levels import Placed
from truetalent.errors import DataError, ModelError, listed, nearest
from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.graph import COLUMN, LEVEL, SLOT, TIMELINE, Node, leaf, substitute, walk
from truetalent.language.model import Likelihood, Model, from_table, labels_in, numbers_in


class AbsentColumn(DataError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The new rows have no column {name}, which the model needs. Add it.")
        self.name = name


class Line(NamedTuple):
    outcomes: tuple[Node, ...]  # slots, or the data where the outcomes are observed
    distribution: Distribution

    @property
    def arguments(self) -> list[Node]:
        return [argument.node for argument in self.distribution.arguments()]


class Question(NamedTuple):
    lines: tuple[Line, ...]  # each after those that it depends on
    targets: tuple[Node, ...]

    @property
    def roots(self) -> list[Node]:
        return [*self.targets, *(node for line in self.lines for node in (*line.outcomes, *line.arguments))]

    def given(self, replacements: Mapping[Node, Node]) -> "Question":
        lines = [
            Line(
                tuple(substitute(line.outcomes, replacements)),
                line.distribution.given(substitute(line.arguments, replacements)),
            )
            for line in self.lines
        ]
        return Question(tuple(lines), tuple(substitute(self.targets, replacements)))

    def opened(self, likelihood: Likelihood) -> "Question":
        """With this line's outcomes no longer read from the data, but left to chance."""
        if isinstance(likelihood.distribution, DensityOnly):
            likelihood.distribution.mean()  # refuses
        slots = {node: leaf(SLOT, ("outcome", name)) for name, node in zip(*likelihood[:2], strict=True)}
        question = self._replace(lines=(Line(likelihood.outcomes, likelihood.distribution.predictive()), *self.lines))
        return question.given({node: node for node in pasts_in(question.roots)} | slots)

    def ordered(self) -> "Question":
        makers = {outcome: i for i, line in enumerate(self.lines) for outcome in line.outcomes}
        needs = {
            i: [makers[unknown] for node in line.arguments for unknown in node.unknowns if unknown in makers]
            for i, line in enumerate(self.lines)
        }
        try:
            return self._replace(lines=tuple(self.lines[i] for i in TopologicalSorter(needs).static_order()))
        except CycleError:
            raise ModelError(
                "These outcomes depend on one another in a circle, so neither can be predicted without the other. "
                "Give one of them in the new rows."
            ) from None


def in_row(roots: Sequence[Node]) -> tuple[Node, ...]:
    """The nodes that a row works out for itself: all but those inside past() and those inside the table."""
    return _in_row(tuple(roots))


@lru_cache(maxsize=256)
def _in_row(roots: tuple[Node, ...]) -> tuple[Node, ...]:
    return tuple(walk(roots, stop=lambda node: node.op is f.past or from_table(node)))


def feeds(upstream: Likelihood, line: Likelihood) -> bool:
    nodes = in_row([argument.node for argument in line.distribution.predictive().arguments()])
    return upstream is not line and any(outcome in nodes for outcome in upstream.outcomes)


@lru_cache(maxsize=64)
def question_of(model: Model, *targets: Node) -> Question:
    """The outcomes in the targets are left to chance, apart from any that is an input to another of them."""
    nodes, question = in_row(targets), Question((), tuple(targets))
    asked = [line for line in model.likelihoods if any(outcome in nodes for outcome in line.outcomes)]
    for line in [line for line in asked if not any(feeds(line, other) for other in asked)] or asked:
        question = question.opened(line)
    return question


@lru_cache(maxsize=64)
def wanted(model: Model, *asked: Node) -> tuple[list[Node], list[str]]:
    """The numbers and labels that these nodes may come to need."""
    roots, count = list(asked), 0
    while count < len(nodes := set(walk(roots))):
        count, effects = len(nodes), {node.label[0] for node in nodes if node.op is LEVEL}
        lines = [line.distribution for line in model.effects if effects & set(line.names)]
        lines += [line.distribution for line in model.likelihoods if set(line.outcomes) & set(in_row(roots))]
        roots += [argument.node for line in lines for argument in line.predictive().arguments()]
    if pasts_in(roots):
        roots += [*pasts_in(model.roots), *(outcome for line in model.likelihoods for outcome in line.outcomes)]
    return numbers_in(roots), labels_in(roots)


class NewRows:
    """Rows to predict. A column that they lack is simply missing from `data`."""

    def __init__(self, model: Model, layout: Layout, data: Data, working: bool) -> None:
        self.model, self.layout, self.data = model, layout, data
        self.values: dict[Node, Any] = dict(data.numbers)  # for an unknown, its place in the vector
        self.placed: dict[str, Placed] = {}
        for line in model.effects:
            indexes = list(dict.fromkeys(index for name in line.names for index in model.indexes[name]))
            self.placed |= dict.fromkeys(line.names, placed := Placed(line, indexes, layout, data, working))
            self.values |= placed.values

    def cases(self, question: Question, rows: Ints, chance: bool) -> Iterator[tuple[Question, Ints]]:
        """Rows that lack an input are in no case. With `chance`, a blank that has a ~ line is not lacking."""
        if not len(rows):
            return
        nodes = in_row(question.roots)
        for node in nodes:
            if node.op is LEVEL and (placed := self.placed.get(node.label[0])):
                rows = self._complete([node], rows)
                kinds = placed.kinds(node)[rows]
                for kind in np.flatnonzero(np.bincount(kinds)).tolist():
                    written = question.given({node: placed.expression(node, kind)})
                    yield from self.cases(written, rows[kinds == kind], chance)
                return
        opened = {slot.label[1] for line in question.lines for slot in line.outcomes} if chance else set()
        for line in self.model.likelihoods if chance else ():
            needed = [outcome for outcome in line.outcomes if outcome in nodes]
            if needed and line.names[0] not in opened and (blank := self._blank(needed, rows, absent=True)).any():
                yield from self.cases(question, rows[~blank], chance)
                yield from self.cases(question.opened(line), rows[blank], chance)
                return
        rows = self._complete(question.roots, rows)
        if len(rows):
            self._look_up(question.roots, rows)
            # What the table worked out becomes a plain column, since its parts are not at hand.
            worked = {node: leaf(COLUMN, node) for node in nodes if from_table(node) and node.op is not COLUMN}
            self.values |= {column: self.values[node] for node, column in worked.items()}
            kept = {node: node for node in nodes if node.op is f.past}
            yield (question.given(kept | worked) if worked else question).ordered(), rows

    def _complete(self, roots: Sequence[Node], rows: Ints) -> Ints:
        blank = self._blank(roots, rows)
        return rows[~blank] if blank.any() else rows

    def _blank(self, roots: Sequence[Node], rows: Ints, absent: bool = False) -> Bools:
        """Which of the rows lack an input. A column that is not there at all is refused, unless it may be `absent`."""
        timelines = [node.args[3] for node in in_row(roots) if node.op is f.past]
        nodes = [*in_row([*roots, *(node.label[1] for node in timelines)]), *timelines]
        blank = np.zeros(self.data.n, bool)
        for name in labels_in(node for node in nodes if node.op in (LEVEL, TIMELINE)):
            if name not in self.data.labels:
                raise AbsentColumn(name)
            blank |= self.data.labels[name].codes < 0
        for node in filter(from_table, nodes):
            if node not in self.values and not absent:
                raise AbsentColumn(listed(part.label for part in walk([node]) if part.op is COLUMN))
            blank |= np.isnan(self.values.get(node, np.nan))
        return blank if len(rows) == len(blank) else blank[rows]

    def _look_up(self, roots: Sequence[Node], rows: Ints) -> None:
        for node in {unknown for root in roots for unknown in root.unknowns}:
            if node.op is LEVEL and node not in self.values:
                self.values |= self.layout.values([node], self.data)
            if node.op is LEVEL and len(unseen := rows[self.values[node][rows] < 0]):
                name, index = node.label
                level = level_name(own[codes[unseen[0]]] for codes, own in map(self.data.labels.__getitem__, index))
                close = nearest(level, self.layout.levels[name].names(), 0.8)
                raise DataError(
                    f"Row {self.data.rows[unseen[0]]}: {name} has no value for {listed(index)} {level!r}, which was "
                    f"not in the fitted data.{f' Did you mean {close[0]!r}?' if close else ''} To predict new levels, "
                    f"make it a group effect: {name}[{', '.join(index)}] ~ Normal(0, spread)."
                )
