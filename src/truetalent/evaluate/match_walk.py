"""Walk forward through matches. Ratings follow every result, and their parameters are refitted at a few cuts."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.progress import task
from truetalent.ratings.matches import Kind, Matches
from truetalent.ratings.run import fit_ratings

_FIRST_SHARE = 1 / 3  # of the matches, that only train, where no whole season can
_FEWEST_TO_TRAIN = 100  # matches; a shorter first season is only the end of one
_GROWTH = 2  # parameters are refitted when the results have multiplied by this, so all the fits cost about two


def first_cut(played: Matches) -> float:
    """For matches in order: the start of the second season if it comes by halfway, or else a third of the way."""
    starts = np.flatnonzero(np.diff(np.maximum.accumulate(played.season))) + 1
    starts = starts[(starts >= _FEWEST_TO_TRAIN) & (2 * starts <= len(played.time))]
    return float(played.time[starts[0] if len(starts) else int(_FIRST_SHARE * len(played.time))])


def refits(times: Floats, first: float) -> list[float]:
    """The times at which to fit. They depend on no result, and on no later match."""
    cuts = [first]
    while (place := _GROWTH * int(np.searchsorted(times, cuts[-1]))) < len(times):
        later = times[place:][times[place:] > cuts[-1]]
        if not len(later):
            break
        cuts.append(float(later[0]))
    return cuts


def rated_chances(
    played: Matches, kind: Kind, dated: bool, market: bool, cuts: list[float], executor: Executor | None
) -> Floats:
    """(home win, draw, away win; matches), from the first cut on."""
    known = [played.take(played.time < end) for end in [*cuts[1:], np.inf]]
    chances, work = np.zeros((3, len(played.time))), partial(_after_cut, kind=kind, dated=dated, market=market)
    with task("Backtesting", len(cuts)) as advance:
        for cut, own in zip(cuts, (executor.map if executor else map)(work, known, cuts), strict=True):
            start = np.searchsorted(played.time, cut)
            chances[:, start : own.shape[1]] = own[:, start:]
            advance()
    return chances


def _after_cut(played: Matches, cut: float, kind: Kind, dated: bool, market: bool) -> Floats:
    teams = int(max(played.home.max(), played.away.max())) + 1
    run = replace(fit_ratings(played, teams, kind, dated, cut, {}, market), at=np.inf)
    rows, predictors = run.history()
    chances, later = np.zeros((3, len(played.time))), played.time[rows] >= cut
    chances[:, rows[later]] = run.scorelines.results(predictors.take(later))[:3]
    return chances


def base_rates(played: Matches) -> Floats:
    """How often each result had come before each match's time, with one of each added. A neutral venue is even."""
    result = np.sign(played.margin) == np.array([[1], [0], [-1]])
    before = np.pad(result.cumsum(axis=1), ((0, 0), (1, 0)))[:, np.searchsorted(played.time, played.time)]
    shares = (before + 1) / (before.sum(axis=0) + 3)
    return np.asarray(np.where(played.venue > 0, shares, (shares + shares[::-1]) / 2))


def debuts(played: Matches) -> Bools:
    """The matches in which a side has no earlier result."""
    first = np.full(int(max(played.home.max(), played.away.max())) + 1, np.inf)
    np.minimum.at(first, np.append(played.home, played.away), np.tile(played.time, 2))
    return np.asarray(np.maximum(first[played.home], first[played.away]) == played.time)
