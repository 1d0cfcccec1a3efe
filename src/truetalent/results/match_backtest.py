"""The result of `backtest` on matches: ratings beside Elo and the market, and what betting on them returned."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from truetalent.io.readers.frames import as_kind
from truetalent.results.base import Result

_NAMES = {"market": "the market", "elo": "a tuned Elo"}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MatchBacktest(Result):
    """How the ratings would have done, forecasting each match from strictly earlier ones."""

    level: float
    splits: list[str]  # the times at which parameters were fitted, on what came before
    summary: pl.DataFrame  # this and the next three are the tables below, as Polars
    forecasts: pl.DataFrame
    bins: pl.DataFrame
    betting: pl.DataFrame

    @property
    def scores(self) -> Any:
        """A row for each of ratings, elo, mean (the base rates) and any market, best first.

        rps                    the ranked probability score; with no draws it is the Brier score
        log_loss               minus the log of the chance given to the result
        gap, gap_low, gap_high rps less that of the ratings, with a paired interval
        tied                   whether that interval reaches 0
        """
        return as_kind(self.summary, self.frame_kind)

    @property
    def table(self) -> Any:
        return self.scores

    @property
    def predictions(self) -> Any:
        """Each scored match, in order of time: its row, time, teams and result, and each method's chances.

        With prices, it has the better side, and its price, edge, stake, and profit on a unit if it was staked.
        """
        return as_kind(self.forecasts, self.frame_kind)

    @property
    def calibration(self) -> Any:
        """The chances of all results, in up to ten bins: method, predicted, actual, low, high (of actual), trials."""
        return as_kind(self.bins, self.frame_kind)

    @property
    def returns(self) -> Any:
        """For level stakes on all edges over each `least_edge`, and for Kelly's stakes. It is empty without prices.

        expected           the mean edge that the ratings claimed
        return, low, high  profit over what was staked, with its interval
        closing_value      the return to expect if the `closing` prices, less their margin, are the truth
        """
        return as_kind(self.betting, self.frame_kind)

    @property
    def cases(self) -> int:
        """The matches on which each method was scored."""
        return len(self.forecasts)

    @property
    def best(self) -> str:
        """The method with the least rps."""
        return str(self.summary["method"][0])

    @property
    def verdict(self) -> str:
        """The ratings against the market, then what their bets returned, then against Elo."""
        market = [self._against("market"), self._on_bets()] if "market" in self.summary["method"] else []
        return " ".join([*market, self._against("elo")])

    def _against(self, method: str) -> str:
        other = self.summary.row(by_predicate=pl.col("method") == method, named=True)
        name, ours = _NAMES[method], other["rps"] - other["gap"]
        chance = "though by no more than chance explains" if other["tied"] else "by more than chance explains"
        if other["gap"] < 0:
            scores = f"ranked probability score {other['rps']:.4f} against {ours:.4f}"
            return f"{name[0].upper()}{name[1:]} forecast better than the ratings, {chance} ({scores})."
        return f"The ratings forecast better than {name}, {chance} ({ours:.4f} against {other['rps']:.4f})."

    def _on_bets(self) -> str:
        if self.betting.is_empty():
            return "The ratings found no edge to bet."
        bets = self.betting.row(0, named=True)
        meaning = "a loss" if bets["high"] < 0 else "a profit" if bets["low"] > 0 else "no proof of an edge"
        return (
            f"A unit on each of their {bets['bets']:,} edges returned {bets['return']:+.1%} "
            f"({self.level:.0%}: {bets['low']:+.1%} to {bets['high']:+.1%}), which is {meaning}."
        )
