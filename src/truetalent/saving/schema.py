"""Format 2 of a saved result, field by field. It imports nothing of the product, so no other edit can change it.

Every field is required and no other is allowed, so a file never loads with a silent default. A struct's attributes are
those of the class that `converters.CLASSES` pairs it with, where each is described. To rename one in the code without
changing the file, keep its old key: `new: float = msgspec.field(name="old")`.
"""

from typing import Any, Literal

import msgspec

FORMAT = 2

Luck = Literal["binomial", "poisson", "normal", "gamma", "tweedie"]
Label = str | int | float


class Saved(msgspec.Struct, forbid_unknown_fields=True):
    """Any part of a file."""


class Envelope(Saved):
    format: int
    truetalent: str  # the version that wrote it
    kind: str  # a key of KINDS
    checksum: int
    result: Any  # checked against the struct of its kind, once it has been migrated


class Array(Saved):
    dtype: str
    shape: list[int]
    values: list[Any]  # in row order


class Column(Saved):
    name: str
    dtype: str
    options: list[Any]  # a unit and a time zone, a precision and a scale, or the choices
    values: list[Any]


class Frame(Saved):
    columns: list[Column]


class Note(Saved):
    text: str
    code: str
    subject: str


class Result(Saved):
    notes: list[str | Note]
    call: dict[str, Any]
    frame_kind: str
    literal_cells: bool


class EntityNames(Saved):
    label: str | None
    table: Frame


# Talent and regress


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


# fit and sample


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


# project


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


# project, with several statistics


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


class Shares(Saved):
    bounded: list[str]
    groups: list[list[str]]
    whole: list[bool]
    within: list[list[str]]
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


# rate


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


# Results that are only their tables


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


KINDS: dict[str, type[Result]] = {
    "talent": Talent,
    "regression": Regression,
    "league table": LeagueTable,
    "fit": Fit,
    "comparison": Comparison,
    "posterior": Posterior,
    "projection": Projection,
    "regressed lines": RegressedLines,
    "projected lines": ProjectedLines,
    "ratings": Ratings,
    "season": Season,
    "backtest": Backtest,
    "line backtest": LineBacktest,
    "match_backtest": MatchBacktest,
    "stability": Stability,
    "simulation": Simulation,
}
