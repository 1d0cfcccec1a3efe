"""A kernel for large crossed factors, whose Schur complement is too large to form. Its cost is linear in the entries.

Solves and draws are exact, by the Lanczos process. The log determinant and the inverse's entries are Bethe's, by
Gaussian belief propagation (Weiss and Freeman, 2001). They are exact on a tree, and each is the other's derivative.
What they miss is the few directions in which whole communities of levels can move together.
"""

from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.cholesky_kernels import Edges, SchurKernel, inverse_block_factors
from truetalent.numerics.lanczos import inverse_root_times
from truetalent.numerics.scatter import gather, sum_at

_SETTLED = 1e-11  # the relative change in any variable's precision at which the messages have converged
_MAX_SWEEPS = 200  # a well-mixed design takes about 5


class Beliefs(NamedTuple):
    """Each array leads with the starts."""

    precisions: Floats  # of each of the rest
    link_covariances: Floats  # (q, links): minus those of the whitened members with the rest
    pair_covariances: Floats  # between neighbours among the rest
    logdet: Floats


class ImplicitRoot(NamedTuple):
    """Stands in for the inverse factor of the Schur complement S. It is (DSD)^-1/2 D, with DSD near the identity."""

    scales: Floats  # D, as (starts, rest)
    operators: list[Any]  # DSD, for each start
    beliefs: Beliefs

    def times(self, sides: Floats) -> Floats:
        return np.array([inverse_root_times(*pair) for pair in zip(self.operators, sides, strict=True)])


class IterativeKernel(SchurKernel):
    __slots__ = ()

    @property
    def _pairs(self) -> Edges:
        return self.inside.take(slice(len(self.rest), None))

    def _factor_rest(self, entries: Floats, values: Floats, border: Any) -> tuple[Any, Floats]:
        own, between = gather(entries, self.rest), gather(entries, self._pairs.entry)
        beliefs = self._propagate(own, between, values)
        scales = 1 / np.sqrt(beliefs.precisions)
        operators = [self._operator(*start) for start in zip(scales, own, between, border, strict=True)]
        return ImplicitRoot(scales, operators, beliefs), beliefs.logdet

    def _operator(self, scales: Floats, own: Floats, between: Floats, border: Any) -> Any:
        from scipy.sparse import csr_array

        pairs = csr_array((between, self._pairs[:2]), shape=(len(own), len(own)))

        def times(sides: Floats) -> Floats:
            scaled = (sides * scales).T
            product = own[:, None] * scaled + pairs @ scaled + pairs.T @ scaled - border.T @ (border @ scaled)
            return np.asarray(product.T * scales)

        return times

    def _propagate(self, own: Floats, between: Floats, values: Floats) -> Beliefs:
        """A message is what a neighbour takes off a variable's precision. Each sweep renews all of them."""
        column, pairs = self.links.right, self._pairs
        receivers, senders = np.append(pairs.left, pairs.right), np.append(pairs.right, pairs.left)
        pair_squares = np.tile(between**2, 2)
        precisions, from_groups, from_rest = own, np.zeros(values[:, 0].shape), np.zeros(pair_squares.shape)
        for _ in range(_MAX_SWEEPS):
            cavities = 1 / (gather(precisions, column) + from_groups)
            pair_cavities = 1 / (gather(precisions, senders) + np.roll(from_rest, len(pairs.left), axis=1))
            taken = self._outer_sums(values * cavities[:, None], values)
            roots = inverse_block_factors(np.eye(len(self.members))[..., None] - taken)
            solved = self._at_links(np.einsum("sbag,sbcg->sacg", roots, roots), values)
            along = np.einsum("sal,sal->sl", solved, values)
            from_groups, from_rest = along / (1 + cavities * along), pair_squares * pair_cavities
            before = precisions
            precisions = own - sum_at(column, from_groups, own.shape[1]) - sum_at(receivers, from_rest, own.shape[1])
            changes = np.abs(precisions / before - 1).max(axis=1)
            if not (changes > _SETTLED).any():
                break
        # The log determinant is that of the marginal precisions, less log(1 - squared correlation) for every edge.
        logdet = np.log(precisions).sum(axis=1) - 2 * np.log(np.einsum("saag->sag", roots)).sum(axis=(1, 2))
        logdet += np.log1p(cavities * along).sum(axis=1)
        shares = (from_rest / gather(precisions, receivers))[:, : len(pairs.left)]
        logdet += np.log1p(shares).sum(axis=1)
        pair_covariances = -between * pair_cavities[:, : len(pairs.left)] / gather(precisions, pairs.left)
        logdet[changes > _SETTLED] = np.nan
        return Beliefs(precisions, solved * cavities[:, None], pair_covariances, logdet)

    def _whiten_rest(self, last: Any, sides: Floats) -> Floats:
        return np.asarray(last.times(sides * last.scales[:, None]))

    def _draw_rest(self, last: Any, normals: Floats) -> Floats:
        return np.asarray(last.times(normals) * last.scales[:, None])

    def _invert_rest(self, state: Any, inverse: Floats) -> Floats:
        beliefs: Beliefs = state[-1].beliefs
        inverse[:, self.rest], inverse[:, self._pairs.entry] = 1 / beliefs.precisions, beliefs.pair_covariances
        return beliefs.link_covariances
