"""Adaptive Gauss-Hermite quadrature, where each row has one group.

A group's nodes are z = mode + M x, with M M' the inverse of its block of H. The gradient follows the nodes as they
move with the parameters, so it is exact for any number of them.
"""

from typing import Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.base import Gradient, LatentMoments
from truetalent.mixed.integrators.groups import PLAIN_NODES, Groups, NodeIntegrator, Nodes, Sums, where_felt
from truetalent.mixed.integrators.laplace import Expansion, PartialDerivatives
from truetalent.mixed.joint_density import Mode
from truetalent.mixed.latent_term import LatentTerm
from truetalent.mixed.smoothing import Smoothing
from truetalent.numerics.quadrature import LogRule, hermite_log_rule
from truetalent.numerics.scatter import gather
from truetalent.numerics.sparse_tensor import SparseTensor, add_tensors, contract

MAX_POINTS = 10_000  # for one group
MAX_WORK = 100_000_000  # points times rows, in one evaluation
# The nodes to try for each effect, by the effects in a group. Each step about doubles the points of one or two.
_COUNTS = {1: (5, 9, 17, 33, 65, 129, 257), 2: (5, 8, 12, 18, 27, 41, 62), 3: (3, 5, 8, 12, 18)}


class AdaptiveQuadrature(NodeIntegrator):
    name, stable = "quadrature", 1e-4

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        if integrate != "auto" or not smoothing.exact.group_kernel:
            return None
        groups, most = Groups(smoothing.exact), min(MAX_POINTS, MAX_WORK / smoothing.exact.rows)
        counts = [n for n in _COUNTS[min(groups.q, 3)] if n**groups.q <= most]
        return cls(groups, counts) if counts else None

    @property
    def _rule(self) -> LogRule:
        return hermite_log_rule(self.counts[0], self.groups.q, self.counts[0] > PLAIN_NODES[self.joint.latents.normal])

    def _sums(self, mode: Mode) -> Sums:
        points, log_weights = self._rule

        def shifts(part: slice) -> Floats:
            return self.groups.unwhiten(mode, points[part, None, :, None])

        return self.groups.integrate(mode, Nodes(shifts, log_weights[:, None, None], -0.5 * mode.factor.logdet))

    def value(self, mode: Mode) -> Floats:
        return self._sums(mode).value

    def gradient(self, mode: Mode, terms: list[LatentTerm]) -> Gradient:
        sums = self._sums(mode)
        partials = self._partial_derivatives(mode, sums)
        return Expansion(self.joint, mode, terms).gradient(sums.value, partials)

    def moments(self, mode: Mode) -> LatentMoments:
        tangent = Expansion(self.joint, mode, self.joint.terms).information().tangent[0]
        return self.groups.moments(mode, self._sums(mode), tangent)

    def _partial_derivatives(self, mode: Mode, sums: Sums) -> PartialDerivatives:
        """Each is an expectation, over the nodes, of a derivative of the log joint."""
        joint, groups, roots = self.joint, self.groups, mode.factor.states[0][0]
        slopes: list[SparseTensor] = [{} for _ in joint.terms]
        by_mode, by_x = np.zeros(mode.z.shape), np.zeros(roots.shape)
        for part in groups.parts(mode, sums.nodes):
            shifts, share = sums.nodes.shifts(part), sums.shares[part]
            z = mode.z + shifts
            by_z = -joint.standard * z * gather(share, groups.of_latent)
            for i, (term, linear_map) in enumerate(zip(joint.terms, mode.linear_maps, strict=True)):
                group = groups.of_rows[i]
                if group is None:
                    slopes[i] = slopes[i] or term.predictors.first_derivatives(linear_map.values)
                    continue
                weight = gather(share, group)
                firsts = where_felt(term.predictors.first_derivatives(term.at(linear_map, z)), weight)
                firsts = {a: weight * first for a, first in firsts.items()}
                term.add_latent_gradient(linear_map, firsts, by_z)
                each = firsts | contract("a,j->aj", firsts, term.looked_up(shifts), linear_map.loadings.__contains__)
                slopes[i] = add_tensors(slopes[i], {key: x.sum(axis=0) for key, x in each.items()})
            by_mode += by_z.sum(axis=0)
            by_x += np.einsum("ksag,kb->sabg", gather(by_z, groups.members), self._rule.points[part])
        # From the derivative by M to that by H, through the Cholesky factor: only the upper triangle counts.
        upper = np.triu(np.einsum("sabg,sbcg->sgac", roots, by_x) + np.eye(groups.q))
        inverse = np.zeros((len(mode.z), joint.symbolic.entries))
        inverse[:, groups.blocks] = np.einsum("sbag,sgbc,scdg->sadg", roots, upper + np.triu(upper, 1).mT, roots)
        return PartialDerivatives(slopes, by_mode, inverse)
