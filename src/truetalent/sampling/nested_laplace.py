"""Importance weights for models with group effects: a Laplace proposal for the effects, or quadrature over them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Floats
from truetalent.numerics.threads import parallel_map
from truetalent.sampling.importance import Float32s, Route
from truetalent.sampling.proposal import Proposal
from truetalent.sampling.target import Target

if TYPE_CHECKING:
    from truetalent.mixed.marginal import MarginalLikelihood

_BLOCK = 50_000  # draws times rows worked out together
_NEAR = 0.01  # the squared length of a Newton step, in sds, that is not worth taking
# Sds of the log weight, given the parameters: one that costs little; one past which chains are quicker; a hopeless one.
_QUIET, _NOISY, _HOPELESS = 0.5, 1.1, 2.5


class NestedLaplace:
    """Draws the effects from a normal approximation at each draw of the parameters, and weighs the two together.

    The weights are exact whatever the approximation, so one Newton step from a linear guess at the mode often serves.
    """

    def __init__(self, target: Target, marginal: "MarginalLikelihood", rng: np.random.Generator) -> None:
        self.mode, slopes = marginal.tangent(target.origin)
        self.target, self.joint, self.rng, self.rows = target, marginal.integrator.joint, rng, marginal.rows
        self.exact = marginal.exact
        self.tangent = (slopes * target.units(target.origin)[:, None])[target.free]
        self.thorough = False

    def __call__(self, x: Floats) -> tuple[Floats, Float32s]:
        step = max(1, _BLOCK // self.rows)
        blocks = [x[start : start + step] for start in range(0, len(x), step)]
        jobs = list(zip(blocks, self.rng.spawn(len(blocks)), strict=True))
        weighed = parallel_map(lambda job: self._weigh(*job), jobs, len(x) * self.rows)
        log_densities, effects = zip(*weighed, strict=True)
        return np.concatenate(log_densities) + self.target.log_prior(self.target.theta(x)), np.concatenate(effects)

    def _weigh(self, x: Floats, rng: np.random.Generator) -> tuple[Floats, Float32s]:
        with np.errstate(all="ignore"):
            theta, z = self.target.theta(x), self.mode + x @ self.tangent
            stepped, factor = (z, None) if self.thorough else self.joint.newton_step(theta, z)
            if factor is None or not np.isfinite(factor.logdet).all():
                mode = self.joint.mode(theta, z, _NEAR)
                stepped, factor = mode.z, mode.factor
            normals = rng.standard_normal((len(x), 1, self.joint.size))
            z = stepped + factor.draw(normals)[:, 0]
            log_density = self.exact.value(theta, z) + (np.vecdot(normals, normals)[:, 0] - factor.logdet) / 2
            return log_density, self.joint.effects(theta, z).astype(np.float32)

    def log_weight_sd(self, x: Floats) -> float:
        """The sd of the log weight that comes from the effects alone, at its worst but for the oddest few points."""
        log_densities = self(np.repeat(x, 4, axis=0))[0].reshape(-1, 4)
        legal = self.target.log_prior(self.target.theta(x)) > -np.inf
        variances = np.nan_to_num(log_densities[legal].var(axis=1, ddof=1), nan=np.inf)
        return float(np.sqrt(np.sort(variances)[: max(1, len(variances) * 9 // 10)].mean()))


def routes(target: Target, proposal: Proposal, rng: np.random.Generator) -> Iterator[Route]:
    """The ways worth trying, cheapest first: nested Laplace if its weights are steady, and then a sum over groups."""
    from truetalent.mixed.choice import marginal_of

    marginal = target.solution.marginal
    assert marginal
    laplace, trial = NestedLaplace(target, marginal, rng), proposal.draw(30, rng)
    noise = laplace.log_weight_sd(trial)
    if not noise < _QUIET:
        laplace.thorough = True
        noise = laplace.log_weight_sd(trial)
    nested = Route("nested Laplace", laplace, marginal.exact.size)
    jumps = target.solution.context.search.structure.jumps  # steps in the likelihood, which a gradient cannot see
    bearable = _HOPELESS if jumps else _NOISY
    if noise < (_QUIET if marginal.exact.group_kernel else bearable):
        yield nested
    if not marginal.exact.group_kernel:
        return
    summed = marginal_of(target.problem, smooth=marginal.integrator.smooths)
    summed.settle(target.origin)
    # An integral that has not settled is only another approximation.
    integrator = summed.integrator
    if not integrator.error > integrator.max_error or (jumps and integrator.smooths and integrator.error < np.inf):
        summed.tangent(target.origin)
        yield Route("quadrature", target.weigher(summed), 0, lambda theta: summed.draw_effects(theta, rng))
    elif _QUIET <= noise < bearable:
        yield nested
