"""Saved results that are only their tables."""

from truetalent.saving.schema.base import Array, Frame, Luck, Result


class Comparison(Result):
    scores: Frame
    n: int | float
    folds: int
    forward: bool


class Backtest(Result):
    luck: Luck
    level: float
    split: str
    entity: list[str]
    labels: dict[str, str]
    summary: Frame
    forecasts: Frame
    bins: Frame
    failed: Frame


class LineBacktest(Result):
    tests: dict[str, Backtest]


class MatchBacktest(Result):
    level: float
    splits: list[str]
    summary: Frame
    forecasts: Frame
    bins: Frame
    betting: Frame


class Stability(Result):
    luck: Luck
    level: float
    halves: str
    entities: int
    ballast: float
    ballast_interval: tuple[float, float]
    points: Frame


class Simulation(Result):
    luck: Luck
    mean: float
    talent_sd: float
    luck_sd: float
    drift: float
    shape: str
    periods: int
    table: Frame
    again: Array
