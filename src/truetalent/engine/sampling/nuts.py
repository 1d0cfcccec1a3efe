"""NUTS, from walnutpie, on coordinates in which the posterior is as near a standard normal as can be arranged."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.engine.objective import Plan
from truetalent.engine.sampling.checks import chain_checks
from truetalent.engine.sampling.importance import MOST_EFFECT_CELLS, Singles
from truetalent.engine.sampling.target import Target
from truetalent.engine.term import Term
from truetalent.language.graph import derivative
from truetalent.language.program import Program

if TYPE_CHECKING:
    from truetalent.engine.effects.marginal import Marginal

CHAINS = 4
MOST_LENGTHENING = 4  # chains that mix badly run up to this many times as long, and are thinned
GOOD_SIZE, GOOD_RHAT = 400, 1.02
_WARM_UP, _PILOT = 100, 75


class _Gradient:
    """The sum of some terms and its gradient, at one point, without the cost of a Hessian."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.parts = []
        for term in (term for term in terms if term.form.arguments):
            plan, density, predictors = Plan(term.form), term.form.composed(), term.form.predictors
            slopes = [derivative(density, predictor.slot) for predictor in predictors]
            program = Program([density, *(argument.inner for argument in plan.checked), *slopes])
            self.parts.append((term, plan, program, [term.design(predictor) for predictor in predictors]))

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        value, gradient = 0.0, np.zeros(theta.shape[1])
        for term, plan, program, designs in self.parts:
            outputs = program(term.at(theta, designs))
            value += plan.total(outputs, 1, term.n)[0]
            for predictor, design, slope in zip(term.form.predictors, designs, outputs[-len(designs) :], strict=True):
                slope = slope.reshape(-1) if slope.size == term.n else np.full(term.n, slope.item())
                places = [term.values[parameter] for parameter, _ in predictor.columns]
                gradient[places] += design @ slope if design.shape[1] > 1 else design[:, 0] * slope.sum()
                for level, x in predictor.lookups:
                    gradient += np.bincount(term.values[level], slope * term.values[x], len(gradient))
        return value, gradient


class _Whitened:
    """The parameters are centre + root @ y. Each standardised effect is its conditional mean plus its sd times w.

    For a normal level whose data weigh r^2 times its prior, those are b r / (1 + r^2) and 1 / sqrt(1 + r^2). Taking b
    and log r as linear in y removes the funnel, whether a level has much data or little.
    """

    def __init__(self, target: Target, marginal: "Marginal | None", centre: Floats, root: Floats) -> None:
        self.target, self.marginal, self.centre, self.root, self.size = target, marginal, centre, root, len(centre)
        self.fixed = _Gradient([*target.problem.priors, *(() if marginal else target.problem.terms)])
        self.b = self.log_r = np.zeros((0, 1 + self.size))
        if marginal:
            points = target.theta(centre + np.vstack([0 * centre, root.T, -root.T]))
            start = marginal.tangent(points[0])[0][None]
            modes = (marginal.joint.mode(theta[None], start) for theta in points)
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
        return (y @ self.b.T) * (factor := r * sd * sd), sd, factor

    def forward(self, points: Floats) -> tuple[Floats, Floats]:
        y, w = points[..., : self.size], points[..., self.size :]
        mean, sd, _ = self._levels(y)
        return self.centre + y @ self.root.T, mean + sd * w

    def backward(self, x: Floats, z: Floats | None) -> Floats:
        y = np.linalg.solve(self.root, x - self.centre)
        mean, sd, _ = self._levels(y)
        return np.concatenate([y, 0 * sd if z is None else (z - mean) / sd])

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        target, y, w = self.target, point[: self.size], point[self.size :]
        with np.errstate(all="ignore"):
            theta = target.theta((self.centre + self.root @ y)[None])
            value, by_theta = self.fixed(theta)
            value, by_theta = value + target.value(theta)[0], by_theta + target.derivatives(theta)[0][0]
            by_y, by_w = 0 * y, w
            if self.marginal:
                mean, sd, factor = self._levels(y)
                joint, more, by_z = (x[0] for x in self.marginal.joint.slopes(theta, (mean + sd * w)[None]))
                share, by_w = 1 - sd * sd, by_z * sd
                by_log_r = by_z * mean * (1 - 2 * share) - (by_w * w + 1) * share
                by_y = ((by_z * factor) @ self.b + by_log_r @ self.log_r)[1:]
                value, by_theta = value + joint + np.log(sd).sum(), by_theta + more
            gradient = np.concatenate([by_y + (by_theta * target.units(theta)[0])[target.free] @ self.root, by_w])
            return (value, gradient) if np.isfinite(value + gradient.sum()) else (-np.inf, np.zeros(len(point)))

    def run(self, start: Floats, length: int, rng: np.random.Generator) -> Floats:
        from walnutpie import walnuts_pyfunc

        # One chain and fixed lengths, since the library's own stopping rules depend on the timing of its threads.
        (chain,) = walnuts_pyfunc(
            self,
            inits=start,
            num_chains=1,
            seed=int(rng.integers(2**31)),
            init_inv_metric=np.ones(len(start)),
            min_warmup_iter=_WARM_UP,
            max_warmup_iter=_WARM_UP,
            min_sampling_iter=length,
            max_sampling_iter=length,
            max_trajectory_doublings=7,
            max_hamiltonian_error=1.0,
        )
        return np.asarray(chain)


class Chains(NamedTuple):
    x: Floats  # (chains, draws, parameters)
    kept: Ints  # the draws of each chain that kept their effects
    effects: Singles  # (chains, kept, levels)


def run_chains(
    target: Target,
    marginal: "Marginal | None",
    starts: Floats,
    root: Floats,
    length: int,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Chains:
    """`length` draws from each of the starts. A short pilot first improves on `root`, the guess at their spread."""
    white = _Whitened(target, marginal, np.zeros(len(root)), root)
    pilots = [white.forward(white.run(white.backward(x, None), _PILOT, rng)) for x in starts]
    seen = np.concatenate([x for x, _ in pilots])
    y, memory = np.linalg.solve(root, (seen - seen.mean(axis=0)).T), len(root) ** 2
    root = root @ np.linalg.cholesky((y @ y.T + memory * np.eye(len(root))) / (len(seen) + memory))
    white = _Whitened(target, marginal, seen.mean(axis=0), root)
    points, levels = [white.backward(x[-1], z[-1]) for x, z in pilots], len(white.b)
    stride = 1 + CHAINS * length * levels // MOST_EFFECT_CELLS
    piece = stride * max(1, min(500, MOST_EFFECT_CELLS // (4 * levels + 1)) // stride)
    x, effects = np.empty((CHAINS, 0, len(root))), np.empty((CHAINS, 0, levels), np.float32)
    for times in range(1, MOST_LENGTHENING + 1):
        xs, drawn = [], []
        for chain in range(CHAINS):
            for done in range(0, length, piece):
                run = white.run(points[chain], min(piece, length - done), rng)
                points[chain], (new, z) = run[-1], white.forward(run)
                z = marginal.joint.effects(target.theta(new[::stride]), z[::stride]) if marginal else z[::stride]
                xs.append(new)
                drawn.append(z.astype(np.float32))
                advance(len(run) * (times == 1))
        x = np.concatenate([x, np.concatenate(xs).reshape(CHAINS, length, -1)], axis=1)
        effects = np.concatenate([effects, np.concatenate(drawn).reshape(CHAINS, -(-length // stride), levels)], axis=1)
        sizes, rhats = chain_checks(x)
        if sizes.min(initial=np.inf) >= min(GOOD_SIZE, length) and rhats.max(initial=1) < GOOD_RHAT:
            break
    places = (np.arange(times)[:, None] * length + np.arange(0, length, stride)).ravel()
    return Chains(x[:, ::times], places[places % times == 0] // times, effects[:, places % times == 0])
