"""Parameters, effects and one-number definitions, with standard errors and t intervals by the delta method."""

from collections.abc import Callable, Sequence

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.graph import Node, derivative
from truetalent.language.program import Program
from truetalent.model.layout import Layout
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.space import ParameterSpace
from truetalent.predict.outcomes import student_quantile
from truetalent.predict.unknowns import CANCELLED, Draws, NormalApproximation, Unknowns

Differentiable = Callable[[Floats], tuple[Floats, Floats]]  # parameters to values, and slopes (values, parameters)


def effect_summary(unknowns: Unknowns, name: str, span: slice, level: float) -> Floats:
    """(mean, sd, low, high) by level."""
    if isinstance(unknowns, Draws):
        draws = np.asarray(unknowns.vectors[:, span], np.float64)
        ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return np.array([draws.mean(axis=0), draws.std(axis=0), *ends])
    if span.start < len(unknowns.layout.names):
        ends = parameter_intervals(unknowns, span, level)
        return np.array(
            [unknowns.estimate.reported[span], standard_errors(unknowns.estimate, unknowns.layout)[span], *ends]
        )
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


def standard_errors(estimate: Estimate, layout: Layout) -> Floats:
    """The parameters' standard errors, NaN where they cannot be trusted."""
    trusted = [name not in estimate.diagnoses for name in layout.names]
    return np.where(trusted, np.hypot.reduce(estimate.covariance_factor, axis=1, initial=0), np.nan)


def expressions(layout: Layout, nodes: Sequence[Node]) -> Differentiable:
    """For nodes of parameters alone."""
    pairs = [(row, parameter) for row, node in enumerate(nodes) for parameter in node.unknowns]
    program = Program([*nodes, *(derivative(nodes[row], parameter) for row, parameter in pairs)])
    places = {parameter: layout.places[parameter.label] for _, parameter in pairs}

    def function(theta: Floats) -> tuple[Floats, Floats]:
        numbers = np.array(program({parameter: theta[place] for parameter, place in places.items()}), np.float64)
        slopes = np.zeros((len(nodes), len(theta)))
        slopes[[row for row, _ in pairs], [places[parameter] for _, parameter in pairs]] = numbers[len(nodes) :]
        return numbers[: len(nodes)], slopes

    return function


def delta_errors(fit: NormalApproximation, slopes: Floats) -> Floats:
    """Of functions with these (functions, parameters) slopes; NaN for one that is undetermined or partly held."""
    estimate, null_space = fit.estimate, fit.null_space[: slopes.shape[1]]
    held = [estimate.diagnoses.get(name) not in (None, "unidentified", "reference") for name in fit.layout.names]
    with np.errstate(all="ignore"):
        errors = np.hypot.reduce(slopes @ estimate.covariance_factor, axis=1, initial=0)
        drift = np.abs(slopes @ null_space) > CANCELLED * np.abs(slopes) @ np.abs(null_space)
    return np.where(slopes[:, held].any(axis=1) | drift.any(axis=1), np.nan, errors)


def definition_estimate(fit: NormalApproximation, node: Node) -> tuple[float, float]:
    """A definition's value and its standard error."""
    function = expressions(fit.layout, [node])
    ((near,), slopes), ((value,), _) = function(fit.estimate.theta), function(fit.estimate.reported)
    return float(near if np.isnan(value) else value), float(delta_errors(fit, slopes)[0])
