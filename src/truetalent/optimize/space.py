"""The parameter space: each parameter's range and bounds, and the log or logit transform in which it steps.

Steps are taken in local units, which makes the search scale-free: a step of 1 multiplies a positive parameter by e,
moves a probability by one logit, and moves any other parameter by about its own size.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.errors import ModelError
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.graph import CONSTANT, LEVEL, ONE, PARAMETER, POSITIVE, REAL, UNIT, Node, Range, name_of
from truetalent.language.program import evaluate
from truetalent.language.special import lgamma
from truetalent.model.decomposition import linear_combinations
from truetalent.model.problem import Problem

MAX_SCALE_RATIO = 1e22  # a positive parameter further than this from its scale counts as 0 or infinity
_MARGIN = 1e-14  # how near a probability may come to 1


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """Each field has one entry for each parameter."""

    low: Floats  # the natural range, whose ends are only approached
    high: Floats
    floor: Floats  # bounds, on which a parameter may rest; equal where it is held
    ceiling: Floats
    scale: Floats  # a typical size
    fixed_sign: Bools  # keeps its sign and moves by ratios, as the multiplier of a steep exponential must
    linear: Bools  # given the others, the distributions' arguments are linear in these

    @cached_property
    def _kinds(self) -> tuple[Bools, Bools, Floats]:
        between = np.isfinite(self.low) & np.isfinite(self.high)
        one_sided = (np.isfinite(self.low) | np.isfinite(self.high) | self.fixed_sign) & ~between
        anchor = np.where(np.isfinite(self.low), self.low, np.where(np.isfinite(self.high), self.high, 0.0))
        return between, one_sided, anchor

    @cached_property
    def _any_between(self) -> bool:
        return bool(self._kinds[0].any())

    @cached_property
    def transformed(self) -> Bools:
        return self._kinds[0] | self._kinds[1]

    @cached_property
    def projected(self) -> Bools:
        """The linear parameters that can be solved for, with no range to leave."""
        return self.linear & (self.fixed_sign | ~self.transformed)

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        """The bounds, drawn in so that the ends of natural ranges are never quite reached."""
        between, _, _ = self._kinds
        with np.errstate(all="ignore"):
            size = np.where(between, self.high - self.low, self.scale)
            inside = [np.maximum(size / MAX_SCALE_RATIO, np.abs(end) * _MARGIN) for end in (self.low, self.high)]
            far = np.where(np.isfinite(self.low) | np.isfinite(self.high), size * MAX_SCALE_RATIO, np.inf)
            floor = np.where(np.isfinite(self.low), self.low + inside[0], -far)
            ceiling = np.where(np.isfinite(self.high), self.high - inside[1], far)
            floor = np.where(self.fixed_sign & (self.low == 0), 1e-305, np.where(self.fixed_sign, self.low, floor))
        return np.maximum(self.floor, floor), np.minimum(self.ceiling, np.where(self.fixed_sign, self.high, ceiling))

    def units(self, theta: Floats) -> tuple[Floats, Floats]:
        """The first derivative of each parameter by its step, and the second as a share of the first."""
        between, one_sided, anchor = self._kinds
        first, second = np.where(one_sided, theta - anchor, self.scale + np.abs(theta)), one_sided + 0 * theta
        if self._any_between:
            low, high, inner = self.low[between], self.high[between], theta[..., between]
            first[..., between] = (inner - low) * (high - inner) / (high - low)
            second[..., between] = (low + high - 2 * inner) / (high - low)
        return first, second

    def move(self, theta: Floats, step: Floats) -> Floats:
        between, one_sided, anchor = self._kinds
        with np.errstate(all="ignore"):
            growth = np.exp(step)
            moved = np.where(one_sided, anchor + (theta - anchor) * growth, theta + (self.scale + np.abs(theta)) * step)
            if self._any_between:
                odds = (theta - self.low) / (self.high - theta) * growth
                moved = np.where(between, self.low + (self.high - self.low) / (1 + 1 / odds), moved)
        return np.where(step == 0, theta, moved)

    def step(self, theta: Floats, to: Floats) -> Floats:
        """The inverse of `move`. It is infinite for what cannot be reached."""
        between, _, anchor = self._kinds
        with np.errstate(all="ignore"):
            ratio = (to - anchor) / (theta - anchor)
            if self._any_between:
                ratio = np.where(between, ratio * (self.high - theta) / (self.high - to), ratio)
            return np.where(self.transformed, np.log(np.maximum(ratio, 0)), (to - theta) / (self.scale + np.abs(theta)))


def space_of(problem: Problem) -> ParameterSpace:
    """Each parameter's range follows from where it stands. Scales are 1 until a search has worked them out."""
    model, size = problem.model, len(problem.layout.names)
    low, high, floor, ceiling = np.repeat([[-np.inf], [np.inf], [-np.inf], [np.inf]], size, axis=1)
    for name, legal in _ranges(problem).items():
        span = problem.layout.span(name)
        low[span], high[span] = legal
    for name, bound in model.bounds.items():
        span = problem.layout.span(name)
        floor[span], ceiling[span] = bound
    for i in np.flatnonzero(np.maximum(low, floor) >= np.minimum(high, ceiling)):
        raise ModelError(
            f"No value of {problem.layout.names[i]} suits both its bounds and every place where it stands, "
            f"which keep it between {low[i]:g} and {high[i]:g}. Check its bounds, or use two parameters."
        )
    return ParameterSpace(low, high, floor, ceiling, np.ones(size), np.zeros(size, bool), np.zeros(size, bool))


def _ranges(problem: Problem) -> dict[str, Range]:
    """Each parameter's natural range: what every argument, prior and function demands, passed down to it."""
    model = problem.model
    lines = [line.distribution for group in (model.likelihoods, model.effects, model.priors) for line in group]
    demands = [(argument.node, argument.range) for line in lines for argument in line.arguments()]
    nodes = g.walk([node for node, _ in demands], stop=lambda node: not node.unknowns)
    demands += [(prior.parameter, prior.distribution.support()) for prior in model.priors]
    demands += _domains(nodes, {node for node, _ in demands})
    demands += _ballasts(nodes, problem)
    ranges: dict[str, Range] = {}
    seen = set()
    while demands:
        node, legal = demand = demands.pop()
        if legal == REAL or not node.unknowns or demand in seen:
            continue
        seen.add(demand)
        if node.op in (PARAMETER, LEVEL):
            ranges[name_of(node)] = ranges.get(name_of(node), REAL).meet(legal)
        else:
            demands += _passed_down(node, legal, problem)
    grouped = {name for effect in model.effects for name in effect.names}
    return {name: legal for name, legal in ranges.items() if name not in grouped}


def _domains(nodes: list[Node], roots: set[Node]) -> Iterable[tuple[Node, Range]]:
    """What functions ask of their arguments. A parameter that is only ever squared may as well be positive."""
    signless = dict.fromkeys(roots, False)
    for node in (node for node in nodes if node.unknowns):
        root = node.op is f.power and not (node.args[1].op is CONSTANT and node.args[1].label.is_integer())
        if root or node.op in (f.log, f.sqrt, lgamma):
            yield node.args[0], POSITIVE
        elif node.op is f.log1p:
            yield node.args[0], Range(-1)
        elif node.op is f.probit:
            yield node.args[0], UNIT
        elif node.op is f.past:
            yield node.args[1], POSITIVE
        even = node.op is f.absolute or (node.op is g.multiply and node.args[0] is node.args[1])
        signless |= {arg: even and signless.get(arg, True) for arg in node.args if arg.op is PARAMETER}
    yield from ((node, POSITIVE) for node, only_even in signless.items() if only_even)


def _ballasts(nodes: list[Node], problem: Problem) -> Iterable[tuple[Node, Range]]:
    """In x / (trials + k), where trials start from 0, a negative k would put a pole among the rows."""
    for below in (node.args[1] for node in nodes if node.op is g.divide and node.args[1].op is g.add):
        for k, trials in (below.args, below.args[::-1]):
            counted = trials.args[0] if trials.op is f.past else trials
            if k.op in (PARAMETER, LEVEL) and not counted.unknowns:
                least = np.min(evaluate(counted, problem.values))
                if least == 0 or (least > 0 and trials.op is f.past):
                    yield k, POSITIVE


def _passed_down(node: Node, legal: Range, problem: Problem) -> list[tuple[Node, Range]]:
    """What a range for a node demands of its parts, where that is plain: in a branch, a line or a product."""
    if node.op is f.where:
        return [(node.args[1], legal), (node.args[2], legal)]
    parts = linear_combinations([node])[node]
    offset = parts.pop(ONE, g.ZERO)
    (part, slope), *others = parts.items()
    if not others and part is not node and slope.op is offset.op is CONSTANT and slope.label:
        return [(part, Range(*sorted((end - offset.label) / slope.label for end in legal)))]
    if legal.low < 0 or node.op not in (g.multiply, g.divide):
        return []

    def positive(factor: Node) -> bool:
        """Whether it is, or can be taken to be without loss."""
        if not factor.unknowns:
            return bool(np.all(evaluate(factor, problem.values) >= 0))
        if factor.op in (g.multiply, g.divide):
            return all(map(positive, factor.args))
        return factor.op in (PARAMETER, LEVEL, f.power) or factor.op.range.within(POSITIVE)

    return [(one, POSITIVE) for one, other in (node.args, node.args[::-1]) if positive(other)]
