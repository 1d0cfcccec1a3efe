"""A fitted line: each statistic's filter, the second stage on top of them, and its estimates for any rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.filtering import ESTIMATES, TalentEstimates
from truetalent.projection.lines.terms import Correction, Scaling, Values
from truetalent.projection.panel import Panel, PanelRows
from truetalent.projection.specification import MAX_VARIANCE_SHARE
from truetalent.projection.steps import Steps, conditions_step, steps_of
from truetalent.shrinkage.joint_rates import JointRates
from truetalent.shrinkage.shares import Shares

_OWN = ("y", "n", "outside", "has_outside")  # the columns in which the parts differ
_RATIO_MEMORY, _RATIO_BALLAST = 0.5, 0.02  # in periods, and in a busy regular's trials


class Readings(NamedTuple):
    """Of some rows: each statistic's first stage, and the standardised signals."""

    first: dict[str, TalentEstimates]
    scores: Values


def corrected(family: ConjugateFamily, first: TalentEstimates, shift: Floats, by: Correction) -> TalentEstimates:
    """A first stage's estimates, moved on the link scale and with the second stage's widths."""
    moved = first._replace(context=shift).in_context(family)
    variance = moved.variance * (by.record_doubt * first.reliability + by.prior_doubt * (1 - first.reliability))
    if family.bounded:
        variance = np.minimum(variance, MAX_VARIANCE_SHARE * family.variance(moved.talent))
    return moved._replace(variance=variance)


@dataclass(frozen=True, eq=False)
class LineRun:
    """The parts have the same rows, but for what was counted in them and any outside prior."""

    stored: dict[str, FilterRun]  # `parts`, which may leave to the lead the columns that they share with it
    lead: str  # the statistic whose trials stand for playing time
    neutral: list[str]  # the columns of the conditions that the second stage reads
    scaling: Scaling
    corrections: dict[str, Correction]
    talent_correlation: Floats
    luck_correlation: Floats
    shares: Shares

    @cached_property
    def parts(self) -> dict[str, FilterRun]:
        shared = {name: x for name, x in self.leader.panel.rows.items() if name not in _OWN}
        return {
            name: part if "time" in part.panel.rows else _with_rows(part, shared | part.panel.rows)
            for name, part in self.stored.items()
        }

    def compact(self) -> "LineRun":
        """The same, with each shared column held once."""
        stored = {
            name: part
            if name == self.lead
            else _with_rows(part, {k: x for k, x in part.panel.rows.items() if k in _OWN})
            for name, part in self.parts.items()
        }
        return replace(self, stored=stored)

    @property
    def leader(self) -> FilterRun:
        return self.stored[self.lead]

    def read(self, entity: Ints, given: Mapping[str, PanelRows] | None = None) -> Readings:
        """For coming rows, as `given` to each statistic; or else at `at`, in neutral conditions."""
        found = {}
        for name, part in self.parts.items():
            rows = part.coming_rows(entity, given[name] if given else {})
            if not given:
                rows |= {column: np.full(len(entity), -1) for column in self.neutral}
            found[name] = part.evaluated(rows, [*ESTIMATES, *self.scaling.of(name)])
            if not given:
                found[name]["context"] = np.zeros(len(entity))
        return self._readings(found, np.float64)

    def history(self) -> Readings:
        """For every row of the panel, from strictly earlier times, in the row's own conditions."""
        found = {}
        for name, part in self.parts.items():
            values = part.looking_back([*ESTIMATES, *self.scaling.of(name)])
            found[name] = {key: x if key in ESTIMATES else x.astype(np.float32) for key, x in values.items()}
        return self._readings(found, np.float32)

    def _readings(self, found: Mapping[str, Mapping[str, Any]], dtype: Any) -> Readings:
        first = {name: TalentEstimates(*map(values.__getitem__, ESTIMATES)) for name, values in found.items()}
        signals = [
            found[name][formula] for name, formula in zip(self.scaling.stats, self.scaling.formulas, strict=True)
        ]
        return Readings(first, self.scaling.standardised(signals, dtype))

    def estimates(self, readings: Readings) -> dict[str, TalentEstimates]:
        """Each statistic's rate in the rows' conditions, with shares of one total kept within it."""
        found = dict(self.before_shares(readings))
        rates = self.shares.within_total({name: one.talent for name, one in found.items()})
        return {name: one._replace(talent=rates[name]) for name, one in found.items()}

    def before_shares(self, readings: Readings) -> Iterator[tuple[str, TalentEstimates]]:
        for name, part in self.parts.items():
            first, correction = readings.first[name], self.corrections[name]
            yield (
                name,
                corrected(part.panel.family, first, first.context + correction.shift(readings.scores), correction),
            )

    def joint(self, estimates: Mapping[str, TalentEstimates], entity: Ints | None = None) -> JointRates:
        """The distributions that have these moments. Outcomes need `entity` too, for the size of its usual row."""
        rates = {
            name: part.mixture(estimates[name], entity, self.corrections[name].luck)
            for name, part in self.parts.items()
        }
        return JointRates(rates, self.talent_correlation)

    def steps(self, code: int, itemised: bool) -> dict[str, dict[str, float]]:
        """By statistic, one entity's rate after each step. `itemised` gives each other statistic a step of its own.

        Without that, all the statistics have the same steps.
        """
        readings, conditions = self.read(np.array([code])), [term.text for term in self.leader.panel.terms("adjust")]
        found, others = {name: steps_of(part, code) for name, part in self.parts.items()}, dict[str, dict[str, float]]()
        for name, (_, moves) in found.items():
            others[name] = defaultdict[str, float](float)
            for cause, move in self.corrections[name].by_cause(readings.scores).items():
                if cause.startswith("="):
                    others[name][f"from {cause[1:]}" if itemised else "other statistics"] += move
                else:
                    step = conditions_step(self.leader) if cause in conditions else cause
                    moves[step] = moves.get(step, 0) + move
            others[name] = dict(sorted(others[name].items(), key=lambda item: -abs(item[1])))
        levels, final = {}, self.estimates(readings)
        moving = dict.fromkeys((step for steps in found.values() for step, move in steps.moves.items() if move), 0.0)
        crossing = {} if itemised or not any(others.values()) else {"other statistics": 0.0}
        for name, (rates, moves) in found.items():
            moves = {step: moves.get(step, 0.0) for step in moving} | crossing | others[name]
            levels[name] = Steps(rates, moves).levels(self.parts[name].panel.family)
        talents = {name: float(one.talent[0]) for name, one in final.items()}
        if not np.allclose(list(talents.values()), [list(own.values())[-1] for own in levels.values()], 1e-7, 0):
            levels = {name: own | {"shares of a total": talents[name]} for name, own in levels.items()}
        return levels

    def trials_ratio(self, name: str, base: str, entity: Ints) -> Floats:
        """Each entity's recent trials of one statistic for each trial of another, lightly regressed."""
        rows, params = self.parts[name].known.rows, self.parts[base].params
        fading = 0.5 ** ((rows["time"].max() - rows["time"]) / (_RATIO_MEMORY * params["period"]))
        n, other = fading * rows["n"], fading * self.parts[base].known.rows["n"]
        own, own_other = (np.bincount(rows["entity"], x, entity.max(initial=0) + 1)[entity] for x in (n, other))
        ballast = _RATIO_BALLAST * params["most_trials"]
        return np.asarray((own + ballast * n.sum() / other.sum()) / (own_other + ballast))

    def extended(self, new: Mapping[str, Panel], dropped: Ints, at: float) -> "LineRun":
        """With new rows, and without some old ones, at the same parameters."""
        parts = {name: part.extended(new[name], dropped, at) for name, part in self.parts.items()}
        records = {name: (panel.rows["y"], panel.rows["n"]) for name, panel in new.items()}
        return replace(self, stored=parts, shares=self.shares.still_true(records))


def _with_rows(part: FilterRun, rows: dict[str, Any]) -> FilterRun:
    return replace(part, panel=replace(part.panel, rows=rows))
