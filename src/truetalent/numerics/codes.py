"""Integer codes for the distinct rows of some columns, by counting where the codes are dense and else by sorting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Ints


def factorize(columns: Sequence[Ints], sizes: Sequence[int]) -> tuple[Ints, Ints]:
    """Number the distinct combinations of codes in sorted order. Gives each row's number, and a row for each."""
    codes, size = np.zeros(len(columns[0]), np.intp), 1
    for column, count in zip(columns, sizes, strict=True):
        if size * count >= 2**62:
            codes, rows = factorize([codes], [size])
            size = len(rows)
        codes, size = codes * count + column, size * count
    if size <= 8 * len(codes) + 1000:
        seen = np.zeros(size, bool)
        seen[codes] = True
        codes = (np.cumsum(seen) - 1)[codes]
    else:
        codes = np.unique(codes, return_inverse=True)[1]
    rows = np.empty(codes.max(initial=-1) + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, rows


def run_starts(*keys: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal keys begins."""
    begins = np.zeros(len(keys[0]), np.bool_)
    begins[:1] = True
    for key in keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(begins)
