"""One pass of prediction: new rows in blocks of bounded size, each validated and given its predictors' distribution."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from truetalent.arrays import Bools, Floats, Ints
from truetalent.language import functions as f
from truetalent.language.graph import PARAMETER, REAL, Node, Range
from truetalent.language.model import Model
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset
from truetalent.model.layout import Layout
from truetalent.model.term import duplicate_rows
from truetalent.numerics.quadrature import kronecker_points
from truetalent.numerics.threads import parallel_map
from truetalent.predict.delta_method import DeltaMethod, gradient_program, pair_slot
from truetalent.predict.history import ContinuedHistory, History
from truetalent.predict.levels import slot_kind
from truetalent.predict.linear_predictors import MAX_BLOCK_ELEMENTS, NormalPredictors, SampledPredictors
from truetalent.predict.linearisation import data_slot, linearise
from truetalent.predict.model_predictive import ModelPredictive
from truetalent.predict.outcomes import Values, values_in_rows
from truetalent.predict.queries import NewRows, Query, in_row
from truetalent.predict.unknowns import NormalApproximation, Unknowns
from truetalent.predict.validation import ArgumentChecks

_MIN_ROWS_TO_MERGE, _MIN_REPEATS = 16, 0.3  # with fewer rows, or a smaller share of repeats, finding them does not pay
_ROWS = 65_536  # in a block, which keeps its arrays in cache and outweighs its set-up
_ELEMENTS = 4_000_000  # of any one array that is held for more than a block

_checks = lru_cache(maxsize=64)(ArgumentChecks)

BlockJob = tuple[Ints, Values]  # a block's rows, and what was worked out for many blocks at once


class Predictions(NamedTuple):
    columns: Any  # (columns, rows), NaN where there is no answer
    undetermined: Bools  # the rows in which something was withheld, since the fit does not determine it
    unbounded: Bools  # the rows that depend on an unbounded parameter, and so have no errors


class PredictionPass:
    """One pass over some new rows. With `observed` outcomes, a row is scored however impossible it is."""

    def __init__(
        self,
        model: Model,
        layout: Layout,
        unknowns: Unknowns,
        history: History | None,
        data: Dataset,
        observed: bool,
        expected: bool | None = False,
    ) -> None:
        self.expected = expected
        self.model, self.history, self.data, self.observed = model, history, data, observed
        self.fit = unknowns if isinstance(unknowns, NormalApproximation) else None
        self.vectors = unknowns.vectors
        self.new = NewRows(model, layout, data, working=bool(self.fit))

    @cached_property
    def continued(self) -> ContinuedHistory:
        assert self.history
        return ContinuedHistory(self.history, self.model, self.data)

    def run(self, query: Query, legal: Range, width: int, answer: Callable[[ModelPredictive], Any]) -> Predictions:
        """Rows that the model cannot tell apart are worked out once."""
        answers = Predictions(np.empty((width, self.data.n)), *np.zeros((2, self.data.n), bool))
        done = np.zeros(self.data.n, bool)

        def work(case: _Case, job: BlockJob) -> None:
            with np.errstate(all="ignore"):
                block, span = case.block(*job), _span(job[0])
                for column, part in zip(answers.columns, answer(block), strict=True):
                    column[span] = part
                answers.undetermined[span], answers.unbounded[span] = block.undetermined[1], block.unbounded

        asked = np.arange(self.data.n)
        if len(query.targets) > 1:  # a blank line is never left to chance, even if its column is modelled
            asked = self.new.complete(query.targets[1:], asked)
        cases = self.new.cases(query, asked, chance=not self.observed)
        for written, rows in cases if self.observed else self.new.by_trials(cases, self.expected, asked=1):
            case, span = _Case(self, written, legal, self.vectors), _span(rows)
            distinct, copies = case.distinct(rows, span)
            for jobs in case.jobs(distinct):
                list(parallel_map(partial(work, case), jobs, 4 * len(distinct) * len(self.vectors)))
            if copies is not None:
                for column in (*answers.columns, answers.undetermined, answers.unbounded):
                    column[span] = column[distinct].take(copies)
            done[span] = True
        if not done.all():
            answers.columns[:, ~done] = np.nan
        return answers

    def drawn(
        self, query: Query, draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[slice, ModelPredictive, Values]]:
        """Joint draws of the inputs, some draws and some rows at a time."""
        given = self.new.cases(query, np.arange(self.data.n), chance=True)
        cases = list(self.new.by_trials(given, self.expected, asked=len(query.targets)))
        size = max(1, self.vectors.shape[1], self.data.n if self.model.effects else 1)
        step, order = max(1, _ELEMENTS // size), np.resize(rng.permutation(len(self.vectors)), draws)
        for part in (slice(i, min(i + step, draws)) for i in range(0, draws, step)):
            count, vectors = part.stop - part.start, self.vectors if self.fit else self.vectors[order[part]]
            values = partial(self.values, vectors=vectors[:1] if self.fit else vectors)
            innovations: Values = {}
            for placement in dict.fromkeys(self.new.placements.values()):
                innovations |= placement.innovations(count, rng, values)
            if self.fit:
                errors = rng.standard_normal((count, self.fit.directions))
                effects = self.fit.effects.draw(rng, count) if self.fit.effects else None
            for written, rows in cases:
                case = _Case(self, written, REAL, vectors)
                for some, shared in (job for jobs in case.jobs(rows, count) for job in jobs):
                    fresh = {node: z[:, places[some]] for node, (z, places) in innovations.items()}
                    block = case.block(some, shared, fresh)
                    if isinstance(block.predictors, NormalPredictors) and block.delta:
                        yield part, block, block.predictors.drawn(block.delta.deviations(errors, effects, fresh))
                    else:
                        yield part, block, next(block.predictors.points(None, exact=True))[1]

    def values(self, roots: Sequence[Node], rows: Ints | slice, vectors: Floats) -> Values:
        """The leaves that these rows supply, with the unknowns from each vector and the fresh slots at 0."""
        values: Values = {}
        for node in in_row(roots):
            if node.op is PARAMETER:
                values[node] = np.asarray(vectors[:, self.new.layout.places[node.label], None], np.float64)
            elif node in self.new.values:
                column = self.new.values[node][rows]
                values[node] = np.asarray(vectors[:, column], np.float64) if node.unknowns else column
            elif slot_kind(node):
                values[node] = np.float64(0)
        return values


class _Case:
    """Rows that share one set of expressions, cut into blocks."""

    def __init__(self, work: PredictionPass, query: Query, legal: Range, vectors: Floats) -> None:
        self.work, self.vectors, self.roots = work, vectors, query.roots
        self.linearisation = linearise(query, legal, drawn=not work.fit)
        self.checks = None if work.observed else _checks(query, legal, self.linearisation.inputs if work.fit else ())
        self.unknowns = sorted({unknown for node in self.roots for unknown in node.unknowns}, key=repr)
        self.pasts = [node for node in in_row(self.roots) if node.op is f.past]
        if work.fit:
            slopes = gradient_program(self.linearisation.inputs, self.linearisation.data)
            self.pasts = list(dict.fromkeys([*self.pasts, *slopes.pasts]))

    def distinct(self, rows: Ints, span: Ints | slice) -> tuple[Ints, Ints | None]:
        """The first of each set of equal rows, in order, and each row's place among those."""
        columns = [self.work.new.values[n] for n in in_row(self.roots) if n.rowwise and n in self.work.new.values]
        if self.pasts or len(rows) < _MIN_ROWS_TO_MERGE:
            return rows, None
        duplicates = duplicate_rows([column[span] for column in columns], len(rows), _MIN_REPEATS)
        if duplicates is None:
            return rows, None
        copies, _ = duplicates
        firsts = np.empty(copies.max() + 1, np.intp)
        firsts[copies[::-1]] = np.arange(len(rows))[::-1]
        return rows[np.sort(firsts)], firsts.argsort().argsort()[copies]

    def jobs(self, rows: Ints, draws: int = 1) -> Iterator[list[BlockJob]]:
        """Blocks of bounded size, in batches that share one pass over the history and the effects."""
        fit, count = self.work.fit, len(self.vectors)
        directions = fit.directions + fit.null_space.shape[1] + len(fit.nodes) if fit else 0
        width = 1 + len(self.linearisation.inputs) * directions
        step = max(1, min(_ROWS, 2 * MAX_BLOCK_ELEMENTS // max(draws, count), _ELEMENTS // 4 // width))
        many = max(step, _ELEMENTS // (8 if fit else count)) if fit or self.pasts else len(rows)
        for some in (rows[i : i + many] for i in range(0, len(rows), many)):
            shared = self._shared(some)
            yield [(some[i : i + step], values_in_rows(shared, slice(i, i + step))) for i in range(0, len(some), step)]

    def _shared(self, rows: Ints) -> Values:
        """What takes a pass over the history or over all the effects: past() sums, and the effects' covariances."""
        work, shared = self.work, {}
        if self.pasts:
            inside = [unknown for node in self.pasts for unknown in node.unknowns]
            shared = work.continued.sums(self.pasts, work.values(inside, rows, self.vectors), rows)
        if work.fit and work.fit.effects:
            first = len(work.fit.layout.names)
            known = {node: work.new.values[node][rows] - first for node in self.unknowns if slot_kind(node) == "known"}
            each = work.fit.each_effects
            # Levels that every row has, as a smooth's coefficients, are looked up once and together.
            common = {node: levels[0] for node, levels in known.items() if (levels == levels[0]).all()}
            if pairs := list(combinations_with_replacement(common, 2)):
                left, right = np.array([(common[one], common[other]) for one, other in pairs]).T
                covariances = np.array([own.covariance(left, right) for own in each]).T[..., None]
                shared |= zip((pair_slot(*pair) for pair in pairs), covariances, strict=True)
            for one, other in combinations_with_replacement(known, 2):
                if one not in common or other not in common:
                    shared[pair_slot(one, other)] = np.array([own.covariance(known[one], known[other]) for own in each])
        return shared

    def block(self, rows: Ints, shared: Values, fresh: Values | None = None) -> ModelPredictive:
        """A fit's linear predictors come by the delta method, and a posterior's are evaluated at each draw."""
        work, linearisation = self.work, self.linearisation
        values = work.values(self.roots + self.unknowns, _span(rows), self.vectors) | shared
        if work.fit:
            places = {node: work.new.values[node] for node in self.unknowns if node in work.new.values}
            delta = DeltaMethod(linearisation, work.fit, values, values_in_rows(places, _span(rows)), len(rows))
            if self.checks:
                ends = values | delta.inputs
                if len(self.vectors) > 2:
                    ends = {node: x[[0, -1]] if np.ndim(x) == 2 else x for node, x in ends.items()}
                self.checks(ends, work.data, rows)  # a row is not refused for what a rival makes of it
            return ModelPredictive(linearisation, rows, delta.predictors(), delta)
        if self.checks:
            self.checks(values, work.data, rows)
        slots = [node for node in self.unknowns if slot_kind(node) == "fresh"]
        if fresh is None and slots:  # each draw meets its own quasi-random value of every level that was not fitted
            percentiles = kronecker_points(len(slots) + 1, len(self.vectors))[1:, :, None]
            fresh = dict(zip(slots, ndtri(percentiles), strict=True))
        outputs = Program([*linearisation.inputs, *linearisation.data], shared)(values | (fresh or {}))
        inputs = np.empty((len(linearisation.inputs), len(self.vectors), len(rows)))
        for i in range(len(inputs)):
            inputs[i] = outputs[i]
        data = {data_slot(i): x for i, x in enumerate(outputs[len(inputs) :])}
        return ModelPredictive(linearisation, rows, SampledPredictors(data, inputs))


def _span(rows: Ints) -> Ints | slice:
    """Rows in rising order, as a slice where they are unbroken: that copies nothing."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
