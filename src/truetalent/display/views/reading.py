"""A model's means, contrasts, slopes or relativities, as the command shows them."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import AskedView
from truetalent.results.model_result import ModelResult

_HELD = "with other factors balanced and numbers at their means"
_ANSWERS = {
    "means": f"Marginal means, {_HELD}.",
    "contrast": "Contrasts.",
    "slopes": "Average slopes of the mean, over the fitted rows.",
    "relativities": f"Each level's mean as a multiple of the base, {_HELD}.",
}


class ReadingView(AskedView[ModelResult]):
    def __init__(
        self, result: ModelResult, kind: str, frame: pl.DataFrame, notes: Sequence[str], call: dict[str, Any]
    ) -> None:
        super().__init__(result, frame, [*result.notes, *notes], call)
        self.kind = kind

    def summary(self) -> Summary:
        frame = self.frame
        *keys, centre = frame.columns[: frame.columns.index("se")]
        if frame.select(pl.col("^df$").is_finite().any()).to_numpy().sum() == 0:
            frame = frame.drop("df", strict=False)
        formats: dict[str, w.Format] = dict.fromkeys(["credibility", "chance_above"], w.percent)
        formats |= dict.fromkeys(["p", "p_holm"], w.p_value) | dict.fromkeys(["df", "statistic"], w.figure)
        is_one_scale = self.kind in ("means", "relativities")
        number = w.scale(frame[centre], frame["high"] - frame["low"]) if is_one_scale else lambda x: w.figure(x, 4)
        formats |= dict.fromkeys([centre, "se", "low", "high"], number)
        scale = " They are on the scale of the link." if self.asked.get("scale") == "link" else ""
        answer = [f"{_ANSWERS[self.kind]}{scale}", f"Intervals are {w.width(self.result.level)}."]
        return Summary(self.kind.capitalize(), answer, [TableBlock(frame, "", keys, formats, "table")], self.notes)
