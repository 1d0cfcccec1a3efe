"""Read one sheet of an Excel workbook, through fastexcel."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress

import fastexcel
import polars as pl

from truetalent.errors import FileError, listed, unknown
from truetalent.io.readers.grid import MAX_UNPACKED_BYTES, read_grid
from truetalent.io.table import Table, reason

MAX_SHEET_CELLS = 50_000_000

_CORNER = re.compile(rb'dimension ref="[A-Z0-9]+:([A-Z]{1,9})([0-9]{1,12})"')
_FILLED = re.compile(rb'c r="([A-Z]{1,9})([0-9]{1,12})"[^>/]*>')


def read_workbook(raw: bytes, name: str, sheet: str | int | None) -> Table:
    """Without `sheet`, the first visible one that holds a table of numbers."""
    try:
        _check_size(raw, name)
        book = fastexcel.read_excel(raw)
        titles = book.sheet_names
        places = range(len(titles)) if sheet is None else [sheet_index(sheet, titles, "sheet")]
        if not places:
            raise FileError(f"{name} has no sheets. Save it again from a spreadsheet.")
        at, cells = _first_with_data(book, places)
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _damaged(name, error) from None
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # each Rust library has its own, and exports none
            raise
        raise _damaged(name, error) from None
    table = read_grid(cells.iter_rows(), f"{name} (sheet {titles[at]})")
    if sheet is None and len(titles) > 1:
        others = listed((title for title in titles if title != titles[at]), "or")
        table.notes.insert(0, f"The sheet {titles[at]} was read. For {others}, give sheet.")
    return table


def _first_with_data(book: fastexcel.ExcelReader, places: Sequence[int]) -> tuple[int, pl.DataFrame]:
    """If none looks like the data, the first."""
    for at in places:
        cells, is_data = _cells(book, at)
        if is_data or len(places) == 1:
            return at, cells
    return places[0], _cells(book, places[0])[0]


def _check_size(raw: bytes, name: str) -> None:
    """The library lays out a sheet's whole rectangle, so one stray cell in a far corner would exhaust memory."""
    with suppress(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError, OverflowError, OSError):
        archive = zipfile.ZipFile(io.BytesIO(raw))
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise FileError(f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB. Save its table as CSV.")
        for part in archive.namelist():
            xml = archive.read(part) if "worksheets/" in part else b""
            declared = _CORNER.findall(xml[:5000])  # quick to find, but it counts cells that are only formatted
            if (not declared or _area(declared) > MAX_SHEET_CELLS) and _area(_FILLED.findall(xml)) > MAX_SHEET_CELLS:
                raise FileError(
                    f"A sheet of {name} spans more than {MAX_SHEET_CELLS:,} cells. "
                    "Delete any stray cell far below or beside the table, or save it as CSV."
                )


def _area(cells: list[tuple[bytes, bytes]]) -> int:
    """The cells in the rectangle from A1 that holds all these, each given as its letters and its number."""
    letters = max((column for column, _ in cells), key=lambda column: (len(column), column), default=b"")
    columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
    return int(columns * max((int(row) for _, row in cells), default=0))


def _damaged(name: str, error: BaseException) -> FileError:
    return FileError(
        f"{name} cannot be read as a workbook ({reason(error)}). Save it again as .xlsx, with no password."
    )


def sheet_index(wanted: str | int, titles: Sequence[str], what: str) -> int:
    """The place of a sheet given by name, whatever its case, or by number, counting from 1."""
    text = str(wanted)
    if not isinstance(wanted, int) or not 1 <= wanted <= len(titles):
        for spelt in (str, lambda title: title.strip().casefold()):
            if spelt(text) in (spellings := [spelt(title) for title in titles]):
                return spellings.index(spelt(text))
    if text in map(str, range(1, len(titles) + 1)):
        return int(text) - 1
    raise FileError(f"{unknown(what, wanted, titles)} A number counts from 1.")


def _cells(book: fastexcel.ExcelReader, at: int) -> tuple[pl.DataFrame, bool]:
    """A sheet as text, and whether it looks like the data."""
    sheet = book.load_sheet(at, header_row=None, skip_rows=0, dtypes="string")
    text = sheet.to_polars()
    numbers = book.load_sheet(at, header_row=None, skip_rows=0, dtypes="float").to_polars()
    # As text, the library rounds a number to nine places.
    exact = [
        number.cast(pl.String).zip_with(
            (number - words.cast(pl.Float64, strict=False)).fill_nan(0).fill_null(0) != 0, words
        )
        for words, number in zip(text, numbers, strict=True)
    ]
    cells = pl.DataFrame([column.fill_null("") for column in exact])
    digits = max((column.str.contains("^[-+$]?[0-9.][^A-Za-z]*$").sum() for column in cells), default=0)
    return cells, sheet.visible == "visible" and cells.width > 1 and digits >= max(2, len(cells) / 2)
