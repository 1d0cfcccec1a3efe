"""The marginal likelihood where the integrand has corners, steps, ends or several peaks.

Corners are rounded. Where the integral is a product over groups, each group's is then summed on an even grid, placed by
its mean and covariance (Naylor and Smith) since its mode says little. Elsewhere Laplace's method is used.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.factor import Factor
from truetalent.engine.effects.grids import SMOOTH_NODES, laid, spacing
from truetalent.engine.effects.joint import LOOSE, Joint, Mode
from truetalent.engine.effects.laplace import Expansion
from truetalent.engine.effects.line import Line
from truetalent.engine.effects.marginal import Marginal
from truetalent.engine.effects.quadrature import Quadrature, Rule, Scores
from truetalent.engine.effects.rounding import Rounding
from truetalent.engine.fitting.newton import Climb, climb
from truetalent.engine.fitting.space import Space
from truetalent.engine.objective import Slopes, Surface
from truetalent.engine.problem import Problem
from truetalent.language.graph import PARAMETER

_BROAD = 0.3  # the share of their uncertainty over which corners are rounded for Laplace's method
_LEGS = 5
_BEHIND = 10.0  # log-likelihood units, from which a start is given up
_DRAWS = 16
_COUNTS: dict[int, tuple[int, ...]] = {1: (33, 65, 129, 257, 513), 2: (21, 31, 45, 65, 95)}  # by rough effects
_AFFORDABLE = 20_000_000  # points times rows


class Rough(Marginal):
    stable, tolerance, step = 0.02, 1e-3, 0.02

    def __init__(self, problem: Problem, integrate: str, rounding: Rounding) -> None:
        self._rounding, self._widths = rounding, np.zeros(0)
        super().__init__(problem, integrate)
        self._placed: Floats | None = None  # the entries of the precision that the latest grid was laid out by
        self._summed: tuple[Mode, int, Rule, tuple[Floats, Floats]] | None = None
        if self._quadrature and self._ladder:
            self._normal, self._blind = False, not self._quadrature.plentiful
        unknowns = {unknown for gap in rounding.corners.values() for unknown in gap.unknowns}
        self.blurred = {problem.layout.places[node.label] for node in unknowns if node.op is PARAMETER}
        self.noise, self.method = 1e-9, "grid" if self._ladder else "rounded"
        if not self._ladder:
            # Corners make a log determinant bumpy, so the information tells the errors of means better than differences.
            self.tolerance, self.step, self._known = 0.02, 0.3, ~self._starts.variances & (not self._blind)
            self.notes.append(
                "The effects run into corners or limits, which were rounded for Laplace's method. The log-likelihood "
                "and the spreads are rougher than usual; tt.sample makes neither approximation."
            )

    def _counts(self, quadrature: Quadrature) -> list[int]:
        spans = [self.exact.latents.span(name) for name in self._rounding.effects]
        rough = [a for a, first in enumerate(quadrature.stage.members[:, 0]) if first in [s.start for s in spans]]
        self._rough = rough or list(range(quadrature.size))
        size, work = len(self._rough), self.rows * SMOOTH_NODES ** (quadrature.size - len(self._rough))
        counts = [n for n in _COUNTS.get(size, ()) if n**size * work <= _AFFORDABLE]
        return counts if len(counts) > 1 else []  # one alone could not be checked

    def improve(self, starts: Floats, space: Space) -> Floats:
        """Slopes at one point cannot say how far corners move. So they first stand still while the rest is fitted."""
        moving = self._starts.sds & np.isin(np.arange(starts.shape[1]), list(self.blurred))
        better = super().improve(starts, space)
        spreads = np.minimum(better, 3 * starts)
        if moving.any() and (self._starts.sds & ~moving).any():
            box = tuple(np.where(moving, 1e-6 * starts, bound) for bound in space.box)
            found = climb(Marginal(self.exact.latents.problem, "laplace"), space, better, (box[0], box[1]), 0.1, 20)
            kept = found.value >= found.value.max() - _BEHIND
            better, spreads = found.theta[kept], spreads[kept]
        return np.where(moving, spreads, better)

    def climb(self, surface: Surface, space: Space, starts: Floats, tolerance: float, most: int = 8) -> Climb:
        """In short legs, since the rounding must follow the effects' uncertainty as that changes."""
        for _ in range(_LEGS):
            found = super().climb(surface, space, starts, tolerance, most)
            best = np.argmax(found.value)
            resized = self._resize(found.theta[best])
            if found.value[best] == -np.inf or (found.settled[best] and not resized):
                return found
            starts = found.theta[found.value >= found.value[best] - _BEHIND]
        return super().climb(surface, space, starts, tolerance, most)

    def _rule(self, mode: Mode, nodes: int) -> Rule:
        return self._laid(mode, nodes)[0]

    def _sums(self, mode: Mode, nodes: int) -> tuple[Floats, Floats]:
        return self._laid(mode, nodes)[1]

    def _laid(self, mode: Mode, nodes: int) -> tuple[Rule, tuple[Floats, Floats]]:
        assert self._quadrature
        if not (self._summed and self._summed[0] is mode and self._summed[1] == nodes):
            rule = laid(self.joint, self._quadrature.stage, mode, self._rough, nodes)
            self._summed = mode, nodes, rule, self._quadrature.integrate(mode, rule)
        return self._summed[2:]

    def _batches(self, theta: Floats) -> Iterator[Floats]:
        return (one[None] for one in theta) if self._ladder else super()._batches(theta)

    def _round(self, theta: Floats, mode: Mode | None) -> bool:
        """Suit the rounding to the spread of the latents about a mode, or to their prior. True if it changed."""
        normals = np.random.default_rng(0).standard_normal((1, _DRAWS // 2, self.size))
        normals /= np.sqrt(np.mean(normals**2, axis=1))
        z, shifts = (mode.z[0], mode.factor.draw(normals)[0]) if mode else (np.zeros(self.size), normals[0] / 2)
        share = spacing(self.nodes) / 2 if self._ladder else _BROAD
        widths = self._rounding.widths(theta, z, np.vstack([shifts, -shifts]), share, np.inf if self._ladder else 0.1)
        if self._widths.shape == widths.shape:
            ratios = np.abs(np.log((widths + 1e-200) / (self._widths + 1e-200)))
            if not np.mean(ratios > 0.3 if widths.size else 0) > 0.1 and np.all(self._widths.any(1) >= widths.any(1)):
                return False
        self._widths, self._last = widths, None
        self._adopt(Joint(self._rounding.rounded(widths)))
        return True

    def _mode(self, theta: Floats, tolerance: float = LOOSE) -> Mode:
        if self._widths.ndim == 1:
            self._round(theta[0], None)
            if np.isfinite((first := self._mode(theta[:1])).value[0]):
                self._round(theta[0], first)
        if not self._ladder:
            return super()._mode(theta, tolerance)
        if not (self._last and np.array_equal(self._last[0], theta)):
            self._last = theta.copy(), 0.0, self._placed_at(theta)
        return self._last[2]

    def _placed_at(self, theta: Floats) -> Mode:
        """Move each group's grid until it suits the moments that it measures. One that already does stays as it is."""
        assert self._quadrature
        joint, stage, least = self.joint, self._quadrature.stage, spacing(self.nodes) ** 2 / 4
        z, frames, entries = self._guess(theta), joint.frames(theta), np.zeros((1, joint.plan.entries))
        entries[:, : self.size] = 1
        entries = self._placed.copy() if self._placed is not None and z.any() else entries
        for _ in range(12):
            mode = Mode(z.copy(), np.zeros(1), Factor(joint.plan, entries.copy()), 0 * z, frames, entries.copy())
            value, shares = self._sums(mode, self.nodes)
            if value[0] == -np.inf:
                return mode._replace(value=value)
            mean, covariance = self._quadrature.moments(mode, self._rule(mode, self.nodes), shares)
            shift, precision = (mean - z[0])[stage.members].T, entries[0, stage.blocks].transpose(2, 0, 1)
            # A grid that is far off widens as it moves, and one that sees a single point does not collapse on to it.
            covariance += shift[:, None] * shift[..., None] / 4 + least * np.linalg.inv(precision)
            ratios = np.linalg.eigvals(precision @ covariance).real
            off = (np.einsum("ga,gab,gb->g", shift, precision, shift) > 0.2) | (np.abs(np.log(ratios)) > 0.5).any(1)
            if not off.any():
                break
            z[0, stage.members[:, off]] = mean[stage.members[:, off]]
            entries[0, stage.blocks[..., off]] = np.linalg.inv(covariance[off]).transpose(1, 2, 0)
        self._placed = mode.entries
        return mode

    def _gradient(self, theta: Floats, tolerance: float) -> tuple[Floats, Floats, Expansion | Scores]:
        if not self._ladder:
            return super()._gradient(theta, tolerance)
        scores = self._expanded(mode := self._mode(theta), self._local.lines)
        assert isinstance(scores, Scores)
        value = self._value(mode, self.nodes)
        legal = np.isfinite(value + scores.gradient.sum())
        return np.where(legal, value, -np.inf), np.where(legal, scores.gradient, np.nan), scores

    def _expanded(self, mode: Mode, lines: list[Line]) -> Expansion | Scores:
        if not (self._quadrature and self._ladder):
            return super()._expanded(mode, lines)
        return self._quadrature.scores(mode, self._rule(mode, self.nodes), self._sums(mode, self.nodes)[1], lines)

    def refine(self, theta: Floats) -> bool:
        """The rounding narrows as the grid gets finer."""
        if finer := super().refine(theta):
            self._last = None
            self._resize(theta)
        return finer

    def _resize(self, theta: Floats) -> bool:
        with self._working():
            mode = self._mode(theta[None])
            if resized := bool(mode.value[0] > -np.inf and self._round(theta, mode)):
                self._forget()
        return resized

    def _finer(self, theta: Floats, nodes: int) -> float:
        mode, finer = self._mode(theta[None]), copy(self)
        finer.nodes, finer._last = nodes, None
        finer._round(theta, mode)
        return float(finer.value(theta[None])[0])

    def shortfall(self, theta: Floats) -> float:
        if not (self._quadrature and self._ladder):
            return 0.0
        with self._working():
            mode, stage = self._mode(theta[None]), self._quadrature.stage
            finest = laid(self.joint, stage, mode, self._rough, self._ladder[-1])
            sharp = Quadrature(self.exact, stage).integrate(
                mode._replace(frames=self.exact.frames(theta[None])), finest
            )
            return float(np.nan_to_num(sharp[0][0] - self._value(mode, self.nodes)[0], neginf=0))


def marginal_of(problem: Problem, integrate: str, rough: bool) -> Marginal:
    """Corners call for a rough one at once. Ends and peaks do only if they are met, so then it must be asked for."""
    marginal = Marginal(problem, integrate)
    rounding = Rounding(marginal.exact.latents)
    if rough or rounding.corners:
        return Rough(problem, integrate, rounding)
    marginal.walled = bool(rounding.ends)
    return marginal
