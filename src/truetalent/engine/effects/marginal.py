"""The likelihood with the group effects integrated out, as a surface to climb."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.effects import laplace
from truetalent.engine.effects.curvature import Point, climbing, differenced, unsigned
from truetalent.engine.effects.joint import LOOSE, TIGHT, Joint, Mode
from truetalent.engine.effects.laplace import Expansion
from truetalent.engine.effects.latents import Latents
from truetalent.engine.effects.line import Line
from truetalent.engine.effects.local import Local
from truetalent.engine.effects.quadrature import Quadrature, Rule, Scores, blocks_of, rule
from truetalent.engine.effects.starts import Starts
from truetalent.engine.effects.summarise import summarise
from truetalent.engine.effects.summary import Summary
from truetalent.engine.fitting.estimate import Doubt
from truetalent.engine.fitting.newton import Climb, climb
from truetalent.engine.fitting.space import Space, space_of
from truetalent.engine.objective import BLOCK, Slopes, Surface
from truetalent.engine.problem import Problem
from truetalent.engine.term import Term
from truetalent.engine.threads import one_blas_thread
from truetalent.language import functions as f
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.graph import LEVEL

_REMEMBERED = 5
_UNFELT = 1e-16  # information about a parameter, in local coordinates
_HEAVY = 10_000_000  # numbers in the factor
_FEW = 100  # parameters
_MANY = 100_000  # rows and levels


class Marginal:
    """`integrate` is "auto" or "laplace". Each search for the mode starts from the nearest one found before."""

    stable = 1e-4  # the change in the log-likelihood below which more nodes are not worth having
    tolerance = 2e-5  # the gain below which a climb is lost in the error of the integral
    step = 2e-4  # of a standard error, over which the gradient is differenced
    smoothed = False  # whether it integrates a smoothed density in place of the exact one
    walled = False  # whether an effect could put an argument out of its range

    def __init__(self, problem: Problem, integrate: str = "auto", exact: Joint | None = None) -> None:
        """`exact` is the problem's joint density, where that has been built already."""
        self.exact = joint = exact or Joint(Latents(problem))
        self.size, self.rows = joint.size, joint.rows
        self.notes: list[str] = []
        self.unsteady = False  # whether the most nodes allowed were too few
        self.blurred: set[int] = set()  # the parameters whose corners the effects smooth away
        self._space = space_of(problem)
        self._adopt(joint)
        self.noise = 1e-12 if self._local.turn is None else 1e-16
        self._starts = Starts(joint, self._local.space)
        self._normal = all(group.normal for group in joint.latents.groups)
        # Gauss-Newton sees little of a density that is all in one argument.
        self._blind = not self._normal or any(type(line) is LogDensity for line in joint.latents.distributions)
        self.separable = self._quadrature is not None
        counts = self._counts(self._quadrature) if self._quadrature and integrate == "auto" else None
        self._ladder = counts or []
        if counts is not None and not self._ladder:
            self.notes.append(
                "Quadrature would be too slow here, so the effects are integrated out by Laplace's method."
            )
        self.nodes = self._ladder[0] if self._ladder else 1
        self.method = "exact" if joint.quadratic else "quadrature" if self._ladder else "laplace"
        self._points: list[Point] = []
        self._last: tuple[Floats, float, Mode] | None = None

    def _adopt(self, joint: Joint) -> None:
        """Take this as the density to integrate."""
        stage = blocks_of(joint)
        self.joint, self._local = joint, Local(self._space, joint.lines)
        self._quadrature = Quadrature(joint, stage) if stage else None

    def _counts(self, quadrature: Quadrature) -> list[int] | None:
        """The numbers of nodes to try; None where one is exact."""
        return None if self.joint.quadratic else quadrature.ladder()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """BLAS's threads cost many times what they save, unless the factor is large."""
        with np.errstate(all="ignore"), nullcontext() if self.joint.plan.work > _HEAVY else one_blas_thread():
            yield

    def stand_ins(self) -> list[Term]:
        """Terms with no group effects that touch every parameter, on which to find starting values."""
        return self._starts.stand_ins()

    def improve(self, starts: Floats, space: Space) -> Floats:
        """Starts from the stand-ins, with the spreads of the effects filled in."""
        with self._working():
            return np.asarray(np.clip([self._starts.improve(theta) for theta in starts], *space.box))

    def climb(self, surface: Surface, space: Space, starts: Floats, tolerance: float, most: int = 300) -> Climb:
        """On this surface with any priors. Its curvature already allows for an sd that is far from its best."""
        return climb(surface, space, starts, None, tolerance, most, race=len(starts) > 1, eager=0.5)

    def other_starts(self, start: Floats, top: Floats | None = None) -> Floats:
        """An effect in time may fade fast or slowly, so these try both.

        With few rows they are climbed beside `start`. With many they wait for its `top`, and for a doubt there.
        """
        wanted = (top is None) == (self.rows <= _MANY)
        if wanted and top is not None and self._points:
            point = min(self._points, key=lambda point: np.abs(self._local.apart(point.theta, top)).sum())
            wanted = np.diagonal(point.information)[self._starts.variances].min(initial=np.inf) < 1
        with self._working():
            return self._starts.other_memories(start) if wanted else start[None][:0]

    def finished(self, surface: Surface, space: Space, theta: Floats, doubts: Mapping[int, Doubt]) -> Floats | None:
        """A better start than an optimum of `surface` whose covariances are in doubt, if there is one."""
        if not doubts or len(theta) > _FEW or self.method == "grid":
            return None
        from truetalent.engine.effects.singular import finished

        return finished(self.joint.latents.problem, surface, space, self._starts.sds, theta, doubts)

    def _batches(self, theta: Floats) -> Iterator[Floats]:
        step = max(1, 2 * BLOCK // (self.rows + self.joint.plan.work))
        return (theta[start : start + step] for start in range(0, len(theta), step))

    def _guess(self, theta: Floats) -> Floats:
        """The nearest known mode, moved along its tangent."""
        z, local, points = np.zeros((len(theta), self.size)), self._local, self._points[::-1]
        if not points:
            return z
        steps = local.apart(np.array([point.theta for point in points])[:, None], theta)
        weights = np.array([np.diagonal(point.information) for point in points]) + local.curved
        distances = np.vecdot(steps * steps, weights[:, None])
        # A spread that has grown manyfold would throw the same latents far off.
        distances[~np.isfinite(distances) | (steps[..., local.curved] > 3).any(axis=2)] = np.inf
        nearest = np.where(distances.min(axis=0) < np.inf, distances.argmin(axis=0), -1)
        # A latent shrinks as its spread grows, but never past 0.
        steps = np.where(local.curved, -np.sign(steps) * np.expm1(-np.abs(steps)), steps)
        for i in set(nearest.tolist()) - {-1}:
            z[nearest == i] = points[i].z + (steps[i, nearest == i] * local.units(points[i].theta)) @ points[i].tangent
        return z

    def _mode(self, theta: Floats, tolerance: float = LOOSE) -> Mode:
        if self._last and np.array_equal(self._last[0], theta):
            if self._last[1] <= tolerance or self.joint.quadratic:
                return self._last[2]
            z = self._last[2].z + self._last[2].step
        else:
            z = self._guess(theta)
        self._last = None  # frees its factor before the next is made
        mode = self.joint.mode(theta, z, tolerance)
        self._last = theta.copy(), tolerance, mode
        return mode

    def _rule(self, mode: Mode, nodes: int) -> Rule:
        assert self._quadrature
        return rule(nodes, self._quadrature.size, wide=nodes > (33 if self._normal else 5))

    def _sums(self, mode: Mode, nodes: int) -> tuple[Floats, Floats]:
        assert self._quadrature
        return self._quadrature.integrate(mode, self._rule(mode, nodes))

    def _value(self, mode: Mode, nodes: int) -> Floats:
        return self._sums(mode, nodes)[0] if nodes > 1 else laplace.value(self.joint, mode)

    def _expanded(self, mode: Mode, lines: list[Line]) -> Expansion | Scores:
        return Expansion(self.joint, mode, lines)

    def value(self, theta: Floats) -> Floats:
        with self._working():
            tolerance = LOOSE if self._ladder else TIGHT  # the log determinant is not level at the mode
            values = [self._value(self._mode(part, tolerance), self.nodes) for part in self._batches(theta)]
        return np.concatenate([np.zeros(0), *values])

    def _gradient(self, theta: Floats, tolerance: float) -> tuple[Floats, Floats, Expansion | Scores]:
        mode, direct = self._mode(theta, tolerance), None
        if self._quadrature and self.nodes > 1:
            value, shares = self._sums(mode, self.nodes)
            direct = self._quadrature.direct(mode, self._rule(mode, self.nodes), shares)
        else:
            value = laplace.value(self.joint, mode)
        expansion = Expansion(self.joint, mode, self._local.lines)
        gradient, correction = expansion.gradient(direct)
        legal = np.isfinite(value + correction + gradient.sum(axis=1))
        return np.where(legal, value + correction, -np.inf), np.where(legal[:, None], gradient, np.nan), expansion

    def _visit(self, theta: Floats, tolerance: float) -> Iterator[Point]:
        for part in self._batches(theta):
            value, gradient, expansion = self._gradient(part, tolerance)
            information, tangent = expansion.information()
            first = self._local.units(part)
            scale = first * np.where(self._starts.variances & self._normal, np.sqrt(2), 1)
            information, gradient = information * scale[:, None] * scale[..., None], gradient * first
            # All is rounding for such a parameter as the half-life of an effect with no spread.
            felt = ~self._local.curved | (np.abs(np.einsum("sii->si", information)) > _UNFELT)
            information = np.array([unsigned(matrix) for matrix in information * felt[:, None] * felt[..., None]])
            gradient[~felt & (np.abs(gradient) < 1e-4)] = 0
            z = expansion.mode.z + expansion.mode.step
            misfit = expansion.misfit() * first
            misfit = np.where(self._starts.sds & (misfit > 0), misfit, np.nan)
            del expansion
            for fields in zip(part.copy(), value, z, tangent, gradient, information, misfit, strict=True):
                point = Point(*fields)
                if point.value > -np.inf:
                    self._points = [*self._points[-_REMEMBERED:], point]
                yield point

    def _gradients(self, theta: Floats) -> Floats:
        return np.concatenate([self._gradient(part, TIGHT)[1] for part in self._batches(theta)])

    def slopes(self, theta: Floats, basis: Floats | None = None, exact: bool = False) -> Slopes:
        local, found, exact = self._local, [], exact or self._blind
        with self._working():
            for point in self._visit(theta, TIGHT if exact else LOOSE):
                curvature = rough = point.information
                if point.value > -np.inf and exact:
                    curvature = differenced(local, point, self._gradients, self._known, self._kinked, self.step)
                    rough = unsigned(curvature) if self._blind else rough
                elif point.value > -np.inf:
                    curvature, rough = climbing(local, point, self._points[:-1])
                found.append((point.value, point.gradient, curvature, rough))
            return local.written(theta, Slopes(*map(np.array, zip(*found, strict=True))), basis)

    @cached_property
    def _known(self) -> Bools:
        """The parameters in which the marginal log-likelihood is exactly quadratic."""
        known = ~self._starts.variances & ~self._local.curved & self.joint.quadratic
        for line in self.joint.lines:
            for s in set(range(len(line.designs))) - line.channels.straight:
                known[line.parameters(s)] = False
        return known

    @cached_property
    def _kinked(self) -> Bools:
        problem, kinked = self.joint.latents.problem, np.zeros(self.joint.parameters, bool)
        for node in problem.model.nodes:
            if node.op in (f.maximum, f.minimum, f.absolute) or node.op in f.COMPARISONS:
                for unknown in node.unknowns:
                    kinked[problem.layout.span(unknown.label[0] if unknown.op is LEVEL else unknown.label)] = True
        return kinked

    def refine(self, theta: Floats) -> bool:
        """Double the quadrature's nodes until the answer is stable. True if they changed, so the top has moved."""
        if not self._ladder:
            return False
        with self._working():
            before, change = self.nodes, 0.0
            value = self._value(self._mode(theta[None]), before)[0]
            for nodes in (nodes for nodes in self._ladder if nodes > before):
                finer = self._finer(theta, nodes)
                value, change = finer, abs(finer - value)
                if not change > self.stable:
                    break
                self.nodes = nodes
        if change > max(0.01, 5 * self.stable):
            self.unsteady = True
            self.notes = [
                f"The integral over the effects still changed by {change:.2g} at {self.nodes} nodes, the most allowed, "
                "so the log-likelihood may be off by about that much."
            ]
        if self.nodes > before:
            self._forget()
        return self.nodes > before

    def _finer(self, theta: Floats, nodes: int) -> float:
        return float(self._value(self._mode(theta[None]), nodes)[0])

    def shortfall(self, theta: Floats) -> float:
        """What the model as written adds to the value of the one that is climbed."""
        return 0.0

    def unsound(self, theta: Floats) -> bool:
        """Whether the top of this surface should not be taken for that of the model."""
        return False

    def _forget(self) -> None:
        """The gradients seen so far belong to another surface."""
        self._points = [replace(point, gradient=point.gradient * np.nan) for point in self._points]

    def tangent(self, theta: Floats) -> tuple[Floats, Floats]:
        """The latents' mode, and its derivatives (parameters, latents). Later searches for a mode start from these."""
        with self._working():
            (point,) = self._visit(theta[None], LOOSE)
        return point.z, point.tangent if self._local.turn is None else self._local.turn.T @ point.tangent

    def draw(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Latents from their exact conditional, for a model that is `separable`."""
        assert self._quadrature
        with self._working():
            return np.concatenate([self._quadrature.draw(self._mode(part), rng) for part in self._batches(theta)])

    def summary(self, theta: Floats) -> Summary:
        with self._working():
            mode = self._mode(theta[None])
            z, entries, shape = mode.z[0] + mode.step[0], mode.entries[0].copy(), np.zeros((2, self.size))
            tangent = self._expanded(mode, self.joint.lines).information()[1][0]
            if self._quadrature and self.nodes > 1:
                shares = self._sums(mode, self.nodes)[1]
                z, covariance = self._quadrature.moments(mode, self._rule(mode, self.nodes), shares)
                shape = self._quadrature.shape(mode, self._rule(mode, self.nodes), shares, z)
                entries[self._quadrature.stage.blocks] = np.linalg.inv(covariance).transpose(1, 2, 0)
            return summarise(self.joint, theta, z, tangent, entries, shape)
