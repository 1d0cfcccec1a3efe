"""The base of views: what a printout, a report, a workbook and --json each take from a result."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import polars as pl

from truetalent.display.document import Summary
from truetalent.display.repeat import repeating
from truetalent.display.shells import LOCAL_SHELL, SHELLS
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

    def table_as_text(self) -> pl.DataFrame:
        """The same for CSV and TSV, in which the user's own cells can stay as they were written."""
        return self.table()

    def first_sheet(self) -> pl.DataFrame:
        """The same for a workbook."""
        return self.table()

    def other_tables(self) -> dict[str, pl.DataFrame]:
        """Further sheets for a workbook."""
        return {}

    def facts(self) -> dict[str, Any]:
        return {name: getattr(self.result, name) for name in [*self.attributes.split(), "notes"]}

    def call(self) -> dict[str, Any]:
        """The verb, and every option that shaped what is shown."""
        return self.result.call

    def command(self, shell: str = LOCAL_SHELL) -> str:
        return repeating(self.call(), shell)

    def commands(self) -> dict[str, str]:
        """By heading: one command if it suits every shell, and otherwise one for each, with this machine's first."""
        lines = {shell: self.command(shell) for shell in (LOCAL_SHELL, *SHELLS)}
        if len(set(lines.values())) == 1:
            return {"To repeat this": lines[LOCAL_SHELL]} if lines[LOCAL_SHELL] else {}
        return {f"To repeat this in {shell}": line for shell, line in lines.items()}


class AskedView(View[R]):
    """A table that was asked of a result, and is shown in its place. `asked` is the call that repeats it."""

    def __init__(self, result: R, frame: pl.DataFrame, notes: Sequence[str], asked: dict[str, Any]) -> None:
        super().__init__(result)
        self.frame, self.notes, self.asked = frame, notes, asked

    def table(self) -> pl.DataFrame:
        return self.frame

    def facts(self) -> dict[str, Any]:
        return {"notes": self.notes, "table": self.table()}

    def call(self) -> dict[str, Any]:
        return self.asked
