"""Adaptive Gauss-Hermite quadrature, where each row has one group and the integral is a product over groups.

A group's nodes are z = mode + M x, with M M' the inverse of its block of H. The gradient follows the nodes as they
move with the parameters, so it is exact for any number of them.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.joint import Joint, Mode
from truetalent.engine.effects.keyed import Keyed, added, contract
from truetalent.engine.effects.laplace import Direct
from truetalent.engine.effects.line import Line
from truetalent.engine.effects.scatter import add_at, pick, spread_to, total
from truetalent.engine.effects.stages import Bordered
from truetalent.engine.objective import BLOCK

MOST_POINTS = 10_000  # for one group
MOST_WORK = 100_000_000  # points times rows, in one evaluation
_DF = 8  # of the proposals for draws


class Rule(NamedTuple):
    points: Floats  # (points, q)
    log_weights: Floats  # for a plain integral over x


class Scores(NamedTuple):
    """Moments of the log joint's slopes by the parameters, in the place of an Expansion about a mode."""

    mode: Mode
    gradient: Floats  # their mean
    squares: Floats  # their mean squares, which serve only as scales
    tangent: Floats  # their covariance with the latents, which is the slope of the latents' mean

    def information(self) -> tuple[Floats, Floats]:
        return np.diag(self.squares[0])[None], self.tangent[None]

    def misfit(self) -> Floats:
        return np.zeros(self.gradient.shape)


@cache
def rule(nodes: int, size: int, wide: bool) -> Rule:
    """A product rule without its far corners. A `wide` one is stretched, for tails heavier than a normal's."""
    x, weights = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.indices((nodes,) * size).reshape(size, -1).T
    grid = grid[np.sum(x[grid] ** 2, axis=1) <= max(1.2 * x[-1] ** 2, 30)]
    logs = np.log(weights) + x * x / 2
    if wide:
        bend = max(4, x[-1] / 6)
        x, logs = bend * np.sinh(x / bend), logs + np.log(np.cosh(x / bend))
    return Rule(x[grid], logs[grid].sum(axis=1))


def blocks_of(joint: Joint) -> Bordered | None:
    """The only stage of the factor, where that is a block for each group."""
    stage, *others = joint.plan.stages
    return stage if isinstance(stage, Bordered) and not others and not len(stage.rest) else None


class Quadrature:
    """Arrays are (points, starts, ...), so that what has a leading axis of starts broadcasts."""

    def __init__(self, joint: Joint, stage: Bordered) -> None:
        self.joint, self.stage = joint, stage
        self.size, self.groups = stage.members.shape
        group = np.empty(joint.size, np.intp)
        group[stage.members] = np.arange(self.groups)
        self._group = group
        self._owners = [group[line.places[0]] if line.places else None for line in joint.lines]

    def ladder(self, counts: tuple[int, ...]) -> list[int]:
        """Those numbers of nodes for each effect that can be afforded."""
        return [n for n in counts if n**self.size <= min(MOST_POINTS, MOST_WORK / self.joint.rows)]

    def _shifts(self, mode: Mode, x: Floats) -> Floats:
        """M x as latents, for x that broadcasts to (points, starts, q, groups)."""
        roots, shifts = mode.factor.states[0][0], np.empty((len(x), *mode.z.shape))
        for a, members in enumerate(self.stage.members):
            shifts[..., members[0] : members[-1] + 1] = sum(roots[:, b, a] * x[:, :, b] for b in range(a, self.size))
        return shifts

    def _chunks(self, mode: Mode, points: Floats) -> Iterator[tuple[slice, Floats]]:
        step = max(1, BLOCK // (len(mode.z) * self.joint.rows))
        for start in range(0, len(points), step):
            yield slice(start, start + step), self._shifts(mode, points[start : start + step, None, :, None])

    def _heights(self, mode: Mode, z: Floats) -> Floats:
        """Each group's share of the log joint, up to a constant."""
        heights = pick(-0.5 * self.joint.standard * z * z, self.stage.members).sum(axis=2)
        for line, frame, owner in zip(self.joint.lines, mode.frames, self._owners, strict=True):
            if owner is not None:
                add_at(heights, owner, line.channels.height(line.at(frame, z))[0])
        return np.where(heights < np.inf, heights, -np.inf)

    def integrate(self, mode: Mode, rule: Rule) -> tuple[Floats, Floats]:
        """The marginal log-likelihood, and each point's share of its group's integral."""
        shares = np.empty((len(rule.points), len(mode.z), self.groups))
        for part, shifts in self._chunks(mode, rule.points):
            shares[part] = self._heights(mode, mode.z + shifts) + rule.log_weights[part, None, None]
        top = shares.max(axis=0)
        shares = np.exp(shares - top, out=shares)
        sums = shares.sum(axis=0)
        value = self.joint.constant + total(top + np.log(sums)) - 0.5 * mode.factor.logdet
        for line, frame, owner in zip(self.joint.lines, mode.frames, self._owners, strict=True):
            if owner is None:
                value += total(spread_to(line.channels.height(frame.values)[0], (len(value), line.n)))
        shares /= sums
        return np.where(np.isfinite(value + mode.value), value, -np.inf), shares

    def direct(self, mode: Mode, rule: Rule, shares: Floats) -> Direct:
        joint, members, roots = self.joint, self.stage.members, mode.factor.states[0][0]
        slopes: list[Keyed] = [{} for _ in joint.lines]
        by_mode, by_x = np.zeros(mode.z.shape), np.zeros(roots.shape)
        for part, shifts in self._chunks(mode, rule.points):
            z, share = mode.z + shifts, shares[part]
            by_z = -joint.standard * z * pick(share, self._group)
            for i, (line, frame, owner) in enumerate(zip(joint.lines, mode.frames, self._owners, strict=True)):
                if owner is None:
                    slopes[i] = slopes[i] or line.channels.firsts(frame.values)
                    continue
                weight = pick(share, owner)
                firsts = {a: weight * first for a, first in line.channels.firsts(line.at(frame, z)).items()}
                if share.min() < 1e-100:  # a point with no weight adds nothing, even where its slope is infinite
                    firsts = {a: np.where(weight < 1e-100, 0, first) for a, first in firsts.items()}
                line.push(frame, firsts, by_z)
                parts = firsts | contract("a,j->aj", firsts, line.looked_up(shifts), frame.loadings.__contains__)
                slopes[i] = added(slopes[i], {key: part.sum(axis=0) for key, part in parts.items()})
            by_mode += by_z.sum(axis=0)
            by_x += np.einsum("ksag,kb->sabg", pick(by_z, members), rule.points[part])
        # From the derivative by M to that by H, through the Cholesky factor: only the upper triangle counts.
        upper = np.triu(np.einsum("sabg,sbcg->sgac", roots, by_x) + np.eye(self.size))
        inverse = np.zeros((len(mode.z), joint.plan.entries))
        inverse[:, self.stage.blocks] = np.einsum("sbag,sgbc,scdg->sadg", roots, upper + np.triu(upper, 1).mT, roots)
        return Direct(slopes, by_mode, inverse)

    def scores(self, mode: Mode, rule: Rule, shares: Floats, lines: list[Line]) -> Scores:
        """At one start, for a rule so fine that it does not matter where its points lie."""
        joint = self.joint
        gradient, squares = np.zeros((2, 1, joint.parameters))
        means, tangent = np.zeros((joint.parameters, self.groups)), np.zeros((joint.parameters, joint.size))
        centre = np.zeros(joint.size)
        for part, shifts in self._chunks(mode, rule.points):
            share, own = shares[part], np.zeros((len(shifts), joint.parameters, self.groups))
            for line, frame, owner in zip(lines, mode.frames, self._owners, strict=True):
                values = line.at(frame, mode.z + shifts[:, 0])
                pulls, firsts = line.channels.pulls(values), line.channels.firsts(values)
                if owner is not None:
                    for (s,), weight in contract("sa,a->s", pulls, firsts).items():
                        line.cross(s, owner, weight, own)
                elif not part.start:
                    line.pull(pulls, firsts, gradient)
            weighted = np.where(share > 1e-100, share * own, 0)  # a point with no weight may have an infinite slope
            means += weighted.sum(axis=0)
            squares += np.where(share > 1e-100, weighted * own, 0).sum(axis=(0, 2))
            tangent += (pick(weighted, self._group) * shifts).sum(axis=0)
            centre += (pick(share, self._group) * shifts).sum(axis=(0, 1))
        return Scores(mode, gradient + means.sum(axis=1), squares, tangent - pick(means, self._group) * centre)

    def moments(self, mode: Mode, rule: Rule, shares: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """At one start: the means, each block's covariance (groups, q, q), and the skewness and excess kurtosis."""
        shares, shifts = shares[:, 0], self._shifts(mode, rule.points[:, None, :, None])[:, 0]
        weights = pick(shares, self._group)
        mean = np.einsum("kn,kn->n", weights, shifts)
        shifts -= mean
        second, third, fourth = (np.sum(weights * shifts**power, axis=0) for power in (2, 3, 4))
        own = pick(shifts, self.stage.members)
        covariance = np.einsum("kg,kag,kbg->gab", shares, own, own)
        return mode.z[0] + mean, covariance, third / second**1.5, fourth / second**2 - 3

    def draw(self, mode: Mode, rng: np.random.Generator) -> Floats:
        """A draw from each group's own conditional, by independence Metropolis until the start is forgotten."""
        shape = (1, len(mode.z), self.size, self.groups)

        def proposed() -> tuple[Floats, Floats]:
            x = rng.standard_t(_DF, shape)
            z = mode.z + self._shifts(mode, x)
            return z[0], self._heights(mode, z)[0] + (_DF + 1) / 2 * np.log1p(x[0] ** 2 / _DF).sum(axis=1)

        (z, weight), unmoved = proposed(), np.ones(shape[1::2], bool)
        for _ in range(30):
            new, new_weight = proposed()
            taken = new_weight - weight > -rng.standard_exponential(weight.shape)
            z, weight = np.where(taken[:, self._group], new, z), np.where(taken, new_weight, weight)
            unmoved &= ~taken
            if unmoved[np.isfinite(mode.value)].sum() <= 0.01 * unmoved.size:
                break
        return z
