"""Saved results of `rate`."""

from typing import Literal

from truetalent.saving.schema.base import Array, Frame, Result, Saved


class MatchReader(Saved):
    sides: list[str]
    scores: list[str]
    winner: str | None
    time: str
    season: str | None
    neutral: str | None
    prior: list[str]
    teams: Frame
    seasons: list[str]
    day_first: bool | None


class Matches(Saved):
    time: Array
    home: Array
    away: Array
    home_score: Array
    away_score: Array
    venue: Array
    season: Array
    market: Array


class Views(Saved):
    team: Array
    time: Array
    value: Array


class RatingRun(Saved):
    kind: Literal["goals", "points", "winners"]
    dated: bool
    teams: int
    matches: Matches
    views: Views
    params: dict[str, float]
    at: float


class Ratings(Result):
    level: float
    reader: MatchReader
    run: RatingRun


class Season(Result):
    level: float
    scheme: list[float]
    standings: Frame
    endings: dict[str, Array]
