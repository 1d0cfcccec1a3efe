"""The library's sentences and tables, in the terms of the page that shows them."""

import re
from collections.abc import Mapping
from dataclasses import replace

from truetalent.app.questions import FILTERS, QUESTIONS, READING, Question, kind_of
from truetalent.app.tasks import Values
from truetalent.display.document import TableBlock
from truetalent.display.keywords import keywords_in, respelt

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
# Advice on a keyword that the pages split in two or leave out, and a backtest's names for its methods.
_ADVICE = {
    r" before `at`": "",
    r"^`toward` is\b": "`centre` is",
    r'Give "mean" in `toward` to ignore it(, or terms that explain it)?': "Tick `flat` to do without it",
    r"a number for `toward`": "`centre`",
    rf"^({'|'.join(METHODS)})(?= failed| left a note)": r'method="\1"',
}


def _marked(sentence: str) -> str:
    for phrase, marked in _ADVICE.items():
        sentence = re.sub(phrase, marked, sentence)
    return sentence


def plain(sentence: str, values: Values | None = None) -> str:
    """Give `min_trials` becomes: Give “Smallest sample”."""
    kind = kind_of(values or {})
    labels = _ELSEWHERE | {kind.top: kind.labels[0], kind.bottom: kind.labels[1]}
    labels |= {"mean": "League average", "observed_sd": "The spread of records"}

    def spell(name: str, value: str | None) -> str | None:
        if name == "method" and value:
            words = METHODS.get(value[1:-1], "")
            return words[:1].upper() + words[1:] if sentence.startswith(value[1:-1]) else words
        if name not in labels:
            return None
        if value is None or value == "True":
            return f"“{labels[name]}”{' in Your data' * (name in ('sheet', 'encoding'))}"
        label = "A condition of your own" if name == "where" else labels[name]
        return f"{value} under “{label}”"

    return _TERM.sub(lambda term: _TERMS[term[0]], respelt(_marked(sentence), spell))


def blamed(message: str, question: Question, values: Values) -> str:
    """The field that an error is about: the first whose column it names, or else whose keyword it names."""
    kind, fields = kind_of(values), question.every_field
    found = [name for name in keywords_in(message) if name != "toward"] + keywords_in(_marked(message))
    keywords = [{kind.top: "top", kind.bottom: "bottom", "at": "time"}.get(name, name) for name in found]
    if "where" in keywords and not values.get("where"):
        return next((than for only, _, than in FILTERS if values.get(only)), "filters")
    columns = {values[f.name]: f.name for f in fields if f.control in ("column", "measure") and values.get(f.name)}
    names = "|".join(map(re.escape, sorted(columns, key=len, reverse=True)))
    if columns and (column := re.search(rf"(?<![\w`])({names})(?![\w`%])", message)):
        return columns[column[1]]
    return next((name for name in keywords if name in {field.name for field in fields}), "")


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
