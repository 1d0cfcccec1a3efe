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
_FIRST_ROUND = 400
_MAX_ROUNDS = 40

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
    wanted, count, (_, weigh, levels, _) = max(draws, _MIN_SIZE), _FIRST_ROUND, route
    x, log_densities, mixed = np.empty((0, proposal.mixture.centres.shape[1])), np.empty(0), np.empty(0)
    rounds: list[tuple[int, Proposal]] = []
    effects: list[Float32s] = []
    stride, worth, shown, polishing = 1, 0.0, 0, 0
    for turn in range(_MAX_ROUNDS):
        while (len(x) + count) * levels > MAX_EFFECT_CELLS * stride:
            effects, stride = [np.concatenate(effects)[::2].copy()] if effects else [], 2 * stride
        new, found, step = proposal.draw(count, rng), [], max(1, min(count // 4 + 1, 2_000_000 // (levels + 1)))
        for start in range(0, count, step if levels else count):
            part, drawn = weigh(new[start : start + step] if levels else new)
            found.append(np.where(np.isfinite(part), part, -np.inf))
            effects.append(drawn[-(len(x) + start) % stride :: stride].copy())
        earlier = special.logsumexp([np.log(n) + old.logpdf(new) for n, old in rounds] or [-np.inf + 0 * new.sum(1)], 0)
        x, log_densities = np.concatenate([x, new]), np.concatenate([log_densities, *found])
        mixed = np.logaddexp(np.concatenate([mixed, earlier]), np.log(count) + proposal.logpdf(x))
        rounds.append((count, proposal))
        weights = np.nan_to_num(np.exp(log_densities - mixed - np.max(log_densities - mixed)))
        worth, before, shape = kish_ess(weights), worth, pareto_k(weights)
        advance(max(int(draws * min(worth / wanted, 1)) - shown, 0))
        shown = max(shown, int(draws * min(worth / wanted, 1)))
        # Where no weight stands out, the shape of their tail does not matter.
        spent = len(x) > wanted / _MIN_EFFICIENCY
        passed = worth >= wanted / (1 + spent) and (shape < 0.7 or weights.sum() > wanted / 4)
        # Large weights in one parameter's tail cost that parameter more than they cost the rest.
        polishing += passed
        if passed and (polishing > 3 or _min_ess(x, weights) > 0.75 * wanted):
            break
        own = log_densities[-count:] - proposal.logpdf(new)
        efficiency = kish_ess(np.nan_to_num(np.exp(own - own.max()))) / count
        if not worth or spent or (turn >= 7 and worth < _MIN_EFFICIENCY / 2 * len(x)):
            break
        if efficiency < 0.92 or worth < before or worth >= wanted:
            proposal = proposal.refitted(x, weights)
        needed = 1.05 * (wanted - worth) / max(efficiency, _MIN_EFFICIENCY)
        growth = 4 if efficiency > 0.6 else 0.6
        count = int(np.clip(needed, _FIRST_ROUND if worth < wanted else len(x) / 4, max(_FIRST_ROUND, growth * len(x))))
    return WeightedDraws(passed, x, weights, shape, stride, np.concatenate(effects))


def _min_ess(x: Floats, weights: Floats) -> float:
    """The least effective size of any coordinate's mean."""
    squares = (x - weights @ x / weights.sum()) ** 2
    return float(np.min(weights.sum() * (weights @ squares) / (weights**2 @ squares), initial=np.inf))
