"""One term's rows: the chain rule from its latent predictors to the latents, and to the parameters."""

from collections.abc import Container
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.language.graph import Node
from truetalent.mixed.dense_columns import DenseColumns
from truetalent.mixed.latent_predictors import latent_predictors_of
from truetalent.model.term import Term
from truetalent.numerics.codes import factorize
from truetalent.numerics.scatter import add_at, broadcast_rows, gather, sum_at, sum_rows
from truetalent.numerics.sparse_tensor import SparseTensor, TensorIndex, add_tensors, contract, is_upper

_MIN_SHARED = 3  # latents that every row has, from which they are quicker as one dense matrix


class LinearMap(NamedTuple):
    """A term at some parameters: latent predictor a is its offset + the sum of loadings[a, j] * look-up j."""

    values: dict[Node, Any]  # for the programs, with each latent predictor at its offset
    loadings: SparseTensor

    def through(self, lookups: Container[int]) -> "LinearMap":
        """With only the loadings of some of a row's look-ups."""
        return LinearMap(self.values, {key: part for key, part in self.loadings.items() if key[1] in lookups})


class LatentTerm:
    """Its `places` and loadings are the effects' sparse design matrix Z, with any number of entries to a row.

    Latents that every row shares, as a smooth's are, make `dense` columns of Z, and are looked up a block at a time.
    """

    def __init__(self, term: Term, parameters: int, shared: Bools) -> None:
        places = {one.slot: term.values[one.lookups[0][0]] for one in term.decomposition.predictors if one.lookups}
        dense = frozenset(slot for slot, own in places.items() if shared[own[0]])
        self.predictors = latent_predictors_of(term.decomposition, dense if len(dense) >= _MIN_SHARED else frozenset())
        self.n, self.sparse = term.n, [j for j in self.predictors.lookups if j not in self.predictors.blocks]
        self.places: list[Ints] = [
            places[slot] - parameters if j in self.sparse else np.broadcast_to(places[slot][0] - parameters, term.n)
            for j, slot in enumerate(self.predictors.latents)
        ]
        self.dense = DenseColumns(self.predictors.blocks, self.places, term.values, term.n)
        # Where each pair of a row's sparse latents sits in H. `number_entries` adds those off the diagonal.
        self.entries: dict[TensorIndex, Ints] = {(j, j): self.places[j] for j in self.sparse}
        self._pairs = list(combinations(self.sparse, 2))
        # A row that looks up one level twice adds to its diagonal twice.
        same = {(j, k): self.places[j] == self.places[k] for j, k in self._pairs}
        self._twice: SparseTensor = {pair: 1.0 + rows for pair, rows in same.items() if rows.any()}
        # Beside dense columns: each row's number among a sparse latent's levels, and (columns, levels) entries of H.
        self._levels = {j: factorize([self.places[j]], [len(shared)]) for j in self.sparse if self.dense.blocks}
        self._crossed: dict[int, Ints] = {}
        decomposition = term.decomposition._replace(predictors=self.predictors.of_parameters)
        self._term = replace(term, decomposition=decomposition)
        self.designs = self._term.designs()

    def pairs(self) -> list[tuple[Ints, Ints]]:
        """The places of the latents that share a row."""
        pairs, own = [(self.places[j], self.places[k]) for j, k in self._pairs], self.dense.places
        others = [own, *(self.places[j][rows] for j, (_, rows) in self._levels.items())] if len(own) else []
        return pairs + [(np.repeat(own, len(other)), np.tile(other, len(own))) for other in others]

    def number_entries(self, entries: list[Ints]) -> None:
        """Take in where each of `pairs` sits in H."""
        self.entries |= zip(self._pairs, entries, strict=False)
        if tables := [own.reshape(len(self.dense.places), -1) for own in entries[len(self._pairs) :]]:
            self.dense.entries, self._crossed = tables[0], dict(zip(self._levels, tables[1:], strict=True))

    def linear_map(self, theta: Floats) -> LinearMap:
        values = self._term.at(theta, self.designs)
        loadings = self.predictors.loadings(values)
        values.update(zip(self.predictors.slots, self.predictors.offsets(values), strict=True))
        return LinearMap(values | self.predictors.latent_free(values), loadings)

    def at(self, linear_map: LinearMap, z: Floats) -> dict[Node, Any]:
        """The values for the latent predictors' programs, at latents (..., starts, size)."""
        own, slots = self.looked_up(z, {j for _, j in linear_map.loadings}), self.predictors.lookups
        return self.moved(linear_map, own).values | {slots[j]: part for (j,), part in own.items()}

    def moved(self, linear_map: LinearMap, shifts: SparseTensor) -> LinearMap:
        """With the offsets moved by these amounts of some of each row's look-ups (j,)."""
        values, slots = dict(linear_map.values), self.predictors.slots
        for (a, j), loading in linear_map.loadings.items():
            if (j,) in shifts:
                values[slots[a]] = values[slots[a]] + loading * shifts[j,]
        return LinearMap(values, linear_map.loadings)

    def total(self, values: dict[Node, Any], starts: int) -> Floats:
        """The log density, summed over the rows."""
        return sum_rows(broadcast_rows(self.predictors.log_density(values)[0], (starts, self.n)))

    def looked_up(self, z: Floats, lookups: Container[int] | None = None) -> SparseTensor:
        """Each row's look-ups (j,), or some of them."""
        wanted, dense = (j for j in self.predictors.lookups if lookups is None or j in lookups), self.dense
        return {(j,): dense.looked_up(j, z) if j in dense.blocks else gather(z, self.places[j]) for j in wanted}

    def by_lookup(self, shifts: SparseTensor) -> SparseTensor:
        """Amounts of some of each row's latents (j,), as amounts of its look-ups."""
        parts = [{key: part for key, part in shifts.items() if key[0] in self.sparse}]
        for j, block in self.dense.blocks.items():
            columns = zip(block.latents, self.dense.designs[j].dense, strict=True)
            parts += [{(j,): column * shifts[k,]} for k, column in columns if (k,) in shifts]
        return add_tensors(*parts)

    def by_latent(self, slopes: SparseTensor) -> SparseTensor:
        """Derivatives by some of each row's look-ups (j,), as derivatives by its latents."""
        parts = [{key: part for key, part in slopes.items() if key[0] in self.sparse}]
        for j, block in self.dense.blocks.items():
            columns = zip(block.latents, self.dense.designs[j].dense, strict=True)
            parts += [{(k,): column * slopes[j,]} for k, column in columns if (j,) in slopes]
        return add_tensors(*parts)

    def covariances(self, linear_map: LinearMap, inverse: Floats) -> tuple[SparseTensor, SparseTensor]:
        """From the entries of H's inverse: each latent predictor's with each look-up (a, j), and each other (a, b)."""
        used = {j for _, j in linear_map.loadings}
        among: SparseTensor = {pair: gather(inverse, own) for pair, own in self.entries.items() if used >= set(pair)}
        for j, k in (pair for pair in product(self._crossed, self.dense.blocks) if used >= set(pair)):
            columns = zip(self.dense.designs[k].dense, self._crossed[j][self.dense.spans[k]], strict=True)
            among[j, k] = sum(column * gather(gather(inverse, own), self._levels[j][0]) for column, own in columns)
        among |= {pair[::-1]: part for pair, part in among.items()}
        half = contract("bj,jk->bk", linear_map.loadings, among)
        half = add_tensors(half, self.dense.covariances(linear_map.loadings, inverse))
        return half, contract("bk,ck->bc", half, linear_map.loadings, is_upper)

    def add_latent_gradient(self, linear_map: LinearMap, slopes: SparseTensor, into: Floats) -> None:
        """Add a gradient by the latent predictors to one by the latents."""
        for (j,), part in contract("a,aj->j", slopes, linear_map.loadings).items():
            if j in self.dense.designs:
                self.dense.designs[j].add_gradient(part, into)
            else:
                add_at(into, self.places[j], part)

    def add_latent_hessian(self, linear_map: LinearMap, seconds: SparseTensor, into: Floats) -> None:
        """Add minus the Hessian by the latents to the entries, from the derivatives by (a, b) with a <= b."""
        seconds = seconds | {key[::-1]: part for key, part in seconds.items()}
        sparse = {key: -loading for key, loading in linear_map.loadings.items() if key[1] not in self.dense.blocks}
        half = contract("ab,aj->jb", seconds, sparse)
        for (j, k), part in contract("jb,bk->jk", half, linear_map.loadings, is_upper).items():
            if k in self.dense.blocks:
                (levels, rows), entries = self._levels[j], self._crossed[j][self.dense.spans[k]]
                for column, own in zip(self.dense.designs[k].dense, entries, strict=True):
                    into[:, own] += sum_at(levels, column * part, len(rows))
            else:
                add_at(into, self.entries[j, k], part * self._twice[j, k] if (j, k) in self._twice else part)
        self.dense.add_hessian(linear_map.loadings, seconds, into)

    def add_cross_products(self, weights: SparseTensor, into: Floats) -> None:
        """Add X'WZ to (starts, parameters, latents), from a weight for each predictor and look-up (s, j)."""
        for (s, j), weight in weights.items():
            if j in self.dense.designs:
                self.designs[s].add_products(self.dense.designs[j], weight, into)
            else:
                self.designs[s].add_cross_products(self.places[j], weight, into)

    def add_loaded_products(self, linear_map: LinearMap, weights: SparseTensor, into: Floats) -> None:
        """The same, from a weight for each predictor and latent predictor (s, a)."""
        self.add_cross_products(contract("sa,aj->sj", weights, linear_map.through(self.sparse).loadings), into)
        for (s, a), weight in weights.items() if self.dense.blocks else ():
            self.dense.add_cross_products(self.designs[s], a, weight, linear_map.loadings, into)

    def add_parameter_gradient(self, jacobians: SparseTensor, slopes: SparseTensor, into: Floats) -> None:
        """Add a gradient by the latent predictors (a,) and the loadings (a, j) to one by the parameters."""
        by_predictor = add_tensors(contract("sa,a->s", jacobians, slopes), contract("saj,aj->s", jacobians, slopes))
        for (s,), weight in by_predictor.items():
            self.designs[s].add_gradient(weight, into)
