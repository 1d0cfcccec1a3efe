"""Numbers in notations of their own: clocks, seasons, ages, innings, overs and packed dates.

Each reader is given a whole column, so that one reading holds for all of its cells.
"""

import datetime as dt
import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from truetalent.errors import DataError
from truetalent.io.cells.dates import SHORT_YEAR, SPREADSHEET_1970, as_dates, first_days, read_dates

TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}
_CLOCK = r"^(?<sign>-)?(?:(?<h>[0-9]+):)??(?<m>[0-9]+)(?:\.0+)?(?::(?<s>[0-5][0-9](?:\.[0-9]+)?))?$"
_ISO_DURATION = r"^PT(?:(?<h>[0-9]+)H)?(?:(?<m>[0-9]+)M)?(?:(?<s>[0-9]+(?:\.[0-9]+)?)S)?$"
_LONG_HOURS = 10  # few games or races last so long, but most players' minutes pass this
_DATE_NAME = re.compile(r"(\b|_)[Dd](ate|ATE)(\b|_)|[a-z]Date\b")
_SEASON_NAME = re.compile(r"season|year|saison|temporada", re.IGNORECASE)
_INNINGS_NAME = re.compile(r"ip|inn|innings([ _]?pitched)?|p_formatted_ip", re.IGNORECASE)
_OVERS_NAME = re.compile(r"((total|bowling)[ _]?)?(overs|ovs?|ovrs)([ _]?(bowled|faced))?", re.IGNORECASE)
_BOWLING = {"bowler", "bowling", "wickets", "wkts", "maidens", "mdns", "econ", "economy"}  # beside these, O is overs


class Reading(NamedTuple):
    values: pl.Series  # null where a cell does not fit
    note: str = ""
    packed: bool = False  # whether they are the first years of seasons such as 20232024


def truths(text: pl.Series) -> Reading:
    return Reading(text.str.to_lowercase().replace_strict(TRUTHS, default=None, return_dtype=pl.Float64))


def clocks(text: pl.Series) -> Reading:
    """Minutes, from mm:ss, h:mm:ss or ISO 8601. A spreadsheet takes 25:06 for hours, and saves it as 25:06:00."""
    text = text.str.replace(r"^0 days ", "")
    long = text.filter(text.str.contains("^[0-9]+:[0-9]+:"))
    if len(long) and long.str.ends_with(":00").all():
        if text.str.contains("^[0-9]+:[0-9]+$").any():  # it leaves alone those under 24
            text = text.str.replace("^((?:2[4-9]|[3-9][0-9]|[0-9]{3,}):[0-9]+):00$", "$1")
        elif not long.str.contains("[05]:00$").all():  # times rounded to five minutes are plainly hours
            _check_hours(long)
    clock, iso = (text.str.extract_groups(pattern).struct.unnest() for pattern in (_CLOCK, _ISO_DURATION))
    h, m, s = (clock[part].fill_null(iso[part]).cast(pl.Float64) for part in "hms")
    minutes = 60 * h.fill_null(0) + m.fill_null(0) + s.fill_null(0) / 60
    unfit = (h.is_null() & m.is_null() & s.is_null()) | (clock["h"].is_not_null() & (m >= 60))
    minutes = minutes.zip_with(clock["sign"].is_null(), -minutes).set(unfit.fill_null(False), None)
    at = int((minutes.is_not_null() & text.str.contains("[:T]")).arg_max() or 0)
    return Reading(minutes, f"In {text.name}, a time such as {text[at]} was read as {minutes[at] or 0:.6g} minutes.")


def _check_hours(long: pl.Series) -> None:
    if len(odd := long.filter(long.str.extract("^([0-9]+)").cast(pl.Float64) >= _LONG_HOURS)):
        first, second, _ = odd[0].split(":", 2)
        raise DataError(
            f"In {long.name}, {odd[0]} could be {first} hours and {second} minutes, or {first} minutes and {second} "
            "seconds that a spreadsheet took for hours, since every time ends in :00. Give the column as minutes."
        )


def spreadsheet_clocks(dates: pl.Series) -> Reading | None:
    """Minutes, where a spreadsheet's times of day have come as moments after its day 0, at the end of 1899."""
    held = dates.dt.date().clip(dt.date.min, dt.date.max)  # a frame's dates may lie beyond Python's
    first, last = held.min(), held.max()
    if first not in (dt.date(1899, 12, 30), dt.date(1899, 12, 31)) or last >= dt.date(1900, 3, 1):  # type: ignore[operator]
        return None
    elapsed = dates.dt.replace_time_zone(None) - dt.datetime.combine(first, dt.time())  # type: ignore[arg-type]
    return durations(elapsed)


def durations(elapsed: pl.Series) -> Reading:
    return Reading(elapsed.dt.total_microseconds() / 60e6, f"{elapsed.name} was read as minutes.")


def seasons(text: pl.Series) -> Reading:
    """A star or a plus beside the year marks an honour."""
    spelling = r"^\*?([12][0-9]{3})(?:[-–/]([0-9]{2}|[0-9]{4}))?(?:\*\+?)?$"
    first, last = (text.str.extract(spelling, i).cast(pl.Float64) for i in (1, 2))
    years = first.set(((first + 1 - last) % 100 != 0).fill_null(False), None)
    odd = text.filter(first.is_not_null() & (text.str.len_bytes() > 4))
    note = f"In {text.name}, a season such as {odd[0]} was read as {odd[0].lstrip('*')[:4]}." if len(odd) else ""
    return Reading(years, note)


def ages(text: pl.Series) -> Reading:
    years, days = (text.str.extract(r"^([0-9]{2})-([0-3][0-9]{2})d?$", i).cast(pl.Float64) for i in (1, 2))
    values = years + days / 365.25 if "age" in text.name.lower() else years.clear(len(years))
    return Reading(values, f"In {text.name}, a cell such as 22-100 was read as 22 years and 100 days.")


def dates(text: pl.Series) -> Reading:
    values = read_dates(first_days(text))
    years = values.dt.year().filter(text.str.contains(SHORT_YEAR)).drop_nulls().sort()
    note = f"In {text.name}, years of two digits were read as {years[0]} to {years[-1]}." if len(years) else ""
    return Reading(values, note)


def coded(numbers: pl.Series, beside: Sequence[str] = (), literal: bool = False) -> Reading | None:
    """What plain numbers stand for, if their digits, their column's name or those `beside` it say something else.

    `literal` leaves overs and seasons as they are written.
    """
    name = numbers.name
    if numbers.null_count() == len(numbers):
        return None
    if _INNINGS_NAME.fullmatch(name):
        return _parts(numbers, 3, "thirds of an inning")
    overs = _OVERS_NAME.fullmatch(name) or (name.lower() == "o" and _BOWLING & {other.lower() for other in beside})
    if overs and not literal:
        return None if (numbers % 1 == 0.5).all() else _parts(numbers, 6, "balls, six to the over")  # or betting lines
    season = None if literal else _packed_seasons(numbers)
    return season or (_packed_dates(numbers) if _DATE_NAME.search(name) else None)


def _parts(numbers: pl.Series, to_one: int, called: str) -> Reading:
    """The digit after the point counts outs or balls, unless some cell has a fraction that could not."""
    digit = (numbers % 1 * 10).round(3)
    if not digit.is_in([float(part) for part in range(to_one)]).all() or not (digit > 0).any():
        return Reading(numbers)
    return Reading(numbers.floor() + digit / to_one, f"In {numbers.name}, .1 to .{to_one - 1} were read as {called}.")


def _packed_seasons(numbers: pl.Series) -> Reading | None:
    """20232024 is a season. So is 202324, but only by its column's name, since 201112 could be a month."""
    example = (numbers.drop_nulls() if numbers.has_nulls() else numbers)[0]
    for shift in (10_000, 100) if _SEASON_NAME.search(numbers.name) else (10_000,):
        if 1800 * shift < example < 2200 * shift:
            years = numbers // shift
            if (numbers % shift == (years + 1) % shift).all() and years.is_between(1800, 2200).all():
                note = f"In {numbers.name}, a season such as {example:.0f} was read as {example // shift:.0f}."
                return Reading(years, note, packed=True)
    return None


def _packed_dates(numbers: pl.Series) -> Reading | None:
    """20190115 is a date, and so is a spreadsheet's 43480."""
    if numbers.is_between(SPREADSHEET_1970, 60_000).all():  # until 2064
        days = as_dates(numbers - SPREADSHEET_1970).alias(numbers.name)
        shown = f"{numbers.drop_nulls()[0]:g} is {days.drop_nulls()[0]}"
        return Reading(days, f"{numbers.name} was read as a spreadsheet's day numbers ({shown}).")
    if numbers.is_between(18000101, 22001231).all():
        days = read_dates(numbers.cast(pl.Int64).cast(pl.String))
        if days.null_count() == numbers.null_count():
            return Reading(days)
    return None
