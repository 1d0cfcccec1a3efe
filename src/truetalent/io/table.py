"""A table whose rows are in memory, and one that an engine still holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from truetalent.arrays import Ints
from truetalent.errors import DataError, Error
from truetalent.io.cells.labels import read_labels, tidy_text
from truetalent.io.cells.notations import coded
from truetalent.io.cells.numbers import (
    ParsedColumn,
    decimal_mark,
    distinct_cells,
    is_text_column,
    marks_thousands,
    read_cells,
    trimmed,
    without_nulls,
)
from truetalent.io.engines import to_polars
from truetalent.io.header import Header
from truetalent.memo import memoised

ROW = "\0row"  # the user's row number, beside their own columns
_SAMPLE = 1000  # rows that are enough to tell what a column holds
_MARK_ROWS = 200  # of every column, which show the decimal mark
_BATCH = 2_000_000  # rows that are held before they are added up
_FARTHEST_DAY = 4_000_000  # from 1970, which either way is outside the years 1 to 9999
_TICKS_A_DAY = {"day": 1, "ms": 86_400_000, "us": 86_400_000_000}
_WORDY = 0.2  # of a column's distinct cells, the share of words past which they are not slips among numbers
_SUBTOTAL = r"(?i)\b((sub)?tota(ls?|al|le)|sum(me)?|(ins)?gesamt|(gesamt)?ergebnis)\b"  # 2019 Total, or Summe 2019


@dataclass(eq=False)
class Table:
    """Columns are fetched and read only when asked for, so that an unused one costs nothing and harms nothing."""

    header: Header
    get: Callable[[str], pl.Series]
    rows: Ints  # the number by which the user would find each row
    untyped: bool = False  # whether the cells came as text, whatever they hold
    separator: str = ""
    notes: list[str] = field(default_factory=list)
    literal: bool = False  # whether overs and seasons such as 20232024 are the numbers that they look like

    def __post_init__(self) -> None:
        self.as_given = memoised(lambda name: self.get(name).alias(f"{name} " if is_pattern(name) else name))
        self.column = memoised(lambda name: _by_the_clock(_within_calendar(self.as_given(name))))
        self.numbers: Callable[[str], ParsedColumn] = memoised(
            lambda name: read_cells(
                self.column(name), lambda: self.mark, partial(coded, beside=self.names, literal=self.literal)
            )
        )
        self.is_text: Callable[[str], bool] = memoised(self._is_text)
        self.text: Callable[[str], pl.Series] = memoised(self._text)
        self._labels = memoised(lambda name: read_labels(self.column(name), self.untyped))

    def labels(self, name: str) -> pl.Series:
        return self._labels(name).cells

    def distinct(self, name: str) -> pl.Series:
        """The different labels of a column of text; none if they are numbers or dates."""
        return self._labels(name).words

    def head(self, height: int, names: Sequence[str]) -> "Table":
        rows = self.rows[:height]
        head = replace(self, header=Header(list(names)), get=lambda name: self.as_given(name)[:height], rows=rows)
        if len(rows) == len(self.rows):
            head.column, head._labels = self.column, self._labels
        return head

    def having(self, name: str, column: pl.Series) -> "Table":
        return replace(self, get=lambda other: column if other == name else self.as_given(other))

    @classmethod
    def of(cls, frame: pl.DataFrame, untyped: bool = False, separator: str = "") -> "Table":
        rows = frame[ROW].to_numpy().astype(np.intp) if ROW in frame else np.arange(1, len(frame) + 1)
        return cls(Header([name for name in frame.columns if name != ROW]), frame.get_column, rows, untyped, separator)

    @property
    def names(self) -> list[str]:
        return self.header.names

    @cached_property
    def mark(self) -> str:
        """The decimal mark that the first rows show."""
        if not self.untyped:
            return ""
        columns = [
            column.head(_MARK_ROWS).drop_nulls() for column in map(self.column, self.names) if is_text_column(column)
        ]
        if mark := decimal_mark(cell for column in columns for cell in column):
            return mark
        pointed = (column for column in columns if column.str.contains(".", literal=True).any())
        return "," if any(map(marks_thousands, pointed)) else ";" if self.separator == ";" else ""

    def _text(self, name: str) -> pl.Series:
        """The cells as a condition compares them."""
        text = trimmed(self.column(name))
        return tidy_text(text) if self.untyped else text

    def _is_text(self, name: str) -> bool:
        """Whether a column holds words or codes, as against numbers or dates with subtotals or the odd slip."""
        column = self.column(name)
        if column.dtype != pl.String:
            return is_text_column(column)
        cells = without_nulls(column)
        cells = distinct_cells(cells.gather_every(1 + len(cells) // _SAMPLE) if len(cells) >= _SAMPLE else cells)
        if cells.str.contains("^[^0-9]{3,}$").sum() <= _WORDY * len(cells):
            unread = self.numbers(name).unread  # the whole column settles the order of dates
            cells = column
        else:
            unread = read_cells(cells, lambda: self.mark).unread
        if unread is not None:
            words, distinct = cells.filter(unread).unique(), cells.n_unique()
            totals = int(words.str.contains(_SUBTOTAL).sum()) if len(words) < distinct else 0
            if len(words) - totals > _WORDY * (distinct - totals):
                return True
        return bool(cells.str.contains("^0[0-9]+$").any())


class EngineError(DataError):
    """An engine could not run a query, which may yet be answered in memory."""


@dataclass(eq=False)
class Lazy:
    """A Polars or Narwhals lazy frame. `lib` is the module that builds its expressions, which both spell alike."""

    header: Header
    lib: Any
    scan: Callable[[Iterable[str]], Any]  # the frame, given the columns that a text file may parse as numbers
    load: Callable[[], Table]  # the whole table, read with every care
    first_row: int | None = 1  # None where rows have no order
    untyped: bool = False
    separator: str = ""
    notes: list[str] = field(default_factory=list)
    spare: str | None = None  # a column past the header's last, which fills only if a row has too many cells
    literal: bool = False  # as in a Table

    def collected(self, frame: Any) -> Table:
        return replace(Table.of(collect(frame), self.untyped, self.separator), literal=self.literal)

    def numbered(self, frame: Any) -> Any:
        return frame if self.first_row is None else frame.with_row_index(ROW, self.first_row)

    def table(self, frame: Any) -> Table:
        table = self.collected(frame)
        table.notes = self.notes
        if self.untyped and len(table.names) < len(self.header.names):
            table.mark = self.sample(self.header.names).mark
        return table

    def distinct(self, name: str) -> Table:
        return self.table(self.scan(()).select(name).unique())

    def sample(self, names: Sequence[str]) -> Table:
        if self.untyped:
            return self._head
        return self.collected(self.scan(()).select(*names).head(_SAMPLE))

    @cached_property
    def _head(self) -> Table:
        return self.collected(self.scan(()).head(_SAMPLE))


def _within_calendar(column: pl.Series) -> pl.Series:
    """Polars cannot print a date as far off as a database's 'infinity'. Any use still refuses it, brought nearer."""
    if column.dtype not in (pl.Date, pl.Datetime) or (unit := getattr(column.dtype, "time_unit", "day")) == "ns":
        return column
    ticks, far = column.to_physical(), _FARTHEST_DAY * _TICKS_A_DAY[unit]
    return column if ticks.is_between(-far, far).all() else ticks.clip(-far, far).cast(column.dtype)


def _by_the_clock(column: pl.Series) -> pl.Series:
    """Times as the clock showed them in their own zone."""
    return column.dt.replace_time_zone(None) if getattr(column.dtype, "time_zone", None) else column


def is_pattern(name: str) -> bool:
    """Whether Polars would take a column's name for a way of choosing columns."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def collect(frame: Any) -> pl.DataFrame:
    with engine_errors():
        return frame.collect(engine="streaming") if isinstance(frame, pl.LazyFrame) else to_polars(frame)


def grouped_sums(frame: Any, lib: Any, keys: Sequence[str], parts: Sequence[str]) -> pl.DataFrame:
    """The sums of the parts by the keys."""
    if lib is not pl:
        return collect(frame.group_by(*keys).agg(lib.col(*parts).sum()))
    # Given many keys, Polars keeps every row until the end. Folding in a batch at a time keeps only the sums.
    with engine_errors():
        held, waiting = [pl.DataFrame(schema=frame.collect_schema())], 0
        for batch in frame.collect_batches(chunk_size=_BATCH // 8, maintain_order=False, engine="streaming"):
            held.append(batch)
            waiting += len(batch)
            if waiting >= max(_BATCH, len(held[0])):
                held, waiting = [_folded(held, keys)], 0
        return _folded(held, keys)


def _folded(frames: list[pl.DataFrame], keys: Sequence[str]) -> pl.DataFrame:
    return collect(pl.concat([frame.lazy() for frame in frames], how="vertical_relaxed").group_by(keys).sum())


@contextmanager
def engine_errors() -> Iterator[None]:
    """Engines share no base class for their errors, so any exception counts."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise EngineError(f"The table could not be read: {reason(error)}. Check that it opens elsewhere.") from None


def reason(error: BaseException) -> str:
    """The first line of a library's complaint."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
