"""A summary, written once for the terminal, the notebook, the report and the workbook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

import polars as pl

from truetalent.display.wording import Format, column_format, label

SHOWN_ROWS = 20


class Column(NamedTuple):
    name: str
    cells: list[str]
    numeric: bool


class Excerpt(NamedTuple):
    columns: list[Column]
    gap: int  # where rows are left out
    hidden: int  # and how many


@dataclass(frozen=True)
class TableBlock:
    frame: pl.DataFrame
    title: str = ""
    keys: Sequence[str] = ()  # columns that name a row, even where they are numbers
    formats: Mapping[str, Format] = field(default_factory=dict)  # of columns that are read as numbers
    attribute: str = ""  # of the result, that holds every row; a table without one is never cut
    brief: bool = False  # whether it is a side matter, which is printed in half the rows
    unrounded: Mapping[str, pl.Series] = field(default_factory=dict)  # of columns that the frame holds as text

    def answer_first(self) -> "TableBlock":
        """With talent beside the names, so that a narrow screen shows it."""
        columns, answer = self.frame.columns, ["talent", "low", "high"]
        if not set(answer) <= set(columns):
            return self
        order = dict.fromkeys([*takewhile(self.keys.__contains__, columns), *answer, *columns])
        return replace(self, frame=self.frame[list(order)])

    def printed(self, most: int) -> Excerpt:
        return self.excerpt((most + 1) // 2 if self.brief and len(self.frame) > most else most)

    def excerpt(self, most: int) -> Excerpt:
        """As text: every row, or the top and the bottom."""
        hidden = len(self.frame) - most
        if hidden <= 1 or not self.attribute:
            return Excerpt([self._column(whole, whole) for whole in self.frame], 0, 0)
        gap = (most + 1) // 2
        shown = pl.concat([self.frame.head(gap), self.frame.tail(most - gap)])
        return Excerpt([self._column(whole, shown[whole.name]) for whole in self.frame], gap, hidden)

    def sortable(self, excerpt: Excerpt) -> list[dict[str, Any]]:
        """Each column's cells and, for numbers and dates, their ranks before rounding."""
        columns = []
        for whole, column in zip(self.frame, excerpt.columns, strict=True):
            values, ranks = self.unrounded.get(whole.name, whole), None
            if values.dtype.is_numeric() or values.dtype.is_temporal():
                ranks = values.rank("dense").fill_null(0).to_list()
                del ranks[excerpt.gap : excerpt.gap + excerpt.hidden]
            columns.append({"cells": column.cells, "ranks": ranks})
        return columns

    def _column(self, whole: pl.Series, shown: pl.Series) -> Column:
        numeric = whole.name in self.formats or (whole.dtype.is_numeric() and whole.name not in self.keys)
        written = (self.formats.get(whole.name) or column_format(whole)) if numeric else label
        cells = ["" if value is None or value != value else written(value) for value in shown.to_list()]
        return Column(label(whole.name), cells, numeric)


class Code(NamedTuple):
    """Text whose lines are kept as they are: a model, a command."""

    title: str
    text: str


class Picture(NamedTuple):
    """A plot for a page, as SVG at two widths. One that could not be drawn has only a caption, which says why."""

    caption: str
    alt: str = ""
    wide: bytes = b""
    narrow: bytes = b""


Block = str | TableBlock | Code


@dataclass(frozen=True)
class Summary:
    title: str  # heads a report; the terminal goes straight to the answer
    answer: Sequence[str]  # sentences, each on its own line
    blocks: Sequence[Block] = ()
    notes: Sequence[str] = ()
