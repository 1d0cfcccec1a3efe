"""From what was typed to a verb's keywords. A mistake is raised with the field that holds it."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from truetalent.app.questions import FILTERS, PRICES, TESTS, Field, Question, kind_of
from truetalent.app.tasks import Values
from truetalent.errors import Error, concerning
from truetalent.io.cells.numbers import read_cells
from truetalent.io.readers.source import Source
from truetalent.io.requests.expressions import parse
from truetalent.language.syntax import quoted, quoted_text


def as_number(text: str) -> float | None:
    """Read as a cell would be, so 36% and 1,200 are numbers."""
    try:
        cells = read_cells(pl.Series([text]), lambda: "").values
    except Error:
        return None
    return cells[0] if cells.dtype == pl.Float64 and cells.is_finite()[0] else None


def given(fields: list[Field], values: Values, source: Source | None = None) -> dict[str, Any]:
    """The fields that are filled, each checked and of its own type."""
    found: dict[str, Any] = {}
    for field in fields:
        text = values.get(field.name, "")
        if text.strip():
            with concerning(field.name):
                found[field.name] = _typed(field, text, source)
        elif field.required:
            raise Error("Type a number here." if field.control == "number" else "Choose a column.", about=field.name)
    return found


def _typed(field: Field, text: str, source: Source | None) -> Any:
    if field.control == "number":
        if (number := as_number(text)) is None:
            raise Error(f"“{text[:40]}” is not a number. Type one in figures, such as 50 or 0.5.")
        return int(number) if number.is_integer() else number
    if source and field.control in ("column", "measure", "text"):
        parse(source, text)
    return True if field.control == "tick" else text


def keywords_of(question: Question, values: Values, source: Source) -> dict[str, Any]:
    keywords = given(question.every_field, values, source)
    keywords.pop("kind", None)
    if "top" in keywords:
        kind = kind_of(values)
        keywords[kind.top] = keywords.pop("top")
        if "bottom" in keywords:
            keywords[kind.bottom] = keywords.pop("bottom")
        elif kind.top == "rate" or kind.bottom in ("failures", "se"):
            raise Error("Choose a column.", about="bottom")
    if "also" in keywords:
        keywords["entity"] = tuple(keywords.pop(name) for name in ("entity", "also") if name in keywords)
    if keywords.pop("flat", False):  # as a centre that is given, or fitted on a column, already does
        keywords |= {} if keywords.keys() & {"centre", "toward"} else {"toward": "mean"}
    if "centre" in keywords:
        if "toward" in keywords:
            raise Error("Give this or “Expect more or less by”, but not both.", about="centre")
        keywords["toward"] = keywords.pop("centre")
    if "home" in keywords:
        _name_the_result(keywords)
    if prices := {field.name: keywords.pop(field.name) for field in PRICES if field.name in keywords}:
        if lacking := [name for name in ("home_price", "away_price") if name not in prices]:
            raise Error("Choose this too, or leave all the odds blank.", about=lacking[0])
        keywords["prices"] = tuple(prices.values())
    if conditions := [*_filters(values, source), *filter(None, [keywords.pop("where", "")])]:
        keywords["where"] = all_of(conditions)
    return keywords


def all_of(conditions: list[str]) -> str:
    return conditions[0] if len(conditions) == 1 else " and ".join(f"({condition})" for condition in conditions)


def _name_the_result(keywords: dict[str, Any]) -> None:
    scores = {name: keywords.pop(name, None) for name in ("home_score", "away_score")}
    if not any(scores.values()):
        if "winner" not in keywords:
            keywords["winner"], keywords["loser"] = keywords.pop("home"), keywords.pop("away")
        return
    for name, column in scores.items():
        if not column:
            raise Error("Choose this score too, or leave both blank.", about=name)
    keywords["scores"] = tuple(scores.values())


def _filters(values: Values, source: Source) -> Iterator[str]:
    for only, test, than in FILTERS:
        column, text = values.get(only), values.get(than, "").strip()
        if not column:
            if text:
                raise Error("Choose the column to compare with this, or clear it.", about=than)
            continue
        if not text:
            raise Error(f"Type what to compare {column} with.", about=than)
        with concerning(than):
            number = None if source.is_text(column) else as_number(text)
            sign = values[test] if values.get(test) in TESTS else "=="
            yield f"{quoted(source.column(column))} {sign} {quoted_text(text) if number is None else f'{number:.15g}'}"
