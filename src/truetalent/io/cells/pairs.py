"""Parse cells such as 6-11, which hold successes and trials, or wins and losses."""

import re

import polars as pl

from truetalent.io.cells.blanks import without_blanks
from truetalent.io.cells.dates import MONTHS
from truetalent.io.cells.numbers import ParsedColumn, distinct_cells, is_text_column, trimmed, without_nulls

PAIR = r"^([0-9]+) *(?:[-–/]|-?(?:of|for)-?) *([0-9]+)$"
# What a spreadsheet makes of a pair that could be a date: 11-Jun or Jun-11 in CSV, and a whole date in a workbook.
_AS_MONTH = r"^(?:([0-9]{1,2})-([a-z]{3})|([a-z]{3})-([0-9]{2}))$"
_AS_DATE = r"^([0-9]{4})-([0-9]{2})-([0-9]{2}) 00:00:00$"
MANGLED = f"(?i){_AS_MONTH}|{_AS_DATE}"

_WON_LOST = re.compile(r"(w|wins?|won)\W*(l|loss(es)?|lost)|record|rec|overall", re.IGNORECASE)


def holds_pairs(column: pl.Series) -> bool:
    cells = without_nulls(column).head(1000) if is_text_column(column) else None
    return cells is not None and bool(trimmed(distinct_cells(cells)).str.contains(PAIR).any())


def read_pairs(column: pl.Series) -> tuple[ParsedColumn, ParsedColumn]:
    """Successes and trials."""
    text = without_blanks(trimmed(column))
    text = text.set(text.str.ends_with("%").fill_null(False), None)  # a box score's line under its totals
    first, second = _numbers(text, PAIR)
    note = f"In {column.name}, a cell such as 6-11 was read as 6 successes in 11 trials."
    if _WON_LOST.fullmatch(column.name):
        second, note = first + second, f"In {column.name}, a cell such as 6-11 was read as 6 wins and 11 losses."
    elif text.str.contains(MANGLED).any():
        made, tried = _from_dates(text)
        if len(at := made.is_not_null().arg_true()):
            example = f"{text[at[0]]} is {made[at[0]]:g}-{tried[at[0]]:g}"
            note += f" Those that a spreadsheet had made into dates were changed back ({example})."
        first, second = first.fill_null(made), second.fill_null(tried)
    unread = first.is_null() & text.is_not_null()
    return ParsedColumn(first, unread, note), ParsedColumn(second, unread, note)


def _from_dates(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Whether the spreadsheet put the day or the month first, the smaller number is the one made."""
    parts = text.str.to_lowercase().str.extract_groups(_AS_MONTH).struct.unnest()
    named = parts["2"].fill_null(parts["3"]).replace_strict(MONTHS, default=None, return_dtype=pl.Float64)
    year, month, day = _numbers(text, _AS_DATE)
    # 12-35 cannot be a day, so it became the first of December 1935. The rest are in the year they were typed.
    typed = year.filter(day > 1).max() or 0
    day = (year % 100).zip_with((day == 1) & (year % 100 >= 29) & (year != typed), day)
    a, b = named.fill_null(month), parts["1"].fill_null(parts["4"]).cast(pl.Float64).fill_null(day)
    b = b.set(a.is_null() | (b == 0).fill_null(False), None)
    return a.zip_with(a < b, b), b.zip_with(a < b, a)


def _numbers(text: pl.Series, pattern: str) -> list[pl.Series]:
    return text.str.extract_groups(pattern).struct.unnest().cast(pl.Float64).get_columns()
