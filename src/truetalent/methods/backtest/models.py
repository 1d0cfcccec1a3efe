"""The user's own model text as a method.

It is fitted on the rows before a split, and asked about each later row as about a coming fixture: it gets the row's
conditions, but nothing that was counted or modelled there. An entity's last earlier row lends its trials instead.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.engine.data import Data, Labels
from truetalent.engine.fitting.solve import solve
from truetalent.engine.layout import distinct
from truetalent.engine.prediction.predictor import Predictor
from truetalent.engine.problem import Problem
from truetalent.engine.talent.luck import LUCKS
from truetalent.errors import DataError, ModelError, listed
from truetalent.inputs.counted import Counted
from truetalent.inputs.records import Records
from truetalent.inputs.rows import model_data
from truetalent.language.frames import columns_of
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.model import Model, numbers_in
from truetalent.language.program import evaluate
from truetalent.language.statements import Names, parse_model
from truetalent.methods.backtest.rounds import Round, Rounds
from truetalent.methods.backtest.running import Job
from truetalent.methods.backtest.scoring import Forecast
from truetalent.results.training import model_text
from truetalent.tables.source import Source

_DRAWS = 400
_ROWS_DRAWN = 12  # of an entity's later rows, which are enough to show how far their errors cancel
_ENTITIES_AT_ONCE = 1000
_TRIALS = leaf(COLUMN, "the trials")


class Rows(NamedTuple):
    """`Data` without its nodes, which belong to one process."""

    numbers: list[Floats]  # in the order of the model's
    labels: dict[str, Labels]
    rows: Ints

    def take(self, rows: Ints | slice) -> "Rows":
        labels = {name: Labels(codes[rows], levels) for name, (codes, levels) in self.labels.items()}
        return Rows([column[rows] for column in self.numbers], labels, self.rows[rows])


class Question(NamedTuple):
    text: str
    columns: dict[str, str]
    outcome: tuple[int, int]  # its line, and its place there
    luck: str
    seed: int


@dataclass(frozen=True, eq=False)
class OwnModel:
    question: Question
    rows: Rows
    withheld: list[bool]  # for each of the numbers
    conditions: list[str]  # the columns that it is given of later rows
    unit: float | None  # the outcome of a rate of 1, or None where that is the row's trials
    read_notes: list[str]

    @classmethod
    def read(cls, source: Source, method: str | Path, counted: Counted, where: str | None, seed: int) -> "OwnModel":
        model = parse_model(model_text(method), source)
        outcome, size = counted.nodes(source)
        lines = list(enumerate(model.likelihoods))
        places = [(i, line.outcomes.index(outcome)) for i, line in lines if outcome in line.outcomes]
        if not places:
            raise ModelError(
                f"The model is about {listed(name for _, line in lines for name in line.names)}, but the backtest "
                f"scores {next(iter(counted.given.values()))}. Put that on the left of a ~ line."
            )
        hidden = set(columns_of([outcome, size, *(node for _, line in lines for node in line.outcomes)]))
        data, rows = model_data(source, model.numbers, model.labels, where)
        return cls(
            Question(model.text, dict(model.columns), places[0], counted.luck, seed),
            Rows([data.numbers[node] for node in model.numbers], data.labels, data.rows),
            [not hidden.isdisjoint(columns_of([node])) for node in model.numbers],
            [name for name in dict.fromkeys(model.columns.values()) if name not in hidden],
            (100.0 if counted.percent else 1.0) if counted.rate or counted.value else None,
            rows.notes,
        )

    def aligned(self, records: Records) -> "OwnModel":
        """With its rows in the order of these, all of which it has."""
        order = np.argsort(self.rows.rows)
        return replace(self, rows=self.rows.take(order[np.searchsorted(self.rows.rows, records.rows, sorter=order)]))

    def notes(self, label: str, foreseen: list[str | None]) -> list[str]:
        given = [name for name in self.conditions if name not in foreseen]
        note = f"{label} was given each later row's {listed(given)}. That is fair only for what is known beforehand."
        return [note] if given else []

    def job(self, rounds: Rounds, this: Round) -> Job:
        split, n, entity = this.split, rounds.rows.n, rounds.coded[0]
        usable = (n > 0) | (self.unit is None and self.question.luck == "binomial")
        sizes = [int(entity.max()) + 1, int(rounds.seasons.max()) + 1]
        record = distinct([entity[: split.cut], rounds.seasons[: split.cut]], sizes)[0]
        fitted = usable[: split.cut] & (np.bincount(record, n[: split.cut])[record] >= rounds.min_trials)

        places, last = np.full((2, sizes[0]), -1)
        places[this.entities] = np.arange(len(this.entities))
        later = split.later[usable[split.later] & (places[entity[split.later]] >= 0)]
        later = later[np.argsort(entity[later], kind="stable")]
        played = split.record[n[split.record] > 0]
        np.maximum.at(last, entity[played], played)
        lender = last[entity[later]]
        numbers = [x[lender if hidden else later] for x, hidden in zip(self.rows.numbers, self.withheld, strict=True)]
        coming = self.rows.take(later)._replace(numbers=numbers)
        earlier = self.rows.take(np.flatnonzero(fitted))
        return partial(_forecast, self.question, earlier, coming, places[entity[later]], n[lender], self.unit)


def shared_rows(records: Records, models: list[OwnModel]) -> Records:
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


def _forecast(question: Question, earlier: Rows, coming: Rows, owner: Ints, n: Floats, unit: float | None) -> Forecast:
    """`owner` is each coming row's entity, in order."""
    model, before, after = _rebuilt(question, earlier, coming)
    solution = solve(Problem(model, before))
    predictor = Predictor.of(solution)
    target = predictor.model.likelihoods[question.outcome[0]].outcomes[question.outcome[1]]
    scale, counts = n if unit is None else np.full(len(n), unit), np.bincount(owner)
    predicted = np.bincount(owner, predictor.mean(after, target).columns[0] / scale) / counts

    kind, firsts, drawn = LUCKS[question.luck], np.cumsum(counts) - counts, np.minimum(counts, _ROWS_DRAWN)
    variance, noise = np.ones((2, len(counts)))
    for some in np.array_split(np.arange(len(counts)), -(len(counts) // -_ENTITIES_AT_ONCE)):
        own, starts = np.repeat(some, drawn[some]), np.cumsum(drawn[some]) - drawn[some]
        rows = firsts[own] + (np.arange(len(own)) - np.repeat(starts, drawn[some])) * counts[own] // drawn[own]
        means, variances = predictor.simulate(after.take(rows), [target], _DRAWS, question.seed, means=True).columns
        rates = means / scale[rows]
        luck = (variances / scale[rows] ** 2).mean(axis=0) * n[rows]
        variance[some] = (np.add.reduceat(rates, starts, axis=1) / drawn[some]).var(axis=0, ddof=1)
        if kind.name == "normal":
            noise[some] = np.add.reduceat(luck, starts) / drawn[some]
        else:  # what a beta-binomial or the like adds to a row's luck is a rate of that row's own
            extra = (luck - kind.variance(rates).mean(axis=0)) / np.maximum(n[rows] - kind.extra, 1e-3)
            variance[some] += np.maximum(np.add.reduceat(extra, starts), 0) / drawn[some] / counts[some]
    return Forecast(predicted, predicted, variance, noise, tuple(solution.notes))


def _rebuilt(question: Question, earlier: Rows, coming: Rows) -> tuple[Model, Data, Data]:
    """The coming rows' outcomes are blank, so that they add nothing to any past()."""
    model = parse_model(question.text, Names(question.columns))
    before, after = (dict(zip(model.numbers, rows.numbers, strict=True)) for rows in (earlier, coming))
    line = model.likelihoods[question.outcome[0]]
    outcome = line.outcomes[question.outcome[1]]
    for argument in line.distribution.arguments():
        # wins ~ Binomial(wins + losses, p) needs its trials while its wins are blank.
        if argument.name.startswith("n of ") and set(columns_of([argument.node])) & set(columns_of([outcome])):
            before[_TRIALS], after[_TRIALS] = evaluate(argument.node, before), evaluate(argument.node, after)
            model = model.substituted({argument.node: _TRIALS})
    after |= dict.fromkeys(numbers_in([outcome]), np.full(len(coming.rows), np.nan))
    return model, Data(before, earlier.labels, earlier.rows), Data(after, coming.labels, coming.rows)
