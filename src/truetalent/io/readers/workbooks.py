"""Read one sheet of an Excel workbook, through fastexcel."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from xml.etree import ElementTree

import fastexcel
import polars as pl

from truetalent.errors import FileError, listed
from truetalent.io.readers.grid import MAX_UNPACKED_BYTES, read_grid, sheet_index, split_sheet
from truetalent.io.table import Table, reason

MAX_SHEET_CELLS = 50_000_000

_CORNER = re.compile(rb'dimension ref="[A-Z0-9]+:([A-Z]{1,9})([0-9]{1,12})"')
_FILLED = re.compile(rb' r="([A-Za-z]{1,20})([0-9]{1,20})"[^>/]*>')
_BARE_ROW = re.compile(rb' r="([0-9]{1,20})"[^>/]*><(?:\w+:)?c(?![^>]* r=)')  # whose cells do not say where they are
_STRINGS = re.compile(rb'uniqueCount="([0-9]{1,20})"')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')
_EARLY_DATE = r"^(1899|190[0-9])-[0-9]{2}-[0-9]{2} "  # how the library writes a duration of up to ten years
_UNZIPPING = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError, OverflowError, OSError)
_SECOND, _DAY = 1000, 86_400_000  # milliseconds

_Merge = tuple[int, int, int]  # a column, and its first and last rows, all from 0


def read_workbook(raw: bytes, name: str, sheet: str | int | None) -> Table:
    """Without `sheet`, the first visible one that holds a table of numbers."""
    try:
        merges = _surveyed(raw, name)
        book = fastexcel.read_excel(raw)
        titles = book.sheet_names
        sheet, which = split_sheet(sheet)
        if len(titles) == 1 and str(sheet).isdecimal() and str(sheet) not in ("1", *titles):
            sheet, which = 1, str(sheet)  # with one sheet, a number can only mean a table
        places = range(len(titles)) if sheet is None else [sheet_index(sheet, titles, "sheet")]
        if not places:
            raise FileError(f"{name} has no sheets. Save it again from a spreadsheet.")
        at, cells = _first_with_data(book, places, merges)
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _damaged(name, error) from None
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # each Rust library has its own, and exports none
            raise
        raise _damaged(name, error) from None
    table = read_grid(cells.iter_rows(), f"{name} (sheet {titles[at]})", which, prefix=f"{titles[at]}:")
    if sheet is None and len(titles) > 1:
        others = listed((title for title in titles if title != titles[at]), "or")
        table.notes.insert(0, f"The sheet {titles[at]} was read. For {others}, give `sheet`.")
    return table


def _first_with_data(
    book: fastexcel.ExcelReader, places: Sequence[int], merges: dict[str, list[_Merge]]
) -> tuple[int, pl.DataFrame]:
    """If none looks like the data, the first."""
    for at in places:
        cells, is_data = _cells(book, at, merges)
        if is_data or len(places) == 1:
            return at, cells
    return places[0], _cells(book, places[0], merges)[0]


def _surveyed(raw: bytes, name: str) -> dict[str, list[_Merge]]:
    """The cells that are merged down on each sheet of an xlsx file, which the library does not give.

    It lays out a sheet's whole rectangle, so a stray cell in a far corner, which would exhaust memory, is refused.
    """
    merges: dict[str, list[_Merge]] = {}
    with suppress(*_UNZIPPING, KeyError, ElementTree.ParseError):
        archive = zipfile.ZipFile(io.BytesIO(raw))
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise FileError(f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB. Save its table as CSV.")
        for part in archive.namelist():
            if "sharedstrings" in part.lower():
                _check_strings(archive, part, name)
            xml = archive.read(part) if "worksheets/" in part else b""
            if _may_be_vast(xml) and _area(_filled(xml)) > MAX_SHEET_CELLS:
                raise FileError(
                    f"A sheet of {name} spans more than {MAX_SHEET_CELLS:,} cells. "
                    "Delete any stray cell far below or beside the table, or save it as CSV."
                )
            found = _MERGED.findall(xml, max(0, xml.rfind(b"sheetData")))
            if down := [(_place(at), int(top) - 1, int(end) - 1) for at, top, end in found if top != end]:
                merges[part.rpartition("/")[2]] = down
        if merges:
            return {title: merges.get(part, []) for title, part in _parts(archive).items()}
    return {}


def _check_strings(archive: zipfile.ZipFile, part: str, name: str) -> None:
    """The library makes room for as many texts as the file claims to have."""
    with archive.open(part) as stream:
        claimed = _STRINGS.search(stream.read(5000))
    if claimed and int(claimed[1]) > MAX_SHEET_CELLS:
        raise _damaged(name, ValueError(f"it claims to hold {int(claimed[1]):,} texts"))


def _filled(xml: bytes) -> list[tuple[bytes, bytes]]:
    return [*_FILLED.findall(xml), *((b"A", row) for row in _BARE_ROW.findall(xml))]


def _may_be_vast(xml: bytes) -> bool:
    """A quick look. The declared size counts cells that are only formatted, and some programs leave it too small."""
    if not (declared := _CORNER.search(xml[:5000])):
        return True
    letters, digits = map(len, declared.groups())
    longer = rb' r="(?:[A-Za-z]{%d}|[A-Za-z]*[0-9]{%d})' % (letters + 1, digits + 1)
    return _area([(b"Z" * letters, b"9" * digits)]) > MAX_SHEET_CELLS or bool(re.search(longer, xml))


def _parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """The file name of each sheet."""
    book, links = (ElementTree.fromstring(archive.read(f"xl/{p}")) for p in ("workbook.xml", "_rels/workbook.xml.rels"))
    files = {link.attrib["Id"]: link.attrib["Target"].rpartition("/")[2] for link in links}
    sheets = book.iterfind("{*}sheets/{*}sheet")
    return {sheet.attrib["name"]: files[link] for sheet in sheets for key, link in sheet.items() if key.endswith("}id")}


def _place(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1)


def _area(cells: list[tuple[bytes, bytes]]) -> int:
    """The cells in the rectangle from A1 that holds all these, each given as its letters and its number."""
    letters = max((column.upper() for column, _ in cells), key=lambda column: (len(column), column), default=b"")
    return (_place(letters) + 1) * max((int(row) for _, row in cells), default=0)


def _damaged(name: str, error: BaseException) -> FileError:
    return FileError(
        f"{name} cannot be read as a workbook ({reason(error)}). Save it again as .xlsx, with no password."
    )


def _cells(book: fastexcel.ExcelReader, at: int, merges: dict[str, list[_Merge]]) -> tuple[pl.DataFrame, bool]:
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
    if any(words.str.contains(_EARLY_DATE).any() for words in text):
        spans = book.load_sheet(at, header_row=None, skip_rows=0, dtypes="duration").to_polars()
        exact = [_with_clocks(words, span.dt.total_milliseconds()) for words, span in zip(exact, spans, strict=True)]
    if down := merges.get(sheet.name):
        exact = _merged_down(exact, down, sheet.selected_columns[0].absolute_index if exact else 0)
    cells = pl.DataFrame([column.fill_null("") for column in exact])
    digits = max((column.str.contains("^[-+$]?[0-9.][^A-Za-z]*$").sum() for column in cells), default=0)
    return cells, sheet.visible == "visible" and cells.width > 1 and digits >= max(2, len(cells) / 2)


def _with_clocks(words: pl.Series, span: pl.Series) -> pl.Series:
    """Times as h:mm:ss. The library writes them as early dates, but true dates are whole days, and not all so early."""
    early = words.str.contains(_EARLY_DATE).fill_null(False)
    if not early.any() or span.filter(~early).is_not_null().any() or ((span % _DAY == 0) & (span > 60 * _DAY)).all():
        return words
    length = pl.lit(span.abs())
    clock = pl.format(
        "{}{}:{}:{}",
        pl.when(span < 0).then(pl.lit("-")).otherwise(pl.lit("")),
        length // (3600 * _SECOND),
        (length // (60 * _SECOND) % 60).cast(pl.String).str.zfill(2),
        (length % (60 * _SECOND)).cast(pl.String).str.zfill(5).str.replace("(...)$", ".$1").str.strip_suffix(".000"),
    )
    return pl.select(clock.fill_null(words).alias(words.name)).to_series()


def _merged_down(columns: list[pl.Series], merges: list[_Merge], margin: int) -> list[pl.Series]:
    """A label merged down belongs to each of its rows. A number may be their total, and is left on the first."""
    lists = {at: columns[at].to_list() for at in {at - margin for at, _, _ in merges} if 0 <= at < len(columns)}
    for at, top, end in merges:
        cells = lists.get(at - margin, [])
        if top < len(cells) and cells[top] and (at == margin or not re.fullmatch(r"[-+.0-9e]+", cells[top])):
            cells[top : end + 1] = [cells[top]] * len(cells[top : end + 1])
    return [pl.Series(old.name, lists[at], pl.String) if at in lists else old for at, old in enumerate(columns)]
