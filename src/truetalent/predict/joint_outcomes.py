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
    take_values,
)
from truetalent.predict.queries import OutcomeLine, Query

_MAX_TERMS = 2_000_000  # of one row's sum
_AT_ONCE = 500_000
_TAILS = (1e-6, 1 - 1e-6)

Enumeration = Iterator[tuple[Ints, Values, Floats | None]]  # no weights: these rows have too many terms


def _used(lines: Sequence[OutcomeLine], target: Node) -> list[OutcomeLine]:
    """The lines that the target depends on; a joint line of which it uses one outcome becomes that one's own."""
    needed, used = set(target.unknowns), []
    for line in reversed(lines):
        if places := [i for i, outcome in enumerate(line.outcomes) if outcome in needed]:
            own = OutcomeLine((line.outcomes[places[0]],), line.distribution.marginals()[places[0]])
            used.append(own if len(places) == 1 else line)
            needed.update(*(node.unknowns for node in used[-1].arguments))
    return used[::-1]


def outcome_distributions(
    lines: Sequence[OutcomeLine], target: Node, values: Values, weights: Floats, rows: int
) -> Iterator[tuple[Ints, OutcomeDistribution]]:
    lines = _used(lines, target)
    last, everything = lines[-1], np.arange(rows)
    straight = len(last.outcomes) == 1 and affine(target, last.outcomes)
    counts = [line.distribution.discrete for line in lines]

    def finished(values: Values, weights: Floats, rows: int, as_mixture: bool) -> MixtureOutcome | DiscreteOutcome:
        if target is last.outcomes[0] and as_mixture:
            return MixtureOutcome(last.distribution, values, weights, rows)
        if as_mixture:
            nodes = [substitute([target], {last.outcomes[0]: ZERO})[0], derivative(target, last.outcomes[0])]
            shift, slope = (_defined(x, weights) for x in Program(nodes)(values))
            return MixtureOutcome(last.distribution, values, weights, rows, shift, slope)
        found = _defined(evaluate(target, values), weights)
        found, weights = np.broadcast_arrays(found, marginal_weights(weights, found.shape), np.zeros(rows))[:2]
        return DiscreteOutcome(found.reshape(-1, rows), weights.reshape(-1, rows))

    as_mixture = straight and (target in last.outcomes or not counts[-1])
    parts: Enumeration = iter([(everything, values, None)])
    if all(counts[: len(lines) - as_mixture]):
        parts = _enumerated(lines[: len(lines) - as_mixture], values, weights, everything)
    for part, own, shares in parts:
        if shares is not None:
            yield part, finished(own, shares, len(part), as_mixture)
            continue
        size = (4096 if len(lines) == 2 else 32_768) if straight else 131_072
        percentiles = kronecker_points(len(lines) + 1 - straight, size)
        picks = np.searchsorted(weights.cumsum()[:-1], percentiles[-1])
        for row in part[:, None]:
            own = {
                node: x[picks] if np.ndim(x) == 2 and len(x) > 1 else x for node, x in take_values(values, row).items()
            }
            own = _sampled(lines[: len(lines) - straight], own, percentiles[:, :, None], (size, 1))
            yield row, finished(own, np.full((size, 1), 1 / size), 1, straight)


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
        found, parts = np.empty((points, rows)), iter([(np.arange(rows), values, None)])
        if all(line.distribution.discrete for line in lines):
            parts = _enumerated(lines, values, np.full((points, 1), 1 / points), np.arange(rows))  # type: ignore[assignment]
        for part, own, shares in parts:
            if shares is not None:
                axes = tuple(range(shares.ndim - 2))
                terms = np.where(shares > 0, _defined(program(own)[0], shares), 0) * shares
                found[:, part] = terms.sum(axis=axes) / shares.sum(axis=axes)
                continue
            size = max(256, 16_384 // points)
            percentiles = kronecker_points(len(lines), size)[:, :, None, None]
            for row in part[:, None]:
                own = _sampled(lines, take_values(values, row), percentiles, (size, points, 1))
                found[:, row] = _defined(program(own)[0], np.ones(1)).mean(axis=0)
        return found

    unknowns = {unknown for node in Query(tuple(lines), (target,)).roots for unknown in node.unknowns}
    return MeanFunction(mean, sorted(node.label[1] for node in unknowns if slot_kind(node) == "input"), bool(lines))


def _enumerated(lines: Sequence[OutcomeLine], values: Values, weights: Floats, rows: Ints) -> Enumeration:
    if not lines:
        yield rows, values, weights
        return
    (slots, distribution), count = lines[0], len(rows)
    ends = np.nan_to_num(
        [MixtureOutcome(own, values, weights, count).quantiles(_TAILS) for own in distribution.marginals()]
    )
    widths, before = ends[:, 1] - ends[:, 0] + 1, math.prod(weights.shape[:-1])
    program, step = _masses(lines[0]), max(1, int(_AT_ONCE / (before * widths.max(axis=1).prod())))
    for part in (slice(i, i + step) for i in range(0, count, step)):
        own, shares = take_values(values, part), weights[..., part] if weights.shape[-1] > 1 else weights
        if before * widths[:, part].max(axis=1).prod() > _MAX_TERMS:
            yield rows[part], own, None
            continue
        inside = np.ones((1,) * shares.ndim)
        for slot, (low, high), width in zip(slots, ends[..., part], widths[:, part], strict=True):
            own[slot] = low + np.arange(width.max()).reshape(-1, *[1] * inside.ndim)
            inside = inside * (own[slot] <= high)
        shares = np.nan_to_num(np.exp(program(own)[0]), copy=False) * inside * shares
        shares /= shares.sum(axis=tuple(range(shares.ndim - 1)))
        yield from _enumerated(lines[1:], own, shares, rows[part])


@lru_cache(maxsize=64)
def _masses(line: OutcomeLine) -> Program:
    slots, distribution = line
    return Program([distribution.logmass(*slots) if len(slots) == 1 else distribution.logpdf(*slots)])


def _sampled(lines: Sequence[OutcomeLine], values: Values, percentiles: Floats, shape: tuple[int, ...]) -> Values:
    for (slots, distribution), chance in zip(lines, percentiles, strict=False):
        value = evaluator_for(values, shape)
        if len(slots) == 1:
            values = values | {slots[0]: distribution.quantile(value, chance)}
        else:
            values = values | dict(zip(slots, distribution.draw(value, np.random.default_rng(0)), strict=True))
    return values


def _defined(outcome: Floats, weights: Floats) -> Floats:
    if not np.isfinite(outcome).all() and (~np.isfinite(outcome) & (weights > 0)).any():
        raise ModelError(
            "This outcome is not a number for some results that could happen, as 0/0 is not. Write it so that it "
            "always is, such as made / max(tried, 1)."
        )
    return outcome
