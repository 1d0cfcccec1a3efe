"""Estimate a projection's parameters stage by stage, each by its posterior mode with the earlier ones held."""

from collections.abc import Collection, Mapping

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.solve import solve
from truetalent.language.graph import Node, Range, constant, substitute, walk
from truetalent.language.model import Model, Prior
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.problem import Problem
from truetalent.projection.formulas import Formulas, column, dependencies, parameter
from truetalent.projection.parameters import Parameter
from truetalent.projection.subsamples import Subsample
from truetalent.projection.writer import FitStage

_DF_NOT_NORMAL = 0.5  # a parameter with another prior is taken to be half decided by the rows


class StagewiseFit:
    """`params` gains each stage's parameters in turn. Those that are `held` never change."""

    def __init__(self, formulas: Formulas, settings: Mapping[str, float], held: Mapping[str, float]) -> None:
        self.formulas, self.held, self.params = formulas, held, {**settings, **held}
        self.covariance_factors: dict[str, Floats] = {}  # each one's row of F, where its stage's covariance is FF'
        self.notes: list[str] = []

    def effective_df(self, stage: FitStage) -> float:
        """How many of a stage's parameters the rows decided: the share of each prior's variance that they removed."""
        df = 0.0
        for name, fitted in stage.parameters.items():
            if (factor := self.covariance_factors.get(name)) is not None:
                df += max(1 - float(factor @ factor) / fitted.sd**2, 0) if fitted.sd else _DF_NOT_NORMAL
        return df

    def fit(self, stage: FitStage, subsample: Subsample, weight: Floats | float = 1) -> None:
        """`weight` is that of each row, for rows that vary more than the likelihood allows."""
        free = {name: fitted for name, fitted in stage.parameters.items() if name not in self.held}
        if not free:
            return
        model = self._model(stage, free)
        numbers = {node.label: _column(subsample, node.label) for node in model.numbers}
        data = Dataset.of(numbers, {name: _labels(subsample(name)) for name in model.labels})
        weights = np.full(data.n, weight * stage.weight)
        problem = Problem(model, data, None if (weights == 1).all() else weights)
        start = {name: fitted.start for name, fitted in free.items()}
        estimate = solve(problem, start, "laplace", search=False).estimate
        if not estimate.converged:
            self.notes.append(f"The fit of {next(iter(free))} and its like did not settle, so it may not be the best.")
        self.params |= dict(zip(problem.layout.names, map(float, estimate.theta), strict=True))
        self.covariance_factors |= dict(zip(problem.layout.names, estimate.covariance_factor, strict=True))

    def _model(self, stage: FitStage, free: Mapping[str, Parameter]) -> Model:
        names = dependencies(self.formulas, stage.roots)
        model = Model(
            text="",
            likelihoods=(stage.likelihood,),
            effects=stage.effects,
            priors=tuple(Prior(parameter(name), fitted.prior) for name, fitted in free.items()),
            definitions={},
            bounds={name: Range(fitted.least) for name, fitted in free.items() if fitted.least},
            parameters=tuple(name for name in names if name in free),
            columns={},
            lookalikes={},
        )
        return model.substituted(self._written_out(names, free))

    def _written_out(self, names: Collection[str], free: Collection[str]) -> dict[Node, Node]:
        """Numbers for the known parameters, and in full the formulas that vary with free ones. Others stay columns."""
        meanings = {parameter(name): constant(value) for name, value in self.params.items() if name not in free}
        varying = {parameter(name) for name in free}
        for name in names:
            formula = self.formulas.get(name)
            if formula and (varying.intersection(walk([formula])) or not formula.rowwise):
                (meanings[column(name)],) = substitute([formula], meanings)
                if meanings[column(name)].unknowns:
                    varying.add(column(name))
        return meanings


def _column(subsample: Subsample, name: str) -> Floats:
    return subsample("y") / subsample("n") if name == "observed" else subsample(name)


def _labels(column: Floats) -> Labels:
    levels, codes = np.unique(column, return_inverse=True)
    return Labels(codes, levels.tolist())
