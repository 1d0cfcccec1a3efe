"""A result as a file, a picture or text: the implementation of `results.ports.Outputs`.

Each function imports its own libraries, so that nobody waits for Matplotlib in order to print a table.
"""

from os import PathLike
from typing import Any

from truetalent.display.views import view_of


def save(result: Any, path: str | PathLike[str]) -> None:
    from truetalent.saving import files

    files.save(result, path)


def plot(result: Any, kind: str | None, name: Any, ax: Any) -> Any:
    from truetalent.display import plots

    return plots.plot(result, kind, name, ax)


def report(result: Any, path: str | PathLike[str]) -> None:
    from truetalent.display.report import write_report

    write_report(view_of(result), path)


def workbook(result: Any, path: str | PathLike[str]) -> None:
    from truetalent.display.sheets import write_workbook

    write_workbook(view_of(result), path)


def text(result: Any) -> str:
    from truetalent.display.terminal import render_text

    return render_text(view_of(result).summary())


def html(result: Any) -> str:
    from truetalent.display.report import for_notebook

    return for_notebook(view_of(result).summary())
