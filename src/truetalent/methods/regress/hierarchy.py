"""Jewell's hierarchical credibility, with Bühlmann and Gisler's estimators of the variances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.engine.population import Records
from truetalent.errors import FitError
from truetalent.methods.regress.league import Fitted, League
from truetalent.methods.regress.moments import finish, known_noise


class Hierarchy(NamedTuple):
    fitted: Fitted
    groups: pl.DataFrame  # Regression.hierarchy, without the `by` columns
    variances: dict[str, float]  # between the groups of each level


class _Level(NamedTuple):
    parents: Ints  # each member's group in the level above
    means: Floats  # each member's own evidence, as a distance from the centre
    reliability: Floats
    variance: float  # between members of one group


def jewell(records: Records, nest: pl.DataFrame, ballast: float | None, level: float) -> Hierarchy:
    """`nest` has a column for each level, outermost first. Each level is Bühlmann-Straub on the one below."""
    league, nest = League.of(records), nest.filter(records.n > 0)
    kind, noise, centre = league.kind, known_noise(league), league.centre(league.n)
    unit = noise * float(kind.variance(centre.rates) @ league.n / league.n.sum())
    # Binomial luck within an entity is less than at the mean rate, by the variance of all talent.
    if kind.extra:
        unit = float(league.n @ kind.variance(league.rate)) / max(league.n.sum() - len(league.n), 1) or unit

    levels, tables, weights = [], [], [league.n]
    keys, means, weight, below = nest, league.rate - centre.rates, league.n, unit
    for depth in range(nest.width, -1, -1):
        parents = keys.select(pl.struct(nest.columns[:depth]).rank("dense") - 1).to_series().to_numpy() if depth else 0
        parents = np.broadcast_to(parents, len(keys)).astype(np.intp)
        if levels or ballast is None:
            variance = _between(parents, means, weight, below, nest.columns[depth] if levels else None)
        else:
            variance = unit / max(ballast, 1e-12)
        reliability = weight * variance / (weight * variance + below)
        levels.append(_Level(parents, means, reliability, variance))
        # With no variance at this level its members are pooled, and the level above sees their own weights.
        weight, below = (reliability, variance) if variance else (weight, below)
        means, weight = (
            np.bincount(parents, weight * means) / np.bincount(parents, weight),
            np.bincount(parents, weight),
        )
        keys = keys[np.unique(parents, return_index=True)[1]]
        tables.append(
            keys.select(pl.col(n) if i < depth else pl.when(False).then(n) for i, n in enumerate(nest.columns))
        )
        weights.append(np.bincount(parents, weights[-1]))

    base = float(centre.rates @ league.n / league.n.sum())
    fitted_centre = bool(len(centre.coefficients))
    lift, doubt = means * fitted_centre, below / weight * fitted_centre
    frames, own, reliability = [], means, np.ones(1)
    for depth, (step, table, total) in enumerate(zip(levels[::-1], tables[::-1], weights[::-1], strict=False)):
        columns = {"weight": total, "observed": base + own, "talent": base + lift, "reliability": reliability}
        columns |= {
            "lift": lift,
            "doubt": doubt,
            "doubt_below": doubt + sum(x.variance for x in levels[1 : -depth or None]),
        }
        frames.append(table.with_columns(depth=pl.lit(depth), **columns))
        own, reliability = step.means, step.reliability
        doubt = (1 - reliability) * step.variance + (1 - reliability) ** 2 * doubt[step.parents]
        lift = lift[step.parents] + reliability * (own - lift[step.parents])

    found = unit / levels[0].variance if levels[0].variance else np.inf
    # The ballast's interval is that of the records about their own groups' means.
    parents = levels[0].parents
    group = np.bincount(parents, league.weights(found) * league.rate) / np.bincount(parents, league.weights(found))
    inside = centre._replace(rates=kind.inside(centre.rates - base + group[parents]))
    fitted = finish(league, found, ballast is None, level, inside, df=max(len(parents) - len(group), 1))
    certain = replace(fitted.population, covariances=0 * fitted.population.covariances)
    variances = {name: step.variance for name, step in zip(nest.columns, levels[:0:-1], strict=True)}
    notes = [f"The {name} groups differ no more than luck would make them." for name, v in variances.items() if not v]
    return Hierarchy(fitted._replace(population=certain, notes=fitted.notes + notes), pl.concat(frames), variances)


def _between(parents: Ints, means: Floats, weight: Floats, below: float, name: str | None) -> float:
    """The mean, over groups with several members, of each one's unbiased estimate cut off at 0."""
    total, members = np.bincount(parents, weight), np.bincount(parents)
    several = members > 1
    if not several.any():
        what = f"There is only one {name} in each larger group" if name else "Each group of `nest` has one entity"
        raise FitError(f"{what}, so the variance between them cannot be estimated. Leave that level out of `nest`.")
    middle = np.bincount(parents, weight * means) / total
    excess = np.bincount(parents, weight * (means - middle[parents]) ** 2) - (members - 1) * below
    reach = total - np.bincount(parents, weight**2) / total
    return float(np.maximum(excess[several] / reach[several], 0).mean())
