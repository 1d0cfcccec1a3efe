"""What is known of a model's unknowns once it is fitted: a normal approximation, or draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.fitting.solve import Solution
from truetalent.language.graph import LEVEL, PARAMETER, SLOT, Node, leaf, names_in
from truetalent.language.model import Model
from truetalent.language.processes import working_scale
from truetalent.language.program import evaluate
from truetalent.mixed.conditional_effects import ConditionalEffects, cornish_fisher
from truetalent.model.layout import Layout
from truetalent.numerics.quadrature import product_rule
from truetalent.optimize.estimate import Estimate
from truetalent.predict.boundary import BoundaryAdjustment, boundary_adjustment

CANCELLED = 1e-4  # a move along an undetermined direction this small beside its terms is no move
EFFECT_POINTS = 9  # of the Gauss-Hermite rule for the mean and sd of an effect with limits
_UNBOUNDED_ERROR = 1e4  # times its own size: the error given to a parameter that has run off

_X = leaf(SLOT, ("effect", 0))


@dataclass(frozen=True, eq=False)
class NormalApproximation:
    """Normal about the optimum. Group effects are on a working scale: their log or logit, where they have limits."""

    model: Model
    layout: Layout
    estimate: Estimate
    effects: ConditionalEffects | None
    n: float  # the rows that were fitted
    boundary: BoundaryAdjustment | None = None

    @classmethod
    def of(cls, solution: Solution) -> "NormalApproximation":
        problem, estimate, marginal = solution.problem, solution.estimate, solution.marginal
        n = problem.data.n if problem.weights is None else float(problem.weights.sum())
        effects = marginal.conditional_effects(estimate.theta) if marginal else None
        return cls(problem.model, problem.layout, estimate, effects, n, boundary_adjustment(solution))

    @cached_property
    def vector(self) -> Floats:
        """The parameters, and each group effect's mean on the scale on which it is written."""
        vector, (points, weights) = self._centre.copy(), product_rule([EFFECT_POINTS])
        for name, (_, written) in self._scales.items():
            if written is not _X:
                vector[self.layout.span(name)] = weights @ self.percentiles(name, points[0], whole=False)
        return vector

    @cached_property
    def vectors(self) -> Floats:
        """(1 or 2, unknowns): the centre of the errors, and then `vector` on the working scale, if that differs."""
        vectors = np.array([self._centre, self._centre])
        if self.boundary:
            vectors[0, : len(self.boundary.centre)] = self.boundary.centre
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
        variance = self.effects.covariance(levels, levels)
        if whole:
            variance = variance + np.square(self.covariance_factor[span]).sum(axis=1)
        deviates = cornish_fisher(z[:, None], self.effects.skew[levels], self.effects.kurtosis[levels])
        return np.asarray(evaluate(self._scales[name][1], {_X: self._centre[span] + np.sqrt(variance) * deviates}))

    @cached_property
    def _scales(self) -> dict[str, list[Node]]:
        lines = self.model.effects
        return {name: [turn(_X) for turn in working_scale(line.distribution)] for line in lines for name in line.names}

    @cached_property
    def covariance_factor(self) -> Floats:
        """(unknowns, directions): how each moves with the parameters' errors."""
        extra = [self.boundary.covariance_factor] if self.boundary else []
        return self._with_effects(
            np.hstack(
                [
                    self.estimate.covariance_factor,
                    *extra,
                    _UNBOUNDED_ERROR * self._scaled_null_space[:, self._unbounded],
                ]
            )
        )

    @cached_property
    def null_space(self) -> Floats:
        """(unknowns, directions) that the data do not determine, each of about the parameters' own size."""
        return self._with_effects(self._scaled_null_space[:, ~self._unbounded])

    def df_used(self, nodes: list[Node]) -> int:
        """How many free parameters these nodes depend on."""
        unknowns = {unknown for node in nodes for unknown in node.unknowns if unknown.op in (PARAMETER, LEVEL)}
        spans = map(self.layout.span, names_in(unknowns))
        moving = np.count_nonzero(self.covariance_factor[: len(self.layout.names)], axis=1)
        return min(sum(int(np.count_nonzero(moving[span])) for span in spans), self.covariance_factor.shape[1] - 1)

    @cached_property
    def _scaled_null_space(self) -> Floats:
        theta, flat = self.estimate.theta, self.estimate.null_space
        sizes = np.abs(theta) + np.abs(self.estimate.covariance_factor).sum(axis=1)
        sizes = np.where(sizes > 1e-300, sizes, 1.0)[:, None]
        flat = flat * np.array([name in self.estimate.diagnoses for name in self.layout.names], bool)[:, None]
        return np.asarray(flat / np.maximum(np.abs(flat / sizes).max(axis=0, initial=0), 1e-300))

    @cached_property
    def _unbounded(self) -> Bools:
        """The directions that are flat only because a parameter has run off so far."""
        unbounded = np.array([self.estimate.diagnoses.get(name) == "unbounded" for name in self.layout.names], bool)
        return np.asarray(~self._scaled_null_space[~unbounded].any(axis=0))

    def _with_effects(self, moves: Floats) -> Floats:
        """Moves of the parameters, and then of the effects that follow them."""
        return moves if self.effects is None else np.vstack([moves, self.effects.jacobian @ moves])


@dataclass(frozen=True, eq=False)
class Draws:
    vectors: Floats  # (draws, unknowns), equally weighted, with group effects as they are written

    @cached_property
    def vector(self) -> Floats:
        return np.asarray(self.vectors.mean(axis=0, dtype=np.float64))


Unknowns = NormalApproximation | Draws
