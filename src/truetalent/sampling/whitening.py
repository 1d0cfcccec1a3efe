"""The joint posterior of parameters and effects, on whitened and partially non-centred coordinates."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Floats
from truetalent.model.objective import TermSum
from truetalent.numerics.threads import parallel_map
from truetalent.sampling.hmc import Correlation
from truetalent.sampling.target import Target

if TYPE_CHECKING:
    from truetalent.mixed.joint_density import JointDensity, Mode

_BLOCK = 60_000  # chains times rows worked out together
OVERHEAD = 8_000  # rows that cost as much as the Python in one gradient
_LEAST_WEIGHT = 1e-4  # of a level's data against its prior
_MAX_TIED = 1_000  # levels tied together, past which their factor would cost more in each step than it saves


def _correlation(joint: "JointDensity", mode: "Mode") -> Correlation | None:
    """None where the effects are independent, or their normal approximation is no guide."""
    dense = max(len(getattr(kernel, "rest", ())) for kernel in joint.symbolic.kernels)
    if joint.symbolic.entries == joint.size or dense > _MAX_TIED or not joint.latents.normal:
        return None
    variances = mode.factor.variances()[0]
    usable = np.isfinite(mode.value[0]) and (variances > 0).all()
    return Correlation(mode.factor, np.sqrt(variances), variances * mode.entries[0, : joint.size]) if usable else None


class Whitened:
    """The parameters are centre + root @ y. Each standardised effect is its conditional mean plus its sd times w.

    For a normal level whose data weigh r^2 times its prior, those are b r / (1 + r^2) and 1 / sqrt(1 + r^2). Taking b
    and log r as linear in y removes the funnel, whether a level has much data or little.
    """

    def __init__(self, target: Target, centre: Floats, root: Floats) -> None:
        self.target, self.centre, self.root, self.size = target, centre, root, len(centre)
        self.marginal = marginal = target.solution.marginal
        self.rows, self.levels = (marginal or target.solution.objective).rows, marginal.exact.size if marginal else 0
        problem, self.correlation = target.problem, None
        spans = {name: problem.layout.span(name) for effect in problem.model.effects for name in effect.names}
        self.spans = {name: np.arange(at.start, at.stop) - len(problem.layout.names) for name, at in spans.items()}
        self._likelihood = TermSum(() if marginal else problem.terms)
        self.b = self.log_r = np.zeros((0, 1 + self.size))
        if marginal:
            points = target.theta(centre + np.vstack([0 * centre, root.T, -root.T]))
            start = marginal.tangent(points[0])[0][None]
            joint = marginal.integrator.joint
            middle = joint.mode(points[:1], start)
            modes = itertools.chain([middle], (joint.mode(theta[None], start) for theta in points[1:]))
            z, r = np.array([self._weighed(joint, mode) for mode in modes]).transpose(1, 2, 0)
            self.correlation = _correlation(joint, middle)
            self.b, self.log_r = self._linear(z * (r + 1 / r)), self._linear(np.log(r))

    def _weighed(self, joint: "JointDensity", mode: "Mode") -> tuple[Floats, Floats]:
        """Each latent's conditional mode, and its r."""
        weights = np.fmax(1 / mode.factor.variances()[0] - 1, _LEAST_WEIGHT)
        if not joint.standard.all():  # other priors' curvature is not 1, and in a heavy tail is even negative
            lines = range(min(len(self.target.problem.model.likelihoods), len(joint.terms)))
            of_rows = joint.latent_derivatives(mode.linear_maps, mode.z, True, lines).entries[0, : joint.size]
            weights = np.where(joint.standard, weights, np.fmax(weights, of_rows))
        return mode.z[0], np.sqrt(weights)

    def _linear(self, values: Floats) -> Floats:
        """The first column, and the slopes to either side of it. Van Leer's limiter ignores a mode that leaps."""
        up, down = values[:, 1 : 1 + self.size] - values[:, :1], values[:, :1] - values[:, 1 + self.size :]
        slopes = np.sign(up) * np.minimum(np.abs(up + down) / 2, 2 * np.minimum(np.abs(up), np.abs(down)))
        return np.nan_to_num(np.hstack([values[:, :1], slopes * (up * down > 0)]), posinf=0, neginf=0)

    def _levels(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Each level's mean and sd, and the factor of b in its mean."""
        y = np.concatenate([np.ones((*y.shape[:-1], 1)), y], axis=-1)
        r = np.exp(y @ self.log_r.T)
        sd = 1 / np.sqrt(1 + r * r)
        factor = r * sd * sd
        return (y @ self.b.T) * factor, sd, factor

    def parameters(self, points: Floats) -> Floats:
        return self.centre + points[:, : self.size] @ self.root.T

    def whitened(self, x: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.root, (x - self.centre).T).T, np.float64)

    def forward(self, points: Floats) -> tuple[Floats, Floats]:
        """The parameters' coordinates x, and the latents z."""
        mean, sd, _ = self._levels(points[:, : self.size])
        return self.parameters(points), mean + sd * points[:, self.size :]

    def backward(self, x: Floats, z: Floats) -> Floats:
        y = self.whitened(x)
        mean, sd, _ = self._levels(y)
        return np.hstack([y, (z - mean) / sd])

    def written(self, points: Floats) -> tuple[Floats, Floats]:
        """x, and the effects as the model writes them."""
        x, z = self.forward(points)
        return x, self.marginal.exact.effects(self.target.theta(x), z) if self.marginal else z

    def cost(self, chains: int) -> int:
        """Of a gradient, in rows. Work is counted rather than timed, so that a seed gives the same draws anywhere."""
        return OVERHEAD + chains * self.rows

    def _joint(self, theta: Floats, z: Floats, with_value: bool) -> list[Floats]:
        assert self.marginal
        joint, step = self.marginal.exact, max(1, _BLOCK // self.rows)
        blocks = [slice(start, start + step) for start in range(0, len(z), step)]
        parts = parallel_map(lambda some: joint.gradients(theta[some], z[some], with_value), blocks, len(z) * self.rows)
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def __call__(self, points: Floats, with_value: bool = True) -> tuple[Floats, Floats]:
        """The log posterior and its gradient at (chains, coordinates), with the Jacobian of the whitening.

        Without `with_value`, the first means nothing. Where there is no gradient it is 0, and a trajectory coasts.
        """
        target, y, w = self.target, points[:, : self.size], points[:, self.size :]
        theta = target.theta(self.parameters(y))
        value, by_theta, _ = target.diagonal_derivatives(theta)
        by_theta, gradient = by_theta + target.prior_gradient(theta), np.zeros(points.shape)
        if with_value:
            value += target.priors.value(theta)
        if self.marginal:
            mean, sd, factor = self._levels(y)
            more, first, by_z = self._joint(theta, mean + sd * w, with_value)
            share, by_w = 1 - sd * sd, by_z * sd
            by_log_r = by_z * mean * (1 - 2 * share) - (by_w * w + 1) * share
            gradient = np.hstack([((by_z * factor) @ self.b + by_log_r @ self.log_r)[:, 1:], by_w])
            value, by_theta = value + more + np.log(sd).sum(axis=1), by_theta + first
        else:
            more, first = self._likelihood.gradient(theta)
            value, by_theta = value + more, by_theta + first
        gradient[:, : self.size] += (by_theta * target.units(theta))[:, target.free] @ self.root
        steep = ~np.isfinite(gradient.sum(axis=1))
        value[steep | ~np.isfinite(value)], gradient[steep] = -np.inf, 0
        return value, gradient
