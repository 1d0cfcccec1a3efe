"""Which columns hold the outcome and its size, and so whether luck is binomial, Poisson or normal."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from truetalent.errors import DataError, listed
from truetalent.io.cells.pairs import holds_pairs
from truetalent.io.readers.source import Source
from truetalent.io.requests.request import as_text, parse, quoted
from truetalent.io.requests.translate import pair_part
from truetalent.language.graph import COLUMN, ONE, Node

_FORMS = {
    "binomial": [{"successes"}, {"successes", "trials"}, {"successes", "failures"}, {"rate", "trials"}],
    "poisson": [{"count", "exposure"}, {"count"}],
    "normal": [{"value"}, {"value", "weight"}, {"value", "se"}],
}
_COLUMNS = {"binomial": ("successes", "trials"), "poisson": ("count", "exposure"), "normal": ("value", "weight")}
_KEYWORDS = ("successes", "rate", "count", "value", "trials", "failures", "exposure", "weight", "se")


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
    remembered: dict[str, float] = field(default_factory=dict)  # what each mean() and sd() came to when first read

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "Counted":
        """From a verb's keywords."""
        return cls(**{keyword: options[keyword] for keyword in _KEYWORDS})

    def __post_init__(self) -> None:
        for text in self.given.values():
            as_text(text)
        if not any(set(self.given) in forms for forms in _FORMS.values()):
            got = f"{listed(self.given)} alone cannot" if len(self.given) == 1 else f"{listed(self.given)} cannot"
            raise DataError(
                f"{got + ' say' if self.given else 'Nothing says'} what was counted. Give successes with trials or "
                "failures; rate with trials; successes alone (0/1 rows, or cells such as 6-11); count with exposure; "
                "or value with weight or se."
            )

    @property
    def given(self) -> dict[str, str]:
        """The outcome first, then its size if there is one."""
        return {keyword: getattr(self, keyword) for keyword in _KEYWORDS if getattr(self, keyword) is not None}

    @property
    def luck(self) -> str:
        return next(luck for luck, forms in _FORMS.items() if set(self.given) in forms)

    @property
    def columns(self) -> tuple[str, str]:
        return _COLUMNS[self.luck]

    def formulas(self, source: Source) -> tuple[str, str]:
        """y and n in the model language, for model text that a user can edit. A rate's product is not rounded."""
        a, b, *_ = [*(as_operand(source, text) for text in self.given.values()), "1"]
        if self.rate:
            return f"{a}*{b}{'/100' if self.percent else ''}", b
        return a, f"({a} + {b})" if self.failures else f"1/{b}^2" if self.se else b

    def nodes(self, source: Source) -> tuple[Node, Node]:
        """The outcome and its size (trials, failures, exposure, weight or se), as the table has them."""
        outcome, *size = (parse(source, text) for text in self.given.values())
        alone = self.successes and not size and outcome.op is COLUMN
        if alone and holds_pairs(source.sample([outcome.label]).column(outcome.label)):
            return pair_part(outcome, 1), pair_part(outcome, 2)
        return outcome, size[0] if size else ONE


def as_operand(source: Source, text: str) -> str:
    """A column or an expression, fit to stand in a product."""
    return quoted(name) if (name := source.find(text)) else f"({text})"
