"""A model's mean in chosen cells: with the other factors balanced, or averaged over the fitted rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import Error, listed, unknown
from truetalent.io.cells.dates import as_dates
from truetalent.language import functions as f
from truetalent.language.distributions.base import Argument
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import (
    COLUMN,
    LEVEL,
    ONE,
    POSITIVE,
    REAL,
    SLOT,
    ZERO,
    Node,
    leaf,
    substitute,
    total,
    walk,
)
from truetalent.language.model import Likelihood
from truetalent.language.processes import working_scale
from truetalent.language.program import evaluate
from truetalent.model.dataset import Dataset
from truetalent.predict.averages import Average, Averager, Rows, slot_column
from truetalent.predict.history import pasts_in
from truetalent.predict.marginal import centres, inputs_of, inside_link, replaced, slope_along
from truetalent.predict.predictor import Predictor
from truetalent.predict.summaries import Summariser
from truetalent.predict.unknowns import NormalApproximation
from truetalent.results.new_rows import shaping
from truetalent.results.variables import Fitted, Setting, Variable, Variables, crossed

SCALES = ("response", "link")


class Cells(NamedTuple):
    keys: pl.DataFrame
    data: Dataset
    settings: list[Setting]


def on_working_scale(predictor: Predictor, node: Node) -> Node:
    """A fit holds an effect that has limits as its log or its logit."""
    if not isinstance(predictor.unknowns, NormalApproximation):
        return node
    written = {name: working_scale(line.distribution)[1] for line in predictor.model.effects for name in line.names}
    levels = [one for one in node.unknowns if one.op is LEVEL and one.label[0] in written]
    return replaced(node, {one: written[one.label[0]](one) for one in levels})


class MarginalMean:
    """The mean of one outcome, for one trial; or else a definition."""

    def __init__(
        self, fitted: Fitted, line: Likelihood, place: int, quantity: Node | None, scale: str, level: float
    ) -> None:
        if scale not in SCALES:
            raise Error(unknown("scale", scale, SCALES))
        self.fitted, self.model, self.layout = fitted, fitted.predictor.model, fitted.predictor.layout
        distribution, formula = line.distribution.predictive(), fitted.formula
        arguments = distribution.arguments()
        self.trials = next((a.node for a in arguments if a.role is Role.TRIALS), ONE)
        arguments = [a._replace(node=ONE) if a.role is Role.TRIALS else a for a in arguments]
        mean = quantity or distribution.with_arguments([a.node for a in arguments]).mean()[place]
        self.legal = fitted.predictor.range_of(mean)
        if (
            self.legal == REAL
            and not quantity
            and distribution.support().low >= 0
            and mean not in (a.node for a in arguments)
        ):
            self.legal = POSITIVE
        linked = [mean, *(a.node for a in arguments)]
        if scale == "link":
            eta = self.model.definitions[formula.linear_predictor] if formula and not quantity else None
            mean, self.legal = eta or inside_link(mean, lambda _: True), REAL
            linked = [mean]
        self.pasts = {node: leaf(SLOT, ("past", node)) for node in pasts_in(linked)}
        shifts, self.places, sizes = self._aliases(linked)
        self.node, *self.linked = substitute([mean, *linked], shifts | self.pasts)
        self.summariser = Summariser(fitted.predictor.unknowns, fitted.integrated, sizes, level)
        roots = [self.node, *(a.node for effect in self.model.effects for a in effect.distribution.arguments())]
        self.variables = Variables(roots, fitted)

    def _aliases(self, roots: Sequence[Node]) -> tuple[dict[Node, Node], dict[Node, Any], list[int]]:
        """Each linear predictor with its aliases' terms added, times slots; those slots' places; and their counts."""
        first = len(self.fitted.predictor.unknowns.vector)
        shifts: dict[Node, Node] = {}
        places: dict[Node, Any] = {}
        exponents = [node.args[0] for node in walk(roots) if node.op is f.exp]
        for alias in self.model.aliases:
            eta = self.model.definitions[alias.linear_predictor]
            slots = [leaf(SLOT, ("alias", len(places) + i)) for i in range(len(alias.terms))]
            places |= {slot: slot_column([first + slot.label[1]]) for slot in slots}
            terms = zip(slots, alias.terms, strict=True)
            shift = total(slot * term for slot, term in terms)
            # A count's exp(eta) was rewritten, with its offset outside as an exposure.
            for node in {eta, *(exponent for exponent in exponents if exponent.unknowns == eta.unknowns)}:
                shifts[node] = shifts.get(node, node) + shift
        return shifts, places, [len(alias.terms) for alias in self.model.aliases]

    def cells(self, names: Sequence[str], at: Mapping[str, Any] | None) -> Cells:
        """Each combination of these variables and of those in `at`."""
        values = {self.variables.named(name).name: given for name, given in (at or {}).items()}
        asked = [self.variables.named(name).name for name in names]
        if len(set(asked)) < len(asked):
            raise Error(f"{listed(names)} name one variable twice. Give it once.")
        settings = [
            self.variables.setting(self.variables.known[name], values.get(name))
            for name in dict.fromkeys([*asked, *values])
        ]
        cells = Cells(*crossed(settings), settings)
        felt = {term.name for term in self.terms()}.union(*(level.label[1] for level in self.groups_in(cells.data)))
        for index in (level.label[1] for level in centres(self.model, lambda _: False)):
            for name in (name for name in index if name in cells.data.labels and name not in felt):
                others = listed(other for other in index if other != name)
                raise Error(f"{name} has effects only within {others}. Name {others} too, with `by`.")
        return cells

    def groups_in(self, cells: Dataset) -> list[Node]:
        """The levels of group effects that these cells name in full."""
        every = centres(self.model, lambda _: False)
        return [level for level in every if cells.labels.keys() >= set(level.label[1])]

    def _read(self, nodes: Sequence[Node]) -> list[Variable]:
        """The variables that these expressions read."""
        known = self.variables.known.values()
        conditions = {node for variable in known for node in variable.conditions}
        inputs = {node for root in nodes for node in inputs_of(root, conditions)}
        read = {name for node in inputs - conditions for name in _columns(node)}
        return [variable for variable in known if variable.name in read or not inputs.isdisjoint(variable.conditions)]

    def terms(self, but: Sequence[str] = ()) -> list[Variable]:
        """The variables that a typical group's mean depends on."""
        others = [self.variables.named(name) for name in but]
        (node,) = substitute([self.node], centres(self.model, lambda _: False) | dict.fromkeys(self.places, ZERO))
        return [variable for variable in self._read([node]) if variable not in others]

    def extrapolations(self, cells: Cells) -> list[str]:
        """An exposure only multiplies the mean, and so may be anything."""
        shaped = shaping(Argument("mean", self.node, self.legal, Role.PREDICTION))
        cautions = []
        for node in (node for node in shaped if node in cells.data.numbers and node.label in self.fitted.ranges):
            values, (low, high) = cells.data.numbers[node], self.fitted.ranges[node.label]
            if not self.variables.known[node.label].levels and ((values < low) | (values > high)).any():
                ends = as_dates([low, high]) if node.label in self.fitted.dates else [f"{x:.6g}" for x in (low, high)]
                cautions.append(
                    f"{node.label} is taken outside the fitted {ends[0]} to {ends[1]}. "
                    "The intervals there hold only if the model's shape does."
                )
        return cautions

    def _typical_group(self, nodes: Sequence[Node], cells: Dataset, typical: str | None = None) -> list[Node]:
        """Effects stand at their centres, unless the cells name their level. Those of `typical` do so anyway."""
        kept = centres(self.model, lambda index: cells.labels.keys() >= set(index) and typical not in index)
        return [on_working_scale(self.fitted.predictor, node) for node in substitute(nodes, kept)]

    @cached_property
    def _histories(self) -> dict[Node, Average]:
        """Each past(), in every fitted row."""
        predictor, data = self.fitted.predictor, self.fitted.problem().data if self.pasts else None
        return {
            slot: Average(on_working_scale(predictor, node), self.layout, data)
            for node, slot in self.pasts.items()
            if data
        }

    def _fitted_rows(self) -> Rows:
        """Each counts by its weight and its trials."""
        problem = self.fitted.problem()
        data = problem.data
        counts = np.ones(data.n) if self.trials.unknowns else evaluate(self.trials, problem.values) * np.ones(data.n)
        counts = counts * (1 if problem.weights is None else problem.weights)
        numbers = data.numbers | {slot: slot_column(np.arange(data.n)) for slot in self.pasts.values()}
        return Rows(data._replace(numbers=numbers), counts / counts.sum())

    def _reference_grid(self, nodes: Sequence[Node], cells: Cells) -> Averager:
        """The factors that the cells leave open are balanced, and numbers stand at their averages."""
        asked = {setting.name for setting in cells.settings}
        others = [variable for variable in self._read(nodes) if variable.levels and variable.name not in asked]
        factors = [Rows(self.variables.setting(variable).data) for variable in others]
        given = {*cells.data.numbers, *(node for rows in factors for node in rows.data.numbers)}
        numbers, parts = dict(self.places), {}
        for slot, history in self._histories.items():
            numbers[slot] = slot_column([0])
            parts[slot] = Average(slot, self.layout, crossed([])[1], [self._fitted_rows()], {slot: history})
        for node in (node for root in nodes for node in inputs_of(root, given)):
            if not node.unknowns and node not in given:
                numbers[node] = self.variables.typical(node)
        return Averager(self.layout, cells.data._replace(numbers=numbers | cells.data.numbers), factors, parts)

    def balanced(self, cells: Cells, typical: str | None = None) -> Average:
        """Factors are averaged over inside each argument's link, as emmeans does."""
        node, *linked = self._typical_group([self.node, *self.linked], cells.data, typical)
        grid = self._reference_grid([node], cells)
        within = set(walk([node]))
        inner = [inside_link(one, lambda data: not grid.sets(data)) for one in linked if one in within]
        return grid.average(replaced(node, {one: grid.averaged(one) for one in inner if one is not node}))

    def credibility(self, level: Node, cells: Cells) -> Floats:
        def average(node: Node) -> Average:
            (node,) = self._typical_group([node], cells.data)
            return self._reference_grid([node], cells).average(node)

        places = self.layout.values([level], cells.data)[level]
        return self.summariser.credibility(self.model, level.label[0], places, average)

    def over_rows(self, cells: Cells, along: Variable | None = None) -> Average:
        """The mean, or its slope along a number, with every fitted row put in each cell in turn."""
        (node,) = self._typical_group([self.node], cells.data)
        if along:
            low, high = self.fitted.ranges.get(along.name, (0, 1))
            conditions = [node for variable in self.variables.known.values() for node in variable.conditions]
            held = [one for one in inputs_of(node, conditions) if one.op not in (COLUMN, f.filled)]
            node = slope_along(node, leaf(COLUMN, along.name), high - low or 1, held)
            if node is ZERO:
                raise Error(
                    f"The mean changes with {along.name} only in steps, so it has no slope. Use means, with `at`."
                )
        data = cells.data._replace(numbers=self.places | cells.data.numbers)
        is_settled = all(
            one in data.numbers or (one.op is LEVEL and data.labels.keys() >= set(one.label[1]))
            for one in inputs_of(node, data.numbers)
        )
        return Averager(self.layout, data, [] if is_settled else [self._fitted_rows()], self._histories).average(node)


def _columns(node: Node) -> Sequence[str]:
    return node.label[1] if node.op is LEVEL else [part.label for part in walk([node]) if part.op is COLUMN]
