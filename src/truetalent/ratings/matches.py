"""Matches as arrays, and what their scores and times say about the sport."""

from typing import Literal, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.projection.panel import YEAR, time_ranges

Kind = Literal["goals", "points", "winners"]
KINDS: tuple[Kind, ...] = ("goals", "points", "winners")

OFF_SEASON = 60  # days without a match that end a season; winter breaks are shorter
_MOST_GOALS = 8  # a side's mean score, above which scores come in lumps or runs, and are near enough to normal
_EXTRAORDINARY = 10  # interquartile ranges above the upper quartile of scores
_MATCHES_IN_A_SEASON = 40  # of one team, where times are numbers and nothing says what a season is


class Matches(NamedTuple):
    """In the user's order. With winners alone, the scores are 1 and 0, or 0.5 each."""

    time: Floats
    home: Ints  # -1 in a row that lacks a team, a time, a season or a venue
    away: Ints
    home_score: Floats  # NaN until it is played
    away_score: Floats
    venue: Floats  # 1 at the home side's ground, 0 at a neutral one
    season: Ints
    market: Floats  # rises with the home side's chance; NaN where there is none

    def take(self, rows: Ints | Bools | slice) -> "Matches":
        return Matches._make(column[rows] for column in self)

    def then(self, later: "Matches") -> "Matches":
        return Matches._make(np.concatenate(pair) for pair in zip(self, later, strict=True))

    def counted_as(self, kind: Kind) -> "Matches":
        if kind != "winners":
            return self
        return self._replace(home_score=(1 + np.sign(self.margin)) / 2, away_score=(1 - np.sign(self.margin)) / 2)

    @property
    def played(self) -> Bools:
        return (self.home >= 0) & ~np.isnan(self.home_score)

    @property
    def margin(self) -> Floats:
        return self.home_score - self.away_score

    @property
    def total(self) -> Floats:
        return self.home_score + self.away_score


def kind_of(played: Matches) -> Kind:
    if (played.total == 1).all():
        return "winners"
    return "points" if np.median(played.total) > 2 * _MOST_GOALS else "goals"


def usual_scores(played: Matches) -> Matches:
    """With any extraordinary score cut down, so that a slip of the keyboard does not set the scale of luck."""
    low, high = np.quantile([played.home_score, played.away_score], [0.25, 0.75])
    most = high + _EXTRAORDINARY * max(high - low, np.sqrt(high + 1))
    return played._replace(
        home_score=np.minimum(played.home_score, most), away_score=np.minimum(played.away_score, most)
    )


def just_after(matches: Matches, dated: bool) -> float:
    """The day after the last result, or the usual step after it."""
    times = np.unique(matches.time[matches.played])
    if dated or len(times) < 2:
        return float(np.floor(times.max(initial=-np.inf))) + 1
    return float(times[-1] + np.quantile(np.diff(times), 0.5, method="lower"))


def seasons_by_breaks(times: Floats) -> Ints:
    """Number the runs of dates that no off-season divides."""
    days, places = np.unique(times, return_inverse=True)
    return np.cumsum(np.diff(days, prepend=days[:1]) >= OFF_SEASON, dtype=np.intp)[places]


def season_ranks(matches: Matches) -> Ints:
    """Each season's place in order of their mean times, which a stray date hardly moves."""
    usable = matches.take(matches.home >= 0)
    counts = np.bincount(usable.season)
    return np.argsort(np.argsort(np.bincount(usable.season, usable.time) / np.maximum(counts, 1), kind="stable"))


def period_of(played: Matches, dated: bool) -> float:
    """From the start of one season to the start of the next, or a time that serves as that."""
    if dated:
        return YEAR
    starts = np.sort(time_ranges(np.unique(played.season, return_inverse=True)[1], played.time)[0])
    if len(starts) > 1 and (between := float(np.median(np.diff(starts)))):
        return between
    first, last = time_ranges(
        np.unique([played.home, played.away], return_inverse=True)[1].ravel(), np.tile(played.time, 2)
    )
    return _MATCHES_IN_A_SEASON * float((last - first).sum()) / (2 * len(played.time)) or 1.0
