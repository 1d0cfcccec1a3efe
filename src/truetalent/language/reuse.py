"""Read a text once for each set of columns, since backtests, bootstraps and simulations fit one model many times."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

from truetalent.language.expression import Columns
from truetalent.language.smooth_calls import as_factor, holds_text

Parsed = TypeVar("Parsed")
Lookups = dict[str, str | None]  # the names that a reading looked up, each with the column that it meant


class RecordedColumns:
    """Columns that note what is asked of them."""

    def __init__(self, columns: Columns) -> None:
        self.names, self._columns = columns.names, columns
        self.looked_up: Lookups = {}

    def find(self, name: str) -> str | None:
        column = self.looked_up[name] = self._columns.find(name)
        return column

    def is_text(self, column: str) -> bool:
        self.looked_up[as_factor(column)] = column  # no table has it, so the next one is asked again
        return holds_text(self._columns, column)


def reused(text: Hashable, columns: Columns, read: Callable[[], tuple[Lookups, Parsed]]) -> Parsed:
    """The last reading of this text, if every name in it still means what it did."""
    earlier = _readings(text, tuple(columns.names), type(columns))
    if not earlier or any(columns.find(name) != column for name, column in earlier[0].items()):
        earlier[:] = read()
    parsed: Parsed = earlier[1]
    return parsed


@lru_cache(maxsize=128)
def _readings(text: Hashable, names: tuple[str, ...], kind: object) -> list[Any]:
    """A place for the lookups and what was read."""
    return []
