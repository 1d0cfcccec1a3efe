"""The `Predictive` of a block of rows under a fitted model: its outcomes, integrated over its linear predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.language import functions as f
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ZERO, Node, constant, substitute, total
from truetalent.language.program import Program, evaluate
from truetalent.predict import joint_outcomes
from truetalent.predict.delta_method import DeltaMethod
from truetalent.predict.levels import slot_kind
from truetalent.predict.linear_predictors import LocationsAndScales, NormalPredictors, Points, PredictorDistribution
from truetalent.predict.linearisation import Linearisation, input_slot
from truetalent.predict.outcomes import OutcomeDistribution, StudentOutcome
from truetalent.predict.predictive import Question, shared_fraction
from truetalent.predict.queries import Query

_LINK_SCALE = constant(2)  # the change in a log or a logit over which its inverse is still smooth
_PROBES = 32  # values of each count, and about their mean


@dataclass(eq=False)
class ModelPredictive:
    """Its outcome is the query's first target. A second target is each row's line; with none, outcomes are observed."""

    linearisation: Linearisation
    rows: Ints  # among all the new rows
    predictors: PredictorDistribution
    delta: DeltaMethod | None = None  # for a fit, as against a posterior

    def __post_init__(self) -> None:
        self.size = len(self.rows)
        self.lines, self.targets = self.linearisation.outer
        self.unbounded = self.delta.unbounded if self.delta else np.zeros(self.size, bool)

    def answer(self, questions: Sequence[Question]) -> list[Floats]:
        nodes = self.targets[1:] if self.targets else self._observed
        given = [np.broadcast_to(evaluate(node, self.predictors.data), self.size) for node in nodes]
        return [self.withheld(column, q.of_outcome) for q in questions for column in q.answer(self, *given)]

    def expectation(self, level: float) -> Sequence[Floats]:
        expectation = joint_outcomes.expectation(self.lines, self.targets[0])
        mean, low, high = self.predictors.summary(expectation, (1 + level) / 2)
        if self.unbounded.any():
            low[self.unbounded] = high[self.unbounded] = np.nan
        return mean, low, high

    def fraction(self) -> Floats:
        """Read from the outcome's expression at some whole values of its counts, which needs no integration."""
        target, slots = self.targets[0], [slot for line in self.lines for slot in line.outcomes]
        if target in slots or not set(target.unknowns) <= {*slots, *self.predictors.data}:
            return np.zeros(self.size)
        counts = np.random.default_rng(0).geometric(1 / _PROBES, (len(slots), _PROBES, 1)) - 1.0
        values = evaluate(target, self.predictors.data | dict(zip(slots, counts, strict=True)))
        return shared_fraction(np.broadcast_to(values, (_PROBES, self.size)))

    def interval(self, level: float) -> Sequence[Floats]:
        return self._gathered(lambda outcome, _: outcome.interval(level), exact=False)

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        return self._gathered(lambda outcome, rows: outcome.cdf_and_mass(y[rows]), exact=True)

    def logpdf(self, *y: Floats) -> Floats:
        if self._student:
            return self._student.logpdf(*y)
        program = Program([total(line.distribution.logpdf(*line.outcomes) for line in self.lines)])
        logpdf = np.empty(self.size)
        for rows, values, weights in self.points(exact=True):
            (terms,) = program(values | {node: x[rows] for node, x in zip(self._observed, y, strict=True)})
            logpdf[rows] = np.logaddexp.reduce(np.nan_to_num(terms + np.log(weights), nan=-np.inf, neginf=-np.inf))
        return logpdf

    def points(self, exact: bool, certain: bool = False) -> Points:
        """Weighted values of the linear predictors. If `certain`, all that was fitted is taken as known."""
        predictors = self.predictors.certain() if certain else self.predictors
        return predictors.points(_locations_and_scales(self.linearisation.outer, self.linearisation.linked), exact)

    def withheld(self, column: Any, of_outcome: bool) -> Any:
        """With NaN in the rows where the fit does not determine the mean, or the outcome's whole distribution."""
        blank = self.undetermined[of_outcome]
        return np.where(blank, np.nan, column) if blank.any() else column

    @cached_property
    def undetermined(self) -> tuple[Bools, Bools]:
        """The rows whose mean the fit does not determine, and those whose outcome's distribution it does not."""
        if not (isinstance(self.predictors, NormalPredictors) and self.delta and self.delta.fit.null_space.size):
            return np.zeros(self.size, bool), np.zeros(self.size, bool)
        means: dict[Node, Node] = {}
        shapes: list[Node] = []
        for outcomes, distribution in self.lines:
            if isinstance(distribution, DensityOnly):
                shapes += distribution.args
                continue
            for outcome, marginal in zip(outcomes, distribution.marginals(), strict=True):
                centre, scale, mean = substitute([*marginal.location_scale(), *marginal.mean()], means)
                shapes += [centre, scale]
                if slot_kind(outcome):
                    means[outcome] = f.where(f.less(f.absolute(mean), np.inf), mean, centre)
        target_mean = substitute(self.targets[:1], means) or [ZERO]
        changed = self.delta.undetermined(self.predictors, Program([*target_mean, *shapes]))
        return changed[0], np.asarray(changed.any(axis=0))

    @property
    def _observed(self) -> list[Node]:
        return [outcome for line in self.lines for outcome in line.outcomes]

    @cached_property
    def _student(self) -> StudentOutcome | None:
        """The closed form, for one Normal line whose mean is the first input and whose log sd is the second."""
        predictors, (line, *others) = self.predictors, self.lines
        if others or type(line.distribution) is not Normal or line.arguments[0] is not input_slot(0):
            return None
        if not isinstance(predictors, NormalPredictors) or len(predictors.scales) != 1:
            return None
        (scale, _, location), df = predictors.scales[0]
        if (location, scale) != (0, 1):
            return None
        logs = predictors.centre[1]
        variance = np.exp(2 * (logs[:1] if (logs == logs[0]).all() else logs)) + predictors.covariance[0, 0]
        return StudentOutcome(predictors.centre[0], np.sqrt(variance), df)

    def _gathered(self, work: Callable[[OutcomeDistribution, Any], Sequence[Floats]], exact: bool) -> Sequence[Floats]:
        """Two columns from the outcome's distribution, which is built for a few rows at a time to bound memory."""
        if self.targets[0] is self.lines[0].outcomes[0] and self._student:
            return work(self._student, slice(None))
        columns = np.empty((2, self.size))
        for rows, values, weights in self.points(exact):
            parts = joint_outcomes.outcome_distributions(self.lines, self.targets[0], values, weights, len(rows))
            for part, outcome in parts:
                columns[:, rows[part]] = work(outcome, rows[part])
        return list(columns)


@lru_cache(maxsize=64)
def _locations_and_scales(query: Query, linked: tuple[bool, ...]) -> LocationsAndScales | None:
    """The centre and spread of each link, each part of a mixture, and each outcome with those before it at theirs."""
    if any(isinstance(line.distribution, DensityOnly) for line in query.lines):
        return None
    nodes = [node for i in np.flatnonzero(linked).tolist() for node in (input_slot(i), _LINK_SCALE)]
    centres: dict[Node, Node] = {}
    for outcomes, distribution in query.lines:
        for outcome, marginal in zip(outcomes, distribution.marginals(), strict=True):
            parts = [marginal]
            for part in parts:
                parts += getattr(part, "inner", ())
            nodes += substitute([node for part in parts[::-1] for node in part.location_scale()], centres)
            if outcome.unknowns:
                centres[outcome] = nodes[-2]
    return Program(nodes)
