"""What is asked of new rows, as lines and targets, and the rows split into cases that share one set of expressions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Ints
from truetalent.errors import DataError, ModelError, listed, nearest
from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.counts import Poisson
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.distributions.mixtures import FractionalTrials
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import COLUMN, LEVEL, ONE, SLOT, TIMELINE, Node, leaf, substitute, walk
from truetalent.language.model import Likelihood, Model, from_table, labels_in, numbers_in
from truetalent.language.program import evaluate
from truetalent.model.dataset import Dataset, level_name
from truetalent.model.layout import Layout
from truetalent.predict.history import pasts_in
from truetalent.predict.levels import LevelPlacement


class AbsentColumn(DataError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The new rows have no column {name}, which the model needs. Add it.")
        self.name = name


class OutcomeLine(NamedTuple):
    outcomes: tuple[Node, ...]  # slots, or the data where the outcomes are observed
    distribution: Distribution

    @property
    def arguments(self) -> list[Node]:
        return [argument.node for argument in self.distribution.arguments()]

    @property
    def trials(self) -> list[Node]:
        return [argument.node for argument in self.distribution.arguments() if argument.role is Role.TRIALS]

    @property
    def given_trials(self) -> list[Node]:
        """The trials that the table gives, as against those that are themselves left to chance."""
        return [n for n in self.trials if not n.unknowns and not pasts_in([n])]

    def with_trials(self, n: Node, new: Node) -> Distribution:
        """Wherever else the arguments use n, as in a rate that depends on it, it stays as given."""
        arguments = self.distribution.arguments()
        return self.distribution.with_arguments(
            [substitute([a.node], {n: new})[0] if a.role is Role.TRIALS else a.node for a in arguments]
        )


class Query(NamedTuple):
    lines: tuple[OutcomeLine, ...]  # each after those that it depends on
    targets: tuple[Node, ...]

    @property
    def roots(self) -> list[Node]:
        return [*self.targets, *(node for line in self.lines for node in (*line.outcomes, *line.arguments))]

    def substituted(self, replacements: Mapping[Node, Node]) -> "Query":
        lines = [
            OutcomeLine(
                tuple(substitute(line.outcomes, replacements)),
                line.distribution.with_arguments(substitute(line.arguments, replacements)),
            )
            for line in self.lines
        ]
        return Query(tuple(lines), tuple(substitute(self.targets, replacements)))

    def marginalised(self, likelihood: Likelihood) -> "Query":
        """With this line's outcomes no longer read from the data, but left to chance."""
        if isinstance(likelihood.distribution, DensityOnly):
            likelihood.distribution.mean()  # refuses
        slots = {
            node: leaf(SLOT, ("outcome", name))
            for name, node in zip(likelihood.names, likelihood.outcomes, strict=True)
        }
        line = OutcomeLine(likelihood.outcomes, likelihood.distribution.predictive())
        query = self._replace(lines=(line, *self.lines))
        # Trials that are written as successes plus failures are still what the row gives.
        return query.substituted({node: node for node in (*pasts_in(query.roots), *line.given_trials)} | slots)

    def with_poisson_trials(self, n: Node, asked: int) -> "Query":
        """With these trials left to chance, in every line and in the first `asked` targets."""
        slot = leaf(SLOT, ("outcome", f"trials {len(self.lines)}"))
        lines = [line._replace(distribution=line.with_trials(n, slot)) for line in self.lines]
        targets = (*substitute(self.targets[:asked], {n: slot}), *self.targets[asked:])
        return Query((OutcomeLine((slot,), Poisson(n)), *lines), targets)

    def with_rounded_trials(self, place: int, n: Node) -> "Query":
        line = self.lines[place]
        rounded = line._replace(distribution=FractionalTrials.of(n, partial(line.with_trials, n)))
        return self._replace(lines=(*self.lines[:place], rounded, *self.lines[place + 1 :]))

    def ordered(self) -> "Query":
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


def _without(node: Node, part: Node) -> Node:
    return substitute([node], {part: ONE})[0]


def feeds(upstream: Likelihood, line: Likelihood) -> bool:
    """Whether one line's outcome is an input to the other."""
    nodes = in_row([argument.node for argument in line.distribution.predictive().arguments()])
    return upstream is not line and any(outcome in nodes for outcome in upstream.outcomes)


@lru_cache(maxsize=64)
def query_for(model: Model, *targets: Node) -> Query:
    """The outcomes in the targets are left to chance, apart from any that is an input to another of them."""
    nodes, query = in_row(targets), Query((), tuple(targets))
    asked = [line for line in model.likelihoods if any(outcome in nodes for outcome in line.outcomes)]
    for line in [line for line in asked if not any(feeds(line, other) for other in asked)] or asked:
        query = query.marginalised(line)
    return query


@lru_cache(maxsize=64)
def needed_inputs(model: Model, *asked: Node) -> tuple[list[Node], list[str]]:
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


@lru_cache(maxsize=256)
def _read_by(roots: tuple[Node, ...]) -> tuple[list[Node], list[str]]:
    """The numbers and labels that a row must itself supply for these nodes."""
    timelines = [node.args[3] for node in in_row(roots) if node.op is f.past]
    nodes = [*in_row([*roots, *(node.label[1] for node in timelines)]), *timelines]
    return list(filter(from_table, nodes)), labels_in(node for node in nodes if node.op in (LEVEL, TIMELINE))


class NewRows:
    """Rows to predict. A column that they lack is simply missing from `data`."""

    def __init__(self, model: Model, layout: Layout, data: Dataset, working: bool) -> None:
        self.model, self.layout, self.data = model, layout, data
        self.values: dict[Node, Any] = dict(data.numbers)  # for an unknown, its place in the vector
        self.placements: dict[str, LevelPlacement] = {}
        for line in model.effects:
            indexes = list(dict.fromkeys(index for name in line.names for index in model.indexes[name]))
            placement = LevelPlacement(line, indexes, layout, data, working)
            self.placements |= dict.fromkeys(line.names, placement)
            self.values |= placement.values

    def cases(self, query: Query, rows: Ints, chance: bool) -> Iterator[tuple[Query, Ints]]:
        """Rows that lack an input are in no case. With `chance`, a blank that has a ~ line is not lacking."""
        if not len(rows):
            return
        nodes = in_row(query.roots)
        for node in nodes:
            if node.op is LEVEL and node.label[0] in self.placements:
                placement, rows = self.placements[node.label[0]], self.complete([node], rows)
                kinds = placement.kinds(node)[rows]
                for kind in np.flatnonzero(np.bincount(kinds)).tolist():
                    written = query.substituted({node: placement.expression(node, kind)})
                    yield from self.cases(written, rows[kinds == kind], chance)
                return
        opened = {slot.label[1] for line in query.lines for slot in line.outcomes} if chance else set()
        for line in self.model.likelihoods if chance else ():
            needed = [outcome for outcome in line.outcomes if outcome in nodes]
            if needed and line.names[0] not in opened and (blank := self._blank(needed, rows, absent=True)).any():
                yield from self.cases(query, rows[~blank], chance)
                yield from self.cases(query.marginalised(line), rows[blank], chance)
                return
        rows = self.complete(query.roots, rows)
        if len(rows):
            self._look_up(query.roots, rows)
            # What the table worked out becomes a plain column, since its parts are not at hand.
            worked = {node: leaf(COLUMN, node) for node in nodes if from_table(node) and node.op is not COLUMN}
            self.values |= {column: self.values[node] for node, column in worked.items()}
            kept = {node: node for node in nodes if node.op is f.past}
            yield (query.substituted(kept | worked) if worked else query).ordered(), rows

    def by_trials(
        self, cases: Iterable[tuple[Query, Ints]], expected: bool | None, asked: int
    ) -> Iterator[tuple[Query, Ints]]:
        """Split off the rows whose trials are not known whole numbers. The first `asked` targets may use the trials.

        As for any result with no history of them, `expected` trials are Poisson, and are so by default if their column
        has a fraction. A fraction that is called certain mixes the two whole numbers beside it.
        """
        for query, rows in cases:
            for place, n in ((i, n) for i, line in enumerate(query.lines) for n in line.given_trials if n.rowwise):
                counts = np.broadcast_to(evaluate(n, self.values), self.data.n)
                fraction = counts > np.floor(counts)
                poisson = fraction.any() if expected is None else expected
                loose = ((counts > 0) & (poisson | fraction))[rows]
                if not loose.any():
                    continue
                others = [other for i, line in enumerate(query.lines) for other in line.trials if i != place]
                users = [*query.targets[:asked], *others]
                if poisson:  # a line may use what is left of them after another's outcome, but not after a column
                    users = [x if x in others and x is not n and not x.unknowns else _without(x, n) for x in users]
                if not {node for node in in_row([n]) if node.op is COLUMN}.isdisjoint(in_row(users)):
                    row = rows[np.argmax(2 * fraction[rows] + loose)]
                    raise DataError(
                        f"Row {self.data.rows[row]}: the trials come to {counts[row]:g}, but are also used by another "
                        "line or by the outcome's expression. Give whole trials that are certain, or give them a ~ "
                        "line and leave them blank."
                    )
                split = query.with_poisson_trials(n, asked) if poisson else query.with_rounded_trials(place, n)
                yield from self.by_trials([(split, rows[loose])], expected, asked)
                rows = rows[~loose]
            if len(rows):
                yield query, rows

    def complete(self, roots: Sequence[Node], rows: Ints) -> Ints:
        """Those of the rows that have all that these nodes read."""
        blank = self._blank(roots, rows)
        return rows[~blank] if blank.any() else rows

    def _blank(self, roots: Sequence[Node], rows: Ints, absent: bool = False) -> Bools:
        """Which of the rows lack an input. A column that is not there at all is refused, unless it may be `absent`."""
        numbers, labels = _read_by(tuple(roots))
        blank = np.zeros(self.data.n, bool)
        for name in labels:
            if name not in self.data.labels:
                raise AbsentColumn(name)
            blank |= self.data.labels[name].codes < 0
        for node in numbers:
            if node not in self.values and not absent:
                raise AbsentColumn(listed(part.label for part in walk([node]) if part.op is COLUMN))
            blank |= np.isnan(self.values.get(node, np.nan))
        return blank if len(rows) == len(blank) else blank[rows]

    def _look_up(self, roots: Sequence[Node], rows: Ints) -> None:
        """Place the levels of free effects, and refuse one that was not fitted."""
        for node in {unknown for root in roots for unknown in root.unknowns}:
            if node.op is LEVEL and node not in self.values:
                self.values |= self.layout.values([node], self.data)
            if node.op is LEVEL and len(unseen := rows[self.values[node][rows] < 0]):
                name, index = node.label
                level = level_name(
                    levels[codes[unseen[0]]] for codes, levels in map(self.data.labels.__getitem__, index)
                )
                close = nearest(level, self.layout.levels[name].names(), 0.8)
                remedy = f"make it a group effect: {name}[{', '.join(index)}] ~ Normal(0, spread)"
                for smooth in (smooth for smooth in self.model.smooths if name in smooth.parameters):
                    name, remedy = smooth.name, "give all of them one smooth, with no by"
                raise DataError(
                    f"Row {self.data.rows[unseen[0]]}: {name} has no value for {listed(index)} {level!r}, which was "
                    f"not in the fitted data.{f' Did you mean {close[0]!r}?' if close else ''} To predict new levels, "
                    f"{remedy}."
                )
