"""The fitted age curve as a table, with a delta-method band."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy import special

from truetalent.arrays import Floats
from truetalent.language.graph import derivative
from truetalent.language.program import Program
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.formulas import parameter
from truetalent.projection.marcel import age_factor
from truetalent.projection.specification import AGE_SHAPE, YEARS, age_curve

_POINTS = 101


def age_curve_of(filter_run: FilterRun, covariance_factors: Mapping[str, Floats], level: float) -> pl.DataFrame:
    """The career of one who has the league's rate at the average age. The band is of the change from that age."""
    family, params, rows = filter_run.panel.family, filter_run.params, filter_run.known.rows
    league = float(filter_run.now(rows["entity"][:1]).league[0])
    ages = np.linspace(rows["age"].min(), rows["age"].max(), _POINTS)
    low = high = np.full(_POINTS, np.nan)
    if filter_run.method == "marcel":
        yearly = np.log(age_factor(ages, params, filter_run.lower_is_better))
        path = np.cumsum(yearly) * (ages[1] - ages[0])
        path -= np.interp(np.average(rows["age"], weights=rows["n"]), ages, path)
        talent = league + abs(league) * np.expm1(path)
    else:
        slopes = Program(derivative(age_curve(YEARS), parameter(name)) for name in AGE_SHAPE)
        basis = np.array(slopes({YEARS: ages - params["age_mean"]})).T
        score = family.link(league) + basis @ [params[name] for name in AGE_SHAPE]
        talent = family.inverse_link(score)
        if all(name in covariance_factors for name in AGE_SHAPE):
            error = np.linalg.norm(basis @ np.array([covariance_factors[name] for name in AGE_SHAPE]), axis=1)
            error *= params["caution"] ** 0.5 if filter_run.method == "decay" else 1
            low, high = (family.inverse_link(score + side * special.ndtri((1 + level) / 2) * error) for side in (-1, 1))
    return pl.DataFrame({"age": ages, "talent": talent, "low": low, "high": high}).fill_nan(None)
