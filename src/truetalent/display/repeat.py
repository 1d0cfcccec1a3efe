"""The command that repeats a result."""

import re
import shlex
from collections.abc import Mapping
from inspect import signature
from typing import Any

import truetalent


def repeating(call: Mapping[str, Any]) -> str:
    """A shell command where the data came from a file, and otherwise the call in Python."""
    if "verb" not in call:
        return ""
    verb = getattr(truetalent, call["verb"], None)
    defaults = {name: one.default for name, one in signature(verb).parameters.items()} if verb else {}
    options = {name: value for name, value in call.items() if name != "verb" and value != defaults.get(name)}
    arguments = [str(options.pop(name)) for name in ("saved", "data", "record") if name in options]
    if call["verb"] == "update" and "saved" not in call:
        given = [
            repr(call["data"]) if call["data"] else "data",
            *(f"{name}={value!r}" for name, value in options.items()),
        ]
        return f"projection.update({', '.join(given)})"
    if "data" in call and call["data"] is None:
        given = [repr(options.pop("model"))] if "model" in options else []
        given += ["data", *(f"{name}={value!r}" for name, value in options.items())]
        return f"tt.{call['verb']}({', '.join(given)})"
    words = ["truetalent", call["verb"], *arguments]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            words += [flag] * value
        elif isinstance(value, Mapping) and name == "methods":
            words += [word for method in value.values() for word in (flag, method)]
        elif isinstance(value, Mapping):
            words += [word for key, number in value.items() for word in (flag, f"{key}={_word(number)}")]
        else:
            items = value if isinstance(value, list | tuple) else [value]
            words += [word for item in items for word in (flag, _word(item))]
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """In double quotes where no shell would look inside them: they are easier to read, and work on Windows too."""
    safe = shlex.quote(word)
    return safe if safe == word or re.search(r'["$`!\\]', word) else f'"{word}"'


def _word(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
