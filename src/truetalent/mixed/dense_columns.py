"""The columns of Z that belong to latents which every row shares, as a smooth's are. Their products go to BLAS."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import Node
from truetalent.language.program import Program
from truetalent.mixed.latent_predictors import DenseBlock
from truetalent.model.design import Design, weighted_products
from truetalent.numerics.scatter import add_at, broadcast_rows
from truetalent.numerics.sparse_tensor import SparseTensor

_CACHED = 100_000  # numbers of the matrix that are worked on together, so that they stay in the processor's cache
_MIN_ROWS = 256  # in such a part, below which BLAS is slow


class DenseColumns:
    """One matrix, with the blocks of each latent predictor side by side. A block's key is that of its loading."""

    def __init__(
        self, blocks: Mapping[int, DenseBlock], places: Sequence[Ints], values: Mapping[Node, Any], n: int
    ) -> None:
        self.blocks, self.n = blocks, n
        self.places = np.array([places[j][0] for block in blocks.values() for j in block.latents], np.intp)
        self.matrix = np.empty((len(self.places), n))
        columns = Program([column for block in blocks.values() for column in block.columns])(values)
        for row, column in zip(self.matrix, columns, strict=True):
            row[:] = column
        ends = np.cumsum([len(block.latents) for block in blocks.values()], dtype=np.intp).tolist()
        self.spans = {j: slice(end - len(blocks[j].latents), end) for j, end in zip(blocks, ends, strict=True)}
        self.designs = {j: Design(n, self.places[span], self.matrix[span], []) for j, span in self.spans.items()}
        self.entries = np.zeros((0, 0), np.intp)  # where each pair of columns sits in H, once that is numbered
        self._last: dict[int, tuple[Floats, Floats]] = {}

    def looked_up(self, j: int, z: Floats) -> Floats:
        """One block times its latents. The last is kept, since an expansion follows a mode's search at the same z."""
        own, last = z[..., self.designs[j].places], self._last.get(j)
        if last is None or not np.array_equal(last[0], own):
            last = self._last[j] = own, own @ self.designs[j].dense
        return last[1]

    def _by_predictor(self, loadings: SparseTensor) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for j, block in self.blocks.items():
            if (block.predictor, j) in loadings:
                found.setdefault(block.predictor, []).append(j)
        return found

    def _span(self, keys: list[int]) -> slice:
        return slice(self.spans[keys[0]].start, self.spans[keys[-1]].stop)

    def _parts(self, starts: int) -> Iterator[slice]:
        step = max(_MIN_ROWS, _CACHED // (starts * len(self.places)))
        return (slice(first, first + step) for first in range(0, self.n, step))

    def _scales(self, a: int, keys: list[int], loadings: SparseTensor, starts: int) -> tuple[Floats, SparseTensor]:
        """Each column's loading as (starts, columns); but 1 for the blocks in which it varies by row, given apart."""
        scales = np.ones((starts, len(self.places)))
        by_row: SparseTensor = {}
        for j in keys:
            if np.shape(loadings[a, j])[-1:] in ((), (1,)):
                scales[:, self.spans[j]] = loadings[a, j]
            else:
                by_row[j,] = np.atleast_2d(loadings[a, j])
        return scales[:, self._span(keys)], by_row

    def _columns(self, keys: list[int], by_row: SparseTensor, rows: slice) -> Floats:
        """Some rows of these blocks, times any loadings that vary by row."""
        if not by_row:
            return self.matrix[self._span(keys), rows]
        starts = max(len(loading) for loading in by_row.values())
        columns = np.tile(self.matrix[:, rows], (starts, 1, 1))
        for (j,), loading in by_row.items():
            columns[:, self.spans[j]] *= loading[:, None, rows]
        return columns[:, self._span(keys)]

    def add_hessian(self, loadings: SparseTensor, seconds: SparseTensor, into: Floats) -> None:
        """Add -Z'WZ to the entries of H, where W is the second derivative by each pair of latent predictors."""
        keys, starts = self._by_predictor(loadings), len(into)
        scales = {a: self._scales(a, own, loadings, starts) for a, own in keys.items()}
        for a, b in (pair for pair in product(keys, keys) if pair in seconds):
            weights = broadcast_rows(np.asarray(-seconds[a, b]), (starts, self.n))[:, None]
            roots = np.sqrt(weights) if a == b and weights.min() >= 0 else None  # a symmetric product is half the work
            gram: Any = 0.0
            for rows in self._parts(starts):
                left = self._columns(keys[a], scales[a][1], rows)
                if roots is None:
                    gram = gram + (left * weights[..., rows]) @ self._columns(keys[b], scales[b][1], rows).mT
                else:
                    left = left * roots[..., rows]
                    gram = gram + left @ left.mT
            one, other = self._span(keys[a]), self._span(keys[b])
            upper = np.less_equal.outer(self.places[one], self.places[other])
            gram *= scales[a][0][..., None] * scales[b][0][:, None]
            add_at(into, self.entries[one, other][upper], gram[:, upper])

    def add_cross_products(self, design: Design, a: int, weight: Any, loadings: SparseTensor, into: Floats) -> None:
        """Add X'WZ to (starts, parameters, latents), for the blocks of one latent predictor."""
        if not (keys := self._by_predictor(loadings).get(a)):
            return
        (scales, by_row), span = self._scales(a, keys, loadings, len(into)), self._span(keys)
        if by_row or design.lookups:
            for j in keys:
                design.add_products(self.designs[j], weight * loadings[a, j], into)
            return
        weight, parts = broadcast_rows(weight, (len(into), self.n)), list(self._parts(len(into)))
        products: Any
        if design.dense.shape[1] == 1:
            products = weighted_products(design.dense, weight, self.matrix[span])
        else:
            products = sum(weighted_products(design.dense[:, r], weight[:, r], self.matrix[span, r]) for r in parts)
        into[:, design.places[:, None], self.places[span]] += products * scales[:, None]

    def covariances(self, loadings: SparseTensor, inverse: Floats) -> SparseTensor:
        """In each row, that of each latent predictor's dense part with each block (a, j), from H's inverse."""
        keys, starts = self._by_predictor(loadings), len(inverse)
        half: SparseTensor = {}
        for a, own in keys.items():
            scales, by_row = self._scales(a, own, loadings, starts)
            among = inverse[:, self.entries[:, self._span(own)]] * scales[:, None]
            half |= {(a, j): np.empty((starts, self.n)) for j in self.blocks}
            for rows in self._parts(starts):
                each = among @ self._columns(own, by_row, rows)
                for j, span in self.spans.items():
                    np.einsum("scr,cr->sr", each[:, span], self.matrix[span, rows], out=half[a, j][:, rows])
        return half
