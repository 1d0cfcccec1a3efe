"""Each split's training and test records by entity, and the job that makes each method's forecast from them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from truetalent.arrays import Ints
from truetalent.errors import DataError
from truetalent.evaluate import baselines
from truetalent.evaluate.adjusted import adjusted_forecast
from truetalent.evaluate.jobs import ForecastJob
from truetalent.evaluate.schedule import CLOCK
from truetalent.evaluate.scoring import Forecast
from truetalent.evaluate.splits import Split
from truetalent.io.cells.labels import encode_entities
from truetalent.io.requests.aggregation import Sums, aggregate
from truetalent.io.requests.ratios import sample_key
from truetalent.io.requests.rows import Rows
from truetalent.projection.fitting import ShortHistoryError, fit_projection
from truetalent.projection.panel import Panel
from truetalent.projection.reader import panel_of
from truetalent.shrinkage.conditions import AskedTerm
from truetalent.shrinkage.methods import METHODS, fit_population
from truetalent.shrinkage.options import with_levels
from truetalent.shrinkage.population import Records
from truetalent.shrinkage.records import Toward, records_of

PROJECTIONS = {"marcel": "marcel", "project": "auto", "decay": "decay", "drift": "drift"}
NAMED = ("raw", "mean", "history", *METHODS, "adjusted", *PROJECTIONS)
_CODE = "the entity"


@dataclass(frozen=True, eq=False)
class Fold:
    """One split, added up by entity."""

    split: Split
    earlier: Records  # everyone who has min_trials before the cut
    scored: Ints  # those of them who have trials after it
    later: Records  # of those
    entities: Ints  # their codes
    short: int  # how many more have later trials, but too few before


@dataclass(frozen=True, kw_only=True, eq=False)
class Folds:
    rows: Rows  # in order of time
    seasons: Ints  # of those rows
    season: str | None
    age: str | None
    adjust: list[AskedTerm]
    toward: Toward
    trend: bool  # whether "auto" may allow for playing time
    min_trials: float
    lower_is_better: bool

    @cached_property
    def coded(self) -> tuple[Ints, pl.DataFrame]:
        """Each row's entity, and the entities that those codes stand for."""
        return encode_entities(self.rows.labels.select(self.rows.entity))

    @cached_property
    def _numbered(self) -> Rows:
        """The rows with only the terms, and a number for each entity, which is quicker than its name."""
        texts = list(dict.fromkeys([*self.toward.texts, *(term.column for term in self.adjust)]))
        terms = [self.rows.labels[term] for term in texts if term not in self.rows.numbers]
        keys = [*texts, *map(sample_key, self.toward.texts)]
        numbers = {key: self.rows.numbers[key] for key in keys if key in self.rows.numbers}
        labels = pl.DataFrame([pl.Series(_CODE, self.coded[0]), *terms])
        return replace(self.rows, entity=[_CODE], labels=labels, numbers=numbers)

    @cached_property
    def _panel(self) -> Panel:
        toward, adjust = list(self.toward.terms or ()), list(dict.fromkeys(term.column for term in self.adjust))
        panel = panel_of(self.rows, time=CLOCK, season=self.season, age=self.age, adjust=adjust, toward=toward)[0]
        held = {"entity": self.coded[0], "season": self.seasons, "y": self.rows.y, "n": self.rows.n}
        twins = {name: column for name, column in held.items() if np.array_equal(column, panel.rows.get(name, ()))}
        return replace(panel, rows=panel.rows | twins)  # one copy is enough

    def _sums(self, rows: Ints, terms: list[str]) -> Sums:
        return aggregate(self._numbered.take(rows[self.rows.n[rows] > 0]), terms=terms)

    def fold(self, split: Split) -> Fold | None:
        """None where nobody can be scored."""
        if not (self.rows.n[split.train].any() and self.rows.n[split.test].any()):
            return None
        earlier, later = self._sums(split.train, self.toward.texts), self._sums(split.test, [])
        earlier = earlier.take(earlier.n >= self.min_trials)
        both = earlier.keys[_CODE].to_numpy(), later.keys[_CODE].to_numpy()
        entities, scored, again = np.intersect1d(*both, assume_unique=True, return_indices=True)
        if not len(entities):
            return None
        records = records_of(earlier, with_levels(self.toward, earlier))
        return Fold(
            split, records, scored, records_of(later.take(again), Toward()), entities, len(later.n) - len(again)
        )

    def before(self, split: Split) -> tuple[Panel, float, str | float | None]:
        """What a projection is given: the earlier rows, the time to project to, and its centre if that is not terms."""
        times = self.rows.numbers[CLOCK]
        toward = self.toward.number if self.trend or self.toward != Toward() else "mean"
        return self._panel.take(slice(split.cut(times))), float(times[split.test[0]]), toward

    def job(self, method: str, this: Fold) -> ForecastJob:
        """It is given nothing from after the cut but who is asked about, when, and in what conditions."""
        if method == "adjusted":
            train, test = (rows[self.rows.n[rows] > 0] for rows in (this.split.train, this.split.test))
            entity = self.coded[0]
            enough = np.bincount(entity[train], self.rows.n[train]) >= self.min_trials
            earlier = self._numbered.take(train[enough[entity[train]]])
            later = self._numbered.take(test[np.isin(entity[test], this.entities)])
            later = replace(later, y=np.full(len(later.y), np.nan))
            return partial(adjusted_forecast, earlier, later, self.adjust, self.toward, self.trend)
        if method in METHODS:
            return partial(_regress, this.earlier, this.scored, method, self.trend)
        if method in PROJECTIONS:
            known, at, toward = self.before(this.split)
            return partial(_project, known, PROJECTIONS[method], at, this.entities, toward, self.lower_is_better)
        if method == "history":
            last = self.fold(this.split.previous) if this.split.previous else None
            pairs = (last.earlier.take(last.scored), last.later) if last else None
            return partial(baselines.history, this.earlier, this.scored, pairs)
        return partial(baselines.raw if method == "raw" else baselines.mean, this.earlier, this.scored)


def _regress(records: Records, scored: Ints, method: str, trend: bool) -> Forecast:
    fitted = fit_population(records, method, trend=trend)
    blocks = [Forecast.of(fitted.population.posterior(records.take(b))) for b in fitted.population.blocks(scored)]
    return Forecast.joined(blocks)._replace(notes=tuple(fitted.notes))


def _project(
    known: Panel, method: str, at: float, entities: Ints, toward: str | float | None, lower_is_better: bool
) -> Forecast:
    try:
        fitted = fit_projection(known, method, at, toward=toward, lower_is_better=lower_is_better, history=False)
    except ShortHistoryError as error:
        raise DataError(error.cause.format("the split")) from None
    mixture = fitted.filter_run.mixture(fitted.filter_run.now(entities), entities)
    return Forecast.of(mixture)._replace(notes=tuple(fitted.notes))
