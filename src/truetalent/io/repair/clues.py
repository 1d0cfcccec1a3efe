"""Signs of totals that cost next to nothing, so that a large table is searched only if it shows one."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.cells.labels import row_codes
from truetalent.io.repair.ledger import LARGER, MOST_TIMES, Uses, common_unit, used_numbers
from truetalent.io.table import Table
from truetalent.numerics.scatter import sum_at

SEARCHED_ROWS = 20_000  # a table of no more is always searched
FIRST_ROWS = 1000  # of a larger one, which are searched
_TIMES = np.arange(2, MOST_TIMES + 1)
_NEAR = 0.03  # of all trials, the gap that rounding or withheld parts may leave
_NEARLY_ALL = 0.95  # of the entities, since a few may have no total
_ENTITIES, _FEWEST_SUMS = 32, 10  # in memory, whose rows are added up; and the fewest sums that can show a factor


def has_a_grand_total(sizes: Floats, heights: Floats | None = None) -> bool:
    """Whether a large row, or a group of so many large rows, holds a half or a third of everything, or the like."""
    top = np.argmax(sizes)
    return _is_grand(sizes[top], sizes.sum(), 1 / len(sizes) if heights is None else heights[top] / heights.sum())


def _is_grand(size: float, total: float, share_of_rows: float) -> bool:
    return bool((abs(_TIMES * size - total) < _NEAR * total).any() and size > LARGER * share_of_rows * total)


def are_multiples(sums: Sequence[Floats], cells: Sequence[Floats]) -> bool:
    """Whether entities' sums have a factor that their rows' cells lack: a total beside its parts makes them even."""
    seen = np.empty(0)
    for column, rows in zip(sums, cells, strict=True):
        counts = column[:: 1 + len(column) // FIRST_ROWS] / common_unit(np.nan_to_num(rows[:FIRST_ROWS]))
        if not (counts % 1).any():
            seen = np.union1d(seen, counts[counts > 0])
        if len(seen) >= _FEWEST_SUMS and ((seen[:, None] % _TIMES == 0).mean(0) > _NEARLY_ALL).any():
            return True
    return False


def rows_betray_totals(table: Table, uses: Uses) -> bool:
    """Both signs, in rows that are in memory."""
    cells = [values for name in uses.measured[:2] for values in used_numbers(table, name)]
    cells = [x if np.isfinite(x.sum()) else np.nan_to_num(x, posinf=0, neginf=0) for x in cells]
    if (grand := any(map(has_a_grand_total, cells))) or not (uses.labels and cells):
        return grand
    names = table.labels(uses.labels[0])
    largest = int(cells[0].argmax())  # a grand total for each day would own the largest row
    chosen = _named_alike(names, np.append(np.arange(0, len(names), 1 + len(names) // _ENTITIES), largest))
    rows, entity = np.flatnonzero(chosen), row_codes([names.filter(pl.Series(chosen))], int(chosen.sum()))
    sums, own = [sum_at(entity, x[rows], entity.max() + 1) for x in cells], entity[np.searchsorted(rows, largest)]
    share = np.count_nonzero(entity == own) / len(names)
    return _is_grand(sums[0][own], cells[0].sum(), share) or are_multiples(sums, cells)


def _named_alike(names: pl.Series, rows: Ints) -> Bools:
    """Which rows have the name of one of these."""
    if names.dtype == pl.Int64 and not names.has_nulls():
        return np.isin(ids := names.to_numpy(), ids[rows])
    column = pl.lit(names)
    return pl.select(column.is_in(column.gather(rows).implode(), nulls_equal=True)).to_series().to_numpy()
