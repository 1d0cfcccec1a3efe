"""How far a numeric term of `toward` is trusted: within the range that was fitted, and a ratio by its own sample."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.support import supported_range

_BALLASTS = np.geomspace(1e-3, 10, 81)  # as multiples of the median sample
_EVIDENCE = 2.71  # twice the gain in log-likelihood that shows luck in a ratio: a one-sided test at 5%


class RatioPrior(NamedTuple):
    """Regresses a ratio to its mean, by sample / (sample + ballast)."""

    mean: float
    ballast: float
    least_sample: float  # in the fit, which says nothing of smaller ones; those count in proportion
    low: float  # the range of the ratios as they stood
    high: float

    @classmethod
    def of(cls, x: Floats, sample: Floats) -> "RatioPrior":
        """By maximum likelihood, where x is normal with a variance in proportion to 1 + ballast / sample."""
        x, sample = x[sample > 0], sample[sample > 0]
        if not len(x) or not np.ptp(x):
            value = float(x[0]) if len(x) else 0.0
            return cls(value, 0.0, 1.0, value, value)

        def fit(ballast: float) -> tuple[float, float, float]:
            weights = sample / (sample + ballast)
            mean = float(np.average(x, weights=weights))
            return len(x) * np.log(weights @ (x - mean) ** 2) - np.log(weights).sum(), mean, ballast

        plain, best = fit(0.0), min(map(fit, (_BALLASTS * np.median(sample)).tolist()))
        _, mean, ballast = best if best[0] < plain[0] - _EVIDENCE else plain
        return cls(mean, ballast, float(sample.min()), float(x.min()), float(x.max()))

    def regressed(self, x: Floats, sample: Floats) -> Floats:
        reliability = sample / (np.maximum(sample, self.least_sample) + self.ballast)
        return self.mean + reliability * (np.clip(x, self.low, self.high) - self.mean)


class TermScale(NamedTuple):
    low: float
    high: float
    ratio: RatioPrior | None

    @classmethod
    def of(cls, x: Floats, trials: Floats, sample: Floats | None) -> "TermScale":
        """`sample` is None unless the term is a ratio."""
        ratio = None if sample is None else RatioPrior.of(x, sample)
        x = cls(-np.inf, np.inf, ratio).trusted(x, sample)
        return cls(*supported_range(x, trials if trials.any() else np.ones(len(x))), ratio)

    def trusted(self, x: Floats, sample: Floats | None) -> Floats:
        if self.ratio and sample is not None:
            x = self.ratio.regressed(x, sample)
        return np.clip(x, self.low, self.high)
