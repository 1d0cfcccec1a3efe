"""The latents in two parts: groups that are independent given the rest, and the rest.

With u the groups' latents and v the rest, G(v) = log ∫ exp F(u, v) du is a sum over the groups, each by adaptive
quadrature. Its gradient is the mean of F's over the nodes, and minus its Hessian is M = E(H) - D'D (Louis, 1982). D
has a row for each node of each group: the root of that node's share, times its score by v less the group's mean score.
M is the Schur complement of [[I, D], [D', E(H)]], so the usual sparse factor serves.

A link joins a group to one of the rest that its rows look up. Rows with no group are in a last, empty one. Everything
here is for one start, so that the leading axis is free for the nodes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.mixed.integrators.groups import Groups, Nodes, where_felt
from truetalent.mixed.joint_density import LOOSE, JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm, LinearMap
from truetalent.model.objective import BLOCK
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.cholesky_kernels import Edges
from truetalent.numerics.codes import factorize
from truetalent.numerics.ordering import SymbolicFactor, VariableSet, analyse_pattern, iterative_pattern
from truetalent.numerics.quadrature import LogRule
from truetalent.numerics.scatter import add_at, gather, sum_at
from truetalent.numerics.sparse_tensor import SparseTensor, add_tensors, contract


class SplitTerm(NamedTuple):
    term: LatentTerm
    group: Ints  # of each row
    own: list[int]  # those of a row's latents that are its group's
    links: dict[int, Ints]  # for each of the others, each row's link

    @property
    def rest(self) -> list[int]:
        """The look-ups that those others make."""
        return [j for j in self.term.predictors.lookups if j not in self.own]


class Split:
    """`members` are the groups' latents, (q, groups). There may be none, and then G is F."""

    def __init__(self, joint: JointDensity, members: Ints) -> None:
        self.joint, self.members, self.count = joint, members, members.shape[1]
        self.groups = Groups(joint.in_blocks(members)) if self.count else None
        self.group_of: Ints = np.full(joint.size, self.count)
        self.group_of[members] = np.arange(self.count)
        self.in_rest = self.group_of == self.count
        self.rest: Ints = np.flatnonzero(self.in_rest)
        self.terms: list[SplitTerm] = []
        for term in joint.terms:
            own = [j for j, places in enumerate(term.places) if not self.in_rest[places[0]]]
            group = self.group_of[term.places[own[0]]] if own else np.full(term.n, self.count)
            self.terms.append(SplitTerm(term, group, own, {j: p for j, p in enumerate(term.places) if j not in own}))
        self.link_group, self.link_latent = self._number_links()
        self.linked = int(np.searchsorted(self.link_group, self.count))  # the first links are those of real groups
        self.inside = joint.edges.take(self.in_rest[joint.edges.left] & self.in_rest[joint.edges.right])
        self.rest_entries = np.append(self.rest, self.inside.entry)  # where H's entries among the rest stand
        self._symbolic: dict[int, SymbolicFactor] = {}

    def _number_links(self) -> tuple[Ints, Ints]:
        """Turn the terms' latents into links, and give each link's group and latent."""
        if not self.count:
            return self.group_of, self.rest
        lookups = [(part, j) for part in self.terms for j in part.links]
        groups = np.concatenate([part.group for part, _ in lookups])
        latents = np.concatenate([part.links[j] for part, j in lookups])
        codes, rows = factorize([groups, latents], [self.count + 1, self.joint.size])
        ends = np.cumsum([part.term.n for part, _ in lookups])
        for (part, j), links in zip(lookups, np.split(codes, ends[:-1]), strict=True):
            part.links[j] = links
        return groups[rows], latents[rows]

    def symbolic(self, nodes: int) -> SymbolicFactor:
        """Of the matrix whose variables are the rest, and then each node of each group."""
        if not self.count:
            return self.joint.symbolic
        if nodes not in self._symbolic:
            place, rest, added = np.cumsum(self.in_rest) - 1, len(self.rest), nodes * self.count
            sets = [one for one in self.joint.variable_sets if self.in_rest[one.starts[0]]]
            sets = [replace(one, starts=place[one.starts].tolist()) for one in sets]
            at_nodes = rest + self.count * np.arange(nodes)[:, None] + self.link_group[: self.linked]
            left = np.append(place[self.inside.left], np.tile(place[self.link_latent[: self.linked]], nodes))
            right = np.append(place[self.inside.right], at_nodes)
            edges = Edges(left, right, rest + added + np.arange(len(left)))
            if self.joint.symbolic.iterative:  # a group's nodes share their neighbours, and so are one block
                blocks = VariableSet(list(range(rest, rest + added, self.count)), self.count)
                self._symbolic.clear()  # they are large
                self._symbolic[nodes] = iterative_pattern([*sets, blocks], edges, self.joint.symbolic.probes)
            else:
                self._symbolic[nodes] = analyse_pattern([*sets, VariableSet([rest], added)], edges)
        return self._symbolic[nodes]

    def section(self, linear_maps: list[LinearMap], z: Floats, rule: LogRule, tolerance: float = LOOSE) -> "Section":
        """G at the rest of z, with the groups' nodes about their mode, which is sought from z."""
        joint, groups, v = self.joint, self.groups, z * self.in_rest
        if groups is None:
            value = joint.value_under(linear_maps, z)[0]
            return Section(self, linear_maps, z, value, np.zeros((1, joint.size)), np.ones((1, 1)), None)
        held = [
            part.term.moved(linear_map, part.term.looked_up(v, part.rest)).through(part.own)
            for part, linear_map in zip(self.terms, linear_maps, strict=True)
        ]
        mode = groups.joint.mode_under(held, z - v, tolerance)
        shifts = groups.unwhiten(mode, rule.points[:, None, :, None])
        sums = groups.integrate(
            mode, Nodes(shifts.__getitem__, rule.log_weights[:, None, None], -mode.factor.logdet / 2)
        )
        shares = np.column_stack([sums.shares[:, 0], np.full(len(shifts), 1 / len(shifts))])
        value = sums.value[0] - joint.standard @ v[0] ** 2 / 2
        return Section(self, linear_maps, mode.z + v, value, shifts[:, 0], shares, mode)


class RowsAtNodes(NamedTuple):
    """One term's rows, at some of the nodes."""

    number: int
    part: SplitTerm
    nodes: slice
    linear_map: LinearMap  # with the nodes' latents in its offsets
    shifts: SparseTensor  # of the group's latents, from their mode
    shares: Floats


class RestDerivatives(NamedTuple):
    gradient: Floats  # of G, with 0 for the groups' latents
    entries: Floats  # of E(H), among the rest
    scores: Floats  # (nodes, links), less their mean


class Slopes:
    """A derivative in the making: for each term, by its latent predictors (a,) and loadings (a, j), and by the rest."""

    def __init__(self, joint: JointDensity) -> None:
        self.terms: list[SparseTensor] = [{} for _ in joint.terms]
        self.by_latents = np.zeros((1, joint.size))

    def add(self, rows: RowsAtNodes, slopes: SparseTensor, shifts: SparseTensor | None = None) -> None:
        """Sum over the nodes. A slope by a latent predictor is also one by the loadings of the latents that moved."""
        moved = contract("a,j->aj", slopes, shifts or rows.shifts, rows.linear_map.loadings.__contains__)
        sums = {key: part.sum(axis=0, keepdims=True) for key, part in add_tensors(slopes, moved).items()}
        self.terms[rows.number] = add_tensors(self.terms[rows.number], sums)


def weighted(derivatives: SparseTensor, weights: Floats, order: int) -> SparseTensor:
    return {key: weights * part for key, part in derivatives.items() if len(key) == order}


@dataclass(frozen=True, eq=False)
class Section:
    """The groups integrated out, at one value of the rest."""

    split: Split
    linear_maps: list[LinearMap]
    z: Floats  # (1, latents): the rest, and the groups' mode given them
    value: float  # G
    shifts: Floats  # (nodes, latents)
    shares: Floats  # (nodes, groups + 1)
    mode: Mode | None  # the groups', with the rest held

    @cached_property
    def centred_maps(self) -> list[LinearMap]:
        terms = zip(self.split.joint.terms, self.linear_maps, strict=True)
        return [LinearMap(term.at(linear_map, self.z), linear_map.loadings) for term, linear_map in terms]

    def rows(self) -> Iterator[RowsAtNodes]:
        """Each term, at as many nodes at a time as fit in the cache."""
        for i, (part, linear_map) in enumerate(zip(self.split.terms, self.centred_maps, strict=True)):
            step = max(1, BLOCK // part.term.n)
            for nodes in (slice(start, start + step) for start in range(0, len(self.shares), step)):
                shifts, shares = (
                    part.term.looked_up(self.shifts[nodes], part.own),
                    gather(self.shares[nodes], part.group),
                )
                yield RowsAtNodes(i, part, nodes, part.term.moved(linear_map, shifts), shifts, shares)

    @cached_property
    def derivatives(self) -> RestDerivatives:
        split, joint = self.split, self.split.joint
        scores, seconds = np.zeros((len(self.shares), len(split.link_group))), Slopes(joint).terms
        for i, part, nodes, linear_map, _, shares in self.rows():
            partials = where_felt(part.term.predictors.two_derivatives(linear_map.values), shares)
            by_lookup = contract("a,aj->j", partials, linear_map.through(part.rest).loadings)
            for (j,), score in part.term.by_latent(by_lookup).items():
                add_at(scores[nodes], part.links[j], score)
            means = {key: x.sum(axis=0, keepdims=True) for key, x in weighted(partials, shares, 2).items()}
            seconds[i] = add_tensors(seconds[i], means)
        entries = np.zeros((1, joint.symbolic.entries))
        entries[0, : joint.size] = joint.standard
        for part, linear_map, second in zip(split.terms, self.linear_maps, seconds, strict=True):
            part.term.add_latent_hessian(linear_map.through(part.rest), second, entries)
        mean = np.einsum("kl,kl->l", self.link_shares, scores)
        gradient = sum_at(split.link_latent, mean, joint.size) - joint.standard * self.z[0] * split.in_rest
        return RestDerivatives(gradient, entries[0], scores - mean)

    def mean(self) -> Floats:
        """z, with the groups' means in place of their mode."""
        return np.asarray(self.z[0] + np.einsum("kn,kn->n", gather(self.shares, self.split.group_of), self.shifts))

    @cached_property
    def link_shares(self) -> Floats:
        return gather(self.shares, self.split.link_group)

    @cached_property
    def weighted_scores(self) -> Floats:
        return self.link_shares * self.derivatives.scores

    @cached_property
    def diagonal(self) -> Floats:
        """Of M, by latent."""
        split, (_, entries, scores) = self.split, self.derivatives
        lost = sum_at(split.link_latent, np.einsum("kl,kl->l", self.weighted_scores, scores), split.joint.size)
        return entries[: split.joint.size] - lost

    @cached_property
    def response(self) -> Floats:
        """(q, real links): the derivative of the mean of each of a group's latents, by the link's latent."""
        split = self.split
        shifts = gather(self.shifts, split.members[:, split.link_group[: split.linked]])
        return np.asarray(np.einsum("kal,kl->al", shifts, self.weighted_scores[:, : split.linked]))

    def with_response(self, step: Floats) -> Floats:
        """A step in the rest, (..., latents), with the move that it brings in the groups' means."""
        split, whole = self.split, step.copy()
        moves = gather(step, split.link_latent[: split.linked])[..., None, :] * self.response
        whole[..., split.members] = sum_at(split.link_group[: split.linked], moves, split.count)
        return whole

    @cached_property
    def factor(self) -> Cholesky:
        """Its log determinant is M's."""
        split, (_, entries, scores) = self.split, self.derivatives
        symbolic, rest = split.symbolic(len(scores)), len(split.rest)
        border = (np.sqrt(self.link_shares) * scores)[:, : split.linked]
        known = [entries[split.rest], np.ones(symbolic.size - rest), entries[split.inside.entry], border.ravel()]
        return Cholesky(symbolic, np.concatenate([*known, np.zeros(symbolic.entries - sum(map(len, known)))])[None])

    def solve(self, sides: Floats) -> Floats:
        """M's inverse times the rest of (count, latents)."""
        rest, solved = self.split.rest, np.zeros(sides.shape)
        padded = np.zeros((1, len(sides), self.factor.symbolic.size))
        padded[0, :, : len(rest)] = sides[:, rest]
        solved[:, rest] = self.factor.solve(padded)[0, :, : len(rest)]
        return solved

    def inverse(self) -> tuple[Floats, Floats]:
        """S, the inverse of M, as entries of H; and S times each node's scores, times its share: (nodes, links)."""
        split, inverse = self.split, self.factor.inverse()[0]
        size, rest, nodes = self.factor.symbolic.size, len(split.rest), len(self.shares)
        inside, border, _ = np.split(inverse[size:], len(split.inside.entry) + np.array([0, nodes * split.linked]))
        entries, pulls = np.zeros((1, split.joint.symbolic.entries)), np.zeros(self.link_shares.shape)
        entries[0, split.rest_entries] = np.append(inverse[:rest], inside)
        pulls[:, : split.linked] = -border.reshape(nodes, split.linked)
        return entries, pulls * np.sqrt(self.link_shares)
