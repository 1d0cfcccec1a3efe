"""The table of primitives, and the functions of the model language that are made from them."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from truetalent.language.graph import (
    CONSTANT,
    ONE,
    POSITIVE,
    UNIT,
    ZERO,
    Node,
    Primitive,
    Range,
    constant,
    subtract,
    total,
)
from truetalent.language.special import lgamma

LOG_ZERO = constant(-math.inf)  # the log of no chance

# Conditions are the numbers 0 and 1.


def _condition(name: str, test: Callable[..., Any], sheet: str, frame: Callable[..., Any]) -> Primitive:
    return Primitive(name, lambda a, b: test(a, b).astype(np.float64), range=UNIT, sheet=sheet, frame=frame)


less = _condition("less", np.less, "IF({0}<{1},1,0)", operator.lt)
at_most = _condition("at_most", np.less_equal, "IF({0}<={1},1,0)", operator.le)
equal = _condition("equal", np.equal, "IF({0}={1},1,0)", operator.eq)
unequal = _condition("unequal", np.not_equal, "IF({0}<>{1},1,0)", operator.ne)
both = _condition("both", np.logical_and, "IF(AND({0},{1}),1,0)", operator.and_)
either = _condition("either", np.logical_or, "IF(OR({0},{1}),1,0)", operator.or_)
COMPARISONS = frozenset([less, at_most, equal, unequal])
CONDITIONS = COMPARISONS | {both, either}


def _where(test: Node, yes: Node, no: Node) -> Node | None:
    if test.op is CONSTANT:
        return no if test is ZERO else yes
    if yes is no:
        return yes
    if test.op in CONDITIONS and yes.op is no.op is CONSTANT and ZERO in (yes, no):
        return yes * test + no * (1 - test) if math.isfinite(yes.label + no.label) else None
    return None


# It selects: multiplying by 0 or 1 would turn an infinity on the other side into NaN.
where: Primitive = Primitive(
    "where", np.where, chain=lambda node, d: where(node.args[0], d[1], d[2]), simplify=_where, sheet="IF({0},{1},{2})"
)
maximum = Primitive(
    "max", np.maximum, chain=lambda node, d: where(less(node.args[1], node.args[0]), *d), sheet="MAX({0},{1})"
)
minimum = Primitive("min", np.minimum, chain=lambda node, d: where(at_most(*node.args), *d), sheet="MIN({0},{1})")
sign = Primitive("sign", np.sign, range=Range(-1, 1), sheet="SIGN({0})")
absolute = Primitive("abs", np.abs, lambda _, x: [sign(x)], range=POSITIVE, sheet="ABS({0})", frame=lambda x: x.abs())


def _log(x: Node) -> Node | None:
    """Undo exp and logistic exactly, so that a probability near 0 or 1 keeps its precision."""
    if x.op is exp:
        return x.args[0]
    if x.op is logistic:
        return -softplus(-x.args[0])
    if x.op is normal_cdf:
        return log_normal_cdf(x.args[0])
    if x.op is subtract and x.args[0] is ONE:
        inner = x.args[1]
        return log(complement(inner)) if inner.op in (logistic, normal_cdf) else log1p(-inner)
    return None


def _power(base: Node, exponent: Node) -> Node | None:
    """Small whole powers are products, whose derivatives need no log."""
    if exponent.op is not CONSTANT or exponent.label not in (0, 1, 2, 3, 4, -1, -2):
        return None
    repeated = math.prod([base] * int(abs(exponent.label)), start=ONE)
    return repeated if exponent.label >= 0 else 1 / repeated


def _power_partials(node: Node, base: Node, exponent: Node) -> list[Node]:
    # At a base of 0 the power is 0 for every positive exponent, so its slope is 0 rather than 0 * log(0).
    return [exponent * power(base, exponent - 1), node * log(base + equal(base, 0))]


exp: Primitive = Primitive(
    "exp", np.exp, lambda node, _: [node], range=POSITIVE, sheet="EXP({0})", frame=lambda x: x.exp()
)
log: Primitive = Primitive(
    "log", np.log, chain=lambda node, d: d[0] / node.args[0], simplify=_log, sheet="LN({0})", frame=lambda x: x.log()
)
log1p: Primitive = Primitive("log1p", np.log1p, chain=lambda node, d: d[0] / (1 + node.args[0]), sheet="LN(1+{0})")
expm1 = Primitive("expm1", np.expm1, lambda _, x: [exp(x)], range=Range(-1), sheet="(EXP({0})-1)")
sqrt = Primitive(
    "sqrt", np.sqrt, lambda node, _: [0.5 / node], range=POSITIVE, sheet="SQRT({0})", frame=lambda x: x.sqrt()
)
power: Primitive = Primitive(
    "power", np.power, _power_partials, simplify=_power, sheet="POWER({0},{1})", frame=operator.pow
)
logistic: Primitive = Primitive(
    "logistic",
    lambda x: 1 / (1 + np.exp(-x)),
    lambda node, _: [node * complement(node)],
    range=UNIT,
    sheet="(1/(1+EXP(-{0})))",
)
softplus: Primitive = Primitive(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda _, x: [logistic(x)],
    range=POSITIVE,
    sheet="(MAX({0},0)+LN(1+EXP(-ABS({0}))))",
)
normal_cdf = Primitive("normal_cdf", special.ndtr, lambda _, x: [normal_density(x)], range=UNIT, sheet="NORMSDIST({0})")
probit = Primitive("probit", special.ndtri, lambda node, _: [1 / normal_density(node)], sheet="NORMSINV({0})")
sin: Primitive = Primitive("sin", np.sin, lambda _, x: [cos(x)], range=Range(-1, 1), sheet="SIN({0})")
cos: Primitive = Primitive("cos", np.cos, lambda _, x: [-sin(x)], range=Range(-1, 1), sheet="COS({0})")
atan = Primitive(
    "atan", np.arctan, lambda _, x: [1 / (1 + x * x)], range=Range(-math.pi / 2, math.pi / 2), sheet="ATAN({0})"
)
tanh = Primitive(
    "tanh", np.tanh, lambda _, x: [4 * logistic(2 * x) * logistic(-2 * x)], range=Range(-1, 1), sheet="TANH({0})"
)
floor = Primitive("floor", np.floor, sheet="INT({0})")
log_normal_cdf: Primitive = Primitive(
    "log_normal_cdf", special.log_ndtr, lambda _, x: [_normal_hazard(x)], sheet="LN(NORMSDIST({0}))"
)
_normal_hazard: Primitive = Primitive(
    "normal_hazard",
    lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)),
    lambda node, x: [-node * (x + node)],
)
# log(1 - exp(x)), for x <= 0. Each form keeps its precision on its own side of -log(2).
log1mexp: Primitive = Primitive(
    "log1mexp",
    lambda x: np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x))),
    chain=lambda node, d: -_weighted(exp(node.args[0] - node), d[0]),
    sheet="LN(1-EXP({0}))",
)
logaddexp: Primitive = Primitive(
    "logaddexp",
    np.logaddexp,
    chain=lambda node, d: total(_weighted(exp(x - node), slope) for x, slope in zip(node.args, d, strict=True)),
    simplify=lambda a, b: b if a is LOG_ZERO else a if b is LOG_ZERO else None,
    sheet="(MAX({0},{1})+LN(1+EXP(-ABS({0}-{1}))))",
)


def _weighted(weight: Node, slope: Node) -> Node:
    """A part with no weight adds nothing, even if its own slope is infinite."""
    return weight * slope if slope.op is CONSTANT else where(equal(weight, 0), 0, weight * slope)


# past(x, rate, k, timeline) sums x * lag^k * exp(-rate * lag) over earlier times, so its derivatives are its own kind.
past: Primitive = Primitive(
    "past",
    lambda x, rate, order, timeline: timeline.sums(x, rate, int(order)),
    chain=lambda node, d: (
        past(d[0], *node.args[1:]) - d[1] * past(node.args[0], node.args[1], node.args[2] + 1, node.args[3])
    ),
    simplify=lambda x, *_: ZERO if x is ZERO else None,
)

# Blank cells are the table's business: these two are worked out on the frame, before the engine sees a number.
missing = Primitive("missing", range=UNIT, frame=lambda x: x.is_null())
filled = Primitive("filled")


def complement(p: Node) -> Node:
    """1 - p, with no cancellation where p is a logistic or a normal CDF."""
    return p.op(-p.args[0]) if p.op in (logistic, normal_cdf) else 1 - p


def kink_distance(node: Node) -> Node | None:
    """For a node with a corner or a step, the expression that is zero there."""
    if node.op not in (maximum, minimum, absolute, less, at_most):
        return None
    return node.args[0] - node.args[1] if len(node.args) > 1 else node.args[0]


def reciprocal(x: Node) -> Node:
    return exp(-x.args[0]) if x.op is exp else 1 / x


def xlogy(x: Node, y: Node) -> Node:
    """x * log(y), which is 0 where x is. It stays linear in x, so that rows can be merged."""
    logged = log(y)
    if logged.op is log1p and y.op is subtract:
        return x * log1p(logged.args[0] + equal(x, 0))
    return x * (logged if y.op in (exp, logistic, normal_cdf) else log(y + equal(x, 0)))


def normal_density(x: Node) -> Node:
    return exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def logit(p: Node) -> Node:
    return log(p) - log(complement(p))


def _fill(x: Node, value: Node) -> Node:
    return where(missing(x), value, filled(x, 0)) if value.args or value.unknowns else filled(x, value)


# name: (fewest arguments, most arguments, the node that a call stands for)
FUNCTIONS: dict[str, tuple[int, float, Callable[..., Node]]] = {
    **{f.name: (1, 1, f) for f in (exp, log, log1p, expm1, sqrt, absolute, logistic, softplus, probit, normal_cdf)},
    **{f.name: (1, 1, f) for f in (sin, cos, atan, tanh, lgamma, floor, missing)},
    "log10": (1, 1, lambda x: log(x) / math.log(10)),
    "logit": (1, 1, logit),
    "min": (2, math.inf, lambda *xs: reduce(minimum, xs)),
    "max": (2, math.inf, lambda *xs: reduce(maximum, xs)),
    "clip": (3, 3, lambda x, low, high: minimum(maximum(x, low), high)),
    "fill": (2, 2, _fill),
}
