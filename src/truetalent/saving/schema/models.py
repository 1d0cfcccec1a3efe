"""Saved results of `fit` and `sample`."""

from typing import Literal

from truetalent.saving.schema.base import Array, Label, Result, Saved


class Levels(Saved):
    values: list[list[Label]]
    codes: Array


class Layout(Saved):
    names: list[str]
    starts: dict[str, int]
    levels: dict[str, Levels]
    learnt: dict[str, list[float]]


class History(Saved):
    numbers: list[Array]
    codes: dict[str, Array]
    levels: dict[str, list[Label]]


class Predictor(Saved):
    label: str
    expression: str
    columns: list[str]
    levels: list[str]
    conditions: list[str]


class Coefficient(Saved):
    name: str
    term: str
    pieces: dict[str, str]
    aliased: bool


class Dropped(Saved):
    name: str
    linear_predictor: str
    relation: dict[str, float]


class Component(Saved):
    group: str
    term: str | None
    parameter: str
    effect: str | None


class Formula(Saved):
    text: str
    family: str
    link: str
    linear_predictor: str
    mean: str
    predictors: list[Predictor]
    coefficients: list[Coefficient]
    dropped: list[Dropped]
    components: list[Component]
    counts: str | None
    defaults: dict[str, float]


class ModelResult(Result):
    model: str
    formula: Formula | None
    columns: dict[str, str]
    layout: Layout
    n: int | float
    level: float
    ranges: dict[str, tuple[float, float]]
    averages: dict[str, float]
    dates: list[str]
    checksums: tuple[int, int]
    history: History | None


class Estimate(Saved):
    theta: Array
    reported: Array
    log_density: float
    loglik: float
    converged: bool
    covariance_factor: Array
    null_space: Array
    diagnoses: dict[str, Literal["reference", "limit", "bound", "edge", "kink", "unbounded", "moving", "unidentified"]]
    rivals: Array
    rival_logliks: Array


class VariableSet(Saved):
    starts: list[int]
    levels: int
    times: Array | None


class ConditionalEffects(Saved):
    mean: Array
    jacobian: Array
    skew: Array
    kurtosis: Array
    places: Array
    loadings: Array
    pairs: Array
    precision: Array
    variable_sets: list[VariableSet]
    iterative: bool


class SpreadNode(Saved):
    theta: Array
    covariance_factor: Array
    effects: ConditionalEffects | None


class Ceilings(Saved):
    places: Array
    counts: Array
    logs: Array
    variances: Array
    covariances: Array


class Uncertainty(Saved):
    centre: Array
    covariance_factor: Array
    locations: int
    spreads: Array
    low: Array
    high: Array
    effects: ConditionalEffects | None
    nodes: list[SpreadNode]
    residual_df: float
    rivals: Array
    rival_weights: Array
    root: float
    ceilings: Ceilings | None


class BoundaryAdjustment(Saved):
    centre: Array
    covariance_factor: Array


class Interval(Saved):
    name: str
    level: float
    low: float
    high: float


class Fit(ModelResult):
    estimate: Estimate
    integration: str | None
    group_effects: ConditionalEffects | None
    boundary: BoundaryAdjustment | None
    satterthwaite: Uncertainty | None
    uncertainty: Uncertainty | None
    intervals: list[Interval]
    saved_ml_loglik: float | None


class Posterior(ModelResult):
    route: str
    priors: dict[str, str]
    ess: dict[str, float]
    pareto_k: float
    chains: int
    divergences: int
    parameter_draws: Array
    kept: Array
    effect_draws: Array
