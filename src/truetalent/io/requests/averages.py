"""Notice a `value` that is a total, such as losses or WAR, where an average for each unit of `weight` is wanted."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import as_operand
from truetalent.io.requests.ratios import ratio_of

_SAMPLE = 2000  # records, which show a growth this strong many times over
_FEWEST = 9  # records, so that each third has three
_GROWTH = 0.4  # the power of the weight; a total has 1, or 0.5 if it is centred on 0, and an average about 0
_CLEAR = 3.0  # the z-score of the rank correlation between a value's size and its weight


def total_notes(source: Source, counted: Counted, values: Floats, weights: Floats) -> list[str]:
    """A note where values grow with their weights, in size and in spread. An average's spread shrinks."""
    if not (counted.value and counted.weight) or ratio_of(source, counted.value):
        return []
    step = 1 + len(values) // _SAMPLE
    values, weights = values[::step], weights[::step]
    used = np.isfinite(values) & (weights > 0)
    if used.sum() < _FEWEST or not _grows(values[used], weights[used]):
        return []
    ratio = " / ".join(as_operand(source, text) for text in (counted.value, counted.weight))
    return [
        f"{counted.value} grows with {counted.weight} as a total does, but was taken for an average. "
        f'If it is a total, these estimates are wrong: give value="{ratio}".'
    ]


def _grows(values: Floats, weights: Floats) -> bool:
    order = np.argsort(weights, kind="stable")
    values, weights, third = values[order], weights[order], len(order) // 3
    light, heavy = values[:third], values[-third:]
    least = (weights[-third:].mean() / weights[:third].mean()) ** _GROWTH
    if least == 1 or abs(heavy).mean() <= least * abs(light).mean() or heavy.std() <= least * light.std():
        return False
    sizes = abs(values)
    by_size, by_weight = (np.searchsorted(np.sort(x), x).astype(np.float64) for x in (sizes, weights))
    return bool(np.ptp(sizes) and np.corrcoef(by_size, by_weight)[0, 1] * np.sqrt(len(values) - 1) > _CLEAR)
