"""The order in which a filter takes matches, and what has happened to each team since its last one."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.numerics.codes import number_rows, run_starts
from truetalent.projection.panel import YEAR
from truetalent.ratings.matches import Matches
from truetalent.ratings.preseason import NO_VIEWS, Views

LEAGUE = 0  # the block of the home edge and the level of scoring. Team i has block i + 1
_FOUNDING_ROUNDS = 4  # a team that first appears after the others have played this often is a newcomer


class Moves(NamedTuple):
    """From some blocks' last appearances to their next."""

    gap: Floats  # infinite before the first
    new_season: Bools
    entering: Bools  # as a newcomer, or after missing a season
    league: Bools
    view: Floats  # an outside one that has come in the meantime, or NaN


class Latest(NamedTuple):
    """Each block's last appearance."""

    time: Floats  # -inf before the first
    season: Ints

    @classmethod
    def before_any(cls, blocks: int) -> "Latest":
        return cls(np.full(blocks, -np.inf), np.zeros(blocks, np.intp))

    def moves(self, blocks: Ints, time: Floats | float, season: Ints | int, dated: bool, views: Views) -> Moves:
        return Latest(self.time[blocks], self.season[blocks]).each_moves(blocks, time, season, dated, views)

    def each_moves(self, blocks: Ints, time: Floats | float, season: Ints | int, dated: bool, views: Views) -> Moves:
        """Where this holds an appearance for each of `blocks`, which may repeat."""
        gap, seasons = np.maximum(time - self.time, 0), season - self.season
        league = blocks == LEAGUE
        # From one season to the very next is no absence, however long the league has paused.
        absent = np.isinf(gap) | ((gap > YEAR) & (seasons != 1) if dated else seasons > 1)
        return Moves(gap, seasons > 0, absent & ~league, league, views.latest(blocks - 1, self.time, time))


class Step(NamedTuple):
    """Matches that are forecast together, before any of their results is used."""

    matches: slice
    waves: list[slice]  # parts of them in which no team plays twice
    blocks: Ints  # each that takes part, once
    moves: Ints  # the place of each one's move


class Schedule(NamedTuple):
    order: Ints  # of the matches that were given
    matches: Matches  # in that order
    steps: list[Step]
    moves: Moves  # the distinct ones
    latest: Latest  # after the last step


def blocks_of(matches: Matches) -> Ints:
    """(3, matches): the league, the home side and the away side."""
    return np.stack([np.full(len(matches.home), LEAGUE), matches.home + 1, matches.away + 1])


def schedule(
    matches: Matches, before: Latest, dated: bool, merge: bool, gap_step: float = 0, views: Views = NO_VIEWS
) -> Schedule:
    """A step for each time. With `merge`, times in a row share a step until a team comes up again.

    With a `gap_step`, the logs of the gaps are rounded to it.
    """
    order = np.lexsort((matches.home + matches.away, np.minimum(matches.home, matches.away), matches.time))
    step, wave = _steps_and_waves(matches.take(order), merge)
    by_wave = np.lexsort((wave, step))
    order, step, wave = order[by_wave], step[by_wave], wave[by_wave]
    matches = matches.take(order)

    # Each block's first appearance in each step, by block and then in order of time.
    blocks, match = blocks_of(matches).ravel(), np.tile(np.arange(len(order)), 3)
    by_block = np.lexsort((matches.time[match], step[match], blocks))
    firsts = by_block[run_starts(blocks[by_block], step[match[by_block]])]
    blocks, match = blocks[firsts], match[firsts]
    time, season = matches.time[match], matches.season[match]
    season[blocks == LEAGUE] = np.maximum.accumulate(season[blocks == LEAGUE])  # two leagues' seasons may overlap
    debuts = run_starts(blocks)
    previous = Latest(np.roll(time, 1), np.roll(season, 1))
    previous.time[debuts], previous.season[debuts] = before.time[blocks[debuts]], before.season[blocks[debuts]]
    moves = previous.each_moves(blocks, time, season, dated, views)
    if np.isinf(before.time[LEAGUE]):
        moves.entering[debuts] &= time[debuts] > _founding_time(matches.time, time[debuts[1:]])
    latest, last = Latest(before.time.copy(), before.season.copy()), np.append(debuts[1:], len(blocks)) - 1
    latest.time[blocks[last]], latest.season[blocks[last]] = time[last], season[last]

    if gap_step:
        inner = (moves.gap > 0) & np.isfinite(moves.gap)
        moves.gap[inner] = np.exp(gap_step * np.rint(np.log(moves.gap[inner]) / gap_step))
    viewed = np.where(np.isnan(moves.view), -1, np.arange(len(blocks)))
    places, distinct = number_rows(np.where(np.isinf(moves.gap), -1, moves.gap), *(x * 1 for x in moves[1:-1]), viewed)
    by_step = np.argsort(step[match], kind="stable")
    cuts = run_starts(step[match][by_step])[1:]
    waves: list[list[slice]] = [[] for _ in range(step[-1] + 1)]
    for start, end in pairwise([*run_starts(step, wave).tolist(), len(step)]):
        waves[step[start]].append(slice(start, end))
    parts = zip(waves, np.split(blocks[by_step], cuts), np.split(places[by_step], cuts), strict=True)
    steps = [Step(slice(own[0].start, own[-1].stop), own, *rest) for own, *rest in parts]
    return Schedule(order, matches, steps, Moves._make(column[distinct] for column in moves), latest)


def _steps_and_waves(matches: Matches, merge: bool) -> tuple[Ints, Ints]:
    """For matches in order of time."""
    home, away = matches.home.tolist(), matches.away.tolist()
    steps, waves, step = [], [], -1
    busy: dict[int, int] = {}  # each team's first free wave
    for start, end in pairwise([*run_starts(matches.time).tolist(), len(home)]):
        if not (merge and busy and busy.keys().isdisjoint(home[start:end] + away[start:end])):
            step, busy = step + 1, {}
        for one, other in zip(home[start:end], away[start:end], strict=True):
            wave = max(busy.get(one, 0), busy.get(other, 0))
            busy[one] = busy[other] = wave + 1
            steps.append(step)
            waves.append(wave)
    return np.array(steps), np.array(waves)


def _founding_time(times: Floats, debuts: Floats) -> float:
    """Until when a team that appears is one of the original field: no better or worse than the others."""
    times = np.sort(times)
    teams = np.searchsorted(np.sort(debuts), times, "right")
    late = np.flatnonzero(2 * np.arange(1, len(times) + 1) > _FOUNDING_ROUNDS * teams)
    return float(times[late[0]]) if len(late) else np.inf
