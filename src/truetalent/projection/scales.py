"""Moment estimates of a panel's scales, which set the units of the formulas and the width of the priors."""

from collections.abc import Mapping

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import run_starts
from truetalent.numerics.support import supported_range
from truetalent.projection.outside import outside_spread
from truetalent.projection.panel import Covariate, Panel, PanelRows, look_like_years, time_ranges
from truetalent.projection.parameters import Domain

MIN_REPEATS = 30  # degrees of freedom from which the size of luck can be measured
_MAX_SPREAD = 1.5  # on a logit or log scale, where rare events would make it huge
_MIN_ROWS_AN_ID = 10  # on average, for whole numbers to be taken for ids
_FEW_LEVELS = 12  # such as zones or divisions, which are kinds of condition; many, such as opponents, come and go
_BUSY = (
    0.9  # the quantile of a period's trials that makes a busy regular; with earlier ones faded in, it has twice that
)
_MIN_RETURNS = 30  # from an absence as long, for the rows to show what such an absence does
_SHORT_ABSENCE = 4  # periods, over which a record is kept whatever the rows show
_GUESSED = 2.0  # where the period is only a guess, how much more loosely it sets absences and half-lives
_RARE_AGES = 0.005  # the share of entities, at each end, whose ages are too rare to bend a curve to
_POSITIVE = ("noise", "spread", "rough_ballast", "caution", "league_ballast", "row_trials", "few", "season_rows")


def setting_domains(panel: Panel) -> dict[str, Domain]:
    """Of the scales that cannot be held at just any number."""
    numbers = ["age", *(term.name for term in panel.covariates if term.column not in panel.levels)]
    positive = [
        *_POSITIVE,
        "period",
        "step",
        "most_trials",
        "vagueness",
        "steadiness",
        "league_steadiness",
        "prior_spread",
        *(f"{name}_sd" for name in numbers),
    ]
    return dict.fromkeys(positive, Domain.POSITIVE) | dict.fromkeys(
        ["rough_half_life", "longest_away"], Domain.HALF_LIFE
    )


def scales_of(panel: Panel, rows: PanelRows, period: float, amounts: Mapping[str, float]) -> dict[str, float]:
    """From each entity's totals in each period. `rows` are the panel's, in order, and `amounts` its `find_amounts`."""
    family = panel.family
    entity, time, y, n = (rows[name] for name in ("entity", "time", "y", "n"))
    row_trials = float(n.mean())
    spells = run_starts(entity, (time - time.min()) // period)
    made, trials = (np.add.reduceat(x, spells) for x in (y, n))
    most = 2 * float(np.quantile(trials[trials > 0], _BUSY))
    made, trials = (x * (most / np.maximum(trials, most)) for x in (made, trials))  # or one giant would set the scales
    mean = float((made.sum() + 0.5 * family.counts) / (trials.sum() + family.size_offset))
    unit = float(family.variance(mean))
    dispersion = _initial_dispersion(panel, rows, mean)
    luck = dispersion * unit if family.counts else dispersion  # the variance of one trial
    dispersion /= amounts.get("amount_scale", 1)
    variance = _talent_variance(made, trials, mean, luck)
    ballast = luck / variance
    earlier = np.where(np.diff(entity[spells], prepend=-1) == 0, np.roll(trials, 1), 0)
    # A period's record misses its forecast by this many times the variance that the likelihood allows it.
    caution = float(1 + np.mean(trials / (ballast + 2 * earlier)))
    in_seasons = panel.dated or look_like_years(time) or "season" in rows or "age" in rows
    vagueness = 1.0 if in_seasons else _GUESSED
    scales = {
        **amounts,
        "noise": dispersion,
        "spread": min(variance**0.5 / unit, np.inf if family.additive else _MAX_SPREAD),
        "rough_ballast": ballast,
        "caution": caution * dispersion if family.counts else caution,
        "rough_half_life": 2 * period,
        "league_mean": mean,
        # Where one row all but settles a talent, a whole row at the mean of all times would hold a moving league back.
        "league_ballast": 2 / unit if family.counts else min(row_trials, ballast),
        "period": period,
        "opening": float(time.min() + period / 2),
        "row_trials": row_trials,
        "few": float(np.quantile(np.diff(spells, append=len(n)), 0.75)) / 4,
        "most_trials": most,
        "longest_away": _longest_absence(rows, _SHORT_ABSENCE * period * vagueness),
        "vagueness": vagueness,
    }
    scales["seasonal"] = float("season" in rows and np.less(*time_ranges(rows["season"], time)).any())
    if scales["seasonal"]:
        scales["season_rows"] = float(np.bincount(rows["season"]).max())
    if "outside" in rows:
        scales["prior_spread"] = outside_spread(rows, ballast, luck)
    if "age" in rows:
        scales |= _range("age", rows["age"], n, _common_ages(rows))
    for term in (term for term in panel.covariates if term.column not in panel.levels):
        if term.role == "toward":
            scales |= _toward_scales(term, rows, spells)
        else:  # whole numbers may be ids, so each gets an effect of its own too, as far as the rows bear that out
            x = rows[term.column]
            scales |= _range(term.name, x, n, supported_range(x, n))
            ids = (x % 1 == 0).all() and np.abs(x).max() < 2**53 and 2 < len(np.unique(x)) <= len(x) / _MIN_ROWS_AN_ID
            scales[f"{term.name}_levels"] = float(ids)
            scales[f"{term.name}_lasting"] = float(ids and len(np.unique(x)) <= _FEW_LEVELS)
    for term in (term for term in panel.terms("adjust") if term.column in panel.levels):
        scales[f"{term.name}_lasting"] = float(np.count_nonzero(np.bincount(rows[term.column])) <= _FEW_LEVELS)
    return scales


def _longest_absence(rows: PanelRows, short: float) -> float:
    """The longest from which many have come back, or else a short one."""
    gaps = np.diff(rows["time"])[np.diff(rows["entity"]) == 0]
    gaps = np.sort(gaps[gaps > short])
    return float(gaps[-_MIN_RETURNS]) if len(gaps) >= _MIN_RETURNS else short


def _common_ages(rows: PanelRows) -> tuple[float, float]:
    """The range of ages, less those that only a few entities reach."""
    age, firsts = rows["age"], run_starts(rows["entity"])
    low, high = supported_range(age, rows["n"])
    youngest = np.quantile(np.minimum.reduceat(age, firsts), _RARE_AGES, method="lower")
    oldest = np.quantile(np.maximum.reduceat(age, firsts), 1 - _RARE_AGES, method="higher")
    return (max(low, youngest), min(high, oldest)) if youngest < oldest else (low, high)


def _toward_scales(term: Covariate, rows: PanelRows, spells: Ints) -> dict[str, float]:
    """A number's range, whether it varies within entities, and the size of a typical sample behind it."""
    x, entity, sample = rows[term.column], rows["entity"], rows.get(term.sample, rows["n"])
    valued = sample > 0 if term.sample in rows else np.ones(len(x), bool)
    varies = len(run_starts(entity[valued], x[valued])) > len(run_starts(entity[valued]))
    sample = sample if sample.any() else np.ones(len(x))
    sizes = np.add.reduceat(sample, spells) if varies else sample
    own = {f"{term.name}_varies": float(varies), f"{term.name}_sample": float(np.median(sizes[sizes > 0]))}
    return _range(term.name, x, sample, supported_range(x, sample)) | own


def _range(name: str, x: Floats, n: Floats, limits: tuple[float, float]) -> dict[str, float]:
    x = np.clip(x, *limits)
    mean = np.average(x, weights=n)
    sd = np.average((x - mean) ** 2, weights=n) ** 0.5 if np.ptp(x) else 0
    summary = {"mean": mean, "sd": sd or 1, "low": limits[0], "high": limits[1]}
    return {f"{name}_{what}": float(value) for what, value in summary.items()}


def successive_difference_variance(y: Floats, n: Floats, entity: Ints) -> float:
    """The variance of one trial, from the differences between an entity's successive rows. Any drift counts in it."""
    pairs = entity[1:] == entity[:-1]
    return float((np.diff(y / n) ** 2 / (1 / n[1:] + 1 / n[:-1]))[pairs].mean()) if pairs.any() else 0.0


def _initial_dispersion(panel: Panel, rows: PanelRows, mean: float) -> float:
    """Luck's variance as a multiple of the family's, roughly. It is never 0."""
    if panel.known_variance or panel.family.bounded:
        return 1.0
    y, n, entity = (rows[name][rows["n"] > 0] for name in ("y", "n", "entity"))
    dispersion = successive_difference_variance(y, n, entity)
    if panel.family.counts:
        return max(dispersion / mean, 1.0) if len(n) - len(run_starts(entity)) >= MIN_REPEATS else 1.0
    return dispersion or float(np.mean((y - n * mean) ** 2 / n)) / 2 or (mean**2 or 1) * 1e-12


def _talent_variance(y: Floats, n: Floats, mean: float, luck: float) -> float:
    """By moments, and never less than these records could fail to show."""
    y, n = y[n > 0], n[n > 0]
    between = np.sum((y - n * mean) ** 2 / n) - (len(n) - 1) * luck
    hidden = luck * np.sqrt(2 * len(n))
    return float(max(between, hidden) / max(n.sum() - n @ n / n.sum(), n.mean()))
