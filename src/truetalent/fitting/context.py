"""What a fit maximises and how: the objective (marginal, if there are effects), its space, search and tolerances."""

from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Self

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import Error, unknown
from truetalent.model.objective import Objective, ObjectiveSum, TermSum
from truetalent.model.problem import Problem
from truetalent.optimize import knots as kn
from truetalent.optimize.multistart import Multistart
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.references import free_effects
from truetalent.optimize.space import space_of
from truetalent.optimize.structure import Slide

if TYPE_CHECKING:
    from truetalent.mixed.cross_products import CrossProducts
    from truetalent.mixed.linear_likelihood import LinearLikelihood
    from truetalent.mixed.marginal import MarginalLikelihood
    from truetalent.mixed.search import MarginalSearch

LARGE = 20_000  # rows, above which no step is spent on confirming the obvious
TOLERANCE = 1e-6  # the gain in log density at which a maximisation stops
# The same for a large problem, without and with effects. The assessment's exact Newton step then takes what is left.
_LARGE_TOLERANCE, _LARGE_MARGINAL_TOLERANCE = 0.02, 5e-4
_BATCHED = 5_000  # rows, up to which the fixed cost of an evaluation is worth sharing among starts
_LEAST_JUMP = 1e-3  # in log density
_MAX_TIE = 0.01  # optima further apart than this in log density are never taken for relabellings


class FitContext:
    """A problem's objective, and what is known of its shape before any maximising. See `marginal_of` for the rest."""

    def __init__(
        self,
        problem: Problem,
        start: Mapping[str, float],
        integrate: str,
        smooth: bool = False,
        saved: str = "",
        products: "CrossProducts | None" = None,
    ) -> None:
        """With the `products` of a linear mixed model, the objective is worked out from them."""
        self.linear: LinearLikelihood | None = None
        self.problem = problem
        self.marginal: MarginalLikelihood | None = None
        self.marginal_search: MarginalSearch | None = None
        self.objective: Objective
        if problem.model.effects:
            from truetalent.mixed import choice, search, starts

            self.marginal = choice.marginal_of(problem, integrate, smooth, saved)
            terms = starts.surrogate_terms(self.marginal.exact.latents)
            self.objective = ObjectiveSum(self.marginal, TermSum(problem.priors)) if problem.priors else self.marginal
            small = self.marginal.integrator.tolerance
            large = max(small, _LARGE_MARGINAL_TOLERANCE)
        else:
            terms, small, large = problem.terms, TOLERANCE, _LARGE_TOLERANCE
            self.objective = TermSum([*terms, *problem.priors])
        self.search = Multistart(terms, problem.priors, space_of(problem), free_effects(problem), hints(problem, start))
        self.space = self.search.space
        if products:
            from truetalent.mixed import linear_likelihood

            self.objective = self.linear = linear_likelihood.LinearLikelihood(products, self.space, self.objective.rows)
        rounding = 1e-15 * sum(abs(term.constant) for term in terms)  # below this, a gain is lost in the sum
        self.tolerance = max(large if self.objective.rows > LARGE else small, rounding)
        self.tie = max(min(10 * self.tolerance, _MAX_TIE), rounding)
        if self.marginal:
            self.marginal_search = search.MarginalSearch(self.marginal, self.objective, self.search, self.tolerance)

    @property
    def is_dear(self) -> bool:
        """Whether a batch of starts costs as much as they would one by one."""
        return self.objective.rows > _BATCHED or bool(self.marginal and self.marginal.integrator.max_starts == 1)

    def maximising(self, objective: Objective) -> Self:
        """The same, with another objective of the same parameters."""
        other = copy(self)
        other.objective, other.marginal_search = objective, copy(self.marginal_search)
        if other.marginal_search:
            other.marginal_search.objective = objective
        return other

    def first_optima(self, everywhere: bool) -> Optima:
        """The search's candidates, maximised on all the rows."""
        if self.marginal_search:
            return self.marginal_search.first_optima(everywhere)
        optima = self.search.run(everywhere)
        return optima if self.search.exhausted else self.maximise(self.search.feasible_on(self.objective, optima))

    def maximise(self, starts: Floats) -> Optima:
        if self.marginal_search:
            return self.marginal_search.maximise(starts)
        return maximise(self.objective, self.space, starts, tolerance=self.tolerance, race=len(starts) > 1)

    def jumps_at(self, slide: Slide, theta: Floats) -> bool:
        """Whether the likelihood jumps as it passes the nearest rows. A condition may only join two lines."""
        if not slide.step:
            return False
        here = float(slide.weights @ theta)
        gap = kn.segment_of(slide.values, here)
        ends = slide.values[gap : gap + 2]
        moves = ends[:, None] - here + np.array([-1e-7, 1e-7]) * (ends[1] - ends[0])
        heights = self.objective.value(theta + moves.reshape(-1, 1) * slide.direction)
        return bool((np.abs(heights[::2] - heights[1::2]) > _LEAST_JUMP).any())

    def finish(self, optimum: Optima) -> tuple[Optima, bool]:
        """Take one start past the kinks that stop Newton's method. Says also whether it ends on a corner."""
        knots, jumps = self.search.knots, self.search.structure.jumps
        cheap = self.objective.rows <= LARGE and not self.marginal
        steps = [slide for slide in self.search.structure.slides if slide.step]
        if any(slide.place is None for slide in steps):
            optimum = kn.refine_steps(self.objective, self.space, steps, optimum, 120 if cheap else 2, self.tolerance)
        for _ in range(3 if len(knots) > 1 else 1):
            before = optimum.value[0]
            for place, values in knots.items():
                stalled = not optimum.converged[0]
                if stalled or (not self.search.exhausted if cheap else jumps):
                    reach = max(1, len(values) // (12 if jumps else 30)) if cheap or jumps else 1  # gaps, each way
                    optimum = kn.refine_knot(self.objective, self.space, knots, place, optimum, reach, self.tolerance)
            if optimum.value[0] < before + TOLERANCE:
                break
        if optimum.converged[0] or not isinstance(self.objective, TermSum):
            return optimum, False
        from truetalent.optimize.nonsmooth import maximise_nonsmooth

        optimum = maximise_nonsmooth(self.objective.terms, self.space, optimum)
        return optimum, bool(optimum.converged[0])


def hints(problem: Problem, start: Mapping[str, float]) -> dict[int, float]:
    """The user's starting values, by place in the vector."""
    layout = problem.layout
    hints: dict[int, float] = {}
    for name, value in start.items():
        if name not in layout.places and name not in problem.model.parameters:
            if name in problem.model.definitions:
                continue
            raise Error(f"In `start`: {unknown('parameter', name, layout.names)}")
        if not isinstance(value, int | float | np.number) or value != value:
            raise Error(f"In `start`: {name} is {value!r}. Give a number, or leave it out.")
        span = layout.span(name)
        hints |= dict.fromkeys(range(span.start, span.stop), float(np.clip(value, -1e308, 1e308)))
    return hints
