"""The chance that an entity does not differ at all, as most A/B tests do not: Efron's two-groups model.

A smooth prior gives such an entity a side, and so too many verdicts. Here a share of them may sit exactly at 0.
"""

import numpy as np

from truetalent.arrays import Floats, Ints

_LEAST_RELIABILITY = 0.1  # below it, a record's own evidence cannot be recovered from its posterior
_FEWEST = 10  # such records, to learn a share from
_CLEAR = 1.35  # the gain in log-likelihood that shows any to sit at 0: a test at 5%, on the boundary
_STEPS = 100


def chances_of_null(mean: Floats, variance: Floats, population: Ints) -> Floats:
    """From each difference's posterior moments. All 0 unless the records show that some do not differ.

    Each record's own estimate and error are its posterior with its population's spread divided out.
    """
    sizes = np.bincount(population)
    centre = (np.bincount(population, mean) / sizes)[population]
    spread = (np.bincount(population, (mean - centre) ** 2 + variance) / sizes)[population]
    told = (variance > 0) & (variance < (1 - _LEAST_RELIABILITY) * spread)
    if told.sum() < _FEWEST:
        return np.zeros(len(mean))
    reliability = 1 - variance[told] / spread[told]
    estimate, luck = centre[told] + (mean - centre)[told] / reliability, variance[told] / reliability
    (smooth, _), (mixed, chances) = (_two_groups(estimate, luck, share) for share in (0.0, 0.5))
    nulls = np.full(len(mean), chances.mean())
    nulls[told] = chances
    return nulls if mixed > smooth + _CLEAR else np.zeros(len(mean))


def _two_groups(estimate: Floats, luck: Floats, share: float) -> tuple[float, Floats]:
    """By EM from this share at 0, with the others normal. Gives the log-likelihood, and each one's chance of 0."""
    centre, spread = estimate.mean(), estimate.var()
    for _ in range(_STEPS):
        with np.errstate(divide="ignore"):
            null = np.log(share) - (estimate**2 / luck + np.log(luck)) / 2
            other = np.log1p(-share) - ((estimate - centre) ** 2 / (spread + luck) + np.log(spread + luck)) / 2
        either = np.logaddexp(null, other)
        chances, weights = np.exp(null - either), np.exp(other - either) + np.finfo(float).tiny
        reliability = spread / (spread + luck)
        regressed = centre + reliability * (estimate - centre)
        share, centre = float(chances.mean()), np.average(regressed, weights=weights)
        spread = np.average((regressed - centre) ** 2 + reliability * luck, weights=weights)
    return float(either.sum()), chances
