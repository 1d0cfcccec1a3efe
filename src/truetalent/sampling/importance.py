"""Adaptive multiple importance sampling: each round refits the proposal, and weighs every draw against all rounds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.sampling.diagnostics import kish_ess, pareto_k
from truetalent.sampling.proposal import Proposal

MAX_EFFECT_CELLS = 25_000_000  # draws times levels held at once; past that, only some draws keep their effects
_MIN_EFFICIENCY = 0.04  # effective draws for each proposal
_MIN_SIZE = 2_000  # effective draws behind the checks, however few are asked for
_FIRST_ROUND = 400  # proposals: enough to refit a few parameters, and cheap to waste on a poor start
_MAX_ROUNDS = 40
_MAX_PARETO_K = 0.7  # past it, averages of the weights are unreliable (Vehtari et al.)
_MIN_SHARE_EACH = 0.75  # of the wanted effective size, for every parameter by itself
_EXTRA_ROUNDS = 3  # spent on reaching that, once the weights as a whole have passed
_ROUNDS_TO_JUDGE = 7  # after so many, a very low efficiency will not recover
_NEEDS_NO_REFIT, _TRUSTED = 0.92, 0.6  # efficiencies at which a proposal is left alone, and is drawn from freely
_CELLS_AT_ONCE = 2_000_000  # points times levels that are weighed together

Float32s = NDArray[np.float32]
# Points to their log posterior densities, or unbiased estimates of them, and to the effects drawn with each.
Weigh = Callable[[Floats], tuple[Floats, Float32s]]


class Route(NamedTuple):
    name: str
    weigh: Weigh
    levels: int  # how many effects `weigh` draws
    effects: Callable[[Floats], Floats] | None = None  # draws them afterwards, given the parameters, if it does not


class WeightedDraws(NamedTuple):
    passed: bool
    x: Floats
    weights: Floats
    pareto_k: float
    stride: int  # every so many points kept their effects
    effects: Float32s

    def resampled(self, count: int, rng: np.random.Generator) -> Ints:
        """Equally weighted points, in random order, with as few repeats as the weights allow."""
        ends = np.cumsum(self.weights)
        return rng.permutation(np.searchsorted(ends, (np.arange(count) + rng.random()) * (ends[-1] / count)))


def importance_sample(
    route: Route, proposal: Proposal, draws: int, rng: np.random.Generator, advance: Callable[[int], None]
) -> WeightedDraws:
    """Propose until the weights are worth `draws` equal ones and pass their checks, or plainly never will.

    Every point is weighed against the mixture of all the rounds' proposals, so that none is wasted.
    """
    wanted, count = max(draws, _MIN_SIZE), _FIRST_ROUND
    x, log_densities, log_proposals = np.empty((0, proposal.mixture.centres.shape[1])), np.empty(0), np.empty(0)
    rounds: list[tuple[int, Proposal]] = []
    effects: list[Float32s] = []
    stride, ess, shown, rounds_passed = 1, 0.0, 0, 0
    for turn in range(_MAX_ROUNDS):
        while (len(x) + count) * route.levels > MAX_EFFECT_CELLS * stride:
            effects = [np.concatenate(effects)[::2].copy()] if effects else []
            stride *= 2
        new = proposal.draw(count, rng)
        step = max(1, min(count // 4 + 1, _CELLS_AT_ONCE // (route.levels + 1))) if route.levels else count
        for start in range(0, count, step):
            part, drawn = route.weigh(new[start : start + step])
            log_densities = np.concatenate([log_densities, np.where(np.isfinite(part), part, -np.inf)])
            effects.append(drawn[-(len(x) + start) % stride :: stride].copy())
        earlier = [np.log(n) + old.logpdf(new) for n, old in rounds] or [np.full(count, -np.inf)]
        x = np.concatenate([x, new])
        log_proposals = np.concatenate([log_proposals, special.logsumexp(earlier, axis=0)])
        log_proposals = np.logaddexp(log_proposals, np.log(count) + proposal.logpdf(x))
        rounds.append((count, proposal))

        weights = _weights(log_densities - log_proposals)
        ess, ess_before, shape = kish_ess(weights), ess, pareto_k(weights)
        progress = max(shown, int(draws * min(ess / wanted, 1)))
        advance(progress - shown)
        shown = progress
        spent = len(x) > wanted / _MIN_EFFICIENCY
        # Where no weight stands out, the shape of their tail does not matter.
        passed = ess >= (wanted / 2 if spent else wanted) and (shape < _MAX_PARETO_K or weights.sum() > wanted / 4)
        # Large weights in one parameter's tail cost that parameter more than they cost the rest.
        rounds_passed += passed
        if passed and (rounds_passed > _EXTRA_ROUNDS or _min_ess(x, weights) > _MIN_SHARE_EACH * wanted):
            break
        if not ess or spent or (turn >= _ROUNDS_TO_JUDGE and ess < _MIN_EFFICIENCY / 2 * len(x)):
            break

        efficiency = kish_ess(_weights(log_densities[-count:] - proposal.logpdf(new))) / count
        if efficiency < _NEEDS_NO_REFIT or ess < ess_before or ess >= wanted:
            proposal = proposal.refitted(x, weights)
        needed = 1.05 * (wanted - ess) / max(efficiency, _MIN_EFFICIENCY)
        growth = 4 if efficiency > _TRUSTED else 0.6
        count = int(np.clip(needed, _FIRST_ROUND if ess < wanted else len(x) / 4, max(_FIRST_ROUND, growth * len(x))))
    return WeightedDraws(passed, x, weights, shape, stride, np.concatenate(effects))


def _weights(log_weights: Floats) -> Floats:
    """Scaled so that the largest is 1."""
    return np.asarray(np.nan_to_num(np.exp(log_weights - log_weights.max())))


def _min_ess(x: Floats, weights: Floats) -> float:
    """The least effective size of any coordinate's mean."""
    squares = (x - weights @ x / weights.sum()) ** 2
    return float(np.min(weights.sum() * (weights @ squares) / (weights**2 @ squares), initial=np.inf))
