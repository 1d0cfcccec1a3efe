"""Sums over nodes, where each row has one group and so the integral is a product of small ones, one for each group.

Arrays are (nodes, starts, ...), so that what has a leading axis of starts broadcasts.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.integrators.base import Integrator, LatentMoments, Locate
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.model.objective import BLOCK
from truetalent.numerics.scatter import add_at, gather, sum_rows
from truetalent.numerics.sparse_tensor import SparseTensor
from truetalent.numerics.threads import Result, parallel_map

PLAIN_NODES = {True: 33, False: 5}  # by whether the effects are normal; a need for more is a sign of heavy tails
NO_WEIGHT = 1e-100  # a node's share below which it adds nothing, even where its slope is infinite
_PROPOSAL_DF = 8  # Student's tails cover a skewed conditional
_MAX_METROPOLIS_STEPS = 30
_UNMOVED = 0.01  # the share of groups that may still be at their first proposal
_BEYOND_CHANCE = 0.01  # of the change that is allowed

Rung = TypeVar("Rung")


class Nodes(NamedTuple):
    shifts: Callable[[slice], Floats]  # of the latents from the mode, at some of the nodes: (nodes, starts, latents)
    log_weights: Floats  # broadcasts to (nodes, starts, groups)
    log_volume: Floats | float = 0.0  # what the weights leave out, for all the groups together


class Sums(NamedTuple):
    nodes: Nodes
    value: Floats  # the marginal log-likelihood
    shares: Floats  # each node's, of its group's integral


class Groups:
    """A joint density whose Hessian has a block for each group, of q latents. Any others are held, in the offsets."""

    def __init__(self, joint: JointDensity) -> None:
        assert joint.group_kernel
        self.joint, self.members, self.blocks = joint, joint.group_kernel.members, joint.group_kernel.blocks
        self.q, self.count = self.members.shape
        self.of_latent = np.full(joint.size, -1)
        self.of_latent[self.members] = np.arange(self.count)
        self.of_rows = [
            next((self.of_latent[places] for places in term.places if self.of_latent[places[0]] >= 0), None)
            for term in joint.terms
        ]

    def unwhiten(self, mode: Mode, x: Floats) -> Floats:
        """M x as latents, where M M' is each block's inverse, for x that broadcasts to (nodes, starts, q, groups)."""
        roots, shifts = mode.factor.states[0][0], np.zeros((len(x), *mode.z.shape))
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
        totals, shares = log_sums(shares, axis=0)
        value = self.joint.constant + sum_rows(totals) + nodes.log_volume
        for term, linear_map, group in zip(self.joint.terms, mode.linear_maps, self.of_rows, strict=True):
            if group is None:
                value += term.total(linear_map.values, len(value))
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


def where_felt(derivatives: SparseTensor, shares: Floats) -> SparseTensor:
    """With 0 at the nodes that have no share, where a derivative may be infinite."""
    if shares.min() >= NO_WEIGHT:
        return derivatives
    return {key: np.where(shares < NO_WEIGHT, 0, part) for key, part in derivatives.items()}


def log_sums(logs: Floats, axis: int) -> tuple[Floats, Floats]:
    """The log of the sum of the exponentials, and each one's share of it. What is not a number adds nothing."""
    shares = np.fmax(logs, -np.inf)
    top = np.maximum(shares.max(axis=axis, keepdims=True), np.finfo(float).min)
    shares -= top
    sums = np.exp(shares, out=shares).sum(axis=axis, keepdims=True)
    shares /= np.maximum(sums, 1)
    return np.squeeze(top + np.log(sums), axis), shares


def first_stable(ladder: list[Rung], value: Callable[[Rung], float], stable: float) -> tuple[Rung, float]:
    """The coarsest of some ever finer rules whose value the next two confirm, and the last change that counts.

    Two rules can agree by chance, so one confirmation serves only where it is far closer than it need be.
    """
    kept, error, before = 0, 0.0, value(ladder[0]) if len(ladder) > 1 else 0.0
    for i in range(1, len(ladder)):
        here = value(ladder[i])
        change, before = abs(here - before), here
        if change > stable and here > -np.inf:
            kept, error = i, change
            continue
        error = change
        if i > kept + 1 or not change > stable * _BEYOND_CHANCE:
            break
    return ladder[kept], error


class NodeIntegrator(Integrator):
    """An integrator that sums each group on the first of `counts` nodes, and is refined by taking the next."""

    stable: ClassVar[float]  # the change in the log-likelihood below which more nodes are not worth having

    def __init__(self, groups: Groups, counts: list[int]) -> None:
        self.joint, self.groups, self.counts, self.error = groups.joint, groups, counts, 0.0

    def value_from(self, theta: Floats, mode: Mode) -> float:
        """Its value, given the mode of a coarser one."""
        return float(self.value(mode)[0])

    def ladder(self) -> list[Self]:
        """Itself, and each finer one."""
        ladder = [self, *(copy(self) for _ in self.counts[1:])]
        for first, finer in enumerate(ladder):
            finer.counts = self.counts[first:]
        return ladder

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        """With about twice the nodes, and twice again, until the value is stable. The last change is its error."""
        mode = locate(theta)

        def value(one: Self) -> float:
            return float(self.value(mode)[0]) if one is self else one.value_from(theta, mode)

        kept, change = first_stable(self.ladder(), value, self.stable)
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
