"""A workbook of a regression with `adjust`: its table, and then the formulas of its equivalent records."""

from truetalent.display.sheets import regression
from truetalent.display.sheets.book import Book, letter, sheet_columns
from truetalent.display.views.base import in_polars
from truetalent.results.leaguetable import LeagueTable


def write(book: Book, fitted: LeagueTable) -> list[str]:
    """Write the Records sheet, and those of a plain regression. Gives the sentences that explain them."""
    table = fitted.estimates
    columns = dict(zip(table.columns, sheet_columns(table), strict=True))
    y, n, expected = (f"{letter(table.columns.index(name))}{{row}}" for name in (*fitted.columns, "expected"))
    over = f"{y}-{n}*{expected}" if fitted.family.counts else f"{y}-{expected}"
    columns["over_expected"] = columns["over_expected"]._replace(formulas=f'=IF({n}>0,{over},"")')
    book.table("Records", list(columns.values()), fitted.labels.width + len(fitted.names.columns))
    return [
        "Records has each record as it was, beside what was expected. Its cells are values, but for over_expected.",
        "Talent has the equivalent records: those that would say as much in standard conditions. There, observed is "
        "the adjusted rate of Records.",
        *regression.write(book, in_polars(fitted.standardised)),
    ]
