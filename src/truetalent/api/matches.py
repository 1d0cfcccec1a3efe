"""The options that say what a table of matches holds, as `rate` and `backtest` take them."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from truetalent.api.options import check_columns
from truetalent.errors import DataError, Error, check_free, listed, unknown
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import as_text
from truetalent.io.requests.rows import Rows
from truetalent.ratings.matches import KINDS, Kind, Matches, kind_of
from truetalent.ratings.reader import MatchReader
from truetalent.results.match_predictions import CHANCES, EXPECTED


def reader_for(given: Mapping[str, Any]) -> MatchReader:
    """From a verb's keywords."""
    check_columns(**{name: given[name] for name in ("time", "home", "away", "winner", "loser", "season", "neutral")})
    scores, prior = given["scores"], given["prior"]
    reader = MatchReader(
        sides=_sides(given["home"], given["away"], scores, given["winner"], given["loser"], given["neutral"]),
        scores=columns_for("scores", scores, (2,), "two columns: the home side's, and then the away side's"),
        winner=None if given["loser"] else given["winner"],
        time=as_text(given["time"]),
        season=given["season"],
        neutral=given["neutral"],
        prior=columns_for("prior", prior, (1, 2, 3), "one column, or the decimal odds for home, any draw, and away"),
        teams=pl.DataFrame(),
        seasons=[],
    )
    check_free([reader.time, *reader.sides], CHANCES + EXPECTED)
    return reader


def read_results(reader: MatchReader, source: Source, where: str | None) -> tuple[MatchReader, Matches, Rows]:
    reader, matches, rows = reader.results(source, where)
    if not matches.played.any():
        raise DataError("No row has two teams, a time and a result. Give some matches that have been played.")
    return reader, matches, rows


def _sides(
    home: str | None, away: str | None, scores: object, winner: str | None, loser: str | None, neutral: str | None
) -> list[str]:
    if home and away and not loser and (scores is None) != (winner is None):
        sides = [home, away]
    elif winner and loser and not (home or away or scores):
        if neutral:
            raise Error("With `winner` and `loser`, nobody is at home. Leave out `neutral`, or give `home` and `away`.")
        sides = [winner, loser]
    else:
        raise Error("Give `home` and `away`, with either `scores` or `winner`. Or give `winner` and `loser` alone.")
    if sides[0] == sides[1]:
        raise Error(f"Both sides are {sides[0]}. Give a column for each.")
    return sides


def columns_for(name: str, given: str | Sequence[str] | None, counts: Sequence[int], wanted: str) -> list[str]:
    if given is None:
        return []
    columns = [as_text(text) for text in (given if isinstance(given, list | tuple) else [given])]
    if len(columns) not in counts or len(set(columns)) < len(columns):
        raise Error(f"`{name}` is {listed(columns) or 'empty'}. Give {wanted}.")
    return columns


def kind_for(scoring: str | None, reader: MatchReader, played: Matches) -> Kind:
    if scoring is None:
        return kind_of(played)
    if scoring not in KINDS:
        raise Error(unknown("scoring", scoring, KINDS))
    if scoring != "winners" and (not reader.scores or (played.home_score % 1).any()):
        raise Error(f"There are no {scoring} without whole `scores`. Give them, or leave out `scoring`.")
    return scoring
