"""The profile likelihood: the greatest log density that each value of one parameter allows.

Its interval is read in one of two ways. `endpoints` solves for each end, a point at a time, and copes with limits
and kinks. `Profile.trace` maximises at a few nodes, for many problems in one batch, and interpolates; the same nodes
then integrate over the parameter, with Laplace's approximation across the profile.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.model.objective import Objective, ObjectiveSum
from truetalent.numerics.symmetric import scaled_eigh
from truetalent.optimize.newton import NewtonRun
from truetalent.optimize.space import ParameterSpace

_SHARP = 0.12  # an sd of the parameter below which its likelihood is as good as normal; below a third, a parabola
_MAX_SD = 2.0  # for spacing the nodes, where the posterior is all but flat
_MODE_TOLERANCE, _NODE_TOLERANCE = 0.1, 0.02  # so near an optimum, the objective is as good as its parabola
_MAX_LAST_STEP, _MAX_LAST_GAIN = 2, 1  # in scales and log-likelihood units, for which that parabola is trusted
_LEVEL = 1e-9  # a profile that ends this near its top never turns


def critical_root(level: float) -> float:
    """The likelihood root, sqrt(2 * drop in log density), at each end of an interval of this level."""
    return float(special.ndtri((1 + level) / 2))


def holding(space: ParameterSpace, places: Ints | int, values: Floats) -> tuple[Floats, Floats]:
    """Each start's bounds, which hold the parameter at its place to its value."""
    held, (floor, ceiling) = np.equal.outer(places, np.arange(len(space.low))), space.box
    return np.where(held, values[:, None], floor), np.where(held, values[:, None], ceiling)


class ProfileMaximum(NamedTuple):
    """The maximum of the likelihood, and the ends of the interval of t. Each is infinite if the profile never turns."""

    t: float
    low: float
    high: float
    theta: Floats  # always finite: at the last node, if t is not


class ProfileLikelihood(NamedTuple):
    """At a few nodes of the profiled parameter t, in rising order."""

    t: Floats
    thetas: Floats  # (nodes, parameters), with t among them
    logliks: Floats
    slopes: Floats  # the log-likelihood's derivative along the profile
    covariances: Floats  # of the other parameters, given t
    log_widths: Floats  # how much of the parameter space each node stands for
    polished: ProfileMaximum | None = None  # its maximum to full precision, where a caller has found that

    def maximum(self, level: float) -> ProfileMaximum:
        """By Hermite's cubic between the nodes, with its slopes limited so that a flat tail grows no bump."""
        u, step = np.linspace(0, 1, 64, endpoint=False), np.diff(self.t)[:, None]
        low, rise = self.logliks[:-1, None], np.diff(self.logliks)[:, None]
        first, last = self.slopes[:-1, None] * step, self.slopes[1:, None] * step
        shrink = np.where(first * last > 0, np.minimum(1, 3 * abs(rise) / np.maximum(np.hypot(first, last), 1e-300)), 1)
        curve = low + u * rise + u * (1 - u) * ((1 - u) * (first * shrink - rise) - u * (last * shrink - rise))
        t, curve = np.append(self.t[:-1, None] + u * step, self.t[-1]), np.append(curve, self.logliks[-1])
        top = curve.max()
        best = np.inf if curve[-1] > top - _LEVEL else -np.inf if curve[0] > top - _LEVEL else t[curve.argmax()]
        if np.isfinite(best):  # where the slope of the curve passes 0
            near = slice(curve.argmax() - 1, curve.argmax() + 2)
            best = np.interp(0, -np.diff(curve[near]) / np.diff(t[near]), (t[near][1:] + t[near][:-1]) / 2)
        above = curve - top + critical_root(level) ** 2 / 2
        i, j = np.flatnonzero(above >= 0)[[0, -1]]
        left = np.interp(0, above[[i - 1, i]], t[[i - 1, i]]) if i else -np.inf
        right = np.interp(0, above[[j + 1, j]], t[[j + 1, j]]) if j + 1 < len(t) else np.inf
        return ProfileMaximum(float(best), float(left), float(right), self.at(np.array([best]), self.thetas)[0])

    def at(self, t: Floats, values: Floats) -> Floats:
        """Something known at each node, interpolated linearly."""
        place = np.interp(t, self.t, np.arange(len(values)))
        share = np.maximum(1 - np.abs(place[:, None] - np.arange(len(values))), 0)
        return np.tensordot(share, values, 1)


class Profile(NamedTuple):
    """An objective, to be maximised with the parameter at `place` held."""

    objective: Objective
    space: ParameterSpace
    place: int

    def trace(
        self, prior: Objective, starts: Floats, level: float, improve: Callable[[Floats], Floats] = np.asarray
    ) -> list[ProfileLikelihood]:
        """A profile for each start's problem, on nodes about its mode under the prior. `improve` betters a guess."""
        run = NewtonRun(ObjectiveSum(self.objective, prior), self.space, improve(starts), self.space.box, remember=True)
        modes, curvatures = run.maximise(_MODE_TOLERANCE).theta, run.last.curvature
        others, cross, covariances, _ = self._given(curvatures)
        leans = -np.vecdot(covariances, cross[:, None])  # the regression of the other parameters on this one
        sds = np.maximum(curvatures[:, self.place, self.place] + np.vecdot(cross, leans), _MAX_SD**-2) ** -0.5
        reach, wide = max(3, 1.3 * critical_root(level)), np.linspace(-2.1, 2.1, 15)
        # Each is the nodes, in sds, and their widths. Those of the first give a normal posterior its variance.
        grids = [
            [reach * np.arange(-1, 2), [1, 2 * (reach**2 - 1) * np.exp(-(reach**2) / 2), 1]],
            [np.linspace(-reach, reach, 5), np.ones(5)],
            [2.5 * np.sinh(wide), np.cosh(wide)],
        ]
        chosen = [np.array(grids[i]) for i in np.searchsorted([_SHARP / 3, _SHARP], sds)]
        problems = np.repeat(np.arange(len(starts)), [grid.shape[1] for grid in chosen])
        z, widths = np.hstack(chosen)
        thetas, away = modes[problems], z * sds[problems]
        thetas[:, self.place] += away
        thetas[:, others] += np.tanh(away)[:, None] * leans[problems]
        return self.at(improve(thetas), problems, np.log(widths), _NODE_TOLERANCE)

    def at(self, starts: Floats, problems: Ints, log_widths: Floats, tolerance: float) -> list[ProfileLikelihood]:
        """The profile of each problem, with a node at each of its starts. A parabola finishes each maximisation."""
        box = holding(self.space, self.place, starts[:, self.place])
        run = NewtonRun(self.objective.for_starts(problems), self.space, starts, box, remember=True)
        run.maximise(tolerance)
        thetas, (value, gradient, curvatures, _) = run.theta, run.last
        others, cross, covariances, logdets = self._given(curvatures)
        step, most = np.vecdot(covariances, gradient[:, None, others]), _MAX_LAST_STEP * self.space.scale[others]
        thetas[:, others] += np.clip(step, -most, most)
        logliks = value + np.minimum(np.vecdot(step, gradient[:, others]) / 2, _MAX_LAST_GAIN)
        slopes = gradient[:, self.place] - np.vecdot(cross, step)
        fields = thetas[:, self.place], thetas, logliks, slopes, covariances, log_widths - logdets / 2
        legal = np.flatnonzero(np.isfinite(logliks))
        each = np.split(legal, np.flatnonzero(np.diff(problems[legal])) + 1)
        return [ProfileLikelihood._make([*(field[nodes] for field in fields), None]) for nodes in each]

    def _given(self, curvatures: Floats) -> tuple[Ints, Floats, Floats, Floats]:
        """The others' places, their curvature with this one, their covariance given it, and its inverse's log det."""
        others = np.delete(np.arange(curvatures.shape[1]), self.place)
        sizes, axes = scaled_eigh(curvatures[:, others[:, None], others], self.space.scale[others])
        sizes = np.maximum(np.abs(sizes), 1e-12)
        return others, curvatures[:, self.place, others], (axes / sizes[:, None]) @ axes.mT, np.log(sizes).sum(axis=1)
