"""Summarise a fitted population: its centre, its ballast, and the observed variance split into luck and talent."""

import math
from typing import NamedTuple

import numpy as np

from truetalent.shrinkage.league import PriorFit
from truetalent.shrinkage.population import Records


class PopulationSummary(NamedTuple):
    """Each is described at the attribute of Regression that has its name."""

    entities: int
    trials: float
    pooled: float
    mean: float
    ballast: float
    ballast_low: float
    ballast_high: float
    observed_sd: float
    luck_sd: float
    talent_sd: float
    centre_sd: float
    luck_share: float
    noise: float
    within_variance: float
    between_variance: float
    trend_share: float


SUMMARY = PopulationSummary._fields


def summarise_population(fitted: PriorFit, records: Records, method: str) -> PopulationSummary:
    population, played = fitted.population, np.flatnonzero(records.n > 0)
    centres = np.concatenate([population.centres(records.take(rows)) for rows in population.blocks(played)])
    n, dispersion = records.n[played], float(population.weights @ population.dispersion)
    unit = dispersion * records.family.variance(centres)
    misses, fitted_terms = records.rate[played] - centres, fitted.terms
    misses -= misses.mean() if fitted_terms else 0
    observed, luck = float(misses @ misses) / max(len(n) - fitted_terms, 1), float(np.mean(unit / n))
    # Tango's formula leaves out the one trial that a beta distribution's variance has besides its ballast.
    extra = 0 if method == "tango" else records.family.size_offset * dispersion
    trial = fitted.unit or float(unit.mean())
    talent = trial / max(fitted.ballast + extra, records.family.min_size)
    alike = np.ptp(centres) == 0
    centre = 0.0 if alike else float(centres.var())
    # Tango's share is that of his working. Otherwise each record has its own, so that one tiny record cannot rule it.
    own = luck if method == "tango" else unit / n
    return PopulationSummary(
        len(records),
        float(n.sum()),
        float(records.rate[played] @ n / n.sum()),
        float(centres[0] if alike else centres @ n / n.sum()),
        fitted.ballast,
        *fitted.interval,
        math.sqrt(observed),
        math.sqrt(luck),
        math.sqrt(talent),
        math.sqrt(centre),
        float(np.mean(own / (own + talent + centre))),
        dispersion,
        trial - extra * talent,
        talent,
        population.trend.share if population.trend else 0.0,
    )
