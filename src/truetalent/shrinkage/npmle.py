"""The shape of talent by smoothed nonparametric maximum likelihood (Kiefer-Wolfowitz), with constrained Newton steps.

The plain nonparametric estimate is a few spikes, which would give intervals of no width. So the shape is a mixture of
kernels with maximum-likelihood weights, averaged over their widths: a narrower one must earn its place by likelihood.
"""

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.errors import Error
from truetalent.numerics.codes import run_starts
from truetalent.shrinkage import likelihood
from truetalent.shrinkage.league import League, PriorFit
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.population import Population
from truetalent.shrinkage.predictive import log_marginal_likelihoods

MAX_SHAPE_RECORDS = 20_000  # distinct ones; of more, an even sample sets the shape
_MAX_KERNELS = 120
_COST_OF_HALVING = 5.0  # in log-likelihood; narrower kernels gain about 3 by chance
_KERNELS_PER_SD = 1.5  # at the widest; a kernel's sd is its spacing, so that together they make a smooth shape
_MAX_WIDTH = 1.5  # talent's sd on a log or log-odds scale, past which one kernel would cover every rate
_LEAST_SHARE = 0.02  # a width with less of the weight is dropped, to keep the mixture small
_ENOUGH_ENTITIES = 100  # with fewer, the learned shape is mostly noise


def npmle(league: League, ballast: float | None, level: float) -> PriorFit:
    """Fit kernel weights at halving widths until the penalised likelihood falls, and average over those widths."""
    if ballast is not None:
        raise Error('method="npmle" learns the whole shape of talent, so it has no ballast to fix. Leave one out.')
    pilot = likelihood.maximum_likelihood(league, None, level)
    family, dispersion = league.family, float(pilot.population.dispersion[0])
    centre = league.centre(league.weights(pilot.ballast))
    mean = float(centre.rates @ league.n / league.n.sum())
    unit = float(family.variance(mean))
    # Where no spread shows, the widest one that the records could hide sets the scale.
    loose = min(pilot.ballast, max(3 * pilot.interval[0], league.median_trials)) or 1e-6 * league.median_trials
    width = np.sqrt(dispersion / (unit * (loose + family.size_offset * dispersion)))
    width = min(width, _MAX_WIDTH) if family.counts else width

    cases, counts = _distinct(np.column_stack([league.y, league.n, family.link(centre.rates)]))
    y, n, scores = cases.T
    # Each record's own place, barely regressed, marks where kernels are needed.
    light = max(loose / dispersion / 8, 0.5 * family.size_offset)
    slight = ConjugateMixture.of(family.name, family.inverse_link(scores)[:, None], light, dispersion)
    places = family.link(slight.add(y, n).mean) - scores

    log_densities: list[float] = []
    shapes = []
    for halvings in range(10):
        step = width / _KERNELS_PER_SD / 2**halvings
        shifts = step * np.unique(np.round(places / step)[:, None] + [-1, 0, 1])
        if halvings and len(shifts) > _MAX_KERNELS:
            break
        sizes = 1 / (step**2 * family.variance(family.clip(family.inverse_link(family.link(mean) + shifts))))
        kernels = ConjugateMixture.of(
            family.name, family.inverse_link(scores[:, None] + shifts), sizes, dispersion, 1 / len(sizes)
        )
        logliks = log_marginal_likelihoods(kernels, y, n)
        top = logliks.max(axis=1)
        weights, log_density = _mixture(np.exp(logliks - top[:, None]), counts)
        log_densities.append(log_density + counts @ top - _COST_OF_HALVING * halvings)
        shapes.append(np.array([weights, shifts, sizes]))
        if log_densities[-1] < max(log_densities):
            break
    for shape, share in zip(shapes, special.softmax(log_densities), strict=True):
        shape[0] *= share if share > _LEAST_SHARE else 0
    every = np.hstack(shapes)
    weights, shifts, sizes = (row[every[0] > 0] for row in every)
    weights /= weights.sum()
    coefficients = league.basis @ centre.coefficients
    if not len(coefficients):  # a centre that was given is the shape's mean
        for _ in range(20 if family.bounded else 1):
            shifts = shifts + family.link(mean) - family.link(family.inverse_link(family.link(mean) + shifts) @ weights)
    population = Population(
        luck=family.name,
        shape="learned",
        weights=weights,
        sizes=sizes,
        dispersion=np.full(len(weights), dispersion),
        shifts=shifts,
        coefficients=coefficients,
        covariances=dispersion * (league.basis @ centre.covariance @ league.basis.T)[None],
    )
    whole = ConjugateMixture.of(
        family.name, family.inverse_link(family.link(mean) + shifts), sizes, weights=weights
    ).moment_matched()
    equal = float(whole.sizes[0, 0]) * dispersion
    notes = []
    if len(league.n) < _ENOUGH_ENTITIES:
        notes = [
            f'A shape learned from fewer than {_ENOUGH_ENTITIES} entities is mostly noise; method="auto" is safer.'
        ]
    interval = min(pilot.interval[0], equal), max(pilot.interval[1], equal)
    return PriorFit(population, equal, interval, notes)


def _distinct(cases: Floats) -> tuple[Floats, Floats]:
    """The distinct rows, and how often each occurs."""
    cases = cases[np.lexsort(cases.T)]
    starts = run_starts(*cases.T)
    if len(starts) > MAX_SHAPE_RECORDS:
        return _distinct(cases[np.linspace(0, len(cases) - 1, MAX_SHAPE_RECORDS).astype(np.intp)])
    return cases[starts], np.diff(starts, append=len(cases)).astype(np.float64)


def _mixture(likelihoods: Floats, counts: Floats) -> tuple[Floats, float]:
    """The weights of greatest likelihood, by Newton steps that are non-negative least-squares problems."""
    from scipy.optimize import nnls

    total, weights = counts.sum(), np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(10):  # EM steps bring it near, and never leave a record without a kernel
        weights *= (counts / (likelihoods @ weights)) @ likelihoods / total
    mixed = likelihoods @ weights
    for _ in range(100):
        scaled = likelihoods * (np.sqrt(counts) / mixed)[:, None]
        slope = np.sqrt(counts) @ scaled
        if slope.max() - total < 1e-3:  # this bounds what is left to gain
            break
        curvature = scaled.T @ scaled
        jitter = 1e-9 * (curvature.diagonal() + total)
        root = np.linalg.cholesky(curvature + np.diag(jitter))
        aim = nnls(root.T, np.linalg.solve(root, 2 * slope - total + jitter * weights), maxiter=50 * len(weights))[0]
        aim /= aim.sum()
        there = likelihoods @ aim
        for step in 0.5 ** np.arange(30):
            ratio = 1 + step * (there / mixed - 1)
            if ratio.min() > 0.05 and counts @ np.log(ratio) > 0:
                break
        weights, mixed = weights + step * (aim - weights), mixed * ratio
    weights = np.where(weights * total > 1e-6, weights, 0)
    return weights / weights.sum(), float(counts @ np.log(mixed))
