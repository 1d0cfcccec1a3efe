"""`rate`: read results, fit how teams and their league change, and filter the ratings up to a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from truetalent.api.options import call_of, check_columns, check_free
from truetalent.errors import DataError, Error, check_level, listed, plural, unknown
from truetalent.io.readers.source import open_source
from truetalent.io.requests.expressions import as_text
from truetalent.projection.reader import time_of
from truetalent.ratings.checks import check_results, check_times
from truetalent.ratings.matches import KINDS, OFF_SEASON, Kind, Matches, just_after, kind_of
from truetalent.ratings.reader import MatchReader
from truetalent.ratings.run import RatingRun, fit_ratings
from truetalent.ratings.season import groups_of
from truetalent.results.arguments import checked
from truetalent.results.match_predictions import CHANCES, EXPECTED
from truetalent.results.ratings import Ratings


@checked
def rate(
    data: Any,
    *,
    time: str,
    home: str | None = None,
    away: str | None = None,
    scores: Sequence[str] | None = None,
    winner: str | None = None,
    loser: str | None = None,
    season: str | None = None,
    neutral: str | None = None,
    prior: str | Sequence[str] | None = None,
    scoring: str | None = None,
    at: Any = None,
    params: Mapping[str, float] | None = None,
    level: float = 0.95,
    where: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> Ratings:
    """Rate teams or players from their results, with the home edge and all change over time fitted.

    data        a row for each match: a path, a frame or a dict of columns. One with no result is still to be played
    time        dates or numbers; matches at one time do not see each other
    home, away  the two sides, with `scores`, or with a `winner` that names one of them or says draw
    scores      the home side's and the away side's
    winner      with `loser`, and no home or away, where nobody is at home
    season      without it, a break of 60 days between dates ends a season
    neutral     true where neither side is at home
    prior       the market's view of each match, where there is one: decimal odds for home, (draw,) and away; or one
                column, which is a spread, or with no scores the first side's chance
    scoring     "goals", "points" or "winners", if not as the scores suggest
    at          the time to rate at, from results before it; by default just after the last
    params      any parameters to hold fixed; with an earlier result's whole `params`, nothing is fitted
    level       the width of intervals
    where       a filter, applied before anything else
    sheet       of a workbook, or a table among several in a file
    encoding    of a text file, where the guess is wrong
    """
    given = dict(locals())
    check_level(level)
    check_columns(time=time, home=home, away=away, winner=winner, loser=loser, season=season, neutral=neutral)
    if not isinstance(params, Mapping | None):
        raise Error(f'params is {params!r}, but it must be a dict, such as {{"form_half_life": 200}}.')
    reader = MatchReader(
        sides=_sides(home, away, scores, winner, loser, neutral),
        scores=_columns("scores", scores, (2,), "two columns: the home side's, and then the away side's"),
        winner=None if loser else winner,
        time=as_text(time),
        season=season,
        neutral=neutral,
        prior=_columns("prior", prior, (1, 2, 3), "one column, or the decimal odds for home, any draw, and away"),
        teams=pl.DataFrame(),
        seasons=[],
    )
    check_free([time, *reader.sides], CHANCES + EXPECTED)
    source = open_source(data, sheet, encoding)
    reader, matches, rows = reader.results(source, where)
    if not matches.played.any():
        raise DataError("No row has two teams, a time and a result. Give some matches that have been played.")
    dated = time in rows.dates
    when = just_after(matches, dated) if at is None else time_of(at, dated, matches.time[matches.played])
    check_times(matches, rows, dated, None if at is None else when)
    notes = rows.notes + check_results(matches, rows, dated)
    if not (known := matches.played & (matches.time < when)).any():
        raise DataError("No result lies before `at`. Give a later one.")
    held = {name: float(value) for name, value in (params or {}).items()}
    kind = _kind(scoring, reader, matches.take(known))
    reader, matches = reader.in_seasons(matches.counted_as(kind), dated)
    run = fit_ratings(matches, len(reader.teams), kind, dated, when, held, bool(reader.prior))
    return Ratings(
        notes=notes + _notes(reader, run),
        call=call_of(rate, given, source.path),
        frame_kind=source.frame_kind,
        level=float(level),
        reader=reader,
        run=run,
        _index=source.index_of(rows.rows),
    )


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


def _columns(name: str, given: str | Sequence[str] | None, counts: Sequence[int], wanted: str) -> list[str]:
    if given is None:
        return []
    columns = [as_text(text) for text in (given if isinstance(given, list | tuple) else [given])]
    if len(columns) not in counts or len(set(columns)) < len(columns):
        raise Error(f"`{name}` is {listed(columns) or 'empty'}. Give {wanted}.")
    return columns


def _kind(scoring: str | None, reader: MatchReader, played: Matches) -> Kind:
    if scoring is None:
        return kind_of(played)
    if scoring not in KINDS:
        raise Error(unknown("scoring", scoring, KINDS))
    if scoring != "winners" and (not reader.scores or (played.home_score % 1).any()):
        raise Error(f"There are no {scoring} without whole `scores`. Give them, or leave out `scoring`.")
    return scoring


def _notes(reader: MatchReader, run: RatingRun) -> list[str]:
    played, notes = run.matches.take(run.absorbed), []
    if not reader.season and (breaks := int(np.ptp(played.season))):
        found = plural(breaks + 1, "season")
        notes.append(f"Breaks of {OFF_SEASON} days or more make {found}. If that is wrong, give `season`.")
    if reader.prior and np.isnan(played.market).all():
        raise DataError(f"{listed(reader.prior)}: no match that was played has a market. Leave out `prior`.")
    groups = groups_of(played, run.teams)[np.union1d(played.home, played.away)]
    if (count := len(np.unique(groups))) > 1:
        notes.append(f"The teams fall into {count:,} groups that never meet, so ratings compare only within each.")
    return notes
