"""The library's sentences and tables, in the terms of the page that shows them."""

import re
from collections.abc import Mapping
from dataclasses import replace

from truetalent.app.questions import FILTERS, QUESTIONS, READING, Question, kind_of
from truetalent.app.tasks import Values
from truetalent.display.document import TableBlock
from truetalent.display.keywords import keywords_in, respelt
from truetalent.errors import Error
from truetalent.notes import Note

METHODS = {
    "raw": "the raw record",
    "mean": "the average",
    "history": "the past pattern",
    "tango": "Tango's method",
    "auto": "“True talent”",
    "marcel": "Marcel",
    "project": "“Next season”",
}
HEADINGS = {
    "talent": "True talent",
    "observed": "Record",
    "reliability": "Trust",
    "se": "Standard error",
    "sd": "Give or take",
    "luck_share": "Luck's share",
    "talent_sd": "Spread of talent",
    "entities": "Names",
}

_ELSEWHERE = {question.verb: question.tab for question in QUESTIONS.values()} | {
    field.name: field.label for question in (*QUESTIONS.values(), READING) for field in question.every_field
}
_ELSEWHERE |= {"where": "Only some rows", "se": "An estimate and its error"}
_ELSEWHERE |= {"talent_rmse": "Without luck"}
# Words of the trade that a page can do without. Nothing but the wording depends on these.
_TERMS = {
    "an entity": "a name",
    "An entity": "A name",
    "entity": "name",
    "entities": "names",
    "regressed toward": "pulled toward",
    "the prior's centre": "the starting estimate",
}
_TERM = re.compile(rf"""(?<![\w`'"])({"|".join(_TERMS)})(?![\w`=])""")
# The values of `toward` that have a box of their own.
_TOWARD_FIELDS = {'"mean"': "flat", "RATE": "centre"}


def plain(sentence: str, values: Values | None = None) -> str:
    """Give `min_trials` becomes: Give “Smallest sample”."""
    fields = _fields_of_keywords(values or {})
    labels = _ELSEWHERE | dict(zip(("top", "bottom"), kind_of(values or {}).labels, strict=True))
    labels |= {"mean": "League average", "observed_sd": "The spread of records"}

    def spell(name: str, value: str | None) -> str | None:
        if name == "method" and value:
            return METHODS.get(value[1:-1])
        if name == "toward" and value in _TOWARD_FIELDS:
            return f"“{labels[_TOWARD_FIELDS[value]]}”"
        if (label := labels.get(fields.get(name, name))) is None:
            return None
        if value not in (None, "True"):
            return f"{value} under “{'A condition of your own' if name == 'where' else label}”"
        return f"“{label}” in Your data" if name in ("sheet", "encoding") else f"“{label}”"

    return _TERM.sub(lambda term: _TERMS[term[0]], respelt(sentence, spell))


def with_plain_method(note: str) -> str:
    """A backtest's note on one of its methods, under the page's name for that."""
    if not (isinstance(note, Note) and note.code == "of_method" and note.subject in METHODS):
        return note
    name = METHODS[note.subject]
    return name[0].upper() + name[1:] + note.removeprefix(note.subject)


def blamed(error: Error, question: Question, values: Values) -> str:
    """The field that an error is about. If it does not say, the first whose column it names, or else its keyword."""
    fields, of_keyword = question.every_field, _fields_of_keywords(values)
    if error.about:
        return of_keyword.get(error.about, error.about)
    named = [of_keyword.get(name, name) for name in keywords_in(str(error))]
    if "where" in named and not values.get("where"):
        return next((than for only, _, than in FILTERS if values.get(only)), "filters")
    columns = {values[f.name]: f.name for f in fields if f.control in ("column", "measure") and values.get(f.name)}
    names = "|".join(map(re.escape, sorted(columns, key=len, reverse=True)))
    if columns and (column := re.search(rf"(?<![\w`])({names})(?![\w`%])", str(error))):
        return columns[column[1]]
    return next((name for name in named if name in {field.name for field in fields}), "")


def _fields_of_keywords(values: Values) -> dict[str, str]:
    """Where a keyword came from a field of another name."""
    kind = kind_of(values)
    return {kind.top: "top", kind.bottom: "bottom", "toward": "centre" if values.get("centre") else "toward"}


def with_plain_headings(block: TableBlock, own: Mapping[str, str] = {}) -> TableBlock:
    """The user's own columns keep their names. `own` has headings for this table alone."""
    names: dict[str, str] = {}
    for name in block.frame.columns:
        heading = own.get(name) or HEADINGS.get(name) or name.replace("_", " ").capitalize()
        taken = (name in block.keys and name not in own) or heading in (*block.frame.columns, *names.values())
        names[name] = name if taken else heading
    formats = {names[name]: written for name, written in block.formats.items() if name in names}
    unrounded = {names[name]: values for name, values in block.unrounded.items() if name in names}
    keys, frame = [names.get(name, name) for name in block.keys], block.frame.rename(names)
    return replace(block, frame=frame, title=plain(block.title), keys=keys, formats=formats, unrounded=unrounded)
