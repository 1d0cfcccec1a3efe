"""The app's templates, laid over those of reports."""

from functools import cache
from typing import Any

import jinja2

from truetalent.display.report import templates as report_templates


@cache
def templates() -> jinja2.Environment:
    shared = report_templates()
    loaders = [jinja2.PackageLoader("truetalent.app"), jinja2.PackageLoader("truetalent.display")]
    return shared.overlay(loader=jinja2.ChoiceLoader(loaders), auto_reload=False)


def fragment(macro: str, *arguments: Any) -> str:
    return str(getattr(templates().get_template("fragments.html").module, macro)(*arguments))


def asset(*names: str) -> str:
    return "\n".join(templates().get_template(name).render() for name in names)
