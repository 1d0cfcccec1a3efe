"""The formulas that the second stage reads. They join each statistic's own, so its filter carries and saves them.

Every signal is known before its row's time. Each has a cause, which is the step that it falls under in `explain`.
"""

from typing import NamedTuple

import numpy as np

from truetalent.language import functions as f
from truetalent.language.graph import Node
from truetalent.projection.filtering import FormulaEvaluator
from truetalent.projection.formulas import PLAYED, N, Y, column, parameter, past, present
from truetalent.projection.panel import Covariate, Panel, PanelRows
from truetalent.projection.steps import AGE
from truetalent.projection.writer import LEAGUE, LEVEL, TINY, YEARS, centred

MOST_LEVELS = 30  # of a label in `toward`; one with more is left to the first stage
RECORD, USAGE = "shape of the record", "playing time"
STANDING, SURPRISE, THINNESS = "line_standing", "line_surprise", "line_thinness"
HINDSIGHT = "line_hindsight"  # no signal: what a row's own league and conditions added to the link of its rate

_PERIOD, _BALLAST = parameter("period"), parameter("rough_ballast")
_RECENT, _LATELY = 0.3, 2.0  # half-lives of an entity's surprises, in periods
_RECORDS = ((0.3, 0.5), (1.5, 0.25), (3.0, 3.0), (8.0, 1.0))  # other half-lives of its record, each with its ballast
_CONDITION_MEMORIES = (0.7, 4.0)  # half-lives of a team's results: its present members, and its ground
_CONDITION_BALLAST = 5  # times an entity's
_STAYING = 0.5  # the share of an entity's rows that repeat its last level, from which a condition is like a team
_TRACE = 1e-6  # of a row: a past that has faded to this gives way to the row's own label


class Signal(NamedTuple):
    formula: str
    group: str  # those of one group share a prior variance
    cause: str


def lasting_terms(panel: Panel, rows: PanelRows) -> list[Covariate]:
    """The labels in `adjust` that an entity keeps from row to row, as it does a team and not an opponent."""
    same = np.diff(rows["entity"]) == 0
    labels = [term for term in panel.terms("adjust") if term.column in panel.levels]
    return [term for term in labels if same.any() and (np.diff(rows[term.column]) == 0)[same].mean() > _STAYING]


def _faded(x: Node, periods: float, *by: str) -> Node:
    """The fading sum, in which the time just before counts in full."""
    half_life = periods * _PERIOD
    return past(x, *by, half_life=half_life) * f.power(2, parameter("step") / half_life)


class SignalWriter:
    """Writes one statistic's signals, given its fitted first stage. The lead statistic also has those of the entity."""

    def __init__(self, panel: Panel, lead: bool) -> None:
        self.panel, self.lead, self.family = panel, lead, panel.family
        self.formulas: dict[str, Node] = {}
        self.signals: list[Signal] = []

    def __call__(self, evaluator: FormulaEvaluator) -> dict[str, Node]:
        self._own_record()
        for term in lasting_terms(self.panel, evaluator.rows):
            self._condition(term)
        if self.lead:
            self._recent_usage()
            self._career()
            for term in self.panel.terms("toward"):
                self._toward(term, evaluator)
        return self.formulas

    def _define(self, name: str, formula: Node, group: str = "", cause: str = "") -> Node:
        name = name if name.startswith("line_") else f"line_{name}"
        self.formulas[name] = formula
        if group:
            self.signals.append(Signal(name, group, cause))
        return column(name)

    def _own_record(self) -> None:
        """The first stage's estimate, how the entity has done against such estimates, and its record at other spans."""
        link, estimate = self.family.link_node, column("estimate")
        hindsight = self._define(HINDSIGHT, column("context") + link(LEVEL) - link(LEAGUE))
        expected = self._define("expected", self.family.inverse_link_node(link(estimate) + hindsight))
        miss, unit = self._define("miss", Y - N * expected), self._define("unit", N * self.family.variance(expected))
        par = self._define("par", N * LEVEL)
        standing = self._define(STANDING, link(estimate) - link(LEAGUE), "own", RECORD)
        self._define(THINNESS, 1 - column("reliability"), "own", RECORD)
        ballast = _BALLAST * self.family.variance(LEAGUE)
        for name, periods in ((SURPRISE, _RECENT), ("surprises", _LATELY)):
            surprise = _faded(miss, periods, "entity") / (_faded(unit, periods, "entity") + ballast)
            self._define(name, surprise, "own", RECORD)
        for i, (periods, times) in enumerate(_RECORDS):
            made, due, tried = (_faded(x, periods, "entity") for x in (Y, par, N))
            made, due = (link((x + times * _BALLAST * LEAGUE) / (tried + times * _BALLAST)) for x in (made, due))
            self._define(f"record{i}", made - due - standing, "own", RECORD)

    def _condition(self, term: Covariate) -> None:
        """The coming team's rate and surprises, and the same of the teams where the entity's record was made."""
        by, memory, miss = term.column, parameter("half_life"), column("line_miss")
        ballast, unit = _CONDITION_BALLAST * _BALLAST, self.family.variance(LEAGUE)
        own = past(N, "entity", half_life=memory) + _BALLAST

        def others(x: Node, periods: float) -> tuple[Node, Node]:
            """Of the team without the entity itself: before each time, and with that time's rows."""
            before = _faded(x, periods, by) - _faded(x, periods, "entity", by)
            return before, before + present(x, by) - present(x, "entity", by)

        for name, x in (("surprise", miss), ("rate", self._define("excess", Y - column("line_par")))):
            for i, periods in enumerate(_CONDITION_MEMORIES):
                pairs = zip(others(x, periods), others(N, periods), strict=True)
                before, after = (made / (tried + ballast) / unit for made, tried in pairs)
                self._define(f"{by}_{name}{i}", before, by, term.text)
                self._define(f"{by}_{name}{i}_then", past(N * after, "entity", half_life=memory) / own, by, term.text)
        # Those who have just come show a team's effect best, since their estimates hold none of it yet.
        new = self._define(f"{by}_new", 1 - _faded(N, 1, "entity", by) / (_faded(N, 1, "entity") + TINY))
        made, tried = (_faded(new * x, _CONDITION_MEMORIES[-1], by) for x in (miss, N))
        self._define(f"{by}_arrivals", made / (tried + ballast) / unit, by, term.text)

    def _recent_usage(self) -> None:
        """Playing time against the usual at each time, so that neither a short season nor a far `at` misleads."""
        lately = [past(x, half_life=_PERIOD / 8) + present(x) for x in (N * N, N)]
        share = self._define("share", N * lately[1] / (lately[0] + TINY))
        for name, periods in (("usage", 0.25), ("usage_lately", 1.0)):
            half_life = periods * _PERIOD
            times = past(column("time_share"), half_life=half_life)
            usage = self._define(name, past(share, "entity", half_life=half_life) / (times + TINY), "usage", USAGE)
            self._define(f"{name}_root", f.sqrt(usage), "usage", USAGE)

    def _career(self) -> None:
        rows_a_period, share = 4 * parameter("few"), column("line_share")
        self._define("unseen", 1 - column("seen"), "usage", USAGE)
        self._define("volume", f.log1p(past(share, "entity") / rows_a_period), "usage", USAGE)
        self._define("experience", f.log1p(past(PLAYED, "entity") / rows_a_period), "usage", USAGE)
        if "age" in self.panel.rows:
            self._define("age", YEARS, "age", AGE)
            self._define("age_bend", YEARS * YEARS, "age", AGE)
            self._define("youth", f.power(f.minimum(YEARS, 0), 2), "age", AGE)

    def _toward(self, term: Covariate, evaluator: FormulaEvaluator) -> None:
        """A term as earlier rows had it, since that is all that will be known of a coming row."""
        x, weight = column(term.column), column("line_share") + _TRACE**0.5 * PLAYED
        if term.column in self.panel.levels:
            codes = np.unique(evaluator.rows[term.column])
            for code in codes if len(codes) <= MOST_LEVELS else ():
                made, tried = (_faded(part, 0.5, "entity") for part in (weight * f.equal(x, code), weight))
                share = (made + _TRACE * f.equal(x, code)) / (tried + _TRACE)
                self._define(f"{term.column}_is{code}", share, "label", term.text)
            return
        x, varies = centred(x, term.name), evaluator.params[f"{term.name}_varies"]
        if varies or term.sample in self.panel.rows:
            sample = column(term.sample) if term.sample in self.panel.rows else N
            made, tried = (_faded(PLAYED * part, 1, "entity") if varies else part for part in (x * sample, sample))
            x = made / (tried + 0.2 * parameter(f"{term.name}_sample"))
        self._define(term.column, x, "number", term.text)
