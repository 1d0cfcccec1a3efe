"""Which likelihood each quantity is profiled in, and how far out, so that its interval allows for the spreads."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from truetalent.fitting.likelihood_region import LikelihoodRegion
from truetalent.fitting.profile import FitProfiles
from truetalent.fitting.uncertainty import SpreadPosterior
from truetalent.language.graph import Node, derivative
from truetalent.language.program import evaluate
from truetalent.optimize.profile import critical_root

_RESTRICTED_TOLERANCE = 1e-3  # each of its steps is dear, and this is within what an end is solved to

Region = Callable[[SpreadPosterior], LikelihoodRegion]


def profile_intervals(posterior: SpreadPosterior, nodes: Sequence[Node], level: float) -> list[tuple[float, float]]:
    """For parameters, or expressions of parameters.

    What involves a spread is profiled in the restricted likelihood. Anything else is profiled with the spreads held at
    their posterior mode, out to the root that is its t interval if the likelihood is quadratic (Bates and Watts).
    """
    roots: dict[Region, dict[Node, float]] = defaultdict(dict)
    for node in nodes:
        region, root = _choose(posterior, node, level)
        roots[region][node] = root
    ends: dict[Node, tuple[float, float]] = {}
    for region, own in roots.items():
        ends |= FitProfiles(region(posterior)).intervals(own)
    return [(float(ends[node][0]), float(ends[node][1])) for node in nodes]


def _choose(posterior: SpreadPosterior, node: Node, level: float) -> tuple[Region, float]:
    layout = posterior.context.problem.layout
    places = [layout.places[parameter.label] for parameter in node.unknowns]
    context = posterior.context
    slides = [slide for slide in context.search.structure.slides if slide.weights[places].any()]
    if any(context.jumps_at(slide, posterior.estimate.theta) for slide in slides):
        level = _level_for_step(level)
    if posterior.spreads[places].all() and len(posterior.places):
        return _restricted, critical_root(level)
    uncertainty = posterior.uncertainty
    if not (uncertainty.nodes or np.isfinite(uncertainty.residual_df)):
        return _plain, critical_root(level)
    slopes, values = np.zeros(len(layout.names)), dict(zip(node.unknowns, uncertainty.centre[places], strict=True))
    slopes[places] = [evaluate(derivative(node, by), values) for by in node.unknowns] if len(places) > 1 else 1
    (variance,), (given,), (df,) = uncertainty.errors(slopes[None])
    t = float(stdtrit(df, (1 + level) / 2))
    if posterior.spreads[places].any():  # as they follow, the spreads bend the profile as they do for least squares
        return _restricted, np.sqrt(df * np.log1p(t * t / df))
    return _given_spreads, t * np.sqrt(variance / given) if given > 0 else t


def _level_for_step(level: float) -> float:
    """A change point's likelihood ratio is not chi-squared: P(drop < d) is (1 - exp(-d))^2 (Siegmund 1988)."""
    return math.erf(math.sqrt(-math.log1p(-math.sqrt(level))))


def _plain(posterior: SpreadPosterior) -> LikelihoodRegion:
    return LikelihoodRegion(posterior.context, posterior.estimate)


def _restricted(posterior: SpreadPosterior) -> LikelihoodRegion:
    if not len(posterior.places):
        return _plain(posterior)
    estimate, objective = posterior.restricted_estimate, posterior.restricted
    return LikelihoodRegion(posterior.context, estimate, objective, tolerance=_RESTRICTED_TOLERANCE)


def _given_spreads(posterior: SpreadPosterior) -> LikelihoodRegion:
    context, uncertainty = posterior.context, posterior.uncertainty
    held, centre = uncertainty.spreads, uncertainty.centre
    floor, ceiling = np.where(held, centre, [context.space.floor, context.space.ceiling])
    there = replace(
        posterior.estimate,
        theta=centre,
        log_density=float(context.objective.value(centre[None])[0]),
        covariance_factor=uncertainty.covariance_factor[:, : uncertainty.locations],
        rivals=np.where(held, centre, posterior.estimate.rivals),
    )
    return LikelihoodRegion(context, there, space=replace(context.space, floor=floor, ceiling=ceiling))
