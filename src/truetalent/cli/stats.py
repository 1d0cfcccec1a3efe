"""--stat and --derived: from the command's words to the library's dicts."""

import re
from typing import Any

from truetalent.errors import Error

_NAMED = re.compile(r"\s*([^=<>!]+?)\s*=(?!=)\s*(.+)", re.DOTALL)  # not at ==, <=, >= or !=
_UNNAMED = re.compile(r"\s*`?([^`()+*/=<>-]+?)`?\s+(?:of|per|weighted by)\s.+", re.DOTALL)
_EXAMPLES = {"stat": "avg = h of ab", "derived": "power = hr / avg", "prior": "hr = steamer_hr"}


def read_flags(verb: str, given: dict[str, Any]) -> None:
    """In place. With --stat, --prior is NAME=COLUMN, and its --params is STAT.NAME=VALUE."""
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
