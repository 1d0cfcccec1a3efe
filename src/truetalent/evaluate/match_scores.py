"""Score forecasts of home win, draw and away win, and the bets that they would have made."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from truetalent.arrays import Bools, Floats
from truetalent.evaluate.scoring import Actuals, Forecast, Scored
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.predict.betting import Choice
from truetalent.ratings.matches import Matches

LEAST_EDGES = (0.0, 0.05, 0.1, 0.2)  # of the bets in each row of the returns
_LEAST_CHANCE = 1e-6  # so that a result which was called impossible, as a first ever draw is, costs a finite amount
_RETURNS = {"stakes": pl.String, "least_edge": pl.Float64, "bets": pl.Int64}
_RETURNS |= dict.fromkeys(["expected", "return", "low", "high", "closing_value"], pl.Float64)


@dataclass(frozen=True, eq=False)
class MatchScores:
    """Chances are (sides, matches)."""

    matches: Matches
    chances: Mapping[str, Floats]  # by method
    level: float

    @cached_property
    def happened(self) -> Floats:
        return np.asarray(1.0 * (np.sign(self.matches.margin) == np.array([[1], [0], [-1]])))

    def _cases(self, rows: Any, weights: Floats, y: Floats | None = None) -> Actuals:
        """A wrong rating spoils a team's whole season, so that is what is counted; and seasons, if there are enough."""
        matches = self.matches.take(rows)
        team_season = np.unique(matches.season * (matches.home.max() + 1) + matches.home, return_inverse=True)[1]
        family, none = CONJUGATE_FAMILIES["binomial"], 0 * weights
        return Actuals(family, self.level, team_season, matches.season, none if y is None else y, weights, none)

    def _ranked(self, chances: Floats) -> Floats:
        """The ranked probability score: the mean squared error of the cumulative chances."""
        return np.asarray(np.square(chances - self.happened)[[0, 2]].mean(axis=0))

    def summary(self, against: str) -> pl.DataFrame:
        """Best first, each with its paired gap to one of them."""
        cases, rows = self._cases(slice(None), np.ones(len(self.matches.time))), []
        for method, chances in self.chances.items():
            ranked, given = self._ranked(chances), (chances * self.happened).sum(axis=0)
            gaps = ranked - self._ranked(self.chances[against])
            gap, margin = cases.mean(gaps), 0.0 if method == against else cases.margin(gaps)
            scores = {"rps": cases.mean(ranked), "log_loss": -cases.mean(np.log(np.maximum(given, _LEAST_CHANCE)))}
            ends = {"gap": gap, "gap_low": gap - margin, "gap_high": gap + margin, "tied": abs(gap) <= margin}
            rows.append({"method": method, **scores, **ends})
        return pl.DataFrame(rows).sort("rps", maintain_order=True)

    def bins(self) -> pl.DataFrame:
        """Every side of every match together, so that it does not matter which side is named first."""
        sides = [0, 1, 2] if self.happened[1].any() else [0, 2]
        happened = self.happened[sides].ravel()
        cases = self._cases(np.tile(np.arange(len(self.matches.time)), len(sides)), 1 + 0 * happened, happened)
        forecasts = {
            method: Forecast.about(chances[sides].ravel(), 0, 0, 1) for method, chances in self.chances.items()
        }
        return pl.concat(
            pl.DataFrame({"method": method, **Scored(cases, forecast).calibration()})
            for method, forecast in forecasts.items()
        )

    def returns(self, choice: Choice, placed: Bools, profit: Floats, closing_value: Floats) -> pl.DataFrame:
        """Profit over what was staked: at a unit on every edge over each of `LEAST_EDGES`, and at Kelly's stakes."""
        plans = [("level", least, (choice.edge > least).astype(np.float64)) for least in LEAST_EDGES] + [
            ("kelly", 0.0, choice.kelly)
        ]
        table = []
        for name, least, stakes in plans:
            if len(rows := np.flatnonzero(placed & (stakes > 0))):
                cases = self._cases(rows, stakes[rows])
                expected, earned, value = (cases.mean(x[rows]) for x in (choice.edge, profit, closing_value))
                # A few bets that all lost have no scatter. But a fair bet's variance is its odds.
                shares = cases.n / cases.n.sum()
                luck = ndtri((1 + self.level) / 2) * np.sqrt(shares**2 @ (choice.price[rows] - 1))
                margin = max(cases.margin(profit[rows]), luck)
                table.append(
                    (name, least, len(rows), expected, earned, max(earned - margin, -1), earned + margin, value)
                )
        return pl.DataFrame(table, _RETURNS, orient="row").fill_nan(None)
