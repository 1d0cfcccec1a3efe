"""What is known of a model's unknowns once it is fitted: a normal approximation, or draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.solve import Solution
from truetalent.fitting.uncertainty import SpreadNode, Uncertainty
from truetalent.language.graph import SLOT, Node, leaf
from truetalent.language.model import Model
from truetalent.language.processes import working_scale
from truetalent.language.program import evaluate
from truetalent.mixed.conditional_effects import ConditionalEffects, cornish_fisher
from truetalent.model.layout import Layout
from truetalent.numerics.quadrature import product_rule
from truetalent.optimize.estimate import Estimate
from truetalent.predict.boundary import BoundaryAdjustment, boundary_adjustment
from truetalent.predict.outcomes import student_quantile

CANCELLED = 1e-4  # a move along an undetermined direction this small beside its terms is no move
_UNMOVED = 0.01  # of an effect's sd: a move along such a direction that leaves it determined
EFFECT_POINTS = 9  # of the Gauss-Hermite rule for the mean and sd of an effect with limits
_UNBOUNDED_ERROR = 1e4  # times its own size: the error given to a parameter that has run off

_X = leaf(SLOT, ("effect", 0))


@dataclass(frozen=True, eq=False)
class NormalApproximation:
    """Normal given the spreads. Group effects are on a working scale: their log or logit, where they have limits."""

    model: Model
    layout: Layout
    estimate: Estimate
    estimated_effects: ConditionalEffects | None  # at the estimates
    uncertainty: Uncertainty
    boundary: BoundaryAdjustment | None = None
    averaged: bool = True  # whether a predicted mean is averaged over fitted levels, as it was not in format 1

    @classmethod
    def of(cls, solution: Solution) -> "NormalApproximation":
        problem, estimate, effects = solution.problem, solution.estimate, solution.effects
        uncertainty = solution.uncertainty
        return cls(problem.model, problem.layout, estimate, effects, uncertainty, boundary_adjustment(solution))

    @property
    def effects(self) -> ConditionalEffects | None:
        """At the centre of the errors."""
        return self.uncertainty.effects or self.estimated_effects

    @property
    def each_effects(self) -> list[ConditionalEffects]:
        """The effects at the centre, at each node, and last at the estimates."""
        each = [
            self.effects,
            *(node.effects for node in self.nodes),
            self.uncertainty.effects and self.estimated_effects,
        ]
        return [effects for effects in each if effects]

    def is_averaged(self, name: str) -> bool:
        """Whether a mean is averaged over this effect's fitted levels. One with limits stands at its own mean, and
        so does a smooth, whose coefficients are no population."""
        return self.averaged and name not in self.model.basis_effects and self._scales[name][1] is _X

    @cached_property
    def vector(self) -> Floats:
        """The estimates of the parameters, and each group effect's mean there, on the scale on which it is written."""
        effects, (points, weights) = self.estimated_effects, product_rule([EFFECT_POINTS])
        vector = _stacked(self.estimate.theta, effects)
        for name, (_, written) in self._scales.items():
            if effects and written is not _X:
                levels = self._levels(name)
                deviates = cornish_fisher(points[0, :, None], effects.skew[levels], effects.kurtosis[levels])
                values = effects.mean[levels] + np.sqrt(effects.covariance(levels, levels)) * deviates
                vector[self.layout.span(name)] = weights @ evaluate(written, {_X: values})
        return vector

    @cached_property
    def vectors(self) -> Floats:
        """The centre of the errors, any rivals, and last `vector` on the working scale, unless all are the same."""
        centre, theta = self.uncertainty.centre, self.estimate.theta
        if self.boundary:
            centre = np.where(self.boundary.centre == theta, centre, self.boundary.centre)
        vectors = np.array([_stacked(centre, self.effects), _stacked(theta, self.estimated_effects)])
        for name, (inward, _) in self._scales.items():
            span = self.layout.span(name)
            means = evaluate(inward, {_X: self.vector[span]})
            vectors[1, span] = np.where(np.isfinite(means), means, vectors[1, span])
        if len(self.uncertainty.rivals):
            return np.vstack([vectors[0], self.uncertainty.rivals, vectors[1]])
        return vectors[:1] if np.array_equal(*vectors) else vectors

    def _levels(self, name: str) -> Ints:
        span = self.layout.span(name)
        return np.arange(span.start, span.stop) - len(self.layout.names)

    def effect_errors(self, name: str, level: float) -> list[Floats]:
        """The sd, low and high of a group effect as written, with all that is uncertain included; NaN if unknown."""
        effects, span, levels = self.effects, self.layout.span(name), self._levels(name)
        assert effects
        own, squares = effects.covariance(levels, levels), np.square(self.covariance_factor[span])
        variance, given = own + squares.sum(axis=1), own + squares[:, : self.uncertainty.locations].sum(axis=1)
        changes = np.empty((len(self.nodes), len(levels)))
        for change, node in zip(changes, self.nodes, strict=True):
            assert node.effects
            change[:] = node.effects.covariance(levels, levels) + np.square(node.covariance_factor[span]).sum(axis=1)
        df = self.uncertainty.df(variance, changes - given)
        z, (points, weights) = ndtri((1 + level) / 2), product_rule([EFFECT_POINTS])
        deviates = cornish_fisher(np.append([-z, z], points)[:, None], effects.skew[levels], effects.kurtosis[levels])
        deviates[:2] *= student_quantile(df, (1 + level) / 2) / z
        low, high, *values = evaluate(self._scales[name][1], {_X: effects.mean[levels] + np.sqrt(variance) * deviates})
        errors = [np.sqrt(weights @ np.square(values - weights @ values)), low, high]
        moved = np.abs(self.null_space[span]) > _UNMOVED * np.sqrt(variance)[:, None]
        # Spreads that trade off leave every level's width open, even that of one whose mean hardly moves.
        of_spreads = ~self.null_space[np.flatnonzero(~self.uncertainty.spreads)].any(axis=0)
        undetermined = moved.any(axis=1) | moved[:, of_spreads].any()
        return [np.where(undetermined, np.nan, error) for error in errors]

    def draw_effect(self, name: str, rng: np.random.Generator, count: int) -> Floats:
        """(count, levels) joint draws of an effect as written, with the parameters' errors included."""
        span = self.layout.span(name)
        factor = self.covariance_factor[span]
        drawn = self.vectors[0, span] + rng.standard_normal((count, factor.shape[1])) @ factor.T
        if name not in self._scales:  # its levels are parameters
            return np.asarray(drawn)
        effects, levels = self.effects, self._levels(name)
        assert effects
        sd = np.sqrt(np.maximum(effects.covariance(levels, levels), 1e-300))
        drawn += sd * cornish_fisher(
            effects.draw(rng, count)[:, levels] / sd, effects.skew[levels], effects.kurtosis[levels]
        )
        return np.asarray(evaluate(self._scales[name][1], {_X: drawn}))

    @cached_property
    def _scales(self) -> dict[str, list[Node]]:
        lines = self.model.effects
        return {name: [turn(_X) for turn in working_scale(line.distribution)] for line in lines for name in line.names}

    @cached_property
    def covariance_factor(self) -> Floats:
        """(unknowns, directions): how each moves with the parameters' errors."""
        extra = [self.boundary.covariance_factor] if self.boundary else []
        flat = self._scaled_null_space[:, self._unbounded]
        unmended = ~flat[self.uncertainty.centre != self.estimate.theta].any(axis=0)  # separation moves the centre
        unbounded = _UNBOUNDED_ERROR * flat[:, unmended]
        return _with_effects(np.hstack([self.uncertainty.covariance_factor, *extra, unbounded]), self.effects)

    @property
    def has_run_off(self) -> bool:
        """Whether some parameter is unbounded and has no errors from separation, which moves its centre."""
        held = self.uncertainty.centre == self.estimate.theta
        return any(held[self.layout.places[n]] for n, why in self.estimate.diagnoses.items() if why == "unbounded")

    @property
    def directions(self) -> int:
        """How many independent errors there are: the parameters', and where there are rivals, one for each optimum."""
        rivals = len(self.uncertainty.rivals)
        return int(self.covariance_factor.shape[1]) + (rivals + 1 if rivals else 0)

    @cached_property
    def nodes(self) -> list[SpreadNode]:
        """The spreads' nodes, each with a factor that moves the effects too."""
        pairs = ((node, node.effects or self.estimated_effects) for node in self.uncertainty.nodes)
        return [SpreadNode(node.theta, _with_effects(node.covariance_factor, own), own) for node, own in pairs]

    @cached_property
    def null_space(self) -> Floats:
        """(unknowns, directions) that the data do not determine, each of about the parameters' own size."""
        moves, spreads = self._scaled_null_space[:, ~self._unbounded], self.uncertainty.spreads
        # An effect's half-life or correlation is idle at an sd of 0, but is integrated out with that sd.
        at_limit = np.array([self.estimate.diagnoses.get(name) == "limit" for name in self.layout.names], bool)
        if self.uncertainty.nodes and (at_limit & spreads).any():
            moves = moves[:, moves[~spreads].any(axis=0) | (np.count_nonzero(moves, axis=0) > 1)]
        return _with_effects(moves, self.estimated_effects)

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


def _stacked(theta: Floats, effects: ConditionalEffects | None) -> Floats:
    return np.append(theta, effects.mean if effects else [])


def _with_effects(moves: Floats, effects: ConditionalEffects | None) -> Floats:
    """Moves of the parameters, and then of the effects that follow them."""
    return moves if effects is None else np.vstack([moves, effects.jacobian @ moves])


@dataclass(frozen=True, eq=False)
class Draws:
    vectors: Floats  # (draws, unknowns), equally weighted, with group effects as they are written

    @cached_property
    def vector(self) -> Floats:
        return np.asarray(self.vectors.mean(axis=0, dtype=np.float64))


Unknowns = NormalApproximation | Draws
