"""Laplace's error, level by level: each of the rest is integrated by quadrature with the others held at the mode.

The sum of those errors is the whole of it where the levels are independent, as nested ones are once their members are
integrated out. Where they share rows or groups it leaves out what pairs of them add.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.integrators.groups import log_sums, where_felt
from truetalent.mixed.integrators.split import RowsAtNodes, Section, Slopes, Split, weighted
from truetalent.numerics.quadrature import LogRule
from truetalent.numerics.scatter import add_at, gather, sum_at
from truetalent.numerics.sparse_tensor import SparseTensor, add_tensors

_MAX_STAND_OFF = 3.0  # in sds of the effect; it bounds b where a level's rows have curvatures that cancel


class Levels:
    """One effect among the rest. A group that has one link to it moves with that level, however far that goes."""

    def __init__(self, split: Split, span: slice) -> None:
        self.span, self.size = span, span.stop - span.start
        self.links = np.flatnonzero((split.link_latent >= span.start) & (split.link_latent < span.stop))
        self.level, self.group = split.link_latent[self.links] - span.start, split.link_group[self.links]
        self.sole = np.flatnonzero((np.bincount(self.group)[self.group] == 1) & (self.group < split.count))
        # Links are numbered among this effect's. One more takes the rows that no level moves.
        number, of_group = np.full(len(split.link_group), -1), np.full(split.count + 1, len(self.links))
        number[self.links], of_group[self.group[self.sole]] = np.arange(len(self.links)), self.sole
        self.nested = len(self.sole) == len(self.links) and split.count > 0  # and so its levels are independent
        self.moves: list[list[tuple[int | None, Ints]]] = []  # for each term: a latent of its rows, and their links
        for part in split.terms:
            direct: list[tuple[int | None, Ints]] = [(j, number[x]) for j, x in part.links.items() if number[x[0]] >= 0]
            carried = part.own and len(self.sole) and not direct
            self.moves.append([(None, of_group[part.group])] if carried else direct)


class _Move(NamedTuple):
    """Some rows, with one of their levels at one of its nodes."""

    node: int
    links: Ints
    shifts: SparseTensor  # of the rows' latents


class LevelSums:
    """`errors` has each level's log integral less Laplace's value for it."""

    def __init__(self, levels: Levels, section: Section, rule: LogRule) -> None:
        self.levels, self.section = levels, section
        split, span, points = section.split, levels.span, rule.points[:, 0]
        self.precision = section.diagonal[span]
        self.offsets = points[:, None] / np.sqrt(self.precision)  # (nodes, levels)
        self._follow = np.zeros(split.joint.size)  # how far each group's latents go for a unit step in its level
        members = split.members[:, levels.group[levels.sole]]
        self._follow[members] = section.response[:, levels.links[levels.sole]]
        self._by_link = np.column_stack([gather(self.offsets, levels.level), np.zeros(len(points))])
        changes = np.zeros((len(points), len(section.shares), len(levels.links) + 1))
        for rows in self._rows():
            log_density = rows.part.term.predictors.log_density
            (before,) = log_density(rows.linear_map.values)
            for node, links, shifts in self._moves(rows):
                (after,) = log_density(rows.part.term.moved(rows.linear_map, shifts).values)
                add_at(changes[node, rows.nodes], links, after - before)
        for own in members if len(levels.sole) else ():
            steps = (self._by_link[:, levels.sole] * self._follow[own])[:, None]
            start = section.z[:, own] + section.shifts[:, own]
            changes[..., levels.sole] -= split.joint.standard[own] * steps * (start + steps / 2)
        self._shares = gather(section.shares, levels.group)
        log_shares, by_link = np.log(self._shares), np.empty((len(points), len(levels.links)))
        for own, total in zip(changes[..., :-1], by_link, strict=True):
            total[:], own[:] = log_sums(own + log_shares, axis=0)
        changes[..., -1] = 0
        self._within = changes  # each node's share of its group, given the node of its level
        logs = sum_at(levels.level, by_link, levels.size) + rule.log_weights[:, None]
        logs -= split.joint.standard[span] * self.offsets * (section.z[:, span] + self.offsets / 2)
        totals, self.masses = log_sums(logs, axis=0)
        self.errors = totals - LOG_ROOT_TAU
        self.size = float(np.abs(self.errors).sum())  # with none cancelling another

    def _rows(self) -> Iterator[RowsAtNodes]:
        return (rows for rows in self.section.rows() if self.levels.moves[rows.number])

    def _moves(self, rows: RowsAtNodes) -> Iterator[_Move]:
        follow = rows.part.term.looked_up(self._follow, rows.part.own if len(self.levels.sole) else ())
        for j, links in self.levels.moves[rows.number]:
            for node in np.flatnonzero(self._by_link.any(axis=1)).tolist():
                steps = gather(self._by_link[node], links)
                shifts = {key: steps * part for key, part in follow.items()}
                yield _Move(node, links, shifts if j is None else shifts | rows.part.term.by_lookup({(j,): steps}))

    def mean(self) -> Floats:
        """Of each level, from the mode."""
        return np.asarray(np.sum(self.masses * self.offsets, axis=0))

    def carried(self) -> Floats:
        """How far the groups' nodes go with their levels, on average, by latent."""
        split, levels = self.section.split, self.levels
        means = np.zeros(split.count + 1)
        means[levels.group[levels.sole]] = self.mean()[levels.level[levels.sole]]
        return self._follow * gather(means, split.group_of)

    def _link_masses(self, masses: Floats) -> Floats:
        """(nodes of the level, links + 1). Times `_within`, they are the joint posterior of both kinds of node."""
        return np.pad(gather(masses, self.levels.level), ((0, 0), (0, 1)))

    def reweighting(self, masses: Floats) -> Floats:
        """(nodes, groups + 1): how each node's share of its group changes, when the levels are free to move."""
        shares = np.einsum("nkl,nl->kl", self._within, self._link_masses(masses))[:, :-1]
        change = sum_at(self.levels.group, shares - self._shares, self.section.split.count + 1)
        change[:, -1] = 0
        return change

    def add_slopes(self, masses: Floats, slopes: Slopes) -> None:
        """The derivatives of the levels' log integrals less G's, apart from what `reweighting` gives."""
        link_masses, span = self._link_masses(masses), self.levels.span
        away = np.einsum("nkl,nl->kl", self._within, link_masses * self._by_link.any(axis=1, keepdims=True))
        for rows in self._rows():
            term = rows.part.term
            firsts = where_felt(term.predictors.first_derivatives(rows.linear_map.values), rows.shares)
            for _, links in self.levels.moves[rows.number]:
                slopes.add(rows, weighted(firsts, -gather(away[rows.nodes], links), 1))
            for node, links, shifts in self._moves(rows):
                weight = gather(self._within[node, rows.nodes] * link_masses[node], links)
                firsts = term.predictors.first_derivatives(term.moved(rows.linear_map, shifts).values)
                slopes.add(
                    rows, weighted(where_felt(firsts, np.abs(weight)), weight, 1), add_tensors(rows.shifts, shifts)
                )
        slopes.by_latents[0, span] -= self.section.split.joint.standard[span] * np.sum(masses * self.offsets, axis=0)


class Correction:
    """What some effects' levels add to Laplace's value: each its own error, and each pair a term of second order.

    A level touches others through its rows' score, whose mean is not its value at the mode. It is as if the level
    stood at b from there, where b = -mean / w and w is its rows' share of its precision. With D for the diagonal of
    M and t = D b, the other levels' answer to that adds t' (1/M - 1/D) t / 2.
    """

    def __init__(self, section: Section, sums: list[LevelSums]) -> None:
        self.section, self.sums = section, sums
        means = np.zeros(section.split.joint.size)
        for one in sums:
            means[one.levels.span] = one.mean()
        self._diagonal = np.where(section.split.in_rest, section.diagonal, 1)
        w = self._diagonal - section.split.joint.standard
        size = w * w + (means / (2 * _MAX_STAND_OFF)) ** 2 + 1e-12
        self._b = -means * w / size
        self._b_by_mean = -(w + self._b * means / (2 * _MAX_STAND_OFF**2)) / size
        self._b_by_w = -(means + 2 * self._b * w) / size
        self._t = self._diagonal * self._b
        self._answer = section.solve(self._t[None])[0] if sums else means
        self.shift = self._answer - self._b  # of each of the rest's mean, in answer to the others
        self.own = float(sum(one.errors.sum() for one in sums))
        self.pairs = float(self._t @ self.shift / 2)

    def add_slopes(self, slopes: Slopes, inverse: Floats, pulls: Floats) -> Floats:
        """Its derivative by M goes into `Section.inverse`'s two arrays. Gives what goes through the nodes' shares."""
        section, split, answer = self.section, self.section.split, self._answer
        reweighting = np.zeros(section.shares.shape)
        if not self.sums:
            return reweighting
        by_b = self._diagonal * self.shift
        by_diagonal = self._b * (answer - self._b / 2) + by_b * self._b_by_w
        for one in self.sums:
            span = one.levels.span
            masses = one.masses * (1 + (by_b * self._b_by_mean)[span] * (one.offsets - one.mean()))
            one.add_slopes(masses, slopes)
            reweighting += one.reweighting(masses)
            by_diagonal[span] += 1 / (2 * one.precision)
        inverse[0, : len(answer)] += answer * answer - 2 * by_diagonal
        inverse[0, split.inside.entry] += answer[split.inside.left] * answer[split.inside.right]
        linked = gather(answer, split.link_latent)
        along = sum_at(split.link_group, section.weighted_scores * linked, split.count + 1)
        pulls += gather(along, split.link_group) * linked
        pulls -= 2 * section.weighted_scores * gather(by_diagonal, split.link_latent)
        return reweighting
