"""Fit a projection to a panel: the league, the conditions, talent, and then the calibration of its intervals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError, Error
from truetalent.numerics.threads import one_blas_thread
from truetalent.progress import task
from truetalent.projection.calendar import time_scales
from truetalent.projection.calibration import calibrate, estimate_dispersion
from truetalent.projection.decay import DecayFilter
from truetalent.projection.drift import DriftFilter
from truetalent.projection.evaluator import FormulaEvaluator
from truetalent.projection.filter_run import FilterRun, played_before
from truetalent.projection.filtering import PanelRows, TalentEstimates
from truetalent.projection.held_parameters import check_names, checked_parameter
from truetalent.projection.marcel import RECIPE, Marcel
from truetalent.projection.panel import Panel, sort_rows
from truetalent.projection.scales import scales_of, successive_difference_variance
from truetalent.projection.specification import ProjectionSpec
from truetalent.projection.stagewise import StagewiseFit
from truetalent.projection.subsamples import Subsample, TimeBins, latest_rows, league_totals
from truetalent.shrinkage.conjugate import CONJUGATE_FAMILIES

METHODS = ("auto", "decay", "drift", "marcel")
MAX_TOWARD_LEVELS = 200

# Past these sizes more rows move no estimate that matters, so the parameters are fitted on a copy.
_BINS = 25_000
_LATENT_BINS = 8_000
_CONDITION_ROWS = 50_000
_WIDTHS = ("noise", "doubt", "least_doubt")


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


@one_blas_thread()  # its matrices are thin, and idle BLAS threads would spin beside the rest of the work
def fit_projection(
    panel: Panel,
    method: str,
    at: float,
    held: Mapping[str, float] | None = None,
    toward: str | float | None = None,
    lower_is_better: bool = False,
) -> ProjectionFit:
    """Nothing on or after `at` is looked at. `toward` is "mean" or a number, where it is not terms."""
    held = {name: checked_parameter(name, value) for name, value in (held or {}).items()}
    known = panel.take(played_before(panel, at))
    if not known.rows["n"].any():
        raise ShortHistoryError(
            "No row before {} has any trials.", "Give a later `at`, or check the filter and the columns."
        )
    rows, places = sort_rows(known.rows)
    family, clock = CONJUGATE_FAMILIES[panel.luck], time_scales(known, rows)
    scales = clock | scales_of(known, rows, family, held.get("period", clock["period"]))
    if method == "marcel":
        filter_run = FilterRun(method, {}, {}, lower_is_better, panel, at)
        return _marcel(
            filter_run, rows, RECIPE | clock | {name: scales[name] for name in ("noise", "rough_ballast")}, held
        )
    if not np.ptp(rows["time"][rows["n"] > 0]) and not held.keys() & {"ballast", "skill_sd"}:
        raise ShortHistoryError(
            "All rows before {} are at one time, so there is no telling how well a record predicts the next.",
            "Use regress for a single season, or give `ballast`.",
        )
    _check_terms(known)
    method = "decay" if method == "auto" else method
    spec = ProjectionSpec(known, scales | {name: held[name] for name in held.keys() & scales}, method, toward)
    fitted = [name for stage in (spec.talent, *spec.conditions, spec.league) for name in stage.priors]
    names = dict.fromkeys([*fitted, *_WIDTHS, *scales])
    if method == "drift" and "ballast" in held:
        raise Error('The drift method has no ballast. Leave it out, or use method="decay".')
    # The rows that `held` was fitted on may have had other levels.
    levels = tuple(f"{term.name}_" for term in panel.covariates if term.role == "toward")
    check_names([name for name in held if not str(name).startswith(levels)], names)
    fitting = StagewiseFit(spec.formulas, scales, held)
    blank = (DriftFilter if method == "drift" else DecayFilter)(family, spec.formulas, fitting.params)
    estimates, talent_filter = _run(spec, fitting, blank, rows)
    params = {name: fitting.params[name] for name in names}
    filter_run = FilterRun(method, spec.formulas, params, lower_is_better, panel, at)
    return ProjectionFit(
        filter_run.with_state(estimates.take(places), talent_filter), spec, fitting.covariance_factors, fitting.notes
    )


def _run(
    spec: ProjectionSpec, fitting: StagewiseFit, talent_filter: DecayFilter, rows: PanelRows
) -> tuple[TalentEstimates, DecayFilter]:
    """The league, the conditions, talent, and then the width of its intervals."""
    evaluator, family, params = talent_filter.evaluator(rows), talent_filter.family, fitting.params
    period, counted, latent = params["period"], family.name != "normal", isinstance(talent_filter, DriftFilter)
    with task("Fitting the projection", 3) as advance:
        league = league_totals(evaluator, period / 12)
        swings = successive_difference_variance(league("y"), league("n"), np.zeros(len(league("n")), np.intp))
        swings /= family.variance(params["league_mean"]) * (1 if counted else params["noise"])
        fitting.fit(spec.league, league, rows, 1 / max(swings, 1))
        for stage in spec.conditions:
            fitting.fit(stage, latest_rows(evaluator, _CONDITION_ROWS), rows)
        advance()
        spells = TimeBins(evaluator, family, period / 6, _BINS)
        dispersion = estimate_dispersion(fitting, spells, spec.panel.known_variance)
        stage, bins = spec.talent, TimeBins.finest(evaluator, family, period, _LATENT_BINS if latent else _BINS)
        if latent and counted:
            params["noise"] = 1.0 if dispersion else params["noise"]  # in season lines, form takes up any excess
        elif latent:
            stage = stage._replace(priors=stage.priors | dispersion)
        # A latent talent is fitted against each time's own league, or the league's moves would pass for form.
        subsample: Subsample = (lambda name: bins("level" if name == "league" else name)) if latent else bins
        fitting.fit(stage, subsample, rows, 1 / params["noise"] if latent and counted else 1)
        advance()
        estimates, after = talent_filter.filter_rows(evaluator)
        used = fitting.effective_df(stage) + 1
        calibrate(fitting, estimates, spells, {} if latent else dispersion, used)
    return estimates.calibrated(family, params), replace(after, past_state=evaluator.final_state())


def _marcel(
    filter_run: FilterRun, rows: PanelRows, scales: dict[str, float], held: Mapping[str, float]
) -> ProjectionFit:
    """The recipe gives no intervals, so those alone are fitted."""
    if "season" not in rows and (filter_run.panel.dated or (rows["time"] % 1).any()):
        raise DataError("Marcel works on whole seasons. Give `season`, or a time that is the season's number.")
    check_names(held, [*scales, *_WIDTHS])
    family, fitting = CONJUGATE_FAMILIES[filter_run.panel.luck], StagewiseFit({}, scales, held)
    evaluator = FormulaEvaluator({"context": "0", "par": "0"}, {}, rows)
    dispersion = estimate_dispersion(
        fitting, TimeBins(evaluator, family, scales["period"] / 6, _BINS), filter_run.panel.known_variance
    )
    estimates = Marcel(family, fitting.params, filter_run.lower_is_better).filter_rows(rows)
    calibrate(fitting, estimates, TimeBins(evaluator, family, np.inf if "season" in rows else 0, _BINS), dispersion, 1)
    filter_run = replace(filter_run, params=fitting.params)
    if np.isnan(filter_run.now(rows["entity"][:1]).talent).any():
        raise ShortHistoryError("Marcel needs a finished season before {}.", 'Give a later `at`, or use method="auto".')
    return ProjectionFit(filter_run, None, {}, fitting.notes)


def _check_terms(panel: Panel) -> None:
    for term in panel.covariates:
        if term.role == "toward" and term.column in panel.levels:
            count = len(np.unique(panel.rows[term.column]))
            if count > MAX_TOWARD_LEVELS:
                raise DataError(
                    f"toward: {term.text} has {count:,} levels; the limit is {MAX_TOWARD_LEVELS}. Give a coarser "
                    "grouping, or put it in `adjust`."
                )
