"""One entity's estimate, step by step, for the command's --explain."""

from typing import Any

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import AskedView, in_polars
from truetalent.errors import Error
from truetalent.results.tracking import Tracks


class ExplanationView(AskedView[Any]):
    def __init__(self, result: Any, key: Any, call: dict[str, Any]) -> None:
        if not hasattr(type(result), "explain"):
            raise Error(
                f"A {type(result).__name__} has no steps. Those of `project` do, and of `regress` with `stats`."
            )
        super().__init__(result, in_polars(result).explain(key), result.notes, call)
        self.title = result.names.titles(result.row_of(key), result.entity)[0]

    def facts(self) -> dict[str, Any]:
        return {"name": self.title} | super().facts()

    def summary(self) -> Summary:
        formats = {column.name: w.scale(column) for column in self.frame[:, 1:]}
        if self.frame.columns == ["step", "talent", "change"]:
            formats["change"] = formats["talent"]
        answer = f"{self.title}: from the raw record to talent."
        if isinstance(self.result, Tracks):
            answer = f"{self.title}, as of {w.label(self.result.at)}: from the raw record to the projection."
        return Summary(f"{self.title}, step by step", [answer], [TableBlock(self.frame, formats=formats)])
