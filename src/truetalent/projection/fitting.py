"""Fit a projection to a panel: the league, the conditions, talent, and then the calibration of its intervals."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError, Error, unknown
from truetalent.numerics.threads import one_blas_thread
from truetalent.progress import task
from truetalent.projection.amounts import amount_factor, check_amounts, impossible_amounts
from truetalent.projection.calendar import time_scales
from truetalent.projection.calibration import (
    LUCK,
    PLAIN_LUCK,
    SPELLS,
    WIDTHS,
    calibrate,
    estimate_dispersion,
    find_amounts,
)
from truetalent.projection.decay import DecaySpec
from truetalent.projection.drift import DriftSpec
from truetalent.projection.filter_run import FilterRun, played_before, recursion_of
from truetalent.projection.filtering import Filter, FormulaEvaluator
from truetalent.projection.formulas import Formulas, print_formulas
from truetalent.projection.marcel import RECIPE, marcel_formulas
from truetalent.projection.panel import Panel, PanelRows, sort_rows
from truetalent.projection.parameters import Domain, Parameter, checked_held
from truetalent.projection.scales import scales_of, setting_domains, successive_difference_variance
from truetalent.projection.settings import measured_names, mix_pace, present_mix, range_names, talent_settings
from truetalent.projection.specification import ProjectionSpec
from truetalent.projection.stagewise import StagewiseFit
from truetalent.projection.steadiness import steadiness
from truetalent.projection.subsamples import TimeBins, latest_rows, league_totals
from truetalent.projection.writer import LEVEL, FitStage, within_range

METHODS = ("auto", "decay", "drift", "marcel")
_SPECS = {"decay": DecaySpec, "drift": DriftSpec}
MAX_TOWARD_LEVELS = 200  # in one term
MAX_ALL_TOWARD_LEVELS = 1_000  # so that their sum, when saved, is a statement that the language can read back

# Past these sizes more rows move no estimate that matters, so the parameters are fitted on a copy.
_BINS = 25_000
_LATENT_BINS = 8_000
_CONDITION_ROWS = 50_000
_ROUGH_BINS = 1_500
_ROUGH_LEAGUE_MEMORY = 0.6  # periods: so many rows leave little luck in a league's rate
_ROUGH_MEMORY, _ROUGH_CONDITION = 1.25, 25  # in periods, and in ballasts of an entity: what they usually come to
_GIANT = 2  # times the trials of a busy regular, past which an entity's rows are weighed down
_MANY_ZEROS = 1 / 3  # of an amount's rows, past which a latent form is well fitted only with a count's luck
_LEAGUE_SLOTS = 12  # a period: months, which show the league's moves


class ShortHistoryError(Exception):
    """Too little lies before `at`. Each caller words it, since a backtest sets `at` itself."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy  # the cause has {} for what the caller calls `at`


class ProjectionFit(NamedTuple):
    filter_run: FilterRun
    spec: ProjectionSpec | None  # Marcel has none
    covariance_factors: Mapping[str, Floats]  # see StagewiseFit
    notes: list[str]
    evaluator: FormulaEvaluator  # on the rows that were fitted


@one_blas_thread()  # its matrices are thin, and idle BLAS threads would spin beside the rest of the work
def fit_projection(
    panel: Panel,
    method: str,
    at: float,
    held: Mapping[str, float] | None = None,
    toward: str | float | None = None,
    lower_is_better: bool = False,
    more: Callable[[FormulaEvaluator], Formulas] | None = None,
    rough: bool = False,
    history: bool = True,
) -> ProjectionFit:
    """Nothing on or after `at` is looked at. `toward` is "mean" or a number, where it is not terms.

    `more` writes further formulas for the filter to carry, once it is fitted. A `rough` fit is for a second stage to
    finish: it uses few bins, and leaves the half-lives, the levels' ballast and the intervals' widths at usual values.
    Without `history`, the run keeps no estimates of its own rows, and serves only to forecast.
    """
    known = panel.take(played_before(panel, at))
    if not known.rows["n"].any():
        raise ShortHistoryError(
            "No row before {} has any trials.", "Give a later `at`, or check the filter and the columns."
        )
    rows, places = sort_rows(known.rows)
    places = places if history else np.zeros(0, np.intp)
    method = "decay" if method == "auto" else method
    held, domains = held or {}, setting_domains(panel)
    clock = time_scales(known, rows)
    amounts = _amounts(panel, rows, checked_held(held, LUCK, LUCK), toward, method)
    panel, known = (replace(one, proportional=bool(amounts)) for one in (panel, known))
    period = checked_held(held, domains, ["period"]).get("period", clock["period"])
    scales = clock | scales_of(known, rows, period, amounts)
    if method == "marcel":
        _check_marcel(known)
        spec, formulas = None, marcel_formulas(panel.family)
        scales = RECIPE | clock | amounts | {name: scales[name] for name in ("noise", "rough_ballast", "league_mean")}
        if "age" in rows:
            scales |= {"age_low": float(rows["age"].min() - 1), "age_high": float(rows["age"].max() + 1)}
        domains, names = domains | {"ballast": Domain.POSITIVE} | WIDTHS | LUCK, [*scales, *WIDTHS, *LUCK]
    else:
        _check_history(known, method, held)
        scales |= steadiness(known, rows, scales)
        spec = _SPECS[method](known, scales | checked_held(held, domains, scales), toward)
        formulas, stages = dict(spec.formulas), (spec.talent, *spec.conditions, spec.league)
        fitted = {name: one.domain for stage in stages for name, one in stage.parameters.items()}
        domains, names = domains | fitted | WIDTHS | LUCK, [*fitted, *WIDTHS, *LUCK, *scales, *measured_names(spec)]
    held = checked_held(held, domains, held)
    # The rows that `held` was fitted on may have had other levels.
    settled = tuple(f"{term.name}_at_" for term in panel.terms("adjust") if f"{term.name}_lasting" in held)
    held = {name: 0.0 for name in names if name.startswith(settled)} | held  # as `update` takes a new level
    levels = (*settled, *(f"{term.name}_" for term in panel.terms("toward") if spec))
    for name in held:
        if name not in names and not str(name).startswith(levels):
            raise Error(unknown("parameter of this projection", name, dict.fromkeys(names)))

    fitting = StagewiseFit(formulas, scales, _rough_values(spec) | held if spec and rough else held)
    recursion = recursion_of(method, lower_is_better)
    evaluator = FormulaEvaluator(Filter(panel.family, formulas, fitting.params, recursion), rows)
    # A range that is measured on these rows changes none of them. Without it, the fit has no corners.
    ranged = {name: within_range(formulas[name], name) for name in spec.ranged} if spec else {}
    if spec:
        formulas |= {name: ranged[name] for name in ranged if {f"{name}_low", f"{name}_high"} <= held.keys()}
        _fit_stages(spec, fitting, evaluator, rough)
        formulas |= more(evaluator) if more else {}
    else:  # the recipe gives no intervals, so those alone are fitted, a season ahead
        fitting.held = {"prior_doubt": 1.0, **held}  # its ballast is not fitted, so it does not say the prior's share
        dispersion = estimate_dispersion(fitting, _spells(evaluator), panel.known_variance, True)
        calibrate(fitting, evaluator, TimeBins(evaluator, np.inf if "season" in rows else 0, _BINS), dispersion, 1)
    estimates, after, spans = evaluator.finish(places, ranged)
    fitting.params |= dict(zip(range_names(ranged), spans.ravel().tolist(), strict=True)) | held
    formulas |= ranged
    texts = dict(print_formulas(tuple(formulas.items())))
    run = FilterRun(method, texts, {name: fitting.params[name] for name in names}, lower_is_better, panel, at)
    run.with_state(estimates, after)
    if not spec and np.isnan(run.now(rows["entity"][:1]).talent).any():
        raise ShortHistoryError("Marcel needs a finished season before {}.", 'Give a later `at`, or use method="auto".')
    return ProjectionFit(run, spec, fitting.covariance_factors, fitting.notes, evaluator)


def _amounts(
    panel: Panel, rows: PanelRows, held: Mapping[str, float], toward: str | float | None, method: str
) -> dict[str, float]:
    """`find_amounts`, unless `amount_scale` is held: 0 keeps values additive, and any other makes them amounts."""
    if held.get("amount_scale") and panel.luck == "normal":
        check_amounts(panel.rows)
        return {name: held.get(name, PLAIN_LUCK[name]) for name in ("amount_power", "amount_scale", "tail")}
    if "amount_scale" in held or (isinstance(toward, float | int) and toward <= 0):
        return {}
    amounts = find_amounts(panel, rows)
    if amounts and method == "drift" and np.mean(rows["y"][rows["n"] > 0] == 0) > _MANY_ZEROS:
        amounts |= {"amount_power": 0.5, "amount_scale": float(rows["y"].sum() / rows["n"].sum())}
    return {} if not amounts or len(impossible_amounts(panel.rows)) else {k: held.get(k, v) for k, v in amounts.items()}


def _fit_stages(spec: ProjectionSpec, fitting: StagewiseFit, evaluator: FormulaEvaluator, rough: bool) -> None:
    """The league, the conditions, talent, and then the width of its intervals."""
    params = fitting.params
    with task("Fitting the projection", 3) as advance:
        if spec.league.parameters.keys() - fitting.held.keys():
            _fit_league(spec, fitting, evaluator)
        for stage in spec.conditions:
            fitting.fit(stage, latest_rows(evaluator, _CONDITION_ROWS))
        params.setdefault("mix_pace", mix_pace(evaluator))
        advance()
        spells = _spells(evaluator, _ROUGH_BINS if rough else _BINS)
        season_lines = params["vagueness"] == 1 and params["few"] * 4 <= 1
        dispersion = estimate_dispersion(fitting, spells, spec.panel.known_variance, season_lines)
        stage = _fit_talent(spec, fitting, evaluator, dispersion, spells if rough else None)
        params.update({**talent_settings(spec, spells.evaluator), **fitting.held})
        advance()
        df = fitting.effective_df(stage) + 1
        calibrate(fitting, evaluator, spells, {} if spec.latent else dispersion, df, not rough)


def _fit_talent(
    spec: ProjectionSpec,
    fitting: StagewiseFit,
    evaluator: FormulaEvaluator,
    dispersion: dict[str, Parameter],
    given: TimeBins | None,
) -> FitStage:
    """On the finest bins that are affordable, unless some are `given`. Gives the stage as it was fitted."""
    family, params = spec.family, fitting.params
    enough = _LATENT_BINS if spec.latent else _BINS
    stage, bins = spec.talent, given or TimeBins.finest(evaluator, params["period"], enough)
    if not params["mix_pace"]:  # there is then no steady part to take a share of
        params.setdefault("steady_mix", 0.0)
        stage = stage._replace(parameters={k: v for k, v in stage.parameters.items() if k != "steady_mix"})
    if spec.latent:
        # Form could fit an amount's zeros exactly and leave no luck, so with those `noise` keeps its moment estimate.
        if not family.counts and not (family.amounts and not bins("y").all()):
            stage = stage._replace(parameters=stage.parameters | dispersion)
        elif family.counts and dispersion:
            params["noise"] = 1.0  # in season lines, form takes up any excess
        weight: Floats | float = 1 / params["noise"] if family.counts else 1
    else:  # this likelihood takes talent as known, so a giant's rows would decide it alone
        weight = np.minimum(_GIANT * bins.mean(bins.rows("say")), 1)
    if params["swing"]:
        weight = weight * bins.mean(bins.rows("worth"))
    fitting.fit(stage, lambda name: bins(spec.in_hindsight.get(name, name)), weight)
    return stage


def _fit_league(spec: ProjectionSpec, fitting: StagewiseFit, evaluator: FormulaEvaluator) -> None:
    family, params = spec.family, fitting.params
    starts = {name: fitted.start for name, fitted in spec.league.parameters.items()}
    mix = present_mix(evaluator.trying(starts, {"par": LEVEL}))
    league = league_totals(evaluator, params["period"] / _LEAGUE_SLOTS, mix)
    swings = successive_difference_variance(league("y"), league("n"), np.zeros(len(league("n")), np.intp))
    mean = params["league_mean"]
    swings /= family.variance(mean) * amount_factor(family, params.__getitem__, mean)
    swings /= 1 if family.counts else params["noise"]
    fitting.fit(spec.league, league, 1 / max(swings, 1))


def _rough_values(spec: ProjectionSpec) -> dict[str, float]:
    period, values = spec.scales["period"], {}
    for term in spec.panel.terms("adjust"):
        if any(f"{term.name}_half_life" in stage.parameters for stage in spec.conditions):
            values[f"{term.name}_half_life"] = _ROUGH_MEMORY * period
            values[f"{term.name}_ballast"] = _ROUGH_CONDITION * spec.scales["rough_ballast"]
    return values | {"half_life": _ROUGH_MEMORY * period, "league_half_life": _ROUGH_LEAGUE_MEMORY * period}


def _spells(evaluator: FormulaEvaluator, most: int = _BINS) -> TimeBins:
    return TimeBins(evaluator, evaluator.params["period"] / SPELLS, most)


def _check_marcel(panel: Panel) -> None:
    if "season" not in panel.rows and (panel.dated or (panel.rows["time"] % 1).any()):
        raise DataError("Marcel works on whole seasons. Give `season`, or a time that is the season's number.")


def _check_history(panel: Panel, method: str, held: Mapping[str, float]) -> None:
    if not np.ptp(panel.rows["time"][panel.rows["n"] > 0]) and not held.keys() & {"ballast", "skill_sd"}:
        raise ShortHistoryError(
            "All rows before {} are at one time, so there is no telling how well a record predicts the next.",
            "Use `regress` for a single season, or give `ballast`.",
        )
    if method == "drift" and "ballast" in held:
        raise Error('The drift method has no ballast. Leave it out, or use method="decay".')
    labels = [term for term in panel.terms("toward") if term.column in panel.levels]
    counts = {term.text: len(np.unique(panel.rows[term.column])) for term in labels}
    remedy = "Give a coarser grouping, or put it in `adjust`."
    for text, count in counts.items():
        if count > MAX_TOWARD_LEVELS:
            raise DataError(f"toward: {text} has {count:,} levels; the limit is {MAX_TOWARD_LEVELS}. {remedy}")
    if (count := sum(counts.values())) > MAX_ALL_TOWARD_LEVELS:
        raise DataError(f"toward has {count:,} levels in all; the limit is {MAX_ALL_TOWARD_LEVELS:,}. {remedy}")
