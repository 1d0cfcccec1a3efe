"""What a fit and a posterior share: predictions, odds, simulations, quantile residuals and effects."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from scipy.special import ndtri_exp

from truetalent.arrays import Floats
from truetalent.errors import DataError, Error, ModelError, check_level, listed, unknown
from truetalent.io.cells.dates import as_dates
from truetalent.io.readers.frames import as_kind
from truetalent.io.readers.source import Source, open_source
from truetalent.io.requests.expressions import parse
from truetalent.language.expression import parse_expression
from truetalent.language.graph import COLUMN, LEVEL, PARAMETER, Node, constant, leaf, substitute
from truetalent.language.model import Model
from truetalent.language.processes import Process
from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.dataset import Dataset
from truetalent.model.layout import Layout
from truetalent.model.problem import Problem
from truetalent.predict.blocks import Predictions
from truetalent.predict.estimates import effect_summary
from truetalent.predict.history import History
from truetalent.predict.predictor import Predictor
from truetalent.predict.queries import AbsentColumn, feeds, in_row, query_for
from truetalent.predict.unknowns import Unknowns
from truetalent.results import new_rows, training
from truetalent.results.base import Result

if TYPE_CHECKING:
    from truetalent.results.curve import Curve, FittedModel

MAX_SIMULATED = 100_000_000  # draws times rows times outcomes


class PredictionWarning(UserWarning):
    """A caution that goes with a table of predictions, such as that a row lies outside the fitted range."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModelResult(Result):
    model: str
    columns: dict[str, str]  # each name that was read as a column, and the column
    layout: Layout
    n: int | float  # rows, each counted by its weight
    level: float
    ranges: dict[str, tuple[float, float]]  # of the numeric columns
    dates: list[str]  # the columns that held dates
    checksums: tuple[int, int]  # of the outcomes with their weights, and of all the columns
    history: History | None  # the only training rows that are saved: those that past() goes on from
    _problem: Problem | None = None

    @property
    def _unknowns(self) -> Unknowns:
        raise NotImplementedError

    @cached_property
    def parsed(self) -> Model:
        return parse_model(self.model, NamedColumns(self.columns))

    @cached_property
    def bound(self) -> Model:
        """The model, with mean(), sd() and spline() written out."""
        return self._problem.model if self._problem else self.layout.bind(self.parsed)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.bound, self.layout, self._unknowns, self.history)

    @property
    def outcomes(self) -> list[str]:
        return [name for line in self.bound.likelihoods for name in line.names]

    @property
    def groups(self) -> dict[str, int]:
        """Each group effect, and how many levels it has."""
        return {name: len(self.layout.levels[name]) for line in self.bound.effects for name in line.names}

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

    def with_data(self, data: Any, *, weights: Any = None, sheet: str | int | None = None) -> Self:
        """A loaded result joined again to the table that it was fitted on, for residuals, profiles and plots.

        `weights` need be given again only if they were a list of numbers.
        """
        source = open_source(
            data, self.call.get("sheet") if sheet is None and isinstance(data, str | PathLike) else sheet
        )
        for column in self.columns.values():
            source.column(column)
        where, weights = self.call.get("where"), self.call.get("weights", weights)
        problem, fields = training.read_problem(self.model, source, where, weights=weights)
        if fields["checksums"] != self.checksums:
            raise DataError("These are not the rows that were fitted. Give the same table, in the same order.")
        return replace(self, _problem=problem)

    def predict(
        self,
        data: Any,
        *,
        quantity: str | None = None,
        outcome: str | None = None,
        level: float | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
    ) -> Any:
        """A row for each row of `data`: mean, low and high (of the mean), outcome_low and outcome_high.

        Both intervals include the errors of parameters and effects. A row that lacks an input gets nulls.

        quantity  a definition to predict in place of the outcome; it has only mean, low and high
        outcome   with several outcomes, one of them or an expression of them
        level     the intervals' width, if not that of the fit
        """
        source, level = open_source(data, sheet), self.level if level is None else level
        check_level(level)
        if quantity is not None and outcome is not None:
            raise Error("Give quantity or outcome, not both: one names a definition, and the other what is observed.")
        target = self._outcome(outcome, source) if quantity is None else self._quantity(quantity)
        work = self.predictor.predict if quantity is None else self.predictor.mean
        _, answer = self._asked(source, where, [target], lambda rows: work(rows, target, level))
        return self._table(source, zip(["mean", "low", "high", "outcome_low", "outcome_high"], answer, strict=False))

    def odds(
        self,
        data: Any,
        line: float | str,
        *,
        outcome: str | None = None,
        where: str | None = None,
        sheet: str | int | None = None,
    ) -> Any:
        """For each row of `data`, the chances that the outcome is over the line, under it, or equal to it (push).

        line     a number, or a column or expression
        outcome  with several outcomes, one of them or an expression of them, such as "home - away"
        """
        source = open_source(data, sheet)
        if not isinstance(line, str) and not (isinstance(line, Real) and np.isfinite(float(line))):
            raise Error(f"line is {str(line)[:40]}. Give a number, or the name of a column.")
        target, node = self._outcome(outcome, source), parse(source, line) if isinstance(line, str) else constant(line)
        _, answer = self._asked(source, where, [target, node], lambda rows: self.predictor.odds(rows, target, node))
        return self._table(source, zip(["over", "under", "push"], answer, strict=True))

    def simulate(
        self, data: Any, draws: int = 1000, *, seed: int = 0, where: str | None = None, sheet: str | int | None = None
    ) -> Any:
        """Possible outcomes: draw, row (both from 0, with rows in the order of `predict`'s), and each outcome.

        The rows of one draw share its parameters and effects, those of unseen levels too, so they can be added up.
        """
        for name, number, least in (("draws", draws, 1), ("seed", seed, 0)):
            if not isinstance(number, Integral) or number < least:
                raise Error(f"{name} is {number!r}. Give a whole number, {least} or more.")
        source, lines = open_source(data, sheet), self.bound.likelihoods
        targets = [outcome for line in lines for outcome in line.outcomes]

        def work(rows: Dataset) -> Predictions:
            if draws * rows.n * len(targets) > MAX_SIMULATED:
                raise Error(
                    f"That is more than {MAX_SIMULATED:,} simulated values. Ask for fewer draws, or fewer rows."
                )
            return self.predictor.simulate(rows, targets, draws, seed)

        rows, answer = self._asked(source, where, targets, work)
        columns = {"draw": np.repeat(np.arange(draws), rows.n), "row": np.tile(np.arange(rows.n), draws)}
        for name, values in zip(self.outcomes, answer, strict=True):
            columns[f"{name}_outcome" if name in columns else name] = values.ravel()
        return self._table(source, columns.items())

    def cautions(self, data: Any, **options: Any) -> list[str]:
        """The sentences that `predict` gives as warnings for these rows and options."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PredictionWarning)
            self.predict(data, **options)
        return [str(warning.message) for warning in caught if warning.category is PredictionWarning]

    def unseen(self, data: Any, *, where: str | None = None, sheet: str | int | None = None) -> list[str]:
        """Sentences that name what `predict` would take for new groups in these rows, such as a misspelt name."""
        levels = [node for node in self.bound.nodes if node.op is LEVEL and node.label[0] in self.groups]
        if not levels:
            return []
        return new_rows.newcomers(
            self.predictor, new_rows.read_new(self.predictor, self.dates, open_source(data, sheet), levels, where)
        )

    def residuals(
        self,
        data: Any = None,
        *,
        outcome: str | None = None,
        seed: int = 0,
        where: str | None = None,
        sheet: str | int | None = None,
    ) -> Any:
        """Quantile residuals, which are standard normal if the model is right: row, observed, fitted, residual.

        They are of the fitted rows, or of `data`; `row` is the number that messages give it. A count's is placed at
        random within the percentiles that it covers, by `seed`.
        """
        line, place = self._line(outcome)
        if data is None:
            source, rows = None, self.problem.data
            answer = self.predictor.percentiles(rows, line, place, fitted=True).columns
        else:
            source, work = open_source(data, sheet), partial(self.predictor.percentiles, line=line, place=place)
            rows, answer = self._asked(source, where, line.outcomes, work, observed=True)
        observed, fitted, _, below, through, above = answer
        columns = {
            "row": rows.rows,
            "observed": observed,
            "fitted": fitted,
            "residual": _normal_scores(below, through, above, seed),
        }
        return self._table(source, columns.items())

    def effects(self, name: str | None = None, *, level: float | None = None) -> Any:
        """An effect's levels: its index columns, mean, sd, low, high. The parameters' errors are included."""
        indexes, level = self.bound.indexes, self.level if level is None else level
        check_level(level)
        if name is None and len(choices := self.groups or indexes) == 1:
            (name,) = choices
        if name is None or name not in indexes:
            if not indexes:
                raise Error("This model has no effects. One is written with an index, such as skill[player].")
            raise Error(
                f"Name an effect: {listed(indexes, 'or')}." if name is None else unknown("effect", name, indexes)
            )
        levels, columns = self.layout.levels[name], {}
        for column, values, codes in zip(indexes[name][0], levels.values, levels.codes, strict=True):
            series = as_dates(np.array(values)) if column in self.dates else pl.Series(values, strict=False)
            columns[f"{column}_level" if column in ("mean", "sd", "low", "high") else column] = series.gather(codes)
        numbers = effect_summary(self._unknowns, name, self.layout.span(name), level)
        return self._table(None, [*columns.items(), *zip(["mean", "sd", "low", "high"], numbers, strict=True)])

    def curve(self, x: str | None = None, outcome: str | None = None) -> "Curve":
        """The fitted mean and its band against one column, with the data in bins."""
        from truetalent.results.curve import curve

        column = None if x is None else self.columns.get(x, x)
        return curve(self._fitted_model(), column, *self._line(outcome))

    @property
    def curve_columns(self) -> list[str]:
        """What `curve` can be drawn against, best first."""
        from truetalent.results.curve import choices

        return choices(self._fitted_model(), self._line(None)[0])

    def _fitted_model(self) -> "FittedModel":
        from truetalent.results.curve import FittedModel

        return FittedModel(self.problem, self.predictor, self.level, self.dates)

    def _line(self, outcome: str | None) -> tuple[Any, int]:
        """A likelihood line, and an outcome's place in it. By default, the first that is no input to another."""
        lines = self.bound.likelihoods
        if outcome is None:
            return next((line for line in lines if not any(feeds(line, other) for other in lines)), lines[0]), 0
        for line in lines:
            if (name := self.columns.get(outcome, outcome)) in line.names:
                return line, line.names.index(name)
        raise Error(unknown("outcome", outcome, self.outcomes))

    def _outcome(self, text: str | None, source: Source) -> Node:
        lines = self.bound.likelihoods
        if text is None:
            last = [line for line in lines if not any(feeds(line, other) for other in lines)]
            if len(last) != 1 or len(last[0].names) > 1:
                one, other, *_ = self.outcomes * 2
                raise Error(
                    f"This model has several outcomes: {listed(self.outcomes)}. Choose one with outcome={one!r}, "
                    f"or give an expression such as outcome='{one} - {other}'."
                )
            return last[0].outcomes[0]
        if not isinstance(text, str):
            raise Error(f"outcome is {str(text)[:40]}. Give a name or an expression, as text.")
        named = {name: node for line in lines for name, node in zip(line.names, line.outcomes, strict=True)}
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
            advice = (
                "" if definitions else " Name a part of the model first, with a line such as p = logistic(a + b*x)."
            )
            raise Error(unknown("definition", name, definitions) + advice)
        return definitions.get(name) or leaf(PARAMETER, name)

    def _asked(
        self,
        source: Source,
        where: str | None,
        targets: Sequence[Node],
        work: Callable[[Dataset], Predictions],
        observed: bool = False,
    ) -> tuple[Dataset, Floats]:
        """The new rows and the answer for them, with its cautions given. `observed` outcomes are read as well."""
        lines = [line for line in self.bound.likelihoods if not set(line.outcomes).isdisjoint(targets)]
        arguments = [argument.node for line in lines for argument in line.distribution.arguments()]
        roots = [*targets, *arguments] if observed else query_for(self.bound, *targets).roots
        rows = new_rows.read_new(self.predictor, self.dates, source, roots, where)
        try:
            answer = work(rows)
        except AbsentColumn as absent:
            raise DataError(f"The model needs {absent.name}. {unknown('column', absent.name, source.names)}") from None
        notes = [] if observed else new_rows.extrapolations(self.predictor, self.ranges, self.dates, rows, targets)
        for note in notes + new_rows.diagnosis_notes(answer, rows, getattr(self, "doubts", {})):
            warnings.warn(note, PredictionWarning, stacklevel=3)
        return rows, answer.columns

    def _table(self, source: Source | None, columns: Any) -> Any:
        frame = pl.DataFrame(dict(columns), nan_to_null=True)
        return as_kind(frame, source.frame_kind if source else self.frame_kind)

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process is as a loaded one: expressions are rebuilt there, and the rows stay behind."""
        return {name: None if name[0] == "_" else getattr(self, name) for name in self.__dataclass_fields__}


def _normal_scores(below: Floats, through: Floats, above: Floats, seed: int) -> Floats:
    """From the log chances of less than each outcome, of no more than it, and of more, by whichever tail is nearer."""
    share = np.random.default_rng(seed).uniform(1e-9, 1 - 1e-9, len(below))
    with np.errstate(all="ignore"):
        mass = np.where(through > below, through + np.log(-np.expm1(below - through)), -np.inf)
        lower = np.logaddexp(below, mass + np.log(share))
        censored = (through > -1e-12) & (above > -20)  # its percentiles reach to the top
        upper = np.logaddexp(np.where(censored, -np.inf, above), mass + np.log1p(-share))
        return np.asarray(np.where(lower < -0.7, ndtri_exp(lower), -ndtri_exp(upper)))
