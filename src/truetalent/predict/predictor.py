"""Put questions to a fitted model about some rows, or simulate them, with the unknowns integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.solve import Solution
from truetalent.fitting.spreads import distributions_of
from truetalent.language.distributions.base import evaluator_for
from truetalent.language.functions import exp
from truetalent.language.graph import CONSTANT, LEVEL, PARAMETER, POSITIVE, REAL, Node, Range, divide, multiply, name_of
from truetalent.language.model import Likelihood, Model
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset
from truetalent.model.layout import Layout
from truetalent.predict.blocks import PredictionPass, Predictions
from truetalent.predict.ceilings import with_ceilings
from truetalent.predict.history import History
from truetalent.predict.model_predictive import ModelPredictive
from truetalent.predict.outcomes import MixtureOutcome
from truetalent.predict.predictive import LOG_SCORE, Question, mean_question
from truetalent.predict.queries import OutcomeLine, Query, query_for
from truetalent.predict.unknowns import NormalApproximation, Unknowns


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that a fit or a posterior needs to predict."""

    model: Model  # as bound by the layout
    layout: Layout
    unknowns: Unknowns
    history: History | None = None
    expected: bool | None = False  # whether new rows' trials are only expected; None if a fraction is to show that

    @classmethod
    def of(cls, solution: Solution) -> "Predictor":
        problem = solution.problem
        unknowns = replace(NormalApproximation.of(solution), uncertainty=with_ceilings(solution))
        return cls(problem.model, problem.layout, unknowns, History.of(problem.model, problem.data))

    def answer(self, data: Dataset, questions: Sequence[Question], target: Node, *line: Node) -> Predictions:
        """The questions' columns, about an outcome, an expression of outcomes, or a definition."""
        query = query_for(self.model, target)
        legal = REAL if any(question.of_outcome for question in questions) else self.range_of(target)
        query = query._replace(targets=(*query.targets, *line))
        return self._pass(data, observed=False).run(query, legal, _width(questions), lambda p: p.answer(questions))

    def range_of(self, node: Node) -> Range:
        """A quantity's range: that of the argument that it is, or else what a fit's parameters allow a product."""
        for distribution in distributions_of(self.model):
            for argument in distribution.arguments():
                if argument.node is node:
                    return argument.range
        if node.op in (multiply, divide):
            return POSITIVE if all(self.range_of(arg).within(POSITIVE) for arg in node.args) else REAL
        if node.op is CONSTANT:
            return POSITIVE if node.label > 0 else REAL
        if node.op in (PARAMETER, LEVEL) and isinstance(self.unknowns, NormalApproximation):
            lows = self.unknowns.uncertainty.low[self.layout.span(name_of(node))]
            return POSITIVE if len(lows) and lows.min() >= 0 else REAL
        return node.op.range if node.op is exp else REAL

    def mean(self, data: Dataset, target: Node, level: float = 0.95) -> Predictions:
        """The expected value of an outcome or a definition, and its interval: mean, low, high."""
        return self.answer(data, [mean_question(level)], target)

    def scores(self, data: Dataset, questions: Sequence[Question] = (LOG_SCORE,)) -> Predictions:
        """The columns of questions about all that was observed in each row: by default, its log density."""
        lines = tuple(OutcomeLine(line.outcomes, line.distribution.proper()) for line in self.model.likelihoods)
        work = self._pass(data, observed=True)
        return work.run(Query(lines, ()), REAL, _width(questions), lambda p: p.answer(questions))

    def percentiles(self, data: Dataset, line: Likelihood, place: int, fitted: bool = False) -> Predictions:
        """An outcome, its mean and variance, the log chances of less and of no more than it, and that of more.

        Rows that were `fitted` are judged at the estimates; others, allowing for the estimates' errors.
        """

        def work(predictive: ModelPredictive) -> Floats:
            (((y,), distribution),) = predictive.lines
            moments = [y, *distribution.mean(), *distribution.variance()]
            program = Program([*moments, *distribution.log_cdf_bounds(y), distribution.logsf(y)])
            columns = np.empty((6, predictive.size))
            for rows, values, weights in predictive.points(exact=True, certain=fitted):
                outputs, mixture = program(values), MixtureOutcome(distribution, values, weights, len(rows))
                columns[:3, rows] = [mixture.average(x) for x in outputs[:3]]
                logs = [np.broadcast_to(x, (len(weights), len(rows))) + np.log(weights) for x in outputs[3:]]
                columns[3:, rows] = np.logaddexp.reduce(logs, axis=1)
            return columns

        marginal = OutcomeLine((line.outcomes[place],), line.distribution.marginals()[place])
        return self._pass(data, observed=True).run(Query((marginal,), ()), REAL, 6, work)

    def simulate(
        self, data: Dataset, targets: Sequence[Node], draws: int, seed: int, means: bool = False
    ) -> Predictions:
        """(targets, draws, rows) of joint draws. With `means`, each target's mean and then its variance instead."""
        rng, query = np.random.default_rng(seed), query_for(self.model, *targets)
        drawn = np.full((len(targets) * (2 if means else 1), draws, data.n), np.nan)
        undetermined, unbounded = np.zeros((2, data.n), bool)
        with np.errstate(all="ignore"):
            for part, predictive, values in self._pass(data, observed=False).drawn(query, draws, rng):
                shape, rows = (part.stop - part.start, predictive.size), predictive.rows
                moments: dict[Node, list[Node]] = {}
                for slots, distribution in predictive.lines:
                    values = values | dict(
                        zip(slots, distribution.draw(evaluator_for(values, shape), rng), strict=True)
                    )
                    for i, slot in enumerate(slots if means else ()):
                        moments[slot] = [distribution.mean()[i], distribution.variance()[i]]
                nodes = [node for target in predictive.targets for node in moments.get(target, [target])]
                for column, x in zip(drawn, Program(nodes)(values), strict=True):
                    column[part, rows] = predictive.withheld(x, of_outcome=True)
                undetermined[rows], unbounded[rows] = predictive.undetermined[1], predictive.unbounded
        return Predictions(drawn, undetermined, unbounded)

    def _pass(self, data: Dataset, observed: bool) -> PredictionPass:
        return PredictionPass(self.model, self.layout, self.unknowns, self.history, data, observed, self.expected)


def _width(questions: Sequence[Question]) -> int:
    return sum(len(question.columns) for question in questions)
