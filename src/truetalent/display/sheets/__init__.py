"""Results as Excel workbooks. The main table comes first, with its headings in row 1, so that it can be read back."""

import os
from importlib import import_module
from typing import Any

from truetalent.display.files import check_suffix
from truetalent.display.sheets.book import Book, sheet_columns
from truetalent.display.views.base import View
from truetalent.io.writing import atomically


def write_workbook(view: View[Any], path: str | os.PathLike[str]) -> None:
    check_suffix(path, "workbook")
    with atomically(path, [view.result.call.get("data")]) as temporary, Book(temporary) as book:
        if view.formulas:
            guide = import_module(f"{__name__}.{view.formulas}").write(book, view.result)
        else:
            book.table("Table", sheet_columns(view.first_sheet()))
            guide = ["Every cell is a value. Nothing here is worked out again when a cell is changed."]
        for name, frame in view.other_tables().items():
            book.table(book.free_title(name), sheet_columns(frame))
        summary = view.summary()
        parts = {"This workbook": guide, "Notes": summary.notes}
        parts |= {heading: [command] for heading, command in view.commands().items()}
        book.words("About", {summary.title: summary.answer} | parts)
