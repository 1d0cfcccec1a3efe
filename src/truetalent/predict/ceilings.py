"""What a level's own counts say of how high its rate can be, however large the spread between levels.

With few levels, t on the log scale has a tail that those counts rule out. So the events expected in a level's fitted
rows are held under the quantiles of Jeffreys's gamma posterior for those rows alone.
"""

from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.solve import Solution
from truetalent.fitting.uncertainty import Ceilings, Uncertainty
from truetalent.language.distributions.counts import Poisson
from truetalent.language.graph import REAL
from truetalent.language.program import Program
from truetalent.predict.blocks import PredictionPass
from truetalent.predict.history import History
from truetalent.predict.linear_predictors import NormalPredictors
from truetalent.predict.model_predictive import ModelPredictive
from truetalent.predict.queries import OutcomeLine, Query
from truetalent.predict.unknowns import NormalApproximation

_FEW_LEVELS = 30  # of an effect; with more, t is close to normal
_MAX_UNKNOWNS, _MAX_SLOPES = 500, 4_000_000  # the second is rows times unknowns; both are held densely


def with_ceilings(solution: Solution) -> Uncertainty:
    """Unchanged unless the outcome is Poisson with a log link, and an effect with few levels has an uncertain sd."""
    problem, uncertainty = solution.problem, solution.uncertainty
    model, layout = problem.model, problem.layout
    if not uncertainty.nodes or [type(line.distribution) for line in model.likelihoods] != [Poisson]:
        return uncertainty
    spans = [layout.span(name) for line in model.effects for name in line.names if name not in model.basis_effects]
    places = sorted(i for span in spans if span.stop - span.start <= _FEW_LEVELS for i in range(span.start, span.stop))
    fit = NormalApproximation.of(solution)
    size, first = len(fit.vector), len(layout.names)
    if not places or size > min(_MAX_UNKNOWNS, _MAX_SLOPES / problem.data.n) or History.of(model, problem.data):
        return uncertainty
    query = Query(tuple(OutcomeLine(line.outcomes, line.distribution) for line in model.likelihoods), ())
    work = PredictionPass(model, layout, fit, None, problem.data, observed=True)
    columns = work.run(query, REAL, 2 + size, _counts_and_slopes).columns
    weights = np.ones(problem.data.n) if problem.weights is None else problem.weights
    usable = np.isfinite(columns).all(axis=0)
    counts, logs, slopes = (weights * columns[0])[usable], (np.log(weights) + columns[1])[usable], columns[2:, usable]
    if not (places := [place for place in places if slopes[place].any()]):
        return uncertainty

    members = slopes[places] != 0
    own_logs = np.where(members, logs, -np.inf)
    totals = np.logaddexp.reduce(own_logs, axis=1)
    gradients = np.exp(own_logs - totals[:, None]) @ slopes.T
    covariance = fit.covariance_factor @ fit.covariance_factor.T
    assert fit.effects
    pairs = np.indices((size - first,) * 2).reshape(2, -1)
    covariance[first:, first:] += fit.effects.covariance(pairs[0], pairs[1]).reshape(size - first, -1)
    covariances = gradients @ covariance
    variances = (covariances * gradients).sum(axis=1)
    return replace(uncertainty, ceilings=Ceilings(np.array(places), members @ counts, totals, variances, covariances))


def _counts_and_slopes(predictive: ModelPredictive) -> Floats:
    """Each row's count, the log of its mean, and that log's slope by each unknown. NaN unless the link is the log."""
    delta, predictors = predictive.delta, predictive.predictors
    assert delta and isinstance(predictors, NormalPredictors)
    columns = np.full((2 + len(delta.fit.vector), predictive.size), np.nan)
    if delta.size == 1:
        (((y,), distribution),) = predictive.lines
        inputs = np.array([[0.0], [1.0]])
        counts, means = Program([y, *distribution.mean()])(predictors.at((inputs - predictors.centre)[None]))
        at_zero, at_one = np.log(np.broadcast_to(means, (2, predictive.size)))
        columns[0] = counts
        columns[1] = np.where(np.isclose(at_one - at_zero, 1), at_zero + predictors.centre[0], np.nan)
        columns[2:] = delta.along(np.eye(len(columns) - 2), delta.slopes[0])
    return columns
