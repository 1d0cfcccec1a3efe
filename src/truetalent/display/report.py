"""A summary as HTML: a whole page for a report, or a part of one for a notebook."""

import base64
import os
from functools import cache
from typing import Any

import jinja2

from truetalent.display.document import SHOWN_ROWS, Code, Summary, TableBlock
from truetalent.display.files import check_suffix
from truetalent.display.views.base import View
from truetalent.display.wording import printable
from truetalent.io.writing import atomically
from truetalent.version import __version__

MAX_ROWS = 200_000  # of a longer table, a report holds the top and the bottom
PRINTED_ROWS = 5_000  # about a hundred sheets of paper; a browser takes seconds to lay out more
PAGE_ROWS = 25


def write_report(view: View[Any], path: str | os.PathLike[str]) -> None:
    from truetalent.display.plots import gallery

    check_suffix(path, "report")
    with atomically(path, [view.result.call.get("data")]) as temporary:
        page, pictures = templates().get_template("report.html"), gallery(view.result)
        html = page.render(summary=view.summary(), pictures=pictures, commands=view.commands(), version=__version__)
        temporary.write_text(html, encoding="utf-8")


def for_notebook(summary: Summary) -> str:
    return templates().get_template("notebook.html").render(summary=summary)


@cache
def templates() -> jinja2.Environment:
    """Every page is made of the macros in `parts.html`, with `report.css` and `report.js`."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("truetalent.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals |= {"MOST_ROWS": MAX_ROWS, "PAGE_ROWS": PAGE_ROWS, "SHOWN_ROWS": SHOWN_ROWS, "zip": zip}
    pages.globals["PRINTED_ROWS"] = PRINTED_ROWS
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    pages.filters["printable"] = lambda text: printable(text, keep="\n\t")
    pages.tests |= {
        "table": lambda block: isinstance(block, TableBlock),
        "code": lambda block: isinstance(block, Code),
    }
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return pages
