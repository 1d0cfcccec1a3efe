"""Saved results of `project`."""

from typing import Literal

import msgspec

from truetalent.saving.schema.base import Array, EntityNames, Frame, Luck, Result, Saved
from truetalent.saving.schema.shrinkage import Counted


class PanelReader(Saved):
    counted: Counted
    entity: list[str]
    time: str
    season: str | None
    age: str | None
    adjust: list[str]
    toward: list[str]
    entities: Frame
    prior: str | None
    playing_time: str | None


class Covariate(Saved):
    role: Literal["adjust", "toward"]
    text: str
    name: str
    column: str


class Panel(Saved):
    luck: Luck
    known_variance: bool
    dated: bool
    covariates: list[Covariate]
    levels: dict[str, list[str]]
    rows: dict[str, Array]
    proportional: bool


class FilterRun(Saved):
    """The rows, and the fitted model as data: formulas in the model language, and their parameters' values."""

    method: Literal["decay", "drift", "marcel"]
    formulas: dict[str, str]
    params: dict[str, float]
    lower_is_better: bool
    panel: Panel
    at: float


class TalentEstimates(Saved):
    talent: Array
    variance: Array
    reliability: Array
    context: Array
    league: Array


class Snapshot(Saved):
    posterior: TalentEstimates
    playing_time: Array | None
    conditions: Frame


class Hurdle(Saved):
    features: list[str]
    coefficients: Array
    quantiles: Array
    cases: int


class PlayingTime(Saved):
    ceiling: float
    hurdles: list[Hurdle]
    debut: float


class Projection(Result):
    level: float
    model: str
    by_age: Frame | None = msgspec.field(name="age_curve")
    peak_age_interval: tuple[float, float] | None
    reader: PanelReader
    names: EntityNames
    filter_run: FilterRun
    skipped: Frame
    snapshot: Snapshot | None  # None only in format 1
    playing_time_model: PlayingTime | None
    projects_trials: bool
