"""What a model's mean reads, as factors with their levels and numbers with their averages, and rows that set them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import DataError, Error, listed, unknown
from truetalent.io.cells.dates import as_dates
from truetalent.io.readers.source import open_source
from truetalent.language import functions as f
from truetalent.language.expression import parse_expression
from truetalent.language.formulas.formula import Formula
from truetalent.language.graph import COLUMN, CONSTANT, LEVEL, TEXT, Node, leaf, walk
from truetalent.language.model import from_table
from truetalent.language.program import evaluate
from truetalent.language.statements import NamedColumns
from truetalent.model.dataset import Dataset, Labels, level_name
from truetalent.model.problem import Problem
from truetalent.predict.marginal import inputs_of
from truetalent.predict.predictor import Predictor
from truetalent.predict.unknowns import Unknowns
from truetalent.results.new_rows import read_new

MAX_CELLS = 1_000_000
OTHER = "(other)"  # the level of the rows that meet none of a model's comparisons
_ALL_ROWS = 1 - 1e-9  # as a sum of shares


class Fitted(NamedTuple):
    """What is needed to read a fit or a posterior."""

    predictor: Predictor
    formula: Formula | None
    columns: Mapping[str, str]
    dates: Sequence[str]
    ranges: Mapping[str, tuple[float, float]]
    averages: Mapping[str, float]
    literal_cells: bool
    problem: Callable[[], Problem]  # which refuses, if the rows were not kept
    integrated: Callable[[], Unknowns]  # the errors for what involves spreads or effects, which may take work
    profiled: Callable[[Node, float], tuple[float, float] | None]  # a better interval than the delta method's

    def is_variable(self, name: str) -> bool:
        """Rather than a parameter. A formula's number is both, and counts as its coefficient."""
        terms = [term.label for term in self.formula.predictors if term.levels] if self.formula else []
        return name in (*self.columns, *self.columns.values(), *terms) and name not in self.predictor.layout.places


class Variable(NamedTuple):
    name: str
    column: str | None  # none for a formula's factor of an expression
    levels: list[Any]  # as a table would hold them, the reference first; a number has none
    shown: list[Any]  # the same, for the user
    conditions: Sequence[Node] = ()  # that pick out each level, where there is no column to set


class Setting(NamedTuple):
    """Some values of a variable, and what the model reads at each."""

    name: str
    shown: pl.Series
    data: Dataset


def _key(node: Node) -> str:
    return str(node.label) if node.op is COLUMN else repr(node)


def _compared(node: Node) -> tuple[str, Any] | None:
    """The column and the value of a test such as position == "C"."""
    sides = {side.op: side.label for side in node.args} if node.op in (f.equal, f.unequal) else {}
    value = sides.get(TEXT, sides.get(CONSTANT))
    return (sides[COLUMN], value) if COLUMN in sides and value is not None else None


def averages_of(problem: Problem, is_formula: bool) -> dict[str, float]:
    """The mean of each number that a model takes in, and in model text the share of rows that meet each equality."""
    model, numbers, weights = problem.model, problem.data.numbers, problem.weights
    outcomes = sum(len(line.outcomes) for line in model.likelihoods)  # which come first among the roots
    nodes = walk(model.roots[outcomes:], stop=from_table)
    tests = [] if is_formula else [node for node in nodes if _compared(node)]
    columns = {_key(node): evaluate(node, numbers) for node in [*filter(numbers.__contains__, nodes), *tests]}
    return {key: float(x.mean() if weights is None else weights @ x / weights.sum()) for key, x in columns.items()}


class Variables:
    """Those of one expression. Group columns are among them, but are never balanced."""

    def __init__(self, roots: Sequence[Node], fitted: Fitted) -> None:
        predictor, formula = fitted.predictor, fitted.formula
        self.roots, self.predictor, self.dates, self.averages = roots, predictor, fitted.dates, fitted.averages
        self._literal = fitted.literal_cells
        self.known: dict[str, Variable] = {}
        self._names = dict(fitted.columns)
        self._only_in: dict[str, str] = {}  # columns that one factor is made of, each with that factor
        nodes = walk(roots)
        if formula:
            self._add_terms(
                formula,
                NamedColumns({name: name for term in formula.predictors for name in term.columns} | self._names),
            )
        for name, index in (node.label for node in nodes if node.op is LEVEL):
            for column, levels in zip(index, predictor.layout.levels[name].values, strict=True):
                self.known.setdefault(column, Variable(column, column, *[self._as_given(column, levels)] * 2))
        if not formula:
            self._add_comparisons(nodes)
        conditions = {node for variable in self.known.values() for node in variable.conditions}
        for root in roots:
            for node in walk(inputs_of(root, conditions), stop=conditions.__contains__):
                if node.op is COLUMN:
                    self.known.setdefault(node.label, Variable(node.label, node.label, [], []))

    def _as_given(self, column: str, levels: list[Any]) -> list[Any]:
        return as_dates(np.array(levels)).to_list() if column in self.dates else levels

    def _add_terms(self, formula: Formula, columns: NamedColumns) -> None:
        for term in (term for term in formula.predictors if term.levels):
            node = parse_expression(term.expression, columns)
            conditions = [parse_expression(text, columns) for text in term.conditions]
            if node.op is COLUMN:
                levels = [test[1] for test in map(_compared, conditions) if test]
                is_plain = all(level_name([level]) == name for level, name in zip(levels, term.levels, strict=True))
                shown = [int(x) if isinstance(x, float) and all(y % 1 == 0 for y in levels) else x for x in levels]
                self.known[node.label] = Variable(node.label, node.label, levels, shown if is_plain else term.levels)
                self._names[term.label] = node.label
                continue
            # A condition on a column that the model also uses, as in age + I(age > 30), follows that column.
            others = {name for other in formula.predictors if other is not term for name in other.columns}
            if node.op not in f.CONDITIONS or others.isdisjoint(term.columns):
                self.known[term.label] = Variable(term.label, None, term.levels, term.levels, conditions)
                if len(term.columns) == 1 and term.columns[0] not in others:  # age can only mean cut(age, ...)
                    self._only_in[term.columns[0]] = term.label

    def _add_comparisons(self, nodes: Sequence[Node]) -> None:
        """A column that model text only tests for equality is a factor of the values that it names, and of the rest."""
        shares: dict[str, dict[Any, float]] = {}
        for node in nodes:
            if (test := _compared(node)) and _key(node) in self.averages:
                share = self.averages[_key(node)]
                shares.setdefault(test[0], {})[test[1]] = share if node.op is f.equal else 1 - share
        measured = {arg.label for node in nodes if not _compared(node) for arg in node.args if arg.op is COLUMN}
        for column in [column for column in shares if column not in measured and column not in self.known]:
            levels = sorted((level for level, share in shares[column].items() if share > 0), key=_in_order)
            shown = [level_name([level]) for level in levels]
            if sum(shares[column].values()) < _ALL_ROWS:
                is_text = any(isinstance(level, str) for level in shares[column])
                levels, shown = [OTHER if is_text else max(shares[column]) + 1, *levels], [OTHER, *shown]
            self.known[column] = Variable(column, column, levels, shown)

    def named(self, name: object) -> Variable:
        key = self._names.get(str(name), str(name))
        variable = self.known.get(key) or self.known.get(self._only_in.get(key, key))
        if variable is None:
            raise Error(unknown("variable in this mean called", name, self.known))
        return variable

    def setting(self, variable: Variable, values: Any = None) -> Setting:
        """At these values; a factor's are by default all of its levels."""
        if values is not None:
            values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
            if not values:
                raise Error(f"at gives no value for {variable.name}. Give one or more, or leave it out.")
        if not variable.levels:
            return self._numbers(variable, values)
        places = range(len(variable.levels)) if values is None else _places(variable, values)
        shown = pl.Series(variable.name, [variable.shown[place] for place in places], strict=False)
        if variable.column is None:
            numbers = {node: 1.0 * np.equal(places, i) for i, node in enumerate(variable.conditions)}
            return Setting(variable.name, shown, Dataset(numbers, {}, np.arange(len(shown))))
        cells = pl.Series(variable.column, [variable.levels[place] for place in places], strict=False)
        return Setting(variable.name, shown, self._read(cells))

    def _numbers(self, variable: Variable, values: list[Any] | None) -> Setting:
        name, kind = variable.name, "date" if variable.name in self.dates else "number"
        if values is None:
            raise Error(f"{name} is a {kind}, so it has no levels. Give the values to take it at, with `at`.")
        cells = pl.Series(name, values, strict=False)
        with suppress(DataError):
            data = self._read(cells)
            numbers = data.numbers.get(leaf(COLUMN, name))
            if numbers is None:  # the model only compares it, or fills its blanks
                return Setting(name, cells, data)
            if np.isfinite(numbers).all():
                return Setting(name, pl.Series(name, as_dates(numbers) if name in self.dates else numbers), data)
        raise Error(f"`at` gives {name} as {listed(map(repr, values))}, but each of its values must be a {kind}.")

    def _read(self, cells: pl.Series) -> Dataset:
        """As new rows are read."""
        source = open_source(cells.to_frame(), literal=self._literal)
        return read_new(self.predictor, self.dates, source, self.roots, None)[0]

    def typical(self, node: Node) -> Floats:
        """The average, over the fitted rows, of a number that the table supplied."""
        if _key(node) not in self.averages:
            raise Error(
                f"This needs the average of {listed(part.label for part in walk([node]) if part.op is COLUMN)}, which "
                "this saved result does not hold. Give its value in `at`, or the rows with result.with_data(data)."
            )
        return np.array([self.averages[_key(node)]])


def _in_order(level: Any) -> tuple[bool, Any]:
    return isinstance(level, str), level


def _places(variable: Variable, values: Sequence[Any]) -> list[int]:
    places = {level_name([level]): i for levels in (variable.levels, variable.shown) for i, level in enumerate(levels)}
    names = [str(value).upper() if isinstance(value, bool) else level_name([value]) for value in values]
    for name in (name for name in names if name not in places):
        raise Error(unknown(f"level of {variable.name}", name, [level_name([level]) for level in variable.shown]))
    return [places[name] for name in names]


def crossed(settings: Sequence[Setting]) -> tuple[pl.DataFrame, Dataset]:
    """Every combination, with the first setting changing fastest: as the user sees it, and as the model does."""
    shape = [len(setting.shown) for setting in settings]
    if (size := math.prod(shape)) > MAX_CELLS:
        raise Error(f"That is {size:,} combinations; the limit is {MAX_CELLS:,}. Choose some levels, with `at`.")
    places = np.unravel_index(np.arange(size), shape, order="F") if settings else ()
    numbers: dict[Node, Floats] = {}
    labels: dict[str, Labels] = {}
    for setting, chosen in zip(settings, places, strict=True):
        data = setting.data.take(chosen)
        numbers, labels = numbers | data.numbers, labels | data.labels
    keys = pl.DataFrame([setting.shown.gather(chosen) for setting, chosen in zip(settings, places, strict=True)])
    return keys, Dataset(numbers, labels, np.arange(size))
