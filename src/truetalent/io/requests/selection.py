"""Which rows of a repaired table are in use, and the notes that say why the others are not."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from truetalent.arrays import Bools
from truetalent.errors import DataError, listed, plural
from truetalent.io.cells.dates import as_dates
from truetalent.io.cells.labels import spelt_as
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.requests.expressions import quoted
from truetalent.io.requests.request import Query
from truetalent.io.requests.translate import CONDITION, DATE, Translator
from truetalent.language.graph import COLUMN

# A column with this share of blanks, or this many, may well be writing its zeros that way.
_OFTEN_BLANK, _MANY_BLANKS = 0.1, 100


class Selection:
    """Its rows are the user's, or groups of them that an engine has added up."""

    def __init__(self, query: Query, repaired: RepairedTable) -> None:
        self.query, self.repaired = query, repaired
        self.kept: Bools = np.ones(len(repaired.table.rows), bool)
        self.notes = [*repaired.table.notes, *repaired.notes]
        if not query.request.every_row:
            self.notes += query.notes

    def read_labels(self, translator: Translator, worked_out: Callable[[str], pl.Series]) -> pl.DataFrame:
        """The labels of every row, with namesakes told apart. `worked_out` gives the values of an expression."""
        columns = []
        for text, node in self.query.labels.items():
            if node.op is COLUMN:
                column = self.repaired.apart(node.label, self.kept, self.query.request.known.get(text), self.notes)
            elif translator.is_text(node):
                column = worked_out(text)
            else:
                column = _as_written(worked_out(text), translator.value(node).kind)
            columns.append(column.alias(text))
        return pl.DataFrame(columns)

    def kept_labels(self, labels: pl.DataFrame) -> pl.DataFrame:
        """Those of the rows in use, in the spelling of any known ones."""
        if not self.kept.any():
            raise DataError(" ".join(["No row is left to use.", *self.notes]))
        if labels.width and not self.kept.all():
            labels = labels.filter(self.kept)
        known = self.query.request.known
        respelt = [spelt_as(column, known[column.name]) for column in labels if column.name in known]
        return labels.with_columns(respelt) if respelt else labels

    def note_undecided(self, count: int) -> None:
        if count:
            self.notes.append(f"Left out {plural(count, 'row')} for which a blank or 0/0 leaves `where` undecided.")

    def note_blanks(self, count: int, of: int, by_column: Mapping[str, int], fillable: list[str]) -> None:
        """`fillable` are the columns in which a blank could stand for 0."""
        if not count:
            return
        by_column = {name: blanks for name, blanks in by_column.items() if blanks}
        columns = listed((f"{name} ({blanks:,})" for name, blanks in by_column.items()), "or") or "a used column"
        note = f"Left out {count:,} of {of:,} rows with a blank in {columns}."
        worst = max((name for name in by_column if name in fillable), key=by_column.__getitem__, default=None)
        if worst and (by_column[worst] / of >= _OFTEN_BLANK or by_column[worst] >= _MANY_BLANKS):
            note += f" If a blank means zero, write fill({quoted(worst)}, 0)."
        self.notes.append(note)


def _as_written(numbers: pl.Series, kind: str) -> pl.Series:
    """An expression's values as true and false, dates or numbers."""
    numbers = numbers.fill_nan(None)
    if kind == CONDITION:
        return numbers.cast(pl.Boolean)
    return as_dates(numbers) if kind == DATE else numbers
