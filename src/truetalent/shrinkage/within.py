"""The coefficients of conditions, from differences within entities alone.

The model is link(rate) = level[entity] + design @ coefficients, with a free level for each entity, so it assumes
nothing of how quality goes with case mix. The levels are profiled out, with Cox and Reid's adjustment: that is the
saddlepoint form of the conditional likelihood. Short records of successes get that likelihood exactly.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.graph import COLUMN, ONE, PARAMETER, derivative, leaf, total
from truetalent.language.program import Program
from truetalent.model.decomposition import linear_combinations
from truetalent.model.design import Design
from truetalent.model.objective import BLOCK, Derivatives, Objective, change_basis
from truetalent.model.term import duplicate_rows
from truetalent.numerics.roots import safeguarded_newton
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace
from truetalent.shrinkage.conditional import SHORT, given_totals
from truetalent.shrinkage.conditions import Condition, design_of, spans_of, sums_by

_Y, _N, _LINK = leaf(COLUMN, "y"), leaf(COLUMN, "n"), leaf(PARAMETER, "link")
_VAGUE = 2.5  # the prior sd of a level's link, or of one sd of a number; it keeps a level with no events finite
_SLIGHT = 0.05  # on the same scale: one more level, this far out, keeps a fitted spread above 0
_COLLINEAR = 1e-12  # the variance below which a direction among standardised numbers repeats the others
_LEAST_DISPERSION = 1e-9  # of the values' own variance, where conditions explain all of it
_LEVEL_TOLERANCE = 1e-5  # in a level's link; the step that follows leaves about its square
_MIN_REPEATS = 0.3  # the share of rows that must be repeats, for merging to pay for its sort
_GAIN = 1e-4  # of log-likelihood, at which the coefficients are within a fiftieth of a standard error
_ROUNDS, _SETTLED = 6, 0.1  # of refitting at new spreads, until no prior's precision changes by this share
_SPREAD_STEPS = 12  # of MacKay's, in each round


class Cases(NamedTuple):
    """Rows that have trials. A count's y is its total, and a value's its mean."""

    y: Floats
    n: Floats
    entity: Ints
    entities: int
    values: list[Floats]  # of each condition


class WithinFit(NamedTuple):
    coefficients: Floats
    covariance_factor: Floats
    dispersion: float  # of luck about the model
    df: float  # that the coefficients took up
    evidence: Floats  # for each condition, the largest share of a vague prior's variance that the rows remove
    level_sds: Floats  # for each, the fitted sd of a large factor's levels, or 0


@cache
def _row_program(family: ConjugateFamily, orders: tuple[int, ...]) -> Program:
    """These derivatives of a row's log density by its link, without the part that is constant."""
    logpdf = family.likelihood(_N, family.inverse_link_node(_LINK)).logpdf(_Y)
    parts = linear_combinations([logpdf])[logpdf]
    each = [total(coefficient * part for part, coefficient in parts.items() if part is not ONE)]
    for _ in range(max(orders)):
        each.append(derivative(each[-1], _LINK))
    return Program([each[order] for order in orders])


def row_derivatives(family: ConjugateFamily, y: Floats, n: Floats, link: Floats, *orders: int) -> Floats:
    """(orders, rows), in blocks that stay in the processor's cache."""
    program, found = _row_program(family, orders), np.empty((len(orders), len(y)))
    for part in (slice(start, start + BLOCK) for start in range(0, len(y), BLOCK)):
        for row, values in zip(found, program({_Y: y[part], _N: n[part], _LINK: link[part]}), strict=True):
            row[part] = values
    return found


def levels_given(
    family: ConjugateFamily, cases: Cases, scores: Floats, start: Floats, precision: float = 0.0
) -> Floats:
    """Each entity's likeliest link beside its rows' scores, under a normal prior of this precision about `start`."""

    def slopes(levels: Floats, live: Ints | slice) -> tuple[Floats, Floats]:
        rows = slice(None) if isinstance(live, slice) else np.isin(cases.entity, live, kind="table")
        entity = cases.entity[rows]
        each = row_derivatives(family, cases.y[rows], cases.n[rows], levels[entity] + scores[rows], 1, 2)
        first, second = (np.bincount(entity, own, cases.entities)[live] for own in each)
        return precision * (levels - start)[live] - first, np.asarray(precision - second)

    if not family.counts:  # one step is exact
        value, slope = slopes(start, slice(None))
        return start - value / slope
    reach = np.abs(scores).max(initial=0) + 50  # past which a rate is as good as 0 or 1
    bracket = start - reach, start + reach
    return safeguarded_newton(slopes, start, step_tolerance=_LEVEL_TOLERANCE, max_step=3, bracket=bracket)


class _ProfileLikelihood(Objective):
    """Of coordinates t, where the coefficients are axes @ t, with independent normal priors on them."""

    def __init__(self, family: ConjugateFamily, cases: Cases, design: Design, axes: Floats) -> None:
        self.family, self.cases, self.design, self.axes, self.rows = family, cases, design, axes, design.n
        self.precisions, self.dispersion = np.ones(axes.shape[1]), 1.0
        self.scatter = 1.0  # the dispersion that the residuals show, at the latest point
        self._latest: tuple[Floats, Derivatives] | None = None
        made, tried = (self._totals(x) for x in (cases.y if family.counts else cases.y * cases.n, cases.n))
        self._levels, self._coefficients = family.link(made / tried), np.zeros(len(axes))
        self._means = np.zeros((cases.entities, len(axes)))
        self._short = np.zeros(cases.entities, bool)
        if family.bounded and (short := tried <= SHORT).any():
            self._short = short & (self._totals(cases.y % 1 + cases.n % 1) == 0)
        self._short_rows = np.flatnonzero(self._short[cases.entity])

    def _totals(self, x: Floats) -> Floats:
        return np.bincount(self.cases.entity, x, self.cases.entities).astype(np.float64, copy=False)

    def derivatives(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Derivatives:
        each = [self.likelihood(t) for t in theta]
        value, gradient, curvature, _ = (np.array(own) / self.dispersion for own in zip(*each, strict=True))
        value, gradient = value - theta**2 @ self.precisions / 2, gradient - theta * self.precisions
        curvature = curvature + np.diag(self.precisions)
        value = np.where(np.isfinite(value) & np.isfinite(gradient).all(axis=1), value, -np.inf)
        return change_basis(Derivatives(value, gradient, curvature, curvature), basis)

    def likelihood(self, t: Floats) -> Derivatives:
        """At one point, with a dispersion of 1. The curvature leaves out the adjustment's, which is small."""
        if self._latest and np.array_equal(self._latest[0], t):
            return self._latest[1]
        family, cases, design, width = self.family, self.cases, self.design, len(self.axes)
        coefficients = self.axes @ t
        scores = design.times(coefficients[None])[0]
        start = self._levels - self._means @ (coefficients - self._coefficients)
        levels = levels_given(family, cases, scores, start)
        links = levels[cases.entity] + scores
        density, first, second, third = row_derivatives(family, cases.y, cases.n, links, *range(4))
        information = np.maximum(-self._totals(second), 1e-300)
        slopes, weights, adjustments = first - third / (2 * information[cases.entity]), -second, np.log(information) / 2
        if len(rows := self._short_rows):
            y, n, entity = cases.y[rows], cases.n[rows], cases.entity[rows]
            exact = given_totals(family.inverse_link(links[rows]), y, n, entity, cases.entities)
            slopes[rows], weights[rows] = y - exact.expected, exact.weights
            adjustments[self._short] = -exact.log_chance[self._short]
        sums = sums_by(design, weights, cases.entity, cases.entities, width)
        means = sums / np.maximum(self._totals(weights), 1e-300)[:, None]
        gradient, curvature = np.zeros((1, width)), np.zeros((1, width, width))
        design.add_gradient(slopes[None], gradient)
        design.add_products(design, weights[None], curvature)
        curvature = self.axes.T @ (curvature[0] - sums.T @ means) @ self.axes
        value = density.sum() + adjustments.sum()
        found = Derivatives(value, (gradient[0] - self._totals(slopes) @ means) @ self.axes, curvature, curvature)
        if np.isfinite(value):
            self._levels, self._coefficients, self._means = levels, coefficients, means
            self.scatter = float(first @ first / (information - self._totals(second**2) / information).sum())
            self._latest = t.copy(), found
        return found


def fit_within(family: ConjugateFamily, conditions: Sequence[Condition], cases: Cases, dispersed: bool) -> WithinFit:
    """`dispersed` is whether luck's variance is free. That of a count is at least the family's own."""
    axes, owners, spreads = _coordinates(conditions, cases)
    unit = 1.0
    if not family.counts:  # values are put in units of their own sd, which makes the priors and tolerances free of it
        middle = np.average(cases.y, weights=cases.n)
        unit = float(np.sqrt(np.average((cases.y - middle) ** 2, weights=cases.n))) or 1.0
        cases = cases._replace(y=(cases.y - middle) / unit)
    elif not dispersed:
        cases = _merged(cases)
    telling = _telling(family, cases)
    kept, entity = np.unique(cases.entity[telling], return_inverse=True)
    own = Cases(cases.y[telling], cases.n[telling], entity, len(kept), [])
    theta, precisions = np.zeros(axes.shape[1]), np.full(axes.shape[1], _VAGUE**-2.0)
    curvature, dispersion = np.zeros((len(theta), len(theta))), 1.0 if dispersed else unit**-2
    if len(kept) and len(theta):
        objective = _ProfileLikelihood(family, own, design_of(conditions, cases.values, telling), axes)
        far, no = np.full(len(theta), np.inf), np.zeros(len(theta), bool)
        space = ParameterSpace(-far, far, -far, far, np.ones(len(theta)), no, no)
        objective.likelihood(theta)
        least = 1.0 if family.bounded else _LEAST_DISPERSION * objective.scatter or 1.0
        dispersion = max(objective.scatter, least) if dispersed else dispersion
        for _ in range(_ROUNDS):
            objective.precisions, objective.dispersion = precisions, dispersion
            theta = maximise(objective, space, theta[None], tolerance=_GAIN).theta[0]
            curvature = objective.likelihood(theta).curvature
            if dispersed:
                spare = len(own.n) - own.entities
                left = spare - _df(curvature / dispersion, precisions).sum()
                dispersion = max(objective.scatter * spare / left, least) if left >= 1 else dispersion
            pull = (curvature + np.diag(precisions * objective.dispersion)) @ theta / dispersion
            curvature = curvature / dispersion
            precisions, theta = _with_spreads(curvature, pull, precisions, spreads)
            change = np.log(precisions * dispersion / (objective.precisions * objective.dispersion))
            if np.abs(change).max() < _SETTLED:
                break
    sizes, directions = np.linalg.eigh(curvature + np.diag(precisions))
    factor = directions / np.sqrt(np.maximum(sizes, precisions.min(initial=1)))
    left = np.linalg.inv(curvature * _VAGUE**2 + np.eye(len(theta)))
    blocks = (left[np.ix_(owners == i, owners == i)] for i in range(len(conditions)))
    evidence = [1 - np.linalg.eigvalsh(block).min(initial=1) for block in blocks]
    sds = [precisions[owners == i][0] ** -0.5 if c.has_many_levels else 0.0 for i, c in enumerate(conditions)]
    return WithinFit(
        unit * axes @ theta,
        unit * axes @ factor,
        dispersion * unit**2,
        float(_df(curvature, precisions).sum()),
        np.array(evidence),
        unit * np.array(sds),
    )


def _merged(cases: Cases) -> Cases:
    """With the counts of rows that are alike added together, where many are."""
    duplicates = duplicate_rows([cases.entity, *cases.values], len(cases.n), _MIN_REPEATS)
    if not duplicates:
        return cases
    codes, rows = duplicates
    y, n = (np.bincount(codes, x).astype(np.float64, copy=False) for x in (cases.y, cases.n))
    return Cases(y, n, cases.entity[rows], cases.entities, [x[rows] for x in cases.values])


def _telling(family: ConjugateFamily, cases: Cases) -> Bools:
    """The rows of entities that have several, and whose outcomes are not all at one limit."""
    rows, made, tried = (np.bincount(cases.entity, x, cases.entities) for x in (None, cases.y, cases.n))
    mixed = (made > 0) & (made < tried * family.high) if family.counts else True
    return np.asarray(((rows > 1) & mixed)[cases.entity])


def _coordinates(conditions: Sequence[Condition], cases: Cases) -> tuple[Floats, Ints, list[Ints]]:
    """Axes in which the priors are independent, each axis's condition, and the sets that share a fitted spread.

    The straight lines are made uncorrelated in turn, so that the prior is on what they do to the rows, however the
    numbers are scaled. One that repeats the earlier ones gets no axis.
    """
    spans = spans_of(conditions)
    axes, numbers = np.eye(spans[-1][-1] + 1), [i for i, condition in enumerate(conditions) if not condition.levels]
    lines = [spans[i][0] for i in numbers]
    covariance = np.atleast_2d(np.cov([cases.values[i] - cases.values[i][0] for i in numbers] or [0], bias=True))
    own = np.eye(len(lines))
    for j in range(len(lines)):
        for _ in range(2):  # Gram-Schmidt, repeated to keep its digits
            own[:, j] -= own[:, :j] @ (own[:, :j].T @ covariance @ own[:, j])
        variance = own[:, j] @ covariance @ own[:, j]
        own[:, j] *= variance**-0.5 if variance > _COLLINEAR * covariance[j, j] else 0
    axes[np.ix_(lines, lines)] = own
    used = axes.any(axis=0)
    place, owners = np.cumsum(used) - 1, np.repeat(np.arange(len(spans)), [len(span) for span in spans])
    spreads = [
        place[span[1:] if condition.k else span]
        for condition, span in zip(conditions, spans, strict=True)
        if condition.k or condition.has_many_levels
    ]
    return axes[:, used], owners[used], spreads


def _df(curvature: Floats, precisions: Floats) -> Floats:
    """Each coordinate's effective degrees of freedom."""
    return np.asarray(1 - precisions * np.linalg.inv(curvature + np.diag(precisions)).diagonal())


def _with_spreads(curvature: Floats, pull: Floats, precisions: Floats, spreads: list[Ints]) -> tuple[Floats, Floats]:
    """The priors' precisions by MacKay's rule, and the mode under them, for the log-likelihood pull't - t'Ct/2."""
    precisions = precisions.copy()
    for _ in range(_SPREAD_STEPS if spreads else 0):
        covariance = np.linalg.inv(curvature + np.diag(precisions))
        theta, df, before = covariance @ pull, 1 - precisions * covariance.diagonal(), precisions.copy()
        for own in spreads:
            precisions[own] = (df[own].sum() + 1) / (theta[own] @ theta[own] + _SLIGHT**2)
        if np.abs(np.log(precisions / before)).max() < _SETTLED / 10:
            break
    return precisions, np.asarray(np.linalg.solve(curvature + np.diag(precisions), pull), np.float64)
