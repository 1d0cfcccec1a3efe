"""Quantiles from any distribution function, by bracketing and then false position with the Illinois rule."""

from collections.abc import Callable

import numpy as np

from truetalent.arrays import Floats

JUST_UNDER = 1 - 1e-12  # times a chance, so that rounding cannot step past a count that meets it exactly
_MAX_STEPS = 300  # the outward steps grow faster than doubling, so this reaches any float and closes in again
_BISECT_EVERY = 4  # steps, since false position can stall
_MIN_SHARE = 0.001  # of the bracket, between a new point and either end


def invert_cdf(
    cdf: Callable[[Floats], Floats],
    chance: Floats | float,
    centre: Floats,
    spread: Floats | float,
    discrete: bool,
    tolerance: float = 1e-11,
) -> Floats:
    """The least y with cdf(y) >= chance, element by element, searched for outward from a rough centre and spread.

    `cdf` is always given the whole array. It may have a jump at 0, which is found exactly. Where it is NaN, so is y.
    """
    chance, centre, spread = np.broadcast_arrays(chance, centre, spread)
    if discrete:
        chance = chance * JUST_UNDER
    whole = np.floor if discrete else np.asarray
    step = np.maximum(whole(np.where(np.isfinite(spread), spread, 1.0)), 1.0 if discrete else 1e-300)
    low, high = np.full(chance.shape, -np.inf), np.full(chance.shape, np.inf)
    below, above = -chance, 1 - chance  # cdf - chance, at each end
    at, was_short = whole(np.where(np.isfinite(centre), centre, 0.0)), np.zeros(chance.shape, bool)
    with np.errstate(all="ignore"):
        for turn in range(_MAX_STEPS):
            miss = cdf(at) - chance
            short = miss < 0
            # The Illinois rule: an end that stays put twice counts for half, which keeps false position fast.
            fade = np.where(short == was_short, 0.5, 1.0)
            low, below = np.where(short, at, low), np.where(short, miss, below * fade)
            high = np.where(short, high, np.where(np.isnan(miss), np.nan, at))
            above = np.where(short, above * fade, miss)
            width, was_short = high - low, short
            if discrete:
                done = ~(width > np.maximum(1, 1e-15 * np.abs(at)))
            else:
                met = np.abs(miss) <= tolerance * np.minimum(chance, 1 - chance)
                high = np.where(met, at, high)
                done = met | ~(width > 4e-16 * np.abs(at) + 1e-300)
            if done.all():
                break
            bisect = turn % _BISECT_EVERY == _BISECT_EVERY - 1
            inside = low + width * (0.5 if bisect else np.clip(below / (below - above), _MIN_SHARE, 1 - _MIN_SHARE))
            if discrete:
                inside = np.clip(np.floor(inside), low + 1, high - 1)
            else:
                # Zero is tried early, then scales are halved, since a quantile may be 0 or vanishingly near it.
                inside = np.where((low >= 0) & bisect, np.sqrt(np.maximum(low, 1e-300)) * np.sqrt(high), inside)
                inside = np.where((low < 0) & (high >= 0), np.where(high == 0, -1e-300, 0.0), inside)
            outside = np.where(short, at + step, at - step)
            at = np.where(done, at, np.where(np.isfinite(width), inside, outside))
            step = step * 2.0 ** (1 + turn // 3)
    return np.asarray(high)
