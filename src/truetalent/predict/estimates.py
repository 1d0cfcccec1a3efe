"""Parameters, effects and one-number definitions, with standard errors and t intervals by the delta method."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.graph import Node, derivative
from truetalent.language.program import Program
from truetalent.optimize.space import ParameterSpace
from truetalent.predict.outcomes import student_quantile
from truetalent.predict.unknowns import CANCELLED, Draws, NormalApproximation, Unknowns


def effect_summary(unknowns: Unknowns, name: str, span: slice, level: float) -> Floats:
    """(mean, sd, low, high) by level."""
    if isinstance(unknowns, Draws):
        draws = np.asarray(unknowns.vectors[:, span], np.float64)
        ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return np.array([draws.mean(axis=0), draws.std(axis=0), *ends])
    if span.start < len(unknowns.layout.names):
        ends = parameter_intervals(unknowns, span, level)
        return np.array([unknowns.estimate.reported[span], standard_errors(unknowns)[span], *ends])
    return np.array([unknowns.vector[span], *unknowns.effect_errors(name, level)])


def parameter_intervals(fit: NormalApproximation, span: slice, level: float) -> Floats:
    """(low, high) by parameter: Student's t, in the log or logit of one that has limits. NaN where it has no error."""
    uncertainty = fit.uncertainty
    variance, _, df = uncertainty.errors(span)
    reach = np.array([[-1], [1]]) * student_quantile(df, (1 + level) / 2) * np.sqrt(variance)
    low, high, centre, never = uncertainty.low[span], uncertainty.high[span], uncertainty.centre[span], 0 * df > 0
    space = ParameterSpace(low, high, low, high, np.ones(len(df)), never, never)
    with np.errstate(all="ignore"):
        ends = np.sort(space.move(centre + 0 * reach, reach / space.units(centre)[0]), axis=0)
    estimate = fit.estimate.reported[span]
    ends = np.array([np.minimum(ends[0], estimate), np.maximum(ends[1], estimate)])
    return np.where([name in fit.estimate.diagnoses for name in fit.layout.names[span]], np.nan, ends)


def standard_errors(fit: NormalApproximation) -> Floats:
    """The parameters' standard errors, NaN where they cannot be trusted."""
    trusted = [name not in fit.estimate.diagnoses for name in fit.layout.names]
    return np.where(trusted, np.hypot.reduce(fit.estimate.covariance_factor, axis=1, initial=0), np.nan)


def definition_estimate(fit: NormalApproximation, node: Node) -> tuple[float, float]:
    """A definition's value and its standard error, which it has if the data determine it and nothing in it is held."""
    estimate, parameters = fit.estimate, list(node.unknowns)
    places = [fit.layout.places[parameter.label] for parameter in parameters]
    program = Program([node, *(derivative(node, parameter) for parameter in parameters)])
    near, *slopes = program(dict(zip(parameters, estimate.theta[places], strict=True)))
    value = program(dict(zip(parameters, estimate.reported[places], strict=True)))[0]
    with np.errstate(all="ignore"):
        error = np.hypot.reduce(np.array(slopes) @ estimate.covariance_factor[places], initial=0)
        null_space = fit.null_space[places]
        drift = np.abs(np.array(slopes) @ null_space) > CANCELLED * np.abs(slopes) @ np.abs(null_space)
    diagnoses = {estimate.diagnoses.get(p.label) for p, slope in zip(parameters, slopes, strict=True) if slope}
    trusted = diagnoses <= {None, "unidentified", "reference"} and not drift.any()
    return float(near if np.isnan(value) else value), float(error) if trusted else np.nan
