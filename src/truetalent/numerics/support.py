"""The range of a predictor over which weighted rows can vouch for a fitted line."""

import numpy as np

from truetalent.arrays import Floats

_SLIGHT = 0.5  # of a typical row's weight: values in a tail that holds no more than this are hardly evidence


def supported_range(x: Floats, weights: Floats) -> tuple[float, float]:
    """From the least value to the greatest, but for any that has slight weight and lies far beyond the others.

    Far is further than the others' own range is wide. Some weight must be above 0.
    """
    x, weights = x[weights > 0], weights[weights > 0]
    slight = _SLIGHT * np.median(weights)
    if weights.min() <= slight:
        order = np.argsort(x)
        low, high = (
            x[side[np.searchsorted(np.cumsum(weights[side]), slight, "right")]] for side in (order, order[::-1])
        )
        if low < high:
            x = x[(x >= 2 * low - high) & (x <= 2 * high - low)]
    return float(x.min()), float(x.max())
