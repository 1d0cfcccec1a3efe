"""A rough integral that is a product over groups, each summed on a grid.

A group's grid is placed by its mean and covariance (Naylor and Smith), since its mode says little.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.factor import Factor
from truetalent.engine.effects.grids import SMOOTH_NODES, laid, spacing
from truetalent.engine.effects.joint import Joint, Mode
from truetalent.engine.effects.line import Line
from truetalent.engine.effects.quadrature import Quadrature, Rule, Scores
from truetalent.engine.effects.rough import Rough
from truetalent.engine.effects.rounding import Gaps, Rounding

_COUNTS: dict[int, tuple[int, ...]] = {1: (33, 65, 129, 257, 513), 2: (21, 31, 45, 65, 95)}  # by rough effects
_AFFORDABLE = 20_000_000  # points times rows


class Gridded(Rough):
    """It is of no use if it is left with one node."""

    stable, legs, stride = 0.02, 5, 8

    def __init__(self, exact: Joint, integrate: str, rounding: Rounding) -> None:
        super().__init__(exact, integrate, rounding)
        self._placed: Floats | None = None  # the entries of the precision that the latest grid was laid out by
        self._summed: tuple[Mode, int, Rule, tuple[Floats, Floats]] | None = None
        self.method, self._normal, self._blind = "grid", False, not (self._quadrature and self._quadrature.plentiful)

    def _counts(self, quadrature: Quadrature) -> list[int]:
        spans = [self.exact.latents.span(name) for name in self._rounding.effects]
        rough = [a for a, first in enumerate(quadrature.stage.members[:, 0]) if first in [s.start for s in spans]]
        self._rough = rough or list(range(quadrature.size))
        size, work = len(self._rough), self.rows * SMOOTH_NODES ** (quadrature.size - len(self._rough))
        counts = [n for n in _COUNTS.get(size, ()) if n**size * work <= _AFFORDABLE]
        return counts if len(counts) > 1 else []  # one alone could not be checked

    def _smoothed(self, gaps: Gaps) -> Gaps | None:
        """Each is rounded over half a step of the grid."""
        gaps = gaps._replace(sd=gaps.sd * spacing(self.nodes) / 2)
        if self._gaps.sd.ndim > 1 and not gaps.wider_or_narrower(self._gaps):
            return None
        self._adopt(Joint(self._rounding.rounded(gaps, 1, straight=False)))
        return gaps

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
        return (one[None] for one in theta)

    def _located(self, theta: Floats, tolerance: float) -> Mode:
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

    def _gradient(self, theta: Floats, tolerance: float) -> tuple[Floats, Floats, Scores]:
        scores = self._expanded(mode := self._mode(theta), self._local.lines)
        value = self._value(mode, self.nodes)
        legal = np.isfinite(value + scores.gradient.sum())
        return np.where(legal, value, -np.inf), np.where(legal, scores.gradient, np.nan), scores

    def _expanded(self, mode: Mode, lines: list[Line]) -> Scores:
        assert self._quadrature
        return self._quadrature.scores(mode, self._rule(mode, self.nodes), self._sums(mode, self.nodes)[1], lines)

    def refine(self, theta: Floats) -> bool:
        """The rounding narrows as the grid gets finer."""
        if finer := super().refine(theta):
            self._last = None
            self._follow(theta)
        return finer

    def _finer(self, theta: Floats, nodes: int) -> float:
        mode, finer = self._mode(theta[None]), copy(self)
        finer.nodes, finer._last = nodes, None
        finer._round(theta, mode)
        return float(finer.value(theta[None])[0])

    def shortfall(self, theta: Floats) -> float:
        assert self._quadrature
        with self._working():
            mode, stage = self._mode(theta[None]), self._quadrature.stage
            finest = laid(self.joint, stage, mode, self._rough, self._ladder[-1])
            sharp = Quadrature(self.exact, stage).integrate(
                mode._replace(frames=self.exact.frames(theta[None])), finest
            )
            return float(np.nan_to_num(sharp[0][0] - self._value(mode, self.nodes)[0], neginf=0))
