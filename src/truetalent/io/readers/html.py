"""Read an HTML table, such as Sports-Reference saves under the name .xls, expanding its spanned cells."""

from collections.abc import Sequence
from html.parser import HTMLParser

from truetalent.errors import FileError
from truetalent.io.readers.grid import read_grid, sheet_index, split_sheet
from truetalent.io.table import Table, reason

MAX_SPAN = 200  # columns or rows that one cell may cover


def read_page(text: str, name: str, sheet: str | int | None) -> Table:
    """The page's longest table, or the one whose id or number is `sheet`."""
    parser = _Tables()
    try:
        parser.feed(text + "</table>")
        parser.close()
    except (AssertionError, ValueError) as error:
        raise FileError(f"{name} cannot be read as a web page ({reason(error)}). Save its table as CSV.") from None
    if not parser.grids:
        raise FileError(f"{name} is a web page with no table in it. Save the table as CSV or as a workbook.")
    sheet, which = (sheet, None) if sheet in parser.titles else split_sheet(sheet)
    sizes = [len(grid) for grid in parser.grids]
    at = sizes.index(max(sizes)) if sheet is None else sheet_index(sheet, parser.titles, "table")
    table = read_grid(_with_ids(parser.grids[at]), name, which, prefix=f"{at + 1}:")
    if sheet is None and len(sizes) > 1:
        table.notes.insert(
            0, f"Table {at + 1}, the longest of the page's {len(sizes)}, was read. For another, give `sheet`."
        )
    return table


class _Row(list[str]):
    player_id = ""
    has_data = False


def _with_ids(grid: list[_Row]) -> Sequence[list[str]]:
    """Sports-Reference keeps a player's id in an attribute. Give it a column, as its CSV does."""
    first = next((i for i, row in enumerate(grid) if row.player_id), 0)
    header = next((row for row in reversed(grid[:first]) if not row.has_data), None)
    if header is None:
        return grid
    return [[*row, "player id" if row == header else row.player_id] if len(row) == len(header) else row for row in grid]


class _Tables(HTMLParser):
    """A heading fills every column that it spans, a data cell only the first; either fills the rows that it spans."""

    def __init__(self) -> None:
        super().__init__()
        self.grids: list[list[_Row]] = []
        self.titles: list[str] = []
        self._open: list[list[_Row]] = []
        self._cell: list[str] | None = None
        self._shape = (False, 1, 1)  # a heading?, columns, rows
        self._below: dict[int, tuple[int, str]] = {}  # by column: how many more rows a cell covers, and its text

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("table", "tr", "td", "th"):
            self._end_cell()
        if tag == "table":
            self._open.append([])
            self.grids.append(self._open[-1])
            self.titles.append(dict(attrs).get("id") or str(len(self.grids)))
            self._below = {}
        elif tag == "tr" and self._open:
            self._open[-1].append(_Row())
            self._fill_from_above()
        elif tag in ("td", "th") and self._open and self._open[-1]:
            row = self._open[-1][-1]
            row.player_id = row.player_id or dict(attrs).get("data-append-csv") or ""
            row.has_data |= tag == "td"
            spans = [(dict(attrs).get(key) or "").strip() for key in ("colspan", "rowspan")]
            columns, rows = (min(max(int(span[:6]), 1), MAX_SPAN) if span.isdecimal() else 1 for span in spans)
            self._cell, self._shape = [], (tag == "th", columns, rows)
        elif tag == "br":
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("table", "tr", "td", "th"):
            self._end_cell()
        if tag == "table" and self._open:
            self._open.pop()

    def handle_data(self, data: str) -> None:
        if self._cell is not None:
            self._cell.append(data)

    def _end_cell(self) -> None:
        if self._cell is None:
            return
        text, row, (heading, columns, rows) = " ".join("".join(self._cell).split()), self._open[-1][-1], self._shape
        # One that starts a row and spans most of it is a note, and leaves the row short.
        for i in range(1 if not heading and not any(row) and columns > 2 + len(row) else columns):
            row.append(text if i == 0 or (heading and len(self._open[-1]) < 4) else "")
            if rows > 1:
                self._below[len(row) - 1] = (rows - 1, row[-1])
        self._cell = None
        self._fill_from_above()

    def _fill_from_above(self) -> None:
        row = self._open[-1][-1]
        while len(row) in self._below:
            left, text = self._below.pop(len(row))
            if left > 1:
                self._below[len(row)] = (left - 1, text)
            row.append(text)
