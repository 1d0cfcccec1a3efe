"""Labels: the cells that say who or what a row is about. They must match from one table to the next."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Ints
from truetalent.errors import DataError
from truetalent.io.cells.blanks import without_blanks
from truetalent.io.cells.dates import read_dates
from truetalent.io.cells.numbers import FEW_CELLS, distinct_cells, is_text_column, trimmed, without_nulls
from truetalent.io.cells.spelling import digits, folded
from truetalent.numerics.codes import factorize

_WHOLE = r"^(0|-?[1-9][0-9]{0,17})(\.0+)?$"
_DECIMAL = r"^-?(0|[1-9][0-9]{0,8})?(\.[0-9]+)?$"

Levels = pl.Series | Sequence[Any]


_NARROW = 2**16  # a range of ids that is cheap to count over, however few of them are used


class Labelled(NamedTuple):
    cells: pl.Series
    words: pl.Series = pl.Series(dtype=pl.String)  # the distinct ones, if they are text


def read_labels(column: pl.Series, untyped: bool) -> Labelled:
    """Labels with null for blanks. A frame's keep their type; a text file's become numbers or dates if all are."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise DataError(f"{column.name} holds {column.dtype} values. Give a column of numbers, dates or text.")
    if column.dtype.is_float():
        return Labelled(column.fill_nan(None))
    if not is_text_column(column):
        return Labelled(column)
    distinct = distinct_cells(column).cast(pl.String)
    tidy = trimmed(distinct)
    if untyped:
        tidy = _typed(tidy_text(tidy))
    cells = respelt(column, distinct, tidy)
    if tidy.dtype != pl.String:
        return Labelled(cells)
    return Labelled(cells, tidy if cells is column else tidy.drop_nulls().unique())


def respelt(column: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    """The column with each of its distinct texts replaced."""
    if new.equals(old, check_dtypes=True):
        return column
    return column.cast(pl.String).replace_strict(old, new, default=None, return_dtype=new.dtype)


def tidy_text(text: pl.Series) -> pl.Series:
    """Without what a file adds to a name: odd spaces, split accents, and the guards against spreadsheets."""
    if not text.str.contains(r"[^ -~]|  |^['=]").any():
        return text
    text = text.str.replace_all(r"\s+", " ").str.replace_all("[\u200b\ufeff]", "").str.normalize("NFC")
    return text.str.replace(r"^'([=+\-@])", "$1").str.replace(r'^="([0-9]+)"$', "$1")


def _typed(text: pl.Series) -> pl.Series:
    """A text file's distinct labels as whole numbers, decimals or dates, if all are and no two become one."""
    if text.head(50).str.contains("^[^0-9]{20}|^[^0-9]*[a-z]{2} [A-Z][a-z]+$").any():
        return text  # plainly names, so spare the passes below
    cells = without_blanks(text)
    if cells.null_count() == len(cells):
        return text
    if cells.str.contains(_WHOLE).all():
        return cells.str.replace(r"\.0+$", "").cast(pl.Int64)
    if cells.str.contains(_DECIMAL).all():
        numbers = cells.cast(pl.Float64)
        return numbers if numbers.n_unique() == cells.n_unique() else text  # versions 1.1 and 1.10 differ
    if cells.str.contains("[0-9]{4}|/").all() and cells.str.contains("[-/., ]").all():
        with suppress(DataError):  # as labels, dates in an unknown order serve as they are
            if (dates := read_dates(cells)).null_count() == cells.null_count():
                return dates
    return text


def label_text(labels: pl.Series) -> pl.Series:
    """One spelling for a label, whichever kind of table it came from: 7, 7.0 and '7' are all '7', but not '007'."""
    if labels.dtype == pl.Boolean:
        labels = labels.cast(pl.Int8)
    text = labels.cast(pl.String)
    if labels.dtype.is_integer():
        return text
    text = tidy_text(trimmed(text)).str.replace(r"^(-?[0-9]+)\.0+$|^([0-9-]{10})[ T]00:00:00(?:\.0+)?$", "$1$2")
    return text.str.replace(r"^(?i)true$", "1").str.replace(r"^(?i)false$", "0")


def match_labels(values: Levels, levels: Levels) -> Ints:
    """Each value's place among the levels, or -1. An exact match wins over another spelling.

    Every label that a user gives, in a table or as a key, meets the fitted ones here and nowhere else. One that
    differs from exactly one level only in case, accents or punctuation is that level.
    """
    values, levels = as_series(values), as_series(levels)
    places = _places(values.cast(pl.String), levels.cast(pl.String))
    if len(left := np.flatnonzero(places < 0)):
        places[left] = _places(label_text(values.gather(left)), label_text(levels))
    if is_text_column(values) and is_text_column(levels) and len(left := np.flatnonzero(places < 0)):
        places[left] = _places_folded(label_text(values.gather(left)), levels.cast(pl.String))
    return places


def _places_folded(values: pl.Series, levels: pl.Series) -> Ints:
    possible = (levels.is_first_distinct() & digits(levels).is_in(digits(values).implode())).arg_true()
    spellings = folded(levels.gather(possible))
    unshared = spellings.set(spellings.is_duplicated(), None)
    return np.append(possible.to_numpy().astype(np.intp), -1)[_places(folded(values), unshared)]


def match_rows(keys: pl.DataFrame, among: pl.DataFrame) -> Ints:
    """Each row's place among the distinct rows of another table with the same columns, or -1."""
    if among.width == 1:
        return match_labels(keys[among.columns[0]], among.to_series())
    columns = [np.r_[match_labels(known, known), match_labels(keys[known.name], known)] + 1 for known in among]
    codes, distinct = factorize(columns, [len(among) + 1] * among.width)
    places = np.full(len(distinct), -1)
    places[codes[: len(among)]] = np.arange(len(among))
    return places[codes[len(among) :]]


def encode_entities(keys: pl.DataFrame, known: pl.DataFrame | None = None) -> tuple[Ints, pl.DataFrame]:
    """Each row's place among the known keys, and those keys with any new ones added at the end, in sorted order."""
    codes = row_codes(keys.get_columns(), len(keys))
    distinct = keys[row_of_each(codes)]
    if known is None:
        return codes, distinct
    places = match_rows(distinct, known)
    if len(fresh := np.flatnonzero(places < 0)):
        places[fresh] = len(known) + np.arange(len(fresh))
        added = pl.DataFrame([spelt_as(distinct[column.name][fresh], column) for column in known])
        known = pl.concat([known, added], how="vertical_relaxed")
    return places[codes], known


def as_series(values: Levels) -> pl.Series:
    return values if isinstance(values, pl.Series) else pl.Series(list(values), strict=False)


def _places(values: pl.Series, levels: pl.Series) -> Ints:
    first = (levels.is_first_distinct() & levels.is_not_null()).arg_true()
    places = values.replace_strict(levels.gather(first), first, default=-1, return_dtype=pl.Int64)
    return places.to_numpy().astype(np.intp) if len(first) else np.full(len(values), -1, np.intp)


def spelt_as(labels: pl.Series, known: Levels) -> pl.Series:
    """Labels in the spelling and type of the known ones. Unknown labels that do not fit that type make all text."""
    known = as_series(known)
    at = pl.Series(match_labels(labels, known))
    matched = known.gather(at.set(at < 0, None)).alias(labels.name)
    if matched.null_count() == labels.null_count():
        return matched
    if is_text_column(labels) or is_text_column(known):
        matched, labels = (x.cast(pl.String) if is_text_column(x) else label_text(x) for x in (matched, labels))
    elif labels.dtype != known.dtype:
        converted = labels.cast(known.dtype, strict=False)
        if not label_text(converted).equals(label_text(labels)):
            return labels
        labels = converted
    return matched.zip_with(at >= 0, labels)


def sorted_codes(column: pl.Series) -> tuple[Ints, pl.Series]:
    """Each cell's place among the sorted distinct values, or -1 for a blank; and those values."""
    if column.null_count() == len(column):
        return np.full(len(column), -1), column.clear()
    if column.dtype in (pl.Int32, pl.Int64) and not column.has_nulls():
        numbers = column.to_numpy()
        least = numbers.min()
        if (span := int(numbers.max()) - int(least) + 1) <= max(len(column), _NARROW):  # close ids need no query
            places, rows = factorize([numbers - least], [span])
            return places, pl.Series(column.name, numbers[rows])
    if len(column) <= FEW_CELLS and column.dtype == pl.String:
        cells = column.to_list()
        words = sorted(set(cells) - {None})
        place = {word: i for i, word in enumerate(words)}
        return np.array([place.get(cell, -1) for cell in cells]), pl.Series(column.name, words, pl.String)
    known, places = without_nulls(column), np.full(len(column), -1, np.intp)
    distinct = known.unique(maintain_order=True)  # so that a sorted column is quick to sort
    if len(distinct) == len(column):
        order = distinct.arg_sort()
        places[order.to_numpy()] = np.arange(len(column))
        return places, distinct.gather(order)
    levels = distinct.sort()
    codes = known.cast(pl.Enum(levels)).to_physical() if column.dtype == pl.String else levels.search_sorted(known)
    places[column.is_not_null().to_numpy() if column.has_nulls() else slice(None)] = codes.to_numpy()
    return places, levels


def row_codes(columns: Sequence[pl.Series], height: int) -> Ints:
    """A number from 0 up for each distinct row of these columns, in sorted order; a blank is a value like any other."""
    coded = [sorted_codes(column.cast(pl.String) if is_text_column(column) else column) for column in columns]
    if not coded:
        return np.zeros(height, np.intp)
    if len(coded) == 1 and not columns[0].has_nulls():
        return coded[0][0]
    return factorize([codes + 1 for codes, _ in coded], [len(levels) + 1 for _, levels in coded])[0]


def row_of_each(codes: Ints) -> Ints:
    """For each of `row_codes`' numbers, a row that has it."""
    rows = np.empty(codes.max(initial=-1) + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return rows
