"""Logs of the incomplete gamma and beta functions, good far into either tail, with derivatives by every argument."""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.language.functions import exp, log, log1p, softplus
from truetalent.language.graph import SLOT, ZERO, Node, Primitive, derivative, leaf, substitute, total
from truetalent.language.program import evaluate
from truetalent.language.special import remainder

_FAINT = 1e-250  # below this, SciPy's value is near underflow, and a continued fraction settles in a few terms
_DEPTH = 40  # terms of those fractions
_NEARLY_SURE = 0.999  # above this a chance's log loses digits, so it comes from the opposite tail
_HIGH_ODDS = 7  # the same point, as log-odds
_A, _B, _X = (leaf(SLOT, ("tail", name)) for name in "abx")


def gamma_kernel(a: Node, x: Node) -> Node:
    """log(x^a exp(-x) / Gamma(a))."""
    return a * (log(x) - log(a)) + (a - x) - remainder(a)


def beta_kernel(a: Node, b: Node, log_x: Node, log_rest: Node) -> Node:
    """log(x^a (1 - x)^b / B(a, b))."""
    return a * (log_x + log1p(b / a)) + b * (log_rest + log1p(a / b)) + remainder(a + b) - remainder(a) - remainder(b)


def _log_chance(direct: Any, opposite: Callable[..., Any], far: Callable[..., Any], *args: Any) -> Any:
    """The log of a `direct` chance. Near 1 it is from the `opposite` tail, and near 0 from a `far` log formula."""
    result = np.asarray(np.log(direct))

    def near(*args: Any) -> Any:
        return np.log1p(-opposite(*args))

    for chosen, compute in ((direct < _FAINT, far), (direct > _NEARLY_SURE, near)):
        if np.any(chosen):
            result[chosen] = compute(*[np.broadcast_to(arg, result.shape)[chosen] for arg in args])
    return result


def _far_below(a: Any, x: Any) -> Any:
    """log P(a, x) for x far below a, by its continued fraction."""
    fraction = 0.0
    for j in range(_DEPTH, 0, -1):
        fraction = (a + j - 1) * x / (a + 2 * j - 1 + j * x / (a + 2 * j - fraction))
    return evaluate(gamma_kernel(_A, _X), {_A: a, _X: x}) - np.log(a - fraction)


def _far_above(a: Any, x: Any) -> Any:
    """log Q(a, x) for x far above a, by Legendre's continued fraction."""
    fraction = 0.0
    for j in range(_DEPTH, 0, -1):
        fraction = j * (a - j) / (x + 2 * j + 1 - a + fraction)
    return np.where(x == np.inf, -np.inf, evaluate(gamma_kernel(_A, _X), {_A: a, _X: x}) - np.log(x + 1 - a + fraction))


def _odds_kernel() -> Node:
    return beta_kernel(_A, _B, -softplus(-_X), -softplus(_X))


def _far_beta(a: Any, b: Any, odds: Any) -> Any:
    x, rest = special.expit(odds), special.expit(-odds)

    # DiDonato and Morris's fraction, which takes x and 1 - x apart and so holds for any size of a.
    def denominator(j: int) -> Any:
        step = j * (b - j) * x / (a + 2 * j - 1) if j else 0
        return j + step + (a + j) * (a * rest - b * x + 1 + j * (2 - x)) / (a + 2 * j + 1)

    fraction = 0.0
    for j in range(_DEPTH, 0, -1):
        numerator = (a + j - 1) * (a + b + j - 1) * j * (b - j) * (x / (a + 2 * j - 1)) ** 2
        fraction = numerator / (denominator(j) + fraction)
    kernel = evaluate(_odds_kernel(), {_A: a, _B: b, _X: odds})
    return kernel - np.log(denominator(0) + fraction)


def _incomplete_beta(a: Any, b: Any, odds: Any) -> Any:
    """I_x(a, b), from 1 - x where x itself is too near 1 to be precise."""
    a, b, odds = np.broadcast_arrays(a, b, odds)
    result, high = np.asarray(special.betainc(a, b, special.expit(odds))), odds > _HIGH_ODDS
    result[high] = special.betaincc(b[high], a[high], special.expit(-odds[high]))
    return result


def _log_beta(a: Any, b: Any, odds: Any) -> Any:
    return _log_chance(_incomplete_beta(a, b, odds), lambda a, b, z: _incomplete_beta(b, a, -z), _far_beta, a, b, odds)


@cache
def _stencil(order: int) -> list[tuple[float, float]]:
    """Offsets and weights of the seven-point central difference."""
    offsets = np.arange(-3.0, 4)
    weights = np.linalg.solve(np.vander(offsets, increasing=True).T, np.eye(7)[order] * math.factorial(order))
    return [(float(o), float(w)) for o, w in zip(offsets, weights, strict=True) if abs(w) > 1e-9]


def _tail_primitive(
    name: str, value: Callable[..., Any], slots: list[Node], slope: Callable[[Node], Node], sheet: str
) -> Primitive:
    """A log tail of (shapes..., x). Its slope by x is exact; those by the shapes are differenced."""

    @cache
    def member(*orders: int) -> Primitive:
        def differenced(*args: Any) -> Any:
            *shapes, x = args
            # A shape moves the tail on the scale of the distribution's own relative spread.
            reach = 0.01 / np.sqrt(1 + np.minimum(shapes[0], shapes[-1]))
            result = 0.0
            for picks in itertools.product(*map(_stencil, orders)):
                moved = [shape * (1 + reach * offset) for shape, (offset, _) in zip(shapes, picks, strict=True)]
                result = result + math.prod(weight for _, weight in picks) * value(*moved, x)
            return result / math.prod((reach * shape) ** k for shape, k in zip(shapes, orders, strict=True))

        def chain(node: Node, d: list[Node]) -> Node:
            parts = [
                d[i] * member(*[k + (i == j) for j, k in enumerate(orders)])(*node.args) for i in range(len(orders))
            ]
            if d[-1] is not ZERO:
                by_x = slope(member(*[0] * len(orders))(*slots))
                for slot, order in zip(slots, orders, strict=False):
                    for _ in range(order):
                        by_x = derivative(by_x, slot)
                parts.append(d[-1] * substitute([by_x], dict(zip(slots, node.args, strict=True)))[0])
            return total(parts)

        if any(orders):
            return Primitive(f"{name}{orders}", differenced, chain=chain)
        return Primitive(name, value, chain=chain, sheet=sheet)

    return member(*[0] * (len(slots) - 1))


# log P(a, x) and log Q(a, x)
log_gamma_below = _tail_primitive(
    "log_gamma_below",
    lambda a, x: _log_chance(special.gammainc(a, x), special.gammaincc, _far_below, a, x),
    [_A, _X],
    lambda node: exp(gamma_kernel(_A, _X) - node) / _X,
    "LN(GAMMADIST({1},{0},1,TRUE))",
)
log_gamma_above = _tail_primitive(
    "log_gamma_above",
    lambda a, x: _log_chance(special.gammaincc(a, x), special.gammainc, _far_above, a, x),
    [_A, _X],
    lambda node: -exp(gamma_kernel(_A, _X) - node) / _X,
    "LN(1-GAMMADIST({1},{0},1,TRUE))",
)
# log I_x(a, b), of the log-odds of x, which keeps x precise at both ends
_log_beta_below = _tail_primitive(
    "log_beta_below",
    _log_beta,
    [_A, _B, _X],
    lambda node: exp(_odds_kernel() - node),
    "LN(BETADIST(1/(1+EXP(-{2})),{0},{1}))",
)


def log_gamma_tail(a: Node, x: Node, upper: bool) -> Node:
    return (log_gamma_above if upper else log_gamma_below)(a, x)


def log_beta_tail(a: Node, b: Node, log_odds: Node, upper: bool) -> Node:
    return _log_beta_below(b, a, -log_odds) if upper else _log_beta_below(a, b, log_odds)
