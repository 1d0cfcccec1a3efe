"""Saved results of `Talent` and `regress`."""

from typing import Literal

from truetalent.saving.schema.base import Array, EntityNames, Frame, Luck, Result, Saved


class RowLuck(Saved):
    swing: float
    sizes: Array
    power: float
    clump: float
    tail: float


class SharedDoubt(Saved):
    population: int
    loadings: Array


class ConjugateMixture(Saved):
    luck: Luck
    weights: Array
    means: Array
    sizes: Array
    dispersion: Array
    row_luck: RowLuck | None
    shared: SharedDoubt | None


class Workload(Saved):
    usual: Array
    widening: Array
    levels: Array
    dispersions: Array
    most: float
    coupling: float
    foreseen: bool


class Talent(Result):
    mean: float
    ballast: float
    luck: Luck
    luck_sd: float | None
    name: str | None
    record: tuple[float, float] | None
    prior: ConjugateMixture | None
    posterior: ConjugateMixture | None
    workload: Workload | None


class Counted(Saved):
    successes: str | None
    trials: str | None
    failures: str | None
    rate: str | None
    count: str | None
    exposure: str | None
    value: str | None
    weight: str | None
    se: str | None
    percent: bool | None
    paired: bool
    remembered: dict[str, float]


class RatioPrior(Saved):
    mean: float
    ballast: float
    least_sample: float
    low: float
    high: float


class TermScale(Saved):
    low: float
    high: float
    ratio: RatioPrior | None


class Toward(Saved):
    number: float | None
    prior: str | None
    terms: dict[str, list[str] | None] | None
    scales: dict[str, TermScale]


class Records(Saved):
    luck: Luck
    y: Array
    n: Array
    rows: Array | None
    within: Array | None
    known_variance: bool
    terms: Array | None
    centre: Array | None
    playing: Array | None
    group: Array | None
    row_size: Array | None
    shape: Array | None
    doubt: Array | None


class PlayingTimeTrend(Saved):
    slope: float
    middle: float
    fewest: float
    most: float
    share: float
    variance: float
    widens: float
    power: float


class Population(Saved):
    luck: Luck
    shape: Literal["conjugate", "link-normal", "learned"]
    weights: Array
    sizes: Array
    dispersion: Array
    shifts: Array
    coefficients: Array
    covariances: Array
    centre_variance: float
    trend: PlayingTimeTrend | None
    readings: list["Population"]
    row_luck: RowLuck | None
    fixed_ballast: bool


class Regression(Result):
    method: str
    level: float
    lower_is_better: bool
    counted: Counted
    entity: list[str]
    by: list[str]
    nest: list[str]
    toward: Toward
    labels: Frame
    names: EntityNames
    records: Records
    summary: Frame
    priors: list[Population]
    hierarchy: Frame | None
    workload: Workload | None


class Condition(Saved):
    text: str
    column: str
    k: int
    levels: list[str]
    basis: list[float]
    low: float
    high: float


class Adjustment(Saved):
    luck: Luck
    coefficients: Array
    covariance_factor: Array
    average: Array
    pivot: Array
    shift: float
    scores: Array
    shares: Array
    level: float
    tilt: float
    precision: float
    frequency: float
    level_sds: Array
    mix: RatioPrior | None


class CaseMix(Saved):
    conditions: list[Condition]
    adjustments: list[Adjustment]


class OwnRecords(Saved):
    y: Array
    n: Array
    expected: Array


class LeagueTable(Regression):
    case_mix: CaseMix
    own: OwnRecords
