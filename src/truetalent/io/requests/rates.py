"""Whether a column of rates runs to 1 or to 100, judged by which scale makes whole numbers of successes."""

import re
from dataclasses import replace

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.validation import MAX_COUNT, SLIPS

EXAMPLES = 10_000  # rates that are enough to show a column's scale and its digits
_NEARLY_ALL, _UNLIKELY = 0.95, 0.001  # the share of rates that must fit as per cents, and the chance of a fluke


def with_scale(counted: Counted, rate: Floats, n: Floats, notes: list[str]) -> Counted:
    """With `percent` settled for these bare numbers, and noted."""
    percent = _is_percent(counted, rate, n)
    notes.append(f"{counted.rate} was read as {'per cent, from 0 to 100' if percent else 'a fraction, from 0 to 1'}.")
    return replace(counted, percent=percent)


def mismatch_notes(counted: Counted, rate: Floats, n: Floats) -> list[str]:
    """A note where many of the rates cannot have come from these trials."""
    doubtful = np.count_nonzero(~_whole_successes(rate, n, 100 if counted.percent else 1))
    if doubtful <= SLIPS * len(n):
        return []
    return [
        f"In {doubtful:,} rows, no whole number of successes in {counted.trials} gives {counted.rate}, so the nearest "
        "was taken. Check that these are the trials behind this rate."
    ]


def _is_percent(counted: Counted, rate: Floats, n: Floats) -> bool:
    known = (n > 0) & (n <= MAX_COUNT) & (rate > 0) & (rate <= MAX_COUNT)
    rate, n = rate[known][:EXAMPLES], n[known][:EXAMPLES]
    if not len(rate):
        return bool(counted.percent)
    as_fraction, as_percent = (_whole_successes(rate, n, scale).mean() for scale in (1, 100))
    if rate.max() > 1:
        # One slip among fractions must be refused, not turn every other row into a hundredth of itself.
        return bool((rate > 1).mean() > SLIPS or as_percent >= as_fraction - SLIPS or as_fraction < 0.5)
    # Numbers that never pass 1 are per cents only if nearly all fit, and the name or an earlier reading agrees.
    if as_percent < _NEARLY_ALL or not (counted.percent or re.search(r"(?i)%|pct|percent", counted.rate or "")):
        return False
    # With many trials and few digits any rate fits, and a fit proves nothing.
    log_chance = np.log(np.minimum(1, n * _last_place(rate) / 100)).sum()
    return bool(counted.percent or log_chance < np.log(_UNLIKELY))


def _whole_successes(rate: Floats, n: Floats, scale: int) -> Bools:
    """Where some whole number of successes would be printed as this rate."""
    successes = rate * n / scale
    return ~(abs(successes - np.rint(successes)) > 0.501 * _last_place(rate) * n / scale)


def _last_place(rate: Floats) -> float:
    """The unit of the last digit that the rates were printed to."""
    rate = rate[:EXAMPLES]
    return next((10.0**-d for d in range(6) if not (abs(rate - rate.round(d)) > 1e-9).any()), 1e-6)
