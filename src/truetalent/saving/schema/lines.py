"""Saved results of `project` and `regress` with several statistics."""

from typing import Literal

from truetalent.saving.schema.base import Array, EntityNames, Frame, Result, Saved
from truetalent.saving.schema.projection import FilterRun, PanelReader, PlayingTime
from truetalent.saving.schema.shrinkage import Counted, Regression


class LineReader(Saved):
    shared: PanelReader
    stats: dict[str, Counted]
    priors: dict[str, str]


class Scaling(Saved):
    stats: list[str]
    formulas: list[str]
    means: Array
    sds: Array
    lows: Array
    highs: Array


class Correction(Saved):
    factors: Array
    causes: list[str]
    coefficients: Array
    means: Array
    intercept: float
    low: float
    high: float
    luck: float
    record_doubt: float
    prior_doubt: float


class Part(Saved):
    kind: Literal["count", "trials", "failures"]
    stats: list[str]
    whole_kind: Literal["count", "trials", "failures"]
    whole: str
    least: float


class Shares(Saved):
    bounded: list[str]
    groups: list[list[str]]
    whole: list[bool]
    parts: list[Part]
    nested: list[list[str]]


class LineRun(Saved):
    stored: dict[str, FilterRun]
    lead: str
    neutral: list[str]
    scaling: Scaling
    corrections: dict[str, Correction]
    talent_correlation: Array
    luck_correlation: Array
    shares: Shares


class ProjectedLines(Result):
    level: float
    lower_is_better: bool
    derived: dict[str, str]
    line_reader: LineReader
    names: EntityNames
    run: LineRun
    skipped: Frame
    playing_time_model: PlayingTime | None


class Correlations(Saved):
    talent: Array
    luck: Array
    errors: Array


class JointPrior(Saved):
    correlations: Correlations
    offsets: Array
    scales: Array
    drifts: Array
    dampings: Array


class RegressedLines(Result):
    level: float
    lower_is_better: bool
    derived: dict[str, str]
    names: EntityNames
    parts: dict[str, Regression]
    priors: list[JointPrior]
    shares: Shares
