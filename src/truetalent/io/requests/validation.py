"""The rules that a record must meet, such as whole counts and no more successes than trials.

Each rule is written once. In memory it refuses the first row that breaks it; a lazy engine counts such rows.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError, plural
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted, Side, calculate
from truetalent.io.requests.expressions import as_operand
from truetalent.io.requests.request import Query
from truetalent.io.requests.translate import pair_part
from truetalent.language.graph import divide, multiply, walk
from truetalent.language.syntax import quoted

MAX_COUNT = 2.0**53  # past it, a float no longer holds every whole number
MAX_VALUE = 1e100  # its square, times a weight as large, must not overflow
SLIPS = 0.1  # the share of a column's cells that may be mistyped; more are what the column holds
_WHOLE_WITHIN = 1e-6  # a count this near a whole number is one: it has been through a spreadsheet's arithmetic
_GAMES = ("gp", "games", "games_played", "games played", "90s", "g", "matches")


class Rule(NamedTuple):
    broken: str  # a condition on `outcome` and `size`, which is false where either is NaN
    message: str  # a template: {outcome} and {size} are Cells, and {this} is the one that the rule is about
    about: Side = Side.OUTCOME


_SE_OF_ZERO = Rule(f"size < {MAX_VALUE**-0.5}", "{size}. A standard error must be above zero; correct or blank it.")
_NO_EXPOSURE = Rule("outcome > 0 and size == 0", "{outcome} but {size}. A count needs some exposure; correct the row.")
_EXCEEDS = Rule("outcome > size", "{outcome} but {size}. Successes cannot exceed trials; are the two columns swapped?")
_NOT_BINARY = Rule(
    "outcome > 0 and outcome != 1",
    "{outcome}. Alone, successes must be 0 or 1, or cells such as 6-11. Give trials or failures too.",
)
_NOT_MADE_ATTEMPTED = Rule(
    f"outcome > size or size > {MAX_COUNT}",
    "{outcome}-{size.value:,.12g}, but such cells are read as made-attempted. "
    "If they are wins and losses, name the column W-L.",
)
_NEGATIVE = "{this}, but {this.keyword} cannot be negative. {this.negative_remedy}."
_FRACTION = "{this}, but {this.keyword} must be whole. {this.fraction_remedy}"
_OVER_ALL = (
    "{this.text} is {this.percent:,.12g}%, and a share of trials cannot pass 100%. "
    "Correct the row, or give a rate that has no ceiling as value, with weight."
)


def range_rules(counted: Counted) -> Iterator[Rule]:
    """What must hold of the numbers as they are given."""
    for side, keyword in zip(Side, counted.given, strict=False):
        most = MAX_VALUE if counted.value or keyword == "exposure" else MAX_COUNT
        too_large = "{this.text} is {this.value:g}, " + f"past the limit of {most:.0e}. Use larger units."
        yield Rule(f"{side.value} > {most} or {side.value} < {-most}", too_large, side)
        if keyword != "value":
            yield Rule(f"{side.value} < 0", _NEGATIVE, side)
    if counted.se or counted.count:
        yield _SE_OF_ZERO if counted.se else _NO_EXPOSURE


def count_rules(query: Query, counted: Counted) -> Iterator[Rule]:
    """What must hold once the counts are rounded."""
    for side in _counts(counted):
        units = f"2*{side.value}" if _allows_halves(query, counted, side) else side.value
        yield Rule(f"floor({units}) < {units}", _FRACTION, side)
    if counted.rate:
        yield Rule(f"outcome > {100 if counted.percent else 1}", _OVER_ALL)
    elif counted.failures:
        yield Rule("floor(outcome + size) < outcome + size", _FRACTION)
    elif counted.trials:
        yield _EXCEEDS
    elif counted.successes:
        yield _NOT_MADE_ATTEMPTED if query.numbers[Side.OUTCOME].op is pair_part else _NOT_BINARY


def validated(
    query: Query, counted: Counted, given: dict[Side, Floats], place: Callable[[int], str], notes: list[str]
) -> dict[Side, Floats]:
    """The outcome and size with their counts made whole. The first row that breaks a rule is refused."""

    def enforce(rules: Iterator[Rule], columns: dict[Side, Floats]) -> None:
        for rule in rules:
            broken = calculate(rule.broken, *columns.values())
            if count := np.count_nonzero(broken):
                i = int(broken.argmax())
                cells = {side.value: Cell(query.source, counted, side, given[side], i) for side in Side}
                others = f" {count:,} rows are like this." if count > 1 else ""
                raise DataError(f"{place(i)}: {rule.message.format(this=cells[rule.about.value], **cells)}{others}")

    enforce((rule for rule in range_rules(counted) if rule is not _NO_EXPOSURE or not query.request.unexposed), given)
    if counted.count and (count := np.count_nonzero(calculate(_NO_EXPOSURE.broken, *given.values()))):
        outcome, size = (counted.stated(side)[1] for side in Side)
        notes.append(f"In {plural(int(count), 'row')}, {outcome} is above 0 but {size} is 0. Those counts were kept.")
    rounded = given | {side: _rounded(query, counted, side, given[side], notes) for side in _counts(counted)}
    enforce(count_rules(query, counted), rounded)
    return rounded


def outcome_or_zero(lib: Any, counted: Counted, outcome: Any, size: Any) -> Any:
    """As an expression: a row of no trials or weight has no rate or value, which is no fault in it."""
    if not (counted.rate or counted.weight):
        return outcome
    return lib.when((size == 0) & ~outcome.is_finite().fill_null(False)).then(0.0).otherwise(outcome)


def _counts(counted: Counted) -> list[Side]:
    """The sides that are rounded, and must be whole. Successes alone have a stricter rule."""
    keywords = ("count", "trials", "failures", "successes") if len(counted.given) > 1 else ("count",)
    return [side for side, keyword in zip(Side, counted.given, strict=False) if keyword in keywords]


def _is_product(query: Query, side: Side) -> bool:
    return any(node.op in (multiply, divide) for node in walk([query.numbers[side]]))


def _allows_halves(query: Query, counted: Counted, side: Side) -> bool:
    """As in wins + ties/2."""
    return counted.stated(side)[0] in ("successes", "failures") and _is_product(query, side)


def _rounded(query: Query, counted: Counted, side: Side, x: Floats, notes: list[str]) -> Floats:
    """A product, such as a per-game average times games, is rounded. Any other fraction stays, to be refused."""
    nearest = np.rint(2 * x) / 2 if _allows_halves(query, counted, side) else np.rint(x)
    if np.array_equal(x, nearest):
        return nearest
    fractional = abs(x - nearest) > _WHOLE_WITHIN
    if fractional.any() and _is_product(query, side):
        notes.append(f"{counted.stated(side)[1]} was rounded to whole numbers.")
        return np.floor(x + 0.5)
    return np.where(fractional, x, nearest)


class Cell:
    """One side of the row that broke a rule, with what a message may say of it."""

    def __init__(self, source: Source, counted: Counted, side: Side, column: Floats, row: int) -> None:
        self.source, self.counted, self.side, self.column = source, counted, side, column
        self.keyword, self.text = counted.stated(side)
        self.value = float(column[row])
        self.percent = self.value if counted.percent else 100 * self.value

    def __str__(self) -> str:
        return f"{self.text} is {self.value:,.12g}"

    @property
    def negative_remedy(self) -> str:
        often = self.side is Side.OUTCOME and (self.column < 0).mean() > SLIPS
        return "Give it as value" if often else "Correct the row, or blank the cell"

    @property
    def fraction_remedy(self) -> str:
        if self.keyword == "successes" and ("%" in self.text or np.nanmax(self.column) <= 1):
            return "If it is a rate, give it as rate, with trials."
        games = next((name for word in _GAMES for name in self.source.names if name.lower() == word), None)
        other = " A measure that is not a count goes in value, with weight." if self.keyword == "count" else ""
        if other and (exposure := self.counted.exposure):
            ratio = " / ".join(as_operand(self.source, text) for text in (self.text, exposure))
            other = f' A total that is not a count, such as money, goes in value="{ratio}", weight="{exposure}".'
            if not games:
                return other.strip()
        totals = [
            f'{keyword}="{as_operand(self.source, text)} * {quoted(games or "games")}"'
            for keyword, text in self.counted.given.items()
            if keyword not in ("rate", "exposure")
        ]
        return f"If these are per-game averages, turn them into totals: {', '.join(totals)}.{other}"
