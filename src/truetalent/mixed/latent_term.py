"""One term's rows: the chain rule between its latent predictors on one side, and the latents and parameters on the
other.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import Node
from truetalent.mixed.latent_predictors import latent_predictors_of
from truetalent.model.term import Term
from truetalent.numerics.scatter import add_at, broadcast_rows, gather, sum_rows
from truetalent.numerics.sparse_tensor import SparseTensor, TensorIndex, add_tensors, contract, is_upper


class LinearMap(NamedTuple):
    """A line at some parameters."""

    values: dict[Node, Any]
    offsets: list[Any]
    loadings: SparseTensor


class LatentTerm:
    def __init__(self, term: Term, parameters: int) -> None:
        self.latent_predictors, self.n = latent_predictors_of(term.decomposition), term.n
        lookups = {predictor.slot: predictor.lookups for predictor in term.decomposition.predictors}
        self.places: list[Ints] = [
            term.values[lookups[slot][0][0]] - parameters for slot in self.latent_predictors.latents
        ]
        self.pairs = list(combinations(range(len(self.places)), 2))
        # Where each pair of a row's latents sits in H. `JointDensity` adds those off the diagonal.
        self.entries: dict[TensorIndex, Ints] = {(j, j): places for j, places in enumerate(self.places)}
        # A row that looks up one level twice adds to its diagonal twice.
        same = {(j, k): self.places[j] == self.places[k] for j, k in self.pairs}
        self._twice: SparseTensor = {pair: 1.0 + rows for pair, rows in same.items() if rows.any()}
        self._term = term = replace(
            term, decomposition=term.decomposition._replace(predictors=self.latent_predictors.predictors)
        )
        predictors = term.decomposition.predictors
        self.designs = [term.design(predictor) for predictor in predictors]
        self.columns = [np.array([term.values[name] for name, _ in p.columns], np.intp) for p in predictors]
        self.lookups = [[(term.values[level], term.values[x]) for level, x in p.lookups] for p in predictors]

    def linear_map(self, theta: Floats) -> LinearMap:
        latent_predictors, values = self.latent_predictors, self._term.at(theta, self.designs)
        offsets, loadings = latent_predictors.offsets(values), latent_predictors.loadings(values)
        values.update(zip(latent_predictors.slots, offsets, strict=True))
        return LinearMap(values | latent_predictors.latent_free(values), offsets, loadings)

    def at(self, linear_map: LinearMap, z: Floats) -> dict[Node, Any]:
        """The values for the latent predictors' programs, at latents (..., starts, size)."""
        values, slots = dict(linear_map.values), self.latent_predictors.slots
        own = [gather(z, places) for places in self.places]
        values.update(zip(self.latent_predictors.latents, own, strict=True))
        for (a, j), loading in linear_map.loadings.items():
            values[slots[a]] = values[slots[a]] + loading * own[j]
        return values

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
        for (s,), part in add_tensors(
            contract("sa,a->s", jacobians, slopes), contract("saj,aj->s", jacobians, slopes)
        ).items():
            design, part = self.designs[s], broadcast_rows(part, (len(into), self.n))
            into[:, self.columns[s]] += part @ design.T if design.shape[1] > 1 else sum_rows(part)[:, None] * design.T
            for places, x in self.lookups[s]:
                add_at(into, places, part * x)

    def add_cross_products(self, s: int, places: Ints, weight: Any, into: Floats) -> None:
        """into[:, parameter, places] += weight * the parameter's coefficient in predictor s."""
        flat, size = into.reshape(len(into), -1), into.shape[2]
        for parameter, x in [*zip(self.columns[s], self.designs[s], strict=True), *self.lookups[s]]:
            add_at(flat, parameter * size + places, weight * x)

    def add_parameter_products(self, s: int, t: int, weight: Any, into: Floats) -> None:
        """Add the sum over rows of weight * predictor s's coefficients * predictor t's."""
        left, right, weight = self.designs[s], self.designs[t], broadcast_rows(weight, (len(into), self.n))
        if left.shape[1] == 1:
            sums = weight @ right.T if right.shape[1] > 1 else sum_rows(weight)[:, None] * right.T
            block = left * sums[:, None]
        elif right.shape[1] == 1:
            block = (weight @ left.T)[..., None] * right.T
        else:
            block = (left * weight[:, None]) @ right.T
        into[:, self.columns[s][:, None], self.columns[t]] += block
        for places, x in self.lookups[t]:
            self.add_cross_products(s, places, weight * x, into)
        for places, x in self.lookups[s]:
            for parameter, column in zip(self.columns[t], right, strict=True):
                add_at(into.reshape(len(into), -1), places * into.shape[2] + parameter, weight * x * column)

    def parameters(self, s: int) -> Ints:
        return np.concatenate([self.columns[s], *(np.unique(places) for places, _ in self.lookups[s])])
