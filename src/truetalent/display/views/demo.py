"""The demonstration, and the commands that repeat it."""

from dataclasses import replace
from typing import Any

import polars as pl

from truetalent.api.demo import demo
from truetalent.display import wording as w
from truetalent.display.document import Block, Code, Summary, TableBlock
from truetalent.display.repeat import repeating
from truetalent.display.shells import LOCAL_SHELL
from truetalent.display.views.base import View
from truetalent.display.views.regression import RegressionView, estimates_table
from truetalent.results.regression import Regression

COPY = "batting.csv"


class DemoView(View[Regression]):
    def __init__(self) -> None:
        self.demo = demo()
        super().__init__(self.demo.regression)

    def table(self) -> pl.DataFrame:
        return pl.read_csv(self.demo.path)

    def command(self, shell: str = LOCAL_SHELL) -> str:
        calls = [result.call | {"data": COPY} for result in (self.demo.regression, self.demo.backtest)]
        return "\n".join([f"truetalent demo --out {COPY}", *(repeating(call, shell) for call in calls)])

    def facts(self) -> dict[str, Any]:
        facts = {name: getattr(self.demo, name) for name in ("season", "checks", "credit")}
        return facts | {"commands": self.command().splitlines()} | RegressionView(self.result).facts()

    def summary(self) -> Summary:
        season, checks = self.demo.season, self.demo.checks
        formats = dict.fromkeys(["raw", "regressed", "projected"], w.fixed(4, bare=True)) | {"cut": w.percent}
        blocks: list[Block] = [
            replace(estimates_table(self.result.estimates, self.result), brief=True),
            TableBlock(checks, f"How far each kind of estimate missed the {season + 1} season (RMSE)", formats=formats),
            f"Regressing cut the error in {checks['statistic'][0]} by {w.percent(checks['cut'][0])}. "
            "A projection uses earlier seasons and age as well.",
            Code("To repeat this, and then try a file of your own", self.command()),
            Code("For next season's projected lines, as a fantasy sheet", "truetalent demo --fantasy"),
            self.demo.credit,
        ]
        answer = [f"Major-league batting averages in {season}.", *RegressionView(self.result).summary().answer]
        return Summary("A demonstration", answer, blocks)
