"""The rows of a table as the engine sees them: float arrays for numbers, and integer codes for labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import COLUMN, Node, leaf


class Labels(NamedTuple):
    codes: Ints  # each row's place in `levels`
    levels: list[Any]  # the distinct values, sorted: text, whole numbers, or floats (dates as days since 1970)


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

    def take(self, rows: Ints) -> "Dataset":
        labels = {name: Labels(codes[rows], levels) for name, (codes, levels) in self.labels.items()}
        return Dataset({node: values[rows] for node, values in self.numbers.items()}, labels, self.rows[rows])
