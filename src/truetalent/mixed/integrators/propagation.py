"""Expectation propagation (Minka, 2001), for effects that no quadrature separates: series, and pairs of one factor.

Each row's likelihood gives way to a normal site in its one latent predictor, chosen so that swapping the two leaves
that predictor's mean and variance as they are. Laplace's method reads a row at the mode; this reads it over all of
its uncertainty. The value is stationary in the sites, so its gradient is each row's mean score.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.integrators.base import Accuracy, Gradient, Integrator, LatentMoments, Locate
from truetalent.mixed.integrators.bias import MAX_BIAS, Remainder, greatest_bias
from truetalent.mixed.integrators.groups import first_stable, log_sums, where_felt
from truetalent.mixed.integrators.laplace import Expansion, PartialDerivatives
from truetalent.mixed.joint_density import TIGHT, JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm, LinearMap
from truetalent.mixed.smoothing import Smoothing
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.quadrature import gauss_hermite
from truetalent.numerics.scatter import add_at, broadcast_rows
from truetalent.numerics.sparse_tensor import contract

MAX_WORK = 50_000_000  # nodes times rows
_COUNTS = (7, 11, 17, 27, 43)
_STABLE = 0.01  # the change in the log-likelihood below which more nodes are not worth having
_LOOSER = 1e6  # the tolerance of the sites, over that of Laplace's mode, since the value is level in them
_UNFINISHED = 0.01  # the sum of the sites' squared misses, in sds, past which there is no fixed point
_MAX_SWEEPS = 60
_MIN_VARIANCE = 1e-8  # of a predictor's nodes; closer ones would measure only rounding


class Sites(NamedTuple):
    """For each row, exp(slope * x - precision * x^2 / 2), where x is the latents' part of its predictor."""

    slope: Floats
    precision: Floats


class Tilted(NamedTuple):
    """Each row's predictor under the normal approximation, with the row's own likelihood in place of its site."""

    centre: Floats  # of x, under the approximation
    sd: Floats
    values: LinearMap  # at the nodes
    log_ratio: Floats  # the log of the mean of the likelihood over the site
    shares: Floats  # (nodes, rows)


@dataclass(frozen=True, eq=False)
class FixedPoint(Mode):
    """z is the approximation's mean, and the value is the whole log-likelihood."""

    inverse: Floats
    tilted: dict[int, Tilted]  # by term


class Propagation(Integrator):
    name, max_starts, mode_tolerance = "expectation propagation", 1, TIGHT
    tolerance, difference_step, exact_gradient = 5e-4, 0.02, False
    max_error = MAX_BIAS

    def __init__(self, joint: JointDensity) -> None:
        self.joint, self.count, self.remainder = joint, _COUNTS[0], Remainder()
        terms = enumerate(term.predictors for term in joint.terms)
        self._active = {i: predictors.active[0] for i, predictors in terms if not predictors.quadratic}
        self._last: tuple[list[LinearMap], dict[int, Sites]] | None = None

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        joint = smoothing.exact
        single = all(term.predictors.quadratic or len(term.predictors.active) == 1 for term in joint.terms)
        return cls(joint) if single and joint.latents.normal and _COUNTS[0] * joint.rows <= MAX_WORK else None

    def locate(self, theta: Floats, guess: Floats, tolerance: float) -> FixedPoint:
        """From the last sites, or where those lead nowhere, from Laplace's."""
        linear_maps = self.joint.linear_maps(theta)
        if self._last:
            point = self._propagate(linear_maps, self._carried(*self._last, linear_maps), tolerance)
            if point.value[0] > -np.inf:
                return point
        return self._propagate(linear_maps, self._at_mode(self.joint.mode_under(linear_maps, guess, 1e-2)), tolerance)

    def _carried(self, before: list[LinearMap], sites: dict[int, Sites], now: list[LinearMap]) -> dict[int, Sites]:
        """The same functions of the whole predictor, whose offset has moved."""
        carried = {}
        for i, (slope, precision) in sites.items():
            slot = self.joint.terms[i].predictors.slots[self._active[i]]
            carried[i] = Sites(slope - precision * (now[i].values[slot] - before[i].values[slot]), precision)
        return carried

    def _at_mode(self, mode: Mode) -> dict[int, Sites]:
        sites = {}
        for i, a in self._active.items():
            term, linear_map = self.joint.terms[i], mode.linear_maps[i]
            partials = term.predictors.inner_derivatives(term.at(linear_map, mode.z))
            x, precision = self._latent_part(i, linear_map, mode.z), np.maximum(-partials[a, a], 0)
            sites[i] = Sites(partials[a,] + precision * x, broadcast_rows(precision, x.shape))
        return sites

    def _latent_part(self, i: int, linear_map: LinearMap, z: Floats) -> Floats:
        return np.asarray(contract("aj,j->a", linear_map.loadings, self.joint.terms[i].looked_up(z))[self._active[i],])

    def _propagate(self, linear_maps: list[LinearMap], sites: dict[int, Sites], tolerance: float) -> FixedPoint:
        """Every site is renewed at once, by a shorter step whenever they miss by more than they did."""
        joint, points = self.joint, gauss_hermite(self.count).points
        normal = [i for i in range(len(joint.terms)) if i not in sites]
        exact = joint.latent_derivatives(linear_maps, np.zeros((1, joint.size)), terms=normal)
        share, before = 1.0, np.inf
        for _ in range(_MAX_SWEEPS):
            gradient, entries = exact.gradient.copy(), exact.entries.copy()
            for i, a in self._active.items():
                joint.terms[i].add_latent_gradient(linear_maps[i], {(a,): sites[i].slope}, gradient)
                joint.terms[i].add_latent_hessian(linear_maps[i], {(a, a): -sites[i].precision}, entries)
            factor = Cholesky(joint.symbolic, entries.copy())
            z, inverse = factor.solve(gradient[:, None])[:, 0], factor.inverse()
            tilted = {i: self._tilt(i, linear_maps[i], z, inverse, sites[i]) for i in sites}
            means = {i: points @ one.shares for i, one in tilted.items()}
            variances = {i: points**2 @ one.shares - means[i] ** 2 for i, one in tilted.items()}
            pull = np.zeros(z.shape)  # rows that each miss by little may all miss the same way
            for i, a in self._active.items():
                joint.terms[i].add_latent_gradient(linear_maps[i], {(a,): means[i] / tilted[i].sd}, pull)
            step = factor.solve(pull[:, None])[:, 0]
            miss = float(np.vdot(step, pull))
            miss += float(sum(np.sum(means[i] ** 2 + (variances[i] - 1) ** 2 / 2) for i in sites))
            if not miss > tolerance * _LOOSER:
                break
            share, before = share if miss < before else share * 0.6, miss
            for i, (centre, sd, *_) in tilted.items():
                variance = np.clip(variances[i], 0.1, 2)  # a row that the nodes barely reach says little of its own
                added = (1 / variance - 1) / sd**2
                slope = added * centre + means[i] / (variance * sd)
                sites[i] = Sites(sites[i].slope + share * slope, sites[i].precision + share * added)
        value = exact.value + (np.vecdot(z, gradient) - factor.logdet) / 2 + joint.size * LOG_ROOT_TAU
        value += sum(one.log_ratio.sum() for one in tilted.values())
        found = miss < max(_UNFINISHED, tolerance * _LOOSER) and np.isfinite(value[0])
        self._last = (linear_maps, sites) if found else self._last
        value = value if found else np.full(1, -np.inf)
        return FixedPoint(z, value, factor, step, linear_maps, entries, tolerance, inverse, tilted)

    def _tilt(self, i: int, linear_map: LinearMap, z: Floats, inverse: Floats, sites: Sites) -> Tilted:
        term, a, (points, weights) = self.joint.terms[i], self._active[i], gauss_hermite(self.count)
        centre, slot = self._latent_part(i, linear_map, z), term.predictors.slots[a]
        sd = np.sqrt(np.maximum(term.covariances(linear_map, inverse)[1][a, a], _MIN_VARIANCE))
        x = centre + sd * points[:, None]
        at_nodes = LinearMap(linear_map.values | {slot: linear_map.values[slot] + x}, linear_map.loadings)
        logs = term.predictors.log_density(at_nodes.values)[0] + x * (sites.precision / 2 * x - sites.slope)
        return Tilted(centre, sd, at_nodes, *log_sums(logs + np.log(weights)[:, None], axis=0))

    def value(self, mode: Mode) -> Floats:
        return mode.value

    def _expansion(self, mode: FixedPoint, terms: list[LatentTerm]) -> Expansion:
        """With each row's scores replaced by their means, and their slopes by their regressions on its predictor."""
        expansion, points = Expansion(self.joint, mode, terms), gauss_hermite(self.count).points
        for i, (_, sd, at_nodes, _, shares) in mode.tilted.items():
            outer, active = expansion.terms[i][2], self._active[i]
            for key in [key for key in outer if len(key) == 3]:
                del outer[key]
            for (a,), score in where_felt(terms[i].predictors.first_derivatives(at_nodes.values), shares).items():
                score = shares * score
                outer[a,] = score.sum(axis=0, keepdims=True)
                outer[a, active] = outer[active, a] = (points @ score - (points @ shares) * outer[a,]) / sd
        return expansion

    def gradient(self, mode: Mode, terms: list[LatentTerm]) -> Gradient:
        assert isinstance(mode, FixedPoint)
        return self._expansion(mode, terms).gradient(mode.value, PartialDerivatives(None, 0 * mode.z, mode.inverse))

    def moments(self, mode: Mode) -> LatentMoments:
        assert isinstance(mode, FixedPoint)
        tangent = self._expansion(mode, self.joint.terms).information().tangent[0]
        return LatentMoments(mode.z[0], tangent, mode.entries[0], *np.zeros((2, self.joint.size)))

    def _covariances(self, i: int, mode: FixedPoint) -> Iterator[tuple[int, Floats]]:
        """That of a term's latent predictor with each of its rows' latents."""
        term, linear_map = self.joint.terms[i], mode.linear_maps[i]
        half, _ = term.covariances(linear_map, mode.inverse)
        yield from ((j, covariance) for (_, j), covariance in half.items() if j in term.sparse)
        for j in (j for block in term.dense.blocks.values() for j in block.latents):
            column = mode.factor.solve(np.eye(1, self.joint.size, term.places[j][0])[None])[:, 0]
            yield j, self._latent_part(i, linear_map, column)

    def _remainder(self, mode: FixedPoint) -> Remainder:
        """What pairs of rows add through a level that they share (Opper, Paquet and Winther, 2013).

        For each order n that is the product of their tilted cumulants and the nth power of their correlation, over n!.
        """
        joint, points = self.joint, gauss_hermite(self.count).points
        variances, errors = mode.inverse[0, : joint.size], np.zeros(joint.size)
        for order, hermite, factorial in (3, points**3 - 3 * points, 6), (4, points**4 - 6 * points**2 + 3, 24):
            sums, squares = np.zeros((2, joint.size))
            for i, (_, sd, _, _, shares) in mode.tilted.items():
                term, cumulant = joint.terms[i], hermite @ shares
                for j, covariance in self._covariances(i, mode):
                    part = cumulant * (covariance / sd / np.sqrt(variances[term.places[j]]))[0] ** order
                    add_at(sums, term.places[j], part)
                    add_at(squares, term.places[j], part * part)
            errors += (sums * sums - squares) / (2 * factorial)
        effects = joint.latents.spans()
        return Remainder(errors.sum(), max(greatest_bias(errors[span].sum(), variances[span]) for span in effects))

    def refined(self, theta: Floats, locate: Locate) -> Self | None:
        mode, ladder = locate(theta), [self]
        assert isinstance(mode, FixedPoint)
        for count in (count for count in _COUNTS if self.count < count <= MAX_WORK / self.joint.rows):
            ladder.append(copy(self))
            ladder[-1].count = count
        kept, change = first_stable(ladder, lambda one: one.locate(theta[None], mode.z, 1e-9).value[0], _STABLE)
        kept.error, kept.remainder = change, self._remainder(mode).beside(change)
        return None if kept is self else kept

    def accuracy(self, theta: Floats, locate: Locate) -> Accuracy:
        return self.remainder.accuracy()

    def notes(self) -> list[str]:
        return self.remainder.notes()
