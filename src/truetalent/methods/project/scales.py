"""Rough sizes read from the rows. They set the units of the formulas and the width of the priors."""

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.engine.talent.luck import Luck
from truetalent.engine.tracking.base import Columns, heads
from truetalent.engine.tracking.ledger import Ledger, extremes

FEWEST_REPEATS = 30  # degrees of freedom from which the size of luck can be measured


def scales_of(ledger: Ledger, rows: Columns, kind: Luck, period: float) -> dict[str, float]:
    entity, time, y, n = (rows[name] for name in ("entity", "time", "y", "n"))
    row_trials = float(n.mean())
    mean = float((y.sum() + 0.5) / (n.sum() + kind.extra) if kind.name != "normal" else y.sum() / n.sum())
    unit = float(kind.variance(mean))
    spells = heads(entity, (time - time.min()) // period)
    noise = _rough_noise(ledger, rows, kind, mean)
    trials = np.add.reduceat(n, spells)
    variance = _talent_variance(np.add.reduceat(y, spells), trials, mean, noise * unit)
    ballast = noise * unit / variance
    earlier = np.where(np.diff(entity[spells], prepend=-1) == 0, np.roll(trials, 1), 0)
    scales = {
        "noise": noise,
        "spread": min(variance**0.5 / unit, np.inf if kind.name == "normal" else 1.5),
        "rough_ballast": ballast,
        # A period's record misses its forecast by this many times the variance that the likelihood allows it.
        "caution": float(1 + np.mean(trials / (ballast + 2 * earlier))) * (noise if kind.name == "poisson" else 1),
        "rough_half_life": 2 * period,
        "league_mean": mean,
        "league_ballast": row_trials if kind.name == "normal" else 2 / unit,
        "period": period,
        "opening": float(time.min() + period / 2),
        "row_trials": row_trials,
        "few": float(np.quantile(np.diff(spells, append=len(n)), 0.75)) / 4,
    }
    scales["seasonal"] = float("season" in rows and np.less(*extremes(rows["season"], time)).any())
    if scales["seasonal"]:
        scales["season_rows"] = float(np.bincount(rows["season"]).max())
    if "age" in rows:
        scales |= _range("age", rows["age"], n)
    for term in (term for term in ledger.terms if term.column not in ledger.levels):
        x = rows[term.column]
        scales |= _range(term.name, x, n)
        if term.role == "toward":
            scales[f"{term.name}_varies"] = float(len(heads(entity, x)) > len(heads(entity)))
        else:  # whole numbers may be ids, so each gets an effect of its own too, as far as the rows bear that out
            ids = (x % 1 == 0).all() and np.abs(x).max() < 2**53 and 2 < len(np.unique(x)) <= len(x) / 10
            scales[f"{term.name}_levels"] = float(ids)
    return scales


def _range(name: str, x: Floats, n: Floats) -> dict[str, float]:
    mean = np.average(x, weights=n)
    sd = np.average((x - mean) ** 2, weights=n) ** 0.5 if np.ptp(x) else 0
    found = {"mean": mean, "sd": sd or 1, "low": x.min(), "high": x.max()}
    return {f"{name}_{what}": float(value) for what, value in found.items()}


def successive_noise(y: Floats, n: Floats, entity: Ints) -> float:
    """The variance of one trial, from the differences between an entity's successive rows. Any drift counts in it."""
    pairs = entity[1:] == entity[:-1]
    return float((np.diff(y / n) ** 2 / (1 / n[1:] + 1 / n[:-1]))[pairs].mean()) if pairs.any() else 0.0


def _rough_noise(ledger: Ledger, rows: Columns, kind: Luck, mean: float) -> float:
    if ledger.known_luck or kind.name == "binomial":
        return 1.0
    y, n, entity = (rows[name][rows["n"] > 0] for name in ("y", "n", "entity"))
    noise = successive_noise(y, n, entity)
    if kind.name == "poisson":
        return max(noise / mean, 1.0) if len(n) - len(heads(entity)) >= FEWEST_REPEATS else 1.0
    return noise or float(np.mean((y - n * mean) ** 2 / n)) / 2 or (mean**2 or 1) * 1e-12


def _talent_variance(y: Floats, n: Floats, mean: float, luck: float) -> float:
    """By moments, and never less than these records could fail to show."""
    y, n = y[n > 0], n[n > 0]
    between = np.sum((y - n * mean) ** 2 / n) - (len(n) - 1) * luck
    hidden = luck * np.sqrt(2 * len(n))
    return float(max(between, hidden) / max(n.sum() - n @ n / n.sum(), n.mean()))
