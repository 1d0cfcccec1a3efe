"""What a saved result says of new rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from truetalent.arrays import Ints
from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.stat_lines import line_block
from truetalent.display.views.base import AskedView
from truetalent.errors import listed
from truetalent.io.input_columns import with_inputs
from truetalent.io.readers.source import Source
from truetalent.results.base import Result
from truetalent.results.entity_predictions import PredictsEntities
from truetalent.results.line_predictions import PredictsLines
from truetalent.results.pricing import lines_of

_RATES = ("observed", "prior", "talent", "rate")
_COUNTS = ("successes", "trials", "count", "exposure", "weight")
_OUTCOMES = ("mean", "low", "high")
_CHANCES = ("over", "under", "push", "home_win", "draw", "away_win")


class InputColumns(NamedTuple):
    """The user's own columns, to go before the answers."""

    source: Source
    names: Sequence[str]
    rows: Ints  # the number of the row behind each answer
    printed: Sequence[str]  # the few that a terminal has room for

    def before(self, answers: pl.DataFrame, names: Sequence[str], as_written: bool = False) -> pl.DataFrame:
        return with_inputs(self.source.table, names, self.rows, answers, as_written)


class PredictionView(AskedView[Result]):
    def __init__(
        self,
        result: Result,
        frame: pl.DataFrame,
        notes: Sequence[str],
        asked: dict[str, Any],
        inputs: InputColumns | None = None,
    ) -> None:
        super().__init__(result, frame, notes, asked)
        self.inputs = inputs

    def table(self) -> pl.DataFrame:
        return self.inputs.before(self.frame, self.inputs.names) if self.inputs else self.frame

    def table_as_text(self) -> pl.DataFrame:
        return self.inputs.before(self.frame, self.inputs.names, as_written=True) if self.inputs else self.frame

    def summary(self) -> Summary:
        frame = self.inputs.before(self.frame, self.inputs.printed) if self.inputs else self.frame
        rows = w.counted(len(frame), "row")
        keys = [name for name in frame.columns if not frame[name].dtype.is_float() and name not in _COUNTS]
        formats: dict[str, w.Format] = {}
        if draws := self.asked.get("draws"):
            answer = f"Simulated outcomes: {w.counted(draws, 'draw')} of {w.counted(len(frame) // draws, 'row')}."
        elif self.asked["verb"] == "price":
            return self._card(frame)
        elif "line" in self.asked:
            answer = f"The odds for {rows}, against a line of {listed(lines_of(self.asked['line']), 'or')}."
            formats = dict.fromkeys(_CHANCES, _chance)
        elif "home_win" in self.frame:
            answer, formats = f"Predictions for {rows}.", dict.fromkeys(_CHANCES, _chance)
        elif isinstance(self.result, PredictsLines) and not {"quantity", "outcome"} & self.asked.keys():
            blocks: list[Block] = [line_block(self.result, frame, keys, "table"), "--out writes every column."]
            return Summary("Predictions", [f"Predictions for {rows}."], blocks, self.notes)
        else:
            answer = f"Predictions for {rows}."
            bare = isinstance(self.result, PredictsEntities) and self.result.family.bounded
            centre = "mean" if "mean" in frame.columns else "talent"
            ends = w.scale(frame[centre], frame["high"] - frame["low"], bare=bare and centre == "talent")
            formats = dict.fromkeys(_OUTCOMES, ends) | {"reliability": w.SHARE}
            if "talent" in frame.columns:
                formats |= dict.fromkeys(_RATES, ends if centre == "talent" else w.scale(frame["talent"], bare=bare))
        return Summary("Predictions", [answer], [TableBlock(frame, "", keys, formats, "table")], self.notes)

    def _card(self, frame: pl.DataFrame) -> Summary:
        """The bets first, largest stake at the top."""
        bets, markets = frame.filter(pl.col("stake") > 0), w.counted(len(frame), "market")
        if frame["edge"].is_null().all():
            answer = [f"Fair prices for {markets}."]
            frame = frame.drop(column.name for column in self.frame if column.is_null().all())
        elif len(bets):
            total = w.percent(bets["stake"].to_numpy().sum(), 1)
            answer = [
                f"{w.counted(len(bets), 'bet')} among {markets}, for {total} of the bankroll in all.",
                "An edge is only as good as the model: backtest it against closing prices first.",
            ]
            frame = frame.sort("stake", descending=True, nulls_last=True, maintain_order=True)
        else:
            answer = [f"No bet among {markets}."]
        if "home_win" in self.frame:  # a terminal has no room for three more
            frame = frame.drop([name for name in self.frame.columns if name.startswith("market_")], strict=False)
        ours = [name for name in self.frame.columns if self.frame[name].dtype.is_float()]
        formats: dict[str, w.Format] = {name: _chance for name in ours if name != "line"}
        formats |= {name: w.price for name in self.frame.columns if name.startswith("fair_")}
        formats["edge"] = "{:+.1%}".format
        keys = [name for name in frame.columns if not frame[name].dtype.is_numeric()]
        return Summary("Prices", answer, [TableBlock(frame, "", keys, formats, "table")], self.notes)


def _chance(chance: float) -> str:
    return w.percent(chance, 1)
