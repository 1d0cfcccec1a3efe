"""The user's own model text as a backtest method.

It is fitted on the rows before a split, and asked about each later row as about a coming fixture: it gets the row's
conditions, but nothing that was counted or modelled there. An entity's last earlier row lends its trials instead.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, ModelError, listed
from truetalent.evaluate.folds import Fold, Folds
from truetalent.evaluate.jobs import ForecastJob
from truetalent.evaluate.schedule import CLOCK
from truetalent.evaluate.scoring import Forecast
from truetalent.fitting.diagnostics import diagnostic_notes
from truetalent.fitting.solve import solve
from truetalent.io.readers.model_file import model_text
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.formulas import FormulaOptions, lower
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.io.requests.translate import columns_of
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.language.distributions.roles import Role
from truetalent.language.formulas.tokens import is_formula
from truetalent.language.graph import COLUMN, Node, leaf
from truetalent.language.model import Model, numbers_in
from truetalent.language.program import evaluate
from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.dataset import Dataset
from truetalent.model.problem import Problem
from truetalent.numerics.codes import factorize
from truetalent.predict.predictor import Predictor

_DRAWS = 400
_ROWS_DRAWN = 12  # of an entity's later rows, which are enough to show how far their errors cancel
_ENTITIES_AT_ONCE = 1000
_TRIALS = leaf(COLUMN, "the trials")


class ModelSpec(NamedTuple):
    text: str
    columns: dict[str, str]
    outcome: tuple[int, int]  # its line, and its place there
    luck: str
    seed: int


@dataclass(frozen=True, eq=False)
class UserModel:
    spec: ModelSpec
    rows: Dataset
    withheld: list[Node]  # the numbers that involve what was counted or modelled
    conditions: list[str]  # the columns that it is given of later rows
    unit: float | None  # the outcome of a rate of 1, or None where that is the row's trials
    read_notes: list[str]

    @classmethod
    def read(cls, source: Source, method: str | Path, counted: Counted, where: str | None, seed: int) -> "UserModel":
        text = model_text(method)
        if is_formula(text):  # its family is that of the luck, and a value's weight is its own
            weights = counted.given.get("weight")
            text = lower(text, source, where, weights, FormulaOptions(family=counted.luck)).text
        model = parse_model(text, source)
        outcome, size = counted.nodes(source)
        lines = list(enumerate(model.likelihoods))
        places = [(i, line.outcomes.index(outcome)) for i, line in lines if outcome in line.outcomes]
        if not places:
            raise ModelError(
                f"The model is about {listed(name for _, line in lines for name in line.names)}, but the backtest "
                f"scores {next(iter(counted.given.values()))}. Put that on the left of a ~ line."
            )
        hidden = set(columns_of([outcome, size, *(node for _, line in lines for node in line.outcomes)]))
        rows = read(source, Request(numbers=model.numbers, labels=model.labels, where=where))
        return cls(
            ModelSpec(model.text, dict(model.columns), places[0], counted.luck, seed),
            rows.dataset,
            [node for node in model.numbers if not hidden.isdisjoint(columns_of([node]))],
            [name for name in dict.fromkeys(model.columns.values()) if name not in hidden],
            (100.0 if counted.percent else 1.0) if counted.rate or counted.value else None,
            rows.notes,
        )

    def aligned(self, records: Rows) -> "UserModel":
        """With its rows in the order of these, all of which it has."""
        order = np.argsort(self.rows.rows)
        return replace(self, rows=self.rows.take(order[np.searchsorted(self.rows.rows, records.rows, sorter=order)]))

    def notes(self, label: str, foreseen: list[str | None]) -> list[str]:
        given = [name for name in self.conditions if name not in foreseen]
        note = f"{label} was given each later row's {listed(given)}. That is fair only for what is known beforehand."
        return [note] if given else []

    def job(self, folds: Folds, this: Fold) -> ForecastJob:
        """Fit the records before the cut that have `min_trials`, and predict the later rows of those who are scored."""
        split, n, entity = this.split, folds.rows.n, folds.coded[0]
        cut = split.cut(folds.rows.numbers[CLOCK])
        usable = (n > 0) | (self.unit is None and CONJUGATE_FAMILIES[self.spec.luck].bounded)
        sizes = [int(entity.max()) + 1, int(folds.seasons.max()) + 1]
        record = factorize([entity[:cut], folds.seasons[:cut]], sizes)[0]
        fitted = usable[:cut] & (np.bincount(record, n[:cut])[record] >= folds.min_trials)

        places, last = np.full((2, sizes[0]), -1)
        places[this.entities] = np.arange(len(this.entities))
        later = split.test[usable[split.test] & (places[entity[split.test]] >= 0)]
        later = later[np.argsort(entity[later], kind="stable")]
        played = split.train[n[split.train] > 0]
        np.maximum.at(last, entity[played], played)
        lender = last[entity[later]]
        numbers = {node: x[lender if node in self.withheld else later] for node, x in self.rows.numbers.items()}
        coming = self.rows.take(later)._replace(numbers=numbers)
        earlier = self.rows.take(np.flatnonzero(fitted))
        return partial(_forecast, self.spec, earlier, coming, places[entity[later]], n[lender], self.unit)


def shared_rows(records: Rows, models: list[UserModel]) -> Rows:
    """A row that one model cannot read is left out for every method."""
    for model in models:
        kept = np.isin(records.rows, model.rows.rows)
        if not kept.any():
            raise DataError(" ".join(["No row has all that the methods need.", *model.read_notes]))
        if not kept.all():
            note = f"For all methods alike, left out {np.count_nonzero(~kept):,} more rows that a model could not use."
            notes = list(dict.fromkeys([*records.notes, *model.read_notes, note]))
            records = replace(records.take(kept), notes=notes)
    return records


def _forecast(
    spec: ModelSpec, earlier: Dataset, coming: Dataset, owner: Ints, n: Floats, unit: float | None
) -> Forecast:
    """Each entity's mean predicted rate, with its variance from joint draws. `owner` is each coming row's entity."""
    model, before, after = _rebuilt(spec, earlier, coming)
    solution = solve(Problem(model, before))
    predictor = Predictor.of(solution)
    target = predictor.model.likelihoods[spec.outcome[0]].outcomes[spec.outcome[1]]
    scale, counts = n if unit is None else np.full(len(n), unit), np.bincount(owner)
    predicted = np.bincount(owner, predictor.mean(after, target).columns[0] / scale) / counts

    family, firsts, drawn = CONJUGATE_FAMILIES[spec.luck], np.cumsum(counts) - counts, np.minimum(counts, _ROWS_DRAWN)
    variance, dispersion = np.ones((2, len(counts)))
    for some in np.array_split(np.arange(len(counts)), math.ceil(len(counts) / _ENTITIES_AT_ONCE)):
        own, starts = np.repeat(some, drawn[some]), np.cumsum(drawn[some]) - drawn[some]
        rows = firsts[own] + (np.arange(len(own)) - np.repeat(starts, drawn[some])) * counts[own] // drawn[own]
        means, variances = predictor.simulate(after.take(rows), [target], _DRAWS, spec.seed, means=True).columns
        rates = means / scale[rows]
        luck = (variances / scale[rows] ** 2).mean(axis=0) * n[rows]
        variance[some] = (np.add.reduceat(rates, starts, axis=1) / drawn[some]).var(axis=0, ddof=1)
        if not family.counts:
            dispersion[some] = np.add.reduceat(luck, starts) / drawn[some]
        else:  # what a beta-binomial or the like adds to a row's luck is a rate of that row's own
            extra = (luck - family.variance(rates).mean(axis=0)) / np.maximum(n[rows] - family.size_offset, 1e-3)
            variance[some] += np.maximum(np.add.reduceat(extra, starts), 0) / drawn[some] / counts[some]
    return Forecast(predicted, predicted, variance, dispersion, tuple(diagnostic_notes(solution)))


def _rebuilt(spec: ModelSpec, earlier: Dataset, coming: Dataset) -> tuple[Model, Dataset, Dataset]:
    """The coming rows' outcomes are blank, so that they add nothing to any past()."""
    model = parse_model(spec.text, NamedColumns(spec.columns))
    before, after = dict(earlier.numbers), dict(coming.numbers)
    line = model.likelihoods[spec.outcome[0]]
    outcome = line.outcomes[spec.outcome[1]]
    for argument in line.distribution.arguments():
        # wins ~ Binomial(wins + losses, p) needs its trials while its wins are blank.
        if argument.role is Role.TRIALS and set(columns_of([argument.node])) & set(columns_of([outcome])):
            before[_TRIALS], after[_TRIALS] = evaluate(argument.node, before), evaluate(argument.node, after)
            model = model.substituted({argument.node: _TRIALS})
    after |= dict.fromkeys(numbers_in([outcome]), np.full(len(coming.rows), np.nan))
    return model, Dataset(before, earlier.labels, earlier.rows), Dataset(after, coming.labels, coming.rows)
