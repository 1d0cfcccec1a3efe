"""The forward filter of every method: it evaluates named formulas on rows, and carries their state to later ones."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol
from weakref import proxy

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.graph import Node
from truetalent.model.past import PastState
from truetalent.projection.blocks import Blocks, SampledBlocks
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
        return FormulaEvaluator(self, rows).finish(places)[:2]


class FormulaEvaluator:
    """A filter's pass over rows that are sorted by entity and time.

    A formula may be kept from when it was first asked for. So a parameter must not change once it has been used.
    """

    def __init__(self, before: Filter, rows: PanelRows) -> None:
        self.before, self.rows = before, rows
        self.family, self.params = before.family, before.params
        this = proxy(self)  # with no cycle, its columns are freed as soon as it is
        self._blocks = Blocks(rows, before.formulas, self.params, before.pasts, lambda: this._advanced[0])

    def __getitem__(self, name: str) -> Floats:
        """A column or a formula."""
        return self._blocks.whole(column(name))

    def dated(self, name: str) -> Floats:
        """A formula that the season and time decide, once for each date: a distinct pair of those."""
        return self._blocks.dated(column(name))

    def date_totals(self, name: str) -> Floats:
        return self._blocks.date_totals(column(name))

    def among(self, places: Ints) -> "FormulaEvaluator":
        """On these rows alone, which are whole entities'. It gives columns and formulas, and nothing else."""
        sample = copy(self)
        sample._blocks = SampledBlocks(self._blocks, places)
        sample.rows = sample._blocks.rows
        return sample

    def trying(self, params: Mapping[str, float], formulas: Formulas) -> "FormulaEvaluator":
        """A pass over the same rows, with further parameters and other formulas. It shares their sorting and `say`."""
        model = replace(self.before, params={**params, **self.params}, formulas={**self.before.formulas, **formulas})
        trial = FormulaEvaluator(model, {**self.rows, "say": self["say"]})
        trial._blocks.moments = self._blocks.moments
        return trial

    def finish(self, places: Ints, spanned: Iterable[str] = ()) -> tuple[TalentEstimates, Filter, Floats]:
        """In one pass: the estimates at these places, the filter after all the rows, and some formulas' ranges."""
        columns, spans = self._blocks.last_pass(
            [*map(column, ESTIMATES if len(places) else ())], [*map(column, spanned)]
        )
        for i, x in enumerate(columns):  # in place, so that only one is held twice
            columns[i] = x[places] if x.strides[0] else x[: len(places)]  # 0: a constant
        after = replace(self.before, pasts=self._blocks.states(), recursion=self._advanced[1])
        return TalentEstimates(*(columns or np.zeros((len(ESTIMATES), 0)))), after, spans

    @cached_property
    def _advanced(self) -> tuple[dict[str, Floats], Recursion | None]:
        if self.before.recursion is None:
            return {}, None
        columns, recursion = self.before.recursion.advance(self)
        return dict(zip(recursion.columns, columns, strict=True)), recursion
