"""Open whatever the caller gave as `data`, as a table in memory or as a lazy frame."""

import os
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import polars as pl

from truetalent.arrays import Ints
from truetalent.errors import DataError, Error, unknown
from truetalent.io.input_columns import with_inputs
from truetalent.io.readers.frames import as_kind, open_frame
from truetalent.io.table import EngineError, Lazy, Table, is_pattern


class Source:
    """A table's names, and its rows either in memory or still with an engine."""

    def __init__(
        self, content: Table | Lazy, frame_kind: str = "polars", path: str | None = None, index: Any = None
    ) -> None:
        """`index` is that of a pandas frame."""
        self.content, self.frame_kind, self.path, self._index = content, frame_kind, path, index
        self.lazy = content if isinstance(content, Lazy) else None
        self.names, self.find, self.notes = content.header.names, content.header.find, content.notes

    @cached_property
    def table(self) -> Table:
        """Every row, in memory."""
        if isinstance(self.content, Table):
            return self.content
        table = self.content.load()
        table.literal = self.content.literal
        return table

    def column(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise DataError(self.no_column(name))
        return column

    def no_column(self, name: str) -> str:
        return f"{unknown('column', name, self.names)} {self.content.header.others}".strip()

    def index_of(self, rows: Ints) -> Any:
        """pandas' labels of the rows that have these numbers; None for any other kind of table."""
        return None if self._index is None else self._index[rows - 1]

    def answer(self, frame: pl.DataFrame, rows: Ints | None) -> Any:
        """A table as the caller's kind of frame. `rows` are the numbers of the rows that it answers, one for one."""
        return as_kind(frame, self.frame_kind, None if rows is None else self.index_of(rows))

    def answer_with_inputs(self, frame: pl.DataFrame, rows: Ints) -> Any:
        """The same, after all of those rows' own columns."""
        return self.answer(with_inputs(self.table, self.names, rows, frame), rows)

    def is_text(self, name: str) -> bool:
        name = self.column(name)
        return self.sample([name]).is_text(name)

    def sample(self, names: list[str]) -> Table:
        """Enough rows of these columns to tell what they hold."""
        if self.lazy and not any(map(is_pattern, names)):
            with suppress(EngineError):
                return self.lazy.sample(names)
        return self.table


@cache
def _first_process() -> int:
    """The process in which a table was first opened. A fork inherits the answer."""
    return os.getpid()


def open_source(
    data: Any, sheet: str | int | None = None, encoding: str | None = None, literal: bool = False
) -> Source:
    """`literal` leaves overs and seasons such as 20232024 as written, for a result that was fitted to them so."""
    if isinstance(data, Source):
        return data
    if _first_process() != os.getpid():
        raise Error(
            "This process is a fork of one that has read a table, and Polars would wait here for ever for threads "
            'that were not copied. Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )
    if isinstance(data, str | os.PathLike):
        from truetalent.io.readers.files import open_path

        content = open_path(path := os.fsdecode(data), sheet, encoding)
        content.literal = literal
        return Source(content, path=path)
    for option, value in (("sheet", sheet), ("encoding", encoding)):
        if value is not None:
            raise DataError(f"{option} says how to read a file, but data is not one. Leave {option} out.")
    content, frame_kind = open_frame(data)
    content.literal = literal
    if not content.header.names:
        raise DataError("The table has no columns. Check that it was loaded.")
    return Source(content, frame_kind, index=data.index if frame_kind == "pandas" else None)
