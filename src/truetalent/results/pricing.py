"""A table of bets, from the chances of a market's sides and its prices."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats
from truetalent.errors import Error
from truetalent.io.cells.prices import in_format
from truetalent.io.requests.market import Market
from truetalent.predict.betting import Bet, best_side, without_margin
from truetalent.predict.predictive import Settlement

KELLY = 0.25  # a quarter of Kelly's stake keeps 44% of its growth, and survives an edge that is overstated


class Price(NamedTuple):
    """The columns of `price` for a line. They hold numbers for a `Talent`, or lists for several lines."""

    over: Any
    under: Any
    push: Any
    fair_over: Any
    fair_under: Any
    market_over: Any
    side: Any
    edge: Any
    stake: Any


def check_kelly(kelly: object) -> None:
    if not isinstance(kelly, Real) or not 0 <= float(kelly) <= 1:
        raise Error(f"kelly is {kelly!r}, but it is a share of Kelly's stake, from 0 to 1. For a quarter, give 0.25.")


def lines_of(line: Any, columns: bool = True) -> list[Any]:
    """One line or several, as a list. Each is a number or, if there are `columns`, text."""
    lines = list(line) if is_several(line) else [line]
    if not lines:
        raise Error("line is an empty list. Give at least one.")
    for one in lines:
        if not ((columns and isinstance(one, str)) or (isinstance(one, Real) and math.isfinite(one))):
            raise Error(f"line is {str(one)[:40]}. Give a number{', or the name of a column' if columns else ''}.")
    return lines


def is_several(given: object) -> bool:
    return isinstance(given, list | tuple | range | pl.Series) or getattr(given, "ndim", 0) == 1


def for_each_line(side: str, quote: Any, count: int) -> list[Any]:
    """A side's price, or its column, for each of so many lines."""
    quotes = list(quote) if is_several(quote) else [quote] * (count if quote is None else 1)
    if len(quotes) != count:
        raise Error(f"Each line has its own prices. Give as many of `{side}` as of `line`: {count}, not {len(quotes)}.")
    return quotes


def price_line(settlement: Settlement, market: Market, kelly: float, unseen: Bools | None = None) -> pl.DataFrame:
    """The columns of `Price`."""
    over = Bet(settlement.over, settlement.under, settlement.half_over, settlement.half_under)
    table = bet_table(settlement.odds._asdict(), {"over": over, "under": over.opposite}, market, kelly, unseen)
    return table.select(Price._fields)


def bet_table(
    chances: Mapping[str, Floats], bets: Mapping[str, Bet], market: Market, kelly: float, unseen: Bools | None
) -> pl.DataFrame:
    """The chances, then fair_ and market_ for each side, and the side to take."""
    choice = best_side(list(bets.values()), market.prices)
    stake = np.where(choice.side < 0, np.nan, kelly * choice.kelly * (1 if unseen is None else ~unseen))
    fair = {f"fair_{side}": in_format(side, bet.fair_price, market.format) for side, bet in bets.items()}
    implied = {f"market_{side}": chance for side, chance in zip(bets, without_margin(market.prices), strict=True)}
    side = pl.Series([None, *bets]).gather(choice.side + 1)
    columns = {**chances, **fair, **implied, "side": side, "edge": choice.edge, "stake": stake}
    return pl.DataFrame(columns, nan_to_null=True)
