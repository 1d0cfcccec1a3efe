"""The effects given the rows, as a fit saves them: means, a sparse precision, and a Cornish-Fisher shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.factor_choice import exact_factor, iterative_factor
from truetalent.numerics.iterative_kernel import IterativeKernel
from truetalent.numerics.ordering import VariableSet, number_pairs
from truetalent.numerics.scatter import gather

_MAX_SOLVED = 3e8  # levels solved for times entries, past which a new factor is cheaper
_BATCH = 2_000_000  # right-hand sides times entries, solved together
_MAX_SKEW, _MAX_CUBIC = 1.5, 0.1  # past these the Cornish-Fisher polynomial turns back within a few sds


@dataclass(frozen=True, eq=False)
class ConditionalEffects:
    """The effects given the rows, on their working scales, in the layout's order.

    effect = mean + jacobian @ (parameters - their estimates) + sum(loadings * noise[places]). The noise has mean 0
    and a sparse precision: an entry for each level, and one for each pair of levels that share a row.
    """

    mean: Floats
    jacobian: Floats  # (effects, parameters)
    skew: Floats  # 0 unless quadrature knows it, as is the excess kurtosis
    kurtosis: Floats
    places: Ints  # (a few, effects)
    loadings: Floats
    pairs: Ints  # (2, pairs), sorted
    precision: Floats  # the diagonal, and then the pairs
    variable_sets: list[VariableSet]
    iterative: bool  # whether the precision is factored by an iterative kernel

    def _factor(self, left: Ints, right: Ints) -> tuple[Cholesky, Ints]:
        """A factor that also has entries for these pairs, and those entries."""
        size = len(self.mean)
        edges, (own, asked) = number_pairs(size, [(self.pairs[0], self.pairs[1]), (left, right)])
        if self.iterative:  # and so no pairs are asked for
            symbolic = iterative_factor(self.variable_sets, edges, self.precision)
        else:
            symbolic = exact_factor(self.variable_sets, edges)
        entries = np.zeros((1, symbolic.entries))
        entries[0, np.append(np.arange(size), own)] = self.precision
        return Cholesky(symbolic, entries), asked

    @cached_property
    def _cholesky(self) -> Cholesky:
        return self._factor(self.pairs[0, :0], self.pairs[0, :0])[0]

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(self._cholesky.inverse()[0])

    def _between(self, left: Ints, right: Ints) -> Floats:
        """The noise's covariances: looked up, or else solved for, or if many, from a factor with room for them."""
        size = len(self.mean)
        keys = np.append(self.pairs[0] * size + self.pairs[1], size * size)
        asked = np.minimum(left, right) * size + np.maximum(left, right)
        place = np.searchsorted(keys, asked)
        covariances = self._inverse[np.where(left == right, left, size + place)]
        new = np.flatnonzero((left != right) & (keys[place] != asked))
        if not len(new):
            return covariances
        left, right, kernel = left[new], right[new], self._cholesky.symbolic.kernels[-1]
        if isinstance(kernel, IterativeKernel):
            covariances[new] = kernel.apart(self._cholesky.states[-1], left, right)
            return covariances
        counts = np.bincount(np.append(left, right))
        hub, other = np.where(counts[left] >= counts[right], [left, right], [right, left])
        hubs, which = np.unique(hub, return_inverse=True)
        if len(hubs) * len(self.precision) > _MAX_SOLVED:
            factor, entries = self._factor(left, right)
            covariances[new] = factor.inverse()[0, entries]
            return covariances
        step = max(1, _BATCH // len(self.precision))
        for start in range(0, len(hubs), step):
            sides = (hubs[start : start + step, None] == np.arange(size)) * 1.0
            here = (which >= start) & (which < start + step)
            covariances[new[here]] = self._cholesky.solve(sides[None])[0, which[here] - start, other[here]]
        return covariances

    def covariance(self, i: Ints, j: Ints) -> Floats:
        """Of any pairs of effects, with the parameters held."""
        weights = gather(self.loadings, i)[:, None] * gather(self.loadings, j)
        left, right = np.broadcast_arrays(self.places[:, None, i], self.places[None, :, j])
        used = weights != 0
        weights[used] *= self._between(left[used], right[used])
        return np.asarray(weights.sum(axis=(0, 1)))

    def draw(self, rng: np.random.Generator, n: int) -> Floats:
        """(n, effects) joint normal deviations from the mean, with the parameters held."""
        drawn, step = np.zeros((n, len(self.mean))), max(1, _BATCH // len(self.precision))
        for part in (drawn[start : start + step] for start in range(0, n, step)):
            noise = self._cholesky.draw(rng.standard_normal((1, *part.shape)))[0]
            for places, loadings in zip(self.places, self.loadings, strict=True):
                part += gather(noise, places) * loadings
        return drawn


def cornish_fisher(normals: Floats, skew: Floats, kurtosis: Floats) -> Floats:
    """Standard normals, bent to this skewness and kurtosis (Cornish-Fisher), still with variance 1."""
    square = np.clip(skew, -_MAX_SKEW, _MAX_SKEW) / 6
    cube = np.clip(kurtosis / 24 - 2 * square**2, 0, _MAX_CUBIC)
    line = np.sqrt(1 - 2 * square**2 - 6 * cube**2)
    return np.asarray(line * normals + square * (normals**2 - 1) + cube * normals * (normals**2 - 3))
