"""The demonstration's projection sheet, and the command that makes the projections behind it."""

from typing import Any

import polars as pl

from truetalent.api.demo_sheet import SCORING, fantasy_sheet, project_hitters
from truetalent.data import CREDIT
from truetalent.display import wording as w
from truetalent.display.document import Block, Code, Summary, TableBlock
from truetalent.display.repeat import repeating
from truetalent.display.shells import LOCAL_SHELL
from truetalent.display.views.base import View
from truetalent.display.views.demo import COPY
from truetalent.results.lines import ProjectedLines

_RATES = ("AVG", "OBP", "SLG")


class DemoSheetView(View[ProjectedLines]):
    def __init__(self) -> None:
        super().__init__(project_hitters())
        self.sheet = fantasy_sheet(self.result)

    def table(self) -> pl.DataFrame:
        return self.sheet

    def facts(self) -> dict[str, Any]:
        return {"season": self.result.at, "scoring": SCORING, "credit": CREDIT, "table": self.sheet}

    def command(self, shell: str = LOCAL_SHELL) -> str:
        return f"truetalent demo --out {COPY}\n{repeating(self.result.call | {'data': COPY}, shell)}"

    def summary(self) -> Summary:
        season, shown = self.result.at, self.sheet.columns[: self.sheet.columns.index(_RATES[-1]) + 1]
        answer = [
            f"{w.counted(len(self.sheet), 'major-league hitter')}, projected for {season} from box scores alone.",
            f"Ranked by fantasy points: {SCORING}.",
            "Totals count the chance of injury or of losing a place. Each hitter is taken to stay with his last team, "
            f"and nobody is here who did not play in {season - 1}.",
            f"From the {CREDIT}.",
        ]
        formats = dict.fromkeys(_RATES, w.fixed(3, bare=True))
        blocks: list[Block] = [
            TableBlock(self.sheet[shown], "", ["rank", "age"], formats, "table"),
            "The whole sheet has more: write it with truetalent demo --fantasy --out sheet.xlsx",
            Code("The projections behind it", self.command()),
        ]
        return Summary(f"Hitters for {season}", answer, blocks)
