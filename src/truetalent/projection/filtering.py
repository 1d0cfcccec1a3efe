"""The forward filter of every method: it evaluates named formulas on rows, and carries their state to later ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.functions import past
from truetalent.language.graph import COLUMN, PARAMETER, TIMELINE, ZERO, Node, walk
from truetalent.language.program import Program
from truetalent.model.past import ContinuedTimeline, PastState
from truetalent.projection.formulas import Formulas, column
from truetalent.projection.panel import PanelRows, sort_rows

ESTIMATES = ("estimate", "variance", "reliability", "context", "league")  # the formulas that fill TalentEstimates


class TalentEstimates(NamedTuple):
    """For each row, from strictly earlier times."""

    talent: Floats  # in neutral conditions
    variance: Floats
    reliability: Floats
    context: Floats  # what the row's own conditions add to the link of talent
    league: Floats

    def take(self, rows: Any) -> "TalentEstimates":
        return TalentEstimates(*(values[rows] for values in self))

    def in_context(self, family: ConjugateFamily) -> "TalentEstimates":
        """With talent and its variance moved to each row's own conditions, by the delta method."""
        if not self.context.any():
            return self
        rate = family.clip(family.inverse_link(family.link(self.talent) + self.context))
        slope = family.variance(rate) / family.variance(self.talent)
        return self._replace(talent=rate, variance=self.variance * np.square(slope))


class Recursion(Protocol):
    """What a method works out from earlier rows that past() cannot. Formulas read it as further columns."""

    columns: ClassVar[tuple[str, ...]]

    def advance(self, evaluator: "FormulaEvaluator") -> tuple[tuple[Floats, ...], "Recursion"]:
        """Those columns for the evaluator's rows, and the recursion as it stands after them."""


@dataclass(frozen=True, eq=False)
class Filter:
    """A model, and all that it knows after some rows. It never changes, and takes only rows later than those."""

    family: ConjugateFamily
    formulas: Formulas
    params: Mapping[str, float]
    recursion: Recursion | None
    pasts: Mapping[Node, PastState] = field(default_factory=dict)  # by timeline

    def read(self, rows: PanelRows) -> TalentEstimates:
        """For rows in any order."""
        return TalentEstimates(*self.evaluated(rows, ESTIMATES).values())

    def evaluated(self, rows: PanelRows, names: Iterable[str]) -> dict[str, Floats]:
        """Any formulas, for rows in any order."""
        rows, places = sort_rows(rows)
        evaluator = FormulaEvaluator(self, rows)
        return {name: evaluator[name][places] for name in names}

    def absorb(self, rows: PanelRows) -> tuple[TalentEstimates, "Filter"]:
        """The same estimates, and what is known after these rows too."""
        rows, places = sort_rows(rows)
        evaluator = FormulaEvaluator(self, rows)
        return evaluator.estimates().take(places), evaluator.after()


class FormulaEvaluator:
    """A filter's pass over rows that are sorted by entity and time.

    Each formula is worked out once, when first asked for. So a parameter must not change once it has been used.
    """

    def __init__(self, before: Filter, rows: PanelRows) -> None:
        self.before, self.rows = before, rows
        self.family, self.params = before.family, before.params
        self._values: dict[Node, Any] = {column(name): values for name, values in rows.items()}
        self._timelines: dict[Node, ContinuedTimeline] = {}

    def __getitem__(self, name: str) -> Floats:
        """A column or a formula."""
        return self.rows[name] if name in self.rows else np.broadcast_to(self._value(column(name)), len(self["time"]))

    def trying(self, params: Mapping[str, float], formulas: Formulas) -> "FormulaEvaluator":
        """A pass over the same rows, with further parameters and some other formulas. It shares only their sorting."""
        model = replace(self.before, params={**params, **self.params}, formulas={**self.before.formulas, **formulas})
        trial = FormulaEvaluator(model, self.rows)
        trial._timelines = self._timelines
        return trial

    def estimates(self) -> TalentEstimates:
        return TalentEstimates(*(self[name] for name in ESTIMATES))

    def after(self) -> Filter:
        """The filter that has absorbed these rows."""
        pasts = {}
        for timeline, nodes in _pasts_in(tuple(self.before.formulas.values())).items():
            values = {node: (self._value(node.args[0]), self._value(node)) for node in nodes}
            pasts[timeline] = self._value(timeline).state_after(values)
        return replace(self.before, pasts=pasts, recursion=self._advanced[1])

    @cached_property
    def _advanced(self) -> tuple[dict[str, Floats], Recursion | None]:
        if self.before.recursion is None:
            return {}, None
        columns, recursion = self.before.recursion.advance(self)
        return dict(zip(recursion.columns, columns, strict=True)), recursion

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._evaluate(node)
        return self._values[node]

    def _evaluate(self, node: Node) -> Any:
        if node.op is PARAMETER:
            return np.float64(self.params[node.label])
        if node.op is COLUMN:
            formula = self.before.formulas.get(node.label)
            return self._value(formula) if formula else self._advanced[0][node.label]
        if node.op is TIMELINE:
            if node not in self._timelines:
                groups, time = [self.rows[name] for name in node.label[0]], self._value(node.label[1])
                self._timelines[node] = ContinuedTimeline(groups, time, self.before.pasts.get(node))
            return self._timelines[node]
        if node.op is past:
            x, rate, order, timeline = map(self._value, node.args)
            return timeline.sums(node, x, rate, int(order))
        program = _program(node)
        return program({part: self._value(part) for part in program.inputs})[0]


@lru_cache(maxsize=1024)
def _program(node: Node) -> Program:
    """From the columns, the parameters and each past(), all of which the evaluator keeps."""
    return Program([node], {part for part in walk([node]) if part.op is past})


@lru_cache(maxsize=32)
def _pasts_in(formulas: tuple[Node, ...]) -> dict[Node, list[Node]]:
    """By timeline, those that look back, which present() does not."""
    pasts: dict[Node, list[Node]] = {}
    for node in walk(formulas):
        if node.op is past and node.args[2] is ZERO:
            pasts.setdefault(node.args[3], []).append(node)
    return pasts
