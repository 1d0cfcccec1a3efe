"""`backtest` on matches: read them, walk forward, and score the ratings beside Elo and the market."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from truetalent.api.matches import columns_for, kind_for, read_results, reader_for
from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, Error, check_free, plural
from truetalent.evaluate.elo import elo_chances
from truetalent.evaluate.match_scores import MatchScores
from truetalent.evaluate.match_walk import base_rates, debuts, first_cut, rated_chances, refits
from truetalent.io.readers.source import Source
from truetalent.io.requests.market import Market, read_market
from truetalent.predict.betting import RARE_DRAW, SIDES, best_side, match_bets, without_margin
from truetalent.projection.reader import time_of, times_as_given
from truetalent.ratings.checks import check_results, check_times
from truetalent.ratings.matches import Matches
from truetalent.ratings.reader import MatchReader
from truetalent.results.match_backtest import MatchBacktest
from truetalent.results.match_predictions import CHANCES
from truetalent.results.pricing import check_kelly


def backtest_matches(
    source: Source, options: Mapping[str, Any], call: dict[str, Any], executor: Executor | None
) -> MatchBacktest:
    """`options` are the keywords of `backtest`."""
    check_kelly(options["kelly"])
    if options["time"] is None:
        raise Error("Give `time`, so that there is a before and an after.")
    reader = reader_for(options)
    reader, matches, rows = read_results(reader, source, options["where"])
    dated = reader.time in rows.dates
    check_times(matches, rows, dated, None)
    notes = rows.notes + check_results(matches, rows, dated)
    reader, matches = reader.in_seasons(matches, dated)
    order = np.flatnonzero(matches.played)[np.argsort(matches.time[matches.played], kind="stable")]
    played, numbers = matches.take(order), rows.rows[order]
    if unplayed := int(np.count_nonzero((matches.home >= 0) & ~matches.played)):
        notes.append(f"Not scored: {plural(unplayed, 'row')} with no result.")

    offered, closing = (_market(source, numbers, name, options, played) for name in ("prices", "closing"))
    market, offered = closing or offered, offered or closing
    priced = np.asarray(np.isfinite(market.prices).all(axis=0)) if market else np.ones(len(order), np.bool_)
    cuts = refits(played.time, _start(played, priced, reader, dated, options["since"]))
    kind = kind_for(options["scoring"], reader, played.take(played.time < cuts[0]))
    scored, played = priced & (played.time >= cuts[0]), played.counted_as(kind)
    if unpriced := int(np.count_nonzero(~priced & (played.time >= cuts[0]))):
        notes.append(
            f"So that all methods are scored alike, none is scored on {plural(unpriced, 'row')} with no price."
        )
    notes += list(dict.fromkeys(caution for one in (market, offered) if one for caution in one.cautions))

    ours = rated_chances(played, kind, dated, bool(reader.prior), cuts, executor)
    chances = {"ratings": ours, "elo": elo_chances(played, dated, cuts), "mean": base_rates(played)}
    if market:
        chances["market"] = _implied(market.prices, ours)
    scores = MatchScores(played.take(scored), {name: x[:, scored] for name, x in chances.items()}, options["level"])
    columns = _chance_columns(scores)
    prices = offered.prices[:, scored] if offered else np.full((len(SIDES), scored.sum()), np.nan)
    bets, returns = _bets(scores, prices, debuts(played)[scored], options["kelly"], closed=bool(options["closing"]))
    columns |= bets if offered else {}
    check_free([reader.time, *reader.sides], ["row", *columns])
    keys = {"row": numbers[scored], reader.time: times_as_given(scores.matches.time, dated)}
    for side, codes in zip(reader.sides, (scores.matches.home, scores.matches.away), strict=True):
        keys[side] = reader.teams["team"].gather(codes)
    return MatchBacktest(
        notes=notes,
        call=call,
        frame_kind=source.frame_kind,
        level=float(options["level"]),
        splits=[str(time) for time in times_as_given(np.array(cuts), dated)],
        summary=scores.summary(against="ratings"),
        forecasts=pl.DataFrame(keys | columns, nan_to_null=True),
        bins=scores.bins(),
        betting=returns,
    )


def _market(source: Source, rows: Ints, name: str, options: Mapping[str, Any], played: Matches) -> Market | None:
    wanted = "the columns of prices for home, any draw, and away"
    columns: Sequence[str] = columns_for(name, options[name], (2, 3), wanted)
    if not columns:
        return None
    if len(columns) == 2 and (drawn := float(np.mean(played.margin == 0))) > RARE_DRAW:
        raise DataError(f"{drawn:.0%} of these matches are drawn, so `{name}` needs three columns: home, draw, away.")
    return read_market(source, rows, {column: [source.column(column)] for column in columns}, options["format"])


def _start(played: Matches, priced: Bools, reader: MatchReader, dated: bool, since: Any) -> float:
    """The time of the first match to be scored."""
    if since is None:
        start = first_cut(played)
    elif str(since) in reader.seasons:
        start = played.time[played.season == reader.seasons.index(str(since))].min(initial=np.inf)
    else:
        try:
            start = time_of(since, dated, played.time)
        except DataError:
            kind = "a date such as 2019-01-15" if dated else "a number"
            raise DataError(f"since is {since}. Give {kind}, or one of the values of `season`.") from None
    if not len(times := played.time[priced & (played.time >= start)]):
        what = "with a result" if priced.all() else "with a result and all its prices"
        raise DataError(f"No match {what} is left to score. Give more matches, or an earlier `since`.")
    if times[0] == played.time[0]:
        raise DataError("No result comes before the first match to be scored. Give more matches, or a later `since`.")
    return float(times[0])


def _implied(prices: Floats, ours: Floats) -> Floats:
    """A market of two sides says nothing of the rare draw, and is lent our chance of it."""
    implied = without_margin(prices)
    return implied if len(prices) == len(SIDES) else np.insert(implied * (1 - ours[1]), 1, ours[1], axis=0)


def _chance_columns(scores: MatchScores) -> dict[str, Any]:
    columns: dict[str, Any] = {"result": pl.Series(SIDES).gather(scores.happened.argmax(axis=0))}
    columns |= zip(CHANCES, scores.chances["ratings"], strict=True)
    for method in (method for method in ("elo", "market") if method in scores.chances):
        columns |= {f"{method}_{side}": x for side, x in zip(SIDES, scores.chances[method], strict=True)}
    return columns


def _bets(
    scores: MatchScores, prices: Floats, unseen: Bools, kelly: float, closed: bool
) -> tuple[dict[str, Any], pl.DataFrame]:
    """The bets that `price` would have made, as columns, and their returns."""
    bets, each = match_bets(scores.chances["ratings"], len(prices)), np.arange(len(unseen))
    choice = best_side(list(bets.values()), prices)
    placed = (choice.edge > 0) & ~unseen

    def edge_under(chances: Floats) -> Floats:
        edges = [bet.edge(choice.price) for bet in match_bets(chances, len(prices)).values()]
        return np.where(placed, np.array(edges)[choice.side, each], np.nan)

    profit = edge_under(scores.happened)
    value = edge_under(scores.chances["market"]) if closed else np.nan * profit
    columns = {"side": pl.Series([None, *bets]).gather(choice.side + 1), "price": choice.price, "edge": choice.edge}
    columns |= {"stake": kelly * choice.kelly * placed, "profit": profit}
    return columns, scores.returns(choice, placed, profit, value)
