"""Writing cells. Text is always text, and a formula always carries its value."""

import datetime as dt
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_col_to_name

from truetalent.display.wording import printable
from truetalent.errors import FileError

MAX_ROWS = 1_048_575  # Excel's, less the headings
MAX_COLUMNS = 16_384
MAX_CELLS = 20_000_000
FIRST_DATE = dt.date(1900, 3, 1)  # Excel shows nothing earlier rightly
_WIDE = 110  # letters, of a sheet of sentences


class SheetColumn(NamedTuple):
    """A column. In a formula, {row} is the cell's own row."""

    heading: str
    values: Sequence[Any]
    formulas: str | Sequence[str] | None = None  # one for all rows, or one for each
    shown: str = ""  # the number format
    typed: bool = False  # whether it is there to be changed


def letter(column: int) -> str:
    return str(xl_col_to_name(column))


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise FileError(
            f"That table has {rows:,} rows of {columns:,} cells. A sheet may have {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Write .csv or .parquet, or use fewer rows."
        )


def sheet_columns(frame: pl.DataFrame) -> list[SheetColumn]:
    check_size(*frame.shape)
    return [cells_of(column) for column in frame]


def cells_of(column: pl.Series) -> SheetColumn:
    if column.dtype in (pl.Date, pl.Datetime) and not (column.dt.date() < FIRST_DATE).any():
        if column.dtype == pl.Date:
            return SheetColumn(column.name, column.to_list(), shown="yyyy-mm-dd")
        return SheetColumn(column.name, column.dt.replace_time_zone(None).to_list(), shown="yyyy-mm-dd hh:mm")
    if column.dtype.is_float():
        return SheetColumn(column.name, column.to_list(), shown=number_format(column.to_numpy()))
    # Excel keeps 15 digits, which is too few for a long id.
    exact = column.dtype.is_integer() and not (column.cast(pl.Float64).abs() >= 1e15).any()
    if exact or column.dtype in (pl.Boolean, pl.String):
        return SheetColumn(column.name, column.to_list())
    return SheetColumn(column.name, [None if value is None else str(value) for value in column])


def number_format(values: Any) -> str:
    """Four digits of a typical value."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    decimals = 3 - math.floor(math.log10(np.median(sizes))) if (sizes % 1).any() else 0
    return "#,##0." + "0" * decimals if 0 < decimals < 9 else ""


class Book:
    def __init__(self, path: Path) -> None:
        """The sheets wait in the same folder, which `atomically` removes however the work ends."""
        self._book = Workbook(path, {"constant_memory": True, "tmpdir": path.parent})
        self._titles: Counter[str] = Counter()
        self._format: Callable[..., Any] = cache(lambda **style: self._book.add_format(style))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None

    def free_title(self, wanted: str) -> str:
        """A title that Excel allows, and that was not given out before."""
        title = re.sub(r"[^\w ]", "_", wanted)[:27]
        self._titles[title.lower()] += 1
        return title if (count := self._titles[title.lower()]) == 1 else f"{title}-{count}"

    def name(self, name: str, cells: str) -> None:
        self._book.define_name(name, f"={cells}")

    def table(self, title: str, columns: Sequence[SheetColumn], frozen: int = 1) -> None:
        """A sheet with headings, filters, and blue for what is there to be changed."""
        sheet, rows = self._book.add_worksheet(title), max(len(column.values) for column in columns)
        check_size(rows, len(columns))
        typed = {"font_color": "#0050a0", "bg_color": "#f1f7fb"}
        styles = [self._format(num_format=c.shown or "General", **(typed if c.typed else {})) for c in columns]
        for j, column in enumerate(columns):
            longest = max((len(str(v)) for v in column.values[:1000] if isinstance(v, str | dt.date)), default=0)
            sheet.set_column(j, j, min(max(longest + 2, len(column.heading) + 5, 11), 42))
            # The indent leaves room for the filter's button.
            place = {"align": "left"} if longest else {"align": "right", "indent": 2 if frozen else 0}
            self._put(sheet, 0, j, column.heading, self._format(bold=True, bottom=1, **place))
        for i in range(rows):
            row = str(i + 2)
            for j, column in enumerate(columns):
                values, formulas = column.values, column.formulas
                if i >= len(values):
                    continue
                if formula := formulas if formulas is None or isinstance(formulas, str) else formulas[i]:
                    sheet.write_formula(i + 1, j, formula.replace("{row}", row), styles[j], _cached(values[i]))
                else:
                    self._put(sheet, i + 1, j, values[i], styles[j])
        sheet.freeze_panes(1, frozen)
        if frozen:
            sheet.autofilter(0, 0, rows, len(columns) - 1)

    def words(self, title: str, parts: Mapping[str, Sequence[str]]) -> None:
        sheet, row = self._book.add_worksheet(title), 0
        sheet.set_column(0, 0, _WIDE)
        sheet.hide_gridlines(2)
        for heading, sentences in parts.items():
            if any(sentences):
                for i, text in enumerate([heading, *sentences]):
                    lines = sum(len(line) // _WIDE + 1 for line in text.splitlines())
                    sheet.set_row(row + i, min(16 * lines, 409))  # not every viewer makes room for wrapped text
                    style = self._format(bold=not i, text_wrap=True, valign="top")
                    self._put(sheet, row + i, 0, printable(text, keep="\n"), style)
                row += len(sentences) + 2

    def _put(self, sheet: Any, i: int, j: int, value: Any, style: Any) -> None:
        if isinstance(value, str):
            if value.startswith("<r>"):  # which XlsxWriter would take for its own markup
                sheet.write_rich_string(i, j, value[:1], style, value[1:], style)
            else:
                sheet.write_string(i, j, value, style)
        elif value is None or value != value:
            sheet.write_blank(i, j, None, style)
        elif value in (math.inf, -math.inf):
            sheet.write_string(i, j, str(value), style)
        else:
            sheet.write(i, j, value, style)


def _cached(value: Any) -> Any:
    return "" if value is None else "#NUM!" if isinstance(value, float) and not math.isfinite(value) else value
