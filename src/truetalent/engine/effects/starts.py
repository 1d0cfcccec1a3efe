"""Starting values for a model with effects: a stand-in with none, and then moment estimates of their spreads."""

from functools import cached_property
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.effects.joint import Joint
from truetalent.engine.effects.latents import Group, at_centre, filled
from truetalent.engine.form import peel, sums
from truetalent.engine.space import Space
from truetalent.engine.term import Term
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Argument, Distribution, Guess, Value, spread_of
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import LEVEL, POSITIVE, REAL, ZERO, Node, Range
from truetalent.language.processes import AR1, Correlated, Drift, Process, working
from truetalent.language.program import Program, evaluate

_USUAL = 0.3  # an effect's spread, as a share of the outcome's, or on the scale of a link


class Pull(Distribution):
    """A made-up observation that holds an expression near a value."""

    def __init__(self, node: Node, legal: Range, target: float) -> None:
        super().__init__(node)
        self.legal, self.target = legal, target

    def arguments(self) -> list[Argument]:
        return [Argument("start", self.args[0], self.legal)]

    def given(self, nodes: list[Node]) -> "Pull":
        return Pull(nodes[0], self.legal, self.target)

    def logpdf(self, *y: Node) -> Node:
        x = self.args[0]
        miss = f.log(x) - np.log(self.target) if self.legal == POSITIVE else (x - self.target) / (self.target or 1)
        return -0.5 * (miss * miss)

    def guess(self, value: Value, *y: Floats) -> Guess:
        return [self.target]


def _names(nodes: list[Node]) -> set[str]:
    return {u.label[0] if u.op is LEVEL else u.label for node in nodes for u in node.unknowns}


def _nodes(distribution: Distribution) -> list[Node]:
    return [argument.node for argument in distribution.arguments()]


class Starts:
    def __init__(self, joint: Joint, space: Space) -> None:
        self.joint, self.space, self.latents = joint, space, joint.latents
        self.problem = joint.latents.problem
        self._centred = [line.given(at_centre(_nodes(line))) for line in self.latents.distributions]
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

    def stand_ins(self) -> list[Term]:
        problem, seen, terms = self.problem, set(self._seen), []
        for line, centred in zip(problem.model.likelihoods, self._centred, strict=True):
            terms.append(Term.of(centred, line.outcomes, self.latents.values, problem.data.n, problem.weights).merged())
        for group in self.latents.groups:
            arguments = group.distribution.arguments()
            nodes = at_centre([argument.node for argument in arguments])
            loose = [bool(_names([node]) - self._seen) for node in nodes]
            for node, argument, target, free in zip(nodes, arguments, self._targets(group), loose, strict=True):
                # Beta(a, b) has both in its centre, which settles only their ratio.
                if node.unknowns and target is not None and (free or not (group.normal or any(loose))):
                    n = group.levels if node.rowwise else 1
                    pull = Pull(node, argument.range, float(np.mean(target)))
                    terms.append(Term.of(pull, (), group.values, n, np.full(n, 1 / n)))
                    seen |= _names([node])
        for node in {u for root in problem.model.roots for u in root.unknowns}:
            if _names([node]) <= set(problem.model.parameters) - seen:  # such as a in a * u[g], where 0 is a saddle
                terms.append(
                    Term.of(Pull(node, REAL, _USUAL), (), problem.values, problem.data.n if node.rowwise else 1)
                )
        return terms

    def _size(self, name: str) -> float:
        """About how large a change in an effect the outcome would notice."""
        model, values = self.problem.model, self.problem.values
        for line in model.likelihoods:
            for node in (node for node in _nodes(line.distribution) if name in _names([node])):
                _, link, inner = peel(node)
                slopes = [x for part, x in sums([inner])[inner].items() if part.op is LEVEL and part.label[0] == name]
                size = 1.0 if link or not slopes else spread_of(np.asarray(evaluate(line.outcomes[0], values)))
                return size / (float(np.sqrt(np.mean(evaluate(slopes[0], values) ** 2))) or 1.0) if slopes else size
        child = next(line for line in model.effects if name in _names(_nodes(line.distribution)))
        return self._size(child.names[0])

    def _targets(self, group: Group) -> Guess:
        distribution = group.distribution
        sizes: Guess = [_USUAL * self._size(name) for name in group.effect.names]
        if isinstance(distribution, Correlated):
            return sizes + [0.0] * (len(distribution.args) - len(sizes))
        if isinstance(distribution, Process):
            assert group.times is not None and group.firsts is not None
            since = group.times - group.times[group.firsts]
            if not since.any():
                return [sizes[0], 0.5]
            gap, span = np.median(np.diff(group.times)[since[1:] > 0]), 2 * np.mean(since[since > 0])
            if isinstance(distribution, Drift | AR1):
                half_life = np.sqrt(gap * span)
                return [sizes[0], half_life if isinstance(distribution, Drift) else 0.5 ** (1 / gap)]
            return [sizes[0] / np.sqrt(span)]
        sample = np.linspace(-1.6, 1.6, 9) * (sizes[0] if distribution.support() == REAL else _USUAL)
        sample = working(distribution)[1](g.leaf(g.COLUMN, "w")), {g.leaf(g.COLUMN, "w"): sample}
        return distribution.guess(lambda node: np.full(9, np.mean(evaluate(node, group.values))), evaluate(*sample))

    def improve(self, theta: Floats) -> Floats:
        """Set each spread so that the levels' scores vary as they would: E score^2 = h + spread^2 h^2."""
        joint, better = self.joint, theta.copy()
        zeros, lines = np.zeros((1, joint.size)), slice(len(self.problem.model.likelihoods))
        _, (score,), (entries,) = joint.local(joint.frames(theta[None]), zeros, damped=True, lines=lines)
        information = entries[: joint.size] - np.maximum(joint.standard, 0.01)
        for group in self.latents.groups:
            for name, spread in zip(group.effect.names, group.spreads, strict=True):
                span, reach = self.latents.span(name), 1.0
                if isinstance(group.distribution, Process) and group.distribution.first() is ZERO:
                    reach = group.times - group.times[group.firsts]  # type: ignore[operator, index]
                ratio = _moment(score[span] ** 2 * reach, information[span] * reach)
                if np.isfinite(ratio):
                    self._rescale(group, at_centre([spread])[0], np.log(ratio) / 2, theta, better)
        return better

    def _rescale(self, group: Group, spread: Node, change: float, theta: Floats, better: Floats) -> None:
        """Move a parameter that raises the log of the spread about equally at every level."""
        values: dict[Node, Any] = filled(
            {n: v for n, v in group.values.items() if not n.unknowns or n in spread.unknowns}, theta[None]
        )
        for unknown in (node for node in g.walk([spread]) if not node.args and _names([node]) - self._seen):
            span = self.problem.layout.span(*_names([unknown]))
            size, slope = Program([spread, g.derivative(spread, unknown)])(values)
            positive = bool(np.all(self.space.low[span] == 0) and np.all(self.space.high[span] == np.inf))
            slope = slope / size * (values[unknown] if positive else 1)
            if np.ptp(slope) < abs(np.mean(slope)) / 2 and (positive or spread.op is f.exp):
                step = change / np.mean(slope)
                better[span] = theta[span] * np.exp(step) if positive else theta[span] + step
                return


def _moment(squares: Floats, information: Floats) -> float:
    """The multiple of the variance that suits the scores; never under its own standard error."""
    ratio = 1.0
    for _ in range(6):
        weights = information / (1 + ratio * information) ** 2
        precision = weights @ information
        ratio = max(
            np.sum((squares - information) / (1 + ratio * information) ** 2) / precision, np.sqrt(2 / precision)
        )
    return float(ratio)
