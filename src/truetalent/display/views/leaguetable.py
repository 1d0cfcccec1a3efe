"""The summary of a regression with `adjust`: what was allowed for, and each entity beside what was expected of it."""

from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views.regression import RegressionView
from truetalent.errors import listed
from truetalent.results.leaguetable import LeagueTable
from truetalent.shrinkage.case_mix import CASE_MIX


class LeagueTableView(RegressionView):
    formulas = "leaguetable"
    result: LeagueTable

    def other_tables(self) -> dict[str, pl.DataFrame]:
        return {"Conditions": self.result.conditions} | super().other_tables()

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"conditions": self.result.conditions}

    def summary(self) -> Summary:
        fitted, summary = self.result, super().summary()
        whose = "its population's" if len(fitted.summary) > 1 else "the whole table's"
        adjusted = [
            f"Adjusted for {listed(condition.text for condition in fitted.case_mix.conditions)}.",
            f"Talent is what each would do on {whose} rows. Expected is an average one on its own rows.",
            "Unlike `toward`, which only moves the prior, this takes the conditions out of each record.",
        ]
        title = f"The conditions, from differences within entities, on the {self._scale} scale"
        formats = dict.fromkeys(["coefficient", "se"], w.figure) | {"effect": self.rate}
        conditions = TableBlock(fitted.conditions, title, [*fitted.by, "term", "level"], formats, "conditions", True)
        blocks: list[Block] = [*summary.blocks[:-1], conditions, summary.blocks[-1]]
        return Summary(summary.title, [summary.answer[0], *adjusted, *summary.answer[1:]], blocks, summary.notes)

    @property
    def _scale(self) -> str:
        return self.result.case_mix.adjustments[0].family.link_scale

    def _centre(self) -> str:
        if CASE_MIX not in self.result.toward.texts:
            return super()._centre()
        return f"{super()._centre()} Harder cases may go to better entities, or to worse."
