"""The summary of a backtest: which method predicted best, and each one's scores."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Code, Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.backtest import Backtest

_SPLITS = {
    "half": "second halves of seasons from their first halves",
    "season": "seasons from what came before them",
    "walk": "stretches of time from what came before them",
    "time": "later rows from earlier ones",
}
_PRINTED = ["method", "mae", "rmse", "talent_rmse", "log_loss", "coverage", "gap", "gap_low", "gap_high", "tied"]


class BacktestView(View[Backtest]):
    attributes = "verdict best ties luck level split splits cases scores calibration failures predictions"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        return {"Calibration": self.result.bins, "Predictions": self.result.forecasts}

    def summary(self) -> Summary:
        test = self.result
        answer = [
            test.verdict,
            f"Each method predicted {_SPLITS[test.split]}: {w.counted(test.cases, 'prediction')} "
            f"over {w.counted(len(test.splits), 'split')}.",
        ]
        error = w.scale(test.summary["rmse"], bare=test.family.bounded)
        formats = dict.fromkeys(["mae", "rmse", "talent_rmse", "gap", "gap_low", "gap_high"], error)
        formats |= {"log_loss": w.scale(test.summary["log_loss"], digits=4), "coverage": lambda x: w.percent(x, 1)}
        scores = test.summary.select(_PRINTED).with_columns(
            pl.col("method").replace(test.labels),
            tied=pl.when(pl.col("method") == test.best).then(pl.lit("best")).when("tied").then(pl.lit("yes")),
        )
        blocks: list[Block] = [
            TableBlock(scores, formats=formats),
            f"talent_rmse has the later sample's own luck taken out. coverage should be near {w.width(test.level)}. "
            "gap is rmse less the best method's, with its paired interval.",
            *(Code(short, text) for text, short in test.labels.items() if short != text),
        ]
        return Summary("Which method predicts best", answer, blocks, test.notes)
