"""Play out a season many times, from its results so far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from truetalent.arrays import Floats, Ints
from truetalent.errors import Error
from truetalent.ratings.matches import Matches
from truetalent.ratings.run import RatingRun

MAX_ENDINGS = 10_000_000  # teams times draws


class Standings(NamedTuple):
    """Each array is (teams, draws)."""

    points: Floats
    wins: Floats
    difference: Floats
    scored: Floats

    def add(self, teams: Ints, scored: Floats, conceded: Floats, points: Sequence[float]) -> None:
        """One result for each of some distinct teams."""
        won, drawn = scored > conceded, scored == conceded
        self.points[teams] += points[2] + won * (points[0] - points[2]) + drawn * (points[1] - points[2])
        self.wins[teams] += won
        self.difference[teams] += scored - conceded
        self.scored[teams] += scored

    def places(self, rng: np.random.Generator) -> Ints:
        """From 1: by points, then score difference, then scores, and then by lot."""
        keys = [rng.random(self.points.shape), -self.scored, -self.difference, -self.points]
        return np.asarray(np.lexsort([key.T for key in keys]).argsort(axis=1).T + 1)


def groups_of(matches: Matches, teams: int) -> Ints:
    """For each team, a number that it shares with all to whom a chain of matches links it."""
    links = coo_array((np.ones(len(matches.home)), (matches.home, matches.away)), shape=(teams, teams))
    return np.asarray(connected_components(links, directed=False)[1], np.intp)


def league_of(played: Matches, fixtures: Matches) -> Ints:
    """The teams of these fixtures, and all whom this season's results link to them."""
    both = played.then(fixtures)
    groups = groups_of(both, int(np.max([both.home, both.away])) + 1)
    return np.flatnonzero(np.isin(groups, groups[fixtures.home]))


def standings_so_far(played: Matches, teams: Ints, points: Sequence[float]) -> tuple[Standings, Ints]:
    """As a single draw; and each team's count of matches."""
    played = played.take(np.isin(played.home, teams))
    scored, conceded = np.append(played.home_score, played.away_score), np.append(played.away_score, played.home_score)
    each = Standings(*np.zeros((4, len(scored))))
    each.add(np.arange(len(scored)), scored, conceded, points)
    owner = np.searchsorted(teams, np.append(played.home, played.away))
    totals = Standings._make(np.bincount(owner, column, len(teams))[:, None] * 1.0 for column in each)
    return totals, np.bincount(owner, minlength=len(teams))


def play_out(
    run: RatingRun, fixtures: Matches, teams: Ints, so_far: Standings, points: Sequence[float], draws: int, seed: int
) -> tuple[Standings, Ints]:
    """The final standings of each draw, and the teams' places in them."""
    if draws * len(teams) > MAX_ENDINGS:
        raise Error(f"Teams times draws is {draws * len(teams):,}; the limit is {MAX_ENDINGS:,}. Ask for fewer draws.")
    rng = np.random.default_rng(seed)
    final = Standings._make(np.repeat(column, draws, axis=1) for column in so_far)
    for rows, home, away in run.simulate(fixtures, draws, rng):
        final.add(np.searchsorted(teams, fixtures.home[rows]), home, away, points)
        final.add(np.searchsorted(teams, fixtures.away[rows]), away, home, points)
    return final, final.places(rng)


def paced(run: RatingRun, count: int, teams: int) -> Floats:
    """Times for fixtures that have none: in their order from `at`, as often as teams have usually played."""
    played = run.matches.take(run.absorbed)
    team, time = np.append(played.home, played.away), np.tile(played.time, 2)
    order = np.lexsort((time, team))
    gaps = np.diff(time[order])[np.diff(team[order]) == 0]
    return run.at + (float(np.median(gaps)) if len(gaps) else 0.0) * (2 * np.arange(count) // teams)
