"""Fit by restricted maximum likelihood (REML), with Satterthwaite's degrees of freedom for the locations."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.solve import Solution, solve, solve_from, solve_linear
from truetalent.fitting.spreads import RestrictedAdjustment
from truetalent.fitting.uncertainty import TANGENT_ROOT, SpreadNode, Uncertainty
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.model.objective import ObjectiveSum
from truetalent.model.problem import Problem
from truetalent.optimize.estimate import Estimate


def solve_restricted(problem: Problem, start: Mapping[str, float] | None = None, integrate: str = "auto") -> Solution:
    """It is the usual fit where that has no optimum, or no spread to restrict.

    Without effects, `loglik` stays the usual maximum, as it does for least squares everywhere.
    """
    if linear := solve_linear(problem, start or {}, integrate, reml=True):
        return linear
    usual = solve(problem, start, integrate, linear=False)
    posterior, estimate = usual.spread_posterior, usual.estimate
    if not estimate.converged or not posterior.free.any():
        return usual
    if errors := posterior.closed_form:
        reported = np.where(posterior.spreads, errors.centre, estimate.reported)
        estimate = replace(estimate, theta=errors.centre, reported=reported, covariance_factor=errors.covariance_factor)
    elif problem.model.effects or (posterior.free & posterior.spreads).any():
        with np.errstate(all="ignore"):
            estimate, errors = _restricted(usual)
    else:
        return usual
    estimate = estimate if problem.model.effects else replace(estimate, loglik=usual.estimate.loglik)
    return Solution(problem, estimate, integrate, usual.integration, errors, context=usual.context, usual=usual)


def _restricted(usual: Solution) -> tuple[Estimate, Uncertainty]:
    """From the usual optimum; and, since REML may lift a spread off its limit, from where it starts too."""
    context, posterior, theta = usual.context, usual.spread_posterior, usual.estimate.theta
    spreads, places = posterior.spreads, np.flatnonzero(posterior.free & posterior.spreads)
    adjustment = RestrictedAdjustment(context, usual.estimate, spreads, places, crossed=True)
    stuck = posterior.free & spreads & np.isin(usual.problem.layout.names, list(usual.estimate.diagnoses))
    starts = np.array([theta, np.where(stuck, context.search.starts.default()[0], theta)][: 1 + stuck.any()])
    estimate = solve_from(context.maximising(ObjectiveSum(context.objective, adjustment)), starts)
    axes = _compact(estimate.covariance_factor * spreads[:, None])
    ends = estimate.theta + TANGENT_ROOT * axes.T
    own, *factors = adjustment.moved_to(estimate.theta, axes).covariance_factors(np.vstack([estimate.theta, ends]))
    loglik = estimate.loglik + _log_volume(adjustment.basis) + own.shape[1] * LOG_ROOT_TAU
    estimate = replace(estimate, loglik=loglik, covariance_factor=np.hstack([own, axes]))
    nodes = [SpreadNode(end, factor, None) for end, factor in zip(ends, factors, strict=True)]
    errors = Uncertainty.at_estimate(estimate, spreads, context.space)
    return estimate, replace(errors, locations=own.shape[1], nodes=nodes, root=TANGENT_ROOT)


def _compact(factor: Floats) -> Floats:
    """The same covariance, with no more directions than it has rows that are not 0."""
    used = factor.any(axis=1)
    root = np.linalg.qr(factor[used].T).R.T
    compact = np.zeros((len(factor), root.shape[1]))
    compact[used] = root
    return compact


def _log_volume(basis: Floats) -> float:
    """What log det I / 2 gains by being taken along this basis."""
    rows = basis[basis.any(axis=1)]
    square = rows if len(rows) == rows.shape[1] else np.linalg.qr(rows).R
    return float(np.linalg.slogdet(square)[1])
