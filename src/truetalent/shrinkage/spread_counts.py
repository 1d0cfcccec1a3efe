"""Counts that vary far more than Poisson luck allows, such as money or days in hospital, with one row to an entity.

No rows then show their luck. But luck fades with exposure and talent does not, so where exposures differ the records
show it between them: a rate's relative variance is dispersion / expected count + talent's.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.errors import FitError
from truetalent.io.suggesting.vocabulary import AMOUNT, says
from truetalent.shrinkage.league import League

# A typical record's variance as a multiple of Poisson luck's: from which a wider luck is sought, at which it is as
# likely as not beforehand, and from which it is presumed. Separate events seldom reach a reliability of 0.999.
_SUSPECT, _EVEN_ODDS, _IMPLAUSIBLE = 10, 300, 1000
_DOUBTFUL = (0.35, 0.65)  # chances of a wider luck, between which it is phased in
_HIGH = 0.84  # the quantile, one sd up, of the rival dispersion that intervals also allow for
_NOTABLE = 1.1  # a smaller dispersion widens no interval by enough to see
_PLAUSIBLE = 1.92  # the fall in log-likelihood at the ends of a 95% interval
_NODES = 60  # of luck's share of a typical record's variance
_MOST = 0.99  # of that share; the ballast's own posterior allows for the rest
_ENOUGH = 5000  # records, evenly spaced, that settle one number well enough
_REMEDY = (
    "Give several rows for each entity (each claim, stay or month), or each rate as `value` with its `se`. If they do "
    'count separate events, give method="ml".'
)
_TAKEN = (
    "That was put down to talent, which is right for separate events. For an amount, such as days or money, give "
    "several rows for each entity, so that its luck can be measured."
)


class Spread(NamedTuple):
    dispersion: float
    high: float  # a dispersion that the records allow as well
    note: str


def names_an_amount(count: str | None) -> bool:
    return says(AMOUNT, count or "")


def spread_of_counts(league: League, named: bool) -> Spread | None:
    """None where Poisson luck will do. A count that is `named` as an amount is presumed to have a wider luck."""
    if league.df < 1:
        return None
    rows = slice(None, None, 1 + len(league.n) // _ENOUGH)
    centres = league.centre(np.sqrt(league.n)).rates[rows]
    expected, ratios = centres * league.n[rows], league.rate[rows] / centres
    typical = float(np.median(expected))
    # On the scale of square roots a skewed talent is nearly normal, and variances are as they were.
    roots, design = 2 * np.sqrt(ratios), league.design[rows]
    excess = typical * float(np.mean((roots - 2) ** 2))
    if excess < _SUSPECT:
        return None
    luck = typical / expected
    shares = special.expit(np.linspace(special.logit(0.1 / excess), special.logit(_MOST), _NODES))
    if design.size and league.df > 2 and np.ptp(luck) > 0:  # so that a trend with size is not taken for luck
        design = np.column_stack([design, np.log(luck)])
    fits = [_fit(roots - 2, design, share * luck + 1 - share) for share in shares]
    logliks, variances, kurtoses = np.array(fits).T
    dispersions = shares * variances * typical
    logliks = (logliks - logliks.max()) / max((kurtoses[logliks.argmax()] - 1) / 2, 1)
    wider = dispersions > 1
    poisson = logliks[max(wider.argmax() - 1, 0)]
    presumed, seen = (
        named or excess > _IMPLAUSIBLE,
        f"The counts vary {excess:,.0f} times as much as Poisson luck allows",
    )
    if min(poisson, logliks[shares > 0.5].max()) > -_PLAUSIBLE:  # luck could be Poisson's, or most of the spread
        if presumed:
            raise FitError(f"{seen}, as money or days would, and these totals do not show how much is luck. {_REMEDY}")
        return Spread(1.0, 1.0, f"{seen}. {_TAKEN}") if excess > _EVEN_ODDS / 10 else None
    if not wider.any():
        return None
    prior = np.sqrt(shares * (1 - shares)) * wider  # the arcsine distribution, on a grid that is even in log-odds
    posterior = prior / prior.sum() * np.exp(logliks) + 1e-300
    chance = special.expit(np.log(excess / _EVEN_ODDS * posterior.sum()) - poisson)
    retained = 1.0 if presumed else float(np.interp(chance, _DOUBTFUL, (0, 1)))
    dispersion = 1 + retained * float(np.average(dispersions - 1, weights=posterior))
    if dispersion < _NOTABLE:
        return None
    high = float(dispersions[np.searchsorted(posterior.cumsum(), _HIGH * posterior.sum())])
    return Spread(
        dispersion,
        1 + retained * (high - 1),
        f"{seen}. By how that spread falls with exposure, luck was taken to be {dispersion:,.1f} times Poisson's. "
        'Several rows for each entity would measure it. For separate events, method="ml" keeps Poisson luck.',
    )


def _fit(values: Floats, design: Floats, variances: Floats) -> tuple[float, float, float]:
    """By weighted least squares: the restricted log-likelihood, the variances' common factor, and the kurtosis."""
    scaled, misses = design / np.sqrt(variances)[:, None], values / np.sqrt(variances)
    coefficients, _, rank, sizes = np.linalg.lstsq(scaled, misses)
    squares, df = (misses - scaled @ coefficients) ** 2 + 1e-300, max(len(values) - int(rank), 1)
    loglik = -(df * np.log(squares.sum()) + np.log(variances).sum()) / 2 - np.log(sizes[:rank]).sum()
    return float(loglik), float(squares.sum() / df), float(np.mean((squares / squares.mean()) ** 2))
