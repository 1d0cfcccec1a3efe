"""One term's rows: the chain rule from its latent predictors to the latents, and to the parameters."""

from collections.abc import Container
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import Node
from truetalent.mixed.latent_predictors import latent_predictors_of
from truetalent.model.term import Term
from truetalent.numerics.scatter import add_at, broadcast_rows, gather, sum_rows
from truetalent.numerics.sparse_tensor import SparseTensor, TensorIndex, add_tensors, contract, is_upper

_MIN_SHARED = 3  # latents that every row has, from which they are quicker as one dense matrix

DenseLoadings = dict[int, tuple[list[int], Floats]]


class LinearMap(NamedTuple):
    """A term at some parameters: latent predictor a is its offset + the sum over j of loadings[a, j] * z[places[j]]."""

    values: dict[Node, Any]  # for the programs, with each latent predictor at its offset
    loadings: SparseTensor

    def through(self, lookups: Container[int]) -> "LinearMap":
        """With only the loadings of some of a row's latents."""
        return LinearMap(self.values, {key: part for key, part in self.loadings.items() if key[1] in lookups})


class LatentTerm:
    """Its `places` and loadings are the effects' sparse design matrix Z, with any number of entries to a row.

    Latents that every row looks up, as a smooth's are, make dense columns of Z. Their products are left to BLAS.
    """

    def __init__(self, term: Term, parameters: int) -> None:
        self.predictors, self.n = latent_predictors_of(term.decomposition), term.n
        lookups = {predictor.slot: predictor.lookups for predictor in term.decomposition.predictors}
        self.places: list[Ints] = [term.values[lookups[slot][0][0]] - parameters for slot in self.predictors.latents]
        shared = {int(places[0]): j for j, places in enumerate(self.places) if (places == places[0]).all()}
        self._shared = {j: place for place, j in shared.items()} if len(shared) >= _MIN_SHARED else {}
        self._last_dense: tuple[SparseTensor, DenseLoadings] | None = None
        self.pairs = list(combinations(range(len(self.places)), 2))
        # Where each pair of a row's latents sits in H. `JointDensity` adds those off the diagonal.
        self.entries: dict[TensorIndex, Ints] = {(j, j): self.pair_places(j, j)[0] for j in range(len(self.places))}
        # A row that looks up one level twice adds to its diagonal twice.
        same = {pair: np.equal(*self.pair_places(*pair)) for pair in self.pairs}
        self._twice: SparseTensor = {pair: 1.0 + rows for pair, rows in same.items() if rows.any()}
        decomposition = term.decomposition._replace(predictors=self.predictors.of_parameters)
        self._term = replace(term, decomposition=decomposition)
        self.designs = self._term.designs()

    def _is_dense(self, pair: TensorIndex) -> bool:
        return pair[0] in self._shared and pair[1] in self._shared

    def pair_places(self, j: int, k: int) -> tuple[Ints, Ints]:
        """The places of two of a row's latents: for each row, or only once if both are shared."""
        rows = slice(1 if self._is_dense((j, k)) else None)
        return self.places[j][rows], self.places[k][rows]

    def _dense(self, linear_map: LinearMap) -> DenseLoadings:
        """For each latent predictor, its shared latents, and their loadings as (starts, latents, rows)."""
        if not self._shared:
            return {}
        if (last := self._last_dense) and last[0] is linear_map.loadings:  # as at each step towards a mode
            return last[1]
        columns: dict[int, SparseTensor] = {}
        for (a, j), loading in linear_map.loadings.items():
            if j in self._shared:
                columns.setdefault(a, {})[j,] = loading
        rows = np.empty((1, self.n))
        dense = {
            a: ([j for (j,) in own], np.stack(np.broadcast_arrays(rows, *own.values())[1:], axis=-2))
            for a, own in columns.items()
        }
        self._last_dense = linear_map.loadings, dense
        return dense

    def _sparse(self, linear_map: LinearMap) -> SparseTensor:
        """The loadings that `_dense` leaves."""
        return {key: loading for key, loading in linear_map.loadings.items() if key[1] not in self._shared}

    def _dense_entries(self, left: list[int], right: list[int]) -> Ints:
        return np.array([[self.entries[min(j, k), max(j, k)][0] for k in right] for j in left])

    def linear_map(self, theta: Floats) -> LinearMap:
        values = self._term.at(theta, self.designs)
        loadings = self.predictors.loadings(values)
        values.update(zip(self.predictors.slots, self.predictors.offsets(values), strict=True))
        return LinearMap(values | self.predictors.latent_free(values), loadings)

    def at(self, linear_map: LinearMap, z: Floats) -> dict[Node, Any]:
        """The values for the latent predictors' programs, at latents (..., starts, size)."""
        own, slots = self.looked_up(z), self.predictors.slots
        values = self.moved(LinearMap(linear_map.values, self._sparse(linear_map)), own).values
        for a, (shared, loadings) in self._dense(linear_map).items():
            shift = z[..., None, [self._shared[j] for j in shared]] @ loadings
            values[slots[a]] = values[slots[a]] + shift[..., 0, :]
        return values | dict(zip(self.predictors.latents, own.values(), strict=True))

    def moved(self, linear_map: LinearMap, shifts: SparseTensor) -> LinearMap:
        """With the offsets moved by these amounts of some of each row's latents (j,)."""
        values, slots = dict(linear_map.values), self.predictors.slots
        for (a, j), loading in linear_map.loadings.items():
            if (j,) in shifts:
                values[slots[a]] = values[slots[a]] + loading * shifts[j,]
        return LinearMap(values, linear_map.loadings)

    def total(self, values: dict[Node, Any], starts: int) -> Floats:
        """The log density, summed over the rows."""
        return sum_rows(broadcast_rows(self.predictors.log_density(values)[0], (starts, self.n)))

    def looked_up(self, z: Floats, lookups: Container[int] | None = None) -> SparseTensor:
        """Each row's latents (j,), or some of them."""
        wanted = (j for j in range(len(self.places)) if lookups is None or j in lookups)
        return {(j,): gather(z, self.entries[j, j]) for j in wanted}

    def covariances(self, linear_map: LinearMap, inverse: Floats) -> tuple[SparseTensor, SparseTensor]:
        """From the entries of H's inverse: each latent predictor's with each latent (a, j), and each other (a, b)."""
        used = {j for _, j in linear_map.loadings}
        pairs = (pair for pair in self.entries if used.issuperset(pair) and not self._is_dense(pair))
        among: SparseTensor = {pair: gather(inverse, self.entries[pair]) for pair in pairs}
        among |= {pair[::-1]: part for pair, part in among.items()}
        half = contract("bj,jk->bk", linear_map.loadings, among)
        shared = [j for j in self._shared if j in used]
        for b, (own, loadings) in self._dense(linear_map).items():
            block = inverse[..., self._dense_entries(shared, own)] @ loadings
            half = add_tensors(half, {(b, k): block[..., i, :] for i, k in enumerate(shared)})
        return half, contract("bk,ck->bc", half, linear_map.loadings, is_upper)

    def add_latent_gradient(self, linear_map: LinearMap, slopes: SparseTensor, into: Floats) -> None:
        """Add a gradient by the latent predictors to one by the latents."""
        for (j,), part in contract("a,aj->j", slopes, self._sparse(linear_map)).items():
            add_at(into, self.places[j], part)
        for a, (shared, loadings) in self._dense(linear_map).items():
            if (a,) in slopes:
                slope = broadcast_rows(slopes[a,], (*into.shape[:-1], self.n))
                into[..., [self._shared[j] for j in shared]] += (loadings @ slope[..., None])[..., 0]

    def add_latent_hessian(self, linear_map: LinearMap, seconds: SparseTensor, into: Floats) -> None:
        """Add minus the Hessian by the latents to the entries, from the derivatives by (a, b) with a <= b."""
        seconds = seconds | {key[::-1]: part for key, part in seconds.items()}
        sparse = {key: -loading for key, loading in self._sparse(linear_map).items()}
        half = contract("ab,aj->jb", seconds, sparse)
        parts = contract("jb,bk->jk", half, linear_map.loadings, lambda key: is_upper(key) or key[1] in self._shared)
        for (j, k), part in parts.items():
            pair = min(j, k), max(j, k)
            add_at(into, self.entries[pair], part * self._twice[pair] if pair in self._twice else part)
        dense = self._dense(linear_map)
        for a, b in (key for key in product(dense, dense) if key in seconds):
            (left, of_left), (right, of_right) = dense[a], dense[b]
            block = (of_left * np.atleast_1d(seconds[a, b])[..., None, :]) @ of_right.mT
            upper = np.less_equal.outer(left, right)
            add_at(into, self._dense_entries(left, right)[upper], -block[..., upper])

    def add_parameter_gradient(self, jacobians: SparseTensor, slopes: SparseTensor, into: Floats) -> None:
        """Add a gradient by the latent predictors (a,) and the loadings (a, j) to one by the parameters."""
        by_predictor = add_tensors(contract("sa,a->s", jacobians, slopes), contract("saj,aj->s", jacobians, slopes))
        for (s,), weight in by_predictor.items():
            self.designs[s].add_gradient(weight, into)
