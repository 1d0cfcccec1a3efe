"""Rules for expectations over several standard normals: Gauss-Hermite products, or quasi-Monte Carlo points."""

from functools import cache, reduce

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from truetalent.arrays import Floats, Ints

MAX_POINTS = 8192
_MAX_POINTS_1D = 2048  # evenly spaced, this many integrate even a step to within 0.001
_MAX_HERMITE = 21


def points_needed(sharpness: Floats) -> Ints:
    """How many points integrate Φ(a + sharpness * z) to about 0.0001, rounded up so that rows share a few rules."""
    with np.errstate(all="ignore"):
        squared = np.nan_to_num(np.square(sharpness), nan=0.0, posinf=1e12)
        hermite = np.ceil(-8 / np.log(squared / (1 + squared)))
        even = np.ceil(2 ** (np.ceil(np.log2(1 + squared) + 6) / 2))
    return np.asarray(np.where(squared < 2, np.clip(hermite, 1, 20), np.clip(even, 23, _MAX_POINTS_1D)), np.intp)


@cache
def _rule_1d(count: int) -> tuple[Floats, Floats]:
    if count <= _MAX_HERMITE:
        points, weights = hermegauss(count)
    else:
        points = np.linspace(-4.4, 4.4, count)
        weights = np.exp(-0.5 * points * points)
    return points, weights / weights.sum()


def product_rule(counts: list[int]) -> tuple[Floats, Floats]:
    """(variables, points) and their weights: every combination, or evenly scattered points where those are too many."""
    if np.prod(counts, dtype=np.float64) > MAX_POINTS:
        points, order = np.zeros((len(counts), MAX_POINTS)), np.argsort(np.negative(counts), kind="stable")
        half = ndtri(kronecker_points(len(counts), MAX_POINTS // 2))
        points[order] = np.hstack([half, -half])
        return points, np.full(MAX_POINTS, 1 / MAX_POINTS)
    lines = [_rule_1d(count) for count in counts]
    weights = reduce(np.multiply.outer, [weights for _, weights in lines], np.ones(1)).ravel()
    points = np.array(np.meshgrid(*[points for points, _ in lines], indexing="ij")).reshape(len(counts), len(weights))
    kept = weights > 1e-7 * weights.max()
    return points[:, kept], weights[kept] / weights[kept].sum()


def kronecker_points(variables: int, count: int) -> Floats:
    """(variables, count) percentiles that fill the cube evenly: a Kronecker sequence, with each margin made exact."""
    ratio = 2.0
    for _ in range(40):  # the root of x^d = x + 1, which generalises the golden ratio
        ratio = (1 + ratio) ** (1 / max(variables, 2))
    steps = np.append(1 / count, ratio ** -np.arange(1.0, variables))[:variables, None]
    ranks = ((np.arange(count) + 0.5) * steps % 1).argsort(axis=1).argsort(axis=1)
    return np.asarray((ranks + 0.5) / count)
