"""Predictions, odds and simulations for the engine's view of new rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.engine.data import Data
from truetalent.engine.layout import Layout
from truetalent.engine.prediction import joint
from truetalent.engine.prediction.blocks import Answer, Block, Work
from truetalent.engine.prediction.cases import Line, Question, question_of
from truetalent.engine.prediction.clouds import NormalCloud, Whereabouts
from truetalent.engine.prediction.history import History
from truetalent.engine.prediction.outcomes import Blend, Outcome, Student
from truetalent.engine.prediction.stages import input_slot
from truetalent.engine.prediction.unknowns import Approximation, Unknowns
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import REAL, Node, constant, substitute, total
from truetalent.language.model import Likelihood, Model
from truetalent.language.program import Program

if TYPE_CHECKING:
    from truetalent.engine.fitting.solve import Solution


@dataclass(frozen=True, eq=False)
class Predictor:
    model: Model  # as bound by the layout
    layout: Layout
    unknowns: Unknowns
    history: History | None = None

    @classmethod
    def of(cls, solution: "Solution") -> "Predictor":
        problem = solution.problem
        return cls(problem.model, problem.layout, Approximation.of(solution), History.of(problem.model, problem.data))

    def mean(self, data: Data, target: Node, level: float = 0.95) -> Answer:
        """The expected value of an outcome or a definition, and its interval: mean, low, high."""
        return self._answer(data, question_of(self.model, target), 3, lambda block: _mean(block, level), target)

    def predict(self, data: Data, outcome: Node, level: float = 0.95) -> Answer:
        """As `mean`, and then the interval of the outcome itself."""

        def work(block: Block) -> list[Floats]:
            ends = np.empty((2, block.size))
            for rows, found in _outcomes(block, exact=False):
                ends[:, rows] = found.quantiles([(1 - level) / 2, (1 + level) / 2])
            return [*_mean(block, level), *block.withheld(ends, outcome=True)]

        return self._answer(data, question_of(self.model, outcome), 5, work)

    def odds(self, data: Data, outcome: Node, line: Node) -> Answer:
        """Over, under, push."""

        def work(block: Block) -> Any:
            odds, lines = np.empty((3, block.size)), block.column(block.stages.outer.targets[1])
            for rows, found in _outcomes(block, exact=True):
                odds[:, rows] = found.odds(lines[rows])
            return block.withheld(np.clip(odds / odds.sum(axis=0), 0, 1), outcome=True)

        question = question_of(self.model, outcome)
        return self._answer(data, question._replace(targets=(*question.targets, line)), 3, work)

    def scores(self, data: Data) -> Answer:
        """The log of the predicted density of each row's outcomes."""

        def work(block: Block) -> Any:
            lines, found = block.stages.outer.lines, np.empty((1, block.size))
            if exact := _student(block):
                found[0] = exact.logpdf(block.column(lines[0].outcomes[0]))
            else:
                program = Program([total(line.distribution.logpdf(*line.outcomes) for line in lines)])
                for rows, values, weights in block.cloud.points(
                    _whereabouts(block.stages.outer, block.stages.linked), exact=True
                ):
                    terms = np.nan_to_num(program(values)[0] + np.log(weights), nan=-np.inf, neginf=-np.inf)
                    found[0, rows] = np.logaddexp.reduce(terms)
            return block.withheld(found, outcome=True)

        lines = tuple(Line(line.outcomes, line.distribution) for line in self.model.likelihoods)
        return self._answer(data, Question(lines, ()), 1, work, observed=True)

    def percentiles(self, data: Data, line: Likelihood, place: int, fitted: bool = False) -> Answer:
        """An outcome, its mean and variance, the log chances of less and of no more than it, and that of more.

        Rows that were `fitted` are judged at the estimates; others, allowing for the estimates' errors.
        """

        def work(block: Block) -> Floats:
            (own,), found = block.stages.outer.lines, np.empty((6, block.size))
            ((y,), distribution), cloud = own, block.cloud.certain() if fitted else block.cloud
            nodes = [y, *distribution.mean(), *distribution.variance(), *distribution.bracket(y), distribution.logsf(y)]
            program = Program(nodes)
            for rows, values, weights in cloud.points(
                _whereabouts(block.stages.outer, block.stages.linked), exact=True
            ):
                outputs, average = program(values), Blend(distribution, values, weights, len(rows)).average
                found[:3, rows] = [average(x) for x in outputs[:3]]
                logs = [np.broadcast_to(x, (len(weights), len(rows))) + np.log(weights) for x in outputs[3:]]
                found[3:, rows] = np.logaddexp.reduce(logs, axis=1)
            return found

        own = Line((line.outcomes[place],), line.distribution.marginals()[place])
        return self._answer(data, Question((own,), ()), 6, work, observed=True)

    def simulate(self, data: Data, targets: Sequence[Node], draws: int, seed: int, means: bool = False) -> Answer:
        """(targets, draws, rows) of joint draws. With `means`, each target's mean and then its variance instead."""
        rng, question = np.random.default_rng(seed), question_of(self.model, *targets)
        work = Work(self.model, self.layout, self.unknowns, self.history, data, observed=False)
        found = np.full((len(targets) * (1 + means), draws, data.n), np.nan)
        undetermined, endless = np.zeros((2, data.n), bool)
        with np.errstate(all="ignore"):
            for part, block, values in work.drawn(question, draws, rng):
                shape = (part.stop - part.start, block.size)
                moments: dict[Node, tuple[Node, Node]] = {}
                for slots, distribution in block.stages.outer.lines:
                    value = joint.broadcast(values, shape)
                    values = values | dict(zip(slots, distribution.draw(value, rng), strict=True))
                    if means:
                        moments |= dict(
                            zip(slots, zip(distribution.mean(), distribution.variance(), strict=True), strict=True)
                        )
                nodes = [node for target in block.stages.outer.targets for node in moments.get(target, [target])]
                for own, x in zip(found, Program(nodes)(values), strict=True):
                    own[part, block.rows] = block.withheld(x, outcome=True)
                undetermined[block.rows], endless[block.rows] = block.undetermined[1], block.endless
        return Answer(found, undetermined, endless)

    def _answer(
        self,
        data: Data,
        question: Question,
        width: int,
        answer: Callable[[Block], Any],
        quantity: Node | None = None,
        observed: bool = False,
    ) -> Answer:
        arguments = [a for line in self.model.likelihoods for a in line.distribution.arguments()]
        legal = next((argument.range for argument in arguments if argument.node is quantity), REAL)
        work = Work(self.model, self.layout, self.unknowns, self.history, data, observed)
        return work.answered(question, legal, width, answer)


def _mean(block: Block, level: float) -> Any:
    mean = joint.expectation(block.stages.outer.lines, block.stages.outer.targets[0])
    found = block.cloud.summary(mean, (1 + level) / 2)
    for end in found[1:]:
        end[block.endless] = np.nan
    return block.withheld(found, outcome=False)


@lru_cache(maxsize=64)
def _whereabouts(question: Question, linked: tuple[bool, ...]) -> Whereabouts | None:
    """The centre and spread of each link, each part of a mixture, and each outcome with those before it at theirs."""
    if any(isinstance(line.distribution, DensityOnly) for line in question.lines):
        return None
    nodes = [node for i in np.flatnonzero(linked).tolist() for node in (input_slot(i), constant(2))]
    centres: dict[Node, Node] = {}
    for outcomes, distribution in question.lines:
        for outcome, own in zip(outcomes, distribution.marginals(), strict=True):
            parts = [own]
            for part in parts:
                parts += getattr(part, "inner", ())
            nodes += substitute([node for part in parts[::-1] for node in part.whereabouts()], centres)
            centres |= {outcome: nodes[-2]} if outcome.unknowns else {}
    return Program(nodes)


def _student(block: Block) -> Student | None:
    """The closed form, for one Normal line whose mean and sd are each an input."""
    cloud, lines = block.cloud, block.stages.outer.lines
    if not isinstance(cloud, NormalCloud) or len(lines) > 1 or type(lines[0].distribution) is not Normal:
        return None
    if len(cloud.doubts) != 1 or cloud.doubts[0].spread[:2] != ([0], 1) or lines[0].arguments[0] is not input_slot(0):
        return None
    _, inflation, freedom, _ = cloud.doubts[0]
    scale = np.sqrt(inflation * (np.exp(2 * cloud.centre[1]) + cloud.covariance[0, 0]))
    return Student(cloud.centre[0], scale, freedom)


def _outcomes(block: Block, exact: bool) -> Iterator[tuple[Ints | slice, Outcome]]:
    lines, target = block.stages.outer.lines, block.stages.outer.targets[0]
    if target is lines[0].outcomes[0] and (found := _student(block)):
        yield slice(None), found
        return
    for rows, values, weights in block.cloud.points(_whereabouts(block.stages.outer, block.stages.linked), exact):
        for part, outcome in joint.outcomes(lines, target, values, weights, len(rows)):
            yield rows[part], outcome
