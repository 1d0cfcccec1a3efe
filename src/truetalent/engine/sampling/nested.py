"""Ways to weigh a draw of the parameters where the model has group effects, cheapest first."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.sampling.importance import Route, Singles
from truetalent.engine.sampling.proposal import Proposal
from truetalent.engine.sampling.target import Target
from truetalent.engine.threads import spread

if TYPE_CHECKING:
    from truetalent.engine.effects.marginal import Marginal

_BLOCK = 50_000  # draws times rows worked out together
_NEAR = 0.01  # the squared length of a Newton step, in sds, that is not worth taking
_QUIET, _NOISY = 0.5, 2.5  # sds of the log weight, given the parameters


class NestedLaplace:
    """Draws the effects from a normal approximation at each draw of the parameters, and weighs the two together.

    The weights are exact whatever the approximation, so one Newton step from a linear guess at the mode often serves.
    """

    def __init__(self, target: Target, marginal: "Marginal", rng: np.random.Generator) -> None:
        self.mode, slopes = marginal.tangent(target.origin)  # first, since it may renew a smoothed joint
        self.target, self.joint, self.rng, self.rows = target, marginal.joint, rng, marginal.rows
        self.exact = marginal.exact
        self.slopes = (slopes * target.units(target.origin)[:, None])[target.free]
        self.thorough = False

    def __call__(self, x: Floats) -> tuple[Floats, Singles]:
        step = max(1, _BLOCK // self.rows)
        blocks = [x[start : start + step] for start in range(0, len(x), step)]
        jobs = list(zip(blocks, self.rng.spawn(len(blocks)), strict=True))
        heights, effects = zip(*spread(lambda job: self._weigh(*job), jobs, len(x) * self.rows), strict=True)
        return np.concatenate(heights) + self.target.log_prior(self.target.theta(x)), np.concatenate(effects)

    def _weigh(self, x: Floats, rng: np.random.Generator) -> tuple[Floats, Singles]:
        with np.errstate(all="ignore"):
            theta, z = self.target.theta(x), self.mode + x @ self.slopes
            quick = None if self.thorough else self.joint.newton(theta, z)
            if quick and np.isfinite(quick.factor.logdet).all():
                z, factor = z + quick.step, quick.factor
            else:
                z, _, factor, *_ = self.joint.mode(theta, z, _NEAR)
            normals = rng.standard_normal((len(x), 1, self.joint.size))
            z = z + factor.draw(normals)[:, 0]
            height = self.exact.value(theta, z) + (np.vecdot(normals, normals)[:, 0] - factor.logdet) / 2
            return height, self.joint.effects(theta, z).astype(np.float32)

    def noise(self, x: Floats) -> float:
        """The sd of the log weight that comes from the effects alone, at its worst but for the oddest few points."""
        heights = self(np.repeat(x, 4, axis=0))[0].reshape(-1, 4)
        legal = self.target.log_prior(self.target.theta(x)) > -np.inf
        variances = np.nan_to_num(heights[legal].var(axis=1, ddof=1), nan=np.inf)
        return float(np.sqrt(np.sort(variances)[: max(1, len(variances) * 9 // 10)].mean()))


def routes(target: Target, proposal: Proposal, rng: np.random.Generator) -> Iterator[Route]:
    from truetalent.engine.effects.rough import marginal_of

    marginal = target.solution.marginal
    assert marginal
    laplace, trial = NestedLaplace(target, marginal, rng), proposal.draw(30, rng)
    if not (noise := laplace.noise(trial)) < _QUIET:
        laplace.thorough = True
        noise = laplace.noise(trial)
    nested = Route("nested Laplace", laplace, marginal.joint.size)
    if noise < (_QUIET if marginal.separable else _NOISY):
        yield nested
    if marginal.separable:
        exact = marginal_of(target.problem, "auto", marginal.smoothed)
        while exact.refine(target.origin):
            pass
        # If it was too slow or did not settle, it would be only another approximation. But NUTS cannot cross a step.
        if exact.notes and not (exact.method == "grid" and target.solution.landscape.search.roles.jumps):
            yield from [nested] * (_QUIET <= noise < _NOISY)
            return
        exact.tangent(target.origin)

        def effects(theta: Floats) -> Floats:
            return exact.joint.effects(theta, exact.draw(theta, rng))

        yield Route("quadrature", target.weigher(exact), 0, effects)
