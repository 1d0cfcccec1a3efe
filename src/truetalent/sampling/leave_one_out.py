"""Leave-one-out scores by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""

import math

import numpy as np
from scipy.special import boxcox

from truetalent.arrays import Floats
from truetalent.sampling.diagnostics import generalised_pareto

_MIN_TAIL = 5  # draws; with fewer, no shape can be fitted
_LEVEL = 1e-9  # a range of log weights that is only rounding


def pareto_limit(draws: int) -> float:
    """The shape past which so many draws give an unreliable average."""
    return min(1 - 1 / math.log10(max(draws, 2)), 0.7)


def log_mean_exp(logs: Floats) -> Floats:
    """Along the last axis."""
    top = np.nan_to_num(logs.max(axis=-1, keepdims=True))
    return np.asarray(top[..., 0] + np.log(np.exp(logs - top).mean(axis=-1)))


@np.errstate(all="ignore")
def psis(loglik: Floats, shares: Floats, efficiency: float) -> tuple[Floats, Floats]:
    """Each row's log density without it, and its weights' Pareto k, from (rows, draws) of log densities with it.

    `shares` say how much of each row is left out, and `efficiency` what one draw is worth.
    """
    draws = loglik.shape[1]
    count, log_weights = math.ceil(min(draws / 5, 3 * math.sqrt(draws / efficiency))), -shares[:, None] * loglik
    log_weights -= log_weights.max(axis=1, keepdims=True)
    shape = np.full(len(loglik), np.inf)
    if count >= _MIN_TAIL:
        largest = np.argpartition(log_weights, -count - 1)[:, -count - 1 :]
        largest = np.take_along_axis(largest, np.take_along_axis(log_weights, largest, 1).argsort(), 1)
        tail = np.take_along_axis(log_weights, largest, 1)
        cutoff = np.exp(tail[:, :1])
        shape, scale = generalised_pareto(np.exp(tail[:, 1:]) - cutoff)
        # The largest weights give way to the fitted tail's quantiles, but never pass the largest there was.
        quantiles = cutoff + scale[:, None] * boxcox(count / (count - 0.5 - np.arange(count)), shape[:, None])
        smoothed = np.where(np.isfinite(quantiles), np.minimum(np.log(quantiles), 0), tail[:, 1:])
        np.put_along_axis(log_weights, largest[:, 1:], smoothed, 1)
        shape = np.where(tail[:, 0] > -_LEVEL, 0.0, np.nan_to_num(shape, nan=np.inf, posinf=np.inf))
    return log_mean_exp(log_weights + loglik) - log_mean_exp(log_weights), shape
