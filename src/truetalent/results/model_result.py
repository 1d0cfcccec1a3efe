"""What a fit and a posterior share: their predictive distribution, quantile residuals and effects."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.special import ndtri_exp

from truetalent.arrays import Floats
from truetalent.errors import DataError, Error, ModelError, listed, unknown
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.expressions import parse
from truetalent.io.requests.formulas import check_levels
from truetalent.language.expression import parse_expression
from truetalent.language.formulas.aliases import with_aliases
from truetalent.language.formulas.formula import Formula
from truetalent.language.graph import COLUMN, LEVEL, PARAMETER, Node, constant, leaf, substitute
from truetalent.language.model import Likelihood, Model
from truetalent.language.processes import Process
from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.dataset import Dataset
from truetalent.model.layout import Layout
from truetalent.model.problem import Problem
from truetalent.predict.blocks import Predictions
from truetalent.predict.estimates import effect_summary
from truetalent.predict.history import History
from truetalent.predict.predictive import Question
from truetalent.predict.predictor import Predictor
from truetalent.predict.queries import AbsentColumn, OutcomeLine, feeds, in_row, query_for
from truetalent.predict.unknowns import Unknowns
from truetalent.results import new_rows, training
from truetalent.results.base import Result
from truetalent.results.curve import Curve, FittedModel, choices, curve
from truetalent.results.effect_field import effect_field
from truetalent.results.effect_tables import EFFECT_COLUMNS, effect_meant, index_columns, smooth_columns
from truetalent.results.predicting import (
    Answers,
    NewRowsRequest,
    PredictionWarning,
    Predicts,
    check_draws,
    check_simulated,
    tabulate,
)
from truetalent.results.ranking import Field, Ranked
from truetalent.results.reads import Reads
from truetalent.results.variables import Fitted

_OBSERVED = ("row", "observed")  # the columns of an answer that owe nothing to the fit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModelResult(Predicts, Ranked, Reads, Result):
    model: str
    formula: Formula | None  # if the model was written out from one
    columns: dict[str, str]  # each name that was read as a column, and the column
    layout: Layout
    n: int | float  # rows, each counted by its weight
    level: float
    ranges: dict[str, tuple[float, float]]  # of the numeric columns
    averages: dict[str, float]  # of what the model read, for marginal means
    dates: list[str]  # the columns that held dates
    checksums: tuple[int, int]  # of the outcomes with their weights, and of all the columns
    history: History | None  # the only training rows that are saved: those that past() goes on from
    _problem: Problem | None = None

    @property
    def _unknowns(self) -> Unknowns:
        raise NotImplementedError

    @property
    def written(self) -> str:
        """What the user wrote: the formula, or else the model."""
        return (self.formula.text if self.formula else self.model).strip()

    @cached_property
    def parsed(self) -> Model:
        return with_aliases(parse_model(self.model, NamedColumns(self.columns)), self.formula)

    @cached_property
    def bound(self) -> Model:
        """The model, with its stateful transforms written out."""
        return self._problem.model if self._problem else self.layout.bind(self.parsed)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.bound, self.layout, self._unknowns, self.history)

    @property
    def outcomes(self) -> list[str]:
        return [name for line in self.bound.likelihoods for name in line.names]

    @property
    def _outcome_nodes(self) -> list[Node]:
        return [outcome for line in self.bound.likelihoods for outcome in line.outcomes]

    @property
    def groups(self) -> dict[str, int]:
        """Each group effect, and how many levels it has."""
        names = (name for line in self.bound.effects for name in line.names)
        return {name: len(self.layout.levels[name]) for name in names if name not in self.bound.basis_effects}

    @property
    def indexed(self) -> list[str]:
        """The effects, free or group, that the model names. A smooth's own are not among them."""
        hidden = {name for smooth in self.bound.smooths for name in (*smooth.parameters, *smooth.effects)}
        return [name for name in self.bound.indexes if name not in hidden]

    @property
    def smooths(self) -> list[str]:
        return [smooth.name for smooth in self.bound.smooths]

    @property
    def in_time(self) -> list[str]:
        """The group effects whose last index is a time."""
        return [line.names[0] for line in self.bound.effects if isinstance(line.distribution, Process)]

    @property
    def vector(self) -> Floats:
        """The estimates of the parameters and then of the group effects, as `layout` orders them."""
        return self._unknowns.vector.copy()

    @property
    def has_data(self) -> bool:
        return self._problem is not None

    @property
    def problem(self) -> Problem:
        if self._problem is None:
            raise Error(
                "This needs the rows that were fitted, which a saved result does not hold. "
                "Give them back first: result.with_data(data), or on the command line, truetalent show SAVED DATA."
            )
        return self._problem

    def with_data(
        self, data: Any, *, weights: Any = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> Self:
        """A loaded result joined again to the table that it was fitted on, for residuals, profiles and plots.

        `weights` need be given again only if they were a list of numbers.
        """
        before = self.call if isinstance(data, str | PathLike) else {}
        sheet, encoding = before.get("sheet") if sheet is None else sheet, encoding or before.get("encoding")
        source = open_source(data, sheet, encoding, self.literal_cells)
        for column in self.columns.values():
            source.column(column)
        where, weights = self.call.get("where"), self.call.get("weights", weights)
        if weights is None and self.call.get("listed_weights"):
            raise DataError("This was fitted with a list of weights, which is not saved. Give them again as weights=.")
        problem, fields = training.bind(self.parsed, self.formula, source, where, weights)
        if fields["checksums"] != self.checksums:
            raise DataError("These are not the rows that were fitted. Give the same table, in the same order.")
        return replace(self, averages=fields["averages"], _problem=problem, _index=fields["_index"])

    def _marginal(self, request: NewRowsRequest, questions: Sequence[Question]) -> Answers:
        source, line, predictor = request.source, request.line, replace(self.predictor, expected=request.expected)
        names = [name for question in questions for name in question.columns]
        if request.observed:
            return self._asked(request, self._outcome_nodes, names, lambda rows: predictor.scores(rows, questions))
        quantity = request.quantity
        targets = [self._outcome(request.outcome, source) if quantity is None else self._quantity(quantity)]
        if line is not None:
            targets.append(parse(source, line) if isinstance(line, str) else constant(line))
        # As in R, a formula's mean is for one trial or a weight of 1 where rows give none. Odds need the real ones.
        defaults = self.formula.defaults if self.formula and line is None else {}

        def answer(rows: Dataset) -> Predictions:
            return predictor.answer(new_rows.with_defaults(rows, defaults), questions, *targets)

        return self._asked(request, targets, names, answer)

    def _joint(self, request: NewRowsRequest, draws: int, seed: int) -> Answers:
        def simulate(rows: Dataset) -> Predictions:
            check_simulated(draws * rows.n * len(self.outcomes))
            return replace(self.predictor, expected=request.expected).simulate(rows, self._outcome_nodes, draws, seed)

        return self._asked(request, self._outcome_nodes, self.outcomes, simulate)

    def cautions(self, data: Any, **options: Any) -> list[str]:
        """The sentences that `predict` gives as warnings for these rows and options."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PredictionWarning)
            self.predict(data, **options)
        return [str(warning.message) for warning in caught if warning.category is PredictionWarning]

    def unseen(
        self, data: Any, *, where: str | None = None, sheet: str | int | None = None, encoding: str | None = None
    ) -> list[str]:
        levels = [node for node in self.bound.nodes if node.op is LEVEL and node.label[0] in self.groups]
        if not levels:
            return []
        rows, slips = new_rows.read_new(
            self.predictor, self.dates, open_source(data, sheet, encoding, self.literal_cells), levels, where
        )
        return new_rows.newcomers(self.predictor, rows)[1] + slips

    def residuals(
        self,
        data: Any = None,
        *,
        outcome: str | None = None,
        seed: int = 0,
        where: str | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
    ) -> Any:
        """Quantile residuals, which are standard normal if the model is right: row, observed, fitted, residual.

        They are of the fitted rows, or of `data`; `row` is the number that messages give it. A count's is placed at
        random within the percentiles that it covers, by `seed`.
        """
        check_draws(1, seed)
        line, place = self._line(outcome)
        if data is None and (own := [level.label[0] for level in self.bound.residuals]):
            raise Error(
                f"The fitted rows' residuals are the effect {own[0]}. See effects({own[0]!r}), or give new rows."
            )
        names = ("row", "observed", "fitted", "residual")

        def residuals(rows: Dataset) -> Predictions:
            answer = self.predictor.percentiles(rows, line, place, fitted=data is None)
            observed, fitted, _, below, through, above = answer.columns
            return answer._replace(columns=[rows.rows, observed, fitted, _normal_scores(below, through, above, seed)])

        if data is None:
            return self._table(zip(names, residuals(self.problem.data).columns, strict=True), self._index)
        request = NewRowsRequest(open_source(data, sheet, encoding, self.literal_cells), where, observed=True)
        return tabulate(self._asked(request, line.outcomes, names, residuals), request.source)

    def effects(self, name: str | None = None, *, level: float | None = None) -> Any:
        """An effect's levels: its index columns, mean, sd, low, high. The parameters' errors are included."""
        name, columns = self._levels_of(name)
        numbers = self._effect_numbers(name, self._level(level))
        return self._table([*columns.items(), *zip(EFFECT_COLUMNS, numbers, strict=True)])

    def _field(self, name: str | None) -> Field:
        name, columns = self._levels_of(name)
        return effect_field(self._unknowns, name, self.layout.span(name), pl.DataFrame(columns), name in self.in_time)

    def _levels_of(self, name: str | None) -> tuple[str, dict[str, pl.Series]]:
        """The effect that is meant, and its index columns."""
        name = effect_meant(name, self.indexed, self.groups)
        return name, index_columns(name, self.bound, self.layout, self.dates)

    def smooth(self, name: str | None = None, at: ArrayLike | None = None, *, level: float | None = None) -> Any:
        """A smooth's own curve, as it enters the model: its factor if it has one, x, mean, low, high.

        It is given across the fitted range, or `at` these values of x.
        """
        return self._table(smooth_columns(name, at, self._level(level), self.parsed, self.predictor, self.dates))

    def _effect_numbers(self, name: str, level: float) -> Floats:
        return effect_summary(self._unknowns, name, self.layout.span(name), level)

    def curve(self, x: str | None = None, outcome: str | None = None) -> Curve:
        """The fitted mean and its band against one column, with the data in bins."""
        column = None if x is None else self.columns.get(x, x)
        return curve(self._fitted_model(), column, *self._line(outcome))

    @property
    def curve_columns(self) -> list[str]:
        """What `curve` can be drawn against, best first."""
        return choices(self._fitted_model(), self._line(None)[0])

    def _fitted(self) -> Fitted:
        known = self.formula, self.columns, self.dates, self.ranges, self.averages, self.literal_cells
        return Fitted(self.predictor, *known, lambda: self.problem, lambda: self._unknowns, lambda *_: None)

    def _fitted_model(self) -> FittedModel:
        return FittedModel(self.problem, self.predictor, self.level, self.dates)

    @property
    def _final_lines(self) -> list[Likelihood]:
        """The ~ lines whose outcomes are no input to another."""
        lines = self.bound.likelihoods
        return [line for line in lines if not any(feeds(line, other) for other in lines)]

    def _line(self, outcome: str | None) -> tuple[Likelihood, int]:
        """A likelihood line, and an outcome's place in it. By default, the first that is no input to another."""
        lines = self.bound.likelihoods
        if outcome is None:
            return (self._final_lines or lines)[0], 0
        name = self.columns.get(outcome, outcome)
        for line in lines:
            if name in line.names:
                return line, line.names.index(name)
        raise Error(unknown("outcome", outcome, self.outcomes))

    def _outcome(self, text: str | None, source: Source) -> Node:
        """The node of an outcome or an expression of outcomes. Without text, of the only final outcome."""
        if text is None:
            last = self._final_lines
            if len(last) != 1 or len(last[0].names) > 1:
                one, other, *_ = self.outcomes * 2
                raise Error(
                    f"This model has several outcomes: {listed(self.outcomes)}. Choose one with outcome={one!r}, "
                    f"or give an expression such as outcome='{one} - {other}'."
                )
            return last[0].outcomes[0]
        if not isinstance(text, str):
            raise Error(f"outcome is {str(text)[:40]}. Give a name or an expression, as text.")
        named = dict(zip(self.outcomes, self._outcome_nodes, strict=True))
        meanings = {**self.bound.definitions, **named}
        names = {name: name for name in (*source.names, *self.columns.values())} | self.columns
        node = parse_expression(text, NamedColumns(names | {name: name for name in meanings}))
        (node,) = substitute([node], {leaf(COLUMN, name): meaning for name, meaning in meanings.items()})
        if set(named.values()).isdisjoint(in_row([node])):
            raise ModelError(f"{text!r} is not made of this model's outcomes. Write it in terms of {listed(named)}.")
        return node

    def _quantity(self, name: str) -> Node:
        definitions = self.bound.definitions
        if not isinstance(name, str) or (name not in definitions and name not in self.layout.places):
            advice = " Name a part of the model first, with a line such as p = logistic(a + b*x)."
            raise Error(unknown("definition", name, definitions) + ("" if definitions else advice))
        return definitions.get(name) or leaf(PARAMETER, name)

    def _asked(
        self,
        request: NewRowsRequest,
        targets: Sequence[Node],
        names: Sequence[str],
        work: Callable[[Dataset], Predictions],
    ) -> Answers:
        """Read what the targets need of the new rows, do the work on them, and name its columns."""
        source, predictor = request.source, self.predictor
        if request.expected and not any(
            n.rowwise for line in self.bound.likelihoods for n in OutcomeLine((), line.distribution.predictive()).trials
        ):
            raise Error("This model reads no trials. Leave out `expected`, and give what is uncertain a ~ line.")
        if request.observed:
            lines = [line for line in self.bound.likelihoods if not set(line.outcomes).isdisjoint(targets)]
            roots = [*targets, *(argument.node for line in lines for argument in line.distribution.arguments())]
        else:
            roots = query_for(self.bound, *targets).roots
        if request.line is not None:
            roots.append(targets[-1])  # a line is read from the table, even if it is the outcome's own column
        aliases = new_rows.aliases_in(self.bound, roots)
        roots += [term for alias in aliases for term in alias.terms]
        rows, cautions = new_rows.read_new(predictor, self.dates, source, roots, request.where)
        if self.formula:
            check_levels(self.formula, source, request.where)
        try:
            answer = work(rows)
        except AbsentColumn as absent:
            raise DataError(f"The model needs {absent.name}. {unknown('column', absent.name, source.names)}") from None
        if not request.observed:
            cautions += new_rows.extrapolations(predictor, self.ranges, self.dates, rows, targets)
        cautions += new_rows.diagnosis_notes(answer, rows, getattr(self, "doubts", {}))
        columns, (blank, why) = dict(zip(names, answer.columns, strict=True)), new_rows.inestimable(aliases, rows)
        if why:
            columns |= {name: np.where(blank, np.nan, columns[name]) for name in names if name not in _OBSERVED}
        unseen = None if request.line is None else new_rows.newcomers(predictor, rows)[0]
        return Answers([], columns, cautions + why, rows.rows, unseen)

    def _table(self, columns: Any, index: Any = None) -> Any:
        return as_kind(pl.DataFrame(dict(columns), nan_to_null=True), self.frame_kind, index)

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process is as a loaded one: expressions are rebuilt there, and the rows stay behind."""
        saved = self.for_saving()
        return {name: None if name[0] == "_" else getattr(saved, name) for name in self.__dataclass_fields__}

    def __copy__(self) -> Self:
        """A copy in this process keeps the rows."""
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self, notes=list(self.notes), call=deepcopy(self.call, memo))


def _normal_scores(below: Floats, through: Floats, above: Floats, seed: int) -> Floats:
    """From the log chances of less than each outcome, of no more than it, and of more, by whichever tail is nearer."""
    share = np.random.default_rng(seed).uniform(1e-9, 1 - 1e-9, len(below))
    with np.errstate(all="ignore"):
        mass = np.where(through > below, through + np.log(-np.expm1(below - through)), -np.inf)
        lower = np.logaddexp(below, mass + np.log(share))
        censored = (through > -1e-12) & (above > -20)  # its percentiles reach to the top
        upper = np.logaddexp(np.where(censored, -np.inf, above), mass + np.log1p(-share))
        return np.asarray(np.where(lower < -np.log(2), ndtri_exp(lower), -ndtri_exp(upper)))
