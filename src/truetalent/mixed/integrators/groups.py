"""Sums over nodes, where each row has one group and so the integral is a product of small ones, one for each group.

Arrays are (nodes, starts, ...), so that what has a leading axis of starts broadcasts.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import ClassVar, NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.base import Integrator, LatentMoments, Locate
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.model.objective import BLOCK
from truetalent.numerics.scatter import add_at, gather, sum_rows
from truetalent.numerics.threads import Result, parallel_map

NO_WEIGHT = 1e-100  # a node's share below which it adds nothing, even where its slope is infinite
_PROPOSAL_DF = 8  # Student's tails cover a skewed conditional
_MAX_METROPOLIS_STEPS = 30
_UNMOVED = 0.01  # the share of groups that may still be at their first proposal


class Nodes(NamedTuple):
    shifts: Callable[[slice], Floats]  # of the latents from the mode, at some of the nodes: (nodes, starts, latents)
    log_weights: Floats  # broadcasts to (nodes, starts, groups)
    log_volume: Floats | float = 0.0  # what the weights leave out, for all the groups together


class Sums(NamedTuple):
    nodes: Nodes
    value: Floats  # the marginal log-likelihood
    shares: Floats  # each node's, of its group's integral


class Groups:
    """A joint density whose Hessian has a block for each group, of q latents."""

    def __init__(self, joint: JointDensity) -> None:
        assert joint.group_kernel
        self.joint, self.members, self.blocks = joint, joint.group_kernel.members, joint.group_kernel.blocks
        self.q, self.count = self.members.shape
        self.of_latent = np.empty(joint.size, np.intp)
        self.of_latent[self.members] = np.arange(self.count)
        self.of_rows = [self.of_latent[term.places[0]] if term.places else None for term in joint.terms]

    def unwhiten(self, mode: Mode, x: Floats) -> Floats:
        """M x as latents, where M M' is each block's inverse, for x that broadcasts to (nodes, starts, q, groups)."""
        roots, shifts = mode.factor.states[0][0], np.empty((len(x), *mode.z.shape))
        for a, members in enumerate(self.members):
            shifts[..., members[0] : members[-1] + 1] = sum(roots[:, b, a] * x[:, :, b] for b in range(a, self.q))
        return shifts

    def parts(self, mode: Mode, nodes: Nodes) -> list[slice]:
        """As many of the nodes at a time as fit in the cache."""
        step = max(1, BLOCK // (len(mode.z) * self.joint.rows))
        return [slice(start, start + step) for start in range(0, len(nodes.log_weights), step)]

    def over(self, mode: Mode, nodes: Nodes, work: Callable[[slice], Result]) -> Iterator[tuple[slice, Result]]:
        """Each part, with what `work` makes of it, on several threads if they are many."""
        parts, size = self.parts(mode, nodes), len(nodes.log_weights) * len(mode.z) * self.joint.rows
        return zip(parts, parallel_map(work, parts, size // 8), strict=True)

    def log_densities(self, mode: Mode, z: Floats) -> Floats:
        """Each group's share of the log joint, up to a constant."""
        log_densities = gather(-0.5 * self.joint.standard * z * z, self.members).sum(axis=2)
        for term, linear_map, group in zip(self.joint.terms, mode.linear_maps, self.of_rows, strict=True):
            if group is not None:
                add_at(log_densities, group, term.predictors.log_density(term.at(linear_map, z))[0])
        return np.where(log_densities < np.inf, log_densities, -np.inf)

    def integrate(self, mode: Mode, nodes: Nodes) -> Sums:
        """The log of each group's weighted sum, added up with the terms that have no latents."""
        shares = np.empty((len(nodes.log_weights), len(mode.z), self.count))
        for part, logs in self.over(mode, nodes, lambda part: self.log_densities(mode, mode.z + nodes.shifts(part))):
            shares[part] = logs + nodes.log_weights[part]
        top = shares.max(axis=0)
        shares = np.exp(shares - top, out=shares)
        sums = shares.sum(axis=0)
        value = self.joint.constant + sum_rows(top + np.log(sums)) + nodes.log_volume
        for term, linear_map in zip(self.joint.terms, mode.linear_maps, strict=True):
            if not term.places:
                value += term.total(linear_map.values, len(value))
        shares /= sums
        return Sums(nodes, np.where(np.isfinite(value + mode.value), value, -np.inf), shares)

    def mean_and_covariance(self, mode: Mode, sums: Sums) -> tuple[Floats, Floats]:
        """At one start: the latents' means, and each group's covariance (groups, q, q)."""
        shares, shifts = sums.shares[:, 0], sums.nodes.shifts(slice(None))[:, 0]
        mean = np.einsum("kn,kn->n", gather(shares, self.of_latent), shifts)
        own = gather(shifts - mean, self.members)
        return mode.z[0] + mean, np.einsum("kag,kbg->gab", shares[:, None] * own, own)

    def moments(self, mode: Mode, sums: Sums, tangent: Floats) -> LatentMoments:
        (mean, covariance), precision = self.mean_and_covariance(mode, sums), mode.entries[0].copy()
        precision[self.blocks] = np.linalg.inv(covariance).transpose(1, 2, 0)
        away = sums.nodes.shifts(slice(None))[:, 0] + mode.z[0] - mean
        squares = gather(sums.shares[:, 0], self.of_latent) * away * away
        second, third, fourth = (np.sum(squares * x, axis=0) for x in (1, away, away * away))
        return LatentMoments(mean, tangent, precision, third / second**1.5, fourth / second**2 - 3)

    def draw(self, mode: Mode, rng: np.random.Generator) -> Floats:
        """A draw from each group's own conditional, by independence Metropolis until the start is forgotten."""

        def propose() -> tuple[Floats, Floats]:
            x = rng.standard_t(_PROPOSAL_DF, (1, len(mode.z), self.q, self.count))
            z = mode.z + self.unwhiten(mode, x)
            log_proposal = -(_PROPOSAL_DF + 1) / 2 * np.log1p(x[0] ** 2 / _PROPOSAL_DF).sum(axis=1)
            return z[0], self.log_densities(mode, z)[0] - log_proposal

        (z, weight), unmoved = propose(), np.ones((len(mode.z), self.count), bool)
        for _ in range(_MAX_METROPOLIS_STEPS):
            new, new_weight = propose()
            taken = new_weight - weight > -rng.standard_exponential(weight.shape)
            z, weight = np.where(taken[:, self.of_latent], new, z), np.where(taken, new_weight, weight)
            unmoved &= ~taken
            if unmoved[np.isfinite(mode.value)].sum() <= _UNMOVED * unmoved.size:
                break
        return z


class NodeIntegrator(Integrator):
    """An integrator that sums each group on the first of `counts` nodes, and is refined by taking the next."""

    stable: ClassVar[float]  # the change in the log-likelihood below which more nodes are not worth having

    def __init__(self, groups: Groups, counts: list[int]) -> None:
        self.joint, self.groups, self.counts, self.error = groups.joint, groups, counts, 0.0

    def value_from(self, theta: Floats, mode: Mode) -> float:
        """Its value, given the mode of a coarser one."""
        return float(self.value(mode)[0])

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        """With about twice the nodes, and twice again, until the value is stable. The last change is its error."""
        mode, kept, change = locate(theta), self, 0.0
        value = float(self.value(mode)[0])
        for first in range(1, len(self.counts)):
            finer = copy(self)
            finer.counts, before = self.counts[first:], value
            value = finer.value_from(theta, mode)
            change = abs(value - before)
            if not change > self.stable:
                break
            kept = finer
        if kept is self:
            return None
        kept.error = change
        return kept

    def notes(self) -> list[str]:
        if not self.error > self.max_error:
            return []
        return [
            f"The integral over the effects still changed by {self.error:.2g} at {self.counts[0]} nodes, the most "
            "allowed, so the log-likelihood may be off by about that much."
        ]
