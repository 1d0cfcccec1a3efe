"""Starting values: draw the nonlinear parameters at random, and solve for the linear ones by least squares."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language.graph import COLUMN, LEVEL, leaf, total
from truetalent.language.program import evaluate
from truetalent.model.objective import Objective, TermSum
from truetalent.model.term import Term
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize.cycles import cycles_in, likely_values
from truetalent.optimize.newton import maximise
from truetalent.optimize.scaling import log_sizes, parameter_scales
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.structure import Structure, partly_linear, vector_positions
from truetalent.optimize.trust_region import gauss_newton_step

_SCORING_STEPS = 2  # to rank the draws; the first may overshoot just where a draw is good
_LEVELLING_STEPS = 20
_TUNED = 0.5  # the share of drawn periods that go to a peak of the periodogram, which can mislead


class StartGenerator:
    """Proposes legal starts for some terms, which should have few rows. `space` gains its scales and roles here."""

    def __init__(
        self, terms: Sequence[Term], priors: Sequence[Term], space: ParameterSpace, structure: Structure
    ) -> None:
        self.terms, self.structure = terms, structure
        self.objective = TermSum([*terms, *priors])
        self.targets = [term.targets() for term in terms]
        self.sizes = parameter_scales(terms, self.targets, len(space.low))
        signed = np.zeros(len(space.low), bool)
        signed[[multiplier.place for multiplier in structure.multipliers]] = True
        signed &= ((space.low == 0) | (space.low == -np.inf)) & (space.high == np.inf)
        self.space = replace(space, scale=np.sqrt(self.sizes.prod(axis=0)), fixed_sign=signed, linear=structure.linear)
        self.least_squares = TermSum(list(map(_least_squares_term, terms, self.targets)))
        self.families = np.arange(len(signed))  # the levels of an effect are drawn as one
        for term in terms:
            for level in (node for node in term.values if node.op is LEVEL):
                places = vector_positions(term, level)
                self.families[places[0] : places[-1] + 1] = self.families[places[0]]
        # Single rows give no guess at an sd or a shape, so least squares makes it flat whatever was drawn. Where it has
        # a nonlinear form, only the likelihood can tell good draws from bad.
        self._unguided = [
            (i, k)
            for i, term in enumerate(terms)
            for k, (argument, target) in enumerate(zip(term.decomposition.arguments, self.targets[i], strict=True))
            if partly_linear(term, argument.inner) and (target is None or np.ptp(target) == 0)
        ]
        if self._unguided:
            with np.errstate(all="ignore"):
                self._level_targets()

    def default(self) -> Floats:
        """The least surprising value of each parameter."""
        low, high, scale = self.space.low, self.space.high, self.space.scale
        with np.errstate(invalid="ignore"):
            unbounded = np.where(self.structure.linear, 0, scale)
            theta = _first_finite((low + high) / 2, low + scale, high - scale, unbounded)
        return self._inside(np.where(self.space.fixed_sign, scale, theta)[None], np.full((1, len(low)), 0.5))

    def draw(self, count: int, rng: np.random.Generator, around: Floats | None = None) -> Floats:
        """Random values of the nonlinear parameters; `around` keeps most of them as they are in that vector."""
        space, shape = self.space, (count, len(self.families))
        uniform, blend, coin = rng.random((3, *shape))[..., self.families]
        ratio = rng.normal(0, 1.8, shape)[:, self.families]
        blend = np.clip(3 * blend - 1.4, 0, 1)
        size = self.sizes[0] ** blend * self.sizes[1] ** (1 - blend) * np.exp(ratio)
        with np.errstate(invalid="ignore"):
            between = space.low + (space.high - space.low) * (0.02 + 0.96 * uniform)
            theta = _first_finite(between, space.low + size, space.high - size, np.where(coin < 0.65, size, -size))
        fresh = np.broadcast_to(~self.structure.linear, shape)
        if around is not None:
            nonlinear = np.unique(self.families[~self.structure.linear])
            chosen = rng.choice(nonlinear, (count, 2))
            chosen[::2, 1] = chosen[::2, 0]
            fresh = (self.families == chosen[:, :1]) | (self.families == chosen[:, 1:])
        theta = np.where(fresh, theta, self.default() if around is None else around)
        if self.structure.periodic:
            self._tune_cycles(theta, fresh, rng, around)
        for crossing in self.structure.crossings:
            term = self.terms[crossing.term]
            slid = self.families == self.families[vector_positions(term, crossing.unknown)[0]]
            with np.errstate(all="ignore"):
                few = term if term.timelines else term.take(rng.integers(term.n, size=32))
                gaps = np.sort(np.broadcast_to(evaluate(crossing.node, few.at(theta)), (count, few.n)), axis=1)
            # Between two neighbouring rows, so that it sits on neither.
            below, share = rng.integers(max(1, few.n - 1), size=count), rng.random(count)
            lower, upper = (gaps[np.arange(count), np.minimum(below + i, few.n - 1)] for i in (0, 1))
            gap = share * lower + (1 - share) * upper
            moving = (rng.random(count) < (1 if crossing.kink else 0.6)) & np.isfinite(gap)
            theta = np.where(moving[:, None] & slid & fresh, theta - gap[:, None] / crossing.slope, theta)
        return self._inside(theta, uniform)

    @np.errstate(all="ignore")
    def _tune_cycles(self, theta: Floats, fresh: Bools, rng: np.random.Generator, around: Floats | None) -> None:
        """Move some of the freshly drawn periods, in place, to those that the data show."""
        fitted = self.solve_linear(self.default())[0][0] if around is None else around
        for cycle in cycles_in(self.terms, self.default()[0]):
            if len(likely := likely_values(cycle, fitted, *(bound[cycle.place] for bound in self.space.box))):
                tuned = fresh[:, cycle.place] & (rng.random(len(theta)) < _TUNED)
                theta[tuned, cycle.place] = rng.choice(likely, tuned.sum())

    def _inside(self, theta: Floats, share: Floats) -> Floats:
        """Values that are out of bounds are put somewhere inside."""
        floor, ceiling = np.maximum(self.space.low, self.space.floor), np.minimum(self.space.high, self.space.ceiling)
        if (within := (theta > floor) & (theta < ceiling)).all():
            return theta
        with np.errstate(invalid="ignore"):
            step = self.space.scale * share
            inside = _first_finite(floor + (ceiling - floor) * share, floor + step, ceiling - step, theta)
        return np.where(within, theta, inside)

    def solve_linear(self, theta: Floats, kept: Bools | None = None) -> tuple[Floats, Floats]:
        """With the linear parameters, except those kept, fitted to the distributions' guesses; and each one's value."""
        space, theta = self.space, theta.copy()
        solved = space.linear & (space.floor < space.ceiling) & (True if kept is None else ~kept)
        theta[:, solved] = self.default()[0, solved]
        with np.errstate(all="ignore"):
            for term, argument, place, factor in self.structure.multipliers:
                target = self.targets[term][argument]
                if solved[place] and space.fixed_sign[place]:
                    largest = np.abs(np.atleast_2d(evaluate(factor, self.terms[term].at(theta)))).max(axis=1)
                    theta[:, place] = (1 if target is None else np.exp(log_sizes(target)[0])) / largest
        best = self._fit_targets(self.least_squares, theta, solved)
        value = self.objective.value(best)
        best = self.made_legal(self.objective, best, value, (0.6, 0.2, 0.0), solved, theta)
        return self._scored(best, value, solved, _SCORING_STEPS) if self._unguided else (best, value)

    def _scored(self, theta: Floats, value: Floats, solved: Bools, steps: int) -> tuple[Floats, Floats]:
        """After Newton steps on the likelihood itself, in the solved parameters alone."""
        floor, ceiling = (np.where(solved, bound, theta) for bound in self.space.box)
        scored = maximise(self.objective, self.space, theta, (floor, ceiling), tolerance=0.1, max_steps=steps)
        better = scored.value > value
        return np.where(better[:, None], scored.theta, theta), np.where(better, scored.value, value)

    def _level_targets(self) -> None:
        """Aim each unguided argument at its fitted level. The first guess at an sd includes what the mean explains."""
        theta, value = self._scored(*self.solve_linear(self.default()), self.space.linear, _LEVELLING_STEPS)
        for i, k in self._unguided if value[0] > -np.inf else ():
            term = self.terms[i]
            level = np.median(evaluate(term.decomposition.arguments[k].inner, term.at(theta)))
            self.targets[i][k] = np.full(term.n, level)
        self.least_squares = TermSum(list(map(_least_squares_term, self.terms, self.targets)))

    def made_legal(
        self, objective: Objective, steep: Floats, value: Floats, shares: Sequence[float], solved: Bools, base: Floats
    ) -> Floats:
        """A fitted line may stray out of the legal range, so draw it towards a flat one, fitted from `base`.

        Each illegal start keeps the first of these `shares` of its line that is legal. `value` is updated in place.
        """
        theta, illegal = steep.copy(), np.flatnonzero(value == -np.inf)
        flat = self._fit_targets(self._constant_least_squares, base[illegal], solved) if len(illegal) else base[:0]
        for share in shares:
            if len(illegal):
                theta[illegal] = flat + share * (steep[illegal] - flat)
                value[illegal] = objective.value(theta[illegal])
                illegal, flat = illegal[value[illegal] == -np.inf], flat[value[illegal] == -np.inf]
        return theta

    @cached_property
    def _constant_least_squares(self) -> TermSum:
        means = [[t if t is None else _levelled(t) for t in targets] for targets in self.targets]
        return TermSum(list(map(_least_squares_term, self.terms, means)))

    def _fit_targets(self, aims: TermSum, theta: Floats, solved: Bools) -> Floats:
        if not solved.any():
            return self._inside(theta, np.full(theta.shape, 0.3))
        signed = self.space.fixed_sign
        units = np.where(signed, theta, 1)
        with np.errstate(all="ignore"):
            basis = units[:, None] * np.eye(len(signed)) if signed.any() else None
            _, gradient, _, gauss_newton = aims.derivatives(theta, basis)
            held = ~(solved & np.isfinite(gradient + diagonal(gauss_newton)))
            gauss_newton = np.where(held[:, None] | held[..., None], 0, gauss_newton)
            step = gauss_newton_step(np.where(held, 0, gradient), gauss_newton, held)
            return self._inside(theta + step * units, np.full(theta.shape, 0.3))

    def perturbed(self, theta: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Every parameter shaken, for mixtures and for models where nothing solved for is legal."""
        space = self.space
        noise = rng.normal(size=theta.shape) * rng.choice([0.3, 1.0, 2.0], (len(theta), 1))
        with np.errstate(all="ignore"):
            # An outcome of 1000 +- 5 calls for far smaller shakes than its size suggests.
            outcomes = [evaluate(y, term.source) for term in self.terms for y in term.outcomes if not y.unknowns]
            spreads = [np.exp(np.diff(log_sizes(y))[0]) for y in outcomes]
            theta = space.move(theta, noise * np.where(space.transformed, 1, min(spreads, default=1.0) / 2))
            theta = self._inside(theta, rng.random(theta.shape))
        return theta, self.objective.value(theta)


def _first_finite(*choices: Floats) -> Floats:
    return reduce(lambda later, choice: np.where(np.isfinite(choice), choice, later), choices[::-1])


def _levelled(target: Floats) -> Floats:
    known = np.isfinite(target)
    return np.where(known, target[known].sum() / max(1, known.sum()), np.nan)


def _least_squares_term(term: Term, targets: list[Floats | None]) -> Term:
    """The term that is greatest where each argument meets its target, by least squares."""
    values, squares = dict(term.values), []
    for k, (argument, target) in enumerate(zip(term.decomposition.arguments, targets, strict=True)):
        if target is not None:
            aim, weight = leaf(COLUMN, ("target", k)), leaf(COLUMN, ("weight", k))
            known = np.isfinite(target)
            values[aim] = np.where(known, target, 0)
            values[weight] = known * (-1.0 if argument.link else -np.exp(-2 * log_sizes(target)[0]))
            squares.append(weight * ((argument.slot - aim) * (argument.slot - aim)))
    arguments = term.decomposition.arguments if squares else ()
    decomposition = term.decomposition._replace(density=total(squares), arguments=arguments)
    return replace(term, decomposition=decomposition, values=values, constant=0.0)
