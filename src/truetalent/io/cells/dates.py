"""Parse dates in their usual spellings, and convert them to and from days since 1970."""

import datetime as dt

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import DataError

ISO_DATE = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}$"
SHORT_YEAR = r"^(?:[A-Za-z]+,? )?(?:[0-9]{1,2}|[A-Za-z]+)[-/., ]+[0-9A-Za-z]+[-/., ]+[0-9]{2}(?:$|[ ,T])"
SPREADSHEET_1970 = 25_569  # a spreadsheet's number for 1 January 1970, from which days are counted here

FIRST_DAY, END_DAY = -719_162, 2_932_897  # 1 January of the years 1 and 10000, between which Python has dates

_DAY = 86_400_000_000  # microseconds
_FIRST_SHORT_YEAR = 40  # 40 is 1940 and 39 is 2039, since records lie in the past
_CLEAR_YEARS = 10  # without a date, which show where a column's years start and end
_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: i for i, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)}
_SPELLING = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? *)?"
    r"(?<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?<mark>[-/., ]+)"
    r"(?<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?<c>[0-9]{1,4})"
    r"(?:(?:t|,? +|,? at )(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r" *(?<half>am|pm)? *(?:z|utc|gmt|[+-][0-9]{2}(?::?[0-9]{2})?)?)?$"
)


def is_date(column: pl.Series) -> bool:
    return column.dtype in (pl.Date, pl.Datetime)


def days(column: pl.Series) -> pl.Series:
    """Days since 1970, by the clock on the wall: an evening game belongs to its own day in any time zone."""
    if column.dtype == pl.Date:
        return column.to_physical().cast(pl.Float64)
    ticks = column.dt.replace_time_zone(None).dt.epoch("us")
    return (ticks // _DAY).cast(pl.Float64) + (ticks % _DAY).cast(pl.Float64) / _DAY


def as_dates(numbers: Floats | pl.Series | list[float]) -> pl.Series:
    """Days since 1970 as dates, or as times to the millisecond where any has a fraction."""
    column = pl.Series(numbers).cast(pl.Float64).fill_nan(None)
    column = column.clip(upper_bound=END_DAY - 1000 / _DAY)  # or the last moment of 9999 would round up to 10000
    if (column == column.floor()).all():
        return column.cast(pl.Int32).cast(pl.Date)
    return ((column * (_DAY // 1000)).round().cast(pl.Int64) * 1000).cast(pl.Datetime("us"))


def day_number(value: object) -> float:
    """One date, as days since 1970."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, dt.date):
        value = value.isoformat()
    dates = read_dates(first_days(pl.Series("", [str(value).strip()])))
    if dates.null_count():
        raise DataError(f"{value!r} is not a date. Write it as year-month-day, such as 2019-01-15.")
    return float(days(dates)[0])


def first_days(text: pl.Series) -> pl.Series:
    """A month, such as 2019-01 or Jan 2019, stands for its first day."""
    return text.str.replace(r"^([0-9]{4}-[0-9]{2})$", "$1-01").str.replace(r"^([A-Za-z]{3,9}[ -][0-9]{4})$", "1 $1")


def read_dates(text: pl.Series, day_ahead: bool | None = None) -> pl.Series:
    """Trimmed text as dates or times; null where a cell is neither. The whole column settles day against month.

    Where it cannot, `day_ahead` does.
    """
    plain = text.str.to_date("%Y-%m-%d", strict=False)
    if plain.null_count() == text.null_count() and text.str.contains(ISO_DATE).all():
        return plain
    distinct = text.drop_nulls().unique(maintain_order=True)
    spelt = distinct.str.to_lowercase().str.replace(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", "$1-$2-$3")
    parts = spelt.str.extract_groups(_SPELLING).struct.unnest()
    if parts["a"].null_count() == len(parts):
        return pl.Series(text.name, dtype=pl.Date).extend_constant(None, len(text))
    first_year = _first_year(parts, text.name)
    day_first, month_first = (parts.select(_moment(order, first_year)).to_series() for order in (True, False))
    if day_first.null_count() == month_first.null_count() and not day_first.equals(month_first):
        if day_ahead is None:
            at = day_first.ne_missing(month_first).arg_true()[0]
            place = f" in {text.name}" if text.name else ""
            raise DataError(
                f"The date {distinct[at]!r}{place} could have the day first or the month first, and the other dates "
                "do not settle it. Write dates as year-month-day, such as 2019-01-15."
            )
        day_first = day_first if day_ahead else month_first
    dates = min(day_first, month_first, key=pl.Series.null_count)
    if (dates == dates.dt.truncate("1d")).all():
        dates = dates.dt.date()
    return text.replace_strict(distinct, dates, default=None, return_dtype=dates.dtype)


def day_leads(text: pl.Series) -> bool | None:
    """Whether dates such as 25/01/2019 have the day before the month; None if they do not show."""
    parts = text.str.extract_groups(r"^\s*([0-9]{1,2})[-/ ]([0-9]{1,2})[-/ ]").struct.unnest().cast(pl.Int64)
    first, second = ((part > 12).any() for part in parts)
    return None if first == second else first


def _first_year(parts: pl.DataFrame, name: str) -> int:
    """The first of the hundred years that two digits stand for, chosen so that a run of years is never cut in two."""
    short = parts["c"].filter((parts["c"].str.len_bytes() == 2) & ~parts["a"].str.contains("^[0-9]{4}$"))
    years = np.unique((short.cast(pl.Int64).to_numpy() - _FIRST_SHORT_YEAR) % 100) + 1900 + _FIRST_SHORT_YEAR
    if not len(years) or years[0] + 100 - years[-1] >= _CLEAR_YEARS:
        return 1900 + _FIRST_SHORT_YEAR
    gaps = np.diff(years)
    if gaps.max() < _CLEAR_YEARS:
        raise DataError(f"In {name}, the year {short[0]} could be 19{short[0]} or 20{short[0]}. Write years in full.")
    return int(years[gaps.argmax() + 1]) - 100


def _moment(day_first: bool, first_year: int) -> pl.Expr:
    """The time that the parts spell. `day_first` matters only where the spelling leaves the order open."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first = a.str.contains("^[0-9]{4}$")
    leading_day = b.str.contains("[a-z]") | (~a.str.contains("[a-z]") & ((pl.col("mark") == ".") | day_first))
    year = pl.when(year_first).then(a).when(c.str.len_bytes().is_in([2, 4])).then(c).cast(pl.Int32, strict=False)
    short = ~year_first & (c.str.len_bytes() == 2)
    year = pl.when(short).then(first_year + (year - first_year) % 100).when(year >= 1000).then(year)
    month = pl.when(year_first | leading_day).then(b).otherwise(a).replace({k: str(v) for k, v in MONTHS.items()})
    day = pl.when(year_first).then(c).when(leading_day).then(a).otherwise(b)
    date = pl.concat_str(year, month, day, separator="-").str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
    hour, minute, second = (pl.col(part).cast(pl.Float64).fill_null(0) for part in ("hour", "minute", "second"))
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    return date + pl.duration(microseconds=(((hour * 60 + minute) * 60 + second) * 1e6).round().cast(pl.Int64))
