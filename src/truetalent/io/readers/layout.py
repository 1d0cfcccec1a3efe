"""Tell a grid's rows apart: titles, the rows of a header, data, notes, and the start of another table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from truetalent.errors import FileError
from truetalent.io.cells.blanks import is_blank
from truetalent.io.header import SORTED_BY, Header

HEAD_ROWS = 100  # the header must be among these
TALLEST = 4  # rows in one header

_FULL = 0.8  # of the usual count of cells, the share that makes a row as wide as the table
_FEWEST_NUMBERED = 4  # columns; 1, 2, 3 could be a record
_LABEL_WORDS = 4  # a lone cell of more words is a note
_TYPED_ROWS = 10  # from the middle of the first rows, which show the columns that hold numbers
_ID_HEADING = "-9999"  # what Sports-Reference calls its column of ids
_NUMBER = re.compile(r"[-+−(]?[$€£]?\s?[.,]?[0-9][-0-9.,:/%\s'’)€eE+TZ*]*$")
_YEAR = re.compile(r"(19|20)[0-9]{2}$")
_DATED = re.compile(r"(19|20)[0-9]{2}([0-9]{4})?$|.+[-/.].+[-/.]")
_CREDIT = re.compile(r"[#*†]+\s|©|provided by\b|(sources?|notes?|generated|exported|copyright)\b[^:]{0,12}:", re.I)
_REMARK = re.compile(rf"{_CREDIT.pattern}|(generated|exported|copyright)\b|.*\w:(\s|$)", re.I)

Row = Sequence[str]


@dataclass
class GridLayout:
    row: int  # the place of the header's last row
    header: Header
    headings: list[list[str]]  # the header's rows
    numeric: set[int]  # the places of the columns that hold numbers
    titles: dict[int, str]  # by place, the first cell of each row above the header

    @cached_property
    def _ends(self) -> set[str]:
        return {"", *(cells[at] for cells in self.headings for at in (0, -1))}

    @cached_property
    def label(self) -> int:
        """The place of the first column that names rows."""
        named = {i for cells in self.headings for i, cell in enumerate(cells) if cell and i < len(self.header.names)}
        return min(named - self.numeric, default=0)

    def verdict(self, cells: Row) -> str:
        """Why a row below the header is not data: 'blank', 'header' or 'note'. For data, ''."""
        width = len(self.header.names)
        first = cells[0].strip("\ufeff ") if cells else ""
        last = cells[-1].strip() if cells else ""
        if len(cells) == width and first != last and first not in self._ends and last not in self._ends:
            return ""
        tidy = tidied(cells)
        filled = [(i, cell) for i, cell in enumerate(tidy) if cell]
        if not filled:
            return "blank"
        for heading in self.headings:
            same = sum(i < len(heading) and cell == heading[i] for i, cell in filled)
            if same >= min(2, width) and 2 * same > len(filled):
                return "header"
        place, opening = filled[0]
        numbers = [cell for i, cell in filled if i in self.numeric]
        if len(numbers) > 1 and set(tidy) == {opening} and _is_word(opening):
            return "note"  # a banner across the table, such as a division's name, copied into every cell
        if width == 1 or (len(cells) >= width and 2 * len(filled) > width):
            return ""
        if len(filled) == 1:
            wordy = place in self.numeric and _is_word(opening)
            return (
                "note"
                if wordy or len(cells) < width or _REMARK.match(opening) or opening.count(" ") >= _LABEL_WORDS
                else ""
            )
        all_numbers = len(numbers) > 1 and all(map(_NUMBER.match, numbers))
        return "note" if _CREDIT.match(opening) and len(filled) < width and not all_numbers else ""

    def is_wordy(self, cells: Row) -> bool:
        """Whether a row has only words, some of them where this table has numbers or nothing."""
        filled = {i: cell for i, cell in enumerate(tidied(cells)) if cell}
        misplaced = any(i in self.numeric or i >= len(self.header.names) for i in filled)
        return misplaced and all(map(_is_word, filled.values()))

    def has_headings(self, rows: Sequence[Row], numeric_only: bool) -> bool:
        """Whether each of these rows says nothing but what one of the header's does."""

        def said(cells: Row) -> set[tuple[int, str]]:
            kept = ((i, cell) for i, cell in enumerate(cells) if cell and (i in self.numeric or not numeric_only))
            return {(i, cell.casefold().rstrip(SORTED_BY)) for i, cell in kept if cell != _ID_HEADING}

        return all(any(said(cells) <= said(heading) for heading in self.headings) for cells in rows)


def tidied(cells: Row) -> list[str]:
    return [" ".join(cell.replace("\ufeff", "").split()) for cell in cells]


def opening_headings(grid: Sequence[Row]) -> list[list[str]]:
    """The rows of a header, if the grid opens with one: a name stands over every number of the row below them."""
    above: list[list[str]] = []
    for cells in map(tidied, grid[: TALLEST + 1]):
        numbers = {i: cell for i, cell in enumerate(cells) if _NUMBER.match(cell) and cell != _ID_HEADING}
        if numbers and not _are_years(list(numbers.values())):
            names = [tuple(row[i] for row in above if i < len(row) and _is_name(row[i])) for i in numbers]
            named = all(name or i == 0 for i, name in zip(numbers, names, strict=True))
            return above if any(names) and named and len(set(names)) >= min(2, len(names)) else []
        if not any(cells if above else cells[1:]) or _REMARK.match(cells[0]):
            break
        above.append(cells)
    return []


def find_layout(head: Sequence[Row], name: str, at_top: bool = True) -> GridLayout:
    """The layout of the first table in these rows. `at_top` says that they start the file."""
    tidy = [["" if cell.startswith("Unnamed: ") else cell for cell in tidied(cells)] for cells in head]  # from pandas
    rows = {at: cells for at, cells in enumerate(tidy[: _first_table_ends(tidy, at_top)]) if any(cells)}
    if not rows:
        raise FileError(f"{name} is empty. Give a table with a header row and data.")
    row, numeric = _main_heading(rows)
    top = bottom = row
    while row - top < TALLEST - 1 and _is_over_header(rows.get(top - 1, [])):
        top -= 1
    while bottom - top < TALLEST - 1 and _is_sub_header(rows.get(bottom + 1, []), rows[bottom], numeric, top < bottom):
        bottom += 1
    headings = [[re.sub(r"^'(?=[=+@-])", "", cell) for cell in rows[at]] for at in range(top, bottom + 1)]
    width = max(map(len, headings[row - top :]))
    header = Header.of_rows([[*cells[:width], *[""] * (width - len(cells))] for cells in headings])
    if _numbers_the_columns(rows.get(bottom + 1, []), numeric):
        bottom += 1
        headings.append(rows[bottom])
    titles = {at: next(filter(None, cells)) for at, cells in rows.items() if at < top}
    return GridLayout(bottom, header, headings, numeric, titles)


def _first_table_ends(rows: list[list[str]], at_top: bool) -> int:
    """At the gap before a header or a row of words. Atop a file, one row of figures or some settings is no table."""
    for start in range(len(rows)):
        first = start + len(opening_headings(rows[start : start + TALLEST + 1]))
        body = [[cell for cell in cells if cell] for cells in rows[first : first + 2]]
        if first > start and (not at_top or sum(len(cells) > 2 or _is_count(cells) for cells in body) == 2):
            end = first + 1
            for at in range(end, len(rows)):
                wordy = sum(map(bool, rows[at])) > 1 and not any(map(_NUMBER.match, rows[at]))
                if at > end and (wordy or opening_headings(rows[at:])):
                    return end
                if sum(map(bool, rows[at])) > 1:
                    end = at + 1
            break
    return len(rows)


def _is_count(pair: list[str]) -> bool:
    return len(pair) == 2 and bool(_NUMBER.match(pair[1])) and not (_DATED.match(pair[1]) or _REMARK.match(pair[0]))


def _main_heading(rows: dict[int, list[str]]) -> tuple[int, set[int]]:
    """The row with most names among the wide rows above the first row of numbers; and the columns of numbers."""
    filled = {at: sum(map(bool, cells)) for at, cells in rows.items()}
    counts = Counter(filled.values())
    usual = max(counts, key=lambda count: (counts[count] * count * count, count))
    wide = [at for at in rows if 2 * filled[at] >= usual and filled[at] >= min(2, usual)]
    numeric = _numeric([rows[at] for at in wide[len(wide) // 2 :][:_TYPED_ROWS]])
    holds_years = all(map(_YEAR.match, _among(rows[wide[-1]], numeric)))
    above: dict[int, set[str]] = {}  # the names in each
    for at in wide:
        cells = _among(rows[at], numeric)
        years = _are_years(cells) and not holds_years
        if years or (2 * sum(bool(_NUMBER.match(cell)) for cell in cells) <= len(cells) and (cells or not above)):
            above[at] = {cell for cell in rows[at] if cell and (years or not _NUMBER.match(cell))}
        elif filled[at] >= _FULL * usual and at + 1 in rows and not rows[at][0].endswith(":"):
            break

    def merit(at: int) -> tuple[int, bool, bool]:
        return min(len(above[at]), usual) - _repeats(rows[at]), not _REMARK.match(rows[at][0]), at + 1 in rows

    full = next(at for at in wide if filled[at] >= _FULL * usual)
    row = max(above, key=merit, default=full)
    short = filled[row] < _FULL * usual and full > row and len(rows[row]) < len(rows[full])
    return full if short and not any(map(_NUMBER.match, rows[full])) else row, numeric


def _is_over_header(cells: list[str]) -> bool:
    return any(cells[1:]) and not _REMARK.match(cells[0])


def _is_sub_header(cells: list[str], above: list[str], numeric: set[int], tall: bool) -> bool:
    """Whether a row goes on with the header: it has names where data have numbers, and no label of its own."""
    lead = next(i for i, cell in enumerate(above) if cell)
    names, over = _among(cells, numeric), [cell for i, cell in enumerate(above) if i in numeric and i >= lead]
    spans = "" in over or _repeats(over) > 0
    if not any(cells) or not (all(map(_is_word, names)) or (spans and all(map(_YEAR.match, names)))):
        return False
    if not names:  # pandas puts the name of the index on a row of its own
        return tall and not any(cell and heading for cell, heading in zip(cells, above, strict=False))
    unlabelled = lead > 0 and not any(cells[:lead])  # as a row of units is, where the labels have no heading
    return cells[lead : lead + 1] in ([""], [above[lead]]) or (lead in numeric and (spans or unlabelled))


def _numbers_the_columns(cells: list[str], numeric: set[int]) -> bool:
    """Whether a row is the 1, 2, 3 or (1), (2), (3) of an official table, even where the rows below have words."""
    filled = {i: cell.strip("()").removesuffix(".0") for i, cell in enumerate(cells) if cell}
    counting = list(filled.values()) == [str(i + 1) for i in range(len(filled))]
    return counting and len(filled) >= _FEWEST_NUMBERED and not numeric.issuperset(filled)


def _is_word(cell: str) -> bool:
    return not _NUMBER.match(cell) and not is_blank(cell)


def _is_name(cell: str) -> bool:
    return _is_word(cell) or bool(_YEAR.match(cell))


def _are_years(cells: list[str]) -> bool:
    """Whether these are years as headings have them: with none skipped, or each more than once."""
    years = {int(cell) for cell in cells} if all(map(_YEAR.match, cells)) else set()
    return len(years) > 1 and (max(years) - min(years) == len(years) - 1 or len(cells) >= 2 * len(years))


def _among(cells: list[str], places: set[int]) -> list[str]:
    return [cell for i, cell in enumerate(cells) if i in places and not is_blank(cell)]


def _repeats(cells: list[str]) -> int:
    return sum(a == b != "" for a, b in pairwise(cells))


def _numeric(rows: list[list[str]]) -> set[int]:
    """The places of the columns in which at least half of the filled cells are numbers."""
    votes: Counter[int] = Counter()
    for cells in rows:
        for i, cell in enumerate(cells):
            if not is_blank(cell):
                votes[i] += 1 if _NUMBER.match(cell) else -1
    return {i for i, vote in votes.items() if vote >= 0}
