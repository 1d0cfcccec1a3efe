"""What a fit maximises and how: the objective (marginal, if there are effects), its space, search and tolerances."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import Error, unknown
from truetalent.model.objective import Objective, ObjectiveSum, TermSum
from truetalent.model.problem import Problem
from truetalent.optimize import knots as kn
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.multistart import Multistart
from truetalent.optimize.newton import Optima, maximise
from truetalent.optimize.space import ParameterSpace, space_of

if TYPE_CHECKING:
    from truetalent.mixed.marginal import MarginalLikelihood

_LARGE = 20_000  # rows, above which no step is spent on confirming the obvious


class FitContext:
    """A problem's objective, and what is known of its shape before any maximising."""

    def __init__(self, problem: Problem, integrate: str, start: Mapping[str, float], nonsmooth: bool = False) -> None:
        if integrate not in ("auto", "laplace"):
            raise Error(unknown("way to integrate called", integrate, ["auto", "laplace"]))
        self.problem, layout = problem, problem.layout
        self.marginal: MarginalLikelihood | None = None
        self.objective: Objective
        if problem.model.effects:
            from truetalent.mixed.choice import marginal_of

            self.marginal = marginal_of(problem, integrate, nonsmooth)
            terms = self.marginal.surrogate_terms()
            self.objective = ObjectiveSum(self.marginal, TermSum(problem.priors)) if problem.priors else self.marginal
        else:
            terms = problem.terms
            self.objective = TermSum([*terms, *problem.priors])
        groups = [layout.span(name) for name in problem.model.parameters if name in layout.starts]
        self.search = Multistart(terms, problem.priors, space_of(problem), groups, _hints(problem, start))
        self.space = self.search.space
        # Below this, a gain is lost in the rounding of the sum.
        rounding = 1e-15 * sum(abs(term.constant) for term in terms)
        small, large = (self.marginal.tolerance, max(self.marginal.tolerance, 5e-4)) if self.marginal else (1e-6, 0.02)
        self.tolerance = max(large if self.objective.rows > _LARGE else small, rounding)
        self.tie = max(float(np.clip(10 * self.tolerance, 1e-6, 0.01)), rounding)

    def maximise(self, starts: Floats) -> Optima:
        if self.marginal:
            return self.marginal.maximise(self.objective, self.space, starts, self.tolerance)
        return maximise(self.objective, self.space, starts, tolerance=self.tolerance, race=len(starts) > 1)

    def finish(self, found: Optima) -> tuple[Optima, bool]:
        """Take one start past the kinks that stop Newton's method. Says also whether it ends on a corner."""
        knots, small = self.search.knots, self.objective.rows <= _LARGE and not self.marginal
        for _ in range(1 + 2 * (len(knots) > 1)):
            before = found.value[0]
            for place, values in knots.items():
                stepped = not found.converged[0] or self.search.structure.jumps
                if (small or stepped) and not (small and self.search.exhausted and found.converged[0]):
                    reach = (
                        max(1, len(values) // (12 if self.search.structure.jumps else 30))
                        if small or self.search.structure.jumps
                        else 1
                    )
                    found = kn.refine_knot(self.objective, self.space, knots, place, found, reach, self.tolerance)
            if found.value[0] < before + 1e-6:
                break
        if found.converged[0] or not isinstance(self.objective, TermSum):
            return found, False
        from truetalent.optimize.nonsmooth import maximise_nonsmooth

        found = maximise_nonsmooth(self.objective.terms, self.space, found)
        return found, bool(found.converged[0])


def _hints(problem: Problem, start: Mapping[str, float]) -> dict[int, float]:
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


@dataclass(frozen=True, eq=False)
class Optimum:
    """An estimate, with the objective that it maximises."""

    context: FitContext
    estimate: Estimate

    @property
    def problem(self) -> Problem:
        return self.context.problem

    @property
    def space(self) -> ParameterSpace:
        return self.context.space

    @property
    def objective(self) -> Objective:
        """The log-likelihood plus the log priors."""
        return self.context.objective

    @property
    def marginal(self) -> "MarginalLikelihood | None":
        return self.context.marginal
