"""The marginal likelihood of a non-smooth integrand that factorises over groups, each summed on an adaptive grid.

A group's grid is placed by its mean and covariance (Naylor and Smith), since its mode says little.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from truetalent.arrays import Floats
from truetalent.mixed.adaptive_quadrature import AdaptiveQuadrature, QuadratureRule, ScoreMoments
from truetalent.mixed.grid_rules import SMOOTH_NODES, adaptive_grid
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm
from truetalent.mixed.nonsmooth import NonSmoothMarginal
from truetalent.mixed.smoothing import KinkDistances, Smoothing
from truetalent.numerics.cholesky import Cholesky
from truetalent.numerics.quadrature import sinh_spacing

_COUNTS: dict[int, tuple[int, ...]] = {1: (33, 65, 129, 257, 513), 2: (21, 31, 45, 65, 95)}  # by non-smooth effects
_AFFORDABLE = 20_000_000  # points times rows


class GridMarginal(NonSmoothMarginal):
    """It is of no use if it is left with one node."""

    stability_tolerance, max_outer_iterations, inner_steps = 0.02, 5, 8

    def __init__(self, exact: JointDensity, integrate: str, smoothing: Smoothing) -> None:
        super().__init__(exact, integrate, smoothing)
        self._placed: Floats | None = None  # the entries of the precision that the latest grid was laid out by
        self._summed: tuple[Mode, int, QuadratureRule, tuple[Floats, Floats]] | None = None
        self.method, self._normal, self._needs_exact_hessian = (
            "grid",
            False,
            not (self._quadrature and self._quadrature.many_groups),
        )

    def _counts(self, quadrature: AdaptiveQuadrature) -> list[int]:
        spans = [self.exact.latents.span(name) for name in self._smoothing.effects]
        nonsmooth = [a for a, first in enumerate(quadrature.kernel.members[:, 0]) if first in [s.start for s in spans]]
        self._nonsmooth = nonsmooth or list(range(quadrature.size))
        size, work = len(self._nonsmooth), self.rows * SMOOTH_NODES ** (quadrature.size - len(self._nonsmooth))
        counts = [n for n in _COUNTS.get(size, ()) if n**size * work <= _AFFORDABLE]
        return counts if len(counts) > 1 else []  # one alone could not be checked

    def _smoothed(self, distances: KinkDistances) -> KinkDistances | None:
        """Each is smoothed over half a step of the grid."""
        distances = distances._replace(sd=distances.sd * sinh_spacing(self.nodes) / 2)
        if self._distances.sd.ndim > 1 and not distances.widths_changed(self._distances):
            return None
        self._adopt(JointDensity(self._smoothing.smoothed_latents(distances, 1, straight=False)))
        return distances

    def _rule(self, mode: Mode, nodes: int) -> QuadratureRule:
        return self._rule_and_sums(mode, nodes)[0]

    def _sums(self, mode: Mode, nodes: int) -> tuple[Floats, Floats]:
        return self._rule_and_sums(mode, nodes)[1]

    def _rule_and_sums(self, mode: Mode, nodes: int) -> tuple[QuadratureRule, tuple[Floats, Floats]]:
        assert self._quadrature
        if not (self._summed and self._summed[0] is mode and self._summed[1] == nodes):
            rule = adaptive_grid(self.joint, self._quadrature.kernel, mode, self._nonsmooth, nodes)
            self._summed = mode, nodes, rule, self._quadrature.integrate(mode, rule)
        return self._summed[2:]

    def _batches(self, theta: Floats) -> Iterator[Floats]:
        return (one[None] for one in theta)

    def _located(self, theta: Floats, tolerance: float) -> Mode:
        if not (self._last and np.array_equal(self._last[0], theta)):
            self._last = theta.copy(), 0.0, self._placed_at(theta)
        return self._last[2]

    def _placed_at(self, theta: Floats) -> Mode:
        """Move each group's grid until it suits the moments that it measures. One that already does stays as it is."""
        assert self._quadrature
        joint, kernel, least = self.joint, self._quadrature.kernel, sinh_spacing(self.nodes) ** 2 / 4
        z, linear_maps, entries = (
            self._predicted_mode(theta),
            joint.linear_maps(theta),
            np.zeros((1, joint.symbolic.entries)),
        )
        entries[:, : self.size] = 1
        entries = self._placed.copy() if self._placed is not None and z.any() else entries
        for _ in range(12):
            mode = Mode(
                z.copy(), np.zeros(1), Cholesky(joint.symbolic, entries.copy()), 0 * z, linear_maps, entries.copy()
            )
            value, shares = self._sums(mode, self.nodes)
            if value[0] == -np.inf:
                return mode._replace(value=value)
            mean, covariance = self._quadrature.moments(mode, self._rule(mode, self.nodes), shares)
            shift, precision = (mean - z[0])[kernel.members].T, entries[0, kernel.blocks].transpose(2, 0, 1)
            # A grid that is far off widens as it moves, and one that sees a single point does not collapse on to it.
            covariance += shift[:, None] * shift[..., None] / 4 + least * np.linalg.inv(precision)
            ratios = np.linalg.eigvals(precision @ covariance).real
            off = (np.einsum("ga,gab,gb->g", shift, precision, shift) > 0.2) | (np.abs(np.log(ratios)) > 0.5).any(1)
            if not off.any():
                break
            z[0, kernel.members[:, off]] = mean[kernel.members[:, off]]
            entries[0, kernel.blocks[..., off]] = np.linalg.inv(covariance[off]).transpose(1, 2, 0)
        self._placed = mode.entries
        return mode

    def _gradient(self, theta: Floats, tolerance: float) -> tuple[Floats, Floats, ScoreMoments]:
        scores = self._expanded(mode := self._mode(theta), self._coordinates.terms)
        value = self._value(mode, self.nodes)
        legal = np.isfinite(value + scores.gradient.sum())
        return np.where(legal, value, -np.inf), np.where(legal, scores.gradient, np.nan), scores

    def _expanded(self, mode: Mode, terms: list[LatentTerm]) -> ScoreMoments:
        assert self._quadrature
        return self._quadrature.scores(mode, self._rule(mode, self.nodes), self._sums(mode, self.nodes)[1], terms)

    def refine(self, theta: Floats) -> bool:
        """The smoothing narrows as the grid gets finer."""
        if finer := super().refine(theta):
            self._last = None
            self._adapt_at(theta)
        return finer

    def _finer(self, theta: Floats, nodes: int) -> float:
        mode, finer = self._mode(theta[None]), copy(self)
        finer.nodes, finer._last = nodes, None
        finer._adapt_smoothing(theta, mode)
        return float(finer.value(theta[None])[0])

    def smoothing_correction(self, theta: Floats) -> float:
        assert self._quadrature
        with self._numeric_context():
            mode, kernel = self._mode(theta[None]), self._quadrature.kernel
            finest = adaptive_grid(self.joint, kernel, mode, self._nonsmooth, self._node_counts[-1])
            sharp = AdaptiveQuadrature(self.exact, kernel).integrate(
                mode._replace(linear_maps=self.exact.linear_maps(theta[None])), finest
            )
            return float(np.nan_to_num(sharp[0][0] - self._value(mode, self.nodes)[0], neginf=0))
