"""Fill down the outer labels of a pivot table, which are shown only on the first of their rows."""

from collections.abc import Callable

import polars as pl

_FEWEST_BLANKS = 2  # one is more likely a missing label
_SPARSE = 1 / 3  # of the cells blank, or of the labels continued, up to which blanks may be missing labels


def outer_labels(column: Callable[[int], pl.Series], width: int) -> dict[int, pl.Series]:
    """The leading columns that show each label once, by their places, with a label on every row that it covers."""
    outer: dict[int, pl.Series] = {}
    for at in range(width - 1):
        cells = column(at)
        if not outer and cells.null_count() == len(cells):
            continue  # a margin
        if not _is_shown_once(cells, column(at + 1), list(outer.values())):
            break
        outer[at] = cells
    filled = {}
    for at, cells in outer.items():
        # A row with no inner label, or one that opens an outer block, is a total and belongs to no label above it.
        inner = _any_filled([column(i) for i in range(at + 1, max(outer) + 2)])
        opens = _any_filled([labels for i, labels in outer.items() if i <= at])
        filled[at] = cells.forward_fill().zip_with(inner & ~opens, cells)
    return filled


def _any_filled(columns: list[pl.Series]) -> pl.Series:
    return pl.select(pl.any_horizontal(cells.is_not_null() for cells in columns)).to_series()


def _is_shown_once(cells: pl.Series, inner: pl.Series, outer: list[pl.Series]) -> bool:
    """Whether blanks continue the label above, as against being missing.

    The column starts with a label and repeats none within a block. Either a third of its cells are blank and a third of
    its labels have blanks under them, or the table is sorted. Labels that are numbers are whole and in order.
    """
    blank = ~_any_filled([*outer, cells])
    if blank.sum() < _FEWEST_BLANKS or blank[0]:
        return False
    continued = blank.shift(-1, fill_value=False)
    heads = cells.is_not_null() & (inner.is_not_null() | continued)  # the others are subtotals
    block = _any_filled(outer).cum_sum() if outer else 0
    labels = pl.select(block=block, label=cells, continued=continued).filter(heads)
    if labels.select("block", "label").is_duplicated().any():
        return False
    blanks, continued_labels = int(blank.sum()), int(labels["continued"].sum())
    sparse = blanks <= _SPARSE * (blanks + len(labels)) or continued_labels < _SPARSE * len(labels)
    if sparse and not _is_sorted([*outer, cells], inner):
        return False
    number = pl.col("label").str.replace_all(r"[$€£%\s]", "").str.replace(",", ".").cast(pl.Float64, strict=False)
    step = number.diff().over("block")
    in_order = (number % 1 == 0).all() & step.is_not_null().any() & ((step > 0).all() | (step < 0).all())
    return bool(labels.select(number.is_null().all() | in_order).item())


def _is_sorted(outer: list[pl.Series], inner: pl.Series) -> bool:
    """Whether the rows are sorted by the outer labels and then the inner, which would have put missing labels last."""
    keys = pl.DataFrame({str(i): cells.forward_fill() for i, cells in enumerate([*outer, inner])})
    keys = keys.filter(inner.is_not_null()).select(pl.all().str.to_lowercase())
    words, blank = keys.to_series(-1), outer[-1].filter(inner.is_not_null()).is_null()
    if words.is_sorted() or not words.str.contains(r"\p{L}").all() or blank.is_sorted():
        return False
    return not keys.is_duplicated().any() and keys.equals(keys.sort(keys.columns))
