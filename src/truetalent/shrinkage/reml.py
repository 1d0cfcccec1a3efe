"""The ballast of normal luck by restricted maximum likelihood, as in a random-effects meta-analysis.

A record's variance is dispersion * (1 / n + share), where share = 1 / ballast. With standard errors the dispersion is
1 and the share is tau^2. Otherwise the dispersion is profiled out, with what the rows of each entity show of it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import FitError
from truetalent.numerics.roots import safeguarded_newton
from truetalent.shrinkage import moments
from truetalent.shrinkage.league import League, PriorFit

_NODES_A_DECADE = 4  # of the share; records of very different sizes can give the likelihood two peaks
_NEGLIGIBLE = 1e-4  # of the longest record's luck, and the inverse of what leaves the shortest none
_RECENTRINGS = 3  # Q is flat in the centre, so each turn squares the error
_STEP = 1e-6  # relative, for the score's slope
_TOO_ALIKE = 0.5  # Q over its df, below which Knapp and Hartung's errors are well under those of luck alone
_NARROW = (
    "The records agree more closely than their luck would have them, which makes Knapp and Hartung's standard errors "
    'too small. method="auto" does not reward that.'
)


class _Fit(NamedTuple):
    deviance: float  # -2 times the restricted log-likelihood, but for a constant
    slope: float  # of that, in the share
    dispersion: float


def reml(league: League, ballast: float | None, level: float) -> PriorFit:
    """Talent is then the best linear unbiased prediction, whose error includes that of the centre."""
    if league.family.counts:
        raise FitError(
            'method="reml" is for a value with its se or weight. For counts, use method="auto", which also allows '
            'for the fitted centre, or method="ml".'
        )
    fitted = ballast is None
    if ballast is None:
        moments.check_told_apart(league)
        share = _likeliest_share(league)
        ballast = 1 / share if share else np.inf
        league = replace(league, dispersion=_at(league, share).dispersion)
    centre = league.centre(league.weights(ballast))
    if not league.dispersion_df:  # so that the interval is that of the spread, given the luck that was fitted
        league = replace(league, dispersion_df=league.df)
    found = moments.fit_given_ballast(league, ballast, fitted, level, centre)
    covariance = league.in_terms(centre.covariance) * found.population.dispersion[0]
    ends = list(found.interval)
    for side in (0, 1) * _RECENTRINGS if fitted else ():  # the Q-profile fits the centre again at each end
        about = league.centre(league.weights(ends[side]))
        ends[side] = moments.fit_given_ballast(league, ballast, fitted, level, about).interval[side]
    population = replace(found.population, covariances=covariance[None])
    q, notes = league.weights(ballast) @ league.squares(centre), list(found.notes)
    if league.design.size and q < _TOO_ALIKE * league.df * population.dispersion[0]:
        notes.append(_NARROW)
    return found._replace(population=population, interval=(ends[0], ends[1]), notes=notes)


def _at(league: League, share: float) -> _Fit:
    weights = 1 / (1 / league.n + share)
    centre = league.centre(weights)
    squares = weights * league.squares(centre)
    deviance = -np.log(weights).sum() - np.linalg.slogdet(centre.covariance)[1]
    if league.dispersion_df == np.inf:
        dispersion = league.dispersion or 1.0
        deviance += squares.sum() / dispersion
    else:
        df, total = league.df + league.dispersion_df, squares.sum() + (league.dispersion or 0) * league.dispersion_df
        if total <= league.rounding_error:
            raise FitError(moments.NO_LUCK)
        dispersion = total / df
        deviance += df * np.log(dispersion)
    return _Fit(float(deviance), float(weights @ (1 - centre.leverage - squares / dispersion)), float(dispersion))


def _likeliest_share(league: League) -> float:
    """The best of 0, the far end, and each root of the score that a grid brackets."""
    least = _NEGLIGIBLE / league.n.max()
    if league.dispersion:  # no more than all of the spread, with room for few entities
        most = 10 * (league.squares(league.pooled_centre).sum() / league.dispersion / league.df + 1 / league.n.min())
    else:
        most = 1 / _NEGLIGIBLE / league.n.min()
    grid = np.append(0, np.geomspace(least, most, 2 + int(_NODES_A_DECADE * np.log10(most / least))))
    slopes = np.array([_at(league, share).slope for share in grid])
    turns = np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] >= 0))
    low, high = grid[turns], grid[turns + 1]

    def score(parts: Floats, rows: Ints | slice) -> tuple[Floats, Floats]:
        """In each bracket's upper end as a unit."""
        pairs = np.outer((parts * high)[rows], [1, 1 + _STEP])
        here, near = np.array([[_at(league, share).slope for share in pair] for pair in pairs]).T
        return here, (near - here) / (parts[rows] * _STEP)

    start, bracket = (1 + low / high) / 2, (low / high, np.ones(len(high)))
    roots = safeguarded_newton(score, start, step_tolerance=1e-9, bracket=bracket) * high if len(turns) else []
    return float(min([0.0, *roots, most], key=lambda share: _at(league, share).deviance))
