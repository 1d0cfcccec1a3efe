"""Moment estimates of a panel's scales, which set the units of the formulas and the width of the priors."""

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import run_starts
from truetalent.projection.panel import Panel, PanelRows, time_ranges
from truetalent.projection.parameters import Domain

MIN_REPEATS = 30  # degrees of freedom from which the size of luck can be measured
_MAX_SPREAD = 1.5  # on a logit or log scale, where rare events would make it huge
_MIN_ROWS_AN_ID = 10  # on average, for whole numbers to be taken for ids
_POSITIVE = ("noise", "spread", "rough_ballast", "caution", "league_ballast", "row_trials", "few", "season_rows")


def setting_domains(panel: Panel) -> dict[str, Domain]:
    """Of the scales that cannot be held at just any number."""
    numbers = ["age", *(term.name for term in panel.covariates if term.column not in panel.levels)]
    positive = [*_POSITIVE, "period", "step", *(f"{name}_sd" for name in numbers)]
    return dict.fromkeys(positive, Domain.POSITIVE) | {"rough_half_life": Domain.HALF_LIFE}


def scales_of(panel: Panel, rows: PanelRows, period: float) -> dict[str, float]:
    """From each entity's totals in each period. `rows` are the panel's, in order."""
    family = panel.family
    entity, time, y, n = (rows[name] for name in ("entity", "time", "y", "n"))
    row_trials = float(n.mean())
    mean = float((y.sum() + 0.5) / (n.sum() + family.size_offset) if family.counts else y.sum() / n.sum())
    unit = float(family.variance(mean))
    spells = run_starts(entity, (time - time.min()) // period)
    dispersion = _initial_dispersion(panel, rows, mean)
    trials = np.add.reduceat(n, spells)
    variance = _talent_variance(np.add.reduceat(y, spells), trials, mean, dispersion * unit)
    ballast = dispersion * unit / variance
    earlier = np.where(np.diff(entity[spells], prepend=-1) == 0, np.roll(trials, 1), 0)
    # A period's record misses its forecast by this many times the variance that the likelihood allows it.
    caution = float(1 + np.mean(trials / (ballast + 2 * earlier)))
    scales = {
        "noise": dispersion,
        "spread": min(variance**0.5 / unit, _MAX_SPREAD if family.counts else np.inf),
        "rough_ballast": ballast,
        "caution": caution * dispersion if family.counts else caution,
        "rough_half_life": 2 * period,
        "league_mean": mean,
        "league_ballast": 2 / unit if family.counts else row_trials,
        "period": period,
        "opening": float(time.min() + period / 2),
        "row_trials": row_trials,
        "few": float(np.quantile(np.diff(spells, append=len(n)), 0.75)) / 4,
    }
    scales["seasonal"] = float("season" in rows and np.less(*time_ranges(rows["season"], time)).any())
    if scales["seasonal"]:
        scales["season_rows"] = float(np.bincount(rows["season"]).max())
    if "age" in rows:
        scales |= _range("age", rows["age"], n)
    for term in (term for term in panel.covariates if term.column not in panel.levels):
        x = rows[term.column]
        scales |= _range(term.name, x, n)
        if term.role == "toward":
            scales[f"{term.name}_varies"] = float(len(run_starts(entity, x)) > len(run_starts(entity)))
        else:  # whole numbers may be ids, so each gets an effect of its own too, as far as the rows bear that out
            ids = (x % 1 == 0).all() and np.abs(x).max() < 2**53 and 2 < len(np.unique(x)) <= len(x) / _MIN_ROWS_AN_ID
            scales[f"{term.name}_levels"] = float(ids)
    return scales


def _range(name: str, x: Floats, n: Floats) -> dict[str, float]:
    mean = np.average(x, weights=n)
    sd = np.average((x - mean) ** 2, weights=n) ** 0.5 if np.ptp(x) else 0
    summary = {"mean": mean, "sd": sd or 1, "low": x.min(), "high": x.max()}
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
