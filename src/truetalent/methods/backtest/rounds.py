"""Each split's records, and the job that makes each method's forecast from them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from truetalent.arrays import Ints
from truetalent.engine.talent.population import Records
from truetalent.engine.tracking.ledger import Ledger
from truetalent.errors import DataError
from truetalent.inputs import records as inputs
from truetalent.inputs.histories import coded, ledger_of
from truetalent.inputs.sums import Sums, add_up
from truetalent.methods.backtest import baselines
from truetalent.methods.backtest.plan import CLOCK
from truetalent.methods.backtest.running import Job
from truetalent.methods.backtest.scoring import Forecast
from truetalent.methods.backtest.splits import Split
from truetalent.methods.project.forecast import fit_course
from truetalent.methods.regress import METHODS, fit_population
from truetalent.methods.regress.centres import with_levels
from truetalent.results.regression_records import Toward, records_of

PROJECTIONS = {"marcel": "marcel", "project": "auto", "decay": "decay", "drift": "drift"}
NAMED = ("raw", "mean", "history", *METHODS, *PROJECTIONS)
_CODE = "the entity"


@dataclass(frozen=True, eq=False)
class Round:
    """One split, added up by entity."""

    split: Split
    earlier: Records  # everyone who has min_trials before the cut
    scored: Ints  # those of them who have trials after it
    later: Records  # of those
    entities: Ints  # their codes
    short: int  # how many more have later trials, but too few before


@dataclass(frozen=True, kw_only=True, eq=False)
class Rounds:
    rows: inputs.Records  # in order of time
    seasons: Ints  # of those rows
    season: str | None
    age: str | None
    adjust: list[str]
    toward: Toward
    trend: bool  # whether "auto" may allow for playing time
    min_trials: float
    lower_is_better: bool

    @cached_property
    def coded(self) -> tuple[Ints, pl.DataFrame]:
        """Each row's entity, and the entities that those codes stand for."""
        return coded(self.rows.labels.select(self.rows.entity))

    @cached_property
    def _numbered(self) -> inputs.Records:
        """The rows with only what is added up, and a number for each entity, which is quicker than its name."""
        terms = [self.rows.labels[term] for term in self.toward.texts if term not in self.rows.numbers]
        numbers = {term: self.rows.numbers[term] for term in self.toward.texts if term in self.rows.numbers}
        labels = pl.DataFrame([pl.Series(_CODE, self.coded[0]), *terms])
        return replace(self.rows, entity=[_CODE], labels=labels, numbers=numbers)

    @cached_property
    def _ledger(self) -> Ledger:
        toward = list(self.toward.terms or ())
        return ledger_of(self.rows, time=CLOCK, season=self.season, age=self.age, adjust=self.adjust, toward=toward)[0]

    def _sums(self, rows: Ints, terms: list[str]) -> Sums:
        return add_up(self._numbered.take(rows[self.rows.n[rows] > 0]), terms=terms)

    def round(self, split: Split) -> Round | None:
        """None where nobody can be scored."""
        if not (self.rows.n[split.record].any() and self.rows.n[split.later].any()):
            return None
        earlier, later = self._sums(split.record, self.toward.texts), self._sums(split.later, [])
        earlier = earlier.take(earlier.n >= self.min_trials)
        both = earlier.keys[_CODE].to_numpy(), later.keys[_CODE].to_numpy()
        entities, scored, again = np.intersect1d(*both, assume_unique=True, return_indices=True)
        if not len(entities):
            return None
        records = records_of(earlier, with_levels(self.toward, earlier))
        return Round(
            split, records, scored, records_of(later.take(again), Toward()), entities, len(later.n) - len(again)
        )

    def job(self, method: str, this: Round) -> Job:
        """It is given nothing from after the cut but who is asked about, and when."""
        if method in METHODS:
            return partial(_regress, this.earlier, this.scored, method, self.trend)
        if method in PROJECTIONS:
            known, at = self._ledger.take(slice(this.split.cut)), self.rows.numbers[CLOCK][this.split.later[0]]
            toward = self.toward.number if self.trend or self.toward != Toward() else "mean"
            return partial(_project, known, PROJECTIONS[method], float(at), this.entities, toward, self.lower_is_better)
        if method == "history":
            last = self.round(this.split.rehearsal) if this.split.rehearsal else None
            pairs = (last.earlier.take(last.scored), last.later) if last else None
            return partial(baselines.history, this.earlier, this.scored, pairs)
        return partial(baselines.raw if method == "raw" else baselines.mean, this.earlier, this.scored)


def _regress(records: Records, scored: Ints, method: str, trend: bool) -> Forecast:
    fitted = fit_population(records, method, trend=trend)
    blocks = [Forecast.of(fitted.population.posterior(records.take(b))) for b in fitted.population.blocks(scored)]
    return Forecast.joined(blocks)._replace(notes=tuple(fitted.notes))


def _project(
    known: Ledger, method: str, at: float, entities: Ints, toward: str | float | None, lower_is_better: bool
) -> Forecast:
    try:
        fitted = fit_course(known, method, at, toward=toward, lower_is_better=lower_is_better)
    except DataError as error:
        cause, _, remedy = str(error).partition(". ")
        # A backtest sets `at` itself, so advice about it would mislead.
        raise DataError(f"{cause.replace('`at`', 'the split')}. {remedy * ('`at`' not in cause)}".strip()) from None
    belief = fitted.course.belief(*fitted.course.now(entities)[:2])
    return Forecast.of(belief)._replace(notes=tuple(fitted.notes))
