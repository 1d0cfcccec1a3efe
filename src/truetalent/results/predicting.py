"""`predict`, `odds`, `price`, `scores` and `simulate`, written once for every result that predicts."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import currentframe
from itertools import takewhile
from numbers import Integral
from traceback import walk_stack
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import Error, check_level, listed
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.market import read_market, with_plain_lines
from truetalent.predict.predictive import (
    LINE,
    LOG_SCORE,
    ODDS,
    SETTLEMENT,
    Question,
    Settlement,
    interval_question,
    mean_question,
)
from truetalent.results.arguments import CheckedMethods
from truetalent.results.pricing import KELLY, check_kelly, for_each_line, is_several, lines_of, price_line

MAX_SIMULATED = 100_000_000  # draws times rows times outcomes

OneOrMore = float | str | Sequence[float | str]  # numbers, or the columns that hold them


class PredictionWarning(UserWarning):
    """A caution that goes with a table of predictions, such as that a row lies outside the fitted range."""


@dataclass(frozen=True)
class NewRowsRequest:
    """Some new rows, and what about them is asked."""

    source: Source
    where: str | None
    outcome: str | None = None
    quantity: str | None = None
    line: float | str | None = None
    observed: bool = False  # whether the rows' own outcomes are read, to be scored
    level: float | None = None  # of the intervals, if any are asked for
    expected: bool | None = None  # whether the trials are expectations, if the user says

    @property
    def line_columns(self) -> list[str]:
        """What must be read for the line."""
        return [self.line] if isinstance(self.line, str) else []

    def line_among(self, numbers: Mapping[str, Floats]) -> Floats | None:
        """Where it is a column."""
        return numbers[self.line] if isinstance(self.line, str) else None

    def given_line(self, count: int, column: Floats | None) -> list[Floats]:
        """What a `Question` is given: each row's line, or nothing if there is none."""
        if self.line is None:
            return []
        return [np.full(count, self.line, np.float64) if column is None else column]


class Answers(NamedTuple):
    """An answer for every row that was asked about, with NaN where there is none."""

    keys: list[pl.Series]  # the columns that say whose each row is, if there are any
    columns: Mapping[str, Floats]
    cautions: Sequence[str] = ()
    rows: Ints | None = None  # the number of the user's row that each answers; none for draws
    unseen: Bools | None = None  # the rows that name an entity with no record


class Predicts(CheckedMethods):
    """The questions that can be put about new rows. A result supplies `_marginal`, `_joint` and `unseen`."""

    level: float
    literal_cells: bool

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        """Put the questions to each row's own predictive distribution."""
        raise NotImplementedError

    def _joint(self, request: NewRowsRequest, draws: int, seed: int) -> Answers:
        """(draws, rows) of each outcome, drawn for all the rows together. It must call `check_simulated` first."""
        raise NotImplementedError

    def unseen(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> list[str]:
        """Sentences that name what these rows hold that has no record, and is taken for new: a misspelt name, say."""
        raise NotImplementedError

    def predict(
        self,
        data: Any,
        *,
        quantity: str | None = None,
        outcome: str | None = None,
        level: float | None = None,
        expected: bool | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """A row for each row of `data`: mean, low and high (of the mean), outcome_low and outcome_high.

        Both intervals include the errors of all that was estimated. A row that lacks an input gets nulls.

        A projection's table begins with the entity, its talent in neutral conditions, and its rate in the row's own.
        Where the table has no trials, the mean is that of one trial, and the outcome has no interval.

        quantity  a model's definition to predict in place of the outcome; it has only mean, low and high
        outcome   with several outcomes, one of them or an expression of them
        level     the intervals' width, if not that of this result
        expected  as in `odds`
        """
        level = self._level(level)
        source = open_source(data, sheet, encoding, self.literal_cells)
        request = NewRowsRequest(source, where, outcome, quantity, level=level, expected=expected)
        if quantity is not None and outcome is not None:
            raise Error("Give quantity or outcome, not both: one names a definition, and the other what is observed.")
        questions = [mean_question(level), interval_question(level)] if quantity is None else [mean_question(level)]
        return tabulate(self._marginal(request, questions), request.source)

    def odds(
        self,
        data: Any,
        line: OneOrMore,
        *,
        outcome: str | None = None,
        expected: bool | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """For each row of `data`, the chances that the outcome is over the line, under it, or equal to it (push).

        On a whole-number outcome, a line of 2.25 splits the stake: its chances are the means of those of 2 and 2.5.
        Expected trials are integrated over. A regression or a projection also projects those that a row lacks.

        line      a number, or a column or expression. A list gives a row for each, with `row` (from 0) and `line`
        outcome   with several outcomes, one of them or an expression of them, such as "home - away"
        expected  whether the trials given are only expected. By default they are if any has a fraction; but
                  exposure stays certain if past rows had fractions too, unless this is a projection of games
        """
        source = open_source(data, sheet, encoding, self.literal_cells)
        request = NewRowsRequest(source, where, outcome, expected=expected)
        if not is_several(line):
            return tabulate(self._at_lines(request, line, [ODDS]), source)
        answers = self._at_lines(request, line, [LINE, ODDS])
        count = len(lines_of(line))
        row = pl.Series("row", np.arange(len(answers.columns["line"])) // count)
        return tabulate(answers._replace(keys=[row, *(key for key in answers.keys if key.name != "row")]), source)

    def price(
        self,
        data: Any,
        line: OneOrMore,
        *,
        over: OneOrMore | None = None,
        under: OneOrMore | None = None,
        format: str | None = None,
        kelly: float = KELLY,
        outcome: str | None = None,
        expected: bool | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """The columns of `data`, then over, under, push, fair_over, fair_under, market_over, side, edge and stake.

        `market_over` has the margin taken out. `edge` is the better side's expected profit on a unit, and `stake` a
        share of the bankroll. It is 0 without an edge, and for an entity with no record.

        line         as in `odds`. A list gives a row for each, and takes lists of as many prices
        over, under  each side's price, or a column of them. A side that is left out or blank is not on offer
        format       "american", "decimal" or "fractional", if not as the prices show. Fair prices come back in it
        kelly        the share of Kelly's stake to bet
        expected     as in `odds`
        """
        check_kelly(kelly)
        source, count = open_source(data, sheet, encoding, self.literal_cells), len(lines_of(line))
        quotes = {"over": for_each_line("over", over, count), "under": for_each_line("under", under, count)}
        answers = self._at_lines(NewRowsRequest(source, where, outcome, expected=expected), line, [LINE, SETTLEMENT])
        assert answers.rows is not None
        market = read_market(source, answers.rows[::count], quotes, format)
        settlement = Settlement(*(answers.columns[name] for name in Settlement._fields))
        table = price_line(settlement, market, kelly, answers.unseen)
        if is_several(line):
            table.insert_column(0, pl.Series("line", answers.columns["line"], nan_to_null=True))
        return tabulate_bets(table, answers, market.cautions, source)

    def _at_lines(self, request: NewRowsRequest, line: OneOrMore, questions: Sequence[Question]) -> Answers:
        """The answers for each row at each line in turn."""
        asked = (replace(request, source=with_plain_lines(request.source, one), line=one) for one in lines_of(line))
        each = [self._marginal(one, questions) for one in asked]
        if len(each) == 1:
            return each[0]
        keys, columns, _, rows, unseen = each[0]
        columns = {name: np.column_stack([one.columns[name] for one in each]).ravel() for name in columns}
        again = np.arange(len(columns["line"])) // len(each)
        cautions = list(dict.fromkeys(caution for one in each for caution in one.cautions))
        rows, unseen = None if rows is None else rows[again], None if unseen is None else unseen[again]
        return Answers([key.gather(again) for key in keys], columns, cautions, rows, unseen)

    def scores(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> Any:
        """For each row of `data`, the log of the density that this result predicts for its outcomes: `score`."""
        request = NewRowsRequest(open_source(data, sheet, encoding, self.literal_cells), where, observed=True)
        return tabulate(self._marginal(request, [LOG_SCORE]), request.source)

    def simulate(
        self,
        data: Any,
        draws: int = 1000,
        *,
        seed: int = 0,
        expected: bool | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """Possible outcomes: draw, row (both from 0, with rows in the order of `data`), any entity, and each outcome.

        The rows of one draw share a model's parameters and effects, or an entity's talent, so they can be added up.
        """
        check_draws(draws, seed)
        request = NewRowsRequest(open_source(data, sheet, encoding, self.literal_cells), where, expected=expected)
        keys, outcomes, cautions, *_ = self._joint(request, int(draws), int(seed))
        count = next(iter(outcomes.values())).shape[1]
        row = np.tile(np.arange(count), draws)
        places = pl.DataFrame({"draw": np.repeat(np.arange(draws), count), "row": row})
        entities = [key.gather(row).alias(f"{key.name}_entity" if key.name in places else key.name) for key in keys]
        columns = {f"{name}_outcome" if name in places else name: drawn.ravel() for name, drawn in outcomes.items()}
        return tabulate(Answers([*places, *entities], columns, cautions), request.source)

    def _level(self, level: float | None) -> float:
        """The width of an interval: as asked for, or else this result's own."""
        level = self.level if level is None else level
        check_level(level)
        return level


def unanswered(questions: Sequence[Question], count: int) -> dict[str, Floats]:
    """The columns of these questions for so many rows, to be filled by `put`."""
    return {name: np.full(count, np.nan) for question in questions for name in question.columns}


def put(
    questions: Sequence[Question], predictive: object, given: Sequence[Floats], rows: Ints, columns: dict[str, Floats]
) -> None:
    """Fill in the answers for the rows whose `Predictive` this is. `given` are of all the rows."""
    for question in questions:
        answer = question.answer(predictive, *(x[rows] for x in given))
        for name, column in zip(question.columns, answer, strict=True):
            columns[name][rows] = column


def check_draws(draws: object, seed: object) -> None:
    for name, number, least in (("draws", draws, 1), ("seed", seed, 0)):
        if not isinstance(number, Integral) or int(number) < least:
            raise Error(f"{name} is {number!r}. Give a whole number, {least} or more.")


def check_simulated(values: int) -> None:
    if values > MAX_SIMULATED:
        raise Error(f"That is more than {MAX_SIMULATED:,} simulated values. Ask for fewer draws, or fewer rows.")


def warn(cautions: Sequence[str]) -> None:
    """Give cautions as warnings, at the line where the user called this package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    depth = len(list(takewhile(lambda module: module.startswith("truetalent."), modules)))
    for caution in cautions:
        warnings.warn(str(caution), PredictionWarning, stacklevel=depth + 1)


def tabulate_bets(table: pl.DataFrame, answers: Answers, cautions: Sequence[str], source: Source) -> Any:
    """A table of bets after the user's own columns, with a warning that names the rows which get no stake."""
    assert answers.rows is not None
    cautions = [*answers.cautions, *cautions]
    if answers.unseen is not None and len(rows := np.unique(answers.rows[answers.unseen])):
        named = f"rows {listed(rows)}" if len(rows) > 1 else f"row {rows[0]}"
        cautions.append(f"No stake is given in {named}, for a name that has no record.")
    warn(cautions)
    return source.answer_with_inputs(table, answers.rows)


def tabulate(answers: Answers, source: Source) -> Any:
    """The table for a public method to return. Its cautions are given as warnings to that method's caller."""
    warn(answers.cautions)
    numbers = [pl.Series(name, column, nan_to_null=True) for name, column in answers.columns.items()]
    keys = [key for key in answers.keys if key.name not in answers.columns]
    return source.answer(pl.DataFrame(keys + numbers), answers.rows)
