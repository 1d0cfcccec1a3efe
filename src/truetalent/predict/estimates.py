"""Effects and one-number definitions, with standard errors by the delta method."""

import numpy as np
from scipy.special import ndtri

from truetalent.arrays import Floats
from truetalent.language.graph import Node, derivative
from truetalent.language.program import Program
from truetalent.numerics.quadrature import product_rule
from truetalent.predict.unknowns import CANCELLED, EFFECT_POINTS, Draws, NormalApproximation, Unknowns


def effect_summary(unknowns: Unknowns, name: str, span: slice, level: float) -> Floats:
    """(mean, sd, low, high) by level."""
    if isinstance(unknowns, Draws):
        draws = np.asarray(unknowns.vectors[:, span], np.float64)
        ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return np.array([draws.mean(axis=0), draws.std(axis=0), *ends])
    z = ndtri((1 + level) / 2)
    if span.start < len(unknowns.layout.names):
        mean, sd = unknowns.estimate.reported[span], standard_errors(unknowns)[span]
        return np.array([mean, sd, mean - z * sd, mean + z * sd])
    points, weights = product_rule([EFFECT_POINTS])
    values = unknowns.percentiles(name, np.array([-z, z, *points[0]]), whole=True)
    sd = np.sqrt(weights @ np.square(values[2:] - weights @ values[2:]))
    return np.array([unknowns.vector[span], sd, values[0], values[1]])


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
