"""The summary of a comparison: which model fits best."""

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.results.comparison import Comparison


class ComparisonView(View[Comparison]):
    attributes = "best tied folds forward n table"

    def summary(self) -> Summary:
        found = self.result
        table, rows = found.scores, w.counted(found.n, "row")
        formats = dict.fromkeys(["loglik", "aic", "bic", "score", "score_se", "gap", "gap_se"], w.fixed(2))
        if not found.folds:
            tie = f", but only by 2 or less against {listed(found.tied)}" if found.tied else ""
            answer = [f"On {rows}, {found.best} has the lowest AIC{tie}."]
            blocks: list[Block] = [
                TableBlock(table.drop("score", "score_se", "gap", "gap_se", strict=False), formats=formats)
            ]
        else:
            tie = f", but its lead over {listed(found.tied)} could be chance" if found.tied else ""
            order = ", each predicted from those before it" if found.forward else ""
            answer = [f"On held-out rows, {found.best} predicts best{tie}.", f"{rows} in {found.folds} folds{order}."]
            key = "score is the held-out log-likelihood, so higher is better. gap is to the best, and gap_se its error."
            blocks = [TableBlock(table, formats=formats), key]
        return Summary("Which model fits best", answer, blocks, found.notes)
