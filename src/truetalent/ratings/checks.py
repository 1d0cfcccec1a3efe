"""What results must be: whole scores, possible prices, each match given once, and each team by one name."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, listed, plural
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.cells.spelling import likely_names
from truetalent.io.requests.rows import Rows
from truetalent.notes import Note
from truetalent.numerics.codes import number_rows
from truetalent.projection.reader import check_times_near
from truetalent.ratings.matches import Matches, season_ranks, usual_scores

MAX_SCORE = 1_000
_FEW_STRAYS = 0.05  # of the matches
_TOO_MANY_BLANKS = 1e-6  # the chance of a closing run of 0-0s, below which they stand for matches still to be played
_PRIOR_GOALLESS = 8  # matches with one 0-0 among them, added to those from which that chance is measured
_RARE_NAME = 0.25  # of another's matches; a name with more is a team of its own, however alike
_MOSTLY_RARE = 0.5  # of the names; with more, this is a tour, on which many who play once have names alike
_WHOLE_CARD = 3  # different matches at one time, which cannot all have been played twice with the same result


def refuse(rows: Rows, broken: Bools, message: str) -> None:
    if len(bad := np.flatnonzero(broken)):
        others = f" {plural(len(bad), 'row')} are like it." if len(bad) > 1 else ""
        raise DataError(f"{rows.place(bad[0])}: {message}{others}")


def check_scores(rows: Rows, names: Sequence[str], scores: Floats) -> None:
    blank = np.isnan(scores)
    refuse(rows, blank[0] != blank[1], f"only one of {names[0]} and {names[1]} is given. Give both, or neither.")
    halved = ((scores == 0.5) | blank).all(axis=0) & ((scores.sum(axis=0) == 1) | blank[0]).all()
    for name, score in zip(names, np.nan_to_num(scores), strict=True):
        broken = (score < 0) | ((score % 1 > 0) & ~halved)
        shown = f"{name} is {score[broken.argmax()]:g}"
        refuse(rows, broken, f"{shown}, but a score is a whole number, 0 or more. Correct it, or blank both scores.")
        refuse(
            rows, score > MAX_SCORE, f"{name} is over the limit of {MAX_SCORE:,}. Correct it, or give smaller units."
        )


def check_prior(rows: Rows, names: Sequence[str], chance: bool) -> None:
    for name in names:
        values = rows.numbers[name]
        if len(names) > 1:
            refuse(rows, values <= 1, f"{name} is 1 or less, but prior takes decimal odds. Correct it, or blank it.")
        elif chance:
            wanted = "With winners alone, one column of prior is the first side's chance, between 0 and 1."
            refuse(rows, (values <= 0) | (values >= 1), f"{name} is no chance. {wanted}")


def check_seasons(matches: Matches, rows: Rows, time: str, season: str) -> list[str]:
    """Refuse times that start again with each season. Gives a note on a few strays, such as postponed matches."""
    places = np.tile(np.flatnonzero(matches.played), 2)
    if not len(places):
        return []
    team = np.append(matches.home[matches.played], matches.away[matches.played])
    rank = season_ranks(matches)[matches.season[places]]
    order = np.lexsort((rank, matches.time[places], team))
    rising = (team * (rank.max() + 1) + rank)[order]
    late, early = rising < np.maximum.accumulate(rising), rising > np.minimum.accumulate(rising[::-1])[::-1]
    strays = min((np.unique(places[order][side]) for side in (late, early)), key=len)
    if not len(strays):
        return []
    found = f"{rows.place(strays[0])}: its {season} is out of step with its {time}"
    if len(strays) > _FEW_STRAYS * len(places) / 2:
        raise DataError(f"{found}. Time must run on: give dates, or an expression such as season*100 + week.")
    others = f", like {len(strays) - 1:,} more" if len(strays) > 1 else ""
    return [f"{found}{others}. They were taken in order of {time}: are those times right?"]


def check_times(matches: Matches, rows: Rows, dated: bool, at: float | None, earlier: Matches | None = None) -> None:
    """Refuse a result whose time is far from the rest."""
    if len(places := np.flatnonzero(matches.played)):
        times = np.append(matches.time[places], earlier.time[earlier.played] if earlier else [])
        check_times_near(rows, places, times, dated, at, " If it is right, give an `at` just after the last time.")


def pairings(matches: Matches, dated: bool) -> Ints:
    """The same number for the same two teams on one day, whichever is named first."""
    day = np.nan_to_num(np.floor(matches.time) if dated else matches.time)
    return number_rows(day, np.minimum(matches.home, matches.away), np.maximum(matches.home, matches.away))[0]


def seen_before(codes: Ints) -> Bools:
    """All but the first of each."""
    return ~pl.Series(codes).is_first_distinct().to_numpy()


def same_day(matches: Matches, among: Matches, dated: bool) -> Bools:
    """The matches whose two teams meet on the same day among some others."""
    usable = (matches.home >= 0) & ~np.isnan(matches.time)
    others = among.take((among.home >= 0) & (among.time > matches.time[usable].min(initial=np.inf) - 1))
    if not len(others.time):
        return np.zeros(len(usable), np.bool_)
    own, theirs = np.split(pairings(matches.then(others), dated), [len(usable)])
    return usable & np.isin(own, theirs)


def superseded(old: Matches, new: Matches, dated: bool) -> Bools:
    """The old rows that new ones stand in for: on the same day, or postponed and now played in the same season."""
    gone = same_day(old, new, dated)
    made_up = new.take(new.played & ~same_day(new, old, dated))
    overdue = np.flatnonzero((old.home >= 0) & ~old.played & ~gone & (old.time < made_up.time.max(initial=-np.inf)))
    waiting: dict[tuple[int, int, int], list[int]] = {}
    for row in overdue[np.argsort(-old.time[overdue])].tolist():
        waiting.setdefault((old.home[row], old.away[row], old.season[row]), []).append(row)
    for time, *pairing in zip(made_up.time, made_up.home, made_up.away, made_up.season, strict=True):
        if (rows := waiting.get(tuple(pairing))) and old.time[rows[-1]] < time:
            gone[rows.pop()] = True
    return gone


def _check_goalless(played: Matches, rows: Rows) -> None:
    """Many feeds write 0-0 for a match that is still to be played."""
    goalless = played.total == 0
    closing = goalless & (played.time > played.time[~goalless].max(initial=-np.inf))
    usual = (np.count_nonzero(goalless & ~closing) + 1) / (np.count_nonzero(~closing) + _PRIOR_GOALLESS)
    if usual ** np.count_nonzero(closing) < _TOO_MANY_BLANKS:
        remedy = "If they are still to be played, blank their scores, or leave them out with where."
        refuse(rows, closing, f"the latest matches are all 0-0, too many to be results. {remedy}")


def likely_slips(matches: Matches, names: pl.Series, dated: bool) -> list[str]:
    """A note on rare names that are nearly those of teams with which they share a season, but never a day."""
    if not is_text_column(names):
        return []
    matches, names = matches.take(matches.home >= 0), names.cast(pl.String)
    team, day = np.append(matches.home, matches.away), np.tile(np.floor(matches.time) if dated else matches.time, 2)
    counts, season = np.bincount(team, minlength=len(names)), np.tile(matches.season, 2)
    rare = (counts > 0) & (counts <= _RARE_NAME * np.median(counts[team]))
    if rare.mean() > _MOSTLY_RARE:
        return []
    slips = []
    for given, name in likely_names(names.filter(rare), names.filter(~rare & (counts > 0))).items():
        one, other = names.index_of(given), names.index_of(name)
        same_season, same_time = (np.isin(x[team == one], x[team == other]).any() for x in (season, day))
        if counts[one] <= _RARE_NAME * counts[other] and same_season and not same_time:
            slips.append(f"{given!r} ({plural(int(counts[one]), 'row')}) may be {name!r}")
    return [Note(f"{listed(slips)}. Unless corrected, they are rated apart.", "near_miss")] if slips else []


def check_results(matches: Matches, rows: Rows, dated: bool) -> list[str]:
    """Refuse a result that is surely there twice. Gives notes on those that may be, and on extraordinary scores."""
    places = np.flatnonzero(matches.played)
    if not len(places):
        return []
    played, rows, notes = matches.take(places), rows.take(places), []
    _check_goalless(played, rows)
    pair, first_named = pairings(played, dated), np.where(played.home < played.away, 1, -1)
    result = number_rows(pair, played.margin * first_named, played.total)[0]
    repeats = seen_before(result)
    if repeats.any():
        time = np.unique(played.time, return_inverse=True)[1]
        all_doubled = np.bincount(time, np.bincount(result)[result] % 2) == 0
        sure = (all_doubled & (np.bincount(time, ~repeats) >= _WHOLE_CARD))[time]
        # Where no two teams meet twice in a day with different scores, the sport has no double-headers.
        sure |= dated and bool(np.ptp(played.total)) and pair.max() == result.max()
        remedy = "Keep one of each; or if both count, give them different times."
        again = seen_before(number_rows(result, played.time)[0])
        clockless = np.bincount(result, played.time % 1 == 0)[result] > 0
        refuse(rows, repeats & sure & (again | clockless), f"this repeats an earlier match and its result. {remedy}")
        first = rows.place(int(repeats.argmax())).lower()
        notes.append(
            f"Counted {plural(int(repeats.sum()), 'result')} that repeat another at the same time, from {first}."
        )
    if len(odd := np.flatnonzero(usual_scores(played).total < played.total)):
        home, away = played.home_score[odd[0]], played.away_score[odd[0]]
        others = f", like {len(odd) - 1:,} more" if len(odd) > 1 else ""
        notes.append(f"{rows.place(odd[0])}: {home:g}-{away:g} is far beyond the other scores{others}. Is it right?")
    return notes
