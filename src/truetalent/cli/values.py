"""From the text of flags to the library's values: numbers, lists, and the dicts of NAME=VALUE."""

import re
from typing import Any

from truetalent.errors import Error

_NAMED = re.compile(r"\s*([^=<>!]+?)\s*=(?!=)\s*(.+)", re.DOTALL)  # not at ==, <=, >= or !=
_UNNAMED = re.compile(r"\s*`?([^`()+*/=<>-]+?)`?\s+(?:of|per|weighted by)\s.+", re.DOTALL)
_PAIRS = {"reference": "a factor and its level, such as position=C", "at": "a column and one value, such as age=25"}
_EXAMPLES = {"stat": "avg = h of ab", "derived": "power = hr / avg", "prior": "hr = steamer_hr"}


def read_flags(verb: str, given: dict[str, Any]) -> None:
    """In place."""
    for flag in given.keys() & {"start", "params"}:
        given[flag] = dict(_assignment(flag, text) for text in given[flag])
    _read_stats(verb, given)
    if "reference" in given:
        given["reference"] = dict(pair("reference", text) for text in given["reference"])
    for flag in given.keys() & {"at", "split", "since"}:
        given[flag] = number_or_text(given[flag])
    for flag in given.keys() & {"line", "over", "under"}:
        if isinstance(given[flag], list):
            several = [number_or_text(text) if flag == "line" else text for text in given[flag]]
            given[flag] = several if len(several) > 1 else several[0]


def number_or_text(text: Any) -> Any:
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def pair(flag: str, text: str) -> tuple[str, str]:
    """The value stays as text, and is read as a table's cell is."""
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise Error(f"--{flag} is {text!r}, but it must be {_PAIRS[flag]}.")
    return name.strip(), value.strip()


def _assignment(flag: str, text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name or isinstance(number := number_or_text(value), str):
        raise Error(f"--{flag} is {text!r}, but it must be a name and a number, such as k=28.")
    return name.strip(), number


def _read_stats(verb: str, given: dict[str, Any]) -> None:
    """With --stat, --prior is NAME=COLUMN, and its --params is STAT.NAME=VALUE."""
    if "derived" in given:
        given["derived"] = _named("derived", given["derived"])
    if "stat" in given:
        given["stats"] = _named("stat", given.pop("stat"))
    if verb not in ("project", "regress"):
        return
    if "prior" in given and "stats" in given:
        given["prior"] = _named("prior", given["prior"])
    elif "prior" in given:
        if len(given["prior"]) > 1:
            raise Error("One statistic has one --prior. For several, give each with --stat.")
        given["prior"] = given["prior"][0]
    if "params" in given and "stats" in given:
        held: dict[str, dict[str, float]] = {}
        for key, value in given["params"].items():
            stat, _, name = key.rpartition(".")
            if not stat:
                raise Error(f"With --stat, say whose each parameter is: --params {next(iter(given['stats']))}.{key}=N.")
            held.setdefault(stat, {})[name] = value
        given["params"] = held


def _named(flag: str, texts: list[str]) -> dict[str, str]:
    """A statistic with no name takes that of the column which it counts."""
    found = {}
    for text in texts:
        if named := _NAMED.fullmatch(text):
            name, meaning = named.groups()
        elif flag == "stat" and (named := _UNNAMED.fullmatch(text)):
            name, meaning = named[1], text
        else:
            raise Error(
                f'--{flag} is {text!r}, but it must be a name and what that means, such as "{_EXAMPLES[flag]}".'
            )
        if name in found:
            raise Error(f"--{flag} names {name} twice. Give each a name of its own.")
        found[name] = meaning.strip()
    return found
