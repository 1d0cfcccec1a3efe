"""Ranks and flags, as the command shows them."""

from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import AskedView
from truetalent.results.ranking import FDR, Field


class RankingView(AskedView[Any]):
    """`frame` has the field's keys, and the columns of ranks, of flags or of both."""

    def __init__(self, result: Any, field: Field, frame: pl.DataFrame, call: dict[str, Any]) -> None:
        super().__init__(result, frame, result.notes, call)
        self.field, self.keys = field, frame.columns[: field.keys.width]
        self.number = w.scale(field.estimates, field.estimates.std(keepdims=True))

    def summary(self) -> Summary:
        added = self.frame.columns[len(self.keys) :]
        answer = [*(self._ranks() if "rank" in added else ()), *(self._flags() if "verdict" in added else ())]
        formats = dict.fromkeys(["chance_best", "chance_above"], w.percent) | {"estimate": self.number}
        table = TableBlock(self.frame, "", self.keys, {k: v for k, v in formats.items() if k in added}, "table")
        return Summary("Ranks" if "rank" in added else "Real differences", answer, [table], self.result.notes)

    def _ranks(self) -> list[str]:
        field, frame = self.field, self.frame
        within = ", within each population" if len(field.sizes) > 1 else ""
        order = f"{'lowest' if field.lower_is_better else 'highest'} first{within}"
        span = int((frame["rank_high"] - frame["rank_low"] + 1).median())  # type: ignore[arg-type]
        lines = [
            f"{len(frame):,} ranked by {w.printable(field.measure)}, {order}.",
            f"A typical rank's {w.width(self.result.level)} interval spans {w.counted(span, 'place')}.",
        ]
        if within:
            return lines
        first = w.names(frame.head(1), self.keys)[0]
        return [
            *lines,
            f"The chance that the first, {first}, is truly the best is {w.percent(frame['chance_best'][0])}.",
        ]

    def _flags(self) -> list[str]:
        field, threshold = self.field, self.asked.get("threshold")
        mark = "their population's centre" if len(field.sizes) > 1 else f"the centre of {self.number(field.centre[0])}"
        mark = mark if threshold is None else w.figure(threshold, 6)
        above, below = (int((self.frame["verdict"] == side).sum()) for side in ("above", "below"))
        return [
            f"Of {len(self.frame):,}, {above:,} are clearly above {mark}, and {below:,} clearly below.",
            f"At most {w.width(self.asked.get('fdr', FDR))} of those verdicts are expected to be wrong.",
        ]
