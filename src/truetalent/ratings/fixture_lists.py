"""Set a list of fixtures against a season's results, so that no match is counted twice."""

from collections import Counter

import numpy as np

from truetalent.arrays import Bools, Ints
from truetalent.ratings.checks import pairings, same_day, seen_before
from truetalent.ratings.matches import Matches

_MOVED = 7  # days by which a match may be brought forward
_LONGER = 1.2  # times the longest earlier season, which no season is
_FINISHED = 0.9  # of a list's length for each team; a season with as many played is over


def counts_of(matches: Matches, teams: Ints) -> Ints:
    """How many of these matches each team has."""
    return np.bincount(np.append(matches.home, matches.away), minlength=teams.max() + 1)[teams]


def _usual_count(matches: Matches) -> float:
    return float(np.median(counts_of(matches, np.union1d(matches.home, matches.away)))) if len(matches.home) else 0.0


def _pairs(matches: Matches) -> list[tuple[int, int]]:
    return list(zip(matches.home.tolist(), matches.away.tolist(), strict=True))


def _with_results(fixtures: Matches, candidates: Bools, results: Matches) -> Bools:
    """The candidates that these results stand for, by their home and away sides. Each result takes the earliest."""
    unclaimed, pairs, taken = Counter(_pairs(results)), _pairs(fixtures), np.zeros(len(candidates), np.bool_)
    for row in np.argsort(fixtures.time, kind="stable"):
        if candidates[row] and unclaimed[pairs[row]]:
            unclaimed[pairs[row]] -= 1
            taken[row] = True
    return taken


def rescheduled(fixtures: Matches, done: Bools, played: Matches, dated: bool) -> Bools:
    """In a list that holds some matches already `done`, those that were played on another day than it says."""
    if not done.any():
        return done
    since = fixtures.time[done].min() - _MOVED * dated
    unlisted = played.take((played.time >= since) & ~same_day(played, fixtures, dated))
    due = fixtures.time <= played.time.max(initial=-np.inf) + _MOVED * dated
    return _with_results(fixtures, due & ~done, unlisted)


def is_whole_season(fixtures: Matches, played: Matches, earlier: Matches) -> bool:
    """Whether a list with no times is a season from its start, and not the rest of the one that is being `played`.

    It must give every team as many matches. With those played, it must be far longer than any earlier season; or if
    there is none, be a round robin by itself.
    """
    teams = np.union1d(fixtures.home, fixtures.away)
    counts = counts_of(fixtures, teams)
    if np.ptp(counts) or not len(played.home) or counts[0] < _FINISHED * _usual_count(played):
        return False
    longest = max((_usual_count(earlier.take(earlier.season == own)) for own in np.unique(earlier.season)), default=0)
    if longest >= _FINISHED * counts[0]:
        return bool(counts[0] >= _FINISHED * longest and counts[0] + _usual_count(played) > _LONGER * longest)
    meetings = Counter(_pairs(fixtures))
    return len(meetings) == len(teams) * (len(teams) - 1) and len(set(meetings.values())) == 1


def already_played(fixtures: Matches, played: Matches) -> Bools | None:
    """The rows of a whole season's list that have results; or None if those results are of a season that is over."""
    if _usual_count(played) >= _usual_count(fixtures):
        return None
    taken = _with_results(fixtures, np.ones(len(fixtures.home), np.bool_), played)
    own = np.isin(played.home, fixtures.home) | np.isin(played.away, fixtures.home)
    return taken if taken.sum() >= _FINISHED * own.sum() else None


def listed_twice(fixtures: Matches, results: Matches) -> Bools:
    """Dated fixtures that repeat an earlier row, in a sport that has had no double-header."""
    if seen_before(pairings(results, dated=True)).any():
        return np.zeros(len(fixtures.home), np.bool_)
    return seen_before(pairings(fixtures, dated=False))
