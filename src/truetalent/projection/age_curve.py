"""The fitted age curve as a table, with a delta-method band."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy import special

from truetalent.arrays import Floats
from truetalent.projection.evaluator import FormulaEvaluator
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.marcel import age_factor
from truetalent.projection.specification import age_curve
from truetalent.shrinkage.conjugate import CONJUGATE_FAMILIES

_SHAPE = ("age_slope", "age_bend", "youth_bend")
_POINTS = 101


def age_curve_of(filter_run: FilterRun, covariance_factors: Mapping[str, Floats], level: float) -> pl.DataFrame:
    """The career of one who has the league's rate at the average age. The band is of the change from that age."""
    family, params, rows = CONJUGATE_FAMILIES[filter_run.panel.luck], filter_run.params, filter_run.known.rows
    league = float(filter_run.now(rows["entity"][:1]).league[0])
    ages = np.linspace(rows["age"].min(), rows["age"].max(), _POINTS)
    low = high = np.full(_POINTS, np.nan)
    if filter_run.method == "marcel":  # its factor is one year's change
        yearly = np.log(age_factor(ages, params, filter_run.lower_is_better))
        path = np.cumsum(yearly) * (ages[1] - ages[0])
        path -= np.interp(np.average(rows["age"], weights=rows["n"]), ages, path)
        talent = league + abs(league) * np.expm1(path)
    else:
        years = {"time": ages, "y": ages, "years": ages - params["age_mean"]}
        units = [{name: float(name == one) for name in _SHAPE} for one in _SHAPE]
        basis = np.array([FormulaEvaluator({"curve": age_curve("years")}, unit, years)["curve"] for unit in units]).T
        score = family.link(league) + basis @ [params[name] for name in _SHAPE]
        talent = family.inverse_link(score)
        if all(name in covariance_factors for name in _SHAPE):
            error = np.linalg.norm(basis @ np.array([covariance_factors[name] for name in _SHAPE]), axis=1)
            error *= params["caution"] ** 0.5 if filter_run.method == "decay" else 1
            low, high = (family.inverse_link(score + side * special.ndtri((1 + level) / 2) * error) for side in (-1, 1))
    return pl.DataFrame({"age": ages, "talent": talent, "low": low, "high": high}).fill_nan(None)
