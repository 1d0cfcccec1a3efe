"""What a saved result says of new rows."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.repeat import repeating
from truetalent.display.views.base import View
from truetalent.predict.predictive import Odds
from truetalent.results.base import Result
from truetalent.results.entity_predictions import PredictsEntities

_RATES = ("observed", "prior", "talent", "rate")
_COUNTS = ("successes", "trials", "count", "exposure", "weight")
_OUTCOMES = ("mean", "low", "high")


class PredictionView(View[Result]):
    def __init__(self, result: Result, frame: pl.DataFrame, notes: Sequence[str], call: dict[str, Any]) -> None:
        super().__init__(result)
        self.frame, self.notes, self.call = frame, notes, call

    def table(self) -> pl.DataFrame:
        return self.frame

    def facts(self) -> dict[str, Any]:
        return {"notes": self.notes, "table": self.frame}

    def command(self) -> str:
        return repeating(self.call)

    def summary(self) -> Summary:
        frame, rows = self.frame, w.counted(len(self.frame), "row")
        keys = [name for name in frame.columns if not frame[name].dtype.is_float() and name not in _COUNTS]
        formats: dict[str, w.Format] = {}
        if draws := self.call.get("draws"):
            answer = f"Simulated outcomes: {w.counted(draws, 'draw')} of {w.counted(len(frame) // draws, 'row')}."
        elif "line" in self.call:
            answer = f"The odds for {rows}, against a line of {self.call['line']}."
            formats = dict.fromkeys(Odds._fields, lambda chance: w.percent(chance, 1))
        else:
            answer = f"Predictions for {rows}."
            bare = isinstance(self.result, PredictsEntities) and self.result.family.bounded
            centre = "mean" if "mean" in frame.columns else "talent"
            ends = w.scale(frame[centre], frame["high"] - frame["low"], bare=bare and centre == "talent")
            formats = dict.fromkeys(_OUTCOMES, ends) | {"reliability": w.SHARE}
            if "talent" in frame.columns:
                formats |= dict.fromkeys(_RATES, ends if centre == "talent" else w.scale(frame["talent"], bare=bare))
        return Summary("Predictions", [answer], [TableBlock(frame, "", keys, formats, "table")], self.notes)
