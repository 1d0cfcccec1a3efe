"""The summary of a backtest on matches: the market first, then the bets, then Elo."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.results.match_backtest import MatchBacktest


class MatchBacktestView(View[MatchBacktest]):
    attributes = "verdict best level splits cases scores returns calibration predictions"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        test = self.result
        return {"Returns": test.betting, "Calibration": test.bins, "Predictions": test.forecasts}

    def summary(self) -> Summary:
        test = self.result
        first, last = (w.label(test.forecasts[i, 1]) for i in (0, -1))
        answer = [
            test.verdict,
            f"Each of {w.counted(test.cases, 'match', 'matches')}, from {first} to {last}, was forecast from earlier "
            f"ones alone, under parameters fitted before {listed(test.splits, 'or')}.",
        ]
        others = pl.when(pl.col("method") != "ratings")
        scores = test.summary.select("method", "rps", "log_loss", others.then(pl.col("gap", "gap_low", "gap_high")))
        blocks: list[Block] = [
            TableBlock(scores, formats=dict.fromkeys(scores.columns[1:], w.fixed(4))),
            "Lower is better. gap is the ranked probability score (rps) less that of the ratings, with its paired "
            "interval. mean is the base rate of each result.",
        ]
        if len(test.betting):
            returns = test.betting.drop(column.name for column in test.betting if column.is_null().all())
            formats: dict[str, w.Format] = dict.fromkeys(returns.columns[3:], "{:+.1%}".format)
            formats["least_edge"] = w.percent
            blocks += [
                TableBlock(returns, "Betting on the edges", formats=formats),
                "expected is the edge that the ratings claimed, and return the profit on what was staked. The best of "
                "several rows flatters, so judge by the first.",
            ]
        return Summary("Would the ratings have beaten the market?", answer, blocks, test.notes)
