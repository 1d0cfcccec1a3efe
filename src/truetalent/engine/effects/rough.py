"""The marginal likelihood where the integrand has corners, steps or ends: a smoothed one, kept in step with the fit."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.joint import LOOSE, Joint, Mode
from truetalent.engine.effects.marginal import Marginal
from truetalent.engine.effects.rounding import Gaps, Rounding
from truetalent.engine.fitting.newton import Climb, climb
from truetalent.engine.fitting.space import Space
from truetalent.engine.objective import Surface
from truetalent.engine.problem import Problem
from truetalent.language.graph import PARAMETER

_BEHIND = 10.0  # log-likelihood units, from which a start is given up
_DRAWS = 16
_MOST_LOST = 0.08  # of the log density, a level; where lines give the grid's answer, it is under half of this


class Rough(Marginal):
    smoothed, tolerance, step = True, 1e-3, 0.02
    legs: int  # in one climb
    stride: int  # steps in each leg

    def __init__(self, exact: Joint, integrate: str, rounding: Rounding) -> None:
        problem = exact.latents.problem
        self._rounding, self._gaps = rounding, Gaps(np.zeros(0), np.zeros(0))
        super().__init__(problem, integrate, exact)
        unknowns = {unknown for gap in rounding.corners.values() for unknown in gap.unknowns}
        self.blurred = {problem.layout.places[node.label] for node in unknowns if node.op is PARAMETER}
        self.noise, self._restless = 1e-9, False

    def _smoothed(self, gaps: Gaps) -> Gaps | None:
        """Adopt a density that suits these gaps, and give those that it was made for; None if the last one does."""
        raise NotImplementedError

    def improve(self, starts: Floats, space: Space) -> Floats:
        """Slopes at one point cannot say how far corners move. So they first stand still while the rest is fitted."""
        moving = self._starts.sds & np.isin(np.arange(starts.shape[1]), list(self.blurred))
        better = super().improve(starts, space)
        spreads = np.minimum(better, 3 * starts)
        if moving.any() and (self._starts.sds & ~moving).any():
            floor, ceiling = (np.where(moving, 1e-6 * starts, bound) for bound in space.box)
            plain = Marginal(self.exact.latents.problem, "laplace", self.exact)
            found = climb(plain, space, better, (floor, ceiling), tolerance=0.1, most=20)
            kept = found.value >= found.value.max() - _BEHIND
            better, spreads = found.theta[kept], spreads[kept]
        return np.where(moving, spreads, better)

    def climb(self, surface: Surface, space: Space, starts: Floats, tolerance: float, most: int = 8) -> Climb:
        """In short legs, since the smoothing must follow the effects as they change. It is unsettled until that is."""
        for _ in range(self.legs):
            found = super().climb(surface, space, starts, tolerance, self.stride)
            found = self._reined(surface, starts, found)
            best = np.argmax(found.value)
            self._restless = self._follow(found.theta[best])
            if found.value[best] == -np.inf or (found.settled[best] and not self._restless):
                return found
            starts = found.theta[found.value >= found.value[best] - _BEHIND]
        return super().climb(surface, space, starts, tolerance, most)

    def _reined(self, surface: Surface, starts: Floats, found: Climb) -> Climb:
        return found

    def unsound(self, theta: Floats) -> bool:
        return self._restless

    def _draws(self, mode: Mode | None) -> tuple[Floats, Floats]:
        """A centre, and shifts from it that have the latents' spread about a mode, or some of their prior one."""
        normals = np.random.default_rng(0).standard_normal((1, _DRAWS // 2, self.size))
        normals /= np.sqrt(np.mean(normals**2, axis=1))
        z, shifts = (mode.z[0], mode.factor.draw(normals)[0]) if mode else (np.zeros(self.size), normals[0] / 2)
        return z, np.vstack([shifts, -shifts])

    def _round(self, theta: Floats, mode: Mode | None) -> bool:
        """Suit the smoothing to the latents. True if it changed."""
        if gaps := self._smoothed(self._rounding.gaps(theta, *self._draws(mode))):
            self._gaps, self._last = gaps, None
            self._forget()
        return gaps is not None

    def _follow(self, theta: Floats) -> bool:
        with self._working():
            mode = self._mode(theta[None])
            return bool(mode.value[0] > -np.inf and self._round(theta, mode))

    def _mode(self, theta: Floats, tolerance: float = LOOSE) -> Mode:
        if self._gaps.sd.ndim == 1:
            self._round(theta[0], None)
            self._follow(theta[0])
        return self._located(theta, tolerance)

    def _located(self, theta: Floats, tolerance: float) -> Mode:
        return super()._mode(theta, tolerance)


class Straightened(Rough):
    """Laplace's method with each corner replaced by a line, until the lines suit the fit (Lindstrom and Bates).

    A rounded corner would leave its log determinant bumpy, and infinite wherever two modes part.
    """

    legs, stride = 60, 2

    def __init__(self, exact: Joint, rounding: Rounding) -> None:
        super().__init__(exact, "laplace", rounding)
        self.method = "straightened"
        self.notes.append(
            "The effects run into corners or limits, which were smoothed for Laplace's method. The log-likelihood "
            "and the spreads are rougher than usual; tt.sample makes neither approximation."
        )

    def _smoothed(self, gaps: Gaps) -> Gaps | None:
        before, count = self._gaps, len(self._rounding.corners)
        if before.sd.ndim > 1:
            moved = np.sum(np.square(gaps.past - before.past)[:count]) > 1e-4 * gaps.sd.shape[1]
            if not (moved or gaps.wider_or_narrower(before)):
                return None
            # Only halfway, or the lines and the fit may chase each other.
            gaps.mean[:count] += 0.5 * (before.mean - gaps.mean)[:count]
            gaps.sd[:count] *= (before.sd[:count] / gaps.sd[:count]) ** 0.5
        self._adopt(Joint(self._rounding.rounded(gaps, 0.3, straight=True)))
        return gaps

    def _reined(self, surface: Surface, starts: Floats, found: Climb) -> Climb:
        """A line holds only near where it was drawn, so no leg may move the corners far among the rows."""
        best, before, count = int(np.argmax(found.value)), self._gaps, len(self._rounding.corners)
        reach = np.hypot(before.mean.std(axis=1), before.sd.mean(axis=1))[:count] / 2
        found = found.take(slice(best, best + 1))
        for _ in range(12 * (found.value[0] > -np.inf)):
            with self._working():
                gaps = self._rounding.gaps(found.theta[0], *self._draws(self._mode(found.theta)))
            if np.all(np.abs(gaps.mean - before.mean).mean(axis=1)[:count] <= reach):
                break
            theta = (found.theta + starts[best]) / 2
            found = Climb(theta, surface.value(theta), np.zeros(1, bool))
        return found

    def unsound(self, theta: Floats) -> bool:
        """Also where the lines are far from the corners over the values that the effects could have."""
        with self._working():
            z, shifts = self._draws(self._mode(theta[None]))
            losses = self.joint.value(theta[None], z + shifts) - self.exact.value(theta[None], z + shifts)
        return self._restless or bool(_MOST_LOST < np.median(losses) / self.size < np.inf)

    def refine(self, theta: Floats) -> bool:
        """A fit joined to its rows again must find its lines again."""
        for _ in range(self.legs if self._gaps.sd.ndim == 1 else 0):
            if not self._follow(theta):
                break
        return False


def marginal_of(problem: Problem, integrate: str, rough: bool) -> Marginal:
    """Corners call for a rough one at once. Ends and peaks do only if they are met, so then it must be asked for."""
    marginal = Marginal(problem, integrate)
    rounding = Rounding(marginal.exact.latents)
    marginal.walled = bool(rounding.ends)
    if not (rough or rounding.corners):
        return marginal
    from truetalent.engine.effects.gridded import Gridded

    gridded = Gridded(marginal.exact, integrate, rounding)
    return gridded if gridded.nodes > 1 else Straightened(marginal.exact, rounding)
