"""Predictions of fixtures, from a run of the ratings' filter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import Error, plural
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.market import Quote, read_market
from truetalent.io.requests.rows import Rows
from truetalent.notes import only
from truetalent.predict.betting import RARE_DRAW, match_bets
from truetalent.predict.predictive import Question
from truetalent.ratings.checks import same_day
from truetalent.ratings.matches import Matches
from truetalent.ratings.predictive import MatchPredictive, read_outcome
from truetalent.ratings.reader import MatchReader
from truetalent.ratings.run import RatingRun
from truetalent.ratings.scorelines import Predictors
from truetalent.results.entity_predictions import newcomer_notes
from truetalent.results.predicting import (
    Answers,
    NewRowsRequest,
    OneOrMore,
    Predicts,
    check_simulated,
    put,
    tabulate,
    tabulate_bets,
    unanswered,
)
from truetalent.results.pricing import KELLY, bet_table, check_kelly

CHANCES = ("home_win", "draw", "away_win")
EXPECTED = ("home_expected", "away_expected")


class Fixtures(NamedTuple):
    """Every row that was asked about."""

    matches: Matches  # each with a time and a season
    rows: Rows
    reader: MatchReader  # with any teams that are new
    seen: Bools  # for each of its teams, whether it has a result
    done: Bools  # the rows whose own result the ratings have counted

    @property
    def keys(self) -> list[pl.Series]:
        return [self.rows.labels[side] for side in self.reader.sides]

    @property
    def usable(self) -> Ints:
        return np.flatnonzero(self.matches.home >= 0)

    @property
    def unseen(self) -> Bools:
        return (self.matches.home >= 0) & ~(self.seen[self.matches.home] & self.seen[self.matches.away])

    @property
    def cautions(self) -> list[str]:
        cautions = only(self.rows.notes, "near_miss")
        if count := int(self.done.sum()):
            cautions.append(
                f"The ratings already count the result of {plural(count, 'row')}, from "
                f"{self.rows.place(int(self.done.argmax())).lower()}. For chances as known before, use their history."
            )
        return cautions

    @property
    def newcomer_notes(self) -> list[str]:
        teams = np.union1d(self.matches.home[self.usable], self.matches.away[self.usable])
        return newcomer_notes(self.reader.teams[teams[~self.seen[teams]]])


class PredictsMatches(Predicts):
    reader: MatchReader
    run: RatingRun

    def _fixtures(
        self, source: Source, where: str | None, numbers: Sequence[str] = (), scored: bool = False
    ) -> Fixtures:
        run = self.run
        reader, matches, rows = self.reader.fixtures(source, where, run.dated, numbers, scored)
        time = np.where(np.isnan(matches.time), run.at, matches.time)
        season = np.where(matches.season < 0, run.season_at(time), matches.season)
        seen = np.append(np.isfinite(run.last_played), np.zeros(len(reader.teams) - run.teams, np.bool_))
        done = same_day(matches, run.matches.take(run.absorbed), run.dated)
        return Fixtures(matches._replace(time=time, season=season), rows, reader, seen, done)

    def _forecasts(self, count: int, rows: Ints, predictors: Predictors) -> dict[str, Floats]:
        """The columns of `predict` for so many rows, of which these can be forecast."""
        columns = np.full((len(CHANCES + EXPECTED), count), np.nan)
        columns[:, rows] = self.run.scorelines.results(predictors)
        return dict(zip(CHANCES if self.run.kind == "winners" else CHANCES + EXPECTED, columns, strict=False))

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
        """For each fixture: its teams, home_win, draw, away_win and, where there are scores, each side's expected one.

        A fixture needs only its teams. Its time, season, venue and market are used where the table has them.

        outcome  an expression of the scores, or "margin" or "total": gives its mean and intervals instead
        level    those intervals' width, if not that of this result
        """
        if outcome is not None or quantity is not None:
            return super().predict(
                data, quantity=quantity, outcome=outcome, level=level, where=where, sheet=sheet, encoding=encoding
            )
        source = open_source(data, sheet, encoding, self.literal_cells)
        return tabulate(self._results(source, where), source)

    def price(
        self,
        data: Any,
        line: OneOrMore | None = None,
        *,
        home: Quote | None = None,
        draw: Quote | None = None,
        away: Quote | None = None,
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
        """The columns of `data`, then home_win, draw, away_win, each side's fair_ and market_, side, edge and stake.

        With a `line`, it prices over and under instead, as any result does. A team with no record gets no stake.

        home, draw, away  each side's price, or a column of them. Without `draw`, a draw still loses, unless the sport
                          has next to none. For draw-no-bet, give line=0 and outcome="margin"
        format            "american", "decimal" or "fractional", if not as the prices show
        kelly             the share of Kelly's stake to bet
        """
        source = open_source(data, sheet, encoding, self.literal_cells)
        quotes = {"home": home, "draw": draw, "away": away}
        others = (over, under, outcome) if line is None else quotes.values()
        if any(given is not None for given in others):
            raise Error("Price one market at a time: `home`, `draw` and `away`; or a `line`, `over` and `under`.")
        if line is not None:
            return super().price(
                source, line, over=over, under=under, format=format, kelly=kelly, outcome=outcome, where=where
            )
        check_kelly(kelly)
        if draw is None and np.mean(self.run.matches.margin[self.run.absorbed] == 0) <= RARE_DRAW:
            del quotes["draw"]
        answers = self._results(source, where)
        assert answers.rows is not None
        market = read_market(source, answers.rows, {side: [quote] for side, quote in quotes.items()}, format)
        chances = {name: answers.columns[name] for name in CHANCES}
        bets = match_bets(np.array(list(chances.values())), len(quotes))
        return tabulate_bets(bet_table(chances, bets, market, kelly, answers.unseen), answers, market.cautions, source)

    def _results(self, source: Source, where: str | None) -> Answers:
        fixtures = self._fixtures(source, where)
        rows = fixtures.usable
        columns = self._forecasts(len(fixtures.rows.rows), rows, self.run.forecast(fixtures.matches.take(rows)))
        return Answers(fixtures.keys, columns, fixtures.cautions, fixtures.rows.rows, fixtures.unseen)

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        if request.quantity is not None:
            raise Error("quantity is only for models, which have definitions. Give an outcome instead.")
        if request.outcome is None and self.run.kind != "winners" and not request.observed:
            raise Error('Say what the line is on: outcome="total", outcome="margin", or an expression of the scores.')
        outcome = read_outcome(request.outcome or "margin", request.source, self.reader.score_names)
        wanted = [*outcome.columns, *request.line_columns]
        fixtures = self._fixtures(request.source, request.where, wanted, request.observed)
        matches, numbers = fixtures.matches, fixtures.rows.numbers
        given = request.given_line(len(matches.time), request.line_among(numbers))
        if request.observed:
            counted = matches.counted_as(self.run.kind)
            given = [counted.home_score, counted.away_score]
        complete = np.isfinite([*given, *(numbers[name] for name in outcome.columns)]).all(axis=0)
        usable = np.flatnonzero(complete & (matches.home >= 0))
        columns = unanswered(questions, len(matches.time))
        for part, predictors in self.run.scorelines.parts(self.run.forecast(matches.take(usable))):
            rows = usable[part]
            own = {name: numbers[name][rows] for name in outcome.columns}
            put(questions, MatchPredictive(self.run.scorelines, predictors, outcome, own), given, rows, columns)
        return Answers(fixtures.keys, columns, fixtures.cautions, fixtures.rows.rows, fixtures.unseen)

    def _joint(self, request: NewRowsRequest, draws: int, seed: int) -> Answers:
        fixtures = self._fixtures(request.source, request.where)
        count, usable = len(fixtures.rows.rows), fixtures.usable
        check_simulated(2 * draws * count)
        scores = np.full((2, draws, count), np.nan)
        if len(usable):
            for rows, *drawn in self.run.simulate(fixtures.matches.take(usable), draws, np.random.default_rng(seed)):
                scores[:, :, usable[rows]] = np.swapaxes(drawn, 1, 2)
        return Answers(fixtures.keys, dict(zip(self.reader.score_names, scores, strict=True)), fixtures.cautions)

    def unseen(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> list[str]:
        fixtures = self._fixtures(open_source(data, sheet, encoding, self.literal_cells), where)
        return fixtures.newcomer_notes + fixtures.cautions
