"""Integer codes for the distinct rows of some columns, by counting where the codes are dense and else by sorting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Ints


def factorize(columns: Sequence[Ints], sizes: Sequence[int]) -> tuple[Ints, Ints]:
    """Number the distinct combinations of codes in sorted order. Gives each row's number, and a row for each.

    A lone column that is so numbered already comes back itself.
    """
    codes, size = np.asarray(columns[0], np.intp), sizes[0]
    for column, count in zip(columns[1:], sizes[1:], strict=True):
        if size * count >= 2**62:
            codes, rows = factorize([codes], [size])
            size = len(rows)
        codes, size = codes * count + column, size * count
    if size > 8 * len(codes) + 1000:
        distinct, codes = np.unique(codes, return_inverse=True)
        size = len(distinct)
    rows = np.full(size, -1)
    rows[codes] = np.arange(len(codes))
    if (seen := rows >= 0).all():
        return codes, rows
    return (np.cumsum(seen) - 1)[codes], rows[seen]


def positions_in(keys: Ints, wanted: Ints) -> Ints:
    """Where each wanted key stands among sorted ones, or -1."""
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)


def number_rows(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """Number the distinct rows of these columns in order. Gives each row's number, and a row for each."""
    codes = [_codes(column) for column in columns]
    return factorize(codes, [int(column.max()) + 1 for column in codes])


def _codes(column: NDArray[Any]) -> Ints:
    """Small whole numbers are their own codes, which saves a sort."""
    if column.dtype.kind == "i" or np.abs(column).max() < 2**31:
        whole = column.astype(np.intp, copy=False)
        if whole is column or (whole == column).all():
            return np.asarray(whole - whole.min())
    return np.unique(column, return_inverse=True)[1]


def run_starts(*keys: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal keys begins."""
    begins = np.zeros(len(keys[0]), np.bool_)
    begins[:1] = True
    for key in keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(begins)
