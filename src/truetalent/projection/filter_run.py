"""A filter run over a panel up to one time: its state, its history, queries at other times, and incremental updates."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.projection.amounts import check_amounts
from truetalent.projection.calendar import Calendar
from truetalent.projection.calibration import talent_mixture
from truetalent.projection.drift import LatentTalent
from truetalent.projection.filtering import ESTIMATES, Filter, FormulaEvaluator, Recursion, TalentEstimates
from truetalent.projection.formulas import parse_formulas
from truetalent.projection.marcel import Marcel, playing_time
from truetalent.projection.outside import STAND_IN, known_at, latest_row
from truetalent.projection.panel import Covariate, Panel, PanelRows, join_rows, take_rows
from truetalent.shrinkage.mixture import ConjugateMixture


def played_before(panel: Panel, at: float) -> Bools:
    """The rows that have been played by then."""
    return np.asarray((panel.rows["played"] > 0) & (panel.rows["time"] < at))


def recursion_of(method: str, lower_is_better: bool) -> Recursion | None:
    """As it stands before any rows."""
    recursions: dict[str, Recursion] = {"drift": LatentTalent(), "marcel": Marcel(lower_is_better)}
    return recursions.get(method)


@dataclass(frozen=True, eq=False)
class FilterRun:
    """All that is saved of a projection's numbers. The rest is worked out from it when first needed."""

    method: str  # "decay", "drift" or "marcel"
    formulas: dict[str, str]  # in the model language
    params: dict[str, float]
    lower_is_better: bool
    panel: Panel
    at: float

    def __getstate__(self) -> dict[str, Any]:
        """Without what has been worked out."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def _initial_filter(self) -> Filter:
        recursion = recursion_of(self.method, self.lower_is_better)
        columns = frozenset([*self.panel.rows, *(recursion.columns if recursion else ())])
        return Filter(self.panel.family, parse_formulas(tuple(self.formulas.items()), columns), self.params, recursion)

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
        return self._initial_filter.absorb(self.known.rows)

    def with_state(self, estimates: TalentEstimates, talent_filter: Filter) -> "FilterRun":
        """Hand over a run that has been made already."""
        vars(self)["state"] = (estimates, talent_filter)
        return self

    def history(self) -> TalentEstimates:
        """For every row of the panel, played or not."""
        return self.state[0] if self.absorbed.all() else self._initial_filter.read(self.panel.rows)

    def read(self, rows: PanelRows) -> TalentEstimates:
        """For rows with no result, each from the absorbed rows before its own time."""
        return TalentEstimates(*self.evaluated(rows, ESTIMATES).values())

    def evaluated(self, rows: PanelRows, names: Iterable[str]) -> dict[str, Floats]:
        """Any formulas, for rows with no result."""
        if not len(rows["time"]):
            return {name: np.zeros(0) for name in names}
        if rows["time"].min() > self.calendar.last.max():
            return self.state[1].evaluated(rows, names)
        values = self._initial_filter.evaluated(join_rows(self.known.rows, rows), names)
        return {name: x[-len(rows["time"]) :] for name, x in values.items()}

    def looking_back(self, names: Iterable[str]) -> dict[str, Floats]:
        """Any formulas, for every row of the panel."""
        return self._initial_filter.evaluated(self.panel.rows, names)

    def now(self, entity: Ints) -> TalentEstimates:
        """These entities' talent at `at`."""
        return self.read(self.query_rows(entity, self.at))

    def query_rows(self, entity: Ints, time: Floats | float) -> dict[str, Any]:
        """The calendar's rows, with each one's outside prior. One who has not played has the terms given with that."""
        rows = self.calendar.query_rows(entity, time)
        if "outside" not in rows:
            return rows
        known = self._outside
        source = latest_row(known, entity, rows["time"])
        found = np.flatnonzero(source >= 0)
        new = found[~np.isin(entity[found], self.known.rows["entity"])]
        rows |= {"outside": np.full(len(entity), STAND_IN), "has_outside": np.zeros(len(entity))}
        for name in rows.keys() - {"entity", "time", "season", "y", "n", "played"}:
            which = found if name in ("outside", "has_outside") else new
            rows[name][which] = known[name][source[which]]
        return rows

    @cached_property
    def _outside(self) -> PanelRows:
        return known_at(self.panel, self.at)

    @cached_property
    def last_played(self) -> Floats:
        """By entity: infinitely long ago for one who has not played, and NaN if it has an outside prior instead."""
        last = np.full(self.panel.rows["entity"].max() + 1, -np.inf)
        if "outside" in self.panel.rows and self.method != "marcel":
            last[self._outside["entity"]] = np.nan
        played = np.flatnonzero(np.isfinite(self.calendar.last))
        last[played] = self.calendar.last[played]
        return last

    def expect(self, entity: Ints, given: PanelRows) -> TalentEstimates:
        return self.read(self.coming_rows(entity, given))

    def coming_rows(self, entity: Ints, given: PanelRows) -> dict[str, Any]:
        """Where they give no value, or NaN, the time is `at` and the rest is the entity's latest."""
        if not len(entity):
            return take_rows(self.panel.rows, slice(0))
        rows = self.query_rows(entity, np.nan_to_num(given.get("time", self.at), nan=self.at))
        for name, column in given.items():
            rows[name] = np.where(np.isnan(column), rows[name], column).astype(rows[name].dtype)
        if self.panel.proportional:
            check_amounts(rows)
        return rows

    def playing_time(self, entity: Ints) -> Floats | None:
        """The trials to expect of these entities, where the method says."""
        if self.method != "marcel":
            return None
        return playing_time(self.calendar.query_rows(entity, self.at), self.known.rows, self.params)

    def conditions(self) -> list[tuple[str, str | None, float]]:
        """Each adjust term's effect on the league's rate at `at`: for each level, or for one unit more."""
        terms = [] if self.method == "marcel" else self.panel.terms("adjust")
        return [(term.text, level, effect) for term in terms for level, effect in self._effects(term)]

    def _effects(self, term: Covariate) -> Iterable[tuple[str | None, float]]:
        family, by_level = self.panel.family, term.effect in self.formulas
        values = np.unique(self.known.rows[term.column]) if by_level else np.zeros(1)
        rows = self.calendar.query_rows(np.zeros(len(values), np.intp), self.at)
        evaluator = FormulaEvaluator(self.state[1], rows | {term.column: values})
        levels: list[str | None]
        if not by_level:
            levels, scores = [None], np.array([self.params[term.name]])
        elif names := self.panel.levels.get(term.column):
            levels, scores = [names[int(code)] for code in values], evaluator[term.effect]
        else:
            line = self.params[term.name] * evaluator[term.regressor] + self.params.get("neutral", 0)
            levels, scores = [f"{value:.0f}" for value in values], evaluator[term.effect] + line
        effects = family.inverse_link(family.link(evaluator["league"]) + scores) - evaluator["league"]
        return zip(levels, effects.tolist(), strict=True)

    def mixture(self, estimates: TalentEstimates, entity: Ints | None = None, luck: float = 1) -> ConjugateMixture:
        """The distributions that have these moments. Outcomes need `entity` too, for the size of its usual row.

        `luck` multiplies the fitted dispersion.
        """
        row_sizes = np.array([self.params["usual_row"]])
        if entity is not None and self.params["swing"]:
            row_sizes = self._row_sizes[np.minimum(entity, len(self._row_sizes) - 1)]
        return talent_mixture(
            self.panel.family, self.params | {"noise": luck * self.params["noise"]}, estimates, row_sizes
        )

    @cached_property
    def _row_sizes(self) -> Floats:
        """By entity, the mean trials of its rows, weighted by trials; and last, a newcomer's."""
        entity, n = self.known.rows["entity"], self.known.rows["n"]
        squares, trials = (np.append(np.bincount(entity, x), 0) for x in (n * n, n))
        return np.where(trials > 0, squares / np.where(trials > 0, trials, 1), self.params["usual_row"])

    def extended(self, new: Panel, dropped: Ints, at: float) -> "FilterRun":
        """With new rows, and without some old ones. Rows that simply follow on cost no pass over the old."""
        old, new = self.panel.rows, replace(new, proportional=self.panel.proportional)
        if new.proportional:
            check_amounts(new.rows)
        kept = take_rows(old, np.delete(np.arange(len(old["time"])), dropped)) if len(dropped) else old
        filter_run = replace(self, panel=replace(new, rows=join_rows(kept, new.rows)), at=at)
        fresh = take_rows(new.rows, played_before(new, at))
        same_past = not self.absorbed[dropped].any() and np.array_equal(
            filter_run.absorbed[: len(kept["time"])], np.delete(self.absorbed, dropped)
        )
        if not (same_past and len(fresh["time"]) and fresh["time"].min() > self.calendar.last.max()):
            return filter_run
        estimates, talent_filter = self.state[1].absorb(fresh)
        pairs = zip(self.state[0], estimates, strict=True)
        vars(filter_run)["calendar"] = Calendar(replace(new, rows=join_rows(self.calendar.rows, fresh)), self.params)
        return filter_run.with_state(TalentEstimates(*map(np.concatenate, pairs)), talent_filter)
