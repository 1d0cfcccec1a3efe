"""Luck beyond the family's own, as an entity's rows show it: a constant factor, a swing by the row, and clumps.

The rate of one row of n trials has the variance dispersion * V / n + swing * V^power * (1 - size_offset / n), where V
is the variance function at the entity's talent. The first part fades as the row grows, and the second does not.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily

GAMMA_TAIL, LOGNORMAL_TAIL = 2.0, 3.0  # about the skew of each, in coefficients of variation
_CLEAR = 2.0  # standard errors by which the rows must show a kind of luck before it is allowed for
_LONGEST_ROW = 2  # times an entity's usual row; what a sample holds beyond that comes in rows of the usual size
_LEAST_DISPERSION = 1e-3  # of normal luck's whole variance in a usual row, so that a ballast stays a weight
_REWEIGHTINGS = 5  # the weights need only be about right


class RowLuck(NamedTuple):
    """What `dispersion` alone cannot say of luck."""

    swing: float
    sizes: Floats  # the trials of each entity's usual row, or one number for all
    power: float = 2.0  # at 2, a count's swing is the same at every rate on the link scale
    clump: float = 1.0  # how much a count rises at once, as points do
    tail: float = GAMMA_TAIL  # the shape of an amount's rows; below a gamma's, it is a Tweedie power

    def take(self, entities: Ints | slice) -> "RowLuck":
        return self._replace(sizes=self.sizes[entities]) if len(self.sizes) > 1 else self

    def added(self, family: ConjugateFamily, rate: Any, row_size: Any) -> Any:
        """What the swing adds to the dispersion of a record whose rows have this size."""
        return self.share(family, rate) * np.maximum(row_size - family.size_offset, 0)

    def share(self, family: ConjugateFamily, rate: Any) -> Any:
        """The swing's variance, over that of one trial."""
        return self.swing * family.variance(rate) ** (self.power - 1)

    def scale(self, family: ConjugateFamily, rate: Any) -> Any:
        """What multiplies the dispersion at this rate: all of an amount's luck follows the power."""
        return 1.0 if family.counts else family.variance(rate) ** (self.power - 1)

    def row_size_in(self, n: Floats) -> Floats:
        """Of a sample of n whose rows are not known: a day is one row, and a season is many."""
        first = np.minimum(n, _LONGEST_ROW * self.sizes)
        return np.asarray((first**2 + (n - first) * self.sizes) / np.where(n > 0, n, 1))


class Scatter(NamedTuple):
    """How the rows of each entity, or of each spell of one, vary about its own rate. See `Sums`."""

    rate: Floats
    n: Floats
    rows: Floats
    row_size: Floats
    within: Floats
    cubes: Floats
    zeros: Floats
    negatives: Floats

    @property
    def usual_row(self) -> Floats:
        """The size of the row that the average trial is in."""
        return np.array([self.row_size @ self.n / self.n.sum()])

    @property
    def cubes_kept(self) -> Floats:
        """The share of the rows' third moment that is left in deviations from their own mean."""
        return np.maximum(self.rows - 3 + 2 * self.row_size / self.n, 0) / self.rows


def soft_threshold(statistic: float, threshold: float) -> float:
    """0 up to a threshold of significance and soon 1, with no jump for one more row to fall off."""
    return 1 - (threshold / statistic) ** 4 if statistic > threshold else 0.0


def estimate_luck(family: ConjugateFamily, scatter: Scatter) -> tuple[float, RowLuck | None]:
    """The dispersion, and any other luck that is clear. Normal luck needs some rows that differ."""
    telling = (scatter.rows > 1) & (family.variance(scatter.rate) > 0)
    if family.bounded:  # rows of one trial cannot swing
        telling &= scatter.n > scatter.rows
    if not telling.any():
        return 1.0, None
    scatter = Scatter(*(x[telling] for x in scatter))
    power = _power(family, scatter) if family.bounded else 2.0
    squares = _Squares(family, scatter, power)
    dispersion, swing = squares.of_counts() if family.counts else squares.of_values()
    clump = _clump(scatter, dispersion, swing) if family.counts and not family.bounded and dispersion > 1 else 1.0
    dispersion, swing, clump = map(float, (dispersion, swing, clump))
    return dispersion, RowLuck(swing, scatter.usual_row, power, clump) if swing or clump > 1 else None


def swing_beyond_errors(family: ConjugateFamily, scatter: Scatter) -> RowLuck | None:
    """Of values that come with standard errors, where an entity's rows clearly differ by more than those allow."""
    if not (several := scatter.rows > 1).any():
        return None
    scatter = Scatter(*(x[several] for x in scatter))
    (_, swing), scores = _Squares(family, scatter, 2.0).fit([1, 0], [1], 1)
    swing = float(swing) * soft_threshold(scores[1], _CLEAR)
    return RowLuck(swing, scatter.usual_row) if swing > 0 else None


def _power(family: ConjugateFamily, scatter: Scatter) -> float:
    """Between a beta-binomial's 1 and a logit-normal's 2, as the quasi-likelihood favours each."""
    one, two = (_Squares(family, scatter, power).loglik() for power in (1.0, 2.0))
    return 1 + float(special.expit(two - one))


class _Squares:
    """The regression of the sums of squares within entities on what dispersion and swing would each make of them."""

    def __init__(self, family: ConjugateFamily, scatter: Scatter, power: float) -> None:
        self.power = power
        self.scatter, n, df = scatter, scatter.n, scatter.rows - 1
        self.unit = family.variance(scatter.rate) * (n / np.maximum(n - 1, 1) if family.bounded else 1)
        self.bend = (1 - 2 * family.size_offset * scatter.rate) ** 2 * family.counts  # the square of V's slope
        self.reach = np.maximum(n - scatter.row_size - family.size_offset * df, 0)
        self.relative_variance = 2 / df + family.counts / np.maximum(n * self.unit, 1e-9)

    def _design(self, luck: Floats) -> Floats:
        """An entity's own luck makes the square of its V too large, so that is taken out."""
        (dispersion, swing), scatter = luck, self.scatter
        again = np.maximum(self.unit - self.bend * dispersion / scatter.n, 0)
        again /= 1 + self.bend * swing * self.unit ** (self.power - 2) * scatter.row_size / scatter.n
        return np.column_stack([self.unit * (scatter.rows - 1), self.unit * again ** (self.power - 1) * self.reach])

    def loglik(self) -> float:
        """Of counts, with both parts fitted and each sum of squares taken as gamma."""
        luck = np.maximum(self.fit([1, 0], [0, 1], 1)[0], [1, 0])
        expected = self._design(luck) @ luck
        return -float((self.scatter.within / expected + np.log(expected)) @ (1 / self.relative_variance))

    def fit(self, start: Any, free: list[int], least: float) -> tuple[Floats, Floats]:
        """(dispersion, swing) by reweighted least squares, and the z-scores of their moves from the start.

        A standard error is that at the start, widened as far as a robust one is, so that one wild row shows nothing.
        """
        start = np.array(start, np.float64)
        luck, null_variances = start.copy(), np.zeros(len(free))
        for turn in range(_REWEIGHTINGS):
            legal = np.maximum(luck, [least, 0])
            design = self._design(legal)
            sds = design @ legal * np.sqrt(self.relative_variance)
            scaled, misses = design[:, free] / sds[:, None], (self.scatter.within - design @ luck) / sds
            lengths = np.maximum(np.linalg.norm(scaled, axis=0), 1e-100)
            scaled /= lengths
            # The ridge gives a huge error to parts that the rows cannot tell apart.
            inverse = np.linalg.inv(scaled.T @ scaled + 1e-9 * np.eye(len(free)))
            step = inverse @ (scaled.T @ misses)
            luck[free] += step / lengths
            if not turn:
                null_variances = inverse.diagonal() / lengths**2
        robust = (misses - scaled @ step) ** 2 @ (scaled @ inverse / lengths) ** 2
        variances = null_variances * np.maximum(robust * lengths**2 / inverse.diagonal(), 1)
        scores = np.zeros(2)
        scores[free] = (luck - start)[free] / np.sqrt(variances)
        return luck, scores

    def of_counts(self) -> tuple[float, float]:
        """An excess is a swing, except as far as it clearly stays the same in rows of every size."""
        factor, factor_scores = self.fit([1, 0], [0], 1)
        swung, swing_scores = self.fit([1, 0], [1], 1)
        retained = soft_threshold(max(factor_scores[0], swing_scores[1]), _CLEAR)
        if not retained:
            return 1.0, 0.0
        both, scores = self.fit([1, max(swung[1], 0)], [0, 1], 1)
        if not swung[1] > 0 or (both[1] <= 0 and scores[0] > _CLEAR):
            return 1 + retained * max(float(factor[0]) - 1, 0), 0.0
        excess = float(both[0] - 1) * soft_threshold(scores[0], _CLEAR)
        swing = self.fit([1 + excess, swung[1]], [1], 1)[0][1] if excess else swung[1]
        return 1 + retained * excess, retained * max(float(swing), 0)

    def of_values(self) -> tuple[float, float]:
        """A value's luck fades with its weight, except as far as it clearly does not."""
        pooled = float(self.scatter.within.sum() / (self.scatter.rows - 1).sum())
        if not pooled:
            return pooled, 0.0
        least = _LEAST_DISPERSION * float(np.median(self.scatter.within / (self.scatter.rows - 1)) or pooled)
        both, scores = self.fit([pooled, 0], [0, 1], least)
        swing = float(both[1]) * soft_threshold(scores[1], _CLEAR)
        if not swing:
            return pooled, 0.0
        return max(float(self.fit([max(both[0], least), swing], [0], least)[0][0]), least), swing


def _clump(scatter: Scatter, dispersion: float, swing: float) -> float:
    """From the rows' skew. A count of mean M and variance W, in clumps of c, has the third moment W (2 W / M - c)."""
    rate, n, rows = scatter.rate, scatter.n, scatter.rows
    kept = scatter.cubes_kept
    swung = swing * rate * n
    # Sums over the rows of W / n, and of W^2 / (M n).
    first = rate * (dispersion * rows + swung)
    second = rate * (dispersion**2 * rows + 2 * dispersion * swung + swung * swing * rate * scatter.row_size)
    slope, gap = kept * first, kept * (2 * second - first) - scatter.cubes
    # One row's cube varies about as W^3 / n^2, and more where the row holds few clumps.
    variance = first / rows * n / rows
    weights = slope / (variance**3 * (1 + 3 * (second / first) ** 2 / variance) * rows**3 / n**2)
    if not (total := weights @ slope):
        return 1.0
    excess = float(weights @ gap / total)
    error = float(np.linalg.norm(weights * (gap - excess * slope)) / total)
    return min(1 + excess * soft_threshold(excess / max(error, 1e-9), _CLEAR), dispersion)
