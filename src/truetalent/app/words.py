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
# Advice that names a keyword with no marks around it, and words of the trade that a page can do without.
_PHRASES = {
    r"\bgive (?:its )?(sheet|encoding)\.": r"give `\1`.",
    r"\bgroup by both \w+ and (\w+)": r"choose \1 under `also`",
    r"\bUse regress\b": "Use `regress`",
    r"\btt\.(\w+)": r"`\1`",
    r"^(ballast|mean|encoding|sheet) (is|chooses)\b": r"`\1` \2",
    r" before `at`": "",
    r"^No row passes where=(['\"])(.*?)\1\.(?= )": r"No row has \2.",
    r"^toward is\b": "`centre` is",
    r"(?<![`\w])(min_trials|observed_sd)(?![`=\w])": r"`\1`",
    r"\btalent_rmse\b": "“Less luck”",
    r"\b([Aa])n entity\b": r"\1 name",
    r"(?<![`'\"])\bentity\b(?![`=])": "name",
    r"\bentities\b": "names",
    r"\bregressed toward\b": "pulled toward",
    r"\bthe prior's centre\b": "the starting estimate",
    r"\btoward the prior\b": "toward the average",
    r" Use the profile interval\.": "",
    r'Give "mean" in `toward` to ignore it(, or terms that explain it)?': "Tick `flat` to do without it",
    r"a number for `toward`": "`centre`",
}
_PHRASES |= {rf"^{name}(?= failed| left a note)": words[0].upper() + words[1:] for name, words in METHODS.items()}


def _marked(sentence: str) -> str:
    for phrase, plain in _PHRASES.items():
        sentence = re.sub(phrase, plain, sentence)
    return sentence


def plain(sentence: str, values: Values | None = None) -> str:
    """Give `min_trials` becomes: Give “Smallest sample”."""
    kind = kind_of(values or {})
    labels = _ELSEWHERE | {kind.top: kind.labels[0], kind.bottom: kind.labels[1]}
    labels |= {"mean": "League average", "observed_sd": "The spread of records"}

    def spell(name: str, value: str | None) -> str | None:
        if name == "method" and value:
            return METHODS.get(value[1:-1])
        if name not in labels:
            return None
        if value is None or value == "True":
            return f"“{labels[name]}”{' in Your data' * (name in ('sheet', 'encoding'))}"
        label = "A condition of your own" if name == "where" else labels[name]
        return f"{value} under “{label}”"

    return respelt(_marked(sentence), spell)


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
