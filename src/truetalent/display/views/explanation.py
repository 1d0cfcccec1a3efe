"""One entity's estimate, step by step, for the command's --explain."""

from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.errors import Error
from truetalent.results.regressed_lines import RegressedLines
from truetalent.results.tracking import Tracks


class ExplanationView(View[Any]):
    def __init__(self, result: Any, key: Any, call: dict[str, Any]) -> None:
        if not isinstance(result, Tracks | RegressedLines):
            raise Error(
                f"A {type(result).__name__} has no steps. Those of `project` do, and of `regress` with `stats`."
            )
        super().__init__(result)
        self.steps: pl.DataFrame = self.result.explain(key)
        self.title, self.asked = self.result.names.titles(self.result.row_of(key), self.result.entity)[0], call

    def table(self) -> pl.DataFrame:
        return self.steps

    def facts(self) -> dict[str, Any]:
        return {"name": self.title, "notes": self.result.notes, "table": self.steps}

    def call(self) -> dict[str, Any]:
        return self.asked

    def summary(self) -> Summary:
        formats = {column.name: w.scale(column) for column in self.steps[:, 1:]}
        if self.steps.columns == ["step", "talent", "change"]:
            formats["change"] = formats["talent"]
        answer = f"{self.title}: from the raw record to talent."
        if isinstance(self.result, Tracks):
            answer = f"{self.title}, as of {w.label(self.result.at)}: from the raw record to the projection."
        return Summary(f"{self.title}, step by step", [answer], [TableBlock(self.steps, formats=formats)])
