"""Names for the array types used throughout, and the one way to cut rows into blocks."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def in_blocks(rows: Ints, size: int) -> list[Ints]:
    """In order, and at most so many at a time."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]
