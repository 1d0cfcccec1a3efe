"""A filter run over a panel up to one time: its state, its history, queries at other times, and incremental updates."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Bools, Floats, Ints
from truetalent.projection.calendar import Calendar
from truetalent.projection.decay import DecayFilter
from truetalent.projection.drift import DriftFilter
from truetalent.projection.filtering import Filter, PanelRows, TalentEstimates
from truetalent.projection.marcel import Marcel
from truetalent.projection.panel import Covariate, Panel, sort_rows, take_rows
from truetalent.shrinkage.conjugate import CONJUGATE_FAMILIES
from truetalent.shrinkage.mixture import ConjugateMixture


def played_before(panel: Panel, at: float) -> Bools:
    """The rows that have been played by then."""
    return np.asarray((panel.rows["played"] > 0) & (panel.rows["time"] < at))


def _joined(first: PanelRows, second: PanelRows) -> dict[str, NDArray[Any]]:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}


def _read(talent_filter: Filter, rows: PanelRows) -> TalentEstimates:
    rows, places = sort_rows(rows)
    return talent_filter.read(rows).take(places)


@dataclass(frozen=True, eq=False)
class FilterRun:
    """All that is saved of a projection's numbers. The rest is worked out from it when first needed."""

    method: str  # "decay", "drift" or "marcel"
    formulas: dict[str, str]
    params: dict[str, float]
    lower_is_better: bool
    panel: Panel
    at: float

    def __getstate__(self) -> dict[str, Any]:
        """Without the run, whose graph nodes belong to this process."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def _initial_filter(self) -> Filter:
        family = CONJUGATE_FAMILIES[self.panel.luck]
        if self.method == "marcel":
            return Marcel(family, self.params, self.lower_is_better)
        return (DriftFilter if self.method == "drift" else DecayFilter)(family, self.formulas, self.params)

    @cached_property
    def absorbed(self) -> Bools:
        return played_before(self.panel, self.at)

    @cached_property
    def known(self) -> Panel:
        return self.panel.take(self.absorbed)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.known, self.params)

    @cached_property
    def state(self) -> tuple[TalentEstimates, Filter]:
        """The absorbed rows' estimates, and what is known after them."""
        rows, places = sort_rows(self.known.rows)
        estimates, talent_filter = self._initial_filter.absorb(rows)
        return estimates.take(places), talent_filter

    def with_state(self, estimates: TalentEstimates, talent_filter: Filter) -> "FilterRun":
        """Hand over a run that has been made already."""
        vars(self)["state"] = (estimates, talent_filter)
        return self

    def history(self) -> TalentEstimates:
        return self.state[0] if self.absorbed.all() else _read(self._initial_filter, self.panel.rows)

    def read(self, rows: PanelRows) -> TalentEstimates:
        """For rows with no result, each from the absorbed rows before its own time."""
        known = self.known.rows
        if rows["time"].min() > self.calendar.last.max():
            return _read(self.state[1], rows)
        return _read(self._initial_filter, _joined(known, rows)).take(slice(len(known["time"]), None))

    def now(self, entity: Ints) -> TalentEstimates:
        return self.read(self.calendar.query_rows(entity, self.at))

    def expect(self, entity: Ints, given: PanelRows) -> TalentEstimates:
        """For coming rows. Where they give no value, or NaN, the time is `at` and the rest is the entity's latest."""
        if not len(entity):
            return TalentEstimates(*np.zeros((len(TalentEstimates._fields), 0)))
        rows = self.calendar.query_rows(entity, np.nan_to_num(given.get("time", self.at), nan=self.at))
        for name, column in given.items():
            rows[name] = np.where(np.isnan(column), rows[name], column).astype(rows[name].dtype)
        return self.read(rows)

    def conditions(self) -> list[tuple[str, str | None, float]]:
        """Each adjust term's effect on the league's rate at `at`: for each level, or for one unit more."""
        terms = [term for term in self.panel.covariates if term.role == "adjust"]
        if not terms or not isinstance(talent_filter := self.state[1], DecayFilter):
            return []
        return [(term.text, level, effect) for term in terms for level, effect in self._effects(term, talent_filter)]

    def _effects(self, term: Covariate, talent_filter: DecayFilter) -> Iterable[tuple[str | None, float]]:
        family, by_level = talent_filter.family, f"{term.name}_effect" in self.formulas
        values = np.unique(self.known.rows[term.column]) if by_level else np.zeros(1)
        evaluator = talent_filter.evaluator(
            self.calendar.query_rows(np.zeros(len(values), np.intp), self.at) | {term.column: values}
        )
        levels: list[str | None]
        if not by_level:
            levels, scores = [None], np.array([self.params[term.name]])
        elif names := self.panel.levels.get(term.column):
            levels, scores = [names[int(code)] for code in values], evaluator[f"{term.name}_effect"]
        else:
            line = self.params[term.name] * evaluator[f"{term.name}_x"] + self.params.get("neutral", 0)
            levels, scores = [f"{value:.0f}" for value in values], evaluator[f"{term.name}_effect"] + line
        effects = family.inverse_link(family.link(evaluator["league"]) + scores) - evaluator["league"]
        return zip(levels, effects.tolist(), strict=True)

    def mixture(self, mean: Floats, variance: Floats) -> ConjugateMixture:
        return ConjugateMixture.from_moments(self.panel.luck, mean, variance, self.params["noise"])

    def overlapping_rows(self, new: PanelRows) -> tuple[Ints, Ints]:
        """The old rows that share an entity and a time with a new one, and such a new row for each."""
        old = np.flatnonzero(self.panel.rows["time"] >= new["time"].min())
        keys = [rows["entity"] + 1j * rows["time"] for rows in (take_rows(self.panel.rows, old), new)]
        order = np.argsort(keys[1])
        partner = order[np.minimum(np.searchsorted(keys[1], keys[0], sorter=order), len(order) - 1)]
        same = keys[1][partner] == keys[0]
        return old[same], partner[same]

    def extended(self, new: Panel, dropped: Ints, at: float) -> "FilterRun":
        """With new rows, and without some old ones. Rows that simply follow on cost no pass over the old."""
        old = self.panel.rows
        kept = take_rows(old, np.delete(np.arange(len(old["time"])), dropped)) if len(dropped) else old
        filter_run = replace(self, panel=replace(new, rows=_joined(kept, new.rows)), at=at)
        fresh = take_rows(new.rows, played_before(new, at))
        same_past = not self.absorbed[dropped].any() and np.array_equal(
            filter_run.absorbed[: len(kept["time"])], np.delete(self.absorbed, dropped)
        )
        if not (same_past and len(fresh["time"]) and fresh["time"].min() > self.calendar.last.max()):
            return filter_run
        rows, places = sort_rows(fresh)
        estimates, talent_filter = self.state[1].absorb(rows)
        pairs = zip(self.state[0], estimates.take(places), strict=True)
        vars(filter_run)["calendar"] = Calendar(replace(new, rows=_joined(self.calendar.rows, fresh)), self.params)
        return filter_run.with_state(TalentEstimates(*map(np.concatenate, pairs)), talent_filter)
