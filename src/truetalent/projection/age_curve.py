"""The fitted age curve as a table, with a delta-method band; and the interval of its peak."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy import special

from truetalent.arrays import Floats
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.marcel import age_factor
from truetalent.projection.specification import AGE_SHAPE, CAREER_SHAPE, age_basis

_POINTS = 101
_DRAWS = 2_000  # of the curve, whose peaks give an interval that is good to about a step of the table


def age_curve_of(filter_run: FilterRun, covariance_factors: Mapping[str, Floats], level: float) -> pl.DataFrame:
    """The career of one who has the league's rate at the average age. The band is of the change from that age."""
    family, params, rows = filter_run.panel.family, filter_run.params, filter_run.known.rows
    league = float(filter_run.now(rows["entity"][:1]).league[0])
    ages = np.linspace(max(params["age_low"], rows["age"].min()), min(params["age_high"], rows["age"].max()), _POINTS)
    low = high = np.full(_POINTS, np.nan)
    if filter_run.method == "marcel":
        yearly = np.log(age_factor(ages, params, filter_run.lower_is_better))
        path = np.cumsum(yearly) * (ages[1] - ages[0])
        path -= np.interp(np.average(rows["age"], weights=rows["n"]), ages, path)
        talent = league + abs(league) * np.expm1(path)
    else:
        basis = age_basis(ages - params["age_mean"])
        score = family.link(league) + basis @ _shape(params)
        talent = family.inverse_link(score)
        if (factor := _shape_factor(filter_run, covariance_factors)) is not None:
            error = np.linalg.norm(basis @ factor, axis=1)
            low, high = (family.inverse_link(score + side * special.ndtri((1 + level) / 2) * error) for side in (-1, 1))
    return pl.DataFrame({"age": ages, "talent": talent, "low": low, "high": high}).fill_nan(None)


def peak_interval(
    filter_run: FilterRun, covariance_factors: Mapping[str, Floats], ages: Floats, level: float
) -> tuple[float, float] | None:
    """From the best ages of curves drawn with the fit's covariance. Where it reaches an end of `ages`, it is infinite.

    None where the curve was not fitted.
    """
    if (factor := _shape_factor(filter_run, covariance_factors)) is None:
        return None
    params, root = filter_run.params, np.linalg.qr(factor.T, mode="r")
    shapes = _shape(params) + np.random.default_rng(0).normal(size=(_DRAWS, len(root))) @ root
    scores = shapes @ age_basis(ages - params["age_mean"]).T
    best = scores.argmin(axis=1) if filter_run.lower_is_better else scores.argmax(axis=1)
    low, high = np.quantile(best, [(1 - level) / 2, (1 + level) / 2], method="nearest")
    inner = np.r_[-np.inf, ages[1:-1], np.inf]  # a peak that is surely at one end is no further in than the next age
    return float(min(inner[low], ages[-2])), float(max(inner[high], ages[1]))


def _shape(params: Mapping[str, float]) -> Floats:
    return np.array([params[own] + params.get(more, 0) for own, more in zip(AGE_SHAPE, CAREER_SHAPE, strict=True)])


def _shape_factor(filter_run: FilterRun, covariance_factors: Mapping[str, Floats]) -> Floats | None:
    """F, where the covariance of the curve's parameters is FF'. Decay's likelihood is too sure by `caution`."""
    if not all(name in covariance_factors for name in AGE_SHAPE):
        return None
    widening = filter_run.params["caution"] ** 0.5 if filter_run.method == "decay" else 1
    return np.asarray(widening * np.array([covariance_factors[name] for name in AGE_SHAPE]))
