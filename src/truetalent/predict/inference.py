"""Wald inference on functions of a fit's parameters: t tests and intervals, and F tests of several at once."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from truetalent.arrays import Floats
from truetalent.fitting.uncertainty import MAX_DF, StudentErrors
from truetalent.predict.estimates import Differentiable, delta_errors, standard_errors
from truetalent.predict.unknowns import NormalApproximation


class Inference(NamedTuple):
    """The test is of 0. It rejects exactly where the interval leaves 0 out."""

    estimate: Floats
    se: Floats
    df: Floats  # infinite where the error is normal
    statistic: Floats
    p: Floats
    low: Floats
    high: Floats


class JointTest(NamedTuple):
    df: int
    den_df: float
    statistic: float  # F
    p: float


def infer(fit: NormalApproximation, function: Differentiable, level: float) -> Inference:
    """`se` takes the spreads at their estimates. The test and the interval take them as `fit.uncertainty` does."""
    with np.errstate(all="ignore"):
        (estimate, slopes), (centre, there) = function(fit.estimate.theta), function(fit.uncertainty.centre)
        return _student(estimate, delta_errors(fit, slopes), centre, fit.uncertainty.errors(there), level)


def infer_parameters(fit: NormalApproximation, level: float) -> Inference:
    """The same for each parameter."""
    errors = fit.uncertainty.errors(slice(None))
    return _student(
        fit.estimate.reported, standard_errors(fit.estimate, fit.layout), fit.uncertainty.centre, errors, level
    )


def _student(estimate: Floats, se: Floats, centre: Floats, errors: StudentErrors, level: float) -> Inference:
    df, scale = errors.df, np.where((se > 0) & (errors.variance > 0), np.sqrt(errors.variance), np.nan)
    statistic, reach = centre / scale, stdtrit(df, (1 + level) / 2) * scale
    p, low, high = 2 * stdtr(df, -np.abs(statistic)), centre - reach, centre + reach
    df = np.where(scale > 0, np.where(df < MAX_DF, df, np.inf), np.nan)
    return Inference(estimate, se, df, statistic, p, np.minimum(low, estimate), np.maximum(high, estimate))


def joint_test(fit: NormalApproximation, contrasts: Floats) -> JointTest:
    """That these (contrasts, parameters) are all 0.

    The denominator's degrees of freedom give F the mean that its independent t's imply (Fai and Cornelius, 1996).
    """
    count, uncertainty = len(contrasts), fit.uncertainty
    if not (delta_errors(fit, contrasts) > 0).all():
        return JointTest(count, np.nan, np.nan, np.nan)
    independent = np.linalg.svd(contrasts @ uncertainty.covariance_factor, full_matrices=False).U.T @ contrasts
    variance, _, df = uncertainty.errors(independent)
    statistic = float(np.mean((independent @ uncertainty.centre) ** 2 / variance))
    if df.min() == df.max():
        den_df = float(df[0])
    elif df.min() <= 2:  # such a t has no variance
        den_df = 2.0
    else:
        den_df = float(2 + count / np.sum(1 / (df - 2)))
    p = float(fdtrc(count, den_df, statistic))
    return JointTest(count, np.inf if df.min() >= MAX_DF else den_df, statistic, p)
