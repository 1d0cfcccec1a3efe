"""What the curvature at one optimum leaves out of a fit's errors: the inside of a bound, rivals, and steps' places."""

from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.context import FitContext
from truetalent.fitting.relabelling import KnotOrder
from truetalent.fitting.uncertainty import Z_95, Uncertainty
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.knots import slid
from truetalent.optimize.structure import Slide

_DROP = Z_95**2 / 2  # of the log density, within which a 95% profile interval takes a point in
_INSIDE = 1 / 3  # of the way from a bound to its interval's end: about the median of a normal that is cut off there
_TRIED = np.geomspace(1e-3, 4, 25)  # times the distance that the slope and curvature at a bound suggest
_QUANTILES = (np.arange(24) + 0.5) / 24  # of a step's posterior, at which it is placed


def with_bounds(uncertainty: Uncertainty, context: FitContext, estimate: Estimate) -> Uncertainty:
    """A location on a bound gets a normal error that reaches the end of its 95% profile interval.

    The other locations follow it, along their regression on it.
    """
    space, objective, theta = context.space, context.objective, uncertainty.centre
    resting = np.array([estimate.diagnoses.get(name) == "bound" for name in context.problem.layout.names], bool)
    places = np.flatnonzero(resting & ~uncertainty.spreads & (space.floor < space.ceiling))
    if not len(places):
        return uncertainty
    (top,), (gradient,), (curvature,), _ = objective.derivatives(theta[None], exact=True)
    factor, moves = uncertainty.covariance_factor[:, : uncertainty.locations], []
    for place in places.tolist():
        inward = 1 if theta[place] - space.floor[place] < space.ceiling[place] - theta[place] else -1
        direction = inward * (np.eye(1, len(theta), place)[0] - factor @ (curvature[place] @ factor))
        slope, bend = abs(gradient @ direction), max(direction @ curvature @ direction, 0)
        reach = min(2 * _DROP / (slope + np.sqrt(slope**2 + 2 * bend * _DROP)), np.ptp(space.box, axis=0)[place])
        points = theta + reach * _TRIED[:, None] * direction
        inside = _TRIED[((points >= space.box[0]) & (points <= space.box[1]))[:, resting | ~uncertainty.spreads].all(1)]
        if np.isfinite(reach) and len(inside):
            drops = np.maximum.accumulate(np.clip(top - objective.value(points[: len(inside)]), 0, 1e6))
            moves.append(reach * np.interp(Z_95, np.sqrt(2 * drops), inside) * direction)
    if not moves:
        return uncertainty
    errors = (1 - _INSIDE) * np.transpose(moves) / Z_95
    return replace(
        uncertainty.shifted(_INSIDE * np.sum(moves, axis=0), context),
        covariance_factor=np.hstack([uncertainty.covariance_factor, errors]),
    )


def with_rivals(uncertainty: Uncertainty, context: FitContext, estimate: Estimate) -> Uncertainty:
    """With the optima that a 95% profile interval would take in, each weighted by its likelihood."""
    drops = estimate.log_density - context.objective.value(estimate.rivals) if len(estimate.rivals) else np.zeros(0)
    near = drops < _DROP
    if not near.any():
        return uncertainty
    rivals, odds, marginal = estimate.rivals[near], np.exp(-drops[near]), context.marginal
    if marginal:
        rivals = np.hstack([rivals, [marginal.conditional_effects(theta).mean for theta in rivals]])
    return replace(uncertainty, rivals=rivals, rival_weights=odds / (1 + odds.sum()))


def with_steps(uncertainty: Uncertainty, context: FitContext, estimate: Estimate) -> Uncertainty:
    """No slope says where a step may lie, so the best optimum's weight is shared among copies with its steps moved."""
    theta = np.clip(estimate.theta, *context.space.box)
    steps = [slide for slide in context.search.structure.slides if context.jumps_at(slide, theta)]
    if not steps:
        return uncertainty
    rng, points = np.random.default_rng(0), np.tile(theta, (len(_QUANTILES), 1))
    for slide in steps:
        moves = rng.permutation(_step_quantiles(context, slide, theta)) - slide.weights @ theta
        points += moves[:, None] * slide.direction
    if context.marginal:
        points = np.hstack([points, np.tile(context.marginal.conditional_effects(theta).mean, (len(points), 1))])
    share = (1 - uncertainty.rival_weights.sum()) / (len(points) + 1)
    return replace(
        uncertainty,
        rivals=np.vstack([*uncertainty.rivals, points]),
        rival_weights=np.append(uncertainty.rival_weights, np.full(len(points), share)),
    )


def _step_quantiles(context: FitContext, slide: Slide, theta: Floats) -> Floats:
    """Under a flat prior. On a dear fit the other parameters are held, since they hardly follow."""
    objective, space, dear = context.objective, context.space, context.is_dear or bool(context.marginal)
    points = np.vstack([theta, slid(slide, space, theta, coarse=dear, corners=True)])
    points = points[np.argsort(points @ slide.weights)]
    heights = objective.value(points) if dear else KnotOrder(context, objective, space, theta).given_knots(points).value
    positions, densities = points @ slide.weights, np.exp(heights - heights.max())
    masses = np.append(0, np.cumsum(np.diff(positions) * np.sqrt(densities[:-1] * densities[1:])))
    return np.asarray(np.interp(_QUANTILES * masses[-1], masses, positions))
