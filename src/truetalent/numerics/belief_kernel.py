"""Bethe's log determinant and inverse, by Gaussian belief propagation (Weiss and Freeman, 2001).

They are exact on a tree. What they miss is the directions in which whole communities of levels can move together.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.numerics.cholesky_kernels import Grouping, inverse_block_factors
from truetalent.numerics.iterative_kernel import Complement, Estimate, IterativeKernel
from truetalent.numerics.scatter import add_at, gather, sum_at

_SETTLED = 1e-9  # the relative change in any variable's precision at which the messages have converged
_MAX_SWEEPS = 200  # a well-mixed design takes about 4
_PART = 20_000  # links that are swept together, so that they stay in the processor's cache


class BeliefKernel(IterativeKernel):
    @cached_property
    def _parts(self) -> list[tuple[slice, Grouping]]:
        """Runs of whole groups' links."""
        group = self.links.left
        cuts = np.unique(np.append(np.searchsorted(group, group[::_PART]), len(group))).tolist()
        runs = [(slice(first, last), group[first:last] - group[first]) for first, last in pairwise(cuts)]
        return [(links, Grouping.of(own, own[-1] + 1)) for links, own in runs]

    def estimate(self, complement: Complement) -> Estimate:
        """A message is what a neighbour takes off a variable's precision. Each sweep renews all of them."""
        own, between, values, pairs = complement.own, complement.between, complement.values, self.pairs
        receivers, senders = np.append(pairs.left, pairs.right), np.append(pairs.right, pairs.left)
        pair_squares, identity = np.tile(between**2, 2), np.eye(len(self.members))[..., None]
        precisions, from_groups = complement.diagonal, np.einsum("sal,sal->sl", values, values)
        from_rest, product = np.zeros(pair_squares.shape), np.empty(values.shape)
        for _ in range(_MAX_SWEEPS):
            pair_cavities = gather(precisions, senders) + np.roll(from_rest, len(pairs.left), axis=1)
            before, from_rest = precisions, pair_squares / pair_cavities
            taken, logdet = sum_at(receivers, from_rest, own.shape[1]), np.zeros(len(own))
            for links, grouping in self._parts:
                part, column = values[..., links], self.links.right[links]
                cavities = gather(before, column) + from_groups[:, links]
                weighted = part / cavities[:, None]
                roots = inverse_block_factors(identity - grouping.outer_sums(weighted, part))
                product[..., links] = grouping.at_links(np.einsum("sbag,sbcg->sacg", roots, roots), weighted)
                shares = np.einsum("sal,sal->sl", product[..., links], part)
                from_groups[:, links] = cavities * shares / (1 + shares)
                add_at(taken, column, from_groups[:, links])
                logdet -= 2 * np.log(np.einsum("saag->sag", roots)).sum(axis=(1, 2))
            precisions = own - taken
            changes = np.abs(precisions / before - 1).max(axis=1)
            if not (changes > _SETTLED).any():
                break
        # The log determinant is that of the marginal precisions, less log(1 - squared correlation) for every edge.
        logdet += np.log(precisions).sum(axis=1) + np.log1p(np.einsum("sal,sal->sl", product, values)).sum(axis=1)
        logdet += np.log1p(from_rest / gather(precisions, receivers))[:, : len(pairs.left)].sum(axis=1)
        logdet[changes > _SETTLED] = np.nan
        pair_covariances = -between / pair_cavities[:, : len(pairs.left)] / gather(precisions, pairs.left)
        return Estimate(logdet, lambda: (1 / precisions, pair_covariances, product))

    def apart(self, state: Any, left: Ints, right: Ints) -> Floats:
        """The variances leave out what all levels share, so a difference must not lose that twice."""
        return np.zeros(len(left))
