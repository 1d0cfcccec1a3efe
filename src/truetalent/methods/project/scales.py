"""Rough sizes read from the rows. They set the units of the formulas and the width of the priors."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.luck import Luck
from truetalent.engine.tracking.base import Columns, heads
from truetalent.engine.tracking.ledger import Ledger, extremes

FEWEST_REPEATS = 30  # degrees of freedom from which the size of luck can be measured


def scales_of(ledger: Ledger, rows: Columns, kind: Luck, period: float) -> dict[str, float]:
    entity, time, y, n = (rows[name] for name in ("entity", "time", "y", "n"))
    row_trials = float(n.mean())
    mean = float((y.sum() + 0.5) / (n.sum() + kind.extra) if kind.name != "normal" else y.sum() / n.sum())
    unit = float(kind.variance(mean))
    spells = heads(entity, (time - time.min()) // period)
    noise = rough_noise(ledger, rows, kind, mean)
    variance = _talent_variance(np.add.reduceat(y, spells), np.add.reduceat(n, spells), mean, noise * unit)
    scales = {
        "noise": noise,
        "spread": min(variance**0.5 / unit, np.inf if kind.name == "normal" else 1.5),
        "rough_ballast": noise * unit / variance,
        "rough_half_life": 2 * period,
        "league_mean": mean,
        "league_ballast": row_trials if kind.name == "normal" else 2 / unit,
        "period": period,
        "opening": float(time.min() + period / 2),
        "row_trials": row_trials,
        "few": float(np.quantile(np.diff(spells, append=len(n)), 0.75)) / 4,
    }
    scales["seasonal"] = float("season" in rows and np.less(*extremes(rows["season"], time)).any())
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


def rough_noise(ledger: Ledger, rows: Columns, kind: Luck, mean: float) -> float:
    """Luck's variance, from the differences between an entity's successive rows. Any drift counts in it."""
    if ledger.known_luck or kind.name == "binomial":
        return 1.0
    tried = rows["n"] > 0
    entity, n = rows["entity"][tried], rows["n"][tried]
    x, pairs = rows["y"][tried] / n, entity[1:] == entity[:-1]
    misses = (np.diff(x) ** 2 / (1 / n[1:] + 1 / n[:-1]))[pairs] if pairs.any() else n * (x - mean) ** 2 / 2
    noise = float(misses.mean() / kind.variance(mean))
    if kind.name == "poisson":
        return max(noise, 1.0) if pairs.sum() >= FEWEST_REPEATS else 1.0
    return noise or float(np.mean(n * (x - mean) ** 2)) * 1e-6 or (mean**2 or 1) * 1e-12


def _talent_variance(y: Floats, n: Floats, mean: float, luck: float) -> float:
    """By moments, and never less than these records could fail to show."""
    y, n = y[n > 0], n[n > 0]
    between = np.sum((y - n * mean) ** 2 / n) - (len(n) - 1) * luck
    hidden = luck * np.sqrt(2 * len(n))
    return float(max(between, hidden) / max(n.sum() - n @ n / n.sum(), n.mean()))
