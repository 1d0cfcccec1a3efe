"""The user's own columns, put back before the answers to their rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from truetalent.arrays import Ints
from truetalent.io.cells.labels import label_text
from truetalent.io.table import Table


def with_inputs(
    table: Table, names: Sequence[str], rows: Ints, answers: pl.DataFrame, as_written: bool = False
) -> pl.DataFrame:
    """`rows` has the number of the row behind each answer.

    A column that has an answer's name stands for it if they agree, and otherwise gets _input after its own.
    """
    places, columns = None if np.array_equal(table.rows, rows) else np.searchsorted(table.rows, rows), {}

    def answered(column: pl.Series) -> pl.Series:
        return column if places is None else column.gather(places)

    for name in names:
        written = table.as_given(name)
        typed = answered(table.labels(name) if table.untyped else written)
        if name in answers and _agree(typed, answers[name]):
            answers = answers.drop(name)
        elif name in answers:
            while name in answers or name in table.names or name in columns:
                name += "_input"
        columns[name] = answered(written) if as_written else typed
    return pl.DataFrame(columns | answers.to_dict())


def _agree(own: pl.Series, answer: pl.Series) -> bool:
    comparable = not own.dtype.is_nested() and own.dtype not in (pl.Binary, pl.Duration)
    return comparable and label_text(own).equals(label_text(answer))
