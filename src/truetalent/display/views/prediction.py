"""What a saved result says of new rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Ints
from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.io.cells.labels import label_text
from truetalent.io.readers.source import Source
from truetalent.results.base import Result
from truetalent.results.entity_predictions import PredictsEntities

_RATES = ("observed", "prior", "talent", "rate")
_COUNTS = ("successes", "trials", "count", "exposure", "weight")
_OUTCOMES = ("mean", "low", "high")
_CHANCES = ("over", "under", "push")


class InputColumns(NamedTuple):
    """The user's own columns, to go before the answers."""

    source: Source
    names: Sequence[str]
    rows: Ints  # the number of the row behind each answer
    printed: Sequence[str]  # the few that a terminal has room for

    def before(self, answers: pl.DataFrame, names: Sequence[str], as_written: bool = False) -> pl.DataFrame:
        """A column that has an answer's name stands for it if they agree, and otherwise gets _input after its own."""
        table, columns = self.source.table, {}
        places = np.searchsorted(table.rows, self.rows)
        for name in names:
            written = table.as_given(name)
            typed = (table.labels(name) if table.untyped else written).gather(places)
            if name in answers and _agree(typed, answers[name]):
                answers = answers.drop(name)
            elif name in answers:
                while name in answers or name in table.names or name in columns:
                    name += "_input"
            columns[name] = written.gather(places) if as_written else typed
        return pl.DataFrame(columns | answers.to_dict())


def _agree(own: pl.Series, answer: pl.Series) -> bool:
    comparable = not own.dtype.is_nested() and own.dtype not in (pl.Binary, pl.Duration)
    return comparable and label_text(own).equals(label_text(answer))


class PredictionView(View[Result]):
    def __init__(
        self,
        result: Result,
        frame: pl.DataFrame,
        notes: Sequence[str],
        asked: dict[str, Any],
        inputs: InputColumns | None = None,
    ) -> None:
        super().__init__(result)
        self.frame, self.notes, self.asked, self.inputs = frame, notes, asked, inputs

    def table(self) -> pl.DataFrame:
        return self.inputs.before(self.frame, self.inputs.names) if self.inputs else self.frame

    def table_as_text(self) -> pl.DataFrame:
        return self.inputs.before(self.frame, self.inputs.names, as_written=True) if self.inputs else self.frame

    def facts(self) -> dict[str, Any]:
        return {"notes": self.notes, "table": self.table()}

    def call(self) -> dict[str, Any]:
        return self.asked

    def summary(self) -> Summary:
        frame = self.inputs.before(self.frame, self.inputs.printed) if self.inputs else self.frame
        rows = w.counted(len(frame), "row")
        keys = [name for name in frame.columns if not frame[name].dtype.is_float() and name not in _COUNTS]
        formats: dict[str, w.Format] = {}
        if draws := self.asked.get("draws"):
            answer = f"Simulated outcomes: {w.counted(draws, 'draw')} of {w.counted(len(frame) // draws, 'row')}."
        elif "line" in self.asked:
            answer = f"The odds for {rows}, against a line of {self.asked['line']}."
            formats = dict.fromkeys(_CHANCES, lambda chance: w.percent(chance, 1))
        else:
            answer = f"Predictions for {rows}."
            bare = isinstance(self.result, PredictsEntities) and self.result.family.bounded
            centre = "mean" if "mean" in frame.columns else "talent"
            ends = w.scale(frame[centre], frame["high"] - frame["low"], bare=bare and centre == "talent")
            formats = dict.fromkeys(_OUTCOMES, ends) | {"reliability": w.SHARE}
            if "talent" in frame.columns:
                formats |= dict.fromkeys(_RATES, ends if centre == "talent" else w.scale(frame["talent"], bare=bare))
        return Summary("Predictions", [answer], [TableBlock(frame, "", keys, formats, "table")], self.notes)
