"""The rules that a record must meet, such as whole counts and no more successes than trials.

Each rule is written once. In memory it refuses the first row that breaks it; a lazy engine counts such rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError
from truetalent.io.requests.counted import Counted, Side, calculate
from truetalent.io.requests.expressions import as_operand, quoted
from truetalent.io.requests.request import Query
from truetalent.io.requests.translate import pair_part
from truetalent.language.graph import divide, multiply, walk

MAX_COUNT = 2.0**53  # past it, a float no longer holds every whole number
MAX_VALUE = 1e100  # its square, times a weight as large, must not overflow
_WHOLE_WITHIN = 1e-6  # a count this near a whole number is one: it has been through a spreadsheet's arithmetic
_GAMES = ("gp", "games", "games_played", "games played", "90s", "g", "matches")


@dataclass(frozen=True)
class Cell:
    """One side of the row that broke a rule."""

    keyword: str
    text: str
    value: float
    column: Floats

    def __str__(self) -> str:
        return f"{self.text} is {self.value:,.12g}"


class Rule(NamedTuple):
    broken: str  # a condition on `outcome` and `size`, which is false where either is NaN
    complaint: Callable[[Cell, Cell], str]  # given the side that it is about, and then the other
    about: Side = Side.OUTCOME


def range_rules(counted: Counted) -> Iterator[Rule]:
    """What must hold of the numbers as they are given."""
    for side, keyword in zip(Side, counted.given, strict=False):
        yield _within_limit(side, MAX_VALUE if counted.value or keyword == "exposure" else MAX_COUNT)
        if keyword != "value":
            yield Rule(f"{side.value} < 0", _negative, side)
    if counted.se:
        yield Rule(
            f"size < {MAX_VALUE**-0.5}",
            lambda se, _: f"{se}. A standard error must be above zero; correct or blank it.",
            Side.SIZE,
        )
    if counted.count:
        yield Rule(
            "outcome > 0 and size == 0",
            lambda count, exposure: f"{count} but {exposure}. A count needs some exposure; correct the row.",
        )


def count_rules(query: Query, counted: Counted) -> Iterator[Rule]:
    """What must hold once the counts are rounded."""

    def fraction(cell: Cell, _: Cell) -> str:
        return f"{cell}, but {cell.keyword} must be whole. {_fraction_remedy(query, counted, cell)}"

    for side in _counts(counted):
        units = f"2*{side.value}" if _allows_halves(query, counted, side) else side.value
        yield Rule(f"floor({units}) < {units}", fraction, side)
    if counted.rate:
        scale = 100 if counted.percent else 1
        yield Rule(
            f"outcome > {scale}",
            lambda rate, _: (
                f"{rate.text} is {rate.value * (100 / scale):,.12g}%, and a share of trials cannot pass 100%. "
                "Correct the row, or give a rate that has no ceiling as value, with weight."
            ),
        )
    elif counted.failures:
        yield Rule("floor(outcome + size) < outcome + size", fraction)
    elif counted.trials:
        yield Rule(
            "outcome > size",
            lambda made, tried: f"{made} but {tried}. Successes cannot exceed trials; are the two columns swapped?",
        )
    elif query.numbers[Side.OUTCOME].op is pair_part:
        yield Rule(
            f"outcome > size or size > {MAX_COUNT}",
            lambda made, tried: (
                f"{made}-{tried.value:,.12g}, but such cells are read as made-attempted. "
                "If they are wins and losses, name the column W-L."
            ),
        )
    elif counted.successes:
        yield Rule(
            "outcome > 0 and outcome != 1",
            lambda made, _: (
                f"{made}. Alone, successes must be 0 or 1, or cells such as 6-11. Give trials or failures too."
            ),
        )


def validated(
    query: Query, counted: Counted, given: dict[Side, Floats], place: Callable[[int], str], notes: list[str]
) -> dict[Side, Floats]:
    """The outcome and size with their counts made whole. The first row that breaks a rule is refused."""

    def enforce(rule: Rule, columns: dict[Side, Floats]) -> None:
        broken = calculate(rule.broken, *columns.values())
        if count := np.count_nonzero(broken):
            i = int(broken.argmax())
            cells = {side: Cell(*counted.stated(side), given[side][i], given[side]) for side in Side}
            complaint = rule.complaint(cells.pop(rule.about), *cells.values())
            others = f" {count:,} rows are like this." if count > 1 else ""
            raise DataError(f"{place(i)}: {complaint}{others}")

    for rule in range_rules(counted):
        enforce(rule, given)
    rounded = given | {side: _rounded(query, counted, side, given[side], notes) for side in _counts(counted)}
    for rule in count_rules(query, counted):
        enforce(rule, rounded)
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


def _within_limit(side: Side, most: float) -> Rule:
    return Rule(
        f"{side.value} > {most} or {side.value} < {-most}",
        lambda cell, _: f"{cell.text} is {cell.value:g}, past the limit of {most:.0e}. Use larger units.",
        side,
    )


def _negative(cell: Cell, _: Cell) -> str:
    often = cell.keyword in ("successes", "rate", "count") and (cell.column < 0).mean() > 0.1
    remedy = "Give it as value" if often else "Correct the row, or blank the cell"
    return f"{cell}, but {cell.keyword} cannot be negative. {remedy}."


def _fraction_remedy(query: Query, counted: Counted, cell: Cell) -> str:
    if cell.keyword == "successes" and ("%" in cell.text or np.nanmax(cell.column) <= 1):
        return "If it is a rate, give it as rate, with trials."
    games = next((name for word in _GAMES for name in query.source.names if name.lower() == word), "games")
    totals = [
        f'{keyword}="{as_operand(query.source, text)} * {quoted(games)}"'
        for keyword, text in counted.given.items()
        if keyword not in ("rate", "exposure")
    ]
    other = " A measure that is not a count goes in value, with weight." if cell.keyword == "count" else ""
    return f"If these are per-game averages, turn them into totals: {', '.join(totals)}.{other}"
