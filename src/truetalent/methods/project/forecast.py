"""From a ledger to a fitted course, on arrays alone, so that a backtest can run it in any process."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.talent.luck import LUCKS
from truetalent.engine.threads import one_blas_thread
from truetalent.engine.tracking.base import Columns, Estimates
from truetalent.engine.tracking.calendar import rhythm
from truetalent.engine.tracking.course import Course, before
from truetalent.engine.tracking.decay import Decay
from truetalent.engine.tracking.drift import Drift
from truetalent.engine.tracking.ledger import Ledger, in_order
from truetalent.engine.tracking.marcel import RECIPE, Marcel
from truetalent.engine.tracking.sheet import Sheet
from truetalent.errors import DataError, Error
from truetalent.methods.project.copies import Bins, Copy, latest, pooled
from truetalent.methods.project.fitting import Fitting
from truetalent.methods.project.formulas import Recipe
from truetalent.methods.project.held import check_names, checked
from truetalent.methods.project.scales import scales_of, successive_noise
from truetalent.methods.project.widths import calibrate, measure_noise
from truetalent.progress import task

METHODS = ("auto", "decay", "drift", "marcel")
MOST_TOWARD_LEVELS = 200

# Past these sizes more rows move no estimate that matters, so the parameters are fitted on a copy.
_BINS = 25_000
_LATENT_BINS = 8_000
_CONDITION_ROWS = 50_000
_WIDTHS = ("noise", "doubt", "least_doubt")


class Fitted(NamedTuple):
    course: Course
    recipe: Recipe | None  # Marcel has none
    spreads: Mapping[str, Floats]  # see Fitting
    notes: list[str]


@one_blas_thread()  # its matrices are thin, and idle BLAS threads would spin beside the rest of the work
def fit_course(
    ledger: Ledger,
    method: str,
    at: float,
    held: Mapping[str, float] | None = None,
    toward: str | float | None = None,
    lower_is_better: bool = False,
) -> Fitted:
    """Nothing on or after `at` is looked at. `toward` is "mean" or a number, where it is not terms."""
    held = {name: checked(name, value) for name, value in (held or {}).items()}
    known = ledger.take(before(ledger, at))
    if not known.rows["n"].any():
        raise DataError("No row before `at` has any trials. Give a later `at`, or check the filter and the columns.")
    rows, places = in_order(known.rows)
    kind, clock = LUCKS[ledger.luck], rhythm(known, rows)
    scales = clock | scales_of(known, rows, kind, held.get("period", clock["period"]))
    if method == "marcel":
        course = Course(method, {}, {}, lower_is_better, ledger, at)
        return _marcel(course, rows, RECIPE | clock | {name: scales[name] for name in ("noise", "rough_ballast")}, held)
    if not np.ptp(rows["time"][rows["n"] > 0]) and not held.keys() & {"ballast", "skill_sd"}:
        raise DataError(
            "All rows before `at` are at one time, so there is no telling how well a record predicts the next. "
            "Use regress for a single season, or give `ballast`."
        )
    _check_terms(known)
    method = "decay" if method == "auto" else method
    recipe = Recipe(known, scales | {name: held[name] for name in held.keys() & scales}, method, toward)
    fitted = [name for stage in (recipe.talent, *recipe.conditions, recipe.league) for name in stage.priors]
    names = dict.fromkeys([*fitted, *_WIDTHS, *scales])
    if method == "drift" and "ballast" in held:
        raise Error('The drift method has no ballast. Leave it out, or use method="decay".')
    # The rows that `held` was fitted on may have had other levels.
    levels = tuple(f"{term.name}_" for term in ledger.terms if term.role == "toward")
    check_names([name for name in held if not str(name).startswith(levels)], names)
    fitting = Fitting(recipe.formulas, scales, held)
    blank = (Drift if method == "drift" else Decay)(kind, recipe.formulas, fitting.params)
    estimates, tracker = _run(recipe, fitting, blank, rows)
    params = {name: fitting.params[name] for name in names}
    course = Course(method, recipe.formulas, params, lower_is_better, ledger, at)
    return Fitted(course.having(estimates.take(places), tracker), recipe, fitting.spreads, fitting.notes)


def _run(recipe: Recipe, fitting: Fitting, tracker: Decay, rows: Columns) -> tuple[Estimates, Decay]:
    """The league, the conditions, talent, and then the width of its intervals."""
    sheet, kind, params = tracker.sheet(rows), tracker.kind, fitting.params
    period, counted, latent = params["period"], kind.name != "normal", isinstance(tracker, Drift)
    with task("Fitting the projection", 3) as advance:
        league = pooled(sheet, period / 12)
        swings = successive_noise(league("y"), league("n"), np.zeros(len(league("n")), np.intp))
        swings /= kind.variance(params["league_mean"]) * (1 if counted else params["noise"])
        fitting.fit(recipe.league, league, rows, 1 / max(swings, 1))
        for stage in recipe.conditions:
            fitting.fit(stage, latest(sheet, _CONDITION_ROWS), rows)
        advance()
        spells = Bins(sheet, kind, period / 6, _BINS)
        noise = measure_noise(fitting, spells, recipe.ledger.known_luck)
        stage, bins = recipe.talent, Bins.finest(sheet, kind, period, _LATENT_BINS if latent else _BINS)
        if latent and counted:
            params["noise"] = 1.0 if noise else params["noise"]  # in season lines, form takes up any excess
        elif latent:
            stage = stage._replace(priors=stage.priors | noise)
        # A latent talent is fitted against each time's own league, or the league's moves would pass for form.
        copy: Copy = (lambda name: bins("level" if name == "league" else name)) if latent else bins
        fitting.fit(stage, copy, rows, 1 / params["noise"] if latent and counted else 1)
        advance()
        estimates, after = tracker.follow(sheet)
        used = fitting.freedom(stage) + 1
        calibrate(fitting, estimates, spells, {} if latent else noise, used)
    return estimates.calibrated(kind, params), replace(after, memory=sheet.remembered())


def _marcel(course: Course, rows: Columns, scales: dict[str, float], held: Mapping[str, float]) -> Fitted:
    """The recipe gives no intervals, so those alone are fitted."""
    if "season" not in rows and (course.ledger.dated or (rows["time"] % 1).any()):
        raise DataError("Marcel works on whole seasons. Give `season`, or a time that is the season's number.")
    check_names(held, [*scales, *_WIDTHS])
    kind, fitting = LUCKS[course.ledger.luck], Fitting({}, scales, held)
    sheet = Sheet({"context": "0", "par": "0"}, {}, rows)
    noise = measure_noise(fitting, Bins(sheet, kind, scales["period"] / 6, _BINS), course.ledger.known_luck)
    estimates = Marcel(kind, fitting.params, course.lower_is_better).follow(rows)
    calibrate(fitting, estimates, Bins(sheet, kind, np.inf if "season" in rows else 0, _BINS), noise, 1)
    course = replace(course, params=fitting.params)
    if np.isnan(course.now(rows["entity"][:1]).talent).any():
        raise DataError('Marcel needs a finished season before `at`. Give a later `at`, or use method="auto".')
    return Fitted(course, None, {}, fitting.notes)


def _check_terms(ledger: Ledger) -> None:
    for term in ledger.terms:
        if term.role == "toward" and term.column in ledger.levels:
            count = len(np.unique(ledger.rows[term.column]))
            if count > MOST_TOWARD_LEVELS:
                raise DataError(
                    f"toward: {term.text} has {count:,} levels; the limit is {MOST_TOWARD_LEVELS}. Give a coarser "
                    "grouping, or put it in `adjust`."
                )
