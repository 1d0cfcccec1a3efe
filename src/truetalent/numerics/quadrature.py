"""Every quadrature rule: for expectations over standard normals, for plain integrals, and for a given distribution."""

from functools import cache, lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from truetalent.arrays import Floats, Ints

MAX_POINTS = 8192  # of a rule for several normals; past this, scattered points do better than a product
_MAX_POINTS_1D = 2048  # evenly spaced, this many integrate even a step to within 0.001
_MAX_HERMITE = 21  # an integrand that needs more is too sharp for Gauss-Hermite's wide gaps, so it gets even ones
_EVEN_REACH = 4.4  # sds, which leave out 0.00001 of a normal
_NEGLIGIBLE_WEIGHT = 1e-7  # as a share of the largest
_NEGLIGIBLE_CORNER = 30  # a point's squared distance from the centre, where a normal has fallen to 3e-7 of its peak
_GOLDEN, _PLASTIC = 1.618033988749895, 1.324717957244746  # the roots of x^2 = x + 1 and x^3 = x + 1
_CANDIDATES = 200  # for each step of a Kronecker sequence
_VARIATION = 10.0  # of the integrands that it is made for; more would favour high interactions over pairs
_SINH_BEND = 3.0  # sds from the centre at which a sinh grid starts to spread out


class Rule(NamedTuple):
    """The sum of weights * f(points) stands for an integral. Callers share the arrays of the cached rules."""

    points: Floats
    weights: Floats


class LogRule(NamedTuple):
    """For a plain integral over several variables, of a function that is roughly a standard normal density."""

    points: Floats  # (points, variables)
    log_weights: Floats


def _read_only(points: Floats, weights: Floats) -> Rule:
    points.flags.writeable = weights.flags.writeable = False
    return Rule(points, weights)


@cache
def gauss_hermite(count: int) -> Rule:
    """For an expectation over a standard normal. It is exact for polynomials of degree below 2 * count."""
    points, weights = hermegauss(count)
    return _read_only(points, weights / weights.sum())


@cache
def gauss_legendre(count: int) -> Rule:
    """For a plain integral from -1 to 1."""
    return _read_only(*special.roots_legendre(count))


@cache
def normal_trapezoid(count: int, reach: float) -> Rule:
    """For an expectation over a standard normal, on even steps out to `reach` sds. It suits a sharp integrand."""
    points = np.linspace(-reach, reach, count)
    weights = np.exp(-0.5 * points * points)
    return _read_only(points, weights / weights.sum())


def gauss_rule(points: Floats, masses: Floats, count: int) -> Rule:
    """Gauss's rule for the distribution that has these masses at these points (Golub and Welsch).

    Its nodes are the eigenvalues of multiplication by x, among the polynomials that are orthogonal under the masses.
    """
    mean = masses @ points
    sd = np.sqrt(masses @ (points - mean) ** 2)
    z = (points - mean) / sd
    basis = np.linalg.qr(np.sqrt(masses)[:, None] * z[:, None] ** np.arange(count)).Q
    nodes, vectors = np.linalg.eigh((basis.T * z) @ basis)
    return Rule(np.clip(mean + sd * nodes, points.min(), points.max()), vectors[0] ** 2)


def points_needed(sharpness: Floats) -> Ints:
    """How many points integrate Φ(a + sharpness * z) to about 0.0001, rounded up so that rows share a few rules."""
    with np.errstate(all="ignore"):
        squared = np.nan_to_num(np.square(sharpness), nan=0.0, posinf=1e12)
        hermite = np.clip(np.ceil(-8 / np.log(squared / (1 + squared))), 1, _MAX_HERMITE - 1)
        if squared.max(initial=0) < 2:
            return np.asarray(hermite, np.intp)
        even = np.clip(np.ceil(2 ** (np.ceil(np.log2(1 + squared) + 6) / 2)), _MAX_HERMITE + 2, _MAX_POINTS_1D)
    return np.asarray(np.where(squared < 2, hermite, even), np.intp)


def product_rule(counts: list[int]) -> Rule:
    """For an expectation over several standard normals, with points as (variables, points).

    It is the product of rules with these counts, or antithetic quasi-Monte Carlo points where that would be too large.
    """
    if np.prod(counts, dtype=np.float64) > MAX_POINTS:
        points, order = np.zeros((len(counts), MAX_POINTS)), np.argsort(np.negative(counts), kind="stable")
        half = special.ndtri(kronecker_points(len(counts), MAX_POINTS // 2))
        if len(counts) > 3:  # the steps of more leave correlations of about 0.01
            half[:] = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
        points[order] = np.hstack([half, -half])
        return Rule(points, np.full(MAX_POINTS, 1 / MAX_POINTS))
    rules = [gauss_hermite(n) if n <= _MAX_HERMITE else normal_trapezoid(n, _EVEN_REACH) for n in counts]
    weights = reduce(np.multiply.outer, [rule.weights for rule in rules], np.ones(1)).ravel()
    points = np.array(np.meshgrid(*[rule.points for rule in rules], indexing="ij")).reshape(len(counts), len(weights))
    kept = weights > _NEGLIGIBLE_WEIGHT * weights.max()
    return Rule(points[:, kept], weights[kept] / weights[kept].sum())


@lru_cache(maxsize=32)
def kronecker_points(variables: int, count: int) -> Floats:
    """(variables, count) percentiles that fill the cube evenly: a Kronecker sequence, with each margin made exact.

    The golden ratio gives the step for two variables, and the plastic number those for three. No such formula keeps
    more apart, so each later step is the candidate that adds least to the worst-case error, as for lattice rules.
    """
    index = np.arange(count)
    steps = [1 / count, *([1 / _GOLDEN] if variables < 3 else [1 / _PLASTIC, 1 / _PLASTIC**2])][:variables]
    if variables > len(steps):
        candidates = np.append(steps, np.random.default_rng(0).random(_CANDIDATES + 2 * variables))
        gaps = candidates[:, None] * index % 1
        kernels = 1 + _VARIATION / variables * (gaps * gaps - gaps + 1 / 6)
        errors = (count - index) * kernels[: len(steps)].prod(axis=0)  # so many pairs of points are that far apart
        while len(steps) < variables:
            best = np.argmin(np.where(np.isin(candidates, steps), np.inf, kernels @ errors))
            steps, errors = [*steps, candidates[best]], errors * kernels[best]
    ranks = ((index + 0.5) * np.array(steps)[:, None] % 1).argsort(axis=1).argsort(axis=1)
    percentiles = np.asarray((ranks + 0.5) / count)
    percentiles.flags.writeable = False
    return percentiles


def _combinations(count: int, variables: int) -> Ints:
    return np.indices((count,) * variables).reshape(variables, -1).T


@cache
def hermite_log_rule(count: int, variables: int, wide: bool = False) -> LogRule:
    """A Gauss-Hermite product without its far corners. A `wide` one is stretched by sinh, for heavier tails."""
    x, weights = hermegauss(count)
    grid = _combinations(count, variables)
    grid = grid[np.sum(x[grid] ** 2, axis=1) <= max(1.2 * x[-1] ** 2, _NEGLIGIBLE_CORNER)]
    log_weights = np.log(weights) + x * x / 2
    if wide:
        bend = max(4, x[-1] / 6)
        x, log_weights = bend * np.sinh(x / bend), log_weights + np.log(np.cosh(x / bend))
    return LogRule(x[grid], log_weights[grid].sum(axis=1))


def sinh_spacing(count: int) -> float:
    """The step at the centre of `sinh_log_rule`, in sds. A finer grid also reaches further: from 6 sds to 24."""
    return float(2 * _SINH_BEND * np.arcsinh(np.clip(count / 5, 6, 24) / _SINH_BEND) / (count - 1))


@cache
def sinh_log_rule(count: int, variables: int) -> LogRule:
    """The trapezoid rule in t, for x = sinh(t), without its corners. It needs no smoothness of the integrand."""
    t = (_combinations(count, variables) - (count - 1) / 2) * sinh_spacing(count) / _SINH_BEND
    t = t[np.vecdot(t, t) <= 1.1 * t.max() ** 2]
    return LogRule(_SINH_BEND * np.sinh(t), np.log(sinh_spacing(count) * np.cosh(t)).sum(axis=1))
