"""Diffuse priors on the data's scale, for the parameters that the model gives none."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.fitting.solve import Solution
from truetalent.language.distributions.roles import PRECISIONS, SCALES, Role
from truetalent.language.graph import PARAMETER
from truetalent.language.model import Effect, Likelihood
from truetalent.optimize.space import ParameterSpace

_WIDER = 10  # than the parameter's likely size, its estimate and its error
_LOG_SD = 2.5  # a log-normal prior then spans a factor of about 130 each way
_FAR = (20, 25)  # steps on a parameter's log scale, between which a likelihood with a limit no longer changes
_LEVEL = 0.01  # a change in the log-likelihood that is none
_INSIDE_LIMIT, _INSIDE_BOUND = 0.05, 1e-3  # shares of a parameter's width by which a start is kept from each
_RUN_OFF, _BROUGHT_BACK = 30, 3  # widths from the low end: as good as infinite, and where such a parameter starts
# The roles in which the likelihood has a limit as the argument grows.
_SHAPES = PRECISIONS | {Role.MIXING_PRECISION, Role.HALF_LIFE, Role.PSEUDO_COUNT}


@dataclass(frozen=True, eq=False)
class DefaultPriors:
    """Each parameter, or the log of its distance from `anchor`, is normal within its range. An infinite sd is flat."""

    anchor: Floats
    logged: Bools
    centre: Floats
    sd: Floats
    described: dict[str, str]

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density, up to a constant, with its first and second derivatives by each parameter."""
        gap = np.where(self.logged, theta - self.anchor, 1)
        log_gap = np.log(np.abs(gap))
        z = (np.where(self.logged, log_gap, theta) - self.centre) / self.sd
        first = -(z / self.sd + self.logged) / gap
        return -np.sum(z * z / 2 + log_gap, axis=-1), first, -1 / (self.sd * gap) ** 2 - self.logged * first / gap


def _rounded(x: float) -> float:
    return float(f"{x:.1g}")


def default_priors(solution: Solution, space: ParameterSpace) -> DefaultPriors:
    """Uniform on a finite range, log-normal where the likelihood levels off, and otherwise normal or half-normal.

    `space` has every limit and bound as the end of a range.
    """
    estimate, problem = solution.estimate, solution.problem
    names, knots = problem.layout.names, solution.context.search.structure.knots
    anchor = np.where(np.isfinite(space.low), space.low, np.where(np.isfinite(space.high), space.high, 0.0))
    logged, centre, sd = np.zeros(len(names), bool), anchor.copy(), np.full(len(names), np.inf)
    errors = np.hypot.reduce(estimate.covariance_factor, axis=1, initial=0)
    written = {prior.parameter.label for prior in problem.model.priors}
    described = {}
    for i, name in enumerate(names):
        if name in written or space.floor[i] == space.ceiling[i]:
            continue
        low, high, gap = space.low[i], space.high[i], abs(estimate.theta[i] - anchor[i])
        trusted = estimate.diagnoses.get(name) in (None, "kink", "bound")
        sign = "-" if np.isfinite(high) or (space.fixed_sign[i] and estimate.theta[i] < 0) else "+"
        lead = f"{anchor[i]:g} {sign} " if anchor[i] else sign.strip("+")
        if np.isfinite(high - low):
            described[name] = f"Uniform({low:g}, {high:g})"
        elif space.fixed_sign[i] or (space.transformed[i] and i not in knots and _levels_off(solution, space, i)):
            precise = space.fixed_sign[i] or (trusted and errors[i] < gap)
            logged[i], centre[i] = True, round(float(np.log(gap if precise else space.scale[i])), 1)
            sd[i] = max(_LOG_SD, _rounded(_WIDER * errors[i] / gap)) if space.fixed_sign[i] else _LOG_SD
            described[name] = f"{lead}LogNormal({centre[i]:g}, {sd[i]:g})"
        else:
            sd[i] = _rounded(_WIDER * (max(space.scale[i], gap, errors[i]) if trusted else space.scale[i]))
            described[name] = f"{lead}HalfNormal({sd[i]:g})" if space.transformed[i] else f"Normal(0, {sd[i]:g})"
    return DefaultPriors(anchor, logged, centre, sd, described)


def standing_as(roles: Collection[Role], lines: Iterable[Likelihood | Effect]) -> list[str]:
    """The parameters that are themselves an argument with one of these roles."""
    arguments = [argument for line in lines for argument in line.distribution.arguments()]
    return [node.label for _, node, _, role in arguments if node.op is PARAMETER and role in roles]


def _levels_off(solution: Solution, space: ParameterSpace, place: int) -> bool:
    """Whether the likelihood has a limit as this parameter grows, as it does for a ballast.

    A prior that is wide on the parameter's own scale would then put nearly all its weight on that limit.
    """
    model, name = solution.problem.model, solution.problem.layout.names[place]
    for roles in (_SHAPES, SCALES):
        if name in standing_as(roles, [*model.likelihoods, *model.effects]):
            return roles is _SHAPES
    steps = np.zeros((2, len(space.low)))
    steps[:, place] = _FAR
    near, far = solution.objective.value(space.move(starting_point(solution, space), steps))
    return bool(abs(far - near) < _LEVEL)


def starting_point(solution: Solution, space: ParameterSpace, theta: Floats | None = None) -> Floats:
    """An optimum, with any parameter that rests at the end of its range brought well inside."""
    theta = solution.estimate.theta if theta is None else theta
    width = np.where(np.isfinite(space.high - space.low), space.high - space.low, space.scale)
    diagnoses = np.array([solution.estimate.diagnoses.get(name, "") for name in solution.problem.layout.names])
    at_bound = (theta <= space.low) | (theta >= space.high)
    margin = np.where(diagnoses == "limit", _INSIDE_LIMIT, np.where(at_bound, _INSIDE_BOUND, 0)) * width
    inside = np.clip(theta, space.low + margin, space.high - margin)
    at_infinity = (diagnoses == "limit") & np.isfinite(space.low) & (theta > space.low + _RUN_OFF * width)
    return np.asarray(np.where(at_infinity, space.low + _BROUGHT_BACK * width, inside))
