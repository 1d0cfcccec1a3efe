"""Reduce normal outcomes that share a mean and an sd to their sufficient statistics: count, mean and variance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.distributions.base import Evaluate, InitialValues, scale_of
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, TIMELINE, Node, leaf, walk
from truetalent.language.model import Likelihood
from truetalent.language.program import evaluate
from truetalent.model.term import Term, duplicate_rows, take_values

_MIN_ROWS_TO_POOL = 200  # with fewer, an evaluation is mostly overhead
_MIN_REPEATS = 0.7  # the share of rows that must be repeats, since a pooled row costs more than a plain one
_MEAN, _WITHIN = leaf(COLUMN, ("pooled", "mean")), leaf(COLUMN, ("pooled", "variance"))


class _Pooled(Normal):
    def logpdf(self, *y: Node) -> Node:
        return super().logpdf(y[0]) - 0.5 * y[1] / (self.args[1] * self.args[1])

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [y[0], float(np.sqrt(np.var(y[0]) + y[1].mean())) or scale_of(y[0])]


def pooled_normal_term(line: Likelihood, values: Mapping[Node, Any], n: int, weights: Floats | None) -> Term | None:
    """None unless it leaves far fewer rows."""
    if type(line.distribution) is not Normal or n < _MIN_ROWS_TO_POOL or line.outcomes[0].unknowns:
        return None
    leaves = [node for node in walk(line.distribution.args, stop=values.__contains__) if node in values]
    if any(node.op is TIMELINE for node in leaves):
        return None
    duplicates = duplicate_rows([values[node] for node in leaves if np.ndim(values[node])], n, _MIN_REPEATS)
    if not duplicates:
        return None
    (codes, rows), y = duplicates, np.broadcast_to(evaluate(line.outcomes[0], values), n)
    weights = np.ones(n) if weights is None else weights
    counts = np.asarray(np.bincount(codes, weights), np.float64)
    misses = y - y[rows][codes]  # from one of its own, so that equal outcomes keep every digit
    shifts = np.bincount(codes, weights * misses) / counts
    source = take_values({node: values[node] for node in leaves}, rows)
    source |= {_MEAN: y[rows] + shifts, _WITHIN: np.bincount(codes, weights * (misses - shifts[codes]) ** 2) / counts}
    return Term.of(_Pooled(*line.distribution.args), (_MEAN, _WITHIN), source, len(rows), counts)
