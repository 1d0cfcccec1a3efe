"""Finding the table in a grid of text: under titles and over-headers, and among blank, note and repeated rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise

import numpy as np
import polars as pl

from truetalent.errors import FileError, listed
from truetalent.io.cells.numbers import ABSENT, BLANKS
from truetalent.io.header import Header
from truetalent.io.readers.outline import outer_labels
from truetalent.io.table import Table

HEAD_ROWS = 100  # the header must be among these
MAX_CELLS = 200_000_000  # in a file that needs tidying row by row
MAX_UNPACKED_BYTES = 1 << 31

_BATCH = 1_000_000  # cells held as Python objects at a time
_FULL = 0.8  # of the usual count of cells, the share that makes a row as wide as the table
_NUMBER = re.compile(r"[-+−(]?[$€£]?\s?[.,]?[0-9][-0-9.,:/%\s'’)€eE+TZ]*$")
_CREDIT = re.compile(r"[#*†]+\s|©|provided by\b|(sources?|notes?|generated|exported|copyright)\b[^:]{0,12}:", re.I)
_REMARK = re.compile(rf"{_CREDIT.pattern}|(generated|exported|copyright)\b|.*\w:(\s|$)", re.I)
_BLANKS, _ABSENT = frozenset(BLANKS), re.compile(ABSENT)


@dataclass
class GridLayout:
    row: int  # the header's place
    header: Header
    headings: list[list[str]]  # the header, and the over-header if there is one
    numeric: set[int]  # the places of the columns that hold numbers

    @cached_property
    def _ends(self) -> set[str]:
        return {"", *(cells[at] for cells in self.headings for at in (0, -1))}

    def notes(self, head: Sequence[Sequence[str]]) -> list[str]:
        titles = [at + 1 for at in range(self.row + 1 - len(self.headings)) if any(_tidy(head[at]))]
        notes = [f"Skipped as above the header: {row_list(titles)}."] if titles else []
        if len(self.headings) > 1:
            notes.append(f"Row {self.row + 1} was read as the header, and row {self.row} as headings over it.")
        return notes

    def verdict(self, cells: Sequence[str]) -> str:
        """Why a row below the header is not data: 'blank', 'header' or 'note'. For data, ''."""
        width = len(self.header.names)
        first = cells[0].strip("\ufeff ") if cells else ""
        last = cells[-1].strip() if cells else ""
        if len(cells) == width and first != last and first not in self._ends and last not in self._ends:
            return ""
        tidy = _tidy(cells)
        filled = [(i, cell) for i, cell in enumerate(tidy) if cell]
        if not filled:
            return "blank"
        for heading in self.headings:
            same = sum(i < len(heading) and cell == heading[i] for i, cell in filled)
            if same >= min(2, width) and 2 * same > len(filled):
                return "header"
        place, opening = filled[0]
        numbers = [cell for i, cell in filled if i in self.numeric]
        if len(numbers) > 1 and set(tidy) == {opening} and not _NUMBER.match(opening) and not _is_blank(opening):
            return "note"  # a banner across the table, such as a division's name, copied into every cell
        if width == 1 or (len(cells) >= width and 2 * len(filled) > width):
            return ""
        wordy = place in self.numeric and not _NUMBER.match(opening) and not _is_blank(opening)
        if len(filled) == 1:
            return "note" if wordy or len(cells) < width or _REMARK.match(opening) or opening.count(" ") > 3 else ""
        return "note" if _CREDIT.match(opening) and len(filled) < width and not _all_numbers(numbers) else ""


def _is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS or bool(_ABSENT.match(cell))


def _tidy(cells: Sequence[str]) -> list[str]:
    return [" ".join(cell.replace("\ufeff", "").split()) for cell in cells]


def find_layout(head: Sequence[Sequence[str]], name: str) -> GridLayout:
    """The header is the row with most names among the wide rows above the first row of numbers."""
    tidy = (["" if cell.startswith("Unnamed: ") else cell for cell in _tidy(cells)] for cells in head)  # from pandas
    rows = {at: cells for at, cells in enumerate(tidy) if any(cells)}
    if not rows:
        raise FileError(f"{name} is empty. Give a table with a header row and data.")
    filled = {at: sum(map(bool, cells)) for at, cells in rows.items()}
    counts = Counter(filled.values())
    usual = max(counts, key=lambda count: (counts[count] * count * count, count))
    wide = [at for at in rows if 2 * filled[at] >= usual and filled[at] >= min(2, usual)]
    numeric = _numeric([rows[at] for at in wide[len(wide) // 2 :][:10]])
    above: list[int] = []
    for at in wide:
        cells = [cell for i, cell in enumerate(rows[at]) if i in numeric and not _is_blank(cell)]
        if 2 * sum(bool(_NUMBER.match(cell)) for cell in cells) <= len(cells) and (cells or not above):
            above.append(at)
        elif filled[at] >= _FULL * usual and at + 1 in rows and not rows[at][0].endswith(":"):
            break

    def merit(at: int) -> tuple[int, bool, bool]:
        names = {cell for cell in rows[at] if cell and not _NUMBER.match(cell)}
        return min(len(names), usual) - _repeats(rows[at]), not _REMARK.match(rows[at][0]), at + 1 in rows

    full = next(at for at in wide if filled[at] >= _FULL * usual)
    row = max(above, key=merit, default=full)
    if filled[row] < _FULL * usual and full > row and len(rows[row]) < len(rows[full]) and _all_words(rows[full]):
        row = full
    rows[row] = [re.sub(r"^'(?=[=+@-])", "", cell) for cell in rows[row]]
    over = rows.get(row - 1, [])
    if not any(over[1:]) or _REMARK.match(over[0]):
        return GridLayout(row, Header(rows[row]), [rows[row]], numeric)
    spans = over + [""] * (len(rows[row]) - len(over))
    if not _repeats(over):  # merged cells, whose text stands only in the first
        for i in range(1, len(spans)):
            spans[i] = spans[i] or spans[i - 1]
    return GridLayout(row, Header(rows[row], spans), [rows[row], over], numeric)


def _repeats(cells: list[str]) -> int:
    return sum(a == b != "" for a, b in pairwise(cells))


def _all_numbers(cells: list[str]) -> bool:
    return len(cells) > 1 and all(map(_NUMBER.match, cells))


def _all_words(cells: list[str]) -> bool:
    return not any(_NUMBER.match(cell) for cell in cells)


def _numeric(rows: list[list[str]]) -> set[int]:
    """The places of the columns in which at least half of the filled cells are numbers."""
    votes: Counter[int] = Counter()
    for cells in rows:
        for i, cell in enumerate(cells):
            if not _is_blank(cell):
                votes[i] += 1 if _NUMBER.match(cell) else -1
    return {i for i, vote in votes.items() if vote >= 0}


def read_grid(records: Iterable[Sequence[str]], name: str, ragged: bool = False) -> Table:
    """`ragged` says that separators make the cells, so that a row longer than the header has slipped."""
    records = iter(records)
    head = list(islice(records, HEAD_ROWS))
    layout = find_layout(head, name)
    width = len(layout.header.names)
    skipped: dict[str, list[int]] = {"blank": [], "header": [], "note": []}
    batches: list[pl.DataFrame] = []
    batch: list[Sequence[str]] = []
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    number = layout.row + 1
    for number, cells in enumerate(chain(head[layout.row + 1 :], records), layout.row + 2):
        if verdict := layout.verdict(cells):
            skipped[verdict].append(number)
            continue
        if len(cells) != width:
            if ragged and any(_tidy(cells[width:])):
                raise FileError(
                    f"Row {number} of {name} has {len(cells)} cells, but the header has {width}. "
                    "Put quotes round any cell that holds the separator, or name every column."
                )
            cells = [*cells[:width], *[""] * (width - len(cells))]
        batch.append(cells)
        if len(batch) * width >= _BATCH:
            batches.append(pl.DataFrame(batch, schema, orient="row"))
            batch = []
            if len(batches) * _BATCH > MAX_CELLS:
                raise FileError(f"{name} has more than {MAX_CELLS:,} cells and needs tidying. Save it as Parquet.")
    places = {column: i for i, column in enumerate(layout.header.names)}

    def written(at: int) -> pl.Series:
        last = pl.Series([cells[at] or None for cells in batch], dtype=pl.String)
        return pl.concat([*(frame.to_series(at).replace("", None) for frame in batches), last]) if batches else last

    outer = outer_labels(written, width)

    def get(column: str) -> pl.Series:
        return outer[at] if (at := places[column]) in outer else written(at)

    notes = [f"A blank in {layout.header.names[at]} was read as the label above it." for at in outer]
    rows = np.setdiff1d(np.arange(layout.row + 2, number + 1), [*chain(*skipped.values())], assume_unique=True)
    skipped["blank"] = [at for at in skipped["blank"] if len(rows) and at < rows[-1]]
    return Table(layout.header, get, rows, untyped=True, notes=layout.notes(head) + _skipped(skipped) + notes)


def _skipped(rows: dict[str, list[int]]) -> list[str]:
    words = {"blank": "blank", "header": "the header again", "note": "notes, not data"}
    return [f"Skipped as {words[kind]}: {row_list(numbers)}." for kind, numbers in rows.items() if numbers]


def row_list(rows: Sequence[int]) -> str:
    return f"{'rows' if len(rows) > 1 else 'row'} {listed(rows, most=6)}"
