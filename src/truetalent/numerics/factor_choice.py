"""Choose between an exact factor and the iterative one, by the exact one's cost and the other's measured error."""

from collections.abc import Callable, Sequence

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.cholesky_kernels import Edges
from truetalent.numerics.ordering import (
    SymbolicFactor,
    VariableSet,
    analyse_pattern,
    iterative_pattern,
    largest_block_diagonal,
)
from truetalent.numerics.scatter import gather
from truetalent.numerics.threads import one_blas_thread

_LEAST_REST = 1_200  # levels outside the largest effect, below which the dense complement takes under a second
_LEAST_LOOPS = 10_000  # with fewer independent loops among the levels, elimination leaves little to be dense
_LEAST_SPARSITY = 5_000  # the rest cubed, over the pairs; below it, a sweep of the pairs costs as much as the cube
_MAX_BIAS = 0.05  # in standard errors of a spread
_PROBES = 6
_PRIOR_PRECISIONS = (0.2, 4.0)  # in rows: effects that are large beside one row's luck, and small


def choose_factor(variable_sets: Sequence[VariableSet], edges: Edges, counts: Callable[[], Floats]) -> SymbolicFactor:
    """`counts` gives the rows of each variable, and then of each pair."""
    if _is_large(variable_sets, edges):
        symbolic, rows = iterative_pattern(variable_sets, edges), counts()
        with one_blas_thread():
            if all(_bias(symbolic, edges, rows, precision) < _MAX_BIAS for precision in _PRIOR_PRECISIONS):
                return symbolic
    return analyse_pattern(variable_sets, edges)


def _is_large(variable_sets: Sequence[VariableSet], edges: Edges) -> bool:
    size = sum(len(one.starts) * one.levels for one in variable_sets)
    if len(edges.entry) - size < _LEAST_LOOPS or any(one.times is not None for one in variable_sets):
        return False
    members = largest_block_diagonal(variable_sets, np.ones(size, bool), edges)
    rest = size - members.size
    return members.size > 0 and rest > _LEAST_REST and rest**3 > _LEAST_SPARSITY * len(edges.entry)


def _bias(symbolic: SymbolicFactor, edges: Edges, rows: Floats, precision: float) -> float:
    """How far belief propagation would move a spread of the rest, in standard errors, for effects of this precision.

    The score of a log variance holds half the trace of the inverse. Hutchinson's estimate of its error takes the
    believed entries as a control variate, and is given the benefit of its own noise.
    """
    entries = np.append(rows, 0)[None]
    entries[:, : symbolic.size] += precision
    factor = Cholesky(symbolic, entries)
    believed = factor.inverse()[0]
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, symbolic.size))
    exact = np.square(factor.whiten(probes[None])[0]).sum(axis=1)
    pairs = np.array([believed[edges.entry] @ (gather(z, edges.left) * gather(z, edges.right)) for z in probes])
    errors = precision * (exact - believed[: symbolic.size].sum() - 2 * pairs) / 2
    reliabilities = 1 - precision * believed[: symbolic.size]
    information = np.square(reliabilities).sum() / 2
    return float((abs(errors.mean()) - errors.std(ddof=1) / np.sqrt(_PROBES)) / np.sqrt(information))
