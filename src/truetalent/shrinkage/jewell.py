"""Jewell's hierarchical credibility, with Bühlmann and Gisler's estimators of the variances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import FitError
from truetalent.io.cells.labels import row_codes
from truetalent.shrinkage.league import LEAST_BALLAST, League, PriorFit
from truetalent.shrinkage.moments import fit_given_ballast, known_dispersion
from truetalent.shrinkage.population import Records


class Hierarchy(NamedTuple):
    fitted: PriorFit
    groups: pl.DataFrame  # Regression.hierarchy, without the `by` columns
    variances: dict[str, float]  # between the groups of each level


class _Level(NamedTuple):
    """The entities, or the groups of one column of `nest`, or the whole collective as a level of one."""

    keys: pl.DataFrame
    trials: Floats
    means: Floats  # each member's own evidence, as a distance from the centre
    parents: Ints  # each member's place in the level above
    reliability: Floats
    variance: float  # between the members of one group; for the collective, that of its estimate


def jewell(records: Records, nest: pl.DataFrame, ballast: float | None, level: float) -> Hierarchy:
    """Estimate each level's variance going up, and regress each group going down. `nest` is outermost first."""
    league = League.of(records)
    family, dispersion, centre = league.family, known_dispersion(league), league.pooled_centre
    base = float(centre.rates @ league.n / league.n.sum())
    within = dispersion * float(family.variance(base))
    if family.bounded:  # binomial luck at an entity's own rate is less than at the league's
        within = float(league.n @ family.variance(league.rate)) / max(league.n.sum() - len(league.n), 1) or within
    given = None if ballast is None else within / max(ballast, LEAST_BALLAST * league.median_trials)
    entities, *groups = _upward(nest.filter(records.n > 0), league.n, league.rate - centre.rates, within, given)

    estimate = within / entities.variance if entities.variance else np.inf
    # The ballast's interval is that of the records about their own groups' means.
    moved = centre.rates + groups[0].means[entities.parents]
    inside = centre._replace(rates=np.clip(moved, *family.toward_limits(centre.rates)))
    df = max(len(league.n) - len(groups[0].means), 1)
    fitted = fit_given_ballast(league, estimate if ballast is None else ballast, ballast is None, level, inside, df)
    variances = {name: step.variance for name, step in zip(nest.columns, groups[-2::-1], strict=True)}
    notes = [f"The {name} groups differ no more than luck would make them." for name, v in variances.items() if not v]
    fitted = fitted._replace(
        population=replace(fitted.population, covariances=0 * fitted.population.covariances),
        notes=fitted.notes + notes,
        terms=len(centre.coefficients),
        unit=within + family.size_offset * entities.variance,
    )
    return Hierarchy(fitted, _downward(groups[::-1], base, bool(len(centre.coefficients))), variances)


def _upward(keys: pl.DataFrame, trials: Floats, means: Floats, below: float, given: float | None) -> list[_Level]:
    """From the entities to the collective. Each level is Bühlmann-Straub, on the credibilities of the one below."""
    levels: list[_Level] = []
    names, weight = keys.columns, trials
    for depth in range(len(names), -1, -1):
        parents = row_codes([keys[name] for name in names[:depth]], len(keys))
        if levels or given is None:
            given = _between(parents, means, weight, below, names[depth] if levels else None)
        reliability = weight * given / (weight * given + below)
        levels.append(_Level(keys, trials, means, parents, reliability, given))
        # With no variance at this level its members are pooled, and the level above sees their own weights.
        weight, below = (reliability, given) if given else (weight, below)
        trials, total, weight = (np.bincount(parents, x).astype(np.float64) for x in (trials, weight * means, weight))
        means, keys = total / weight, keys[np.unique(parents, return_index=True)[1]]
        keys = keys.with_columns(pl.when(False).then(name) for name in names[depth:])
    return [*levels, _Level(keys, trials, means, np.zeros(1, np.intp), np.ones(1), float(below / weight[0]))]


def _downward(levels: list[_Level], base: float, fitted_centre: bool) -> pl.DataFrame:
    """Each group's estimate, regressed toward that of the group above it, with the variance of its error."""
    frames, lift, error_variance = [], levels[0].means * fitted_centre, np.array([levels[0].variance * fitted_centre])
    for depth, step in enumerate(levels):
        if depth:
            borrowed = 1 - step.reliability
            error_variance = borrowed * step.variance + borrowed**2 * error_variance[step.parents]
            lift = lift[step.parents] + step.reliability * (step.means - lift[step.parents])
        # An entity that takes this group's estimate is in no known group below it, and those groups differ too.
        unknown = sum(lower.variance for lower in levels[depth + 1 :])
        columns = {"weight": step.trials, "observed": base + step.means, "talent": base + lift}
        columns |= {"reliability": step.reliability, "lift": lift, "doubt": error_variance + unknown}
        frames.append(step.keys.with_columns(depth=pl.lit(depth), **columns))
    return pl.concat(frames)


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
