"""The rows of a table as the engine sees them: float arrays for numbers, and integer codes for labels."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import COLUMN, Node, leaf


def level_name(parts: Iterable[Any]) -> str:
    """Levels are the same if their names are, so that the id 7 in one file is the id "7" in another."""
    return ", ".join(str(int(part) if isinstance(part, float) and part.is_integer() else part) for part in parts)


class Labels(NamedTuple):
    codes: Ints  # each row's place in `levels`, or -1 for a blank
    levels: list[Any]  # the distinct values, sorted: text, whole numbers, or floats (dates as days since 1970)

    def after(self, known: list[Any]) -> "Labels":
        """The same labels, numbered by the known levels and then by any new ones."""
        if self.levels == known:
            return self
        levels, places = list(known), {level_name([level]): i for i, level in enumerate(known)}
        renumbered = []
        for level in self.levels:
            renumbered.append(places.setdefault(level_name([level]), len(levels)))
            if renumbered[-1] == len(levels):
                levels.append(level)
        return Labels(np.array([*renumbered, -1], np.intp)[self.codes], levels)


def end_to_end(columns: list[Labels]) -> Labels:
    """Columns that index one effect, such as home and away, in one sorted numbering: numbers first, and then text."""
    if len(columns) == 1:
        return columns[0]
    named = {level_name([level]): level for column in columns for level in column.levels}
    levels = sorted(named.values(), key=lambda level: (isinstance(level, str), level))
    return Labels(np.concatenate([column.after(levels).codes for column in columns]), levels)


class Dataset(NamedTuple):
    numbers: dict[Node, Floats]  # by column, or by an expression that only a table can work out (text, blanks)
    labels: dict[str, Labels]  # the columns that index effects or histories
    rows: Ints  # each row's number in the user's table, for messages

    @classmethod
    def of(cls, numbers: Mapping[str, Any], labels: Mapping[str, Labels] | None = None) -> "Dataset":
        """From plain columns, for the models that the product writes itself."""
        columns = {leaf(COLUMN, name): np.asarray(values, np.float64) for name, values in numbers.items()}
        return cls(columns, dict(labels or {}), np.arange(1, len(next(iter(columns.values()))) + 1))

    @property
    def n(self) -> int:
        return len(self.rows)

    def copied(self) -> "Dataset":
        return self._replace(numbers={node: values.copy() for node, values in self.numbers.items()})

    def take(self, rows: Ints) -> "Dataset":
        labels = {name: Labels(codes[rows], levels) for name, (codes, levels) in self.labels.items()}
        return Dataset({node: values[rows] for node, values in self.numbers.items()}, labels, self.rows[rows])
