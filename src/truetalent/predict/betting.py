"""The arithmetic of a bet: fair prices, a market's margin, the edge, and Kelly's stake.

A price here is decimal: what a winning unit returns, the unit included. Arrays run over the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints

SIDES = ("home", "draw", "away")
RARE_DRAW = 0.02  # a sport with fewer draws than this has markets of two sides, in which a draw is a push
_HALVINGS = 44  # of the bankroll, which leaves Kelly's share right to 13 places


class Bet(NamedTuple):
    """The chances of each way to gain or lose. What they leave is the chance that the whole stake comes back."""

    win: Floats
    lose: Floats
    half_win: Floats  # half of the stake wins, and half comes back
    half_lose: Floats

    @property
    def opposite(self) -> "Bet":
        return Bet(self.lose, self.win, self.half_lose, self.half_win)

    @property
    def won(self) -> Floats:
        """The share of the stake that is expected to win."""
        return np.asarray(self.win + self.half_win / 2)

    @property
    def fair_price(self) -> Floats:
        """The price at which it breaks even; NaN where it cannot win, or cannot lose."""
        won, lost = self.won, self.opposite.won
        return np.asarray(1 + np.divide(lost, won, out=np.full(len(won), np.nan), where=(won > 0) & (lost > 0)))

    def edge(self, price: Floats) -> Floats:
        """The expected profit on a unit."""
        return np.asarray(self.won * (price - 1) - self.opposite.won)

    def kelly(self, price: Floats) -> Floats:
        """The share f of the bankroll that maximises E log(1 + f * profit), by bisection on its derivative."""
        shares, rows = np.zeros(len(price)), np.flatnonzero(self.edge(price) > 0)
        gain, loss = price[rows] - 1, -np.ones(len(rows))
        profits = np.array([gain, loss, gain / 2, loss / 2])
        expected, share = np.array(self)[:, rows] * profits, shares[rows]
        for step in 0.5 ** np.arange(1, _HALVINGS):
            share += step * ((expected / (1 + (share + step) * profits)).sum(axis=0) > 0)
        shares[rows] = share
        return shares


def match_bets(chances: Floats, sides: int) -> dict[str, Bet]:
    """From the chances of (home win, draw, away win; rows), for a market of three sides, or of two."""
    none = 0 * chances[0]
    if sides == len(SIDES):
        return {side: Bet(chance, 1 - chance, none, none) for side, chance in zip(SIDES, chances, strict=True)}
    home = Bet(chances[0], chances[2], none, none)
    return {"home": home, "away": home.opposite}


class Choice(NamedTuple):
    """The side of each row's market that has the best edge."""

    side: Ints  # -1 where no side has both a price and a chance
    price: Floats
    edge: Floats
    kelly: Floats


def best_side(bets: Sequence[Bet], prices: Floats) -> Choice:
    """`prices` are (sides, rows), with NaN for a side that is not offered."""
    edges = np.array([bet.edge(price) for bet, price in zip(bets, prices, strict=True)])
    side, rows = np.where(np.isnan(edges), -np.inf, edges).argmax(axis=0), np.arange(prices.shape[1])
    edge, price, chosen = edges[side, rows], prices[side, rows], Bet(*np.array(bets)[side, :, rows].T)
    return Choice(np.where(np.isnan(edge), -1, side), price, edge, chosen.kelly(price))


def without_margin(prices: Floats) -> Floats:
    """The market's own chance of each of the (sides, rows): the inverse prices, scaled to add to one."""
    return np.asarray(1 / prices / (1 / prices).sum(axis=0))
