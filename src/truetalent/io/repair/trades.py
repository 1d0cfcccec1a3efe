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
_EXACT = 1e-6  # a gap that is only floating-point error
_ROUNDED_DECIMAL, _ROUNDED_WHOLE = 0.11, 0.002  # gaps that rounding can leave: in the last printed place, or relative
_EXPLAINED = 0.8  # of the columns, the share that must be sums or averages of the parts
_TELLING_SUM = 200  # one column that adds up to this much is no coincidence
_USUALLY_ADDED = 0.9  # the share of trades in which a column must add up, to be taken for a count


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
    """Match each total with parts that add up to it. Unless most totals find theirs, none is taken for one."""
    order = np.argsort(lines.group, kind="stable")
    groups = [g for g in np.split(order, np.flatnonzero(np.diff(lines.group[order])) + 1) if len(g) <= _LONGEST]
    trades: list[Trade] = []
    partial: list[Trade] = []
    votes, repeated = [], int((lines.others > 1).sum())
    for rows in groups:
        totals, free = (rows[mask].tolist() for mask in (lines.total[rows], ~lines.total[rows]))
        his: list[Trade] = []
        spare = []
        for total in sorted(totals, key=lambda row: -_size(lines, row)):
            if parts := _parts(lines, total, free):
                # Some choice of scattered rows may add up by chance, so only all of them, or a run, is proof.
                places = np.searchsorted(rows, [total, *parts])
                votes.append(parts == free or np.ptp(places) == len(parts))
                his.append(Trade(total, [], parts, True))
                free = [row for row in free if row not in parts]
            elif whole := next((trade for trade in his if _parts(lines, total, trade.parts)), None):
                whole.subtotals.append(total)
            else:
                # One other row says nothing, since the table may be cut off, unless it outweighs the total.
                if len(free) > 1 or any(_size(lines, row) > _size(lines, total) for row in free):
                    votes.append(False)
                spare.append(total)
        trades += his
        repeated += len(his) > 1 or bool(his and free)
        if spare and not his:
            partial.append(Trade(spare[0], spare[1:], free, False))
    if not lines.certain and 2 * sum(votes) < max(1, len(votes)):
        return []
    if not lines.seasons and 5 * repeated > len(groups) + len(lines.others):
        return trades  # the table spans seasons without saying so, and a player's other rows may be other years'
    counts = _counts(lines, trades)
    return trades + [trade for trade in partial if _covers(lines, trade, counts)]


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
    evidence = _evidence(lines, total, near, choices)
    best = evidence.argmax()
    return np.array(near)[choices[best]].tolist() if evidence[best] > 1 else []


@cache
def _choices(count: int) -> Bools:
    return np.array([choice for choice in product([True, False], repeat=count) if sum(choice) > 1])


def _evidence(lines: TradeRows, total: int, rows: list[int], choices: Bools) -> Ints:
    """For each choice of rows, the columns that add up to the total's; 0 unless nearly all the rest are averages."""
    whole, parts = lines.measures[total], lines.measures[rows]
    gap = abs(choices @ parts - whole)
    added = (gap < _EXACT) & (whole > 0)
    chosen = choices[:, :, None]
    between = (np.where(chosen, parts, np.inf).min(1) <= whole) & (whole <= np.where(chosen, parts, -np.inf).max(1))
    rounded = gap <= np.where(whole % 1 > 0, _ROUNDED_DECIMAL, _ROUNDED_WHOLE * whole)
    if lines.games.any():
        telling = added[:, lines.games].any(1)
    else:  # one column is enough if it is the only count, as minutes are beside a rating
        telling = added.sum(1) >= (1 if np.all(parts % 1 == 0, 0).sum() == 1 else 2)
        telling |= (added & (whole >= _TELLING_SUM)).any(1) | (lines.certain & added.any(1))
    return added.sum(1) * (telling & ((rounded | between).mean(1) >= _EXPLAINED))  # type: ignore[no-any-return]


def _counts(lines: TradeRows, trades: list[Trade]) -> Bools:
    """The columns that are added up, as against averaged."""
    if not trades:
        return lines.games if lines.games.any() else np.all((lines.measures % 1 == 0) & (lines.measures >= 0), 0)
    added = [abs(lines.measures[t.parts].sum(0) - lines.measures[t.total]) < _EXACT for t in trades]
    return (np.mean(added, 0) >= _USUALLY_ADDED) & np.all(lines.measures >= 0, 0)  # type: ignore[no-any-return]


def _covers(lines: TradeRows, trade: Trade, counts: Bools) -> bool:
    """Whether a total has only some of its parts, as in a table cut off at a minimum."""
    whole = lines.measures[trade.total, counts]
    fits = np.all(lines.measures[trade.parts][:, counts].sum(0) <= whole + _EXACT)
    return bool(fits and np.all(lines.measures[trade.subtotals][:, counts] <= whole))
