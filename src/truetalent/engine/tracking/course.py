"""A tracker run over a ledger up to one time."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Bools, Floats, Ints
from truetalent.engine.talent.belief import Belief
from truetalent.engine.talent.luck import LUCKS
from truetalent.engine.tracking.base import Columns, Estimates, Tracker
from truetalent.engine.tracking.calendar import Calendar
from truetalent.engine.tracking.decay import Decay
from truetalent.engine.tracking.drift import Drift
from truetalent.engine.tracking.ledger import Ledger, Term, in_order, taken
from truetalent.engine.tracking.marcel import Marcel


def before(ledger: Ledger, at: float) -> Bools:
    """The rows that have been played by then."""
    return np.asarray((ledger.rows["played"] > 0) & (ledger.rows["time"] < at))


def _joined(first: Columns, second: Columns) -> dict[str, NDArray[Any]]:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}


def _read(tracker: Tracker, rows: Columns) -> Estimates:
    rows, places = in_order(rows)
    return tracker.read(rows).take(places)


@dataclass(frozen=True, eq=False)
class Course:
    """All that is saved of a projection's numbers. The rest is worked out from it when first needed."""

    method: str  # "decay", "drift" or "marcel"
    formulas: dict[str, str]
    params: dict[str, float]
    lower_is_better: bool
    ledger: Ledger
    at: float

    def __getstate__(self) -> dict[str, Any]:
        """Without the run, whose graph nodes belong to this process."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def _blank(self) -> Tracker:
        kind = LUCKS[self.ledger.luck]
        if self.method == "marcel":
            return Marcel(kind, self.params, self.lower_is_better)
        return (Drift if self.method == "drift" else Decay)(kind, self.formulas, self.params)

    @cached_property
    def absorbed(self) -> Bools:
        return before(self.ledger, self.at)

    @cached_property
    def known(self) -> Ledger:
        return self.ledger.take(self.absorbed)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.known, self.params)

    @cached_property
    def run(self) -> tuple[Estimates, Tracker]:
        """The absorbed rows' estimates, and what is known after them."""
        rows, places = in_order(self.known.rows)
        estimates, tracker = self._blank.absorb(rows)
        return estimates.take(places), tracker

    def having(self, estimates: Estimates, tracker: Tracker) -> "Course":
        """Hand over a run that has been made already."""
        vars(self)["run"] = (estimates, tracker)
        return self

    def history(self) -> Estimates:
        return self.run[0] if self.absorbed.all() else _read(self._blank, self.ledger.rows)

    def read(self, rows: Columns) -> Estimates:
        """For rows with no result, each from the absorbed rows before its own time."""
        known = self.known.rows
        if rows["time"].min() > self.calendar.last.max():
            return _read(self.run[1], rows)
        return _read(self._blank, _joined(known, rows)).take(slice(len(known["time"]), None))

    def now(self, entity: Ints) -> Estimates:
        return self.read(self.calendar.ask(entity, self.at))

    def expect(self, entity: Ints, given: Columns) -> Estimates:
        """For coming rows. Where they give no value, or NaN, the time is `at` and the rest is the entity's latest."""
        if not len(entity):
            return Estimates(*np.zeros((len(Estimates._fields), 0)))
        rows = self.calendar.ask(entity, np.nan_to_num(given.get("time", self.at), nan=self.at))
        for name, column in given.items():
            rows[name] = np.where(np.isnan(column), rows[name], column).astype(rows[name].dtype)
        return self.read(rows)

    def conditions(self) -> list[tuple[str, str | None, float]]:
        """Each adjust term's effect on the league's rate at `at`: for each level, or for one unit more."""
        terms = [term for term in self.ledger.terms if term.role == "adjust"]
        if not terms or not isinstance(tracker := self.run[1], Decay):
            return []
        return [(term.text, level, effect) for term in terms for level, effect in self._effects(term, tracker)]

    def _effects(self, term: Term, tracker: Decay) -> Iterable[tuple[str | None, float]]:
        kind, by_level = tracker.kind, f"{term.name}_effect" in self.formulas
        values = np.unique(self.known.rows[term.column]) if by_level else np.zeros(1)
        sheet = tracker.sheet(self.calendar.ask(np.zeros(len(values), np.intp), self.at) | {term.column: values})
        levels: list[str | None]
        if not by_level:
            levels, scores = [None], np.array([self.params[term.name]])
        elif names := self.ledger.levels.get(term.column):
            levels, scores = [names[int(code)] for code in values], sheet[f"{term.name}_effect"]
        else:
            line = self.params[term.name] * sheet[f"{term.name}_x"] + self.params.get("neutral", 0)
            levels, scores = [f"{value:.0f}" for value in values], sheet[f"{term.name}_effect"] + line
        effects = kind.unlink(kind.link(sheet["league"]) + scores) - sheet["league"]
        return zip(levels, effects.tolist(), strict=True)

    def belief(self, mean: Floats, variance: Floats) -> Belief:
        return Belief.from_moments(self.ledger.luck, mean, variance, self.params["noise"])

    def clashes(self, new: Columns) -> tuple[Ints, Ints]:
        """The old rows that share an entity and a time with a new one, and such a new row for each."""
        old = np.flatnonzero(self.ledger.rows["time"] >= new["time"].min())
        keys = [rows["entity"] + 1j * rows["time"] for rows in (taken(self.ledger.rows, old), new)]
        order = np.argsort(keys[1])
        partner = order[np.minimum(np.searchsorted(keys[1], keys[0], sorter=order), len(order) - 1)]
        same = keys[1][partner] == keys[0]
        return old[same], partner[same]

    def extended(self, new: Ledger, dropped: Ints, at: float) -> "Course":
        """With new rows, and without some old ones. Rows that simply follow on cost no pass over the old."""
        old = self.ledger.rows
        kept = taken(old, np.delete(np.arange(len(old["time"])), dropped)) if len(dropped) else old
        course = replace(self, ledger=replace(new, rows=_joined(kept, new.rows)), at=at)
        fresh = taken(new.rows, before(new, at))
        same_past = not self.absorbed[dropped].any() and np.array_equal(
            course.absorbed[: len(kept["time"])], np.delete(self.absorbed, dropped)
        )
        if not (same_past and len(fresh["time"]) and fresh["time"].min() > self.calendar.last.max()):
            return course
        rows, places = in_order(fresh)
        estimates, tracker = self.run[1].absorb(rows)
        pairs = zip(self.run[0], estimates.take(places), strict=True)
        vars(course)["calendar"] = Calendar(replace(new, rows=_joined(self.calendar.rows, fresh)), self.params)
        return course.having(Estimates(*map(np.concatenate, pairs)), tracker)
