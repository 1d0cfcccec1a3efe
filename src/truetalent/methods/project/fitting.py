"""Fit a projection's stages on the engine, one after another."""

from collections.abc import Collection, Mapping

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.data import Data, Labels
from truetalent.engine.fitting.solve import solve
from truetalent.engine.problem import Problem
from truetalent.engine.tracking.sheet import line_of, names_in, reached
from truetalent.language.statements import Names, parse_model
from truetalent.methods.project.copies import Copy
from truetalent.methods.project.formulas import Stage


class Fitting:
    """`params` gains each stage's parameters in turn. Those that are `held` never change."""

    def __init__(self, formulas: Mapping[str, str], scales: Mapping[str, float], held: Mapping[str, float]) -> None:
        self.formulas, self.held, self.params = formulas, held, {**scales, **held}
        self.spreads: dict[str, Floats] = {}  # each parameter's row of the square root of its stage's covariance
        self.notes: list[str] = []

    def needs(self, stage: Stage) -> bool:
        return bool(stage.priors.keys() - self.held.keys())

    def freedom(self, stage: Stage) -> float:
        """How many of a fitted stage's parameters the rows decided, and not the priors."""
        spreads = [(self.spreads[name], prior.sd) for name, prior in stage.priors.items() if name in self.spreads]
        return sum(max(1 - float(spread @ spread) / sd**2, 0) if sd else 0.5 for spread, sd in spreads)

    def fit(self, stage: Stage, copy: Copy, columns: Collection[str], weight: float = 1) -> None:
        """Formulas that involve the stage's parameters are model text; all that they rest on is copied as columns."""
        if not self.needs(stage):
            return
        free = {name: prior for name, prior in stage.priors.items() if name not in self.held}
        moving = {
            name: formula
            for name, formula in self.formulas.items()
            if free.keys() & reached(self.formulas, [formula]) or not names_in(formula)
        }
        names = [name for name in reached(moving, stage.lines) if name not in free]
        lines = [line_of(name, moving[name]) for name in names if name in moving]
        lines += [f"{name} = {self.params[name]!r}" for name in names if name in self.params]
        lines += [*stage.lines, *(line for name, prior in free.items() for line in prior.lines(name))]
        given = {name: copy(name) for name in names if name not in moving and name in (*columns, *self.formulas)}
        if "observed" in names:
            given["observed"] = copy("y") / given["n"]
        model = parse_model("\n".join(lines), Names(list(given)))
        data = Data.of(given, {name: _labels(given[name]) for name in model.labels})
        weight *= stage.weight
        problem = Problem(model, data, None if weight == 1 else np.full(data.n, weight))
        estimate = solve(problem, {name: prior.start for name, prior in free.items()}, "laplace", search=False).estimate
        if not estimate.converged:
            self.notes.append(f"The fit of {next(iter(free))} and its like did not settle, so it may not be the best.")
        self.params |= dict(zip(problem.layout.names, map(float, estimate.theta), strict=True))
        self.spreads |= dict(zip(problem.layout.names, estimate.spread, strict=True))


def _labels(column: Floats) -> Labels:
    levels, codes = np.unique(column, return_inverse=True)
    return Labels(codes, levels.tolist())
