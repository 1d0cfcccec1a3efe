"""Predictions, odds, log scores, residual percentiles and simulations, integrated over the uncertainty of the
unknowns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import REAL, Node, constant, substitute, total
from truetalent.language.model import Likelihood, Model
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset
from truetalent.model.layout import Layout
from truetalent.predict import joint_outcomes
from truetalent.predict.blocks import PredictionBlock, PredictionPass, Predictions
from truetalent.predict.history import History
from truetalent.predict.linear_predictors import LocationsAndScales, NormalPredictors
from truetalent.predict.linearisation import input_slot
from truetalent.predict.outcomes import MixtureOutcome, OutcomeDistribution, StudentOutcome
from truetalent.predict.queries import OutcomeLine, Query, query_for
from truetalent.predict.unknowns import NormalApproximation, Unknowns

if TYPE_CHECKING:
    from truetalent.fitting.solve import Solution


@dataclass(frozen=True, eq=False)
class Predictor:
    model: Model  # as bound by the layout
    layout: Layout
    unknowns: Unknowns
    history: History | None = None

    @classmethod
    def of(cls, solution: "Solution") -> "Predictor":
        problem = solution.problem
        return cls(
            problem.model, problem.layout, NormalApproximation.of(solution), History.of(problem.model, problem.data)
        )

    def mean(self, data: Dataset, target: Node, level: float = 0.95) -> Predictions:
        """The expected value of an outcome or a definition, and its interval: mean, low, high."""
        return self._answer(data, query_for(self.model, target), 3, lambda block: _mean(block, level), target)

    def predict(self, data: Dataset, outcome: Node, level: float = 0.95) -> Predictions:
        """As `mean`, and then the interval of the outcome itself."""

        def work(block: PredictionBlock) -> list[Floats]:
            ends = np.empty((2, block.size))
            for rows, found in _outcomes(block, exact=False):
                ends[:, rows] = found.quantiles([(1 - level) / 2, (1 + level) / 2])
            return [*_mean(block, level), *block.withheld(ends, outcome=True)]

        return self._answer(data, query_for(self.model, outcome), 5, work)

    def odds(self, data: Dataset, outcome: Node, line: Node) -> Predictions:
        """Over, under, push."""

        def work(block: PredictionBlock) -> Any:
            odds, lines = np.empty((3, block.size)), block.column(block.linearisation.outer.targets[1])
            for rows, found in _outcomes(block, exact=True):
                odds[:, rows] = found.odds(lines[rows])
            return block.withheld(np.clip(odds / odds.sum(axis=0), 0, 1), outcome=True)

        query = query_for(self.model, outcome)
        return self._answer(data, query._replace(targets=(*query.targets, line)), 3, work)

    def scores(self, data: Dataset) -> Predictions:
        """The log of the predicted density of each row's outcomes."""

        def work(block: PredictionBlock) -> Any:
            lines, found = block.linearisation.outer.lines, np.empty((1, block.size))
            if exact := _student(block):
                found[0] = exact.logpdf(block.column(lines[0].outcomes[0]))
            else:
                program = Program([total(line.distribution.logpdf(*line.outcomes) for line in lines)])
                for rows, values, weights in block.predictors.points(
                    _locations_and_scales(block.linearisation.outer, block.linearisation.linked), exact=True
                ):
                    terms = np.nan_to_num(program(values)[0] + np.log(weights), nan=-np.inf, neginf=-np.inf)
                    found[0, rows] = np.logaddexp.reduce(terms)
            return block.withheld(found, outcome=True)

        lines = tuple(OutcomeLine(line.outcomes, line.distribution) for line in self.model.likelihoods)
        return self._answer(data, Query(lines, ()), 1, work, observed=True)

    def percentiles(self, data: Dataset, line: Likelihood, place: int, fitted: bool = False) -> Predictions:
        """An outcome, its mean and variance, the log chances of less and of no more than it, and that of more.

        Rows that were `fitted` are judged at the estimates; others, allowing for the estimates' errors.
        """

        def work(block: PredictionBlock) -> Floats:
            (own,), found = block.linearisation.outer.lines, np.empty((6, block.size))
            ((y,), distribution), predictors = own, block.predictors.certain() if fitted else block.predictors
            nodes = [
                y,
                *distribution.mean(),
                *distribution.variance(),
                *distribution.log_cdf_bounds(y),
                distribution.logsf(y),
            ]
            program = Program(nodes)
            for rows, values, weights in predictors.points(
                _locations_and_scales(block.linearisation.outer, block.linearisation.linked), exact=True
            ):
                outputs, average = program(values), MixtureOutcome(distribution, values, weights, len(rows)).average
                found[:3, rows] = [average(x) for x in outputs[:3]]
                logs = [np.broadcast_to(x, (len(weights), len(rows))) + np.log(weights) for x in outputs[3:]]
                found[3:, rows] = np.logaddexp.reduce(logs, axis=1)
            return found

        own = OutcomeLine((line.outcomes[place],), line.distribution.marginals()[place])
        return self._answer(data, Query((own,), ()), 6, work, observed=True)

    def simulate(
        self, data: Dataset, targets: Sequence[Node], draws: int, seed: int, means: bool = False
    ) -> Predictions:
        """(targets, draws, rows) of joint draws. With `means`, each target's mean and then its variance instead."""
        rng, query = np.random.default_rng(seed), query_for(self.model, *targets)
        work = PredictionPass(self.model, self.layout, self.unknowns, self.history, data, observed=False)
        found = np.full((len(targets) * (1 + means), draws, data.n), np.nan)
        undetermined, unbounded = np.zeros((2, data.n), bool)
        with np.errstate(all="ignore"):
            for part, block, values in work.drawn(query, draws, rng):
                shape = (part.stop - part.start, block.size)
                moments: dict[Node, tuple[Node, Node]] = {}
                for slots, distribution in block.linearisation.outer.lines:
                    value = joint_outcomes.evaluator_for(values, shape)
                    values = values | dict(zip(slots, distribution.draw(value, rng), strict=True))
                    if means:
                        moments |= dict(
                            zip(slots, zip(distribution.mean(), distribution.variance(), strict=True), strict=True)
                        )
                nodes = [node for target in block.linearisation.outer.targets for node in moments.get(target, [target])]
                for own, x in zip(found, Program(nodes)(values), strict=True):
                    own[part, block.rows] = block.withheld(x, outcome=True)
                undetermined[block.rows], unbounded[block.rows] = block.undetermined[1], block.unbounded
        return Predictions(found, undetermined, unbounded)

    def _answer(
        self,
        data: Dataset,
        query: Query,
        width: int,
        answer: Callable[[PredictionBlock], Any],
        quantity: Node | None = None,
        observed: bool = False,
    ) -> Predictions:
        arguments = [a for line in self.model.likelihoods for a in line.distribution.arguments()]
        legal = next((argument.range for argument in arguments if argument.node is quantity), REAL)
        work = PredictionPass(self.model, self.layout, self.unknowns, self.history, data, observed)
        return work.run(query, legal, width, answer)


def _mean(block: PredictionBlock, level: float) -> Any:
    mean = joint_outcomes.expectation(block.linearisation.outer.lines, block.linearisation.outer.targets[0])
    found = block.predictors.summary(mean, (1 + level) / 2)
    for end in found[1:]:
        end[block.unbounded] = np.nan
    return block.withheld(found, outcome=False)


@lru_cache(maxsize=64)
def _locations_and_scales(query: Query, linked: tuple[bool, ...]) -> LocationsAndScales | None:
    """The centre and spread of each link, each part of a mixture, and each outcome with those before it at theirs."""
    if any(isinstance(line.distribution, DensityOnly) for line in query.lines):
        return None
    nodes = [node for i in np.flatnonzero(linked).tolist() for node in (input_slot(i), constant(2))]
    centres: dict[Node, Node] = {}
    for outcomes, distribution in query.lines:
        for outcome, own in zip(outcomes, distribution.marginals(), strict=True):
            parts = [own]
            for part in parts:
                parts += getattr(part, "inner", ())
            nodes += substitute([node for part in parts[::-1] for node in part.location_scale()], centres)
            centres |= {outcome: nodes[-2]} if outcome.unknowns else {}
    return Program(nodes)


def _student(block: PredictionBlock) -> StudentOutcome | None:
    """The closed form, for one Normal line whose mean and sd are each an input."""
    predictors, lines = block.predictors, block.linearisation.outer.lines
    if not isinstance(predictors, NormalPredictors) or len(lines) > 1 or type(lines[0].distribution) is not Normal:
        return None
    if (
        len(predictors.corrections) != 1
        or predictors.corrections[0].scale[:2] != ([0], 1)
        or lines[0].arguments[0] is not input_slot(0)
    ):
        return None
    _, inflation, df, _ = predictors.corrections[0]
    scale = np.sqrt(inflation * (np.exp(2 * predictors.centre[1]) + predictors.covariance[0, 0]))
    return StudentOutcome(predictors.centre[0], scale, df)


def _outcomes(block: PredictionBlock, exact: bool) -> Iterator[tuple[Ints | slice, OutcomeDistribution]]:
    lines, target = block.linearisation.outer.lines, block.linearisation.outer.targets[0]
    if target is lines[0].outcomes[0] and (found := _student(block)):
        yield slice(None), found
        return
    for rows, values, weights in block.predictors.points(
        _locations_and_scales(block.linearisation.outer, block.linearisation.linked), exact
    ):
        for part, outcome in joint_outcomes.outcome_distributions(lines, target, values, weights, len(rows)):
            yield rows[part], outcome
