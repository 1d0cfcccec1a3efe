"""Parse a whole column as numbers or dates, by regular expressions: decimal marks, units and footnotes."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from truetalent.errors import DataError, listed
from truetalent.io.cells import notations
from truetalent.io.cells.blanks import is_blank, is_withheld, without_blanks
from truetalent.io.cells.dates import is_date

FEW_CELLS = 500  # up to which a Python loop beats the tenth of a millisecond that any Polars query takes
_POINT = r"^[+-]?([1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}|[0-9]*)(\.[0-9]*)?(e[+-]?[0-9]+)?$"
_COMMA = r"^[+-]?([1-9][0-9]{0,2}(\.[0-9]{3})+|[0-9]*)(,[0-9]*)?(e[+-]?[0-9]+)?$"
_EITHER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_UNDER_A_THOUSAND = r"^[+-]?[1-9][0-9]{1,2}$"
_FEWEST_WHOLE = 3  # cells, to show that a column is of counts; one or two may have been typed short
_WORDS = re.compile("[A-Za-z]+( [A-Za-z]+)*")
_FOOTNOTE = r"\s*([*†‡]+|\[\w{1,2}\]|\((?:[a-z]|unreliable)\))$"

Decoder = Callable[[pl.Series], notations.Reading | None]


class ParsedColumn(NamedTuple):
    values: pl.Series  # Float64, or dates; null where a cell is blank or unread
    unread: pl.Series | None = None  # which cells hold something else, if any do
    note: str = ""
    percent: bool = False  # whether cells with a % sign were turned into fractions
    reinterpreted: bool = False  # whether the values may be other than a plain cast of the cells would give
    packed: bool = False  # as in a Reading


def is_text_column(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def distinct_cells(column: pl.Series) -> pl.Series:
    """In order of appearance, with no blank."""
    known = without_nulls(column)
    if len(known) <= FEW_CELLS and known.dtype == pl.String:
        return pl.Series(known.name, list(dict.fromkeys(known.to_list())), pl.String)
    return known.unique(maintain_order=True)


def without_nulls(column: pl.Series) -> pl.Series:
    """Asking is free, where dropping none costs a query."""
    return column.drop_nulls() if column.has_nulls() else column


def trimmed(column: pl.Series) -> pl.Series:
    """Text without its padding; null where nothing is left."""
    text = column.cast(pl.String)
    if len(text) <= FEW_CELLS and all(cell and cell == cell.strip() for cell in text.to_list()):
        return text
    text = text.str.strip_chars()
    return text.replace("", None) if (text == "").any() else text


def decimal_mark(cells: Iterable[str]) -> str:
    """The decimal mark that these cells prove, or '' if they prove neither or both."""
    numbers = {cell.strip("%$€£ \xa0") for cell in cells if "," in cell or "." in cell}
    fits = {(bool(re.match(_POINT, cell)), bool(re.match(_COMMA, cell))) for cell in numbers if len(cell) > 1}
    point, comma = (True, False) in fits, (False, True) in fits
    return "" if point == comma else "." if point else ","


def marks_thousands(cells: pl.Series) -> bool:
    """Whether 1.030 stands beside 812 and the like alone: what wrote 812.000 as 812 would also have written 1.03."""
    dotted = cells.filter(cells.str.contains(r"[0-9]\.[0-9]"))
    padded = dotted.str.contains(_EITHER).all() and dotted.str.ends_with("0").any()
    return bool(padded and cells.str.contains(_UNDER_A_THOUSAND).sum() >= _FEWEST_WHOLE)


def read_cells(column: pl.Series, mark: Callable[[], str], coded: Decoder = notations.coded) -> ParsedColumn:
    """A column as numbers or dates. `mark` gives the table's decimal mark: '.', ',', '' if unknown, or ';' if
    unknown in a file whose separator makes a decimal comma likely. `coded` says what plain numbers stand for."""
    if is_date(column) or column.dtype == pl.Duration:
        reading = notations.spreadsheet_clocks(column) if is_date(column) else notations.durations(column)
        return _parsed(reading) if reading else ParsedColumn(column)
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
        return _plain(
            numbers.fill_nan(None) if column.dtype.is_float() and math.isnan(numbers.sum()) else numbers, coded
        )
    if not is_text_column(column) and column.dtype != pl.Time:
        raise DataError(f"{column.name} holds {column.dtype} values. Give a column of numbers, dates or text.")
    text = column.dt.to_string("%T%.f") if column.dtype == pl.Time else column.cast(pl.String)
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count() and not (text.str.contains(_EITHER).any() and mark() in (",", ";")):
        return _plain(plain.fill_nan(None), coded)
    if parsed := _plain_words(text):
        return parsed
    text = without_blanks(trimmed(text))
    distinct = distinct_cells(text)
    parsed = _best_reading(distinct, mark, coded)
    values = text.replace_strict(distinct, parsed.values, default=None, return_dtype=parsed.values.dtype)
    unread = values.is_null() & text.is_not_null()
    misfits = distinct.filter(parsed.values.is_null())
    if len(misfits) < len(distinct) and len(withheld := misfits.filter(is_withheld(misfits, parsed.values))):
        unread &= ~text.is_in(withheld.implode()).fill_null(False)
        shown = listed(map(repr, withheld), "or", most=4)
        note = f"In {column.name}, {shown} was read as a blank. If small counts are withheld, the rest are not typical."
        parsed = parsed._replace(note=f"{parsed.note} {note}".strip())
    return parsed._replace(values=values, unread=unread if unread.any() else None)


def _plain_words(text: pl.Series) -> ParsedColumn | None:
    """A few words that are all truths, or none of them: the commonest text, which needs no search for a notation."""
    if not all(cell is None or _WORDS.fullmatch(cell) for cell in text.head(3).to_list()):
        return None
    distinct = distinct_cells(text)
    words = distinct.to_list() if len(distinct) <= FEW_CELLS else []
    if not words or not all(_WORDS.fullmatch(word) and not is_blank(word) and word != text.name for word in words):
        return None
    truths = [notations.TRUTHS.get(word.lower()) for word in words]
    if None not in truths:
        values = text.replace_strict(distinct, pl.Series(truths), default=None, return_dtype=pl.Float64)
        return _parsed(notations.Reading(values))
    if set(truths) != {None}:
        return None
    values = pl.Series(text.name, dtype=pl.Float64).clear(len(text))
    return _parsed(notations.Reading(values))._replace(unread=text.is_not_null())


def _parsed(reading: notations.Reading) -> ParsedColumn:
    return ParsedColumn(reading.values, note=reading.note, reinterpreted=True, packed=reading.packed)


def _plain(numbers: pl.Series, coded: Decoder) -> ParsedColumn:
    reading = coded(numbers)
    return _parsed(reading) if reading else ParsedColumn(numbers)


def _best_reading(text: pl.Series, mark: Callable[[], str], coded: Decoder) -> ParsedColumn:
    """The reading that fits most of a column's distinct cells."""
    if not text.str.contains(r"\p{N}").any():
        return _parsed(notations.truths(text))
    best = _numbers(text, mark)
    if not best.percent and (reading := coded(best.values.alias(text.name))):
        best = _parsed(reading._replace(note=f"{best.note} {reading.note}".strip()))
    for read in (notations.truths, notations.clocks, notations.seasons, notations.ages, notations.dates):
        if best.values.null_count() == 0:
            break
        best = min(best, _parsed(read(text)), key=lambda parsed: parsed.values.null_count())
    return best


def _numbers(text: pl.Series, mark: Callable[[], str]) -> ParsedColumn:
    """Numbers as they are printed: with currency, per cent signs, thousands marks, or brackets for a minus."""
    name, steps = text.name, []
    bare = (
        text.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace(_FOOTNOTE, "")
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
    if len(marked := text.filter(values.is_not_null() & text.str.contains(f"(?i){_FOOTNOTE}"))):
        steps.append(f"marks after a number were passed over, as in {marked[0]}")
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
    if text.str.contains(_UNDER_A_THOUSAND).any():
        return "." in ambiguous[0]
    cell = ambiguous[0]
    raise DataError(
        f"In {text.name}, {cell!r} could be {cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}: its mark could be "
        "a decimal mark or mark thousands, and no other cell settles it. Save the table with commas between cells, "
        "a decimal point and no thousands marks."
    )
