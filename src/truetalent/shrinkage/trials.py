"""Trials or exposure that are still to come: how many to expect, how far they stray, and a rule to sum over them.

They are beta-binomial, or for exposure a scaled beta, between 0 and the most that a row holds. So a starter's minutes
are skewed down and a substitute's up. A busy row is often a good one, and the rate goes as a power of the trials.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.requests.aggregation import Sums
from truetalent.shrinkage.luck import soft_threshold

NODES = 48  # for each row; whole trials that span fewer are summed exactly
_REACH = 7.0  # sds each side of the expectation that the nodes span
_NO_CEILING = 50.0  # sds above the expectation, at which a ceiling no longer shapes anything
_LOWEST_CEILING = 1.25  # likewise, however few trials any row has had
_WIDEST = 0.9  # of the variance of all or nothing, so that a beta has it
_OTHER_UNIT = 4.0  # an expectation this many times under an entity's rows is of something shorter, such as one game
_SHARES = np.array([0, 0.01, 0.04, *np.arange(1, 10) / 10, 0.96, 0.99])  # of the rows, below each band of expectations
_FEWEST_IN_BAND = 40  # rows, which give a variance to about a quarter
_MAX_COUPLING = 0.5
_CLEAR = 2.0  # standard errors by which the rows must show a coupling
_SMALLEST = 1e-12  # keeps 0 out of ratios and logs
_BUSIEST = 2.5  # sds above the highest expectation, where the ceiling is put: the longest row ever is a freak


class TrialsRule(NamedTuple):
    """Each is (nodes, rows)."""

    n: Floats
    weights: Floats
    lift: Floats  # multiplies the rate, and keeps the expected count, whatever rounding did to the mean of n


class ComingTrials(NamedTuple):
    """The distribution of each row's trials. Those with no variance are known."""

    mean: Floats
    variance: Floats
    most: Floats
    coupling: float

    @classmethod
    def known(cls, n: Floats) -> "ComingTrials":
        return cls(n, np.zeros(len(n)), n, 0.0)

    def take(self, rows: Ints) -> "ComingTrials":
        return ComingTrials(self.mean[rows], self.variance[rows], self.most[rows], self.coupling)

    def rule(self, whole: bool) -> TrialsRule:
        n, weights = np.tile(self.mean, (NODES, 1)), np.zeros((NODES, len(self.mean)))
        weights[0] = 1
        reach = _REACH * np.sqrt(self.variance) + whole
        low, high = np.maximum(self.mean - reach, 0), np.minimum(self.mean + reach, self.most)
        few, unknown = whole & (high - low < NODES - 1), self.variance > 0
        rows = np.flatnonzero(unknown & few)
        n[:, rows], weights[:, rows] = self.take(rows)._each_count(np.floor(low[rows]))
        rows = np.flatnonzero(unknown & ~few)
        centres, weights[:, rows] = self.take(rows)._cells(low[rows], high[rows])
        n[:, rows] = np.rint(centres) if whole else centres
        used = np.flatnonzero((weights > _SMALLEST).any(axis=1))
        n, weights = n[used], weights[used] / weights[used].sum(axis=0)
        lift, trials = (n + _SMALLEST) ** self.coupling, weights * (n + _SMALLEST)
        return TrialsRule(n, weights, lift * (self.mean + _SMALLEST) / (trials * lift).sum(axis=0))

    def _each_count(self, first: Floats) -> tuple[Floats, Floats]:
        """Beta-binomial chances. Trials that are steadier than a binomial's have a lower ceiling."""
        mean, variance = self.mean, self.variance
        steady = mean**2 / np.maximum(mean - variance, _SMALLEST)
        most = np.ceil(np.maximum(np.minimum(self.most, steady), mean + 1e-6))
        share = mean / most
        correlation = (variance / (mean * (1 - share)) - 1) / np.maximum(most - 1, 1)
        size = 1 / np.clip(correlation, 1e-8, _WIDEST) - 1
        counts = first + np.arange(NODES)[:, None]
        n, a, b = np.minimum(counts, most), share * size, (1 - share) * size
        logs = special.betaln(n + a, most - n + b) - special.betaln(n + 1, most - n + 1)
        return n, special.softmax(np.where(counts <= most, logs, -np.inf), axis=0)

    def _cells(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """A scaled beta's mean and chance in equal cells, of which the outer two take its tails."""
        share = self.mean / self.most
        size = 1 / np.minimum(self.variance / (self.mean * (self.most - self.mean)), _WIDEST) - 1
        edges, a, b = np.linspace(low, high, NODES + 1), share * size, (1 - share) * size
        inner = edges[1:-1] / self.most
        below = special.betainc(a, b, inner)
        with np.errstate(divide="ignore"):  # I(a + 1, b) = I(a, b) - x^a (1 - x)^b / (a B(a, b))
            partial = below - np.exp(a * np.log(inner) + b * np.log1p(-inner) - special.betaln(a, b)) / a
        chances, moments = (np.diff(x, axis=0, prepend=0, append=1) for x in (below, partial))
        means = self.mean * moments / np.maximum(chances, _SMALLEST**2)
        edges[-1] = self.most
        return np.clip(means, np.maximum(edges[:-1], _SMALLEST), edges[1:]), np.maximum(chances, 0)


@dataclass(frozen=True, eq=False)
class Workload:
    """What past rows say of the trials in each entity's next one."""

    usual: Floats  # by entity, with a newcomer last; NaN where nothing says
    widening: Floats  # likewise: the variance about `usual`, as a multiple of that about any expectation
    levels: Floats  # some expectations, rising
    dispersions: Floats  # the trials' variance over their mean, at each
    most: float  # that one row holds
    coupling: float  # the power of the trials that the rate follows
    foreseen: bool  # whether a fraction marks an expectation, as it does not in an insurer's years of cover

    def take(self, entities: Ints) -> "Workload":
        """One that is below 0, or past the last, is a newcomer."""
        places = np.clip(entities, -1, len(self.usual) - 1)
        return replace(self, usual=self.usual[places], widening=self.widening[places])

    def variance_at(self, mean: Floats) -> Floats:
        return mean * np.interp(mean, self.levels, self.dispersions)

    def marks_expected(self, whole: bool) -> bool:
        """Whether a fraction shows that trials are only expected, where the user has not said."""
        return whole or self.foreseen

    def coming(self, n: Floats, expected: Bools, whole: bool) -> ComingTrials:
        """For a row of each entity. Its `n` are known, or `expected`, or NaN and so projected.

        Where past rows are no guide, `whole` trials are Poisson, and exposure is as given.
        """
        absent, top = np.isnan(n), self.levels[-1] + _SMALLEST
        mean = np.where(absent, self.usual, n)
        variance, plain = self.variance_at(mean) * np.where(absent, self.widening, 1), mean * whole
        shorter, longer = ~(_OTHER_UNIT * mean >= self.usual), mean > 2 * top
        variance = np.where(shorter, plain, np.where(longer, np.maximum(variance, plain), variance))
        variance = np.where(absent | expected, variance, 0)
        sd, most = np.sqrt(variance), np.where(shorter | longer, np.inf, self.most * np.maximum(mean / top, 1))
        most = np.clip(most, mean + _LOWEST_CEILING * sd, mean + _NO_CEILING * sd)
        return ComingTrials(mean, np.where(sd > 1e-6 * mean, variance, 0), most, self.coupling)


NO_WORKLOAD = Workload(np.full(1, np.nan), np.ones(1), np.zeros(1), np.zeros(1), 0.0, 0.0, False)


def bands_of(expected: Floats, rows: Any = 1.0) -> Ints:
    """Numbers the rising bands of expectations. Each item stands for so many `rows`."""
    order = np.argsort(expected)
    counts = np.cumsum(np.broadcast_to(rows, len(order))[order])
    starts = [0.0]
    for start in _SHARES * counts[-1]:
        if starts[-1] + _FEWEST_IN_BAND <= start <= counts[-1] - _FEWEST_IN_BAND:
            starts.append(start)
    edges = expected[order[np.searchsorted(counts, starts[1:], "right")]]
    return np.unique(np.searchsorted(edges, expected, "right"), return_inverse=True)[1]


def dispersion_curve(mean: Floats, squares: Floats, rows: Any, whole: bool) -> tuple[Floats, Floats]:
    """A `Workload`'s levels and dispersions, from the squared errors of so many `rows` about each `mean`.

    A band's level is weighted by its trials, so that a variance of a mean + b mean^2 comes out as it is. Toward a
    mean of 0, whole trials become Poisson, and exposure keeps its relative error.
    """
    band = bands_of(mean, rows)
    totals = np.bincount(band, rows * mean)
    levels, dispersions = np.bincount(band, rows * mean**2) / totals, np.bincount(band, squares) / totals
    return np.append(0, levels), np.append(min(dispersions[0], whole), dispersions)


def busiest_row(levels: Floats, dispersions: Floats) -> float:
    return float((levels + _BUSIEST * np.sqrt(levels * dispersions)).max())


def coupling_of(excess: Floats, proportional: Floats) -> float:
    """The power g in count ~ trials^(1 + g), with a sandwich error.

    Each entity gives the sum of products of its surprises in trials and in counts: the part that is `proportional` to
    the trials, and the `excess`.
    """
    if proportional.sum() <= 0:
        return 0.0
    power = excess.sum() / proportional.sum()
    error = np.sqrt(np.square(excess - power * proportional).sum()) / proportional.sum()
    return float(
        np.clip(power * soft_threshold(abs(power) / (error + _SMALLEST), _CLEAR), -_MAX_COUPLING, _MAX_COUPLING)
    )


def workload_of_totals(sums: Sums) -> Workload | None:
    """Where an entity's next row is like any of those that were added up."""
    rows, y, n, squares, products = sums.all_rows, sums.y, sums.n, sums.row_size * sums.n, sums.products
    several = (rows > 1) & (n > 0)
    if sums.counted.value or not several.any():
        return None
    means = n / np.maximum(rows, 1)
    mean, df, rate = means[several], rows[several] - 1, y[several] / n[several]
    within = np.maximum(squares - n * means, 0)[several]
    whole = not (n % 1).any()
    levels, dispersions = dispersion_curve(mean, within, df, whole)
    weight = 1 / (rate * mean + y.sum() / rows.sum() + _SMALLEST)
    coupling = coupling_of(weight * (products[several] - rate * squares[several]), weight * rate * within)
    most = busiest_row(levels, dispersions)
    # An entity with no trials in its rows may yet have some: Jeffreys's half of one.
    usual = np.append(np.where(n > 0, means, min(0.5, mean.min()) / np.maximum(rows, 1)), means.mean())
    workload = Workload(usual, np.ones(len(usual)), levels, dispersions, most, coupling, whole)
    newcomer = 1 + means.var() / (workload.variance_at(usual[-1:]) + _SMALLEST)
    return replace(workload, widening=np.append(1 + 1 / np.maximum(rows, 1), newcomer))
