"""Stateful transforms, learnt from the fitting data and kept for new rows: mean(), sd(), splines and smooths' bases."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError
from truetalent.language import smooths
from truetalent.language.functions import maximum, power
from truetalent.language.graph import PARAMETER, Node, Primitive, constant, leaf, substitute, total

# mean(x, blank) and sd(x, blank) pass over the rows that `blank` marks. Each node's label is its key when saved.
mean, sd = Primitive("mean"), Primitive("sd")
# spline(x, df, a parameter that stands for all of its values)
spline = Primitive("spline")
STATEFUL = (mean, sd, spline, smooths.basis)


def learn(node: Node, value: Callable[[Node], Floats], weights: Floats | None, trials: Node | None) -> list[float]:
    """What a node keeps from the fitting data: a mean, an sd, a spline's knots, or a smooth's basis."""
    x = value(node.args[0])
    counts = np.ones(len(x)) if weights is None else weights
    if node.op in (mean, sd):
        return [moment(node, x, counts * (1 - value(node.args[1])))]
    _check_finite(node, x)
    if node.op is smooths.basis:
        sizes = None if trials is None else np.fmax(value(trials), 1)
        return smooths.learn_basis(x, counts, int(node.args[1].label), node.label, sizes)
    return quantile_knots(x, counts, int(node.args[1].label), node.label)


def moment(node: Node, x: Floats, counts: Floats) -> float:
    """The mean or the sample sd that a node asks for, of values that each occur `counts` times."""
    _check_finite(node, x)
    if counts.sum() <= (1 if node.op is sd else 0):
        raise DataError(f"There are too few values for {node.label}. Write a number in its place.")
    centre = np.average(x, weights=counts)
    return float(centre if node.op is mean else np.sqrt(counts @ (x - centre) ** 2 / (counts.sum() - 1)))


def _check_finite(node: Node, x: Floats) -> None:
    if not np.isfinite(x).all():
        raise DataError(f"{node.label} is taken of values that are not all finite. Filter those rows out with `where`.")


def quantile_knots(x: Floats, counts: Floats, df: int, name: str) -> list[float]:
    """Evenly spaced quantiles, as in R's ns(); of the distinct values, where ties would make two knots one."""
    distinct, codes = np.unique(x, return_inverse=True)
    if len(distinct) <= df:
        raise DataError(f"{name} needs {df + 1} distinct values but has {len(distinct)}. Give it a smaller df.")
    shares = np.linspace(0, 1, df + 1)
    ends = np.cumsum(np.bincount(codes, counts / min(1, counts.mean())))
    ranks = shares * (ends[-1] - 1)
    below, above = (distinct[np.searchsorted(ends[:-1], np.floor(ranks) + step, "right")] for step in (0, 1))
    knots = below + ranks % 1 * (above - below)
    knots[[0, -1]] = distinct[[0, -1]]
    return [float(knot) for knot in (knots if (np.diff(knots) > 0).all() else np.quantile(distinct, shares))]


def spline_names(name: str, knots: Sequence[float]) -> list[str]:
    """A spline's parameters are its heights at the knots, and are named after them."""
    digits = next(d for d in range(4, 18) if len({f"{knot:.{d}g}" for knot in knots}) == len(knots))
    return [f"{name}[{knot:.{digits}g}]" for knot in knots]


def expand(node: Node, learnt: Sequence[float], known: Mapping[Node, Node]) -> Node:
    """The plain expression that a remembered node stands for; `known` has those of the ones inside it."""
    if node.op in (mean, sd):
        return constant(learnt[0])
    (x,) = substitute([node.args[0]], known)
    if node.op is smooths.basis:
        return smooths.basis_at(x, learnt, int(node.args[1].label))
    heights = [leaf(PARAMETER, name) for name in spline_names(node.label, learnt)]
    return _interpolating(x, learnt, heights)


def ns_column(x: Node, column: int, knots: Sequence[float]) -> Node:
    """A column of R's ns(), counted from 1: the B-splines but the first, rotated to have no curvature at the ends."""
    from scipy.interpolate import BSpline

    padded = [knots[0]] * 3 + list(knots) + [knots[-1]] * 3
    splines = BSpline(padded, np.eye(len(knots) + 2)[:, 1:], 3)
    rotation = np.linalg.qr(splines([knots[0], knots[-1]], nu=2).T, mode="complete").Q
    return _interpolating(
        x, knots, [constant(height) for height in (splines(knots) @ rotation[:, column + 1]).tolist()]
    )


def bs_column(x: Node, column: int, knots: Sequence[float], degree: int = 3) -> Node:
    """A column of R's bs(), counted from 1: the B-splines but the first, each as a sum of truncated powers."""
    from scipy.interpolate import BSpline

    shares = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
    own = BSpline(np.pad(shares, degree, "edge"), np.eye(len(knots) + degree - 1)[column], degree)
    share = (x - knots[0]) / (knots[-1] - knots[0])
    powers = [float(own(0, nu=k)) / math.factorial(k) * power(share, k) for k in range(1, degree + 1)]
    jumps = np.diff(own((shares[1:] + shares[:-1]) / 2, nu=degree)) / math.factorial(degree)
    bends = zip(shares[1:-1].tolist(), jumps.tolist(), strict=True)
    return total([*powers, *(jump * power(maximum(share - knot, 0), degree) for knot, jump in bends if jump)])


def _interpolating(x: Node, knots: Sequence[float], heights: Sequence[Node]) -> Node:
    """The natural cubic spline with these heights at its knots."""
    first, span = knots[0], knots[-1] - knots[0]
    shares_of_span = [(knot - first) / span for knot in knots]
    at_knots = [[piece.label for piece in _natural_basis(constant(knot), shares_of_span)] for knot in shares_of_span]
    basis = _natural_basis((x - first) / span, shares_of_span)
    return total(
        height * total(piece * float(share) for piece, share in zip(basis, shares, strict=True))
        for height, shares in zip(heights, np.linalg.inv(at_knots).T, strict=True)
    )


def _natural_basis(x: Node, knots: Sequence[float]) -> list[Node]:
    """Cubic between the knots and straight beyond them, for knots from 0 to 1."""
    bends = [(power(maximum(x - knot, 0), 3) - power(maximum(x - 1, 0), 3)) / (1 - knot) for knot in knots[:-1]]
    return [constant(1), x, *(bend - bends[-1] for bend in bends[:-1])]
