"""Starting values for a mixed model: a surrogate with no effects, and then moment estimates of their variances."""

from functools import cached_property
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Argument, Distribution, Evaluate, InitialValues, scale_of
from truetalent.language.distributions.real import Normal
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import LEVEL, POSITIVE, REAL, Node, Range
from truetalent.language.processes import AR1, Correlated, Drift, Process, working_scale
from truetalent.language.program import Program, evaluate
from truetalent.mixed.joint_density import JointDensity
from truetalent.mixed.latents import EffectGroup, at_zero_latents, looked_up_values
from truetalent.model.decomposition import linear_combinations, split_link
from truetalent.model.term import Term
from truetalent.optimize.space import ParameterSpace

_USUAL = 0.3  # an effect's spread, as a share of the outcome's, or on the scale of a link


class PseudoObservation(Distribution):
    """A made-up observation that holds an expression near a value."""

    def __init__(self, node: Node, legal: Range, target: float) -> None:
        super().__init__(node)
        self.legal, self.target = legal, target

    def _key(self) -> tuple[Any, ...]:
        return *super()._key(), self.legal, self.target

    def arguments(self) -> list[Argument]:
        return [Argument("start", self.args[0], self.legal, Role.OTHER)]

    def with_arguments(self, nodes: list[Node]) -> "PseudoObservation":
        return PseudoObservation(nodes[0], self.legal, self.target)

    def logpdf(self, *y: Node) -> Node:
        x = self.args[0]
        miss = f.log(x) - np.log(self.target) if self.legal == POSITIVE else (x - self.target) / (self.target or 1)
        return -0.5 * (miss * miss)

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [self.target]


def _names(nodes: list[Node]) -> set[str]:
    return {u.label[0] if u.op is LEVEL else u.label for node in nodes for u in node.unknowns}


def _nodes(distribution: Distribution) -> list[Node]:
    return [argument.node for argument in distribution.arguments()]


class VarianceStarts:
    def __init__(self, joint: JointDensity, space: ParameterSpace) -> None:
        self.joint, self.space, self.latents = joint, space, joint.latents
        self.problem = joint.latents.problem
        self._centred = [line.with_arguments(at_zero_latents(_nodes(line))) for line in self.latents.distributions]
        self._seen = _names([node for line in self._centred for node in _nodes(line)])

    @cached_property
    def variances(self) -> Bools:
        """The parameters that shape only the covariance of the outcomes."""
        normal = [line for line in self._centred if type(line) is Normal]
        others = [node for line in self._centred for node in (line.args[:1] if line in normal else _nodes(line))]
        found, means = np.ones(self.joint.parameters, bool), _names(others)
        for name in means:
            found[self.problem.layout.span(name)] = False
        return found

    @cached_property
    def sds(self) -> Bools:
        """Those of them that are, as they stand, the sd of a normal outcome or effect."""
        nodes = [line.args[1] for line in self._centred if type(line) is Normal]
        nodes += [scale for group in self.latents.groups if group.normal for scale in group.scales]
        found = np.zeros(self.joint.parameters, bool)
        for name in _names([node for node in nodes if not node.args]):
            found[self.problem.layout.span(name)] = True
        return found & self.variances

    def surrogate_terms(self) -> list[Term]:
        problem, seen, terms = self.problem, set(self._seen), []
        for line, centred in zip(problem.model.likelihoods, self._centred, strict=True):
            terms.append(Term.of(centred, line.outcomes, self.latents.values, problem.data.n, problem.weights).merged())
        for group in self.latents.groups:
            arguments = group.distribution.arguments()
            nodes = at_zero_latents([argument.node for argument in arguments])
            loose = [bool(_names([node]) - self._seen) for node in nodes]
            for node, argument, target, free in zip(nodes, arguments, self._targets(group), loose, strict=True):
                # Beta(a, b) has both in its centre, which settles only their ratio.
                if node.unknowns and target is not None and (free or not (group.normal or any(loose))):
                    n = group.levels if node.rowwise else 1
                    pull = PseudoObservation(node, argument.range, float(np.mean(target)))
                    terms.append(Term.of(pull, (), group.values, n, np.full(n, 1 / n)))
                    seen |= _names([node])
        for node in {u for root in problem.model.roots for u in root.unknowns}:
            if _names([node]) <= set(problem.model.parameters) - seen:  # such as a in a * u[g], where 0 is a saddle
                terms.append(
                    Term.of(
                        PseudoObservation(node, REAL, _USUAL), (), problem.values, problem.data.n if node.rowwise else 1
                    )
                )
        return terms

    def _size(self, name: str) -> float:
        """About how large a change in an effect the outcome would notice."""
        model, values = self.problem.model, self.problem.values
        for line in model.likelihoods:
            for node in (node for node in _nodes(line.distribution) if name in _names([node])):
                _, link, inner = split_link(node)
                slopes = [
                    x
                    for part, x in linear_combinations([inner])[inner].items()
                    if part.op is LEVEL and part.label[0] == name
                ]
                size = 1.0 if link or not slopes else scale_of(np.asarray(evaluate(line.outcomes[0], values)))
                return size / (float(np.sqrt(np.mean(evaluate(slopes[0], values) ** 2))) or 1.0) if slopes else size
        child = next(line for line in model.effects if name in _names(_nodes(line.distribution)))
        return self._size(child.names[0])

    def _targets(self, group: EffectGroup) -> InitialValues:
        distribution = group.distribution
        sizes = [_USUAL * self._size(name) for name in group.effect.names]
        if isinstance(distribution, Correlated):
            return [*sizes, *[0.0] * (len(distribution.args) - len(sizes))]
        if isinstance(distribution, Process):
            gap, span = _gap_and_span(group)
            if isinstance(distribution, Drift | AR1):
                return [sizes[0], np.sqrt(gap * span) if isinstance(distribution, Drift) else 0.5 ** (1 / gap)]
            return [sizes[0] / np.sqrt(span)]
        sample = np.linspace(-1.6, 1.6, 9) * (sizes[0] if distribution.support() == REAL else _USUAL)
        w = g.leaf(g.COLUMN, "w")
        sample = evaluate(working_scale(distribution)[1](w), {w: sample})
        return distribution.initial_values(lambda node: np.full(9, np.mean(evaluate(node, group.values))), sample)

    def improve_starts(self, theta: Floats) -> Floats:
        """Set each spread so that the levels' scores vary as they would: E score^2 = h + spread^2 h^2."""
        joint, better, count = self.joint, theta.copy(), len(self.problem.model.likelihoods)
        zeros = np.zeros((1, joint.size))
        _, (score,), (entries,) = joint.latent_derivatives(
            joint.linear_maps(theta[None]), zeros, damped=True, terms=slice(count)
        )
        information, explained = entries[: joint.size] - np.maximum(joint.standard, 0.01), 0.0
        for group in self.latents.groups:
            for name, scale in zip(group.effect.names, group.scales, strict=True):
                span, reach = self.latents.span(name), 1.0 if group.since is None or not group.pinned else group.since
                ratio = _moment_estimate(score[span] ** 2 * reach, information[span] * reach)
                if np.isfinite(ratio) and self._multiply(group.values, scale, np.sqrt(ratio), theta, better):
                    explained += ratio * np.sum(information[span] * reach)
        if count == 1 and type(line := self._centred[0]) is Normal:  # its sd has so far stood for the effects' too
            rows = self.problem.data.n if self.problem.weights is None else self.problem.weights.sum()
            self._multiply(self.latents.values, line.args[1], np.sqrt(max(1 - explained / rows, 0.2)), theta, better)
        return better

    def other_half_lives(self, theta: Floats) -> Floats:
        """The same start with each effect in time fading much faster, and much more slowly."""
        found = []
        for group in (group for group in self.latents.groups if isinstance(group.distribution, Drift | AR1)):
            memory, (gap, span) = group.distribution.args[1], _gap_and_span(group)
            for change, rho in [(np.sqrt(gap / span) / 2, -0.3), (2 * np.sqrt(span / gap), 0.5 ** (1 / span))]:
                other = theta.copy()
                if isinstance(group.distribution, Drift):
                    self._multiply(group.values, memory, change, theta, other)
                elif memory.unknowns and not memory.args:
                    other[self.problem.layout.span(*_names([memory]))] = rho
                found += [other] * bool(np.any(other != theta))
        return np.reshape(found, (len(found), len(theta)))

    def _multiply(self, source: dict[Node, Any], node: Node, factor: float, theta: Floats, into: Floats) -> bool:
        """Move a parameter that multiplies an expression about equally in every row, if it has one."""
        (node,) = at_zero_latents([node])
        leaves = [part for part in g.walk([node]) if part in source]
        values = looked_up_values({part: source[part] for part in leaves}, theta[None])
        for unknown in (part for part in leaves if part.unknowns):
            span = self.problem.layout.span(*_names([unknown]))
            positive = self.space.low[span.start] == 0 and self.space.high[span.start] == np.inf
            if self.variances[span.start] and (positive or node.op is f.exp):
                size, slope = Program([node, g.derivative(node, unknown)], values)(values)
                slope = slope / size * (values[unknown] if positive else 1)
                if np.ptp(slope) < abs(slope.mean()) / 2:
                    step = np.log(factor) / slope.mean()
                    into[span] = theta[span] * np.exp(step) if positive else theta[span] + step
                    return True
        return False


def _gap_and_span(group: EffectGroup) -> tuple[float, float]:
    """The usual time between an entity's levels, and the usual length of its series."""
    assert group.times is not None and group.since is not None
    later = group.since > 0
    if not later.any():
        return 1.0, 1.0
    return float(np.median(np.diff(group.times)[later[1:]])), 2 * float(np.mean(group.since[later]))


def _moment_estimate(squares: Floats, information: Floats) -> float:
    """The multiple of the variance that suits the scores; never under its own standard error."""
    ratio: Any = 1.0
    squares = np.where(information > 0, squares, 0)  # a level with no curvature would ask for a spread without end
    for _ in range(6):
        weights = information / (1 + ratio * information) ** 2
        precision = weights @ information
        ratio = max(
            np.sum((squares - information) / (1 + ratio * information) ** 2) / precision, np.sqrt(2 / precision)
        )
    return float(ratio)
