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
from truetalent.shrinkage.league import Centre, League, PriorFit
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.population import Population
from truetalent.shrinkage.predictive import log_marginal_likelihoods

MAX_SHAPE_RECORDS = 20_000  # distinct ones; of more, an even sample sets the shape
_MAX_KERNELS = 120
_COST_OF_HALVING = 5.0  # in log-likelihood; narrower kernels gain about 3 by chance
_KERNELS_PER_SD = 1.5  # at the widest; a kernel's sd is its spacing, so that together they make a smooth shape
_MAX_WIDTH = 1.5  # talent's sd on a log or log-odds scale, past which one kernel would cover every rate
_LEAST_SHARE = 0.02  # a width with less of the weight is dropped, to keep the mixture small
_FEWEST_FOR_A_RIVAL = 20  # entities; among fewer, the doubt about the ballast is wider than that about the shape
_MISFIT = 1.5  # standard errors of skew or kurtosis; a false alarm costs only a slightly wider interval
_ROUGH_RECORDS, _ROUGH_KERNELS, _ROUGH_STEPS = 4000, 24, 60  # enough for a mean squared error
_ENOUGH_ENTITIES = 100  # with fewer, the learned shape is mostly noise


def npmle(league: League, ballast: float | None, level: float) -> PriorFit:
    """Fit kernel weights at halving widths until the penalised likelihood falls, and average over those widths."""
    if ballast is not None:
        raise Error('method="npmle" learns the whole shape of talent, so it has no ballast to fix. Leave one out.')
    pilot = likelihood.maximum_likelihood(league, None, level)
    population, equal = _learned(league, pilot, league.centre(league.weights(pilot.ballast)), rough=False)
    notes = []
    if len(league.n) < _ENOUGH_ENTITIES:
        notes = [
            f'A shape learned from fewer than {_ENOUGH_ENTITIES} entities is mostly noise; method="auto" is safer.'
        ]
    interval = min(pilot.interval[0], equal), max(pilot.interval[1], equal)
    return PriorFit(population, equal, interval, notes)


def rival_shape(league: League, pilot: PriorFit) -> Population | None:
    """A rough learned shape, where the records are more skewed or longer-tailed than the conjugate pilot allows."""
    if len(league.n) < _FEWEST_FOR_A_RIVAL or not 0 < pilot.ballast < np.inf:
        return None
    family, dispersion = league.family, pilot.population.mean_dispersion
    weights = league.weights(pilot.ballast)
    centre = league.centre(weights)
    centres = centre.rates
    sds = np.sqrt(dispersion * family.variance(centres) / weights)
    z = (league.rate - centres) / sds
    # A beta-binomial or a negative binomial has a skew of its own, and the more it has, the less its moments tell.
    size, offset = pilot.ballast / dispersion, family.size_offset
    skew = family.counts * (1 - 2 * offset * centres) * (size + 2 * league.n / dispersion) / (size + 2 * offset)
    skew *= dispersion / league.n / sds
    say, squares = 1 / (1 + skew**2), z * z
    third = say @ (z * (squares - 3) - skew) / np.sqrt(6 * say.sum())
    fourth = say @ (squares * (squares - 6) + 3 - 1.5 * skew**2) / np.sqrt(24 * say.sum())
    return _learned(league, pilot, centre, rough=True)[0] if max(abs(third), fourth) > _MISFIT else None


def _learned(league: League, pilot: PriorFit, centre: Centre, rough: bool) -> tuple[Population, float]:
    """The shape, and the ballast of the same sd. A rough one has only the widest kernels, with weights by EM alone."""
    family, dispersion = league.family, pilot.population.mean_dispersion
    mean = float(centre.rates @ league.n / league.n.sum())
    unit = float(family.variance(mean))
    # Where no spread shows, the widest one that the records could hide sets the scale.
    loose = min(pilot.ballast, max(3 * pilot.interval[0], league.median_trials)) or 1e-6 * league.median_trials
    width = np.sqrt(dispersion / (unit * (loose + family.size_offset * dispersion)))
    width = min(width, _MAX_WIDTH) if family.counts else width

    cases = np.column_stack([league.y, league.n, family.link(centre.rates)])
    cases, counts = _distinct(cases, _ROUGH_RECORDS if rough else MAX_SHAPE_RECORDS)
    y, n, scores = cases.T
    # Each record's own place, barely regressed, marks where kernels are needed.
    light = max(loose / dispersion / 8, 0.5 * family.size_offset)
    slight = ConjugateMixture.of(family.name, family.inverse_link(scores)[:, None], light, dispersion)
    places = family.link(slight.add(y, n).mean) - scores

    log_densities: list[float] = []
    shapes = []
    for halvings in range(1 if rough else 10):
        step = width / _KERNELS_PER_SD / 2**halvings
        shifts = step * np.unique(np.round(places / step)[:, None] + [-1, 0, 1])
        while rough and len(shifts) > _ROUGH_KERNELS:
            step *= 1.5
            shifts = step * np.unique(np.round(places / step)[:, None] + [-1, 0, 1])
        if halvings and len(shifts) > _MAX_KERNELS:
            break
        sizes = 1 / (step**2 * family.variance(family.clip(family.inverse_link(family.link(mean) + shifts))))
        kernels = ConjugateMixture.of(
            family.name, family.inverse_link(scores[:, None] + shifts), sizes, dispersion, 1 / len(sizes)
        )
        logliks = log_marginal_likelihoods(kernels, y, n)
        top = logliks.max(axis=1)
        weights, log_density = _mixture(np.exp(logliks - top[:, None]), counts, rough)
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
        covariances=dispersion * league.in_terms(centre.covariance)[None],
    )
    whole = ConjugateMixture.of(
        family.name, family.inverse_link(family.link(mean) + shifts), sizes, weights=weights
    ).moment_matched()
    return population, float(whole.sizes[0, 0]) * dispersion


def _distinct(cases: Floats, most: int) -> tuple[Floats, Floats]:
    """The distinct rows, and how often each occurs."""
    cases = cases[np.lexsort(cases.T)]
    starts = run_starts(*cases.T)
    if len(starts) > most:
        return _distinct(cases[np.linspace(0, len(cases) - 1, most).astype(np.intp)], most)
    return cases[starts], np.diff(starts, append=len(cases)).astype(np.float64)


def _mixture(likelihoods: Floats, counts: Floats, rough: bool) -> tuple[Floats, float]:
    """The weights of greatest likelihood, by Newton steps that are non-negative least-squares problems."""
    total, weights = counts.sum(), np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(_ROUGH_STEPS if rough else 10):  # EM steps bring it near, and never leave a record without a kernel
        weights *= (counts / (likelihoods @ weights)) @ likelihoods / total
    mixed = likelihoods @ weights
    for _ in range(0 if rough else 100):
        from scipy.optimize import nnls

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
