"""Predictions from each entity's conjugate posterior, as a regression and a projection make them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints, in_blocks
from truetalent.errors import DataError, Error, listed
from truetalent.io.requests.counted import Counted, Side
from truetalent.io.requests.expressions import can_parse
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.notes import only
from truetalent.predict.predictive import Question
from truetalent.results.names import EntityNames
from truetalent.results.predicting import Answers, NewRowsRequest, Predicts, check_simulated, put, unanswered
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.predictive import predictive_for
from truetalent.shrinkage.trials import NODES, ComingTrials, Workload

_ROWS_AT_ONCE = 20_000  # so that memory does not grow with rows times components times counts
_DRAWN_AT_ONCE = 1_000_000  # draws times rows


class RateBlock(NamedTuple):
    """The rates of some rows. All of an entity's rows are in one block."""

    rows: Ints
    entity: Ints
    rates: ConjugateMixture


class ComingRows(NamedTuple):
    """Every row that was asked about. One that cannot be predicted is in no block."""

    rows: Ints  # the user's numbers for them
    keys: pl.DataFrame
    n: Floats | None  # None where the table has no such column
    line: Floats | None  # where that is a column
    blocks: Iterable[RateBlock]
    notes: list[str]  # from reading them
    unseen: Bools  # the rows whose entity has no record
    workload: Callable[[], Workload] | None  # of each row's entity; None if trials are only ever as given
    estimates: Mapping[str, Floats] = {}  # columns to show before the mean


class PredictsEntities(Predicts):
    """A result supplies `_coming`, with the posterior of each row's rate. The rest follows from its kind of luck."""

    names: EntityNames

    def _coming(self, request: NewRowsRequest) -> ComingRows:
        raise NotImplementedError

    @property
    def _counted(self) -> Counted:
        raise NotImplementedError

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self._counted.luck]

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        if request.outcome is not None or request.quantity is not None:
            option = "quantity" if request.outcome is None else "outcome"
            raise Error(f"{option} is only for models, which can predict several things. Leave it out.")
        coming = self._coming(request)
        count, given = len(coming.keys), []
        if request.observed:
            observed = read(request.source, Request(counted=self._counted, where=request.where, every_row=True))
            trials, given = ComingTrials.known(observed.n), [observed.y]
        elif request.line is not None:
            trials = self._trials(coming, request, "Odds")
            given = request.given_line(count, coming.line)
        else:
            trials = ComingTrials.known(np.full(count, np.nan)) if coming.n is None else self._trials(coming, request)
        columns = {} if given else dict(coming.estimates)
        columns |= unanswered(questions, count)
        # A mean needs no sample: a count's is then that of one trial, and a value's never depends on its weight.
        for_mean = ComingTrials.known(trials.mean if coming.n is not None and self.family.counts else np.ones(count))
        for block in coming.blocks:
            for question in questions:
                size = trials if question.of_outcome else for_mean
                complete = np.isfinite([x[block.rows] for x in given]).all(axis=0)
                usable = np.flatnonzero(complete & self._has_outcome(size.mean[block.rows]))
                step = _ROWS_AT_ONCE // (NODES if size.variance.any() else 1)
                for some in in_blocks(usable, step):
                    rows = block.rows[some]
                    predictive = predictive_for(block.rates.take(some), size.take(rows))
                    put([question], predictive, given, rows, columns)
        keys = self.names.key_columns(request.source, coming.keys, request.where)
        return Answers(keys, columns, only(coming.notes, "near_miss"), coming.rows, coming.unseen)

    def _joint(self, request: NewRowsRequest, draws: int, seed: int) -> Answers:
        coming, rng = self._coming(request), np.random.default_rng(seed)
        trials = self._trials(coming, request, "Simulations")
        n = trials.mean
        check_simulated(draws * len(n))
        drawn = np.full((draws, len(n)), np.nan)
        for block in coming.blocks:
            usable = np.flatnonzero(self._has_outcome(n[block.rows]))
            if not len(usable):
                continue
            rows, step = block.rows[usable], 1 + _DRAWN_AT_ONCE // len(usable)
            predictive = predictive_for(block.rates.take(usable), trials.take(rows))
            # Every block of one population draws the same centres.
            shared = block.rates.shared
            common = np.random.default_rng([seed, shared.population if shared else 0])
            for start in range(0, draws, step):
                count = min(step, draws - start)
                centres = common.standard_normal((count, shared.loadings.shape[1])) if shared else None
                drawn[start : start + step, rows] = predictive.draw(count, block.entity[usable], rng, centres)
        keys = self.names.key_columns(request.source, coming.keys, request.where)
        return Answers(keys, {self.family.columns[0]: drawn}, only(coming.notes, "near_miss"))

    def _trials(self, coming: ComingRows, request: NewRowsRequest, what: str = "") -> ComingTrials:
        """Each row's trials: known, expected, or else projected from its entity's past rows."""
        n = np.full(len(coming.keys), np.nan) if coming.n is None else coming.n
        expected = np.full(len(n), (n % 1 > 0).any() if request.expected is None else request.expected)
        if request.expected is None and expected.any() and not self.family.bounded:
            expected &= ~self._played_rows(request)  # whose 27.5 minutes are a fact
        trials = ComingTrials.known(n)
        if self.family.counts and coming.workload and (expected | np.isnan(n)).any():
            workload, whole = coming.workload(), self.family.bounded
            expected &= request.expected is not None or workload.marks_expected(whole)
            trials = workload.coming(n, expected, whole)
        if coming.n is None and np.isnan(trials.mean).all():
            column = list(self._counted.given.values())[-1]
            raise DataError(f"{what} need each row's {self.family.columns[1]}. Add {column}, with what you expect.")
        return trials

    def _played_rows(self, request: NewRowsRequest) -> Bools:
        """Those that already have their outcome; a lone False where there is no such column."""
        outcome = self._counted.stated(Side.OUTCOME)[1]
        if not can_parse(request.source, outcome):
            return np.zeros(1, bool)
        asked = Request(numbers=[outcome], where=request.where, every_row=True, remembered=self._counted.remembered)
        return read(request.source, asked).complete([outcome])

    def _has_outcome(self, n: Floats) -> Bools:
        """No trials give a count of 0, but no weight gives no value."""
        return n >= 0 if self.family.counts else n > 0


def check_one(key: Sequence[object]) -> None:
    """The parts of an entity's key, which is easily taken for a frame's way of choosing columns or rows."""
    if any(isinstance(part, Iterable | slice | pl.Expr) and not isinstance(part, str) for part in key):
        raise DataError(
            "Square brackets take one entity: its name, or a tuple for several columns. "
            "To choose several entities or columns, use .table."
        )


def named(keys: pl.DataFrame) -> str:
    """The distinct rows of some labels, in words."""
    return listed(" ".join(map(str, key)) for key in keys.unique(maintain_order=True).iter_rows())


def newcomer_notes(keys: pl.DataFrame) -> list[str]:
    return [f"With no record, these are taken for newcomers: {named(keys)}."] if len(keys) else []
