"""A quick reading of the columns that a verb does not use, as the search for totals needs them."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.io.cells.numbers import trimmed
from truetalent.io.repair import words

_CELLS = 1_000_000  # that are read at once
_HASH_BITS = 2**62 - 1  # so that the difference of two hashes cannot overflow


class Witness(NamedTuple):
    cells: pl.Series
    hashes: Ints  # a whole number is its own, whether it came as text or not
    numbers: Floats | None  # unless most of the cells are words or codes
    worded: bool


def quick_readings(columns: dict[str, pl.Series]) -> dict[str, Witness]:
    """Unused columns are only witnesses, so they get a plain reading; and end to end, since each query has a cost."""
    readings = {name: _whole_numbers(cells) for name, cells in columns.items() if _is_whole(cells)}
    rest = [name for name in columns if name not in readings]
    height = len(columns[rest[0]]) if rest else 1
    for at in range(0, len(rest), step := 1 + _CELLS // height):
        batch = rest[at : at + step]
        text = trimmed(pl.concat([columns[name].cast(pl.String).alias("text") for name in batch]))
        # Most searched tables are small, and there waking a second thread costs more than it saves.
        frame = text.to_frame().with_columns_seq(**_text_readings())
        hashed = _hashes(text, frame["hash"]).reshape(len(batch), height)
        for name, read, hashes in zip(batch, frame.iter_slices(height), hashed, strict=True):
            numeric = (
                2 * read["number"].count() > read["text"].count() and not read["text"].str.contains("^0[0-9]").any()
            )
            numbers = read["number"].to_numpy() if numeric else None
            readings[name] = Witness(read["text"], hashes, numbers, read["worded"].any())
    return {name: readings[name] for name in columns}


def _is_whole(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32) and not cells.has_nulls()


def _whole_numbers(cells: pl.Series) -> Witness:
    numbers = cells.to_numpy().astype(np.intp, copy=False)
    return Witness(cells, numbers & _HASH_BITS, numbers.astype(np.float64), False)


def _hashes(text: pl.Series, as_text: pl.Series) -> Ints:
    whole, hashes = text.cast(pl.Int64, strict=False), as_text.to_numpy().view(np.intp)
    if whole.count():
        as_written = (whole.cast(pl.String) == text).fill_null(False).to_numpy()
        hashes = np.where(as_written, whole.fill_null(0).to_numpy(), hashes)
    return hashes & _HASH_BITS


@cache
def _text_readings() -> dict[str, pl.Expr]:
    return {
        "number": pl.first().str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False),
        "worded": pl.first().str.contains(words.whole_label(words.ANY, words.TEAMS, words.NAMING)),
        "hash": pl.first().hash(),
    }
