"""What a Schur complement needs of its sparse border B: B'B, and B times a dense matrix, where B has entries."""

from typing import Any

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.scatter import gather
from truetalent.numerics.threads import parallel_map

_MAX_LISTED = 10_000_000  # pairs of entries in a row. A list of them takes 8 bytes each, and a quarter of the time
_CHUNK = 240_000  # elements of a dense product that is only sampled


def pairs_within(rows: Ints, apart: int) -> tuple[Ints, Ints]:
    """For entries sorted by row: how many partners each has, at least this far on in its row, and those partners."""
    own = np.arange(len(rows), dtype=rows.dtype)
    counts = np.cumsum(np.bincount(rows), dtype=rows.dtype)[rows] - own - apart
    partners = np.repeat(own + apart + counts - np.cumsum(counts, dtype=rows.dtype), counts)
    partners += np.arange(len(partners), dtype=rows.dtype)
    return counts, partners


class BorderProducts:
    """For any border, by SciPy's products."""

    @classmethod
    def of(cls, columns: Ints, ends: Ints, width: int) -> "BorderProducts":
        """For borders with this pattern, as compressed rows."""
        lengths = np.diff(ends) * 1.0
        return ListedProducts(columns, ends, width) if lengths @ (lengths + 1) / 2 <= _MAX_LISTED else cls()

    def squared(self, border: Any) -> Floats:
        """At least its lower triangle."""
        return np.asarray((border.T.tocsr() @ border).toarray())

    def sampled(self, border: Any, symmetric: Floats) -> Floats:
        step = max(1, _CHUNK // len(symmetric))

        def work(start: int) -> Floats:
            part = border[start : start + step]
            rows = np.repeat(np.arange(part.shape[0]), np.diff(part.indptr))
            return gather((part @ symmetric).ravel(), rows * len(symmetric) + part.indices)

        return np.concatenate(list(parallel_map(work, range(0, border.shape[0], step), border.nnz)))


class ListedProducts(BorderProducts):
    """With each row's pairs of entries listed, either product is a sparse matrix times the border's entries."""

    def __init__(self, columns: Ints, ends: Ints, width: int) -> None:
        counts, self._partners = pairs_within(np.repeat(np.arange(len(ends) - 1, dtype=ends.dtype), np.diff(ends)), 0)
        self._cells = columns[self._partners] * width + np.repeat(columns, counts)
        self._ends = np.append(0, np.cumsum(counts)).astype(ends.dtype)

    def squared(self, border: Any) -> Floats:
        from scipy.sparse import csc_array

        width, values = border.shape[1], border.data
        spread = csc_array((values[self._partners], self._cells, self._ends), (width * width, len(values)))
        return np.asarray(spread @ values).reshape(width, width)

    def sampled(self, border: Any, symmetric: Floats) -> Floats:
        from scipy.sparse import csr_array

        values = border.data
        upper = csr_array((symmetric.ravel()[self._cells], self._partners, self._ends), (len(values), len(values)))
        return np.asarray(upper @ values + upper.T @ values - np.diagonal(symmetric)[border.indices] * values)
