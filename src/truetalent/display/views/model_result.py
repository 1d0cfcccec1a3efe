"""What is said alike of a fit and of a posterior."""

from typing import Any, TypeVar

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Code, TableBlock
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.language.smooth_calls import as_factor
from truetalent.results.model_result import ModelResult

M = TypeVar("M", bound=ModelResult)
EFFECT = ["mean", "sd", "low", "high"]


def estimates(frame: pl.DataFrame, error: str, *values: str, **more: Any) -> TableBlock:
    """A table whose rows are on different scales, so that each takes its digits from its own error."""
    errors = frame[error].fill_null(0).to_list()
    if {"doubt", "low", "high"} <= set(frame.columns):  # one with no error takes them from its interval
        low, high = (pl.when(pl.col(end).is_finite()).then(end).otherwise(values[0]) for end in ("low", "high"))
        width = pl.when(pl.col("doubt").is_not_null()).then(high - low) / 4
        errors = frame.select(pl.coalesce(error, width, 0)).to_series().to_list()
    written = {
        name: [None if x is None else w.measured(x, se) for x, se in zip(frame[name], errors, strict=True)]
        for name in values
    }
    unrounded = {name: frame[name] for name in values}
    frame = frame.with_columns(pl.Series(name, cells, pl.String) for name, cells in written.items())
    formats = dict.fromkeys(values, str) | {error: w.figure} | more
    return TableBlock(frame, formats=formats, attribute="table" if len(frame) > 60 else "", unrounded=unrounded)


class ModelResultView(View[M]):
    def call(self) -> dict[str, Any]:
        return {"model": self.result.written} | self.result.call

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"effects": self._effects()}

    def _effects(self) -> dict[str, pl.DataFrame]:
        return {name: self.result.effects(name) for name in self.result.groups}

    def _size(self) -> str:
        levels = [f"{name} ({w.counted(count, 'level')})" for name, count in self.result.groups.items()]
        parts = [f"effects {listed(levels)}"] if levels else []
        parts += [w.counted(len(self.result.smooths), "smooth")] if self.result.smooths else []
        return w.counted(self.result.n, "row") + (f", with {listed(parts)}" if parts else "")

    def _model(self) -> list[Block]:
        names = {name: column for name, column in self.result.columns.items() if name != as_factor(column)}
        read = [name if name == column else f"{name} (as {column})" for name, column in names.items()]
        return [Code("Model", self.result.model), f"Read as columns: {listed(read, most=40)}."]

    def _effect_tables(self) -> list[Block]:
        tables: list[Block] = []
        for name, table in self._effects().items():
            if len(table) > 1 and np.ptp(table["mean"].to_numpy()) < 1e-6 * table["sd"].to_numpy().min():
                tables.append(f"The levels of {name} are all estimated alike.")
                continue
            keys = table.columns[: -len(EFFECT)]
            formats = dict.fromkeys(EFFECT, w.scale(table["mean"], table["sd"], digits=2))
            best = table.sort("mean", descending=True, maintain_order=True)
            tables.append(TableBlock(best, name, keys, formats, f"effects({name!r})", brief=True))
        return tables
