"""The No-U-Turn sampler, from walnutpie, on whitened and partially non-centred coordinates."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.model.objective import TermSum
from truetalent.sampling.diagnostics import ess_and_rhat
from truetalent.sampling.importance import MAX_EFFECT_CELLS, Float32s
from truetalent.sampling.target import Target

if TYPE_CHECKING:
    from truetalent.mixed.marginal import MarginalLikelihood

CHAINS = 4
MAX_LENGTHENING = 4  # chains that mix badly run up to this many times as long, and are thinned
GOOD_ESS, GOOD_RHAT = 400, 1.02
_WARM_UP, _PILOT = 100, 75
_PATIENCE = 50  # gradients for each draw asked for, after which the chains are not lengthened


class _Whitened:
    """The parameters are centre + root @ y. Each standardised effect is its conditional mean plus its sd times w.

    For a normal level whose data weigh r^2 times its prior, those are b r / (1 + r^2) and 1 / sqrt(1 + r^2). Taking b
    and log r as linear in y removes the funnel, whether a level has much data or little.
    """

    def __init__(self, target: Target, marginal: "MarginalLikelihood | None", centre: Floats, root: Floats) -> None:
        self.target, self.marginal, self.centre, self.root, self.size = target, marginal, centre, root, len(centre)
        self.fixed = TermSum([*target.problem.priors, *(() if marginal else target.problem.terms)])
        self.b = self.log_r = np.zeros((0, 1 + self.size))
        if marginal:
            points = target.theta(centre + np.vstack([0 * centre, root.T, -root.T]))
            start = marginal.tangent(points[0])[0][None]
            modes = (marginal.integrator.joint.mode(theta[None], start) for theta in points)
            z, variances = np.array([(mode.z[0], mode.factor.variances()[0]) for mode in modes]).transpose(1, 2, 0)
            r = np.sqrt(np.fmax(1 / variances - 1, 0.01))
            self.b, self.log_r = self._linear(z * (r + 1 / r)), self._linear(np.log(r))

    def _linear(self, values: Floats) -> Floats:
        slopes = (values[:, 1 : 1 + self.size] - values[:, 1 + self.size :]) / 2
        return np.nan_to_num(np.hstack([values[:, :1], slopes]), posinf=0, neginf=0)

    def _levels(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Each level's mean and sd, and the factor of b in its mean."""
        y = np.concatenate([np.ones((*y.shape[:-1], 1)), y], axis=-1)
        r = np.exp(y @ self.log_r.T)
        sd = 1 / np.hypot(1, r)
        factor = r * sd * sd
        return (y @ self.b.T) * factor, sd, factor

    def forward(self, points: Floats) -> tuple[Floats, Floats]:
        y, w = points[..., : self.size], points[..., self.size :]
        mean, sd, _ = self._levels(y)
        return self.centre + y @ self.root.T, mean + sd * w

    def backward(self, x: Floats, z: Floats | None) -> Floats:
        y = np.asarray(np.linalg.solve(self.root, (x - self.centre).T).T, np.float64)
        mean, sd, _ = self._levels(y)
        return np.hstack([y, 0 * sd if z is None else (z - mean) / sd])

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """The log posterior and its gradient at (chains, coordinates), with the Jacobian of the whitening."""
        target, y, w = self.target, points[:, : self.size], points[:, self.size :]
        theta = target.theta(self.centre + y @ self.root.T)
        (value, by_theta), (more, first, _) = self.fixed.gradient(theta), target.diagonal_derivatives(theta)
        value, by_theta, gradient = value + more, by_theta + first, np.zeros(points.shape)
        if self.marginal:
            mean, sd, factor = self._levels(y)
            more, first, by_z = self.marginal.exact.gradients(theta, mean + sd * w)
            share, by_w = 1 - sd * sd, by_z * sd
            by_log_r = by_z * mean * (1 - 2 * share) - (by_w * w + 1) * share
            gradient = np.hstack([((by_z * factor) @ self.b + by_log_r @ self.log_r)[:, 1:], by_w])
            value, by_theta = value + more + np.log(sd).sum(axis=1), by_theta + first
        gradient[:, : self.size] += (by_theta * target.units(theta))[:, target.free] @ self.root
        illegal = ~np.isfinite(value + gradient.sum(axis=1))
        value[illegal], gradient[illegal] = -np.inf, 0
        return value, gradient

    def run(self, starts: Floats, length: int, rng: np.random.Generator) -> tuple[Floats, int]:
        """The draws from each start, as (chains, length, size), and how many gradients they took."""
        from walnutpie import walnuts_pyfunc

        def density(point: Floats) -> tuple[float, Floats]:
            with np.errstate(all="ignore"):  # the library calls from a thread of its own
                value, gradient = self(point[None])
            next(calls)
            return value[0], gradient[0]

        # One chain at a time, of fixed length, since the library's stopping rules depend on the timing of its threads.
        calls, chains = itertools.count(), []
        for start in starts:
            chains += walnuts_pyfunc(
                density,
                inits=start,
                num_chains=1,
                seed=int(rng.integers(2**31)),
                init_inv_metric=np.ones(len(start)),
                min_warmup_iter=_WARM_UP,
                max_warmup_iter=_WARM_UP,
                min_sampling_iter=length,
                max_sampling_iter=length,
                max_trajectory_doublings=6,
                max_step_halvings=4,
                max_hamiltonian_error=1.0,
            )
        return np.array(chains), next(calls)


class Chains(NamedTuple):
    x: Floats  # (chains, draws, parameters)
    kept: Ints  # the draws of each chain that kept their effects
    effects: Float32s  # (chains, kept, levels)


def run_chains(
    target: Target,
    marginal: "MarginalLikelihood | None",
    starts: Floats,
    root: Floats,
    length: int,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Chains:
    """`length` draws from each of the starts. A short pilot first improves on `root`, the guess at their spread."""
    white = _Whitened(target, marginal, np.zeros(len(root)), root)
    x, z = white.forward(white.run(white.backward(starts, None), _PILOT, rng)[0])
    seen = np.concatenate(list(x))
    y, memory = np.linalg.solve(root, (seen - seen.mean(axis=0)).T), len(root) ** 2
    root = root @ np.linalg.cholesky((y @ y.T + memory * np.eye(len(root))) / (len(seen) + memory))
    white = _Whitened(target, marginal, seen.mean(axis=0), root)
    points, levels = white.backward(x[:, -1], z[:, -1]), len(white.b)
    stride = 1 + CHAINS * length * levels // MAX_EFFECT_CELLS
    piece = stride * max(1, min(500, MAX_EFFECT_CELLS // (16 * levels + 1)) // stride)
    x, effects, work = x[:, :0], np.empty((CHAINS, 0, levels), np.float32), 0
    for times in range(1, MAX_LENGTHENING + 1):
        for done in range(0, length, piece):
            run, calls = white.run(points, min(piece, length - done), rng)
            points, (new, z), work = run[:, -1], white.forward(run), work + calls
            z = z[:, ::stride]
            if marginal:
                thetas = map(target.theta, new[:, ::stride])
                z = np.array([marginal.exact.effects(theta, chain) for theta, chain in zip(thetas, z, strict=True)])
            x, effects = np.hstack([x, new]), np.hstack([effects, z.astype(np.float32)])
            advance(CHAINS * run.shape[1] if times == 1 else 0)
        sizes, rhats = ess_and_rhat(x)
        good = sizes.min(initial=np.inf) >= min(GOOD_ESS, length) and rhats.max(initial=1) < GOOD_RHAT
        if good or work > _PATIENCE * CHAINS * length:
            break
    places = (np.arange(times)[:, None] * length + np.arange(0, length, stride)).ravel()
    return Chains(x[:, ::times], places[places % times == 0] // times, effects[:, places % times == 0])
