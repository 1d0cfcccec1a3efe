"""The summary of a backtest of several statistics: each method's error on each, as a share of one method's."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.line_backtest import LineBacktest


class LineBacktestView(View[LineBacktest]):
    attributes = "verdict best baseline overall scores predictions"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        return {"Overall": self.result.means, "Predictions": self.result.predictions}

    def summary(self) -> Summary:
        test, share = self.result, w.fixed(3)
        splits = max((one.splits for one in test.tests.values()), key=len)
        answer = [test.verdict, f"That is over {w.counted(len(splits), 'split')}, up to {w.label(splits[-1])}."]
        methods = test.means["method"].to_list()
        shares = {" stat": list(test.tests)} | {m: test.summary.filter(method=m)["share"] for m in methods}
        title = f"Squared error in talent, as a share of that of {test.baseline}"
        blocks = [
            TableBlock(test.means, formats={"share": share, "coverage": lambda x: w.percent(x, 1)}),
            TableBlock(pl.DataFrame(shares), title, formats=dict.fromkeys(methods, share)),
        ]
        return Summary("Which method best predicts these statistics", answer, blocks, test.notes)
