"""Which rows of a repaired table are in use, and the notes that say why the others are not."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats
from truetalent.errors import DataError, listed, plural
from truetalent.io.cells.dates import END_DAY, FIRST_DAY, as_dates, days, is_date
from truetalent.io.cells.labels import Levels, as_series, label_text, read_labels, spelt_as
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.cells.spelling import likely_names
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.requests.request import Query
from truetalent.io.requests.translate import CONDITION, DATE, Translator
from truetalent.language.graph import COLUMN
from truetalent.language.syntax import quoted
from truetalent.notes import Note

# A column with this share of blanks, or this many, may well be writing its zeros that way.
_OFTEN_BLANK, _MANY_BLANKS = 0.1, 100
_MOST_SLIPS = 30  # that one warning names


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
            if node.op is COLUMN and text in self.query.request.shown:
                column = self.repaired.table.labels(node.label)
            elif node.op is COLUMN:
                column = self.repaired.apart(node.label, self.kept, self.query.request.known.get(text), self.notes)
            elif translator.is_text(node):
                column = worked_out(text)
            else:
                column = _as_written(worked_out(text), translator.value(node).kind)
            columns.append((label_text(column) if text in self.query.factors else column).alias(text))
        return pl.DataFrame(columns)

    def kept_labels(self, labels: pl.DataFrame) -> pl.DataFrame:
        """Those of the rows in use, in the spelling of any known ones."""
        if not self.kept.any():
            raise DataError(" ".join(["No row is left to use.", *self.notes]))
        if labels.width and not self.kept.all():
            labels = labels.filter(self.kept)
            if self.repaired.table.untyped and not self.query.request.every_row:
                labels = labels.with_columns(map(self._retyped, labels))
        for column in filter(is_date, labels):
            check_years(column.name, days(column).to_numpy(), lambda _: "In one row")
        known = self.query.request.known
        respelt = [self._spelt_as(column, known[column.name]) for column in labels if column.name in known]
        return labels.with_columns(respelt) if respelt else labels

    def _retyped(self, column: pl.Series) -> pl.Series:
        """Ids or dates that were text only for the labels of totals among them."""
        plain = self.query.labels[column.name].op is COLUMN and column.name not in self.query.factors
        if not (plain and column.dtype == pl.String and self.repaired.totals.any()):
            return column
        table, name = self.repaired.table, self.query.labels[column.name].label
        typed = read_labels(table.labels(name).filter(~self.repaired.totals), untyped=True).cells
        return column if typed.dtype == pl.String else read_labels(column, untyped=True).cells

    def _spelt_as(self, column: pl.Series, known: Levels) -> pl.Series:
        """With notes of the names that were typed in another way, and of those that nearly match."""
        known = as_series(known)
        spelt = spelt_as(column, known)
        if not (is_text_column(column) and is_text_column(known)):
            return spelt
        names = known.cast(pl.String).unique().drop_nulls()
        strange = ~column.cast(pl.String).is_in(names.implode())
        if not strange.any():
            return spelt
        pairs = (
            pl.DataFrame({"given": column, "read": spelt}).filter(strange).unique(maintain_order=True).cast(pl.String)
        )
        if len(changed := pairs.filter(label_text(pairs["given"]) != label_text(pairs["read"]))):
            readings = listed(f"{given!r} as {read!r}" for given, read in changed.rows())
            self.notes.append(f"In {column.name}, read {readings}.")
        if likely := likely_names(pairs["read"].filter(~pairs["read"].is_in(names.implode())), names):
            slips = listed((f"{given!r} (did you mean {name!r}?)" for given, name in likely.items()), most=_MOST_SLIPS)
            sentence = (
                f"In {column.name}, no record has the name {slips}. Unless corrected, such a name is taken for new."
            )
            self.notes.append(Note(sentence, "near_miss"))
        return spelt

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


def check_years(name: str, dates: Floats, place: Callable[[int], str], margin: int = 0) -> None:
    """Refuse a date that is outside the years 1 to 9999, or within `margin` days of their ends."""
    if len(bad := np.flatnonzero((dates < FIRST_DAY + margin) | (dates > END_DAY - margin))):
        end = "9999 or later" if dates[bad[0]] > 0 else "1 or earlier"
        raise DataError(
            f"{place(int(bad[0]))}: {name} is in the year {end}, "
            "which can only stand for a date that is not known. Correct it, or leave such rows out with where."
        )


def _as_written(numbers: pl.Series, kind: str) -> pl.Series:
    """An expression's values as true and false, dates or numbers."""
    numbers = numbers.fill_nan(None)
    if kind == CONDITION:
        return numbers.cast(pl.Boolean)
    return as_dates(numbers) if kind == DATE else numbers
