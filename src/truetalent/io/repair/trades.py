"""A traded player's total beside his team rows. The numbers must prove it, since TOT is also Tottenham."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints

# What sites write in the team column. The first kind can mean nothing else.
_COUNTED = r"[2-9](tm| tms| teams| clubs| squads)|[12][-0-9]{3,8} totals?"
COUNTED_TEAM = rf"(?i)^{_COUNTED}$"
TOTAL_TEAM = rf"(?i)^\s*({_COUNTED}|tot|total|- - -|---|multi|multiple)\s*$"

_NEAREST = 8  # rows among which a total's parts are sought, when his other rows do not all add up to it
_LONGEST = 200  # rows of one player in one season; more are games, not teams


class Trade(NamedTuple):
    total: int
    subtotals: list[int]  # such as one league's part of the season
    parts: list[int]
    complete: bool  # whether the parts are all there


class TradeRows(NamedTuple):
    """The rows of players who have a total and some other row in the same season."""

    group: Ints  # the player and season
    total: Bools
    measures: Floats  # rows by numeric columns, 0 for a blank
    games: Bools  # which measures count games
    certain: bool  # whether something besides the numbers shows that these are totals
    named: bool  # whether the table says who the player is; if not, a group may be a whole league
    seasons: bool  # whether it says which season a row is from
    others: Ints  # how many rows each of the other groups has


def find_trades(lines: TradeRows) -> list[Trade]:
    order = np.argsort(lines.group, kind="stable")
    groups = [g for g in np.split(order, np.flatnonzero(np.diff(lines.group[order])) + 1) if len(g) <= _LONGEST]
    found: list[Trade] = []
    partial: list[Trade] = []
    votes, repeated = [], int((lines.others > 1).sum())
    for rows in groups:
        totals, free = (rows[mask].tolist() for mask in (lines.total[rows], ~lines.total[rows]))
        own: list[Trade] = []
        spare = []
        for total in sorted(totals, key=lambda row: -_size(lines, row)):
            if parts := _parts(lines, total, free):
                # Some choice of scattered rows may add up by chance, so only all of them, or a run, is proof.
                places = np.searchsorted(rows, [total, *parts])
                votes.append(parts == free or np.ptp(places) == len(parts))
                own.append(Trade(total, [], parts, True))
                free = [row for row in free if row not in parts]
            elif whole := next((trade for trade in own if _parts(lines, total, trade.parts)), None):
                whole.subtotals.append(total)
            else:
                # One other row says nothing, since the table may be cut off, unless it outweighs the total.
                votes += [False] * (len(free) > 1 or any(_size(lines, row) > _size(lines, total) for row in free))
                spare.append(total)
        found += own
        repeated += len(own) > 1 or bool(own and free)
        if spare and not own:
            partial.append(Trade(spare[0], spare[1:], free, False))
    if not lines.certain and 2 * sum(votes) < max(1, len(votes)):
        return []
    if not lines.seasons and 5 * repeated > len(groups) + len(lines.others):
        return found  # the table spans seasons without saying so, and a player's other rows may be other years'
    counts = _counts(lines, found)
    return found + [trade for trade in partial if _covers(lines, trade, counts)]


def _size(lines: TradeRows, row: int) -> float:
    return float(lines.measures[row, lines.games if lines.games.any() else slice(None)].sum())


def _parts(lines: TradeRows, total: int, rows: list[int]) -> list[int]:
    """Those of the rows that make up the total: all of them if they do, or else the best choice of the nearest."""
    if len(rows) < 2:
        return []
    if _evidence(lines, total, rows, np.ones((1, len(rows)), bool))[0]:
        return rows
    if not (lines.named or lines.certain):
        return []
    near = sorted(sorted(rows, key=lambda row: abs(row - total))[:_NEAREST])
    choices = _choices(len(near))
    best = (evidence := _evidence(lines, total, near, choices)).argmax()
    return np.array(near)[choices[best]].tolist() if evidence[best] > 1 else []


@cache
def _choices(count: int) -> Bools:
    return np.array([choice for choice in product([True, False], repeat=count) if sum(choice) > 1])


def _evidence(lines: TradeRows, total: int, rows: list[int], choices: Bools) -> Ints:
    """For each choice of rows, the columns that add up to the total's; 0 unless nearly all the rest are averages."""
    whole, parts = lines.measures[total], lines.measures[rows]
    gap = abs(choices @ parts - whole)
    added = (gap < 1e-6) & (whole > 0)
    chosen = choices[:, :, None]
    between = (np.where(chosen, parts, np.inf).min(1) <= whole) & (whole <= np.where(chosen, parts, -np.inf).max(1))
    rounded = gap <= np.where(whole % 1 > 0, 0.11, 0.002 * whole)
    if lines.games.any():
        telling = added[:, lines.games].any(1)
    else:  # one column is enough if it is the only count, as minutes are beside a rating
        telling = added.sum(1) >= (1 if np.all(parts % 1 == 0, 0).sum() == 1 else 2)
        telling |= (added & (whole >= 200)).any(1) | (lines.certain & added.any(1))
    return added.sum(1) * (telling & ((rounded | between).mean(1) >= 0.8))  # type: ignore[no-any-return]


def _counts(lines: TradeRows, trades: list[Trade]) -> Bools:
    """The columns that are added up, as against averaged."""
    if not trades:
        return lines.games if lines.games.any() else np.all((lines.measures % 1 == 0) & (lines.measures >= 0), 0)
    added = [abs(lines.measures[t.parts].sum(0) - lines.measures[t.total]) < 1e-6 for t in trades]
    return (np.mean(added, 0) >= 0.9) & np.all(lines.measures >= 0, 0)  # type: ignore[no-any-return]


def _covers(lines: TradeRows, trade: Trade, counts: Bools) -> bool:
    """Whether a total has only some of its parts, as in a table cut off at a minimum."""
    whole = lines.measures[trade.total, counts]
    fits = np.all(lines.measures[trade.parts][:, counts].sum(0) <= whole + 1e-6)
    return bool(fits and np.all(lines.measures[trade.subtotals][:, counts] <= whole))
