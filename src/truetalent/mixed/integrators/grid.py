"""Adaptive grids, where each row has one group and the integrand has kinks, limits or several peaks.

A group's non-smooth latents get a sinh grid, placed by their mean and covariance (Naylor and Smith) since the mode
says little. At each of its points the other latents are nearly normal, so a few Gauss-Hermite nodes serve.
"""

from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.mixed.integrators.base import Accuracy, Adaptation, Gradient, Information, LatentMoments, Locate
from truetalent.mixed.integrators.bias import distance
from truetalent.mixed.integrators.groups import NO_WEIGHT, Groups, NodeIntegrator, Nodes, Sums, log_sums
from truetalent.mixed.joint_density import Mode
from truetalent.mixed.latent_term import LatentTerm
from truetalent.mixed.smoothing import KinkDistances, Smoothing
from truetalent.model.objective import BLOCK
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.cholesky_kernels import inverse_block_factors
from truetalent.numerics.quadrature import hermite_log_rule, sinh_log_rule, sinh_spacing
from truetalent.numerics.scatter import gather
from truetalent.numerics.sparse_tensor import contract
from truetalent.numerics.threads import parallel_map

MAX_WORK = 20_000_000  # points times rows
_COUNTS: dict[int, tuple[int, ...]] = {1: (33, 65, 129, 257, 513), 2: (21, 31, 45, 65, 95)}  # by non-smooth effects
_SMOOTH_NODES = 3
_NODES_FOR_SCORES = 2  # exact for the scores and covariances of normal latents; their kurtosis takes three
_CENTRING_STEPS = 3  # always as many, so that the nodes move smoothly with the parameters
_MAX_PLACINGS = 12
_SETTLED_SHIFT = 0.05  # of the estimates on doubling the points, in standard errors; at most as much again is left
_MAX_SHIFT, _MAX_LOG_RATIO = 0.2, 0.5  # a grid serves while the squared shift in sds, and the variance, are this near
_STRAGGLERS, _FAR_OFF = 0.02, 3  # a share of the groups, and of those limits, that is not worth another pass
_FEW_GROUPS, _NARROWEST = 30, 0.25  # past the first, corners are smoothed less, down to this share
_GROUPS_PER_PARAMETER = 10  # from which the spread of the groups' own scores shows the curvature


class _Points(NamedTuple):
    """Those of a grid, each with the smooth latents at their mode."""

    shifts: Floats  # (points, latents)
    log_weights: Floats  # (points, groups)
    members: Ints  # the smooth latents, (each group's, groups)
    roots: Floats  # of their covariance at each point
    normal: bool  # whether they are exactly so

    def nodes(self, count: int) -> Nodes:
        """With this many Gauss-Hermite nodes for each smooth latent, at each point."""
        if not len(self.members):
            return Nodes(self.shifts[:, None].__getitem__, self.log_weights[:, None])
        inner = hermite_log_rule(count, len(self.members))
        every = np.repeat(self.shifts[None], len(inner.points), axis=0)
        every[..., self.members] += np.einsum("kbag,jb->jkag", self.roots, inner.points)
        logs = self.log_weights + inner.log_weights[:, None, None]
        return Nodes(every.reshape(-1, 1, every.shape[-1]).__getitem__, logs.reshape(-1, 1, logs.shape[-1]))


class Grid(NodeIntegrator):
    name, smooths, adaptation = "grid", True, Adaptation(rounds=5, steps=8, last_steps=8)
    stable, max_error, tolerance, difference_step, relative_error = 0.02, 0.1, 1e-3, 0.02, 1e-9
    exact_gradient, max_starts = False, 1

    def __init__(self, groups: Groups, counts: list[int], smoothing: Smoothing, nonsmooth: list[int]) -> None:
        """`nonsmooth` are places in a group."""
        super().__init__(groups, counts)
        self._smoothing, self._nonsmooth = smoothing, nonsmooth
        self._distances: KinkDistances | None = None
        self._placed: Floats | None = None  # the precision that the latest grid was laid out by
        self._latest: tuple[Mode, Sums] | None = None

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        if integrate != "auto" or not smoothing.exact.group_kernel:
            return None
        groups, names = Groups(smoothing.exact), smoothing.names
        firsts = [smoothing.latents.span(name).start for name in names]
        nonsmooth = [a for a in range(groups.q) if groups.members[a, 0] in firsts] or list(range(groups.q))
        work = groups.joint.rows * _SMOOTH_NODES ** (groups.q - len(nonsmooth))
        counts = [n for n in _COUNTS.get(len(nonsmooth), ()) if n ** len(nonsmooth) * work <= MAX_WORK]
        return cls(groups, counts, smoothing, nonsmooth) if len(counts) > 1 else None  # one could not be checked

    def has_information(self) -> bool:
        enough = self.groups.count > _GROUPS_PER_PARAMETER * self.joint.parameters
        return enough and all(term.places for term in self.joint.terms)

    def adapted(self, theta: Floats, locate: Locate) -> Self | None:
        """Each kink is smoothed over half a step of the grid, or with many groups, a corner over less.

        Smoothing biases every group alike, by the square of the width. What the grid misses of a sharper corner differs
        from group to group, and averages out. So the width shrinks to keep the bias the same in standard errors.
        """
        distances = self._smoothing.distances(theta, locate(theta) if self._distances else None)
        if distances is None:
            return None
        shares = np.full((len(distances.sd), 1), 0.5)
        shares[self._smoothing.corners] *= np.clip((_FEW_GROUPS / self.groups.count) ** 0.25, _NARROWEST, 1)
        distances = distances._replace(sd=distances.sd * shares * sinh_spacing(self.counts[0]))
        if self._distances and not distances.widths_changed(self._distances):
            return None
        new = copy(self)
        new.joint, new._distances = self._smoothing.smoothed(distances, 1, straight=False), distances
        new.groups = Groups(new.joint)
        return new

    def locate(self, theta: Floats, guess: Floats, tolerance: float) -> Mode:
        """Move each group's grid until it suits the moments that it measures. One that already does stays as it is."""
        joint, members, blocks = self.joint, self.groups.members, self.groups.blocks
        z, linear_maps, entries = guess.copy(), joint.linear_maps(theta), np.zeros((1, joint.symbolic.entries))
        entries[:, : joint.size] = 1
        entries = self._placed.copy() if self._placed is not None and z.any() else entries
        for _ in range(_MAX_PLACINGS):
            factor = Cholesky(joint.symbolic, entries.copy())
            mode = Mode(z.copy(), np.zeros(1), factor, 0 * z, linear_maps, entries.copy(), tolerance=0.0)
            sums = self._sums(mode)
            if sums.value[0] == -np.inf:
                return replace(mode, value=sums.value)
            mean, covariance = self.groups.mean_and_covariance(mode, sums)
            shift, precision = (mean - z[0])[members].T, entries[0, blocks].transpose(2, 0, 1)
            # A grid that is far off widens as it moves, and one that sees a single point does not collapse on to it.
            least = sinh_spacing(self.counts[0]) ** 2 / 4 * np.linalg.inv(precision)
            covariance += shift[:, None] * shift[..., None] / 4 + least
            ratios = np.abs(np.log(np.linalg.eigvals(precision @ covariance).real)).max(axis=1)
            misfits = np.fmax(np.einsum("ga,gab,gb->g", shift, precision, shift) / _MAX_SHIFT, ratios / _MAX_LOG_RATIO)
            off = misfits > 1
            if off.mean() <= _STRAGGLERS and not (misfits > _FAR_OFF).any():
                break
            z[0, members[:, off]] = mean[members[:, off]]
            entries[0, blocks[..., off]] = np.linalg.inv(covariance[off]).transpose(1, 2, 0)
        self._placed = mode.entries
        return mode

    def _sums(self, mode: Mode) -> Sums:
        if not (self._latest and self._latest[0] is mode):
            self._latest = mode, self._integrate(mode, _NODES_FOR_SCORES)
        return self._latest[1]

    def _integrate(self, mode: Mode, if_normal: int) -> Sums:
        """Where the smooth latents are exactly normal, their centre gives the value, and `if_normal` nodes share it."""
        grid = self._points(mode, self.counts[0])
        if not grid.normal:
            return self.groups.integrate(mode, grid.nodes(_SMOOTH_NODES))
        _, value, shares = self.groups.integrate(mode, grid.nodes(1))
        points, log_weights = hermite_log_rule(if_normal, len(grid.members))
        _, weights = log_sums(log_weights - np.vecdot(points, points) / 2, axis=0)
        return Sums(grid.nodes(if_normal), value, np.multiply.outer(weights, shares).reshape(-1, *shares.shape[1:]))

    def _is_normal_in(self, smooth: list[int], mode: Mode, shifts: Floats) -> bool:
        """Whether the curvature in these latents stays the same as they move, at the grid's ends and its middle."""
        z = np.tile(mode.z + shifts[[0, len(shifts) // 2, -1]], (2, 1))
        z[3:, self.groups.members[smooth]] += 1
        entries = self.joint.latent_derivatives(mode.linear_maps, z).entries
        curvatures = gather(entries, self.groups.blocks[np.ix_(smooth, smooth)])
        return np.allclose(curvatures[:3], curvatures[3:], rtol=1e-10, atol=0)

    def _points(self, mode: Mode, count: int) -> _Points:
        """At one start, whose `mode` holds each group's mean and precision."""
        joint, groups, size = self.joint, self.groups, len(self._nonsmooth)
        smooth = [a for a in range(groups.q) if a not in self._nonsmooth]
        order, (points, logs) = self._nonsmooth + smooth, sinh_log_rule(count, size)
        precision = mode.entries[0, groups.blocks[np.ix_(order, order)]].transpose(2, 0, 1)
        lower, shifts = np.linalg.cholesky(np.linalg.inv(precision)), np.empty((len(points), joint.size))
        shifts[:, groups.members[order]] = np.einsum("gab,kb->kag", lower[..., :size], points)
        logs = logs[:, None] + np.log(np.einsum("gaa->ga", lower)[:, :size]).sum(axis=1)
        if not smooth:
            return _Points(shifts, logs, groups.members[:0], np.zeros(0), normal=False)
        members, usual = groups.members[smooth], lower[:, size:, size:].T
        normal = self._is_normal_in(smooth, mode, shifts)
        reach = np.inf if normal else 2

        def centre(part: Floats) -> Floats:
            """Move some points to the mode of the smooth latents, in place. Gives the roots of their covariance."""
            for _ in range(1 if normal else _CENTRING_STEPS):
                _, gradient, entries = joint.latent_derivatives(mode.linear_maps, mode.z + part)
                roots = inverse_block_factors(gather(entries, groups.blocks[np.ix_(smooth, smooth)]))
                roots = np.where(np.isfinite(roots.sum(axis=(1, 2), keepdims=True)), roots, usual)
                step = np.einsum("kbag,kbg->kag", roots, np.einsum("kbag,kag->kbg", roots, gather(gradient, members)))
                part[:, members] += np.clip(np.nan_to_num(step), -reach, reach)
            return roots

        parts = np.array_split(shifts, min(len(shifts), 1 + len(shifts) * joint.rows // BLOCK))
        roots = np.concatenate(list(parallel_map(centre, parts, len(shifts) * joint.rows // 4)))
        return _Points(shifts, logs + np.log(np.einsum("kaag->kag", roots)).sum(axis=1), members, roots, normal)

    def value(self, mode: Mode) -> Floats:
        return self._sums(mode).value

    def value_from(self, theta: Floats, mode: Mode) -> float:
        trial, placed = self._placed_from(theta, mode)
        return float(trial.value(placed)[0])

    def _placed_from(self, theta: Floats, mode: Mode) -> tuple[Self, Mode]:
        """The smoothing narrows as the grid gets finer, and the grid is placed afresh."""
        trial = self.adapted(theta, lambda _: mode) or copy(self)
        return trial, trial.locate(theta[None], mode.z, 0.0)

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        """With many groups the estimates settle long before the value, which `accuracy` takes from the finest grid."""
        if self.has_information():
            mode = locate(theta)
            here = self.gradient(mode, self.joint.terms)
            for coarse, finer in pairwise(self.ladder()):
                trial, placed = finer._placed_from(theta, mode)
                before, here = here, trial.gradient(placed, trial.joint.terms)
                if distance(before, here) < _SETTLED_SHIFT:
                    return None if coarse is self else coarse
        return super().refined(theta, locate)

    def gradient(self, mode: Mode, terms: list[LatentTerm]) -> Gradient:
        """The mean of the log joint's scores, for a grid so fine that it does not matter where its points lie.

        The information is their outer product over groups (BHHH), or with few groups a diagonal that only sets the
        scale. Their covariance with the latents is the slope of the latents' mean.
        """
        groups, sums, gradient = self.groups, self._sums(mode), np.zeros((1, self.joint.parameters))
        for term, (values, _) in zip(terms, mode.linear_maps, strict=True):
            if not term.places:
                firsts = term.predictors.first_derivatives(values)
                term.add_parameter_gradient(term.predictors.jacobians(values), firsts, gradient)

        def moments(part: slice) -> list[Floats]:
            shifts, share = sums.nodes.shifts(part), sums.shares[part]
            scores = np.zeros((len(shifts), self.joint.parameters, groups.count))
            for term, linear_map, group in zip(terms, mode.linear_maps, groups.of_rows, strict=True):
                if group is not None:
                    values = term.at(linear_map, mode.z + shifts[:, 0])
                    jacobians, firsts = term.predictors.jacobians(values), term.predictors.first_derivatives(values)
                    for (s,), weight in contract("sa,a->s", jacobians, firsts).items():
                        term.designs[s].add_cross_products(group, weight, scores)
            scores = np.where(share > NO_WEIGHT, scores, 0)
            weighted = share * scores
            moved = [gather(x, groups.of_latent) * shifts for x in (weighted, share)]
            return [x.sum(axis=0) for x in (weighted, weighted * scores, *moved)]

        totals: list[Any] = [0.0] * 4
        for _, part in groups.over(mode, sums.nodes, moments):
            totals = [so_far + more for so_far, more in zip(totals, part, strict=True)]
        means, squares, tangent, centre = totals
        scales, tangent = np.diag(squares.sum(axis=1)), tangent - gather(means, groups.of_latent) * centre
        matrix = means @ means.T + 1e-6 * scales if self.has_information() else scales
        information = Information(matrix[None], tangent[None], np.zeros(gradient.shape))
        return Gradient(sums.value, gradient + means.sum(axis=1), lambda: information)

    def moments(self, mode: Mode) -> LatentMoments:
        tangent = self.gradient(mode, self.joint.terms).information().tangent[0]
        return self.groups.moments(mode, self._integrate(mode, _SMOOTH_NODES), tangent)

    def accuracy(self, theta: Floats, locate: Locate) -> Accuracy:
        """The correction comes from the density as written, on the finest grid."""
        mode, exact = locate(theta), self._smoothing.exact
        grid = self._points(mode, self.counts[-1])
        finest = grid.nodes(1 if grid.normal else _SMOOTH_NODES)
        sharp = Groups(exact).integrate(replace(mode, linear_maps=exact.linear_maps(theta[None])), finest)
        return Accuracy(correction=float(np.nan_to_num(sharp.value[0] - self.value(mode)[0], neginf=0)))
