"""Summarise a fitted population: its centre, its ballast, and the observed variance split into luck and talent."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from truetalent.shrinkage.league import PriorFit
from truetalent.shrinkage.moments import observed_variance
from truetalent.shrinkage.population import Records


def summarise(fits: list[PriorFit], members: list[Records], method: str) -> pl.DataFrame:
    """A row for each population. Each column is described at the attribute of Regression that has its name."""
    rows = [_summary(fitted, records, method) for fitted, records in zip(fits, members, strict=True)]
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.Float64) | {"entities": pl.Int64})


def _summary(fitted: PriorFit, records: Records, method: str) -> dict[str, float]:
    if not records.n.any():  # only priors, whose own figures do not depend on the trials
        assert records.centre is not None
        as_if = _summary(fitted, replace(records, y=records.centre, n=np.ones(len(records))), method)
        return as_if | {"trials": 0} | dict.fromkeys(["pooled", "observed_sd", "luck_sd", "luck_share"], math.nan)
    population, played = fitted.population, np.flatnonzero(records.n > 0)
    centres = population.centres(records.take(played))
    n, dispersion = records.n[played], population.mean_dispersion
    family, row_luck, swing = population.family, population.row_luck, 0.0
    variances, inflation = family.variance(centres), np.ones(1)
    if row_luck:
        assert records.row_size is not None
        inflation = (
            row_luck.scale(family, centres) + row_luck.added(family, centres, records.row_size[played]) / dispersion
        )
        swing = math.sqrt(np.mean(row_luck.share(family, centres) / family.information(centres)))
    unit = dispersion * inflation * variances
    dispersion *= float(np.median(inflation))  # that of a typical record, as the ballast is
    # Tango's formula leaves out the one trial that a beta distribution's variance has besides its ballast.
    extra = 0 if method == "tango" else records.family.size_offset * dispersion
    trial = fitted.unit or dispersion * float(variances.mean())
    talent = trial / max(fitted.ballast + extra, records.family.min_size)
    if family.amounts:
        size = max(family.size_at(fitted.ballast, dispersion), family.min_size)
        talent = float(family.talent_variance(centres, size).mean())
        dispersion = trial
        # Luck grows faster than talent does, so its mean over the league passes that at the centre.
        power = row_luck.power if row_luck else 1.0
        unit = unit * math.exp(power * (2 * power - 1) / size)
    observed, luck = observed_variance(records.rate[played] - centres, fitted.terms), float(np.mean(unit / n))
    alike = np.ptp(centres) == 0
    centre = 0.0 if alike else float(centres.var())
    # Tango's share is that of his working. Otherwise each record has its own, so that one tiny record cannot rule it.
    each = luck if method == "tango" else unit / n
    return {
        "entities": len(records),
        "trials": n.sum(),
        "pooled": records.rate[played] @ n / n.sum(),
        "mean": centres[0] if alike else np.average(centres, weights=records.playing_time[played]),
        "ballast": fitted.ballast,
        "ballast_low": fitted.interval[0],
        "ballast_high": fitted.interval[1],
        "observed_sd": math.sqrt(observed),
        "luck_sd": math.sqrt(luck),
        "talent_sd": math.sqrt(talent),
        "centre_sd": math.sqrt(centre),
        "luck_share": np.mean(each / (each + talent + centre)),
        "noise": dispersion,
        "swing": swing,
        "within_variance": trial - extra * talent,
        "between_variance": talent,
        "trend_share": population.trend.share if population.trend else 0.0,
    }
