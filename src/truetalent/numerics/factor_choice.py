"""Choose between an exact factor and the iterative ones, by the exact one's cost and the others' measured errors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.cholesky_kernels import Edges
from truetalent.numerics.filter_plan import FilterPlan
from truetalent.numerics.ordering import (
    SymbolicFactor,
    VariableSet,
    iterative_pattern,
    largest_block_diagonal,
    plan_elimination,
)
from truetalent.numerics.scatter import gather, sum_at
from truetalent.numerics.threads import one_blas_thread

_LEAST_REST = 1_200  # levels outside the largest effect, below which the dense complement takes under a second
_LEAST_LOOPS = 10_000  # with fewer independent loops among the levels, elimination leaves little to be dense
_LEAST_SPARSITY = 5_000  # the rest cubed, over the pairs; below it, a sweep of the pairs costs as much as the cube
_MAX_BIAS, _MAX_NOISE = 0.05, 0.035  # in standard errors of a spread: of belief propagation, and of the probes' mean
_MAX_SHORTFALL = 0.03  # the share of the effects' own variances that belief propagation may miss
_TRIALS, _TRIAL_RESIDUAL = 4, 1e-4  # probes of each effect by which those are measured, and how well each is solved
_PRIOR_PRECISIONS = (0.2, 4.0)  # in rows: effects that are large beside one row's luck, and small
_LEAST_PROBES, _MOST_PROBES = 8, 64
_PROBE_COST = 200  # nanoseconds for each pair of levels and each probe, doubled since an exact answer is worth that
_ALWAYS_EXACT = 1e8  # the nanoseconds of a factor that is cheap, whatever the probes would take
_LEAST_FILTERED = 1e7  # the nanoseconds of a factor that no filter would beat
_VARIANCE_PROBES = 32  # for the effects' own variances, which have no other levels to average their noise over


class _Error(NamedTuple):
    bias: float  # of belief propagation, in standard errors of an effect's spread
    noise: float  # of one probe, likewise
    shortfall: float  # of the believed variances, as a share of them


def choose_factor(variable_sets: Sequence[VariableSet], edges: Edges, counts: Callable[[], Floats]) -> SymbolicFactor:
    """`counts` gives the rows of each variable, and then of each pair."""
    if not _is_large(variable_sets, edges):
        return exact_factor(variable_sets, edges)
    symbolic, rows = iterative_pattern(variable_sets, edges), counts()
    errors = []
    for precision in _PRIOR_PRECISIONS:
        entries = rows / precision
        entries[: symbolic.size] += 1
        errors += _errors(symbolic, variable_sets, edges, entries)
    bias, noise, _ = np.max(errors, axis=0)
    if bias < _MAX_BIAS:
        return symbolic
    probes = int(np.clip(np.ceil((np.nan_to_num(noise, nan=1) / _MAX_NOISE) ** 2), _LEAST_PROBES, _MOST_PROBES))
    budget = max(_ALWAYS_EXACT, _PROBE_COST * probes * len(edges.entry))
    plan = plan_elimination(variable_sets, edges, hopeless=10 * budget)
    if plan.within_limits and plan.cost < budget:
        return plan.symbolic()
    return symbolic.with_probes(probes)


def exact_factor(variable_sets: Sequence[VariableSet], edges: Edges) -> SymbolicFactor:
    """By a filter through time, where that applies and is the cheaper."""
    plan = plan_elimination(variable_sets, edges)
    filtered = FilterPlan.of(variable_sets, edges) if plan.cost > _LEAST_FILTERED else None
    return filtered.symbolic() if filtered and filtered.cost < plan.cost else plan.symbolic()


def iterative_factor(variable_sets: Sequence[VariableSet], edges: Edges, entries: Floats) -> SymbolicFactor:
    """The kind that gives the variances of these standardised effects, whose precision has these entries."""
    symbolic = iterative_pattern(variable_sets, edges)
    trusted = all(error.shortfall < _MAX_SHORTFALL for error in _errors(symbolic, variable_sets, edges, entries))
    return symbolic if trusted else symbolic.with_probes(_VARIANCE_PROBES)


def _is_large(variable_sets: Sequence[VariableSet], edges: Edges) -> bool:
    size = sum(len(one.starts) * one.levels for one in variable_sets)
    if len(edges.entry) - size < _LEAST_LOOPS or any(one.times is not None for one in variable_sets):
        return False
    members = largest_block_diagonal(variable_sets, np.ones(size, bool), edges)
    rest = size - members.size
    return members.size > 0 and rest > _LEAST_REST and rest**3 > _LEAST_SPARSITY * len(edges.entry)


def _errors(symbolic: SymbolicFactor, sets: Sequence[VariableSet], edges: Edges, entries: Floats) -> list[_Error]:
    """For each set of effects. The score of its log variance holds half the trace of its part of the inverse.

    A probe z gives r = (inverse - believed) z. Then z'r estimates the error in that trace, which is given the benefit
    of its own noise, and 2 r'r is that noise's variance.
    """
    size, rng = symbolic.size, np.random.default_rng(0)
    with one_blas_thread():
        factor = Cholesky(symbolic, np.append(entries, 0)[None])
        believed, errors = factor.inverse()[0], []
        for own in (one.members().ravel() for one in sets):
            probes = np.zeros((_TRIALS, size))
            probes[:, own] = rng.choice([-1.0, 1.0], (_TRIALS, len(own)))
            missed = factor.solve(probes[None], _TRIAL_RESIDUAL)[0] - _believed_times(believed, edges, own, probes)
            missed, scale = missed[:, own], np.sqrt(2 * np.sum((1 - believed[own]) ** 2))
            trace, noise = abs(np.vecdot(missed, probes[:, own]).mean()), np.sqrt(2 * np.vecdot(missed, missed).mean())
            errors.append(_Error((trace - noise / _TRIALS**0.5) / scale, noise / scale, trace / believed[own].sum()))
    return errors


def _believed_times(believed: Floats, edges: Edges, own: Ints, probes: Floats) -> Floats:
    """Among one set's variables."""
    size = probes.shape[1]
    inside = np.isin(np.arange(size), own)
    left, right, entry = edges.take(inside[edges.left] & inside[edges.right])
    product = believed[:size] * probes
    for one, other in (left, right), (right, left):
        product += sum_at(one, believed[entry] * gather(probes, other), size)
    return product
