"""One term's rows: the chain rule from its latent predictors to the latents, and to the parameters."""

from collections.abc import Container
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import Node
from truetalent.mixed.latent_predictors import latent_predictors_of
from truetalent.model.term import Term
from truetalent.numerics.scatter import add_at, broadcast_rows, gather, sum_rows
from truetalent.numerics.sparse_tensor import SparseTensor, TensorIndex, add_tensors, contract, is_upper


class LinearMap(NamedTuple):
    """A term at some parameters: latent predictor a is its offset + the sum over j of loadings[a, j] * z[places[j]]."""

    values: dict[Node, Any]  # for the programs, with each latent predictor at its offset
    loadings: SparseTensor

    def through(self, lookups: Container[int]) -> "LinearMap":
        """With only the loadings of some of a row's latents."""
        return LinearMap(self.values, {key: part for key, part in self.loadings.items() if key[1] in lookups})


class LatentTerm:
    """Its `places` and loadings are the effects' sparse design matrix Z, with any number of entries to a row."""

    def __init__(self, term: Term, parameters: int) -> None:
        self.predictors, self.n = latent_predictors_of(term.decomposition), term.n
        lookups = {predictor.slot: predictor.lookups for predictor in term.decomposition.predictors}
        self.places: list[Ints] = [term.values[lookups[slot][0][0]] - parameters for slot in self.predictors.latents]
        self.pairs = list(combinations(range(len(self.places)), 2))
        # Where each pair of a row's latents sits in H. `JointDensity` adds those off the diagonal.
        self.entries: dict[TensorIndex, Ints] = {(j, j): places for j, places in enumerate(self.places)}
        # A row that looks up one level twice adds to its diagonal twice.
        same = {(j, k): self.places[j] == self.places[k] for j, k in self.pairs}
        self._twice: SparseTensor = {pair: 1.0 + rows for pair, rows in same.items() if rows.any()}
        decomposition = term.decomposition._replace(predictors=self.predictors.of_parameters)
        self._term = replace(term, decomposition=decomposition)
        self.designs = self._term.designs()

    def linear_map(self, theta: Floats) -> LinearMap:
        values = self._term.at(theta, self.designs)
        loadings = self.predictors.loadings(values)
        values.update(zip(self.predictors.slots, self.predictors.offsets(values), strict=True))
        return LinearMap(values | self.predictors.latent_free(values), loadings)

    def at(self, linear_map: LinearMap, z: Floats) -> dict[Node, Any]:
        """The values for the latent predictors' programs, at latents (..., starts, size)."""
        own = self.looked_up(z)
        return self.moved(linear_map, own).values | dict(zip(self.predictors.latents, own.values(), strict=True))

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
        return {(j,): gather(z, places) for j, places in enumerate(self.places) if lookups is None or j in lookups}

    def covariances(self, linear_map: LinearMap, inverse: Floats) -> tuple[SparseTensor, SparseTensor]:
        """From the entries of H's inverse: each latent predictor's with each latent (a, j), and each other (a, b)."""
        used = {j for _, j in linear_map.loadings}
        among: SparseTensor = {pair: gather(inverse, own) for pair, own in self.entries.items() if used >= set(pair)}
        among |= {pair[::-1]: part for pair, part in among.items()}
        half = contract("bj,jk->bk", linear_map.loadings, among)
        return half, contract("bk,ck->bc", half, linear_map.loadings, is_upper)

    def add_latent_gradient(self, linear_map: LinearMap, slopes: SparseTensor, into: Floats) -> None:
        """Add a gradient by the latent predictors to one by the latents."""
        for (j,), part in contract("a,aj->j", slopes, linear_map.loadings).items():
            add_at(into, self.places[j], part)

    def add_latent_hessian(self, linear_map: LinearMap, seconds: SparseTensor, into: Floats) -> None:
        """Add minus the Hessian by the latents to the entries, from the derivatives by (a, b) with a <= b."""
        seconds = seconds | {key[::-1]: part for key, part in seconds.items()}
        half = contract("ab,aj->jb", seconds, {key: -loading for key, loading in linear_map.loadings.items()})
        for pair, part in contract("jb,bk->jk", half, linear_map.loadings, is_upper).items():
            add_at(into, self.entries[pair], part * self._twice[pair] if pair in self._twice else part)

    def add_parameter_gradient(self, jacobians: SparseTensor, slopes: SparseTensor, into: Floats) -> None:
        """Add a gradient by the latent predictors (a,) and the loadings (a, j) to one by the parameters."""
        by_predictor = add_tensors(contract("sa,a->s", jacobians, slopes), contract("saj,aj->s", jacobians, slopes))
        for (s,), weight in by_predictor.items():
            self.designs[s].add_gradient(weight, into)
