"""Read a table of preseason ratings into `Views`."""

from dataclasses import replace

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import DataError, listed
from truetalent.io.cells.labels import encode_entities, label_text, match_labels
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import can_parse
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.numerics.codes import number_rows
from truetalent.projection.reader import check_same_clock, same_seasons
from truetalent.ratings.checks import refuse
from truetalent.ratings.matches import Matches, just_after, period_of
from truetalent.ratings.preseason import Views
from truetalent.ratings.reader import MatchReader

_FEWEST = 0.5  # of the teams that play about then; fewer cannot show where the league's average lies
_BACKWARD = -3  # standard errors, by which results go against the ratings


def read_views(
    reader: MatchReader, source: Source, matches: Matches, dated: bool
) -> tuple[MatchReader, Views, list[str]]:
    """The reader with any teams that are new, the views, and notes."""
    time = next((name for name in (reader.time, "time") if can_parse(source, name)), None)
    season = reader.season if not time and reader.season and can_parse(source, reader.season) else None
    if not (time or season) or source.find("team") is None or source.find("rating") is None:
        when = listed([reader.time, *filter(None, [reader.season])], "or")
        raise DataError(f"preseason has the columns {listed(source.names)}. Give it team, rating, and {when}.")
    source, _ = reader.dates_settled(source)
    labels, numbers = ["team", *filter(None, [season])], ["rating", *filter(None, [time])]
    rows = read(source, Request(labels=labels, numbers=numbers, every_row=True, known={"team": reader.teams["team"]}))
    blank = ~rows.complete(labels) | np.isnan([rows.numbers[name] for name in numbers]).any(axis=0)
    refuse(rows, blank, "a cell of preseason is blank. Fill it in, or leave the row out.")
    team, teams = encode_entities(rows.labels["team"].to_frame(), reader.teams)
    if time:
        check_same_clock(time, time in rows.dates, dated)
    times = rows.numbers[time] if time else _starts(rows, reader, matches, dated)
    pair = number_rows(team, times)[0]
    refuse(rows, np.bincount(pair)[pair] > 1, "preseason rates this team twice at one time. Keep one.")

    played, value = matches.take(matches.played), rows.numbers["rating"].copy()
    period, agreement = period_of(played, dated), []
    for when in np.unique(times):
        own = times == when
        near = played.take(np.abs(played.time - when) < period / 2)
        enough = own.sum() >= _FEWEST * len(np.union1d(near.home, near.away)) and np.ptp(value[own]) > 0
        remedy = "Give the whole league's, all with one time."
        refuse(rows, own & (not enough), f"too few teams have different preseason ratings at this time. {remedy}")
        value[own] = (value[own] - value[own].mean()) / value[own].std()
        by_team = np.bincount(team[own], value[own], len(teams))
        agreement.append((by_team[near.home] - by_team[near.away]) * np.sign(near.margin))
    if (agreed := np.concatenate(agreement)).sum() < _BACKWARD * np.linalg.norm(agreed):
        raise DataError("Teams with higher preseason ratings do worse. Higher must be better, so negate ranks or odds.")
    order = np.argsort(times, kind="stable")
    return replace(reader, teams=teams), Views(team[order], times[order], value[order]), rows.notes


def _starts(rows: Rows, reader: MatchReader, matches: Matches, dated: bool) -> Floats:
    """The first time of each row's season. One season may be still to come, and starts after the last result."""
    cells = same_seasons(label_text(rows.labels[str(reader.season)]), reader.seasons)
    season = match_labels(cells, pl.Series(reader.seasons))
    if cells.filter(season < 0).n_unique() > 1 or (cells.filter(season < 0) < max(reader.seasons)).any():
        refuse(rows, season < 0, f"no match is of this {reader.season}. Leave it out of preseason.")
    starts, usable = np.full(len(reader.seasons) + 1, np.inf), matches.take(matches.home >= 0)
    np.minimum.at(starts, usable.season, usable.time)
    starts[-1] = just_after(matches, dated)
    return starts[season]
