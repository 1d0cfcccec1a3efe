"""Gauss-Hermite nodes and weights for an expectation over one standard normal."""

from functools import cache

from numpy.polynomial.hermite_e import hermegauss

from truetalent.arrays import Floats


@cache
def gauss_hermite(count: int) -> tuple[Floats, Floats]:
    """Points that stand for a standard normal variable, and weights that add to one. Callers share the arrays."""
    points, weights = hermegauss(count)
    weights /= weights.sum()
    points.flags.writeable = weights.flags.writeable = False
    return points, weights
