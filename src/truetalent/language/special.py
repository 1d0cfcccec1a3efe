"""Log-gamma and its relatives, in forms that keep their precision at any size of count or ballast.

All rest on Stirling's remainder R(x) = lgamma(x) - x log x + x. The large parts cancel on paper, not in floating point.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.language.graph import ONE, ZERO, Node, Primitive, multiply, negate, total

LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_LARGE = 10  # from here on, the series is good to the last digits
_MODERATE = 50  # up to here, differences of plain log-gammas lose only a digit or two
_NEAR_ZERO = 1e-2  # within this, log(1 + x) - x cancels, and seven terms of its series are exact
_MIN_ROWS_TO_TABULATE = 500  # for fewer, a table of counts costs more than it saves
_MIN_ROWS_TO_RECUR = 200  # for fewer, Hurwitz's zeta is quicker than a recurrence up to the series
_MANY_TRIALS = 20_000  # from here on, differences of log factorials lose more than 1e-11


def _horner(coefficients: tuple[float, ...], x: Any) -> Any:
    result = coefficients[-1] * x
    for c in coefficients[-2:0:-1]:
        result += c
        result *= x
    return result + coefficients[0]


def _integer_power(x: Any, order: int) -> Any:
    return x if order == 1 else x * _integer_power(x, order - 1)


def _slope(order: int) -> int:
    """The derivative of log x of this order is this number over x^order."""
    return int((-1) ** (order - 1) * math.factorial(order - 1))


@cache
def _coefficients(order: int) -> tuple[float, ...]:
    return tuple(c * math.prod(range(-2 * i - 1, -2 * i - 1 - order, -1)) for i, c in enumerate(_STIRLING))


def _series(order: int, x: Any) -> Any:
    """The derivative of R(x) + log(x)/2 - log(2 pi)/2, by Stirling's series."""
    u = 1 / x
    return _horner(_coefficients(order), u * u) * _integer_power(u, order + 1)


def _small_correction(order: int, x: Any) -> Any:
    """The same for small x, where nothing cancels."""
    if order == 0:
        return special.gammaln(x) - (x - 0.5) * np.log(x) + x - LOG_ROOT_TAU
    if order == 1:
        return special.digamma(x) - np.log(x) + 0.5 / x
    if np.size(x) < _MIN_ROWS_TO_RECUR:
        return -_slope(order) * special.zeta(order, x) - _leading(order, x)
    steps = sum(_integer_power(1 / (x + j), order) for j in range(_LARGE))
    return _series(order, x + _LARGE) + _leading(order, x + _LARGE) - _leading(order, x) - _slope(order) * steps


def _leading(order: int, x: Any) -> Any:
    """The second or a later derivative of (x - 1/2) log x."""
    u = 1 / x
    return _integer_power(u, order - 1) * (_slope(order - 1) - 0.5 * _slope(order) * u)


def _correction(order: int, x: Any) -> Any:
    """The derivative of Stirling's correction, by whichever form suits each x."""
    small = np.ravel(x < _LARGE).nonzero()[0]
    if len(small) == np.size(x):
        return _small_correction(order, x)
    result = _series(order, x)
    if len(small):
        result.put(small, _small_correction(order, x.take(small)))
    return result


def _correction_step(order: int, start: Any, end: Any) -> Any:
    """Its change between two points. Few are worked out together, since each call then costs more than its rows."""
    if np.size(end) >= _MIN_ROWS_TO_RECUR:
        return _correction(order, end) - _correction(order, start)
    both = np.empty((2, *np.shape(end)))
    both[0], both[1] = start, end
    before, after = _correction(order, both)
    return after - before


def _remainder(order: float, x: Any) -> Any:
    order = int(order)
    return _correction(order, x) + (
        -0.5 * _slope(order) / _integer_power(x, order) if order else LOG_ROOT_TAU - np.log(x) / 2
    )


def _polygamma(order: float, x: Any) -> Any:
    return _correction(int(order) + 1, x) + _leading(int(order) + 1, x) if order else special.digamma(x)


def _log1p_less(x: Any, logged: Any = None) -> Any:
    """log(1 + x) - x, from that log if it is at hand."""
    result = np.asarray((np.log1p(x) if logged is None else logged) - x)
    small = np.ravel(np.abs(x) < _NEAR_ZERO).nonzero()[0]
    if len(small):
        t = np.take(x, small)
        result.put(small, t * t * _horner((-1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6, 1 / 7, -1 / 8), t))
    return result


def _log1p_gap(x: Any) -> Any:
    """log(1 + x) - x / (1 + x)."""
    return -_log1p_less(x / (-1 - x), -np.log1p(x))


def _as_places(n: Any) -> Any:
    """Many rows of small whole counts as places in a table, so that each count is worked out once; otherwise None."""
    if np.ndim(n) != 1 or len(n) < _MIN_ROWS_TO_TABULATE or not 0 <= n.min() <= n.max() < len(n) / 2:
        return None
    whole = n.astype(np.intp)
    return whole if (whole == n).all() else None


def _by_count(compute: Callable[[int, Any, Any], Any]) -> Callable[[float, Any, Any], Any]:
    """Where the rows share `a` and have small whole counts, compute a table by count and look each row up."""

    def looked_up(order: float, a: Any, n: Any) -> Any:
        if np.shape(a)[-1:] in ((), (1,)) and (places := _as_places(n)) is not None:
            return looked_up(order, a, np.arange(n.max() + 1)[None]).take(places, -1).reshape(*np.shape(a)[:-1], -1)
        return compute(int(order), np.where(n == 0, 1, a) if np.count_nonzero(a == 0) else np.asarray(a), n)

    return looked_up


def _factorial_remainder(y: Any) -> Any:
    if (places := _as_places(y)) is not None:
        return _factorial_remainder(np.arange(y.max() + 1)).take(places)
    return np.where(y == 0, 0, _correction(0, y + (y == 0)) + LOG_ROOT_TAU + np.log(y) / 2)


def _log_factorial(y: Any) -> Any:
    places = _as_places(y)
    return special.gammaln(y + 1) if places is None else special.gammaln(np.arange(y.max() + 1) + 1).take(places)


def _log_choose(n: Any, y: Any) -> Any:
    z = n - y
    if np.all(n < _MANY_TRIALS):
        return _log_factorial(n) - _log_factorial(y) - _log_factorial(z)
    best = _factorial_remainder(n) - _factorial_remainder(y) - _factorial_remainder(z)
    return best + _log_ratio_term(y, z, lambda: n) + _log_ratio_term(z, y, lambda: n)


def _few_and_moderate(x: Any) -> bool:
    """Then the plain formulas serve, in a fifth as many calls."""
    return np.size(x) < _MIN_ROWS_TO_RECUR and not np.count_nonzero(x > _MODERATE)


@_by_count
def _remainder_step(_: int, a: Any, n: Any) -> Any:
    """R(a + n) - R(a)."""
    if _few_and_moderate(end := a + n):
        return (special.gammaln(end) - special.gammaln(a)) - (end * np.log(end) - special.xlogy(a, a)) + n
    return _correction_step(0, a, end) - 0.5 * np.log1p(n / a)


@_by_count
def _excess(order: int, a: Any, n: Any) -> Any:
    """The derivative by a of lgamma(a + n) - lgamma(a) - n log a, which tends to 0 as a grows."""
    if _few_and_moderate(end := a + n):
        if order == 0:
            return special.gammaln(end) - special.gammaln(a) - n * np.log(a)
        if order == 1:
            return special.digamma(end) - special.digamma(a) - n / a
        return _slope(order) * (special.zeta(order, a) - special.zeta(order, end) - n / _integer_power(a, order))
    x, series = n / a, _correction_step(order, a, end)
    if order == 0:
        logged = np.log1p(x)
        return np.where(x < 1, a * _log1p_less(x, logged) + n * logged, end * logged - n) - logged / 2 + series
    if order == 1:
        return _log1p_less(x) + 0.5 * x / end + series
    # With r = a / (a + n), both 1 - r^k and r^k - 1 + k x factor into sums of positive terms.
    r = a / end
    drop = x * r * _horner((1.0,) * order, r)
    bend = x * x * r * (_horner(tuple(range(order - 1, 0, -1)), r) if order > 2 else 1)
    return (_slope(order - 1) * a * bend + 0.5 * _slope(order) * drop) / _integer_power(a, order) + series


def _log_ratio_term(x: Any, change: Any, end: Callable[[], Any]) -> Any:
    """x log(end / x), where end = x + change. It is 0 where x is."""
    ratio = change / (x + (x == 0))
    logged = np.log1p(ratio)
    if np.count_nonzero(ratio < -0.999):
        logged = np.where(x == 0, 0, np.where(ratio < -0.999, np.log(end() / x), logged))
    return x * logged


def _beta_binomial(y: Any, z: Any, mean: Any, rest: Any, ballast: Any) -> Any:
    # By Bayes's rule at the posterior mean, the four deviances share one residual, and so are each accurate.
    n, a, b = y + z, mean * ballast, rest * ballast
    share = 1 / (ballast + n)
    shift = (y * b - z * a) * share
    data = _log_ratio_term(y, -shift, lambda: n * (a + y) * share) + _log_ratio_term(
        z, shift, lambda: n * (b + z) * share
    )
    prior = _log_ratio_term(a, shift, lambda: ballast * (a + y) * share) + _log_ratio_term(
        b, -shift, lambda: ballast * (b + z) * share
    )
    return data + prior + _remainder_step(0, a, y) + _remainder_step(0, b, z) - _remainder_step(0, ballast, n)


def _negative_binomial(y: Any, mean: Any, shape: Any) -> Any:
    share = 1 / (shape + mean)
    shift = (y - mean) * shape * share
    data = _log_ratio_term(y, -shift, lambda: mean * (shape + y) * share)
    return data + _log_ratio_term(shape, shift, lambda: shape * (shape + y) * share) + _remainder_step(0, shape, y)


def _relative(slope: Node, x: Node, count: Node) -> Node:
    """count * slope / x. A link's own factor is cancelled, and a count of 0 gives 0 even where x is 0."""
    if slope.op is negate:
        return -_relative(slope.args[0], x, count)
    if slope is x or (slope.op is multiply and x in slope.args):
        return count * (ONE if slope is x else slope.args[slope.args[0] is x])
    return slope * count / (x + is_zero(count))


def _beta_binomial_chain(node: Node, d: list[Node]) -> Node:
    y, z, mean, rest, ballast = node.args
    parts = [-d[4] * excess(1, ballast, y + z)]
    for count, share, slope in ((y, mean, d[2]), (z, rest, d[3])):
        parts += [_relative(slope, share, count), (slope * ballast + d[4] * share) * excess(1, share * ballast, count)]
    return total(parts)


def _negative_binomial_chain(node: Node, d: list[Node]) -> Node:
    y, mean, shape = node.args
    x = mean / shape
    by_shape = excess(1, shape, y) - _gap(x) + y * x / (shape + mean)
    return (_relative(d[1], mean, y) - d[1]) / (1 + x) + d[2] * by_shape


def _student_slope(k: Any, z: Any) -> Any:
    x = z * z / k
    return _log1p_gap(x) - x / (1 + x) / k


def _student_slope_partials(_: Node, k: Node, z: Node) -> list[Node]:
    ratio = z / (k + z * z)
    return [ratio * ratio * (2 / k + (1 - k) / (k * k) * (z * z)), 2 * z * _student_weight_slope(k, z * z)]


def _student_weight_slope(k: Node, u: Node) -> Node:
    return (u - 1) / (k + u) / (k + u)


is_zero = Primitive("is_zero", lambda x: (x == 0).astype(np.float64), sheet="IF({0}=0,1,0)")
lgamma = Primitive("lgamma", special.gammaln, lambda _, x: [polygamma(0, x)], sheet="GAMMALN({0})")
polygamma: Primitive = Primitive("polygamma", _polygamma, lambda _, order, x: [0, polygamma(order + 1, x)])
remainder = Primitive(
    "remainder",
    lambda x: _remainder(0, x),
    lambda _, x: [_remainder_slope(1, x)],
    sheet="IF({0}>1000,LN(2*PI()/{0})/2+1/12/{0},GAMMALN({0})-{0}*LN({0})+{0})",
)
_remainder_slope: Primitive = Primitive(
    "remainder_slope", _remainder, lambda _, order, x: [0, _remainder_slope(order + 1, x)]
)
# excess(order, a, n): n is data, so only a is differentiated by.
excess: Primitive = Primitive(
    "excess",
    _excess,
    lambda _, order, a, n: [0, excess(order + 1, a, n), 0],
    simplify=lambda order, a, n: ZERO if n is ZERO else None,
    sheet="IF({1}>1E7,{2}*({2}-1)/2/{1},GAMMALN({1}+{2})-GAMMALN({1})-{2}*LN({1}))",  # a sheet needs only order 0
)
_gap = Primitive("gap", _log1p_gap, lambda _, x: [x / (1 + x) / (1 + x)])
# (k + 1) log(1 + z^2 / k), which tends to z^2 as k grows. Its slopes have their own, which keeps a Hessian short.
student_kernel = Primitive(
    "student_kernel",
    lambda k, z: (k + 1) * np.log1p(z * z / k),
    lambda _, k, z: [_student_by_df(k, z), 2 * z * _student_weight(k, z * z)],
    sheet="(({0}+1)*IF({1}*{1}<{0}/1E6,{1}*{1}/{0}*(1-{1}*{1}/2/{0}),LN(1+{1}*{1}/{0})))",
)
_student_by_df: Primitive = Primitive("student_by_df", _student_slope, _student_slope_partials)
_student_weight: Primitive = Primitive(
    "student_weight", lambda k, u: (k + 1) / (k + u), lambda node, k, u: [_student_weight_slope(k, u), -node / (k + u)]
)
# These three take counts, which are never differentiated by.
log_factorial = Primitive("log_factorial", _log_factorial, sheet="GAMMALN({0}+1)")
log_choose = Primitive("log_choose", _log_choose, sheet="(GAMMALN({0}+1)-GAMMALN({1}+1)-GAMMALN({0}-{1}+1))")
# log(y!) - y log y + y: minus the most that a Poisson's log probability of y can be
factorial_remainder = Primitive(
    "factorial_remainder",
    _factorial_remainder,
    sheet="(GAMMALN({0}+1)-{0}*LN(MAX({0},1))+{0})",
)
# The log probabilities, each less the most that a binomial or Poisson can give to the same counts.
# beta_binomial(successes, failures, mean, 1 - mean, ballast) and negative_binomial(count, mean, shape).
# A sheet's GAMMALN cannot tell a huge ballast from its neighbours, so there the limit stands in.
beta_binomial = Primitive(
    "beta_binomial",
    _beta_binomial,
    chain=_beta_binomial_chain,
    sheet="(IF({4}>1E9,IF({0}=0,0,{0}*LN({2}))+IF({1}=0,0,{1}*LN({3})),GAMMALN({0}+{2}*{4})-GAMMALN({2}*{4})"
    "+GAMMALN({1}+{3}*{4})-GAMMALN({3}*{4})-GAMMALN({0}+{1}+{4})+GAMMALN({4}))"
    "-{0}*LN(MAX({0},1))-{1}*LN(MAX({1},1))+({0}+{1})*LN(MAX({0}+{1},1)))",
)
negative_binomial = Primitive(
    "negative_binomial",
    _negative_binomial,
    chain=_negative_binomial_chain,
    sheet="(IF({2}>1E9,-{1},GAMMALN({0}+{2})-GAMMALN({2})+{2}*LN({2})-({0}+{2})*LN({1}+{2}))"
    "+IF({0}=0,0,{0}*(LN({1}/{0})+1)))",
)
