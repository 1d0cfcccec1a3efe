"""The shape of talent, learned from the records.

The plain nonparametric estimate is a few spikes, which would give intervals of no width. So the shape is a mixture of
kernels with maximum-likelihood weights, averaged over their widths: a narrower one must earn its place by likelihood.
"""

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.engine.talent.belief import Belief
from truetalent.engine.talent.outcome import evidence
from truetalent.engine.talent.population import Population
from truetalent.errors import Error
from truetalent.methods.regress import likelihood
from truetalent.methods.regress.league import Fitted, League

MOST_SHAPE_RECORDS = 20_000  # distinct ones; of more, an even sample sets the shape
_MOST_KERNELS = 120
_COST_OF_HALVING = 5.0  # in log-likelihood; narrower kernels gain about 3 by chance


def npmle(league: League, ballast: float | None, level: float) -> Fitted:
    if ballast is not None:
        raise Error('method="npmle" learns the whole shape of talent, so it has no ballast to fix. Leave one out.')
    pilot = likelihood.maximum(league, None, level)
    kind, noise = league.kind, float(pilot.population.noise[0])
    centre = league.centre(league.weights(pilot.ballast))
    mean = float(centre.rates @ league.n / league.n.sum())
    unit = float(kind.variance(mean))
    # Where no spread shows, the widest one that the records could hide sets the scale.
    loose = min(pilot.ballast, max(3 * pilot.interval[0], league.typical)) or 1e-6 * league.typical
    width = min(np.sqrt(noise / (unit * (loose + kind.extra * noise))), np.inf if kind.name == "normal" else 1.5)

    cases, counts = _distinct(np.column_stack([league.y, league.n, kind.link(centre.rates)]))
    y, n, scores = cases.T
    # Each record's own place, barely regressed, marks where kernels are needed.
    slight = Belief.of(kind.name, kind.unlink(scores)[:, None], max(loose / noise / 8, 0.5 * kind.extra), noise)
    places = kind.link(slight.add(y, n).mean) - scores

    heights: list[float] = []
    shapes = []
    for halvings in range(10):
        step = width / 1.5 / 2**halvings
        shifts = step * np.unique(np.round(places / step)[:, None] + [-1, 0, 1])
        if halvings and len(shifts) > _MOST_KERNELS:
            break
        sizes = 1 / (step**2 * kind.variance(kind.inside(kind.unlink(kind.link(mean) + shifts))))
        kernels = Belief.of(kind.name, kind.unlink(scores[:, None] + shifts), sizes, noise, 1 / len(sizes))
        logliks = evidence(kernels, y, n)
        top = logliks.max(axis=1)
        weights, height = _mixture(np.exp(logliks - top[:, None]), counts)
        heights.append(height + counts @ top - _COST_OF_HALVING * halvings)
        shapes.append(np.array([weights, shifts, sizes]))
        if heights[-1] < max(heights):
            break
    for shape, share in zip(shapes, special.softmax(heights), strict=True):
        shape[0] *= share * (share > 0.02)
    every = np.hstack(shapes)
    weights, shifts, sizes = (row[every[0] > 0] for row in every)
    weights /= weights.sum()
    coefficients = league.basis @ centre.coefficients
    if not len(coefficients):  # a centre that was given is the shape's mean
        for _ in range(1 if kind.name != "binomial" else 20):
            shifts = shifts + kind.link(mean) - kind.link(kind.unlink(kind.link(mean) + shifts) @ weights)
    population = Population(
        luck=kind.name,
        shape="learned",
        weights=weights,
        sizes=sizes,
        noise=np.full(len(weights), noise),
        shifts=shifts,
        coefficients=coefficients,
        covariances=noise * (league.basis @ centre.covariance @ league.basis.T)[None],
    )
    whole = Belief.of(kind.name, kind.unlink(kind.link(mean) + shifts), sizes, weights=weights).merged()
    equal = float(whole.sizes[0, 0]) * noise
    notes = []
    if len(league.n) < 100:
        notes = ['A shape learned from fewer than 100 entities is mostly noise; method="auto" is safer.']
    interval = min(pilot.interval[0], equal), max(pilot.interval[1], equal)
    return Fitted(population, equal, interval, notes)


def _distinct(cases: Floats) -> tuple[Floats, Floats]:
    cases = cases[np.lexsort(cases.T)]
    starts = np.flatnonzero(np.append(True, (cases[1:] != cases[:-1]).any(axis=1)))
    if len(starts) > MOST_SHAPE_RECORDS:
        return _distinct(cases[np.linspace(0, len(cases) - 1, MOST_SHAPE_RECORDS).astype(np.intp)])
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
        ridge = 1e-9 * (curvature.diagonal() + total)
        root = np.linalg.cholesky(curvature + np.diag(ridge))
        aim = nnls(root.T, np.linalg.solve(root, 2 * slope - total + ridge * weights), maxiter=50 * len(weights))[0]
        aim /= aim.sum()
        there = likelihoods @ aim
        for step in 0.5 ** np.arange(30):
            ratio = 1 + step * (there / mixed - 1)
            if ratio.min() > 0.05 and counts @ np.log(ratio) > 0:
                break
        weights, mixed = weights + step * (aim - weights), mixed * ratio
    weights = np.where(weights * total > 1e-6, weights, 0)
    return weights / weights.sum(), float(counts @ np.log(mixed))
