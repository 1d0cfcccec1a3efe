"""The summary of a backtest: which method predicted best, and each one's scores."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Code, Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.results.backtest import Backtest

_SPLITS = {
    "half": "in the second half of a season, from its first half",
    "season": "in a season, from what came before it",
    "walk": "in a stretch of time, from what came before it",
    "time": "in later rows, from earlier ones",
}
_PRINTED = ["method", "mae", "rmse", "talent_rmse", "log_loss", "coverage", "gap", "gap_low", "gap_high", "tied"]


class BacktestView(View[Backtest]):
    attributes = "verdict best ties luck level split splits cases scores calibration failures predictions"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        return {"Calibration": self.result.bins, "Predictions": self.result.forecasts}

    def summary(self) -> Summary:
        test = self.result
        first, last = (w.label(test.splits[i]) for i in (0, -1))
        answer = [
            test.verdict,
            f"Each method predicted {self._measure()} for each {listed(test.entity)} {_SPLITS[test.split]}.",
            f"That is {w.counted(test.cases, 'prediction')} over {w.counted(len(test.splits), 'split')}: "
            + (f"{first}." if first == last else f"{first} to {last}."),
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
            self._weighting(),
            f"talent_rmse has the later sample's own luck taken out. coverage should be near {w.width(test.level)}. "
            "gap is rmse less the best method's, with its paired interval.",
            *(Code(short, text) for text, short in test.labels.items() if short != text),
        ]
        return Summary(f"Which method best predicts {self._measure()}", answer, blocks, test.notes)

    def _measure(self) -> str:
        call = self.result.call
        if not call.keys() & {"successes", "rate", "count", "value"}:
            return "the rate" if self.result.family.counts else "the value"
        return w.measure({keyword: str(value) for keyword, value in call.items()})

    def _weighting(self) -> str:
        test = self.result
        weights = f"mae counts each prediction once, and rmse weighs it by its later {test.family.size_units}."
        if not (test.summary["mae"] > test.summary["rmse"]).any():
            return weights
        return f"{weights} Small samples miss by the most, which is why mae can exceed rmse here."
