"""The base of views: what a printout, a report, a workbook and --json each take from a result."""

from typing import Any, ClassVar, Generic, TypeVar

import polars as pl

from truetalent.display.document import Summary
from truetalent.display.repeat import repeating
from truetalent.results.base import Result

R = TypeVar("R", bound=Result)


def in_polars(result: R) -> R:
    """The same result, with whatever it has already worked out, handing out its tables as Polars."""
    if result.frame_kind == "polars":
        return result
    twin = object.__new__(type(result))  # not copy(), which leaves a model's rows behind, as pickling does
    twin.__dict__.update(result.__dict__, frame_kind="polars")
    return twin


class View(Generic[R]):
    attributes: ClassVar[str] = ""  # of the result, for --json
    formulas: ClassVar[str] = ""  # the module in `sheets` that writes its workbook, if that has formulas

    def __init__(self, result: R) -> None:
        self.result = in_polars(result)

    def summary(self) -> Summary:
        raise NotImplementedError

    def table(self) -> pl.DataFrame:
        """The main one, for --out."""
        table: pl.DataFrame = self.result.table  # type: ignore[attr-defined]
        return table

    def other_tables(self) -> dict[str, pl.DataFrame]:
        """Further sheets for a workbook."""
        return {}

    def facts(self) -> dict[str, Any]:
        return {name: getattr(self.result, name) for name in [*self.attributes.split(), "notes"]}

    def command(self) -> str:
        return repeating(self.result.call)
