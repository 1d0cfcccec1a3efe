"""Parse a whole column as numbers or dates, by regular expressions: marks, units, clocks and innings."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from truetalent.errors import DataError
from truetalent.io.cells.dates import SPREADSHEET_1970, as_dates, first_days, is_date, read_dates

# What stands where a number or a date is not known.
BLANKS = [
    *("", "-", "--", "---", "–", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "\\n"),
    *("#n/a", "#div/0!"),
]
ABSENT = (
    r"(?i)^(dnp|dnd|did not (play|dress)|has not entered|inactive|not with team|(player )?suspended|bye"
    r"|injured reserve|non-football injury|physically unable|(covid-19|exempt) list|on matchday squad)\b"
)

_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}
_POINT = r"^[+-]?([1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}|[0-9]*)(\.[0-9]*)?(e[+-]?[0-9]+)?$"
_COMMA = r"^[+-]?([1-9][0-9]{0,2}(\.[0-9]{3})+|[0-9]*)(,[0-9]*)?(e[+-]?[0-9]+)?$"
_EITHER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DATE_NAME = re.compile(r"(\b|_)[Dd](ate|ATE)(\b|_)|[a-z]Date\b")
_INNINGS_NAME = re.compile(r"ip|inn|innings([ _]?pitched)?|p_formatted_ip", re.IGNORECASE)


class ParsedColumn(NamedTuple):
    values: pl.Series  # Float64, or dates; null where a cell is blank or unread
    unread: pl.Series | None = None  # which cells hold something else, if any do
    note: str = ""
    percent: bool = False  # whether cells with a % sign were turned into fractions
    reinterpreted: bool = False  # whether the values are other than a plain cast of the cells would give


def is_text_column(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def trimmed(column: pl.Series) -> pl.Series:
    """Text without its padding; null where nothing is left."""
    text = column.cast(pl.String).str.strip_chars()
    return text.replace("", None) if (text == "").any() else text


def without_blanks(text: pl.Series) -> pl.Series:
    # A cell that repeats its column's name is a header, left in by whatever made the frame.
    return text.set(text.str.to_lowercase().is_in(BLANKS) | text.str.contains(ABSENT) | (text == text.name), None)


def decimal_mark(cells: Iterable[str]) -> str:
    """The decimal mark that these cells prove, or '' if they prove neither or both."""
    numbers = {cell.strip("%$€£ \xa0") for cell in cells if "," in cell or "." in cell}
    fits = {(bool(re.match(_POINT, cell)), bool(re.match(_COMMA, cell))) for cell in numbers if len(cell) > 1}
    point, comma = (True, False) in fits, (False, True) in fits
    return "" if point == comma else "." if point else ","


def read_cells(column: pl.Series, mark: Callable[[], str]) -> ParsedColumn:
    """A column as numbers or dates. `mark` gives the table's decimal mark: '.', ',', '' if unknown, or ';' if
    unknown in a file whose separator makes a decimal comma likely."""
    if is_date(column):
        return ParsedColumn(column)
    if column.dtype == pl.Duration:
        return ParsedColumn(
            column.dt.total_microseconds() / 60e6, note=f"{column.name} was read as minutes.", reinterpreted=True
        )
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
        return _by_name(numbers.fill_nan(None) if column.dtype.is_float() and math.isnan(numbers.sum()) else numbers)
    if not is_text_column(column):
        raise DataError(f"{column.name} holds {column.dtype} values. Give a column of numbers, dates or text.")
    text = column.cast(pl.String)
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count() and not (text.str.contains(_EITHER).any() and mark() in (",", ";")):
        return _by_name(plain.fill_nan(None))
    text = without_blanks(trimmed(text))
    distinct = text.drop_nulls().unique(maintain_order=True)
    parsed = _best_reading(distinct, mark)
    values = text.replace_strict(distinct, parsed.values, default=None, return_dtype=parsed.values.dtype)
    unread = values.is_null() & text.is_not_null()
    if values.dtype == pl.Float64 and not parsed.reinterpreted:
        parsed = _by_name(values.alias(column.name))
        values = parsed.values
    return parsed._replace(values=values, unread=unread if unread.any() else None)


def _by_name(numbers: pl.Series) -> ParsedColumn:
    """Numbers, unless the column's name says that they stand for something else."""
    if numbers.null_count() < len(numbers):
        if _DATE_NAME.search(numbers.name):
            return _packed_dates(numbers)
        if _INNINGS_NAME.fullmatch(numbers.name):
            return _innings(numbers)
    return ParsedColumn(numbers)


def _innings(numbers: pl.Series) -> ParsedColumn:
    outs = (numbers % 1 * 10).round(4)
    if not outs.is_in([0.0, 1.0, 2.0]).all() or not (outs > 0).any():
        return ParsedColumn(numbers)
    return ParsedColumn(
        numbers.floor() + outs / 3,
        note=f"In {numbers.name}, .1 and .2 were read as thirds of an inning.",
        reinterpreted=True,
    )


def _packed_dates(numbers: pl.Series) -> ParsedColumn:
    """20190115 is a date, and so is a spreadsheet's 43480."""
    if numbers.is_between(SPREADSHEET_1970, 60_000).all():  # until 2064
        dates = as_dates(numbers - SPREADSHEET_1970).alias(numbers.name)
        shown = f"{numbers.drop_nulls()[0]:g} is {dates.drop_nulls()[0]}"
        return ParsedColumn(
            dates, note=f"{numbers.name} was read as a spreadsheet's day numbers ({shown}).", reinterpreted=True
        )
    if numbers.is_between(18000101, 22001231).all():
        dates = read_dates(numbers.cast(pl.Int64).cast(pl.String))
        if dates.null_count() == numbers.null_count():
            return ParsedColumn(dates)
    return ParsedColumn(numbers)


def _best_reading(text: pl.Series, mark: Callable[[], str]) -> ParsedColumn:
    """The reading that fits most of a column's distinct cells."""
    if not text.str.contains(r"\p{N}").any():
        return _truths(text)
    best = _numbers(text, mark)
    for read in (_truths, _minutes, _seasons, _ages, _dates):
        if best.values.null_count() == 0:
            break
        best = min(best, read(text), key=lambda reading: reading.values.null_count())
    return best


def _numbers(text: pl.Series, mark: Callable[[], str]) -> ParsedColumn:
    """Numbers as they are printed: with currency, per cent signs, thousands marks, or brackets for a minus."""
    name, steps = text.name, []
    bare = (
        text.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace(r"^[−–]", "-")
        .str.replace(r"^\((.*)\)$|^([0-9.,]+)-$", "-$1$2")
    )
    bare = bare.str.replace(r'^="(.*)"$|^\x27(.*)$', "$1$2").str.replace(r"^([+-]?)[$€£¥]\s*|\s*[€£]$", "$1")
    percent = bare.str.ends_with("%")
    bare = bare.str.replace(r"\s*%$", "")
    spaced = bare.str.contains(r"^[+-]?[0-9]{1,3}([\s'’][0-9]{3})+([.,][0-9]*)?$")
    bare = bare.str.replace_all(r"[\s'’]", "").zip_with(spaced, bare)
    if _has_decimal_comma(bare, mark):
        fits, digits = bare.str.contains(_COMMA), bare.str.replace_all(".", "", literal=True).str.replace(",", ".")
        steps.append("a comma was read as the decimal mark and a point as marking thousands")
    else:
        fits, digits = bare.str.contains(_POINT), bare.str.replace_all(",", "")
        if (fits & (digits != bare)).any():
            steps.append("a comma was read as marking thousands")
    values = digits.set(~fits, None).cast(pl.Float64, strict=False)
    if shown := bool((percent & values.is_not_null()).any()):
        # Moving the point in the text, not dividing, makes 18.7% the very same number as 0.187.
        hundredths = (digits + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)
        values = hundredths.zip_with(percent & fits, values)
        steps.append(f"per cents were read as fractions ({text.filter(percent)[0]} is {values.filter(percent)[0]})")
    return ParsedColumn(
        values, note=f"In {name}, {', and '.join(steps)}." if steps else "", percent=shown, reinterpreted=bool(steps)
    )


def _has_decimal_comma(text: pl.Series, mark: Callable[[], str]) -> bool:
    """By the column's own cells where they settle it, and otherwise by the rest of the table."""
    point, comma = text.str.contains(_POINT), text.str.contains(_COMMA)
    lead, ambiguous = int(comma.sum()) - int(point.sum()), text.filter(text.str.contains(_EITHER))
    if lead or not len(ambiguous):
        return lead > 0
    if mark() != ";":
        return mark() == ","
    # 1.234 beside 812 is a count: a measure given to three places would not be a round 812.
    if text.str.contains("^[+-]?[1-9][0-9]{1,2}$").any():
        return "." in ambiguous[0]
    if "." in ambiguous[0]:
        return False
    raise DataError(
        f"In {text.name}, the comma of {ambiguous[0]!r} could be a decimal mark or mark thousands, and no other cell "
        "settles it. Save the numbers with a decimal point and no thousands marks."
    )


def _truths(text: pl.Series) -> ParsedColumn:
    return ParsedColumn(text.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64))


def _minutes(text: pl.Series) -> ParsedColumn:
    if text.str.contains("^[0-9]+:[0-9]+$").any():  # a spreadsheet takes 25:06 for hours, and saves 25:06:00
        text = text.str.replace("^([0-9]+:[0-9]+):00$", "$1")
    minutes, seconds = (text.str.extract(r"^([0-9]+)(?::([0-5][0-9]))?$", i).cast(pl.Float64) for i in (1, 2))
    return ParsedColumn(
        minutes + seconds.fill_null(0) / 60,
        note=f"In {text.name}, a time such as 34:30 was read as 34.5.",
        reinterpreted=True,
    )


def _seasons(text: pl.Series) -> ParsedColumn:
    """A star or a plus beside the year marks an honour."""
    spelling = r"^\*?([12][0-9]{3})(?:[-–/]([0-9]{2}|[0-9]{4}))?(?:\*\+?)?$"
    first, last = (text.str.extract(spelling, i).cast(pl.Float64) for i in (1, 2))
    odd = text.filter(first.is_not_null() & (text.str.len_bytes() > 4))
    note = f"In {text.name}, a season such as {odd[0]} was read as {odd[0].lstrip('*')[:4]}." if len(odd) else ""
    return ParsedColumn(
        first.set(((first + 1 - last) % 100 != 0).fill_null(False), None), note=note, reinterpreted=len(odd) > 0
    )


def _ages(text: pl.Series) -> ParsedColumn:
    years, days = (text.str.extract(r"^([0-9]{2})-([0-3][0-9]{2})d?$", i).cast(pl.Float64) for i in (1, 2))
    ages = years + days / 365.25 if "age" in text.name.lower() else years.clear(len(years))
    return ParsedColumn(
        ages, note=f"In {text.name}, a cell such as 22-100 was read as 22 years and 100 days.", reinterpreted=True
    )


def _dates(text: pl.Series) -> ParsedColumn:
    return ParsedColumn(read_dates(first_days(text)))
