"""Whether a column of rates runs to 1 or to 100, judged by which scale makes whole numbers of successes."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.errors import DataError
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.validation import MAX_COUNT, SLIPS
from truetalent.language.syntax import quoted

EXAMPLES = 10_000  # rates that are enough to show a column's scale and its digits
_NEARLY_ALL, _UNLIKELY = 0.95, 0.001  # the share of rates that must fit a scale, and the chance of a fluke
_OUTLYING = 10  # a lone rate past this, among others of 1 or less, may be a slip
_RESCALED = re.compile(r"[*/] *[0-9.]+$")  # by the user, so that its name no longer tells
_HINTED = re.compile(r"(?i)%|pct|per ?cent")  # as in FG%, which in sport is as often a fraction
_STATED = re.compile(r"(?i)[(\[]%[)\]]|\bin %|per ?cent(?!age)")
_PER_MANY = re.compile(r"(?i)‰|(?:\b|_)per[ _](?:mille|thousand|10*[ ,.]?000|10*k)")


class ScaleFit(NamedTuple):
    share: float  # of the rates that some whole number of successes would give, on one scale
    proved: bool  # whether nearly all do, and not by chance: with many trials and few digits, any rate fits


def with_scale(
    counted: Counted, rate: Floats, n: Floats, notes: list[str], unfiltered: tuple[Floats, Floats] | None = None
) -> Counted:
    """With `percent` settled, and noted. `unfiltered` are the rates and trials before `where` left any out."""
    used = _examples(rate, n)
    percent = _is_percent(counted, _examples(*unfiltered) if unfiltered else used, used)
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


def _examples(rate: Floats, n: Floats) -> tuple[Floats, Floats]:
    """The first rates that tell anything and, if none of those passes 1, any later ones that do."""
    known = np.flatnonzero((n > 0) & (n <= MAX_COUNT) & (rate > 0) & (rate <= MAX_COUNT))
    first = known[:EXAMPLES]
    if not (rate[first] > 1).any():
        first = np.r_[known[rate[known] > 1][: EXAMPLES // 2], first]
    return rate[first], n[first]


def _is_percent(counted: Counted, column: tuple[Floats, Floats], used: tuple[Floats, Floats]) -> bool:
    name = "" if _RESCALED.search(counted.rate or "") else counted.rate or ""
    if _PER_MANY.search(name):
        raise DataError(f"{name} is not out of 1 or 100. Divide it by its base, as in rate='{quoted(name)} / 1000'.")
    rate, n = column
    if not len(rate):
        return bool(counted.percent)
    if (rate > 100).any() and len(used[0]):  # the rows that were left out may hold something other than rates
        rate, n = used
    fraction, percent = scale_fit(rate, n, 1), scale_fit(rate, n, 100)
    if rate.max() <= 1:
        if percent.proved and _HINTED.search(name):
            return True
        if counted.percent is not None:  # the fitted scale stands, unless only a fraction fits
            return counted.percent and not fraction.share >= _NEARLY_ALL > percent.share
        if (_HINTED.search(name) and percent.share >= _NEARLY_ALL) or (_STATED.search(name) and not fraction.proved):
            raise _unsettled(name, rate[0])
        return False
    # One slip among fractions must be refused, not turn every other row into a hundredth of itself.
    if (rate > 1).mean() <= SLIPS and percent.share < fraction.share - SLIPS and fraction.share >= 0.5:
        return False
    if len(used[0]) and used[0].max() <= 1:  # so it is the rows left out that say per cent
        fits = scale_fit(*used, 100).share >= 0.5
        if not fits and scale_fit(*used, 1).proved:
            return False
        if (rate > 1).sum() == 1 and (not fits or rate.max() > _OUTLYING):
            raise _unsettled(counted.rate or "", used[0][0])
    return True


def scale_fit(rate: Floats, n: Floats, scale: int) -> ScaleFit:
    share = float(_whole_successes(rate, n, scale).mean())
    log_chance = np.log(np.minimum(1, n * last_place(rate) / scale)).sum()
    return ScaleFit(share, bool(share >= _NEARLY_ALL and log_chance < np.log(_UNLIKELY)))


def _unsettled(name: str, rate: float) -> DataError:
    return DataError(
        f"In {name}, {rate:g} could be {rate:g}% or {100 * rate:g}%, and the trials do not settle it. "
        f"For the first give rate='{quoted(name)} / 100', and for the second rate='{quoted(name)} * 1'."
    )


def _whole_successes(rate: Floats, n: Floats, scale: int) -> Bools:
    """Where some whole number of successes would be printed as this rate."""
    successes = rate * n / scale
    return ~(abs(successes - np.rint(successes)) > 0.501 * last_place(rate) * n / scale)


def last_place(rate: Floats) -> float:
    """The unit of the last digit that the rates were printed to."""
    rate = rate[:EXAMPLES]
    return next((10.0**-d for d in range(6) if not (abs(rate - rate.round(d)) > 1e-9).any()), 1e-6)
