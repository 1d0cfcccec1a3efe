"""Estimate a projection's parameters stage by stage, each by its posterior mode with the earlier ones held."""

from collections.abc import Collection, Mapping

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.solve import solve
from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.problem import Problem
from truetalent.projection.evaluator import dependencies, line_of, names_in
from truetalent.projection.specification import FitStage
from truetalent.projection.subsamples import Subsample


class StagewiseFit:
    """`params` gains each stage's parameters in turn. Those that are `held` never change."""

    def __init__(self, formulas: Mapping[str, str], scales: Mapping[str, float], held: Mapping[str, float]) -> None:
        self.formulas, self.held, self.params = formulas, held, {**scales, **held}
        self.covariance_factors: dict[
            str, Floats
        ] = {}  # each parameter's row of the square root of its stage's covariance
        self.notes: list[str] = []

    def needs(self, stage: FitStage) -> bool:
        return bool(stage.priors.keys() - self.held.keys())

    def effective_df(self, stage: FitStage) -> float:
        """How many of a fitted stage's parameters the rows decided, and not the priors."""
        covariance_factors = [
            (self.covariance_factors[name], prior.sd)
            for name, prior in stage.priors.items()
            if name in self.covariance_factors
        ]
        return sum(max(1 - float(spread @ spread) / sd**2, 0) if sd else 0.5 for spread, sd in covariance_factors)

    def fit(self, stage: FitStage, subsample: Subsample, columns: Collection[str], weight: float = 1) -> None:
        """Formulas that involve the stage's parameters are model text; all that they rest on is copied as columns."""
        if not self.needs(stage):
            return
        free = {name: prior for name, prior in stage.priors.items() if name not in self.held}
        moving = {
            name: formula
            for name, formula in self.formulas.items()
            if free.keys() & dependencies(self.formulas, [formula]) or not names_in(formula)
        }
        names = [name for name in dependencies(moving, stage.lines) if name not in free]
        lines = [line_of(name, moving[name]) for name in names if name in moving]
        lines += [f"{name} = {self.params[name]!r}" for name in names if name in self.params]
        lines += [*stage.lines, *(line for name, prior in free.items() for line in prior.lines(name))]
        given = {name: subsample(name) for name in names if name not in moving and name in (*columns, *self.formulas)}
        if "observed" in names:
            given["observed"] = subsample("y") / given["n"]
        model = parse_model("\n".join(lines), NamedColumns(list(given)))
        data = Dataset.of(given, {name: _labels(given[name]) for name in model.labels})
        weight *= stage.weight
        problem = Problem(model, data, None if weight == 1 else np.full(data.n, weight))
        estimate = solve(problem, {name: prior.start for name, prior in free.items()}, "laplace", search=False).estimate
        if not estimate.converged:
            self.notes.append(f"The fit of {next(iter(free))} and its like did not settle, so it may not be the best.")
        self.params |= dict(zip(problem.layout.names, map(float, estimate.theta), strict=True))
        self.covariance_factors |= dict(zip(problem.layout.names, estimate.covariance_factor, strict=True))


def _labels(column: Floats) -> Labels:
    levels, codes = np.unique(column, return_inverse=True)
    return Labels(codes, levels.tolist())
