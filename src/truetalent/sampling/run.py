"""Draw from a problem's posterior: by importance sampling where its diagnostics pass, and otherwise by HMC."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.errors import ModelError, listed
from truetalent.fitting.diagnostics import reference_notes
from truetalent.fitting.solve import Solution, solve
from truetalent.language.processes import Process
from truetalent.model.objective import TermSum
from truetalent.model.problem import Problem
from truetalent.numerics.threads import one_blas_thread
from truetalent.progress import task
from truetalent.sampling import nested_laplace
from truetalent.sampling.diagnostics import ess_and_rhat, resampled_ess
from truetalent.sampling.importance import MAX_EFFECT_CELLS, Float32s, Route, WeightedDraws, importance_sample
from truetalent.sampling.proposal import Proposal
from truetalent.sampling.target import Target


@dataclass(frozen=True, eq=False)
class Sample:
    route: str
    theta: Floats  # (draws, parameters), chain after chain
    kept: Ints  # the draws that kept their effects
    effects: Float32s  # (kept, levels), as written
    chains: int = 1
    origins: Ints | None = None  # the proposal that each draw is a copy of, from importance sampling
    pareto_k: float = np.nan
    divergences: int = 0
    priors: dict[str, str] = field(default_factory=dict)  # the default ones
    notes: list[str] = field(default_factory=list)

    def ess(self, values: Floats) -> Floats:
        """The effective size of each column of (draws, quantities). One that never varies is known exactly."""
        if self.origins is None:
            length = -(-len(values) // self.chains)
            padded = np.concatenate([values, values[len(values) - (-len(values) % length) :]])
            # Chains that overshoot can seem better than independent, but that helps only a symmetric quantity's mean.
            sizes = np.minimum(ess_and_rhat(padded.reshape(self.chains, length, values.shape[1]))[0], len(values))
        else:
            sizes = resampled_ess(values, self.origins)
        return np.where((values == values[0]).all(axis=0), len(values), sizes)


def draw_posterior(problem: Problem, draws: int, seed: int) -> Sample:
    if not problem.layout.names and not problem.model.effects:
        raise ModelError("The model has nothing to sample. Put a name in place of one of its numbers.")
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"), one_blas_thread():
        with task("Finding the mode"):
            target = Target(_mode(problem))
        first, weighted = target.first_proposal(), None
        for route in _routes(target, first, rng):
            with task(f"Sampling by {route.name}", draws) as advance:
                weighted = importance_sample(route, first, draws, rng, advance)
                if weighted.passed:
                    sample = _resampled(target, route, weighted, draws, rng)
                    break
        else:
            sample = _by_chains(target, first, weighted, draws, rng)
    return replace(sample, priors=target.defaults.described, notes=[*_notes(target), *sample.notes])


def _mode(problem: Problem) -> Solution:
    """Where each row has one group Laplace's method is near enough, and quickest, unless its lines for kinks fail.

    Elsewhere its spreads may be several times too large, and the default priors and first proposal follow from them.
    """
    solution = solve(problem, integrate="laplace" if _has_one_factor(problem) else "auto")
    could_sum = solution.marginal and solution.marginal.integrator.smooths and solution.marginal.exact.group_kernel
    return solve(problem) if could_sum and not solution.estimate.converged else solution


def _has_one_factor(problem: Problem) -> bool:
    model = problem.model
    indexes = {index for effect in model.effects for name in effect.names for index in model.indexes[name]}
    return len(indexes) < 2 and not any(isinstance(effect.distribution, Process) for effect in model.effects)


def _routes(target: Target, first: Proposal, rng: np.random.Generator) -> Iterable[Route]:
    if target.solution.marginal:
        return nested_laplace.routes(target, first, rng)
    return [Route("importance sampling", target.weigher(TermSum(target.problem.terms)), 0)]


def _resampled(target: Target, route: Route, weighted: WeightedDraws, draws: int, rng: np.random.Generator) -> Sample:
    picks = weighted.resampled(draws, rng)
    theta = target.theta(weighted.x[picks])
    if route.effects and target.solution.marginal:
        kept = np.arange(min(draws, max(1, MAX_EFFECT_CELLS // target.solution.marginal.exact.size)))
        effects = route.effects(theta[kept]).astype(np.float32)
    else:
        kept = np.flatnonzero(picks % weighted.stride == 0)
        effects = weighted.effects[picks[kept] // weighted.stride]
    return Sample(route.name, theta, kept, effects, origins=picks, pareto_k=weighted.pareto_k)


def _by_chains(
    target: Target, first: Proposal, tried: WeightedDraws | None, draws: int, rng: np.random.Generator
) -> Sample:
    from truetalent.sampling.chains import run_chains

    run, notes = run_chains(target, first, tried, draws, rng)
    count, length, _ = run.x.shape
    places = (np.arange(count)[:, None] * length + run.kept).ravel()
    theta, effects = target.theta(np.concatenate(list(run.x))[:draws]), np.concatenate(list(run.effects))
    wanted = places < draws
    return Sample("HMC", theta, places[wanted], effects[wanted], count, divergences=run.divergences, notes=notes)


def _notes(target: Target) -> list[str]:
    estimate, notes = target.solution.estimate, []
    if vague := [n for n, diagnosis in estimate.diagnoses.items() if diagnosis in ("unidentified", "unbounded")]:
        notes.append(
            f"The data alone do not determine {listed(vague)}, so the posterior there rests on the priors. "
            "Write priors that you believe."
        )
    layout = target.problem.layout
    return notes + reference_notes(layout, {layout.names[i]: target.origin[i] for i in np.flatnonzero(~target.free)})
