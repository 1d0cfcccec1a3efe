"""Read the columns that a formula names, and lower it to model text for those rows."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, ModelError, listed, unknown
from truetalent.io.cells.dates import as_dates, is_date
from truetalent.io.cells.labels import sorted_codes
from truetalent.io.readers.source import Source
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.expressions import as_operand, parse
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.translate import levels_of
from truetalent.language.formulas.coding import MAX_COEFFICIENTS, Factor
from truetalent.language.formulas.families import family_named
from truetalent.language.formulas.formula import Formula
from truetalent.language.formulas.lowering import Lowered, Writer, bracketed
from truetalent.language.formulas.statement import ParsedFormula, parse_formula
from truetalent.language.formulas.terms import Variable
from truetalent.language.functions import CONDITIONS
from truetalent.language.graph import COLUMN, Node
from truetalent.language.syntax import quoted_text

_SIGNS = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"  # in the order of Unicode's collation
_GRADE = re.compile(r"([0-9](?![0-9])|[A-Za-z]$)")  # a name that sorts into its place: B, or 2 (fair)


class FormulaOptions(NamedTuple):
    """What a verb takes beside a formula, and refuses beside model text."""

    family: str | None = None
    link: str | None = None
    dispersion: str | None = None
    zero: str | None = None
    reference: Mapping[str, Any] | None = None

    def check_none_given(self) -> None:
        if given := [name for name, value in self._asdict().items() if value is not None]:
            raise ModelError(
                f"Only a formula, such as y ~ x + (1 | g), takes {listed(given)}. Model text says it all: leave it out."
            )


def lower(text: str, source: Source, where: str | None, weights: Any, options: FormulaOptions) -> Lowered:
    """The model text for a formula."""
    if not isinstance(weights, str | None):
        raise Error("With a formula, weights is a column or an expression. Add the numbers to the table as a column.")
    family = family_named(options.family, options.link)
    if weights is not None:
        weights = as_operand(source, weights)
    parsed = parse_formula(text, source, family, weights, options.dispersion, options.zero)
    values = _values(parsed, source, where)
    if family.name == "ordered":
        _check_order(parsed.outcome, values[parsed.outcome], source)
    for name, level in (options.reference or {}).items():
        factors = {variable: own for variable, own in values.items() if isinstance(own, Factor)}
        named = [v for v in factors if v.label == name or parse(source, v.expression).label == source.find(name)]
        if not named:
            raise ModelError(f"In reference: {unknown('factor', name, [variable.label for variable in factors])}")
        values |= {variable: _with_reference(variable, factors[variable], level) for variable in named}
    return Writer(parsed, source, values).lowered()


def _values(parsed: ParsedFormula, source: Source, where: str | None) -> dict[Variable, Floats | Factor]:
    """The outcome and each variable, in the rows that have them all and a weight above 0."""
    nodes = {variable: parse(source, variable.expression) for variable in [parsed.outcome, *parsed.variables]}
    factors = [variable for variable, node in nodes.items() if _is_factor(parsed, variable, node, source)]
    if factors and source.lazy:
        source = Source(source.table)  # levels are found in memory, in the cells that their conditions will see
    words = [variable for variable in factors if _holds_words(nodes[variable], source)]
    # Of an offset only the blanks matter here. Its value may be the log of no exposure, which the model allows.
    asked = {v: f"{bracketed(v.expression)} > 0" if v.kind == "offset" else v.expression for v in nodes}
    numbers = [asked[variable] for variable in nodes if variable not in words]
    numbers += filter(None, [parsed.failures, parsed.weights])
    labels = [variable.expression for variable in [*parsed.indexes, *words]]
    rows = read(source, Request(numbers=numbers, labels=labels, where=where))
    # A negative weight is kept here, to be refused by row with the model's other data.
    kept = rows.numbers[parsed.weights] != 0 if parsed.weights else slice(None)
    if not len(rows.rows[kept]):
        raise DataError("There are no rows to fit. Check the filter, the weights and the blank cells.")
    values: dict[Variable, Floats | Factor] = {}
    for variable, node in nodes.items():
        if variable in factors:
            places = np.searchsorted(source.table.rows, rows.rows[kept])
            values[variable] = _as_written(variable, _factor(variable, node, source, places))
        else:
            values[variable] = rows.numbers[asked[variable]][kept]
    return values


def _dtype(node: Node, source: Source) -> pl.DataType | None:
    return source.sample([node.label]).as_given(node.label).dtype if node.op is COLUMN else None


def _holds_words(node: Node, source: Source) -> bool:
    """Text, even if it is only yes and no, which elsewhere are read as 1 and 0."""
    if node.op is not COLUMN:
        return False
    cells = source.sample([node.label]).column(node.label)
    return source.is_text(node.label) or (cells.dtype == pl.String and not cells.str.contains("[0-9]").any())


def _is_logical(node: Node, source: Source) -> bool:
    return node.op in CONDITIONS or _dtype(node, source) == pl.Boolean


def _is_factor(parsed: ParsedFormula, variable: Variable, node: Node, source: Source) -> bool:
    """As in R: text, categories and truth values are factors, though a true outcome is simply a 1."""
    is_outcome = variable == parsed.outcome
    if variable.kind == "factor" or (is_outcome and parsed.family.name == "ordered"):
        return True
    if variable.kind != "plain" or variable.label.startswith("as.numeric("):
        return False
    if is_outcome:
        return node.op is COLUMN and source.is_text(node.label)
    return _holds_words(node, source) or _is_logical(node, source) or _dtype(node, source) in (pl.Enum, pl.Categorical)


def _factor(variable: Variable, node: Node, source: Source, places: Ints) -> Factor:
    """Its levels are those that occur, in sorted order or a categorical's own."""
    table = InMemory(source.table)
    cells = (table.run(table.text(node.label)) if _holds_words(node, source) else table.numbers(node)).gather(places)
    codes, distinct = sorted_codes(cells)
    if len(distinct) > MAX_COEFFICIENTS:
        raise DataError(
            f"{variable.label} has {len(distinct):,} levels; the limit is {MAX_COEFFICIENTS:,}. If it should hold "
            "numbers, mend its other cells. Otherwise give it a group term, such as (1 | player)."
        )
    levels, x = distinct.to_list(), bracketed(variable.expression)
    if cells.dtype == pl.String:
        names, literals = levels, [quoted_text(level) for level in levels]
    elif node.op is COLUMN and is_date(source.table.numbers(node.label).values):
        names = [str(date) for date in as_dates(distinct.to_numpy())]
        literals = [quoted_text(name) for name in names]
    else:
        if not all(map(math.isfinite, levels)):
            raise DataError(f"{variable.label} is not finite in every row. Filter those rows out with `where`.")
        literals = [repr(level).removesuffix(".0") for level in levels]
        names = [str(bool(level)).upper() if _is_logical(node, source) else f"{level:.15g}" for level in levels]
    factor = Factor(names, [f"{x} == {literal}" for literal in literals], codes)
    if cells.dtype == pl.String:
        factor = factor.reordered(sorted(range(len(names)), key=lambda place: _collated(levels[place])))
    dtype, names = _dtype(node, source), factor.names
    own_order = {name: rank for rank, name in enumerate(levels_of(dtype) if dtype else [])}
    return factor.reordered(sorted(range(len(names)), key=lambda place: own_order.get(names[place], len(own_order))))


def _as_written(variable: Variable, factor: Factor) -> Factor:
    """With the order, the names and the reference that the formula gives its levels."""
    values, names, reference = variable.levels
    if values:
        if others := [name for name in factor.names if name not in values]:
            if variable.label.startswith("cut("):
                raise DataError(f"Some rows lie outside {variable.label}. Widen its breaks, as with -Inf and Inf.")
            raise DataError(f"{variable.label} lacks {listed(others)}. List every level, or filter rows with `where`.")
        factor = factor.reordered([factor.names.index(value) for value in values if value in factor.names])
    if names:
        values = values or tuple(factor.names)
        if len(names) != len(values):
            raise DataError(f"{variable.label} needs a label for each of its levels: {listed(values)}.")
        factor = factor._replace(names=[names[values.index(name)] for name in factor.names])
    return factor if reference is None else _with_reference(variable, factor, reference)


def _check_order(outcome: Variable, grades: Floats | Factor, source: Source) -> None:
    """Refuse grades that only the alphabet puts in order, where high comes before low and medium."""
    node = parse(source, outcome.expression)
    if outcome.levels.values or not isinstance(grades, Factor) or not _holds_words(node, source):
        return
    marks = [match[1] for name in grades.names if (match := _GRADE.match(name))]
    if len(set(marks)) < len(grades.names) and not levels_of(_dtype(node, source) or pl.String()):
        raise DataError(
            f"Nothing says in what order {outcome.label}'s grades come. List them from lowest to highest, by putting "
            f"these in order: factor({outcome.expression}, levels = c({', '.join(map(quoted_text, grades.names))}))."
        )


def _collated(name: str) -> tuple[list[int], str]:
    """Dictionary order, in which R sorts levels: signs, digits, then letters whatever their case or accents."""
    bare = (c for c in unicodedata.normalize("NFD", name.casefold()) if not unicodedata.combining(c))
    return [_SIGNS.index(c) if c in _SIGNS else len(_SIGNS) + ord(c) for c in bare], name.swapcase()


def _with_reference(variable: Variable, factor: Factor, level: object) -> Factor:
    name = str(level).upper() if isinstance(level, bool) else str(level).removesuffix(".0")
    name = str(level) if str(level) in factor.names else name
    if name not in factor.names:
        raise ModelError(f"For the reference: {unknown(f'level of {variable.label}', name, factor.names)}")
    return factor.reordered(sorted(range(len(factor.names)), key=lambda place: factor.names[place] != name))


def check_levels(formula: Formula, source: Source, where: str | None) -> None:
    """Refuse a new row whose level was not fitted, since it would pass for the reference."""
    for factor in formula.predictors:
        if not factor.levels or not all(map(source.find, factor.columns)):
            continue
        literals = [condition.removeprefix(f"{bracketed(factor.expression)} == ") for condition in factor.conditions]
        is_known = f"{bracketed(factor.expression)} in [{', '.join(literals)}]"
        request = Request(numbers=[is_known], labels=[factor.expression], where=where, every_row=True)
        rows = read(source, request)
        if len(unseen := np.flatnonzero(rows.numbers[is_known] == 0)):
            level = rows.labels[factor.expression][int(unseen[0])]
            name = f"{level:.15g}" if isinstance(level, float) else str(level)
            raise DataError(
                f"{rows.place(unseen[0])}: {unknown(f'fitted level of {factor.label}', name, factor.levels)}"
            )
