"""Adaptive Gauss-Hermite quadrature, where each row has one group and the integral is a product over groups.

A group's nodes are z = mode + M x, with M M' the inverse of its block of H. The gradient follows the nodes as they
move with the parameters, so it is exact for any number of them.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.mixed.laplace import PartialDerivatives
from truetalent.mixed.latent_term import LatentTerm
from truetalent.model.objective import BLOCK
from truetalent.numerics.cholesky_kernels import SchurKernel
from truetalent.numerics.quadrature import hermite_log_rule
from truetalent.numerics.scatter import add_at, broadcast_rows, gather, sum_rows
from truetalent.numerics.sparse_tensor import SparseTensor, add_tensors, contract
from truetalent.numerics.threads import Found, parallel_map

MAX_POINTS = 10_000  # for one group
MAX_WORK = 100_000_000  # points times rows, in one evaluation
_DF = 8  # of the proposals for draws


class QuadratureRule(NamedTuple):
    points: Floats  # (points, q)
    log_weights: Floats  # (points, 1, 1), for a plain integral over x
    absolute: bool = (
        False  # then the points are shifts of the latents, (points, 1, latents), with weights for each group
    )


class ScoreMoments(NamedTuple):
    """Moments of the log joint's slopes by the parameters, in the place of a LaplaceExpansion about a mode."""

    mode: Mode
    gradient: Floats  # their mean
    products: Floats  # with plentiful groups the information (BHHH); otherwise a diagonal that serves only for scale
    tangent: Floats  # their covariance with the latents, which is the slope of the latents' mean

    def information(self) -> tuple[Floats, Floats]:
        return self.products[None], self.tangent[None]

    def misfit(self) -> Floats:
        return np.zeros(self.gradient.shape)


@cache
def hermite_product_rule(nodes: int, size: int, wide: bool) -> QuadratureRule:
    points, log_weights = hermite_log_rule(nodes, size, wide)
    return QuadratureRule(points, log_weights[:, None, None])


def block_diagonal_kernel(joint: JointDensity) -> SchurKernel | None:
    """The only kernel of the factor, where that is a block for each group."""
    kernel, *others = joint.symbolic.kernels
    return kernel if isinstance(kernel, SchurKernel) and not others and not len(kernel.rest) else None


class AdaptiveQuadrature:
    """Arrays are (points, starts, ...), so that what has a leading axis of starts broadcasts."""

    def __init__(self, joint: JointDensity, kernel: SchurKernel) -> None:
        self.joint, self.kernel = joint, kernel
        self.size, self.groups = kernel.members.shape
        group = np.empty(joint.size, np.intp)
        group[kernel.members] = np.arange(self.groups)
        self._group = group
        self._owners = [group[term.places[0]] if term.places else None for term in joint.terms]
        # Whether the spread of the groups' own slopes shows the curvature.
        self.many_groups = self.groups > 10 * joint.parameters and all(term.places for term in joint.terms)

    def node_counts(self) -> list[int]:
        """The numbers of nodes for each effect that can be afforded."""
        counts = (5, 9, 17, 33, 65, 129, 257) if self.size == 1 else (3, 5, 8, 12, 18, 27, 41, 62)[self.size == 2 :]
        return [n for n in counts if n**self.size <= min(MAX_POINTS, MAX_WORK / self.joint.rows)]

    def _shifts(self, mode: Mode, x: Floats) -> Floats:
        """M x as latents, for x that broadcasts to (points, starts, q, groups)."""
        roots, shifts = mode.factor.states[0][0], np.empty((len(x), *mode.z.shape))
        for a, members in enumerate(self.kernel.members):
            shifts[..., members[0] : members[-1] + 1] = sum(roots[:, b, a] * x[:, :, b] for b in range(a, self.size))
        return shifts

    def _nodes(self, mode: Mode, rule: QuadratureRule, part: slice = slice(None)) -> Floats:
        return rule.points[part] if rule.absolute else self._shifts(mode, rule.points[part, None, :, None])

    def _parts(self, mode: Mode, rule: QuadratureRule) -> list[slice]:
        step = max(1, BLOCK // (len(mode.z) * self.joint.rows))
        return [slice(start, start + step) for start in range(0, len(rule.points), step)]

    def _over(
        self, mode: Mode, rule: QuadratureRule, work: Callable[[slice, Floats], Found]
    ) -> Iterator[tuple[slice, Found]]:
        """Some of the points at a time, with what `work` makes of them and of their shifts."""
        parts, size = self._parts(mode, rule), len(rule.points) * len(mode.z) * self.joint.rows

        def quietly(part: slice) -> Found:
            with np.errstate(all="ignore"):
                return work(part, self._nodes(mode, rule, part))

        return zip(parts, parallel_map(quietly, parts, size // 8), strict=True)

    def _log_densities(self, mode: Mode, z: Floats) -> Floats:
        """Each group's share of the log joint, up to a constant."""
        log_densities = gather(-0.5 * self.joint.standard * z * z, self.kernel.members).sum(axis=2)
        for term, linear_map, owner in zip(self.joint.terms, mode.linear_maps, self._owners, strict=True):
            if owner is not None:
                add_at(log_densities, owner, term.latent_predictors.log_density(term.at(linear_map, z))[0])
        return np.where(log_densities < np.inf, log_densities, -np.inf)

    def integrate(self, mode: Mode, rule: QuadratureRule) -> tuple[Floats, Floats]:
        """The marginal log-likelihood, and each point's share of its group's integral."""
        shares = np.empty((len(rule.points), len(mode.z), self.groups))
        for part, log_densities in self._over(mode, rule, lambda _, shifts: self._log_densities(mode, mode.z + shifts)):
            shares[part] = log_densities + rule.log_weights[part]
        top = shares.max(axis=0)
        shares = np.exp(shares - top, out=shares)
        sums = shares.sum(axis=0)
        value = self.joint.constant + sum_rows(top + np.log(sums)) - (0 if rule.absolute else 0.5 * mode.factor.logdet)
        for term, linear_map, owner in zip(self.joint.terms, mode.linear_maps, self._owners, strict=True):
            if owner is None:
                value += sum_rows(
                    broadcast_rows(term.latent_predictors.log_density(linear_map.values)[0], (len(value), term.n))
                )
        shares /= sums
        return np.where(np.isfinite(value + mode.value), value, -np.inf), shares

    def partial_derivatives(self, mode: Mode, rule: QuadratureRule, shares: Floats) -> PartialDerivatives:
        joint, members, roots = self.joint, self.kernel.members, mode.factor.states[0][0]
        slopes: list[SparseTensor] = [{} for _ in joint.terms]
        by_mode, by_x = np.zeros(mode.z.shape), np.zeros(roots.shape)
        for part in self._parts(mode, rule):
            shifts = self._nodes(mode, rule, part)
            z, share = mode.z + shifts, shares[part]
            by_z = -joint.standard * z * gather(share, self._group)
            for i, (term, linear_map, owner) in enumerate(
                zip(joint.terms, mode.linear_maps, self._owners, strict=True)
            ):
                if owner is None:
                    slopes[i] = slopes[i] or term.latent_predictors.first_derivatives(linear_map.values)
                    continue
                weight = gather(share, owner)
                firsts = {
                    a: weight * first
                    for a, first in term.latent_predictors.first_derivatives(term.at(linear_map, z)).items()
                }
                if share.min() < 1e-100:  # a point with no weight adds nothing, even where its slope is infinite
                    firsts = {a: np.where(weight < 1e-100, 0, first) for a, first in firsts.items()}
                term.add_latent_gradient(linear_map, firsts, by_z)
                parts = firsts | contract("a,j->aj", firsts, term.looked_up(shifts), linear_map.loadings.__contains__)
                slopes[i] = add_tensors(slopes[i], {key: part.sum(axis=0) for key, part in parts.items()})
            by_mode += by_z.sum(axis=0)
            by_x += np.einsum("ksag,kb->sabg", gather(by_z, members), rule.points[part])
        # From the derivative by M to that by H, through the Cholesky factor: only the upper triangle counts.
        upper = np.triu(np.einsum("sabg,sbcg->sgac", roots, by_x) + np.eye(self.size))
        inverse = np.zeros((len(mode.z), joint.symbolic.entries))
        inverse[:, self.kernel.blocks] = np.einsum("sbag,sgbc,scdg->sadg", roots, upper + np.triu(upper, 1).mT, roots)
        return PartialDerivatives(slopes, by_mode, inverse)

    def scores(self, mode: Mode, rule: QuadratureRule, shares: Floats, terms: list[LatentTerm]) -> ScoreMoments:
        """At one start, for a rule so fine that it does not matter where its points lie."""
        joint = self.joint
        gradient, totals = np.zeros((1, joint.parameters)), [0.0] * 4
        for term, linear_map, owner in zip(terms, mode.linear_maps, self._owners, strict=True):
            if owner is None:
                term.add_parameter_gradient(
                    term.latent_predictors.jacobians(linear_map.values),
                    term.latent_predictors.first_derivatives(linear_map.values),
                    gradient,
                )

        def sums(part: slice, shifts: Floats) -> list[Any]:
            share, own = shares[part], np.zeros((len(shifts), joint.parameters, self.groups))
            for term, linear_map, owner in zip(terms, mode.linear_maps, self._owners, strict=True):
                if owner is not None:
                    values = term.at(linear_map, mode.z + shifts[:, 0])
                    slopes = contract(
                        "sa,a->s",
                        term.latent_predictors.jacobians(values),
                        term.latent_predictors.first_derivatives(values),
                    )
                    for (s,), weight in slopes.items():
                        term.add_cross_products(s, owner, weight, own)
            own = np.where(share > 1e-100, own, 0)  # a point with no weight may have an infinite slope
            weighted = share * own
            moved = [gather(x, self._group) * shifts for x in (weighted, share)]
            return [x.sum(axis=0) for x in (weighted, weighted * own, *moved)]

        for _, found in self._over(mode, rule, sums):
            totals = [so_far + more for so_far, more in zip(totals, found, strict=True)]
        means, squares, tangent, centre = map(np.asarray, totals)
        scales = np.diag(squares.sum(axis=1))
        products = means @ means.T + 1e-6 * scales if self.many_groups else scales
        return ScoreMoments(mode, gradient + means.sum(axis=1), products, tangent - gather(means, self._group) * centre)

    def moments(self, mode: Mode, rule: QuadratureRule, shares: Floats) -> tuple[Floats, Floats]:
        """At one start: the means, and each block's covariance (groups, q, q)."""
        shares, shifts = shares[:, 0], self._nodes(mode, rule)[:, 0]
        weights = gather(shares, self._group)
        mean = np.einsum("kn,kn->n", weights, shifts)
        own = gather(shifts - mean, self.kernel.members)
        return mode.z[0] + mean, np.einsum("kag,kbg->gab", shares[:, None] * own, own)

    def skewness_and_kurtosis(self, mode: Mode, rule: QuadratureRule, shares: Floats, mean: Floats) -> Floats:
        """At one start, each latent's skewness and excess kurtosis."""
        shifts = self._nodes(mode, rule)[:, 0] + mode.z[0] - mean
        squares = gather(shares[:, 0], self._group) * shifts * shifts
        second, third, fourth = (np.sum(squares * x, axis=0) for x in (1, shifts, shifts * shifts))
        return np.array([third / second**1.5, fourth / second**2 - 3])

    def draw(self, mode: Mode, rng: np.random.Generator) -> Floats:
        """A draw from each group's own conditional, by independence Metropolis until the start is forgotten."""
        shape = (1, len(mode.z), self.size, self.groups)

        def proposed() -> tuple[Floats, Floats]:
            x = rng.standard_t(_DF, shape)
            z = mode.z + self._shifts(mode, x)
            return z[0], self._log_densities(mode, z)[0] + (_DF + 1) / 2 * np.log1p(x[0] ** 2 / _DF).sum(axis=1)

        (z, weight), unmoved = proposed(), np.ones(shape[1::2], bool)
        for _ in range(30):
            new, new_weight = proposed()
            taken = new_weight - weight > -rng.standard_exponential(weight.shape)
            z, weight = np.where(taken[:, self._group], new, z), np.where(taken, new_weight, weight)
            unmoved &= ~taken
            if unmoved[np.isfinite(mode.value)].sum() <= 0.01 * unmoved.size:
                break
        return z
