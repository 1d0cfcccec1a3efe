"""Which columns hold the outcome and its size, the kind of luck that follows, and the formulas that make y and n.

Formulas here and in `validation` are model text in `outcome` and `size`. So one text serves NumPy arrays, a lazy
engine's expressions, and a model that the user can edit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from truetalent.errors import DataError, listed
from truetalent.io.cells.pairs import holds_pairs
from truetalent.io.header import Header
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import as_operand, as_text, parse
from truetalent.io.requests.translate import pair_part
from truetalent.language import functions as f
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.language.expression import parse_expression
from truetalent.language.graph import COLUMN, CONSTANT, ONE, Node, walk

_FORMS = {
    "binomial": [{"successes"}, {"successes", "trials"}, {"successes", "failures"}, {"rate", "trials"}],
    "poisson": [{"count", "exposure"}, {"count"}],
    "normal": [{"value"}, {"value", "weight"}, {"value", "se"}],
}
KEYWORDS = ("successes", "rate", "count", "value", "trials", "failures", "exposure", "weight", "se")


class Side(Enum):
    """The two numbers of a record, as the table has them."""

    OUTCOME = "outcome"  # successes, a rate, a count or a value
    SIZE = "size"  # trials, failures, exposure, weight or se; 1 where none is given


@dataclass(frozen=True, kw_only=True)
class Counted:
    """Each field is a column or an expression, as the user wrote it."""

    successes: str | None = None
    trials: str | None = None
    failures: str | None = None
    rate: str | None = None
    count: str | None = None
    exposure: str | None = None
    value: str | None = None
    weight: str | None = None
    se: str | None = None
    percent: bool | None = None  # whether `rate` ran from 0 to 100 when last read; it settles a doubt in new data
    paired: bool = False  # whether `successes` has held cells such as 6-11, which bring their own trials
    remembered: dict[str, float] = field(default_factory=dict)  # what each mean() and sd() came to when first read

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "Counted":
        """From a verb's keywords."""
        return cls(**{keyword: options[keyword] for keyword in KEYWORDS})

    def __post_init__(self) -> None:
        for text in self.given.values():
            as_text(text)
        if not any(set(self.given) in forms for forms in _FORMS.values()):
            got = f"{listed(self.given)}{' alone' if len(self.given) == 1 else ''} cannot say"
            raise DataError(
                f"{got if self.given else 'Nothing says'} what was counted. Give successes with trials or "
                "failures; rate with trials; successes alone (0/1 rows, or cells such as 6-11); count with exposure; "
                "or value with weight or se."
            )

    @property
    def given(self) -> dict[str, str]:
        """The outcome first, then its size if there is one."""
        return {keyword: getattr(self, keyword) for keyword in KEYWORDS if getattr(self, keyword) is not None}

    @property
    def luck(self) -> str:
        return next(luck for luck, forms in _FORMS.items() if set(self.given) in forms)

    @property
    def columns(self) -> tuple[str, str]:
        return CONJUGATE_FAMILIES[self.luck].columns

    def stated(self, side: Side) -> tuple[str, str]:
        """The keyword and the text that give one side. Where only the outcome is given, it stands for both."""
        return list(self.given.items())[0 if side is Side.OUTCOME else -1]

    def formulas(self, source: Source | None = None) -> tuple[str, str]:
        """y (successes, the count or the value) and n (trials, exposure or weight); in a table's own words if given."""
        outcome, size = "outcome", "size"
        if source:
            outcome, size = (as_operand(source, self.stated(side)[1]) for side in Side)
            size = size if len(self.given) > 1 else "1"
        if self.rate:
            return f"floor({outcome}*{size}{'/100' if self.percent else ''} + 0.5)", size
        if self.failures:
            return outcome, f"({outcome} + {size})"
        return outcome, f"(1/{size}^2)" if self.se else size

    def y_and_n(self, outcome: Any, size: Any) -> tuple[Any, Any]:
        y, n = self.formulas()
        return calculate(y, outcome, size), calculate(n, outcome, size)

    def nodes(self, source: Source) -> tuple[Node, Node]:
        """The outcome and its size. A lone column of cells such as 6-11 holds both."""
        outcome, *size = (parse(source, text) for text in self.given.values())
        alone = self.successes and not size and outcome.op is COLUMN
        if alone and holds_pairs(source.sample([outcome.label]).column(outcome.label)):
            return pair_part(outcome, 1), pair_part(outcome, 2)
        return outcome, size[0] if size else ONE


def calculate(formula: str, outcome: Any, size: Any) -> Any:
    """A formula's value on two arrays, or on two expressions of a lazy engine. A condition gives Booleans."""
    values: dict[Node, Any] = {}
    for node in _steps(formula):
        args = [values[arg] for arg in node.args]
        if node.op is COLUMN:
            values[node] = outcome if node.label == Side.OUTCOME.value else size
        elif node.op is CONSTANT:
            values[node] = node.label
        elif node.op is f.floor:
            values[node] = np.floor(args[0]) if isinstance(args[0], np.ndarray) else args[0].floor()
        else:
            assert node.op.frame  # an operator, which arrays and expressions spell alike
            values[node] = node.op.frame(*args)
    return values[node]


@cache
def _steps(formula: str) -> list[Node]:
    return walk([parse_expression(formula, Header([side.value for side in Side]))])
