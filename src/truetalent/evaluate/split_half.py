"""Split-half reliability: the correlation across entities of two separate samples, with a jackknife interval."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily

MIN_ENTITIES = 5
_ROUNDING = 1e-7  # of a size, by which a running sum of fractional trials may fall short of it
_NO_SPREAD = 1e-13  # a variance that is this share of the mean square is only rounding


class SplitHalfMoments(NamedTuple):
    """For each entity, added up over the ways of drawing its two rates, a and b."""

    ways: Floats
    inverse: Floats  # 1 / trials, since luck's variance goes by that
    a: Floats
    b: Floats
    aa: Floats
    bb: Floats
    ab: Floats


class Reliability(NamedTuple):
    trials: float
    entities: int
    measured: float
    low: float
    high: float


def moments_from_totals(family: ConjugateFamily, y: Floats, n: Floats, size: float) -> SplitHalfMoments:
    """The exact average over every way of dealing two samples of this size out of each total."""
    y, n = y[n >= 2 * size], n[n >= 2 * size]
    rate, ones = y / n, np.ones(len(n))
    both = rate * np.maximum(y - 1, 0) / (n - family.size_offset)
    square = both + (rate - family.size_offset * both) / size
    return SplitHalfMoments(ones, ones / size, rate, rate, square, square, both)


def moments_from_rows(
    entity: Ints, rate: Floats, n: Floats, sizes: Floats, orders: Iterable[Ints]
) -> Iterator[SplitHalfMoments]:
    """Whole rows fill the first sample until it has the size, and then the second. Each order sorts by entity."""
    counts = np.bincount(entity)
    ends = np.cumsum(counts)
    totals = n * (rate - rate @ n / n.sum())
    moments = np.zeros((len(sizes), len(SplitHalfMoments._fields), len(counts)))
    for order in orders:
        trials, made = (np.concatenate([[0], np.cumsum(x[order])]) for x in (n, totals))
        for sums, size in zip(moments, sizes * (1 - _ROUNDING), strict=True):
            middle = np.searchsorted(trials, trials[ends - counts] + size)
            last = np.searchsorted(trials, trials[np.minimum(middle, ends)] + size)
            full = np.flatnonzero(last <= ends)
            edges = np.array([(ends - counts)[full], middle[full], last[full]])
            tried = np.diff(trials[edges], axis=0)
            a, b = np.diff(made[edges], axis=0) / tried
            sums[:, full] += np.ones(len(a)), (1 / tried).mean(axis=0), a, b, a * a, b * b, a * b
    return (SplitHalfMoments(*sums[:, sums[0] > 0]) for sums in moments)


def split_half_reliability(halves: SplitHalfMoments, level: float) -> Reliability | None:
    """Pearson's correlation, with a jackknife interval on Fisher's scale. None where it cannot be measured."""
    entities = len(halves.ways)
    if entities < MIN_ENTITIES:
        return None
    each = np.array(halves)
    whole = each.sum(axis=1, keepdims=True)
    sums = np.hstack([whole, whole - each])
    _, inverse, a, b, aa, bb, ab = sums / sums[0]
    if min(aa[0] - a[0] ** 2, bb[0] - b[0] ** 2) <= _NO_SPREAD * (aa[0] + bb[0]):
        return None
    spread = np.sqrt(np.maximum((aa - a * a) * (bb - b * b), 1e-300))
    z = np.arctanh(np.clip((ab - a * b) / spread, 1e-12 - 1, 1 - 1e-12))
    margin = special.stdtrit(entities - 1, (1 + level) / 2) * np.sqrt((entities - 1) * z[1:].var())
    return Reliability(float(1 / inverse[0]), entities, *np.tanh(z[0] + np.array([0, -margin, margin])).tolist())
