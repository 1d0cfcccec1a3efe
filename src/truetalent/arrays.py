"""Names for the array types used throughout, and the one way to cut rows into blocks."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

# glibc hands freed memory back to the system until it has seen one large block freed (M_MMAP_THRESHOLD in mallopt(3)).
# Until then, every step of a fit faults in its temporary arrays afresh, which is up to a third of its time.
np.empty(2**24, np.uint8)


def in_blocks(rows: Ints, size: int) -> list[Ints]:
    """In order, and at most so many at a time."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]
