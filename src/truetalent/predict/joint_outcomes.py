"""The distribution of an expression of several outcomes: counts are enumerated, and the rest is quasi-Monte Carlo.

Each line that is spread out adds an axis in front of those of the points and the rows.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import ModelError
from truetalent.language.distributions.base import evaluator_for
from truetalent.language.graph import ZERO, Node, derivative, substitute
from truetalent.language.program import Program, evaluate
from truetalent.numerics.quadrature import kronecker_points
from truetalent.predict.levels import slot_kind
from truetalent.predict.linear_predictors import MeanFunction
from truetalent.predict.linearisation import affine
from truetalent.predict.outcomes import (
    DiscreteOutcome,
    MixtureOutcome,
    OutcomeDistribution,
    Values,
    marginal_weights,
    values_in_rows,
)
from truetalent.predict.queries import OutcomeLine, Query

_MAX_TERMS = 2_000_000  # of one row's sum
_AT_ONCE = 500_000  # terms, over all the rows of a block
_TAILS = (1e-6, 1 - 1e-6)  # a count is summed between these quantiles
# Quasi-random points for one row. With the last outcome integrated exactly the integrand is smooth, and needs fewer.
_POINTS_FOR_TWO, _POINTS_FOR_MORE, _POINTS_FOR_A_STEP = 4096, 32_768, 131_072
_POINTS_FOR_A_MEAN, _MIN_POINTS = 16_384, 256  # shared among the predictors' own points; and the least for each

Enumeration = Iterator[tuple[Ints, Values, Floats | None]]  # no weights: these rows have amounts, or too many terms


def _used(lines: Sequence[OutcomeLine], target: Node) -> list[OutcomeLine]:
    """The lines that the target depends on; a joint line of which it uses one outcome becomes that one's own."""
    needed, used = set(target.unknowns), []
    for line in reversed(lines):
        places = [i for i, outcome in enumerate(line.outcomes) if outcome in needed]
        if places:
            marginal = OutcomeLine((line.outcomes[places[0]],), line.distribution.marginals()[places[0]])
            used.append(marginal if len(places) == 1 else line)
            needed.update(*(node.unknowns for node in used[-1].arguments))
    return used[::-1]


def outcome_distributions(
    lines: Sequence[OutcomeLine], target: Node, values: Values, weights: Floats, rows: int
) -> Iterator[tuple[Ints, OutcomeDistribution]]:
    """The target's distribution, for some rows at a time.

    Where it is affine in the last outcome, that one keeps its own distribution, and only the others are spread out.
    """
    lines = _used(lines, target)
    last = lines[-1]
    is_affine = len(last.outcomes) == 1 and affine(target, last.outcomes)

    def distribution_of(
        values: Values, weights: Floats, rows: int, as_mixture: bool
    ) -> MixtureOutcome | DiscreteOutcome:
        if target is last.outcomes[0] and as_mixture:
            return MixtureOutcome(last.distribution, values, weights, rows)
        if as_mixture:
            nodes = [substitute([target], {last.outcomes[0]: ZERO})[0], derivative(target, last.outcomes[0])]
            shift, slope = (_checked_finite(x, weights) for x in Program(nodes)(values))
            return MixtureOutcome(last.distribution, values, weights, rows, shift, slope)
        outcomes = _checked_finite(evaluate(target, values), weights)
        outcomes, weights, _ = np.broadcast_arrays(outcomes, marginal_weights(weights, outcomes.shape), np.zeros(rows))
        return DiscreteOutcome(outcomes.reshape(-1, rows), weights.reshape(-1, rows))

    as_mixture = is_affine and (target in last.outcomes or not last.distribution.discrete)
    parts = _enumerated(lines[:-1] if as_mixture else lines, values, weights, np.arange(rows))
    for part, spread, shares in parts:
        if shares is not None:
            yield part, distribution_of(spread, shares, len(part), as_mixture)
            continue
        sampled = lines[:-1] if is_affine else lines
        size = (_POINTS_FOR_TWO if len(lines) == 2 else _POINTS_FOR_MORE) if is_affine else _POINTS_FOR_A_STEP
        percentiles = kronecker_points(len(sampled) + 1, size)
        picks = np.searchsorted(weights.cumsum()[:-1], percentiles[-1])
        for row in part[:, None]:
            spread = {
                node: x[picks] if np.ndim(x) == 2 and len(x) > 1 else x
                for node, x in values_in_rows(values, row).items()
            }
            spread = _sampled(sampled, spread, percentiles[:, :, None], (size, 1))
            yield row, distribution_of(spread, np.full((size, 1), 1 / size), 1, is_affine)


@lru_cache(maxsize=64)
def expectation(asked: tuple[OutcomeLine, ...], target: Node) -> MeanFunction:
    """The target's mean at each point, which needs no sum wherever an outcome enters linearly."""
    lines = _used(asked, target)
    while lines and affine(target, lines[-1].outcomes):
        last = lines.pop()
        (target,) = substitute([target], dict(zip(last.outcomes, last.distribution.mean(), strict=True)))
        lines = _used(lines, target)
    program = Program([target])

    def mean(values: Values) -> Floats:
        if not lines:
            return np.asarray(program(values)[0])
        points, rows = np.broadcast_shapes(*map(np.shape, values.values()), (1, 1))
        means = np.empty((points, rows))
        for part, spread, shares in _enumerated(lines, values, np.full((points, 1), 1 / points), np.arange(rows)):
            if shares is not None:
                axes = tuple(range(shares.ndim - 2))
                terms = np.where(shares > 0, _checked_finite(program(spread)[0], shares), 0) * shares
                means[:, part] = terms.sum(axis=axes) / shares.sum(axis=axes)
                continue
            size = max(_MIN_POINTS, _POINTS_FOR_A_MEAN // points)
            percentiles = kronecker_points(len(lines), size)[:, :, None, None]
            for row in part[:, None]:
                spread = _sampled(lines, values_in_rows(values, row), percentiles, (size, points, 1))
                means[:, row] = _checked_finite(program(spread)[0], np.ones(1)).mean(axis=0)
        return means

    unknowns = {unknown for node in Query(tuple(lines), (target,)).roots for unknown in node.unknowns}
    return MeanFunction(mean, sorted(node.label[1] for node in unknowns if slot_kind(node) == "input"), bool(lines))


def _enumerated(lines: Sequence[OutcomeLine], values: Values, weights: Floats, rows: Ints) -> Enumeration:
    """Every likely value of these lines' outcomes, with its chance."""
    if not lines or not all(line.distribution.discrete for line in lines):
        yield rows, values, None if lines else weights
        return
    (slots, distribution), count = lines[0], len(rows)
    ends = np.nan_to_num(
        [MixtureOutcome(marginal, values, weights, count).quantiles(_TAILS) for marginal in distribution.marginals()]
    )
    widths, before = ends[:, 1] - ends[:, 0] + 1, math.prod(weights.shape[:-1])
    program, step = _masses(lines[0]), max(1, int(_AT_ONCE / (before * widths.max(axis=1).prod())))
    for part in (slice(i, i + step) for i in range(0, count, step)):
        spread, shares = values_in_rows(values, part), weights[..., part] if weights.shape[-1] > 1 else weights
        if before * widths[:, part].max(axis=1).prod() > _MAX_TERMS:
            yield rows[part], spread, None
            continue
        inside = np.ones((1,) * shares.ndim)
        for slot, (low, high), width in zip(slots, ends[..., part], widths[:, part], strict=True):
            spread[slot] = low + np.arange(width.max()).reshape(-1, *[1] * inside.ndim)
            inside = inside * (spread[slot] <= high)
        shares = np.nan_to_num(np.exp(program(spread)[0]), copy=False) * inside * shares
        shares /= shares.sum(axis=tuple(range(shares.ndim - 1)))
        yield from _enumerated(lines[1:], spread, shares, rows[part])


@lru_cache(maxsize=64)
def _masses(line: OutcomeLine) -> Program:
    slots, distribution = line
    return Program([distribution.logmass(*slots) if len(slots) == 1 else distribution.logpdf(*slots)])


def _sampled(lines: Sequence[OutcomeLine], values: Values, percentiles: Floats, shape: tuple[int, ...]) -> Values:
    """With each line's outcome at these percentiles. A joint line has none, and is drawn with a fixed seed."""
    for (slots, distribution), chance in zip(lines, percentiles, strict=False):
        value = evaluator_for(values, shape)
        if len(slots) == 1:
            values = values | {slots[0]: distribution.quantile(value, chance)}
        else:
            values = values | dict(zip(slots, distribution.draw(value, np.random.default_rng(0)), strict=True))
    return values


def _checked_finite(outcome: Floats, weights: Floats) -> Floats:
    if not np.isfinite(outcome).all() and (~np.isfinite(outcome) & (weights > 0)).any():
        raise ModelError(
            "This outcome is not a number for some results that could happen, as 0/0 is not. Write it so that it "
            "always is, such as made / max(tried, 1)."
        )
    return outcome
