"""Where each parameter and level sits in one vector of unknowns, and what the stateful transforms learnt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, ModelError
from truetalent.language import stateful
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import LEVEL, PARAMETER, TIMELINE, Node, names_in, substitute, walk
from truetalent.language.model import Model
from truetalent.language.program import evaluate
from truetalent.model.dataset import Dataset, Labels, end_to_end, level_name
from truetalent.model.past import Timeline
from truetalent.numerics.codes import factorize

MAX_PARAMETERS = 3_000  # their Hessian is dense; group effects do not count
MAX_LEVELS = 20_000_000


def with_timelines(nodes: Iterable[Node], data: Dataset) -> dict[Node, Any]:
    """The values of the data's leaves: its numbers, and the timeline of each past() under these nodes."""
    values: dict[Node, Any] = dict(data.numbers)
    for node in walk(nodes):
        if node.op is TIMELINE:
            by, time = node.label
            values[node] = Timeline.by([data.labels[name].codes for name in by], evaluate(time, data.numbers))
    return values


@dataclass(frozen=True, eq=False)
class Levels:
    """An effect's levels, in sorted order."""

    values: list[list[str | int | float]]  # for each index column, its distinct values
    codes: Ints  # (index columns, levels): each level's place in those

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def names(self, which: slice = slice(None)) -> list[str]:
        levels = self.codes[:, which].T
        return [level_name(values[code] for values, code in zip(self.values, level, strict=True)) for level in levels]

    def find(self, index: Sequence[str], data: Dataset, start: int = 0) -> Ints:
        """Each row's level, counted from `start`, or -1 for one that the fitting data did not have."""
        if not index:  # a smooth's coefficient, which every row shares
            return np.broadcast_to(np.intp(start), data.n)
        columns = [_known_codes(data.labels[name], values) for name, values in zip(index, self.values, strict=True)]
        if len(columns) == 1:
            return _places(self.codes[0], len(self.values[0]) + 1, start).take(columns[0], mode="wrap")
        stacked = [np.concatenate([own, new]) + 1 for own, new in zip(self.codes, columns, strict=True)]
        codes, rows = factorize(stacked, [len(values) + 1 for values in self.values])
        return _places(codes[: len(self)], len(rows), start)[codes[len(self) :]]


def _places(codes: Ints, size: int, start: int) -> Ints:
    """For each code below `size`, where it stands in `codes`, counted from `start`; or -1."""
    places = np.full(size, -1)
    places[codes] = np.arange(start, start + len(codes))
    return places


def _known_codes(labels: Labels, values: list[Any]) -> Ints:
    """Each row's place among the values, or -1."""
    codes, levels = labels.after(values)
    return codes if len(levels) == len(values) else np.where(codes < len(values), codes, -1)


def _levels(name: str, indexes: list[tuple[str, ...]], data: Dataset) -> Levels:
    if not indexes[0]:
        return Levels([], np.zeros((0, 1), np.intp))
    parts = [end_to_end([data.labels[column] for column in sharing]) for sharing in zip(*indexes, strict=True)]
    columns, values = [part.codes for part in parts], [part.levels for part in parts]
    if len(columns) == 1:
        codes = np.array(np.bincount(columns[0]).nonzero())
    else:
        _, rows = factorize(columns, [len(v) for v in values])
        codes = np.array([column[rows] for column in columns])
    if (count := codes.shape[1]) > MAX_LEVELS:
        raise DataError(f"{name} has {count:,} levels; the limit is {MAX_LEVELS:,}. Fit the data in parts.")
    return Levels(values, codes)


@dataclass(frozen=True, eq=False)
class Layout:
    """One vector holds every unknown: the parameters, free levels among them, and then the group effects."""

    names: list[str]  # of the parameters
    starts: dict[str, int]  # where each effect's levels, and each spline's heights, begin
    levels: dict[str, Levels]
    learnt: dict[str, list[float]]  # by mean(), sd(), spline() and smooth()

    @classmethod
    def learn(cls, model: Model, data: Dataset, weights: Floats | None = None) -> "Layout":
        """Number the parameters and levels of a model on its fitting rows, and learn each stateful transform."""
        learnt: dict[str, list[float]] = {}
        known: dict[Node, Node] = {}

        def value(node: Node) -> Floats:
            return np.broadcast_to(evaluate(substitute([node], known)[0], with_timelines([node], data)), data.n)

        arguments = [argument for line in model.likelihoods for argument in line.distribution.arguments()]
        trials = next((a.node for a in arguments if a.role is Role.TRIALS and not a.node.unknowns), None)
        for node in model.nodes:
            if node.op in stateful.STATEFUL:
                learnt[node.label] = stateful.learn(node, value, weights, trials)
                known[node] = stateful.expand(node, learnt[node.label], known)
        indexes = dict(model.indexes)
        for effect in model.effects:
            shared = dict.fromkeys(index for name in effect.names for index in model.indexes[name])
            indexes |= {name: list(shared) for name in effect.names}
        found: dict[tuple[tuple[str, ...], ...], Levels] = {}
        for name, own in indexes.items():
            if tuple(own) not in found:
                found[tuple(own)] = _levels(name, own, data)
        levels = {name: found[tuple(own)] for name, own in indexes.items()}
        names: list[str] = []
        starts: dict[str, int] = {}
        for name in model.parameters:
            if name in levels or name in learnt:
                starts[name] = len(names)
            if len(names) + (len(levels[name]) if name in levels else 1) > MAX_PARAMETERS:
                raise ModelError(
                    f"{name} takes the model past {MAX_PARAMETERS:,} free parameters. Make the largest effect a "
                    "group effect, with a line such as skill[player] ~ Normal(0, spread)."
                )
            if name in levels:
                names += [f"{name}[{level}]" for level in levels[name].names()]
            else:
                names += stateful.spline_names(name, learnt[name]) if name in learnt else [name]
        size = len(names)
        for name in (name for effect in model.effects for name in effect.names):
            starts[name], size = size, size + len(levels[name])
        return cls(names, starts, levels, learnt)

    def bind(self, model: Model) -> Model:
        """The model with its stateful transforms written out."""
        known: dict[Node, Node] = {}
        for node in model.nodes:
            if node.op in stateful.STATEFUL:
                known[node] = stateful.expand(node, self.learnt[node.label], known)
        return model.substituted(known) if known else model

    @cached_property
    def places(self) -> Mapping[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    def owner(self, name: str) -> str:
        """The free effect or the spline that a parameter is part of, or else the parameter itself."""
        place = self.places[name]
        return next((owner for owner, start in self.starts.items() if start <= place < self.span(owner).stop), name)

    def span(self, name: str) -> slice:
        """Where a parameter, or all of an effect or a spline, sits in the vector."""
        if name not in self.starts:
            return slice(self.places[name], self.places[name] + 1)
        return slice(self.starts[name], self.starts[name] + len(self.levels.get(name) or self.learnt[name]))

    def mask(self, nodes: Iterable[Node]) -> Bools:
        """Which parameters these nodes depend on."""
        used = np.zeros(len(self.names), bool)
        for name in names_in(nodes):
            used[self.span(name)] = True
        return used

    def values(self, nodes: Iterable[Node], data: Dataset) -> dict[Node, Any]:
        """Each leaf's value. That of an unknown is its place in the vector: for a level, row by row; -1 if unseen."""
        nodes = list(nodes)
        values = with_timelines(nodes, data)
        for node in {unknown for root in nodes for unknown in root.unknowns}:
            if node.op is PARAMETER:
                values[node] = self.places[node.label]
            elif node.op is LEVEL:
                name, index = node.label
                values[node] = self.levels[name].find(index, data, self.starts[name])
        return values
