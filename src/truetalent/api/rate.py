"""`rate`: read results, fit how teams and their league change, and filter the ratings up to a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from truetalent.api.matches import kind_for, read_results, reader_for
from truetalent.api.options import call_of
from truetalent.errors import DataError, Error, check_level, listed, plural
from truetalent.io.readers.source import open_source
from truetalent.notes import only
from truetalent.projection.reader import time_of
from truetalent.ratings.checks import check_results, check_times, likely_slips
from truetalent.ratings.matches import OFF_SEASON, just_after
from truetalent.ratings.preseason import NO_VIEWS
from truetalent.ratings.preseason_reader import read_views
from truetalent.ratings.reader import MatchReader
from truetalent.ratings.run import RatingRun, fit_ratings, kind_of_params
from truetalent.ratings.season import groups_of
from truetalent.results.arguments import checked
from truetalent.results.predicting import warn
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
    preseason: Any = None,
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
    preseason   a table of outside ratings, such as win totals, with `team`, `rating`, and the time or the season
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
    if not isinstance(params, Mapping | None):
        raise Error(f'params is {params!r}, but it must be a dict, such as {{"form_half_life": 200}}.')
    reader, source = reader_for(given), open_source(data, sheet, encoding)
    reader, matches, rows = read_results(reader, source, where)
    dated = time in rows.dates
    when = just_after(matches, dated) if at is None else time_of(at, dated, matches.time[matches.played])
    check_times(matches, rows, dated, None if at is None else when)
    notes = rows.notes + check_results(matches, rows, dated)
    if not (known := matches.played & (matches.time < when)).any():
        raise DataError("No result lies before `at`. Give a later one.")
    held = {name: float(value) for name, value in (params or {}).items()}
    kind = kind_for(scoring or kind_of_params(held), reader, matches.take(known))
    reader, matches = reader.in_seasons(matches.counted_as(kind), dated)
    views = NO_VIEWS
    if preseason is not None:
        outside = open_source(preseason)
        reader, views, remarks = read_views(reader, outside, matches, dated)
        notes, given["preseason"] = notes + remarks, outside.path or "your table"
        when = max(when, float(views.time[-1])) if at is None else when
    run = fit_ratings(matches, len(reader.teams), kind, dated, when, held, bool(reader.prior), views)
    notes += likely_slips(matches, reader.teams["team"], dated)
    warn(only(notes, "near_miss"))
    return Ratings(
        notes=notes + _notes(reader, run),
        call=call_of(rate, given, source.path),
        frame_kind=source.frame_kind,
        level=float(level),
        reader=reader,
        run=run,
        _index=source.index_of(rows.rows),
    )


def _notes(reader: MatchReader, run: RatingRun) -> list[str]:
    played, notes = run.matches.take(run.absorbed), []
    if not reader.season and (breaks := int(np.ptp(played.season))):
        found = plural(breaks + 1, "season")
        notes.append(f"Breaks of {OFF_SEASON} days or more make {found}. If that is wrong, give `season`.")
    if reader.prior and np.isnan(played.market).all():
        raise DataError(f"{listed(reader.prior)}: no match that was played has a market. Leave out `prior`.")
    groups = groups_of(played, run.teams)[np.union1d(played.home, played.away)]
    if apart := len(groups) - int(np.bincount(groups).max()):
        notes.append(f"No chain of matches links {apart:,} of the teams to the rest, so their ratings do not compare.")
    return notes
