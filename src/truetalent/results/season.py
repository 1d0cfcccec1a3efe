"""The result of `Ratings.season`: many endings of one season."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, unknown
from truetalent.io.cells.labels import label_text, match_labels
from truetalent.io.readers.frames import as_kind
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.predict.outcomes import DiscreteOutcome
from truetalent.predict.predictive import Question
from truetalent.results.base import Result
from truetalent.results.predicting import Answers, NewRowsRequest, Predicts, check_simulated, put, unanswered


class _Endings(DiscreteOutcome):
    """A `Predictive` from draws. A team's mean has no interval apart from that of its outcome."""

    def logpdf(self, *y: Floats) -> Floats:
        return np.log(self.cdf_and_mass(*y)[1])

    def expectation(self, level: float) -> Sequence[Floats]:
        return self.mean(), *np.full((2, self.outcomes.shape[1]), np.nan)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Season(Predicts, Result):
    """Where each team will finish. `odds` and `price` take rows with a `team`, on its points, wins or place."""

    level: float
    scheme: list[float]  # the points for a win, a draw and a loss
    standings: pl.DataFrame  # team, played, left, points_so_far
    endings: dict[str, Floats]  # points, wins and place, each (teams, draws)

    @property
    def draws(self) -> int:
        return int(self.endings["place"].shape[1])

    @property
    def table(self) -> Any:
        """team; expected points and their interval; the chances of first and last; the expected place and wins."""
        return as_kind(self._table, self.frame_kind)

    @cached_property
    def _table(self) -> pl.DataFrame:
        points, wins, place = (self.endings[name] for name in ("points", "wins", "place"))
        ends = [(1 - self.level) / 2, (1 + self.level) / 2]
        (low, high), (fewest, most) = (np.quantile(x, ends, axis=1, method="inverted_cdf") for x in (points, wins))
        columns = {"points": points.mean(axis=1), "low": low, "high": high}
        columns |= {"first": (place == 1).mean(axis=1), "last": (place == len(place)).mean(axis=1)}
        columns |= {"place": place.mean(axis=1), "wins": wins.mean(axis=1), "wins_low": fewest, "wins_high": most}
        return self.standings.select("team").with_columns(**columns).hstack(self.standings.drop("team"))

    @property
    def places(self) -> Any:
        """team, and its chance of each place, in columns named 1, 2 and so on."""
        place = self.endings["place"].astype(np.intp)
        chances = np.array([np.bincount(own, minlength=len(place) + 1) for own in place]).T / self.draws
        columns = {str(i): chances[i] for i in range(1, len(chances))}
        return as_kind(self.standings.select("team").with_columns(**columns), self.frame_kind)

    def _teams(self, request: NewRowsRequest) -> tuple[Rows, Ints]:
        line, known = request.line_columns, self.standings["team"]
        asked = Request(labels=["team"], numbers=line, where=request.where, every_row=True, known={"team": known})
        rows = read(request.source, asked)
        teams = match_labels(rows.labels["team"], known)
        if len(strangers := np.flatnonzero((teams < 0) & rows.complete(["team"]))):
            name = rows.labels["team"][int(strangers[0])]
            raise DataError(f"{rows.place(strangers[0])}: {unknown('team', name, label_text(known))}")
        return rows, teams

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        if request.observed or request.quantity is not None or request.outcome not in self.endings:
            raise Error('A season gives the odds of one outcome. Give outcome="points", "wins" or "place".')
        rows, teams = self._teams(request)
        given = request.given_line(len(teams), request.line_among(rows.numbers))
        usable = np.flatnonzero((teams >= 0) & np.isfinite(given).all(axis=0))
        values, places = np.unique(self.endings[request.outcome], return_inverse=True)
        counts = np.array([np.bincount(own, minlength=len(values)) for own in places.reshape(-1, self.draws)])
        chances = counts[teams[usable]].T / self.draws
        predictive = _Endings(np.broadcast_to(values[:, None], chances.shape), chances)
        columns = unanswered(questions, len(teams))
        put(questions, predictive, given, usable, columns)
        return Answers([rows.labels["team"]], columns, [], rows.rows)

    def _joint(self, request: NewRowsRequest, draws: int, seed: int) -> Answers:
        rows, teams = self._teams(request)
        check_simulated(draws * len(teams) * len(self.endings))
        chosen = np.resize(np.random.default_rng(seed).permutation(self.draws), draws)
        drawn = {name: np.where(teams < 0, np.nan, x[:, chosen].T[:, teams]) for name, x in self.endings.items()}
        return Answers([rows.labels["team"]], drawn)

    def unseen(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> list[str]:
        return []  # a team from outside the season is refused
