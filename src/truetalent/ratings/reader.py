"""Read results and fixtures into `Matches`, keeping the codes of teams and seasons the same from table to table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, listed, plural
from truetalent.io.cells.blanks import without_blanks
from truetalent.io.cells.dates import day_leads, read_dates
from truetalent.io.cells.labels import encode_entities, label_text, match_labels
from truetalent.io.cells.numbers import is_text_column, trimmed
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import can_parse, names_of
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.projection.reader import check_same_clock, same_seasons
from truetalent.ratings.checks import check_prior, check_scores, check_seasons, refuse
from truetalent.ratings.matches import Matches, season_ranks, seasons_by_breaks

MAX_MATCHES = 2_000_000
_DRAWN = ("draw", "tie")


@dataclass(frozen=True, kw_only=True, eq=False)
class MatchReader:
    """How ratings read tables, and whom they have met."""

    sides: list[str]  # home and away; or, with neither `scores` nor `winner`, the winner and the loser
    scores: list[str]
    winner: str | None  # a column that names one of the sides
    time: str
    season: str | None
    neutral: str | None
    prior: list[str]
    teams: pl.DataFrame  # `team`, with a row for each code
    seasons: list[str]
    day_first: bool | None = None  # as the first table's dates showed, which one night's may not

    @property
    def hosted(self) -> bool:
        return bool(self.scores or self.winner)

    @property
    def score_names(self) -> list[str]:
        return self.scores or ["home_score", "away_score"]

    def results(self, source: Source, where: str | None) -> tuple["MatchReader", Matches, Rows]:
        """This reader with any new teams and seasons, every row as a match, and those rows as they were read."""
        reader, matches, rows = self._read(source, where, [], scored=True)
        undated = np.isnan(matches.time) | (matches.season < 0)
        matches.home[undated] = -1
        if blank := int(np.count_nonzero(matches.home < 0)):
            needed = listed([*self.sides, self.time, *names_of(self.season)], "or")
            rows.notes.append(f"Left out {plural(blank, 'row')} with no {needed}.")
        if self.season:
            rows.notes.extend(check_seasons(matches, rows, self.time, self.season))
        return reader, matches, rows

    def fixtures(
        self, source: Source, where: str | None, dated: bool, numbers: Sequence[str] = (), scored: bool = False
    ) -> tuple["MatchReader", Matches, Rows]:
        """The same for rows that need name only their teams. A time not given is NaN, and a season -1."""

        def present(text: str | None) -> str | None:
            return text if text and can_parse(source, text) else None

        usual = not any(map(present, self.sides)) and present("home") and present("away")
        prior = self.prior if all(map(present, self.prior)) else []
        given = replace(self, time=present(self.time) or "", season=present(self.season), prior=prior)
        given = replace(given, neutral=present(self.neutral), sides=["home", "away"] if usual else self.sides)
        reader, matches, rows = given._read(source, where, numbers, scored)
        if np.isfinite(matches.time).any():
            check_same_clock(self.time, self.time in rows.dates, dated)
        if not given.season:
            matches.season[:] = -1
        return reader, matches, rows

    def _read(
        self, source: Source, where: str | None, numbers: Sequence[str], scored: bool
    ) -> tuple["MatchReader", Matches, Rows]:
        source, day_first = self.dates_settled(source)
        outcomes, winner = (self.scores, self.winner) if scored else ([], None)
        request = Request(
            labels=[*self.sides, *names_of(self.season), *names_of(winner)],
            numbers=[*filter(None, [self.time, self.neutral]), *outcomes, *self.prior, *numbers],
            where=where,
            every_row=True,
            known=dict.fromkeys(self.sides, self.teams["team"]) if len(self.teams) else {},
        )
        rows = read(source, request)
        if (count := len(rows.rows)) > MAX_MATCHES:
            raise DataError(f"There are {count:,} matches; the limit is {MAX_MATCHES:,}. Leave out the oldest.")
        home, away, teams = self._teams(rows)
        refuse(rows, (home == away) & (home >= 0), "both sides are the same team. Correct one of them.")
        scores = np.full((2, count), np.nan)
        if outcomes:
            scores[:] = [rows.numbers[text] for text in outcomes]
            check_scores(rows, outcomes, scores)
        elif scored:
            scores[0] = self._home_share(rows, home, away, teams) if winner else 1
            scores[1] = 1 - scores[0]
        time = rows.numbers[self.time].copy() if self.time else np.full(count, np.nan)
        season, seasons = self._seasons(rows)
        matches = Matches(time, home, away, scores[0], scores[1], self._venue(rows), season, self._market(rows))
        return replace(self, teams=teams, seasons=seasons, day_first=day_first), matches, rows

    def dates_settled(self, source: Source) -> tuple[Source, bool | None]:
        """With dates such as 02/03/2021 read as the first table's were; and which way that is."""
        name = source.find(self.time) if self.time else None
        if not name or not is_text_column(written := source.sample([name]).column(name)):
            return source, self.day_first
        if self.day_first is None:
            return source, day_leads(written.cast(pl.String))
        text = without_blanks(trimmed(source.table.column(name)))
        dates = read_dates(text, self.day_first).alias(name)
        unread = dates.null_count() > text.null_count()  # which the usual reading will name
        return source if unread else Source(source.table.having(name, dates)), self.day_first

    def _teams(self, rows: Rows) -> tuple[Ints, Ints, pl.DataFrame]:
        sides = [rows.labels[side] for side in self.sides]
        named = np.flatnonzero(rows.complete(self.sides))
        if sides[0].dtype != sides[1].dtype or is_text_column(sides[0]):
            sides = [side.cast(pl.String) if is_text_column(side) else label_text(side) for side in sides]
        codes, teams = np.full((2, len(rows.rows)), -1), self.teams
        if len(named):
            both = pl.concat([side.gather(named).alias("team") for side in sides]).to_frame()
            found, teams = encode_entities(both, teams if len(teams) else None)
            codes[:, named] = found.reshape(2, -1)
        return codes[0], codes[1], teams

    def _home_share(self, rows: Rows, home: Ints, away: Ints, teams: pl.DataFrame) -> Floats:
        cells = rows.labels[str(self.winner)]
        winner = match_labels(cells, teams["team"])
        drawn = cells.cast(pl.String).str.to_lowercase().is_in(_DRAWN).fill_null(False).to_numpy()
        share = np.select([home < 0, winner == home, winner == away, drawn], [np.nan, 1, 0, 0.5], np.nan)
        remedy = "Give one of their names, draw, or a blank if it is still to be played."
        unread = np.isnan(share) & cells.is_not_null().to_numpy() & (home >= 0)
        refuse(rows, unread, f"{self.winner} names neither side. {remedy}")
        return share

    def _venue(self, rows: Rows) -> Floats:
        if not self.neutral:
            return np.full(len(rows.rows), float(self.hosted))
        neutral = np.nan_to_num(rows.numbers[self.neutral])
        refuse(rows, ~np.isin(neutral, (0, 1)), f"{self.neutral} must be true or false, or 1 or 0. Correct it.")
        return 1 - neutral

    def _seasons(self, rows: Rows) -> tuple[Ints, list[str]]:
        if not self.season:
            return np.zeros(len(rows.rows), np.intp), self.seasons
        cells = label_text(rows.labels[self.season])
        cells = same_seasons(cells, self.seasons) if self.seasons else cells
        seasons = list(dict.fromkeys([*self.seasons, *cells.drop_nulls().unique().sort()]))
        return match_labels(cells, pl.Series(seasons, dtype=pl.String)), seasons

    def _market(self, rows: Rows) -> Floats:
        """A line as it stands, or the log-odds of a home win against an away one."""
        columns = [rows.numbers[text] for text in self.prior]
        if not columns:
            return np.full(len(rows.rows), np.nan)
        check_prior(rows, self.prior, chance=not self.scores)
        if len(columns) > 1:
            return np.asarray(np.log(columns[-1] / columns[0]))
        return columns[0].copy() if self.scores else np.asarray(np.log(columns[0] / (1 - columns[0])))

    def in_seasons(self, matches: Matches, dated: bool) -> tuple["MatchReader", Matches]:
        """With seasons numbered in order of time. Dates that come with none are divided at their long breaks."""
        usable: Bools = matches.home >= 0
        season = np.zeros(len(usable), np.intp)
        if not self.season:
            season[usable] = seasons_by_breaks(matches.time[usable]) if dated else 0
            return self, matches._replace(season=season)
        ranks = season_ranks(matches)
        season[usable] = ranks[matches.season[usable]]
        return replace(self, seasons=[self.seasons[i] for i in np.argsort(ranks)]), matches._replace(season=season)
