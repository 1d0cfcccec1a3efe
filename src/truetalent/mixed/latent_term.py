"""One term's rows: the chain rule from its latent predictors to the latents, and to the parameters."""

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
        values, slots = dict(linear_map.values), self.predictors.slots
        own = [gather(z, places) for places in self.places]
        values.update(zip(self.predictors.latents, own, strict=True))
        for (a, j), loading in linear_map.loadings.items():
            values[slots[a]] = values[slots[a]] + loading * own[j]
        return values

    def total(self, values: dict[Node, Any], starts: int) -> Floats:
        """The log density, summed over the rows."""
        return sum_rows(broadcast_rows(self.predictors.log_density(values)[0], (starts, self.n)))

    def looked_up(self, z: Floats) -> SparseTensor:
        return {(j,): gather(z, places) for j, places in enumerate(self.places)}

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
