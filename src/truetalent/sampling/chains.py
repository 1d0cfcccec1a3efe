"""Run the chains until their diagnostics pass or the work allowed is spent, and say what is still wrong."""

import math
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import listed
from truetalent.progress import task
from truetalent.sampling.diagnostics import drift, ess_and_rhat, tail_ess
from truetalent.sampling.importance import MAX_EFFECT_CELLS, Float32s, WeightedDraws
from truetalent.sampling.proposal import Proposal
from truetalent.sampling.target import Target
from truetalent.sampling.warm_up import Ensemble
from truetalent.sampling.whitening import OVERHEAD

_FEWEST_CHAINS, _MOST_CHAINS = 4, 32
_BATCH = 60_000  # chains times rows, past which more chains make a gradient no cheaper and only lengthen the warm-up
_LEAST_ITERATIONS = 100  # of a chain; in a shorter one, R-hat and autocorrelations are mostly noise
_LEAST_RETURNED = 25  # draws of a chain, where more chains cost nothing and so are run and thinned
_GOOD_ESS, _GOOD_SHARE = 1000, 0.25  # effective draws wanted: that many, or that share of the draws if it is fewer
_RHAT_MARGIN = 0.01  # over what chains of this number and length show when all is well; Vehtari et al. allow as much
_BAD_DRIFT = 1e-4  # the chance of so great a drift, in any of the quantities
_MAX_THINNING = 32
# For each draw asked for, chains may take so many gradients and, besides, so many rows of gradient: 20 s for 4,000.
_PATIENCE, _SPARE_WORK = 50, 100_000
_WATCHED_LEVELS, _WATCHED_CELLS = 100, 4_000_000  # of each effect, evenly spaced; and those times the draws


class Chains(NamedTuple):
    x: Floats  # (chains, draws, parameters)
    kept: Ints  # the draws of each chain that kept their effects
    effects: Float32s  # (chains, kept, levels)
    watched: Floats  # (chains, draws, quantities): the parameters, some levels of each effect, and the log density
    divergences: int
    trajectories: int


class _Health(NamedTuple):
    """Of each parameter, each effect, and the log density."""

    names: list[str]
    sizes: Floats  # the lesser of the effective sizes for the bulk and for the tails
    rhats: Floats
    drifting: list[str]


def run_chains(
    target: Target, first: Proposal, tried: WeightedDraws | None, draws: int, rng: np.random.Generator
) -> tuple[Chains, list[str]]:
    """At least so many draws, with notes. A run that fails its checks becomes warm-up for a longer, thinned one."""
    count = _chain_count(draws, (target.solution.marginal or target.solution.objective).rows)
    length = -(-draws // count)
    starts = first.draw(count, rng)
    if tried and tried.weights.any():  # even weights that failed know where the posterior and its modes are
        starts = tried.x[tried.resampled(count, rng)]
    ensemble = Ensemble(target, first, starts, rng)
    ran = length * -(-_LEAST_ITERATIONS // length)
    wanted = min(_GOOD_ESS, _GOOD_SHARE * count * ran)
    # In sound chains, split R-hat exceeds 1 by about their number, give or take its root, over the effective size.
    excess = _RHAT_MARGIN + (count + 2 * math.sqrt(count)) / wanted
    most = int(np.clip(_WATCHED_CELLS // (count * ran), 1, _WATCHED_LEVELS))
    watched = {name: span[:: -(-len(span) // most)] for name, span in ensemble.white.spans.items()}
    levels = np.concatenate([np.zeros(0, int), *watched.values()])
    thinning, allowed = 1, (_SPARE_WORK + _PATIENCE * ensemble.white.rows) * max(draws, 1000)
    while True:
        with task("Warming up"):
            ensemble.warm_up(min(thinning, 4))
        before = ensemble.work
        chains = _run(ensemble, ran, thinning, ran // length, levels, allowed)
        health = _health(target, chains, watched)
        short = max(wanted / health.sizes.min(), (health.rhats.max() - 1) / excess)
        if short <= 1 and not health.drifting and (thinning > 1 or not chains.divergences):
            break
        affordable = (allowed - ensemble.work) / (ensemble.work - before) * thinning
        longer = int(min(thinning * np.clip(math.ceil(1.5 * min(short, 10)), 2, 4), _MAX_THINNING, affordable))
        if longer <= thinning:
            break
        thinning = longer
    return chains, _notes(chains, health, wanted, 1 + 1.5 * excess)


def _chain_count(draws: int, rows: int) -> int:
    """As many as are worth their warm-up. They share the draws equally, if any such number can."""
    useful = max(draws // _LEAST_ITERATIONS, min(OVERHEAD // max(rows, 1), draws // _LEAST_RETURNED))
    most = int(np.clip(min(_BATCH // max(rows, 1), useful), _FEWEST_CHAINS, _MOST_CHAINS))
    return next((count for count in range(most, max(_FEWEST_CHAINS, most // 2) - 1, -1) if draws % count == 0), most)


def _run(ensemble: Ensemble, length: int, thinning: int, every: int, levels: Ints, allowed: float) -> Chains:
    """Watch `length` draws of each chain, of which one in `every` is returned. Past the work allowed, thin no more."""
    white, count = ensemble.white, len(ensemble.state.points)
    stride = 1 + count * length // every * white.levels // MAX_EFFECT_CELLS
    kept = np.arange(0, length // every, stride)
    effects = np.empty((count, len(kept), white.levels), np.float32)
    watched, diverged = np.empty((count, length, white.size + len(levels) + 1)), []
    with task("Sampling by HMC", count * length) as advance:
        for i in range(length):
            diverged += [ensemble.advance().diverged for _ in range(thinning if ensemble.work < allowed else 1)]
            x, written = white.written(ensemble.state.points)
            watched[:, i] = np.column_stack([x, written[:, levels], ensemble.state.values])
            if i % (every * stride) == 0:
                effects[:, i // (every * stride)] = written
            advance(count)
    return Chains(watched[:, ::every, : white.size], kept, effects, watched, int(np.sum(diverged)), np.size(diverged))


def _health(target: Target, chains: Chains, levels: dict[str, Ints]) -> _Health:
    names = [*np.array(target.problem.layout.names, str)[target.free].tolist(), *levels, "the log density"]
    widths = [*[1] * chains.x.shape[2], *map(len, levels.values()), 1]
    sizes, rhats = ess_and_rhat(chains.watched)
    sizes, chances = np.fmin(sizes, tail_ess(chains.watched)), drift(chains.watched)
    fixed = np.ptp(chains.watched, axis=(0, 1)) == 0  # as a level may be, or a flat density

    def worst(values: Floats, share: float, ideal: float) -> Floats:
        """The very worst of many levels would be too pessimistic, by chance alone."""
        parts = np.split(np.where(fixed, ideal, values), np.cumsum(widths)[:-1])
        return np.array([np.quantile(part, share, method="nearest") for part in parts])

    drifting = [name for name, p in zip(names, worst(chances, 0.05, 1), strict=True) if p < _BAD_DRIFT / len(names)]
    sizes, rhats = worst(np.nan_to_num(sizes, nan=1), 0.05, np.inf), worst(np.nan_to_num(rhats, nan=np.inf), 0.95, 1)
    if fixed.all():  # nothing ever moved
        sizes, rhats = np.ones(len(names)), np.full(len(names), np.inf)
    # The log density gains and loses only one draw of the kinetic energy at a time, so it is slow at the best of times.
    sizes[-1], rhats[-1] = sizes[-1] * 4, 1 + (rhats[-1] - 1) / 4
    return _Health(names, sizes, rhats, drifting)


def _notes(chains: Chains, health: _Health, wanted: float, bad_rhat: float) -> list[str]:
    notes, names = [], np.array(health.names)
    if apart := names[health.rhats >= bad_rhat].tolist():
        notes.append(
            f"The chains disagree on {listed(apart)} (R-hat {min(health.rhats.max(), 99):.2f}), so these draws may not "
            "be the posterior. It may have several modes: add bounds or firmer priors, or ask for more draws."
        )
    elif health.drifting:
        notes.append(
            f"The chains were still drifting in {listed(health.drifting)}, so these draws may not be the posterior. "
            "Add bounds or firmer priors, or ask for more draws."
        )
    elif thin := names[health.sizes < wanted / 2.5].tolist():
        notes.append(
            f"The draws of {listed(thin)} are worth only {health.sizes.min():.0f} independent ones, in the bulk or in "
            "the tails. Ask for more draws."
        )
    if chains.divergences:
        notes.append(
            f"{chains.divergences:,} of {chains.trajectories:,} trajectories diverged, even in shorter steps, so these "
            "draws may miss a narrow part of the posterior, such as where an sd nears 0. Write firmer priors."
        )
    return notes
