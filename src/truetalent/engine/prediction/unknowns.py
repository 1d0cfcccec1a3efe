"""What is known of a model's unknowns once it is fitted: a normal approximation, or draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.effects.summary import Summary, bent
from truetalent.engine.fitting.estimate import Estimate
from truetalent.engine.layout import Layout
from truetalent.engine.prediction.leeway import Leeway, leeway_of
from truetalent.engine.prediction.rules import grid
from truetalent.language.graph import LEVEL, PARAMETER, SLOT, Node, leaf
from truetalent.language.model import Model
from truetalent.language.processes import working
from truetalent.language.program import evaluate

if TYPE_CHECKING:
    from truetalent.engine.fitting.solve import Solution

_X = leaf(SLOT, ("effect", 0))


@dataclass(frozen=True, eq=False)
class Approximation:
    """Normal about the optimum. Group effects are on a working scale: their log or logit, where they have limits."""

    model: Model
    layout: Layout
    estimate: Estimate
    effects: Summary | None
    n: float  # the rows that were fitted
    leeway: Leeway | None = None

    @classmethod
    def of(cls, solution: "Solution") -> "Approximation":
        problem, estimate, marginal = solution.problem, solution.estimate, solution.marginal
        n = problem.data.n if problem.weights is None else float(problem.weights.sum())
        effects = marginal.summary(estimate.theta) if marginal else None
        return cls(problem.model, problem.layout, estimate, effects, n, leeway_of(solution))

    @cached_property
    def vector(self) -> Floats:
        """The parameters, and each group effect's mean on the scale on which it is written."""
        vector, (points, weights) = self._centre.copy(), grid([9])
        for name, (_, written) in self._scales.items():
            if written is not _X:
                vector[self.layout.span(name)] = weights @ self.percentiles(name, points[0], whole=False)
        return vector

    @cached_property
    def vectors(self) -> Floats:
        """(1 or 2, unknowns): the centre of the errors, and then `vector` on the working scale, if that differs."""
        vectors = np.array([self._centre, self._centre])
        if self.leeway:
            vectors[0, : len(self.leeway.centre)] = self.leeway.centre
        for name, (inward, _) in self._scales.items():
            span = self.layout.span(name)
            means = evaluate(inward, {_X: self.vector[span]})
            vectors[1, span] = np.where(np.isfinite(means), means, self._centre[span])
        return vectors[:1] if np.array_equal(*vectors) else vectors

    @cached_property
    def _centre(self) -> Floats:
        theta = self.estimate.theta
        return theta if self.effects is None else np.concatenate([theta, self.effects.mean])

    def percentiles(self, name: str, z: Floats, whole: bool) -> Floats:
        """(z, levels) of a group effect as written. With `whole`, the parameters' errors are included."""
        assert self.effects
        span = self.layout.span(name)
        levels = np.arange(span.start, span.stop) - len(self.layout.names)
        variance = self.effects.covariance(levels, levels) + whole * np.square(self.spread[span]).sum(axis=1)
        deviates = bent(z[:, None], self.effects.skew[levels], self.effects.kurtosis[levels])
        return np.asarray(evaluate(self._scales[name][1], {_X: self._centre[span] + np.sqrt(variance) * deviates}))

    @cached_property
    def _scales(self) -> dict[str, list[Node]]:
        lines = self.model.effects
        return {name: [turn(_X) for turn in working(line.distribution)] for line in lines for name in line.names}

    @cached_property
    def spread(self) -> Floats:
        """(unknowns, directions): how each moves with the parameters' errors."""
        extra = [self.leeway.spread] if self.leeway else []
        return self._carried(np.hstack([self.estimate.spread, *extra, 1e4 * self._flat[:, self._endless]]))

    @cached_property
    def flat(self) -> Floats:
        """(unknowns, directions) that the data do not determine, each of about the parameters' own size."""
        return self._carried(self._flat[:, ~self._endless])

    def spent(self, nodes: list[Node]) -> int:
        """How many free parameters these nodes depend on."""
        unknowns = {unknown for node in nodes for unknown in node.unknowns if unknown.op in (PARAMETER, LEVEL)}
        spans = map(self.layout.span, {u.label if u.op is PARAMETER else u.label[0] for u in unknowns})
        moving = np.count_nonzero(self.spread[: len(self.layout.names)], axis=1)
        return min(sum(int(np.count_nonzero(moving[span])) for span in spans), self.spread.shape[1] - 1)

    @cached_property
    def _flat(self) -> Floats:
        theta, flat = self.estimate.theta, self.estimate.flat
        sizes = np.abs(theta) + np.abs(self.estimate.spread).sum(axis=1)
        sizes = np.where(sizes > 1e-300, sizes, 1.0)[:, None]
        flat = flat * np.array([name in self.estimate.doubts for name in self.layout.names], bool)[:, None]
        return np.asarray(flat / np.maximum(np.abs(flat / sizes).max(axis=0, initial=0), 1e-300))

    @cached_property
    def _endless(self) -> Bools:
        """The directions that are flat only because a parameter has run off so far."""
        unbounded = np.array([self.estimate.doubts.get(name) == "unbounded" for name in self.layout.names], bool)
        return np.asarray(~self._flat[~unbounded].any(axis=0))

    def _carried(self, moves: Floats) -> Floats:
        return moves if self.effects is None else np.vstack([moves, self.effects.slopes @ moves])


@dataclass(frozen=True, eq=False)
class Draws:
    vectors: Floats  # (draws, unknowns), equally weighted, with group effects as they are written

    @cached_property
    def vector(self) -> Floats:
        return np.asarray(self.vectors.mean(axis=0, dtype=np.float64))


Unknowns = Approximation | Draws
