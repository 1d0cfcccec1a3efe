"""Reduce a normal line with smooths to a few rows that have the same likelihood, by a QR decomposition.

Its residuals are columns of data times expressions of the unknowns. Among rows that look up the same levels, those
expressions are the same, so the sum of squares is that of the columns' triangular factor.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.graph import COLUMN, LEVEL, ONE, TIMELINE, Node, leaf, total, walk
from truetalent.language.program import Program
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.effects import Standardised
from truetalent.model.decomposition import linear_combinations
from truetalent.model.term import Term
from truetalent.numerics.codes import number_rows

_MIN_SAVING = 3  # times fewer rows, for the decomposition to pay
_BLOCK_ROWS = 1_000  # decomposed together, which keeps them in cache
_COUNT, _LOG_FACTOR = leaf(COLUMN, ("rotated", "count")), leaf(COLUMN, ("rotated", "log factor"))


def rotated_term(residual: Node, sd: Node, values: Mapping[Node, Any], n: int, weights: Floats | None) -> Term | None:
    """None unless the data enter only as coefficients, and it leaves far fewer rows."""
    sums = linear_combinations([residual, sd])
    parts, ((scale, factor), *others) = sums[residual], sums[sd].items()
    inside = walk([*parts, scale])
    if others or any(node.op in (COLUMN, TIMELINE) for node in inside):
        return None
    lookups = [node for node in inside if node.op is LEVEL]
    codes, firsts = number_rows(*[values[node] for node in lookups if np.ptp(values[node])] or [np.zeros(n, np.intp)])
    if _MIN_SAVING * len(firsts) * len(parts) > n:
        return None
    factors, *columns = (np.broadcast_to(x, n) for x in Program([factor, *parts.values()], values)(values))
    weights = np.ones(n) if weights is None else weights
    if not (factors > 0).all():
        return None
    matrix = np.array(columns)
    matrix *= np.sqrt(weights) / factors
    if len(firsts) > 1:
        matrix = matrix.take(np.argsort(codes, kind="stable"), axis=1)
    triangles = [_triangle(rows) for rows in np.split(matrix.T, np.cumsum(np.bincount(codes))[:-1])]
    sizes = np.array([len(triangle) for triangle in triangles])
    group, slots = np.repeat(np.arange(len(sizes)), sizes), [leaf(COLUMN, ("rotated", i)) for i in range(len(parts))]
    source = {node: values[node] for node in inside if node in values and node.op is not LEVEL}
    source |= {node: values[node][firsts[group]] for node in lookups}
    source |= zip(slots, np.vstack(triangles).T.copy(), strict=True)
    # A group's rows share out what each of the old ones added besides its square.
    source[_COUNT] = (np.bincount(codes, weights) / sizes)[group]
    source[_LOG_FACTOR] = (np.bincount(codes, weights * (np.log(factors) + LOG_ROOT_TAU)) / sizes)[group] - LOG_ROOT_TAU
    rotated = total(slot if part is ONE else slot * part for slot, part in zip(slots, parts, strict=True))
    return Term.of(Standardised(rotated / scale, _COUNT * f.log(scale) + _LOG_FACTOR), (), source, len(group))


def _triangle(rows: Floats) -> Floats:
    """R, from the R of each block of rows."""
    blocks = [np.linalg.qr(rows[first : first + _BLOCK_ROWS], mode="r") for first in range(0, len(rows), _BLOCK_ROWS)]
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r") if len(blocks) > 1 else blocks[0])
