"""Errors under separation, where some rows are fitted perfectly as parameters run off: a class with no events.

The curvature where the search stopped says nothing. Along the separated directions alone, the errors are instead those
at the mode of the likelihood times a power of the information's determinant (Firth, 1993, whose power is a half). For
a class with no events the power is the count expected there, and a rate under `exp` gets the errors of a bare one.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.fitting.context import FitContext
from truetalent.fitting.uncertainty import Z_95, Uncertainty
from truetalent.model.objective import Objective, TermSum
from truetalent.optimize.estimate import Estimate

LOG_SD = 1.3  # of a rate after no events, which gives it about the mean of Jeffreys's posterior
MEDIAN_EVENTS = 0.5 * Z_95**2 * math.exp(-Z_95 * LOG_SD)  # so that its upper end is the profile likelihood's
_SEPARATED = 2.0  # an error at the estimates over that at the penalised mode; with any events it is about 1
_STEP, _SETTLED = 0.03, 0.01  # in standard errors: over which the gradient is differenced; a step that ends the search
_MAX_STEPS, _MAX_HALVINGS, _STARTS = 60, 30, 6
_MAX_DROP = 1.0  # of the log-likelihood for each separated direction, past which the way to infinity was not straight


class _Point(NamedTuple):
    theta: Floats
    penalised: float
    gradient: Floats  # of the log-likelihood alone
    axes: Floats  # (parameters, directions): uncorrelated errors of those that may move


def with_separation(uncertainty: Uncertainty, context: FitContext, estimate: Estimate) -> Uncertainty:
    """Unchanged unless all that is unbounded is linear through its links."""
    space, objective = context.space, context.objective
    diagnoses = np.array([estimate.diagnoses.get(name, "") for name in context.problem.layout.names], str)
    unbounded = diagnoses == "unbounded"
    free = np.isin(diagnoses, ["", "unbounded"]) & space.linear & ~space.transformed & ~uncertainty.spreads
    if not unbounded.any() or (unbounded & ~free).any():
        return uncertainty
    vague = unbounded | (free & (np.hypot.reduce(estimate.covariance_factor, axis=1, initial=0) > space.scale))
    mode, places = _penalised_mode(objective, estimate.theta, np.flatnonzero(vague)), np.flatnonzero(free)
    axes = _point(objective, mode, places).axes
    if not axes.size:
        return uncertainty
    # The separated directions are those in which the estimates' errors dwarf the mode's.
    whiten = np.zeros(axes.T.shape)
    whiten[:, places] = np.linalg.inv(axes[places])
    flat = whiten @ estimate.null_space[:, ~estimate.null_space[~unbounded].any(axis=0)]
    flat *= 1e3 * _SEPARATED / np.linalg.norm(flat, axis=0)
    directions, ratios, _ = np.linalg.svd(np.hstack([whiten @ estimate.covariance_factor, flat]), full_matrices=False)
    directions = directions[:, ratios > _SEPARATED]
    separated, share = axes @ directions, directions.T @ whiten
    shift = separated @ (share @ (mode - uncertainty.centre))
    # At the estimates of the spreads, as the mode is: a wider group effect reaches the rows from further off.
    before, after = objective.value(np.array([estimate.theta, estimate.theta + shift]))
    if not before - after < _MAX_DROP * len(share):
        return uncertainty

    def replaced(factor: Floats) -> Floats:
        return np.hstack([LOG_SD * math.sqrt(MEDIAN_EVENTS) * separated, factor - separated @ (share @ factor)])

    return replace(
        uncertainty.shifted(shift, context),
        covariance_factor=replaced(uncertainty.covariance_factor),
        locations=uncertainty.locations + len(share),
        nodes=[replace(node, covariance_factor=replaced(node.covariance_factor)) for node in uncertainty.nodes],
    )


def _point(objective: Objective, theta: Floats, places: Ints) -> _Point:
    (value,), (gradient,), (curvature,), _ = objective.derivatives(theta[None], exact=True)
    try:
        root = np.linalg.cholesky(curvature[np.ix_(places, places)])
    except np.linalg.LinAlgError:
        return _Point(theta, -np.inf, gradient, np.zeros((len(theta), 0)))
    axes = np.zeros((len(theta), len(places)))
    axes[places] = np.linalg.inv(root).T
    penalised = value + 2 * MEDIAN_EVENTS * np.log(np.diagonal(root)).sum()
    return _Point(theta, float(np.nan_to_num(penalised, nan=-np.inf, neginf=-np.inf)), gradient, axes)


def _penalised_mode(objective: Objective, theta: Floats, places: Ints) -> Floats:
    """By Newton's steps on the adjusted score, from the best of some points on the way back from the estimates."""
    starts = np.tile(theta, (_STARTS, 1))
    starts[:, places] *= np.append(0, 0.5 ** np.arange(1, _STARTS))[:, None]
    here = max((_point(objective, start, places) for start in starts), key=lambda point: point.penalised)
    for _ in range(_MAX_STEPS if here.axes.size else 0):
        # The slope of log det I is the sum of the gradient's second differences along the errors.
        beside = here.theta + _STEP * np.vstack([here.axes.T, -here.axes.T])
        gradients = (
            objective.gradient(beside)[1] if isinstance(objective, TermSum) else objective.derivatives(beside)[1]
        )
        pull = (here.gradient + MEDIAN_EVENTS * (here.gradient - gradients).sum(axis=0) / _STEP**2) @ here.axes
        if not np.abs(pull).max() > _SETTLED:
            break
        tries = (_point(objective, here.theta + here.axes @ pull / 2**i, places) for i in range(_MAX_HALVINGS))
        if not (better := next((point for point in tries if point.penalised > here.penalised), None)):
            break
        here = better
    return here.theta
