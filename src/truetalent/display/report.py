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
PAGE_ROWS = 25


def write_report(view: View[Any], path: str | os.PathLike[str]) -> None:
    from truetalent.display.plots import gallery

    check_suffix(path, "report")
    with atomically(path, [view.result.call.get("data")]) as temporary:
        pictures = [(base64.b64encode(svg).decode(), caption) for svg, caption in gallery(view.result)]
        page = _templates().get_template("report.html")
        html = page.render(summary=view.summary(), pictures=pictures, commands=view.commands(), version=__version__)
        temporary.write_text(html, encoding="utf-8")


def for_notebook(summary: Summary) -> str:
    return _templates().get_template("notebook.html").render(summary=summary)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("truetalent.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"MOST_ROWS": MAX_ROWS, "PAGE_ROWS": PAGE_ROWS, "SHOWN_ROWS": SHOWN_ROWS, "zip": zip}
    templates.filters["printable"] = lambda text: printable(text, keep="\n\t")
    templates.tests |= {
        "table": lambda block: isinstance(block, TableBlock),
        "code": lambda block: isinstance(block, Code),
    }
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return templates
