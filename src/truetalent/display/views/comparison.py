"""The summary of a comparison: which model fits best."""

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.results.comparison import Comparison


class ComparisonView(View[Comparison]):
    attributes = "best tied rejected folds forward n table"

    def summary(self) -> Summary:
        result = self.result
        table, rows = result.scores, w.counted(result.n, "row")
        formats = dict.fromkeys(["loglik", "aic", "bic", "score", "score_se", "gap", "gap_se"], w.fixed(2))
        formats["p"] = w.p_value
        if "p" in table and table["p"].is_null().all():
            table = table.drop("p", "against")
        if not result.folds:
            tie = f", but only by 2 or less against {listed(result.tied)}" if result.tied else ""
            answer = [f"On {rows}, {result.best} has the lowest AIC{tie}."]
            blocks: list[Block] = [
                TableBlock(table.drop("score", "score_se", "gap", "gap_se", strict=False), formats=formats)
            ]
        else:
            tie = f", but its lead over {listed(result.tied)} could be chance" if result.tied else ""
            order = ", each predicted from those before it" if result.forward else ""
            held = f"{rows} in {result.folds} folds{order}."
            if result.of_posteriors:
                held = f"{rows}, each left out in turn by Pareto-smoothed importance sampling."
                formats["parameters"] = w.fixed(1)
            answer = [f"On held-out rows, {result.best} predicts best{tie}.", held]
            key = "score is the held-out log-likelihood, so higher is better. gap is to the best, and gap_se its error."
            blocks = [TableBlock(table, formats=formats), key]
        for name, p in result.rejected.items():
            answer.append(f"The likelihood-ratio test rejects {name} in its favour ({w.p_is(p)}).")
        if "p" in table:
            blocks.append(
                "p is the likelihood-ratio test against the next smaller nested model, by maximum likelihood."
            )
        return Summary("Which model fits best", answer, blocks, result.notes)
