"""The fitted age curve, as a table."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy import special

from truetalent.arrays import Floats
from truetalent.engine.talent.luck import LUCKS
from truetalent.engine.tracking.course import Course
from truetalent.engine.tracking.marcel import age_factor
from truetalent.engine.tracking.sheet import Sheet
from truetalent.methods.project.formulas import age_curve

_SHAPE = ("age_slope", "age_bend", "youth_bend")
_POINTS = 101


def age_curve_of(course: Course, spreads: Mapping[str, Floats], level: float) -> pl.DataFrame:
    """The career of one who has the league's rate at the average age. The band is of the change from that age."""
    kind, params, rows = LUCKS[course.ledger.luck], course.params, course.known.rows
    league = float(course.now(rows["entity"][:1]).league[0])
    ages = np.linspace(rows["age"].min(), rows["age"].max(), _POINTS)
    low = high = np.full(_POINTS, np.nan)
    if course.method == "marcel":  # its factor is one year's change
        yearly = np.log(age_factor(ages, params, course.lower_is_better))
        path = np.cumsum(yearly) * (ages[1] - ages[0])
        path -= np.interp(np.average(rows["age"], weights=rows["n"]), ages, path)
        talent = league + abs(league) * np.expm1(path)
    else:
        years = {"time": ages, "y": ages, "years": ages - params["age_mean"]}
        units = [{name: float(name == one) for name in _SHAPE} for one in _SHAPE]
        basis = np.array([Sheet({"curve": age_curve("years")}, unit, years)["curve"] for unit in units]).T
        score = kind.link(league) + basis @ [params[name] for name in _SHAPE]
        talent = kind.unlink(score)
        if all(name in spreads for name in _SHAPE):
            error = np.linalg.norm(basis @ np.array([spreads[name] for name in _SHAPE]), axis=1)
            error *= params["caution"] ** 0.5 if course.method == "decay" else 1
            low, high = (kind.unlink(score + side * special.ndtri((1 + level) / 2) * error) for side in (-1, 1))
    return pl.DataFrame({"age": ages, "talent": talent, "low": low, "high": high}).fill_nan(None)
