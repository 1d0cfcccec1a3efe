"""Adaptive Gauss-Hermite quadrature, where each row has one group and the integral is a product over groups.

A group's nodes are z = mode + M x, with M M' the inverse of its block of H. The gradient follows the nodes as they
move with the parameters, so it is exact for any number of them.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.joint import Joint, Mode
from truetalent.engine.effects.keyed import Keyed, added, contract
from truetalent.engine.effects.laplace import Direct
from truetalent.engine.effects.line import Line
from truetalent.engine.effects.scatter import add_at, pick, spread_to, total
from truetalent.engine.effects.stages import Bordered
from truetalent.engine.objective import BLOCK
from truetalent.engine.threads import Found, spread

MOST_POINTS = 10_000  # for one group
MOST_WORK = 100_000_000  # points times rows, in one evaluation
_DF = 8  # of the proposals for draws


class Rule(NamedTuple):
    points: Floats  # (points, q)
    log_weights: Floats  # (points, 1, 1), for a plain integral over x
    laid: bool = False  # then the points are shifts of the latents, (points, 1, latents), with weights for each group


class Scores(NamedTuple):
    """Moments of the log joint's slopes by the parameters, in the place of an Expansion about a mode."""

    mode: Mode
    gradient: Floats  # their mean
    products: Floats  # with plentiful groups the information (BHHH); otherwise a diagonal that serves only for scale
    tangent: Floats  # their covariance with the latents, which is the slope of the latents' mean

    def information(self) -> tuple[Floats, Floats]:
        return self.products[None], self.tangent[None]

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
    return Rule(x[grid], logs[grid].sum(axis=1)[:, None, None])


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
        # Whether the spread of the groups' own slopes shows the curvature.
        self.plentiful = self.groups > 10 * joint.parameters and all(line.places for line in joint.lines)

    def ladder(self) -> list[int]:
        """The numbers of nodes for each effect that can be afforded."""
        counts = (5, 9, 17, 33, 65, 129, 257) if self.size == 1 else (3, 5, 8, 12, 18, 27, 41, 62)[self.size == 2 :]
        return [n for n in counts if n**self.size <= min(MOST_POINTS, MOST_WORK / self.joint.rows)]

    def _shifts(self, mode: Mode, x: Floats) -> Floats:
        """M x as latents, for x that broadcasts to (points, starts, q, groups)."""
        roots, shifts = mode.factor.states[0][0], np.empty((len(x), *mode.z.shape))
        for a, members in enumerate(self.stage.members):
            shifts[..., members[0] : members[-1] + 1] = sum(roots[:, b, a] * x[:, :, b] for b in range(a, self.size))
        return shifts

    def _nodes(self, mode: Mode, rule: Rule, part: slice = slice(None)) -> Floats:
        return rule.points[part] if rule.laid else self._shifts(mode, rule.points[part, None, :, None])

    def _parts(self, mode: Mode, rule: Rule) -> list[slice]:
        step = max(1, BLOCK // (len(mode.z) * self.joint.rows))
        return [slice(start, start + step) for start in range(0, len(rule.points), step)]

    def _over(self, mode: Mode, rule: Rule, work: Callable[[slice, Floats], Found]) -> Iterator[tuple[slice, Found]]:
        """Some of the points at a time, with what `work` makes of them and of their shifts."""
        parts, size = self._parts(mode, rule), len(rule.points) * len(mode.z) * self.joint.rows

        def quietly(part: slice) -> Found:
            with np.errstate(all="ignore"):
                return work(part, self._nodes(mode, rule, part))

        return zip(parts, spread(quietly, parts, size // 8), strict=True)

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
        for part, heights in self._over(mode, rule, lambda _, shifts: self._heights(mode, mode.z + shifts)):
            shares[part] = heights + rule.log_weights[part]
        top = shares.max(axis=0)
        shares = np.exp(shares - top, out=shares)
        sums = shares.sum(axis=0)
        value = self.joint.constant + total(top + np.log(sums)) - (0 if rule.laid else 0.5 * mode.factor.logdet)
        for line, frame, owner in zip(self.joint.lines, mode.frames, self._owners, strict=True):
            if owner is None:
                value += total(spread_to(line.channels.height(frame.values)[0], (len(value), line.n)))
        shares /= sums
        return np.where(np.isfinite(value + mode.value), value, -np.inf), shares

    def direct(self, mode: Mode, rule: Rule, shares: Floats) -> Direct:
        joint, members, roots = self.joint, self.stage.members, mode.factor.states[0][0]
        slopes: list[Keyed] = [{} for _ in joint.lines]
        by_mode, by_x = np.zeros(mode.z.shape), np.zeros(roots.shape)
        for part in self._parts(mode, rule):
            shifts = self._nodes(mode, rule, part)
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
        gradient, totals = np.zeros((1, joint.parameters)), [0.0] * 4
        for line, frame, owner in zip(lines, mode.frames, self._owners, strict=True):
            if owner is None:
                line.pull(line.channels.pulls(frame.values), line.channels.firsts(frame.values), gradient)

        def sums(part: slice, shifts: Floats) -> list[Any]:
            share, own = shares[part], np.zeros((len(shifts), joint.parameters, self.groups))
            for line, frame, owner in zip(lines, mode.frames, self._owners, strict=True):
                if owner is not None:
                    values = line.at(frame, mode.z + shifts[:, 0])
                    slopes = contract("sa,a->s", line.channels.pulls(values), line.channels.firsts(values))
                    for (s,), weight in slopes.items():
                        line.cross(s, owner, weight, own)
            own = np.where(share > 1e-100, own, 0)  # a point with no weight may have an infinite slope
            weighted = share * own
            moved = [pick(x, self._group) * shifts for x in (weighted, share)]
            return [x.sum(axis=0) for x in (weighted, weighted * own, *moved)]

        for _, found in self._over(mode, rule, sums):
            totals = [so_far + more for so_far, more in zip(totals, found, strict=True)]
        means, squares, tangent, centre = map(np.asarray, totals)
        scales = np.diag(squares.sum(axis=1))
        products = means @ means.T + 1e-6 * scales if self.plentiful else scales
        return Scores(mode, gradient + means.sum(axis=1), products, tangent - pick(means, self._group) * centre)

    def moments(self, mode: Mode, rule: Rule, shares: Floats) -> tuple[Floats, Floats]:
        """At one start: the means, and each block's covariance (groups, q, q)."""
        shares, shifts = shares[:, 0], self._nodes(mode, rule)[:, 0]
        weights = pick(shares, self._group)
        mean = np.einsum("kn,kn->n", weights, shifts)
        own = pick(shifts - mean, self.stage.members)
        return mode.z[0] + mean, np.einsum("kag,kbg->gab", shares[:, None] * own, own)

    def shape(self, mode: Mode, rule: Rule, shares: Floats, mean: Floats) -> Floats:
        """At one start, each latent's skewness and excess kurtosis."""
        shifts = self._nodes(mode, rule)[:, 0] + mode.z[0] - mean
        squares = pick(shares[:, 0], self._group) * shifts * shifts
        second, third, fourth = (np.sum(squares * x, axis=0) for x in (1, shifts, shifts * shifts))
        return np.array([third / second**1.5, fourth / second**2 - 3])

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
