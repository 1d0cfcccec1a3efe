"""Read the prices of a market's sides for some rows, and refuse those that cannot be."""

import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, listed, plural, unknown
from truetalent.io.cells.dates import is_date
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.cells.pairs import MANGLED
from truetalent.io.cells.prices import FORMATS, Quotes
from truetalent.io.readers.source import Source

Quote = str | float  # a column of prices, or one price for every row

# The inverses of a market's prices add to a little over 1; the best prices of many books, to a little under.
_IMPOSSIBLE_BOOK, _DOUBTFUL_BOOK = 0.5, 0.9
_PICK_EM = re.compile(r"pk|pick(['’ ]?em)?", re.IGNORECASE)
_SPLIT_LINE = re.compile(r"([+-]?)(\d+(?:\.[05])?)\s*[,/]\s*([+-]?)(\d+(?:\.[05])?)")


def with_plain_lines(source: Source, line: object) -> Source:
    """With a column of lines, negated or not, rewritten as numbers where it is as books show it: PK, 2½, "2, 2.5"."""
    name = source.find(line.lstrip("+- ")) if isinstance(line, str) else None
    if not name or not is_text_column(source.sample([name]).column(name)):
        return source
    cells = source.table.column(name).cast(pl.String)
    plain = {cell: number for cell in cells.unique().drop_nulls() if (number := _plain_line(cell))}
    return Source(source.table.having(name, cells.replace(plain))) if plain else source


def _plain_line(cell: str) -> str | None:
    """A split line is the mean of two that are half a point apart, and a minus on either is on both."""
    text = re.sub(r"(\d*)½", lambda half: f"{half[1] or 0}.5", cell.strip().replace("−", "-"))
    if _PICK_EM.fullmatch(text):
        return "0"
    if (split := _SPLIT_LINE.fullmatch(text)) and abs(float(split[2]) - float(split[4])) == 0.5:
        return str((float(split[2]) + float(split[4])) / (-2 if "-" in text else 2))
    return text if "½" in cell else None


class Market(NamedTuple):
    prices: Floats  # decimal, (sides, rows); NaN where a side is not offered
    format: str
    cautions: list[str]


def read_market(source: Source, rows: Ints, sides: Mapping[str, Sequence[Quote | None]], format: str | None) -> Market:
    """`rows` are the user's numbers for them. Each side has a quote for each line, and each row gets those in turn."""
    places = np.searchsorted(source.table.rows, rows)

    def column(side: str, quote: Quote | None) -> pl.Series:
        if isinstance(quote, str) and (source.find(quote) or not _is_price(quote)):
            return source.table.as_given(source.column(quote)).gather(places)
        return quote_column(side, [quote]).gather(np.zeros(len(rows), np.intp))

    lines = [list(map(column, sides, quotes)) for quotes in zip(*sides.values(), strict=True)]
    return market_of(lines, format, lambda i: f"Row {rows[i]}: ")


def quote_column(side: str, quotes: Sequence[Quote | None]) -> pl.Series:
    for quote in quotes:
        if not isinstance(quote, str | Real | None):
            raise Error(f"{side} is {str(quote)[:40]}. Give a price, or the name of a column of them.")
    return pl.Series(side, [None if quote is None else str(quote) for quote in quotes], pl.String)


def market_of(lines: list[list[pl.Series]], format: str | None, place: Callable[[int], str]) -> Market:
    """From a column for each side of each line. Without a `format`, it is the one that most of the cells show."""
    if format is not None and (not isinstance(format, str) or format.lower() not in FORMATS):
        raise Error(unknown("format", format, FORMATS))
    quotes = [list(map(Quotes, columns)) for columns in lines]
    format = format.lower() if format else _format_shown(quotes)
    markets = [_checked(*line, format, place) for line in zip(lines, quotes, strict=True)]
    prices = np.stack([market.prices for market in markets], axis=2).reshape(len(lines[0]), -1)
    return Market(prices, format, [caution for market in markets for caution in market.cautions])


def _checked(columns: list[pl.Series], quotes: list[Quotes], format: str, place: Callable[[int], str]) -> Market:
    prices = np.array([side.decimal(format) for side in quotes])
    bad = np.isnan(prices) & ~np.array([side.blank for side in quotes])
    if bad.any():
        row, side = map(int, np.argwhere(bad.T)[0])
        raise DataError(place(row) + _refusal(columns[side][row : row + 1], format, int(bad.sum())))

    def book(i: int) -> str:
        cells = listed(f"{column.name} {column[i]}" for column in columns)
        return f"{place(i)}as {format} prices, {cells} are chances that add to only {total[i]:.0%}"

    total = (1 / prices).sum(axis=0)
    if len(impossible := np.flatnonzero(total < _IMPOSSIBLE_BOOK)):
        raise DataError(f"{book(int(impossible[0]))}, which no book offers. Correct them, or give their `format`.")
    cautions = []
    if len(doubtful := np.flatnonzero(total < _DOUBTFUL_BOOK)):
        others = f", like {plural(len(doubtful) - 1, 'other row')}" if len(doubtful) > 1 else ""
        cautions.append(f"{book(int(doubtful[0]))}{others}. Check for a lost minus sign, or sides of different lines.")
    return Market(prices, format, cautions)


def _is_price(text: str) -> bool:
    """Or an attempt at one, as against the name of a column."""
    return text[:1] in tuple("+-−0123456789") or not np.isnan(Quotes(pl.Series([text])).decimal("decimal")[0])


def _format_shown(lines: list[list[Quotes]]) -> str:
    votes = [side.votes() for quotes in lines for side in quotes]
    totals = {name: sum(side[name] for side in votes) for name in FORMATS}
    if totals["fractional"]:  # beside 5/2, a 3 is 3/1
        totals["decimal"] = 0
    if any(totals.values()):
        return max(totals, key=totals.__getitem__)
    bare = np.hstack([[side.decimal("decimal") for side in quotes] for quotes in lines]) >= 100
    if bare.any() and not bare.all(axis=0).any():  # no market is 100 to 1 on every side
        raise DataError('These prices could be American or decimal. Give format="american" or format="decimal".')
    return "american" if bare.any() else "decimal"


def _refusal(cell: pl.Series, format: str, count: int) -> str:
    text = cell.cast(pl.String)
    others = f" ({count:,} cells are like it)" if count > 1 else ""
    if is_date(cell) or text.str.contains(MANGLED)[0]:
        remedy = "If a spreadsheet made a date of a fraction such as 5/2, import that column again as text."
    else:
        fitting = [name for name in FORMATS if not np.isnan(Quotes(cell).decimal(name)[0])]
        remedy = "Correct it or blank it" + (f', or give format="{fitting[0]}".' if fitting else ".")
    return f"{cell.name} is {text[0][:40]!r}, which is no {format} price{others}: that is {FORMATS[format]}. {remedy}"
