"""In the worker: what was read from a file, and a first guess at each page's fields."""

import polars as pl

from truetalent.app.questions import as_values
from truetalent.app.tasks import Profile, Values
from truetalent.app.words import plain
from truetalent.display.wording import label, shortened
from truetalent.errors import DataError
from truetalent.io.cells.dates import END_DAY, FIRST_DAY, days, is_date
from truetalent.io.readers.source import Source
from truetalent.io.suggesting.survey import Survey
from truetalent.io.table import Table

_FIRST_ROWS = 8
_CELL_LETTERS = 40
_AS_CURVE = {"trials": "trials", "count": "count", "value": "value", "rate": "value"}  # the kinds that one can take


def profile_of(source: Source) -> Profile:
    table = source.table
    survey = Survey(source)
    if not len(table.rows):
        raise DataError("That has headings, but no rows under them. Bring the whole table.")
    suggested = (survey.regress(), survey.project(), survey.rate())
    talent, history, matches = ([as_values(keywords) for keywords in found] for found in suggested)
    first = [_first_cells(table, name) for name in source.names]
    return Profile(
        rows=len(table.rows),
        columns=source.names,
        numbers=survey.numbers,
        blanks={name: _blanks(table.as_given(name)) for name in source.names},
        first_rows=[[shortened(label(cell), _CELL_LETTERS) for cell in row] for row in zip(*first, strict=True)],
        notes=[plain(note) for note in dict.fromkeys([*source.notes, *table.notes])],
        guesses={
            "talent": talent,
            "next": history or talent,
            "check": history or talent,
            "ratings": matches,
            "check-ratings": matches,
            "curve": [_as_curve(values, survey.ages) for values in talent if values["kind"] in _AS_CURVE],
        },
        times=[*survey.times, *survey.seasons],
    )


def _first_cells(table: Table, name: str) -> list[object]:
    cells = table.as_given(name).head(_FIRST_ROWS)
    if not is_date(cells):
        return cells.to_list()
    within = days(table.column(name).head(_FIRST_ROWS)).is_between(FIRST_DAY, END_DAY, "left").fill_null(True)
    return [cells[i] if known else "out of range" for i, known in enumerate(within)]


def _blanks(column: pl.Series) -> int:
    return column.null_count() + (int((column == "").sum()) if column.dtype == pl.String else 0)


def _as_curve(values: Values, ages: list[str]) -> Values:
    outcome = {"kind": _AS_CURVE[values["kind"]], "top": values["top"], "bottom": values["bottom"]}
    return outcome | ({"x": ages[0]} if ages else {})
