"""The command that repeats a result."""

import re
import shlex
from collections.abc import Mapping
from inspect import signature
from typing import Any

from truetalent.api import VERBS, verb_named


def repeating(call: Mapping[str, Any]) -> str:
    """A shell command where all that went in came from files, and otherwise the call in Python."""
    if "verb" not in call:
        return ""
    verb, data = call["verb"], call.get("data")
    function = verb_named(verb) if verb in VERBS else None
    defaults = {name: one.default for name, one in signature(function).parameters.items()} if function else {}
    options = {name: value for name, value in call.items() if name != "verb" and value != defaults.get(name)}
    arguments = [str(options.pop(name)) for name in ("saved", "data", "record") if name in options]
    if verb == "update" and "saved" not in call:
        return _python("projection.update", [repr(data) if data else "data"], options)
    if verb == "compare" and "model" not in call:
        return _python("tt.compare", ["fits"], options)
    if "data" in call and data is None:
        model = [repr(options.pop("model"))] if "model" in options else []
        return _python(f"tt.{verb}", [*model, "data"], options)
    flags = [word for name, value in options.items() for word in flag_words(name, value)]
    return shell_line(["truetalent", verb, *arguments, *flags])


def shell_line(words: list[str]) -> str:
    return " ".join(map(_quoted, words))


def _python(function: str, arguments: list[str], options: Mapping[str, Any]) -> str:
    return f"{function}({', '.join([*arguments, *(f'{name}={value!r}' for name, value in options.items())])})"


def flag_words(name: str, value: Any) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        value = [item if name == "methods" else f"{key}={_word(item)}" for key, item in value.items()]
    return [word for item in (value if isinstance(value, list | tuple) else [value]) for word in (flag, _word(item))]


def _word(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _quoted(word: str) -> str:
    """In double quotes where no shell would look inside them: they are easier to read, and work on Windows too."""
    safe = shlex.quote(word)
    return safe if safe == word or re.search(r'["$`!\\]', word) else f'"{word}"'
