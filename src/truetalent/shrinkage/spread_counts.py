"""Counts that vary far more than Poisson luck allows, with one row to an entity.

They may be many separate events, as births are, or amounts, as money and days are, and no rows show which. But luck
fades with exposure and talent does not, so where exposures differ the records show it between them: a rate's relative
variance is dispersion / expected count + talent's. The dispersion gets a spike-and-slab posterior, with the spike at 1.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Bools, Floats
from truetalent.shrinkage.league import League

_SUSPECT = 15  # times Poisson luck's variance: a typical record that varies less shows no sign of a wider luck
_EXCESSES, _ODDS = (_SUSPECT, 30), (0.11, 1.0)  # the prior odds of a wider luck, at first too short to show
# Quantiles of the dispersion. Intervals allow for the outer two. The one used is below the median, since talent too
# may vary more among small entities, and regressing an exact record does more harm than trusting a rough one.
_QUANTILES = (0.1, 0.3, 0.9)
_HEDGE = 0.05  # of the highest, the least that is used: it costs separate events little, and no doubt is shown as none
_DORMANT = np.array([1e-4, 1e-3, 1e-2, 0.1])  # equally likely shares of entities that count 0 whatever their exposure
_NOTABLE = 1.1  # dispersions in a smaller ratio give intervals that look the same
_NODES = 60  # of luck's share of a typical record's variance
_MOST = 0.99  # of that share; the ballast's own posterior allows for the rest
_ENOUGH = 5000  # records, evenly spaced, that settle one number well enough
_SPARE = 8  # records beyond the centre's terms, from which odd ones and a trend with size are taken out first
_ODD, _ODD_SHARE = 4.0, 0.02  # robust sds from which a record is one of a kind, and the share of records that may be
_REMEDY = 'Several rows for each entity would measure it. If these are separate events, method="ml" keeps Poisson luck.'


class Spread(NamedTuple):
    dispersion: float
    rivals: list[float]  # dispersions that the records allow as well
    note: str


def spread_of_counts(league: League) -> Spread | None:
    """None where Poisson luck will do."""
    if league.df < 1 or not league.pooled:
        return None
    league = _take(league, slice(None, None, 1 + len(league.n) // _ENOUGH))
    if (records := _Records.of(league)).excess < _SUSPECT:
        return None
    if league.df >= _SPARE:
        records = _Records.of(_with_size(_take(league, _ordinary(records.misses))))
    if records.excess < _SUSPECT:
        return None
    dispersions, masses = _posterior(records)
    low, used, high = np.interp(_QUANTILES, masses.cumsum(), dispersions).tolist()
    if high < _NOTABLE:
        return None
    used = max(used, _HEDGE * high)
    seen = f"The counts vary {records.excess:,.0f} times as much as Poisson luck allows"
    if low < _NOTABLE:
        found = (
            f"{seen}. That may be talent or, as with money or days, a wider luck, and the totals do not settle which. "
            f"Luck was taken to be {used:,.1f} times Poisson's, and intervals allow for 1 to {high:,.1f} times."
        )
    else:
        found = f"{seen}. By how that spread falls with exposure, luck was taken to be {used:,.1f} times Poisson's."
    rivals = [rival for rival in (low, high) if max(rival / used, used / rival) > _NOTABLE]
    return Spread(used, rivals, f"{found} {_REMEDY}")


class _Records(NamedTuple):
    misses: Floats  # 2 sqrt(rate / centre) - 2, which is less skewed than the ratio and has its variance
    expected: Floats  # counts
    design: Floats
    zero: Bools

    @classmethod
    def of(cls, league: League) -> "_Records":
        centres = league.centre(np.sqrt(league.n)).rates
        return cls(2 * np.sqrt(league.rate / centres) - 2, centres * league.n, league.design, league.y == 0)

    @property
    def typical(self) -> float:
        return float(np.median(self.expected))

    @property
    def excess(self) -> float:
        """A typical record's variance, as a multiple of Poisson luck's."""
        return self.typical * float(np.mean(self.misses**2))


def _take(league: League, rows: Bools | slice) -> League:
    return replace(league, y=league.y[rows], n=league.n[rows], offset=league.offset[rows], design=league.design[rows])


def _ordinary(misses: Floats) -> Bools:
    """All but the few that lie far above the rest, as one city does among states."""
    middle = np.median(misses)
    sd = np.median(np.abs(misses - middle)) / special.ndtri(0.75)
    return np.asarray((misses <= max(middle + _ODD * sd, np.quantile(misses, 1 - _ODD_SHARE))) | (sd == 0))


def _with_size(league: League) -> League:
    """With the log of exposure among the centre's terms, so that a trend with size is not taken for luck."""
    size = np.log(league.n)
    if not league.design.size or size.std() < np.log(_NOTABLE):
        return league
    return replace(league, design=np.column_stack([league.design, (size - size.mean()) / size.std()]))


def _posterior(records: _Records) -> tuple[Floats, Floats]:
    """Rising dispersions from 1, and their chances. In the slab, every share of luck is as likely beforehand.

    So that a few odd talents do not pass for luck, the misses' log-likelihood is tempered by their kurtosis, and
    averaged with that of their normal scores. Which records are 0 counts too.
    """
    shares = special.expit(np.linspace(special.logit(1 / records.excess), special.logit(_MOST), _NODES))
    shapes = shares[:, None] * (records.typical / records.expected - 1) + 1
    logliks, variances, kurtoses = np.array([_fit(records.misses, records.design, own) for own in shapes]).T
    logliks /= max((kurtoses[logliks.argmax()] - 1) / 2, 1)
    scores = _normal_scores(records.misses)
    logliks = (logliks + [_fit(scores, records.design, own)[0] for own in shapes]) / 2
    dispersions = np.maximum.accumulate(np.maximum(shares * variances * records.typical, 1))
    dispersions[0] = 1
    logliks += _zeros_loglik(records, dispersions, (1 - shares) * variances)
    logliks -= logliks[0]
    slab = logliks + special.log_softmax(np.log(shares * (1 - shares)))  # the grid is even in log-odds
    odds = np.interp(records.excess, _EXCESSES, _ODDS)
    return np.append(1, dispersions), special.softmax(np.append(0, np.log(odds) + slab))


def _normal_scores(values: Floats) -> Floats:
    """Van der Waerden's, with ties at their mean rank."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") + 1) / 2
    return np.asarray(special.ndtri(ranks / (len(values) + 1)))


def _zeros_loglik(records: _Records, dispersions: Floats, talent_variances: Floats) -> Floats:
    """Of which records are 0, for negative binomial luck and gamma talent.

    A count that comes in large clumps is often 0 where it expects few of them, and one of separate events is not.
    """
    clumps = records.expected / special.exprel(np.log(dispersions))[:, None]  # expected * log(d) / (d - 1)
    chances = np.exp(-np.log1p(clumps * talent_variances[:, None]) / talent_variances[:, None])
    each = [
        np.log(np.where(records.zero, share + (1 - share) * chances, (1 - share) * (1 - chances) + 1e-300)).sum(axis=1)
        for share in _DORMANT
    ]
    return np.asarray(special.logsumexp(each, axis=0))


def _fit(values: Floats, design: Floats, variances: Floats) -> tuple[float, float, float]:
    """By weighted least squares: the restricted log-likelihood, the variances' common factor, and the kurtosis."""
    scaled, misses = design / np.sqrt(variances)[:, None], values / np.sqrt(variances)
    coefficients, _, rank, sizes = np.linalg.lstsq(scaled, misses)
    squares, df = (misses - scaled @ coefficients) ** 2 + 1e-300, max(len(values) - int(rank), 1)
    loglik = -(df * np.log(squares.sum()) + np.log(variances).sum()) / 2 - np.log(sizes[:rank]).sum()
    return float(loglik), float(squares.sum() / df), float(np.mean((squares / squares.mean()) ** 2))
