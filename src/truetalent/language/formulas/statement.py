"""Parse a whole formula: its outcome, its terms, and those of its dispersion and its zeros."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from truetalent.errors import ModelError
from truetalent.language.expression import Columns
from truetalent.language.formulas.families import Family
from truetalent.language.formulas.terms import TermParser, Terms, Variable
from truetalent.language.formulas.tokens import as_call, error, split, tokenise
from truetalent.language.graph import COLUMN, walk
from truetalent.language.reuse import Lookups, RecordedColumns, reused
from truetalent.language.statements import ModelReader
from truetalent.language.syntax import Syntax


@dataclass(frozen=True)
class ParsedFormula:
    text: str
    family: Family
    outcome: Variable
    failures: str | None  # from cbind(successes, failures)
    weights: str | None
    parts: dict[str, Terms]  # by the prefix of their coefficients' names: "" for the mean, "dispersion:" and "zero:"

    @cached_property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for terms in self.parts.values() for variable in terms.variables))

    @cached_property
    def indexes(self) -> list[Variable]:
        groups = [group for terms in self.parts.values() for group in terms.groups]
        return list(dict.fromkeys(variable for group in groups for variable in group.index))


def parse_formula(
    text: str, columns: Columns, family: Family, weights: str | None, dispersion: str | None, zero: str | None
) -> ParsedFormula:
    def read() -> tuple[Lookups, ParsedFormula]:
        recorded = RecordedColumns(columns)
        return recorded.looked_up, _parse(text, recorded, family, weights, dispersion, zero)

    return reused((text, family, weights, repr(dispersion), repr(zero)), columns, read)


def _parse(
    text: str, columns: Columns, family: Family, weights: str | None, dispersion: str | None, zero: str | None
) -> ParsedFormula:
    syntax = Syntax(text)
    tokens = tokenise(syntax)
    left, right = split(tokens, "~")
    if not left or not right:
        raise error(syntax, tokens, "A formula needs an outcome left of the ~, and terms right of it: y ~ x.")
    parser, failures = TermParser(syntax, columns), None
    call = as_call(syntax, left)
    if call and call.name == "cbind":
        if len(call.arguments) != 2 or call.keywords or not family.has_trials:
            raise error(syntax, left, "cbind(successes, failures) needs family='binomial' or 'betabinomial'.")
        outcome, failures = parser.variable(call.arguments[0]), parser.expression(call.arguments[1])
    elif len(sides := split(left, "|")) == 2 and (call := as_call(syntax, sides[1])) and call.name == "trials":
        if len(call.arguments) != 1 or not sides[0] or not family.has_trials:
            raise error(syntax, left, "successes | trials(n) needs family='binomial' or 'betabinomial'.")
        outcome, trials = parser.variable(sides[0]), parser.expression(call.arguments[0])
        failures = f"{trials if len(call.arguments[0]) == 1 else f'({trials})'} - "
        failures += outcome.expression if len(sides[0]) == 1 else f"({outcome.expression})"
    else:
        outcome = parser.variable(left)
    if outcome.kind not in ("plain", "factor"):
        raise error(syntax, left, "An outcome is a column, an expression of columns, or cbind(successes, failures).")
    taken = {name for part in (outcome.expression, failures, weights) if part for name in columns_in(part, columns)}
    others = [name for name in _without_row_names(columns.names) if name not in taken]
    parts = {"": TermParser(syntax, columns, others).terms(right)}
    if outcome.expression in (variable.expression for variable in parts[""].variables if variable.kind != "offset"):
        raise error(syntax, left, f"{outcome.label} stands on both sides. Take it out of the right.")
    if dispersion is not None and family.dispersion is None:
        raise ModelError(f"The {family.name} family has no dispersion. Try betabinomial or nbinom2, which have.")
    for name, part in (("dispersion", dispersion), ("zero", zero)):
        if part is not None:
            parts[f"{name}:"] = _one_sided(name, part, columns, others)
    return ParsedFormula(text, family, outcome, failures, weights, parts)


def _without_row_names(names: Sequence[str]) -> Sequence[str]:
    """R and pandas write a table's row names as a first column with no heading."""
    is_unnamed = names[0] in ("column 1", "Unnamed: 0") and "column 2" not in names
    return names[1:] if is_unnamed else names


def _one_sided(name: str, text: object, columns: Columns, others: list[str]) -> Terms:
    syntax = Syntax(text if isinstance(text, str) else "")
    tokens = tokenise(syntax)
    tokens = tokens[1:] if tokens and tokens[0].text == "~" else tokens
    if not tokens or len(split(tokens, "~")) > 1:
        raise ModelError(f"{name} is {str(text)[:60]!r}. Give a formula with no left side, such as '~ 1' or '~ x'.")
    return TermParser(syntax, columns, others).terms(tokens)


def columns_in(expression: str, columns: Columns) -> list[str]:
    if expression.isidentifier() and columns.find(expression) == expression:
        return [expression]
    syntax = Syntax(expression)
    return [node.label for node in walk([ModelReader(syntax, columns).read(syntax.expression())]) if node.op is COLUMN]
