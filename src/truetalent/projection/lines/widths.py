"""How far the second stage's forecasts miss, each statistic alone and in pairs: talent's variances and correlations."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.symmetric import nearest_correlation

_PRIOR_SD = 0.3  # of the log of each multiplier: with few cases, the first stage's own widths stand
_SCORING_STEPS = 6
_WILDEST = 25.0  # a squared miss, in variances, beyond which it counts for no more
_ENOUGH_ROWS = 500  # that share a spell, to give a correlation of luck to 0.05
_CASES_A_BAND, _MOST_BANDS = 400, 20  # of like size, which give their misses' sd to about 5%
_STEADYING = 20  # cases for which a band's sd is taken to have been right already
_CORRELATION_SD = 0.4  # of the prior for each, about 0


class Misses(NamedTuple):
    """Of one statistic's cases, with 0 throughout where a case has no trials."""

    miss: Floats
    luck: Floats  # its variance
    talent: Floats  # likewise

    def standardised(self) -> "Misses":
        """The miss in sds, and the sds of its two parts in the same units.

        Misses are rescaled among cases of like size. Where small samples are wilder than their luck allows, as earned
        runs are, that would otherwise pass for a correlation of luck, and be made up for by a false one of talent.
        """
        sd = np.sqrt(self.luck + self.talent)
        sd[sd == 0] = np.inf
        miss = np.clip(self.miss / sd, -(_WILDEST**0.5), _WILDEST**0.5)
        order = np.argsort(self.talent / sd**2, kind="stable")
        order = order[np.isfinite(sd[order])]
        for band in np.array_split(order, np.clip(len(order) // _CASES_A_BAND, 1, _MOST_BANDS)):
            miss[band] /= np.sqrt((miss[band] @ miss[band] + _STEADYING) / (len(band) + _STEADYING))
        return Misses(miss, np.sqrt(self.luck) / sd, np.sqrt(self.talent) / sd)


def multipliers(squares: Floats, fixed: Floats, parts: Floats, count: Floats) -> Floats:
    """The posterior mode of m, where each squared miss is (fixed + m @ parts) times a chi-square: by Fisher scoring."""
    logs = np.zeros(len(parts))
    for _ in range(_SCORING_STEPS):
        scaled = np.exp(logs)[:, None] * parts
        variance = fixed + scaled.sum(axis=0)
        shares = scaled / variance
        gradient = shares @ (count * (np.minimum(squares / variance, _WILDEST) - 1)) / 2 - logs / _PRIOR_SD**2
        information = (shares * count) @ shares.T / 2 + np.eye(len(logs)) / _PRIOR_SD**2
        logs += np.clip(np.linalg.solve(information, gradient), -1, 1)
    return np.exp(logs)


def correlations(misses: list[Misses], count: Floats, scatter: Floats) -> tuple[Floats, Floats]:
    """Those of the errors in talent, and those of luck.

    The product of two standardised misses is regressed on the products of their talents' and their lucks' sds. Luck
    fades with the size of a sample and talent does not, which tells the two apart. In game logs, luck's are
    rather those of the `scatter`: (statistics, rows) about each spell's own rate, which no error in talent touches.
    """
    miss, luck, talent = np.array([one.standardised() for one in misses]).swapaxes(0, 1)

    def products(x: Floats) -> Floats:
        return (x * count) @ x.T

    ridge = 1 / _CORRELATION_SD**2
    talents, lucks, both = products(talent**2) + ridge, products(luck**2) + ridge, products(talent * luck)
    with_talent, with_luck = products(miss * talent), products(miss * luck)
    if scatter.shape[1] >= _ENOUGH_ROWS:
        squares = scatter**2 @ (scatter != 0).T  # of each statistic, in the rows where the other has trials
        of_luck = nearest_correlation(scatter @ scatter.T / np.maximum(np.sqrt(squares) * np.sqrt(squares.T), 1e-300))
        return nearest_correlation((with_talent - both * of_luck) / talents), of_luck
    determinant = talents * lucks - both**2
    estimates = lucks * with_talent - both * with_luck, talents * with_luck - both * with_talent
    return nearest_correlation(estimates[0] / determinant), nearest_correlation(estimates[1] / determinant)
