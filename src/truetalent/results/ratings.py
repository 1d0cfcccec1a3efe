"""The result of `rate`: each team's rating, how it got there, and the rest of its season."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from truetalent.arrays import Bools, Floats
from truetalent.errors import DataError, Error, plural, unknown
from truetalent.io.cells.labels import label_text, match_labels
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source, open_source
from truetalent.notes import only
from truetalent.projection.reader import check_same_clock, time_of, times_as_given
from truetalent.ratings.checks import check_results, check_times, refuse, same_day, superseded
from truetalent.ratings.evidence import expected_scores
from truetalent.ratings.fixture_lists import already_played, counts_of, is_whole_season, listed_twice, rescheduled
from truetalent.ratings.matches import Matches, just_after
from truetalent.ratings.reader import MatchReader
from truetalent.ratings.run import RatingRun
from truetalent.ratings.schedule import LEAGUE
from truetalent.ratings.season import league_of, paced, play_out, standings_so_far
from truetalent.results.base import Result
from truetalent.results.match_predictions import Fixtures, PredictsMatches
from truetalent.results.predicting import check_draws
from truetalent.results.ranking import Field, Ranked, check_unnamed
from truetalent.results.season import Season
from truetalent.results.updating import update_call, updated_notes


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Ratings(PredictsMatches, Ranked, Result):
    """How good each team is at one time. A rating is the margin expected against an average current team at a neutral
    venue; with winners alone, it is the log-odds of beating one."""

    level: float
    reader: MatchReader
    run: RatingRun

    @property
    def kind(self) -> str:
        """goals, points or winners."""
        return self.run.kind

    @property
    def params(self) -> dict[str, float]:
        """Every parameter, on the scale of the filter. Half-lives are in days, or the units of time."""
        return dict(self.run.params)

    @property
    def at(self) -> Any:
        """The time of `table`: a date or a number."""
        return times_as_given(np.array([self.run.at]), self.run.dated)[0]

    @property
    def home_edge(self) -> float:
        """What playing at home is worth at that time, in the units of the ratings."""
        mean, _, log_total = self.run.standing
        return float(self._margin(mean[LEAGUE, 0], log_total))

    @property
    def mean_score(self) -> float | None:
        """Of each side, when two average teams meet at a neutral venue. None with winners alone."""
        return None if self.kind == "winners" else float(np.exp(self.run.standing.log_total) / 2)

    @property
    def table(self) -> Any:
        """team, rating, low, high, attack and defence where there are scores, matches, last_seen: current teams first.

        Attack is how many more than average a team scores, and defence how many fewer it concedes. They add up to the
        rating.
        """
        return as_kind(self.estimates, self.frame_kind)

    @property
    def current(self) -> Any:
        """The rows of `table` for the teams that are still taking part."""
        return as_kind(self.estimates.head(int(self.run.current.sum())), self.frame_kind)

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        run, played = self.run, self.run.matches.take(self.run.absorbed)
        mean, variance, log_total = run.standing
        columns = self._described(mean[1:], variance[1:], log_total)
        columns["matches"] = np.bincount(np.append(played.home, played.away), minlength=run.teams)
        order = np.lexsort((-columns["rating"], ~run.current))
        order = order[columns["matches"][order] > 0]
        last_seen = times_as_given(run.last_played[order], run.dated)
        table: pl.DataFrame = self.reader.teams.with_columns(**columns)[order]
        return table.with_columns(last_seen=last_seen)

    @property
    def history(self) -> Any:
        """A row for each input row: its time and teams, and `predict`'s columns from strictly earlier times."""
        return as_kind(self.past_forecasts, self.frame_kind, self._index)

    @cached_property
    def past_forecasts(self) -> pl.DataFrame:
        """`history`, as Polars. A row that was left out has nulls."""
        matches, reader = self.run.matches, self.reader
        usable = matches.home >= 0
        times = times_as_given(np.where(usable, matches.time, matches.time[usable][0]), self.run.dated)
        keys = {reader.time: times}
        for side, codes in zip(reader.sides, (matches.home, matches.away), strict=True):
            keys[side] = reader.teams["team"].gather(np.maximum(codes, 0))
        table = pl.DataFrame(keys).select(pl.when(pl.Series(usable)).then(pl.all()).name.keep())
        columns = self._forecasts(len(usable), *self.run.history())
        return table.with_columns(pl.Series(name, column, nan_to_null=True) for name, column in columns.items())

    def career(self, team: Any) -> Any:
        """One team's time, rating, low and high (and attack and defence), as known just after each of its matches."""
        names = self.reader.teams["team"]
        code = int(match_labels([str(team)], names)[0])
        if code < 0 or np.isinf(self.run.last_played[code]):
            raise DataError(unknown("team", team, label_text(self.estimates["team"]).head(50_000)))
        times, standings = zip(*self.run.course(code), strict=True)
        mean, variance, log_total = map(np.array, zip(*standings, strict=True))
        columns = self._described(mean[:, 1], variance[:, 1], log_total)
        table = pl.DataFrame({"time": times_as_given(np.array(times), self.run.dated)} | columns)
        return as_kind(table, self.frame_kind)

    def _field(self, name: str | None) -> Field:
        """The `current` teams, against an average one."""
        check_unnamed(name)
        current = self.estimates.head(int(self.run.current.sum()))
        teams = match_labels(current["team"], self.reader.teams["team"])

        def draw(rng: np.random.Generator, _: int, count: int) -> Floats:
            values = self.run.now.draw(teams + 1, count, rng).sum(axis=0)
            values -= values.mean(axis=0)
            return self._margin(values[:, 0], self.run.standing.log_total + values[:, -1]).T

        return Field(
            keys=current.select("team"),
            estimates=current["rating"].to_numpy(),
            draw=draw,
            centres=np.zeros(1),
            centre_is_known=True,
            measure="rating",
        )

    def _margin(self, ratio: Floats, log_total: Floats | float) -> Floats:
        return ratio if self.kind == "winners" else np.asarray(np.exp(log_total) * np.sinh(ratio / 2))

    def _described(self, mean: Floats, variance: Floats, average: Floats | float) -> dict[str, Any]:
        """From (teams, predictors), and the log total of a match between average teams."""
        ratio, log_total = mean[:, 0], average + mean[:, -1]
        reach = ndtri((1 + self.level) / 2) * np.sqrt(variance[:, 0])
        columns = {"rating": ratio, "low": ratio - reach, "high": ratio + reach}
        columns = {name: self._margin(column, log_total) for name, column in columns.items()}
        if self.kind != "winners":
            (scored, conceded), usual = expected_scores(ratio, log_total), np.exp(average) / 2
            columns |= {"attack": scored - usual, "defence": usual - conceded}
        return columns

    def update(
        self,
        data: Any,
        *,
        replace: bool = False,
        at: Any = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> "Ratings":
        """These ratings with more results, at the same parameters.

        replace  lets rows stand in for results of the same two teams on the same day; otherwise they are refused
        at       by default just after the last result, or the old `at` if that is later
        """
        source, run = open_source(data, sheet, encoding, self.literal_cells), self.run
        reader, new, rows = self.reader.results(source, where)
        check_same_clock(reader.time, reader.time in rows.dates, run.dated)
        when = None if at is None else time_of(at, run.dated, run.matches.time)
        check_times(new, rows, run.dated, when, run.matches)
        notes = rows.notes + check_results(new, rows, run.dated)
        if not replace:
            again = same_day(new, run.matches.take(run.absorbed), run.dated)
            remedy = "Give only new results, or pass replace=True to correct the old ones."
            refuse(rows, again, f"this match is already counted. {remedy}")
        reader, both = reader.in_seasons(run.matches.then(new.counted_as(run.kind)), run.dated)
        old, new = both.take(slice(len(run.matches.time))), both.take(slice(len(run.matches.time), None))
        kept = ~superseded(old, new, run.dated)
        matches = old.take(kept).then(new)
        when = max(run.at, just_after(matches, run.dated)) if when is None else when
        run = dataclasses.replace(run, teams=len(reader.teams), matches=matches, at=when)
        if not run.absorbed.any():
            raise DataError("No result lies before `at`. Give a later one.")
        notes = updated_notes(self.notes, notes, reader.teams[self.run.teams :])
        if not run.allows_draws and (new.margin == 0).any():
            notes.append("Draws are still given no chance, as there have been too few to show a change of rule.")
        index = source.index_of(rows.rows)
        return dataclasses.replace(
            self,
            _index=None if index is None or self._index is None else self._index[kept].append(index),
            notes=list(dict.fromkeys(notes)),
            call=update_call(source.path, replace, at, where=where, sheet=sheet, encoding=encoding),
            reader=reader,
            run=run,
        )

    def season(
        self,
        data: Any = None,
        *,
        points: Sequence[float] | None = None,
        draws: int = 10_000,
        seed: int = 0,
        level: float | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Season:
        """Play out a season many times, with the ratings' uncertainty and their drift. Its results so far count.

        data    the fixtures that are left; by default, the rated table's own rows that were not played before `at`
        points  for a win, a draw and a loss: by default (3, 1, 0) for goals with draws, and otherwise (1, 0.5, 0)
        draws   how many times. Teams level on points are placed by score difference, then scores, then lot
        """
        check_draws(draws, seed)
        run, level, scheme = self.run, self._level(level), self._scheme(points)
        source = None if data is None else open_source(data, sheet, encoding, self.literal_cells)
        names, fixtures, notes = self._left_to_play(source, where)
        played = run.matches.take(run.absorbed & (run.matches.season == fixtures.season[0]))
        teams = league_of(played, fixtures)
        so_far, counts = standings_so_far(played, teams, scheme)
        final, places = play_out(run, fixtures, teams, so_far, scheme, int(draws), int(seed))
        left = counts_of(fixtures, teams)
        if np.ptp(totals := counts + left):
            notes.append(
                f"Teams play from {totals.min()} to {totals.max()} matches in all. Is any missing or repeated?"
            )
        order = np.lexsort((places.mean(axis=1), -final.points.mean(axis=1)))
        call = {"points": points and scheme, "draws": int(draws), "seed": int(seed), "level": level, "where": where}
        return Season(
            notes=notes,
            call={"verb": "season", "data": source and source.path} | call,
            frame_kind=self.frame_kind,
            level=level,
            scheme=scheme,
            standings=names[teams].with_columns(played=counts, left=left, points_so_far=so_far.points[:, 0])[order],
            endings={
                "points": final.points[order],
                "wins": final.wins[order],
                "place": places[order].astype(np.float64),
            },
        )

    def _scheme(self, points: Sequence[float] | None) -> list[float]:
        if points is None:
            return [3.0, 1.0, 0.0] if self.kind == "goals" and self.run.allows_draws else [1.0, 0.5, 0.0]
        numbers = [float(x) for x in points if isinstance(x, Real) and np.isfinite(float(x))]
        if len(points) != 3 or len(numbers) != 3 or not numbers[0] >= numbers[1] >= numbers[2] < numbers[0]:
            raise Error(f"points is {points!r}. Give those for a win, a draw and a loss, such as (3, 1, 0).")
        return numbers

    def _left_to_play(self, source: Source | None, where: str | None) -> tuple[pl.DataFrame, Matches, list[str]]:
        """The teams' names, the fixtures, and notes on them."""
        run = self.run
        if source is None:
            own = run.matches.take((run.matches.home >= 0) & ~run.absorbed)
            own = own.take(own.season >= run.matches.season[run.absorbed].max())
            if not len(own.time):
                raise DataError(
                    "Every match that was rated has been played. Give a table of the fixtures that are left."
                )
            own = own.take(own.season == own.season.min())
            return self.reader.teams, own._replace(time=np.maximum(own.time, run.at)), []
        fixtures = self._fixtures(source, where)
        matches, rows, reader = fixtures.matches, fixtures.rows, fixtures.reader
        refuse(rows, matches.home < 0, "a team is blank. Name it, or leave the row out with where.")
        notes = fixtures.newcomer_notes + only(rows.notes, "near_miss")
        done, next_season = self._known_results(fixtures)
        if next_season:
            notes.append("The fixtures have no times and make a whole season, so they are taken for the next one.")
        if done.all():
            raise DataError("All these fixtures have results already. Give others, or rate with an earlier `at`.")
        if done.any():
            notes.append(f"Of the fixtures, {plural(int(done.sum()), 'result')} were known, and count as they stand.")
        first = matches.season[~done].min()
        if reader.season:
            refuse(rows, ~done & (matches.season != first), f"this is of another {reader.season}. Give one at a time.")
        left = matches._replace(season=np.full(len(done), first + next_season)).take(~done)
        self._check_entrants(fixtures, left)
        time = left.time if reader.time else paced(run, len(left.time), len(np.union1d(left.home, left.away)))
        return reader.teams, left._replace(time=np.maximum(time, run.at)), notes

    def _known_results(self, fixtures: Fixtures) -> tuple[Bools, bool]:
        """The fixtures that have been played; and whether the list is of the next season without saying so."""
        matches, results = fixtures.matches, self.run.matches.take(self.run.absorbed)
        current = results.season == matches.season.max()
        if fixtures.reader.time:
            if self.run.dated:  # a blank date has become `at`
                twice = listed_twice(matches, results) & (matches.time != self.run.at)
                refuse(fixtures.rows, twice, "this fixture is listed twice. Keep one, or give them different times.")
            return fixtures.done | rescheduled(matches, fixtures.done, results.take(current), self.run.dated), False
        if not is_whole_season(matches, results.take(current), results.take(~current)):
            return fixtures.done, False
        done = already_played(matches, results.take(current))
        if done is None:
            return np.full(len(matches.time), bool(fixtures.reader.season)), not fixtures.reader.season
        return done, False

    def _check_entrants(self, fixtures: Fixtures, left: Matches) -> None:
        """Refuse a team with no record and too short a season, where it looks like another's name."""
        played = self.run.matches.take(self.run.absorbed & (self.run.matches.season == left.season[0]))
        teams = league_of(played, left)
        to_play = counts_of(left, teams)
        totals = to_play + counts_of(played, teams)
        short = teams[~fixtures.seen[teams] & (totals < np.median(totals))]
        slips = only(fixtures.rows.notes, "near_miss")
        if len(short) and (slips or not to_play.all()):
            name, names = str(fixtures.reader.teams["team"][int(short[0])]), label_text(fixtures.reader.teams["team"])
            problem = unknown("team", name, names.gather(teams[fixtures.seen[teams]]))
            named_in = (fixtures.matches.home == short[0]) | (fixtures.matches.away == short[0])
            refuse(fixtures.rows, named_in, f"{problem} As a newcomer it would play only part of the season.")
