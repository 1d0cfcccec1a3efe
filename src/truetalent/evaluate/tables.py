"""Gather every method's forecasts into the result's tables, on cases that all of them share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from truetalent.errors import FitError, listed
from truetalent.evaluate.baselines import measured_dispersion
from truetalent.evaluate.folds import Fold, Folds
from truetalent.evaluate.schedule import Schedule
from truetalent.evaluate.scoring import Actuals, Forecast, Scored
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.notes import Note

COLUMNS = [
    *["split", "method", "predicted", "actual", "trials"],
    *["outcome_low", "outcome_high", "observed", "observed_trials"],
]


@dataclass(frozen=True, eq=False)
class ScoreTables:
    schedule: Schedule
    folds: Folds
    played: Mapping[int, Fold]  # by place among the schedule's splits
    labels: Mapping[str, str]
    attempts: Mapping[tuple[str, int], Forecast | str]  # a forecast, or why there is none
    level: float

    @cached_property
    def _failures(self) -> dict[str, dict[int, str]]:
        return {
            method: {i: reason for i in self.played if isinstance(reason := self.attempts[method, i], str)}
            for method in self.labels
        }

    @cached_property
    def _shared(self) -> tuple[list[str], list[int]]:
        """The methods that are scored, and the splits on which all of those worked.

        A method's failures cost the others those splits, but never more than half: then it goes unscored instead.
        """
        methods: list[str] = []
        splits = list(self.played)
        for method in sorted(self.labels, key=lambda method: len(self._failures[method])):
            left = [i for i in splits if i not in self._failures[method]]
            if 2 * len(left) >= len(self.played) or (left and not methods):
                methods, splits = [*methods, method], left
        if not methods:
            raise FitError(" ".join(["No method worked on any split.", *map(self._failure_note, self.labels)]))
        return [method for method in self.labels if method in methods], splits

    @property
    def _splits(self) -> list[int]:
        return self._shared[1]

    @cached_property
    def _cases(self) -> Actuals:
        folds = [self.played[i] for i in self._splits]
        sizes = [len(this.scored) for this in folds]
        # Where the later rows are one each, the earlier ones may still measure normal luck.
        dispersion = np.array([measured_dispersion(this.later) for this in folds])
        dispersion = np.where(np.isnan(dispersion), [measured_dispersion(this.earlier) for this in folds], dispersion)
        if not np.isnan(dispersion).all():
            dispersion = np.nan_to_num(dispersion, nan=float(np.nanmean(dispersion)))
        return Actuals(
            family=CONJUGATE_FAMILIES[folds[0].later.luck],
            level=self.level,
            entity=np.concatenate([this.entities for this in folds]),
            split=np.repeat(self._splits, sizes),
            y=np.concatenate([this.later.y for this in folds]),
            n=np.concatenate([this.later.n for this in folds]),
            dispersion=np.repeat(dispersion, sizes),
        )

    def _forecasts(self, method: str) -> dict[int, Forecast]:
        return {i: forecast for i in self._splits if isinstance(forecast := self.attempts[method, i], Forecast)}

    @cached_property
    def _scored(self) -> dict[str, Scored]:
        """Best first."""
        methods, _ = self._shared
        scored = {name: Scored(self._cases, Forecast.joined(self._forecasts(name).values())) for name in methods}
        return dict(sorted(scored.items(), key=lambda pair: pair[1].mse))

    def summary(self) -> pl.DataFrame:
        best = next(iter(self._scored.values()))
        rows = [{"method": name, **scored.scores(best)} for name, scored in self._scored.items()]
        schema = dict.fromkeys(rows[0], pl.Float64) | {"method": pl.String, "tied": pl.Boolean}
        rows += [{"method": name, "tied": False} for name in self.labels if name not in self._scored]
        failures = [len(self._failures[row["method"]]) for row in rows]
        return pl.DataFrame(rows, schema).with_columns(failures=pl.Series(failures))

    def forecasts(self) -> pl.DataFrame:
        cases = self._cases
        records = [self.played[i].earlier.take(self.played[i].scored) for i in self._splits]
        keys = pl.DataFrame({"split": self.schedule.names.gather(cases.split)}).hstack(
            self.folds.coded[1][cases.entity]
        )
        observed, trials = np.hstack([[record.rate, record.n] for record in records])
        return pl.concat(
            keys.with_columns(
                method=pl.lit(name),
                predicted=scored.forecast.predicted,
                actual=cases.actual,
                trials=cases.n,
                outcome_low=scored.interval[0],
                outcome_high=scored.interval[1],
                observed=observed,
                observed_trials=trials,
            )
            for name, scored in self._scored.items()
        )

    def bins(self) -> pl.DataFrame:
        return pl.concat(pl.DataFrame({"method": name, **one.calibration()}) for name, one in self._scored.items())

    def failed(self) -> pl.DataFrame:
        rows = [(i, method, reason) for method, reasons in self._failures.items() for i, reason in reasons.items()]
        table = pl.DataFrame(rows, {"split": pl.Int64, "method": pl.String, "reason": pl.String}, orient="row")
        return table.with_columns(split=self.schedule.names.gather(table["split"]))

    def notes(self) -> list[str]:
        (methods, splits), unit = self._shared, self.schedule.rows.counted.columns[1]
        notes = [self._failure_note(method) for method in self.labels if self._failures[method]]
        if unscored := [label for method, label in self.labels.items() if method not in methods]:
            notes.append(f"No scores are given for {listed(unscored)}, for failing on too many splits.")
        if lost := [i for i in self.played if i not in splits]:
            notes.append(f"So that all methods are scored on the same entities, none is scored on {self._named(lost)}.")
        if empty := [i for i in range(len(self.schedule.splits)) if i not in self.played]:
            notes.append(f"Nobody could be scored on {self._named(empty)}, for want of {unit} on both sides.")
        if short := sum(self.played[i].short for i in splits):
            before = f"under {self.folds.min_trials:g}" if self.folds.min_trials else "no"
            notes.append(
                f"Not scored: {short:,} of {short + len(self._cases.n):,} later records, whose entities had {before} "
                f"{unit} in the record before the split."
            )
        if np.isnan(self._cases.luck).any():
            notes.append("There is no `talent_rmse`, since one row an entity does not measure luck. `se` would.")
        for method in methods:
            if first_notes := {i: one.notes[0] for i, one in self._forecasts(method).items() if one.notes}:
                notes.append(self._about(method, "left a note", first_notes))
        return notes

    def _failure_note(self, method: str) -> str:
        return self._about(method, "failed", self._failures[method])

    def _about(self, method: str, what: str, sentences: Mapping[int, str]) -> str:
        first, label = min(sentences), self.labels[method]
        others = f" and {len(sentences) - 1:,} more" if len(sentences) > 1 else ""
        return Note(f"{label} {what} on {self._named([first])}{others}: {sentences[first]}", "of_method", label)

    def _named(self, splits: list[int]) -> str:
        return f"split{'s' * (len(splits) > 1)} {listed(self.schedule.names.gather(splits), most=4)}"
